//! `cohortex status`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use cohortex_coordinator::task::{size_text, time_text};
use cohortex_proto::{Nothing, RunRef, RunStatus, WorkerStatus};
use cohortex_task::Catalogue;
use tonic::Request;

use crate::connect::Target;
use crate::{output, progress};

/// Show a run's progress, the time left, and why its tasks wait
#[derive(clap::Args)]
pub struct Args {
    /// Default: the latest
    run: Option<i64>,
    /// Follow the run to its end, and exit as `run` does
    #[arg(long)]
    wait: bool,
    /// Show the latest runs and the workers instead
    #[arg(long, conflicts_with_all = ["run", "wait"])]
    all: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { run, wait, all, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    target
        .with(catalogue, async |connection| {
            // A run that no coordinator is driving is not running, whatever its last one wrote.
            let as_it_is = |status: &mut RunStatus| {
                if status.is_running() && connection.own.is_some() {
                    status.state = "interrupted".into();
                }
            };
            if all {
                let mut cluster = connection.control.overview(Request::new(Nothing {})).await?.into_inner();
                cluster.runs.iter_mut().for_each(as_it_is);
                return if target.json {
                    output::json(&cluster)
                } else {
                    Ok(overview(&mut io::stdout(), &cluster.runs, &cluster.workers)?)
                };
            }
            let mut status =
                connection.control.status(Request::new(RunRef { run, ..RunRef::default() })).await?.into_inner();
            as_it_is(&mut status);
            match (wait, target.json) {
                (true, _) => output::conclude(&progress::follow(&*connection.control, status).await?, target.json),
                (false, true) => output::json(&status),
                (false, false) => Ok(describe(&mut io::stdout(), &status)?),
            }
        })
        .await
}

fn describe(out: &mut impl Write, status: &RunStatus) -> io::Result<()> {
    writeln!(out, "{}\n", progress::summary(status))?;
    let rows = status
        .steps
        .iter()
        .map(|step| [step.name.clone(), step.analysis.clone(), output::counts_text(step.tasks.unwrap_or_default())]);
    output::table(out, ["step", "analysis", "progress"], rows)?;
    output::notes(out, status)?;
    status.report.iter().try_for_each(|report| writeln!(out, "\nReport: {report}"))
}

fn overview(out: &mut impl Write, runs: &[RunStatus], workers: &[WorkerStatus]) -> io::Result<()> {
    runs.iter().try_for_each(|run| writeln!(out, "{}", progress::summary(run)))?;
    if workers.is_empty() {
        return writeln!(out, "\nNo workers.");
    }
    let rows = workers.iter().map(|worker| {
        let left = if worker.connected {
            worker.seconds_left.map(time_text).unwrap_or_default()
        } else {
            "out of contact".into()
        };
        [
            worker.host.clone(),
            worker.slurm_job.clone(),
            worker.cores.to_string(),
            size_text(worker.memory),
            worker.tasks.to_string(),
            left,
        ]
    });
    writeln!(out)?;
    output::table(out, ["worker", "Slurm job", "cores", "memory", "tasks", "time left"], rows)
}
