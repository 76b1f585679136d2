//! The parameter `by`.

use std::borrow::Cow;
use std::fmt;

use cohortex_formats::expr::Expr;
use cohortex_task::List;
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, de};

/// Columns, or a table of name = expression.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct By(pub IndexMap<String, Expr>);

impl By {
    fn of_columns(names: Vec<String>) -> Self {
        Self(names.into_iter().map(|name| (name.clone(), Expr::column(&name))).collect())
    }
}

impl<'de> Deserialize<'de> for By {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;

        impl<'de> de::Visitor<'de> for Forms {
            type Value = By;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list of columns, or `{ name = \"expression\" }`")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<By, E> {
                Ok(By::of_columns(vec![name.into()]))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, names: A) -> Result<By, A::Error> {
                Deserialize::deserialize(SeqAccessDeserializer::new(names)).map(By::of_columns)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, factors: A) -> Result<By, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(factors)).map(By)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

impl JsonSchema for By {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "By".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<List<String>>(), generator.subschema_for::<IndexMap<String, Expr>>()] })
    }
}
