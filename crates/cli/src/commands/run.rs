//! `cohortex run`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cohortex_coordinator::task::Shape;
use cohortex_coordinator::{Coordinator, Options, Stop};
use cohortex_proto::control_server::Control;
use cohortex_proto::{RunStatus, Submission};
use cohortex_study::{Study, StudyText};
use cohortex_task::{Catalogue, invalid};
use tokio::sync::oneshot;
use tonic::Request;

use super::worker::Machine;
use crate::cluster::{self, Placement};
use crate::connect::{Storage, submission};
use crate::{output, progress, signals};

/// Run a study. Running it again resumes, and computes only what has changed
#[derive(clap::Args)]
pub struct Args {
    /// The study file
    study: PathBuf,
    /// The results folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    machine: Machine,
    /// End by printing the run's status as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let submission = submission(&args.study, Some(&args.out))?;
    // A mistyped study makes no state folder.
    Study::parse(StudyText { path: submission.path.clone(), content: submission.study.clone() }, &catalogue)?;
    let options = args.storage.options()?;
    let Some(file) = args.placement.file()? else {
        ensure!(!args.placement.detaches(), invalid("", "`--detach` needs `--cluster`; on one machine, use nohup"));
        return output::conclude(&locally(submission, options, args.machine.options(), catalogue).await?, args.json);
    };
    if args.machine != Machine::default() {
        tracing::warn!(
            "with `--cluster`, its file says what the workers have, and the flags for this machine do nothing"
        );
    }
    if args.placement.hand_off(Some(&file), &options.state, args.json).await? {
        return Ok(());
    }
    output::conclude(&cluster::run(submission, file, options, catalogue).await?, args.json)
}

/// The coordinator and one worker in this process, with no port.
pub async fn locally(
    submission: Submission,
    options: Options,
    machine: cohortex_worker::Options,
    catalogue: Arc<Catalogue>,
) -> Result<RunStatus> {
    let shape = Shape { cores: machine.cores, memory: machine.memory, gpus: machine.gpus, seconds: None };
    let options = Options { shapes: vec![shape], threads: machine.cores.min(8) as usize, ..options };
    let coordinator = Coordinator::open(options, catalogue.clone()).await?;
    let (stop, stopped) = oneshot::channel::<()>();
    let machine = cohortex_worker::Options { embedded: true, ..machine };
    let worker = cohortex_worker::work(Arc::new(coordinator.clone()), catalogue, machine, async { _ = stopped.await });
    let worker = async { tokio::spawn(worker).await.context("the worker failed")? };
    let run = async {
        let _stop_when_done = stop;
        Ok(to_the_end(&coordinator, submission, || Ok(())).await)
    };
    let ended = tokio::try_join!(worker, run);
    coordinator.close().await;
    ended?.1
}

/// Submits the study and follows it. Ctrl-C interrupts the run, and a second stops waiting for that.
pub async fn to_the_end(
    coordinator: &Coordinator,
    submission: Submission,
    accepted: impl FnOnce() -> Result<()>,
) -> Result<RunStatus> {
    let stop_requested = signals::stop_requested()?;
    let interrupt = async {
        stop_requested.await;
        let again = signals::stop_requested()?;
        tokio::pin!(again);
        loop {
            coordinator.stop_runs(Stop::Interrupted);
            if tokio::time::timeout(std::time::Duration::from_millis(100), &mut again).await.is_ok() {
                return Err(crate::exit::Exit(crate::exit::INTERRUPTED).into());
            }
        }
    };
    tokio::select! {
        status = submit_and_follow(coordinator, submission, accepted) => status,
        error = interrupt => error,
    }
}

/// Calls `accepted` once the study has become a run.
pub async fn submit_and_follow(
    coordinator: &Coordinator,
    submission: Submission,
    accepted: impl FnOnce() -> Result<()>,
) -> Result<RunStatus> {
    coordinator.take_over_runs(false).await?;
    let status = coordinator.submit(Request::new(submission)).await?.into_inner();
    accepted()?;
    progress::follow(coordinator, status).await
}
