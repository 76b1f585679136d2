//! Unknown keys, found by walking a table beside its JSON Schema.

use cohortex_task::suggestion;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use crate::{StudyError, StudyText};

/// Reads a table, and refuses a key that `T` lacks with the nearest that it has. `owner` names the table.
pub fn read<T: DeserializeOwned + JsonSchema>(
    text: &StudyText,
    table: &Spanned<DeValue>,
    owner: &str,
) -> Result<T, StudyError> {
    check(text, table.get_ref(), schemars::schema_for!(T).as_value(), &[], owner)?;
    T::deserialize(ValueDeserializer::from(table.clone())).map_err(|error| text.toml_error(&error, Some(table.span())))
}

/// `also` are further names to suggest at the top level.
pub(crate) fn check(
    text: &StudyText,
    value: &DeValue,
    root: &Value,
    also: &[&str],
    owner: &str,
) -> Result<(), StudyError> {
    Walk { text, root, owner }.check(value, vec![root], also)
}

struct Walk<'a> {
    text: &'a StudyText,
    root: &'a Value,
    owner: &'a str,
}

impl<'a> Walk<'a> {
    /// The schemas and all that they refer to or choose between.
    fn alternatives(&self, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut next = 0;
        while let Some(&schema) = schemas.get(next) {
            let referred = schema["$ref"].as_str().and_then(|path| self.root.pointer(path.trim_start_matches('#')));
            let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
            for found in choices.chain(referred) {
                if !schemas.iter().any(|&known| std::ptr::eq(known, found)) {
                    schemas.push(found);
                }
            }
            next += 1;
        }
        schemas
    }

    fn check(&self, value: &DeValue, schemas: Vec<&'a Value>, also: &[&str]) -> Result<(), StudyError> {
        let schemas = self.alternatives(schemas);
        let under = |key| schemas.iter().filter_map(move |schema| schema.get(key)).filter(|found| **found != false);
        match value {
            DeValue::Array(items) => {
                items.iter().try_for_each(|item| self.check(item.get_ref(), under("items").collect(), &[]))
            }
            DeValue::Table(table) => table.iter().try_for_each(|(key, value)| {
                let name: &str = key.get_ref();
                let named = under("properties").filter_map(|properties| properties.get(name));
                let patterned = under("patternProperties").filter_map(Value::as_object).flat_map(|all| all.values());
                let fitting: Vec<_> = named.chain(patterned).chain(under("additionalProperties")).collect();
                if fitting.is_empty() && under("properties").next().is_some() {
                    let known = under("properties").filter_map(Value::as_object).flat_map(|all| all.keys());
                    let hint = suggestion(name, known.map(String::as_str).chain(also.iter().copied()));
                    return Err(self
                        .text
                        .error(Some(key.span()), format!("unknown key `{name}` in {}{hint}", self.owner)));
                }
                self.check(value.get_ref(), fitting, &[])
            }),
            _ => Ok(()),
        }
    }
}
