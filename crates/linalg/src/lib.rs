//! Concrete functions over faer, in a crate apart because they compile slowly.
//!
//! Matrices are row-major and everything runs on the calling thread. Products, Cholesky factors and symmetric
//! eigenproblems take `f32` or `f64`; the other factorisations take `f64`. Shapes that do not fit panic.

mod factor;
mod kernel;
mod matrix;
mod product;

pub use factor::{Cholesky, Eigen, Lu, NoConvergence, Qr, Svd};
pub use kernel::Real;
pub use matrix::{Matrix, View, ViewMut};
pub use product::{add_gram, add_product, gram, product, set_product};

#[cfg(test)]
mod tests;
