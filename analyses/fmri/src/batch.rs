//! Small symmetric systems, one in each lane. A matrix is its lower triangle, row by row.

use std::ops::{Div, Mul, Sub};

use cohortex_numerics::lanes::Lanes;

pub const WIDTH: usize = 16;

/// A number for each of `WIDTH` voxels.
pub type Batch = Lanes<f64, WIDTH>;

pub type Singles = Lanes<f32, WIDTH>;

pub const ZERO: Batch = Lanes([0.0; WIDTH]);
pub const ONE: Batch = Lanes([1.0; WIDTH]);
pub const INFINITE: Batch = Lanes([f64::INFINITY; WIDTH]);

/// A batch in either precision.
pub trait Numbers: Copy + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    const ZERO: Self;
    const ONE: Self;
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn sqrt(self) -> Self;
}

macro_rules! numbers {
    ($($batch:ty),*) => {$(
        impl Numbers for $batch {
            const ZERO: Self = Lanes([0.0; WIDTH]);
            const ONE: Self = Lanes([1.0; WIDTH]);

            #[inline(always)]
            fn mul_add(self, factor: Self, term: Self) -> Self {
                <$batch>::mul_add(self, factor, term)
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                <$batch>::sqrt(self)
            }
        }
    )*};
}

numbers!(Batch, Singles);

#[inline(always)]
pub fn single(values: Batch) -> Singles {
    values.map(|value| value as f32)
}

/// The length of a triangle, and so where its next row starts.
#[inline(always)]
pub const fn triangle(size: usize) -> usize {
    size * (size + 1) / 2
}

#[inline(always)]
pub fn dot<N: Numbers>(a: &[N], b: &[N]) -> N {
    let mut sum = N::ZERO;
    for (a, b) in a.iter().zip(b) {
        sum = a.mul_add(*b, sum);
    }
    sum
}

/// The sum of `values` with weights that all lanes share.
#[inline(always)]
pub fn weighted(weights: &[f64], values: &[Batch]) -> Batch {
    let mut sum = ZERO;
    for (&weight, value) in weights.iter().zip(values) {
        sum = Batch::splat(weight).mul_add(*value, sum);
    }
    sum
}

/// Replaces a matrix by its Cholesky factor L, with the diagonal inverted. NaN in lanes that are not positive.
#[inline(always)]
pub fn factor<N: Numbers>(matrix: &mut [N], size: usize) {
    for row in 0..size {
        let (above, rest) = matrix.split_at_mut(triangle(row));
        let (own, diagonal) = rest.split_at_mut(row);
        whiten(above, own);
        diagonal[0] = N::ONE / (diagonal[0] - dot(own, own)).sqrt();
    }
}

/// `side = L⁻¹·side`.
#[inline(always)]
pub fn whiten<N: Numbers>(factor: &[N], side: &mut [N]) {
    for row in 0..side.len() {
        let entries = &factor[triangle(row)..][..=row];
        side[row] = (side[row] - dot(&entries[..row], &side[..row])) * entries[row];
    }
}

/// `side = L⁻ᵀ·side`, which after [`whiten`] solves the system.
#[inline(always)]
pub fn unwhiten(factor: &[Batch], side: &mut [Batch]) {
    for row in (0..side.len()).rev() {
        let entries = &factor[triangle(row)..][..=row];
        let solved = side[row] * entries[row];
        side[row] = solved;
        for earlier in 0..row {
            side[earlier] -= entries[earlier] * solved;
        }
    }
}
