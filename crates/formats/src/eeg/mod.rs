//! EEG recordings and epochs. Samples stay as the file stores them, and are turned into microvolts when read.

pub mod brainvision;
mod channel;
pub mod edf;
pub mod eeglab;
pub mod fif;
mod markers;
mod samples;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use cohortex_task::Bytes;

pub use channel::{Channel, Selection, find_channel};
use samples::{Placement, Samples};

use crate::npy;
use crate::table::Table;

/// A file's content, and its name for messages.
#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    pub bytes: Bytes,
}

pub struct Recording {
    pub rate: f64,
    /// Those that the [`Selection`] kept. They may be reordered or removed.
    pub channels: Vec<Channel>,
    /// `onset`, `duration`, `marker`, `value` and what else the file has: by onset, or a row for each epoch.
    pub markers: Table,
    /// Samples that were never recorded. An empty range is a cut before that sample.
    pub breaks: Vec<Range<usize>>,
    /// For a file of epochs, which lie end to end.
    pub epochs: Option<Epoching>,
    samples: Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoching {
    /// The samples from an epoch's event to its start.
    pub first: i64,
    pub length: usize,
}

impl Recording {
    /// An array in microvolts, of channels × samples or epochs × channels × samples. `first` is that of [`Epoching`].
    pub fn from_array(array: &Named, names: &[&str], rate: f64, first: i64, selection: &Selection) -> Result<Self> {
        let layout = npy::Layout::parse(&array.bytes, array.bytes.len() as u64).context(array.name.clone())?;
        let (count, length, epochs) = match layout.shape[..] {
            [channels, length] if channels == names.len() => (1, length, None),
            [count, channels, length] if channels == names.len() => (count, length, Some(Epoching { first, length })),
            _ => bail!("{} has the shape {:?}, but its table lists {} channels", array.name, layout.shape, names.len()),
        };
        let size = layout.encoding.size();
        let (per_epoch, per_channel, stride) = match layout.fortran_order {
            true => (size, size * count, size * count * names.len()),
            false => (size * length * names.len(), size * length, size),
        };
        let placed =
            |(index, name): (usize, &&str)| Channel::new(name, Some(1.0), Placement::new(index * per_channel, stride));
        let channels = selection.apply(names.iter().enumerate().map(placed).collect(), &array.name)?;
        let blocks = (0..count).map(|epoch| (length, Some(layout.offset + epoch * per_epoch)));
        let samples = Samples::new(array.bytes.clone(), layout.encoding, blocks);
        let (rate, markers) = (valid_rate(rate, &array.name)?, markers::table(&[]));
        Ok(Self { rate, channels, markers, breaks: Vec::new(), epochs, samples })
    }

    /// The samples of each channel.
    pub fn length(&self) -> usize {
        self.samples.length()
    }

    /// Fills `out` with `convert` of a channel's microvolts, from sample `start` on.
    pub fn read<T>(&self, channel: &Channel, start: usize, out: &mut [T], convert: impl Fn(f64) -> T) {
        let Placement { gain, shift, .. } = channel.placement;
        self.samples.read(&channel.placement, start, out, |stored| convert(stored * gain + shift));
    }

    /// Whether the samples all exist, and follow each other in time.
    pub fn is_unbroken(&self, samples: &Range<usize>) -> bool {
        samples.end <= self.length()
            && !self.breaks.iter().any(|gap| samples.start < gap.end && gap.start < samples.end)
    }
}

fn valid_rate(rate: f64, file: &str) -> Result<f64> {
    ensure!(rate > 0.0 && rate <= 1e6, "{file} gives a sampling rate of {rate} Hz; it must be above 0 and up to 1 MHz");
    Ok(rate)
}
