//! Leases and commits, written in groups.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use cohortex_proto::{Content, Hello};
use cohortex_task::{Digest, Needs};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Database, Values, for_many};
use crate::task::{Commit, Key, Kind, RunId, Spec};

#[derive(Clone)]
pub(crate) struct LeaseRow {
    pub attempt: i64,
    pub key: Key,
    pub run: RunId,
    pub spec: Arc<Spec>,
    pub worker: i64,
    pub started: f64,
    /// What was granted.
    pub needs: Needs,
}

pub(crate) struct Ended {
    pub lease: LeaseRow,
    pub outcome: &'static str,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_memory: u64,
    pub result: Bytes,
}

/// What the scheduler has decided since the last write. Nobody hears of it until it is durable.
#[derive(Default)]
pub(crate) struct Ledger {
    pub joined: Vec<(Hello, f64)>,
    pub leased: Vec<LeaseRow>,
    /// Leases that ended without an attempt to record.
    pub released: Vec<i64>,
    pub ended: Vec<Ended>,
    pub blobs: Vec<(i64, Content)>,
    pub damaged: Vec<Digest>,
}

pub(super) fn key_at(row: &AnyRow, column: usize) -> sqlx::Result<Key> {
    let bytes: &[u8] = row.try_get(column)?;
    Digest::try_from(bytes).map(Key).map_err(|error| sqlx::Error::Decode(error.into()))
}

impl LeaseRow {
    fn bind(&self, values: &mut Values) {
        // PostgreSQL's text refuses NUL, which a model's name or a table's subject can hold.
        let about = self.spec.about.replace('\0', " ");
        values.add(self.attempt).add(self.key.bytes()).add(self.run);
        values.add(self.spec.kind.step.as_str()).add(self.spec.kind.op.as_str()).add(about);
        values.add(self.worker).add(self.started);
    }
}

impl Ledger {
    fn is_empty(&self) -> bool {
        self.joined.len() + self.leased.len() + self.released.len() + self.ended.len() + self.damaged.len() == 0
    }

    async fn write(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        for_many(
            connection,
            "INSERT INTO workers VALUES {} ON CONFLICT DO NOTHING",
            &self.joined,
            |(hello, at), values| {
                values
                    .add(hello.worker)
                    .add(hello.host.as_str())
                    .add(hello.processor.as_str())
                    .add(hello.slurm_job.as_str());
                values.add(hello.version.as_str()).add(i64::from(hello.embedded)).add(*at);
            },
        )
        .await?;
        for_many(connection, "INSERT INTO leases VALUES {} ON CONFLICT DO NOTHING", &self.leased, |lease, values| {
            lease.bind(values);
            values.add(i64::from(lease.needs.cores)).add(lease.needs.memory as i64).add(i64::from(lease.needs.gpus));
        })
        .await?;
        if let Some(last) = self.leased.last() {
            sqlx::query("UPDATE coordinator SET next_attempt = $1")
                .bind(last.attempt + 1)
                .execute(&mut *connection)
                .await?;
        }
        let over: Vec<i64> =
            self.released.iter().copied().chain(self.ended.iter().map(|ended| ended.lease.attempt)).collect();
        for_many(connection, "DELETE FROM leases WHERE id IN {}", &over, |attempt, values| _ = values.add(*attempt))
            .await?;
        let revoke = "UPDATE attempts SET outcome = 'revoked'
            WHERE outcome = 'committed' AND id IN (SELECT attempt FROM attempt_blobs WHERE digest IN {})";
        for statement in [revoke, "DELETE FROM attempt_blobs WHERE digest IN {}"] {
            for_many(connection, statement, &self.damaged, |digest, values| _ = values.add(&digest.0[..])).await?;
        }
        for_many(connection, "INSERT INTO attempts VALUES {} ON CONFLICT DO NOTHING", &self.ended, |ended, values| {
            ended.lease.bind(values);
            values.add(ended.seconds).add(ended.cpu_seconds).add(ended.peak_memory as i64);
            values.add(ended.outcome).add(&ended.result[..]);
        })
        .await?;
        for_many(
            connection,
            "INSERT INTO attempt_blobs VALUES {} ON CONFLICT DO NOTHING",
            &self.blobs,
            |(attempt, blob), values| {
                values.add(&blob.digest[..]).add(*attempt).add(blob.size as i64);
            },
        )
        .await
        .map(drop)
    }
}

