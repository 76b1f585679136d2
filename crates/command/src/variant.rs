//! The models and grid points of a step.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::parameters::Command;

/// Text, a number or a truth value, as an argument spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub struct Value(pub String);

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar;
        impl de::Visitor<'_> for Scalar {
            type Value = String;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text, a number, true or false")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
                if text.contains('\0') {
                    return Err(E::custom("a program cannot be given the character NUL"));
                }
                Ok(text.to_owned())
            }

            fn visit_bool<E>(self, value: bool) -> Result<String, E> {
                Ok(value.to_string())
            }

            fn visit_i64<E>(self, value: i64) -> Result<String, E> {
                Ok(value.to_string())
            }

            fn visit_u64<E>(self, value: u64) -> Result<String, E> {
                Ok(value.to_string())
            }

            fn visit_f64<E>(self, value: f64) -> Result<String, E> {
                Ok(shortest(value))
            }
        }
        deserializer.deserialize_any(Scalar).map(Self)
    }
}

impl JsonSchema for Value {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

fn shortest(number: f64) -> String {
    if number == 0.0 || (1e-4..1e16).contains(&number.abs()) { number.to_string() } else { format!("{number:e}") }
}

/// One model at one grid point.
#[derive(Clone, Default)]
pub struct Variant {
    /// `model`, then the grid's keys in alphabetical order, as column and value.
    pub labels: Rc<[(String, String)]>,
    /// The labels and the model's keys.
    pub values: BTreeMap<String, String>,
}

impl Variant {
    /// By model name, then by grid values as listed. A step with neither has one variant, without labels.
    pub fn all(step: &Command) -> Vec<Variant> {
        let mut variants = vec![Variant::default()];
        if !step.model.is_empty() {
            let with_keys = |(name, keys): (&String, &BTreeMap<String, Value>)| {
                let values = keys.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect();
                Variant { values, ..Variant::default() }.with("model", name)
            };
            variants = step.model.iter().map(with_keys).collect();
        }
        for (key, values) in &step.grid {
            variants = variants.iter().flat_map(|base| values.iter().map(|value| base.with(key, &value.0))).collect();
        }
        variants
    }

    fn with(&self, key: &str, value: &str) -> Variant {
        let label = (key.to_owned(), value.to_owned());
        let mut values = self.values.clone();
        values.extend([label.clone()]);
        Variant { labels: self.labels.iter().cloned().chain([label]).collect(), values }
    }
}

/// What goes before a result's name, such as `mean_cap-0.5_`.
pub fn prefix(labels: &[(String, String)]) -> String {
    let part = |(key, value): &(String, String)| match key.as_str() {
        "model" => format!("{value}_"),
        _ => format!("{key}-{value}_"),
    };
    labels.iter().map(part).collect::<String>().replace('/', "%2F")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_in_their_shortest_form() {
        assert_eq!(
            [3.0, 0.5, -0.001, 1e-7, 1e6, 2.5e20].map(shortest),
            ["3", "0.5", "-0.001", "1e-7", "1000000", "2.5e20"]
        );
    }

    #[test]
    fn a_value_cannot_lead_out_of_the_results_folder() {
        let labels = [("model", "mean"), ("atlas", "../a")].map(|(key, value)| (key.to_owned(), value.to_owned()));
        assert_eq!(prefix(&labels), "mean_atlas-..%2Fa_");
    }
}
