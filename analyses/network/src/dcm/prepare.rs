//! The task that reads one subject's series, events and confounds for all models.

use std::collections::BTreeMap;

use cohortex_task::{Blob, Context, File, Io, Job, Later, Needs, Result, bail, ensure, invalid, suggestion};
use cohortex_toolkit::{TABLE_MEMORY, confounds, cosines, read_table};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::data::{BINS_PER_VOLUME, Data, Run, boxcar};
use super::spm::read_voi;
use crate::events::Events;
use crate::series::{Series, SeriesFile, check_names, common_tr};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`delays` takes seconds, or a table of them by region")]
#[schemars(inline)]
pub enum Delays {
    All(f64),
    ByRegion(BTreeMap<String, f64>),
}

impl Delays {
    pub fn check(&self, tr: Option<f64>) -> Result<()> {
        let fits = |delay: &f64| (0.0..=tr.unwrap_or(f64::MAX) * 1.000_001).contains(delay);
        let all_fit = match self {
            Self::All(delay) => fits(delay),
            Self::ByRegion(delays) => delays.values().all(fits),
        };
        ensure!(all_fit, invalid("delays", "`delays` must lie between 0 and the repetition time, in seconds"));
        Ok(())
    }

    fn of(&self, regions: &[String], default: f64) -> Result<Vec<f64>> {
        let delays = match self {
            Self::All(delay) => return Ok(vec![*delay; regions.len()]),
            Self::ByRegion(delays) => delays,
        };
        if let Some(name) = delays.keys().find(|name| !regions.contains(name)) {
            bail!(
                "`delays` names `{name}`, which is no region{}",
                suggestion(name, regions.iter().map(String::as_str))
            );
        }
        Ok(regions.iter().map(|region| delays.get(region).copied().unwrap_or(default)).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Recording {
    /// One table, or a VOI file for each region.
    pub series: Vec<Later<SeriesFile>>,
    pub confounds: Option<Later<File>>,
}

#[derive(Serialize, Deserialize)]
pub struct Prepare {
    pub runs: Vec<Recording>,
    pub is_voi: bool,
    pub events: Events,
    pub regions: Vec<String>,
    pub tr: Option<f64>,
    pub delays: Option<Delays>,
    pub centre: bool,
    pub high_pass: f64,
    pub confound_columns: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Prepared {
    /// An encoded [`Data`].
    pub data: Blob,
    pub regions: usize,
    pub volumes: usize,
    pub confounds: usize,
}

impl Prepare {
    /// A run's series, with its constant and drifts.
    fn read_run(&self, io: &Io, run: &Recording, regions: &mut Vec<String>) -> Result<(Series, Vec<Vec<f64>>)> {
        if self.is_voi {
            return self.read_vois(io, &run.series, regions);
        }
        let series = run.series[0].read(io, regions, self.tr)?;
        let volumes = series.volumes();
        let mut drifts = cosines(volumes, series.timing.tr, self.high_pass);
        drifts.iter_mut().flatten().for_each(|value| *value *= (2.0 / volumes as f64).sqrt());
        drifts.insert(0, vec![1.0; volumes]);
        Ok((series, drifts))
    }

    fn read_vois(
        &self,
        io: &Io,
        files: &[Later<SeriesFile>],
        regions: &mut Vec<String>,
    ) -> Result<(Series, Vec<Vec<f64>>)> {
        let read = |one: &Later<SeriesFile>| read_voi(&io.read(&one.file)?).with_context(|| one.file.to_string());
        let vois = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        let (names, volumes): (Vec<_>, _) = (vois.iter().map(|voi| voi.name.clone()).collect(), vois[0].series.len());
        check_names(&names).context("the `voi` files")?;
        if let Some((voi, odd)) = vois.iter().zip(files).find(|(voi, _)| voi.series.len() != volumes) {
            bail!("{} has {} volumes, but {} has {volumes}", odd.file, voi.series.len(), files[0].file);
        }
        if regions.is_empty() {
            regions.clone_from(&names);
        }
        let column = |name: &String| match vois.iter().find(|voi| voi.name == *name) {
            Some(voi) => Ok(voi.series.clone()),
            None => bail!("no `voi` file is named `{name}`{}", suggestion(name, names.iter().map(String::as_str))),
        };
        let columns = regions.iter().map(column).collect::<Result<_>>()?;
        Ok((files[0].timed(io, columns, self.tr)?, vois[0].confounds.clone()))
    }
}

impl Job for Prepare {
    const OP: &str = "network.dcm.prepare";
    type Out = Prepared;

    fn needs(&self) -> Needs {
        let series: u64 = self.runs.iter().flat_map(|run| &run.series).map(|file| file.memory()).sum();
        let confounds: u64 = self.runs.iter().flat_map(|run| &run.confounds).map(|file| file.blob.size).sum();
        Needs::memory(4 * series + TABLE_MEMORY * confounds + self.events.memory())
    }

    fn run(&self, io: &Io) -> Result<Prepared> {
        let (mut regions, inputs) = (self.regions.clone(), self.events.names());
        let read = self.runs.iter().map(|run| self.read_run(io, run, &mut regions));
        let (series, nuisance): (Vec<_>, Vec<_>) = read.collect::<Result<_>>()?;
        if let Some(name) = inputs.iter().find(|name| regions.contains(name)) {
            bail!("`{name}` is both an input and a region, so their parameters would share names; rename the input");
        }
        let (tr, events) = (common_tr(&series)?, self.events.select(io, &series)?);
        self.delays.as_ref().map_or(Ok(()), |delays| delays.check(Some(tr)))?;

        let mut data = Data { regions, inputs, tr, bin: tr / BINS_PER_VOLUME as f64, runs: Vec::new() };
        for (((run, series), mut nuisance), events) in self.runs.iter().zip(series).zip(nuisance).zip(events) {
            let volumes = series.volumes();
            if let Some(file) = &run.confounds {
                let further = confounds(&read_table(io, file)?, &self.confound_columns, volumes)?;
                nuisance.extend(further.into_iter().map(|(_, values)| values));
            }
            ensure!(
                nuisance.len() < volumes,
                "{} has {volumes} volumes for {} confounds; lower `high_pass`, or use fewer `confound_columns`",
                run.series[0].file,
                nuisance.len()
            );
            let default = if series.has_start { series.start().1 } else { tr / 2.0 };
            let delays = self.delays.as_ref().unwrap_or(&Delays::All(default)).of(&data.regions, default)?;
            let inputs: Vec<_> = events.iter().map(|own| boxcar(own, volumes * BINS_PER_VOLUME, data.bin)).collect();
            data.runs.push(Run::new(series.columns, nuisance, delays, &inputs));
        }
        if self.centre {
            data.centre_inputs();
        }
        let confounds = data.runs.iter().map(|run| run.confounds.len()).sum();
        Ok(Prepared { data: io.put_value(&data)?, regions: data.regions.len(), volumes: data.volumes(), confounds })
    }
}
