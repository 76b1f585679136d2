//! Runs: what was submitted, and how it ended.

use anyhow::Result;
use cohortex_proto::{Content, Message, RunStatus, Submission};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::Database;
use crate::task::RunId;

#[derive(Clone)]
pub struct RunRow {
    pub submission: Submission,
    pub status: RunStatus,
    /// Once it has run to its end.
    pub record: Option<Content>,
}

fn run_of(row: &AnyRow) -> Result<RunRow> {
    let status = RunStatus::decode(row.try_get::<&[u8], _>("status")?)?;
    Ok(RunRow {
        submission: Submission::decode(row.try_get::<&[u8], _>("submission")?)?,
        status: RunStatus { state: row.try_get("state")?, ..status },
        record: row.try_get::<Option<&[u8]>, _>("record")?.map(Content::decode).transpose()?,
    })
}

impl Database {
    /// Adds or replaces the run, keeping an earlier record until there is a new one.
    pub(crate) async fn save_run(&self, run: &RunRow) -> Result<()> {
        self.write(run, |connection, RunRow { submission, status, record }| {
            let statement = "INSERT INTO runs VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO UPDATE
                SET state = excluded.state, status = excluded.status, record = COALESCE(excluded.record, runs.record)";
            let query = sqlx::query(statement)
                .bind(status.run)
                .bind(status.study.replace('\0', " "))
                .bind(status.state.as_str());
            let query = query.bind(submission.encode_to_vec()).bind(status.encode_to_vec());
            Box::pin(query.bind(record.as_ref().map(Content::encode_to_vec)).execute(connection))
        })
        .await
        .map(drop)
    }

    /// The run, or else the latest.
    pub async fn run(&self, id: Option<RunId>) -> Result<Option<RunRow>> {
        let statement = "SELECT * FROM runs WHERE id = COALESCE($1, (SELECT MAX(id) FROM runs))";
        let row =
            self.with(&id, |connection, id| Box::pin(sqlx::query(statement).bind(*id).fetch_optional(connection)));
        row.await?.as_ref().map(run_of).transpose()
    }

    /// The latest first.
    pub async fn runs(&self, most: i64) -> Result<Vec<RunRow>> {
        let statement = "SELECT * FROM runs ORDER BY id DESC LIMIT $1";
        let rows =
            self.with(&most, |connection, most| Box::pin(sqlx::query(statement).bind(*most).fetch_all(connection)));
        rows.await?.iter().map(run_of).collect()
    }

    /// The runs that an earlier coordinator did not finish.
    pub(crate) async fn unfinished_runs(&self) -> Result<Vec<RunRow>> {
        let statement = "SELECT * FROM runs WHERE state = 'running' ORDER BY id";
        let rows = self.with(&(), |connection, ()| Box::pin(sqlx::query(statement).fetch_all(connection)));
        rows.await?.iter().map(run_of).collect()
    }
}
