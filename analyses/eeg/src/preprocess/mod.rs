//! `eeg.preprocess`: cleaning continuous recordings.

mod by_subject;
mod clean;
mod gradient;
mod ica;
mod median;
mod resample;
mod signal;
mod spatial;
mod spectrum;
#[cfg(test)]
mod tests;

use cohortex_formats::eeg::Selection;
use cohortex_task::{Cx, Input, Jobs, Kind, List, Matches, Result, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::parameters::{self, require};
use crate::recording::Stored;
use by_subject::BySubject;
use clean::Clean;
use ica::Ica;

const ORDER_LIMIT: usize = 16;

/// Cleans continuous recordings: MR artefacts, filters, montage, bad channels, reference, ICA and resampling.
///
/// Each stage is off unless it is named, and they run in the order of the parameters; chain two steps for another
/// order. Results are each run's `recording.npy` (main; channels × samples, in µV), `markers.tsv` and `breaks.tsv`,
/// and the subject's `channels.tsv`, `bcg.tsv` and `ica.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Preprocess {
    /// A `.vhdr`, `.edf`, `.bdf`, `.set` or `.fif` file, or another `eeg.preprocess` step.
    recording: Input,
    /// The channels to keep, in this order; by default all.
    #[serde(default)]
    channels: List<String>,
    /// Channels to leave out.
    #[serde(default)]
    drop: List<String>,
    /// Channels that are not EEG, such as EOG and ECG. They are filtered and resampled, but not mixed with the EEG.
    #[serde(default)]
    aux: List<String>,
    /// A table of `name`, `x`, `y` and `z`; by default the BIDS `electrodes.tsv`, else the 10-05 system.
    electrodes: Option<Input>,
    /// The marker at the start of each MR volume, such as `R128`. A template of the gradient artefact is subtracted.
    gradient_marker: Option<String>,
    /// The volumes around each one that its template averages; by default all.
    gradient_volumes: Option<usize>,
    /// The length of a median filter, in seconds.
    median: Option<f64>,
    /// The cut-off in Hz of a zero-phase Butterworth high-pass, at −6 dB.
    high_pass: Option<f64>,
    /// The cut-off in Hz of a zero-phase Butterworth low-pass, at −6 dB.
    low_pass: Option<f64>,
    /// Frequencies to remove, each with a notch a thirtieth of it wide.
    #[serde(default)]
    notch: List<f64>,
    /// The even order of the high-pass and the low-pass, each of which runs forward and backward.
    #[serde(default = "default_order")]
    filter_order: usize,
    /// The principal components that are removed as the ballistocardiogram.
    bcg_components: Option<usize>,
    /// Those components are found below this many Hz.
    #[serde(default = "default_bcg_low_pass")]
    bcg_low_pass: f64,
    /// A table of `channel`, `plus` and `minus`, to turn bipolar channels into electrodes against their average.
    bipolar: Option<Input>,
    /// Channels to replace by spherical splines: a list for everybody, or by subject as `{ "03" = ["T7"] }`.
    #[serde(default)]
    bad_channels: BySubject<String>,
    /// `"average"`, or the channels whose mean is subtracted; they stay in the data.
    #[serde(default)]
    reference: List<String>,
    /// Fits ICA even without a rule or a list, so that its maps can be looked at.
    #[serde(default)]
    ica: bool,
    /// Channels that see blinks. ICA components that follow one of them are removed.
    #[serde(default)]
    ica_blink: List<String>,
    /// The mains frequency. ICA components with much of their power there are removed.
    ica_line: Option<f64>,
    /// The |r| with an `ica_blink` channel, between 1 and 10 Hz, from which a component goes.
    #[serde(default = "default_threshold")]
    blink_threshold: f64,
    /// The share of power within 1 Hz of `ica_line` from which a component goes.
    #[serde(default = "default_threshold")]
    line_threshold: f64,
    /// Components to remove whatever their scores, numbered as in `ica.tsv`: `{ "03" = [1, 7] }`.
    #[serde(default)]
    ica_remove: BySubject<usize>,
    /// Components to keep whatever their scores, given like `ica_remove`.
    #[serde(default)]
    ica_keep: BySubject<usize>,
    /// The new rate in Hz.
    resample: Option<f64>,
}

