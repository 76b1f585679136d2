//! The mathematics that areas share.

pub mod cluster;
pub mod correlation;
pub mod descriptive;
pub mod distributions;
pub mod elementary;
pub mod filter;
pub mod lanes;
pub mod linkage;
pub mod optimise;
pub mod permutation;
pub mod special;
pub mod ttest;

pub use cohortex_linalg as linalg;
