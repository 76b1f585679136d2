//! Tables, row expressions, arrays, images and recordings.

pub mod array;
pub mod binary;
#[cfg(test)]
mod damage;
pub mod eeg;
pub mod expr;
pub mod gifti;
pub mod grid;
pub mod mat;
pub mod nifti;
pub mod npy;
pub mod table;
pub mod text;
