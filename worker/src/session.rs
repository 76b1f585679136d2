//! A worker's life: sessions with the coordinator, between which it keeps working and keeps its results.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cohortex_proto::{Completion, Hello, Link, MAX_MESSAGE, Message, Orders, Report};
use cohortex_store::{RawReader, Store};
use cohortex_task::Catalogue;
use futures::channel::mpsc;
use futures::stream::BoxStream;
use futures::{Future, StreamExt};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Code, Status};

use crate::attempt::Site;
use crate::cache::{Copies, Decoded};
use crate::pool::Pool;
use crate::upload::Uploader;
use crate::{Options, machine};

/// Completions wait this long for company, unless the queue runs low.
const GATHER: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(500);
const LONGEST_WAIT_IN_QUEUE: Duration = Duration::from_secs(2);
/// How long running tasks get to stop, and the coordinator to hear of it.
const GRACE: Duration = Duration::from_secs(2);

/// Works until `stop` resolves, or until it has been idle for long enough.
pub async fn work(
    link: Arc<dyn Link>,
    catalogue: Arc<Catalogue>,
    options: Options,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let private = std::fs::Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().prefix("cohortex-").permissions(private).tempdir_in(&options.scratch);
    let scratch = scratch.with_context(|| format!("cannot make a scratch folder in {}", options.scratch.display()))?;
    let now = Instant::now();
    let mut worker = Worker {
        id: (RandomState::new().hash_one(std::process::id()) >> 12) as i64,
        pool: Pool::new(&options),
        scratch: scratch.path().into(),
        running: false,
        unacknowledged: VecDeque::new(),
        born: now,
        last_busy: now,
        last_contact: now,
        catalogue,
        options,
    };
    let ended = worker.live(&*link, pin!(stop)).await;
    worker.stop_tasks().await;
    ended
}

struct Worker {
    id: i64,
    catalogue: Arc<Catalogue>,
    options: Options,
    scratch: PathBuf,
    pool: Arc<Pool>,
    /// Whether the threads run. They start when the coordinator has named the store.
    running: bool,
    unacknowledged: VecDeque<Completion>,
    born: Instant,
    last_busy: Instant,
    last_contact: Instant,
}

type Reports = mpsc::UnboundedSender<Report>;
type Incoming = BoxStream<'static, Result<Orders, Status>>;

impl Worker {
    async fn live(&mut self, link: &dyn Link, mut stop: Pin<&mut impl Future<Output = ()>>) -> Result<()> {
        let mut pause = Duration::ZERO;
        loop {
            let (reports, outgoing) = mpsc::unbounded();
            let connect = async {
                sleep(pause).await;
                reports.unbounded_send(Report { hello: Some(self.hello()), ..Report::default() }).ok();
                link.session(outgoing.boxed()).await
            };
            let connected = tokio::select! {
                connected = connect => connected,
                () = &mut stop => return Ok(()),
            };
            let broken = match connected {
                Ok(orders) => match self.converse(&reports, orders, stop.as_mut()).await? {
                    Some(broken) => broken,
                    None => return Ok(()),
                },
                Err(status) => status,
            };
            let silence = self.last_contact.elapsed();
            if matches!(broken.code(), Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument) {
                bail!("the coordinator refused this worker: {}", broken.message());
            }
            // An allocation is charged while it waits, so without work it waits no longer than when idle.
            let empty_handed = self.pool.held().is_empty() && self.unacknowledged.is_empty();
            if silence > self.options.idle.filter(|_| empty_handed).unwrap_or(self.options.patience) {
                bail!("no coordinator for {} s: {}", silence.as_secs(), broken.message());
            }
            if silence < TICK || pause.is_zero() {
                tracing::warn!("lost the coordinator, and trying again: {}", broken.message());
            }
            pause = (silence / 4).clamp(Duration::from_millis(200), Duration::from_secs(10));
        }
    }

    fn hello(&self) -> Hello {
        let Options { cores, memory, gpus, time_left, embedded, .. } = self.options;
        let operations = self.catalogue.operations.iter();
        Hello {
            worker: self.id,
            host: cohortex_proto::host_name(),
            processor: machine::processor(),
            slurm_job: std::env::var("SLURM_JOB_ID").unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").into(),
            cores,
            memory,
            gpus,
            lifetime: time_left.map(|time| time.as_secs_f64()),
            seconds_left: time_left.map(|time| time.saturating_sub(self.born.elapsed()).as_secs_f64()),
            code: operations.map(|(op, operation)| (op.to_string(), operation.code.0.to_vec().into())).collect(),
            held: self.pool.held().into_iter().chain(self.unacknowledged.iter().map(|done| done.attempt)).collect(),
            embedded,
        }
    }

