//! `cohortex run`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use cohortex_coordinator::task::Shape;
use cohortex_coordinator::{Coordinator, Options, Stop};
use cohortex_proto::control_server::Control;
use cohortex_proto::{RunStatus, Submission};
use cohortex_study::{Study, StudyText};
use cohortex_task::Catalogue;
use tokio::sync::oneshot;
use tonic::Request;

use super::worker::Machine;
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
    output::conclude(&locally(submission, args.storage.options()?, args.machine.options(), catalogue).await?, args.json)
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
        Ok(to_the_end(&coordinator, submission).await)
    };
    let ended = tokio::try_join!(worker, run);
    coordinator.close().await;
    ended?.1
}

/// Submits the study and follows it. Ctrl-C interrupts the run, and a second stops waiting for that.
pub async fn to_the_end(coordinator: &Coordinator, submission: Submission) -> Result<RunStatus> {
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
    let follow = async {
        coordinator.take_over_runs(false).await?;
        progress::follow(coordinator, coordinator.submit(Request::new(submission)).await?.into_inner()).await
    };
    tokio::select! {
        status = follow => status,
        error = interrupt => error,
    }
}
