//! Binary choices: a logistic function of the expectation's drive, times a sharpness.

use cohortex_numerics::lanes::Lanes;

use super::dual::{Dual, Values, all, exp, if_positive, ln};
use super::response::{Profile, Response};
use crate::fitting::Parameter;

const MOST_ROUNDS: usize = 100;

/// The log likelihood, and its derivative and minus its second derivative by the sharpness's logarithm.
#[inline(always)]
fn evaluate<const N: usize, const D: usize>(
    drives: &[Dual<N, D>],
    sharpness: Values<N>,
) -> (Dual<N, D>, Values<N>, Values<N>) {
    let (mut total, mut slope, mut bend) = (Dual::constant(all(0.0)), all(0.0), all(0.0));
    // Each factor is at most 2, so this many need only one logarithm.
    for stretch in drives.chunks(512) {
        let mut product = all(1.0);
        for drive in stretch {
            let log_odds = drive.value * sharpness;
            let small = exp(-log_odds.abs());
            let likelier = all(1.0) / (small + 1.0);
            let other = if_positive(log_odds, small * likelier, likelier);
            product = product.mul_add(small, product);
            total = total + drive.chain(log_odds.min(all(0.0)), other * sharpness);
            slope = other.mul_add(log_odds, slope);
            bend = (log_odds * likelier * (log_odds * likelier)).mul_add(small, bend);
        }
        total.value -= ln(product);
    }
    (total, slope, bend - slope)
}

/// `choices` are the fitted trials and what was chosen. `guess` holds logarithms of the sharpness to start from, and
/// gets those found. A lane whose log density must stay below `negligible` need not settle.
/// `p` is used up.
#[inline(always)]
pub fn profile<const N: usize, const D: usize>(
    response: Response,
    prior: &Parameter,
    choices: &[(usize, f64)],
    p: &mut [Dual<N, D>],
    guess: &mut [f64],
    negligible: f64,
) -> Profile<N, D> {
    for (position, &(trial, choice)) in choices.iter().enumerate() {
        p[position] = response.drive(p[trial]) * (2.0 * choice - 1.0);
    }
    let (centre, weight) = (prior.centre(), prior.sd.powi(-2));
    // Without slopes, the last step is taken on the parabola, and so may be longer.
    let tolerance = if D == 0 { 1e-3 } else { 1e-8 };
    let mut log = Lanes::from_fn(|lane| guess[lane]);
    let (mut low, mut high) = (all(f64::NEG_INFINITY), all(f64::INFINITY));
    let mut round = 0;
    loop {
        let sharpness = if prior.is_free { exp(log) } else { all(prior.median) };
        let (log_likelihood, slope, bend) = evaluate(&p[..choices.len()], sharpness);
        let mut profile = Profile::new(log_likelihood);
        profile.parameters[0] = sharpness;
        if !prior.is_free {
            return profile;
        }
        let (gradient, curvature) = (slope - (log - centre) * weight, bend + weight);
        // Unequal limits, so that two of the longest steps cannot cancel.
        let step = (gradient / curvature.max(all(weight))).max(all(-1.0)).min(all(0.9));
        round += 1;
        profile.add_free(prior, log, ln(curvature));
        // The log likelihood is concave in the sharpness, so where it falls, its tangent at zero bounds it.
        let ceiling = if_positive(slope, all(f64::MAX), log_likelihood.value - slope + prior.log_peak());
        let unsettled = if_positive(ceiling - negligible, (gradient / curvature).abs(), all(0.0));
        if round == MOST_ROUNDS || !unsettled.0.iter().any(|&step| step > tolerance) {
            profile.log_joint += gradient * step * 0.5;
            guess[..N].copy_from_slice(&log.0);
            return profile;
        }
        // Newton's step, or bisection where it would leave what is known to hold the peak.
        (low, high) = (if_positive(gradient, log, low), if_positive(gradient, high, log));
        let next = log + step;
        log = if_positive((low - next).max(next - high), (low + high) * 0.5, next);
    }
}
