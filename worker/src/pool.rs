//! The threads that run leases, packed by cores, memory and GPUs.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cohortex_proto::{Completion, JobSpec, Lease, Outcome};
use futures::future::try_join_all;
use tokio::sync::Notify;

use crate::attempt::{Attempt, Site, blame};
use crate::{Options, machine};

/// How far a lease that fits may jump the queue.
const LOOK_AHEAD: usize = 64;

/// Tells a running attempt to end.
#[derive(Default)]
pub(crate) struct Stop {
    set: AtomicBool,
    action: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Stop {
    pub fn is_set(&self) -> bool {
        self.set.load(Ordering::Relaxed)
    }

    /// The action runs under the lock, so none runs after it has been withdrawn.
    pub fn then(&self, action: Option<Box<dyn FnOnce() + Send>>) {
        let mut slot = self.action.lock().unwrap();
        match action {
            Some(action) if self.is_set() => action(),
            action => *slot = action,
        }
    }

    fn set(&self) {
        let mut slot = self.action.lock().unwrap();
        self.set.store(true, Ordering::Relaxed);
        if let Some(action) = slot.take() {
            action();
        }
    }
}

struct Queued {
    lease: Lease,
    spec: Arc<JobSpec>,
    since: Instant,
}

struct Started {
    stop: Arc<Stop>,
    at: f64,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Queued>,
    /// Running, or waiting for uploads.
    started: HashMap<i64, Started>,
    done: Vec<Completion>,
    /// Completions go out at once when the queue is this short, so that it is refilled in time.
    low_water: usize,
    free_cores: u32,
    free_memory: u64,
    free_gpus: Vec<String>,
    closed: bool,
}

impl State {
    fn release(&mut self, mut chosen: impl FnMut(&Queued) -> bool) {
        self.queue.retain(|queued| {
            let released = chosen(queued);
            if released {
                let outcome = Outcome::Released.into();
                self.done.push(Completion { attempt: queued.lease.attempt, outcome, ..Completion::default() });
            }
            !released
        });
    }
}

pub(crate) struct Pool {
    state: Mutex<State>,
    work: Condvar,
    /// There is something to report, soon or at once.
    pub news: Notify,
}

impl Pool {
    pub fn new(options: &Options) -> Arc<Self> {
        let devices = machine::gpus();
        let free_gpus = (0..options.gpus as usize).map(|n| devices.get(n).cloned().unwrap_or(n.to_string())).collect();
        let state = State { free_cores: options.cores, free_memory: options.memory, free_gpus, ..State::default() };
        Arc::new(Self { state: Mutex::new(state), work: Condvar::new(), news: Notify::new() })
    }

    pub fn start(self: &Arc<Self>, site: Site, threads: u32) -> std::io::Result<()> {
        let site = Arc::new(site);
        for _ in 0..threads {
            let (pool, site) = (self.clone(), site.clone());
            std::thread::Builder::new().name("task".into()).stack_size(16 << 20).spawn(move || pool.serve(&site))?;
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn add(&self, jobs: Vec<JobSpec>, leases: Vec<Lease>) {
        if leases.is_empty() {
            return;
        }
        let (jobs, since): (Vec<_>, _) = (jobs.into_iter().map(Arc::new).collect(), Instant::now());
        let mut state = self.state();
        state.queue.extend(leases.into_iter().map(|lease| Queued {
            spec: jobs[lease.job as usize].clone(),
            lease,
            since,
        }));
        state.low_water = state.queue.len() / 2;
        self.work.notify_all();
    }

    pub fn cancel(&self, attempts: &[i64]) {
        if attempts.is_empty() {
            return;
        }
        let mut state = self.state();
        state.release(|queued| attempts.contains(&queued.lease.attempt));
        attempts.iter().filter_map(|attempt| state.started.get(attempt)).for_each(|started| started.stop.set());
    }

    /// Hands back what has waited too long, since another worker may be idle.
    pub fn release_older_than(&self, wait: Duration) {
        self.state().release(|queued| queued.since.elapsed() > wait);
    }

    /// Starts nothing more, and asks what runs to stop.
    pub fn close(&self) {
        let mut state = self.state();
        state.closed = true;
        state.release(|_| true);
        state.started.values().for_each(|started| started.stop.set());
        self.work.notify_all();
    }

    /// Reports as interrupted whatever did not stop when asked.
    pub fn abandon(&self) {
        let state = &mut *self.state();
        state.done.extend(state.started.drain().map(|(attempt, Started { at, .. })| Completion {
            attempt,
            outcome: Outcome::Interrupted.into(),
            message: "the worker was stopped".into(),
            started: at,
            seconds: cohortex_proto::now() - at,
            ..Completion::default()
        }));
    }

    pub fn is_idle(&self) -> bool {
        let state = self.state();
        state.queue.is_empty() && state.started.is_empty()
    }

    pub fn wants_more(&self) -> bool {
        let state = self.state();
        state.queue.len() <= state.low_water
    }

    pub fn take_done(&self) -> Vec<Completion> {
        let mut state = self.state();
        state.low_water = state.low_water.min(state.queue.len() / 2);
        std::mem::take(&mut state.done)
    }

    pub fn held(&self) -> Vec<i64> {
        let state = self.state();
        let queued = state.queue.iter().map(|queued| queued.lease.attempt);
        queued.chain(state.started.keys().copied()).chain(state.done.iter().map(|done| done.attempt)).collect()
    }

    fn complete(&self, state: &mut State, completion: Completion) {
        if state.started.remove(&completion.attempt).is_some() {
            state.done.push(completion);
        }
        if state.done.len() == 1 || state.queue.len() <= state.low_water {
            self.news.notify_one();
        }
    }

    fn serve(self: Arc<Self>, site: &Site) {
        let mut state = self.state();
        while !state.closed {
            let fits = |Queued { lease, .. }: &Queued| {
                lease.cores <= state.free_cores
                    && lease.memory <= state.free_memory
                    && lease.gpus as usize <= state.free_gpus.len()
            };
            let Some(place) = state.queue.iter().take(LOOK_AHEAD).position(fits) else {
                state = self.work.wait(state).unwrap();
                continue;
            };
            let Queued { lease, spec, .. } = state.queue.remove(place).expect("it was just found");
            state.free_cores -= lease.cores;
            state.free_memory -= lease.memory;
            let gpus: Vec<_> = state.free_gpus.drain(..lease.gpus as usize).collect();
            let stop = Arc::new(Stop::default());
            state.started.insert(lease.attempt, Started { stop: stop.clone(), at: cohortex_proto::now() });
            drop(state);

            let (mut completion, uploads) = Attempt::new(site, &lease, &gpus, &stop).run(&spec);

            state = self.state();
            state.free_cores += lease.cores;
            state.free_memory += lease.memory;
            state.free_gpus.extend(gpus);
            if state.free_cores > 1 && state.queue.len() > 1 {
                self.work.notify_all();
            }
            if uploads.is_empty() {
                self.complete(&mut state, completion);
                continue;
            }
            let pool = self.clone();
            site.uploader.runtime.spawn(async move {
                if let Err(trouble) = try_join_all(uploads).await {
                    blame(&mut completion, &trouble);
                }
                pool.complete(&mut pool.state(), completion);
            });
        }
    }
}
