//! Tables, row expressions, arrays, images and recordings.

pub mod array;
pub mod binary;
pub mod eeg;
pub mod expr;
pub mod grid;
pub mod mat;
pub mod nifti;
pub mod npy;
pub mod table;
pub mod text;
