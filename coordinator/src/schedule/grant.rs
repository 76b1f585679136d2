//! Which worker gets which task.

use std::collections::HashMap;
use std::sync::Arc;

use cohortex_proto::{JobSpec, Lease, MAX_MESSAGE};
use cohortex_task::Needs;

use super::{Class, Held, Run, Scheduler, Worker, WorkerId};
use crate::db::LeaseRow;
use crate::task::{Key, RunId, Shape, Spec};

/// Quick tasks are leased ahead, this many seconds' worth a core, so that no core waits for a commit.
const HORIZON: f64 = 0.25;
/// Slower tasks are leased only to a free core, where they start at once.
pub(super) const QUICK: f64 = 1.0;
const MOST_HELD: usize = 4096;
/// How far into a queue a worker may reach for a task whose input it holds.
const AFFINITY_REACH: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum When {
    Now,
    Ahead,
}

/// What one worker's orders already hold.
#[derive(Default)]
struct Packed {
    jobs: HashMap<*const Spec, u32>,
    bytes: usize,
}

impl Worker {
    pub(super) fn shape(&self, now: f64) -> Shape {
        let seconds = self.ends.map(|end| (end - now).max(0.0) as u64);
        Shape { cores: self.hello.cores, memory: self.hello.memory, gpus: self.hello.gpus, seconds }
    }

    /// Whether it could run such a task once it is free.
    pub(super) fn suits(&self, class: &Class, pace: Option<f64>, now: f64) -> bool {
        // A task that outlasts half an allocation must start somewhere, or it would never be found too long.
        let expected = pace.zip(self.hello.lifetime).map_or(0.0, |(pace, lifetime)| pace.min(lifetime / 2.0));
        // Starting up takes seconds of an allocation, so a task that may take all of one goes to a fresh worker.
        let seconds = match class.needs.seconds.zip(self.hello.lifetime) {
            Some((limit, lifetime)) if (limit as f64) < lifetime + 59.0 => Some(limit.min((0.95 * lifetime) as u64)),
            _ => class.needs.seconds,
        };
        self.connected
            && self.shape(now).fits(&Needs { seconds, ..class.needs })
            && self.ends.is_none_or(|end| now + expected < end)
            && !self.lacks.contains(&class.kind.op)
            && !self.cheaper.iter().any(|shape| shape.fits(&class.needs))
    }

    fn has_room(&self, class: &Class, pace: Option<f64>, when: When) -> bool {
        let (needs, offer) = (class.needs, &self.hello);
        match when {
            _ if self.exclusive || class.alone => self.held.is_empty(),
            When::Now => {
                self.cores + needs.cores <= offer.cores
                    && self.memory + needs.memory <= offer.memory
                    && self.gpus + needs.gpus <= offer.gpus
            }
            // An embedded worker is the only one, so nothing that it holds could have started elsewhere.
            When::Ahead => {
                let short = self.cores < 2 * offer.cores || self.load < HORIZON * f64::from(offer.cores);
                (offer.embedded || pace.is_some_and(|pace| pace < QUICK)) && short && self.held.len() < MOST_HELD
            }
        }
    }
}

impl Run {
    pub(super) fn pace(&self, class: &Class) -> Option<f64> {
        self.paces.get(&class.kind).copied()
    }

    /// The oldest task that the worker has room for, or one near it whose input the worker holds.
    fn take(&mut self, worker: &Worker, when: When, now: f64) -> Option<(Key, Option<f64>, bool)> {
        let open = self.ready.iter_mut().filter_map(|(class, queue)| {
            let pace = self.paces.get(&class.kind).copied();
            (worker.has_room(class, pace, when) && worker.suits(class, pace, now)).then_some((class.alone, pace, queue))
        });
        let (alone, pace, queue) = open.min_by_key(|(_, _, queue)| queue[0].turn)?;
        let at_hand = |ready: &super::Ready| ready.affinity.is_none_or(|input| worker.recent.contains(&input));
        let place = queue.iter().take(AFFINITY_REACH).position(at_hand).unwrap_or(0);
        let key = queue.remove(place)?.key;
        if queue.is_empty() {
            self.ready.retain(|_, queue| !queue.is_empty());
        }
        Some((key, pace, alone))
    }
}

