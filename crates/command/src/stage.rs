//! Puts a task's inputs where its program can open them. The user's files stay in place; the rest are private
//! copies, so no program can harm the store.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cohortex_task::{Blob, Io, Result};

use crate::desk::scratch_error;
use crate::job::{Content, Entry};

pub struct Stage<'a> {
    io: &'a Io<'a>,
    folder: &'a Path,
    /// A container sees only what is bound, so there every raw file gets a link to its final target.
    contained: bool,
    names: HashSet<Rc<str>>,
    namesakes: usize,
    /// What those links point to.
    pub targets: Vec<PathBuf>,
}

impl<'a> Stage<'a> {
    pub fn new(io: &'a Io<'a>, folder: &'a Path, contained: bool) -> Self {
        Self { io, folder, contained, names: HashSet::new(), namesakes: 0, targets: Vec::new() }
    }

    /// An absolute path with the entry's name. `touched` is set before anything is written.
    pub fn place(&mut self, entry: &Entry, touched: &mut bool) -> Result<PathBuf> {
        if !self.contained
            && let Some(path) = self.in_place(entry)?
        {
            return Ok(path);
        }
        *touched = true;
        let mut path = self.folder.to_owned();
        if !self.names.insert(entry.0.clone()) {
            self.namesakes += 1;
            path.push(format!(".{}", self.namesakes));
            make_folder(&path)?;
        }
        path.push(&*entry.0);
        self.write(&path, &entry.1)?;
        Ok(path)
    }

    /// Where the user's file or whole folder lies, if on this machine and under this name.
    pub fn in_place(&self, Entry(name, content): &Entry) -> Result<Option<PathBuf>> {
        let path = match content {
            Content::File(blob) => self.io.node().path_of(blob)?,
            Content::Packed(_) | Content::Gathered(_) => None,
            Content::Folder(files) => {
                let mut roots = HashSet::new();
                for file in files.iter() {
                    let depth = file.0.split('/').count();
                    roots.insert(self.in_place(file)?.and_then(|path| path.ancestors().nth(depth).map(Path::to_owned)));
                }
                if roots.len() == 1 { roots.into_iter().next().flatten() } else { None }
            }
        };
        Ok(path.filter(|path| path.ends_with(&**name)))
    }

    fn write(&mut self, path: &Path, content: &Content) -> Result<()> {
        match content {
            Content::File(blob) => self.write_file(path, blob),
            Content::Packed(manifest) => {
                let files: Vec<(String, Blob)> = self.io.get(manifest)?;
                let entries = files.into_iter().map(|(name, blob)| Entry(name.into(), Content::File(blob)));
                self.write_folder(path, &entries.collect::<Vec<_>>())
            }
            Content::Folder(entries) | Content::Gathered(entries) => self.write_folder(path, entries),
        }
    }

    fn write_folder(&mut self, folder: &Path, entries: &[Entry]) -> Result<()> {
        let mut made = folder.to_owned();
        make_folder(&made)?;
        for Entry(name, content) in entries {
            let path = folder.join(&**name);
            if let Some(parent) = path.parent().filter(|parent| *parent != made) {
                make_folder(parent)?;
                made = parent.to_owned();
            }
            self.write(&path, content)?;
        }
        Ok(())
    }

    fn write_file(&mut self, path: &Path, blob: &Blob) -> Result<()> {
        let failed = |error: io::Error| scratch_error(error, path);
        if let Some(mut target) = self.io.node().path_of(blob)? {
            if self.contained {
                target = target.canonicalize()?;
                self.targets.push(target.clone());
            }
            return symlink(target, path).map_err(failed);
        }
        // A blob has no mode, and may be the program.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o700).open(path).map_err(failed)?;
        let mut reader = self.io.reader(blob);
        loop {
            let piece = reader.fill_buf()?;
            let size = piece.len();
            if size == 0 {
                return Ok(());
            }
            file.write_all(piece).map_err(failed)?;
            reader.consume(size);
        }
    }
}

fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|error| scratch_error(error, path))
}
