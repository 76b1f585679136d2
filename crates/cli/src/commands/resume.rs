//! `cohortex resume`.

use std::sync::Arc;

use anyhow::Result;
use cohortex_proto::RunRef;
use cohortex_task::Catalogue;
use tonic::Request;

use super::submit::started;
use crate::connect::Target;

/// Go on with a failed or cancelled run: the study as it was submitted, on the data as they are now
#[derive(clap::Args)]
pub struct Args {
    /// Default: the latest
    run: Option<i64>,
    /// Follow the run to its end, and exit as `run` does
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { run, wait, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let request = Request::new(RunRef { run, ..RunRef::default() });
    target
        .with(catalogue, async |connection| {
            let control = connection.service()?;
            started(control, control.resume(request).await?.into_inner(), wait, target.json).await
        })
        .await
}
