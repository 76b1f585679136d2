//! Tasks as they pass between a plan and whatever runs them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use cohortex_proto::Content;
use cohortex_provenance::Work;
pub use cohortex_task::text::{size_text, time_text};
use cohortex_task::{Digest, Needs, NodeId};
use serde::{Deserialize, Serialize};

pub type RunId = i64;

/// 160 bits of a node's digest, then the first draw and the number of draws. A series' blocks so lie together in
/// the database's index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(pub Digest);

impl Key {
    pub fn new(op: &str, code: Digest, identity: Digest) -> Self {
        Self(Digest::of_fields(&[op.as_bytes(), &code.0, &identity.0])).with_draws(0..0)
    }

    pub fn with_draws(mut self, draws: Range<u64>) -> Self {
        self.0.0[20..28].copy_from_slice(&draws.start.to_be_bytes());
        self.0.0[28..].copy_from_slice(&((draws.end - draws.start) as u32).to_be_bytes());
        self
    }

    pub fn draws(&self) -> Range<u64> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let first = number(&self.0.0[20..28]);
        first..first + number(&self.0.0[28..])
    }

    /// The key of the whole series that this is a block of.
    pub fn node(self) -> Self {
        self.with_draws(0..0)
    }

    /// No block of the node has a greater key.
    pub fn last_of_node(mut self) -> Self {
        self.0.0[20..].fill(0xff);
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} {:?}", self.0, self.draws())
    }
}

/// Tasks of one kind are expected to take about equally long.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub step: String,
    pub op: String,
}

/// What the blocks of a series share.
#[derive(Debug)]
pub struct Spec {
    pub kind: Arc<Kind>,
    /// Such as `sub-01 model fade`.
    pub about: String,
    pub job: Content,
    pub needs: Needs,
    /// Its largest stored input. Workers that hold it are preferred.
    pub affinity: Option<Digest>,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub node: NodeId,
    pub key: Key,
    pub spec: Arc<Spec>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub node: NodeId,
    pub key: Key,
    pub verdict: Verdict,
}

/// A task's result, and the attempt that gave it.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// An encoded `Product`.
    pub product: Bytes,
    pub run: RunId,
    pub worker: i64,
    pub started: f64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory: u64,
}

impl Commit {
    pub fn work(&self) -> Work {
        let Self { run, worker, started, seconds, cpu_seconds, peak_memory, .. } = *self;
        let cpu_microseconds = (cpu_seconds * 1e6) as u64;
        Work { tasks: 1, run, started, ended: started + seconds, cpu_microseconds, peak_memory, workers: vec![worker] }
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    /// With the seconds that it took if it ran for this plan.
    Done(Commit, Option<f64>),
    Failed(String),
    /// It was not committed, and nothing is being run.
    Absent,
    /// What it was planned from no longer holds, so the study must be planned again.
    Stale(Staleness),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Staleness {
    Damaged(Digest),
    /// A raw file's location.
    Changed(String),
}

/// The most that one worker offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub cores: u32,
    pub memory: u64,
    pub gpus: u32,
    pub seconds: Option<u64>,
}

impl Shape {
    pub fn fits(&self, needs: &Needs) -> bool {
        let in_time = needs.seconds.zip(self.seconds).is_none_or(|(needed, offered)| needed <= offered);
        needs.cores <= self.cores && needs.memory <= self.memory && needs.gpus <= self.gpus && in_time
    }
}

impl From<Needs> for Shape {
    fn from(Needs { cores, memory, gpus, seconds, .. }: Needs) -> Self {
        Self { cores, memory, gpus, seconds }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} core{}", self.cores, if self.cores == 1 { "" } else { "s" })?;
        if self.memory > 0 {
            write!(f, ", {} of memory", size_text(self.memory))?;
        }
        if self.gpus > 0 {
            write!(f, ", {} GPU{}", self.gpus, if self.gpus == 1 { "" } else { "s" })?;
        }
        self.seconds.map_or(Ok(()), |seconds| write!(f, ", {}", time_text(seconds as f64)))
    }
}
