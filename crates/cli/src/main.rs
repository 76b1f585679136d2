//! The `cohortex` binary: wiring only.

mod catalogue;
mod cluster;
mod commands;
mod connect;
mod demo;
mod exit;
mod lineage;
mod output;
mod progress;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: cohortex_worker::Meter = cohortex_worker::Meter;

/// A cluster job system for cognitive neuroscience
#[derive(Parser)]
#[command(name = "cohortex", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    cohortex_command::guardian::enter_if_asked();
    let Cli { command } = Cli::parse();
    let level = if command.is_service() { "warn,cohortex=info" } else { "warn" };
    let filter = EnvFilter::try_from_env("COHORTEX_LOG").unwrap_or_else(|_| level.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    log.with_ansi(std::io::stderr().is_terminal()).with_writer(std::io::stderr).init();

    // Tasks and plans have threads of their own; these two carry messages.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    exit::status(runtime.map_err(Into::into).and_then(|runtime| {
        let ended = runtime.block_on(command.run(Arc::new(catalogue::catalogue())));
        runtime.shutdown_background();
        ended
    }))
}
