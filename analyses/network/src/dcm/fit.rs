//! One model, fitted to one subject.

use std::ops::Range;

use cohortex_numerics::linalg::{Matrix, Svd, View, add_product, gram, product};
use cohortex_task::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Scheme;
use super::data::Data;
use super::integrate::Predictor;
use super::laplace::{Outcome, Search};
use super::model::Model;

const CONFOUND_PRECISION: f64 = 1e-8;
pub const SPM_ECHO_TIME: f64 = 0.04;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub te: f64,
    pub iterations: usize,
    pub scheme: Scheme,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Posterior {
    pub model: Model,
    pub mean: Vec<f64>,
    /// Row by row.
    pub covariance: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub free_energy: f64,
    pub explained_variance: f64,
    pub scale: f64,
    pub iterations: usize,
    pub converged: bool,
}

impl Evidence {
    pub fn explains_little(&self) -> bool {
        self.explained_variance < 0.1
    }

    pub fn is_doubtful(&self) -> bool {
        !self.converged || self.explains_little()
    }
}

pub struct Fit {
    pub posterior: Posterior,
    pub evidence: Evidence,
    /// By region, runs end to end.
    pub predicted: Vec<Vec<f64>>,
    pub residual: Vec<Vec<f64>>,
}

impl Posterior {
    pub fn sd(&self, parameter: usize) -> f64 {
        self.covariance[parameter * (self.mean.len() + 1)].sqrt()
    }

    /// The mean and covariance of these parameters.
    pub fn marginal(&self, chosen: &[usize]) -> (Vec<f64>, Matrix) {
        let covariance = |a: usize, b: usize| self.covariance[chosen[a] * self.mean.len() + chosen[b]];
        (chosen.iter().map(|&k| self.mean[k]).collect(), Matrix::from_fn(chosen.len(), chosen.len(), covariance))
    }
}

/// One run's confounds, as orthonormal rows and their lengths. The prior on their coefficients is the same in
/// every direction, so it does not see the rotation; directions without length drop out of the free energy.
struct Confounds {
    rows: Range<usize>,
    basis: Matrix,
    lengths: Vec<f64>,
}

fn confounds_of(data: &Data) -> Result<Vec<Confounds>> {
    let (mut all, mut first) = (Vec::new(), 0);
    for run in &data.runs {
        let (count, volumes) = (run.confounds.len(), run.volumes());
        let Svd { left, mut values, .. } = Svd::new(View::new(&run.confounds.concat(), count, volumes).t())?;
        let least = f64::max(1e-12 * values[0], 1e-7);
        values.retain(|&length| length > least);
        let basis = left.view().block(0..values.len(), 0..volumes).to_matrix();
        all.push(Confounds { rows: first..first + volumes, basis, lengths: values });
        first += volumes;
    }
    Ok(all)
}

impl Confounds {
    fn coordinates(&self, series: &[f64]) -> Vec<f64> {
        product(&self.basis, View::column_vector(&series[self.rows.clone()])).into_values()
    }

    fn subtract(&self, coordinates: &[f64], series: &mut [f64]) {
        for (row, coordinate) in coordinates.iter().enumerate() {
            let pairs = series[self.rows.clone()].iter_mut().zip(self.basis.row(row));
            pairs.for_each(|(value, direction)| *value -= coordinate * direction);
        }
    }
}

struct Problem<'a> {
    model: &'a Model,
    predictor: Predictor<'a>,
    series: Vec<Vec<f64>>,
    confounds: Vec<Confounds>,
}

pub fn fit(model: &Model, data: &Data, Settings { te, iterations, scheme }: Settings) -> Result<Fit> {
    let (series, scale) = data.scaled_series();
    let te = if scheme == Scheme::Spm12 { SPM_ECHO_TIME } else { te };
    let predictor = Predictor::new(model, data, te, scheme);
    let mut problem = Problem { model, predictor, series, confounds: confounds_of(data)? };
    let Outcome { best, iterations, converged } = problem.search(scheme, iterations)?;

    let mean = problem.values(&best.at);
    let predicted = problem.predictor.predict(&mean).context("the fitted model diverges")?.to_vec();
    let mut residual = problem.series;
    for (residual, predicted) in residual.iter_mut().zip(&predicted) {
        residual.iter_mut().zip(predicted).for_each(|(value, predicted)| *value -= predicted);
        problem.confounds.iter().for_each(|run| run.subtract(&run.coordinates(residual), residual));
    }
    let [explained, rest] = [&predicted, &residual].map(|all| all.iter().flatten().map(|x| x * x).sum::<f64>());
    let explained_variance = explained / (explained + rest);
    let covariance = best.covariance.view().block(0..mean.len(), 0..mean.len()).to_matrix().into_values();
    Ok(Fit {
        posterior: Posterior { model: model.clone(), mean, covariance },
        evidence: Evidence { free_energy: best.free_energy, explained_variance, scale, iterations, converged },
        predicted,
        residual,
    })
}

