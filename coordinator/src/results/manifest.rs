//! The list of the files that Cohortex put in a results folder, which alone it may replace or delete.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cohortex_store::stamp;
use cohortex_task::Digest;
use serde::{Deserialize, Serialize};

use super::is_plain_name;

pub const MANIFEST: &str = ".cohortex-manifest.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub path: String,
    pub digest: Digest,
    /// Spares reading a file that nobody has touched. Empty while the file is still to be written.
    pub stamp: String,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Sorted by path. While results are being replaced, a path has both its old and its new entry.
    pub files: Vec<Listed>,
}

impl Manifest {
    pub fn new(mut files: Vec<Listed>) -> Self {
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Self { files }
    }

    pub fn read(out: &Path) -> Result<Self> {
        let path = out.join(MANIFEST);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; delete it, or choose another results folder", path.display());
        let manifest: Self = serde_json::from_slice(&bytes).with_context(damaged)?;
        ensure!(manifest.files.iter().all(|file| file.path.split('/').all(is_plain_name)), damaged());
        Ok(Self::new(manifest.files))
    }

    pub(super) fn write(&self, out: &Path) -> Result<()> {
        crate::state::replace_file(&out.join(MANIFEST), &serde_json::to_vec(self)?, 0o666)
    }

    pub fn entries(&self, path: &str) -> &[Listed] {
        let rest = &self.files[self.files.partition_point(|file| file.path.as_str() < path)..];
        &rest[..rest.iter().take_while(|file| file.path == path).count()]
    }

    /// The file's digest, and whether it is as Cohortex left it.
    pub(super) fn inspect(&self, out: &Path, path: &str, metadata: &Metadata) -> Result<(Listed, bool)> {
        let (entries, stamp) = (self.entries(path), stamp(metadata));
        if let Some(entry) = entries.iter().find(|entry| entry.stamp == stamp) {
            return Ok((entry.clone(), true));
        }
        let read = || std::io::Result::Ok(blake3::Hasher::new().update_reader(File::open(out.join(path))?)?.finalize());
        let digest = read().with_context(|| format!("cannot read {}", out.join(path).display()))?.into();
        // A crash can leave a new file empty, and an empty file holds nothing of the user's.
        let ours = entries.iter().any(|entry| entry.digest == digest || metadata.len() == 0);
        Ok((Listed { path: path.into(), digest, stamp }, ours))
    }
}
