//! The options that say which state a command is about, and reaching it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use cohortex_coordinator::record::Record;
use cohortex_coordinator::{Coordinator, InUse, Options, State};
use cohortex_proto::control_server::Control;
use cohortex_proto::{PieceRef, Remote, RunRef, Submission};
use cohortex_store::PIECE;
use cohortex_study::StudyText;
use cohortex_task::{Blob, Bytes, Catalogue, invalid};
use tonic::{Code, Request};

pub const DEFAULT_STATE: &str = ".cohortex";

/// For the commands that are a coordinator.
#[derive(clap::Args)]
pub struct Storage {
    /// The folder of the database, the store and the credentials
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE, env = "COHORTEX_STATE")]
    pub state: PathBuf,
    /// A PostgreSQL URL, instead of SQLite. Keep its password in PGPASSWORD or ~/.pgpass
    #[arg(long, value_name = "URL", env = "COHORTEX_DATABASE", hide_env_values = true)]
    pub database: Option<String>,
    /// A shared folder or s3:// URL for results, instead of the state folder
    #[arg(long, value_name = "PLACE")]
    pub store: Option<String>,
}

impl Storage {
    pub fn options(&self) -> Result<Options> {
        Ok(Options {
            database: self.database.clone(),
            store: self.store.clone(),
            ..Options::new(State::at(&self.state)?)
        })
    }
}

/// For the commands that ask a coordinator.
#[derive(clap::Args)]
pub struct Target {
    /// The coordinator's state folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE, env = "COHORTEX_STATE")]
    pub state: PathBuf,
    /// A copy of a coordinator's client.access, to reach it from elsewhere
    #[arg(long, value_name = "FILE")]
    pub access: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The coordinator that is running, or else one opened for this command.
#[derive(Clone)]
pub struct Connection {
    pub control: Arc<dyn Control>,
    /// Set if no other is running.
    pub own: Option<Coordinator>,
}

impl Target {
    pub async fn with<T>(
        &self,
        catalogue: Arc<Catalogue>,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let connection = self.connect(catalogue).await?;
        let result = work(&connection).await;
        if let Some(own) = connection.own {
            own.close().await;
        }
        result
    }

    async fn connect(&self, catalogue: Arc<Catalogue>) -> Result<Connection> {
        let remote = |access| Ok(Connection { control: Arc::new(Remote::new(access)), own: None });
        if let Some(access) = &self.access {
            return remote(access.clone());
        }
        let state = State::at(&self.state)?;
        if !state.exists() {
            return Err(invalid(
                "",
                format!("nothing has been run in {}; name the state folder with `--state`", state.folder().display()),
            ));
        }
        match Coordinator::open(Options::new(state.clone()), catalogue).await {
            Ok(own) => Ok(Connection { control: Arc::new(own.clone()), own: Some(own) }),
            Err(error) if error.downcast_ref::<InUse>().is_some_and(|holder| holder.serving) => {
                remote(state.client_access())
            }
            Err(error) => Err(error),
        }
    }
}

impl Connection {
    /// For a command that needs the coordinator to outlive it.
    pub fn service(&self) -> Result<&dyn Control> {
        let hint = "start one with `cohortex coordinator`, or use `cohortex run`, which also resumes";
        anyhow::ensure!(self.own.is_none(), "no coordinator is running on this state; {hint}");
        Ok(&*self.control)
    }

    /// A stored blob's piece, or nothing if it is damaged.
    pub async fn piece(&self, blob: &Blob, number: u64) -> Result<Option<Bytes>> {
        match self.control.read(Request::new(PieceRef { content: Some(blob.into()), number })).await {
            Ok(piece) => Ok(Some(piece.into_inner().bytes)),
            Err(status) if status.code() == Code::DataLoss => Ok(None),
            Err(status) => Err(status.into()),
        }
    }

    /// The record of a run, or of the latest.
    pub async fn record(&self, run: Option<i64>) -> Result<Record> {
        let blob = self.control.record(Request::new(RunRef { run, ..RunRef::default() })).await?.into_inner().blob()?;
        Record::decode(&self.read(&blob).await?)
    }

    /// A run's record or lineage.
    pub async fn read(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(blob.size as usize);
        for number in 0..blob.size.div_ceil(PIECE) {
            let piece = self.piece(blob, number).await?;
            bytes.extend_from_slice(&piece.context("the run's record is no longer in the store; run the study again")?);
        }
        Ok(bytes)
    }
}

pub fn submission(study: &Path, out: Option<&Path>) -> Result<Submission> {
    let StudyText { path, content } = StudyText::read(study)?;
    let absolute = |out: &Path| {
        let out: PathBuf = std::path::absolute(out)?.components().collect();
        anyhow::ensure!(
            !out.is_file(),
            invalid("", format!("`--out` must be a folder, but {} is a file", out.display()))
        );
        out.to_str().map(str::to_owned).context("the path of `--out` is not UTF-8")
    };
    Ok(Submission { path, study: content, out: out.map(absolute).transpose()? })
}
