//! `cohortex schema`: one JSON Schema for a whole study file, joined from those of its parts.

use std::io::{self, Write};

use anyhow::Result;
use cohortex_study::{Common, Settings};
use cohortex_task::Catalogue;
use schemars::{Schema, schema_for};
use serde_json::{Map, Value, json};

/// Print the JSON Schema of study files, for editors
///
/// Save it as study.schema.json, and start the study file with the line `#:schema ./study.schema.json`.
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, catalogue: &Catalogue) -> Result<()> {
    Ok(writeln!(io::stdout(), "{:#}", study_schema(catalogue))?)
}

fn study_schema(catalogue: &Catalogue) -> Value {
    let mut definitions = Map::new();
    let settings = adopt("study", schema_for!(Settings), &mut definitions);
    let common = adopt("common", schema_for!(Common), &mut definitions);
    let mut choices = Vec::new();
    for step in catalogue.steps.values() {
        let mut schema = adopt(step.name, (step.schema)(), &mut definitions);
        for (key, property) in common["properties"].as_object().into_iter().flatten() {
            schema["properties"][key] = property.clone();
        }
        schema["properties"]["use"] = json!({ "const": step.name, "description": schema["description"] });
        let own = std::mem::replace(&mut schema["required"], json!(["use"]));
        if own.is_array() {
            schema["anyOf"] = json!([{ "required": own }, { "required": ["like"] }]);
        }
        choices.push(schema);
    }
    choices.push(json!({ "type": "object", "required": ["like"], "not": { "required": ["use"] } }));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Cohortex study",
        "type": "object",
        "properties": {
            "study": settings,
            "step": { "type": "object", "minProperties": 1, "additionalProperties": { "anyOf": choices } },
        },
        "required": ["step"],
        "additionalProperties": false,
        "$defs": definitions,
    })
}

/// Moves a part's definitions to the shared list under its own name, since two parts may both define a `Model`.
fn adopt(part: &str, schema: Schema, definitions: &mut Map<String, Value>) -> Value {
    fn adapt(part: &str, node: &mut Value) {
        if let Some(name) = node.get("$ref").and_then(Value::as_str).and_then(|target| target.strip_prefix("#/$defs/"))
        {
            node["$ref"] = format!("#/$defs/{part}.{name}").into();
        }
        match node {
            Value::Object(fields) => {
                // The engine refuses unknown keys, and TOML has no null.
                if fields.contains_key("properties") && fields.contains_key("type") {
                    fields.entry("additionalProperties").or_insert(false.into());
                }
                fields.retain(|key, value| key != "default" || !value.is_null());
                fields.values_mut().for_each(|value| adapt(part, value));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| adapt(part, item)),
            _ => {}
        }
    }
    let mut schema = schema.to_value();
    adapt(part, &mut schema);
    let fields = schema.as_object_mut().expect("a struct's schema is an object");
    fields.shift_remove("$schema");
    if let Some(Value::Object(own)) = fields.shift_remove("$defs") {
        definitions.extend(own.into_iter().map(|(name, definition)| (format!("{part}.{name}"), definition)));
    }
    schema
}
