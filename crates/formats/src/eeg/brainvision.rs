//! BrainVision: a header (`.vhdr`) that names a data file and a marker file.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

use super::channel::{CHANNEL_LIMIT, microvolts};
use super::markers::Marker;
use super::{Channel, Named, Placement, Recording, Samples, Selection, valid_rate};
use crate::binary::{Encoding, Number};

/// The `key=value` lines of a header or marker file.
struct Entries<'a> {
    file: &'a str,
    /// Section and key in lower case, value, and line from 1.
    lines: Vec<(String, String, String, usize)>,
}

impl<'a> Entries<'a> {
    fn parse(file: &'a Named) -> Result<Self> {
        let declares_utf8 = file.bytes.windows(14).any(|window| window.eq_ignore_ascii_case(b"Codepage=UTF-8"));
        let text = if declares_utf8 { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 }.decode(&file.bytes).0;
        let (mut section, mut lines) = (String::new(), Vec::new());
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.starts_with(';')) {
            if let Some(name) = line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                section = name.to_lowercase();
            } else if let Some((key, value)) = line.split_once('=') {
                lines.push((section.clone(), key.trim().to_lowercase(), value.trim().to_owned(), number));
            }
        }
        ensure!(!section.is_empty(), "{} is empty or not a BrainVision file: it has no `[Common Infos]`", file.name);
        Ok(Self { file: &file.name, lines })
    }

    fn section(&self, name: &str) -> impl Iterator<Item = (&str, &str, usize)> {
        let lines = self.lines.iter().filter(move |(section, ..)| section == name);
        lines.map(|(_, key, value, line)| (key.as_str(), value.as_str(), *line))
    }

    fn get(&self, key: &str) -> Option<&str> {
        let mut settings = self.section("common infos").chain(self.section("binary infos"));
        settings.find(|(own, value, _)| own.eq_ignore_ascii_case(key) && !value.is_empty()).map(|(_, value, _)| value)
    }

    fn required(&self, key: &str) -> Result<&str> {
        self.get(key).with_context(|| format!("{} lacks `{key}`", self.file))
    }

    fn number<T: FromStr>(&self, key: &str) -> Result<T> {
        let value = self.required(key)?;
        value.parse().ok().with_context(|| format!("{}: `{key}={value}` is not a valid number", self.file))
    }

    /// The index of the setting among `choices`; the first, if it is absent.
    fn choice(&self, key: &str, choices: &[&str]) -> Result<usize> {
        let value = self.get(key).unwrap_or(choices[0]);
        let index = choices.iter().position(|choice| choice.eq_ignore_ascii_case(value));
        index.with_context(|| format!("{} has `{key}={value}`; export it as {}", self.file, choices.join(" or ")))
    }
}

/// The names of the data file and of any marker file. `$b` in them stands for the header's own, less its ending.
pub fn companions(header: &Named) -> Result<(String, Option<String>)> {
    let entries = Entries::parse(header)?;
    let base_name = |path: &str| path.rsplit(['/', '\\']).next().unwrap_or(path).to_owned();
    Ok((base_name(entries.required("DataFile")?), entries.get("MarkerFile").map(base_name)))
}

pub fn read(header: &Named, data: &Named, markers: Option<&Named>, selection: &Selection) -> Result<Recording> {
    let entries = Entries::parse(header)?;
    entries.choice("DataFormat", &["BINARY"])?;
    entries.choice("DataType", &["TIMEDOMAIN"])?;
    let is_vectorized = entries.choice("DataOrientation", &["MULTIPLEXED", "VECTORIZED"])? == 1;
    let number = [Number::I16, Number::I32, Number::F32]
        [entries.choice("BinaryFormat", &["INT_16", "INT_32", "IEEE_FLOAT_32"])?];
    let encoding = Encoding { number, big_endian: entries.choice("UseBigEndianOrder", &["NO", "YES"])? == 1 };
    let rate = valid_rate(1e6 / entries.number::<f64>("SamplingInterval")?, &header.name)?;
    let count: usize = entries.number("NumberOfChannels")?;
    ensure!(
        (1..=CHANNEL_LIMIT).contains(&count),
        "{} has {count} channels; 1 to {CHANNEL_LIMIT} are read",
        header.name
    );

    let (size, stored) = (encoding.size(), data.bytes.len());
    let length = stored / (size * count);
    ensure!(
        length > 0 && stored.is_multiple_of(size * count),
        "{} is truncated: its {stored} bytes are no whole number of samples of {count} channels; copy it again",
        data.name
    );
    if entries.get("DataPoints").is_some() {
        let declared: usize = entries.number("DataPoints")?;
        let cause = if length < declared { "is truncated" } else { "does not fit its header" };
        let fits = declared == 0 || length == declared || (length > declared && !is_vectorized);
        ensure!(fits, "{} {cause}: it has {length} samples, and {} says {declared}", data.name, header.name);
    }
    let (per_channel, stride) = if is_vectorized { (size * length, size) } else { (size, size * count) };
    let channels = channels(&entries, count, |index| Placement::new(index * per_channel, stride))?;
    let markers = markers.map(|file| read_markers(file, rate)).transpose()?.unwrap_or_default();
    let samples = Samples::new(data.bytes.clone(), encoding, [(length, Some(0))]);
    Ok(Recording::continuous(rate, selection.apply(channels, &header.name)?, samples, markers))
}

/// The comma-separated parts of a value, then empty ones without end.
fn parts(value: &str) -> impl FnMut() -> String {
    let mut parts = value.split(',');
    move || parts.next().unwrap_or_default().trim().replace("\\1", ",")
}

fn channels(entries: &Entries, count: usize, place: impl Fn(usize) -> Placement) -> Result<Vec<Channel>> {
    let listed: HashMap<_, _> =
        entries.section("channel infos").map(|(key, value, line)| (key, (value, line))).collect();
    let channel = |index: usize| {
        let Some((value, line)) = listed.get(format!("ch{}", index + 1).as_str()) else {
            bail!("{} has `NumberOfChannels={count}`, but no `Ch{}` under `[Channel Infos]`", entries.file, index + 1);
        };
        let mut next = parts(value);
        let (name, _reference, resolution, unit) = (next(), next(), next(), next());
        let gain =
            if resolution.is_empty() { Some(1.0) } else { resolution.parse().ok().filter(|x: &f64| x.is_finite()) };
        let gain =
            gain.with_context(|| format!("{}, line {line}: the resolution `{resolution}` is no number", entries.file))?;
        Ok(Channel::new(
            &name,
            if unit.is_empty() { Some(1.0) } else { microvolts(&unit) },
            Placement { gain, ..place(index) },
        ))
    };
    (0..count).map(channel).collect()
}

fn read_markers(file: &Named, rate: f64) -> Result<Vec<Marker>> {
    let entries = Entries::parse(file)?;
    let marker = |(_, value, line): (&str, &str, usize)| {
        let mut next = parts(value);
        let (kind, description, position, size) = (next(), next(), next(), next());
        let Ok(position) = position.parse::<i64>() else {
            bail!("{}, line {line}: the marker `{value}` has no position; the file may be truncated", file.name);
        };
        let onset = (position as f64 - 1.0) / rate;
        Ok(match kind.eq_ignore_ascii_case("New Segment") {
            true => Marker::cut(onset),
            false => Marker::new(onset, size.parse().unwrap_or(0.0) / rate, description),
        })
    };
    entries.section("marker infos").map(marker).collect()
}