    /// One session. It gives what broke it, or nothing if the worker has left.
    async fn converse(
        &mut self,
        reports: &Reports,
        mut orders: Incoming,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Option<Status>> {
        let unacknowledged = std::mem::take(&mut self.unacknowledged);
        self.send(reports, unacknowledged.into());
        let (mut heartbeat, mut last_sent, mut due) = (TICK, Instant::now(), Instant::now() + TICK);
        let pool = self.pool.clone();
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                received = orders.next() => match received.unwrap_or(Err(Status::unavailable("it closed the session"))) {
                    Ok(orders) => heartbeat = self.obey(orders)?.unwrap_or(heartbeat),
                    Err(status) => return Ok(Some(status)),
                },
                () = pool.news.notified() => due = due.min(Instant::now() + if pool.wants_more() { Duration::ZERO } else { GATHER }),
                () = sleep_until(due) => {}
            }
            let now = Instant::now();
            self.last_contact = now;
            if now < due {
                continue;
            }
            due = now + TICK.min(heartbeat);
            if !self.options.embedded {
                pool.release_older_than(LONGEST_WAIT_IN_QUEUE);
            }
            let done = pool.take_done();
            if !done.is_empty() || !pool.is_idle() || !self.unacknowledged.is_empty() {
                self.last_busy = now;
            } else if self.options.idle.is_some_and(|idle| now - self.last_busy >= idle) {
                break;
            }
            if !done.is_empty() || now - last_sent >= heartbeat {
                self.send(reports, done);
                last_sent = now;
            }
        }
        self.stop_tasks().await;
        self.send(reports, pool.take_done());
        reports.unbounded_send(Report { leaving: true, ..Report::default() }).ok();
        // The coordinator ends the session once all is durable.
        timeout(GRACE, async { while let Some(Ok(_)) = orders.next().await {} }).await.ok();
        Ok(None)
    }

    /// With nothing to send it is a heartbeat.
    fn send(&mut self, reports: &Reports, done: Vec<Completion>) {
        let (mut completions, mut size) = (Vec::new(), 0);
        for completion in done {
            size += completion.encoded_len();
            if size > MAX_MESSAGE / 4 {
                size = completion.encoded_len();
                reports
                    .unbounded_send(Report { completions: std::mem::take(&mut completions), ..Report::default() })
                    .ok();
            }
            self.unacknowledged.push_back(completion.clone());
            completions.push(completion);
        }
        reports.unbounded_send(Report { completions, ..Report::default() }).ok();
    }

    /// Gives the heartbeat's period, if the orders set it.
    fn obey(&mut self, orders: Orders) -> Result<Option<Duration>> {
        if let Some(welcome) = orders.welcome.as_ref().filter(|_| !self.running) {
            let (Options { cores, memory, cache, .. }, runtime) = (self.options.clone(), Handle::current());
            let store = Arc::new(Store::open(&welcome.store, runtime.clone())?);
            let site = Site {
                catalogue: self.catalogue.clone(),
                raw: RawReader::new(runtime.clone()),
                uploader: Uploader::new(store.clone(), runtime),
                decoded: Decoded::new(cores, memory),
                copies: store.is_remote().then(|| Copies::new(self.scratch.clone(), cache)),
                scratch: self.scratch.clone(),
                store,
            };
            self.pool.start(site, cores)?;
            self.running = true;
            tracing::info!(worker = self.id, cores, memory, "connected");
        }
        self.unacknowledged.drain(..self.unacknowledged.len().min(orders.acknowledged as usize));
        self.pool.add(orders.jobs, orders.leases);
        self.pool.cancel(&orders.cancel);
        Ok(orders.welcome.map(|welcome| Duration::from_secs_f64(welcome.heartbeat_seconds)))
    }

    async fn stop_tasks(&self) {
        self.pool.close();
        let stopped = async {
            while !self.pool.is_idle() {
                self.pool.news.notified().await;
            }
        };
        timeout(GRACE, stopped).await.ok();
        self.pool.abandon();
    }
}
