//! What a run was made of. It is kept in the store, and so must stay readable by every later release.

use anyhow::{Context, Result, ensure};
use cohortex_task::{Blob, Digest, Labels, NodeId, encoding};
use serde::{Deserialize, Serialize};

use crate::task::Key;

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// Of Cohortex.
    pub version: String,
    pub study: String,
    /// The study file's path and text.
    pub path: String,
    pub text: String,
    pub seed: u64,
    pub data: String,
    pub steps: Vec<StepRecord>,
    /// Each operation and the digest of its code.
    pub operations: Vec<(String, Digest)>,
    /// A [`NodeId`] is an index here. A node comes after its inputs.
    pub nodes: Vec<Node>,
    pub inputs: Vec<RawInput>,
    /// Sorted by path.
    pub files: Vec<ResultFile>,
}

#[derive(Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub analysis: String,
    /// A JSON object, with the defaults filled in.
    pub parameters: String,
    /// Whether all of it ran.
    pub whole: bool,
}

/// A task, or a series of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    /// Past the last step for the report.
    pub step: u32,
    pub op: u32,
    pub labels: Labels,
    /// Such as `model fade`.
    pub part: Option<String>,
    pub key: Key,
    /// A series' number of draws, and of draws in a block.
    pub draws: Option<(u64, u64)>,
    pub inputs: Vec<NodeId>,
}

impl Node {
    /// The keys of its tasks.
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let (count, block) = self.draws.unwrap_or((1, 1));
        let firsts = (0..count).step_by(block as usize);
        firsts.map(
            move |first| {
                if self.draws.is_some() { self.key.with_draws(first..count.min(first + block)) } else { self.key }
            },
        )
    }
}

/// A user's file that the run read.
#[derive(Serialize, Deserialize)]
pub struct RawInput {
    /// The node that digested it.
    pub node: NodeId,
    /// As the study names it, under `data`.
    pub path: String,
    pub size: u64,
    pub digest: Digest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResultFile {
    /// Within the results folder.
    pub path: String,
    pub blob: Blob,
    /// The nodes that made it.
    pub origins: Vec<NodeId>,
}

impl Record {
    pub(crate) fn new() -> Self {
        Self { format: FORMAT, version: env!("CARGO_PKG_VERSION").into(), ..Self::default() }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let record: Self = encoding::decode(bytes).context("the run's record cannot be read")?;
        ensure!(record.format <= FORMAT, "a newer Cohortex recorded this run; upgrade");
        Ok(record)
    }
}
