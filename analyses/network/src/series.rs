//! Regional time series, as tasks read them.

use std::ops::RangeInclusive;

use cohortex_formats::table::{Table, number};
use cohortex_numerics::descriptive::sum_of_squares;
use cohortex_task::{Context, Cx, File, Io, Later, Matches, Result, bail, ensure, invalid};
use cohortex_toolkit::{Sidecar, TABLE_MEMORY, Timing, read_table};
use serde::{Deserialize, Serialize};

use crate::repeated;

/// Both methods cost the cube of the regions or more, and lose their meaning long before this.
const MOST_REGIONS: usize = 64;
pub const REPETITION_TIMES: RangeInclusive<f64> = 0.01..=30.0;

/// A job's field: one run's table.
#[derive(Clone, Serialize, Deserialize)]
pub struct SeriesFile {
    pub file: File,
    sidecar: Sidecar,
}

/// One run.
pub struct Series {
    /// One for each region.
    pub columns: Vec<Vec<f64>>,
    pub timing: Timing,
    /// Whether a sidecar gave `StartTime`.
    pub has_start: bool,
}

impl Series {
    pub fn volumes(&self) -> usize {
        self.columns[0].len()
    }

    /// `StartTime` as its whole volumes, which the onsets lose, and the rest.
    pub fn start(&self) -> (f64, f64) {
        let Timing { tr, start } = self.timing;
        let whole = (start / tr + 1e-9).floor() * tr;
        (whole, (start - whole).max(0.0))
    }
}

impl SeriesFile {
    pub fn of(run: &Cx, matches: &Matches) -> Result<Later<Self>> {
        let source = run.source(matches)?;
        let both = source.file().zip(&Sidecar::of(&source));
        Ok(both.map(|(file, sidecar)| Self { file: file.clone(), sidecar: sidecar.clone() }))
    }

    pub fn memory(&self) -> u64 {
        TABLE_MEMORY * self.file.blob.size
    }

    /// The columns, with this file's timing.
    pub fn timed(&self, io: &Io, columns: Vec<Vec<f64>>, tr: Option<f64>) -> Result<Series> {
        let metadata = self.sidecar.read(io)?;
        let timing = metadata.timing(tr, None, None).with_context(|| self.file.to_string())?;
        Ok(Series { columns, timing, has_start: metadata.get::<f64>("StartTime")?.is_some() })
    }

    /// The columns named in `regions`. If that is empty, it becomes all of them.
    pub fn read(&self, io: &Io, regions: &mut Vec<String>, tr: Option<f64>) -> Result<Series> {
        let table = read_table(io, &self.file)?;
        if regions.is_empty() {
            *regions = all_regions(&table).with_context(|| self.file.to_string())?;
        }
        let column = |name: &String| {
            let values = table.finite_numbers(name)?;
            check_series(name, &values).with_context(|| self.file.to_string())?;
            Ok(values)
        };
        self.timed(io, regions.iter().map(column).collect::<Result<_>>()?, tr)
    }
}

fn all_regions(table: &Table) -> Result<Vec<String>> {
    check_names(table.names())?;
    for (name, column) in table.columns() {
        ensure!(
            !(name.contains('.') && number(name).is_some()),
            "its first row holds numbers such as `{name}`; add a row that names the regions"
        );
        let values: Vec<f64> = column.iter().map_while(number).collect();
        let steps: Vec<f64> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
        if steps.len() > 2 && steps.iter().all(|step| (step - steps[0]).abs() < 1e-3 * steps[0]) {
            bail!("`{name}` rises in equal steps, like an index or a clock; list the real columns under `regions`");
        }
    }
    Ok(table.names().to_vec())
}

pub fn check_names(regions: &[String]) -> Result<()> {
    let count = regions.len();
    ensure!(count <= MOST_REGIONS, "{count} regions are over the limit of {MOST_REGIONS}; pick some with `regions`");
    repeated(regions).map_or(Ok(()), |name| bail!("the name `{name}` occurs twice"))
}

pub fn check_series(region: &str, values: &[f64]) -> Result<()> {
    ensure!(values.len() > 1, "`{region}` has {} volumes, too few for a time series", values.len());
    ensure!(sum_of_squares(values) > 0.0, "`{region}` is constant; leave it out with `regions`, or exclude the run");
    Ok(())
}

/// The repetition time that all of a subject's runs must share.
pub fn common_tr(runs: &[Series]) -> Result<f64> {
    let tr = runs[0].timing.tr;
    match runs.iter().find(|run| (run.timing.tr - tr).abs() > 1e-6 * tr) {
        Some(run) => bail!("the runs have repetition times of {tr} s and {} s; fit them apart", run.timing.tr),
        None => Ok(tr),
    }
}

/// Checks the parameters that the steps share.
pub fn check_parameters(regions: &[String], tr: Option<f64>, iterations: usize) -> Result<()> {
    check_names(regions).map_err(|error| invalid("regions", error.to_string()))?;
    ensure!(tr.is_none_or(|tr| REPETITION_TIMES.contains(&tr)), invalid("tr", "`tr` must be from 0.01 to 30 seconds"));
    ensure!((1..=100_000).contains(&iterations), invalid("iterations", "`iterations` must be from 1 to 100000"));
    Ok(())
}

/// A table with a column for each region.
pub fn regional_tsv(regions: &[impl AsRef<str>], columns: &[Vec<f64>]) -> Vec<u8> {
    regions
        .iter()
        .zip(columns)
        .fold(Table::default(), |table, (name, values)| table.with(name.as_ref(), values))
        .to_tsv()
}
