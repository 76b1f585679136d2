//! EDF, EDF+ and BDF: a text header, then records in which each signal's samples lie together.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::channel::microvolts;
use super::markers::{self, Marker};
use super::{Channel, Named, Placement, Recording, Samples, Selection, valid_rate};
use crate::binary::Number;

const HEADER: usize = 256;

struct Signal {
    label: String,
    unit: String,
    physical: [f64; 2],
    digital: [f64; 2],
    /// Its samples in a record, and the byte of the record at which they start.
    length: usize,
    offset: usize,
}

impl Signal {
    fn holds_annotations(&self) -> bool {
        matches!(self.label.as_str(), "EDF Annotations" | "BDF Annotations")
    }

    fn is_trigger(&self) -> bool {
        self.label.eq_ignore_ascii_case("status") || self.label.eq_ignore_ascii_case("trigger")
    }

    fn channel(&self, size: usize) -> Channel {
        let gain = (self.physical[1] - self.physical[0]) / (self.digital[1] - self.digital[0]);
        let placement =
            Placement { offset: self.offset, stride: size, gain, shift: self.physical[0] - self.digital[0] * gain };
        Channel::new(&self.label, microvolts(&self.unit).filter(|_| !self.is_trigger()), placement)
    }
}

fn text(field: &[u8]) -> String {
    encoding_rs::mem::decode_latin1(field).trim_matches([' ', '\0']).to_owned()
}

fn number<T: FromStr>(field: &[u8], what: &str, file: &Named) -> Result<T> {
    let field = text(field);
    let value = field.replace(',', ".").parse().ok();
    value.with_context(|| format!("{} is damaged or not EDF or BDF: its {what} is `{field}`", file.name))
}

fn signals(file: &Named, count: usize, size: usize) -> Result<Vec<Signal>> {
    let mut offset = 0;
    let signal = |index: usize| {
        // Each field stands once for every signal before the next field begins.
        let field = |before: usize, width: usize| &file.bytes[HEADER + before * count + index * width..][..width];
        let range = |before, what| {
            Ok::<_, anyhow::Error>([number(field(before, 8), what, file)?, number(field(before + 8, 8), what, file)?])
        };
        let length: usize = number(field(216, 8), "number of samples in a record", file)?;
        offset += length * size;
        Ok(Signal {
            label: text(field(0, 16)),
            unit: text(field(96, 8)),
            physical: range(104, "physical range")?,
            digital: range(120, "digital range")?,
            length,
            offset: offset - length * size,
        })
    };
    (0..count).map(signal).collect()
}

pub fn read(file: &Named, selection: &Selection) -> Result<Recording> {
    let (name, bytes) = (&file.name, &file.bytes);
    let short_header = || format!("{name} is truncated: it ends inside its header; copy it again");
    ensure!(bytes.len() >= HEADER, short_header());
    let encoding = if bytes[0] == 0xff { Number::I24 } else { Number::I16 }.little_endian();
    let count: usize = number(&bytes[252..256], "number of signals", file)?;
    let first_record = HEADER * (count + 1);
    ensure!(bytes.len() >= first_record, short_header());
    let (size, seconds) = (encoding.size(), number::<f64>(&bytes[244..252], "record duration", file)?);
    let signals = signals(file, count, size)?;

    let data = signals.iter().filter(|signal| !signal.holds_annotations() && signal.length > 0);
    let channels = selection.apply(data.clone().map(|signal| signal.channel(size)).collect(), name)?;
    let length_of = |channel: &Channel| {
        data.clone().find(|signal| signal.offset == channel.placement.offset).map_or(0, |signal| signal.length)
    };
    let length = length_of(&channels[0]);
    let rate = valid_rate(length as f64 / seconds, name)?;
    for channel in &channels {
        ensure!(
            length_of(channel) == length,
            "{name}: `{}` has a rate of {rate} Hz and `{}` one of {} Hz; keep one rate with `channels` or `drop`",
            channels[0].name,
            channel.name,
            length_of(channel) as f64 / seconds
        );
        ensure!(channel.placement.gain.is_finite(), "{name}: `{}` has no digital range; `drop` it", channel.name);
    }

    let record_size = size * signals.iter().map(|signal| signal.length).sum::<usize>();
    let starts = (0..record_count(file, bytes.len() - first_record, record_size)?)
        .map(|record| first_record + record * record_size);
    let samples_of = |length| Samples::new(bytes.clone(), encoding, starts.clone().map(|at| (length, Some(at))));
    let mut timeline = Timeline::default();
    for (record, at) in starts.clone().enumerate() {
        for (index, signal) in signals.iter().filter(|signal| signal.holds_annotations()).enumerate() {
            let lists = &bytes[at + signal.offset..][..signal.length * size];
            timeline
                .read(lists, (index == 0).then_some(record))
                .with_context(|| format!("{name}, record {}", record + 1))?;
        }
    }
    let may_have_gaps = matches!(&bytes[192..197], b"EDF+D" | b"BDF+D");
    let mut markers = timeline.into_markers(seconds, rate, may_have_gaps);
    for trigger in data.filter(|signal| signal.is_trigger()) {
        let (placement, rate) = (Placement::new(trigger.offset, size), trigger.length as f64 / seconds);
        markers.extend(markers::of_trigger(&samples_of(trigger.length), &placement, rate));
    }
    Ok(Recording::continuous(rate, channels, samples_of(length), markers))
}

