//! Polyphase resampling with a Kaiser window, as SciPy's `resample_poly` with mirrored ends.

use std::f64::consts::PI;

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;
use cohortex_task::{Result, bail};

/// The largest numerator or denominator of the ratio of the rates.
const FACTOR_LIMIT: u64 = 200_000;
const ZERO_CROSSINGS: usize = 10;
const KAISER_BETA: f64 = 5.0;
const TAPS_AT_ONCE: usize = 8;

pub struct Resampler {
    up: usize,
    down: usize,
    /// The old samples on each side that a new one can depend on.
    reach: usize,
    /// For each phase of a new sample between two old ones, the weights of the old from `reach` before it on.
    phases: Vec<[f32; TAPS_AT_ONCE]>,
}

impl Resampler {
    pub fn new(old_rate: f64, new_rate: f64) -> Result<Self> {
        let Some((up, down)) = lowest_terms(new_rate / old_rate) else {
            bail!(
                "`resample`: {new_rate} Hz is no simple fraction of the recording's {old_rate} Hz; choose one that is"
            );
        };
        let (scale, half) = (up.max(down) as f64, ZERO_CROSSINGS * up.max(down));
        let tap = |offset: usize| {
            let (angle, share) = (PI * offset as f64 / scale, offset as f64 / half as f64);
            bessel_i0(KAISER_BETA * (1.0 - share * share).sqrt()) * if offset == 0 { 1.0 } else { angle.sin() / angle }
        };
        let taps: Vec<_> = (0..=half).map(tap).collect();
        let gain = up as f64 / (2.0 * taps.iter().sum::<f64>() - taps[0]);
        let reach = half / up + 1;
        let width = (2 * reach + 1).next_multiple_of(TAPS_AT_ONCE);
        let weight = |index: usize| {
            let (phase, old) = (index / width, index % width);
            taps.get((phase + reach * up).abs_diff(old * up)).map_or(0.0, |tap| (tap * gain) as f32)
        };
        let weights: Vec<_> = (0..up * width).map(weight).collect();
        Ok(Self { up, down, reach, phases: weights.as_chunks().0.to_vec() })
    }

    pub fn length(&self, old_length: usize) -> usize {
        (old_length * self.up).div_ceil(self.down)
    }

    /// One channel.
    pub fn apply(&self, old: &[f32]) -> Vec<f32> {
        let (vectors, period) = (self.phases.len() / self.up, (2 * (old.len() as isize - 1)).max(1));
        let mirrored = |place: isize| old[place.rem_euclid(period).min(period - place.rem_euclid(period)) as usize];
        let mut padded: Vec<_> = (-(self.reach as isize)..0).map(mirrored).collect();
        padded.extend(old);
        padded.extend((old.len() as isize..).take(vectors * TAPS_AT_ONCE).map(mirrored));

        let mut new = vec![0.0; self.length(old.len())];
        let (out, padded, step) = (&mut new[..], &padded[..], (self.down / self.up, self.down % self.up));
        vectorised!({
            let (mut first, mut phase) = (0, 0);
            for out in out {
                let mut sums = Lanes::<f32, TAPS_AT_ONCE>::default();
                for (weights, values) in
                    self.phases[phase * vectors..][..vectors].iter().zip(padded[first..].as_chunks().0)
                {
                    sums = Lanes(*weights).mul_add(Lanes(*values), sums);
                }
                *out = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
                (first, phase) = (first + step.0, phase + step.1);
                if phase >= self.up {
                    (first, phase) = (first + 1, phase - self.up);
                }
            }
        });
        new
    }
}

/// By continued fractions. Files round their rates, so a fraction that drifts by under 0.4 ms in an hour will do.
fn lowest_terms(ratio: f64) -> Option<(usize, usize)> {
    let (mut before, mut best, mut rest) = ((0, 1), (1_u64, 0_u64), ratio);
    let error = |(up, down): (u64, u64)| (up as f64 / down as f64 / ratio - 1.0).abs();
    while error(best) > 1e-12 {
        let whole = (rest + 1e-9).floor().min(1e9);
        let next = (whole as u64 * best.0 + before.0, whole as u64 * best.1 + before.1);
        if next.0.max(next.1) > FACTOR_LIMIT {
            break;
        }
        (before, best, rest) = (best, next, 1.0 / (rest - whole).abs());
    }
    (error(best) < 1e-7).then_some((best.0 as usize, best.1 as usize))
}

fn bessel_i0(x: f64) -> f64 {
    (1..=25).rev().fold(1.0, |sum, k| 1.0 + sum * (x / f64::from(2 * k)).powi(2))
}
