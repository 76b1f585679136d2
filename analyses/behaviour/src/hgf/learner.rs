//! How beliefs about a binary outcome change from trial to trial.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dual::{Dual, Values, all, if_positive};
use crate::fitting::{Parameter, Scale};

/// How near an expectation may come to 0 and 1.
const MARGIN: f64 = 0.001;
pub const MOST_PARAMETERS: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Learner {
    /// The two-level Hierarchical Gaussian Filter, whose volatility is constant.
    Hgf2,
    /// The three-level filter, which learns the volatility.
    #[default]
    Hgf3,
    /// The enhanced three-level filter, whose precisions cannot turn negative.
    Ehgf3,
    /// The delta rule, with a constant learning rate.
    RescorlaWagner,
    /// No learning: the expectation is `probability`.
    Known,
}

impl Learner {
    /// With their default priors, in the order that [`Filter::new`] takes.
    pub fn parameters(self) -> Vec<Parameter> {
        let omega = |name, median, sd| Parameter::free(name, Scale::Plain, median, sd);
        let second_level = [
            Parameter::fixed("mu2_0", Scale::Plain, 0.0, 1.0),
            Parameter::fixed("sigma2_0", Scale::Log, 0.1, 1.0).or_fixed_at(&[0.0]),
        ];
        let third_level = [
            Parameter::fixed("kappa", Scale::Log, 1.0, 1.0).or_fixed_at(&[0.0]),
            Parameter::fixed("mu3_0", Scale::Plain, 1.0, 1.0),
            Parameter::fixed("sigma3_0", Scale::Log, 1.0, 1.0).or_fixed_at(&[0.0]),
        ];
        let three_levels = |omegas: [Parameter; 2]| [&omegas[..], &second_level, &third_level].concat();
        match self {
            Self::Hgf2 => [&[omega("omega2", -3.0, 4.0)][..], &second_level].concat(),
            Self::Hgf3 => three_levels([omega("omega2", -3.0, 4.0), omega("omega3", -6.0, 4.0)]),
            Self::Ehgf3 => three_levels([omega("omega2", -3.0, 2.0), omega("omega3", 2.0, 2.0)]),
            Self::RescorlaWagner => vec![
                Parameter::free("learning_rate", Scale::Logit, 0.5, 2.0).or_fixed_at(&[0.0, 1.0]),
                Parameter::fixed("value_0", Scale::Logit, 0.5, 1.0).or_fixed_at(&[0.0, 1.0]),
            ],
            Self::Known => Vec::new(),
        }
    }
}

/// What the learner sees on a trial.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// 1 or 0.
    pub input: f64,
    /// What the `known` learner is told.
    pub probability: f64,
    /// Whether beliefs start afresh with this trial.
    pub resets: bool,
}

#[derive(Clone, Copy)]
struct Beliefs<const N: usize, const D: usize> {
    /// For the delta rule, the value.
    mu2: Dual<N, D>,
    sigma2: Dual<N, D>,
    mu3: Dual<N, D>,
    sigma3: Dual<N, D>,
    /// The variance that the second level gains in a trial. For the delta rule, the learning rate.
    drift: Dual<N, D>,
}

/// A learner at `N` settings of its parameters.
pub struct Filter<const N: usize, const D: usize> {
    learner: Learner,
    omega2: Dual<N, D>,
    /// `exp(omega3)`.
    theta: Dual<N, D>,
    kappa: Dual<N, D>,
    initial: Beliefs<N, D>,
    now: Beliefs<N, D>,
    /// 0, or NaN once a precision has not been positive or a state not finite.
    health: Values<N>,
}

impl<const N: usize, const D: usize> Filter<N, D> {
    /// `values` starts with the learner's parameters.
    #[inline(always)]
    pub fn new(learner: Learner, values: &[Dual<N, D>; MOST_PARAMETERS]) -> Self {
        let zero = Dual::constant(all(0.0));
        let [omega2, omega3, mu2, sigma2, kappa, mu3, sigma3] = *values;
        let initial = match learner {
            Learner::Hgf3 | Learner::Ehgf3 => {
                Beliefs { mu2, sigma2, mu3, sigma3, drift: kappa.mul_add(mu3, omega2).exp() }
            }
            Learner::Hgf2 => {
                Beliefs { mu2: values[1], sigma2: values[2], mu3: zero, sigma3: zero, drift: omega2.exp() }
            }
            _ => Beliefs { mu2: values[1], sigma2: zero, mu3: zero, sigma3: zero, drift: values[0] },
        };
        Self { learner, omega2, theta: omega3.exp(), kappa, initial, now: initial, health: all(0.0) }
    }

