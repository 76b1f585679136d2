//! EEGLAB's `.set`: a MAT file with the samples in it, or beside it as float32.

use anyhow::{Context, Result, bail, ensure};

use super::channel::CHANNEL_LIMIT;
use super::markers::{self, Marker};
use super::{Channel, Epoching, Named, Placement, Recording, Samples, Selection, valid_rate};
use crate::binary::Number;
use crate::mat::{self, Struct, Value};
use crate::table::spell;

/// The fields, which lie under `EEG` or at the top.
fn dataset(file: &Named) -> Result<Struct> {
    let top = mat::read(&file.bytes).context(file.name.clone())?;
    Ok(top.get("EEG").and_then(|nested| nested.structs().first().cloned()).unwrap_or(top))
}

/// The name of the data file, unless the samples are in the `.set`.
pub fn companion(file: &Named) -> Result<Option<String>> {
    let dataset = dataset(file)?;
    Ok(dataset.get("data").and_then(Value::text).and_then(|path| path.rsplit(['/', '\\']).next()).map(str::to_owned))
}

pub fn read(file: &Named, data: Option<&Named>, selection: &Selection) -> Result<Recording> {
    let (name, dataset) = (&file.name, dataset(file)?);
    let number = |field: &str| {
        let value = dataset.get(field).and_then(Value::number);
        value.with_context(|| format!("{name} is not an EEGLAB dataset: it has no number `{field}`"))
    };
    let (count, length, trials) = (number("nbchan")? as usize, number("pnts")? as usize, number("trials")? as usize);
    let rate = valid_rate(number("srate")?, name)?;
    ensure!((1..=CHANNEL_LIMIT).contains(&count), "{name} has {count} channels; 1 to {CHANNEL_LIMIT} are read");

    let (holder, bytes, encoding) = match (dataset.get("data"), data) {
        (Some(Value::Numbers(inline)), _) => (name, &inline.bytes, inline.encoding),
        (Some(Value::Text(_)), Some(data)) => (&data.name, &data.bytes, Number::F32.little_endian()),
        _ => bail!("{name} has no samples in it, and no `.fdt` file beside it"),
    };
    let (size, total) = (encoding.size(), length.saturating_mul(trials.max(1)));
    let needed = total.saturating_mul(count * size);
    let cause = if bytes.len() < needed || total == 0 { "is truncated" } else { "belongs to another dataset" };
    ensure!(
        bytes.len() == needed && total > 0,
        "{holder} {cause}: {total} samples of {count} channels take {needed} bytes, and it has {}",
        bytes.len()
    );
    let samples = Samples::new(bytes.clone(), encoding, [(total, Some(0))]);

    let locations = dataset.get("chanlocs").map_or(&[][..], Value::structs);
    let channel = |index: usize| {
        let label = locations.get(index).and_then(|location| cell(location.get("labels")?));
        let label = label.unwrap_or_else(|| (index + 1).to_string());
        Channel::new(&label, Some(1.0), Placement::new(index * size, count * size))
    };
    let channels = selection.apply((0..count).map(channel).collect(), name)?;
    let events = dataset.get("event").map_or(&[][..], Value::structs);
    let markers: Vec<_> = events.iter().filter_map(|event| marker(event, rate)).collect();
    if trials <= 1 {
        return Ok(Recording::continuous(rate, channels, samples, markers));
    }
    let epochs = Epoching { first: (number("xmin")? * rate).round_ties_even() as i64, length };
    let markers = markers::table(&nearest_to_zero(markers, trials, epochs, rate));
    Ok(Recording { rate, channels, markers, breaks: Vec::new(), epochs: Some(epochs), samples })
}

/// A number or a line of text, as a table holds it.
fn cell(value: &Value) -> Option<String> {
    match value {
        Value::Cells { items, .. } if items.len() == 1 => cell(&items[0]),
        _ => value.number().map(spell).or_else(|| Some(value.text()?.trim().to_owned())),
    }
}

fn marker(event: &Struct, rate: f64) -> Option<Marker> {
    let onset = (event.get("latency")?.number()? - 1.0) / rate;
    let duration = event.get("duration").and_then(Value::number).unwrap_or(0.0) / rate;
    let further = event.fields.iter().filter(|(name, _)| !matches!(name.as_str(), "type" | "latency" | "duration"));
    let fields = further.map(|(name, value)| (name.clone(), cell(value).unwrap_or_default())).collect();
    Some(Marker { onset, duration, text: event.get("type").and_then(cell).unwrap_or_default(), fields })
}

/// Each epoch's event nearest to its time 0; one without values where an epoch has none.
fn nearest_to_zero(markers: Vec<Marker>, trials: usize, epochs: Epoching, rate: f64) -> Vec<Marker> {
    let mut nearest = vec![(f64::INFINITY, Marker::new(f64::NAN, f64::NAN, "")); trials];
    for marker in markers.into_iter().filter(|marker| !marker.is_break()) {
        let (sample, length) = (marker.onset * rate, epochs.length as f64);
        let stated = marker.fields.iter().find(|(name, _)| name == "epoch").and_then(|(_, cell)| cell.parse().ok());
        let epoch = stated.map_or(((sample + 0.5) / length).floor(), |epoch: f64| epoch - 1.0);
        let distance = (sample - epoch * length + epochs.first as f64).abs();
        if let Some(best) = nearest.get_mut(epoch as usize).filter(|(least, _)| distance < *least) {
            *best = (distance, marker);
        }
    }
    nearest.into_iter().map(|(_, marker)| marker).collect()
}
