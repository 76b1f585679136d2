//! What to lease, retry or give up: functions of the state and the time, with no I/O.
//!
//! Each decision goes into [`Effects`], whose ledger is made durable before anything else in it is acted on.

mod grant;
mod outcome;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use cohortex_proto::{Hello, Orders, Report};
use cohortex_task::{Digest, Needs, NodeId};

use crate::db::{LeaseRow, Ledger};
use crate::task::{Answer, Key, Kind, RunId, Shape, Spec, Task};

pub use view::{Demand, View};

pub(crate) type WorkerId = i64;

#[derive(Default)]
pub(crate) struct Effects {
    pub ledger: Ledger,
    pub orders: BTreeMap<WorkerId, Orders>,
    pub answers: BTreeMap<RunId, Vec<Answer>>,
    /// Workers whose session ends after their orders.
    pub dismissed: Vec<WorkerId>,
}

/// A task that is ready, waiting out a pause, or leased.
struct Live {
    spec: Arc<Spec>,
    /// The first is the run that queues it. With none, it is only being allowed to finish.
    waiters: Vec<(RunId, NodeId)>,
    /// The spec's, raised by what earlier attempts showed.
    needs: Needs,
    attempt: Option<i64>,
    lost: u32,
    failures: u32,
    interruptions: u32,
}

/// Ready tasks that are alike to a worker.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    needs: Needs,
    alone: bool,
    kind: Arc<Kind>,
}

struct Ready {
    /// The lowest goes first.
    turn: u64,
    key: Key,
    affinity: Option<Digest>,
}

#[derive(Default)]
struct Run {
    ready: BTreeMap<Class, VecDeque<Ready>>,
    held_cores: u64,
    /// The attempt that it was last granted.
    last_served: i64,
    /// A moving average of the seconds that its tasks take.
    paces: BTreeMap<Arc<Kind>, f64>,
}

struct Held {
    row: LeaseRow,
    /// The core-seconds that it is expected to take.
    load: f64,
    alone: bool,
    cancelled: bool,
}

#[derive(Default)]
struct Worker {
    /// Without its lists. Empty for a worker known only from an earlier coordinator's leases.
    hello: Hello,
    ends: Option<f64>,
    /// For an allocation with GPUs, the pools without. It leaves their tasks to them, and so can go idle.
    cheaper: Vec<Shape>,
    /// The operations whose code differs from the coordinator's.
    lacks: HashSet<String>,
    connected: bool,
    /// Its leases lapse then, unless it reports.
    deadline: f64,
    held: BTreeSet<i64>,
    cores: u32,
    memory: u64,
    gpus: u32,
    load: f64,
    exclusive: bool,
    /// The inputs that it has lately read or written.
    recent: VecDeque<Digest>,
}

pub(crate) struct Scheduler {
    code: BTreeMap<&'static str, Digest>,
    lease_seconds: f64,
    /// The workers that there can be; empty if unknown.
    shapes: Vec<Shape>,
    tasks: HashMap<Key, Live>,
    runs: BTreeMap<RunId, Run>,
    workers: BTreeMap<WorkerId, Worker>,
    leases: HashMap<i64, Held>,
    /// Tasks that wait before another try, until when and why.
    resting: Vec<(f64, Key, String)>,
    store_full_until: f64,
    next_attempt: i64,
    next_turn: u64,
    pub effects: Effects,
}

impl Scheduler {
    pub fn new(code: BTreeMap<&'static str, Digest>, lease_seconds: f64, shapes: Vec<Shape>) -> Self {
        Self {
            code,
            lease_seconds,
            shapes,
            tasks: HashMap::new(),
            runs: BTreeMap::new(),
            workers: BTreeMap::new(),
            leases: HashMap::new(),
            resting: Vec::new(),
            store_full_until: f64::NEG_INFINITY,
            next_attempt: 1,
            next_turn: 1,
            effects: Effects::default(),
        }
    }

