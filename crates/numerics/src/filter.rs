//! Zero-phase recursive filters, with channels in the vector lanes.

use std::f64::consts::PI;

use crate::lanes::Lanes;
use crate::vectorised_512;

/// Rows of samples must hold a multiple of this many channels.
pub const STRIP: usize = 8;
/// Samples that stay in registers from one section to the next.
const TOGETHER: usize = 4;

type Strip = Lanes<f64, STRIP>;

/// A biquad with the numerator `gain · [1, b1, 1]` and the denominator `[1, a1, a2]`.
#[derive(Clone, Copy, Debug)]
pub struct Section {
    gain: f64,
    b1: f64,
    a1: f64,
    a2: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Low,
    High,
}

/// The sections of a Butterworth filter of even order.
pub fn butterworth(pass: Pass, order: usize, hertz: f64, rate: f64) -> impl Iterator<Item = Section> {
    let k = (PI * hertz / rate).tan();
    (0..order / 2).map(move |index| {
        let q = 2.0 * (PI * (2 * index + 1) as f64 / (2 * order) as f64).sin();
        let a0 = 1.0 + q * k + k * k;
        let (gain, b1) = if pass == Pass::Low { (k * k, 2.0) } else { (1.0, -2.0) };
        Section { gain: gain / a0, b1, a1: 2.0 * (k * k - 1.0) / a0, a2: (1.0 - q * k + k * k) / a0 }
    })
}

/// A notch whose width is its frequency over `quality`.
pub fn notch(hertz: f64, quality: f64, rate: f64) -> Section {
    let gain = 1.0 / (1.0 + (PI * hertz / (quality * rate)).tan());
    let b1 = -2.0 * (2.0 * PI * hertz / rate).cos();
    Section { gain, b1, a1: gain * b1, a2: 2.0 * gain - 1.0 }
}

/// Filters rows of `width` channels forward and backward in place, as SciPy's `sosfiltfilt` does: each end is
/// extended by odd reflection over up to `padding` samples, and each pass starts in a steady state.
pub fn zero_phase(sections: &[Section], rows: &mut [f32], width: usize, padding: usize) {
    assert!(width.is_multiple_of(STRIP) && rows.len().is_multiple_of(width));
    let Some(last) = (rows.len() / width).checked_sub(1).filter(|_| !sections.is_empty()) else { return };
    let row = |index: usize| &rows[index * width..][..width];
    let reflected = |end, other| row(end).iter().zip(row(other)).map(|(end, other)| 2.0 * end - other);
    let padding = padding.min(last);
    let mut before: Vec<_> = (1..=padding).rev().flat_map(|step| reflected(0, step)).collect();
    let mut after: Vec<_> = (1..=padding).flat_map(|step| reflected(last, last - step)).collect();

    let mut cascade = Cascade::steady(sections, before.get(..width).unwrap_or(row(0)));
    for part in [&mut before[..], rows, &mut after] {
        cascade.run::<false>(part);
    }
    let end = after.rchunks(width).next().unwrap_or(&rows[last * width..]);
    let mut cascade = Cascade::steady(sections, end);
    for part in [&mut after[..], rows] {
        cascade.run::<true>(part);
    }
}

struct Cascade<'a> {
    sections: &'a [Section],
    /// That of all sections, applied once.
    gain: f64,
    /// For each strip, each section's two delays, in the transposed direct form.
    states: Vec<[Strip; 2]>,
}

impl<'a> Cascade<'a> {
    /// In the state that an endless run of this row would leave.
    fn steady(sections: &'a [Section], row: &[f32]) -> Self {
        let gain = sections.iter().map(|section| section.gain).product();
        let mut states = Vec::new();
        for &strip in row.as_chunks::<STRIP>().0 {
            let mut x = Lanes(strip).map(f64::from) * gain;
            for Section { b1, a1, a2, .. } in sections {
                let y = x * ((2.0 + b1) / (1.0 + a1 + a2));
                states.push([y - x, x - y * *a2]);
                x = y;
            }
        }
        Self { sections, gain, states }
    }

