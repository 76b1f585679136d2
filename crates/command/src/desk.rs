//! The folders in which one program runs at a time. A fresh folder costs a fifth as much as starting a trivial
//! program, so a desk is emptied and used again.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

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
    /// Of `out` and `tmp`.
    last_emptied: [Emptied; 2],
}

/// A folder's inode and change time when it was last left empty, which spare most tasks the listing of it.
#[derive(Default)]
struct Emptied {
    stamp: Option<((u64, i64, i64), Instant)>,
    /// Whether it was still empty when no further change could have got the same time.
    is_settled: bool,
}

impl Emptied {
    fn empty_again(&mut self, folder: &Path) -> io::Result<()> {
        let stamp = folder.symlink_metadata().ok().map(|found| (found.ino(), found.ctime(), found.ctime_nsec()));
        match self.stamp.filter(|(last, _)| Some(*last) == stamp) {
            Some(_) if self.is_settled => return Ok(()),
            // File systems count time in ticks, or in whole seconds.
            Some(((.., fraction), since)) => {
                self.is_settled = since.elapsed() > Duration::from_millis(if fraction == 0 { 2000 } else { 50 });
            }
            None => *self = Self { stamp: stamp.map(|stamp| (stamp, Instant::now())), is_settled: false },
        }
        empty(folder)
    }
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
    Ok(Desk {
        folders,
        launcher,
        environment: None,
        programs: program::Recent::default(),
        staged: false,
        last_emptied: Default::default(),
    })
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
        self.last_emptied[0].empty_again(&self.folders.out)?;
        self.last_emptied[1].empty_again(&self.folders.tmp)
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
    fn a_folder_that_is_trusted_to_be_empty_is_still_emptied_after_a_change() {
        let (root, mut emptied) = (tempfile::tempdir().unwrap(), Emptied::default());
        let out = root.path().join("out");
        for _ in 0..2 {
            while !emptied.is_settled {
                emptied.empty_again(&out).unwrap();
                std::thread::sleep(Duration::from_millis(20));
            }
            fs::write(out.join("left"), "").unwrap();
            emptied.empty_again(&out).unwrap();
            assert!(!emptied.is_settled && !out.join("left").exists());
        }
    }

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
