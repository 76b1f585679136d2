//! A recording as a job's input: its file, and the companions that belong to it.

use std::collections::BTreeMap;

use cohortex_formats::eeg::{self, Named, Recording, Selection, brainvision, edf, eeglab, fif};
use cohortex_formats::table::Table;
use cohortex_task::{Context, Cx, File, Io, Job, Later, Matches, Needs, Result, Role, Source, anyhow, bail, ensure};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

use crate::axes::channel_difference;
use crate::scalp::Electrodes;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Format {
    BrainVision,
    Edf,
    Eeglab,
    Fif,
    /// What `eeg.preprocess` and `eeg.epochs` write.
    Array,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Data,
    Markers,
    Breaks,
    Channels,
    Times,
    Electrodes,
    Coordinates,
}

/// BIDS coordinate systems whose x axis points to the nose.
const NOSE_FIRST: [&str; 5] = ["CTF", "EEGLAB", "EEGLAB-HJ", "4DBti", "KitYokogawa"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    format: Format,
    main: Later<File>,
    parts: Later<BTreeMap<Part, File>>,
}

/// A table that belongs to an array: `run-1_markers.tsv` to `run-1_recording.npy`, else `markers.tsv`.
pub fn table_beside(array: &Source, name: &str) -> Option<Source> {
    let prefix = array.name().rfind('_').filter(|_| !array.is_result()).map(|end| &array.name()[..=end]);
    prefix.and_then(|prefix| array.beside(&format!("{prefix}{name}"))).or_else(|| array.beside(name))
}

pub fn required_beside(array: &Source, name: &str) -> Result<Source> {
    table_beside(array, name).with_context(|| format!("{} needs `{name}` beside it", array.path))
}

impl Stored {
    /// `electrodes` is the parameter of that name; without it, a BIDS dataset's own table is used.
    pub fn find(cx: &Cx, recording: &Matches, electrodes: Option<&Matches>) -> Result<Self> {
        let source = cx.source(recording)?;
        let endings = [
            (".vhdr", Format::BrainVision),
            (".edf", Format::Edf),
            (".bdf", Format::Edf),
            (".set", Format::Eeglab),
            (".fif", Format::Fif),
            (".npy", Format::Array),
        ];
        let Some(&(ending, format)) = endings.iter().find(|(ending, _)| source.ends_with(ending)) else {
            bail!("{} is no EEG format that can be read; name a .vhdr, .edf, .bdf, .set or .fif file", source.path);
        };
        let stem = source.name()[..source.name().len() - ending.len()].to_owned();

        let mut parts = Vec::new();
        if let Some(table) =
            electrodes.map(|matches| cx.source(matches)).transpose()?.or_else(|| bids_electrodes(&source, &stem))
        {
            let coordinates = table
                .name()
                .strip_suffix("electrodes.tsv")
                .and_then(|start| table.beside(&format!("{start}coordsystem.json")));
            parts.extend([(Part::Coordinates, coordinates), (Part::Electrodes, Some(table))]);
        }
        match format {
            Format::Array => parts.extend([
                (Part::Channels, Some(required_beside(&source, "channels.tsv")?)),
                (Part::Breaks, table_beside(&source, "breaks.tsv")),
                (Part::Times, table_beside(&source, "times.tsv")),
                (Part::Markers, table_beside(&source, "markers.tsv").or_else(|| table_beside(&source, "trials.tsv"))),
            ]),
            // As in EEGLAB, a data file of the same name wins over the one that a renamed dataset names.
            Format::Eeglab => parts.push((Part::Data, source.beside(&format!("{stem}.fdt")))),
            _ => {}
        }
        let mut parts: Vec<_> = parts.into_iter().filter_map(|(part, source)| Some((part, source?))).collect();
        let main = source.file();
        if !matches!(format, Format::BrainVision | Format::Eeglab) || parts.iter().any(|(part, _)| *part == Part::Data)
        {
            return Ok(Self { format, main, parts: files(parts) });
        }
        let cx = cx.clone();
        let parts = cx.task(Companions { format, header: main.clone() }).then(move |names| {
            for (part, name) in names {
                match named_by(&cx, &source, &stem, name) {
                    Ok(companion) => parts.push((*part, companion)),
                    Err(error) => return cx.fail(error),
                }
            }
            files(parts)
        });
        Ok(Self { format, main, parts })
    }

