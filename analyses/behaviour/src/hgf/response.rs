//! How expectations show in responses. Given the expectations, each model finds its own best parameters, so that
//! only the learner's are searched.

use std::f64::consts::{LOG2_E, TAU};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dual::{Dual, Values, all, if_positive};
use crate::fitting::{Parameter, Scale};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    /// Speed follows 1/(1 + surprise).
    #[default]
    SpeedSurprise,
    /// Speed follows the expectation.
    SpeedBelief,
    /// Speed follows the expectation's precision.
    SpeedPrecision,
    /// Choices follow the expectation's log odds, times `zeta`.
    UnitSquare,
    /// Choices follow twice the expectation less 1, times `beta`.
    Softmax,
    /// No responses: the parameters that best predict the inputs.
    Ideal,
}

impl Response {
    pub fn is_speed(self) -> bool {
        matches!(self, Self::SpeedSurprise | Self::SpeedBelief | Self::SpeedPrecision)
    }

    pub fn is_choice(self) -> bool {
        matches!(self, Self::UnitSquare | Self::Softmax)
    }

    /// With their default priors.
    pub fn parameters(self) -> Vec<Parameter> {
        let free = |name, median, sd| Parameter::free(name, Scale::Log, median, sd);
        let or_zero = |name, median| free(name, median, 1.0).or_fixed_at(&[0.0]);
        match self {
            Self::UnitSquare => vec![or_zero("zeta", 48.0)],
            Self::Softmax => vec![or_zero("beta", 48.0)],
            Self::Ideal => Vec::new(),
            _ => vec![
                or_zero("zeta1_valid", 2.0),
                or_zero("zeta1_invalid", 2.0),
                or_zero("zeta2", 0.3),
                free("zeta3", 0.2, 2.0),
            ],
        }
    }

    /// What the response is linear in: the attention to a 1 for speeds, and for choices the argument of the logistic.
    #[inline(always)]
    pub fn drive<const N: usize, const D: usize>(self, p: Dual<N, D>) -> Dual<N, D> {
        match self {
            Self::SpeedSurprise => (1.0 - p.ln() * LOG2_E).recip(),
            Self::SpeedPrecision => {
                let side = if_positive(p.value - 0.5, all(1.0), all(-1.0));
                ((p.bernoulli_variance().recip() - 4.0) * side).logistic()
            }
            Self::UnitSquare => (p * (1.0 - p).recip()).ln(),
            Self::Softmax => p * 2.0 - 1.0,
            Self::SpeedBelief | Self::Ideal => p,
        }
    }

    /// The expected speed, or the probability of a 1.
    #[inline(always)]
    pub fn predict(self, p: f64, input: f64, parameters: &[f64]) -> f64 {
        let drive = self.drive(Dual::<1, 0>::constant(all(p)));
        match *parameters {
            [valid, _, gain, _] if input == 1.0 => valid + gain * drive.value[0],
            [_, invalid, gain, _] => invalid + gain * (1.0 - drive.value[0]),
            [sharpness] => (drive * sharpness).logistic().value[0],
            _ => p,
        }
    }
}

/// A response model at its best parameters, for `N` settings of the learner's.
pub struct Profile<const N: usize, const D: usize> {
    /// At the best parameters their own change does not matter, so the slopes are also those of `log_joint`.
    pub log_likelihood: Dual<N, D>,
    /// With the prior of the response model's parameters.
    pub log_joint: Values<N>,
    /// What integrating over them adds to `log_joint`, by Laplace's approximation.
    pub log_width: Values<N>,
    pub parameters: [Values<N>; 4],
}

impl<const N: usize, const D: usize> Profile<N, D> {
    #[inline(always)]
    pub fn new(log_likelihood: Dual<N, D>) -> Self {
        Self { log_likelihood, log_joint: log_likelihood.value, log_width: all(0.0), parameters: [all(f64::NAN); 4] }
    }

    /// Counts in a free parameter, from its logarithm and that of its pivot in the curvature.
    #[inline(always)]
    pub fn add_free(&mut self, prior: &Parameter, log: Values<N>, log_pivot: Values<N>) {
        let deviation = (log - prior.centre()) / prior.sd;
        self.log_joint += all(prior.log_peak()) - deviation * deviation * 0.5;
        self.log_width += (all(TAU.ln()) - log_pivot) * 0.5;
    }
}

/// The ideal observer, who is scored on the inputs themselves.
#[inline(always)]
pub fn score_inputs<const N: usize, const D: usize>(responses: &[(usize, f64)], p: &[Dual<N, D>]) -> Profile<N, D> {
    let mut total = Dual::constant(all(0.0));
    // Each factor is at least 0.001, so this many need only one logarithm.
    for stretch in responses.chunks(32) {
        let mut product = Dual::constant(all(1.0));
        for &(trial, input) in stretch {
            product = product * (p[trial] * (2.0 * input - 1.0) + (1.0 - input));
        }
        total = total + product.ln();
    }
    Profile::new(total)
}
