//! `cohortex fetch`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cohortex_coordinator::results::mirror;
use cohortex_task::{Blob, Catalogue};
use tokio::runtime::Handle;

use crate::connect::Target;
use crate::output;

/// Write a recorded run's results to a folder
#[derive(clap::Args)]
pub struct Args {
    /// Default: the latest
    run: Option<i64>,
    /// The results folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { run, out, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let files = target
        .with(catalogue, async |connection| {
            let (record, runtime) = (connection.record(run).await?, Handle::current());
            let pieces = |blob: &Blob, number| runtime.block_on(connection.piece(blob, number));
            tokio::task::block_in_place(|| mirror(&out, &record, &pieces, 4)).map(|()| record.files.len())
        })
        .await?;
    if target.json {
        return output::json(&serde_json::json!({ "out": out, "files": files }));
    }
    Ok(writeln!(io::stdout(), "{files} files are in {}.", out.display())?)
}