impl Database {
    pub(crate) async fn record(&self, ledger: &Ledger) -> Result<()> {
        if ledger.is_empty() {
            return Ok(());
        }
        self.write(ledger, |connection, ledger| Box::pin(ledger.write(connection))).await
    }

    /// Those of `keys` that are committed.
    pub async fn committed(&self, keys: &[Key]) -> Result<HashMap<Key, Commit>> {
        self.with(keys, |connection, keys| {
            Box::pin(async move {
                let statement = "SELECT task_key, result, run, worker, started, seconds, cpu_seconds, peak_memory
                    FROM attempts WHERE outcome = 'committed' AND task_key IN {}";
                let rows = for_many(connection, statement, keys, |key, values| _ = values.add(key.bytes())).await?;
                rows.iter().map(|row| Ok((key_at(row, 0)?, commit_of(row)?))).collect()
            })
        })
        .await
    }

    /// The product of the last time that a probe ran.
    pub async fn latest(&self, key: Key) -> Result<Option<Bytes>> {
        let statement = "SELECT result FROM attempts WHERE outcome = 'committed' AND task_key BETWEEN $1 AND $2
            ORDER BY task_key DESC LIMIT 1";
        let found = self.with(&key, |connection, key| {
            let query = sqlx::query_scalar(statement)
                .bind(key.node().bytes().to_vec())
                .bind(key.last_of_node().bytes().to_vec());
            Box::pin(query.fetch_optional(connection))
        });
        Ok(found.await?.map(|bytes: Vec<u8>| bytes.into()))
    }

    /// The next attempt's id, and the leases that an earlier coordinator left, with whether their worker ended too.
    pub(crate) async fn leases(&self) -> Result<(i64, Vec<(LeaseRow, bool)>)> {
        self.with(&(), |connection, ()| {
            Box::pin(async move {
                let next =
                    sqlx::query_scalar("SELECT next_attempt FROM coordinator").fetch_one(&mut *connection).await?;
                let statement =
                    "SELECT leases.id, task_key, run, step, op, about, worker, started, cores, memory, gpus, embedded
                    FROM leases JOIN workers ON workers.id = worker ORDER BY leases.id";
                let rows = sqlx::query(statement).fetch_all(connection).await?;
                Ok((next, rows.iter().map(lease_of).collect::<sqlx::Result<_>>()?))
            })
        })
        .await
    }
}

fn commit_of(row: &AnyRow) -> sqlx::Result<Commit> {
    Ok(Commit {
        product: row.try_get::<Vec<u8>, _>(1)?.into(),
        run: row.try_get(2)?,
        worker: row.try_get(3)?,
        started: row.try_get(4)?,
        seconds: row.try_get(5)?,
        cpu_seconds: row.try_get(6)?,
        peak_memory: row.try_get::<i64, _>(7)? as u64,
    })
}

fn lease_of(row: &AnyRow) -> sqlx::Result<(LeaseRow, bool)> {
    let number = |column| row.try_get::<i64, usize>(column);
    let needs =
        Needs { cores: number(8)? as u32, memory: number(9)? as u64, gpus: number(10)? as u32, ..Needs::default() };
    let kind = Arc::new(Kind { step: row.try_get(3)?, op: row.try_get(4)? });
    let spec = Arc::new(Spec { kind, about: row.try_get(5)?, job: Content::default(), needs, affinity: None });
    let (attempt, key, run, worker, started) = (number(0)?, key_at(row, 1)?, number(2)?, number(6)?, row.try_get(7)?);
    Ok((LeaseRow { attempt, key, run, spec, worker, started, needs }, number(11)? == 1))
}