    /// 0 in the lanes where the model has not failed so far, else NaN.
    #[inline(always)]
    pub fn health(&self) -> Values<N> {
        let Beliefs { mu2, sigma2, mu3, sigma3, .. } = &self.now;
        self.health + (mu2.value + sigma2.value + mu3.value + sigma3.value) * 0.0
    }

    /// The probability of a 1 that is held as the trial begins.
    #[inline(always)]
    pub fn expect(&mut self, outcome: &Outcome) -> Dual<N, D> {
        if outcome.resets {
            (self.health, self.now) = (self.health(), self.initial);
        }
        match self.learner {
            Learner::Known => Dual::constant(all(outcome.probability)),
            Learner::RescorlaWagner => self.now.mu2,
            _ => self.now.mu2.logistic(),
        }
        .limited(MARGIN)
    }

    /// Learns from the outcome, which was expected with probability `p`. Gives the new `mu2`, `sigma2`, `epsilon2`,
    /// `mu3`, `sigma3` and `epsilon3`; NaN where the learner has none.
    #[inline(always)]
    pub fn learn(&mut self, p: Dual<N, D>, outcome: &Outcome) -> [Values<N>; 6] {
        let Beliefs { mu2, sigma2, mu3, sigma3, drift } = self.now;
        let none = all(f64::NAN);
        if let Learner::RescorlaWagner | Learner::Known = self.learner {
            self.now.mu2 = drift.mul_add(outcome.input - mu2, mu2);
            return [none; 6];
        }

        let h2 = (sigma2 + drift).recip();
        let new_sigma2 = (h2 + p.bernoulli_variance()).recip();
        let epsilon2 = new_sigma2 * (outcome.input - p);
        (self.now.mu2, self.now.sigma2) = (mu2 + epsilon2, new_sigma2);
        if self.learner == Learner::Hgf2 {
            return [self.now.mu2.value, new_sigma2.value, epsilon2.value, none, none, none];
        }

        let (kappa, half_kappa) = (self.kappa, self.kappa * 0.5);
        let q = epsilon2.mul_add(epsilon2, new_sigma2);
        let (delta, w, predicted_sigma3) = (q * h2 - 1.0, drift * h2, sigma3 + self.theta);
        let precision = if self.learner == Learner::Hgf3 {
            let weight = half_kappa * w;
            let precision = (kappa * weight).mul_add((w * 2.0 - 1.0).mul_add(delta, w), predicted_sigma3.recip());
            self.now.sigma3 = precision.recip();
            self.now.mu3 = self.now.sigma3.mul_add(weight * delta, mu3);
            self.now.drift = kappa.mul_add(self.now.mu3, self.omega2).exp();
            precision
        } else {
            self.now.mu3 = (half_kappa * w * delta).mul_add(predicted_sigma3, mu3);
            self.now.drift = kappa.mul_add(self.now.mu3, self.omega2).exp();
            let h2 = (sigma2 + self.now.drift).recip();
            let (delta, w) = (q * h2 - 1.0, self.now.drift * h2);
            let gain = half_kappa * kappa * w * (w * 2.0 - 1.0).mul_add(delta, w);
            let precision = predicted_sigma3.recip() + gain.at_least_zero();
            self.now.sigma3 = precision.recip();
            precision
        };
        self.health = if_positive(precision.value, self.health, none);
        let Beliefs { mu2, mu3, sigma3, .. } = &self.now;
        let epsilon3 = sigma3.value * h2.value * delta.value;
        [mu2.value, new_sigma2.value, epsilon2.value, mu3.value, sigma3.value, epsilon3]
    }
}

/// Fills `expectations`, one for each outcome, and gives the lanes' health. `None` once the model has failed in all.
#[inline(always)]
pub fn filter<const N: usize, const D: usize>(
    learner: Learner,
    values: &[Dual<N, D>; MOST_PARAMETERS],
    outcomes: &[Outcome],
    expectations: &mut Vec<Dual<N, D>>,
) -> Option<Values<N>> {
    let mut filter = Filter::new(learner, values);
    for stretch in outcomes.chunks(32) {
        for outcome in stretch {
            let p = filter.expect(outcome);
            expectations.push(p);
            filter.learn(p, outcome);
            if D > 0 {
                // Without whole vectors in memory to aim at, the compiler packs slopes across lanes and shuffles them.
                std::hint::black_box(&mut filter);
            }
        }
        if filter.health().0.iter().all(|health| health.is_nan()) {
            return None;
        }
    }
    Some(filter.health())
}
