//! A Bayesian observer who compares two stimuli, the first from a memory that fades.

use std::collections::BTreeMap;

use cohortex_numerics::descriptive::{mean, sum_of_squares};
use cohortex_numerics::distributions::{normal_cdf, normal_ln_pdf, normal_ln_sf};
use cohortex_numerics::optimise::Point;
use cohortex_task::Random;

use crate::fitting::{Fit, Space, add_prior, log_prior, log_width, sampled_evidence, search};

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub first: f64,
    pub second: f64,
    pub delay: f64,
}

/// The mean and standard deviation of all the stimuli.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub mean: f64,
    pub sd: f64,
}

impl Spread {
    pub fn of(pairs: &[Pair]) -> Self {
        let stimuli: Vec<f64> = pairs.iter().flat_map(|pair| [pair.first, pair.second]).collect();
        Self { mean: mean(&stimuli), sd: (sum_of_squares(&stimuli) / stimuli.len() as f64).sqrt() }
    }

    /// Whether a first stimulus that drifts to the mean moves away from the second (Karim et al. 2012).
    pub fn order(&self, pair: Pair) -> &'static str {
        let offset = |stimulus: f64| Some(stimulus - self.mean).filter(|off| off.abs() > 1e-9 * self.sd).unwrap_or(0.0);
        let (first, second) = (offset(pair.first), offset(pair.second));
        match () {
            _ if pair.first == pair.second => "equal",
            _ if first * second < 0.0 => "straddling",
            _ if first.abs() <= second.abs() => "preferred",
            _ => "nonpreferred",
        }
    }
}

/// `sigma`, `fade`, `lapse`, `prior_mean` and `prior_sd`.
#[derive(Clone, Copy, Debug)]
pub struct Observer(pub [f64; 5]);

impl Observer {
    pub fn at(space: &Space, at: &[f64]) -> Self {
        Self(space.values(at).try_into().expect("the observer has five parameters"))
    }

    /// How far the second's posterior mean exceeds the first's, in its standard deviations, and the derivatives.
    fn separation(&self, pair: Pair) -> (f64, [f64; 5]) {
        let [sigma, fade, _, prior_mean, prior_sd] = self.0;
        let precision = prior_sd.powi(-2);
        let v = [sigma * sigma + fade * pair.delay, sigma * sigma];
        let w = v.map(|v| 1.0 / (1.0 + v * precision));
        let pull = [prior_mean - pair.first, pair.second - prior_mean];
        let sd = (w[0] * w[0] * v[0] + w[1] * w[1] * v[1]).sqrt();
        let z = (w[0] * pull[0] + w[1] * pull[1]) / sd;
        let by_w = [0, 1].map(|i| (pull[i] - z * w[i] * v[i] / sd) / sd);
        let by_v = [0, 1].map(|i| -w[i] * w[i] * (precision * by_w[i] + 0.5 * z / (sd * sd)));
        let by_precision = -(by_w[0] * w[0] * w[0] * v[0] + by_w[1] * w[1] * w[1] * v[1]);
        let by_prior_sd = -2.0 * precision / prior_sd * by_precision;
        (z, [2.0 * sigma * (by_v[0] + by_v[1]), pair.delay * by_v[0], 0.0, (w[0] - w[1]) / sd, by_prior_sd])
    }

    /// The probability that the second is judged higher.
    pub fn p_second(&self, pair: Pair) -> f64 {
        let lapse = self.0[2];
        lapse / 2.0 + (1.0 - lapse) * normal_cdf(self.separation(pair).0)
    }

    fn log_likelihood(&self, tallies: &[(Pair, [f64; 2])]) -> (f64, [f64; 5]) {
        let lapse = self.0[2];
        let (mut total, mut gradient) = (0.0, [0.0; 5]);
        for &(pair, counts) in tallies {
            let (z, slopes) = self.separation(pair);
            let mut by_z = 0.0;
            for (sign, count) in [-1.0, 1.0].into_iter().zip(counts).filter(|(_, count)| *count > 0.0) {
                let heeding = normal_cdf(sign * z);
                let p = lapse / 2.0 + (1.0 - lapse) * heeding;
                let ln_p = if lapse == 0.0 { normal_ln_sf(-sign * z) } else { p.ln() };
                total += count * ln_p;
                by_z += count * sign * (1.0 - lapse) * (normal_ln_pdf(z) - ln_p).exp();
                gradient[2] += count * (0.5 - heeding) / p;
            }
            gradient.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += by_z * slope);
        }
        (total, gradient)
    }
}

