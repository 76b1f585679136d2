//! One subject's epochs.

use std::io::Write;
use std::ops::Range;

use cohortex_formats::eeg::{Channel, Recording, Selection};
use cohortex_formats::expr::Expr;
use cohortex_formats::npy;
use cohortex_formats::table::{Column, Table};
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;
use cohortex_task::{Blob, Cx, Io, Job, Labels, Matches, Needs, Result, bail, ensure};
use cohortex_toolkit::RunTable;
use serde::{Deserialize, Serialize};

use super::figures;
use crate::axes::{Axes, Span};
use crate::recording::{FirstRun, Stored};
use crate::scalp::with_positions;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rules {
    pub selection: Selection,
    /// The column to lock to; none if the files hold epochs.
    pub onset: Option<String>,
    pub condition: Option<Expr>,
    pub window: Option<Span>,
    pub baseline: Option<Span>,
    pub reject: Option<f64>,
    pub reject_range: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    /// Without the subject.
    labels: Labels,
    recording: Stored,
    events: Option<RunTable>,
}

impl Run {
    pub fn find(cx: &Cx, recording: &Matches, events: Option<&Matches>, electrodes: Option<&Matches>) -> Result<Self> {
        Ok(Self {
            labels: Labels { subject: None, ..cx.labels().clone() },
            recording: Stored::find(cx, recording, electrodes)?,
            events: events.map(|events| RunTable::of(cx, events)).transpose()?,
        })
    }

    fn events(&self, io: &Io, recording: &Recording) -> Result<Table> {
        self.events.as_ref().map_or_else(|| Ok(recording.markers.clone()), |events| events.read(io))
    }

    /// The events with `session`, `run` and `row`. Without runs, the events' own `run` stays.
    fn labelled(&self, mut events: Table) -> Table {
        let rows = events.len();
        if let Some(session) = &self.labels.session {
            events.set("session", Column::repeat(session, rows));
        }
        if let Some(run) = self.labels.run_id().or_else(|| (!events.has("run")).then(|| "1".into())) {
            events.set("run", Column::repeat(run, rows));
        }
        events.with("row", 1..=rows)
    }
}

/// What becomes of an event.
#[derive(Clone, Copy)]
enum Fate {
    /// With the first sample of its epoch.
    Kept(usize),
    Where,
    Edge,
    Amplitude,
}

/// The events of each fate, in the order of [`FATES`].
pub type Counts = [usize; 4];
pub const FATES: [&str; 4] = ["kept", "where", "edge", "amplitude"];

