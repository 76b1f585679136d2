//! Exact leave-one-out: every fold of one labelling, solved together from the fit on all trials.

use cohortex_numerics::elementary::exp_f32;
use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::vectorised;
use cohortex_task::Result;

use super::design::Design;
use super::fits::{Converged, Fits, subtract};
use super::logistic::Regression;
use super::packed::{Packed, dot};
use crate::sorting::{LANES, Wide};

pub struct Folds {
    /// `x·weights` of the fit on all trials.
    pub values: Vec<f64>,
    /// Row k holds the weights of the fit without trial k.
    pub weights: Matrix<f32>,
}

impl Folds {
    /// Each trial's score from the fit without it.
    pub fn scores(&self, design: &Design, labels: &[bool], remove_prior: bool) -> Vec<f64> {
        let shifts = design.score_shifts(remove_prior);
        let score = |(trial, &class): (usize, &bool)| {
            let products = design.row(trial).iter().zip(self.weights.row(trial));
            let value = match design.terms() {
                // With flat channels alone, rounding would tell the classes apart.
                1 => design.fold_prior(class) - design.offset(),
                _ => products.map(|(&x, &weight)| f64::from(x) * f64::from(weight)).sum(),
            };
            value + shifts[usize::from(class)]
        };
        labels.iter().enumerate().map(score).collect()
    }
}

/// The fit on all trials, from which every fold starts.
struct Full {
    weights: Vec<f32>,
    values: Vec<f32>,
    /// Each trial's p − y and p(1 − p).
    responses: Vec<(f64, f64)>,
    inverse_hessian: Packed,
}

/// `x` is the design's matrix, `start` a guess at the weights, and `tolerance` a bound on the error of a score.
pub fn solve(fits: &mut Fits, x: &Matrix, labels: &[bool], mut start: Vec<f64>, tolerance: f32) -> Result<Folds> {
    let (trials, terms) = (x.rows(), x.columns());
    let penalties: Vec<f64> = fits.design.penalties.iter().map(|&penalty| penalty.into()).collect();
    let regression = Regression { x, penalties: &penalties, offset: fits.design.offset(), labels, held_out: None };
    let inverse = regression.fit(&mut start)?.inverse();
    let mut folds = Folds { values: regression.times(&start), weights: Matrix::zeros(trials, terms) };
    let full = Full {
        weights: start.iter().map(|&weight| weight as f32).collect(),
        values: folds.values.iter().map(|&value| value as f32).collect(),
        responses: folds.values.iter().enumerate().map(|(trial, &value)| regression.response(trial, value)).collect(),
        inverse_hessian: Packed::from_fn(terms, terms, |row, column| inverse[(row, column)] as f32),
    };

    let all: Vec<_> = (0..trials).collect();
    let slow =
        in_lanes(fits, labels, &all, &mut folds.weights, |fits, held, _| near_full_fit(fits, &full, held, tolerance));
    let stubborn = in_lanes(fits, labels, &slow, &mut folds.weights, |fits, held, reached| {
        for (term, weight) in fits.weights.iter_mut().enumerate() {
            *weight = Wide::from_fn(|lane| reached[(held[lane], term)]);
        }
        fits.start();
        fits.newton(tolerance.sqrt() / 2.0)
    });
    for trial in stubborn {
        let mut weights = start.clone();
        Regression { held_out: Some(trial), ..regression }.fit(&mut weights)?;
        folds.weights.row_mut(trial).iter_mut().zip(weights).for_each(|(stored, weight)| *stored = weight as f32);
    }
    Ok(folds)
}

/// Runs `fit` on these trials' folds and stores the weights reached. Gives the trials whose folds did not converge.
fn in_lanes(
    fits: &mut Fits,
    labels: &[bool],
    trials: &[usize],
    weights: &mut Matrix<f32>,
    fit: impl Fn(&mut Fits, [usize; LANES], &Matrix<f32>) -> Converged,
) -> Vec<usize> {
    let mut left = Vec::new();
    for trials in trials.chunks(LANES) {
        let held = std::array::from_fn(|lane| trials[lane % trials.len()]);
        for (sign, &class) in fits.signs.iter_mut().zip(labels) {
            *sign = Wide::splat(f32::from(u8::from(class)) * 2.0 - 1.0);
        }
        held.iter().enumerate().for_each(|(lane, &trial)| fits.signs[trial][lane] = 0.0);
        let converged = fit(fits, held, weights);
        for (lane, &trial) in trials.iter().enumerate() {
            weights.row_mut(trial).iter_mut().zip(&fits.weights).for_each(|(stored, weight)| *stored = weight[lane]);
            left.extend((!converged[lane]).then_some(trial));
        }
    }
    left
}

/// Takes each fold's Hessian to be the full one less its own trial, whose inverse Sherman and Morrison give.
fn near_full_fit(fits: &mut Fits, full: &Full, held: [usize; LANES], tolerance: f32) -> Converged {
    let rows = held.map(|trial| fits.design.row(trial));
    let own: Vec<_> = (0..full.weights.len()).map(|term| Wide::from_fn(|lane| rows[lane][term])).collect();
    let mut pull = own.clone();
    full.inverse_hessian.times(&own, &mut pull);
    let (own, pull) = (&own[..], &pull[..]);
    let leverage = vectorised!(dot(own, pull));
    let residual = Wide::from_fn(|lane| full.responses[held[lane]].0 as f32);
    let curvature = Wide::from_fn(|lane| full.responses[held[lane]].1 as f32);
    let others = Wide::splat(1.0) - curvature * leverage;

    fits.weights.iter_mut().zip(&full.weights).for_each(|(weight, &full)| *weight = Wide::splat(full));
    subtract(&mut fits.weights, pull, -residual / others);
    fits.start();
    let precondition = |gradient: &[Wide], step: &mut [Wide]| {
        full.inverse_hessian.times(gradient, step);
        subtract(step, pull, -curvature * vectorised!(dot(pull, gradient)) / others);
    };
    // The last step moves a score by at most `reach`. It is right to the factor by which curvatures have changed,
    // and that is at most e to the largest move of a logit.
    let is_close = |fits: &Fits, decrement: Wide| {
        let error = vectorised!({
            let mut moved = Wide::default();
            for ((&value, &full), &sign) in fits.values.iter().zip(&full.values).zip(&fits.signs) {
                moved = moved.max(((value - full) * sign).abs());
            }
            let reach = (decrement.abs() * leverage / others).sqrt();
            reach * ((moved + reach).map(exp_f32) - 1.0)
        });
        error.0.map(|error| error < tolerance)
    };
    let converged = fits.descend(precondition, is_close);
    fits.finish(converged);
    converged
}
