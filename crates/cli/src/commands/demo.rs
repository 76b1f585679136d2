//! `cohortex demo`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser};
use cohortex_coordinator::{Options, State};
use cohortex_task::{Catalogue, invalid};

use super::run::locally;
use super::worker::Machine;
use crate::connect::{DEFAULT_STATE, submission};
use crate::demo::{Cohort, DEMOS, Demo};
use crate::output;

/// Says which demo a folder holds, and whether its data are complete.
const MARKER: &str = ".cohortex-demo";

/// Simulate a cohort with planted effects, and run a study on it
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = DEMOS[0].name, value_parser = PossibleValuesParser::new(DEMOS.iter().map(|demo| PossibleValue::new(demo.name).help(demo.about))))]
    name: String,
    /// Where the data, the study file and the results go. Default: cohortex-demo-NAME
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The size of the cohort
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=100_000))]
    subjects: Option<u32>,
    /// Simulate the source's full size
    #[arg(long)]
    full: bool,
    /// Only write the data and the study file
    #[arg(long)]
    no_run: bool,
    #[command(flatten)]
    machine: Machine,
    /// End by printing the run's status as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let demo = DEMOS.iter().find(|demo| demo.name == args.name).expect("clap has checked the name");
    let folder = args.out.unwrap_or_else(|| format!("cohortex-demo-{}", demo.name).into());
    let machine = args.machine.options();
    let subjects =
        args.subjects.map_or(if args.full { demo.full_subjects } else { demo.subjects }, |count| count as usize);
    simulate(demo, &Cohort { folder: &folder, subjects, full: args.full, threads: machine.cores as usize })?;
    if args.no_run {
        return Ok(());
    }
    let submission = submission(&folder.join("study.toml"), Some(&folder.join("results")))?;
    let options = Options::new(State::at(&folder.join(DEFAULT_STATE))?);
    output::conclude(&locally(submission, options, machine, catalogue).await?, args.json)
}

/// Writes only into an empty folder, and leaves the same demo there as the user has it.
fn simulate(demo: &Demo, cohort: &Cohort) -> Result<()> {
    let folder: &Path = cohort.folder;
    let begun =
        format!("{} with {} subjects{}\n", demo.name, cohort.subjects, if cohort.full { ", full size" } else { "" });
    let finished = format!("{begun}complete\n");
    match fs::read_to_string(folder.join(MARKER)) {
        Ok(marker) if marker == finished => return Ok(()),
        Ok(marker) if marker == begun => {}
        _ if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) => {
            return Err(invalid(
                "",
                format!("{} already holds something else; choose another `--out`", folder.display()),
            ));
        }
        _ => {}
    }
    eprintln!("Simulating the cohort in {}", folder.display());
    cohort.write(MARKER, &begun)?;
    cohort.write("study.toml", (demo.simulate)(cohort).context("cannot simulate the cohort")?)?;
    cohort.write(MARKER, finished)
}
