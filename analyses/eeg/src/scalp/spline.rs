//! Spherical splines (Perrin et al. 1989), with MNE's order, terms and smoothing.

use std::f64::consts::PI;

use cohortex_numerics::linalg::{Matrix, Svd, product};
use cohortex_task::Result;

use super::{Point, dot};

const STIFFNESS: i32 = 4;
const TERMS: u32 = 50;
const SMOOTHING: f64 = 1e-5;

fn green(cosine: f64) -> f64 {
    let (mut before, mut legendre, mut sum) = (1.0, cosine, 0.0);
    for n in (1..=TERMS).map(f64::from) {
        sum += (2.0 * n + 1.0) / (n * (n + 1.0)).powi(STIFFNESS) * legendre;
        (before, legendre) = (legendre, ((2.0 * n + 1.0) * cosine * legendre - n * before) / (n + 1.0));
    }
    sum / (4.0 * PI)
}

/// The matrix that takes potentials at `known` to those at `wanted`.
pub fn interpolation(known: &[Point], wanted: &[Point]) -> Result<Matrix> {
    let count = known.len();
    // The last row and column are those of the constant.
    let system = Matrix::from_fn(count + 1, count + 1, |row, column| match (known.get(row), known.get(column)) {
        (Some(&a), Some(&b)) => green(dot(a, b)) + if row == column { SMOOTHING } else { 0.0 },
        (None, None) => 0.0,
        _ => 1.0,
    });
    let basis = Matrix::from_fn(wanted.len(), count + 1, |row, column| {
        known.get(column).map_or(1.0, |&b| green(dot(wanted[row], b)))
    });
    let inverse = Svd::new(system.view())?.pseudo_inverse(1e-15);
    Ok(product(&basis, inverse.view().block(0..count + 1, 0..count)))
}
