//! The marker table and the breaks, from any format's annotations and trigger channels.

use std::ops::Range;

use super::{Channel, Placement, Recording, Samples};
use crate::table::{Table, number};

#[derive(Clone, Debug, Default)]
pub(super) struct Marker {
    pub onset: f64,
    pub duration: f64,
    pub text: String,
    /// Further columns, as name and cell.
    pub fields: Vec<(String, String)>,
}

impl Marker {
    pub fn new(onset: f64, duration: f64, text: impl Into<String>) -> Self {
        Self { onset, duration, text: text.into(), fields: Vec::new() }
    }

    pub fn cut(onset: f64) -> Self {
        Self::new(onset, 0.0, "boundary")
    }

    /// The names that the recorders, EEGLAB and MNE give a break, which survive conversion to other formats.
    pub fn is_break(&self) -> bool {
        let names = ["boundary", "New Segment", "New Segment/", "BAD boundary", "EDGE boundary"];
        names.iter().any(|name| name.eq_ignore_ascii_case(&self.text))
    }

    /// The integer that ends the text.
    fn value(&self) -> Option<i64> {
        let text = self.text.trim();
        match number(text) {
            Some(value) => (value.fract() == 0.0).then_some(value as i64),
            None => text[text.trim_end_matches(|c: char| c.is_ascii_digit()).len()..].parse().ok(),
        }
    }
}

pub(super) fn table(markers: &[Marker]) -> Table {
    let mut table = Table::default()
        .with("onset", markers.iter().map(|marker| marker.onset))
        .with("duration", markers.iter().map(|marker| marker.duration))
        .with("marker", markers.iter().map(|marker| &marker.text))
        .with("value", markers.iter().map(Marker::value));
    let mut names: Vec<&str> = Vec::new();
    for (name, _) in markers.iter().flat_map(|marker| &marker.fields) {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    for name in names {
        let cells =
            markers.iter().map(|marker| marker.fields.iter().find(|(own, _)| own == name).map(|(_, cell)| cell));
        let column =
            if table.names()[..4].iter().any(|own| own == name) { format!("event_{name}") } else { name.into() };
        table = table.with(&column, cells);
    }
    table
}

/// A marker wherever the low 16 bits of a trigger channel rise.
pub(super) fn of_trigger(samples: &Samples, channel: &Placement, rate: f64) -> Vec<Marker> {
    let mut codes = vec![0_u16; samples.length()];
    samples.read(channel, 0, &mut codes, |stored| {
        let code = stored * channel.gain;
        (code + 0.5_f64.copysign(code)) as i64 as u16
    });
    let rises = codes.windows(2).zip(1..).filter(|(pair, _)| pair[1] > pair[0]);
    rises.map(|(pair, sample): (_, u64)| Marker::new(sample as f64 / rate, 0.0, pair[1].to_string())).collect()
}

impl Recording {
    pub(super) fn continuous(rate: f64, channels: Vec<Channel>, samples: Samples, mut markers: Vec<Marker>) -> Self {
        markers.retain(|marker| marker.onset * rate < samples.length() as f64 - 1e-6);
        markers.sort_by(|a, b| a.onset.total_cmp(&b.onset));
        // EEGLAB puts a boundary half way between two samples; others put it, give or take rounding, on the second.
        let cut = |marker: Marker| (marker.onset * rate + 0.75).floor() as usize;
        let cuts = markers.extract_if(.., |marker| marker.is_break()).map(cut).filter(|&sample| sample > 0);
        let mut breaks: Vec<Range<usize>> = cuts.map(|sample| sample..sample).collect();
        breaks.dedup();
        Self { rate, channels, markers: table(&markers), breaks, epochs: None, samples }
    }
}
