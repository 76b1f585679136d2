//! The state folder: owner-only, and one coordinator's at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::db::Database;

pub(crate) const BEAT: Duration = Duration::from_secs(3);
/// A holder on another machine is dead if its beat stands still for this many periods.
const BEATS_MISSED: u32 = 5;

/// Replaces a file whole or not at all.
pub fn replace_file(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let staged = path.with_added_extension("new");
    let write = || {
        fs::remove_file(&staged).ok();
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&staged)?;
        file.write_all(bytes).and_then(|()| file.sync_data())?;
        fs::rename(&staged, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&staged))).with_context(|| format!("cannot write {}", path.display()))
}

#[derive(Clone)]
pub struct State(PathBuf);

impl State {
    pub fn at(folder: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(folder)?))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Whether a coordinator has ever used it.
    pub fn exists(&self) -> bool {
        self.path("lock").exists()
    }

    /// Where a coordinator without a terminal writes.
    pub fn log(&self) -> PathBuf {
        self.path("coordinator.log")
    }

    pub fn client_access(&self) -> PathBuf {
        self.path("client.access")
    }

    pub fn worker_access(&self) -> PathBuf {
        self.path("worker.access")
    }

    /// The database's URL. One that is given is remembered, so that other commands need only the folder.
    pub(crate) fn database(&self, given: Option<&str>) -> Result<String> {
        let sqlite = self.path("cohortex.sqlite");
        match given {
            Some(url) => {
                anyhow::ensure!(
                    url.starts_with("postgres://") || url.starts_with("postgresql://"),
                    "a database's URL starts with `postgres://`"
                );
                anyhow::ensure!(
                    !sqlite.exists(),
                    "{} already has its own database; choose another `--state`",
                    self.0.display()
                );
                Ok(url.to_owned())
            }
            None => match fs::read_to_string(self.path("database")) {
                Ok(url) => Ok(url.trim().to_owned()),
                Err(_) => {
                    OpenOptions::new().append(true).create(true).mode(0o600).open(&sqlite)?;
                    Database::sqlite_url(&sqlite)
                }
            },
        }
    }

    /// File locks may be absent or stop at the node, so the holder also keeps a beat in the file.
    pub(crate) async fn lock(&self) -> Result<Lock> {
        let path = self.path("lock");
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)
        };
        let file = open().with_context(|| format!("cannot use {} as the state folder", self.0.display()))?;
        let holder = || serde_json::from_slice::<Holder>(&fs::read(&path).ok()?).ok();
        let refuse = |holder: Option<Holder>| {
            let Holder { host, pid, serving, .. } = holder.unwrap_or_default();
            Err(InUse { folder: self.0.clone(), host, pid, serving }.into())
        };
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let us = Holder { host: cohortex_proto::host_name(), boot, pid: std::process::id(), beat: 0, serving: false };
        let mut locked = file.try_lock();
        // A holder that was just killed takes a moment to let go.
        for _ in 0..10 {
            if matches!(locked, Err(TryLockError::WouldBlock)) && !holder().is_some_and(|holder| holder.serving) {
                tokio::time::sleep(Duration::from_millis(50)).await;
                locked = file.try_lock();
            }
        }
        match (locked, holder()) {
            (Err(TryLockError::WouldBlock), holder) => return refuse(holder),
            (_, None) => {}
            (Ok(()), Some(last)) if (&last.host, &last.boot) == (&us.host, &us.boot) => {}
            (_, Some(last)) => {
                tracing::info!("checking that the coordinator on {} has ended", last.host);
                for _ in 0..BEATS_MISSED * 3 {
                    tokio::time::sleep(BEAT / 3).await;
                    if let Some(now) = holder().filter(|now| *now != last) {
                        return refuse(Some(now));
                    }
                }
            }
        }
        let mut lock = Lock { file, holder: us };
        lock.beat()?;
        Ok(lock)
    }
}

#[derive(Debug, Error)]
#[error("another coordinator (process {pid} on {host}) is using {}; wait for it, or choose another `--state`", folder.display())]
pub struct InUse {
    folder: PathBuf,
    host: String,
    pid: u32,
    /// Whether it can be asked over the network.
    pub serving: bool,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Holder {
    host: String,
    boot: String,
    pid: u32,
    beat: u64,
    serving: bool,
}

pub(crate) struct Lock {
    file: File,
    holder: Holder,
}

impl Lock {
    pub fn beat(&mut self) -> Result<()> {
        self.holder.beat += 1;
        // Padded, so that a beat overwrites the last and needs no new space.
        self.file.write_all_at(format!("{:512}", serde_json::to_string(&self.holder)?).as_bytes(), 0)?;
        if self.holder.beat > 1 {
            self.file.sync_data()?;
        }
        Ok(())
    }

    pub fn announce_serving(&mut self) -> Result<()> {
        self.holder.serving = true;
        self.beat()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.file.set_len(0).ok();
    }
}
