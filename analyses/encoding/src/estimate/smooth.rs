//! The smooth prior, as plain ridge on a changed design.
//!
//! Cosines along each axis are the eigenvectors of the precision DᵀD + 0.01 I, so whitening it costs a short
//! transform per axis.

use std::f64::consts::PI;

use cohortex_numerics::linalg::{Matrix, View, ViewMut, set_product};
use serde::{Deserialize, Serialize};

use crate::design::Design;

const FLOOR: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Smooth {
    Delays,
    /// The features' shape, last axis fastest.
    Grid(Vec<usize>),
}

impl Smooth {
    /// The design on which ridge has this prior.
    pub fn whiten(&self, design: &Design) -> Design {
        let (mut values, lags) = match self {
            Self::Delays => (design.delayed(), vec![0]),
            Self::Grid(_) => (design.values.clone(), design.lags.clone()),
        };
        self.apply_root(&mut values, design);
        Design { values, lags, runs: design.runs.clone(), training: design.training }
    }

    /// Multiplies each row by the root of the prior's covariance. This also turns the weights of the whitened design
    /// into those of `design`.
    pub fn apply_root(&self, rows: &mut Matrix<f32>, design: &Design) {
        let (axes, inner) = match self {
            Self::Delays => (vec![design.lags.len()], design.features()),
            Self::Grid(shape) => (shape.clone(), 1),
        };
        let mut eigenvalues = vec![FLOOR];
        for &length in &axes {
            let along = move |k: usize| 2.0 - 2.0 * (PI * k as f64 / length as f64).cos();
            eigenvalues = eigenvalues.iter().flat_map(|sum| (0..length).map(move |k| sum + along(k))).collect();
        }
        let factors: Vec<_> = eigenvalues.iter().map(|value| value.sqrt().recip() as f32).collect();
        transform(rows.values_mut(), &axes, inner, false);
        for (values, factor) in rows.values_mut().chunks_mut(inner).zip(factors.iter().cycle()) {
            values.iter_mut().for_each(|value| *value *= factor);
        }
        transform(rows.values_mut(), &axes, inner, true);
    }
}

/// The orthonormal cosine transform along each axis of arrays that lie end to end.
fn transform(values: &mut [f32], axes: &[usize], inner: usize, is_inverse: bool) {
    for (axis, &length) in axes.iter().enumerate() {
        let cosine = |k: usize, at: usize| {
            let size = (if k == 0 { 1.0 } else { 2.0 } / length as f64).sqrt();
            (size * (PI * k as f64 * (at as f64 + 0.5) / length as f64).cos()) as f32
        };
        let basis = Matrix::from_fn(length, length, |a, b| if is_inverse { cosine(b, a) } else { cosine(a, b) });
        let (stride, old) = (inner * axes[axis + 1..].iter().product::<usize>(), values.to_vec());
        if stride == 1 {
            let lines = old.len() / length;
            set_product(ViewMut::new(values, lines, length), View::new(&old, lines, length), basis.t());
            continue;
        }
        for (new, old) in values.chunks_mut(length * stride).zip(old.chunks(length * stride)) {
            set_product(ViewMut::new(new, length, stride), &basis, View::new(old, length, stride));
        }
    }
}
