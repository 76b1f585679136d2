//! Runs `sbatch`, `squeue`, `sacct` and `scancel`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::answers::{self, Listed, QUEUE_FORMAT, Refusal};
use super::environment;
use super::file::{ClusterFile, Pool};

/// With a full queue `sbatch` itself tries for two minutes.
const PATIENCE: Duration = Duration::from_secs(180);
const NOT_INSTALLED: &str = "is not on PATH; run this on a login node of the cluster";

/// What a command printed on standard error, or why it did not run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Complaint(pub String);

impl Complaint {
    pub fn is_not_installed(&self) -> bool {
        self.0.ends_with(NOT_INSTALLED)
    }

    pub fn refusal(&self) -> Refusal {
        if self.is_not_installed() { Refusal::Mistake(&[]) } else { Refusal::of(&self.0) }
    }

    /// The complaint of `sbatch`, and which keys to look at.
    pub fn explained(&self, file: &ClusterFile, pool: &Pool) -> String {
        let keys = match self.refusal() {
            Refusal::Mistake([]) => return self.0.clone(),
            Refusal::Mistake(keys) => keys.iter().map(|key| pool.key(key)).collect::<Vec<_>>().join(" or "),
            _ => format!("the {} pool", pool.name()),
        };
        format!("Slurm refuses the job; check {keys} in {}:\n{self}", file.path.display())
    }
}

pub struct Job<'a> {
    pub pool: &'a Pool,
    pub name: &'a str,
    pub folder: &'a Path,
    pub log: &'a Path,
    pub script: &'a str,
    pub flags: &'a [String],
}

pub struct Slurm {
    /// Those that jobs go to under `-M`, which every later call must name.
    clusters: BTreeSet<String>,
}

impl Slurm {
    pub fn new(file: &ClusterFile) -> Self {
        let named = |flag: &String| {
            let list = ["--clusters=", "--cluster=", "-M"].iter().find_map(|start| flag.strip_prefix(start))?;
            Some(list.trim().to_owned())
        };
        let flags = file.pools.iter().flat_map(|pool| &pool.sbatch).filter_map(named);
        Self { clusters: flags.chain(std::env::var("SBATCH_CLUSTERS")).collect() }
    }

    /// Gives the job's id.
    pub async fn submit(&mut self, job: &Job<'_>) -> Result<String, Complaint> {
        let (printed, warnings) = run("sbatch", &job.flags(), job.script).await?;
        let no_id = || Complaint(format!("sbatch did not answer within its output: {printed} {warnings}"));
        let (id, cluster) = answers::submitted(&printed).ok_or_else(no_id)?;
        self.clusters.extend(cluster);
        Ok(id)
    }

    /// Asks whether Slurm would take the job. The answer says when it might start.
    pub async fn test(&self, job: &Job<'_>) -> Result<String, Complaint> {
        Ok(run("sbatch", &[job.flags(), vec!["--test-only".into()]].concat(), job.script).await?.1)
    }

    /// All of the user's jobs, with those that ended in the last minutes.
    pub async fn queue(&self) -> Result<Vec<Listed>, Complaint> {
        let arguments = ["-h", "-r", "-u", &user(), "-t", "all", "-o", QUEUE_FORMAT];
        Ok(Listed::all(&self.ask("squeue", &arguments).await?))
    }

    /// How each job ended, where the site keeps accounts and they are up to date.
    pub async fn endings(&self, ids: &[&str]) -> Vec<Option<String>> {
        let printed = self.ask("sacct", &["-nPX", "-j", &ids.join(","), "-o", "JobID,State,ExitCode"]).await;
        ids.iter().map(|id| answers::accounted(printed.as_ref().ok()?, id)).collect()
    }

    /// By name, since an id may be unknown, or mean another job on another cluster. A job that has ended is no error.
    pub async fn cancel(&self, name: &str, only_if_pending: bool) -> Result<(), Complaint> {
        let (user, name) = (format!("--user={}", user()), format!("--name={name}"));
        let mut arguments = vec![user, name];
        arguments.extend(only_if_pending.then(|| "--state=PENDING".to_owned()));
        if self.clusters.is_empty() {
            return run("scancel", &arguments, "").await.map(drop);
        }
        for cluster in self.clusters.iter().flat_map(|list| list.split(',')) {
            run("scancel", &[&arguments[..], &[format!("--clusters={cluster}")]].concat(), "").await?;
        }
        Ok(())
    }

