//! The posterior over a learner's parameters, with the response model's at their best.

use cohortex_numerics::optimise::Point;
use cohortex_numerics::{vectorised, vectorised_512};

use super::choice;
use super::dual::{Dual, all};
use super::learner::{Filter, Learner, MOST_PARAMETERS, Outcome, filter};
use super::response::{Profile, Response, score_inputs};
use super::speed::Speeds;
use crate::fitting::{Space, add_prior};

/// The recursion is serial in trials, so places run side by side: enough of them to hide its latency.
pub const PLAIN_LANES: usize = 16;
const SLOPED_LANES: usize = 8;

#[derive(Clone, Debug)]
pub struct Model {
    pub learner: Learner,
    pub response: Response,
    pub learning: Space,
    pub responding: Space,
}

/// A subject's trials, less those that are dropped.
pub struct Session {
    pub outcomes: Vec<Outcome>,
    /// The fitted trials in order, each with its speed or choice; for the ideal observer, its input.
    pub responses: Vec<(usize, f64)>,
}

/// One trial of a learner.
pub struct Belief {
    pub expectation: f64,
    /// `mu2`, `sigma2`, `epsilon2`, `mu3`, `sigma3` and `epsilon3` after the trial; NaN where the learner has none.
    pub states: [f64; 6],
}

impl Belief {
    /// In bits.
    pub fn surprise(&self, input: f64) -> f64 {
        -(if input == 1.0 { self.expectation } else { 1.0 - self.expectation }).log2()
    }
}

/// The beliefs of a learner whose parameters start with `values`.
pub fn beliefs(learner: Learner, values: &[f64], outcomes: &[Outcome]) -> Vec<Belief> {
    let values = std::array::from_fn(|index| Dual::<1, 0>::constant(all(values.get(index).copied().unwrap_or(0.0))));
    vectorised!({
        let (mut filter, mut beliefs) = (Filter::new(learner, &values), Vec::with_capacity(outcomes.len()));
        for outcome in outcomes {
            let p = filter.expect(outcome);
            beliefs.push(Belief { expectation: p.value[0], states: filter.learn(p, outcome).map(|state| state[0]) });
        }
        beliefs
    })
}

pub struct Posterior<'a> {
    model: &'a Model,
    session: &'a Session,
    speeds: Speeds,
    /// Where each lane's last search for the sharpness of choices ended.
    guesses: [f64; PLAIN_LANES],
    /// The log density below which a marginal may be rough.
    pub negligible: f64,
}

impl<'a> Posterior<'a> {
    pub fn new(model: &'a Model, session: &'a Session) -> Self {
        let trials = session.responses.iter().map(|&(trial, speed)| (trial, session.outcomes[trial].input, speed));
        Self { model, session, speeds: Speeds::new(trials), guesses: [1.0; PLAIN_LANES], negligible: f64::NEG_INFINITY }
    }

    /// At up to `N` places, with the slopes along `D` axes from `first_axis`. NaN in lanes where the model fails.
    pub fn profile<const N: usize, const D: usize>(&mut self, places: &[&[f64]], first_axis: usize) -> Profile<N, D> {
        let negligible = if D == 0 { self.negligible } else { f64::NEG_INFINITY };
        let Self { model, session, speeds, guesses, .. } = self;
        let mut values = [Dual::<N, D>::constant(all(0.0)); MOST_PARAMETERS];
        for lane in 0..N {
            for (dual, (value, free)) in values.iter_mut().zip(model.learning.locate(places[lane % places.len()])) {
                dual.value[lane] = value;
                if let Some((axis, slope)) = free.filter(|(axis, _)| (first_axis..first_axis + D).contains(axis)) {
                    dual.slopes[axis - first_axis][lane] = slope;
                }
            }
        }
        let (learner, response, priors) = (model.learner, model.response, &model.responding.0[..]);
        let mut expectations = Vec::with_capacity(session.outcomes.len());
        let (values, p, outcomes, responses) = (&values, &mut expectations, &session.outcomes, &session.responses);
        let health = vectorised_512!(filter(learner, values, outcomes, p));
        let Some(health) = health else { return Profile::new(Dual::constant(all(f64::NAN))) };
        let p = &mut expectations[..];
        let mut profile = match response {
            Response::Ideal => vectorised_512!(score_inputs(responses, p)),
            _ if response.is_speed() => vectorised_512!(speeds.profile(response, priors, p)),
            _ => vectorised_512!(choice::profile(response, &priors[0], responses, p, guesses, negligible)),
        };
        profile.log_joint += health;
        profile
    }

    /// The log joint density and its gradient, for the search.
    pub fn joint(&mut self, points: &mut [&mut Point]) {
        for batch in points.chunks_mut(SLOPED_LANES) {
            match self.model.learning.dimensions() {
                0 | 1 => self.fill::<1>(batch, 0),
                dimensions => (0..dimensions).step_by(2).for_each(|axis| self.fill::<2>(batch, axis)),
            }
            batch.iter_mut().for_each(|point| add_prior(point));
        }
    }

    fn fill<const D: usize>(&mut self, batch: &mut [&mut Point], first_axis: usize) {
        let places: Vec<&[f64]> = batch.iter().map(|point| &point.at[..]).collect();
        let profile = self.profile::<SLOPED_LANES, D>(&places, first_axis);
        for (lane, point) in batch.iter_mut().enumerate() {
            point.value = profile.log_joint[lane].max(f64::NEG_INFINITY);
            for (slope, slopes) in point.gradient[first_axis..].iter_mut().zip(&profile.log_likelihood.slopes) {
                *slope = slopes[lane];
            }
        }
    }

    /// At each place, the log likelihood with the response model's parameters integrated out; −∞ where it fails.
    pub fn marginal(&mut self, places: &[impl AsRef<[f64]>]) -> Vec<f64> {
        let mut marginal = Vec::with_capacity(places.len());
        for batch in places.chunks(PLAIN_LANES) {
            let profile = self.profile::<PLAIN_LANES, 0>(&batch.iter().map(AsRef::as_ref).collect::<Vec<_>>(), 0);
            let lanes = (profile.log_joint + profile.log_width).0;
            marginal
                .extend(lanes[..batch.len()].iter().map(|&log| if log.is_finite() { log } else { f64::NEG_INFINITY }));
        }
        marginal
    }
}
