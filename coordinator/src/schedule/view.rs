//! The scheduler as others see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use cohortex_proto::WorkerStatus;
use cohortex_task::Needs;

use super::{Class, Run, Scheduler};
use crate::task::{RunId, Shape, Spec};

/// Ready tasks that are alike.
#[derive(Clone, Debug)]
pub struct Demand {
    pub run: RunId,
    pub needs: Needs,
    pub count: usize,
    /// What one takes, once some have run.
    pub seconds: Option<f64>,
    /// Whether each must have a worker to itself.
    pub alone: bool,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    pub ready: Vec<Demand>,
    pub workers: Vec<WorkerStatus>,
    /// Why each run's tasks are not running, other than that the workers are busy.
    pub waiting: BTreeMap<RunId, Vec<String>>,
    pub leased: Vec<(RunId, Arc<Spec>)>,
    /// When the oldest attempt under way began.
    pub oldest_lease: Option<f64>,
}

impl Scheduler {
    pub fn view(&self, now: f64) -> View {
        let classes = self.runs.iter().flat_map(|(id, run)| run.ready.iter().map(move |class| (*id, run, class)));
        let ready = classes.map(|(id, run, (class, queue))| Demand {
            run: id,
            needs: class.needs,
            count: queue.len(),
            seconds: run.pace(class),
            alone: class.alone,
        });
        let workers = self.workers.iter().map(|(&id, worker)| WorkerStatus {
            worker: id,
            host: worker.hello.host.clone(),
            slurm_job: worker.hello.slurm_job.clone(),
            cores: worker.hello.cores,
            memory: worker.hello.memory,
            gpus: worker.hello.gpus,
            tasks: worker.held.len() as u32,
            seconds_left: worker.ends.map(|end| end - now),
            connected: worker.connected,
        });
        let firsts = self.workers.values().filter_map(|worker| worker.held.first());
        View {
            ready: ready.collect(),
            workers: workers.collect(),
            waiting: self.runs.iter().map(|(&id, run)| (id, self.reasons(id, run, now))).collect(),
            leased: self.leases.values().map(|held| (held.row.run, held.row.spec.clone())).collect(),
            oldest_lease: firsts.map(|attempt| self.leases[attempt].row.started).reduce(f64::min),
        }
    }

    fn reasons(&self, id: RunId, run: &Run, now: f64) -> Vec<String> {
        let mut reasons: Vec<_> = run.ready.keys().filter_map(|class| self.unsuited(class, run, now)).collect();
        reasons.sort();
        reasons.dedup();
        if now < self.store_full_until + 1.0 {
            reasons.push("no space is left in the store or in scratch; the run goes on when there is room".into());
        }
        let ours = |key| self.tasks[key].waiters.iter().any(|waiter| waiter.0 == id);
        if let Some((_, _, why)) = self.resting.iter().rfind(|(_, key, _)| ours(key)) {
            reasons.push(format!("interrupted tasks will be tried again: {why}"));
        }
        reasons
    }

    fn unsuited(&self, class: &Class, run: &Run, now: f64) -> Option<String> {
        let connected = || self.workers.values().filter(|worker| worker.connected);
        if connected().any(|worker| worker.suits(class, run.pace(class), now)) {
            return None;
        }
        let Some(largest) = connected().max_by_key(|worker| (worker.hello.memory, worker.hello.cores)) else {
            return Some("no worker is connected".into());
        };
        Some(if connected().all(|worker| worker.lacks.contains(&class.kind.op)) {
            format!("step {} needs a worker built from the same sources as the coordinator", class.kind.step)
        } else {
            format!(
                "step {} needs {}; the largest worker has {}",
                class.kind.step,
                Shape::from(class.needs),
                largest.shape(now)
            )
        })
    }
}
