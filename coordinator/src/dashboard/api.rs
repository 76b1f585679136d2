//! What the page asks for. No answer grows with the number of tasks or subjects.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use cohortex_proto::control_server::Control;
use cohortex_proto::{Cluster, Nothing, RunRef, RunStatus};
use cohortex_task::encoding;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Request;

use super::{Dashboard, Refusal, Shared, results};
use crate::plan::grid::{Grid, Standing, is_about};
use crate::task::RunId;

const SUBJECTS_ON_A_PAGE: usize = 48;
const ATTEMPTS_SHOWN: i64 = 200;
/// By [`Standing`].
const STANDINGS: [&str; 5] = ["", "done", "waiting", "blocked", "failed"];

type Answer<T> = Result<Json<T>, Refusal>;

fn about(run: RunId) -> Request<RunRef> {
    Request::new(RunRef { run: Some(run), ..RunRef::default() })
}

pub(super) async fn overview(State(dashboard): Shared) -> Answer<Cluster> {
    let mut cluster = dashboard.coordinator.overview(Request::new(Nothing {})).await?.into_inner();
    cluster.runs.iter_mut().for_each(|run| run.steps.clear());
    Ok(Json(cluster))
}

pub(super) async fn cancel(State(dashboard): Shared, Path(run): Path<RunId>) -> Answer<RunStatus> {
    Ok(Json(dashboard.coordinator.cancel(about(run)).await?.into_inner()))
}

pub(super) async fn resume(State(dashboard): Shared, Path(run): Path<RunId>) -> Answer<RunStatus> {
    Ok(Json(dashboard.coordinator.resume(about(run)).await?.into_inner()))
}

/// Which subjects to show.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    first: usize,
    search: String,
    unfinished: bool,
}

pub(super) async fn run(
    State(dashboard): Shared,
    Path(run): Path<RunId>,
    Query(filter): Query<Filter>,
) -> Answer<Value> {
    let coordinator = &dashboard.coordinator;
    let live = live_grid(&dashboard, run).await;
    let status = coordinator.status(about(run)).await?.into_inner();
    let grid = match &status.grid {
        Some(stored) => dashboard.grid.get(coordinator, stored, encoding::decode).await.ok(),
        None => live,
    };
    let has_failures = status.failure_count > 0 && coordinator.database().outage().is_none();
    let attempts = if has_failures { coordinator.database().setbacks(run, ATTEMPTS_SHOWN).await? } else { Vec::new() };
    let report = (status.lineage.is_some() && !status.is_running()).then(|| results::report_address(&dashboard, run));
    let grid = page(&dashboard, run, &grid.unwrap_or_default(), &filter);
    Ok(Json(json!({ "status": status, "grid": grid, "attempts": attempts, "report": report })))
}

/// Subscribing is what makes the run's thread draw one.
async fn live_grid(dashboard: &Dashboard, run: RunId) -> Option<Arc<Grid>> {
    let mut grid = dashboard.coordinator.active(run)?.grid.subscribe();
    tokio::time::timeout(Duration::from_secs(1), grid.changed()).await.ok();
    Some(grid.borrow().clone())
}

fn page(dashboard: &Dashboard, run: RunId, grid: &Grid, filter: &Filter) -> Value {
    let search = filter.search.trim().trim_start_matches("sub-");
    let is_unfinished = |at: usize| grid.steps.iter().any(|(_, row)| row[at] > Standing::Done as u8);
    let fits = |&at: &usize| grid.subjects[at].contains(search) && (!filter.unfinished || is_unfinished(at));
    let matching: Vec<_> = (0..grid.subjects.len()).filter(fits).collect();
    let first = filter.first.min(matching.len().saturating_sub(1) / SUBJECTS_ON_A_PAGE * SUBJECTS_ON_A_PAGE);
    let shown = &matching[first..matching.len().min(first + SUBJECTS_ON_A_PAGE)];

    let leased = dashboard.coordinator.view().borrow().leased.clone();
    let steps = grid.steps.iter().map(|(name, row)| {
        let own: Vec<_> = leased.iter().filter(|(of, spec)| *of == run && spec.kind.step == *name).collect();
        let is_running = |at: usize| own.iter().any(|(_, spec)| is_about(&spec.about, &grid.subjects[at]));
        let state = |&at: &usize| {
            if row[at] == Standing::Waiting as u8 && is_running(at) { "running" } else { STANDINGS[row[at] as usize] }
        };
        json!({ "name": name, "states": Vec::from_iter(shown.iter().map(state)) })
    });
    json!({
        "subjects": Vec::from_iter(shown.iter().map(|&at| &grid.subjects[at])),
        "steps": Value::from_iter(steps),
        "first": first,
        "page": SUBJECTS_ON_A_PAGE,
        "matching": matching.len(),
        "total": grid.subjects.len(),
    })
}
