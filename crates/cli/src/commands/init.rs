//! `cohortex init`: a first study file for a BIDS folder.

mod classes;
mod draft;
mod survey;

use std::fs;
use std::io::{self, Write};
use std::path::{self, PathBuf};

use anyhow::Result;
use cohortex_task::invalid;

/// Look at a BIDS folder and write a commented study file that runs
#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds sub-01, sub-02 and so on; nothing in it is changed
    folder: PathBuf,
    /// The study file to write
    #[arg(long, default_value = "study.toml")]
    out: PathBuf,
    /// The BIDS task to analyse [default: the one with the most recordings]
    #[arg(long)]
    task: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let refuse = |error: anyhow::Error| invalid("", format!("{}: {error:#}", args.folder.display()));
    let folder = fs::canonicalize(&args.folder).map_err(|error| refuse(error.into()))?;
    let home = path::absolute(&args.out)?.parent().and_then(|home| fs::canonicalize(home).ok()).unwrap_or_default();
    // A relative path lets the study move with its data.
    let data = folder.strip_prefix(&home).unwrap_or(&folder).to_string_lossy();
    let survey = survey::Survey::of(&folder).map_err(refuse)?;
    let draft =
        draft::write(&survey, if data.is_empty() { "." } else { &data }, args.task.as_deref()).map_err(refuse)?;

    let out = args.out.display();
    let mut file = fs::File::create_new(&args.out).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => invalid("", format!("{out} exists already; name another file with --out")),
        _ => invalid("", format!("cannot write {out}: {error}")),
    })?;
    file.write_all(draft.text.as_bytes())?;
    let next = format!("Read its comments, then:\n\n  cohortex run {out} --out results");
    Ok(writeln!(io::stdout(), "Found {}.\nWrote {out}. {next}", draft.summary)?)
}
