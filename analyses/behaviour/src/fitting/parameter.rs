//! Models' parameters: as the study file sets them, and as the search sees them.

use std::borrow::Cow;
use std::f64::consts::TAU;
use std::fmt;

use cohortex_task::{Result, invalid};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A Gaussian prior on the parameter's scale. What is left out is the default prior's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prior {
    /// In natural units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median: Option<f64>,
    /// On the parameter's scale: plain, log or logit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sd: Option<f64>,
}

/// A number, `"free"`, or `{ median, sd }`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Fixed(f64),
    Free(Prior),
}

impl Serialize for Setting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fixed(value) => serializer.serialize_f64(*value),
            Self::Free(prior) if *prior == Prior::default() => serializer.serialize_str("free"),
            Self::Free(prior) => prior.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Forms;

        impl<'de> de::Visitor<'de> for Forms {
            type Value = Setting;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number, \"free\", or a prior such as `{ median = 0.3, sd = 1 }`")
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Setting, E> {
                Ok(Setting::Fixed(value))
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Setting, E> {
                Ok(Setting::Fixed(value as f64))
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Setting, E> {
                Ok(Setting::Fixed(value as f64))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Setting, E> {
                match text {
                    "free" => Ok(Setting::Free(Prior::default())),
                    "inf" => Ok(Setting::Fixed(f64::INFINITY)),
                    _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
                }
            }

            fn visit_map<A: de::MapAccess<'de>>(self, prior: A) -> Result<Setting, A::Error> {
                Prior::deserialize(MapAccessDeserializer::new(prior)).map(Setting::Free)
            }
        }
        deserializer.deserialize_any(Forms)
    }
}

impl JsonSchema for Setting {
    fn schema_name() -> Cow<'static, str> {
        "Setting".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "number" }, { "const": "free" }, generator.subschema_for::<Prior>()] })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Plain,
    Log,
    Logit,
}

impl Scale {
    fn of(self, natural: f64) -> f64 {
        match self {
            Self::Plain => natural,
            Self::Log => natural.ln(),
            Self::Logit => (natural / (1.0 - natural)).ln(),
        }
    }

    /// The natural value and its derivative.
    fn natural(self, scaled: f64) -> (f64, f64) {
        match self {
            Self::Plain => (scaled, 1.0),
            Self::Log => (scaled.exp(), scaled.exp()),
            Self::Logit => {
                let value = 1.0 / (1.0 + (-scaled).exp());
                (value, value * (1.0 - value))
            }
        }
    }

    fn range(self) -> &'static str {
        match self {
            Self::Plain => "a finite number",
            Self::Log => "a positive number",
            Self::Logit => "between 0 and 1",
        }
    }
}

/// A parameter's value, or its prior.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub scale: Scale,
    /// The value, if it is fixed.
    pub median: f64,
    pub sd: f64,
    pub is_free: bool,
    /// The ends of its scale at which it can also be fixed.
    ends: &'static [f64],
}

impl Parameter {
    pub const fn free(name: &'static str, scale: Scale, median: f64, sd: f64) -> Self {
        Self { name, scale, median, sd, is_free: true, ends: &[] }
    }

    pub const fn fixed(name: &'static str, scale: Scale, value: f64, sd: f64) -> Self {
        Self { is_free: false, ..Self::free(name, scale, value, sd) }
    }

    pub const fn or_fixed_at(self, ends: &'static [f64]) -> Self {
        Self { ends, ..self }
    }

    /// The default as a model's table changes it. `key` is that table's, for errors.
    pub fn set(self, setting: Option<Setting>, key: &str) -> Result<Self> {
        let (name, range) = (self.name, self.scale.range());
        let refuse = |message: String| Err(invalid(format!("{key}.{name}"), message));
        match setting {
            None => Ok(self),
            Some(Setting::Fixed(value)) if self.scale.of(value).is_finite() || self.ends.contains(&value) => {
                Ok(Self { median: value, is_free: false, ..self })
            }
            Some(Setting::Fixed(value)) => refuse(format!("`{name}` is {value}, but must be {range}")),
            Some(Setting::Free(prior)) => {
                let (median, sd) = (prior.median.unwrap_or(self.median), prior.sd.unwrap_or(self.sd));
                if !self.scale.of(median).is_finite() {
                    return refuse(format!("the median of `{name}` is {median}, but must be {range}"));
                }
                if !(sd > 0.0 && sd.is_finite()) {
                    return refuse(format!(
                        "the `sd` of `{name}` must be positive; to fix it, write `{name} = {median}`"
                    ));
                }
                Ok(Self { median, sd, is_free: true, ..self })
            }
        }
    }

    /// The prior's mean, on the parameter's scale.
    pub fn centre(&self) -> f64 {
        self.scale.of(self.median)
    }

    /// The prior's log density at its centre.
    pub fn log_peak(&self) -> f64 {
        -self.sd.ln() - 0.5 * TAU.ln()
    }
}

/// A model's parameters. The search moves the free ones in standard deviations from their priors' centres.
#[derive(Clone, Debug)]
pub struct Space(pub Vec<Parameter>);

impl Space {
    pub fn free(&self) -> impl Iterator<Item = &Parameter> {
        self.0.iter().filter(|parameter| parameter.is_free)
    }

    pub fn dimensions(&self) -> usize {
        self.free().count()
    }

    /// Each parameter's natural value at a place, and for a free one its axis and derivative along it.
    pub fn locate(&self, at: &[f64]) -> impl Iterator<Item = (f64, Option<(usize, f64)>)> {
        let mut axes = at.iter().enumerate();
        self.0.iter().map(move |parameter| {
            if !parameter.is_free {
                return (parameter.median, None);
            }
            let (axis, deviation) = axes.next().expect("a place has a coordinate for each free parameter");
            let (value, slope) = parameter.scale.natural(parameter.centre() + parameter.sd * deviation);
            (value, Some((axis, slope * parameter.sd)))
        })
    }

    pub fn values(&self, at: &[f64]) -> Vec<f64> {
        self.locate(at).map(|(value, _)| value).collect()
    }

    /// What turns a log density over places into one over the parameters' own scales.
    pub fn log_jacobian(&self) -> f64 {
        -self.free().map(|parameter| parameter.sd.ln()).sum::<f64>()
    }
}
