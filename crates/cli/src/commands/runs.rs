//! `cohortex runs`.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use cohortex_proto::Nothing;
use cohortex_provenance::text::{instant, time_text};
use cohortex_task::Catalogue;
use tonic::Request;

use crate::connect::Target;
use crate::output;

/// List the recorded runs, for `diff`, `fetch` and `verify`
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let overview = target.with(catalogue, async |to| Ok(to.control.overview(Request::new(Nothing {})).await?)).await?;
    let runs = overview.into_inner().runs;
    if target.json {
        return output::json(&runs);
    }
    let rows = runs.into_iter().rev().map(|run| {
        let took = run.ended.map(|ended| time_text(ended - run.submitted)).unwrap_or_default();
        let tasks = output::counts_text(run.tasks.unwrap_or_default());
        [run.run.to_string(), run.study, run.state, instant(run.submitted), took, tasks, run.out.unwrap_or_default()]
    });
    Ok(output::table(
        &mut io::stdout().lock(),
        ["run", "study", "state", "submitted", "took", "tasks", "results"],
        rows,
    )?)
}
