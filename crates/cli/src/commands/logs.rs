//! `cohortex logs`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use cohortex_coordinator::task::{size_text, time_text};
use cohortex_proto::{Attempt, RunRef};
use cohortex_task::{Catalogue, Label};
use tonic::Request;

use crate::connect::Target;
use crate::output;

/// Show a run's attempts that did not succeed, and what they said: the latest thousand
#[derive(clap::Args)]
pub struct Args {
    /// Default: the latest
    run: Option<i64>,
    /// Only this step's
    #[arg(long)]
    step: Option<String>,
    /// Only this subject's
    #[arg(long)]
    subject: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { run, step, subject, target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let request = Request::new(RunRef { run, ..RunRef::default() });
    let mut logs =
        target.with(catalogue, async |connection| Ok(connection.control.logs(request).await?.into_inner())).await?;
    let subject = subject.map(|subject| format!("sub-{} ", Label::subject(&subject)));
    logs.attempts.retain(|attempt| {
        step.as_ref().is_none_or(|step| *step == attempt.step)
            && subject.as_ref().is_none_or(|subject| format!("{} ", attempt.about).starts_with(subject))
    });
    if target.json {
        return output::json(&logs);
    }
    let mut out = io::stdout().lock();
    if logs.attempts.is_empty() {
        writeln!(out, "No attempt has failed.")?;
    }
    for Attempt { attempt, step, about, outcome, message, host, slurm_job, seconds, peak_memory, .. } in logs.attempts {
        let job = if slurm_job.is_empty() { slurm_job } else { format!(", Slurm job {slurm_job}") };
        let (time, memory, message) =
            (time_text(seconds), size_text(peak_memory), message.trim_end().replace('\n', "\n    "));
        let text = format!(
            "{}: {outcome} (attempt {attempt} on {host}{job}, {time}, {memory})\n    {message}",
            [step, about].join(" ").trim_end()
        );
        writeln!(out, "{}", output::printable(&text))?;
    }
    Ok(())
}
