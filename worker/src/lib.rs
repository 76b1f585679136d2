//! Leases tasks and runs them within its cores and memory.

mod attempt;
mod cache;
pub mod machine;
mod meter;
mod pool;
mod session;
mod upload;

use std::path::PathBuf;
use std::time::Duration;

pub use meter::Meter;
pub use session::work;

#[derive(Clone, Debug)]
pub struct Options {
    pub cores: u32,
    pub memory: u64,
    pub gpus: u32,
    /// Where its private folder goes.
    pub scratch: PathBuf,
    /// The most that copies of S3 blobs may take there.
    pub cache: u64,
    /// It leaves after this long without a task.
    pub idle: Option<Duration>,
    /// When its allocation ends, from now.
    pub time_left: Option<Duration>,
    /// It gives up when no coordinator has answered for this long.
    pub patience: Duration,
    /// Whether it lives in the coordinator's process.
    pub embedded: bool,
}

impl Default for Options {
    /// All of this machine that the process may use.
    fn default() -> Self {
        Self {
            cores: machine::cores(),
            memory: machine::memory(),
            gpus: machine::gpus().len() as u32,
            scratch: std::env::temp_dir(),
            cache: 10 << 30,
            idle: None,
            time_left: None,
            patience: Duration::from_secs(3600),
            embedded: false,
        }
    }
}
