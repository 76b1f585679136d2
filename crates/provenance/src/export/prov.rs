//! W3C PROV-JSON. A task is an activity, its step is the plan, and a worker is the agent.

use serde_json::{Value, json};

use super::Export;
use crate::text::instant;

struct Document(Value);

impl Document {
    fn relate(&mut self, relation: &str, ends: Value) {
        let number = self.0[relation].as_object().map_or(0, |known| known.len());
        self.0[relation][format!("_:{relation}{number}")] = ends;
    }
}

fn qualified(name: &str) -> Value {
    json!({ "$": name, "type": "xsd:QName" })
}

pub fn prov(export: &Export) -> Value {
    let (graph, lineage) = (&export.graph, export.graph.lineage);
    let run = format!("urn:cohortex:{:.32}:", lineage.identity());
    let mut document = Document(json!({ "prefix": { "cohortex": "urn:cohortex:term:", "run": run } }));
    for step in graph.steps() {
        let index = lineage.steps.element_offset(step).expect("it is one of them");
        document.0["entity"][format!("run:step{index}")] = json!({
            "prov:type": qualified("prov:Plan"),
            "prov:label": step.name,
            "cohortex:use": step.analysis,
            "cohortex:parameters": step.parameters,
            "cohortex:seed": lineage.seed.to_string(),
        });
    }
    for (index, group) in graph.groups.iter().enumerate() {
        let (id, plan) = (format!("run:task{index}"), format!("run:step{}", group.nodes[0].step));
        let mut activity = json!({
            "prov:label": group.name(),
            "cohortex:operation": group.operation.name,
            "cohortex:code": group.operation.code,
            "cohortex:finished": group.complete,
            "cohortex:failedAttempts": group.setbacks.len(),
        });
        if group.work.tasks > 0 {
            activity["prov:startTime"] = instant(group.work.started).into();
            activity["prov:endTime"] = instant(group.work.ended).into();
        }
        document.0["activity"][&id] = activity;
        for &input in &group.inputs {
            document
                .relate("wasInformedBy", json!({ "prov:informed": id, "prov:informant": format!("run:task{input}") }));
        }
        for (number, worker) in group.work.workers.iter().filter_map(|number| lineage.workers.get_key_value(number)) {
            let agent = format!("run:worker{number:x}");
            document.0["agent"][&agent] = json!({
                "prov:type": qualified("prov:SoftwareAgent"),
                "prov:label": format!("Cohortex {}", worker.version),
                "prov:location": worker.host,
                "cohortex:processor": worker.processor,
                "cohortex:slurmJob": worker.slurm_job,
            });
            document
                .relate("wasAssociatedWith", json!({ "prov:activity": id, "prov:agent": agent, "prov:plan": plan }));
        }
    }
    for (kind, relation, things) in [("input", "used", export.inputs()), ("result", "wasGeneratedBy", export.results())]
    {
        for (index, thing) in things.into_iter().enumerate() {
            let id = format!("run:{kind}{index}");
            let mut entity = json!({ "prov:label": thing.name, "prov:location": thing.id });
            match thing.content {
                Some((size, digest)) => {
                    (entity["cohortex:size"], entity["cohortex:blake3"]) = (size.into(), digest.into())
                }
                None => entity["prov:type"] = qualified("prov:Collection"),
            }
            document.0["entity"][&id] = entity;
            for group in thing.groups {
                document.relate(relation, json!({ "prov:activity": format!("run:task{group}"), "prov:entity": id }));
            }
        }
    }
    document.0
}