    /// Ends jobs with one call where their ids cannot be mistaken.
    pub async fn cancel_all(&self, jobs: &[(Option<&str>, &str)]) -> Result<(), Complaint> {
        let (by_id, by_name): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|(id, _)| id.is_some() && self.clusters.is_empty());
        let ids = by_id.iter().filter_map(|&&(id, _)| id.map(str::to_owned));
        if !by_id.is_empty() {
            run("scancel", &["--quiet".to_owned()].into_iter().chain(ids).collect::<Vec<_>>(), "").await?;
        }
        for &(_, name) in by_name {
            self.cancel(name, false).await?;
        }
        Ok(())
    }

    async fn ask(&self, program: &str, arguments: &[&str]) -> Result<String, Complaint> {
        let mut arguments: Vec<_> = arguments.iter().map(|&argument| argument.to_owned()).collect();
        if !self.clusters.is_empty() {
            arguments.push(format!("--clusters={}", Vec::from_iter(self.clusters.iter().cloned()).join(",")));
        }
        Ok(run(program, &arguments, "").await?.0)
    }
}

impl Job<'_> {
    /// Where two flags disagree the later wins, and any flag beats an `SBATCH_*` variable.
    fn flags(&self) -> Vec<String> {
        let pool = self.pool;
        let optional = [("partition", &pool.partition), ("account", &pool.account), ("qos", &pool.qos)];
        let mut flags: Vec<_> =
            optional.iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))).collect();
        let asks_for_gpus = |flag: &String| flag.starts_with("--gpus") || flag.starts_with("--gres=gpu");
        if pool.gpus > 0 && !pool.sbatch.iter().any(asks_for_gpus) {
            flags.push(format!("--gres=gpu:{}", pool.gpus));
        }
        flags.extend(pool.sbatch.iter().cloned());
        // A requeued job would come back under its old id, with its log cut.
        flags.extend(["--parsable", "--no-requeue", "--nodes=1", "--ntasks=1"].map(String::from));
        flags.extend([
            format!("--cpus-per-task={}", pool.cpus),
            format!("--mem={}M", pool.memory.0.div_ceil(1 << 20)),
            format!("--time={}", pool.time.0.div_ceil(60)),
            format!("--job-name={}", self.name),
            format!("--chdir={}", self.folder.display()),
            format!("--output={}", self.log.to_string_lossy().replace('%', "%%")),
        ]);
        flags.extend(self.flags.iter().cloned());
        flags
    }
}

fn user() -> String {
    // SAFETY: `getuid` only reads.
    unsafe { libc::getuid() }.to_string()
}

/// Gives standard output and error. Scripts go through standard input, where no other user can read them.
async fn run(program: &str, arguments: &[String], input: &str) -> Result<(String, String), Complaint> {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(environment::for_slurm()).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let finished = async {
        let mut child = command.spawn()?;
        // A command that refuses its flags reads nothing, and its status says so.
        child.stdin.take().expect("it is piped").write_all(input.as_bytes()).await.ok();
        child.wait_with_output().await
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    Err(Complaint(match tokio::time::timeout(PATIENCE, finished).await {
        Ok(Ok(output)) if output.status.success() => return Ok((text(&output.stdout), text(&output.stderr))),
        Ok(Ok(output)) if output.stderr.is_empty() => format!("{program} ended with {}", output.status),
        Ok(Ok(output)) => text(&output.stderr),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => format!("`{program}` {NOT_INSTALLED}"),
        Ok(Err(error)) => format!("cannot run {program}: {error}"),
        Err(_) => format!("{program} did not answer within {} s", PATIENCE.as_secs()),
    }))
}

#[cfg(test)]
mod tests {
    use super::super::file::tests::file;
    use super::*;

    #[test]
    fn amounts_are_spelt_as_sbatch_reads_them() {
        let file = file(
            "[pool.gpu]\ngpus = 2\nmemory = '1.5G'\ntime = 90\n[pool.typed]\ngpus = 1\nsbatch = '--gres=gpu:a100:1'",
        );
        let flags = |pool| {
            Job { pool, name: "n", folder: "/lab".as_ref(), log: "/100%/n.log".as_ref(), script: "", flags: &[] }
                .flags()
                .join(" ")
        };
        for flag in ["--gres=gpu:2 ", "--mem=1536M ", "--time=2 ", "--output=/100%%/n.log"] {
            assert!(flags(&file.pools[1]).contains(flag), "{flag}");
        }
        assert_eq!(flags(&file.pools[2]).matches("--gres").count(), 1);
    }
}
