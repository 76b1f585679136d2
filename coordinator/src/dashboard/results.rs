//! A run's report and results, from the store.
//!
//! A link cannot carry a header, so its path holds a ticket: it opens one run's files for some hours, and gives
//! nothing of the token away.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use cohortex_store::PIECE;
use cohortex_task::Digest;
use futures::{StreamExt, stream};
use tonic::Status;

use super::{Dashboard, Refusal, Shared};
use crate::record::Record;
use crate::server::is_token;
use crate::task::RunId;

const HOURS_VALID: u64 = 12;
/// Without the dashboard's origin, no result can reach the token.
const SANDBOX: &str = "sandbox allow-scripts allow-downloads";

fn hour() -> u64 {
    cohortex_proto::now() as u64 / 3600
}

fn ticket(dashboard: &Dashboard, run: RunId, hour: u64) -> String {
    Digest::of_fields(&[dashboard.token.as_bytes(), &run.to_le_bytes(), &hour.to_le_bytes()]).to_string()
}

pub(super) fn report_address(dashboard: &Dashboard, run: RunId) -> String {
    format!("results/{run}/{}/report.html", ticket(dashboard, run, hour()))
}

pub(super) async fn file(
    State(dashboard): Shared,
    Path((run, offered, path)): Path<(RunId, String, String)>,
) -> Result<Response, Refusal> {
    if !(0..HOURS_VALID).any(|age| is_token(offered.as_bytes(), &ticket(&dashboard, run, hour() - age))) {
        return Err(Status::unauthenticated("this link is no longer valid; open the report from the dashboard").into());
    }
    let coordinator = dashboard.coordinator.clone();
    let missing = || Status::not_found(format!("run {run} has no such file"));
    let record = coordinator.run_row(Some(run)).await?.record.ok_or_else(missing)?;
    let blob =
        dashboard.record.get(&coordinator, &record, Record::decode).await?.file(&path).ok_or_else(missing)?.clone();
    let kind = match path.rsplit('.').next() {
        _ if path == "report.html" => "text/html; charset=utf-8",
        Some("tsv" | "csv" | "txt" | "json" | "toml") => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    };
    let size = blob.size.to_string();
    let pieces = stream::iter(0..blob.size.div_ceil(PIECE)).then(move |number| {
        let (coordinator, blob) = (coordinator.clone(), blob.clone());
        async move { coordinator.blocking(move |coordinator| Ok(coordinator.store().piece(&blob, number)?)).await }
    });
    let headers =
        [(header::CONTENT_TYPE, kind), (header::CONTENT_LENGTH, &size), (header::CONTENT_SECURITY_POLICY, SANDBOX)];
    Ok((headers, Body::from_stream(pieces)).into_response())
}
