//! Drives plans, leases tasks, records attempts and serves the API. It knows no neuroscience.

mod dashboard;
pub mod db;
mod dispatch;
mod drive;
mod gc;
pub mod plan;
pub mod record;
pub mod results;
mod schedule;
mod server;
mod service;
pub mod slurm;
mod state;
pub mod task;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cohortex_proto::{Allocation, RunStatus, Submission, Welcome};
use cohortex_store::{RawReader, Store};
use cohortex_task::Catalogue;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use db::{Database, RunRow};
use dispatch::{Clock, Dispatcher, Event};
pub use drive::Stop;
use drive::{Active, Driver};
use schedule::Scheduler;
pub use schedule::{Demand, View};
pub use server::{Listen, Server};
pub use state::{InUse, State, replace_file};
use task::{RunId, Shape};

#[derive(Clone)]
pub struct Options {
    pub state: State,
    /// A PostgreSQL URL. Default: the one that the state folder remembers, else SQLite there.
    pub database: Option<String>,
    /// A folder or S3 URL. Default: the one that the database remembers, else one in the state folder.
    pub store: Option<String>,
    /// A worker that is silent for this long is lost.
    pub lease: Duration,
    /// The workers that there can be, so that a task that fits none fails at once. Empty if unknown.
    pub shapes: Vec<Shape>,
    /// For writing results.
    pub threads: usize,
    /// Makes every run a replay of a recorded one, for `cohortex verify`.
    pub replay: Option<Arc<cohortex_provenance::Replay>>,
}

impl Options {
    pub fn new(state: State) -> Self {
        Self {
            state,
            database: None,
            store: None,
            lease: Duration::from_secs(60),
            shapes: Vec::new(),
            threads: 4,
            replay: None,
        }
    }
}

struct Inner {
    options: Options,
    catalogue: Arc<Catalogue>,
    database: Arc<Database>,
    store: Store,
    raw: Arc<RawReader>,
    runtime: Handle,
    lock: Mutex<Option<state::Lock>>,
    events: mpsc::UnboundedSender<Event>,
    dispatcher: Mutex<Option<JoinHandle<()>>>,
    view: watch::Receiver<View>,
    active: Mutex<BTreeMap<RunId, Arc<Active>>>,
    /// Why the workers that runs wait for have not come.
    delays: Mutex<Vec<String>>,
    allocations: Mutex<Vec<Allocation>>,
    last_run: AtomicI64,
    last_session: AtomicU64,
}

/// A handle to the one coordinator of a state folder.
#[derive(Clone)]
pub struct Coordinator(Arc<Inner>);

impl Coordinator {
    /// Fails with [`InUse`] if another has the state folder.
    pub async fn open(options: Options, catalogue: Arc<Catalogue>) -> Result<Self> {
        let lock = options.state.lock().await?;
        let url = options.state.database(options.database.as_deref())?;
        let database = Arc::new(Database::open(&url).await?);
        if options.database.is_some() {
            replace_file(&options.state.path("database"), url.as_bytes(), 0o600)?;
        }
        let store = open_store(&options, &database).await?;

        let (clock, lease_seconds) = (Clock::start(), options.lease.as_secs_f64());
        let code = catalogue.operations.iter().map(|(op, operation)| (*op, operation.code)).collect();
        let mut scheduler = Scheduler::new(code, lease_seconds, options.shapes.clone());
        scheduler.restore(database.leases().await?, clock.now());
        let ((events, received), (shown, view)) =
            (mpsc::unbounded_channel(), watch::channel(scheduler.view(clock.now())));
        let welcome = Welcome { store: store.location().into(), heartbeat_seconds: lease_seconds / 6.0 };
        let dispatcher = Dispatcher::new(scheduler, database.clone(), welcome);
        let coordinator = Self(Arc::new(Inner {
            last_run: database.run(None).await?.map_or(0, |run| run.status.run).into(),
            raw: Arc::new(RawReader::new(Handle::current())),
            runtime: Handle::current(),
            lock: Some(lock).into(),
            dispatcher: Mutex::default(),
            active: Mutex::default(),
            delays: Mutex::default(),
            allocations: Mutex::default(),
            last_session: AtomicU64::new(0),
            options,
            catalogue,
            database,
            store,
            events,
            view,
        }));
        let (failing, beating) = (coordinator.clone(), coordinator.clone());
        *coordinator.0.dispatcher.lock().unwrap() = Some(tokio::spawn(async move {
            if let Err(error) = dispatcher.serve(received, shown, clock).await {
                tracing::error!("the coordinator cannot go on: {error:#}");
                failing.stop_runs(Stop::Failed(format!("{error:#}")));
            }
        }));
        std::thread::spawn(move || while beating.beat() {});
        Ok(coordinator)
    }

    fn beat(&self) -> bool {
        std::thread::sleep(state::BEAT);
        self.0.lock.lock().unwrap().as_mut().map(|lock| lock.beat().ok()).is_some()
    }

    pub fn state(&self) -> &State {
        &self.0.options.state
    }

    pub fn catalogue(&self) -> &Arc<Catalogue> {
        &self.0.catalogue
    }

