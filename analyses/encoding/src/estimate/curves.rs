//! Every penalty for the price of about three.
//!
//! A ridge fit scales each eigenvector's coefficient by a gain, 1/(eigenvalue + penalty). Over a short span of
//! eigenvalues the gains of all penalties are mixtures of two or three curves, so only those meet the large matrix.

use std::ops::Range;

use cohortex_numerics::linalg::{Matrix, Svd, View, ViewMut, product, set_product};
use cohortex_numerics::vectorised;
use serde::{Deserialize, Serialize};

use crate::dense::{Stored, indices, side_by_side, take, take_columns};

/// Up to this many eigenvalues the curves are exact to single precision; the time is small either way.
const FEW: usize = 512;
/// The largest relative error of a gain. Errors alternate in sign, and move a fold's error by about 1e-5.
const TOLERANCE: f64 = 1e-3;

#[derive(Serialize, Deserialize)]
pub struct Curves {
    /// Each span's first eigenvalue and its curves, one per row.
    spans: Vec<(usize, Stored)>,
    /// Setting by curve; none if the curves are the gains.
    mix: Option<Stored>,
}

/// Buffers for [`Curves::apply`].
#[derive(Default)]
pub struct Scratch {
    scaled: Vec<f32>,
    partial: Vec<f32>,
    mixed: Vec<f32>,
}

impl Curves {
    /// Any gains, setting by eigenvalue.
    pub fn exact(gains: &Matrix) -> Self {
        let used = (0..gains.columns()).rfind(|&column| gains.column(column).any(|gain| gain != 0.0));
        Self {
            spans: vec![(0, Stored::of(&take_columns(gains, &indices(0..used.map_or(1, |last| last + 1)))))],
            mix: None,
        }
    }

    /// Gains that are positive and rise smoothly along each row. The first row must change the most.
    pub fn compressed(gains: &Matrix) -> Self {
        let tolerance = if gains.columns() <= FEW { 1e-6 } else { TOLERANCE };
        let tried = [4, 8, 12, 16, 24].into_iter().filter_map(|count| Self::in_spans(gains, count, tolerance));
        let all = std::iter::once(Self::exact(gains)).chain(tried);
        all.min_by_key(Self::cost).expect("the exact curves are there")
    }

    fn in_spans(gains: &Matrix, count: usize, tolerance: f64) -> Option<Self> {
        let logs: Vec<f64> = gains.row(0).iter().map(|gain| gain.ln()).collect();
        let width = (logs[logs.len() - 1] - logs[0]) / count as f64 + 1e-9;
        let (mut spans, mut mixes, mut start) = (Vec::new(), Vec::new(), 0);
        for span in logs.chunk_by(|a, b| ((a - logs[0]) / width) as usize == ((b - logs[0]) / width) as usize) {
            let (mix, curves) = factorised(gains, start..start + span.len(), tolerance)?;
            spans.push((start, Stored::of(&curves)));
            mixes.push(mix);
            start += span.len();
        }
        Some(Self { spans, mix: Some(Stored::of(&side_by_side(&mixes))) })
    }

    /// Per output. Writing and mixing a partial result runs at about half the speed of the products.
    fn cost(&self) -> usize {
        let mixing = self.mix.as_ref().map_or(0, |mix| 2 * (mix.rows() + 4) * mix.columns());
        mixing + self.spans.iter().map(|(_, curves)| curves.values().len()).sum::<usize>()
    }

    /// `coefficients · diag(gains) · synthesis` for each setting in turn. Each row of `coefficients` has a value for
    /// every row of `synthesis`.
    pub fn apply<'a>(&self, coefficients: &[f32], synthesis: View<f32>, scratch: &'a mut Scratch) -> &'a mut [f32] {
        let (rank, width) = (synthesis.rows(), synthesis.columns());
        let rows = coefficients.len() / rank;
        let total: usize = self.spans.iter().map(|(_, curves)| curves.rows()).sum();
        let mut rest = sized(&mut scratch.partial, total * rows * width);
        for &(start, ref curves) in &self.spans {
            let (length, height) = (curves.columns(), curves.rows() * rows);
            let scaled = sized(&mut scratch.scaled, height * length);
            scale(scaled, curves, coefficients, rank, start);
            let out;
            (out, rest) = rest.split_at_mut(height * width);
            let part = synthesis.block(start..start + length, 0..width);
            set_product(ViewMut::new(out, height, width), View::new(scaled, height, length), part);
        }
        let partial = &mut scratch.partial[..total * rows * width];
        let Some(mix) = &self.mix else { return partial };
        let mixed = sized(&mut scratch.mixed, mix.rows() * rows * width);
        set_product(ViewMut::new(mixed, mix.rows(), rows * width), &mix.0, View::new(partial, total, rows * width));
        mixed
    }
}

/// The start of a buffer that never shrinks, so that it is not cleared again.
pub fn sized(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    buffer.resize(buffer.len().max(length), 0.0);
    &mut buffer[..length]
}

fn scale(out: &mut [f32], curves: &Matrix<f32>, coefficients: &[f32], rank: usize, start: usize) {
    vectorised!({
        let mut out = out.chunks_exact_mut(curves.columns());
        for curve in curves.values().chunks_exact(curves.columns()) {
            for (row, out) in coefficients.chunks_exact(rank).zip(&mut out) {
                out.iter_mut().zip(curve).zip(&row[start..]).for_each(|((out, gain), value)| *out = gain * value);
            }
        }
    });
}

/// A mix and the fewest curves that give the span's gains. The first curve is constant, so that the nearly constant
/// gains of large penalties, which null voxels choose among, err the least.
fn factorised(gains: &Matrix, span: Range<usize>, tolerance: f64) -> Option<(Matrix, Matrix)> {
    let gains = take(gains, &indices(0..gains.rows()), &indices(span));
    let (settings, length) = (gains.rows(), gains.columns());
    let means: Vec<f64> = (0..settings).map(|row| gains.row(row).iter().sum::<f64>() / length as f64).collect();
    let svd = Svd::new(Matrix::from_fn(settings, length, |row, at| gains[(row, at)] / means[row] - 1.0).view()).ok()?;
    (0..=svd.values.len()).find_map(|rank| {
        let weight = |row: usize, k: usize| if k == 0 { 1.0 } else { svd.left[(k - 1, row)] * svd.values[k - 1] };
        let mix = Matrix::from_fn(settings, rank + 1, |row, k| means[row] * weight(row, k));
        let curves = Matrix::from_fn(rank + 1, length, |k, at| if k == 0 { 1.0 } else { svd.right[(k - 1, at)] });
        let rebuilt = product(&mix, &curves);
        let is_close = rebuilt.values().iter().zip(gains.values()).all(|(a, b)| (a / b - 1.0).abs() <= tolerance);
        is_close.then_some((mix, curves))
    })
}
