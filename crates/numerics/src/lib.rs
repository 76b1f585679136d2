//! The mathematics that areas share.

pub mod cluster;
pub mod distributions;
pub mod elementary;
pub mod lanes;
pub mod permutation;
pub mod special;

pub use cohortex_linalg as linalg;