    /// The bytes that [`open`](Self::open) holds. A MAT file is held both compressed and not.
    pub fn size(&self) -> u64 {
        let copies = if self.format == Format::Eeglab { 4 } else { 1 };
        copies * self.main.blob.size + self.parts.values().map(|file| file.blob.size).sum::<u64>()
    }

    /// At most the bytes that its samples take as `f32`.
    pub fn decoded_size(&self) -> u64 {
        self.size() * if self.format == Format::Array { 1 } else { 2 }
    }

    pub fn name(&self) -> &str {
        &self.main.shown
    }

    pub fn open(&self, io: &Io, selection: &Selection) -> Result<Recording> {
        let main = named(io, &self.main)?;
        let part = |part| self.parts.get(&part).map(|file| named(io, file)).transpose();
        match self.format {
            Format::BrainVision => {
                let data = part(Part::Data)?.expect("a header names its data");
                brainvision::read(&main, &data, part(Part::Markers)?.as_ref(), selection)
            }
            Format::Edf => edf::read(&main, selection),
            Format::Eeglab => eeglab::read(&main, part(Part::Data)?.as_ref(), selection),
            Format::Fif => fif::read(&main, selection),
            Format::Array => self.open_array(io, &main, selection),
        }
    }

    fn table(&self, io: &Io, part: Part) -> Result<Option<Table>> {
        self.parts.get(&part).map(|file| read_table(io, file)).transpose()
    }

    fn open_array(&self, io: &Io, array: &Named, selection: &Selection) -> Result<Recording> {
        let channels = read_table(io, &self.parts[&Part::Channels])?;
        let names: Vec<_> = channels.column("name")?.iter().collect();
        let times =
            self.table(io, Part::Times)?.map(|table| table.finite_numbers("time")).transpose()?.unwrap_or_default();
        let rate = match times[..] {
            [first, .., last] if !channels.has("rate") => (times.len() - 1) as f64 / (last - first),
            _ => channels.finite_numbers("rate")?.first().copied().unwrap_or(f64::NAN),
        };
        let first = times.first().map_or(0, |time| (time * rate).round_ties_even() as i64);

        let mut selection = selection.clone();
        if channels.has("type") {
            let aux = names.iter().zip(channels.column("type")?.iter()).filter(|(_, kind)| *kind == "aux");
            let is_kept =
                |name: &&str| selection.channels.is_empty() || eeg::find_channel(name, &selection.channels, "").is_ok();
            let aux: Vec<_> = aux.map(|(name, _)| *name).filter(is_kept).map(str::to_owned).collect();
            selection.aux.extend(aux);
        }
        let mut recording = Recording::from_array(array, &names, rate, first, &selection)?;
        if let Some(markers) = self.table(io, Part::Markers)? {
            recording.markers = markers;
        }
        if let Some(epochs) = recording.epochs {
            ensure!(
                times.len() == epochs.length,
                "{} needs a `times.tsv` with {} rows beside it",
                array.name,
                epochs.length
            );
            if recording.markers.has("kept") {
                let kept = recording.markers.numbers("kept")?;
                recording.markers =
                    recording.markers.take(&(0..kept.len()).filter(|&row| kept[row] == 1.0).collect::<Vec<_>>());
            }
        }
        if let Some(breaks) = self.table(io, Part::Breaks)? {
            // After resampling a break may lie between two samples.
            let sample = |time: f64| (time * rate - 1e-6).ceil() as usize;
            let spans = breaks.finite_numbers("onset")?.into_iter().zip(breaks.finite_numbers("duration")?);
            recording.breaks = spans.map(|(onset, duration)| sample(onset)..sample(onset + duration)).collect();
        }
        Ok(recording)
    }

    pub fn electrodes(&self, io: &Io) -> Result<Electrodes> {
        if let Some(file) = self.parts.get(&Part::Electrodes) {
            let declared = self.parts.get(&Part::Coordinates).map(|file| coordinate_system(io, file)).transpose()?;
            let is_used =
                |system: &&str| declared.as_deref() == Some(system) || file.name.contains(&format!("space-{system}_"));
            return Electrodes::from_table(&read_table(io, file)?, NOSE_FIRST.iter().any(is_used));
        }
        let channels = self.table(io, Part::Channels)?.filter(|channels| channels.has("x"));
        channels.map_or_else(|| Ok(Electrodes::default()), |channels| Electrodes::from_table(&channels, false))
    }
}

