//! One subject's runs through all the stages.

use std::io::Write;

use cohortex_formats::eeg::{Recording, Selection, find_channel};
use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::{Matrix, ViewMut, set_product};
use cohortex_task::{Blob, Context, File, Io, Job, Later, Needs, Result, ensure};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

use super::gradient::Volumes;
use super::ica::Ica;
use super::median;
use super::resample::Resampler;
use super::signal::{Moments, Signal};
use super::spatial::Mixing;
use super::spectrum::{self, Spectrum};
use crate::axes::SLACK;
use crate::figures::table_figure;
use crate::recording::{FirstRun, Stored};
use crate::scalp::with_positions;

/// The most samples in a median's window, and the most by which `resample` multiplies a rate.
const MEDIAN_LIMIT: usize = 2001;
const UPSAMPLING_LIMIT: f64 = 16.0;

#[derive(Serialize, Deserialize)]
pub struct Clean {
    pub runs: Vec<Stored>,
    pub selection: Selection,
    /// The marker, and the volumes to average.
    pub gradient: Option<(String, Option<usize>)>,
    pub median: Option<f64>,
    pub high_pass: Option<f64>,
    pub low_pass: Option<f64>,
    pub notch: Vec<f64>,
    pub filter_order: usize,
    /// The components, and the low-pass below which they are found.
    pub bcg: Option<(usize, f64)>,
    pub bipolar: Option<Later<File>>,
    pub bad_channels: Vec<String>,
    pub reference: Vec<String>,
    pub ica: Option<Ica>,
    pub resample: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Cleaned {
    pub recordings: Vec<Blob>,
    /// Each run's markers and breaks.
    pub annotations: Vec<[Blob; 2]>,
    pub channels: Blob,
    pub bcg: Blob,
    pub ica: Blob,
}

/// What the first run decides for all.
struct Setup {
    first: FirstRun,
    mixing: Mixing,
    /// Of the channels read: the bad ones, which are left as zeros, and the EEG that is not bad.
    skipped: Vec<usize>,
    good: Vec<usize>,
    /// Of the result's channels.
    bad: Vec<usize>,
    resampler: Option<Resampler>,
    before: Spectrum,
}

impl Job for Clean {
    const OP: &str = "eeg.preprocess.clean";
    type Out = Cleaned;

    fn needs(&self) -> Needs {
        let sizes = self.runs.iter().map(Stored::decoded_size);
        let (all, largest) = (sizes.clone().sum::<u64>(), sizes.max().unwrap_or(0));
        let held = if self.ica.is_some() {
            2 * all
        } else if self.bcg.is_some() {
            all
        } else {
            largest
        };
        Needs::memory(held * 9 / 8 + 2 * largest)
    }

