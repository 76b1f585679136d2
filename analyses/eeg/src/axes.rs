//! The channels and times of an array, and the parts of them that users name.

use std::fmt;
use std::ops::Range;

use cohortex_formats::eeg::find_channel;
use cohortex_task::{Blob, Io, Label, List, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scalp::Site;

/// Seconds by which a time may miss a bound and still count.
pub const SLACK: f64 = 1e-9;

/// A time range in seconds, both ends included: `[0.38, 0.53]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "[f64; 2]")]
#[schemars(inline)]
pub struct Span(pub [f64; 2]);

impl TryFrom<[f64; 2]> for Span {
    type Error = &'static str;

    fn try_from([start, end]: [f64; 2]) -> Result<Self, Self::Error> {
        let is_valid = start.is_finite() && end.is_finite() && start <= end;
        is_valid.then_some(Self([start, end])).ok_or("a time range is `[start, end]` in seconds, the earlier first")
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [start, end] = self.0.map(|time| (time * 1e6).round() / 1e6);
        write!(f, "[{start}, {end}] s")
    }
}

impl Span {
    pub fn of(times: &[f64]) -> Self {
        Self([times[0], times[times.len() - 1]])
    }

    /// Which of the rising `times` it holds.
    pub fn within(self, times: &[f64]) -> Range<usize> {
        times.partition_point(|&t| t < self.0[0] - SLACK)..times.partition_point(|&t| t <= self.0[1] + SLACK)
    }

    /// As [`within`](Self::within), for the range that the parameter `key` gives: it must hold a sample.
    pub fn samples(self, io: &Io, times: &[f64], key: &str) -> Result<Range<usize>> {
        let (samples, epoch) = (self.within(times), Self::of(times));
        ensure!(!samples.is_empty(), "`{key}` is {self}, which holds no sample of the epochs' {epoch}");
        let step = times.get(1).map_or(0.0, |second| second - times[0]) + SLACK;
        if self.0[0] < epoch.0[0] - step || self.0[1] > epoch.0[1] + step {
            io.warn(format!("`{key}` is {self}, but only its part within the epochs' {epoch} can be used"));
        }
        Ok(samples)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Axes {
    pub channels: Vec<Site>,
    pub times: Vec<f64>,
}

impl Axes {
    pub fn span(&self) -> Span {
        Span::of(&self.times)
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.channels.len(), self.times.len()]
    }

    /// The channels and times in which all subjects must agree, with the first one's positions.
    pub fn shared<'a>(io: &Io, subjects: impl IntoIterator<Item = (&'a Label, &'a Blob)>) -> Result<Self> {
        let mut subjects = subjects.into_iter();
        let (first, blob) = subjects.next().expect("a group has a subject");
        let axes: Self = io.get(blob)?;
        for (subject, other) in subjects.filter(|(_, other)| other.digest != blob.digest) {
            let other: Self = io.get(other)?;
            if let Some(difference) = channel_difference(&axes.channels, &other.channels) {
                bail!(
                    "sub-{first} and sub-{subject} differ in their channels: {difference}; list the same `channels` for all"
                );
            }
            let agree = axes.times.iter().zip(&other.times).all(|(a, b)| (a - b).abs() < 1e-6);
            ensure!(
                agree && axes.times.len() == other.times.len(),
                "sub-{first} has {} times in {} and sub-{subject} {} in {}; `resample` them to one rate",
                axes.times.len(),
                axes.span(),
                other.times.len(),
                other.span()
            );
        }
        Ok(axes)
    }
}

/// The first way in which two lists of channels differ.
pub fn channel_difference(first: &[impl AsRef<str>], second: &[impl AsRef<str>]) -> Option<String> {
    let first: Vec<_> = first.iter().map(AsRef::as_ref).collect();
    let second: Vec<_> = second.iter().map(AsRef::as_ref).collect();
    let only = |own: &[&str], other: &[&str], which| {
        own.iter().find(|name| !other.contains(name)).map(|name| format!("only the {which} has `{name}`"))
    };
    let order = || (first != second).then(|| "their order is not the same".to_owned());
    only(&first, &second, "former").or_else(|| only(&second, &first, "latter")).or_else(order)
}

/// A time range at some channels.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Component {
    /// The time range that is averaged, in seconds.
    pub window: Span,
    /// By default, all.
    #[serde(default)]
    pub channels: List<String>,
}

impl Component {
    /// Its channels and samples.
    pub fn locate(&self, io: &Io, name: &str, axes: &Axes) -> Result<(Vec<usize>, Range<usize>)> {
        let samples = self.window.samples(io, &axes.times, &format!("components.{name}.window"))?;
        Ok((self.channels(name, axes)?, samples))
    }

    pub fn channels(&self, name: &str, axes: &Axes) -> Result<Vec<usize>> {
        if self.channels.is_empty() {
            return Ok((0..axes.channels.len()).collect());
        }
        let key = format!("components.{name}.channels");
        self.channels.iter().map(|channel| find_channel(channel, &axes.channels, &key)).collect()
    }
}
