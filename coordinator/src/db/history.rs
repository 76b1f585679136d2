//! Reading and forgetting past attempts.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use cohortex_proto::Attempt;
use cohortex_provenance::Worker;
use cohortex_task::{Blob, Digest, Home};
use futures::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, FromRow, Row};

use super::work::key_at;
use super::{Database, for_many};
use crate::task::{Key, RunId};

const ATTEMPTS: &str =
    "SELECT attempts.id, task_key, run, step, op, about, outcome, result, started, seconds, cpu_seconds,
    peak_memory, host, processor, slurm_job, version FROM attempts JOIN workers ON workers.id = worker";

/// How long committed tasks of one kind took.
pub struct Pace {
    pub step: String,
    pub op: String,
    pub seconds: f64,
}

fn attempt_of(row: &AnyRow) -> sqlx::Result<Attempt> {
    let outcome: String = row.try_get("outcome")?;
    let result =
        if ["committed", "revoked"].contains(&outcome.as_str()) { &[] } else { row.try_get::<&[u8], _>("result")? };
    Ok(Attempt {
        attempt: row.try_get(0)?,
        key: key_at(row, 1)?.0.to_string(),
        run: row.try_get("run")?,
        step: row.try_get("step")?,
        op: row.try_get("op")?,
        about: row.try_get("about")?,
        message: String::from_utf8_lossy(result).into_owned(),
        started: row.try_get("started")?,
        seconds: row.try_get("seconds")?,
        cpu_seconds: row.try_get("cpu_seconds")?,
        peak_memory: row.try_get::<i64, _>("peak_memory")? as u64,
        host: row.try_get("host")?,
        processor: row.try_get("processor")?,
        slurm_job: row.try_get("slurm_job")?,
        version: row.try_get("version")?,
        outcome,
    })
}

/// What gc must keep.
pub(crate) struct Spared<'a> {
    pub runs: HashSet<RunId>,
    /// The keys of nodes. It is asked while no plan can look a task up, so none is missed.
    pub nodes: &'a (dyn Fn() -> HashSet<Key> + Sync),
    pub dry_run: bool,
}

impl Database {
    /// A run's latest attempts that did not commit, in order.
    pub async fn setbacks(&self, run: RunId, most: i64) -> Result<Vec<Attempt>> {
        let rows = self.with(&(), move |connection, ()| {
            let statement =
                format!("{ATTEMPTS} WHERE run = $1 AND outcome <> 'committed' ORDER BY attempts.id DESC LIMIT $2");
            Box::pin(sqlx::query(AssertSqlSafe(statement)).bind(run).bind(most).fetch_all(connection))
        });
        Ok(rows.await?.iter().rev().map(attempt_of).collect::<sqlx::Result<_>>()?)
    }

    /// The latest attempts of any run that did not commit, in order.
    pub(crate) async fn all_setbacks(&self, most: i64) -> Result<Vec<Attempt>> {
        let rows = self.with(&most, |connection, &most| {
            // Sorting by an expression makes the database use the index of setbacks, not walk every attempt.
            let statement = format!("{ATTEMPTS} WHERE outcome <> 'committed' ORDER BY attempts.id + 0 DESC LIMIT $1");
            Box::pin(sqlx::query(AssertSqlSafe(statement)).bind(most).fetch_all(connection))
        });
        Ok(rows.await?.iter().rev().map(attempt_of).collect::<sqlx::Result<_>>()?)
    }

    pub(crate) async fn workers(&self, ids: &[i64]) -> Result<BTreeMap<i64, Worker>> {
        let statement = "SELECT id, host, processor, slurm_job, version FROM workers WHERE id IN {}";
        let rows = self.with(ids, |connection, ids| {
            Box::pin(for_many(connection, statement, ids, |id, values| _ = values.add(*id)))
        });
        let worker = |row: &AnyRow| {
            let (id, host, processor, slurm_job, version) = FromRow::from_row(row)?;
            Ok((id, Worker { host, processor, slurm_job, version }))
        };
        rows.await?.iter().map(worker).collect()
    }

    /// From the latest attempts only, so that the answer is quick and current.
    pub async fn paces(&self) -> Result<Vec<Pace>> {
        let statement = "SELECT step, op, AVG(seconds) FROM attempts
            WHERE outcome = 'committed' AND id > (SELECT next_attempt FROM coordinator) - 200000 GROUP BY step, op";
        let rows = self.with(&(), |connection, ()| Box::pin(sqlx::query_as(statement).fetch_all(connection)));
        Ok(rows.await?.into_iter().map(|(step, op, seconds)| Pace { step, op, seconds }).collect())
    }

    /// Deletes `runs`, and the attempts that only they needed. Gives how many, and the blobs still named.
    pub(crate) async fn forget(&self, runs: &[RunId], spared: &Spared<'_>) -> Result<(u64, Vec<Blob>)> {
        self.write(&(runs, spared), |connection, (runs, spared)| Box::pin(forget(connection, runs, spared))).await
    }
}

async fn forget(connection: &mut AnyConnection, runs: &[RunId], spared: &Spared<'_>) -> sqlx::Result<(u64, Vec<Blob>)> {
    let (nodes, mut unwanted) = ((spared.nodes)(), Vec::new());
    let mut rows = sqlx::query("SELECT id, task_key, run FROM attempts ORDER BY id").fetch(&mut *connection);
    while let Some(row) = rows.try_next().await? {
        if !spared.runs.contains(&row.try_get(2)?) && !nodes.contains(&key_at(&row, 1)?.node()) {
            unwanted.push(row.try_get::<i64, _>(0)?);
        }
    }
    drop(rows);
    let mut blobs = Vec::new();
    for row in sqlx::query("SELECT attempt, digest, size FROM attempt_blobs").fetch_all(&mut *connection).await? {
        if unwanted.binary_search(&row.try_get(0)?).is_err() {
            let digest: Digest = key_at(&row, 1)?.0;
            blobs.push(Blob { digest, size: row.try_get::<i64, _>(2)? as u64, home: Home::Store });
        }
    }
    if !spared.dry_run {
        for_many(connection, "DELETE FROM runs WHERE id IN {}", runs, |run, values| _ = values.add(*run)).await?;
        for_many(connection, "DELETE FROM attempts WHERE id IN {}", &unwanted, |id, values| _ = values.add(*id))
            .await?;
        let orphans = "DELETE FROM attempt_blobs WHERE NOT EXISTS (SELECT 1 FROM attempts WHERE id = attempt)";
        sqlx::query(orphans).execute(connection).await?;
    }
    Ok((unwanted.len() as u64, blobs))
}
