//! A run in memory, sample by sample with the channels side by side.

use cohortex_formats::eeg::Recording;
use cohortex_numerics::filter::{self, Pass, STRIP, Section};
use cohortex_numerics::linalg::{Matrix, View, add_gram};
use cohortex_numerics::vectorised;
use cohortex_task::{Result, bail, ensure};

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
    /// Channels that are `skipped` stay zero. If a high-pass follows, `from_first` takes each channel's first value
    /// off, so that a large offset costs no digits. `spare` gives its memory.
    pub fn read(recording: &Recording, skipped: &[usize], from_first: bool, mut spare: Vec<f32>) -> Result<Self> {
        /// Few enough rows for the first-level cache.
        const ROWS: usize = 64;
        let (rate, channels, length) = (recording.rate, recording.channels.len(), recording.length());
        ensure!(length > 0, "it has no samples");
        let width = channels.next_multiple_of(STRIP);
        let mut wanted: Vec<_> =
            (0..channels).filter(|index| !skipped.contains(index)).map(|index| (index, [0.0])).collect();
        for (index, offset) in wanted.iter_mut().filter(|_| from_first) {
            recording.read(&recording.channels[*index], 0, offset, |value| value);
        }

        spare.clear();
        spare.reserve_exact(length * width);
        let (mut column, mut block) = ([0.0; ROWS], vec![0.0; ROWS * width]);
        for start in (0..length).step_by(ROWS) {
            let count = ROWS.min(length - start);
            let (column, block) = (&mut column[..count], &mut block[..count * width]);
            for &(index, [offset]) in &wanted {
                recording.read(&recording.channels[index], start, column, |value| (value - offset) as f32);
                block.chunks_exact_mut(width).zip(&*column).for_each(|(row, value)| row[index] = *value);
            }
            if let Some(place) = first_non_finite(block) {
                let (name, time) = (&recording.channels[place % width].name, (start + place / width) as f64 / rate);
                bail!("`{name}` is not a number at {time} s; list it under `drop` or `bad_channels`");
            }
            spare.extend_from_slice(block);
        }
        Ok(Self { rate, channels, width, values: spare })
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    /// Samples × channels.
    pub fn view(&self) -> View<'_, f32> {
        View::strided(&self.values, self.len(), self.channels, self.width)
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

fn first_non_finite(values: &[f32]) -> Option<usize> {
    // Without an early exit, the usual case is a vector loop.
    let is_finite = vectorised!(values.iter().fold(true, |all, value| all & value.is_finite()));
    if is_finite { None } else { values.iter().position(|value| !value.is_finite()) }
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
