//! The haemodynamic response, and its exact convolution with events.

use cohortex_numerics::distributions::{gamma_cdf, gamma_pdf};
use cohortex_toolkit::Timing;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Seconds after which the response is cut.
const LENGTH: f64 = 32.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hrf {
    /// SPM's double gamma, which peaks at 5 s.
    #[default]
    Spm,
    /// Glover's double gamma, with an earlier and deeper undershoot.
    Glover,
    /// FSL's single gamma, with a mean lag of 6 s.
    Gamma,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub onset: f64,
    pub duration: f64,
    pub height: f64,
}

impl Hrf {
    /// The weight, shape and scale of each gamma density.
    fn terms(self) -> &'static [[f64; 3]] {
        match self {
            Self::Spm => &[[1.0, 6.0, 1.0], [-1.0 / 6.0, 16.0, 1.0]],
            Self::Glover => &[[1.0, 6.0 / 0.9, 0.9], [-0.48, 12.0 / 0.9, 0.9]],
            Self::Gamma => &[[1.0, 4.0, 1.5]],
        }
    }

    /// The integral, value and slope of the response, before it is scaled to unit area.
    fn at(self, time: f64) -> [f64; 3] {
        let mut sums = [0.0; 3];
        for &[weight, shape, scale] in self.terms().iter().filter(|_| time > 0.0) {
            let x = time.min(LENGTH) / scale;
            let density = if time <= LENGTH { weight * gamma_pdf(x, shape) / scale } else { 0.0 };
            sums[0] += weight * gamma_cdf(x, shape);
            sums[1] += density;
            sums[2] += density * ((shape - 1.0) / x - 1.0) / scale;
        }
        sums
    }

    /// The response to `events` at each volume, and its derivative in time.
    pub fn convolve(self, events: &[Event], timing: Timing, volumes: usize) -> [Vec<f64>; 2] {
        let (area, mut response, mut slope) = (self.at(LENGTH)[0], vec![0.0; volumes], vec![0.0; volumes]);
        let volume_at = |time: f64| (((time - timing.start) / timing.tr) as usize).min(volumes - 1);
        for event in events {
            for volume in volume_at(event.onset)..=volume_at(event.onset + event.duration + LENGTH + timing.tr) {
                let since = timing.start + volume as f64 * timing.tr - event.onset;
                let begun = self.at(since);
                let [value, change] = if event.duration == 0.0 {
                    [begun[1], begun[2]]
                } else {
                    let ended = self.at(since - event.duration);
                    [begun[0] - ended[0], begun[1] - ended[1]]
                };
                response[volume] += event.height * value / area;
                slope[volume] += event.height * change / area;
            }
        }
        [response, slope]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_the_sum_of_its_impulses_and_the_slope_is_its_derivative() {
        for hrf in [Hrf::Spm, Hrf::Glover, Hrf::Gamma] {
            let convolve = |events: &[Event], start| hrf.convolve(events, Timing { tr: 1.7, start }, 40);
            let block = [Event { onset: -2.3, duration: 5.0, height: 2.0 }];
            let impulse = |i: i32| Event { onset: -2.3 + 0.01 * (f64::from(i) + 0.5), duration: 0.0, height: 0.02 };
            let ([response, slope], later) = (convolve(&block, 0.5), convolve(&block, 0.500_001));
            let summed = convolve(&(0..500).map(impulse).collect::<Vec<_>>(), 0.5);
            for i in 0..40 {
                assert!((response[i] - summed[0][i]).abs() < 1e-5 && (slope[i] - summed[1][i]).abs() < 2e-4);
                assert!((slope[i] - (later[0][i] - response[i]) * 1e6).abs() < 1e-5);
            }
            let long = convolve(&[Event { onset: 0.0, duration: 100.0, height: 3.0 }], 0.0);
            assert!((long[0][30] - 3.0).abs() < 1e-12);
        }
    }
}
