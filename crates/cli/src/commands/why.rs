//! `cohortex why`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cohortex_provenance::Fold;
use cohortex_provenance::export::{self, Export};
use cohortex_provenance::text::{count, size_text};
use cohortex_provenance::tree::{self, Tree};
use cohortex_task::Catalogue;
use serde_json::json;

use crate::connect::Target;
use crate::lineage::{Condition, Located};
use crate::output::{self, printable};

/// Trace a result back to the raw files, parameters, code and machines that made it
#[derive(clap::Args)]
pub struct Args {
    /// A result, a copy of one under any name, or a folder of results
    file: PathBuf,
    /// The results folder that a copy came from, if its state is gone
    #[arg(long, value_name = "DIR")]
    results: Option<PathBuf>,
    /// Show every task and file, where like ones are otherwise folded
    #[arg(long)]
    all: bool,
    /// Print a graph for Graphviz: pipe it to `dot -Tsvg`
    #[arg(long, conflicts_with = "json")]
    graph: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let located = Located::find(&args.file, args.results.as_deref(), &args.target, &catalogue).await?;
    // Freeing a million nodes would take longer than answering.
    let located = Box::leak(Box::new(located));
    let Located { found, path, condition } = &*located;
    let lineage = &found.lineage;
    let export = Export::new(lineage, located.files(), if args.all { Fold::Nothing } else { Fold::Operations });
    let (given, place) = (args.file.display(), &found.place);
    let note = match condition {
        Condition::Edited => format!("{given} was EDITED after it was made. What follows holds for the original.\n"),
        Condition::Copy => format!("{given} has the content of {path} in {place}.\n"),
        Condition::Intact | Condition::Folder => String::new(),
    };
    if args.target.json {
        let mut answer = export::json(&export);
        answer["file"] =
            json!({ "given": given.to_string(), "path": path, "found_in": place.to_string(), "condition": condition });
        return output::json(&answer);
    }
    let out = &mut io::stdout().lock();
    if args.graph {
        write!(io::stderr(), "{}", printable(&note)).ok();
        return Ok(out.write_all(export::dot(&export).as_bytes())?);
    }
    let what = match located.files() {
        [file] => format!("{}  {}, blake3 {}", file.path, size_text(file.size), file.digest),
        files => format!("{path}/  {}", count(files.len() as u64, "file")),
    };
    let study = format!("Study {} ({}), seed {}, data in {}", lineage.study, lineage.path, lineage.seed, lineage.data);
    writeln!(out, "{}", printable(&format!("{note}{study}\n\n{what}")))?;
    match &export.roots()[..] {
        [] => writeln!(out, "It describes the run as a whole, and Cohortex {} wrote it.", lineage.version)?,
        roots => write!(out, "{}{}", Tree::draw(&export.graph, roots, args.all), tree::particulars(&export.graph))?,
    }
    Ok(())
}
