//! What is known of the pilot jobs, and what to do next. It does no I/O, and the time is passed in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cohortex_proto::Allocation;
use cohortex_task::{Digest, Needs};

use super::answers::{Listed, Refusal};
use super::file::{ClusterFile, Pool};
use super::sizing::{self, Demand};

/// A job that runs this long without its worker connecting hangs, in `setup` or on a bad node.
const START_LIMIT: Duration = Duration::from_secs(1800);
/// A job whose worker has been gone this long holds a node for nothing.
const ABSENCE_LIMIT: Duration = Duration::from_secs(60);
/// A submission that timed out may reach a stalled controller after a later question has.
const POLLS_TO_APPEAR: u32 = 3;
/// Limits may also count other people's jobs, whose ends we do not see.
const POLLS_WHEN_CROWDED: u32 = 10;

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    /// `sbatch` gave no answer, and these polls have not listed it.
    Unconfirmed {
        polls: u32,
    },
    Pending {
        reason: String,
    },
    Starting {
        since: Duration,
    },
    /// `stuck` while it has only ever sat beside work that it did not take.
    Working {
        stuck: bool,
    },
    Left {
        since: Duration,
    },
    /// Cancelled or written off; it counts against `max_jobs` until the queue drops it.
    Ending,
}

#[derive(Clone, Debug)]
pub struct Pilot {
    pub name: String,
    pub id: Option<String>,
    /// `None` for one adopted from before the cluster file changed.
    pub pool: Option<usize>,
    phase: Phase,
}

impl Pilot {
    fn is_on_its_way(&self) -> bool {
        matches!(self.phase, Phase::Unconfirmed { .. } | Phase::Pending { .. } | Phase::Starting { .. })
    }
}

/// A pilot that came to nothing.
#[derive(Debug)]
pub struct Loss {
    pub pilot: Pilot,
    pub how: How,
}

#[derive(Debug, PartialEq)]
pub enum How {
    /// Before its worker was seen, in this state if the queue still had it.
    Ended(Option<String>),
    SetupFailed,
    NeverConnected,
    TookNoTask,
}

/// Why a pool submits nothing for now.
struct Hold {
    reason: String,
    polls: u32,
    until_a_job_ends: bool,
}

#[derive(Default)]
struct Record {
    demands: Vec<Demand>,
    /// Whether any of them has shrunk since the last look.
    moving: bool,
    hold: Option<Hold>,
    strikes: u32,
    surplus_since: Option<Duration>,
}

pub struct Fleet<'a> {
    file: &'a ClusterFile,
    /// What the names of this state folder's jobs start with.
    prefix: String,
    pilots: Vec<Pilot>,
    pools: Vec<Record>,
    /// For each shape of ready task, how many there were and since when no fewer.
    backlog: BTreeMap<Needs, (u64, Duration)>,
    /// All of the user's live jobs at the last poll; `None` before the first.
    alive: Option<BTreeSet<String>>,
}

/// Part of a job's name, so that a restart with another shape does not count on jobs of the old one.
fn tag(pool: &Pool) -> String {
    let Pool { partition, account, qos, cpus, memory, gpus, time, setup, sbatch, .. } = pool;
    let shape = (&pool.table, partition, account, qos, cpus, memory, gpus, time, setup, sbatch);
    let digest: Digest = cohortex_task::encoding::identity(&shape);
    format!("{digest:.4}")
}

impl<'a> Fleet<'a> {
    pub fn new(file: &'a ClusterFile, prefix: String) -> Self {
        let pools = file.pools.iter().map(|_| Record::default()).collect();
        Self { file, prefix, pilots: Vec::new(), pools, backlog: BTreeMap::new(), alive: None }
    }

    /// Those that are not known to have ended or been cancelled.
    pub fn live(&self) -> impl Iterator<Item = &Pilot> {
        self.pilots.iter().filter(|pilot| pilot.phase != Phase::Ending)
    }

