//! `cohortex worker`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cohortex_coordinator::State;
use cohortex_proto::{Access, Remote};
use cohortex_task::{Catalogue, Memory, Seconds};
use cohortex_worker::Options;

use crate::connect::DEFAULT_STATE;
use crate::signals;

/// How much of this machine to use.
#[derive(clap::Args, Default, PartialEq)]
pub struct Machine {
    /// Default: all that this process may use
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    cores: Option<u32>,
    /// Such as 16G. Default: all that this process may use
    #[arg(long, value_name = "SIZE")]
    memory: Option<Memory>,
    /// Default: those in CUDA_VISIBLE_DEVICES, else all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1024))]
    gpus: Option<u32>,
    /// Where programs work. Default: TMPDIR, else /tmp
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

impl Machine {
    pub fn options(&self) -> Options {
        let all = Options::default();
        Options {
            cores: self.cores.unwrap_or(all.cores),
            memory: self.memory.map_or(all.memory, |memory| memory.0),
            gpus: self.gpus.unwrap_or(all.gpus),
            scratch: self.scratch.clone().unwrap_or(all.scratch),
            ..all
        }
    }
}

/// Run a coordinator's tasks on this machine
#[derive(clap::Args)]
pub struct Args {
    /// The coordinator's state folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE, env = "COHORTEX_STATE")]
    state: PathBuf,
    /// The coordinator's worker.access, or a copy. Default: the one in the state folder
    #[arg(long, value_name = "FILE")]
    access: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
    /// The most scratch space for copies of results on S3
    #[arg(long, value_name = "SIZE", default_value = "10G")]
    cache: Memory,
    /// Leave after this long without a task
    #[arg(long, value_name = "TIME")]
    idle: Option<Seconds>,
    /// What is left of the allocation; no task is taken that cannot end within it
    #[arg(long, value_name = "TIME")]
    seconds_left: Option<Seconds>,
}

pub async fn run(args: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let access = args.access.unwrap_or(State::at(&args.state)?.worker_access());
    Access::read(&access)?;
    let [idle, time_left] = [args.idle, args.seconds_left].map(|time| time.map(|time| Duration::from_secs(time.0)));
    let options = Options { cache: args.cache.0, idle, time_left, ..args.machine.options() };
    cohortex_worker::work(Arc::new(Remote::new(access)), catalogue, options, signals::stop_requested()?).await
}
