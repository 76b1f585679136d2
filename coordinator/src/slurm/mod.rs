//! Pilot allocations: Slurm jobs that each run one worker, as many as the ready work is worth.
//!
//! The queue is the record of them. Their names start with the state folder's own prefix, so a coordinator that
//! restarts adopts them with its first poll, and needs nothing from the one before.

mod answers;
mod commands;
mod environment;
mod file;
mod fleet;
mod folder;
mod keeper;
mod own_job;
mod script;
mod sizing;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use file::{ClusterFile, Pool};
pub use own_job::OwnJob;

use crate::Coordinator;
use commands::{Job, Slurm};
use folder::Folder;
use keeper::Keeper;

/// What becomes of the allocations when the coordinator stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parting {
    Release,
    /// Their workers go on, and wait for the next coordinator.
    Leave,
}

/// Keeps a coordinator supplied with workers.
pub struct Pilots {
    stop: oneshot::Sender<Parting>,
    task: JoinHandle<()>,
}

impl Pilots {
    /// Call it once the coordinator serves and has its runs: jobs are released whenever there is no run.
    pub fn start(coordinator: &Coordinator, file: ClusterFile) -> Result<Self> {
        let (coordinator, folder) = (coordinator.clone(), Folder::prepare(coordinator.state())?);
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move { Keeper::new(coordinator, &file, folder).keep(stopped).await });
        Ok(Self { stop, task })
    }

    pub async fn stop(self, parting: Parting) {
        self.stop.send(parting).ok();
        self.task.await.ok();
    }
}

/// Asks Slurm whether it would take a pool's job, without submitting one. The answer says when it might start.
pub async fn test_pool(file: &ClusterFile, pool: &Pool) -> Result<String, String> {
    let (folder, log) = (file.folder(), "/dev/null".as_ref());
    let job = Job { pool, name: "cohortex-test", folder, log, script: "#!/bin/sh\n", flags: &[] };
    Slurm::new(file).test(&job).await.map_err(|complaint| complaint.explained(file, pool))
}
