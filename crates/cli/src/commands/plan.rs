//! `cohortex plan`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cohortex_coordinator::{Coordinator, Options, State};
use cohortex_proto::{RunStatus, StepStatus};
use cohortex_task::Catalogue;
use tonic::Request;

use crate::connect::{Target, submission};
use crate::exit::{self, Exit};
use crate::output;

/// Check a study, and count the tasks that running it would take
#[derive(clap::Args)]
pub struct Args {
    /// The study file
    study: PathBuf,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { study, mut target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let request = Request::new(submission(&study, None)?);
    // Planning leaves no state behind where there is none.
    let empty = (target.access.is_none() && !State::at(&target.state)?.exists()).then(tempfile::tempdir).transpose()?;
    if let Some(empty) = &empty {
        target.state = empty.path().into();
        Coordinator::open(Options::new(State::at(empty.path())?), catalogue.clone()).await?.close().await;
    }
    let status =
        target.with(catalogue, async |connection| Ok(connection.control.plan(request).await?.into_inner())).await?;
    if target.json {
        output::json(&status)?
    } else {
        describe(&mut io::stdout().lock(), &status)?
    }
    output::notes(&mut io::stderr(), &status)?;
    if status.failure_count == 0 { Ok(()) } else { Err(Exit(exit::FAILED).into()) }
}

fn describe(out: &mut impl Write, status: &RunStatus) -> io::Result<()> {
    let hours = |seconds: f64, measured| format!("{:.3}{}", seconds / 3600.0, if measured { "" } else { "*" });
    let rows =
        status.steps.iter().map(|StepStatus { name, analysis, tasks, waits_for, core_seconds, measured, .. }| {
            let tasks = tasks.unwrap_or_default();
            let total = format!("{}{}", tasks.total, if waits_for.is_some() { "+" } else { "" });
            [
                name.clone(),
                analysis.clone(),
                total,
                tasks.cached.to_string(),
                hours(*core_seconds, *measured),
                waits_for.clone().unwrap_or_default(),
            ]
        });
    let (tasks, measured) = (status.tasks.unwrap_or_default(), status.steps.iter().all(|step| step.measured));
    let seconds = status.steps.iter().map(|step| step.core_seconds).sum();
    let all = [
        "all".into(),
        String::new(),
        tasks.total.to_string(),
        tasks.cached.to_string(),
        hours(seconds, measured),
        String::new(),
    ];
    output::table(
        out,
        ["step", "analysis", "tasks", "done", "core-hours", "more tasks follow from"],
        rows.chain([all]),
    )?;
    let again = status.steps.iter().flat_map(|step| step.reasons.iter().map(|why| [step.name.clone(), why.clone()]));
    if again.clone().next().is_some() {
        writeln!(out)?;
        output::table(out, ["step", "runs again because"], again)?;
    }
    if !measured {
        writeln!(out, "\n* Tasks of a kind that has not run here yet count as one second each.")?;
    }
    Ok(())
}