/// A subject's first run, whose rate and channels the others must have.
pub struct FirstRun {
    file: String,
    pub rate: f64,
    pub channels: Vec<String>,
}

impl FirstRun {
    pub fn of(stored: &Stored, recording: &Recording) -> Self {
        let channels = recording.channels.iter().map(|channel| channel.name.clone()).collect();
        Self { file: stored.name().into(), rate: recording.rate, channels }
    }

    /// Puts another run's channels in the same order.
    pub fn align(&self, stored: &Stored, recording: &mut Recording) -> Result<()> {
        let (first, file) = (&self.file, stored.name());
        let (first_rate, rate) = (self.rate, recording.rate);
        ensure!(
            (rate / first_rate - 1.0).abs() < 1e-9,
            "{first} has a rate of {first_rate} Hz and {file} one of {rate} Hz; a subject's runs need one rate"
        );
        recording.channels.sort_by_cached_key(|channel| self.channels.iter().position(|name| *name == channel.name));
        match channel_difference(&self.channels, &Self::of(stored, recording).channels) {
            Some(difference) => {
                bail!("{first} and {file} differ in their channels: {difference}; list those to keep in `channels`")
            }
            None => Ok(()),
        }
    }
}

fn named(io: &Io, file: &File) -> Result<Named> {
    Ok(Named { name: file.to_string(), bytes: io.read(file)? })
}

fn files(parts: Vec<(Part, Source)>) -> Later<BTreeMap<Part, File>> {
    let parts = parts.into_iter().map(|(part, source)| source.file().map(move |file| (part, file.clone())));
    Later::all(parts).map(|parts| parts.iter().cloned().collect())
}

/// The file that a header names. People rename the files of a recording without editing its header, so one with
/// the header's own name will do.
fn named_by(cx: &Cx, header: &Source, stem: &str, name: &str) -> Result<Source> {
    let name = name.replace("$b", stem);
    if let Some(source) = header.beside(&name) {
        return Ok(source);
    }
    let renamed = name.rsplit_once('.').and_then(|(_, ending)| header.beside(&format!("{stem}.{ending}")));
    let renamed =
        renamed.ok_or_else(|| anyhow!("{} names `{name}`, which is not beside it; copy that file too", header.path))?;
    cx.warn(format!("{} names `{name}`, which is not there, so {} is read", header.path, renamed.name()));
    Ok(renamed)
}

/// The `electrodes.tsv` that BIDS keeps beside a recording, for its run or for the whole session.
fn bids_electrodes(recording: &Source, stem: &str) -> Option<Source> {
    let run = stem.strip_suffix("_eeg").filter(|_| !recording.is_result())?;
    let with = |keys: &[&str]| {
        run.split('_').filter(|entity| keys.iter().any(|key| entity.starts_with(key))).collect::<Vec<_>>().join("_")
    };
    let starts =
        [run.to_owned(), with(&["sub-", "ses-", "task-"]), with(&["sub-", "ses-", "acq-"]), with(&["sub-", "ses-"])];
    let spaces = ["", "_space-CapTrak", "_space-EEGLAB", "_space-CTF"];
    starts
        .iter()
        .find_map(|start| spaces.iter().find_map(|space| recording.beside(&format!("{start}{space}_electrodes.tsv"))))
}

fn coordinate_system(io: &Io, file: &File) -> Result<String> {
    let text = cohortex_formats::text::decode(&io.read(file)?).into_owned();
    let fields: serde_json::Value = serde_json::from_str(&text).with_context(|| format!("{file} is not valid JSON"))?;
    Ok(fields["EEGCoordinateSystem"].as_str().unwrap_or_default().to_owned())
}

/// The files that a header names.
#[derive(Serialize, Deserialize)]
pub struct Companions {
    format: Format,
    header: Later<File>,
}

impl Job for Companions {
    const OP: &str = "eeg.companions";
    const ROLE: Role = Role::Chore;
    type Out = Vec<(Part, String)>;

    fn needs(&self) -> Needs {
        Needs::memory(4 * self.header.blob.size)
    }

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let header = named(io, &self.header)?;
        let (data, markers) = match self.format {
            Format::BrainVision => brainvision::companions(&header).map(|(data, markers)| (Some(data), markers))?,
            _ => (eeglab::companion(&header)?, None),
        };
        Ok([(Part::Data, data), (Part::Markers, markers)]
            .into_iter()
            .filter_map(|(part, name)| Some((part, name?)))
            .collect())
    }
}
