//! The one language of row expressions and contrasts.

mod contrast;
mod parse;
mod rows;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use rows::rows_where;

/// A parsed expression. As a step's parameter it takes text or a number, and refuses a syntax error when the
/// study is read. It displays, and is keyed, as written.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    text: Arc<str>,
    /// In postfix order, so that nothing recurses over a long sum.
    program: Arc<[Operation]>,
}

#[derive(Clone, Debug, PartialEq)]
enum Operation {
    Number(f64),
    Text(String),
    Name(String),
    Unary(Unary),
    Binary(Binary),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unary {
    Negate,
    Not,
    Abs,
    Log,
    Missing,
}

impl Unary {
    fn apply(self, value: f64) -> f64 {
        match self {
            Self::Missing => value.is_nan().into(),
            _ if value.is_nan() => value,
            Self::Negate => -value,
            Self::Not => (value == 0.0).into(),
            Self::Abs => value.abs(),
            Self::Log => libm::log(value),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Binary {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Binary {
    fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Or => (a != 0.0 || b != 0.0).into(),
            Self::And => (a != 0.0 && b != 0.0).into(),
            Self::Equal => (a == b).into(),
            Self::Unequal => (a != b).into(),
            Self::Less => (a < b).into(),
            Self::AtMost => (a <= b).into(),
            Self::Greater => (a > b).into(),
            Self::AtLeast => (a >= b).into(),
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
        }
    }
}

impl Expr {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        Ok(Self { program: parse::parse(text)?.into(), text: text.into() })
    }

    /// The column of that name, whatever signs the name holds.
    pub fn column(name: &str) -> Self {
        let bare = Self::parse(name).ok().filter(|bare| bare.as_name() == Some(name));
        bare.unwrap_or_else(|| Self {
            text: format!("`{name}`").into(),
            program: [Operation::Name(name.into())].into(),
        })
    }

    pub fn constant(value: f64) -> Self {
        Self { text: value.to_string().into(), program: [Operation::Number(value)].into() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The name, if the expression is nothing else.
    pub fn as_name(&self) -> Option<&str> {
        if let [Operation::Name(name)] = &*self.program { Some(name) } else { None }
    }

    /// The names that it uses, in order and with repeats; none for a constant.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.program.iter().filter_map(|step| if let Operation::Name(name) = step { Some(&**name) } else { None })
    }
}

impl FromStr for Expr {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Serialize for Expr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;

        impl de::Visitor<'_> for TextOrNumber {
            type Value = Expr;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an expression in quotes, or a number")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Expr, E> {
                Expr::parse(text).map_err(E::custom)
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Expr, E> {
                let finite = value.is_finite().then(|| Expr::constant(value));
                finite.ok_or_else(|| E::invalid_value(de::Unexpected::Float(value), &"a finite number"))
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Expr, E> {
                self.visit_f64(value as f64)
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Expr, E> {
                self.visit_f64(value as f64)
            }
        }
        deserializer.deserialize_any(TextOrNumber)
    }
}

impl JsonSchema for Expr {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"] })
    }
}
