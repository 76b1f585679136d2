//! Group effects on subjects' parameters, with each subject's own parameters integrated out.

use cohortex_numerics::linalg::{Cholesky, Matrix, View, product};
use cohortex_numerics::optimise::{Point, maximise};
use cohortex_task::{Context, Result};

use super::reduction::Effects;
use crate::dot;

/// Subjects are expected to differ by this share of the first level's prior variance.
const BETWEEN_SHARE: f64 = 1.0 / 16.0;
/// Of the log scale of each parameter's between-subject precision.
const SCALE_PRECISION: f64 = 16.0;

/// The first level's independent prior.
pub struct Prior {
    pub means: Vec<f64>,
    pub precisions: Vec<f64>,
}

/// A subject's Gaussian likelihood, exp(pull·θ − θ·precision·θ/2), and row of the design.
pub struct Subject {
    precision: Matrix,
    pull: Vec<f64>,
    design: Vec<f64>,
}

impl Subject {
    pub fn new(prior: &Prior, (mean, covariance): (Vec<f64>, Matrix), design: Vec<f64>) -> Result<Self> {
        let mut precision = Cholesky::new(&covariance).context("a posterior covariance is singular")?.inverse();
        let mut pull = times(&precision, &mean);
        // SPM adds a sixteenth of the prior precision to each posterior, which keeps every likelihood proper.
        for (k, prior_precision) in prior.precisions.iter().enumerate() {
            precision[(k, k)] += prior_precision / 16.0 - prior_precision;
            pull[k] += prior_precision * (mean[k] / 16.0 - prior.means[k]);
        }
        Ok(Self { precision, pull, design })
    }
}

fn times(matrix: &Matrix, vector: &[f64]) -> Vec<f64> {
    product(matrix, View::column_vector(vector)).into_values()
}

/// The effects, covariate by covariate, given the most probable between-subject precisions.
pub fn estimate(prior: &Prior, subjects: &[Subject]) -> Result<Effects> {
    let mut evaluate = |points: &mut [&mut Point]| {
        for point in points {
            (point.value, point.gradient) = match given_scales(prior, subjects, &point.at) {
                Some((_, value, gradient)) => (value, gradient),
                None => (f64::NEG_INFINITY, vec![0.0; point.at.len()]),
            };
        }
    };
    let mut start = Point::new(vec![0.0; prior.means.len()]);
    evaluate(&mut [&mut start]);
    let best = maximise(&mut evaluate, vec![start]).and_then(|mode| given_scales(prior, subjects, &mode.at));
    Ok(best.context("the group model is singular; check the first level's fits")?.0)
}

/// The effects' posterior, the log joint density at its mode, and that density's gradient in the log `scales`.
fn given_scales(prior: &Prior, subjects: &[Subject], scales: &[f64]) -> Option<(Effects, f64, Vec<f64>)> {
    let (size, covariates) = (scales.len(), subjects[0].design.len());
    let slopes: Vec<_> =
        prior.precisions.iter().zip(scales).map(|(p, scale)| p / BETWEEN_SHARE * scale.exp()).collect();
    let floors = prior.precisions.iter().map(|p| p / BETWEEN_SHARE * (-8_f64).exp());
    let between: Vec<_> = slopes.iter().zip(floors).map(|(slope, floor)| slope + floor).collect();

    let (mut prior_means, mut prior_precisions) = (prior.means.clone(), Vec::new());
    prior_means.resize(size * covariates, 0.0);
    for covariate in 0..covariates {
        let power = subjects.iter().map(|s| s.design[covariate].powi(2)).sum::<f64>() / subjects.len() as f64;
        prior_precisions.extend(prior.precisions.iter().map(|precision| precision * power));
    }
    let count = prior_means.len();
    let mut precision = Matrix::from_fn(count, count, |a, b| if a == b { prior_precisions[a] } else { 0.0 });
    let mut pull: Vec<_> = prior_means.iter().zip(&prior_precisions).map(|(mean, p)| mean * p).collect();
    let mut twice = subjects.len() as f64 * between.iter().map(|w| w.ln()).sum::<f64>();
    twice -= SCALE_PRECISION * dot(scales, scales);

    let mut spreads = Vec::with_capacity(subjects.len());
    for subject in subjects {
        let mut sum = subject.precision.clone();
        (0..size).for_each(|k| sum[(k, k)] += between[k]);
        let factor = Cholesky::new(&sum)?;
        let spread = factor.inverse();
        let own = times(&spread, &subject.pull);
        twice += dot(&own, &subject.pull) - factor.log_determinant();
        for (c, x) in subject.design.iter().enumerate() {
            for k in 0..size {
                pull[c * size + k] += x * between[k] * own[k];
                for (row, other) in precision.row_mut(c * size + k).chunks_exact_mut(size).zip(&subject.design) {
                    let (weight, terms) = (x * other * between[k], spread.row(k).iter().zip(&between));
                    row.iter_mut().zip(terms).for_each(|(sum, (spread, w))| *sum -= weight * spread * w);
                    row[k] += weight;
                }
            }
        }
        spreads.push(spread);
    }
    let covariance = Cholesky::new(&precision)?.inverse();
    let means = times(&covariance, &pull);
    twice += dot(&means, &pull);

    let mut gradient: Vec<_> = scales.iter().map(|scale| -SCALE_PRECISION * scale).collect();
    for (subject, spread) in subjects.iter().zip(&spreads) {
        let expected = product(View::new(&subject.design, 1, covariates), View::new(&means, covariates, size));
        let pulls: Vec<_> = (0..size).map(|k| subject.pull[k] + between[k] * expected[(0, k)]).collect();
        for (k, own) in times(spread, &pulls).into_iter().enumerate() {
            gradient[k] += slopes[k] * (1.0 / between[k] - spread[(k, k)] - (own - expected[(0, k)]).powi(2)) / 2.0;
        }
    }
    Some((Effects { means, covariance, prior_means, prior_precisions }, twice / 2.0, gradient))
}
