//! Epochs as the input of another step: the parameters `epochs`, `trials` and `where`.

use std::io::{BufRead, Read, Seek, SeekFrom};

use cohortex_formats::binary::Number;
use cohortex_formats::expr::Expr;
use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Context, Cx, File, Input, Io, Kind, Later, Matches, Result, Unkeyed, ensure};
use cohortex_toolkit::{TrialInputs, TrialMatches, Trials, read_table};
use serde::{Deserialize, Serialize};

use super::EVENTS;
use super::cut::{Cut, CutOut, Rules, Run};
use crate::axes::Axes;
use crate::recording::required_beside;
use crate::scalp::Electrodes;

pub struct EpochsInput {
    epochs: Matches,
    /// Those of an `eeg.epochs` step.
    events: Option<Matches>,
    trials: TrialMatches,
    condition: Option<Expr>,
}

/// Each run, and its events.
pub type RunEvents = Vec<(Cx, Later<File>)>;

impl EpochsInput {
    pub async fn find(cx: &Cx, input: &Input, trials: &TrialInputs, condition: &Option<Expr>) -> Result<Self> {
        let epochs = cx.find(input, Kind::File).await?;
        let events = match input.reference() {
            Some((step, _)) => cx.find(&Input(format!("@{step}/{EVENTS}")), Kind::Table).await.ok(),
            None => None,
        };
        Ok(Self { epochs, events, trials: trials.find(cx).await?, condition: condition.clone() })
    }

    /// For [`Cx::each_subject`].
    pub fn matches(&self) -> impl Iterator<Item = &Matches> {
        [&self.epochs].into_iter().chain(self.trials.matches())
    }

    pub fn of_subject(&self, cx: &Cx) -> Result<(Epochs, RunEvents)> {
        let (further, condition) = (self.trials.of_subject(cx)?, self.condition.clone());
        if let [array] = &cx.sources(&self.epochs)?[..]
            && array.ends_with(".npy")
        {
            let hint = || {
                format!(
                    "`epochs = \"{}\"` must be the result of `eeg.epochs`, or be laid out like it",
                    self.epochs.input
                )
            };
            let beside = |name| required_beside(array, name).map(|table| table.file()).with_context(hint);
            let (times, channels, trials) = (beside("times.tsv")?, beside("channels.tsv")?, beside("trials.tsv")?);
            let runs = match &self.events {
                Some(events) => cx.sources(events)?.iter().map(|run| (cx.of(run.labels.clone()), run.file())).collect(),
                None => vec![(cx.clone(), trials.clone())],
            };
            return Ok((Epochs { array: array.file(), times, channels, trials, further, condition }, runs));
        }

        let scopes = cx.runs([&self.epochs])?;
        let runs = scopes.iter().map(|run| Run::find(run, &self.epochs, None, None)).collect::<Result<_>>()?;
        let (cut, shown) =
            (cx.task(Cut { runs, rules: Rules::default() }), cx.sources(&self.epochs)?[0].path.to_string());
        let file = |name: &str, pick: &dyn Fn(&Later<CutOut>) -> Later<Blob>| {
            let (name, shown) = (name.to_owned(), Unkeyed(shown.clone()));
            pick(&cut).map(|blob| File { blob: blob.clone(), name, variable: None, shown })
        };
        let epochs = Epochs {
            array: file("epochs.npy", &|cut| cut.map(|cut| cut.epochs.clone())),
            times: file("times.tsv", &|cut| cut.map(|cut| cut.times.clone())),
            channels: file("channels.tsv", &|cut| cut.map(|cut| cut.channels.clone())),
            trials: file("trials.tsv", &|cut| cut.map(|cut| cut.trials.clone())),
            further,
            condition,
        };
        let events = |index: usize| file("events.tsv", &|cut| cut.map(move |cut| cut.events[index].clone()));
        Ok((epochs, scopes.into_iter().enumerate().map(|(index, run)| (run, events(index))).collect()))
    }
}

/// A job's field: one subject's epochs.
#[derive(Serialize, Deserialize)]
pub struct Epochs {
    array: Later<File>,
    times: Later<File>,
    channels: Later<File>,
    trials: Later<File>,
    further: Later<Trials>,
    condition: Option<Expr>,
}

