//! What `fetch` and `gc` need of a run; its lineage is one of its files. It is kept in the store, and so must stay
//! readable by every later release.

use anyhow::{Context, Result, ensure};
use cohortex_task::{Blob, encoding};
use serde::{Deserialize, Serialize};

use crate::task::Key;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    /// The steps of which something did not run.
    pub unfinished: Vec<String>,
    /// Of its tasks and series.
    pub keys: Vec<Key>,
    /// Sorted by path.
    pub files: Vec<ResultFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResultFile {
    /// Within the results folder.
    pub path: String,
    pub blob: Blob,
}

impl Record {
    pub(crate) fn new(unfinished: Vec<String>, keys: Vec<Key>, files: Vec<ResultFile>) -> Self {
        Self { format: FORMAT, unfinished, keys, files }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let record: Self = encoding::decode(bytes).context("the run's record cannot be read")?;
        ensure!(record.format <= FORMAT, "a newer Cohortex recorded this run; upgrade");
        Ok(record)
    }

    pub fn file(&self, path: &str) -> Option<&Blob> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|place| &self.files[place].blob)
    }

    pub(crate) fn add(&mut self, path: &str, blob: Blob) {
        let place = self.files.partition_point(|file| file.path.as_str() < path);
        self.files.insert(place, ResultFile { path: path.into(), blob });
    }
}
