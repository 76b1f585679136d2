//! Variational Laplace: a damped Gauss-Newton ascent of the free energy, with a noise precision for each region.

use std::f64::consts::TAU;

use cohortex_numerics::linalg::{Cholesky, Eigen, Matrix};
use cohortex_task::{Context, Result};

use super::Scheme;
use crate::dot;

const NOISE_MEAN: f64 = 6.0;
const NOISE_PRECISION: f64 = 128.0;
const DIVERGED: &str = "the model diverges: its predictions explode even after the smallest steps; simplify the \
    model, or check the units of its inputs";

/// Each region's Gram matrix of the Jacobian with the residual as a last column, unless the model has diverged.
pub type Linearise<'a> = &'a mut dyn FnMut(&[f64]) -> Option<Vec<Matrix>>;

pub struct Search {
    pub scheme: Scheme,
    pub iterations: usize,
    pub volumes: usize,
    /// Of the prior, whose mean is 0.
    pub precisions: Vec<f64>,
    /// How many confounds of each region are integrated out.
    pub hidden: usize,
    /// Their log determinant in a region of unit noise precision, less that of their prior.
    pub hidden_log_determinant: f64,
}

pub struct Point {
    pub at: Vec<f64>,
    pub free_energy: f64,
    pub covariance: Matrix,
    /// Log precisions, after their last update.
    noise: Vec<f64>,
    gradient: Vec<f64>,
    curvature: Matrix,
    log_determinant: f64,
}

pub struct Outcome {
    pub best: Point,
    pub iterations: usize,
    pub converged: bool,
}

impl Search {
    pub fn run(&self, start: Vec<f64>, regions: usize, linearise: Linearise) -> Result<Outcome> {
        let slow_down = |rate: f64| f64::min(rate - 2.0, -4.0);
        let mut evaluate = |at: &[f64]| linearise(at).filter(|grams| grams.iter().all(is_tame));
        let grams = evaluate(&start).context(DIVERGED)?;
        let mut best = self.assess(start, &grams, vec![NOISE_MEAN; regions]).context(DIVERGED)?;
        let (mut axes, mut rate, mut quiet) = (Eigen::new(&best.curvature)?, -3.5, 0);
        for iteration in 1.. {
            let (mut at, gain) = best.step(&axes, rate);
            quiet = if gain < 0.1 { quiet + 1 } else { 0 };
            if quiet == 4 || iteration >= self.iterations {
                return Ok(Outcome { best, iterations: iteration, converged: quiet == 4 });
            }
            let mut grams = evaluate(&at);
            for _ in 0..4 {
                if grams.is_none() {
                    rate = slow_down(rate);
                    at = best.step(&axes, rate).0;
                    grams = evaluate(&at);
                }
            }
            match self.assess(at, &grams.context(DIVERGED)?, best.noise.clone()) {
                Some(next) if next.free_energy > best.free_energy || iteration == 1 => {
                    (axes, rate) = (Eigen::new(&next.curvature)?, f64::min(rate + 0.5, 4.0));
                    best = next;
                }
                _ => rate = slow_down(rate),
            }
        }
        unreachable!("the loop ends only by returning")
    }

    /// Fits the noise at this point, and gives its free energy.
    fn assess(&self, at: Vec<f64>, grams: &[Matrix], mut noise: Vec<f64>) -> Option<Point> {
        let (size, half_volumes, hidden) = (at.len(), self.volumes as f64 / 2.0, self.hidden as f64);
        let (rounds, enough) = if self.scheme == Scheme::Exact { (32, 1e-6) } else { (8, 0.01) };
        for round in 1.. {
            let used = noise.clone();
            let weights: Vec<_> = used.iter().map(|h| h.exp()).collect();
            let mut curvature = Matrix::zeros(size, size);
            for row in 0..size {
                curvature[(row, row)] = self.precisions[row];
                for (gram, weight) in grams.iter().zip(&weights) {
                    curvature.row_mut(row).iter_mut().zip(gram.row(row)).for_each(|(sum, x)| *sum += weight * x);
                }
            }
            let factor = Cholesky::new(&curvature)?;
            let (covariance, mut gain) = (factor.inverse(), 0.0);
            for ((h, gram), weight) in noise.iter_mut().zip(grams).zip(&weights) {
                let spread: f64 = (0..size).map(|row| dot(covariance.row(row), gram.row(row))).sum();
                let load = (weight * (gram[(size, size)] + spread) + hidden) / 2.0;
                let slope = half_volumes - load - NOISE_PRECISION * (*h - NOISE_MEAN);
                let bend = if self.scheme == Scheme::Exact { load } else { half_volumes } + NOISE_PRECISION;
                let change = (slope / bend).clamp(-1.0, 1.0);
                *h += change;
                gain += slope * change;
            }
            if gain >= enough && round < rounds {
                continue;
            }

            let constant = (NOISE_PRECISION / (half_volumes + NOISE_PRECISION)).ln()
                - 2.0 * half_volumes * TAU.ln()
                - self.hidden_log_determinant;
            let log_determinant = factor.log_determinant();
            let mut twice = self.precisions.iter().zip(&at).map(|(p, x)| p.ln() - p * x * x).sum::<f64>();
            let mut gradient: Vec<_> = self.precisions.iter().zip(&at).map(|(p, x)| -p * x).collect();
            for ((h, gram), weight) in used.iter().zip(grams).zip(&weights) {
                twice += (2.0 * half_volumes - hidden) * h - weight * gram[(size, size)] + constant;
                twice -= NOISE_PRECISION * (h - NOISE_MEAN).powi(2);
                gradient.iter_mut().zip(gram.row(size)).for_each(|(sum, pull)| *sum += weight * pull);
            }
            let free_energy = (twice - log_determinant) / 2.0;
            let point = Point { at, free_energy, covariance, noise, gradient, curvature, log_determinant };
            return free_energy.is_finite().then_some(point);
        }
        unreachable!("the loop ends only by returning")
    }
}

impl Point {
    /// Where the gradient flow of the local quadratic leads in the time that `rate` sets, and the gain that the
    /// gradient promises for it.
    fn step(&self, axes: &Eigen, rate: f64) -> (Vec<f64>, f64) {
        let time = (rate - self.log_determinant / self.at.len() as f64).exp();
        let (mut at, mut gain) = (self.at.clone(), 0.0);
        for (index, value) in axes.values.iter().enumerate() {
            let (axis, value) = (axes.vectors.row(index), value.max(1e-12));
            let pull = dot(axis, &self.gradient);
            let distance = -(-time * value).exp_m1() / value * pull;
            at.iter_mut().zip(axis).for_each(|(x, direction)| *x += distance * direction);
            gain += distance * pull;
        }
        (at, gain)
    }
}

/// Whether the residual is finite and the Jacobian's norm at most e³².
fn is_tame(gram: &Matrix) -> bool {
    let last = gram.rows() - 1;
    gram[(last, last)].is_finite() && (0..last).map(|k| gram[(k, k)]).sum::<f64>() <= 64_f64.exp()
}