    pub fn database(&self) -> &Database {
        &self.0.database
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// The ready work and the workers, renewed five times a second. It closes when the coordinator cannot go on.
    pub fn view(&self) -> watch::Receiver<View> {
        self.0.view.clone()
    }

    /// Sets what `status` says about workers that have not come, such as Slurm's pending reasons.
    pub fn set_delays(&self, delays: Vec<String>) {
        *self.0.delays.lock().unwrap() = delays;
    }

    pub fn set_allocations(&self, allocations: Vec<Allocation>) {
        *self.0.allocations.lock().unwrap() = allocations;
    }

    pub fn active_runs(&self) -> Vec<RunId> {
        self.0.active.lock().unwrap().keys().copied().collect()
    }

    pub fn stop_run(&self, run: RunId, stop: Stop) {
        self.active(run).inspect(|active| active.end(stop));
    }

    pub fn stop_runs(&self, stop: Stop) {
        self.0.active.lock().unwrap().values().for_each(|active| active.end(stop.clone()));
    }

    /// Goes on with the runs that an earlier coordinator left, or else marks them as interrupted.
    pub async fn take_over_runs(&self, go_on: bool) -> Result<()> {
        for mut run in self.database().unfinished_runs().await? {
            if !go_on {
                run.status.state = "interrupted".into();
                self.database().save_run(&run).await?;
            } else if let Err(error) = self.start(run.submission, Some(run.status)).await {
                tracing::warn!("a run cannot be resumed: {error:#}");
            }
        }
        Ok(())
    }

    /// Commits what has been reported and lets go of the state. Runs and leases stay for the next coordinator.
    pub async fn close(&self) {
        self.send(Event::Shutdown);
        let dispatcher = self.0.dispatcher.lock().unwrap().take();
        if let Some(dispatcher) = dispatcher {
            tokio::time::timeout(Duration::from_secs(5), dispatcher).await.ok();
        }
        self.database().close().await;
        self.0.lock.lock().unwrap().take();
    }

    /// Starts a new run, or `earlier` again. It answers once the study has been checked.
    async fn start(&self, submission: Submission, earlier: Option<RunStatus>) -> Result<RunStatus> {
        let RunStatus { run, submitted, study, .. } =
            earlier.unwrap_or(RunStatus { submitted: cohortex_proto::now(), ..RunStatus::default() });
        let status = RunStatus {
            run,
            submitted,
            study,
            state: "running".into(),
            out: submission.out.clone(),
            ..RunStatus::default()
        };
        let (active, mail) = Active::new(status);
        if run != 0 {
            self.register(&active)?;
        }
        let (driver, (accepted, answer)) =
            (Driver { coordinator: self.clone(), submission, active, mail }, oneshot::channel());
        std::thread::Builder::new().name("run".into()).stack_size(16 << 20).spawn(move || driver.drive(accepted))?;
        answer.await.map_err(|_| anyhow!("the run was stopped as it began"))?
    }

    /// Numbers the run if it is new, and refuses one that would get in another's way.
    fn register(&self, new: &Arc<Active>) -> Result<()> {
        let mut active = self.0.active.lock().unwrap();
        let (run, out) = {
            let status = new.status.borrow();
            (status.run, status.out.clone())
        };
        ensure!(!active.contains_key(&run), "run {run} is still running");
        if let Some((other, _)) = active.iter().find(|(_, other)| out.is_some() && other.status.borrow().out == out) {
            anyhow::bail!(
                "run {other} is still writing to the same results folder; cancel it, or choose another `--out`"
            );
        }
        let run = if run == 0 { self.0.last_run.fetch_add(1, Ordering::Relaxed) + 1 } else { run };
        new.status.send_modify(|status| status.run = run);
        active.insert(run, new.clone());
        Ok(())
    }

    /// Makes a checked study a run.
    fn enlist(&self, active: &Arc<Active>, submission: &Submission) -> Result<RunId> {
        if active.status.borrow().run == 0 {
            self.register(active)?;
        }
        let row = RunRow { submission: submission.clone(), status: active.status.borrow().clone(), record: None };
        self.wait(self.database().save_run(&row))?;
        self.send(Event::Open(row.status.run, active.inbox.clone()));
        Ok(row.status.run)
    }

    fn retire(&self, run: RunId) {
        self.0.active.lock().unwrap().remove(&run);
    }

    fn active(&self, run: RunId) -> Option<Arc<Active>> {
        self.0.active.lock().unwrap().get(&run).cloned()
    }

    fn send(&self, event: Event) {
        self.0.events.send(event).ok();
    }

    /// For threads outside the runtime.
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.runtime.block_on(work)
    }

    /// Runs blocking work on a thread outside the runtime.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (coordinator, (done, result)) = (self.clone(), oneshot::channel());
        std::thread::Builder::new().stack_size(16 << 20).spawn(move || done.send(work(&coordinator)).ok())?;
        result.await.context("a fault in Cohortex stopped the request; please report it")?
    }
}

/// Each database gets a folder of its own in a store that is given, so that gc cannot touch another's blobs.
async fn open_store(options: &Options, database: &Database) -> Result<Store> {
    let given = match options.store.as_deref() {
        Some(url) if url.contains("://") => {
            ensure!(
                url.starts_with("s3://") && !url.contains('@'),
                "a store is a folder, or an `s3://` URL without credentials"
            );
            Some(url.trim_end_matches('/').to_owned())
        }
        Some(folder) => Some(std::path::absolute(folder)?.to_string_lossy().trim_end_matches('/').to_owned()),
        None => None,
    };
    let fresh = given.as_ref().map(|given| format!("{given}/{:016x}", RandomState::new().hash_one(given)));
    if let Some(fresh) = fresh.as_ref().filter(|fresh| fresh.contains("://")) {
        // Without credentials this fails before the database remembers the store.
        Store::open(fresh, Handle::current())?;
    }
    let known = database.store(fresh).await?;
    let own = options.state.path("store").to_string_lossy().into_owned();
    let place = known.rsplit_once('/').map_or(own.as_str(), |(place, _)| place);
    ensure!(
        given.is_none_or(|given| given == place),
        "this state's results are stored in {place}; choose another `--state` for a new store"
    );
    Ok(Store::open(if known.is_empty() { &own } else { &known }, Handle::current())?)
}