    /// Takes up an earlier coordinator's leases. Their workers get one lease's time to come back.
    pub fn restore(&mut self, (next_attempt, leases): (i64, Vec<(LeaseRow, bool)>), now: f64) {
        self.next_attempt = next_attempt;
        for (row, worker_ended) in leases {
            let deadline = if worker_ended { now } else { now + self.lease_seconds };
            self.workers.entry(row.worker).or_insert_with(|| Worker { deadline, ..Worker::default() });
            self.tasks.insert(row.key, Live::new(row.spec.clone()));
            self.hold(Held { row, load: 0.0, alone: false, cancelled: false });
        }
        self.tick(now);
    }

    /// Takes a task that is not committed. One that is already live gains a waiter.
    pub fn submit(&mut self, run: RunId, Task { node, key, spec }: Task) {
        self.runs.entry(run).or_default();
        let live = self.tasks.entry(key).or_insert_with(|| Live::new(spec.clone()));
        if live.waiters.is_empty() {
            *live = Live { attempt: live.attempt, ..Live::new(spec) };
        }
        live.waiters.push((run, node));
        if live.waiters.len() == 1 && live.attempt.is_none() {
            self.enqueue(key, false);
        }
    }

    /// Forgets a run, and cancels the tasks that only it wanted.
    pub fn close(&mut self, run: RunId) {
        let Some(closed) = self.runs.remove(&run) else { return };
        self.tasks.retain(|_, live| {
            let waited = !live.waiters.is_empty();
            live.waiters.retain(|waiter| waiter.0 != run);
            if let Some(held) =
                live.attempt.filter(|_| waited && live.waiters.is_empty()).and_then(|id| self.leases.get_mut(&id))
            {
                held.cancelled = true;
                self.effects.orders.entry(held.row.worker).or_default().cancel.push(held.row.attempt);
            }
            live.attempt.is_some() || !live.waiters.is_empty()
        });
        self.resting.retain(|(_, key, _)| self.tasks.contains_key(key));
        for Ready { key, .. } in closed.ready.into_values().flatten() {
            if self.tasks.contains_key(&key) {
                self.enqueue(key, false);
            }
        }
    }

    /// A worker begins a session. Leases that it does not list never reached it.
    pub fn join(&mut self, mut hello: Hello, now: f64) {
        let (id, code) = (hello.worker, std::mem::take(&mut hello.code));
        let listed: BTreeSet<i64> = std::mem::take(&mut hello.held).into_iter().collect();
        let differs = |op: &str, ours: &Digest| code.get(op).is_none_or(|theirs| *theirs != ours.0[..]);
        let worker = self.workers.entry(id).or_default();
        worker.lacks = self.code.iter().filter(|(op, ours)| differs(op, ours)).map(|(op, _)| op.to_string()).collect();
        (worker.connected, worker.deadline) = (true, now + self.lease_seconds);
        worker.ends = hello.seconds_left.map(|left| now + left);
        let holds_gpus = hello.gpus > 0 && !hello.slurm_job.is_empty() && !hello.embedded;
        worker.cheaper = self.shapes.iter().filter(|shape| holds_gpus && shape.gpus == 0).copied().collect();
        worker.hello = hello.clone();
        let unwanted = |attempt: &i64| !worker.held.contains(attempt) || self.leases[attempt].cancelled;
        let cancel = listed.iter().copied().filter(unwanted).collect();
        self.effects.orders.insert(id, Orders { cancel, ..Orders::default() });
        self.effects.dismissed.retain(|&dismissed| dismissed != id);
        self.effects.ledger.joined.push((hello, now));
        for attempt in &worker.held - &listed {
            self.release(attempt);
        }
    }

