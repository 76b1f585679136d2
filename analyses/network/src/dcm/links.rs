//! A model as users type it.

use std::fmt;

use cohortex_task::{List, Result, invalid, suggestion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `V1 -> V5`, `V1 <-> V5` or `attention: V1 -> V5`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline)]
pub struct Arrow {
    pub by: Option<String>,
    pub source: String,
    pub target: String,
    pub both_ways: bool,
}

impl Arrow {
    /// One arrow, or two for `<->`.
    pub fn each_way(&self) -> impl Iterator<Item = Arrow> + use<> {
        let forth = Self { both_ways: false, ..self.clone() };
        let back = Self { source: self.target.clone(), target: self.source.clone(), ..forth.clone() };
        [forth, back].into_iter().take(1 + usize::from(self.both_ways))
    }
}

impl TryFrom<String> for Arrow {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (by, ends) = text.split_once(':').map_or((None, &*text), |(by, ends)| (Some(by.trim()), ends));
        let both_ways = ends.contains("<->");
        let ends: Vec<_> = ends.split(if both_ways { "<->" } else { "->" }).map(str::trim).collect();
        let is_name = |name: &str| !name.is_empty() && !name.contains("->");
        match ends[..] {
            [source, target] if is_name(source) && is_name(target) && by.is_none_or(is_name) => {
                Ok(Self { by: by.map(str::to_owned), source: source.into(), target: target.into(), both_ways })
            }
            _ => Err(format!("`{text}` is not one arrow; write `V1 -> V5`, `V1 <-> V5` or `attention: V1 -> V5`")),
        }
    }
}

impl From<Arrow> for String {
    fn from(arrow: Arrow) -> Self {
        arrow.to_string()
    }
}

impl fmt::Display for Arrow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(by) = &self.by {
            write!(f, "{by}: ")?;
        }
        write!(f, "{} {} {}", self.source, if self.both_ways { "<->" } else { "->" }, self.target)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Links {
    pub connections: Vec<Arrow>,
    pub modulation: Vec<Arrow>,
    pub driving: Vec<Arrow>,
    pub gating: Vec<Arrow>,
}

impl Links {
    pub fn new([connections, modulation, driving, gating]: [&List<Arrow>; 4]) -> Self {
        Self {
            connections: connections.to_vec(),
            modulation: modulation.to_vec(),
            driving: driving.to_vec(),
            gating: gating.to_vec(),
        }
    }

    /// Each arrow, after the key of its list.
    pub fn arrows(&self) -> impl Iterator<Item = (&'static str, &Arrow)> {
        let lists = [&self.connections, &self.modulation, &self.driving, &self.gating];
        let keyed = ["connections", "modulation", "driving", "gating"].into_iter().zip(lists);
        keyed.flat_map(|(key, list)| list.iter().map(move |arrow| (key, arrow)))
    }

    pub fn with(mut self, more: Links) -> Self {
        self.connections.extend(more.connections);
        self.modulation.extend(more.modulation);
        self.driving.extend(more.driving);
        self.gating.extend(more.gating);
        self
    }

    /// Refuses arrows of the wrong form and unknown names. `regions` is empty until the data have been read.
    pub fn check(&self, table: &str, inputs: &[String], regions: &[String]) -> Result<()> {
        for (key, arrow) in self.arrows() {
            let refuse = |message: String| invalid(format!("{table}{key}"), message);
            let (by, source) = (arrow.by.as_ref(), Some(&arrow.source));
            let (form, input, other_regions) = match key {
                "connections" => (by.is_some().then_some("region -> region"), None, [source, None]),
                "modulation" => (by.is_none().then_some("input: region -> region"), by, [source, None]),
                "driving" => ((by.is_some() || arrow.both_ways).then_some("input -> region"), source, [None, None]),
                _ => (by.is_none().then_some("region: region -> region"), None, [by, source]),
            };
            if let Some(form) = form {
                return Err(refuse(format!("`{arrow}` does not fit `{key}`, which takes `{form}`")));
            }
            let named_regions = other_regions.into_iter().flatten().chain([&arrow.target]);
            let named_regions = named_regions.filter(|_| !regions.is_empty()).map(|name| (name, "region", regions));
            for (name, kind, known) in input.map(|name| (name, "input", inputs)).into_iter().chain(named_regions) {
                position(arrow, name, kind, known).map_err(refuse)?;
            }
        }
        Ok(())
    }
}

/// Where a name of `arrow` stands among the `known` regions or inputs.
pub fn position(arrow: &Arrow, name: &str, kind: &str, known: &[String]) -> Result<usize, String> {
    known.iter().position(|own| own == name).ok_or_else(|| {
        format!("`{arrow}` names `{name}`, which is no {kind}{}", suggestion(name, known.iter().map(String::as_str)))
    })
}
