//! The coordinator's state in Prometheus's text format.

use std::collections::{BTreeMap, HashSet};

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use cohortex_proto::control_server::Control;
use cohortex_proto::{Cluster, Nothing, RunStatus, WorkerStatus};
use tonic::Request;

use super::{Refusal, Shared};

#[derive(Default)]
struct Gauges(String);

impl Gauges {
    /// Each sample is its labels, as [`label`] writes them, and its value.
    fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Vec<String>, f64)>) {
        self.0 += &format!("# HELP cohortex_{name} {help}\n# TYPE cohortex_{name} gauge\n");
        for (labels, value) in samples {
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            self.0 += &format!("cohortex_{name}{labels} {value}\n");
        }
    }

    fn one(&mut self, name: &str, help: &str, value: u64) {
        self.add(name, help, [(Vec::new(), value as f64)]);
    }

    fn by_state<'a>(&mut self, name: &str, help: &str, states: impl Iterator<Item = &'a str>) {
        let mut counts = BTreeMap::from([("running", 0.0)]);
        states.for_each(|state| *counts.entry(state).or_default() += 1.0);
        self.add(name, help, counts.into_iter().map(|(state, count)| (vec![label("state", state)], count)));
    }
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

pub(super) async fn metrics(State(dashboard): Shared) -> Result<impl IntoResponse, Refusal> {
    let coordinator = &dashboard.coordinator;
    let Cluster { mut runs, mut workers, allocations } =
        coordinator.overview(Request::new(Nothing {})).await?.into_inner();
    let mut gauges = Gauges::default();
    gauges.by_state("runs", "The latest hundred runs.", runs.iter().map(|run| &*run.state));

    // Older runs would be series that never change.
    let mut studies = HashSet::new();
    runs.retain(|run| studies.insert(run.study.clone()) || run.is_running());
    let of = |run: &RunStatus| vec![label("run", &run.run.to_string()), label("study", &run.study)];
    let steps =
        runs.iter().flat_map(|run| run.steps.iter().map(move |step| (run, &step.name, step.tasks.unwrap_or_default())));
    let tasks = steps.flat_map(|(run, step, tasks)| {
        let waiting = tasks.total.saturating_sub(tasks.settled());
        let counts = [
            ("executed", tasks.executed),
            ("cached", tasks.cached),
            ("failed", tasks.failed),
            ("blocked", tasks.blocked),
            ("waiting", waiting),
        ];
        counts
            .map(|(state, count)| ([of(run), vec![label("step", step), label("state", state)]].concat(), count as f64))
    });
    gauges.add("tasks", "The tasks of running runs, and of each study's latest.", tasks);
    gauges.add(
        "run_remaining_seconds",
        "The estimated time left.",
        runs.iter().filter_map(|run| Some((of(run), run.seconds_left?))),
    );

    let ready = coordinator.view().borrow().ready.iter().map(|demand| demand.count as u64).sum();
    gauges.one("tasks_ready", "Tasks that wait only for a worker.", ready);
    workers.retain(|worker| worker.connected);
    let sum = |of: fn(&WorkerStatus) -> u64| workers.iter().map(of).sum();
    gauges.one("tasks_leased", "Tasks that connected workers hold.", sum(|worker| worker.tasks.into()));
    gauges.one("workers", "Connected workers.", sum(|_| 1));
    gauges.one("worker_cores", "Their cores.", sum(|worker| worker.cores.into()));
    gauges.one("worker_memory_bytes", "Their memory.", sum(|worker| worker.memory));
    gauges.one("worker_gpus", "Their GPUs.", sum(|worker| worker.gpus.into()));
    gauges.by_state("allocations", "Slurm jobs.", allocations.iter().map(|allocation| &*allocation.state));
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], gauges.0))
}
