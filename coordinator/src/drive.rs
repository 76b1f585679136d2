//! A run, on a thread of its own: pass after pass, until one is not stale and its results are written.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use cohortex_proto::{Content, Counts, RunStatus, Submission};
use cohortex_provenance::Lineage;
use cohortex_store::StoreError;
use cohortex_study::{Study, StudyError, StudyText};
use cohortex_task::{Blob, Digest, encoding};
use thiserror::Error;
use tokio::sync::{oneshot, watch};

use crate::Coordinator;
use crate::db::RunRow;
use crate::dispatch::Event;
use crate::plan::grid::Grid;
use crate::plan::{Plan, Shelf};
use crate::results::{self, Obstacle};
use crate::task::{Answer, Commit, Key, RunId, Staleness, Verdict};

const PROGRESS: Duration = Duration::from_millis(100);
/// A run gives up when the same file or blob has spoilt this many passes.
const MOST_STALE_PASSES: u32 = 5;
/// A lineage draws its failed attempts from this many of the latest.
const SETBACKS_KEPT: i64 = 10_000;

pub(crate) enum Mail {
    Answers(Vec<Answer>),
    /// Look at [`Active::stop`].
    Wake,
}

pub(crate) type Inbox = mpsc::Sender<Mail>;

/// Why a run ends early.
#[derive(Clone, Debug, Error)]
pub enum Stop {
    #[error("cancelled")]
    Cancelled,
    /// It can be taken up again.
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Failed(String),
}

/// A run as the rest of the coordinator sees it.
pub(crate) struct Active {
    pub status: watch::Sender<RunStatus>,
    /// Renewed only while somebody subscribes.
    pub grid: watch::Sender<Arc<Grid>>,
    pub inbox: Inbox,
    pub stop: OnceLock<Stop>,
    /// The nodes and blobs that gc must spare.
    pub nodes: Mutex<Vec<Key>>,
    pub blobs: Mutex<Vec<Blob>>,
}

/// The store as a run uses it: it waits out an outage or a full disk.
struct PatientStore<'a> {
    coordinator: &'a Coordinator,
    active: &'a Active,
    /// Once damage has been seen, no stored object is trusted.
    mending: AtomicBool,
}

