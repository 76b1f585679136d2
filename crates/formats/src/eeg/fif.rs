//! FIF, as Neuromag and MNE write it: big-endian tags in nested blocks.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::markers::{self, Marker};
use super::{Channel, Epoching, Named, Placement, Recording, Samples, Selection, valid_rate};
use crate::binary::{Encoding, Number};
use crate::table::spell;

mod block {
    pub const MEASUREMENT_INFO: i32 = 101;
    pub const RAW_DATA: [i32; 3] = [102, 112, 119];
    pub const LONG_CHANNEL_INFO: i32 = 113;
    pub const OTHER_FILE: i32 = 118;
    pub const EVENTS: i32 = 361;
    pub const EPOCHS: i32 = 373;
    pub const ANNOTATIONS: i32 = 3810;
    pub const METADATA: i32 = 3811;
}

mod kind {
    pub const FILE_ID: i32 = 100;
    pub const BLOCK_START: i32 = 104;
    pub const BLOCK_END: i32 = 105;
    pub const ROLE: i32 = 115;
    pub const RATE: i32 = 201;
    pub const CHANNEL: i32 = 203;
    pub const DESCRIPTION: i32 = 206;
    pub const FIRST_SAMPLE: i32 = 208;
    pub const LAST_SAMPLE: i32 = 209;
    pub const LONG_NAME: i32 = 258;
    pub const BUFFER: i32 = 300;
    pub const SKIP: i32 = 301;
    pub const EPOCHS: i32 = 302;
    pub const EVENT_LIST: i32 = 3561;
    pub const ONSETS: i32 = 3568;
    pub const ENDS: i32 = 3569;
    pub const EVENT_RATE: i32 = 3803;
}

const STIMULUS_CHANNEL: f64 = 3.0;
const VOLT: f64 = 107.0;
const NEXT_FILE: f64 = 2.0;
/// Skipped samples read as zeros, which take memory; there may be this many for each that is stored.
const SKIP_LIMIT: usize = 32;

struct Tag {
    /// The innermost block around it.
    block: i32,
    kind: i32,
    data_type: i32,
    data: Range<usize>,
}

struct Fif<'a> {
    file: &'a Named,
    tags: Vec<Tag>,
}

pub fn read(file: &Named, selection: &Selection) -> Result<Recording> {
    let fif = Fif::parse(file)?;
    let is_split =
        fif.all(block::OTHER_FILE, kind::ROLE).any(|role| fif.numbers(role).is_ok_and(|role| role == [NEXT_FILE]));
    ensure!(!is_split, "{} continues in another file; save it in one piece, or as several runs", file.name);
    let rate = fif.number(block::MEASUREMENT_INFO, kind::RATE).with_context(|| format!("{} has no rate", file.name))?;
    let rate = valid_rate(rate, &file.name)?;
    match fif.first(block::EPOCHS, kind::EPOCHS) {
        Some(data) => fif.epochs(data, rate, selection),
        None => fif.continuous(rate, selection),
    }
}

impl<'a> Fif<'a> {
    fn parse(file: &'a Named) -> Result<Self> {
        ensure!(file.bytes.starts_with(&kind::FILE_ID.to_be_bytes()), "{} is not a FIF file", file.name);
        let truncated = || format!("{} is truncated: it ends inside a tag or block; copy it again", file.name);
        let word = |at: usize| file.bytes.get(at..).and_then(<[u8]>::first_chunk).map(|&word| i32::from_be_bytes(word));
        let (mut at, mut open, mut tags) = (0, Vec::new(), Vec::new());
        while at < file.bytes.len() {
            let [Some(kind), Some(data_type), Some(size @ 0..), Some(next)] =
                [0, 4, 8, 12].map(|field| word(at + field))
            else {
                bail!(truncated());
            };
            let data = at + 16..at + 16 + size as usize;
            ensure!(data.end <= file.bytes.len(), truncated());
            match kind {
                kind::BLOCK_START => open.push(word(data.start).unwrap_or_default()),
                kind::BLOCK_END => drop(open.pop()),
                _ => tags.push(Tag {
                    block: open.last().copied().unwrap_or_default(),
                    kind,
                    data_type,
                    data: data.clone(),
                }),
            }
            at = match next {
                ..0 => break,
                0 => data.end,
                _ if next as usize >= data.end => next as usize,
                _ => bail!("{} has tags out of order; load and save it with MNE", file.name),
            };
        }
        ensure!(open.is_empty(), truncated());
        Ok(Self { file, tags })
    }

    fn all(&self, block: i32, kind: i32) -> impl Iterator<Item = &Tag> {
        self.tags.iter().filter(move |tag| tag.block == block && tag.kind == kind)
    }