impl Problem<'_> {
    /// The model's parameters at a point of the search, which measures from the prior mean.
    fn values(&self, at: &[f64]) -> Vec<f64> {
        self.model.parameters.iter().zip(at).map(|(parameter, x)| parameter.prior_mean() + x).collect()
    }

    fn search(&mut self, scheme: Scheme, iterations: usize) -> Result<Outcome> {
        let precisions: Vec<_> = self.model.parameters.iter().map(|parameter| parameter.prior_precision()).collect();
        let (mut start, regions, volumes) = (vec![0.0; precisions.len()], self.series.len(), self.series[0].len());
        let mut search = Search { scheme, iterations, volumes, precisions, hidden: 0, hidden_log_determinant: 0.0 };
        if scheme == Scheme::Exact {
            for length in self.confounds.iter().flat_map(|run| &run.lengths) {
                search.hidden += 1;
                search.hidden_log_determinant += (length * length / CONFOUND_PRECISION).ln();
            }
            return search.run(start, regions, &mut |at| self.without_confounds(at));
        }
        for series in &self.series {
            for run in &self.confounds {
                start.extend(run.coordinates(series).iter().zip(&run.lengths).map(|(x, length)| x / length));
            }
        }
        search.precisions.resize(start.len(), CONFOUND_PRECISION);
        search.run(start, regions, &mut |at| self.with_confounds(at))
    }

    /// The Gram matrices after the confounds are projected out.
    fn without_confounds(&mut self, at: &[f64]) -> Option<Vec<Matrix>> {
        let (values, last) = (self.values(at), at.len());
        let (signals, slopes) = self.predictor.linearise(&values)?;
        let grams = self.series.iter().zip(signals).zip(slopes).map(|((series, signal), slopes)| {
            series.iter().zip(signal).enumerate().for_each(|(row, (y, f))| slopes[(row, last)] = y - f);
            let mut sums = gram(slopes.view().block(0..series.len(), 0..last + 1));
            for run in &self.confounds {
                let taken = product(&run.basis, slopes.view().block(run.rows.clone(), 0..last + 1));
                add_product(&mut sums, -1.0, taken.t(), &taken);
            }
            sums
        });
        Some(grams.collect())
    }

    /// The Gram matrices where the point also holds each region's coefficients of the confounds.
    fn with_confounds(&mut self, at: &[f64]) -> Option<Vec<Matrix>> {
        let values = self.values(at);
        let (count, last) = (values.len(), at.len());
        let (signals, slopes) = self.predictor.linearise(&values)?;
        let (mut grams, mut first) = (Vec::new(), count);
        for ((series, signal), slopes) in self.series.iter().zip(signals).zip(slopes) {
            let mut sums = Matrix::zeros(last + 1, last + 1);
            let place = |column: usize| if column == count { last } else { column };
            let mut residual: Vec<_> = series.iter().zip(signal).map(|(y, f)| y - f).collect();
            for run in &self.confounds {
                let coordinates: Vec<_> = run.lengths.iter().zip(&at[first..]).map(|(length, x)| length * x).collect();
                run.subtract(&coordinates, &mut residual);
                run.rows.clone().for_each(|row| slopes[(row, count)] = residual[row]);
                let taken = product(&run.basis, slopes.view().block(run.rows.clone(), 0..count + 1));
                for (index, length) in run.lengths.iter().enumerate() {
                    let own = first + index;
                    sums[(own, own)] = length * length;
                    for (column, value) in taken.row(index).iter().enumerate() {
                        (sums[(own, place(column))], sums[(place(column), own)]) = (length * value, length * value);
                    }
                }
                first += run.lengths.len();
            }
            let own = gram(slopes.view().block(0..series.len(), 0..count + 1));
            for row in 0..=count {
                own.row(row).iter().enumerate().for_each(|(column, &value)| sums[(place(row), place(column))] = value);
            }
            grams.push(sums);
        }
        Some(grams)
    }
}
