//! Motion energy of a stream of frames.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use cohortex_numerics::elementary::ln_f32;
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;
use cohortex_task::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bank::Bank;
use super::space::{BATCH, Space};

const LANES: usize = 16;
type Centres = Lanes<f32, LANES>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pad {
    /// The first and last frames repeat.
    #[default]
    Edge,
    /// Black, as in pymoten: a false flash at each end.
    Zero,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub fps: f64,
    pub tr: Option<f64>,
    pub pad: Pad,
}

impl Timing {
    fn taps(&self) -> usize {
        (2.0 * self.fps / 3.0 + 1e-9) as usize
    }

    /// The sample of a frame, which is also the number of whole samples before it.
    pub fn sample(&self, frame: usize) -> usize {
        self.tr.map_or(frame, |tr| (frame as f64 / (self.fps * tr) + 1e-9) as usize)
    }

    /// The real and imaginary weights of a temporal frequency, from the oldest frame to the newest.
    fn weights(&self, frequency: f64) -> Vec<[f32; 2]> {
        let (taps, width) = (self.taps() as f64, (10.0 / frequency).min(0.3));
        let weight = |tap: usize| {
            let time = tap as f64 / taps - 0.5;
            let (sine, cosine) = (TAU * frequency * time * taps / self.fps).sin_cos();
            [cosine, sine].map(|wave| (wave * (-0.5 * (time / width).powi(2)).exp()) as f32)
        };
        (0..self.taps()).rev().map(weight).collect()
    }
}

/// One wave at one temporal frequency, and the shapes that it gives: each with 1, or −1 for the conjugate.
struct Channel {
    wave: usize,
    frequency: f64,
    weights: Vec<[f32; 2]>,
    shapes: Vec<(usize, f32)>,
}

pub struct Energy<'a> {
    timing: Timing,
    space: Space,
    channels: Vec<Channel>,
    /// Values per part of a filtered frame.
    stride: usize,
    /// The filtered frames that the next outputs need.
    recent: VecDeque<Vec<f32>>,
    spare: Vec<Vec<f32>>,
    /// Log energy, shape by centre, over the frames of this sample so far.
    sums: Vec<f32>,
    summed: usize,
    done: usize,
    /// Each filter's place in `sums`.
    places: Vec<usize>,
    emit: &'a mut dyn FnMut(&[f32]) -> Result<()>,
}

impl<'a> Energy<'a> {
    /// `emit` gets each sample's features.
    pub fn new(bank: &Bank, size: [usize; 2], timing: Timing, emit: &'a mut dyn FnMut(&[f32]) -> Result<()>) -> Self {
        let (space, stride) = (Space::new(bank, size), bank.centres().next_multiple_of(LANES));
        let mut channels: Vec<Channel> = Vec::new();
        for (number, (shape, &(wave, is_conjugate))) in bank.shapes.iter().zip(&space.waves).enumerate() {
            let (frequency, entry) = (shape.temporal, (number, if is_conjugate { -1.0 } else { 1.0 }));
            match channels.iter_mut().find(|channel| (channel.wave, channel.frequency) == (wave, frequency)) {
                Some(channel) => channel.shapes.push(entry),
                None => {
                    channels.push(Channel { wave, frequency, weights: timing.weights(frequency), shapes: vec![entry] })
                }
            }
        }
        let places = bank.filters.iter().map(|filter| filter.shape * stride + filter.centre).collect();
        let (recent, spare, sums) = (VecDeque::new(), Vec::new(), vec![0.0; bank.shapes.len() * stride]);
        Self { timing, space, channels, stride, recent, spare, sums, summed: 0, done: 0, places, emit }
    }