pub struct Opened {
    pub axes: Axes,
    /// Every event, with the further columns.
    pub table: Table,
    /// For each row: whether it has an epoch, whether the epochs step's `where` selected it, and its run's number.
    pub kept: Vec<bool>,
    pub selected: Vec<bool>,
    pub runs: Vec<usize>,
    /// The rows that have an epoch and pass this step's `where`.
    pub used: Vec<usize>,
    array: File,
    layout: npy::Layout,
}

impl Epochs {
    pub fn size(&self) -> u64 {
        self.array.blob.size
    }

    pub fn open(&self, io: &Io) -> Result<Opened> {
        let (array, channels) = (File::clone(&self.array), read_table(io, &self.channels)?);
        let electrodes =
            if channels.has("x") { Electrodes::from_table(&channels, false)? } else { Electrodes::default() };
        let channels = electrodes.place(&channels.column("name")?.iter().collect::<Vec<_>>());
        let axes = Axes { channels, times: read_table(io, &self.times)?.finite_numbers("time")? };
        ensure!(
            axes.times.is_sorted_by(|a, b| a < b) && !axes.shape().contains(&0),
            "{} must list rising times",
            self.times
        );

        let mut table = read_table(io, &self.trials)?;
        let cells = |name, absent| {
            table.column(name).map_or_else(|_| vec![absent; table.len()], |column| column.iter().collect())
        };
        let kept: Vec<_> =
            cells("kept", "1").into_iter().map(|cell| cohortex_formats::table::number(cell) == Some(1.0)).collect();
        let selected: Vec<_> = cells("reason", "").into_iter().map(|reason| reason != "where").collect();
        let runs = table.column("run").map_or_else(|_| vec![None; table.len()], |column| column.levels().codes);
        let runs = runs.into_iter().map(|run| run.map_or(0, |run| run + 1)).collect();
        self.further.join(io, &mut table, Some(&selected))?;

        let used: Vec<_> = (0..table.len()).filter(|&row| kept[row]).collect();
        let layout =
            npy::Layout::parse(io.reader(&array).fill_buf()?, array.blob.size).with_context(|| array.to_string())?;
        let shape = [used.len(), axes.channels.len(), axes.times.len()];
        ensure!(
            layout.shape == shape,
            "{array} has the shape {:?}, but its kept trials, channels and times give {shape:?}",
            layout.shape
        );
        let mut opened = Opened { axes, table, kept, selected, runs, used, array, layout };
        if let Some(condition) = &self.condition {
            opened.used = opened.used_where(condition)?;
        }
        Ok(opened)
    }
}

impl Opened {
    /// The rows that are used, and for which the condition holds.
    pub fn used_where(&self, condition: &Expr) -> Result<Vec<usize>> {
        let values = condition.numbers_at(&self.table, &self.used)?;
        Ok(self.used.iter().zip(values).filter(|(_, value)| value.abs() > 0.0).map(|(&row, _)| row).collect())
    }

    /// Visits each row that has an epoch, with its channels × times.
    pub fn for_each(&self, io: &Io, mut visit: impl FnMut(usize, &[f32])) -> Result<()> {
        let size = self.axes.channels.len() * self.axes.times.len();
        let mut checked = |row: usize, epoch: &[f32]| {
            let is_finite = epoch.iter().fold(true, |all, value| all & value.is_finite());
            ensure!(
                is_finite,
                "{}: the epoch of {} has values that are not numbers",
                self.array,
                self.table.place(row)
            );
            visit(row, epoch);
            Ok(())
        };
        let rows = (0..self.kept.len()).filter(|&row| self.kept[row]);
        if self.layout.fortran_order || self.layout.encoding != Number::F32.little_endian() {
            let values = npy::decode::<f32>(&io.read(&self.array)?)?.values;
            return rows.zip(values.chunks(size)).try_for_each(|(row, epoch)| checked(row, epoch));
        }
        let (mut reader, mut epoch) = (io.reader(&self.array), vec![0.0_f32; size]);
        reader.seek(SeekFrom::Start(self.layout.offset as u64))?;
        for row in rows {
            reader.read_exact(bytemuck::cast_slice_mut(&mut epoch))?;
            checked(row, &epoch)?;
        }
        Ok(())
    }
}
