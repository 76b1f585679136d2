//! What a fit shares with its surrogates: the response basis, and which inputs are on in each volume.

use cohortex_numerics::distributions::gamma_pdf;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::events::Event;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Design {
    pub regions: usize,
    pub inputs: usize,
    /// Each function at the lags 0, 1, and so on. At lag 0 all are 0.
    pub basis: Vec<Vec<f64>>,
    /// The sets of inputs that occur together.
    pub patterns: Vec<Vec<usize>>,
    /// For each run and volume, its pattern.
    pub runs: Vec<Vec<usize>>,
}

impl Design {
    /// `is_on` goes by run, input and volume.
    pub fn new(regions: usize, basis: Vec<Vec<f64>>, is_on: &[Vec<Vec<bool>>]) -> Self {
        let (inputs, mut patterns) = (is_on[0].len(), IndexSet::new());
        let mut pattern = |run: &[Vec<bool>], volume: usize| {
            patterns.insert_full((0..inputs).filter(|&input| run[input][volume]).collect::<Vec<_>>()).0
        };
        let runs = is_on.iter().map(|run| (0..run[0].len()).map(|volume| pattern(run, volume)).collect()).collect();
        Self { regions, inputs, basis, patterns: patterns.into_iter().collect(), runs }
    }

    pub fn lags(&self) -> usize {
        self.basis[0].len()
    }

    /// The pattern of each volume that the estimates rest on: those whose whole response lies within the run.
    pub fn counted(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|run| run[self.lags() - 1..].iter().copied())
    }
}

/// The canonical response and its derivatives by time and by dispersion, over 32 seconds.
pub fn response_basis(tr: f64, count: usize) -> Vec<Vec<f64>> {
    let functions: [fn(f64) -> f64; 3] = [
        |t| gamma_pdf(t, 6.0) - gamma_pdf(t, 16.0) / 6.0,
        |t| gamma_pdf(t, 5.0) - gamma_pdf(t, 6.0) - (gamma_pdf(t, 15.0) - gamma_pdf(t, 16.0)) / 6.0,
        |t| gamma_pdf(t, 6.0) - gamma_pdf(t / 1.01, 6.0 / 1.01) / 1.01,
    ];
    let sampled = |function: &fn(f64) -> f64| {
        let values: Vec<_> = (0..(32.0 / tr).round() as usize).map(|lag| function(lag as f64 * tr)).collect();
        let largest = values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        values.iter().map(|value| value / largest).collect()
    };
    functions[..count].iter().map(sampled).collect()
}

/// The volumes that the events touch.
pub fn touched_volumes(events: &[Event], volumes: usize, tr: f64) -> Vec<bool> {
    let mut is_on = vec![false; volumes];
    for &[onset, duration] in events {
        let first = (onset / tr + 1e-6).floor();
        let end = ((onset + duration) / tr - 1e-6).ceil().max(first + 1.0);
        is_on[(first as usize).min(volumes)..(end as usize).min(volumes)].fill(true);
    }
    is_on
}
