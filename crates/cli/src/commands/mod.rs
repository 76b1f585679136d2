//! A file for each command.

mod cancel;
mod completions;
mod coordinator;
mod dashboard;
mod demo;
mod diff;
mod doctor;
mod export;
mod fetch;
mod gc;
mod init;
mod logs;
mod plan;
mod resume;
pub mod run;
mod runs;
mod schema;
mod status;
mod steps;
mod submit;
mod verify;
mod why;
mod worker;

use std::sync::Arc;

use anyhow::Result;
use cohortex_task::Catalogue;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Init(init::Args),
    Steps(steps::Args),
    Plan(plan::Args),
    Run(run::Args),
    Doctor(doctor::Args),
    Coordinator(coordinator::Args),
    Worker(worker::Args),
    Submit(submit::Args),
    Status(status::Args),
    Dashboard(dashboard::Args),
    Logs(logs::Args),
    Cancel(cancel::Args),
    Resume(resume::Args),
    Fetch(fetch::Args),
    Why(why::Args),
    Verify(verify::Args),
    Runs(runs::Args),
    Diff(diff::Args),
    Export(export::Args),
    Gc(gc::Args),
    Schema(schema::Args),
    Completions(completions::Args),
}

impl Command {
    /// Whether its log is what it has to say.
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Coordinator(_) | Self::Worker(_))
    }

    pub async fn run(self, catalogue: Arc<Catalogue>) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args, catalogue).await,
            Self::Steps(args) => steps::run(args, &catalogue),
            Self::Plan(args) => plan::run(args, catalogue).await,
            Self::Run(args) => run::run(args, catalogue).await,
            Self::Doctor(args) => doctor::run(args, catalogue).await,
            Self::Coordinator(args) => coordinator::run(args, catalogue).await,
            Self::Worker(args) => worker::run(args, catalogue).await,
            Self::Submit(args) => submit::run(args, catalogue).await,
            Self::Status(args) => status::run(args, catalogue).await,
            Self::Logs(args) => logs::run(args, catalogue).await,
            Self::Cancel(args) => cancel::run(args, catalogue).await,
            Self::Resume(args) => resume::run(args, catalogue).await,
            Self::Fetch(args) => fetch::run(args, catalogue).await,
            Self::Dashboard(args) => dashboard::run(args, catalogue).await,
            Self::Why(args) => why::run(args, catalogue).await,
            Self::Verify(args) => verify::run(args, catalogue).await,
            Self::Runs(args) => runs::run(args, catalogue).await,
            Self::Diff(args) => diff::run(args, catalogue).await,
            Self::Export(args) => export::run(args, catalogue).await,
            Self::Init(args) => init::run(args),
            Self::Schema(args) => schema::run(args, &catalogue),
            Self::Completions(args) => completions::run(args, <crate::Cli as clap::CommandFactory>::command()),
            Self::Gc(args) => gc::run(args, catalogue).await,
        }
    }
}
