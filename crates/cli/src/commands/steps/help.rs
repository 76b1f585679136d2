//! Reads a step's JSON Schema as a flat list of parameters, in the words of a study file.

use cohortex_task::StepKind;
use serde_json::Value;

/// Ends the description of a type that contains itself.
const MAX_DEPTH: usize = 6;

pub struct Help {
    pub name: &'static str,
    pub paragraphs: Vec<String>,
    pub parameters: Vec<Parameter>,
}

pub struct Parameter {
    /// With the tables above it, such as `model.NAME.fade`.
    pub name: String,
    pub kind: String,
    pub required: bool,
    /// In TOML.
    pub default: Option<String>,
    pub meaning: String,
}

impl Help {
    pub fn of(step: &StepKind) -> Self {
        Self::from_schema(step.name, (step.schema)().as_value())
    }

    fn from_schema(name: &'static str, root: &Value) -> Self {
        let mut parameters = Vec::new();
        Schema(root).collect("", root, 0, &mut parameters);
        let paragraphs = root["description"].as_str().unwrap_or_default().split("\n\n").map(str::to_owned).collect();
        Self { name, paragraphs, parameters }
    }

    pub fn summary(&self) -> String {
        one_line(&self.paragraphs[0])
    }
}

/// False for lists, tables and examples, whose line breaks matter.
pub fn is_prose(paragraph: &str) -> bool {
    !paragraph.lines().any(|line| ["```", "- ", "* ", "|", "    ", "["].iter().any(|start| line.starts_with(start)))
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The root, against which references resolve.
#[derive(Clone, Copy)]
struct Schema<'a>(&'a Value);

