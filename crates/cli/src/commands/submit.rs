//! `cohortex submit`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cohortex_proto::RunStatus;
use cohortex_proto::control_server::Control;
use cohortex_task::Catalogue;
use tonic::Request;

use crate::connect::{Target, submission};
use crate::{output, progress};

/// Give a study to a running coordinator
#[derive(clap::Args)]
pub struct Args {
    /// The study file. Its data must have the same paths on the coordinator and the workers
    study: PathBuf,
    /// Where the coordinator writes the results. Without it, get them with `fetch`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Follow the run to its end, and exit as `run` does
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let request = Request::new(submission(&args.study, args.out.as_deref())?);
    args.target
        .with(catalogue, async |connection| {
            let control = connection.service()?;
            started(control, control.submit(request).await?.into_inner(), args.wait, args.target.json).await
        })
        .await
}

pub async fn started(control: &dyn Control, status: RunStatus, wait: bool, as_json: bool) -> Result<()> {
    match (wait, as_json) {
        (true, _) => output::conclude(&progress::follow(control, status).await?, as_json),
        (false, true) => output::json(&status),
        (false, false) => {
            Ok(writeln!(io::stdout(), "Run {0} has started; follow it with `cohortex status {0} --wait`.", status.run)?)
        }
    }
}
