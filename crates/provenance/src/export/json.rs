//! All that the tree says, and whole digests, for scripts.

use cohortex_task::Role;
use serde_json::{Value, json};

use super::Export;
use crate::text::instant;
use crate::{Graph, Group, Setback};

pub fn json(Export { graph, files, .. }: &Export) -> Value {
    let lineage = graph.lineage;
    let parsed = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
    let results = files.iter().map(|file| {
        json!({ "path": file.path, "size": file.size, "blake3": file.digest, "made_by": graph.groups_of(file.origins.iter().copied()) })
    });
    let steps = graph
        .steps()
        .map(|step| json!({ "name": step.name, "use": step.analysis, "parameters": parsed(&step.parameters) }));
    let inputs =
        graph.raw().into_iter().map(|input| json!({ "path": input.path, "size": input.size, "blake3": input.digest }));
    json!({
        "study": { "name": lineage.study, "path": lineage.path, "data": lineage.data, "seed": lineage.seed, "subjects": parsed(&lineage.membership) },
        "version": lineage.version,
        "results": Value::from_iter(results),
        "steps": Value::from_iter(steps),
        "tasks": Value::from_iter(graph.groups.iter().enumerate().map(|(id, group)| task(graph, id, group))),
        "inputs": Value::from_iter(inputs),
    })
}

fn task(graph: &Graph, id: usize, group: &Group) -> Value {
    let (work, ran) = (&group.work, group.work.tasks > 0);
    let setback = |Setback { node, outcome, message, host, slurm_job, started, seconds }: &Setback| {
        let about = graph.lineage.nodes[*node as usize].about();
        json!({ "about": about, "outcome": outcome, "message": message, "host": host, "slurm_job": slurm_job, "started": instant(*started), "seconds": seconds })
    };
    json!({
        "id": id,
        "name": group.name(),
        "step": group.step.name,
        "operation": group.operation.name,
        "code": (group.operation.role != Role::Program).then_some(group.operation.code),
        "key": (group.nodes.len() == 1).then_some(group.nodes[0].key),
        "count": work.tasks,
        "draws": group.draws,
        "finished": group.complete,
        "run": ran.then_some(work.run),
        "started": ran.then(|| instant(work.started)),
        "ended": ran.then(|| instant(work.ended)),
        "cpu_seconds": work.cpu_seconds(),
        "peak_memory": work.peak_memory,
        "workers": Vec::from_iter(graph.lineage.workers_of(work)),
        "failed_attempts": Value::from_iter(group.setbacks.iter().copied().map(setback)),
        "uses": group.inputs,
        "reads": Vec::from_iter(group.raw.iter().map(|input| &input.path)),
    })
}
