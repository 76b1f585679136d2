//! The coordinator as a Slurm job, for sites whose login nodes end long processes.
//!
//! Each such job first submits a successor that waits for it to end, and cancels that when the work is done. So the
//! coordinator comes back after its time limit, a preemption or a lost node.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};

use super::commands::{Job, Slurm};
use super::environment::quoted;
use super::file::ClusterFile;
use super::folder::Folder;
use super::script::{self, quoted_path};
use crate::{State, replace_file};

/// Set in such a job, whose arguments are those that submitted it.
const INSIDE: &str = "COHORTEX_COORDINATOR_JOB";
/// After this many jobs in a row that ended without warning, another would only do the same.
const MOST_CRASHES: u32 = 3;

pub struct OwnJob {
    file: ClusterFile,
    state: State,
    folder: Folder,
    slurm: Slurm,
    successor: Option<String>,
}

impl OwnJob {
    pub fn new(file: &ClusterFile, state: &State) -> Result<Self> {
        let (folder, slurm) = (Folder::prepare(state)?, Slurm::new(file));
        Ok(Self { file: file.clone(), state: state.clone(), folder, slurm, successor: None })
    }

    pub fn is_this_process() -> bool {
        std::env::var_os(INSIDE).is_some()
    }

    pub fn is_a_successor() -> bool {
        std::env::var_os(INSIDE).is_some_and(|turn| turn == "successor")
    }

    /// Submits this process's command line, and gives the job's id.
    pub async fn submit(&mut self) -> Result<String> {
        let name = self.name();
        let other = self.slurm.queue().await?.into_iter().find(|job| job.name == name && !job.has_ended());
        let id = other.map(|job| job.id).unwrap_or_default();
        ensure!(id.is_empty(), "the Slurm job {id} is already the coordinator of {}", self.state.folder().display());
        self.folder.write_variables(true)?;
        self.set_crashes(0)?;
        self.sbatch(None).await.inspect_err(|_| self.folder.remove_variables(true))
    }

    /// Call it first inside the job.
    pub async fn begin(&mut self) {
        let crashes = std::fs::read_to_string(self.crashes()).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        let submitted = async {
            ensure!(
                crashes < MOST_CRASHES,
                "the last {crashes} ended without warning; raise `memory` of [coordinator]?"
            );
            self.set_crashes(crashes + 1)?;
            self.sbatch(Some(&std::env::var("SLURM_JOB_ID")?)).await
        };
        match submitted.await {
            Ok(id) => self.successor = Some(id),
            Err(error) => tracing::warn!("no coordinator will follow this one: {error:#}"),
        }
    }

    /// The job was told to end before the work was done.
    pub fn hand_over(&self) {
        self.set_crashes(0).ok();
    }

    pub async fn finish(&self) {
        if self.successor.is_some()
            && let Err(complaint) = self.slurm.cancel(&self.name(), true).await
        {
            tracing::warn!("cannot cancel the coordinator's next job: {complaint}");
        }
        self.folder.remove_variables(true);
    }

    /// Without the prefix of the pilots, which would adopt it.
    fn name(&self) -> String {
        format!("cohortex-{}.coordinator", self.folder.id)
    }

    fn crashes(&self) -> PathBuf {
        self.state.path("slurm/crashes")
    }

    fn set_crashes(&self, count: u32) -> Result<()> {
        replace_file(&self.crashes(), count.to_string().as_bytes(), 0o600)
    }

    async fn sbatch(&mut self, after: Option<&str>) -> Result<String> {
        let arguments: Vec<_> = std::env::args().skip(1).map(|argument| quoted(&argument)).collect();
        let (here, program) = (quoted_path(&std::env::current_dir()?), quoted_path(self.folder.program()?));
        let turn = if after.is_some() { "successor" } else { "first" };
        let command = format!("cd {here} && {INSIDE}={turn} exec {program} {}", arguments.join(" "));
        let (pool, name, log) = (&self.file.coordinator, self.name(), self.state.log());
        let script = script::script(pool, &self.folder.variables(true), &command);
        let mut flags = vec!["--open-mode=append".to_owned()];
        flags.extend(after.map(|id| format!("--dependency=afterany:{id}")));
        let job = Job { pool, name: &name, folder: self.file.folder(), log: &log, script: &script, flags: &flags };
        self.slurm.submit(&job).await.map_err(|complaint| anyhow!(complaint.explained(&self.file, pool)))
    }
}
