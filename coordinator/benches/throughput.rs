//! Empty built-in tasks, durably committed: `cargo bench --bench throughput -- [TASKS [SIMULATED_WORKERS]]`.
//!
//! Without simulated workers, one real worker runs them on two cores. Simulated ones connect over TLS from a second
//! process, so that the memory shown is the coordinator's. `COHORTEX_DATABASE` names an empty PostgreSQL database.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cohortex_coordinator::{Coordinator, Listen, Options, State};
use cohortex_proto::control_server::Control;
use cohortex_proto::*;
use cohortex_task::{Area, Catalogue, Cx, Digest, Io, Jobs, Series, Step, encoding};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tonic::Request;

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
struct Empty {
    tasks: u64,
}

impl Series for Empty {
    const OP: &str = "empty";
    type Out = ();

    fn block(&self) -> u64 {
        1
    }

    fn run(&self, _: &Io, _: Range<u64>) -> Result<()> {
        Ok(())
    }
}

impl Step for Empty {
    const NAME: &str = "empty";

    fn jobs(jobs: &mut Jobs) {
        jobs.series::<Self>();
    }

    fn methods(&self) -> String {
        String::new()
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.series(self.tasks, Self { tasks: self.tasks });
        Ok(())
    }
}

async fn simulated_worker(access: String, worker: i64) -> Result<()> {
    let (reports, outgoing) = futures::channel::mpsc::unbounded();
    let code = [("empty".into(), vec![0; 32].into())].into();
    let hello = Hello { worker, cores: 16, memory: 64 << 30, code, ..Hello::default() };
    reports.unbounded_send(Report { hello: Some(hello), ..Report::default() })?;
    let mut orders = Remote::new(access.into()).session(outgoing.boxed()).await?;
    let output = Some(Content::carried(encoding::encode(&()).bytes));
    let product = Product { output, ..Product::default() }.encode_to_vec().into();
    let done = Completion { outcome: Outcome::Done.into(), product, seconds: 2.0, ..Completion::default() };
    loop {
        let completions: Vec<_> = match tokio::time::timeout(Duration::from_secs(10), orders.next()).await {
            Ok(Some(Ok(orders))) if orders.leases.is_empty() => continue,
            Ok(Some(Ok(orders))) => {
                orders.leases.iter().map(|lease| Completion { attempt: lease.attempt, ..done.clone() }).collect()
            }
            Ok(_) => return Ok(()),
            Err(_heartbeat) => Vec::new(),
        };
        reports.unbounded_send(Report { completions, ..Report::default() })?;
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, access, count] = &arguments[..]
        && mode == "workers"
    {
        let workers = (1..=count.parse()?).map(|worker| simulated_worker(access.clone(), worker));
        return futures::future::try_join_all(workers).await.map(drop);
    }
    let number = |place: usize, default| arguments.get(place).map_or(Ok(default), |text| text.parse::<u64>());
    let (tasks, simulated) = (number(0, 200_000)?, number(1, 0)?);
    let folder = tempfile::tempdir()?;
    let catalogue = Arc::new(Catalogue::default().with(Area::default().step::<Empty>(), Digest::default()));
    let options =
        Options { database: std::env::var("COHORTEX_DATABASE").ok(), ..Options::new(State::at(folder.path())?) };
    let coordinator = Coordinator::open(options, catalogue.clone()).await?;

    let mut remote = None;
    if simulated == 0 {
        let machine = cohortex_worker::Options { cores: 2, embedded: true, ..Default::default() };
        tokio::spawn(cohortex_worker::work(Arc::new(coordinator.clone()), catalogue, machine, std::future::pending()));
    } else {
        let server = coordinator.serve(&Listen { host: Some("127.0.0.1".into()), ports: 0..=0 }).await?;
        let mut workers = tokio::process::Command::new(std::env::current_exe()?);
        workers.arg("workers").arg(coordinator.state().worker_access()).arg(simulated.to_string());
        remote = Some((server, workers.kill_on_drop(true).spawn()?));
        coordinator.view().wait_for(|view| view.workers.len() as u64 == simulated).await?;
    }

    let began = Instant::now();
    let study = format!("[step.empty]\nuse = 'empty'\ntasks = {tasks}");
    let mut status = coordinator
        .submit(Request::new(Submission { path: "/bench.toml".into(), study, out: None }))
        .await?
        .into_inner();
    while status.is_running() {
        status = coordinator.status(Request::new(RunRef { run: None, wait_seconds: 60.0 })).await?.into_inner();
    }
    let seconds = began.elapsed().as_secs_f64();
    ensure!(status.tasks.unwrap_or_default().executed == tasks, "not every task ran: {status:?}");
    let process = std::fs::read_to_string("/proc/self/status")?;
    let peak: f64 = process
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok())
        .unwrap_or(0.0);
    let workers = coordinator.view().borrow().workers.len();
    println!(
        "{tasks} tasks, {workers} workers: {seconds:.2} s, {:.0} tasks/s, peak {:.0} MiB",
        tasks as f64 / seconds,
        peak / 1024.0
    );
    drop(remote);
    coordinator.close().await;
    Ok(())
}