    pub fn report(&mut self, id: WorkerId, report: Report, now: f64) {
        let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.connected) else { return };
        worker.deadline = now + self.lease_seconds;
        if !report.completions.is_empty() {
            self.effects.orders.entry(id).or_default().acknowledged += report.completions.len() as u64;
        }
        for completion in report.completions {
            // A late or repeated completion changes nothing.
            if self.leases.get(&completion.attempt).is_some_and(|held| held.row.worker == id) {
                self.complete(completion, now);
            }
        }
        if report.leaving {
            self.dismiss(id, Self::release);
        }
    }

    /// Its session broke. A worker that lives is back within seconds, so the rest of its lease is cut short.
    pub fn disconnect(&mut self, id: WorkerId, now: f64) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.connected = false;
            worker.deadline =
                worker.deadline.min(now + if worker.held.is_empty() { 0.0 } else { self.lease_seconds / 4.0 });
        }
    }

    /// The coordinator itself was held up, which is no fault of the workers.
    pub fn forgive(&mut self, seconds: f64) {
        self.workers.values_mut().for_each(|worker| worker.deadline += seconds);
    }

    pub fn tick(&mut self, now: f64) {
        let silent: Vec<_> =
            self.workers.iter().filter(|(_, worker)| worker.deadline <= now).map(|(&id, _)| id).collect();
        for id in silent {
            self.dismiss(id, |scheduler, attempt| scheduler.lose(attempt, now));
        }
        for (_, key, _) in self.resting.extract_if(.., |(until, ..)| *until <= now).collect::<Vec<_>>() {
            self.enqueue(key, true);
        }
    }

    fn dismiss(&mut self, id: WorkerId, mut end: impl FnMut(&mut Self, i64)) {
        for attempt in self.workers[&id].held.clone().into_iter().rev() {
            end(self, attempt);
        }
        self.workers.remove(&id);
        self.effects.dismissed.push(id);
    }

    /// Makes the task ready, or drops it if nobody waits for it.
    fn enqueue(&mut self, key: Key, first: bool) {
        let live = &self.tasks[&key];
        let Some((run, _)) = live.waiters.first() else {
            self.tasks.remove(&key);
            return;
        };
        let class =
            Class { needs: live.needs, alone: live.lost >= outcome::ALONE_AFTER_LOSSES, kind: live.spec.kind.clone() };
        let queue = self.runs.get_mut(run).expect("a waiter's run is open").ready.entry(class).or_default();
        self.next_turn += 1;
        let ready = Ready { turn: if first { 0 } else { self.next_turn }, key, affinity: live.spec.affinity };
        if first { queue.push_front(ready) } else { queue.push_back(ready) }
    }

    fn hold(&mut self, held: Held) {
        let LeaseRow { attempt, key, run, worker, needs, .. } = held.row;
        let worker = self.workers.get_mut(&worker).expect("leases go to known workers");
        worker.held.insert(attempt);
        worker.cores += needs.cores;
        worker.memory += needs.memory;
        worker.gpus += needs.gpus;
        worker.load += held.load;
        worker.exclusive |= held.alone;
        let run = self.runs.entry(run).or_default();
        (run.held_cores, run.last_served) = (run.held_cores + u64::from(needs.cores), attempt);
        self.tasks.get_mut(&key).expect("a leased task is live").attempt = Some(attempt);
        self.leases.insert(attempt, held);
    }

    fn unhold(&mut self, attempt: i64) -> Held {
        let held = self.leases.remove(&attempt).expect("a lease ends once");
        let LeaseRow { key, run, worker, needs, .. } = held.row;
        let worker = self.workers.get_mut(&worker).expect("a worker outlasts its leases");
        worker.held.remove(&attempt);
        worker.cores -= needs.cores;
        worker.memory -= needs.memory;
        worker.gpus -= needs.gpus;
        worker.load = if worker.held.is_empty() { 0.0 } else { worker.load - held.load };
        worker.exclusive &= !held.alone;
        if let Some(run) = self.runs.get_mut(&run) {
            run.held_cores = run.held_cores.saturating_sub(needs.cores.into());
        }
        self.tasks.get_mut(&key).expect("a leased task is live").attempt = None;
        held
    }
}

impl Live {
    fn new(spec: Arc<Spec>) -> Self {
        Self {
            needs: spec.needs,
            spec,
            waiters: Vec::with_capacity(1),
            attempt: None,
            lost: 0,
            failures: 0,
            interruptions: 0,
        }
    }
}

impl Worker {
    fn remember(&mut self, input: Digest) {
        if !self.recent.contains(&input) {
            self.recent.truncate(2 * self.hello.cores as usize + 2);
            self.recent.push_front(input);
        }
    }
}