    fn run<const BACKWARD: bool>(&mut self, rows: &mut [f32]) {
        let (strips, mut rest) = (self.states.len() / self.sections.len(), rows.as_chunks_mut::<STRIP>().0);
        vectorised_512!(while !rest.is_empty() {
            let count = if rest.len() >= TOGETHER * strips { TOGETHER } else { 1 };
            let next = if BACKWARD {
                rest.split_off_mut(rest.len() - count * strips..)
            } else {
                rest.split_off_mut(..count * strips)
            };
            let next = next.expect("whole rows are left");
            if count == 1 { self.step::<1, BACKWARD>(next) } else { self.step::<TOGETHER, BACKWARD>(next) }
        });
    }

    /// Takes `N` rows through every section.
    #[inline(always)]
    fn step<const N: usize, const BACKWARD: bool>(&mut self, rows: &mut [[f32; STRIP]]) {
        let (strips, gain) = (rows.len() / N, self.gain);
        for strip in 0..strips {
            let mut values = [Strip::default(); N];
            for row in 0..N {
                values[row] = Lanes(rows[row * strips + strip]).map(f64::from) * gain;
            }
            for (section, state) in self.sections.iter().zip(&mut self.states[strip * self.sections.len()..]) {
                let (Section { b1, a1, a2, .. }, [mut first, mut second]) = (*section, *state);
                for step in 0..N {
                    let value = &mut values[if BACKWARD { N - 1 - step } else { step }];
                    let (x, y) = (*value, *value + first);
                    first = y.mul_add(Strip::splat(-a1), x.mul_add(Strip::splat(b1), second));
                    second = y.mul_add(Strip::splat(-a2), x);
                    *value = y;
                }
                *state = [first, second];
            }
            for row in 0..N {
                rows[row * strips + strip] = values[row].map(|value| value as f32).0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(sections: &[Section], signal: &[f64], padding: usize) -> Vec<f64> {
        let mut rows: Vec<_> = signal.iter().flat_map(|&value| [value as f32; 2 * STRIP]).collect();
        zero_phase(sections, &mut rows, 2 * STRIP, padding);
        rows.chunks(2 * STRIP).map(|row| row[STRIP + 3].into()).collect()
    }

    #[test]
    fn cut_offs_halve_a_sine_without_shifting_it() {
        let band = butterworth(Pass::High, 4, 5.0, 500.0).chain(butterworth(Pass::Low, 8, 100.0, 500.0));
        let sections: Vec<_> = band.chain([notch(50.0, 30.0, 500.0)]).collect();
        for (hertz, gain) in [(0.5, 0.0), (5.0, 0.5), (22.0, 1.0), (50.0, 0.0), (100.0, 0.5), (200.0, 0.0)] {
            let sine: Vec<_> = (0..4000).map(|sample| (2.0 * PI * hertz * f64::from(sample) / 500.0).sin()).collect();
            let found = filtered(&sections, &sine, 500);
            assert!((1500..2500).all(|at| (found[at] - gain * sine[at]).abs() < 1e-3), "{hertz} Hz");
        }
    }

    #[test]
    fn the_ends_are_those_of_scipy() {
        // sosfiltfilt(butter(2, 10, fs=100, output="sos"), [3, 1, 4, 1, 5, 9, 2, 6], padlen=7)
        let expected = [2.979448, 3.008315, 3.212046, 3.662793, 4.285347, 4.916545, 5.474411, 5.99736];
        let sections: Vec<_> = butterworth(Pass::Low, 2, 10.0, 100.0).collect();
        let found = filtered(&sections, &[3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0], 100);
        assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 2e-6), "{found:?}");
        assert_eq!(filtered(&sections, &[7.0], 100), [7.0]);
    }
}
