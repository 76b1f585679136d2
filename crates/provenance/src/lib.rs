//! Where each result came from: the [`Lineage`] of a run, and its views and exports.

pub mod diff;
pub mod export;
mod graph;
mod lineage;
mod replay;
#[cfg(test)]
mod tests;
pub mod text;
pub mod tree;

pub use graph::{Fold, Graph, Group};
pub use lineage::{Lineage, Node, Operation, RawInput, ResultEntry, Setback, Step, Work, Worker};
pub use replay::Replay;