    fn run(&self, io: &Io) -> Result<Cleaned> {
        let (mut setup, mut held, mut annotations, mut recordings) = (None, Vec::new(), Vec::new(), Vec::new());
        let (mut output, mut spare) = (Output::default(), Vec::new());
        for stored in &self.runs {
            let mut recording = stored.open(io, &self.selection)?;
            ensure!(recording.epochs.is_none(), "{} holds epochs, and `recording` must be continuous", stored.name());
            let setup = match &mut setup {
                Some(setup) => setup,
                none => none.insert(self.set_up(io, stored, &recording)?),
            };
            setup.first.align(stored, &mut recording)?;
            annotations.push([io.put(recording.markers.to_tsv())?, io.put(breaks(&recording).to_tsv())?]);
            let signal =
                self.in_time(recording, setup, std::mem::take(&mut spare)).with_context(|| stored.name().to_owned())?;
            // Stages that look at all runs hold them back.
            if self.bcg.is_some() || self.ica.is_some() {
                held.push(signal);
            } else {
                recordings.push(output.write(io, &signal, setup, self.rate(setup))?);
                spare = signal.values;
            }
        }
        let mut setup = setup.expect("a subject has a run");

        let mut bcg = Table::default();
        if let Some((count, hertz)) = self.bcg {
            let shares =
                setup.mixing.project_out(&slow_scatter(&held, hertz, &mut output.values), &setup.good, count)?;
            bcg = bcg.with("component", 1..=count).with("variance", shares);
            let caption = format!("The components removed, and their share of the variance below {hertz} Hz.");
            io.show(&table_figure("Ballistocardiogram", &bcg).caption(caption).source("bcg.tsv"));
        }
        let ica = self.ica.as_ref().map(|ica| ica.apply(io, &held, &mut setup.mixing)).transpose()?.unwrap_or_default();
        for signal in held {
            recordings.push(output.write(io, &signal, &setup, self.rate(&setup))?);
        }
        output.after.and_then(|after| spectrum::figure(&setup.before, &after)).inspect(|figure| io.show(figure));

        let (Mixing { sites, eeg, .. }, rows) = (&setup.mixing, 0..setup.mixing.sites.len());
        let channels = Table::default()
            .with("name", sites.iter().map(|site| &site.name))
            .with("type", rows.clone().map(|row| if eeg.contains(&row) { "eeg" } else { "aux" }))
            .with("rate", rows.clone().map(|_| self.rate(&setup)))
            .with("interpolated", rows.map(|row| setup.bad.contains(&row)));
        let channels = io.put(with_positions(channels, sites).to_tsv())?;
        Ok(Cleaned { recordings, annotations, channels, bcg: io.put(bcg.to_tsv())?, ica: io.put(ica.to_tsv())? })
    }
}

impl Clean {
    /// That of the result.
    fn rate(&self, setup: &Setup) -> f64 {
        self.resample.unwrap_or(setup.first.rate)
    }

    fn set_up(&self, io: &Io, stored: &Stored, recording: &Recording) -> Result<Setup> {
        let (first, electrodes) = (FirstRun::of(stored, recording), stored.electrodes(io)?);
        self.check_rate(first.rate).with_context(|| stored.name().to_owned())?;
        let mut good: Vec<_> =
            (0..first.channels.len()).filter(|&channel| !recording.channels[channel].is_aux).collect();
        let mut mixing = Mixing::unchanged(electrodes.place(&first.channels), good.clone());
        if let Some(pairs) = &self.bipolar {
            let Selection { channels, drop, aux, .. } = &self.selection;
            let is_in = |name: &str, list: &[String]| find_channel(name, list, "").is_ok();
            let is_dropped =
                |name: &str| is_in(name, drop) || !(channels.is_empty() || is_in(name, channels) || is_in(name, aux));
            mixing.unpair(&read_table(io, pairs)?, &electrodes, is_dropped)?;
        }
        let bad = mixing.find_bad(&self.bad_channels)?;
        if !bad.is_empty() {
            mixing.interpolate(&bad)?;
        }
        if !self.reference.is_empty() {
            mixing.refer(&self.reference)?;
        }
        let skipped = if self.bipolar.is_none() { bad.clone() } else { Vec::new() };
        good.retain(|channel| !skipped.contains(channel));
        let resampler = self
            .resample
            .filter(|&rate| rate != first.rate)
            .map(|rate| Resampler::new(first.rate, rate))
            .transpose()?;
        Ok(Setup { before: Spectrum::new(first.rate), first, mixing, skipped, good, bad, resampler })
    }

    fn check_rate(&self, rate: f64) -> Result<()> {
        let named = [
            ("high_pass", self.high_pass),
            ("low_pass", self.low_pass),
            ("bcg_low_pass", self.bcg.map(|(_, hertz)| hertz)),
        ];
        let named = named.into_iter().chain([("ica_line", self.ica.as_ref().and_then(|ica| ica.line))]);
        for (key, hertz) in
            named.filter_map(|(key, hertz)| Some((key, hertz?))).chain(self.notch.iter().map(|&hertz| ("notch", hertz)))
        {
            ensure!(hertz < rate / 2.0, "`{key}` is {hertz} Hz, and must be below half the rate of {rate} Hz");
        }
        ensure!(self.ica.is_none() || rate > 20.0, "ICA needs a rate above 20 Hz, and this one is {rate} Hz");
        ensure!(
            self.resample.is_none_or(|new| new <= UPSAMPLING_LIMIT * rate),
            "`resample` can raise {rate} Hz by {UPSAMPLING_LIMIT} times at most"
        );
        let length = 2.0 * self.median_reach(rate) as f64 + 1.0;
        ensure!(
            length <= MEDIAN_LIMIT as f64,
            "`median` is in seconds, and spans {length} samples; the limit is {MEDIAN_LIMIT}"
        );
        Ok(())
    }

