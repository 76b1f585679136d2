//! What Slurm's commands print, and what it means.

const FINAL_STATES: [&str; 9] =
    ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"];

/// Limits on how many jobs may be submitted, and a full queue.
const CROWDED: [&str; 4] = ["MaxSubmitJob", "GrpSubmitJob", "temporarily unable to accept job", "queue full"];

/// After these the job may exist.
const UNSURE: [&str; 4] =
    ["Socket timed out", "Zero Bytes were transmitted", "Unexpected message received", "did not answer within"];

const UNREACHABLE: [&str; 4] =
    ["Unable to contact slurm controller", "temporarily unavailable", "backup controller in standby", "rate limit"];

/// Each refusal that no retry mends, with the keys that may be its cause. The most specific comes first.
const MISTAKES: [(&str, &[&str]); 15] = [
    ("MaxWallDuration", &["time"]),
    ("Requested time limit is invalid", &["time"]),
    ("Invalid partition name", &["partition"]),
    ("No partition specified", &["partition"]),
    ("Invalid account", &["account", "partition"]),
    ("Invalid qos", &["qos"]),
    ("Invalid feature", &["sbatch"]),
    ("Invalid generic resource", &["gpus", "partition"]),
    ("Memory specification can not be satisfied", &["memory"]),
    ("CPU count per node can not be satisfied", &["cpus"]),
    ("More processors requested", &["cpus"]),
    ("Requested node configuration is not available", &["cpus", "memory", "gpus", "sbatch"]),
    ("Requested reservation is invalid", &["sbatch"]),
    ("unrecognized option", &["sbatch"]),
    ("Job violates accounting/QOS policy", &["cpus", "memory", "time", "gpus", "qos"]),
];

/// Why `sbatch` gave no job id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// There will be room when a job ends.
    Crowded,
    /// The job may exist all the same.
    Unsure,
    Unreachable,
    /// One of these keys of the cluster file is wrong.
    Mistake(&'static [&'static str]),
    /// Such as the words of a site's own submit filter.
    Unknown,
}

impl Refusal {
    pub fn of(message: &str) -> Self {
        let has = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
        match MISTAKES.iter().find(|(sign, _)| message.contains(sign)) {
            _ if has(&UNSURE) => Self::Unsure,
            _ if has(&CROWDED) => Self::Crowded,
            Some((_, keys)) => Self::Mistake(keys),
            None if has(&UNREACHABLE) => Self::Unreachable,
            None => Self::Unknown,
        }
    }
}

/// The id in what `sbatch --parsable` prints, and the cluster if it names one. Sites' wrappers add lines.
pub fn submitted(printed: &str) -> Option<(String, Option<String>)> {
    printed.lines().rev().find_map(|line| {
        let line = line.trim();
        let (id, cluster) = line.split_once(';').map_or((line, None), |(id, cluster)| (id, Some(cluster.to_owned())));
        id.parse::<u32>().is_ok().then(|| (id.to_owned(), cluster))
    })
}

pub const QUEUE_FORMAT: &str = "%i|%j|%T|%r|%L";

/// A line of `squeue`.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub id: String,
    pub name: String,
    pub state: String,
    pub reason: String,
}

impl Listed {
    /// Skips headings such as `CLUSTER: name`.
    pub fn all(printed: &str) -> Vec<Self> {
        let one = |line: &str| {
            // The user's other jobs may have a bar in their name.
            let (id, rest) = line.trim().split_once('|')?;
            let [_, reason, state, name] = rest.rsplitn(4, '|').collect::<Vec<_>>()[..] else { return None };
            Some(Self { id: id.into(), name: name.into(), state: state.into(), reason: reason.into() })
        };
        printed.lines().filter_map(one).collect()
    }

    /// States that this list lacks are new ones, and count as alive.
    pub fn has_ended(&self) -> bool {
        is_final(&self.state)
    }

    pub fn is_waiting(&self) -> bool {
        self.state != "RUNNING" && !self.has_ended()
    }
}

fn is_final(state: &str) -> bool {
    FINAL_STATES.contains(&state)
}

/// The final state in `sacct -nPX -o JobID,State,ExitCode`, without words like `by 0`.
pub fn accounted(printed: &str, id: &str) -> Option<String> {
    let state = printed.lines().rev().find_map(|line| line.strip_prefix(id)?.strip_prefix('|'))?;
    state.split(['|', ' ', '+']).next().filter(|state| is_final(state)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_limits_with_the_same_second_line_mean_different_things() {
        let policy =
            "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit)";
        let refusal = |limit| Refusal::of(&format!("sbatch: error: {limit}\n{policy}"));
        assert_eq!(refusal("QOSMaxSubmitJobPerUserLimit"), Refusal::Crowded);
        assert_eq!(refusal("AssocMaxSubmitJobLimit"), Refusal::Crowded);
        assert_eq!(refusal("QOSMaxWallDurationPerJobLimit"), Refusal::Mistake(&["time"]));
        assert_eq!(Refusal::of("failed: Socket timed out on send/recv operation"), Refusal::Unsure);
        assert_eq!(Refusal::of("sbatch: error: ask your PI"), Refusal::Unknown);
    }

    #[test]
    fn ids_may_be_large_and_name_a_cluster() {
        assert_eq!(submitted("4294967200;east\n"), Some(("4294967200".into(), Some("east".into()))));
        assert_eq!(submitted("Billing to lab\n12\n"), Some(("12".into(), None)));
        assert_eq!(submitted(""), None);
    }

    #[test]
    fn the_queue_may_hold_anything_of_the_user() {
        let listed = Listed::all("CLUSTER: east\n11_4|a|b|PENDING|Priority|1-00:00:00\n12|x|NEW_STATE|None|5:00\n");
        assert_eq!((listed[0].name.as_str(), listed[0].reason.as_str()), ("a|b", "Priority"));
        assert!(listed.len() == 2 && !listed[1].has_ended());
    }

    #[test]
    fn accounting_may_lag_or_say_who_cancelled() {
        let printed = "120|RUNNING|0:0\n12|CANCELLED by 0|0:0\n";
        assert_eq!(["12", "120", "1"].map(|id| accounted(printed, id)), [Some("CANCELLED".into()), None, None]);
    }
}
