//! RO-Crate 1.1, in the profile Workflow Run Crate 0.5.

use serde_json::{Value, json};

use super::{Export, RO_CRATE, Thing};
use crate::text::{flatten_parameters, instant, some_of};
use crate::{Fold, Group, Lineage, Work};

const STUDY: &str = "study.toml";
const PROFILES: [(&str, &str, &str); 3] = [
    ("https://w3id.org/ro/wfrun/process/0.5", "Process Run Crate", "0.5"),
    ("https://w3id.org/ro/wfrun/workflow/0.5", "Workflow Run Crate", "0.5"),
    ("https://w3id.org/workflowhub/workflow-ro-crate/1.0", "Workflow RO-Crate", "1.0"),
];

fn link(id: impl Into<String>) -> Value {
    json!({ "@id": id.into() })
}

fn links<'a>(things: impl IntoIterator<Item = &'a Thing>) -> Vec<Value> {
    things.into_iter().map(|thing| link(&thing.id)).collect()
}

/// JSON-LD, with an entity on each line.
pub fn ro_crate(export: &Export) -> String {
    let (graph, lineage) = (&export.graph, export.graph.lineage);
    let (inputs, results, work) = (export.inputs(), export.results(), lineage.work());
    let detail = match export.fold {
        Fold::Nothing => "Each task or series of blocks is an action.",
        Fold::Operations => {
            "Like tasks are one action, and many files one folder; `cohortex export --format crate --all` lists each."
        }
    };
    let whole_run = [
        json!({ "@id": RO_CRATE, "@type": "CreativeWork", "about": link("./"), "conformsTo": [link("https://w3id.org/ro/crate/1.1"), link(PROFILES[2].0)] }),
        json!({
            "@id": "./",
            "@type": "Dataset",
            "name": lineage.study,
            "description": format!("The results of the study {}. {detail}", lineage.study),
            "datePublished": instant(work.ended),
            "license": "Not stated; ask the study's authors.",
            "conformsTo": PROFILES.map(|profile| link(profile.0)),
            "mainEntity": link(STUDY),
            "hasPart": links(results.iter().chain(&inputs)).into_iter().chain([link(Lineage::FILE)]).collect::<Value>(),
            "mentions": link("#run"),
        }),
        json!({ "@id": Lineage::FILE, "@type": "File", "name": "The whole lineage, which `cohortex why` reads" }),
        json!({ "@id": "#cohortex", "@type": ["ComputerLanguage", "SoftwareApplication"], "name": "Cohortex", "version": lineage.version }),
        json!({ "@id": "#seed", "@type": "PropertyValue", "name": "seed", "value": lineage.seed.to_string() }),
        action(
            "#run",
            &lineage.study,
            STUDY,
            &work,
            graph.groups.iter().all(|group| group.complete),
            [
                links(&inputs).into_iter().chain([link("#seed")]).collect(),
                links(results.iter().filter(|thing| !thing.groups.is_empty())),
            ],
        ),
    ];
    let mut entities = Vec::from(whole_run);
    entities
        .extend(PROFILES.map(
            |(id, name, version)| json!({ "@id": id, "@type": "CreativeWork", "name": name, "version": version }),
        ));
    entities.extend(results.iter().chain(&inputs).map(data_entity));

    for (index, step) in lineage.steps.iter().enumerate() {
        let rows = flatten_parameters(&step.parameters);
        let id = |row: usize| format!("#step{index}-{row}");
        let (name, rows_linked) =
            (format!("{} ({})", step.name, step.analysis), Value::from_iter((0..rows.len()).map(id).map(link)));
        entities.push(json!({ "@id": format!("#step{index}"), "@type": "PropertyValue", "name": name, "value": step.analysis, "valueReference": rows_linked }));
        let parameter =
            |(row, (key, value))| json!({ "@id": id(row), "@type": "PropertyValue", "name": key, "value": value });
        entities.extend(rows.into_iter().enumerate().map(parameter));
    }
    let mut used_operations = vec![false; lineage.operations.len()];
    graph.groups.iter().for_each(|group| used_operations[group.nodes[0].op as usize] = true);
    for (operation, _) in lineage.operations.iter().zip(used_operations).filter(|(_, used)| *used) {
        let (name, code) = (&operation.name, operation.code);
        entities.push(json!({ "@id": format!("#{name}"), "@type": "SoftwareApplication", "name": name, "softwareVersion": lineage.version, "blake3": code }));
    }

    let mut ends = vec![[Vec::new(), Vec::new()]; graph.groups.len()];
    for (end, things) in [&inputs, &results].into_iter().enumerate() {
        things.iter().for_each(|thing| thing.groups.iter().for_each(|&group| ends[group][end].push(link(&thing.id))));
    }
    for (index, (group, ends)) in graph.groups.iter().zip(ends).enumerate() {
        entities.extend(task(lineage, index, group, ends));
    }
    let context = json!(["https://w3id.org/ro/crate/1.1/context", { "blake3": "urn:cohortex:term:blake3" }]);
    let lines: Vec<_> = entities.iter().map(|entity| serde_json::to_string(entity).expect("it is JSON")).collect();
    format!("{{\"@context\": {context}, \"@graph\": [\n{}\n]}}\n", lines.join(",\n"))
}