impl PatientStore<'_> {
    fn patiently<T>(&self, work: impl Fn() -> Result<T, StoreError>) -> Result<Option<T>> {
        loop {
            match work() {
                Ok(value) => return Ok(Some(value)),
                Err(StoreError::Damaged(_)) => return Ok(None),
                Err(error @ (StoreError::Full | StoreError::Unavailable(_))) => {
                    self.active.status.send_modify(|status| status.waiting = vec![error.to_string()]);
                    std::thread::sleep(Duration::from_secs(1));
                    self.active.go_on()?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Shelf for PatientStore<'_> {
    fn put(&self, bytes: Bytes) -> Result<Blob> {
        let (store, mending) = (self.coordinator.store(), self.mending.load(Ordering::Relaxed));
        let blob =
            self.patiently(|| if mending { store.put(bytes.clone()) } else { store.put_if_absent(bytes.clone()) })?;
        let blob = blob.expect("writing reads nothing");
        if matches!(blob.home, cohortex_task::Home::Store) {
            self.active.blobs.lock().unwrap().push(blob.clone());
        }
        Ok(blob)
    }

    fn get(&self, blob: &Blob) -> Result<Option<Bytes>> {
        self.patiently(|| self.coordinator.store().read(blob))
    }
}

impl Active {
    pub fn new(status: RunStatus) -> (Arc<Self>, mpsc::Receiver<Mail>) {
        let (inbox, mail) = mpsc::channel();
        let status = watch::Sender::new(status);
        (
            Arc::new(Self {
                status,
                grid: watch::Sender::default(),
                inbox,
                stop: OnceLock::new(),
                nodes: Mutex::default(),
                blobs: Mutex::default(),
            }),
            mail,
        )
    }

    pub fn end(&self, stop: Stop) {
        self.stop.set(stop).ok();
        self.inbox.send(Mail::Wake).ok();
    }

    fn go_on(&self) -> Result<()> {
        self.stop.get().map_or(Ok(()), |stop| Err(stop.clone().into()))
    }
}

fn parse(coordinator: &Coordinator, submission: &Submission) -> Result<Rc<Study>, StudyError> {
    let text = StudyText { path: submission.path.clone(), content: submission.study.clone() };
    let mut study = Study::parse(text, coordinator.catalogue())?;
    coordinator.0.options.replay.as_ref().inspect(|replay| study.data.clone_from(&replay.data));
    Ok(Rc::new(study))
}

fn new_plan<'a>(study: &Rc<Study>, shelf: &'a dyn Shelf, coordinator: &'a Coordinator) -> Result<Plan<'a>, StudyError> {
    let inner = &coordinator.0;
    let (shapes, replay) = (&inner.options.shapes, inner.options.replay.clone());
    Plan::new(study.clone(), inner.catalogue.clone(), inner.raw.clone(), shelf, shapes, replay)
}

/// `cohortex plan`: committed tasks resolve, and nothing is run or stored.
pub(crate) fn preview(coordinator: &Coordinator, submission: &Submission) -> Result<RunStatus> {
    struct ReadOnly<'a>(&'a Coordinator);
    impl Shelf for ReadOnly<'_> {
        fn put(&self, bytes: Bytes) -> Result<Blob> {
            Ok(Blob { home: cohortex_task::Home::Store, ..Blob::inline(bytes) })
        }

        fn get(&self, blob: &Blob) -> Result<Option<Bytes>> {
            Ok(self.0.store().read(blob).ok())
        }
    }
    let (study, shelf, database) = (parse(coordinator, submission)?, ReadOnly(coordinator), coordinator.database());
    let mut plan = new_plan(&study, &shelf, coordinator)?;
    while !plan.finished() {
        let tasks = plan.ready()?;
        let committed = coordinator.wait(database.committed(&tasks.iter().map(|task| task.key).collect::<Vec<_>>()))?;
        for task in tasks {
            let commit = if plan.is_probe(&task) {
                coordinator.wait(database.latest(task.key))?.map(|product| Commit { product, ..Commit::default() })
            } else {
                committed.get(&task.key).cloned()
            };
            let verdict = commit.map_or(Verdict::Absent, |commit| Verdict::Done(commit, None));
            plan.answer(Answer { node: task.node, key: task.key, verdict })?;
        }
    }
    plan.mistakes().map_or(Ok(()), Err)?;
    let mut status = RunStatus { study: study.name.clone(), state: "planned".into(), ..RunStatus::default() };
    plan.describe(&mut status, &coordinator.wait(database.paces())?);
    let earlier =
        coordinator.wait(database.runs(100))?.into_iter().filter(|run| run.submission.path == submission.path);
    if let Some(last) = earlier.filter_map(|run| run.status.lineage).next()
        && let Some(bytes) = shelf.get(&last.blob()?)?
    {
        plan.explain(&mut status, &Lineage::decode(&bytes)?);
    }
    Ok(status)
}

pub(crate) struct Driver {
    pub coordinator: Coordinator,
    pub submission: Submission,
    pub active: Arc<Active>,
    pub mail: mpsc::Receiver<Mail>,
}

/// What lasts from pass to pass.
struct Progress {
    run: RunId,
    began: Instant,
    shown: Cell<Instant>,
    /// By step, in earlier passes.
    executed: Vec<u64>,
    spoilt: BTreeMap<Staleness, u32>,
}

impl Driver {
    /// `accepted` hears whether the study passed the checks that come before any task.
    pub fn drive(self, accepted: oneshot::Sender<Result<RunStatus>>) {
        let mut accepted = Some(accepted);
        let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.passes(&mut accepted)));
        if let Err(error) =
            caught.unwrap_or_else(|_| Err(anyhow!("a fault in Cohortex stopped the plan; please report it")))
        {
            let error = self.end(Err(error));
            accepted.zip(error).map(|(accepted, error)| accepted.send(Err(error)).ok());
        }
    }

    /// Records how the run ended: with its record and what the user must still put right, or with an error.
    fn end(&self, ended: Result<(Content, Option<anyhow::Error>)>) -> Option<anyhow::Error> {
        let mut status = self.active.status.borrow().clone();
        let (state, error, record) = match ended {
            Ok((record, None)) => (if status.failure_count == 0 { "done" } else { "failed" }, None, Some(record)),
            Ok((record, Some(error))) => ("invalid", Some(error), Some(record)),
            Err(error) => match error.downcast_ref::<Stop>() {
                Some(Stop::Cancelled) => ("cancelled", None, None),
                Some(Stop::Interrupted) => ("interrupted", None, None),
                _ => (if error.is::<StudyError>() { "invalid" } else { "failed" }, Some(error), None),
            },
        };
        (status.state, status.error) = (state.into(), error.as_ref().map(|error| format!("{error:#}")));
        (status.ended, status.seconds_left, status.waiting) = (Some(cohortex_proto::now()), None, Vec::new());
        // A new study that was refused never became a run.
        if status.run != 0 {
            self.coordinator.send(Event::Close(status.run));
            let row = RunRow { submission: self.submission.clone(), status: status.clone(), record };
            if let Err(error) = self.coordinator.wait(self.coordinator.database().save_run(&row)) {
                (status.state, status.error) = ("failed".into(), Some(format!("{error:#}")));
            }
            self.coordinator.retire(status.run);
        }
        self.active.status.send_replace(status);
        error
    }

    fn passes(&self, accepted: &mut Option<oneshot::Sender<Result<RunStatus>>>) -> Result<()> {
        let coordinator = &self.coordinator;
        let study = parse(coordinator, &self.submission)?;
        let shelf = PatientStore { coordinator, active: &self.active, mending: AtomicBool::new(false) };
        let mut plan = new_plan(&study, &shelf, coordinator)?;
        self.active.status.send_modify(|status| status.study.clone_from(&study.name));
        let run = coordinator.enlist(&self.active, &self.submission)?;
        let began = Instant::now();
        let executed = vec![0; study.steps.len()];
        let mut progress = Progress { run, began, shown: began.into(), executed, spoilt: BTreeMap::new() };
        self.show(&plan, &progress);
        accepted.take().map(|accepted| accepted.send(Ok(self.active.status.borrow().clone())).ok());
        loop {
            if let Some(ended) = self.pass(&mut plan, &shelf, &progress).transpose() {
                let grid = shelf.put(encoding::encode(&plan.grid()).bytes).ok();
                self.active.status.send_modify(|status| status.grid = grid.as_ref().map(Content::from));
                // Before the plan is taken apart, which for a large cohort takes a while.
                self.end(ended);
                return Ok(());
            }
            self.revoke(std::mem::take(&mut plan.damaged))?;
            for staleness in std::mem::take(&mut plan.stale) {
                let count = progress.spoilt.entry(staleness.clone()).or_default();
                *count += 1;
                match staleness {
                    _ if *count < MOST_STALE_PASSES => tracing::debug!("planning again: {staleness:?}"),
                    Staleness::Changed(file) => bail!(
                        "{file} keeps changing, or the workers see another file there; run again when it is at rest"
                    ),
                    Staleness::Damaged(digest) => bail!(
                        "the blob {digest} is lost each time it is stored; do the coordinator and the workers share the store?"
                    ),
                }
            }
            shelf.mending.store(true, Ordering::Relaxed);
            progress.executed =
                self.active.status.borrow().steps.iter().map(|step| step.tasks.unwrap_or_default().executed).collect();
            plan = new_plan(&study, &shelf, coordinator)?;
        }
    }

    /// Nothing if it turned out stale.
    fn pass(
        &self,
        plan: &mut Plan,
        shelf: &PatientStore,
        progress: &Progress,
    ) -> Result<Option<(Content, Option<anyhow::Error>)>> {
        self.finish(plan, progress)?;
        if !plan.stale.is_empty() {
            return Ok(None);
        }
        let (coordinator, database) = (&self.coordinator, self.coordinator.database());
        let (mut record, mut lineage) = plan.conclude(coordinator.wait(database.all_setbacks(SETBACKS_KEPT))?)?;
        lineage.workers = coordinator.wait(database.workers(&lineage.work().workers))?;
        plan.order_report(&lineage);
        self.finish(plan, progress)?;
        if !plan.stale.is_empty() {
            return Ok(None);
        }
        plan.document(&mut record, lineage)?;
        self.active.status.send_modify(|status| status.lineage = record.file(Lineage::FILE).map(Content::from));
        let mut trouble = plan.mistakes().map(anyhow::Error::from);
        if let Some(out) = &self.submission.out {
            let pieces = |blob: &Blob, number| {
                shelf.active.go_on()?;
                shelf.patiently(|| shelf.coordinator.store().piece(blob, number))
            };
            match results::mirror(Path::new(out), &record, &pieces, self.coordinator.0.options.threads) {
                Ok(()) => {
                    let report = record.file("report.html").map(|_| format!("{out}/report.html"));
                    self.active.status.send_modify(|status| status.report = report);
                }
                Err(error) => match error.downcast_ref::<Obstacle>() {
                    Some(Obstacle::Damaged(digests)) => {
                        plan.stale.extend(digests.iter().copied().map(Staleness::Damaged));
                        plan.damaged.extend(digests);
                        return Ok(None);
                    }
                    Some(Obstacle::Collision(..)) => trouble = Some(error),
                    None => return Err(error),
                },
            }
        }
        Ok(Some((Content::from(&shelf.put(encoding::encode(&record).bytes)?), trouble)))
    }

    /// Runs tasks until the plan has no more.
    fn finish(&self, plan: &mut Plan, progress: &Progress) -> Result<()> {
        while !plan.finished() {
            self.active.go_on()?;
            let tasks = plan.ready()?;
            let mut next = if tasks.is_empty() && !plan.finished() {
                self.mail.recv_timeout(PROGRESS).ok()
            } else {
                self.mail.try_recv().ok()
            };
            if !tasks.is_empty() {
                let mut nodes: Vec<_> = tasks.iter().map(|task| task.key.node()).collect();
                nodes.dedup();
                self.active.nodes.lock().unwrap().extend(nodes);
                self.coordinator.send(Event::Submit(progress.run, tasks));
            }
            while let Some(Mail::Answers(answers)) = next {
                answers.into_iter().try_for_each(|answer| plan.answer(answer))?;
                next = self.mail.try_recv().ok();
            }
            if progress.shown.get().elapsed() >= PROGRESS {
                self.show(plan, progress);
            }
        }
        self.show(plan, progress);
        Ok(())
    }

    fn show(&self, plan: &Plan, progress: &Progress) {
        if self.active.grid.receiver_count() > 0 {
            self.active.grid.send_replace(Arc::new(plan.grid()));
        }
        progress.shown.set(Instant::now());
        self.active.status.send_modify(|status| {
            plan.describe(status, &[]);
            for (counts, &earlier) in
                status.steps.iter_mut().filter_map(|step| step.tasks.as_mut()).zip(&progress.executed)
            {
                // What an earlier pass ran looks cached to this one.
                (counts.executed, counts.cached) = (counts.executed + earlier, counts.cached.saturating_sub(earlier));
            }
            status.tasks = Some(
                status.steps.iter().filter_map(|step| step.tasks).fold(Counts::default(), |sum, counts| sum + counts),
            );
            let (busy, left) = (plan.busy_seconds(), status.steps.iter().map(|step| step.core_seconds).sum::<f64>());
            let is_known = status.tasks.is_some_and(|tasks| tasks.executed > 0) && busy > 0.0 && left > 0.0;
            status.seconds_left = is_known.then(|| left * progress.began.elapsed().as_secs_f64() / busy);
            status.waiting.clear();
        });
    }

    fn revoke(&self, digests: Vec<Digest>) -> Result<()> {
        let (done, durable) = oneshot::channel();
        self.coordinator.send(Event::Revoke(digests, done));
        Ok(durable.blocking_recv().map_err(|_| Stop::Interrupted)?)
    }
}
