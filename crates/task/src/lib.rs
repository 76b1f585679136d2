//! The contract between steps and the engine.
//!
//! A [`Step`] is its parameters and a `plan` that names [`Job`]s and publishes their results. A job is a pure
//! function of its fields, which are also its key. `docs/architecture.md` explains the rest.

mod blob;
mod catalogue;
mod context;
pub mod encoding;
mod error;
pub mod host;
mod input;
mod io;
mod job;
mod label;
mod later;
pub mod outline;
mod random;
pub mod text;
mod units;

pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use blob::{Blob, Digest, File, Home, INLINE_LIMIT, RawFile};
pub use bytes::Bytes;
pub use catalogue::{Area, Catalogue, Jobs, Operation, Planned, Step, StepKind};
pub use context::{Cohort, Cx, Publication};
pub use encoding::Unkeyed;
pub use error::{Blocked, Cause, Invalid, invalid, nearest, suggestion};
pub use input::{Input, Kind, List, Matches, Source};
pub use io::{Backend, BlobReader, BlobSink, BlobWriter, Io, Node, Shown};
pub use job::{Blocks, Job, Needs, Role, Series};
pub use label::{Exclusion, Label, Labels, Membership};
pub use later::{Later, NodeId};
pub use random::{Random, Stream};
pub use units::{Memory, Seconds};
