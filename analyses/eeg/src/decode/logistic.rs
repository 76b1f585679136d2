//! One penalised logistic regression, by damped Newton steps in `f64`.

use cohortex_numerics::linalg::{Cholesky, Matrix, View, ViewMut, gram, product};
use cohortex_task::{Context, Result, bail};

const TOO_WEAK: &str = "the regression does not converge, as the classes separate completely; raise `penalty`";

/// Minimises Σ[log(1 + e^η) − yη] + ½ Σ penalty·weight², with η = offset + x·weights.
#[derive(Clone, Copy)]
pub struct Regression<'a> {
    /// Trials × terms.
    pub x: &'a Matrix,
    pub penalties: &'a [f64],
    pub offset: f64,
    pub labels: &'a [bool],
    pub held_out: Option<usize>,
}

impl Regression<'_> {
    /// Moves `weights` to the minimum, and gives the Hessian before the last, small step.
    pub fn fit(&self, weights: &mut [f64]) -> Result<Cholesky> {
        let mut logits = self.times(weights);
        for _ in 0..500 {
            let (mut residuals, mut weighted) = (vec![0.0; logits.len()], self.x.clone());
            for (trial, (&logit, residual)) in logits.iter().zip(&mut residuals).enumerate() {
                let curvature;
                (*residual, curvature) = self.response(trial, logit);
                weighted.row_mut(trial).iter_mut().for_each(|value| *value *= curvature.sqrt());
            }
            let mut step = product(self.x.t(), View::column_vector(&residuals)).into_values();
            let mut hessian = gram(&weighted);
            for (term, penalty) in self.penalties.iter().enumerate() {
                step[term] += penalty * weights[term];
                hessian[(term, term)] += penalty;
            }
            let hessian = Cholesky::new(&hessian).context(TOO_WEAK)?;
            hessian.solve(ViewMut::column_vector(&mut step));

            let change = self.times(&step);
            let largest = change.iter().fold(0.0, |largest, change| change.abs().max(largest));
            let slope_at = |length: f64| {
                let data = (0..logits.len()).map(|i| self.response(i, logits[i] - length * change[i]).0 * change[i]);
                let prior = (0..step.len()).map(|j| self.penalties[j] * (weights[j] - length * step[j]) * step[j]);
                data.chain(prior).sum::<f64>()
            };
            // The loss falls if no logit moves by more than 1, or if the step stops short of the line's minimum.
            let mut length = 1.0;
            while length * largest > 1.0 && slope_at(length) < 0.0 {
                length /= 2.0;
            }
            weights.iter_mut().zip(&step).for_each(|(weight, step)| *weight -= length * step);
            logits.iter_mut().zip(&change).for_each(|(logit, change)| *logit -= length * change);
            if largest < 1e-3 {
                return Ok(hessian);
            }
        }
        bail!(TOO_WEAK)
    }

    /// `x·weights` for every trial.
    pub fn times(&self, weights: &[f64]) -> Vec<f64> {
        product(self.x, View::column_vector(weights)).into_values()
    }

    /// p − y and p(1 − p), at `x·weights`.
    pub fn response(&self, trial: usize, value: f64) -> (f64, f64) {
        if self.held_out == Some(trial) {
            return (0.0, 0.0);
        }
        let sign = if self.labels[trial] { 1.0 } else { -1.0 };
        let odds = (sign * (self.offset + value)).min(300.0).exp();
        let miss = 1.0 / (1.0 + odds);
        (-sign * miss, miss * (odds * miss))
    }
}
