//! The engine's side of [`Cx`](crate::Cx). Steps do not use this module.

use std::rc::Rc;

use anyhow::{Error, Result};
use futures::future::LocalBoxFuture;

use crate::encoding::Encoded;
use crate::{Blob, Blocked, Digest, Input, Kind, Label, Labels, Later, Matches, Membership};
use crate::{Needs, NodeId, Publication, Source};

/// Whose work something is, within a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub labels: Labels,
    /// Such as `model fade`.
    pub part: Option<Rc<str>>,
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.part {
            Some(part) if self.labels != Labels::default() => write!(f, "{} {part}", self.labels),
            Some(part) => f.write_str(part),
            None => self.labels.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Draws {
    pub count: u64,
    pub block: u64,
}

/// Takes the encoded result, which for a series is its list of pages. An error means that it does not decode.
pub type Deliver = Box<dyn FnOnce(Result<&[u8], Blocked>, NodeId) -> Result<()>>;

/// A task or series whose inputs all exist.
pub struct Order {
    pub op: &'static str,
    pub scope: Scope,
    pub identity: Digest,
    pub job: Encoded,
    pub needs: Needs,
    pub draws: Option<Draws>,
    pub inputs: Vec<NodeId>,
    pub deliver: Deliver,
}

/// One step of one plan.
pub trait Host {
    fn seed(&self) -> u64;
    fn analysis(&self) -> &'static str;
    fn membership(&self) -> Rc<Membership>;
    /// A task, or a series of this many draws, now waits for its inputs. `order` or `withdraw` follows.
    fn announce(&self, op: &'static str, draws: Option<u64>);
    fn order(&self, order: Order);
    fn withdraw(&self, op: &'static str, draws: Option<u64>, why: Blocked);
    fn find<'a>(&'a self, input: &'a Input, kind: Kind, prefer: Option<&'a str>)
    -> LocalBoxFuture<'a, Result<Matches>>;
    fn names_a_file(&self, pattern: &str) -> bool;
    fn publish(&self, scope: &Scope, publication: Publication);
    fn set_main(&self, name: &str);
    /// A subject was planned, or could not be.
    fn enrol(&self, subject: &Label, outcome: Result<(), Blocked>);
    fn leave_out(&self, subject: &Label, reason: &str);
    fn warn(&self, scope: &Scope, message: String);
    /// Records the error, unless it is a [`Blocked`] and so already recorded.
    fn fail(&self, scope: &Scope, error: Error) -> Blocked;
    /// The plan cannot go on without a value that `cohortex plan` does not have.
    fn parked(&self, on: &str);
    /// The plan has looked at these nodes' results.
    fn steered(&self, by: &[NodeId]);
}

/// Where a [`Source`] comes from.
pub trait Origin {
    fn blob(&self) -> Later<Blob>;
    fn beside(&self, source: &Source, name: &str) -> Option<Source>;
    fn contents(&self, source: &Source) -> Result<Vec<Source>>;
    fn is_result(&self) -> bool;
    /// As [`Publication::is_folder`].
    fn is_made_folder(&self) -> Option<Later<bool>> {
        None
    }
}