    fn median_reach(&self, rate: f64) -> usize {
        self.median.map_or(0, |seconds| (seconds * rate / 2.0 + SLACK) as usize)
    }

    /// The stages that treat each channel apart.
    fn in_time(&self, recording: Recording, setup: &mut Setup, spare: Vec<f32>) -> Result<Signal> {
        let gradient = self
            .gradient
            .as_ref()
            .map(|(marker, _)| Volumes::find(&recording.markers, marker, recording.rate))
            .transpose()?;
        let mut signal = Signal::read(&recording, &setup.skipped, self.high_pass.is_some(), spare)?;
        drop(recording);
        for &channel in &setup.good {
            setup.before.add(signal.len(), |sample| signal.values[sample * signal.width + channel]);
        }

        if let Some((volumes, &(_, averaged))) = gradient.zip(self.gradient.as_ref()) {
            volumes.subtract(&mut signal, averaged)?;
        }
        if let reach @ 1.. = self.median_reach(signal.rate) {
            median::filter(&mut signal, reach);
        }
        signal.filter(self.high_pass, self.low_pass, self.filter_order, &self.notch);
        Ok(signal)
    }
}

fn breaks(recording: &Recording) -> Table {
    let (gaps, rate) = (recording.breaks.iter(), recording.rate);
    Table::default()
        .with("onset", gaps.clone().map(|gap| gap.start as f64 / rate))
        .with("duration", gaps.map(|gap| gap.len() as f64 / rate))
}

/// The sum of the runs' scatter matrices below a frequency, each about its own means. `spare` lends its memory.
fn slow_scatter(runs: &[Signal], hertz: f64, spare: &mut Vec<f32>) -> Matrix {
    let mut copy = Signal { values: std::mem::take(spare), ..Signal::default() };
    let mut total = Matrix::zeros(runs[0].channels, runs[0].channels);
    for run in runs {
        copy.copy_from(run);
        copy.filter(None, Some(hertz), 4, &[]);
        let mut moments = Moments::new(run.channels);
        moments.add(&copy);
        total.values_mut().iter_mut().zip(moments.scatter().values()).for_each(|(total, part)| *total += part);
    }
    *spare = copy.values;
    total
}

#[derive(Default)]
struct Output {
    /// One run, channels × samples.
    values: Vec<f32>,
    after: Option<Spectrum>,
}

impl Output {
    /// One product applies every spatial stage and turns the run channel by channel.
    fn write(&mut self, io: &Io, signal: &Signal, setup: &Setup, rate: f64) -> Result<Blob> {
        let (Mixing { matrix, eeg, .. }, length) = (&setup.mixing, signal.len());
        self.values.resize(matrix.rows() * length, 0.0);
        set_product(
            ViewMut::new(&mut self.values, matrix.rows(), length),
            &matrix.map(|weight| weight as f32),
            signal.view().t(),
        );

        let (mut writer, after) = (io.writer(), self.after.get_or_insert_with(|| Spectrum::new(rate)));
        let new_length = setup.resampler.as_ref().map_or(length, |resampler| resampler.length(length));
        writer.write_all(&npy::header::<f32>(&[matrix.rows(), new_length]))?;
        for (row, channel) in self.values.chunks(length).enumerate() {
            let resampled = setup.resampler.as_ref().map(|resampler| resampler.apply(channel));
            let channel = resampled.as_deref().unwrap_or(channel);
            if eeg.contains(&row) {
                after.add(new_length, |sample| channel[sample]);
            }
            writer.write_all(bytemuck::cast_slice(channel))?;
        }
        writer.finish()
    }
}
