//! Features, centred on the training runs and delayed within each run.

use std::ops::Range;

use cohortex_numerics::linalg::{Matrix, add_product, gram, product};
use serde::{Deserialize, Serialize};

use crate::dense::{Stored, add_scaled, narrow, normalise, rows_of, spans, take_rows, widen};

/// A feature space as it was read.
#[derive(Serialize, Deserialize)]
pub struct Features {
    pub names: Vec<String>,
    /// Whether the names came from a header.
    pub is_named: bool,
    /// The samples of each run.
    pub runs: Vec<usize>,
    /// Sample by feature.
    pub values: Stored,
}

impl Features {
    /// The names of several spaces side by side. Those without a header are numbered by their place among all.
    pub fn joined_names<'a>(spaces: impl Iterator<Item = &'a Self>) -> Vec<String> {
        let names = spaces.flat_map(|space| space.names.iter().map(|name| space.is_named.then_some(name)));
        names.enumerate().map(|(at, name)| name.cloned().unwrap_or_else(|| at.to_string())).collect()
    }

    pub fn of_runs(&self, runs: &[usize]) -> Matrix<f32> {
        let spans: Vec<_> = spans(&self.runs).collect();
        take_rows(&self.values, &runs.iter().flat_map(|&run| spans[run].clone()).collect::<Vec<_>>())
    }
}

/// The runs that a fit learns from and those that it predicts, by their numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roles {
    pub training: Vec<usize>,
    pub testing: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    /// `rows · rowsᵀ`.
    pub fn outer_products(self, rows: &Matrix<f32>) -> Matrix {
        match self {
            Self::Single => widen(&gram(rows.t())),
            Self::Double => gram(widen(rows).t()),
        }
    }

    /// `rowsᵀ · rows`.
    pub fn gram(self, rows: &Matrix<f32>) -> Matrix {
        match self {
            Self::Single => widen(&gram(rows)),
            Self::Double => gram(&widen(rows)),
        }
    }

    pub fn product(self, left: &Matrix, right: &Matrix) -> Matrix {
        match self {
            Self::Single => widen(&product(&narrow(left), &narrow(right))),
            Self::Double => product(left, right),
        }
    }
}

/// What is subtracted from each feature, and what it is then multiplied by.
#[derive(Clone)]
pub struct Scaling {
    means: Vec<f64>,
    factors: Vec<f64>,
}

impl Scaling {
    fn of(values: &Matrix<f32>, rows: usize, standardize: bool) -> Self {
        let column_means = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = vec![0.0; values.columns()];
            for row in (0..rows).map(|row| values.row(row)) {
                sums.iter_mut().zip(row).enumerate().for_each(|(at, (sum, &value))| *sum += term(at, value.into()));
            }
            sums.into_iter().map(|sum| sum / rows as f64).collect::<Vec<_>>()
        };
        // Sums of a constant single-precision value are exact, so its variance is exactly 0.
        let means = column_means(&|_, value| value);
        let factor = |variance: f64| if variance > 0.0 { variance.sqrt().recip() } else { 0.0 };
        let factors = match standardize {
            true => column_means(&|at, value| (value - means[at]).powi(2)).into_iter().map(factor).collect(),
            false => vec![1.0; means.len()],
        };
        Self { means, factors }
    }

    /// Of several spaces side by side.
    pub fn joined<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let (means, factors) =
            parts.flat_map(|part| part.means.iter().copied().zip(part.factors.iter().copied())).unzip();
        Self { means, factors }
    }

    pub fn apply(&self, values: &mut Matrix<f32>) {
        self.change(values, |value, mean, factor| (value - mean) * factor);
    }

    pub fn undo(&self, values: &mut Matrix<f32>) {
        self.change(
            values,
            |value, mean, factor| if factor == 0.0 { value * 0.0 + mean } else { value / factor + mean },
        );
    }

    fn change(&self, values: &mut Matrix<f32>, change: impl Fn(f64, f64, f64) -> f64) {
        for row in values.values_mut().chunks_mut(self.means.len()) {
            for ((value, &mean), &factor) in row.iter_mut().zip(&self.means).zip(&self.factors) {
                *value = change((*value).into(), mean, factor) as f32;
            }
        }
    }
}

/// The delayed matrix has a block of columns for each lag. Where it can be, it is not formed.
#[derive(Clone)]
pub struct Design {
    /// Undelayed, sample by feature: the training runs, then the test runs.
    pub values: Matrix<f32>,
    pub runs: Vec<usize>,
    /// The number of training samples.
    pub training: usize,
    /// Delays in samples.
    pub lags: Vec<isize>,
}

impl Design {
    pub fn new(features: &Features, roles: &Roles, lags: &[isize], standardize: bool) -> (Self, Scaling) {
        let order = [&roles.training[..], &roles.testing].concat();
        let mut values = features.of_runs(&order);
        let training = roles.training.iter().map(|&run| features.runs[run]).sum();
        let scaling = Scaling::of(&values, training, standardize);
        scaling.apply(&mut values);
        let runs = order.iter().map(|&run| features.runs[run]).collect();
        (Self { values, runs, training, lags: lags.to_vec() }, scaling)
    }