/// Fits the answered trials, each with whether the second was chosen. `None` if no start has a likelihood.
pub fn fit(space: &Space, trials: &[(Pair, bool)], starts: u32, random: Random) -> Option<(Observer, Fit)> {
    // Designs repeat a few dozen pairs, so the likelihood visits each once.
    let mut tallies = BTreeMap::new();
    for &(pair, chose_second) in trials {
        let key = [pair.first, pair.second, pair.delay].map(f64::to_bits);
        tallies.entry(key).or_insert((pair, [0.0; 2])).1[usize::from(chose_second)] += 1.0;
    }
    let tallies: Vec<_> = tallies.into_values().collect();
    let mut joint = |points: &mut [&mut Point]| {
        for point in points {
            let (value, gradient) = Observer::at(space, &point.at).log_likelihood(&tallies);
            for ((_, free), by_value) in space.locate(&point.at).zip(gradient) {
                free.inspect(|&(axis, slope)| point.gradient[axis] = by_value * slope);
            }
            point.value = value;
            add_prior(point);
        }
    };
    let peak = search(&mut joint, space.dimensions(), starts, random)?;
    let laplace = peak.value + log_width(&mut joint, &peak.at);
    let likelihoods =
        |places: &[Vec<f64>]| places.iter().map(|at| Observer::at(space, at).log_likelihood(&tallies).0).collect();
    let observer = Observer::at(space, &peak.at);
    let fit = Fit {
        responses: trials.len(),
        log_likelihood: peak.value - log_prior(&peak.at),
        log_joint: peak.value + space.log_jacobian(),
        laplace,
        log_evidence: if laplace.is_nan() { sampled_evidence(likelihoods, peak.at.len(), random) } else { laplace },
        parameters: space.0.iter().copied().zip(observer.0).collect(),
    };
    Some((observer, fit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fitting::Setting;
    use crate::simulate;
    use crate::time_order::Model;

    const STIMULUS_SD: f64 = 7.118;

    /// The fits with and without fade.
    fn fits(truth: Observer, subject: u64) -> [(Observer, Fit); 2] {
        let trials = simulate::comparisons(truth, &mut Random::new(1, "test").stream(subject));
        let spread = Spread::of(&trials.iter().map(|(pair, _)| *pair).collect::<Vec<_>>());
        [None, Some(Setting::Fixed(0.0))].map(|fade| {
            let space = Model { fade, ..Model::default() }.space(spread, "").unwrap();
            fit(&space, &trials, 4, Random::new(0, "starts")).unwrap()
        })
    }

    #[test]
    fn the_gradient_is_the_likelihoods() {
        let tallies = [(Pair { first: 30.0, second: 33.0, delay: 2.0 }, [3.0, 5.0])];
        let values = [2.0, 1.5, 0.1, 35.0, 4.0];
        let gradient = Observer(values).log_likelihood(&tallies).1;
        for (index, slope) in gradient.into_iter().enumerate() {
            let [below, above] = [-1e-6, 1e-6].map(|step| {
                let mut moved = values;
                moved[index] += step;
                Observer(moved).log_likelihood(&tallies).0
            });
            assert!((slope - (above - below) / 2e-6).abs() < 1e-6, "parameter {index}");
        }
    }

    #[test]
    fn a_planted_fade_is_recovered() {
        let fits: Vec<_> =
            (0..20).map(|subject| fits(Observer([2.0, 5.0, 0.03, 34.0, STIMULUS_SD]), subject)).collect();
        let fade = mean(&fits.iter().map(|[(observer, _), _]| observer.0[1].ln()).collect::<Vec<_>>()).exp();
        assert!((fade - 5.0).abs() < 0.7, "{fade}");
        assert!(fits.iter().all(|[(_, with), (_, without)]| with.log_evidence > without.log_evidence + 3.0));
    }

    #[test]
    fn without_fade_there_is_rarely_evidence_for_it() {
        let misled = |&subject: &u64| {
            let [(_, with), (_, without)] = fits(Observer([3.0, 0.0, 0.03, 34.0, STIMULUS_SD]), subject);
            with.log_evidence - without.log_evidence > 3.0_f64.ln()
        };
        assert!((0..200).filter(misled).count() <= 10);
    }

    #[test]
    fn a_stimulus_at_the_mean_counts_as_between() {
        let order = |first, second| Spread { mean: 0.1 + 0.2, sd: 1.0 }.order(Pair { first, second, delay: 1.0 });
        assert_eq!([order(0.3, 2.0), order(2.0, 0.3), order(-1.0, -2.0)], ["preferred", "nonpreferred", "preferred"]);
        assert_eq!([order(0.0, 1.0), order(2.0, 2.0)], ["straddling", "equal"]);
    }
}
