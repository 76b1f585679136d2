//! The mathematics that areas share.

pub mod elementary;
pub mod lanes;
pub mod permutation;

pub use cohortex_linalg as linalg;
