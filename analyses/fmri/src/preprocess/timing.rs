//! A run as a stream, without its discarded volumes and with its slices moved to one time.

use cohortex_formats::nifti::Header;
use cohortex_numerics::vectorised;
use cohortex_task::{Context, Io, Result, bail, ensure};
use cohortex_toolkit::{Metadata, Timing};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::parameter::{by_form, read};
use crate::series::{Bold, Series};
use crate::smooth::mirrored;
use crate::space::Spline;

/// Volumes on either side that an interpolated slice draws on.
const REACH: isize = 6;
const WINDOW: usize = 2 * REACH as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SliceOrder {
    /// The first stored slice first.
    Ascending,
    /// The last stored slice first.
    Descending,
    /// Slices 0, 2, 4 and so on, then 1, 3, 5.
    Interleaved,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum SliceTiming {
    Times(Vec<f64>),
    Order(SliceOrder),
    FromSidecar(bool),
}

impl<'de> Deserialize<'de> for SliceTiming {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_form(deserializer, |value| match value {
            Value::Bool(wanted) => Ok(Self::FromSidecar(wanted)),
            Value::String(_) => read(value).map(Self::Order),
            _ => read(value).map(Self::Times),
        })
    }
}

/// The sidecar's times for the slices of the third stored axis, unless it says that they have been corrected.
fn described(metadata: &Metadata) -> Result<Option<Vec<f64>>> {
    let Some(mut times) = metadata.get::<Vec<f64>>("SliceTiming")? else { return Ok(None) };
    if metadata.get("SliceTimingCorrected")? == Some(true) {
        return Ok(None);
    }
    match metadata.get::<String>("SliceEncodingDirection")?.as_deref() {
        None | Some("k") => {}
        Some("k-") => times.reverse(),
        Some(axis) => bail!("its slices lie along `{axis}`, not the third stored axis; set `slice_timing = false`"),
    }
    Ok(Some(times))
}

/// Seconds into the volume at which each slice was taken, if they are to be corrected.
fn slice_times(given: Option<&SliceTiming>, metadata: &Metadata, slices: usize, tr: f64) -> Result<Option<Vec<f64>>> {
    let turn = |order: SliceOrder, slice: usize| match order {
        SliceOrder::Ascending => slice,
        SliceOrder::Descending => slices - 1 - slice,
        SliceOrder::Interleaved => slice / 2 + slice % 2 * slices.div_ceil(2),
    };
    let (times, origin) = match given {
        Some(SliceTiming::FromSidecar(false)) => return Ok(None),
        Some(SliceTiming::Times(times)) => (times.clone(), "`slice_timing`"),
        Some(SliceTiming::Order(order)) => {
            ((0..slices).map(|slice| turn(*order, slice) as f64 * tr / slices as f64).collect(), "")
        }
        Some(SliceTiming::FromSidecar(true)) | None => match described(metadata)? {
            Some(times) => (times, "its sidecar's `SliceTiming`"),
            None if given.is_none() => return Ok(None),
            None => bail!("`slice_timing` is true, but no sidecar gives an uncorrected `SliceTiming`"),
        },
    };
    ensure!(times.len() == slices, "{origin} has {} times, but it has {slices} slices", times.len());
    if let Some(time) = times.iter().find(|time| !(0.0..=tr).contains(*time)) {
        bail!("{origin} holds {time}, but slice times are seconds from 0 to the repetition time of {tr}");
    }
    Ok(Some(times))
}

/// A run as the field of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct RawRun {
    pub bold: Bold,
    pub discard: usize,
    pub slice_timing: Option<SliceTiming>,
}

pub struct Acquired<'a> {
    /// Of what is left after discarding.
    pub header: Header,
    pub timing: Timing,
    pub series: Series<'a>,
    /// For slice timing, the latest volumes by their number modulo `WINDOW`.
    recent: [Vec<f32>; WINDOW],
    /// How many volumes have entered `recent`, and how many have been given out.
    read: usize,
    given: usize,
    /// For each slice, the weights of the volumes around; empty without slice timing.
    kernels: Vec<Vec<f32>>,
}

