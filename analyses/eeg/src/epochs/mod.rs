//! `eeg.epochs`: trials cut from recordings.

mod cut;
mod figures;
mod input;

use cohortex_formats::eeg::Selection;
use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cx, Input, Io, Job, Jobs, Kind, Label, Later, List, Publication, Result, Step, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use input::{Epochs, EpochsInput, Opened};

use crate::axes::{SLACK, Span};
use crate::parameters::{self, require};
use crate::recording::Companions;
use cut::{Counts, Cut, Rules, Run};

/// Each run's events as they were read, which `eeg.decode` adds its scores to.
const EVENTS: &str = "events";

/// Cuts trials from recordings, subtracts their baseline and drops those with artefacts.
///
/// It reads BrainVision, EDF, BDF, EEGLAB and FIF. Results are `epochs.npy` (main; kept trials × channels × times,
/// in µV), `times.tsv`, `channels.tsv`, `trials.tsv` with every event and why it was dropped, and the group's
/// `counts.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CutEpochs {
    /// Continuous data: a `.vhdr`, `.edf`, `.bdf`, `.set` or `.fif` file, or an `eeg.preprocess` step.
    recording: Option<Input>,
    /// Instead of `recording`: epochs from EEGLAB (`.set`) or MNE (`-epo.fif`).
    epochs: Option<Input>,
    /// The channels to keep, in this order; by default all.
    #[serde(default)]
    channels: List<String>,
    /// Channels to leave out.
    #[serde(default)]
    drop: List<String>,
    /// Channels that are not EEG, such as EOG and ECG. Epochs leave them out.
    #[serde(default)]
    aux: List<String>,
    /// A table of `name`, `x`, `y` and `z`; by default the BIDS `electrodes.tsv`, else the 10-05 system.
    electrodes: Option<Input>,
    /// A table for each recording; by default the file's markers, with `onset`, `duration`, `marker` and `value`.
    events: Option<Input>,
    /// The column of seconds that epochs are locked to.
    #[serde(default = "default_onset")]
    onset: String,
    /// The rows that are trials; by default all.
    r#where: Option<Expr>,
    /// An epoch's start and end, in seconds from the onset. A `recording` needs it, and `epochs` are cropped to it.
    window: Option<Span>,
    /// The time range whose mean is subtracted from each trial and channel.
    baseline: Option<Span>,
    /// Drops a trial if, after the baseline, any channel's absolute value exceeds this many µV.
    reject: Option<f64>,
    /// Drops a trial if any channel's maximum less its minimum exceeds this many µV.
    reject_range: Option<f64>,
}

fn default_onset() -> String {
    "onset".into()
}

impl CutEpochs {
    fn input(&self) -> Result<&Input> {
        match (&self.recording, &self.epochs) {
            (Some(input), None) | (None, Some(input)) => Ok(input),
            (None, None) => Err(invalid("recording", "give a `recording`, or `epochs` from EEGLAB or MNE")),
            _ => Err(invalid("epochs", "give `recording` or `epochs`, not both")),
        }
    }
}

impl Step for CutEpochs {
    const NAME: &str = "eeg.epochs";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Companions>().job::<Cut>().job::<Count>();
    }

    fn check(&self) -> Result<()> {
        self.input()?;
        if self.recording.is_some() {
            require(self.window.is_some(), "window", "a `recording` needs a `window`, such as `window = [-0.2, 0.8]`")?;
        } else {
            require(
                self.events.is_none(),
                "events",
                "`epochs` bring their events; add columns with a later step's `trials`",
            )?;
            require(self.onset == default_onset(), "onset", "`epochs` are already locked to their events")?;
        }
        if let (Some(Span(window)), Some(Span(baseline))) = (self.window, self.baseline) {
            let overlaps = baseline[0] <= window[1] + SLACK && window[0] <= baseline[1] + SLACK;
            require(overlaps, "baseline", "`baseline` lies outside `window`")?;
        }
        for (key, limit) in [("reject", self.reject), ("reject_range", self.reject_range)] {
            parameters::positive(key, limit)?;
            require(
                limit.is_none_or(|limit| limit >= 0.01),
                key,
                format!("`{key}` is in microvolts: 100, not 100e-6"),
            )?;
        }
        Ok(())
    }

    fn methods(&self) -> String {
        let mut text = match self.window {
            Some(Span([start, end])) => format!("Epochs lasted from {start} to {end} s around each event"),
            None => "Epochs were read as they were stored".into(),
        };
        if let Some(Span([start, end])) = self.baseline {
            text += &format!(", and each channel's mean from {start} to {end} s was subtracted");
        }
        text += ".";
        if let Some(limit) = self.reject {
            text += &format!(" Trials in which any channel exceeded ±{limit} µV were dropped.");
        }
        if let Some(limit) = self.reject_range {
            text += &format!(" Trials in which any channel spanned more than {limit} µV were dropped.");
        }
        text
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("epochs.npy");
        let input = cx.find(self.input()?, Kind::File).await?;
        let events = cx.find_optional(&self.events, Kind::Table).await?;
        let electrodes = cx.find_optional(&self.electrodes, Kind::Table).await?;
        let rules = Rules {
            selection: Selection {
                channels: self.channels.to_vec(),
                drop: self.drop.to_vec(),
                aux: self.aux.to_vec(),
                eeg_only: true,
            },
            onset: self.recording.as_ref().map(|_| self.onset.clone()),
            condition: self.r#where.clone(),
            window: self.window,
            baseline: self.baseline,
            reject: self.reject,
            reject_range: self.reject_range,
        };
        let plan_subject = async |cx: &Cx| {
            let scopes = cx.runs([&input].into_iter().chain(&events))?;
            let runs = scopes.iter().map(|run| Run::find(run, &input, events.as_ref(), electrodes.as_ref()));
            let cut = cx.task(Cut { runs: runs.collect::<Result<_>>()?, rules: rules.clone() });
            cx.publish("epochs.npy", &cut, |cut| &cut.epochs);
            cx.publish("times.tsv", &cut, |cut| &cut.times);
            cx.publish("channels.tsv", &cut, |cut| &cut.channels);
            cx.publish("trials.tsv", &cut, |cut| &cut.trials);
            for (index, run) in scopes.iter().enumerate() {
                let events = Publication::file(format!("{EVENTS}.tsv"), cut.map(move |cut| cut.events[index].clone()));
                run.publish_as(Publication { hidden: true, ..events });
            }
            Ok(cut.map(|cut| cut.counts))
        };
        let cohort = cx.each_subject([&input].into_iter().chain(&events).chain(&electrodes), plan_subject).await?;
        if cohort.has_subjects() {
            cx.publish("counts.tsv", &cx.task(Count { subjects: cohort.gather(Later::clone) }), |table| table);
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Count {
    subjects: Later<Vec<(Label, Counts)>>,
}

impl Job for Count {
    const OP: &str = "eeg.epochs.counts";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let mut table = Table::new(["subject", "events", "kept", "where", "edge", "amplitude"]);
        for (subject, counts @ [kept, unselected, edge, amplitude]) in self.subjects.iter() {
            table.push(&[subject, &counts.iter().sum::<usize>(), kept, unselected, edge, amplitude]);
        }
        io.show(&figures::fates_by_subject(&self.subjects));
        io.put(table.to_tsv())
    }
}
