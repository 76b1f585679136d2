//! The gRPC contract between the coordinator, its workers and its clients, and the way to dial it.

mod access;
mod remote;

use anyhow::Context;
use cohortex_task::{Blob, Digest, Home};
use futures::stream::BoxStream;

pub use access::{Access, SERVER_NAME};
pub use prost::Message;
pub use remote::Remote;

tonic::include_proto!("cohortex");

/// The largest message either way.
pub const MAX_MESSAGE: usize = 16 << 20;

/// Jobs and outputs up to this size travel in messages and rows. Larger ones go through the store.
pub const MAX_INLINE: usize = 32 << 10;

/// A worker's way to a coordinator, over the network or within one process.
#[tonic::async_trait]
pub trait Link: Send + Sync {
    async fn session(
        &self,
        reports: BoxStream<'static, Report>,
    ) -> Result<BoxStream<'static, Result<Orders, tonic::Status>>, tonic::Status>;
}

impl Content {
    /// Bytes that need no digest, since they travel with the message.
    pub fn carried(bytes: bytes::Bytes) -> Self {
        Self { digest: bytes::Bytes::new(), size: bytes.len() as u64, inline: Some(bytes) }
    }

    pub fn blob(&self) -> anyhow::Result<Blob> {
        Ok(match &self.inline {
            Some(bytes) => Blob::inline(bytes.clone()),
            None => {
                let digest = Digest::try_from(&self.digest[..]).context("a digest has 32 bytes")?;
                Blob { digest, size: self.size, home: Home::Store }
            }
        })
    }
}

impl From<&Blob> for Content {
    fn from(blob: &Blob) -> Self {
        match &blob.home {
            Home::Inline(bytes) => Self::carried(bytes.clone()),
            _ => Self { digest: blob.digest.0.to_vec().into(), size: blob.size, inline: None },
        }
    }
}

impl Counts {
    pub fn settled(&self) -> u64 {
        self.executed + self.cached + self.failed + self.blocked
    }
}

impl RunStatus {
    pub fn is_running(&self) -> bool {
        self.state == "running"
    }
}

/// The time as the protocol counts it.
pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0.0, |elapsed| elapsed.as_secs_f64())
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is writable, and its last byte stays zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            total: self.total + other.total,
            executed: self.executed + other.executed,
            cached: self.cached + other.cached,
            failed: self.failed + other.failed,
            blocked: self.blocked + other.blocked,
        }
    }
}