    /// Whole frames of luminance, each of `pixels` values.
    pub fn push(&mut self, frames: &[f32], pixels: usize) -> Result<()> {
        for batch in frames.chunks(BATCH * pixels) {
            let fresh = || vec![0.0; self.space.parts() * self.stride];
            let mut filtered: Vec<_> =
                (0..batch.len() / pixels).map(|_| self.spare.pop().unwrap_or_else(fresh)).collect();
            self.space.filter(batch, &mut filtered, self.stride);
            if self.done == 0 && self.recent.is_empty() {
                (0..self.timing.taps() / 2).for_each(|_| self.recent.push_back(self.padding(&filtered[0])));
            }
            self.recent.extend(filtered);
            // The last frame stays for the padding that `finish` adds.
            self.drain(self.timing.taps() + 1)?;
        }
        Ok(())
    }

    /// Gives the number of frames.
    pub fn finish(mut self) -> Result<usize> {
        if let Some(padding) = self.recent.back().map(|last| self.padding(last)) {
            self.recent.extend(std::iter::repeat_n(padding, self.timing.taps().div_ceil(2) - 1));
            self.drain(self.timing.taps())?;
        }
        Ok(self.done)
    }

    fn padding(&self, end: &[f32]) -> Vec<f32> {
        if self.timing.pad == Pad::Edge { end.to_vec() } else { vec![0.0; end.len()] }
    }

    /// Computes outputs while there are this many frames.
    fn drain(&mut self, least: usize) -> Result<()> {
        while self.recent.len() >= least {
            let frames: Vec<&[f32]> = self.recent.iter().take(self.timing.taps()).map(Vec::as_slice).collect();
            add_energies(&mut self.sums, &self.channels, &frames, self.stride);
            self.spare.extend(self.recent.pop_front());
            (self.done, self.summed) = (self.done + 1, self.summed + 1);
            if self.timing.sample(self.done) > self.timing.sample(self.done - 1) {
                let features: Vec<_> = self.places.iter().map(|&place| self.sums[place] / self.summed as f32).collect();
                (self.emit)(&features)?;
                self.sums.fill(0.0);
                self.summed = 0;
            }
        }
        Ok(())
    }
}

