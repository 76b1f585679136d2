//! `cohortex verify`: runs a recorded study again in an empty state, and compares the two lineages.

mod distance;
mod verdict;

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use cohortex_coordinator::results::mirror;
use cohortex_coordinator::slurm::ClusterFile;
use cohortex_coordinator::{Options, State};
use cohortex_proto::{RunStatus, Submission};
use cohortex_provenance::text::count;
use cohortex_provenance::{Lineage, Replay, ResultEntry};
use cohortex_task::{Blob, Catalogue, invalid};
use tokio::runtime::Handle;

use super::run::locally;
use super::worker::Machine;
use crate::connect::{Connection, Target};
use crate::exit::{self, Exit};
use crate::lineage::{Found, Located, Place};
use crate::{cluster, output};
use verdict::Verification;

/// Compute recorded results again from the raw files, and compare them. Nothing that exists is changed
#[derive(clap::Args)]
pub struct Args {
    /// A results folder, a file or folder in one, or a run's number. Default: the latest run
    what: Option<PathBuf>,
    /// Only this many subjects, drawn at random; without subjects, this many files
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// Where the raw data lie, if they have moved
    #[arg(long, value_name = "PLACE")]
    data: Option<String>,
    /// Run the tasks in Slurm jobs, as this file describes them
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// List every file that differs
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let (found, files) = match args.what.as_deref() {
        Some(path) if path.exists() || path.to_str().is_none_or(|name| name.parse::<i64>().is_err()) => {
            let located = Located::find(path, None, &args.target, &catalogue).await?;
            let files = located.files().to_vec();
            (located.found, files)
        }
        run => {
            let found = Found::named(run, &args.target, &catalogue).await?;
            let files = found.lineage.files.clone();
            (found, files)
        }
    };
    if let Place::Folder(folder) = &found.place {
        // What runs must be what the user can read.
        let is_recorded =
            std::fs::read(folder.join("study.toml")).is_ok_and(|text| text == found.lineage.text.as_bytes());
        let advice =
            format!("{}/study.toml is missing, or is not the study that was run; restore it", folder.display());
        anyhow::ensure!(is_recorded, invalid("", advice));
    }
    let files = chosen(files, args.sample);
    anyhow::ensure!(!files.is_empty(), invalid("", "no task made that, so there is nothing to compute again"));

    // A cluster's nodes share the working folder, and not the temporary one.
    let parent = if args.cluster.is_some() { std::env::current_dir()? } else { args.machine.options().scratch };
    let scratch = tempfile::Builder::new().prefix("cohortex-verify-").tempdir_in(std::path::absolute(parent)?)?;
    let status = replay(&args, &found.lineage, &files, scratch.path(), catalogue.clone()).await?;
    if status.lineage.is_none() {
        return output::conclude(&status, args.target.json);
    }
    output::notes(&mut io::stderr(), &RunStatus { warnings: Vec::new(), warning_count: 0, ..status })?;

    let again = scratch.path().join("again");
    let mut verification = Verification::of(&found.lineage, &Lineage::read(&again)?, &files);
    let originals = match &found.place {
        Place::Folder(folder) => {
            verification.find_edits(folder, &files);
            folder.clone()
        }
        Place::Run(run) => {
            let (folder, wanted) = (scratch.path().join("recorded"), verification.unexplained());
            if !wanted.is_empty() {
                args.target.with(catalogue, async |to| fetch(to, *run, &wanted, &folder).await).await?;
            }
            folder
        }
    };
    verification.measure(&originals, &again);
    if args.target.json {
        output::json(&verification)?;
    } else {
        let out = &mut io::stdout().lock();
        let heading = format!("Computed {} of {} again.", count(files.len() as u64, "result"), found.place);
        writeln!(out, "{}", output::printable(&heading))?;
        verification.describe(out, args.all)?;
    }
    if verification.holds { Ok(()) } else { Err(Exit(exit::FAILED).into()) }
}

/// The files that tasks made, or those of a sample of subjects.
fn chosen(mut files: Vec<ResultEntry>, sample: Option<u32>) -> Vec<ResultEntry> {
    fn subject(file: &ResultEntry) -> Option<&str> {
        file.path.split('/').nth(1).filter(|folder| folder.starts_with("sub-"))
    }
    files.retain(|file| !file.origins.is_empty());
    let Some(sample) = sample else { return files };
    let has_subjects = files.iter().any(|file| subject(file).is_some());
    let random = RandomState::new();
    let lot = |file: &ResultEntry| Some(random.hash_one(if has_subjects { subject(file)? } else { &file.path }));
    let last = files.iter().filter_map(lot).collect::<BTreeSet<_>>().into_iter().take(sample as usize).next_back();
    files.retain(|file| lot(file).is_some_and(|lot| Some(lot) <= last));
    files
}

async fn replay(
    args: &Args,
    lineage: &Lineage,
    files: &[ResultEntry],
    scratch: &Path,
    catalogue: Arc<Catalogue>,
) -> Result<RunStatus> {
    let data = match &args.data {
        Some(url) if url.contains("://") => url.clone(),
        Some(folder) => std::path::absolute(folder)?.to_string_lossy().into_owned(),
        None => lineage.data.clone(),
    };
    let advice = format!("the raw data are not in {data}; say where they are with `--data`");
    anyhow::ensure!(data.contains("://") || Path::new(&data).is_dir(), invalid("", advice));
    let replay = Replay::of(lineage, files.iter().flat_map(|file| &file.origins).copied(), data);
    let options = Options { replay: Some(replay.into()), ..Options::new(State::at(&scratch.join("state"))?) };
    let out = scratch.join("again").to_str().context("the scratch folder's path is not UTF-8")?.to_owned();
    let submission = Submission { path: lineage.path.clone(), study: lineage.text.clone(), out: Some(out) };
    let Some(file) = &args.cluster else {
        return locally(submission, options, args.machine.options(), catalogue).await;
    };
    // The file's own database and store would answer from what they hold.
    let mut file = ClusterFile::read(file)?;
    (file.database, file.store) = (None, None);
    cluster::run(submission, file, options, catalogue).await
}

async fn fetch(connection: &Connection, run: i64, paths: &BTreeSet<String>, folder: &Path) -> Result<()> {
    let (mut record, runtime) = (connection.record(Some(run)).await?, Handle::current());
    record.files.retain(|file| paths.contains(&file.path));
    let pieces = |blob: &Blob, number| runtime.block_on(connection.piece(blob, number));
    tokio::task::block_in_place(|| mirror(folder, &record, &pieces, 4))
}