fn default_order() -> usize {
    4
}

fn default_bcg_low_pass() -> f64 {
    4.0
}

fn default_threshold() -> f64 {
    0.5
}

impl Step for Preprocess {
    const NAME: &str = "eeg.preprocess";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Clean>();
    }

    fn check(&self) -> Result<()> {
        let frequencies =
            [("high_pass", self.high_pass), ("low_pass", self.low_pass), ("bcg_low_pass", Some(self.bcg_low_pass))];
        let others = [("median", self.median), ("ica_line", self.ica_line), ("resample", self.resample)];
        let thresholds =
            [("blink_threshold", Some(self.blink_threshold)), ("line_threshold", Some(self.line_threshold))];
        let notches = self.notch.iter().map(|&hertz| ("notch", Some(hertz)));
        frequencies
            .into_iter()
            .chain(others)
            .chain(thresholds)
            .chain(notches)
            .try_for_each(|(key, value)| parameters::positive(key, value))?;
        let is_band = self.high_pass.zip(self.low_pass).is_none_or(|(high, low)| high < low);
        require(is_band, "high_pass", "`high_pass` must be below `low_pass`, or nothing passes")?;
        let is_even = self.filter_order.is_multiple_of(2) && (2..=ORDER_LIMIT).contains(&self.filter_order);
        require(is_even, "filter_order", format!("`filter_order` must be even, from 2 to {ORDER_LIMIT}"))?;
        if let Some(volumes) = self.gradient_volumes {
            require(
                self.gradient_marker.is_some(),
                "gradient_volumes",
                "`gradient_volumes` needs a `gradient_marker`",
            )?;
            require(volumes >= 2, "gradient_volumes", "a template needs 2 volumes or more")?;
        }
        for (key, numbers) in [("ica_remove", &self.ica_remove), ("ica_keep", &self.ica_keep)] {
            require(!numbers.values().contains(&0), key, "components count from 1, as in `ica.tsv`")?;
        }
        let has_rule = !self.ica_blink.is_empty() || self.ica_line.is_some();
        require(
            has_rule || self.ica_keep.values().is_empty(),
            "ica_keep",
            "`ica_keep` spares components from `ica_blink` or `ica_line`; give one",
        )
    }

    fn methods(&self) -> String {
        let volumes = self.gradient_volumes.map_or("all".into(), |count| count.to_string());
        let passes = [("high", self.high_pass), ("low", self.low_pass)].into_iter();
        let passes: Vec<_> = passes.filter_map(|(kind, hertz)| Some(format!("{kind}-pass at {} Hz", hertz?))).collect();
        let notches: Vec<_> = self.notch.iter().map(f64::to_string).collect();
        let blinks = format!("correlated at {} or more with {}", self.blink_threshold, self.ica_blink.join(" or "));
        let line =
            self.ica_line.map(|hertz| format!("had {} of their power within 1 Hz of {hertz} Hz", self.line_threshold));
        let by_hand = (!self.ica_remove.values().is_empty()).then(|| "were listed in the study file".to_owned());
        let rules: Vec<_> =
            (!self.ica_blink.is_empty()).then_some(blinks).into_iter().chain(line).chain(by_hand).collect();
        let sentences = [
            self.gradient_marker.as_ref().map(|_| format!("The gradient artefact was removed by subtracting the mean of {volumes} volumes (Allen et al., 2000).")),
            self.median.map(|seconds| format!("A median filter of {seconds} s was applied.")),
            (!passes.is_empty()).then(|| format!("Butterworth filters of order {} ran forward and backward ({}).", self.filter_order, passes.join(", "))),
            (!notches.is_empty()).then(|| format!("Zero-phase notch filters removed {} Hz.", notches.join(" and "))),
            self.bcg().map(|(count, hertz)| format!("The first {count} principal components below {hertz} Hz were removed as the ballistocardiogram.")),
            self.bipolar.as_ref().map(|_| "Electrode potentials were estimated from the bipolar pairs by least squares.".into()),
            (!self.bad_channels.values().is_empty()).then(|| "Bad channels were replaced by spherical splines (Perrin et al., 1989).".into()),
            (!self.reference.is_empty()).then(|| format!("The reference was the mean of {}.", self.reference.join(" and ").replace("average", "all channels"))),
            (!rules.is_empty()).then(|| format!(
                "Extended Infomax ICA (Lee et al., 1999; Ablin et al., 2018) was fitted above 1 Hz, and components were removed if they {}.",
                rules.join(", or ")
            )),
            self.resample.map(|rate| format!("The data were resampled to {rate} Hz.")),
        ];
        sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("recording.npy");
        let recording = cx.find(&self.recording, Kind::File).await?;
        let bipolar = cx.find_optional(&self.bipolar, Kind::Table).await?;
        let electrodes = cx.find_optional(&self.electrodes, Kind::Table).await?;
        self.bad_channels.check_subjects(cx, "bad_channels", &recording)?;
        self.ica_remove.check_subjects(cx, "ica_remove", &recording)?;
        self.ica_keep.check_subjects(cx, "ica_keep", &recording)?;
        let plan_subject = async |cx: &Cx| self.plan_subject(cx, &recording, bipolar.as_ref(), electrodes.as_ref());
        cx.each_subject([&recording].into_iter().chain(&bipolar).chain(&electrodes), plan_subject).await.map(drop)
    }
}

