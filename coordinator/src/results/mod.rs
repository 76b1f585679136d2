//! The results folder mirrors the last run, and nothing of the user's in it is harmed.

mod manifest;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytes::Bytes;
use cohortex_store::{PIECE, stamp};
use cohortex_task::{Blob, Digest, Home};
use thiserror::Error;

use crate::record::{Record, ResultFile};
pub use manifest::{Listed, MANIFEST, Manifest};

const PREVIOUS: &str = "previous/";
const STAGING: &str = ".cohortex-staging";

/// Gives a stored blob's piece, or nothing if it is damaged.
pub type Pieces<'a> = &'a (dyn Fn(&Blob, u64) -> Result<Option<Bytes>> + Sync);

/// The folder was left as it was.
#[derive(Debug, Error)]
pub enum Obstacle {
    #[error("{} stored results are missing or damaged; run the study again to recompute them", .0.len())]
    Damaged(Vec<Digest>),
    #[error(
        "the results would replace {} that you made or changed in {}: {}. Move {} away, or choose another `--out`, \
         and run again; nothing will be recomputed",
        if .1.len() == 1 { "a file".into() } else { format!("{} files", .1.len()) },
        .0.display(),
        .1.iter().take(10).cloned().collect::<Vec<_>>().join(", "),
        if .1.len() == 1 { "it" } else { "them" }
    )]
    Collision(PathBuf, Vec<String>),
}

/// Whether it can be one part of a path, and no more.
pub fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= 255 && !name.contains(['/', '\0'])
}

/// What stands where a result belongs.
enum Found {
    Nothing,
    /// The same content; listed unless the user put it there.
    Same(Option<Listed>),
    Superseded,
    Foreign,
}

struct Folder<'a> {
    out: &'a Path,
    old: Manifest,
    threads: usize,
}

/// Either all results are written, or an [`Obstacle`] stops it before any file has changed.
pub fn mirror(out: &Path, record: &Record, pieces: Pieces, threads: usize) -> Result<()> {
    anyhow::ensure!(
        record.files.iter().all(|file| file.path.split('/').all(is_plain_name)),
        "the record has an unusable path"
    );
    let is_new = !out.exists();
    fs::create_dir_all(out).with_context(|| format!("cannot make the results folder {}", out.display()))?;
    let folder = Folder { out, old: Manifest::read(out)?, threads };
    let mut stale = folder.stale(&record.files)?;

    let found =
        folder.each(&record.files, |_, file| if is_new { Ok(Found::Nothing) } else { folder.find(file, &stale) })?;
    let (mut kept, mut to_write, mut foreign) = (Vec::new(), Vec::new(), Vec::new());
    for (file, found) in record.files.iter().zip(found) {
        match found {
            Found::Same(listed) => kept.extend(listed),
            Found::Foreign => foreign.push(file.path.clone()),
            Found::Nothing => to_write.push((file, matches!(file.blob.home, Home::Inline(_)))),
            Found::Superseded => to_write.push((file, false)),
        }
    }
    // What a failed step made last time is set aside, until the step is whole again.
    let failed: HashSet<&str> = record.unfinished.iter().map(String::as_str).collect();
    let of_failed = |path: &str| path.split_once('/').is_some_and(|(step, _)| failed.contains(step));
    let set_aside: Vec<_> = stale.extract_if(.., |listed| of_failed(&listed.path)).collect();
    let moved: Vec<_> = set_aside
        .iter()
        .map(|listed| Listed { path: format!("{PREVIOUS}{}", listed.path), stamp: String::new(), ..*listed })
        .collect();
    let (targets, removable): (HashSet<_>, HashSet<_>) =
        (moved.iter().map(|listed| &listed.path).collect(), stale.iter().map(|listed| listed.path.clone()).collect());
    foreign.extend(
        targets
            .iter()
            .filter(|path| !removable.contains(**path) && out.join(path).symlink_metadata().is_ok())
            .map(|path| path.to_string()),
    );
    kept.extend(stale.extract_if(.., |listed| {
        listed.path.strip_prefix(PREVIOUS).is_some_and(of_failed) && !targets.contains(&listed.path)
    }));
    if !foreign.is_empty() {
        return Err(Obstacle::Collision(out.into(), foreign).into());
    }

    if !to_write.is_empty() || !moved.is_empty() {
        folder.stage(&to_write, pieces).inspect_err(|_| drop(fs::remove_dir_all(out.join(STAGING))))?;
        let intended = to_write.iter().map(|(file, _)| Listed {
            path: file.path.clone(),
            digest: file.blob.digest,
            stamp: String::new(),
        });
        Manifest::new(folder.old.files.iter().chain(&moved).cloned().chain(intended).collect()).write(out)?;
    }
    for listed in &stale {
        fs::remove_file(out.join(&listed.path)).with_context(|| format!("cannot remove {}", listed.path))?;
    }
    for (from, to) in set_aside.iter().zip(&moved) {
        folder.create(&to.path, |path| fs::rename(out.join(&from.path), path))?;
    }
    for listed in stale.iter().chain(&set_aside) {
        let folders = Path::new(&listed.path).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        folders.map(|folder| fs::remove_dir(out.join(folder))).find(Result::is_err);
    }
    kept.extend(folder.each(&to_write, |index, &(file, direct)| folder.place(index, file, direct))?);
    fs::remove_dir_all(out.join(STAGING)).ok();
    let manifest = Manifest::new(kept.into_iter().chain(moved).collect());
    if manifest != folder.old || !to_write.is_empty() { manifest.write(out) } else { Ok(()) }
}