    pub fn allocations(&self) -> Vec<Allocation> {
        let shown = |pilot: &Pilot| {
            let (state, reason) = match &pilot.phase {
                Phase::Unconfirmed { .. } => ("submitted", ""),
                Phase::Pending { reason } => ("pending", if reason == "None" { "" } else { reason.as_str() }),
                Phase::Starting { .. } => ("starting", ""),
                Phase::Working { .. } => ("running", ""),
                Phase::Left { .. } | Phase::Ending => ("leaving", ""),
            };
            let pool = pilot.pool.map(|pool| self.file.pools[pool].name().to_owned()).unwrap_or_default();
            Allocation {
                slurm_job: pilot.id.clone().unwrap_or_default(),
                pool,
                state: state.into(),
                reason: reason.into(),
            }
        };
        self.live().map(shown).collect()
    }

    /// The next run starts with a clean record.
    pub fn all_cancelled(&mut self) {
        self.pilots.iter_mut().for_each(|pilot| pilot.phase = Phase::Ending);
        self.pools.fill_with(Record::default);
    }

    /// Those whose worker has not been seen yet.
    pub fn on_their_way(&self) -> impl Iterator<Item = &Pilot> {
        self.pilots.iter().filter(|pilot| pilot.is_on_its_way())
    }

    pub fn has_seen_the_queue(&self) -> bool {
        self.alive.is_some()
    }

    pub fn needs_polling(&self) -> bool {
        self.alive.is_none() || !self.pilots.is_empty() || self.pools.iter().any(|pool| pool.hold.is_some())
    }

    pub fn see_demand(&mut self, demands: &[Demand], now: Duration) {
        let before = std::mem::take(&mut self.backlog);
        for record in &mut self.pools {
            record.demands.clear();
            record.moving = false;
        }
        for demand in demands {
            let Some(record) = self.file.pool_for(&demand.needs).map(|pool| &mut self.pools[pool]) else { continue };
            let standing = before.get(&demand.needs).filter(|(count, _)| *count <= demand.count);
            let since = standing.map_or(now, |&(_, since)| since);
            self.backlog.insert(demand.needs, (demand.count, since));
            record.moving |= standing.is_none();
            // Whatever the estimate, tasks that have not moved for a minute are as good as a minute long.
            record.demands.push(Demand { seconds: demand.seconds.max((now - since).as_secs_f64()), ..*demand });
        }
    }

    /// Takes each connected worker's job, and whether it has tasks.
    pub fn see_workers(&mut self, workers: &BTreeMap<String, bool>, now: Duration) -> Vec<Loss> {
        let mut losses = Vec::new();
        for pilot in &mut self.pilots {
            let record = pilot.pool.map(|pool| &mut self.pools[pool]);
            match (pilot.id.as_ref().and_then(|id| workers.get(id)), &pilot.phase) {
                (_, Phase::Ending) => {}
                (Some(&busy), phase) => {
                    let ignores_work =
                        !busy && record.as_ref().is_some_and(|pool| !pool.demands.is_empty() && !pool.moving);
                    let stuck = ignores_work && (pilot.is_on_its_way() || *phase == Phase::Working { stuck: true });
                    if let Some(record) = record.filter(|_| !stuck) {
                        record.strikes = 0;
                    }
                    pilot.phase = Phase::Working { stuck };
                }
                (None, &Phase::Working { stuck }) => {
                    pilot.phase = Phase::Left { since: now };
                    losses.extend(stuck.then(|| Loss { pilot: pilot.clone(), how: How::TookNoTask }));
                }
                (None, _) => {}
            }
        }
        losses
    }

