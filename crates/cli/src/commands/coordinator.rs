//! `cohortex coordinator`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cohortex_coordinator::{Coordinator, Listen, Options};
use cohortex_task::Catalogue;

use crate::connect::Storage;
use crate::signals;

/// Hold studies and share workers among them, until stopped. Unfinished runs go on at the next start
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    storage: Storage,
    /// The name or address that workers dial; 0.0.0.0 for all of this machine's
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Default: any that is free
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// The seconds of silence after which a worker counts as lost
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    lease: u64,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let stop_requested = signals::stop_requested()?;
    let options = Options { lease: Duration::from_secs(args.lease), ..args.storage.options()? };
    let coordinator = Coordinator::open(options, catalogue).await?;
    let serve = async {
        let server = coordinator.serve(&Listen { host: Some(args.host), ports: args.port..=args.port }).await?;
        tracing::info!(
            "listening on {}; the access files are in {}",
            server.addresses.join(", "),
            coordinator.state().folder().display()
        );
        coordinator.take_over_runs(true).await?;
        let mut view = coordinator.view();
        while view.changed().await.is_ok() {}
        Err(anyhow!("the coordinator cannot go on"))
    };
    let ended = tokio::select! {
        ended = serve => ended,
        () = stop_requested => Ok(()),
    };
    coordinator.close().await;
    ended
}