impl RawRun {
    pub fn open<'a>(&self, io: &Io<'a>) -> Result<Acquired<'a>> {
        let mut series = self.bold.open(io)?;
        let (Header { grid, volumes, .. }, Timing { tr, start }) = (series.header, series.timing);
        ensure!(
            self.discard + 2 <= volumes,
            "{} has {volumes} volumes, too few to `discard` {}",
            self.bold,
            self.discard
        );
        let times = slice_times(self.slice_timing.as_ref(), &series.metadata, grid.shape[2], tr);
        let times = times.with_context(|| self.bold.to_string())?.unwrap_or_default();
        let ends = [f64::min, f64::max].map(|pick| times.iter().copied().reduce(pick).unwrap_or(0.0));
        let middle = ends[0].midpoint(ends[1]);
        for _ in 0..self.discard {
            series.next_volume(&mut Vec::new())?;
        }
        Ok(Acquired {
            header: Header { volumes: volumes - self.discard, tr: Some(tr), ..series.header },
            timing: Timing { tr, start: start + self.discard as f64 * tr + middle },
            series,
            recent: Default::default(),
            read: 0,
            given: 0,
            kernels: times.iter().map(|time| shifting_kernel((middle - time) / tr)).collect(),
        })
    }
}

/// Gives a series' value `shift` volumes later.
fn shifting_kernel(shift: f64) -> Vec<f32> {
    let weights: Vec<f64> = (-REACH..=REACH).map(|step| Spline::cardinal(shift - step as f64)).collect();
    weights.iter().map(|weight| (weight / weights.iter().sum::<f64>()) as f32).collect()
}

impl Acquired<'_> {
    pub fn is_corrected(&self) -> bool {
        !self.kernels.is_empty()
    }

    /// Replaces `values` with the next of the header's volumes.
    pub fn next_volume(&mut self, values: &mut Vec<f32>) -> Result<()> {
        if !self.is_corrected() {
            return self.series.next_volume(values).map(drop);
        }
        let (index, Header { grid, volumes, .. }) = (self.given, self.header);
        while self.read < volumes.min(index + REACH as usize + 1) {
            self.series.next_volume(&mut self.recent[self.read % WINDOW])?;
            self.read += 1;
        }
        self.given += 1;
        let (area, recent, kernels) = (grid.shape[0] * grid.shape[1], &self.recent, &self.kernels);
        let own = &recent[index % WINDOW];
        values.clone_from(own);
        let values = &mut values[..];
        vectorised!(for (slice, (values, kernel)) in values.chunks_exact_mut(area).zip(kernels).enumerate() {
            for (step, weight) in (-REACH..).zip(kernel) {
                // As changes from the volume itself, so that a constant voxel stays exactly constant.
                let other = &recent[mirrored(index as isize + step, volumes) % WINDOW][slice * area..];
                for ((value, other), own) in values.iter_mut().zip(other).zip(&own[slice * area..]) {
                    *value = weight.mul_add(other - own, *value);
                }
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_orders_give_times_and_slips_of_units_are_refused() {
        let times = |given| slice_times(Some(&given), &Metadata::default(), 5, 2.5).map(Option::unwrap);
        assert_eq!(times(SliceTiming::Order(SliceOrder::Interleaved)).unwrap(), [0.0, 1.5, 0.5, 2.0, 1.0]);
        assert_eq!(times(SliceTiming::Order(SliceOrder::Descending)).unwrap(), [2.0, 1.5, 1.0, 0.5, 0.0]);
        assert!(
            times(SliceTiming::Times(vec![0.0, 500.0, 1000.0, 1500.0, 2000.0]))
                .unwrap_err()
                .to_string()
                .contains("seconds")
        );
        assert!(times(SliceTiming::Times(vec![0.0])).unwrap_err().to_string().contains("5 slices"));
    }

    #[test]
    fn the_kernel_moves_a_sine_later() {
        let wave = |time: f64| (0.9 * time + 0.3).sin();
        let moved: f64 =
            (-REACH..).zip(shifting_kernel(0.4)).map(|(step, weight)| f64::from(weight) * wave(step as f64)).sum();
        assert!((moved - wave(0.4)).abs() < 2e-3);
    }
}
