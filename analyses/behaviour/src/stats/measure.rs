//! A measure: one number for each subject, from any table.

use std::borrow::Cow;
use std::fmt;

use cohortex_formats::expr::Expr;
use cohortex_task::{Cx, Input, Later, Result, ensure, invalid};
use cohortex_toolkit::Rows;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, de};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MeasureTable {
    /// Default: the step's.
    pub table: Option<Input>,
    /// Default: the step's.
    pub subject_column: Option<String>,
    /// An expression, averaged over the subject's rows that have a value.
    pub value: Expr,
    /// The rows to use, in place of the step's `where`.
    pub r#where: Option<Expr>,
    /// A column: the value is averaged for each of its levels.
    pub by: Option<String>,
    /// An expression over those levels' names, such as `face - house`; numbers go in backticks.
    pub contrast: Option<Expr>,
}

/// A measure's table, or just its `value`.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Measure {
    pub parts: MeasureTable,
    /// Whether it was written as just its `value`.
    #[serde(skip)]
    pub is_plain: bool,
}

impl Measure {
    pub fn plain(value: Expr) -> Self {
        let parts = MeasureTable { table: None, subject_column: None, value, r#where: None, by: None, contrast: None };
        Self { parts, is_plain: true }
    }
}

impl<'de> Deserialize<'de> for Measure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;

        impl<'de> de::Visitor<'de> for Forms {
            type Value = Measure;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an expression, or a measure such as `{ table = \"@step\", value = \"column\" }`")
            }

            fn visit_str<E: de::Error>(self, value: &str) -> Result<Measure, E> {
                // Words with spaces between them are no expression, but can be a column's name.
                let is_name =
                    value.chars().all(|c| c.is_alphanumeric() || " _.".contains(c)) && !value.trim().is_empty();
                match Expr::parse(value) {
                    Ok(value) => Ok(Measure::plain(value)),
                    Err(_) if is_name => Ok(Measure::plain(Expr::column(value))),
                    Err(error) => Err(E::custom(error)),
                }
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Measure, A::Error> {
                MeasureTable::deserialize(MapAccessDeserializer::new(table))
                    .map(|parts| Measure { parts, is_plain: false })
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

impl JsonSchema for Measure {
    fn schema_name() -> Cow<'static, str> {
        "Measure".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<String>(), generator.subschema_for::<MeasureTable>()] })
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let MeasureTable { value, r#where, contrast, .. } = &self.parts;
        write!(f, "{value}")?;
        contrast.iter().chain(r#where).try_for_each(|detail| write!(f, " ({detail})"))
    }
}

/// What a step's measures default to.
pub struct Defaults<'a> {
    pub table: Option<&'a Input>,
    pub subject_column: Option<&'a str>,
    pub condition: Option<&'a Expr>,
}

impl Defaults<'_> {
    /// `key` is the measure's parameter.
    pub fn check(&self, key: &str, measure: &Measure) -> Result<()> {
        let MeasureTable { table, by, contrast, .. } = &measure.parts;
        ensure!(
            table.is_some() || self.table.is_some(),
            invalid(key, format!("`{key}` needs a `table`, its own or the step's"))
        );
        let message = "`by` and `contrast` go together, as in `by = \"category\", contrast = \"face - house\"`";
        ensure!(by.is_some() == contrast.is_some(), invalid(key, message));
        let message = "the `contrast` names no level; a level that is a number goes in backticks: \"`2` - `1`\"";
        ensure!(contrast.as_ref().is_none_or(|contrast| contrast.names().next().is_some()), invalid(key, message));
        Ok(())
    }

    pub async fn resolve(&self, cx: &Cx, measure: &Measure) -> Result<Resolved> {
        let MeasureTable { table, subject_column, value, r#where, by, contrast } = &measure.parts;
        let input = table.as_ref().or(self.table).expect("checked");
        let rows = Rows::find(cx, input, subject_column.as_deref().or(self.subject_column)).await?;
        Ok(Resolved {
            // The step's `subject_column` may be meant for the step's table alone.
            rows: if table.is_some() && subject_column.is_none() { rows.map(Rows::with_optional_column) } else { rows },
            value: value.clone(),
            condition: r#where.as_ref().or(self.condition).cloned(),
            contrast: by.clone().zip(contrast.clone()),
            label: measure.to_string(),
        })
    }

    pub async fn resolve_optional(&self, cx: &Cx, measure: &Option<Measure>) -> Result<Option<Resolved>> {
        match measure {
            Some(measure) => self.resolve(cx, measure).await.map(Some),
            None => Ok(None),
        }
    }
}

/// A measure as a job's field.
#[derive(Serialize, Deserialize)]
pub struct Resolved {
    pub rows: Later<Rows>,
    pub value: Expr,
    pub condition: Option<Expr>,
    /// With the column whose levels it names.
    pub contrast: Option<(String, Expr)>,
    pub label: String,
}