    /// Takes a successful poll, and adopts the jobs of this state folder that it does not know.
    pub fn see_queue(&mut self, queue: &[Listed], now: Duration) -> Vec<Loss> {
        let alive: BTreeSet<_> = queue.iter().filter(|job| !job.has_ended()).map(|job| job.id.clone()).collect();
        let known = self.pilots.iter().filter_map(|pilot| pilot.id.as_ref());
        let a_job_ended = self.alive.iter().flatten().chain(known).any(|id| !alive.contains(id));
        self.alive = Some(alive);
        for record in &mut self.pools {
            record.hold.take_if(|hold| {
                hold.polls -= 1;
                hold.polls == 0 || hold.until_a_job_ends && a_job_ended
            });
        }

        let ours: BTreeMap<_, _> =
            queue.iter().filter(|job| job.name.starts_with(&self.prefix)).map(|job| (&job.name, job)).collect();
        for job in ours.values().filter(|job| !job.has_ended()) {
            if !self.pilots.iter().any(|pilot| pilot.name == job.name) {
                let pool =
                    self.file.pools.iter().position(|pool| job.name[self.prefix.len()..].starts_with(&tag(pool)));
                self.pilots.push(Pilot {
                    name: job.name.clone(),
                    id: None,
                    pool,
                    phase: Phase::Unconfirmed { polls: 0 },
                });
            }
        }
        let mut losses = Vec::new();
        self.pilots.retain_mut(|pilot| {
            let job = ours.get(&pilot.name);
            pilot.id = job.map(|job| job.id.clone()).or(pilot.id.take());
            let on_its_way = pilot.is_on_its_way();
            match (job, &mut pilot.phase) {
                (None, Phase::Unconfirmed { polls }) => {
                    *polls += 1;
                    return *polls < POLLS_TO_APPEAR;
                }
                (Some(job), phase) if job.is_waiting() && on_its_way => {
                    *phase = Phase::Pending { reason: job.reason.clone() }
                }
                (Some(job), phase @ (Phase::Unconfirmed { .. } | Phase::Pending { .. })) if !job.has_ended() => {
                    *phase = Phase::Starting { since: now };
                }
                // It started just as it was to be cancelled, or the call was lost: look at it afresh.
                (Some(job), phase @ Phase::Ending) if ["PENDING", "RUNNING"].contains(&job.state.as_str()) => {
                    *phase = Phase::Left { since: now };
                }
                (Some(job), _) if !job.has_ended() => {}
                (ended, _) => {
                    let how = How::Ended(ended.map(|job| job.state.clone()));
                    losses.extend(on_its_way.then(|| Loss { pilot: pilot.clone(), how }));
                    return false;
                }
            }
            true
        });
        losses
    }

    /// Writes off a pilot whose log shows that it has ended, before the queue does.
    pub fn see_death(&mut self, name: &str) -> Option<Loss> {
        let pilot = self.pilots.iter_mut().find(|pilot| pilot.name == name)?;
        pilot.phase = Phase::Ending;
        Some(Loss { pilot: pilot.clone(), how: How::SetupFailed })
    }

    /// Counts a loss against a pool, and tells whether to give up on its work. A pool with a worker goes on slowly.
    pub fn strike(&mut self, pool: usize) -> bool {
        self.pools[pool].strikes += 1;
        if self.pools[pool].strikes < self.file.most_strikes
            || self.count(pool, |pilot| pilot.phase == Phase::Working { stuck: false }) > 0
        {
            return false;
        }
        self.pools[pool].strikes = 0;
        self.hold(pool, "its jobs keep failing".into(), false);
        true
    }

    /// Records a pilot before `sbatch` runs, since a submission without an answer may still make a job.
    pub fn enlist(&mut self, pool: usize, unique: u32) -> String {
        let name = format!("{}{}-{unique:08x}", self.prefix, tag(&self.file.pools[pool]));
        self.pilots.push(Pilot {
            name: name.clone(),
            id: None,
            pool: Some(pool),
            phase: Phase::Unconfirmed { polls: 0 },
        });
        name
    }

    /// The answer about the pilot enlisted last.
    pub fn accepted(&mut self, id: String) {
        let pilot = self.pilots.last_mut().expect("one was enlisted");
        (pilot.id, pilot.phase) = (Some(id), Phase::Pending { reason: String::new() });
    }

    pub fn refused(&mut self, pool: usize, refusal: Refusal, reason: String) {
        if refusal != Refusal::Unsure {
            self.pilots.pop();
        }
        self.hold(pool, reason, refusal == Refusal::Crowded);
    }

    /// Submits nothing to the pool until the next poll, or until a job ends.
    pub fn hold(&mut self, pool: usize, reason: String, until_a_job_ends: bool) {
        let polls = if until_a_job_ends { POLLS_WHEN_CROWDED } else { 1 };
        self.pools[pool].hold = Some(Hold { reason, polls, until_a_job_ends });
    }

    fn count(&self, pool: usize, is: impl Fn(&Pilot) -> bool) -> usize {
        self.pilots.iter().filter(|pilot| pilot.pool == Some(pool) && is(pilot)).count()
    }

    fn shortfall(&self, pool: usize) -> usize {
        let working = self.count(pool, |pilot| matches!(pilot.phase, Phase::Working { .. }));
        sizing::shortfall(&self.file.pools[pool], &self.pools[pool].demands, working)
    }

