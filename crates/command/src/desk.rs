//! The folders in which one program runs at a time. A fresh folder costs a fifth as much as starting a trivial
//! program, so a desk is emptied and used again.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cohortex_task::{Cause, Error, Result};

use crate::environment::Environment;
use crate::guardian::Guardian;
use crate::process::Launcher;
use crate::program;

pub struct Folders {
    pub inputs: PathBuf,
    pub out: PathBuf,
    pub tmp: PathBuf,
}

pub struct Desk {
    pub folders: Folders,
    pub launcher: Launcher,
    pub environment: Option<Environment>,
    pub programs: program::Recent,
    /// Whether anything was put in `inputs`.
    pub staged: bool,
}

/// The desks under one worker's scratch folder.
struct Office {
    scratch: PathBuf,
    guardian: Guardian,
    built: usize,
    free: Vec<Desk>,
}

fn offices() -> MutexGuard<'static, Vec<Office>> {
    static OFFICES: Mutex<Vec<Office>> = Mutex::new(Vec::new());
    OFFICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lends a desk with empty folders, and empties them afterwards.
pub fn with_desk<T>(scratch: &Path, work: impl FnOnce(&mut Desk) -> Result<T>) -> Result<T> {
    let mut desk = take(scratch).map_err(|error| scratch_error(error, scratch))?;
    let outcome = work(&mut desk);
    // A desk that cannot be emptied is left to the worker's end.
    if desk.clear().is_ok() {
        offices().iter_mut().find(|office| office.scratch == scratch).expect("offices stay").free.push(desk);
    }
    outcome
}

fn take(scratch: &Path) -> io::Result<Desk> {
    let mut offices = offices();
    if !offices.iter().any(|office| office.scratch == scratch) {
        let guardian = Guardian::start(&std::path::absolute(scratch)?)?;
        offices.push(Office { scratch: scratch.to_owned(), guardian, built: 0, free: Vec::new() });
    }
    let office = offices.iter_mut().find(|office| office.scratch == scratch).expect("added above");
    if let Some(desk) = office.free.pop() {
        return Ok(desk);
    }
    office.built += 1;
    let root = std::path::absolute(scratch)?.join(format!("task-{}", office.built));
    let folders = Folders { inputs: root.join("in"), out: root.join("out"), tmp: root.join("tmp") };
    [&folders.inputs, &folders.out, &folders.tmp].into_iter().try_for_each(|folder| make_private(folder))?;
    let launcher = Launcher::new(&root, &folders.out, office.guardian.slot(office.built), File::open("/dev/null")?)?;
    Ok(Desk { folders, launcher, environment: None, programs: program::Recent::default(), staged: false })
}

/// An error in using the scratch folder is not the task's fault if the disk is full.
pub fn scratch_error(error: io::Error, path: &Path) -> Error {
    let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let error = Error::new(error).context(format!("cannot write {}", path.display()));
    if is_full { error.context(Cause::StoreFull) } else { error }
}

impl Desk {
    fn clear(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.staged) {
            empty(&self.folders.inputs)?;
        }
        empty(&self.folders.out)?;
        empty(&self.folders.tmp)
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Leaves an empty private folder, whatever the program made of it. No link is followed.
fn empty(folder: &Path) -> io::Result<()> {
    match folder.symlink_metadata() {
        Ok(found) if found.is_dir() && found.permissions().mode() & 0o777 == 0o700 => remove_within(folder),
        Ok(found) => remove(folder, found.is_dir()).and_then(|()| make_private(folder)),
        Err(_) => make_private(folder),
    }
}

fn remove_within(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?
        .try_for_each(|entry| entry.and_then(|entry| remove(&entry.path(), entry.file_type()?.is_dir())))
}

/// Removes read-only folders too.
pub fn remove(path: &Path, is_folder: bool) -> io::Result<()> {
    if !is_folder {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        remove_within(path)?;
        fs::remove_dir(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn emptying_follows_no_link() {
        let root = tempfile::tempdir().unwrap();
        let (data, out, tmp) = (root.path().join("data"), root.path().join("out"), root.path().join("tmp"));
        make_private(&data).unwrap();
        fs::write(data.join("raw"), "kept").unwrap();
        make_private(&out.join("locked")).unwrap();
        for link in [&tmp, &out.join("locked/link")] {
            std::os::unix::fs::symlink(&data, link).unwrap();
        }
        fs::set_permissions(out.join("locked"), fs::Permissions::from_mode(0o500)).unwrap();
        for folder in [&out, &tmp] {
            empty(folder).unwrap();
            assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
        }
        assert_eq!(fs::read_to_string(data.join("raw")).unwrap(), "kept");
    }
}
