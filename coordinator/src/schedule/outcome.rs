//! What follows from the way that an attempt ended.

use bytes::Bytes;
use cohortex_proto::{Completion, Outcome};
use cohortex_task::{Digest, Needs};

use super::grant::QUICK;
use super::{Held, Scheduler};
use crate::db::{Ended, LeaseRow};
use crate::task::{Answer, Commit, Key, Staleness, Verdict, size_text, time_text};

pub(super) const ALONE_AFTER_LOSSES: u32 = 2;
const FAIL_AFTER_LOSSES: u32 = 5;
/// With pauses that double up to a minute, this outlasts an outage of half an hour.
const FAIL_AFTER_INTERRUPTIONS: u32 = 40;
const PAUSE_WHEN_FULL: f64 = 5.0;

impl Scheduler {
    /// Ends a lease whose task never started.
    pub(super) fn release(&mut self, attempt: i64) {
        let held = self.unhold(attempt);
        self.effects.ledger.released.push(attempt);
        self.enqueue(held.row.key, true);
    }

    /// Ends a lease whose worker vanished.
    pub(super) fn lose(&mut self, attempt: i64, now: f64) {
        let Held { row, .. } = self.unhold(attempt);
        let (key, message) = (row.key, "its worker was lost".to_owned());
        self.record(
            row.clone(),
            "lost",
            Completion { started: row.started, seconds: now - row.started, message, ..Completion::default() },
        );
        let live = self.tasks.get_mut(&key).expect("a leased task is live");
        live.lost += 1;
        if live.lost < FAIL_AFTER_LOSSES {
            return self.enqueue(key, true);
        }
        let message = format!(
            "{FAIL_AFTER_LOSSES} workers were lost while running it, the last {} with nothing else to do; \
             it may be killing them, perhaps by using up the memory",
            FAIL_AFTER_LOSSES - ALONE_AFTER_LOSSES
        );
        self.answer(key, Verdict::Failed(message));
    }

    pub(super) fn complete(&mut self, mut completion: Completion, now: f64) {
        if completion.outcome() == Outcome::Released {
            // It was leased ahead and had to wait, so its kind is no longer quick. Holding more would hide work
            // from the workers that could start it, and from whoever asks Slurm for them.
            let row = &self.leases[&completion.attempt].row;
            if let Some(pace) = self.runs.get_mut(&row.run).and_then(|run| run.paces.get_mut(&row.spec.kind)) {
                *pace = pace.max(QUICK);
            }
            return self.release(completion.attempt);
        }
        let Held { row, cancelled, .. } = self.unhold(completion.attempt);
        let (key, message) = (row.key, completion.message.clone());
        let live = self.tasks.get_mut(&key).expect("a leased task is live");
        let (outcome, verdict) = match completion.outcome() {
            Outcome::Done => {
                self.learn(&row, &mut completion);
                let Completion { started, seconds, cpu_seconds, peak_memory, .. } = completion;
                let (product, run, worker) = (completion.product.clone(), row.run, row.worker);
                let commit = Commit { product, run, worker, started, seconds, cpu_seconds, peak_memory };
                ("committed", Some(Verdict::Done(commit, Some(seconds))))
            }
            _ if cancelled => ("cancelled", None),
            Outcome::Interrupted => {
                let verdict = self.interrupted(&row, &completion, now);
                self.record(row, "interrupted", completion);
                return verdict.map_or((), |verdict| self.answer(key, verdict));
            }
            Outcome::OutOfMemory => ("out of memory", self.more_memory(&row, &completion)),
            Outcome::StoreFull => {
                self.store_full_until = now + PAUSE_WHEN_FULL;
                ("store full", None)
            }
            Outcome::Damaged => {
                let digests = completion.blobs.iter().filter_map(|blob| Digest::try_from(&blob.digest[..]).ok());
                let first = digests.clone().next().unwrap_or_default();
                self.effects.ledger.damaged.extend(digests);
                ("stale", Some(Verdict::Stale(Staleness::Damaged(first))))
            }
            Outcome::Changed => {
                completion.message += " changed while it was in use";
                ("stale", Some(Verdict::Stale(Staleness::Changed(message))))
            }
            Outcome::Failed | Outcome::Unspecified | Outcome::Released => {
                live.failures += 1;
                ("failed", (live.failures > live.needs.retries).then_some(Verdict::Failed(message)))
            }
        };
        self.record(row, outcome, completion);
        match verdict {
            Some(verdict) => self.answer(key, verdict),
            None => self.enqueue(key, true),
        }
    }