impl Scheduler {
    pub fn grant(&mut self, now: f64) {
        if now < self.store_full_until || self.runs.values().all(|run| run.ready.is_empty()) {
            return;
        }
        let mut packed: HashMap<WorkerId, Packed> = HashMap::new();
        let mut hungry: Vec<WorkerId> =
            self.workers.iter().filter(|(_, worker)| worker.connected).map(|(&id, _)| id).collect();
        let reserved = self.reservation(now);
        let mut feed = |scheduler: &mut Self, id, when| {
            let only = reserved.filter(|&(worker, _)| worker == id).map(|(_, run)| run);
            let fits_message = packed.get(&id).is_none_or(|packed| packed.bytes < MAX_MESSAGE / 4);
            let chosen = fits_message.then(|| scheduler.choose(id, only, when, now)).flatten();
            chosen.map(|chosen| scheduler.lease(id, chosen, packed.entry(id).or_default(), now)).is_some()
        };
        // One worker is filled before the next, so that spare allocations go idle and leave.
        for &id in &hungry {
            while feed(self, id, When::Now) {}
        }
        while !hungry.is_empty() {
            hungry.retain(|&id| feed(self, id, When::Ahead));
        }
    }

    /// A worker kept for a run that holds nothing, lest other runs' small tasks starve its large ones.
    fn reservation(&self, now: f64) -> Option<(WorkerId, RunId)> {
        let mut starving: Vec<_> = self.runs.iter().filter(|(_, run)| run.held_cores == 0).collect();
        starving.sort_by_key(|(_, run)| run.last_served);
        starving.into_iter().find_map(|(&id, run)| {
            let suits = |worker: &Worker| run.ready.keys().any(|class| worker.suits(class, run.pace(class), now));
            self.workers.iter().find(|(_, worker)| suits(worker)).map(|(&worker, _)| (worker, id))
        })
    }

    /// From the run that holds the fewest cores, which shares the workers fairly.
    fn choose(
        &mut self,
        id: WorkerId,
        reserved: Option<RunId>,
        when: When,
        now: f64,
    ) -> Option<(RunId, Key, Option<f64>, bool)> {
        let reserved = reserved.filter(|run| self.runs[run].held_cores == 0);
        let may_take =
            |(id, run): &(&RunId, &mut Run)| !run.ready.is_empty() && reserved.is_none_or(|only| only == **id);
        let mut runs: Vec<_> = self.runs.iter_mut().filter(may_take).collect();
        runs.sort_by_key(|(_, run)| run.held_cores);
        let worker = &self.workers[&id];
        runs.into_iter()
            .find_map(|(&id, run)| run.take(worker, when, now).map(|(key, pace, alone)| (id, key, pace, alone)))
    }

    fn lease(
        &mut self,
        worker: WorkerId,
        (run, key, pace, alone): (RunId, Key, Option<f64>, bool),
        packed: &mut Packed,
        now: f64,
    ) {
        let (attempt, live) = (self.next_attempt, &self.tasks[&key]);
        self.next_attempt += 1;
        let (spec, needs, draws) = (live.spec.clone(), live.needs, key.draws());
        let orders = self.effects.orders.entry(worker).or_default();
        let job = *packed.jobs.entry(Arc::as_ptr(&spec)).or_insert_with(|| {
            packed.bytes += spec.job.inline.as_ref().map_or(0, |job| job.len());
            orders.jobs.push(JobSpec { op: spec.kind.op.clone(), job: Some(spec.job.clone()) });
            orders.jobs.len() as u32 - 1
        });
        let (cores, memory, gpus) = (needs.cores, needs.memory, needs.gpus);
        orders.leases.push(Lease {
            attempt,
            job,
            first_draw: draws.start,
            draws: draws.end - draws.start,
            cores,
            memory,
            gpus,
        });
        if let (Some(input), Some(worker)) = (spec.affinity, self.workers.get_mut(&worker)) {
            worker.remember(input);
        }
        let row = LeaseRow { attempt, key, run, spec, worker, started: now, needs };
        self.effects.ledger.leased.push(row.clone());
        self.hold(Held { row, load: pace.unwrap_or(QUICK) * f64::from(cores), alone, cancelled: false });
    }
}
