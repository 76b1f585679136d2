//! The coordinator's side of the protocol, whether it is called over the network or within the process.

use std::sync::atomic::Ordering;
use std::time::Duration;

use cohortex_proto::control_server::Control;
use cohortex_proto::*;
use cohortex_store::StoreError;
use cohortex_study::StudyError;
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};

use crate::db::RunRow;
use crate::dispatch::{Event, WorkerEvent};
use crate::{Coordinator, Stop, drive};

type Answer<T> = Result<Response<T>, Status>;

const RUNS_LISTED: i64 = 100;
const ATTEMPTS_LISTED: i64 = 1000;

/// A mistake in the study stays one across the network, and so does a damaged blob.
pub(crate) fn status_of(error: anyhow::Error) -> Status {
    match error.downcast_ref() {
        Some(StoreError::Damaged(_)) => Status::data_loss(error.to_string()),
        _ if error.is::<StudyError>() => Status::invalid_argument(error.to_string()),
        _ => Status::failed_precondition(format!("{error:#}")),
    }
}

impl Coordinator {
    pub(crate) async fn run_row(&self, run: Option<i64>) -> Result<RunRow, Status> {
        let row = self.database().run(run).await.map_err(status_of)?;
        row.ok_or_else(|| {
            Status::not_found(run.map_or("nothing has been run yet".into(), |run| format!("there is no run {run}")))
        })
    }

    /// From memory while the run is active, so that it answers during an outage of the database.
    async fn current(&self, run: Option<i64>, wait: Duration) -> Result<RunStatus, Status> {
        let id = run.unwrap_or_else(|| self.0.last_run.load(Ordering::Relaxed));
        let Some(active) = self.active(id) else { return Ok(self.run_row(run).await?.status) };
        tokio::time::timeout(wait, active.status.subscribe().wait_for(|status| !status.is_running())).await.ok();
        let mut status = active.status.borrow().clone();
        if status.is_running() {
            let view = self.0.view.borrow();
            status.waiting.extend(self.database().outage());
            status.waiting.extend(view.waiting.get(&id).into_iter().flatten().cloned());
            if view.ready.iter().any(|demand| demand.run == id) {
                status.waiting.extend(self.0.delays.lock().unwrap().iter().cloned());
            }
        }
        Ok(status)
    }
}

fn checked(submission: Submission) -> Result<Submission, Status> {
    let absolute = submission.path.starts_with('/') && submission.out.as_ref().is_none_or(|out| out.starts_with('/'));
    if absolute { Ok(submission) } else { Err(Status::invalid_argument("the paths of a submission must be absolute")) }
}

#[tonic::async_trait]
impl Control for Coordinator {
    async fn submit(&self, request: Request<Submission>) -> Answer<RunStatus> {
        self.start(checked(request.into_inner())?, None).await.map(Response::new).map_err(status_of)
    }

    async fn plan(&self, request: Request<Submission>) -> Answer<RunStatus> {
        let submission = checked(request.into_inner())?;
        self.blocking(move |coordinator| drive::preview(coordinator, &submission))
            .await
            .map(Response::new)
            .map_err(status_of)
    }

    async fn status(&self, request: Request<RunRef>) -> Answer<RunStatus> {
        let RunRef { run, wait_seconds } = request.into_inner();
        let wait = Duration::try_from_secs_f64(wait_seconds.min(60.0)).unwrap_or_default();
        self.current(run, wait).await.map(Response::new)
    }

    async fn overview(&self, _: Request<Nothing>) -> Answer<Cluster> {
        let mut runs = Vec::new();
        for RunRow { status, .. } in self.database().runs(RUNS_LISTED).await.map_err(status_of)? {
            let status =
                if status.is_running() { self.current(Some(status.run), Duration::ZERO).await? } else { status };
            runs.push(RunStatus { failures: Vec::new(), warnings: Vec::new(), ..status });
        }
        let allocations = self.0.allocations.lock().unwrap().clone();
        Ok(Response::new(Cluster { runs, workers: self.0.view.borrow().workers.clone(), allocations }))
    }

    async fn logs(&self, request: Request<RunRef>) -> Answer<Attempts> {
        let run = self.run_row(request.into_inner().run).await?.status.run;
        Ok(Response::new(Attempts {
            attempts: self.database().setbacks(run, ATTEMPTS_LISTED).await.map_err(status_of)?,
        }))
    }

    async fn cancel(&self, request: Request<RunRef>) -> Answer<RunStatus> {
        let mut row = self.run_row(request.into_inner().run).await?;
        if self.active(row.status.run).is_some() {
            self.stop_run(row.status.run, Stop::Cancelled);
        } else if row.status.is_running() {
            // Otherwise the next coordinator would take it up.
            row.status.state = "cancelled".into();
            self.database().save_run(&row).await.map_err(status_of)?;
        }
        self.current(Some(row.status.run), Duration::from_secs(30)).await.map(Response::new)
    }

    async fn resume(&self, request: Request<RunRef>) -> Answer<RunStatus> {
        let row = self.run_row(request.into_inner().run).await?;
        self.start(row.submission, Some(row.status)).await.map(Response::new).map_err(status_of)
    }

    async fn record(&self, request: Request<RunRef>) -> Answer<Content> {
        let RunRow { record, status, .. } = self.run_row(request.into_inner().run).await?;
        let unfinished =
            || Status::failed_precondition(format!("run {} has no results yet: it is {}", status.run, status.state));
        record.map(Response::new).ok_or_else(unfinished)
    }

    async fn read(&self, request: Request<PieceRef>) -> Answer<Piece> {
        let PieceRef { content, number } = request.into_inner();
        let read = self.blocking(move |coordinator| {
            Ok(coordinator.store().piece(&content.unwrap_or_default().blob()?, number)?)
        });
        Ok(Response::new(Piece { bytes: read.await.map_err(status_of)? }))
    }

    async fn collect(&self, request: Request<Retention>) -> Answer<Collected> {
        let retention = request.into_inner();
        self.blocking(move |coordinator| coordinator.collect_garbage(retention))
            .await
            .map(Response::new)
            .map_err(status_of)
    }
}

#[tonic::async_trait]
impl Link for Coordinator {
    async fn session(
        &self,
        mut reports: BoxStream<'static, Report>,
    ) -> Result<BoxStream<'static, Result<Orders, Status>>, Status> {
        let hello = reports.next().await.and_then(|report| report.hello);
        let hello = hello.ok_or_else(|| Status::invalid_argument("a session begins with a hello"))?;
        let (worker, session) = (hello.worker, self.0.last_session.fetch_add(1, Ordering::Relaxed));
        let (sender, orders) = futures::channel::mpsc::unbounded();
        let coordinator = self.clone();
        let send = move |event| coordinator.send(Event::Worker(worker, session, event));
        send(WorkerEvent::Join(Box::new(hello), sender));
        tokio::spawn(async move {
            while let Some(report) = reports.next().await {
                send(WorkerEvent::Report(Box::new(report)));
            }
            send(WorkerEvent::Disconnect);
        });
        Ok(orders.map(Ok).boxed())
    }
}
