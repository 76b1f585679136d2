//! The expected sums that the two regressions of the M-step need.

use cohortex_numerics::linalg::{Matrix, add_product, product};
use cohortex_numerics::vectorised;

use super::design::Design;
use crate::dot;

/// One run's series, or its states, region by region.
pub type Columns = Vec<Vec<f64>>;

/// Sums over the counted volumes t. The smoother adds covariances, and [`add_means`](Self::add_means) the rest.
pub struct Moments {
    /// By pattern: s(t−1)·s(t−1)ᵀ.
    pub past: Vec<Matrix>,
    /// By pattern: s(t−1)·s(t)ᵀ.
    pub onward: Vec<Matrix>,
    /// s(t)², by region.
    pub squares: Vec<f64>,
    /// By lag l, at [gap, region]: the covariance of s(t−l) and s(t−l+gap).
    pub lagged: Vec<Matrix>,
    /// By region: the Gram matrix of the means filtered by each basis function, and last the observed series.
    filtered: Vec<Matrix>,
}

/// The Gram matrix of the regressors, their products with the target, and its sum of squares.
pub struct Regression {
    pub gram: Matrix,
    pub cross: Vec<f64>,
    pub squares: f64,
}

impl Moments {
    pub fn zeros(design: &Design) -> Self {
        let (size, lags, functions) = (design.regions, design.lags(), design.basis.len());
        Self {
            past: vec![Matrix::zeros(size, size); design.patterns.len()],
            onward: vec![Matrix::zeros(size, size); design.patterns.len()],
            squares: vec![0.0; size],
            lagged: vec![Matrix::zeros(lags - 1, size); lags],
            filtered: vec![Matrix::zeros(functions + 1, functions + 1); size],
        }
    }

    /// `states` has one mean for each volume of the run.
    pub fn add_means(&mut self, design: &Design, run: usize, states: &Columns, series: &Columns) {
        let (first, size, patterns) = (design.lags() - 1, design.regions, &design.runs[run]);
        let mut volumes_of = vec![Vec::new(); design.patterns.len()];
        (first..patterns.len()).for_each(|volume| volumes_of[patterns[volume]].push(volume));
        for (pattern, volumes) in volumes_of.iter().enumerate().filter(|(p, _)| !design.patterns[*p].is_empty()) {
            let gather = |back: usize| Matrix::from_fn(size, volumes.len(), |m, at| states[m][volumes[at] - back]);
            let (before, now) = (gather(1), gather(0));
            add_product(&mut self.past[pattern], 1.0, &before, before.t());
            add_product(&mut self.onward[pattern], 1.0, &before, now.t());
        }
        let mut rows = Matrix::zeros(design.basis.len() + 1, patterns.len() - first);
        for (region, (states, series)) in states.iter().zip(series).enumerate() {
            self.squares[region] += dot(&states[first..], &states[first..]);
            rows.values_mut().fill(0.0);
            for (row, function) in design.basis.iter().enumerate() {
                for (lag, &weight) in function.iter().enumerate() {
                    add_scaled(rows.row_mut(row), weight, &states[first - lag..]);
                }
            }
            rows.row_mut(design.basis.len()).copy_from_slice(&series[first..]);
            add_product(&mut self.filtered[region], 1.0, &rows, rows.t());
        }
    }

    /// Each region's state on all regions' last states under each input.
    pub fn of_dynamics(&self, design: &Design) -> Vec<Regression> {
        let (size, count) = (design.regions, design.regions * design.inputs);
        let (mut gram, mut cross) = (Matrix::zeros(count, count), Matrix::<f64>::zeros(count, size));
        for ((inputs, past), onward) in design.patterns.iter().zip(&self.past).zip(&self.onward) {
            for (input, source) in inputs.iter().flat_map(|input| (0..size).map(move |source| (input, source))) {
                let row = input * size + source;
                add_scaled(cross.row_mut(row), 1.0, onward.row(source));
                inputs
                    .iter()
                    .for_each(|other| add_scaled(&mut gram.row_mut(row)[other * size..], 1.0, past.row(source)));
            }
        }
        let regression = |target| Regression {
            gram: gram.clone(),
            cross: cross.column(target).collect(),
            squares: self.squares[target],
        };
        (0..size).map(regression).collect()
    }

    /// Each region's series on its filtered states.
    pub fn of_responses(&self, design: &Design) -> Vec<Regression> {
        let (count, lags) = (design.basis.len(), design.lags());
        let basis = Matrix::new(count, lags, design.basis.concat());
        let regression = |(region, sums): (usize, &Matrix)| {
            let covariance =
                |a: usize, b: usize| if a.min(b) == 0 { 0.0 } else { self.lagged[a.max(b)][(a.abs_diff(b), region)] };
            let mut gram = sums.view().block(0..count, 0..count).to_matrix();
            add_product(&mut gram, 1.0, &product(&basis, &Matrix::from_fn(lags, lags, covariance)), basis.t());
            Regression { gram, cross: sums.row(count)[..count].to_vec(), squares: sums[(count, count)] }
        };
        self.filtered.iter().enumerate().map(regression).collect()
    }
}

/// As far as the shorter slice goes.
pub fn add_scaled(sums: &mut [f64], factor: f64, values: &[f64]) {
    vectorised!(for (sum, value) in sums.iter_mut().zip(values) {
        *sum = value.mul_add(factor, *sum);
    })
}
