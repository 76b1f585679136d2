//! The estimators, and the search for each voxel's setting. Responses are voxel by sample, and centred.

mod curves;
mod descent;
pub mod factors;
pub mod iterative;
pub mod kernel;
mod network;
mod relevance;
pub mod smooth;
pub mod spectral;
pub mod splits;
#[cfg(test)]
mod tests;

use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::vectorised;

use crate::dense::{correlation, dot};
use splits::Splits;

/// The voxels whose partial results share the cache.
const TILE: usize = 96;

/// A model of some voxels, at each of a list of settings from the least regularised to the most.
pub trait Estimator {
    /// Shows the held-out residuals of every split, setting and voxel, once.
    fn held_out(&self, visit: &mut dyn FnMut(Residuals));

    /// The final fit of these voxels, each at its own setting.
    fn refit(&self, voxels: &[usize], settings: &[usize]) -> Refit;
}

pub struct Residuals<'a> {
    pub split: usize,
    pub setting: usize,
    pub first_voxel: usize,
    /// Voxel by held sample.
    pub values: &'a [f32],
}

pub struct Refit {
    /// Each band's part of the prediction, voxel by test sample.
    pub predicted: Vec<Matrix<f32>>,
    /// Voxel by column, band after band.
    pub weights: Option<Matrix<f32>>,
}

/// How a setting did on held-out samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trial {
    pub setting: usize,
    /// The mean squared error that decides.
    pub criterion: f64,
    /// The same, but in a bootstrap round that of the scoring samples.
    pub error: f64,
    /// In a bootstrap round, on the scoring samples.
    pub r: f64,
}

/// Each voxel's best setting; of equals, the more regularised.
pub fn search(estimator: &dyn Estimator, splits: &Splits, responses: &Matrix<f32>, settings: usize) -> Vec<Trial> {
    let mut trials = Matrix::from_fn(responses.rows(), settings, |_, setting| Trial { setting, ..Trial::default() });
    estimator.held_out(&mut |Residuals { split, setting, first_voxel, values }| {
        let (held, trials) = (&splits.held[split], &mut trials);
        vectorised!(for (voxel, residuals) in (first_voxel..).zip(values.chunks_exact(held.len())) {
            let trial = &mut trials[(voxel, setting)];
            let (choosing, scoring) = residuals.split_at(splits.choosing.unwrap_or(held.len()));
            trial.criterion += dot(choosing, choosing) / (choosing.len() * splits.held.len()) as f64;
            trial.error = trial.criterion;
            if !scoring.is_empty() {
                let truth: Vec<_> = held[choosing.len()..].iter().map(|&sample| responses[(voxel, sample)]).collect();
                let predicted: Vec<_> = truth.iter().zip(scoring).map(|(truth, residual)| truth - residual).collect();
                trial.error = dot(scoring, scoring) / scoring.len() as f64;
                trial.r = correlation(&truth, &predicted);
            }
        });
    });
    let best = |voxel| trials.row(voxel).iter().rev().min_by(|a, b| a.criterion.total_cmp(&b.criterion)).copied();
    (0..responses.rows()).filter_map(best).collect()
}
