//! What a model is fitted to.

use cohortex_numerics::descriptive::mean;
use serde::{Deserialize, Serialize};

use crate::events::Event;

pub const BINS_PER_VOLUME: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Data {
    pub regions: Vec<String>,
    pub inputs: Vec<String>,
    pub tr: f64,
    /// The seconds that a bin of the inputs lasts.
    pub bin: f64,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// One for each region.
    pub series: Vec<Vec<f64>>,
    /// Column by column.
    pub confounds: Vec<Vec<f64>>,
    /// When in the volume each region is sampled, in seconds.
    pub delays: Vec<f64>,
    pub bins: usize,
    /// Bin 0 and every bin where an input changes, with all inputs' values from there on.
    pub changes: Vec<(usize, Vec<f64>)>,
}

impl Run {
    /// `inputs` has each input's value in every bin.
    pub fn new(series: Vec<Vec<f64>>, confounds: Vec<Vec<f64>>, delays: Vec<f64>, inputs: &[Vec<f64>]) -> Self {
        let bins = inputs[0].len();
        let changes = (0..bins).filter(|&bin| bin == 0 || inputs.iter().any(|input| input[bin] != input[bin - 1]));
        let changes = changes.map(|bin| (bin, inputs.iter().map(|input| input[bin]).collect())).collect();
        Self { series, confounds, delays, bins, changes }
    }

    pub fn volumes(&self) -> usize {
        self.series[0].len()
    }
}

impl Data {
    pub fn volumes(&self) -> usize {
        self.runs.iter().map(Run::volumes).sum()
    }

    /// Subtracts from each input its mean over all bins of all runs.
    pub fn centre_inputs(&mut self) {
        let bins = self.runs.iter().map(|run| run.bins).sum::<usize>() as f64;
        for input in 0..self.inputs.len() {
            let mut sum = 0.0;
            for run in &self.runs {
                let ends = run.changes.iter().skip(1).map(|(bin, _)| *bin).chain([run.bins]);
                let stretches = run.changes.iter().zip(ends);
                sum += stretches.map(|((start, values), end)| values[input] * (end - start) as f64).sum::<f64>();
            }
            self.runs.iter_mut().flat_map(|run| &mut run.changes).for_each(|(_, values)| values[input] -= sum / bins);
        }
    }

    /// Each region's runs end to end, less their means and spanning at most 4; and the factor that made them so.
    pub fn scaled_series(&self) -> (Vec<Vec<f64>>, f64) {
        let mut stacked = vec![Vec::with_capacity(self.volumes()); self.regions.len()];
        for run in &self.runs {
            for (stacked, series) in stacked.iter_mut().zip(&run.series) {
                let mean = mean(series);
                stacked.extend(series.iter().map(|value| value - mean));
            }
        }
        let extreme = |pick: fn(f64, f64) -> f64| stacked.iter().flatten().copied().fold(0.0, pick);
        let scale = 4.0 / f64::max(4.0, extreme(f64::max) - extreme(f64::min));
        stacked.iter_mut().flatten().for_each(|value| *value *= scale);
        (stacked, scale)
    }
}

/// Halves round up.
pub fn nearest_bin(seconds: f64, bin: f64) -> f64 {
    (seconds / bin + 0.5).floor()
}

/// One input in one run, from its events' onsets and durations.
pub fn boxcar(events: &[Event], bins: usize, bin: f64) -> Vec<f64> {
    let height = if events.iter().all(|[_, duration]| *duration == 0.0) { 1.0 / bin } else { 1.0 };
    let mut values = vec![0.0; bins];
    for &[onset, duration] in events {
        let first = nearest_bin(onset, bin);
        let [first, end] = [first, first + nearest_bin(duration, bin) + 1.0].map(|edge| (edge as usize).min(bins));
        values[first..end].iter_mut().for_each(|value| *value += height);
    }
    values
}
