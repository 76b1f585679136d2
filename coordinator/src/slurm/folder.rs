//! `slurm/` in the state folder: what jobs read, and what they write.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cohortex_task::Digest;

use super::environment;
use crate::{State, replace_file};

const LOGS_KEPT: usize = 200;
const TAIL_BYTES: u64 = 4000;
const THIS_PROGRAM: &str = "/proc/self/exe";

fn logs(state: &State) -> PathBuf {
    state.path("slurm/logs")
}

pub fn random() -> u32 {
    RandomState::new().hash_one(std::process::id()) as u32
}

pub struct Folder {
    state: State,
    program: PathBuf,
    /// Unique to the state folder, and to where it lies: a copy must not adopt the original's jobs.
    pub id: String,
}

impl Folder {
    pub fn prepare(state: &State) -> Result<Self> {
        let logs = logs(state);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&logs);
        made.with_context(|| format!("cannot make {}", logs.display()))?;
        let salt = state.path("slurm/id");
        if !salt.exists() {
            replace_file(&salt, random().to_string().as_bytes(), 0o600)?;
        }
        let place = state.folder().canonicalize()?;
        let id = Digest::of_fields(&[&fs::read(salt)?, place.as_os_str().as_encoded_bytes()]);
        prune(&logs)?;
        Ok(Self { state: state.clone(), program: std::env::current_exe()?, id: format!("{id:.8}") })
    }

    pub fn log(&self, job: &str) -> PathBuf {
        logs(&self.state).join(format!("{job}.log"))
    }

    /// The end of a job's log, if it has one.
    pub fn tail(&self, job: &str) -> Option<String> {
        let (mut log, mut end) = (File::open(self.log(job)).ok()?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        log.read_to_end(&mut end).ok()?;
        Some(String::from_utf8_lossy(&end).trim().replace(|c: char| c.is_control() && c != '\n', " "))
    }

    pub fn variables(&self, of_coordinator: bool) -> PathBuf {
        self.state.path(if of_coordinator { "slurm/coordinator.variables" } else { "slurm/worker.variables" })
    }

    pub fn write_variables(&self, of_coordinator: bool) -> Result<()> {
        replace_file(&self.variables(of_coordinator), environment::for_job(of_coordinator).as_bytes(), 0o600)
    }

    /// They may hold secrets, so they stay no longer than a job may read them.
    pub fn remove_variables(&self, of_coordinator: bool) {
        fs::remove_file(self.variables(of_coordinator)).ok();
    }

    /// This very program, since a worker runs only code that it has. After an upgrade, that takes a copy.
    pub fn program(&mut self) -> Result<&Path> {
        let inode = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let copy = self.state.path("slurm/cohortex");
        if self.program != copy && inode(&self.program) != inode(THIS_PROGRAM.as_ref()) {
            replace_file(&copy, &fs::read(THIS_PROGRAM)?, 0o700)?;
            self.program = copy;
        }
        Ok(&self.program)
    }
}

fn prune(logs: &Path) -> Result<()> {
    let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut found: Vec<_> = fs::read_dir(logs)?.flatten().filter_map(dated).collect();
    found.sort();
    Ok(found.iter().rev().skip(LOGS_KEPT).try_for_each(|(_, log)| fs::remove_file(log))?)
}
