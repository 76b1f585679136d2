//! One subject's tasks: reading, the fit, its surrogates, and their pool.

use std::ops::Range;

use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::{mean, variance};
use cohortex_task::{Blob, Blocks, Io, Job, Later, Needs, Random, Result, Series, encoding, ensure};
use serde::{Deserialize, Serialize};

use super::INTRINSIC;
use super::design::{Design, response_basis, touched_volumes};
use super::fit::{Fitter, Settings};
use super::moments::Columns;
use super::recombine::own_p;
use crate::events::Events;
use crate::series::{SeriesFile, common_tr, regional_tsv};

/// Fewer samples than this cannot describe a haemodynamic response.
const FEWEST_LAGS: usize = 4;
/// One iteration then takes a minute and several GiB.
const WIDEST_BAND: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct Prepare {
    pub runs: Vec<Later<SeriesFile>>,
    pub events: Option<Events>,
    pub regions: Vec<String>,
    pub tr: Option<f64>,
    pub intrinsic: bool,
    pub hrf_basis: usize,
}

#[derive(Serialize, Deserialize)]
struct Data {
    design: Design,
    series: Vec<Columns>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Prepared {
    data: Blob,
    pub regions: Vec<String>,
    inputs: Vec<String>,
    lags: usize,
    /// Of each run.
    volumes: Vec<usize>,
}

impl Prepared {
    fn band(&self) -> usize {
        self.regions.len() * self.lags
    }

    /// Enough for the longest run's factor in double precision.
    fn needs(&self) -> Needs {
        let states = self.regions.len() * (self.volumes.iter().max().unwrap_or(&0) + self.lags);
        Needs::memory((8 * (states + self.band()) * (self.band() + 64)) as u64 + 6 * self.data.size)
    }

    fn read(&self, io: &Io) -> Result<std::sync::Arc<Data>> {
        io.shared(&self.data, |bytes| encoding::decode(&bytes))
    }
}

impl Job for Prepare {
    const OP: &str = "network.mds.prepare";
    type Out = Prepared;

    fn needs(&self) -> Needs {
        Needs::memory(self.runs.iter().map(|run| run.memory()).chain(self.events.as_ref().map(Events::memory)).sum())
    }

    fn run(&self, io: &Io) -> Result<Prepared> {
        let mut regions = self.regions.clone();
        let runs = self.runs.iter().map(|run| run.read(io, &mut regions, self.tr)).collect::<Result<Vec<_>>>()?;
        let (size, tr) = (regions.len(), common_tr(&runs)?);
        ensure!(size > 1, "a network needs two regions, but there is only `{}`", regions[0]);
        let basis = response_basis(tr, self.hrf_basis);
        let lags = basis[0].len();
        ensure!(lags >= FEWEST_LAGS, "a `tr` of {tr} s is too long to sample the haemodynamic response");
        ensure!(
            size * lags <= WIDEST_BAND,
            "{size} regions times {lags} volumes of response are over the limit of {WIDEST_BAND}; use fewer `regions`"
        );
        let volumes: Vec<_> = runs.iter().map(|run| run.volumes()).collect();
        for (run, &count) in self.runs.iter().zip(&volumes) {
            ensure!(count > lags, "{} has {count} volumes, but a run must outlast the response's {lags}", run.file);
        }

        let mut inputs = Vec::from_iter(self.intrinsic.then(|| INTRINSIC.to_owned()));
        let mut is_on: Vec<_> = volumes.iter().map(|&count| vec![vec![true; count]; inputs.len()]).collect();
        if let Some(events) = &self.events {
            inputs.extend(events.names());
            for ((is_on, selected), &count) in is_on.iter_mut().zip(events.select(io, &runs)?).zip(&volumes) {
                is_on.extend(selected.iter().map(|events| touched_volumes(events, count, tr)));
            }
        }
        let design = Design::new(size, basis, &is_on);
        for (input, name) in inputs.iter().enumerate() {
            ensure!(
                design.counted().any(|pattern| design.patterns[pattern].contains(&input)),
                "the input `{name}` has events only in a run's first {} volumes, which the fit does not count",
                lags - 1
            );
        }
        let series = runs.iter().map(|run| run.columns.iter().map(|column| standardised(column)).collect()).collect();
        Ok(Prepared { data: io.put_value(&Data { design, series })?, regions, inputs, lags, volumes })
    }
}

pub fn standardised(values: &[f64]) -> Vec<f64> {
    let (mean, sd) = (mean(values), variance(values).sqrt());
    values.iter().map(|value| (value - mean) / sd).collect()
}

#[derive(Serialize, Deserialize)]
pub struct Estimate {
    pub data: Later<Prepared>,
    pub settings: Settings,
}

#[derive(Serialize, Deserialize)]
pub struct Estimated {
    /// The strengths and their SDs.
    estimates: Blob,
    /// The subject's row of `fits.tsv`.
    pub progress: Blob,
    /// By run.
    pub latent: Vec<Blob>,
}

impl Job for Estimate {
    const OP: &str = "network.mds.fit";
    type Out = Estimated;

