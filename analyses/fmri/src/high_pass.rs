//! Filters that take slow drifts out of a series and keep its mean.

use std::ops::Range;

use cohortex_numerics::linalg::{Matrix, Real, View, ViewMut, add_product, product};
use cohortex_task::Result;
use cohortex_toolkit::{Metadata, cosines};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::linear::subtract;

/// The sidecar's list of the filters that a series has been through.
pub const SIDECAR_KEY: &str = "HighPassFilters";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HighPassFilter {
    /// Regresses out the cosines below the cutoff.
    #[default]
    Cosine,
    /// Subtracts a line fitted around each volume with Gaussian weights, as FSL does.
    RunningLine,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct HighPass {
    pub filter: HighPassFilter,
    /// In Hz.
    pub cutoff: f64,
}

impl HighPass {
    pub fn already_applied(metadata: &Metadata) -> Result<Vec<Self>> {
        Ok(metadata.get(SIDECAR_KEY)?.unwrap_or_default())
    }

    pub fn drift(&self, volumes: usize, tr: f64) -> Drift {
        match self.filter {
            HighPassFilter::Cosine => {
                let basis = cosines(volumes, tr, self.cutoff);
                let weights = Matrix::new(basis.len(), volumes, basis.concat());
                let shapes = weights.t().to_matrix().map(|value| 2.0 * value / volumes as f64);
                Drift { weights, shapes, bands: Vec::new() }
            }
            HighPassFilter::RunningLine => {
                let (bands, mut weights) = (running_line(volumes, 0.5 / (tr * self.cutoff)), Matrix::zeros(1, volumes));
                for Band { inputs, weights: own, .. } in &bands {
                    (0..own.rows())
                        .for_each(|row| subtract(&mut weights.row_mut(0)[inputs.clone()], 1.0, own.row(row)));
                }
                // Less the lines' mean.
                Drift { weights, shapes: Matrix::new(volumes, 1, vec![1.0 / volumes as f64; volumes]), bands }
            }
        }
    }
}

/// A series' drift is `shapes` times `weights` times the series, plus the bands' part. It has mean 0, and a constant
/// has none.
pub struct Drift<T = f64> {
    weights: Matrix<T>,
    shapes: Matrix<T>,
    bands: Vec<Band<T>>,
}

/// A few consecutive volumes as weighted sums of those around them.
struct Band<T> {
    outputs: Range<usize>,
    inputs: Range<usize>,
    weights: Matrix<T>,
}

impl<T: Real> Drift<T> {
    /// Adds `factor` times the drift of `series`, which has a row for each volume, to rows that lie `stride` apart.
    pub fn add_to(&self, target: &mut [T], stride: usize, factor: T, series: View<T>) {
        let (volumes, width) = (series.rows(), series.columns());
        if self.weights.rows() > 0 {
            let all = ViewMut::strided(target, volumes, width, stride);
            add_product(all, factor, &self.shapes, &product(&self.weights, series));
        }
        for Band { outputs, inputs, weights } in &self.bands {
            let rows = ViewMut::strided(&mut target[outputs.start * stride..], outputs.len(), width, stride);
            add_product(rows, factor, weights, series.block(inputs.clone(), 0..width));
        }
    }
}

/// The value at each volume of the line fitted around it.
fn running_line(volumes: usize, sigma: f64) -> Vec<Band<f64>> {
    const BAND: usize = 64;
    let reach = ((3.0 * sigma + 1e-9) as usize).clamp(1, volumes);
    let around = |centres: Range<usize>| centres.start.saturating_sub(reach)..volumes.min(centres.end + reach);
    let band = |first: usize| {
        let outputs = first..volumes.min(first + BAND);
        let inputs = around(outputs.clone());
        let mut lines = Matrix::zeros(outputs.len(), inputs.len());
        for (row, centre) in outputs.clone().enumerate() {
            let window = around(centre..centre + 1);
            let offsets = window.clone().map(|volume| volume as f64 - centre as f64);
            let weights: Vec<(f64, f64)> = offsets.map(|x| (x, (-0.5 * (x / sigma).powi(2)).exp())).collect();
            let [total, first, second] =
                [0, 1, 2].map(|power| weights.iter().map(|(x, w)| w * x.powi(power)).sum::<f64>());
            for (entry, (x, weight)) in lines.row_mut(row)[window.start - inputs.start..].iter_mut().zip(weights) {
                *entry = weight * (second - first * x) / (total * second - first * first);
            }
        }
        Band { outputs, inputs, weights: lines }
    };
    (0..volumes).step_by(BAND).map(band).collect()
}

/// Filters volumes that lie end to end.
pub fn remove_drift(drift: &Drift, series: &mut [f32]) {
    const TILE: usize = 256;
    let (single, volumes) = (|matrix: &Matrix| matrix.map(|value| value as f32), drift.weights.columns());
    let band = |Band { outputs, inputs, weights }: &Band<f64>| Band {
        outputs: outputs.clone(),
        inputs: inputs.clone(),
        weights: single(weights),
    };
    let drift = Drift {
        weights: single(&drift.weights),
        shapes: single(&drift.shapes),
        bands: drift.bands.iter().map(band).collect(),
    };
    let (voxels, mut changes) = (series.len() / volumes, Vec::new());
    for first in (0..voxels).step_by(TILE) {
        // Less the first volume, which has no drift, so that single precision keeps the signal.
        let tile = first..voxels.min(first + TILE);
        changes.clear();
        for volume in series.chunks_exact(voxels) {
            changes.extend(volume[tile.clone()].iter().zip(&series[tile.clone()]).map(|(now, then)| now - then));
        }
        if changes.iter().any(|&change| change != 0.0) {
            drift.add_to(&mut series[first..], voxels, -1.0, View::new(&changes, volumes, tile.len()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drifts_go_while_the_mean_and_fast_signals_stay() {
        let fast = |volume: usize| (volume as f32 * 1.1).sin();
        for filter in [HighPassFilter::Cosine, HighPassFilter::RunningLine] {
            let mut series: Vec<f32> = (0..200).map(|i| 900.0 + 0.05 * (i as f32 - 99.5) + fast(i)).collect();
            let mean = series.iter().sum::<f32>() / 200.0;
            remove_drift(&HighPass { filter, cutoff: 0.01 }.drift(200, 2.0), &mut series);
            assert!((series.iter().sum::<f32>() / 200.0 - mean).abs() < 1e-2);
            assert!((10..190).all(|i| (series[i] - 900.0 - fast(i)).abs() < 0.15), "{filter:?}");
        }
    }
}