    pub fn samples(&self) -> usize {
        self.values.rows()
    }

    pub fn features(&self) -> usize {
        self.values.columns()
    }

    pub fn columns(&self) -> usize {
        self.features() * self.lags.len()
    }

    /// For each run, the rows that a lag fills and the undelayed rows that fill them.
    fn shifts(&self, lag: isize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        spans(&self.runs).map(move |run| {
            let by = lag.unsigned_abs().min(run.len());
            let (late, early) = (run.start + by..run.end, run.start..run.end - by);
            if lag >= 0 { (late, early) } else { (early, late) }
        })
    }

    pub fn delayed(&self) -> Matrix<f32> {
        let (mut out, width) = (Matrix::zeros(self.samples(), self.columns()), self.features());
        for (block, &lag) in self.lags.iter().enumerate() {
            for (to, from) in self.shifts(lag).flat_map(|(to, from)| to.zip(from)) {
                out.row_mut(to)[block * width..][..width].copy_from_slice(self.values.row(from));
            }
        }
        out
    }

    /// The products of all delayed rows: the undelayed products, formed once, and their shifted copies added up.
    pub fn kernel(&self, precision: Precision) -> Matrix {
        let undelayed = precision.outer_products(&self.values);
        let mut kernel = Matrix::<f64>::zeros(self.samples(), self.samples());
        for &lag in &self.lags {
            let shifts: Vec<_> = self.shifts(lag).collect();
            for (row, source) in shifts.iter().flat_map(|(to, from)| to.clone().zip(from.clone())) {
                let (row, source) = (kernel.row_mut(row), undelayed.row(source));
                for (to, from) in &shifts {
                    row[to.clone()].iter_mut().zip(&source[from.clone()]).for_each(|(sum, value)| *sum += value);
                }
            }
        }
        kernel
    }

    /// Weights, voxel by column, from coefficients of the training samples.
    pub fn weights_of(&self, dual: &Matrix<f32>) -> Matrix<f32> {
        let (voxels, width) = (0..dual.rows(), self.features());
        let mut weights = Matrix::zeros(dual.rows(), self.columns());
        for (block, &lag) in self.lags.iter().enumerate() {
            for (to, from) in self.shifts(lag).filter(|(to, _)| to.start < self.training && !to.is_empty()) {
                let out = weights.view_mut().block(voxels.clone(), block * width..(block + 1) * width);
                add_product(out, 1.0, dual.view().block(voxels.clone(), to), rows_of(&self.values, from));
            }
        }
        weights
    }

    /// Predictions, sample by voxel, from a matrix of weights, voxel by feature, for each lag.
    pub fn predict(&self, weights: &[Matrix<f32>]) -> Matrix<f32> {
        let mut predicted = Matrix::zeros(self.samples(), weights[0].rows());
        for (&lag, weights) in self.lags.iter().zip(weights) {
            let part = product(&self.values, weights.t());
            for (to, from) in self.shifts(lag).flat_map(|(to, from)| to.zip(from)) {
                add_scaled(predicted.row_mut(to), 1.0, part.row(from));
            }
        }
        predicted
    }

    /// About the largest eigenvalue of the kernel, or up to `lags` times as much.
    pub fn largest_eigenvalue(&self) -> f64 {
        let mut vector = Matrix::from_fn(self.features(), 1, |row, _| (1.7 * row as f32).sin() + 0.3);
        let mut value = 0.0;
        for _ in 0..8 {
            normalise(vector.values_mut());
            let image = product(&self.values, &vector);
            value = crate::dense::dot(image.values(), image.values());
            vector = product(self.values.t(), &image);
        }
        value * self.lags.len() as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn design(lags: &[isize]) -> Design {
        let values = Stored(Matrix::from_fn(9, 2, |row, column| ((row * row + 3 * column) % 7) as f32));
        let features = Features { names: Vec::new(), is_named: false, runs: vec![3, 2, 4], values };
        Design::new(&features, &Roles { training: vec![0, 2], testing: vec![1] }, lags, true).0
    }

    #[test]
    fn delays_stay_within_their_run() {
        let design = design(&[1, -1, 5]);
        let delayed = design.delayed();
        assert_eq!(delayed.row(3), [&[0.0; 2], design.values.row(4), &[0.0; 2]].concat());
        assert_eq!(delayed.row(6), [design.values.row(5), &[0.0; 4]].concat());
    }

    #[test]
    fn products_match_those_of_the_delayed_matrix() {
        let design = design(&[0, 2, -1]);
        let delayed = design.delayed();
        let close =
            |a: &Matrix<f32>, b: &Matrix<f32>| a.values().iter().zip(b.values()).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(close(&narrow(&design.kernel(Precision::Double)), &gram(delayed.t())));
        let dual = Matrix::from_fn(2, 7, |row, column| (row + column) as f32);
        assert!(close(&design.weights_of(&dual), &product(&dual, rows_of(&delayed, 0..7))));
    }
}
