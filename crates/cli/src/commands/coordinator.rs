//! `cohortex coordinator`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use cohortex_coordinator::slurm::{ClusterFile, Parting, Pilots};
use cohortex_coordinator::{Coordinator, Listen, Options};
use cohortex_task::Catalogue;

use crate::cluster::{self, Ending, Placement};
use crate::connect::Storage;
use crate::signals;

/// Hold studies and share workers among them, until stopped. Unfinished runs go on at the next start
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    placement: Placement,
    /// The name or address that workers dial; 0.0.0.0 for all of this machine's. Default: 127.0.0.1, or with
    /// --cluster its `host`, else all
    #[arg(long)]
    host: Option<String>,
    /// Default: one of the cluster file's `ports`, else any that is free
    #[arg(long)]
    port: Option<u16>,
    /// The seconds of silence after which a worker counts as lost
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    lease: u64,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let stop_requested = signals::stop_requested()?;
    let mut options = Options { lease: Duration::from_secs(args.lease), ..args.storage.options()? };
    let mut listen = Listen { host: Some("127.0.0.1".into()), ports: 0..=0 };
    let file = args.placement.file()?;
    if args.placement.hand_off(file.as_ref(), &options.state, false).await? {
        return Ok(());
    }
    if let Some(file) = &file {
        (options, listen) = (cluster::options(file, options), cluster::listen(file));
    }
    let listen = Listen { host: args.host.or(listen.host), ports: args.port.map_or(listen.ports, |port| port..=port) };
    let work = async |coordinator: &Coordinator| {
        let mut pilots = None;
        let ended = tokio::select! {
            Err(error) = serve(coordinator, &listen, file.clone(), &mut pilots) => Err(error),
            () = stop_requested => Ok(Ending::<()>::HandedOver),
        };
        if let Some(pilots) = pilots {
            pilots.stop(if coordinator.active_runs().is_empty() { Parting::Release } else { Parting::Leave }).await;
        }
        ended
    };
    cluster::coordinate(file.as_ref(), options, catalogue, work).await.map(drop)
}

async fn serve(
    coordinator: &Coordinator,
    listen: &Listen,
    file: Option<ClusterFile>,
    pilots: &mut Option<Pilots>,
) -> Result<Infallible> {
    let server = coordinator.serve(listen).await?;
    let (addresses, state) = (server.addresses.join(", "), coordinator.state().folder().display());
    tracing::info!("listening on {addresses}; the access files are in {state}");
    coordinator.take_over_runs(true).await?;
    *pilots = file.map(|file| Pilots::start(coordinator, file)).transpose()?;
    cluster::announce_ready();
    let mut view = coordinator.view();
    while view.changed().await.is_ok() {}
    Err(anyhow!("the coordinator cannot go on"))
}
