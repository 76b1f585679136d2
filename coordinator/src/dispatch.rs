//! The one task that owns the scheduler. Each turn takes all the events there are, and commits them together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cohortex_proto::{Hello, Orders, Report, Welcome};
use cohortex_task::Digest;
use tokio::sync::{mpsc, oneshot, watch};

use crate::db::Database;
use crate::drive::{Inbox, Mail};
use crate::schedule::{Scheduler, View, WorkerId};
use crate::task::{Answer, RunId, Task, Verdict};

const TICK: Duration = Duration::from_millis(200);

/// Tells a worker's sessions apart, since one may begin before the last is known to be dead.
pub(crate) type SessionId = u64;

pub(crate) enum Event {
    Open(RunId, Inbox),
    Submit(RunId, Vec<Task>),
    Close(RunId),
    /// Revokes the commits that stored these blobs, and answers when that is durable.
    Revoke(Vec<Digest>, oneshot::Sender<()>),
    Worker(WorkerId, SessionId, WorkerEvent),
    Shutdown,
}

pub(crate) enum WorkerEvent {
    Join(Box<Hello>, futures::channel::mpsc::UnboundedSender<Orders>),
    Report(Box<Report>),
    Disconnect,
}

struct Session {
    id: SessionId,
    orders: futures::channel::mpsc::UnboundedSender<Orders>,
    welcomed: bool,
}

/// Wall time that never steps, so that a corrected clock expires no lease.
#[derive(Clone, Copy)]
pub(crate) struct Clock(f64, Instant);

impl Clock {
    pub fn start() -> Self {
        Self(cohortex_proto::now(), Instant::now())
    }

    pub fn now(&self) -> f64 {
        self.0 + self.1.elapsed().as_secs_f64()
    }
}

pub(crate) struct Dispatcher {
    scheduler: Scheduler,
    database: Arc<Database>,
    welcome: Welcome,
    sessions: HashMap<WorkerId, Session>,
    inboxes: BTreeMap<RunId, Inbox>,
}

impl Dispatcher {
    pub fn new(scheduler: Scheduler, database: Arc<Database>, welcome: Welcome) -> Self {
        Self { scheduler, database, welcome, sessions: HashMap::new(), inboxes: BTreeMap::new() }
    }

    pub async fn serve(
        mut self,
        mut events: mpsc::UnboundedReceiver<Event>,
        view: watch::Sender<View>,
        clock: Clock,
    ) -> Result<()> {
        let mut last_tick = clock.now();
        loop {
            let mut batch = Vec::new();
            let closed = tokio::time::timeout(TICK, events.recv_many(&mut batch, 4096)).await == Ok(0);
            let last = closed || batch.iter().any(|event| matches!(event, Event::Shutdown));
            let now = clock.now();
            let ticks = now - last_tick >= TICK.as_secs_f64();
            if now - last_tick > 2.0 {
                self.scheduler.forgive(now - last_tick);
            }
            self.turn(batch, now, ticks).await?;
            if ticks {
                last_tick = now;
                view.send_replace(self.scheduler.view(now));
            }
            if last {
                return Ok(());
            }
        }
    }

    pub async fn turn(&mut self, events: Vec<Event>, now: f64, ticks: bool) -> Result<()> {
        // Tasks are looked up before any completion is applied: a commit is in the database or still live, never between.
        let (mut from_workers, mut revoked) = (Vec::new(), Vec::new());
        for event in events {
            match event {
                Event::Open(run, inbox) => drop(self.inboxes.insert(run, inbox)),
                Event::Submit(run, tasks) => self.submit(run, tasks).await?,
                Event::Close(run) => {
                    self.inboxes.remove(&run);
                    self.scheduler.close(run);
                }
                Event::Revoke(digests, done) => {
                    self.scheduler.effects.ledger.damaged.extend(digests);
                    revoked.push(done);
                }
                Event::Worker(worker, session, event) => from_workers.push((worker, session, event)),
                Event::Shutdown => {}
            }
        }
        for (worker, session, event) in from_workers {
            self.hear(worker, session, event, now);
        }
        if ticks {
            self.scheduler.tick(now);
        }
        self.scheduler.grant(now);

        let effects = std::mem::take(&mut self.scheduler.effects);
        self.database.record(&effects.ledger).await?;
        for (worker, mut orders) in effects.orders {
            if let Some(session) = self.sessions.get_mut(&worker) {
                orders.welcome = (!std::mem::replace(&mut session.welcomed, true)).then(|| self.welcome.clone());
                session.orders.unbounded_send(orders).ok();
            }
        }
        for worker in effects.dismissed {
            self.sessions.remove(&worker);
        }
        for (run, answers) in effects.answers {
            self.tell(run, answers);
        }
        for done in revoked {
            done.send(()).ok();
        }
        Ok(())
    }

    async fn submit(&mut self, run: RunId, tasks: Vec<Task>) -> Result<()> {
        let committed = self.database.committed(&tasks.iter().map(|task| task.key).collect::<Vec<_>>()).await?;
        let mut cached = Vec::with_capacity(committed.len());
        for task in tasks {
            match committed.get(&task.key) {
                Some(commit) => {
                    cached.push(Answer { node: task.node, key: task.key, verdict: Verdict::Done(commit.clone(), None) })
                }
                None => self.scheduler.submit(run, task),
            }
        }
        self.tell(run, cached);
        Ok(())
    }

    fn tell(&self, run: RunId, answers: Vec<Answer>) {
        if let Some(inbox) = self.inboxes.get(&run).filter(|_| !answers.is_empty()) {
            inbox.send(Mail::Answers(answers)).ok();
        }
    }

    fn hear(&mut self, worker: WorkerId, id: SessionId, event: WorkerEvent, now: f64) {
        let current = self.sessions.get(&worker).map(|session| session.id);
        match event {
            WorkerEvent::Join(hello, orders) if current < Some(id) => {
                self.sessions.insert(worker, Session { id, orders, welcomed: false });
                self.scheduler.join(*hello, now);
            }
            WorkerEvent::Report(report) if current == Some(id) => self.scheduler.report(worker, *report, now),
            WorkerEvent::Disconnect if current == Some(id) => self.scheduler.disconnect(worker, now),
            _ => {}
        }
    }
}
