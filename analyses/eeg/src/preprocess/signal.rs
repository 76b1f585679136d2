//! A run in memory, sample by sample with the channels side by side.

use cohortex_formats::eeg::Recording;
use cohortex_numerics::filter::{self, Pass, STRIP, Section};
use cohortex_numerics::linalg::{Matrix, View, add_gram};

/// Samples that are handled together, so that they stay in the cache.
pub const BLOCK: usize = 256;

#[derive(Default)]
pub struct Signal {
    pub rate: f64,
    pub channels: usize,
    /// The values in a row: the channels, then zeros up to a whole number of vectors.
    pub width: usize,
    pub values: Vec<f32>,
}

impl Signal {
    pub fn zeros(rate: f64, channels: usize, samples: usize) -> Self {
        let width = channels.next_multiple_of(STRIP);
        Self { rate, channels, width, values: vec![0.0; samples * width] }
    }

    /// Channels that are `skipped` stay zero. If a high-pass follows, `from_first` takes each channel's first value
    /// off, so that a large offset costs no digits.
    pub fn read(recording: &Recording, skipped: &[usize], from_first: bool) -> Self {
        let mut signal = Self::zeros(recording.rate, recording.channels.len(), recording.length());
        let mut offsets = vec![0.0; signal.channels];
        for (channel, offset) in recording.channels.iter().zip(offsets.chunks_mut(1)).filter(|_| from_first) {
            recording.read(channel, 0, offset, |value| value);
        }
        let mut column = [0.0; BLOCK];
        for (block, start) in signal.values.chunks_mut(BLOCK * signal.width).zip((0..).step_by(BLOCK)) {
            let column = &mut column[..block.len() / signal.width];
            for (index, channel) in recording.channels.iter().enumerate().filter(|(index, _)| !skipped.contains(index))
            {
                let offset = offsets[index];
                recording.read(channel, start, column, |value| (value - offset) as f32);
                block.chunks_exact_mut(signal.width).zip(&*column).for_each(|(row, value)| row[index] = *value);
            }
        }
        signal
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    /// Samples × channels.
    pub fn view(&self) -> View<'_, f32> {
        View::strided(&self.values, self.len(), self.channels, self.width)
    }

    /// The sample and channel of the first value that is not finite.
    pub fn first_non_finite(&self) -> Option<(usize, usize)> {
        let is_finite = self.values.iter().fold(true, |all, value| all & value.is_finite());
        let place = if is_finite { None } else { self.values.iter().position(|value| !value.is_finite()) };
        place.map(|place| (place / self.width, place % self.width))
    }

    /// Becomes a copy of `other`, in the memory that it has.
    pub fn copy_from(&mut self, other: &Signal) {
        (self.rate, self.channels, self.width) = (other.rate, other.channels, other.width);
        self.values.clone_from(&other.values);
    }

    /// Applies zero-phase Butterworth filters of this order and the notches, as one cascade.
    pub fn filter(&mut self, high_pass: Option<f64>, low_pass: Option<f64>, order: usize, notches: &[f64]) {
        let passes = [(Pass::High, high_pass), (Pass::Low, low_pass)]
            .into_iter()
            .filter_map(|(pass, hertz)| Some((pass, hertz?)));
        let mut sections: Vec<Section> =
            passes.flat_map(|(pass, hertz)| filter::butterworth(pass, order, hertz, self.rate)).collect();
        sections.extend(notches.iter().map(|&hertz| filter::notch(hertz, 30.0, self.rate)));
        let padding = (self.rate * high_pass.map_or(1.0, |hertz| (3.0 / hertz).max(1.0))).round_ties_even();
        filter::zero_phase(&sections, &mut self.values, self.width, padding as usize);
    }
}

/// Sums of the channels and of their products, over one run or several.
pub struct Moments {
    count: usize,
    /// What is taken off every sample first, so that large offsets do not cancel later.
    origin: Vec<f64>,
    /// Of the channels and a constant 1.
    products: Matrix,
}

impl Moments {
    pub fn new(channels: usize) -> Self {
        Self { count: 0, origin: vec![0.0; channels], products: Matrix::zeros(channels + 1, channels + 1) }
    }

    pub fn add(&mut self, signal: &Signal) {
        if self.count == 0 {
            self.origin = signal.values[..signal.channels].iter().map(|&value| value.into()).collect();
        }
        let (columns, mut block) = (signal.channels + 1, vec![1.0; 2 * BLOCK * (signal.channels + 1)]);
        for rows in signal.values.chunks(2 * BLOCK * signal.width) {
            for (wide, row) in block.chunks_exact_mut(columns).zip(rows.chunks_exact(signal.width)) {
                wide.iter_mut()
                    .zip(row)
                    .zip(&self.origin)
                    .for_each(|((wide, &value), origin)| *wide = f64::from(value) - origin);
            }
            add_gram(&mut self.products, View::new(&block, rows.len() / signal.width, columns));
        }
        self.count += signal.len();
    }

    pub fn count(&self) -> usize {
        self.count
    }

    fn sums(&self) -> &[f64] {
        &self.products.row(self.origin.len())[..self.origin.len()]
    }

    pub fn means(&self) -> Vec<f64> {
        self.sums().iter().zip(&self.origin).map(|(sum, origin)| origin + sum / self.count as f64).collect()
    }

    /// The sums of products about the means.
    pub fn scatter(&self) -> Matrix {
        let sums = self.sums();
        Matrix::from_fn(sums.len(), sums.len(), |a, b| self.products[(a, b)] - sums[a] * sums[b] / self.count as f64)
    }
}
