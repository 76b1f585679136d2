//! `cohortex export`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cohortex_provenance::export::{self, Export};
use cohortex_task::Catalogue;

use crate::connect::Target;
use crate::lineage::Found;

/// Print a whole run's provenance as W3C PROV-JSON, or in another format
#[derive(clap::Args)]
pub struct Args {
    /// A results folder or a run's number. Default: the latest run
    run: Option<PathBuf>,
    #[arg(long, default_value = "prov")]
    format: Format,
    /// List every task and file, where a large run is otherwise folded
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    /// W3C PROV-JSON
    Prov,
    /// RO-Crate metadata
    Crate,
    /// Graphviz
    Dot,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let found = Found::named(args.run.as_deref(), &args.target, &catalogue).await?;
    let export = Export::whole(&found.lineage, args.all);
    let text = match args.format {
        Format::Prov => format!("{:#}\n", export::prov(&export)),
        Format::Crate => export::ro_crate(&export),
        Format::Dot => export::dot(&export),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
