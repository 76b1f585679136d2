//! Tables, row expressions, arrays, images and recordings.

pub mod binary;
pub mod npy;