impl Fate {
    fn index(self) -> usize {
        match self {
            Self::Kept(_) => 0,
            Self::Where => 1,
            Self::Edge => 2,
            Self::Amplitude => 3,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cut {
    pub runs: Vec<Run>,
    pub rules: Rules,
}

#[derive(Serialize, Deserialize)]
pub struct CutOut {
    pub epochs: Blob,
    pub times: Blob,
    pub channels: Blob,
    pub trials: Blob,
    /// Each run's.
    pub events: Vec<Blob>,
    pub counts: Counts,
}

impl Job for Cut {
    const OP: &str = "eeg.epochs.cut";
    type Out = CutOut;

    fn needs(&self) -> Needs {
        Needs::memory(self.runs.iter().map(|run| run.recording.size()).sum())
    }

    fn run(&self, io: &Io) -> Result<CutOut> {
        let recordings = self.open(io)?;
        let (offsets, rate) = (self.offsets(&recordings)?, recordings[0].rate);
        let names: Vec<_> = recordings[0].channels.iter().map(|channel| &channel.name).collect();
        let channels = self.runs[0].recording.electrodes(io)?.place(&names);
        let axes = Axes { channels, times: offsets.clone().map(|offset| offset as f64 / rate).collect() };
        let baseline = self.rules.baseline.map(|baseline| baseline.samples(io, &axes.times, "baseline")).transpose()?;
        let mut cutter = Cutter { rules: &self.rules, baseline, samples: vec![0.0; axes.times.len()] };

        // The array's header holds the number of trials, so all are judged before any is written.
        let (mut trials, mut events, mut fates) = (Table::default(), Vec::new(), Vec::new());
        let mut blamed = vec![0; names.len()];
        for (run, recording) in self.runs.iter().zip(&recordings) {
            let table = run.events(io, recording)?;
            events.push(io.put(table.to_tsv())?);
            let table = run.labelled(table);
            let mut own = self.locate(run, recording, &table, &offsets)?;
            own.iter_mut().for_each(|fate| cutter.judge(recording, fate, &mut blamed));
            trials.append(&table);
            fates.push(own);
        }
        let mut counts = Counts::default();
        fates.iter().flatten().for_each(|fate| counts[fate.index()] += 1);
        self.review(io, counts)?;

        let [channel_count, length] = axes.shape();
        let mut writer = io.writer();
        writer.write_all(&npy::header::<f32>(&[counts[0], channel_count, length]))?;
        let (mut epoch, mut sum) = (vec![0.0; channel_count * length], vec![0.0; channel_count * length]);
        for ((run, recording), fates) in self.runs.iter().zip(&recordings).zip(&fates) {
            for &fate in fates {
                let Fate::Kept(start) = fate else { continue };
                for ((channel, out), sum) in
                    recording.channels.iter().zip(epoch.chunks_mut(length)).zip(sum.chunks_mut(length))
                {
                    ensure!(
                        cutter.cut(recording, channel, start, out, sum),
                        "{}: `{}` has values that are not numbers after {:.3} s; `drop` it, or set `reject` to drop such trials",
                        run.recording.name(),
                        channel.name,
                        start as f64 / rate
                    );
                }
                writer.write_all(bytemuck::cast_slice(&epoch))?;
            }
        }
        figures::subject(io, &axes, counts, &blamed, &sum);

        let fates = fates.iter().flatten().map(|fate| fate.index());
        let trials = trials.with("kept", fates.clone().map(|fate| fate == 0));
        Ok(CutOut {
            epochs: writer.finish()?,
            times: io.put(Table::default().with("time", &axes.times).to_tsv())?,
            channels: io.put(with_positions(Table::default().with("name", names), &axes.channels).to_tsv())?,
            trials: io.put(trials.with("reason", fates.map(|fate| (fate > 0).then_some(FATES[fate]))).to_tsv())?,
            events,
            counts,
        })
    }
}

impl Cut {
    fn open(&self, io: &Io) -> Result<Vec<Recording>> {
        let (mut recordings, mut first) = (Vec::new(), None);
        for Run { recording: stored, .. } in &self.runs {
            let mut recording = stored.open(io, &self.rules.selection)?;
            match (&self.rules.onset, recording.epochs) {
                (Some(_), Some(_)) => bail!("{} holds epochs; give it as `epochs`, not as `recording`", stored.name()),
                (None, None) => bail!("{} is continuous; cut it with `eeg.epochs`, as its `recording`", stored.name()),
                _ => first.get_or_insert_with(|| FirstRun::of(stored, &recording)).align(stored, &mut recording)?,
            }
            recordings.push(recording);
        }
        Ok(recordings)
    }

    /// The samples of an epoch, counted from its event.
    fn offsets(&self, recordings: &[Recording]) -> Result<Range<i64>> {
        let (first, rate) = (&recordings[0], recordings[0].rate);
        let Some(epochs) = first.epochs else {
            let window = self.rules.window.expect("the step requires it");
            let [start, end] = window.0.map(|time| (time * rate).round_ties_even());
            let longest = recordings.iter().map(Recording::length).max().unwrap_or(0) as f64;
            let fits = end - start < longest && start.abs() < longest;
            ensure!(fits, "`window` is {window}, but the recording lasts {} s; times are in seconds", longest / rate);
            return Ok(start as i64..end as i64 + 1);
        };
        if let Some(other) = recordings.iter().position(|other| other.epochs != first.epochs) {
            bail!(
                "the epochs of {} and {} differ in their times",
                self.runs[0].recording.name(),
                self.runs[other].recording.name()
            );
        }
        let times: Vec<_> = (epochs.first..).take(epochs.length).map(|offset| offset as f64 / rate).collect();
        let kept = self.rules.window.map_or(0..times.len(), |window| window.within(&times));
        ensure!(!kept.is_empty(), "`window` holds no sample of the epochs' {}", Span::of(&times));
        Ok(epochs.first + kept.start as i64..epochs.first + kept.end as i64)
    }

    /// Each event's fate, before amplitudes are looked at.
    fn locate(&self, run: &Run, recording: &Recording, events: &Table, offsets: &Range<i64>) -> Result<Vec<Fate>> {
        let selected = cohortex_formats::expr::rows_where(self.rules.condition.as_ref(), events)?;
        let locked: Vec<f64> = match (&self.rules.onset, recording.epochs) {
            (Some(column), _) => {
                let onsets = Expr::column(column).numbers_at(events, &selected)?;
                onsets.iter().map(|onset| (onset * recording.rate).round_ties_even()).collect()
            }
            (None, epochs) => {
                let epochs = epochs.expect("checked on opening");
                let (stored, rows) = (recording.length() / epochs.length, events.len());
                ensure!(stored == rows, "{} has {stored} epochs, but {rows} rows of events", run.recording.name());
                selected.iter().map(|row| (row * epochs.length) as f64 - epochs.first as f64).collect()
            }
        };
        let mut fates = vec![Fate::Where; events.len()];
        for (row, sample) in selected.into_iter().zip(locked) {
            let [start, end] = [offsets.start, offsets.end].map(|offset| sample + offset as f64);
            let is_inside = start >= 0.0 && recording.is_unbroken(&(start as usize..end as usize));
            fates[row] = if is_inside { Fate::Kept(start as usize) } else { Fate::Edge };
        }
        Ok(fates)
    }

    fn review(&self, io: &Io, [kept, unselected, edge, amplitude]: Counts) -> Result<()> {
        let (trials, onset) = (kept + edge + amplitude, self.rules.onset.as_deref().unwrap_or("onset"));
        let outside = format!("{edge} of {trials} epochs are not wholly inside the recording, or have no `{onset}`");
        ensure!(edge < trials.max(2), "{outside}; it must be in seconds from the start of each run");
        if 2 * edge > trials {
            io.warn(outside);
        }
        if 2 * amplitude > trials {
            io.warn(format!(
                "{amplitude} of {trials} trials were dropped for their amplitude; see which channels exceed the limit"
            ));
        }
        match &self.rules.condition {
            Some(condition) if trials == 0 && unselected > 0 => {
                io.warn(format!("`{condition}` holds for none of the {unselected} events"))
            }
            _ if trials == 0 => io.warn("there are no events; if the recording has no markers, give `events`"),
            _ => {}
        }
        Ok(())
    }
}

struct Cutter<'a> {
    rules: &'a Rules,
    baseline: Option<Range<usize>>,
    /// One channel of one epoch.
    samples: Vec<f64>,
}

impl Cutter<'_> {
    /// Fills `samples`, and gives their baseline.
    fn read(&mut self, recording: &Recording, channel: &Channel, start: usize) -> f64 {
        recording.read(channel, start, &mut self.samples, |value| value);
        let Some(baseline) = self.baseline.clone().map(|samples| &self.samples[samples]) else { return 0.0 };
        // From the first value, so that a flat channel comes out as exactly 0.
        baseline[0] + baseline.iter().map(|value| value - baseline[0]).sum::<f64>() / baseline.len() as f64
    }

    /// Drops a kept trial that breaks a limit, and counts it against each channel that does.
    fn judge(&mut self, recording: &Recording, fate: &mut Fate, blamed: &mut [usize]) {
        let (Fate::Kept(start), Some(_)) = (*fate, self.rules.reject.or(self.rules.reject_range)) else { return };
        for (channel, blamed) in recording.channels.iter().zip(blamed) {
            let baseline = self.read(recording, channel, start);
            let (least, most) = extremes(&self.samples);
            let is_within = |size: f64, limit: Option<f64>| size <= limit.unwrap_or(f64::MAX);
            if !(is_within((most - baseline).max(baseline - least), self.rules.reject)
                && is_within(most - least, self.rules.reject_range))
            {
                (*fate, *blamed) = (Fate::Amplitude, *blamed + 1);
            }
        }
    }

    /// Writes one channel of an epoch and adds it to `sum`. False if any value is not finite.
    fn cut(
        &mut self,
        recording: &Recording,
        channel: &Channel,
        start: usize,
        out: &mut [f32],
        sum: &mut [f32],
    ) -> bool {
        let (baseline, samples) = (self.read(recording, channel, start), &self.samples[..]);
        vectorised!({
            let mut is_finite = true;
            for ((out, sum), sample) in out.iter_mut().zip(sum).zip(samples) {
                *out = (sample - baseline) as f32;
                *sum += *out;
                is_finite &= out.is_finite();
            }
            is_finite
        })
    }
}

/// The least and the largest value; NaN if any is not finite.
fn extremes(values: &[f64]) -> (f64, f64) {
    let (eights, rest) = values.as_chunks::<8>();
    let last = Lanes::from_fn(|lane| rest.get(lane).copied().unwrap_or(values[0]));
    let (least, most, zeros) = vectorised!({
        let (mut least, mut most, mut zeros) = (last, last, last * 0.0);
        for &eight in eights {
            (least, most, zeros) = (least.min(Lanes(eight)), most.max(Lanes(eight)), zeros + Lanes(eight) * 0.0);
        }
        (least.0, most.0, zeros.0)
    });
    let zero: f64 = zeros.iter().sum();
    (least.into_iter().fold(f64::MAX, f64::min) + zero, most.into_iter().fold(f64::MIN, f64::max) + zero)
}
