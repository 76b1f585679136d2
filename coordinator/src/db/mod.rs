//! The database, through one connection and one set of statements for SQLite and PostgreSQL.

mod history;
mod runs;
mod work;

use std::fmt::Write;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::BoxFuture;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyRow};
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, ConnectOptions, Connection, Encode, Type};

pub use history::Pace;
pub(crate) use history::Spared;
pub use runs::RunRow;
pub(crate) use work::{Ended, LeaseRow, Ledger};

/// The number of the advisory lock that keeps a second coordinator off a PostgreSQL database.
const LOCK: i64 = 0x636f_686f_7274_6578;

pub struct Database {
    options: AnyConnectOptions,
    connection: tokio::sync::Mutex<Option<AnyConnection>>,
    epoch: i64,
    outage: Mutex<Option<String>>,
}

impl Database {
    pub fn sqlite_url(path: &Path) -> Result<String> {
        let url = url::Url::from_file_path(path).map_err(|()| anyhow!("{} is not absolute", path.display()))?;
        Ok(format!("sqlite://{}?mode=rwc", url.path()))
    }

    /// Migrates it, and takes it over from any earlier coordinator.
    pub async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options =
            url.parse::<AnyConnectOptions>().context("the database's URL is malformed")?.disable_statement_logging();
        let mut connection = connect(&options).await.context("cannot open the database")?;
        sqlx::migrate!("../migrations").run(&mut connection).await.map_err(|error| match error {
            sqlx::migrate::MigrateError::VersionMissing(_) => anyhow!("a newer Cohortex wrote this database; upgrade"),
            error => anyhow!(error).context("cannot bring the database up to date"),
        })?;
        let take_over = "INSERT INTO coordinator VALUES (1, 1, 1, '')
            ON CONFLICT (id) DO UPDATE SET epoch = coordinator.epoch + 1 RETURNING epoch";
        let epoch = sqlx::query_scalar(take_over).fetch_one(&mut connection).await?;
        Ok(Self { options, connection: Some(connection).into(), epoch, outage: Mutex::default() })
    }

    /// Logs in, and changes nothing.
    pub async fn ping(url: &str) -> Result<()> {
        sqlx::any::install_default_drivers();
        let options = url.parse::<AnyConnectOptions>().context("the database's URL is malformed")?;
        let connecting = tokio::time::timeout(Duration::from_secs(30), AnyConnection::connect_with(&options));
        Ok(connecting.await.context("it did not answer in 30 s")??.close().await?)
    }

    /// Why the database is not answering, if it is not.
    pub fn outage(&self) -> Option<String> {
        self.outage.lock().unwrap().clone()
    }

    /// Runs `work` until the database lets it finish, so it must be safe to repeat.
    pub async fn with<'d, D: Sync + ?Sized, T>(
        &self,
        data: &'d D,
        work: impl for<'c> Fn(&'c mut AnyConnection, &'c D) -> BoxFuture<'c, sqlx::Result<T>>,
    ) -> Result<T> {
        let mut slot = self.connection.lock().await;
        let mut pause = Duration::from_millis(50);
        loop {
            let error = match &mut *slot {
                Some(connection) => match in_time(is_sqlite(connection), work(connection, data)).await {
                    Ok(value) => {
                        *self.outage.lock().unwrap() = None;
                        return Ok(value);
                    }
                    Err(error) if is_outage(&error) => anyhow!(error),
                    Err(error) => return Err(anyhow!(error).context("the database refused a statement")),
                },
                None => match connect(&self.options).await {
                    Ok(connection) => {
                        *slot = Some(connection);
                        continue;
                    }
                    Err(error) => error,
                },
            };
            if let Some(connection) = slot.take() {
                tokio::time::timeout(Duration::from_secs(5), connection.close()).await.ok();
            }
            if self.outage.lock().unwrap().replace(format!("the database is unavailable: {error}")).is_none() {
                tracing::warn!("the database is unavailable, and the run waits: {error}");
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(5));
        }
    }

    /// As [`with`](Self::with), in a transaction that commits only while this coordinator is the database's.
    pub async fn write<D: Sync + ?Sized, T: Send + 'static>(
        &self,
        data: &D,
        work: for<'c> fn(&'c mut AnyConnection, &'c D) -> BoxFuture<'c, sqlx::Result<T>>,
    ) -> Result<T> {
        let epoch = self.epoch;
        let written = self.with(data, move |connection, data| {
            Box::pin(async move {
                let mut transaction = connection.begin().await?;
                let fence = sqlx::query("UPDATE coordinator SET epoch = epoch WHERE epoch = $1").bind(epoch);
                if fence.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(None);
                }
                let value = work(&mut transaction, data).await?;
                transaction.commit().await.map(|()| Some(value))
            })
        });
        written.await?.context("another coordinator has taken over this database")
    }

    /// The store that goes with this database. An unused database adopts `wanted`.
    pub(crate) async fn store(&self, wanted: Option<String>) -> Result<String> {
        self.write(&wanted, |connection, wanted| {
            Box::pin(async move {
                let adopt = "UPDATE coordinator SET store = COALESCE($1, store) WHERE store = '' AND next_attempt = 1";
                sqlx::query(adopt).bind(wanted.clone()).execute(&mut *connection).await?;
                sqlx::query_scalar("SELECT store FROM coordinator").fetch_one(connection).await
            })
        })
        .await
    }

    pub async fn close(&self) {
        if let Ok(mut slot) = tokio::time::timeout(Duration::from_secs(2), self.connection.lock()).await
            && let Some(connection) = slot.take()
        {
            connection.close().await.ok();
        }
    }
}