fn add_energies(sums: &mut [f32], channels: &[Channel], frames: &[&[f32]], stride: usize) {
    vectorised!(for channel in channels {
        for first in (0..stride).step_by(LANES) {
            // The real and imaginary parts of the frames, each under the cosine and the sine.
            let [mut real_cosine, mut real_sine, mut imaginary_cosine, mut imaginary_sine] = [Centres::default(); 4];
            let at = 2 * channel.wave * stride + first;
            for (frame, &[cosine, sine]) in frames.iter().zip(&channel.weights) {
                let real = Lanes(*frame[at..].first_chunk().expect("parts fill whole lanes"));
                let imaginary = Lanes(*frame[at + stride..].first_chunk().expect("parts fill whole lanes"));
                real_cosine = real.mul_add(Centres::splat(cosine), real_cosine);
                real_sine = real.mul_add(Centres::splat(sine), real_sine);
                imaginary_cosine = imaginary.mul_add(Centres::splat(cosine), imaginary_cosine);
                imaginary_sine = imaginary.mul_add(Centres::splat(sine), imaginary_sine);
            }
            for &(shape, sign) in &channel.shapes {
                let (real, imaginary) = (real_cosine - imaginary_sine * sign, real_sine + imaginary_cosine * sign);
                let energy = real.mul_add(real, imaginary * imaginary).sqrt() + 1e-5;
                let sums = &mut sums[shape * stride + first..][..LANES];
                for lane in 0..LANES {
                    sums[lane] += ln_f32(energy[lane]);
                }
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::*;
    use crate::motion::bank::Pyramid;

    fn energies(bank: &Bank, size: [usize; 2], timing: Timing, film: &[f32]) -> Vec<Vec<f32>> {
        let mut rows = Vec::new();
        let mut emit = |row: &[f32]| {
            rows.push(row.to_vec());
            Ok(())
        };
        let (mut energy, pixels) = (Energy::new(bank, size, timing, &mut emit), size[0] * size[1]);
        film.chunks(19 * pixels).for_each(|frames| energy.push(frames, pixels).unwrap());
        assert_eq!(energy.finish().unwrap(), film.len() / pixels);
        rows
    }

    fn pyramid(directions: &[f64]) -> Pyramid {
        let (spatial, temporal) = (vec![0.0, 2.0, 4.0], vec![0.0, 2.0]);
        Pyramid { spatial, temporal, directions: directions.to_vec(), spacing: 2.0, edges: false }
    }

    #[test]
    fn the_separable_route_matches_the_definition() {
        let mut stream = Random::new(1, "test").stream(0);
        let film: Vec<f32> = (0..23 * 12 * 15).map(|_| 100.0 * stream.uniform() as f32).collect();
        let bank = pyramid(&[0.0, 30.0, 90.0, 135.0, 180.0, 250.0, 315.0]).bank(15.0 / 12.0);
        let table = bank.table();
        let column = |name| table.numbers(name).unwrap();
        let [x, y, angle, f, sigma, t] =
            ["x", "y", "direction", "spatial_frequency", "sigma", "temporal_frequency"].map(column);
        for (fps, pad) in [(8.0, Pad::Edge), (9.0, Pad::Zero), (1.5, Pad::Edge)] {
            let timing = Timing { fps, tr: None, pad };
            let (rows, taps) = (energies(&bank, [12, 15], timing, &film), timing.taps());
            for (filter, frame) in (0..table.len()).flat_map(|filter| [0, 17, 22].map(|frame| (filter, frame))) {
                let (mut real, mut imaginary) = (0.0, 0.0);
                for (tap, pixel) in (0..taps).flat_map(|tap| (0..180).map(move |pixel| (tap, pixel))) {
                    let source = (frame + taps.div_ceil(2) - 1) as isize - tap as isize;
                    let is_shown = pad == Pad::Edge || (0..23).contains(&source);
                    let value = f64::from(film[source.clamp(0, 22) as usize * 180 + pixel]) * f64::from(is_shown);
                    let (u, v) =
                        ((pixel % 15) as f64 * 1.25 / 14.0 - x[filter], (pixel / 15) as f64 / 11.0 - y[filter]);
                    let (time, (sine, cosine)) = (tap as f64 / taps as f64 - 0.5, angle[filter].to_radians().sin_cos());
                    let size = value * (-(u * u + v * v) / (2.0 * sigma[filter].powi(2)) - time * time / 0.18).exp();
                    let phase = TAU * (f[filter] * (v * sine - u * cosine) + t[filter] * time * taps as f64 / fps);
                    (real, imaginary) = (real + size * phase.cos(), imaginary + size * phase.sin());
                }
                let (found, expected) = (f64::from(rows[frame][filter]).exp(), f64::hypot(real, imaginary));
                assert!((found - expected).abs() < 0.01, "filter {filter}, frame {frame}: {found} for {expected}");
            }
        }
    }

    #[test]
    fn a_grating_that_comes_from_the_left_drives_direction_180() {
        let phase = |at: usize| 4.0 * (at % 32) as f64 / 31.0 - 2.0 * (at / 1024) as f64 / 15.0;
        let film: Vec<_> = (0..50 * 1024).map(|at| 50.0 + 20.0 * (TAU * phase(at)).cos() as f32).collect();
        let bank = Pyramid { spatial: vec![4.0], ..pyramid(&[0.0, 90.0, 180.0]) }.bank(1.0);
        let rows = energies(&bank, [32, 32], Timing { fps: 15.0, tr: Some(1.0), pad: Pad::Edge }, &film);
        assert_eq!(rows.len(), 3, "the partial sample is dropped");
        let strongest = (0..rows[1].len()).max_by(|&a, &b| rows[1][a].total_cmp(&rows[1][b])).unwrap();
        let shape = bank.shapes[bank.filters[strongest].shape];
        assert_eq!((shape.direction, shape.temporal), (180.0, 2.0));
    }
}
