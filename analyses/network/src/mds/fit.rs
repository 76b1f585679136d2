//! Variational Bayes for one subject or surrogate. The start and the stopping rule are part of the estimator.

use cohortex_numerics::linalg::{Cholesky, Matrix, product};
use cohortex_task::{Context, Result, Stream};
use serde::{Deserialize, Serialize};

use super::Prior;
use super::design::Design;
use super::moments::{Columns, Moments, Regression};
use super::smoother::{Model, Smoother};
use super::spectrum::Fourier;
use crate::dot;

const FIRST_PRECISION: f64 = 1e-3;
/// Filtered series drive their noise towards 0, and the smoother's condition number up with it.
const LEAST_NOISE: f64 = 1e-10;
/// Beyond this ratio of signal to noise, single precision would lose more than its last three digits.
const SINGLE_PRECISION_RATIO: f64 = 1e3;
const SINGULAR: &str = "the fit became singular; is one region a copy or a sum of others?";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub prior: Prior,
    pub iterations: usize,
    pub tolerance: f64,
}

pub struct Fit {
    /// As [input, target, source].
    pub strengths: Vec<f64>,
    pub sds: Vec<f64>,
    /// By run.
    pub states: Vec<Columns>,
    pub iterations: usize,
    pub converged: bool,
}

/// Fits series to one design, and keeps its buffers between them.
pub struct Fitter<'a> {
    design: &'a Design,
    settings: Settings,
    fourier: Fourier,
    single: Option<Smoother<'a, f32, 16>>,
    double: Option<Smoother<'a, f64, 8>>,
}

/// One regression for each region, a row each.
struct Estimates {
    weights: Matrix,
    sds: Matrix,
    noise: Vec<f64>,
    /// Of the weights' prior, in units of the noise precision.
    precisions: Matrix,
}

impl Estimates {
    fn new(regions: usize, count: usize) -> Self {
        let zeros = Matrix::zeros(regions, count);
        Self {
            precisions: zeros.map(|_| FIRST_PRECISION),
            sds: zeros.clone(),
            weights: zeros,
            noise: vec![0.0; regions],
        }
    }

    /// With a `prior`, its precisions are then updated too.
    fn update(&mut self, regressions: Vec<Regression>, terms: usize, prior: Option<Prior>) -> Result<()> {
        for (region, Regression { mut gram, cross, squares }) in regressions.into_iter().enumerate() {
            let count = cross.len();
            (0..count).for_each(|k| gram[(k, k)] += self.precisions[(region, k)]);
            let spread = Cholesky::new(&gram).context(SINGULAR)?.inverse();
            let weights: Vec<_> = (0..count).map(|k| dot(spread.row(k), &cross)).collect();
            let noise = ((squares - dot(&weights, &cross)) / terms as f64).max(LEAST_NOISE);
            let sizes: Vec<_> = (0..count).map(|k| weights[k].powi(2) / noise + spread[(k, k)]).collect();
            let shared = sizes.iter().sum::<f64>() / count as f64;
            for k in 0..count {
                (self.weights[(region, k)], self.sds[(region, k)]) = (weights[k], (noise * spread[(k, k)]).sqrt());
                if let Some(prior) = prior {
                    self.precisions[(region, k)] = 1.0 / if prior == Prior::Sparse { sizes[k] } else { shared };
                }
            }
            self.noise[region] = noise;
        }
        Ok(())
    }
}

impl<'a> Fitter<'a> {
    pub fn new(design: &'a Design, settings: Settings) -> Self {
        Self { design, settings, fourier: Fourier::default(), single: None, double: None }
    }

    /// `series` holds each run's standardised columns.
    pub fn fit(&mut self, series: &[Columns]) -> Result<Fit> {
        let (design, Settings { prior, iterations: most, tolerance }) = (self.design, self.settings);
        let (size, terms) = (design.regions, design.counted().count());
        let basis = Matrix::new(design.basis.len(), design.lags(), design.basis.concat());
        let (mut dynamics, mut responses) =
            (Estimates::new(size, size * design.inputs), Estimates::new(size, basis.rows()));
        let mut deconvolve = |run: &Columns| run.iter().map(|y| self.fourier.deconvolve(y, basis.row(0))).collect();
        let (mut states, mut moments): (Vec<Columns>, _) =
            (series.iter().map(&mut deconvolve).collect(), Moments::zeros(design));
        let (mut before, mut iterations) = (Vec::new(), 0);
        let converged = loop {
            (0..series.len()).for_each(|run| moments.add_means(design, run, &states[run], &series[run]));
            let prior = (iterations > 0).then_some(prior);
            dynamics.update(moments.of_dynamics(design), terms, prior)?;
            responses.update(moments.of_responses(design), terms, prior)?;
            if iterations == 0 {
                responses.noise.fill(1.0);
            }
            let now = [dynamics.weights.values(), &dynamics.noise, &responses.noise].concat();
            let change: f64 = now.iter().zip(&before).map(|(now, before)| f64::powi(now - before, 2)).sum();
            let converged = iterations > 0 && change <= tolerance * dot(&now, &now);
            if converged || iterations == most {
                break converged;
            }
            let model = Model {
                coupling: dynamics.weights.clone(),
                state_noise: dynamics.noise.clone(),
                responses: product(&responses.weights, &basis),
                signal_noise: responses.noise.clone(),
            };
            (states, moments) = self.smooth(&model, series).context(SINGULAR)?;
            (before, iterations) = (now, iterations + 1);
        };
        let by_input = |values: &Matrix| {
            let rows = (0..design.inputs).flat_map(|input| (0..size).map(move |target| (input, target)));
            rows.flat_map(|(input, target)| values.row(target)[input * size..][..size].to_vec()).collect()
        };
        Ok(Fit { strengths: by_input(&dynamics.weights), sds: by_input(&dynamics.sds), states, iterations, converged })
    }

    /// The strengths of a copy of the series without any dependence between regions.
    pub fn fit_surrogate(&mut self, series: &[Columns], stream: &mut Stream) -> Result<Vec<f64>> {
        let scramble = |run: &Columns| run.iter().map(|column| self.fourier.scramble(column, stream)).collect();
        let scrambled: Vec<_> = series.iter().map(scramble).collect();
        Ok(self.fit(&scrambled)?.strengths)
    }

    fn smooth(&mut self, model: &Model, series: &[Columns]) -> Option<(Vec<Columns>, Moments)> {
        let is_benign = |region: usize| {
            let gain: f64 = model.responses.row(region).iter().map(|weight| weight.abs()).sum();
            model.state_noise[region] * gain * gain < SINGLE_PRECISION_RATIO * model.signal_noise[region]
        };
        if (0..self.design.regions).all(is_benign)
            && let Some(smoothed) = self.single.get_or_insert_with(|| Smoother::new(self.design)).smooth(model, series)
        {
            return Some(smoothed);
        }
        self.single = None;
        self.double.get_or_insert_with(|| Smoother::new(self.design)).smooth(model, series)
    }
}
