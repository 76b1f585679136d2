//! `cohortex cancel`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use cohortex_proto::RunRef;
use cohortex_task::Catalogue;
use tonic::Request;

use crate::connect::Target;
use crate::output;

/// Stop a run and its running tasks. What has finished is kept
#[derive(clap::Args)]
pub struct Args {
    /// Default: the latest
    run: Option<i64>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { run, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let request = Request::new(RunRef { run, ..RunRef::default() });
    let status =
        target.with(catalogue, async |connection| Ok(connection.control.cancel(request).await?.into_inner())).await?;
    if target.json { output::json(&status) } else { Ok(writeln!(io::stdout(), "{}", output::headline(&status))?) }
}