    fn first(&self, block: i32, kind: i32) -> Option<&Tag> {
        self.all(block, kind).next()
    }

    fn encoding(&self, tag: &Tag) -> Result<Encoding> {
        // The high bits mark a matrix, whose shape follows its values.
        Ok(match tag.data_type & 0xffff {
            2 | 16 => Number::I16.big_endian(),
            3 => Number::I32.big_endian(),
            4 => Number::F32.big_endian(),
            5 => Number::F64.big_endian(),
            other => bail!("{} holds numbers of FIF type {other}; save it with real numbers", self.file.name),
        })
    }

    fn numbers(&self, tag: &Tag) -> Result<Vec<f64>> {
        Ok(self.encoding(tag)?.decode(&self.file.bytes[tag.data.clone()]))
    }

    fn list(&self, block: i32, kind: i32) -> Vec<f64> {
        self.first(block, kind).and_then(|tag| self.numbers(tag).ok()).unwrap_or_default()
    }

    fn number(&self, block: i32, kind: i32) -> Option<f64> {
        self.list(block, kind).first().copied()
    }

    fn text(&self, data: Range<usize>) -> String {
        String::from_utf8_lossy(self.file.bytes[data].split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }

    fn description(&self, block: i32) -> Option<String> {
        self.first(block, kind::DESCRIPTION).map(|tag| self.text(tag.data.clone()))
    }

    fn channel_count(&self) -> usize {
        self.all(block::MEASUREMENT_INFO, kind::CHANNEL).count()
    }

    /// Every channel, and whether it is a stimulus channel. Stored epochs are already multiplied by the range.
    fn channels(&self, per_channel: usize, stride: usize, apply_range: bool) -> Result<Vec<(Channel, bool)>> {
        let mut long_names = self.all(block::LONG_CHANNEL_INFO, kind::LONG_NAME);
        let channel = |(index, tag): (usize, &Tag)| {
            ensure!(tag.data.len() == 96, "{} is damaged: channel {} has no whole record", self.file.name, index + 1);
            let field =
                |number: Number, at: usize| number.big_endian().decode(&self.file.bytes[tag.data.start + at..][..4])[0];
            let is_stimulus = field(Number::I32, 8) == STIMULUS_CHANNEL;
            let gain = field(Number::F32, 16) * if apply_range { field(Number::F32, 12) } else { 1.0 };
            let name = self.text(long_names.next().map_or(tag.data.start + 80..tag.data.end, |name| name.data.clone()));
            let microvolts = (field(Number::I32, 72) == VOLT && !is_stimulus).then_some(1e6);
            Ok((
                Channel::new(&name, microvolts, Placement { gain, ..Placement::new(index * per_channel, stride) }),
                is_stimulus,
            ))
        };
        self.all(block::MEASUREMENT_INFO, kind::CHANNEL).enumerate().map(channel).collect()
    }

    fn continuous(&self, rate: f64, selection: &Selection) -> Result<Recording> {
        let name = &self.file.name;
        let buffers = self.tags.iter().filter(|tag| block::RAW_DATA.contains(&tag.block));
        let Some(first) = buffers.clone().find(|tag| tag.kind == kind::BUFFER) else {
            bail!("{name} holds neither a recording nor epochs");
        };
        let encoding = self.encoding(first)?;
        let frame = encoding.size() * self.channel_count().max(1);
        let mut first_sample = self.number(first.block, kind::FIRST_SAMPLE).unwrap_or(0.0);
        let (mut blocks, mut gaps, mut length, mut skipped) = (Vec::new(), Vec::new(), 0_usize, 0);
        for tag in buffers {
            if tag.kind == kind::SKIP {
                skipped += self.numbers(tag)?.first().map_or(0, |&count| count as u32 as usize);
            } else if tag.kind == kind::BUFFER {
                let fits = tag.data_type == first.data_type && tag.data.len().is_multiple_of(frame);
                ensure!(fits, "{name} is damaged or truncated: a buffer ends inside a sample, or has another type");
                let stored = tag.data.len() / frame;
                let gap = std::mem::take(&mut skipped).saturating_mul(stored);
                if blocks.is_empty() {
                    first_sample += gap as f64;
                } else if gap > 0 {
                    ensure!(
                        length.saturating_add(gap) / SKIP_LIMIT <= self.file.bytes.len() / frame,
                        "{name} is damaged, or skips {SKIP_LIMIT} times what it holds; save its parts as runs"
                    );
                    blocks.push((gap, None));
                    gaps.push(length..length + gap);
                    length += gap;
                }
                blocks.extend((stored > 0).then_some((stored, Some(tag.data.start))));
                length += stored;
            }
        }
        let samples = Samples::new(self.file.bytes.clone(), encoding, blocks);
        let all = self.channels(encoding.size(), frame, true)?;
        let mut markers = self.annotations(first_sample, rate);
        for (trigger, _) in all.iter().filter(|(_, is_stimulus)| *is_stimulus) {
            markers.extend(markers::of_trigger(&samples, &trigger.placement, rate));
        }
        let channels = selection.apply(all.into_iter().map(|(channel, _)| channel).collect(), name)?;
        let mut recording = Recording::continuous(rate, channels, samples, markers);
        recording.breaks.extend(gaps);
        Ok(recording)
    }

    fn annotations(&self, first_sample: f64, rate: f64) -> Vec<Marker> {
        // Times are stored in 32 bits, so one that is a sample's to that precision is taken to be the sample's.
        let sample = |time: f64| {
            let (exact, nearest) = (time * rate, (time * rate).round());
            if (exact - nearest).abs() <= exact.abs() * f64::from(f32::EPSILON) { nearest } else { exact }
        };
        let [onsets, ends] =
            [kind::ONSETS, kind::ENDS].map(|kind| self.list(block::ANNOTATIONS, kind).into_iter().map(sample));
        let texts = self.description(block::ANNOTATIONS).unwrap_or_default();
        let marker = |((onset, end), text): ((f64, f64), &str)| {
            Marker::new((onset - first_sample) / rate, (end - onset) / rate, text.replace("{COLON}", ":"))
        };
        onsets.zip(ends).zip(texts.split(':')).map(marker).collect()
    }

    fn epochs(&self, data: &Tag, rate: f64, selection: &Selection) -> Result<Recording> {
        let (name, encoding) = (&self.file.name, self.encoding(data)?);
        let [first, last] =
            [kind::FIRST_SAMPLE, kind::LAST_SAMPLE].map(|kind| self.number(block::EPOCHS, kind).unwrap_or(0.0));
        let length = (last - first + 1.0) as usize;
        let events = self.list(block::EVENTS, kind::EVENT_LIST);
        let events = events.as_chunks::<3>().0;
        let per_epoch = (encoding.size() * self.channel_count()).saturating_mul(length);
        ensure!(
            length > 0 && per_epoch.saturating_mul(events.len()).saturating_add(16) == data.data.len(),
            "{name} is damaged: its data are not {} epochs of {length} samples",
            events.len()
        );
        let all = self.channels(encoding.size() * length, encoding.size(), false)?;
        let channels = selection.apply(all.into_iter().map(|(channel, _)| channel).collect(), name)?;

        let names = self.description(block::EVENTS).unwrap_or_default();
        let names: Vec<_> = names.split(';').filter_map(|entry| entry.rsplit_once(':')).collect();
        let event_rate = self.number(block::EPOCHS, kind::EVENT_RATE).unwrap_or(rate);
        let mut metadata = self.metadata()?.into_iter();
        let marker = |&[sample, _, code]: &[f64; 3]| {
            let text = names
                .iter()
                .find(|(_, own)| own.parse() == Ok(code))
                .map_or_else(|| spell(code), |(name, _)| spell(name));
            Marker { fields: metadata.next().unwrap_or_default(), ..Marker::new(sample / event_rate, 0.0, text) }
        };
        let mut markers = markers::table(&events.iter().map(marker).collect::<Vec<_>>());
        markers.insert(3, "value", events.iter().map(|[_, _, code]| code).collect());

        let blocks = (0..events.len()).map(|epoch| (length, Some(data.data.start + epoch * per_epoch)));
        let samples = Samples::new(self.file.bytes.clone(), encoding, blocks);
        let epochs = Some(Epoching { first: first as i64, length });
        Ok(Recording { rate, channels, markers, breaks: Vec::new(), epochs, samples })
    }

    /// Each epoch's further columns, as name and cell.
    fn metadata(&self) -> Result<Vec<Vec<(String, String)>>> {
        let Some(text) = self.description(block::METADATA) else { return Ok(Vec::new()) };
        let rows: Vec<Map<String, Value>> =
            serde_json::from_str(&text).with_context(|| format!("{}: its metadata are damaged", self.file.name))?;
        let cell = |value| match value {
            Value::Null => String::new(),
            Value::Bool(truth) => spell(truth),
            Value::String(text) => text,
            Value::Number(number) if number.is_f64() => spell(number.as_f64()),
            other => other.to_string(),
        };
        // `index` is that of pandas.
        let cells = |row: Map<_, _>| {
            row.into_iter().filter(|(name, _)| name != "index").map(|(name, value)| (name, cell(value))).collect()
        };
        Ok(rows.into_iter().map(cells).collect())
    }
}
