//! `cohortex gc`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use cohortex_coordinator::task::size_text;
use cohortex_proto::{Collected, Retention};
use cohortex_task::Catalogue;
use tonic::Request;

use crate::connect::Target;
use crate::output;

/// Free what no recorded or running run needs. Results folders are not touched
#[derive(clap::Args)]
pub struct Args {
    /// First forget all but the latest N runs of each study file
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// Only say what would be freed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { keep, dry_run, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let request = Request::new(Retention { keep, dry_run });
    let collected =
        target.with(catalogue, async |connection| Ok(connection.control.collect(request).await?.into_inner())).await?;
    if target.json {
        return output::json(&collected);
    }
    let (Collected { runs, attempts, objects, bytes }, verb) =
        (collected, if dry_run { "Would free" } else { "Freed" });
    Ok(writeln!(
        io::stdout(),
        "{verb} {} in {objects} objects, with {runs} runs and {attempts} attempts.",
        size_text(bytes)
    )?)
}
