//! Finding a program on a worker, and knowing it by its content.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use cohortex_task::{Context, Digest, Io, Job, Needs, Result, Role, bail, ensure};
use serde::{Deserialize, Serialize};

/// The digest of a program as a worker finds it.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub name: String,
    /// The step's own `PATH`.
    pub path: Option<String>,
    /// Workers with GPUs may have other programs than those without.
    pub gpus: u32,
}

impl Job for Probe {
    const OP: &str = "command.probe";
    const ROLE: Role = Role::Probe;
    type Out = Digest;

    fn needs(&self) -> Needs {
        Needs { gpus: self.gpus.min(1), ..Needs::default() }
    }

    fn run(&self, _: &Io) -> Result<Digest> {
        let file = find(&self.name, self.path.as_deref())?;
        digest(&file, &file.metadata()?)
    }
}

pub fn find(name: &str, path: Option<&str>) -> Result<PathBuf> {
    let can_run = |file: &Path| file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    if name.starts_with('/') {
        ensure!(can_run(name.as_ref()), "the worker has no program `{name}`");
        return Ok(name.into());
    }
    let path = path.map(OsString::from).or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| "/usr/bin:/bin".into());
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    match folders.map(|folder| folder.join(name)).find(|file| can_run(file)) {
        Some(file) => Ok(file),
        None if name.contains(' ') => {
            bail!("there is no program `{name}`; no shell reads `command`, so give each argument its own quotes")
        }
        None => bail!(
            "the program `{name}` is not on the worker's PATH ({}); install it, give its full path, or on a cluster \
             load it under `setup`",
            path.display()
        ),
    }
}

/// Changes whenever the content may have.
type Stamp = (u64, u64, i64, i64);

/// Reads each program once, for as long as it stays the same file.
fn digest(file: &Path, found: &Metadata) -> Result<Digest> {
    static KNOWN: Mutex<BTreeMap<PathBuf, (Stamp, Digest)>> = Mutex::new(BTreeMap::new());
    let stamp = (found.ino(), found.size(), found.ctime(), found.ctime_nsec());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&(_, digest)) = known.get(file).filter(|(then, _)| *then == stamp) {
        return Ok(digest);
    }
    let mut hasher = blake3::Hasher::new();
    let read = fs::File::open(file).and_then(|file| hasher.update_reader(file).map(drop));
    read.with_context(|| format!("cannot read the program {}; set `version` to stand for it", file.display()))?;
    known.insert(file.to_owned(), (stamp, hasher.finalize().into()));
    Ok(hasher.finalize().into())
}

/// The last program that a desk ran, since searching `PATH` costs as much as the rest of a short task.
#[derive(Default)]
pub struct Recent(Option<(String, Option<String>, PathBuf)>);

impl Recent {
    /// Finds the program, and refuses one that is not the one in the task's key.
    pub fn find(&mut self, name: &str, path: Option<&str>, keyed: Option<Digest>) -> Result<PathBuf> {
        let same = self.0.as_ref().filter(|(last, last_path, _)| last == name && last_path.as_deref() == path);
        let (file, found) = match same.and_then(|(.., file)| Some((file.clone(), file.metadata().ok()?))) {
            Some(remembered) => remembered,
            None => {
                let file = find(name, path)?;
                self.0 = Some((name.to_owned(), path.map(str::to_owned), file.clone()));
                let found = file.metadata()?;
                (file, found)
            }
        };
        if let Some(keyed) = keyed
            && digest(&file, &found)? != keyed
        {
            self.0 = None;
            bail!(
                "{} is not the program that this run began with: it has changed, or differs between nodes. Run the \
                 study again, or set `version` to say that the copies are equal",
                file.display()
            );
        }
        Ok(file)
    }
}
