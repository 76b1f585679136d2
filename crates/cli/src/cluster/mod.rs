//! What `run` and `coordinator` add for a cluster: pilot jobs, and a coordinator that outlives the login.

mod detach;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cohortex_coordinator::slurm::{ClusterFile, OwnJob, Parting, Pilots};
use cohortex_coordinator::{Coordinator, InUse, Listen, Options, State};
use cohortex_proto::control_server::Control;
use cohortex_proto::{RunRef, RunStatus, Submission};
use cohortex_task::{Catalogue, invalid};
use serde_json::json;
use tonic::Request;

pub use detach::announce_ready;

use crate::commands::run::{submit_and_follow, to_the_end};
use crate::exit::{self, Exit};
use crate::{output, signals};

/// A command that only looks at the state holds it for a moment, which must not end a job that waited days to start.
const PATIENCE_IN_JOB: Duration = Duration::from_secs(120);

/// Where the workers and the coordinator run.
#[derive(clap::Args)]
pub struct Placement {
    /// Run the tasks in Slurm jobs, as this file describes them
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// Go on in the background, with the log in the state folder
    #[arg(long)]
    detach: bool,
    /// Run the coordinator as a Slurm job too, which renews itself until the work is done
    #[arg(long, requires = "cluster", conflicts_with = "detach")]
    as_job: bool,
}

impl Placement {
    pub fn file(&self) -> Result<Option<ClusterFile>> {
        Ok(self.cluster.as_deref().map(ClusterFile::read).transpose()?)
    }

    pub fn detaches(&self) -> bool {
        self.detach
    }

    /// Starts this command again in the background or as a job, if that was asked and this is not that already.
    pub async fn hand_off(&self, file: Option<&ClusterFile>, state: &State, as_json: bool) -> Result<bool> {
        let (sentence, fields) = match file {
            Some(file) if self.as_job && !OwnJob::is_this_process() => {
                let has_password = |argument: String| url_has_password(&argument);
                let advice = "Slurm keeps a job's arguments; put the database's password in PGPASSWORD";
                ensure!(!std::env::args().any(has_password), invalid("", advice));
                let id = OwnJob::new(file, state)?.submit().await?;
                (
                    format!("The coordinator is the Slurm job {id}; once that has started,"),
                    json!({ "slurm_job": id, "log": state.log() }),
                )
            }
            _ if self.detach && !detach::is_this_process() => {
                let Some(id) = detach::start(state).await? else { return Ok(true) };
                let host = cohortex_proto::host_name();
                let sentence = format!("The coordinator is process {id} on {host};");
                (sentence, json!({ "pid": id, "host": host, "log": state.log() }))
            }
            _ => return Ok(false),
        };
        if as_json {
            output::json(&fields)?;
        } else {
            writeln!(io::stdout(), "{sentence} see `cohortex status`. Its log is {}.", state.log().display())?;
        }
        Ok(true)
    }
}

fn url_has_password(argument: &str) -> bool {
    let Some((_, rest)) = argument.split_once("://") else { return false };
    rest.contains("password=") || rest.split_once('@').is_some_and(|(user, _)| user.contains(':'))
}

/// The file's settings, where the command line has none.
pub fn options(file: &ClusterFile, given: Options) -> Options {
    let (database, store) = (given.database.or(file.database.clone()), given.store.or(file.store.clone()));
    Options { database, store, shapes: file.shapes(), ..given }
}

pub fn listen(file: &ClusterFile) -> Listen {
    let [low, high] = file.ports.unwrap_or_default();
    Listen { host: file.host.clone(), ports: low..=high }
}

/// How a coordinator's work ended.
pub enum Ending<T> {
    Finished(T),
    /// It was told to stop, and another coordinator is to go on with its runs and its workers.
    HandedOver,
}

/// Opens the coordinator for `work`, and closes it afterwards. In a job of its own it also sees to its successor.
pub async fn coordinate<T>(
    file: Option<&ClusterFile>,
    options: Options,
    catalogue: Arc<Catalogue>,
    work: impl AsyncFnOnce(&Coordinator) -> Result<Ending<T>>,
) -> Result<Ending<T>> {
    let in_job = file.filter(|_| OwnJob::is_this_process());
    let mut job = in_job.map(|file| OwnJob::new(file, &options.state)).transpose()?;
    if let Some(job) = &mut job {
        job.begin().await;
    }
    let ended = async {
        let began = Instant::now();
        let coordinator = loop {
            match Coordinator::open(options.clone(), catalogue.clone()).await {
                Err(error) if error.is::<InUse>() && job.is_some() && began.elapsed() < PATIENCE_IN_JOB => {
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
                opened => break opened?,
            }
        };
        let ended = work(&coordinator).await;
        coordinator.close().await;
        ended
    };
    let ended = ended.await;
    match (job, &ended) {
        (Some(job), Ok(Ending::HandedOver)) => job.hand_over(),
        (Some(job), _) => job.finish().await,
        (None, _) => {}
    }
    ended
}

/// `cohortex run --cluster`.
pub async fn run(
    submission: Submission,
    file: ClusterFile,
    given: Options,
    catalogue: Arc<Catalogue>,
) -> Result<RunStatus> {
    let work = async |coordinator: &Coordinator| {
        detach::outlive_the_terminal(coordinator.state())?;
        let _server = coordinator.serve(&listen(&file)).await?;
        if OwnJob::is_a_successor()
            && let Ok(last) = coordinator.status(Request::new(RunRef::default())).await
            && last.get_ref().state == "cancelled"
        {
            Pilots::start(coordinator, file.clone())?.stop(Parting::Release).await;
            return Ok(Ending::Finished(last.into_inner()));
        }
        let mut pilots = None;
        let mut accepted = || {
            pilots = Some(Pilots::start(coordinator, file.clone())?);
            announce_ready();
            Ok(())
        };
        let ended = if OwnJob::is_this_process() {
            until_the_job_ends(coordinator, submission, &mut accepted).await
        } else {
            to_the_end(coordinator, submission, &mut accepted).await.map(Ending::Finished)
        };
        if let Some(pilots) = pilots {
            pilots.stop(if matches!(ended, Ok(Ending::HandedOver)) { Parting::Leave } else { Parting::Release }).await;
        }
        ended
    };
    match coordinate(Some(&file), options(&file, given), catalogue, work).await? {
        Ending::Finished(status) => Ok(status),
        Ending::HandedOver => {
            writeln!(io::stderr(), "This job was told to end; the next one goes on with the run.").ok();
            Err(Exit(exit::INTERRUPTED).into())
        }
    }
}

/// Here SIGTERM is Slurm's and not the user's, so it leaves the running tasks alone.
async fn until_the_job_ends(
    coordinator: &Coordinator,
    submission: Submission,
    accepted: impl FnOnce() -> Result<()>,
) -> Result<Ending<RunStatus>> {
    tokio::select! {
        () = signals::stop_requested()? => Ok(Ending::HandedOver),
        status = submit_and_follow(coordinator, submission, accepted) => status.map(Ending::Finished),
    }
}