impl Folder<'_> {
    /// Maps `items` on a few threads, since each costs a round trip on a network file system.
    fn each<T: Sync, U: Send>(&self, items: &[T], work: impl Fn(usize, &T) -> Result<U> + Sync) -> Result<Vec<U>> {
        let share = items.len().div_ceil(self.threads).max(1);
        std::thread::scope(|scope| {
            let (work, mut results) = (&work, Vec::with_capacity(items.len()));
            let spawn = |(part, items): (usize, _)| {
                scope.spawn(move || {
                    (part * share..).zip(items).map(|(index, item)| work(index, item)).collect::<Result<Vec<U>>>()
                })
            };
            for thread in items.chunks(share).enumerate().map(spawn).collect::<Vec<_>>() {
                results.extend(thread.join().expect("writing results does not panic")?);
            }
            Ok(results)
        })
    }

    /// The listed, unmodified files that the run no longer has. Modified ones are the user's from now on.
    fn stale(&self, files: &[ResultFile]) -> Result<Vec<Listed>> {
        let wanted: HashSet<&str> = files.iter().map(|file| file.path.as_str()).collect();
        let mut paths: Vec<_> =
            self.old.files.iter().map(|listed| listed.path.as_str()).filter(|path| !wanted.contains(path)).collect();
        paths.dedup();
        let inspected = self.each(&paths, |_, path| match self.out.join(path).symlink_metadata() {
            Ok(metadata) if metadata.is_file() => self.old.inspect(self.out, path, &metadata).map(Some),
            _ => Ok(None),
        });
        Ok(inspected?.into_iter().flatten().filter(|(_, ours)| *ours).map(|(listed, _)| listed).collect())
    }

    fn find(&self, file: &ResultFile, stale: &[Listed]) -> Result<Found> {
        // A result may turn from a file into a folder, or back.
        let in_the_way = |listed: &Listed| {
            Path::new(&listed.path).starts_with(&file.path) || Path::new(&file.path).starts_with(&listed.path)
        };
        Ok(match self.out.join(&file.path).symlink_metadata() {
            Ok(metadata) if metadata.is_file() => match self.old.inspect(self.out, &file.path, &metadata)? {
                (listed, ours) if listed.digest == file.blob.digest => Found::Same(ours.then_some(listed)),
                (_, true) => Found::Superseded,
                (_, false) => Found::Foreign,
            },
            Err(error) if error.kind() == ErrorKind::NotFound => Found::Nothing,
            Err(error) if error.kind() != ErrorKind::NotADirectory => {
                return Err(error).context(format!("cannot look at {}", file.path));
            }
            Ok(metadata) if metadata.is_symlink() => Found::Foreign,
            _ if stale.iter().any(in_the_way) => Found::Nothing,
            _ => Found::Foreign,
        })
    }

    fn staged(&self, index: usize) -> String {
        format!("{STAGING}/{index}")
    }

    /// Copies out of the store all that is not written directly, so that damage shows before anything changes.
    fn stage(&self, files: &[(&ResultFile, bool)], pieces: Pieces) -> Result<()> {
        fs::remove_dir_all(self.out.join(STAGING)).ok();
        let staged: Vec<_> = files.iter().enumerate().filter(|(_, (_, direct))| !direct).collect();
        let damaged = self.each(&staged, |_, (index, (ResultFile { path, blob }, _))| {
            let copy = self.create(&self.staged(*index), |path| File::create_new(path))?;
            let write = |bytes: &[u8]| {
                (&copy).write_all(bytes).with_context(|| format!("cannot write {path} in {}", self.out.display()))
            };
            if let Home::Inline(bytes) = &blob.home {
                return write(bytes).map(|()| None);
            }
            for number in 0..blob.size.div_ceil(PIECE) {
                let Some(bytes) = pieces(blob, number)? else { return Ok(Some(blob.digest)) };
                write(&bytes)?;
                if blob.size > PIECE {
                    write_behind(&copy);
                }
            }
            Ok(None)
        });
        let damaged: Vec<_> = damaged?.into_iter().flatten().collect();
        if damaged.is_empty() { Ok(()) } else { Err(Obstacle::Damaged(damaged).into()) }
    }

    fn place(&self, index: usize, file: &ResultFile, direct: bool) -> Result<Listed> {
        let metadata = self.create(&file.path, |path| match &file.blob.home {
            Home::Inline(bytes) if direct => {
                let mut new = File::create_new(path)?;
                new.write_all(bytes).inspect_err(|_| drop(fs::remove_file(path)))?;
                new.metadata()
            }
            _ => fs::rename(self.out.join(self.staged(index)), path).and_then(|()| path.symlink_metadata()),
        })?;
        Ok(Listed { path: file.path.clone(), digest: file.blob.digest, stamp: stamp(&metadata) })
    }

    /// Makes the file's folder if `make` finds it missing.
    fn create<T>(&self, path: &str, make: impl Fn(&Path) -> std::io::Result<T>) -> Result<T> {
        let path = self.out.join(path);
        let made = make(&path).or_else(|error| match path.parent() {
            Some(folder) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(folder).and_then(|()| make(&path))
            }
            _ => Err(error),
        });
        made.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Starts writing a large file to disk, and frees the cache of what has arrived there. Its next pieces then reuse that
/// memory, which is several times faster than fresh memory in a virtual machine and pushes no input out of the cache.
fn write_behind(_file: &File) {
    #[cfg(target_os = "linux")]
    // SAFETY: it is only advice, about a descriptor that is open.
    unsafe {
        libc::posix_fadvise(std::os::fd::AsRawFd::as_raw_fd(_file), 0, 0, libc::POSIX_FADV_DONTNEED);
    }
}
