//! A recording's channels, and the choice among them.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use cohortex_task::suggestion;
use serde::{Deserialize, Serialize};

use super::Placement;

/// The most channels in a file.
pub(super) const CHANNEL_LIMIT: usize = 4096;

#[derive(Clone, Debug)]
pub struct Channel {
    pub name: String,
    pub is_aux: bool,
    is_voltage: bool,
    pub(super) placement: Placement,
}

impl Channel {
    /// `microvolts` are those of the channel's unit; `None` for a trigger channel or a unit that is no voltage.
    pub(super) fn new(name: &str, microvolts: Option<f64>, placement: Placement) -> Self {
        let unit = microvolts.unwrap_or(1.0);
        let placement = Placement { gain: placement.gain * unit, shift: placement.shift * unit, ..placement };
        Self { name: name.trim().to_owned(), is_aux: false, is_voltage: microvolts.is_some(), placement }
    }
}

/// The microvolts in a unit, if it is a voltage.
pub(super) fn microvolts(unit: &str) -> Option<f64> {
    let unit = unit.trim().to_lowercase();
    match ["volts", "volt", "v"].iter().find_map(|volt| unit.strip_suffix(volt))? {
        "" => Some(1e6),
        "m" | "milli" => Some(1e3),
        // The micro sign, Greek mu, and the former in UTF-8 read as Latin-1.
        "u" | "\u{b5}" | "\u{3bc}" | "\u{e2}\u{b5}" | "micro" => Some(1.0),
        "n" | "nano" => Some(1e-3),
        _ => None,
    }
}

/// The index of that name, else of the only one that differs in letter case. `parameter` is where the name was given.
pub fn find_channel(name: &str, names: &[impl AsRef<str>], parameter: &str) -> Result<usize> {
    let names = || names.iter().map(AsRef::as_ref);
    let mut alike = names().enumerate().filter(|(_, own)| own.eq_ignore_ascii_case(name));
    match (names().position(|own| own == name), alike.next(), alike.next()) {
        (Some(index), ..) | (_, Some((index, _)), None) => Ok(index),
        _ => bail!("`{parameter}` names `{name}`, but there is no such channel{}", suggestion(name, names())),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Those to keep, in this order; all, if empty.
    pub channels: Vec<String>,
    pub drop: Vec<String>,
    /// Kept and marked, also if `channels` lacks them.
    pub aux: Vec<String>,
    /// Leaves the `aux` channels out instead.
    pub eeg_only: bool,
}

impl Selection {
    pub(super) fn apply(&self, mut all: Vec<Channel>, file: &str) -> Result<Vec<Channel>> {
        ensure!(all.len() <= CHANNEL_LIMIT, "{file} has {} channels; the limit is {CHANNEL_LIMIT}", all.len());
        number_namesakes(&mut all);
        let names: Vec<_> = all.iter().map(|channel| channel.name.as_str()).collect();
        let find = |wanted: &[String], parameter| {
            let found: Result<Vec<_>> = wanted.iter().map(|name| find_channel(name, &names, parameter)).collect();
            found.map_err(|error| error.context(file.to_owned()))
        };
        let (mut kept, drop, aux) =
            (find(&self.channels, "channels")?, find(&self.drop, "drop")?, find(&self.aux, "aux")?);
        let (aux, drop) = if self.eeg_only { (Vec::new(), [drop, aux].concat()) } else { (aux, drop) };
        if let Some(&index) = kept.iter().chain(&aux).find(|&&index| !all[index].is_voltage) {
            bail!("{file}: `{}` is a trigger channel or its unit is not a voltage, so it cannot be kept", names[index]);
        }
        if kept.is_empty() {
            kept.extend((0..all.len()).filter(|&index| all[index].is_voltage));
            ensure!(!kept.is_empty(), "{file} has no channel whose unit is a voltage (V, mV, µV or nV)");
        }
        let mut is_done = vec![false; all.len()];
        drop.iter().for_each(|&index| is_done[index] = true);
        let once = kept.iter().chain(&aux).filter(|&&index| !std::mem::replace(&mut is_done[index], true));
        let kept: Vec<_> = once.map(|index| Channel { is_aux: aux.contains(index), ..all[*index].clone() }).collect();
        ensure!(kept.iter().any(|channel| !channel.is_aux), "{file}: `drop` and `aux` leave no EEG channel");
        Ok(kept)
    }
}

/// Tells repeated names apart as MNE does: `T8-0`, `T8-1`.
fn number_namesakes(channels: &mut [Channel]) {
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, channel) in channels.iter().enumerate() {
        places.entry(channel.name.clone()).or_default().push(index);
    }
    for (name, places) in places.into_iter().filter(|(name, places)| places.len() > 1 || name.is_empty()) {
        for (number, index) in places.into_iter().enumerate() {
            channels[index].name = format!("{name}-{number}");
        }
    }
}