fn record_count(file: &Named, stored: usize, record_size: usize) -> Result<usize> {
    let whole = stored / record_size;
    match number::<i64>(&file.bytes[236..244], "number of records", file)? {
        ..=0 if whole > 0 && stored.is_multiple_of(record_size) => Ok(whole),
        ..=0 => bail!("{} is truncated: it ends inside record {}; copy it again", file.name, whole + 1),
        declared if declared as usize <= whole => Ok(declared as usize),
        declared => bail!("{} is truncated: it has {whole} of its {declared} records; copy it again", file.name),
    }
}

/// Annotations on the clock of the session, which runs on through any gaps between records.
#[derive(Default)]
struct Timeline {
    annotations: Vec<Marker>,
    /// Each record, and when it starts.
    records: Vec<(usize, f64)>,
}

impl Timeline {
    /// Reads lists of `onset 0x15 duration 0x14 text 0x14 ... 0x00`. An empty first text times the `record`.
    fn read(&mut self, lists: &[u8], mut record: Option<usize>) -> Result<()> {
        for list in lists.split(|&byte| byte == 0).filter(|list| list.contains(&0x14)) {
            let list = String::from_utf8_lossy(list);
            let mut parts = list.split('\u{14}');
            let time = parts.next().unwrap_or_default();
            let (onset, duration) = time.split_once('\u{15}').unwrap_or((time, "0"));
            let onset: f64 =
                onset.trim().parse().ok().with_context(|| format!("an annotation's onset is `{onset}`"))?;
            if let (Some(record), Some("")) = (record.take(), parts.clone().next()) {
                self.records.push((record, onset));
            }
            let texts = parts.map(str::trim).filter(|text| !text.is_empty());
            self.annotations.extend(texts.map(|text| Marker::new(onset, duration.parse().unwrap_or(0.0), text)));
        }
        Ok(())
    }

    /// The markers and cuts on the clock of the stored samples. What happened during a gap is left out.
    fn into_markers(self, record_seconds: f64, rate: f64, may_have_gaps: bool) -> Vec<Marker> {
        // Each unbroken stretch: when it starts in the samples, and how far the session's clock is ahead.
        let mut stretches: Vec<(f64, f64)> = Vec::new();
        for &(record, start) in &self.records {
            let stored = record as f64 * record_seconds;
            if stretches.last().is_none_or(|(_, lead)| may_have_gaps && (start - stored - lead).abs() > 0.5 / rate) {
                stretches.push((stored, start - stored));
            }
        }
        let on_stored_clock = |marker: Marker| {
            let next = stretches.partition_point(|(stored, lead)| stored + lead <= marker.onset + 1e-9).max(1);
            let onset = marker.onset - stretches.get(next - 1).map_or(0.0, |&(_, lead)| lead);
            stretches.get(next).is_none_or(|&(end, _)| onset < end).then_some(Marker { onset, ..marker })
        };
        let cuts = stretches.iter().skip(1).map(|&(stored, _)| Marker::cut(stored));
        self.annotations.into_iter().filter_map(on_stored_clock).chain(cuts).collect()
    }
}
