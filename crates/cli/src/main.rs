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
use cohortex_worker::Meter;
use mimalloc::MiMalloc;
use tracing_subscriber::EnvFilter;

/// Plans make millions of small values, on which the system's allocator spends a third of their time.
#[global_allocator]
static ALLOCATOR: Meter<MiMalloc> = Meter(MiMalloc);

/// A cluster job system for cognitive neuroscience
#[derive(Parser)]
#[command(name = "cohortex", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    cohortex_command::guardian::enter_if_asked();
    // Freed memory goes back after 10 ms, not a second, so that the peak stays near what is in use.
    // SAFETY: no other thread runs yet.
    unsafe { mimalloc::sys::mi_option_set_default(mimalloc::sys::mi_option_purge_delay, 10) };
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