    fn learn(&mut self, row: &LeaseRow, completion: &mut Completion) {
        if let Some(run) = self.runs.get_mut(&row.run) {
            let pace = run.paces.entry(row.spec.kind.clone()).or_insert(completion.seconds);
            *pace += 0.1 * (completion.seconds - *pace);
        }
        let largest = completion.blobs.iter().max_by_key(|blob| blob.size).and_then(|blob| blob.blob().ok());
        if let Some((blob, worker)) = largest.zip(self.workers.get_mut(&row.worker)) {
            worker.remember(blob.digest);
        }
        self.effects.ledger.blobs.extend(completion.blobs.drain(..).map(|blob| (row.attempt, blob)));
    }

    /// Lets the task rest before another try, unless there is no hope for it.
    fn interrupted(&mut self, row: &LeaseRow, completion: &Completion, now: f64) -> Option<Verdict> {
        let live = self.tasks.get_mut(&row.key).expect("a leased task is live");
        live.interruptions += 1;
        let worker = &self.workers[&row.worker];
        if let Some((lifetime, end)) = worker.hello.lifetime.zip(worker.ends)
            && end - now < 0.1 * lifetime
        {
            // It needs more than it got, so the next worker must have more time left.
            let whole = completion.seconds >= 0.8 * lifetime;
            let seconds = if whole { 2.0 * lifetime + 60.0 } else { (1.5 * completion.seconds).min(0.9 * lifetime) };
            live.needs.seconds = live.needs.seconds.max(Some(seconds as u64));
            if whole && !self.shapes.iter().any(|shape| shape.fits(&live.needs) && shape.seconds.is_some()) {
                let lifetime = time_text(lifetime);
                return Some(Verdict::Failed(format!(
                    "it outlasted a whole allocation of {lifetime}; raise `time` in the cluster file"
                )));
            }
        }
        if live.interruptions >= FAIL_AFTER_INTERRUPTIONS {
            return Some(Verdict::Failed(format!(
                "it was interrupted {} times: {}",
                live.interruptions, completion.message
            )));
        }
        if live.waiters.is_empty() {
            self.tasks.remove(&row.key);
        } else {
            let pause = (0.1 * 2f64.powi(live.interruptions as i32)).min(60.0);
            self.resting.push((now + pause, row.key, completion.message.clone()));
        }
        None
    }

    fn more_memory(&mut self, row: &LeaseRow, completion: &Completion) -> Option<Verdict> {
        let pools = self.shapes.iter().filter(|shape| shape.fits(&Needs { memory: 0, ..row.needs }));
        let workers = self.workers.values().map(|worker| worker.hello.memory);
        let most = pools.map(|shape| shape.memory).max().or(workers.max()).unwrap_or(0);
        if row.needs.memory >= most {
            let message = format!(
                "it ran out of memory with {}, the most that a worker has: {}",
                size_text(most),
                completion.message
            );
            return Some(Verdict::Failed(message));
        }
        let wanted = (2 * row.needs.memory.max(completion.peak_memory)).max(256 << 20);
        self.tasks.get_mut(&row.key).expect("a leased task is live").needs.memory = wanted.min(most);
        None
    }

    fn record(&mut self, lease: LeaseRow, outcome: &'static str, completion: Completion) {
        let Completion { started, seconds, cpu_seconds, peak_memory, product, message, .. } = completion;
        let result = if outcome == "committed" { product } else { Bytes::from(message) };
        let lease = LeaseRow { started, ..lease };
        self.effects.ledger.ended.push(Ended { lease, outcome, seconds, cpu_seconds, peak_memory, result });
    }

    fn answer(&mut self, key: Key, mut verdict: Verdict) {
        for (run, node) in self.tasks.remove(&key).expect("a task is answered once").waiters {
            self.effects.answers.entry(run).or_default().push(Answer { node, key, verdict: verdict.clone() });
            if let Verdict::Done(_, seconds) = &mut verdict {
                // It ran once, so to the other waiters it is cached.
                *seconds = None;
            }
        }
    }
}