impl Preprocess {
    fn bcg(&self) -> Option<(usize, f64)> {
        self.bcg_components.filter(|&count| count > 0).map(|count| (count, self.bcg_low_pass))
    }

    fn ica(&self, cx: &Cx) -> Result<Option<Ica>> {
        let (subject, Self { ica_line: line, blink_threshold, line_threshold, .. }) =
            (cx.labels().subject.as_ref(), self);
        let (blink, remove, keep) = (self.ica_blink.to_vec(), self.ica_remove.of(subject), self.ica_keep.of(subject));
        let both = keep.iter().find(|number| remove.contains(number));
        require(
            both.is_none(),
            "ica_keep",
            format!("component {} is under both `ica_keep` and `ica_remove`", both.unwrap_or(&0)),
        )?;
        let is_wanted = self.ica || !blink.is_empty() || line.is_some() || !remove.is_empty();
        Ok(is_wanted.then_some(Ica {
            blink,
            line: *line,
            blink_threshold: *blink_threshold,
            line_threshold: *line_threshold,
            remove,
            keep,
        }))
    }

    fn plan_subject(
        &self,
        cx: &Cx,
        recording: &Matches,
        bipolar: Option<&Matches>,
        electrodes: Option<&Matches>,
    ) -> Result<()> {
        let (runs, ica) = (cx.runs([recording])?, self.ica(cx)?);
        let has_ica = ica.is_some();
        let cleaned = cx.task(Clean {
            runs: runs.iter().map(|run| Stored::find(run, recording, electrodes)).collect::<Result<_>>()?,
            selection: Selection {
                channels: self.channels.to_vec(),
                drop: self.drop.to_vec(),
                aux: self.aux.to_vec(),
                eeg_only: false,
            },
            gradient: self.gradient_marker.clone().map(|marker| (marker, self.gradient_volumes)),
            median: self.median,
            high_pass: self.high_pass,
            low_pass: self.low_pass,
            notch: self.notch.to_vec(),
            filter_order: self.filter_order,
            bcg: self.bcg(),
            bipolar: bipolar.map(|pairs| cx.source(pairs)).transpose()?.map(|pairs| pairs.file()),
            bad_channels: self.bad_channels.of(cx.labels().subject.as_ref()),
            reference: self.reference.to_vec(),
            ica,
            resample: self.resample,
        });
        for (index, run) in runs.iter().enumerate() {
            let own =
                cleaned.map(move |cleaned| (cleaned.recordings[index].clone(), cleaned.annotations[index].clone()));
            run.publish("recording.npy", &own, |(recording, _)| recording);
            run.publish("markers.tsv", &own, |(_, [markers, _])| markers);
            run.publish("breaks.tsv", &own, |(_, [_, breaks])| breaks);
        }
        cx.publish("channels.tsv", &cleaned, |cleaned| &cleaned.channels);
        if self.bcg().is_some() {
            cx.publish("bcg.tsv", &cleaned, |cleaned| &cleaned.bcg);
        }
        if has_ica {
            cx.publish("ica.tsv", &cleaned, |cleaned| &cleaned.ica);
        }
        Ok(())
    }
}