    fn needs(&self) -> Needs {
        self.data.needs()
    }

    fn run(&self, io: &Io) -> Result<Estimated> {
        let data = self.data.read(io)?;
        let fit = Fitter::new(&data.design, self.settings).fit(&data.series)?;
        if !fit.converged && self.settings.tolerance > 0.0 {
            io.warn(format!("the fit did not converge in {} iterations; raise `iterations`", fit.iterations));
        }
        let progress = Table::default().with("iterations", [fit.iterations]).with("converged", [fit.converged]);
        Ok(Estimated {
            estimates: io.put_value(&[fit.strengths, fit.sds])?,
            progress: io.put(progress.to_tsv())?,
            latent: fit
                .states
                .iter()
                .map(|run| io.put(regional_tsv(&self.data.regions, run)))
                .collect::<Result<_>>()?,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Surrogates {
    pub data: Later<Prepared>,
    pub settings: Settings,
    pub random: Random,
}

impl Series for Surrogates {
    const OP: &str = "network.mds.surrogates";
    /// Each surrogate's strengths.
    type Out = Vec<Vec<f64>>;

    fn block(&self) -> u64 {
        // About half a second, at 60 iterations a fit.
        let states = self.data.regions.len() * self.data.volumes.iter().sum::<usize>();
        (100_000_000 / (states * (self.data.band() + 32).pow(2))).clamp(1, 50) as u64
    }

    fn needs(&self) -> Needs {
        self.data.needs()
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Self::Out> {
        let data = self.data.read(io)?;
        let mut fitter = Fitter::new(&data.design, self.settings);
        draws.map(|draw| fitter.fit_surrogate(&data.series, &mut self.random.stream(draw))).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Gather {
    pub data: Later<Prepared>,
    pub fit: Later<Estimated>,
    pub surrogates: Option<Later<Blocks<Vec<Vec<f64>>>>>,
    pub permutations: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Gathered {
    /// The subject's rows of `strengths.tsv`.
    pub strengths: Blob,
    pub pool: Blob,
}

#[derive(Serialize, Deserialize)]
pub struct Pool {
    pub regions: Vec<String>,
    /// The strengths of the observed fit, then of each surrogate.
    pub members: Vec<Vec<f64>>,
}

impl Job for Gather {
    const OP: &str = "network.mds.pool";
    type Out = Gathered;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.fit.estimates.size * (1 + self.permutations))
    }

    fn run(&self, io: &Io) -> Result<Gathered> {
        let [strengths, sds]: [Vec<f64>; 2] = io.get(&self.fit.estimates)?;
        let mut members = vec![strengths];
        if let Some(blocks) = &self.surrogates {
            members.extend(blocks.read(io)?.into_iter().flatten());
        }
        let (regions, size) = (self.data.regions.clone(), self.data.regions.len());
        let mut table = Table::new(["condition", "source", "target", "strength", "sd", "z", "p"]);
        for (index, (strength, sd)) in members[0].iter().zip(&sds).enumerate() {
            let (input, target, source) = (index / (size * size), index / size % size, index % size);
            let p = (members.len() > 1).then(|| own_p(members.iter().map(|member| member[index])));
            table.push(&[
                &self.data.inputs[input],
                &regions[source],
                &regions[target],
                strength,
                sd,
                &(strength / sd),
                &p,
            ]);
        }
        Ok(Gathered { strengths: io.put(table.to_tsv())?, pool: io.put_value(&Pool { regions, members })? })
    }
}
