//! Units of work.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Blob, Io};

/// What a task needs of a worker. None of it is in the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub cores: u32,
    /// Bytes at the peak; an estimate will do.
    pub memory: u64,
    pub gpus: u32,
    /// The longest that the task may take, if the user said so.
    pub seconds: Option<u64>,
    /// Further attempts after a failure of its own.
    pub retries: u32,
}

impl Default for Needs {
    fn default() -> Self {
        Self { cores: 1, memory: 0, gpus: 0, seconds: None, retries: 0 }
    }
}

impl Needs {
    pub fn memory(bytes: u64) -> Self {
        Self { memory: bytes, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// Keyed by its area's code.
    Analysis,
    /// The user's program, whose fields say what code runs: upgrading Cohortex does not rerun it.
    Program,
    /// Work of the engine's own, such as digesting an input, which the task counts leave out.
    Chore,
    /// A chore that looks at a worker's machine, and so runs again in every run.
    Probe,
}

/// A pure function of its fields. Its key is `OP`, its area's code and those fields, so keep out of them whatever
/// the result does not depend on, and use no `HashMap`, whose order varies.
pub trait Job: Serialize + DeserializeOwned + 'static {
    /// Such as `eeg.decode.features`.
    const OP: &str;
    const ROLE: Role = Role::Analysis;
    /// Small: numbers, shapes and blobs.
    type Out: Serialize + DeserializeOwned + 'static;

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn run(&self, io: &Io) -> Result<Self::Out>;
}

/// A job over numbered draws, run in blocks. A draw's result must not depend on its block.
pub trait Series: Serialize + DeserializeOwned + 'static {
    const OP: &str;
    const ROLE: Role = Role::Analysis;
    type Out: Serialize + DeserializeOwned + 'static;

    /// Draws per task, from the data's shape alone. Aim for about a second of work at most.
    fn block(&self) -> u64;

    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Draws count from 0.
    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Self::Out>;
}

/// The results of a series' blocks, in order.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Blocks<T> {
    /// Each holds encoded results end to end.
    pages: Vec<Blob>,
    #[serde(skip)]
    kind: PhantomData<T>,
}

impl<T> Clone for Blocks<T> {
    fn clone(&self) -> Self {
        Self { pages: self.pages.clone(), kind: PhantomData }
    }
}

impl<T: DeserializeOwned> Blocks<T> {
    /// Visits the blocks with few of them in memory.
    pub fn for_each(&self, io: &Io, mut visit: impl FnMut(T) -> Result<()>) -> Result<()> {
        for page in &self.pages {
            let bytes = io.read(page)?;
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                visit(rmp_serde::from_read(&mut rest)?)?;
            }
        }
        Ok(())
    }

    pub fn read(&self, io: &Io) -> Result<Vec<T>> {
        let mut blocks = Vec::new();
        self.for_each(io, |block| {
            blocks.push(block);
            Ok(())
        })?;
        Ok(blocks)
    }
}