fn data_entity(thing: &Thing) -> Value {
    let mut entity =
        json!({ "@id": thing.id, "@type": if thing.is_folder { "Dataset" } else { "File" }, "name": thing.name });
    if let Some((size, digest)) = &thing.content {
        (entity["contentSize"], entity["blake3"]) = (size.to_string().into(), digest.as_str().into());
    }
    if thing.id == STUDY {
        entity["@type"] = json!(["File", "SoftwareSourceCode", "ComputationalWorkflow"]);
        entity["programmingLanguage"] = link("#cohortex");
    }
    entity
}

fn action(
    id: &str,
    name: &str,
    instrument: &str,
    work: &Work,
    complete: bool,
    [object, result]: [Vec<Value>; 2],
) -> Value {
    let status = if complete { "CompletedActionStatus" } else { "FailedActionStatus" };
    let mut action = json!({
        "@id": id,
        "@type": "CreateAction",
        "name": name,
        "instrument": link(instrument),
        "object": object,
        "result": result,
        "actionStatus": format!("http://schema.org/{status}"),
    });
    if work.tasks > 0 {
        (action["startTime"], action["endTime"]) = (instant(work.started).into(), instant(work.ended).into());
    }
    action
}

/// The action, and the value that it hands to later ones.
fn task(lineage: &Lineage, index: usize, group: &Group, [mut object, mut result]: [Vec<Value>; 2]) -> [Value; 2] {
    let output = |index: usize| format!("#output{index}");
    object.extend(
        group.inputs.iter().map(|&input| link(output(input))).chain([link(format!("#step{}", group.nodes[0].step))]),
    );
    result.push(link(output(index)));
    let (name, instrument) = (group.name(), format!("#{}", group.operation.name));
    let mut action =
        action(&format!("#task{index}"), &name, &instrument, &group.work, group.complete, [object, result]);
    if group.work.tasks > 0 {
        let place = |worker: &crate::Worker| match worker.slurm_job.as_str() {
            "" => format!("{} ({})", worker.host, worker.processor),
            job => format!("{} ({}, Slurm job {job})", worker.host, worker.processor),
        };
        let places: Vec<_> = lineage.workers_of(&group.work).map(place).collect();
        action["location"] = some_of(places.iter().map(String::as_str)).into();
    }
    if let Some(last) = group.setbacks.last().filter(|_| !group.complete) {
        action["error"] = last.message.as_str().into();
    }
    let mut value = json!({ "@id": output(index), "@type": "PropertyValue", "name": format!("The output of {name}") });
    if let [crate::Node { result: Some(digest), .. }] = group.nodes[..] {
        value["blake3"] = json!(digest);
    }
    [action, value]
}
