//! `cohortex doctor`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use cohortex_coordinator::db::Database;
use cohortex_coordinator::slurm::{self, ClusterFile, Parting, Pilots};
use cohortex_coordinator::{Coordinator, Options, State, Stop};
use cohortex_proto::control_server::Control;
use cohortex_proto::{RunRef, Submission};
use cohortex_task::{Catalogue, INLINE_LIMIT, Seconds};
use tonic::Request;

use crate::connect::Storage;
use crate::exit::{self, Exit};
use crate::{cluster, output, signals};

/// Its output is too large to travel in a message, so it passes through the store.
const STUDY: &str = r#"
[step.doctor]
use = "command"
command = ["seq", "10000"]
stdout = "numbers.txt"
"#;

/// Try a cluster file with one tiny job, and say what is wrong
#[derive(clap::Args)]
pub struct Args {
    /// The cluster file
    #[arg(long, value_name = "FILE")]
    cluster: PathBuf,
    #[command(flatten)]
    storage: Storage,
    /// How long to wait for the job
    #[arg(long, value_name = "TIME", default_value = "15m")]
    wait: Seconds,
}

/// Prints each finding as it is made.
#[derive(Default)]
struct Findings {
    any_wrong: bool,
}

impl Findings {
    fn note(&mut self, what: &str, outcome: Result<String>) {
        self.any_wrong |= outcome.is_err();
        match outcome {
            Ok(text) => say("ok", what, &text),
            Err(error) => say("WRONG", what, &format!("{error:#}")),
        }
    }
}

fn say(verdict: &str, what: &str, text: &str) {
    let line = format!("{verdict:7} {what}: {}", text.trim().replace('\n', "\n        "));
    writeln!(io::stdout(), "{}", output::printable(&line)).ok();
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let file = ClusterFile::read(&args.cluster)?;
    let options = cluster::options(&file, args.storage.options()?);
    let mut findings = Findings::default();
    for pool in &file.pools {
        let answer = slurm::test_pool(&file, pool).await.map_err(|complaint| anyhow!(complaint));
        findings
            .note(&format!("pool {}", pool.name()), answer.map(|words| format!("Slurm would take its jobs. {words}")));
    }
    let jobs_are_taken = !findings.any_wrong;
    if let Some(url) = &options.database {
        findings.note("database", Database::ping(url).await.map(|()| "it answers".into()));
    }
    if jobs_are_taken {
        try_out(&mut findings, file.for_a_trial(), options, catalogue, Duration::from_secs(args.wait.0)).await?;
    }
    if findings.any_wrong { Err(Exit(exit::FAILED).into()) } else { Ok(()) }
}

/// Runs the tiny study with a state of its own, on the same disk as the real one.
async fn try_out(
    findings: &mut Findings,
    file: ClusterFile,
    options: Options,
    catalogue: Arc<Catalogue>,
    wait: Duration,
) -> Result<()> {
    let place = options.state.folder().ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let folder = tempfile::Builder::new().prefix(".cohortex-doctor-").tempdir_in(place);
    let folder = folder.with_context(|| format!("cannot write in {}", place.display()))?;
    let options = Options { state: State::at(&folder.path().join("state"))?, database: None, ..options };
    let coordinator = match Coordinator::open(options, catalogue).await {
        Ok(coordinator) => coordinator,
        Err(error) => {
            findings.note("store", Err(error));
            return Ok(());
        }
    };
    let written =
        coordinator.blocking(|coordinator| Ok(coordinator.store().put(vec![0; 2 * INLINE_LIMIT].into())?)).await;
    let is_usable = written.is_ok();
    findings.note("store", written.map(|_| "this machine can write to it".into()));
    if is_usable {
        findings.note("job", trial(&coordinator, file, wait).await);
    }
    coordinator.blocking(move |coordinator| empty_store(coordinator, is_usable)).await.ok();
    coordinator.close().await;
    Ok(())
}

/// The trial's state has a fresh place of its own in the store.
fn empty_store(coordinator: &Coordinator, is_usable: bool) -> Result<()> {
    let store = coordinator.store();
    if !store.is_remote() {
        std::fs::remove_dir_all(store.location())?;
    } else if is_usable {
        store.delete(store.list()?.into_iter().map(|object| object.name).collect())?;
    }
    Ok(())
}

async fn trial(coordinator: &Coordinator, file: ClusterFile, wait: Duration) -> Result<String> {
    let stop_requested = signals::stop_requested()?;
    let server = coordinator.serve(&cluster::listen(&file)).await?;
    say("ok", "coordinator", &format!("it listens on {}", server.addresses.join(", ")));
    let path = |name| coordinator.state().path(name).to_string_lossy().into_owned();
    let submission = Submission { path: path("study.toml"), study: STUDY.into(), out: Some(path("out")) };
    coordinator.submit(Request::new(submission)).await?;
    let pilots = Pilots::start(coordinator, file)?;
    let outcome = tokio::select! {
        outcome = tokio::time::timeout(wait, follow(coordinator)) => outcome.unwrap_or_else(|_| {
            Err(anyhow!("it has not run after {}; raise `--wait`, or try another partition", Seconds(wait.as_secs())))
        }),
        () = stop_requested => Err(anyhow!("interrupted")),
    };
    coordinator.stop_runs(Stop::Cancelled);
    pilots.stop(Parting::Release).await;
    outcome
}

/// Gives up at the first setback, where a real run would try again.
async fn follow(coordinator: &Coordinator) -> Result<String> {
    let mut shown = Vec::new();
    loop {
        let status = coordinator.status(Request::new(RunRef { run: None, wait_seconds: 1.0 })).await?.into_inner();
        if let Some(attempt) = coordinator.logs(Request::new(RunRef::default())).await?.into_inner().attempts.pop() {
            bail!(
                "the worker on {} connected, but its task did not work ({}): {}",
                attempt.host,
                attempt.outcome,
                attempt.message
            );
        }
        if let Some(error) = status.error {
            bail!(error);
        }
        if !status.is_running() {
            return Ok("a worker started, reached the coordinator, ran a program and stored its result".into());
        }
        if let Some(reason) =
            status.waiting.last().filter(|reason| reason.contains("Slurm") && !shown.contains(*reason))
        {
            say("waiting", "job", reason);
            shown.push(reason.clone());
        }
    }
}