    fn has_room(&self, pool: usize) -> bool {
        let shares_the_limit = |pilot: &&Pilot| pilot.pool.is_none_or(|pool| self.file.pools[pool].max_jobs.is_none());
        match self.file.pools[pool].max_jobs {
            Some(own) => self.count(pool, |_| true) < own,
            None => self.pilots.iter().filter(shares_the_limit).count() < self.file.max_jobs,
        }
    }

    /// The pool to submit to next: of those that want more, the one with the fewest jobs.
    pub fn next_submission(&self) -> Option<usize> {
        let wants_more = |&pool: &usize| {
            let (record, on_their_way) = (&self.pools[pool], self.count(pool, Pilot::is_on_its_way));
            // After a loss, one job at a time finds out whether it was bad luck.
            let wanted = self.shortfall(pool).min(if record.strikes > 0 { 1 } else { usize::MAX });
            on_their_way < wanted && record.hold.is_none() && self.has_room(pool)
        };
        let pools = (0..self.pools.len()).filter(|_| self.has_seen_the_queue());
        pools.filter(wants_more).min_by_key(|&pool| self.count(pool, |_| true))
    }

    /// The jobs to cancel, each with whether it is spared if it has started, and those of them that are losses.
    pub fn cancellations(&mut self, now: Duration) -> (Vec<(String, bool)>, Vec<Loss>) {
        let mut surplus = vec![0; self.pools.len()];
        for (pool, surplus) in surplus.iter_mut().enumerate() {
            let spare = self.count(pool, Pilot::is_on_its_way).saturating_sub(self.shortfall(pool));
            let since = &mut self.pools[pool].surplus_since;
            *since = (spare > 0).then(|| since.unwrap_or(now));
            // A place in the queue is worth keeping through the lull between two steps.
            if since.is_some_and(|since| (now - since).as_secs() >= self.file.pools[pool].idle.0) {
                *surplus = spare;
            }
        }
        let (mut cancelled, mut losses) = (Vec::new(), Vec::new());
        for pilot in self.pilots.iter_mut().rev() {
            let only_if_pending = match (&pilot.phase, pilot.pool) {
                (Phase::Pending { .. }, None) => true,
                (Phase::Pending { .. }, Some(pool)) if surplus[pool] > 0 => {
                    surplus[pool] -= 1;
                    true
                }
                (&Phase::Left { since }, _) if now - since > ABSENCE_LIMIT + self.file.poll => false,
                (&Phase::Starting { since }, _) if now - since > START_LIMIT => {
                    losses.push(Loss { pilot: pilot.clone(), how: How::NeverConnected });
                    false
                }
                _ => continue,
            };
            pilot.phase = Phase::Ending;
            cancelled.push((pilot.name.clone(), only_if_pending));
        }
        (cancelled, losses)
    }

    /// Why ready tasks are not running, as far as Slurm is the reason.
    pub fn reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        for (index, record) in self.pools.iter().enumerate().filter(|(_, record)| !record.demands.is_empty()) {
            let pool = &self.file.pools[index];
            let mut groups: BTreeMap<String, usize> = BTreeMap::new();
            for pilot in self.pilots.iter().filter(|pilot| pilot.pool == Some(index)) {
                let words = match &pilot.phase {
                    Phase::Pending { reason } if ["", "None"].contains(&reason.as_str()) => "pending".into(),
                    Phase::Pending { reason } => format!("pending ({reason})"),
                    Phase::Starting { .. } => "starting".into(),
                    Phase::Unconfirmed { .. } => "not confirmed by Slurm".into(),
                    _ => continue,
                };
                *groups.entry(words).or_default() += 1;
            }
            let of = if self.pools.len() > 1 { format!(" of the {} pool", pool.name()) } else { String::new() };
            let jobs = |count| if count == 1 { "1 Slurm job".to_owned() } else { format!("{count} Slurm jobs") };
            reasons.extend(groups.iter().map(|(words, &count)| format!("{}{of}: {words}", jobs(count))));
            reasons.extend(
                record.hold.as_ref().map(|hold| format!("no job{of} can be submitted for now: {}", hold.reason)),
            );
            if !self.has_room(index) && self.shortfall(index) > self.count(index, Pilot::is_on_its_way) {
                reasons.push(format!("`max_jobs` allows no more Slurm jobs{of}"));
            }
        }
        reasons
    }
}

#[cfg(test)]
mod tests;