impl<'a> Schema<'a> {
    /// The shapes that a value may take, with references followed and unions opened.
    fn shapes(self, node: &'a Value) -> Vec<&'a Value> {
        if let Some(target) = node["$ref"].as_str().and_then(|to| self.0.pointer(to.trim_start_matches('#'))) {
            return self.shapes(target);
        }
        let choices: Vec<_> = items(&node["anyOf"]).iter().chain(items(&node["oneOf"])).collect();
        if choices.is_empty() || node["properties"].is_object() {
            return vec![node];
        }
        choices.into_iter().flat_map(|choice| self.shapes(choice)).collect()
    }

    fn collect(self, prefix: &str, node: &'a Value, depth: usize, found: &mut Vec<Parameter>) {
        if depth > MAX_DEPTH {
            return;
        }
        for shape in self.shapes(node) {
            for (key, field) in shape["properties"].as_object().into_iter().flatten() {
                let name = format!("{prefix}{key}");
                if found.iter().any(|parameter| parameter.name == name) {
                    continue;
                }
                found.push(Parameter {
                    name: name.clone(),
                    kind: self.kind(field, 0),
                    required: items(&shape["required"]).iter().any(|required| required == key),
                    default: as_toml(&field["default"]).filter(|text| !["[]", "{}", "\"\""].contains(&text.as_str())),
                    meaning: self.meaning(field),
                });
                self.collect(&format!("{name}."), field, depth + 1, found);
            }
            if shape["additionalProperties"].is_object() {
                self.collect(&format!("{prefix}NAME."), &shape["additionalProperties"], depth + 1, found);
            }
            if shape["items"].is_object() {
                self.collect(prefix, &shape["items"], depth + 1, found);
            }
        }
    }

    /// The field's own words, then those of each named choice.
    fn meaning(self, field: &'a Value) -> String {
        let mut text = field["description"].as_str().unwrap_or_default().to_owned();
        for shape in self.shapes(field) {
            if let (Some(choice), Some(words)) = (shape["const"].as_str(), shape["description"].as_str()) {
                text += &format!(" `{choice}`: {words}");
            }
        }
        one_line(&text)
    }

    fn kind(self, node: &'a Value, depth: usize) -> String {
        let mut kinds: Vec<String> = Vec::new();
        for kind in self.shapes(node).into_iter().flat_map(|shape| self.kinds_of_shape(shape, depth)) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
        let (lists, single): (Vec<_>, Vec<_>) =
            kinds.iter().map(String::as_str).partition(|kind| kind.starts_with("list of "));
        match (&lists[..], single.join(" or ")) {
            ([], single) if single.is_empty() => "any value".into(),
            ([list], single) if list.ends_with(&format!("of {single}")) => format!("{single}, or a list"),
            _ => [single, lists].concat().join(" or "),
        }
    }

    fn kinds_of_shape(self, shape: &'a Value, depth: usize) -> Vec<String> {
        let choices: Vec<_> = items(&shape["enum"]).iter().chain([&shape["const"]]).filter_map(as_toml).collect();
        if !choices.is_empty() || depth > MAX_DEPTH {
            return choices;
        }
        let own_kinds = [("/$defs/Input", "input"), ("/$defs/Expression", "expression")];
        let is_shape = |path| self.0.pointer(path).is_some_and(|known| std::ptr::eq(known, shape));
        if let Some((_, kind)) = own_kinds.into_iter().find(|(path, _)| is_shape(path)) {
            return vec![kind.into()];
        }
        let types = items(&shape["type"]).iter().chain([&shape["type"]]).filter_map(Value::as_str);
        let name = |json_type| match json_type {
            "string" => "text".into(),
            "array" => self.list_kind(shape, depth),
            "object" if shape["additionalProperties"].is_object() && shape["properties"].is_null() => {
                format!("{{ NAME = {} }}", self.kind(&shape["additionalProperties"], depth + 1))
            }
            "object" => "table".into(),
            other => other.to_owned(),
        };
        types.filter(|json_type| *json_type != "null").map(name).collect()
    }

    fn list_kind(self, shape: &'a Value, depth: usize) -> String {
        let item = self.kind(&shape["items"], depth + 1);
        let fixed: Vec<_> = match shape["maxItems"].as_u64().filter(|&most| most <= 4 && shape["minItems"] == most) {
            _ if shape["prefixItems"].is_array() => {
                items(&shape["prefixItems"]).iter().map(|item| self.kind(item, depth + 1)).collect()
            }
            Some(length) => vec![item; length as usize],
            None => return format!("list of {item}"),
        };
        format!("[{}]", fixed.join(", "))
    }
}

/// Nothing for null, which TOML lacks.
fn as_toml(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Array(values) => format!("[{}]", values.iter().filter_map(as_toml).collect::<Vec<_>>().join(", ")),
        Value::Object(table) => {
            let pairs: Vec<_> =
                table.iter().filter_map(|(k, value)| Some(format!("{k} = {}", as_toml(value)?))).collect();
            if pairs.is_empty() { "{}".into() } else { format!("{{ {} }}", pairs.join(", ")) }
        }
        scalar => scalar.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_reads_as_a_study_file_is_written() {
        let input = json!({ "$ref": "#/$defs/Input" });
        let schema = json!({
            "description": "Fits\nmodels.\n\nMore.",
            "required": ["events"],
            "properties": {
                "events": { "anyOf": [{ "type": "array", "items": input }, input] },
                "window": { "type": ["array", "null"], "items": { "type": "number" }, "minItems": 2, "maxItems": 2 },
                "tail": { "$ref": "#/$defs/Tail", "description": "Which side.", "default": "both" },
                "model": { "type": "object", "additionalProperties": { "$ref": "#/$defs/Model" }, "default": {} },
            },
            "$defs": {
                "Input": { "type": "string" },
                "Tail": { "oneOf": [{ "const": "both", "description": "Either." }, { "enum": ["low"] }] },
                "Model": { "type": "object", "properties": { "fade": { "type": "number", "default": 0.5 } } },
            },
        });
        let help = Help::from_schema("fit", &schema);
        let rows: Vec<_> =
            help.parameters.iter().map(|p| (&*p.name, &*p.kind, p.required, p.default.as_deref())).collect();
        let expected = [
            ("events", "input, or a list", true, None),
            ("window", "[number, number]", false, None),
            ("tail", r#""both" or "low""#, false, Some(r#""both""#)),
            ("model", "{ NAME = table }", false, None),
            ("model.NAME.fade", "number", false, Some("0.5")),
        ];
        assert_eq!(rows, expected);
        assert_eq!(help.summary(), "Fits models.");
        assert_eq!(help.parameters[2].meaning, "Which side. `both`: Either.");
    }
}