/// A server that vanishes without closing the connection would otherwise be waited for forever.
async fn in_time<T>(embedded: bool, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let limit = if embedded { Duration::MAX } else { Duration::from_secs(600) };
    tokio::time::timeout(limit, work).await.unwrap_or_else(|elapsed| Err(sqlx::Error::Io(elapsed.into())))
}

fn is_sqlite(connection: &AnyConnection) -> bool {
    connection.backend_name() == "SQLite"
}

async fn connect(options: &AnyConnectOptions) -> Result<AnyConnection> {
    let connecting = tokio::time::timeout(Duration::from_secs(30), AnyConnection::connect_with(options));
    let mut connection = connecting.await.context("it did not answer in 30 s")??;
    if is_sqlite(&connection) {
        // Exclusive first, so that WAL needs no shared memory, which works on one host only.
        let settings = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 8192; PRAGMA temp_store = MEMORY";
        sqlx::raw_sql(settings).execute(&mut connection).await?;
    } else {
        // A killed coordinator's lock lasts until the server notices.
        sqlx::raw_sql("SET lock_timeout = '3s'; SET tcp_keepalives_idle = 30").execute(&mut connection).await?;
        match sqlx::raw_sql(AssertSqlSafe(format!("SELECT 1 FROM pg_advisory_lock({LOCK})")))
            .execute(&mut connection)
            .await
        {
            Err(sqlx::Error::Database(error)) if error.code().is_some_and(|code| code == "55P03") => {
                bail!("another coordinator is using this database")
            }
            locked => locked?,
        };
    }
    Ok(connection)
}

/// Whether waiting may help: a lost connection, a shutdown, a full disk or a lock.
fn is_outage(error: &sqlx::Error) -> bool {
    let sqlx::Error::Database(error) = error else {
        return matches!(
            error,
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed
        );
    };
    let code = error.code().unwrap_or_default();
    match code.len() {
        5 => ["08", "40", "53", "55", "57", "58", "25"].contains(&&code[..2]),
        _ => code.parse::<u32>().is_ok_and(|code| [5, 6, 10, 13, 14].contains(&(code & 0xff))),
    }
}

/// The values of a statement over many items.
#[derive(Default)]
pub struct Values(AnyArguments);

impl Values {
    pub fn add<'v>(&mut self, value: impl Encode<'v, sqlx::Any> + Type<sqlx::Any>) -> &mut Self {
        self.0.add(value).expect("plain values encode");
        self
    }
}

/// Runs `statement` for all `items`, a few hundred at a time. Its `{}` becomes a list of values if an item has
/// one, else a list of rows.
pub async fn for_many<T>(
    connection: &mut AnyConnection,
    statement: &str,
    mut items: &[T],
    bind: impl Fn(&T, &mut Values),
) -> sqlx::Result<Vec<AnyRow>> {
    let mut rows = Vec::new();
    // Few sizes, so that the statements stay prepared.
    while let Some(size) = [256, 64, 16, 4, 1].into_iter().find(|&size| size <= items.len()) {
        let mut values = Values::default();
        items.split_off(..size).into_iter().flatten().for_each(|item| bind(item, &mut values));
        let list = placeholders(size, values.0.len() / size, is_sqlite(connection));
        let query = sqlx::query_with(AssertSqlSafe(statement.replace("{}", &list)), values.0);
        rows.extend(query.fetch_all(&mut *connection).await?);
    }
    Ok(rows)
}

/// SQLite looks a numbered placeholder up in a list, which is quadratic; it gets plain ones.
fn placeholders(rows: usize, width: usize, plain: bool) -> String {
    let mut text = String::with_capacity(rows * width * 6);
    for at in 0..rows * width {
        text.push_str(match at {
            0 => "(",
            _ if width > 1 && at % width == 0 => "),(",
            _ => ",",
        });
        if plain { text.push('?') } else { write!(text, "${}", at + 1).expect("strings grow") }
    }
    text + ")"
}
