//! A model's parameters and their priors.

use cohortex_task::{Error, Result};
use serde::{Deserialize, Serialize};

use super::links::{Arrow, Links, position};

/// Regions and inputs go by their index. Results list parameters in the order that this type sorts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Parameter {
    Connection { target: usize, source: usize },
    Modulation { input: usize, target: usize, source: usize },
    Drive { target: usize, input: usize },
    Gate { region: usize, target: usize, source: usize },
    Transit(usize),
    Decay,
    Epsilon,
}

impl Parameter {
    pub fn matrix(self) -> &'static str {
        match self {
            Self::Connection { .. } => "A",
            Self::Modulation { .. } => "B",
            Self::Drive { .. } => "C",
            Self::Gate { .. } => "D",
            _ => "H",
        }
    }

    pub fn prior_mean(self) -> f64 {
        match self {
            Self::Connection { target, source } if target != source => 1.0 / 128.0,
            _ => 0.0,
        }
    }

    pub fn prior_precision(self) -> f64 {
        match self.matrix() {
            "A" => 64.0,
            "H" => 256.0,
            _ => 1.0,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub regions: Vec<String>,
    pub inputs: Vec<String>,
    pub parameters: Vec<Parameter>,
}

impl Model {
    /// Adds what every model has: self-connections and haemodynamics.
    pub fn new(regions: &[String], inputs: &[String], mut parameters: Vec<Parameter>) -> Self {
        for region in 0..regions.len() {
            parameters.extend([Parameter::Connection { target: region, source: region }, Parameter::Transit(region)]);
        }
        parameters.extend([Parameter::Decay, Parameter::Epsilon]);
        parameters.sort_unstable();
        parameters.dedup();
        Self { regions: regions.to_vec(), inputs: inputs.to_vec(), parameters }
    }

    pub fn of_links(regions: &[String], inputs: &[String], links: &Links) -> Result<Self> {
        let mut parameters = Vec::new();
        for (key, typed) in links.arrows() {
            let region = |name: &str| position(typed, name, "region", regions).map_err(Error::msg);
            let input = |name: &str| position(typed, name, "input", inputs).map_err(Error::msg);
            for Arrow { by, source, target, .. } in typed.each_way() {
                let (by, target) = (by.unwrap_or_default(), region(&target)?);
                parameters.push(match key {
                    "connections" => Parameter::Connection { target, source: region(&source)? },
                    "modulation" => Parameter::Modulation { input: input(&by)?, target, source: region(&source)? },
                    "driving" => Parameter::Drive { target, input: input(&source)? },
                    _ => Parameter::Gate { region: region(&by)?, target, source: region(&source)? },
                });
            }
        }
        Ok(Self::new(regions, inputs, parameters))
    }

    pub fn has_gates(&self) -> bool {
        self.parameters.iter().any(|parameter| matches!(parameter, Parameter::Gate { .. }))
    }

    pub fn name(&self, parameter: Parameter) -> String {
        let (regions, inputs) = (&self.regions, &self.inputs);
        let arrow = |source: usize, target: usize| format!("{} -> {}", regions[source], regions[target]);
        match parameter {
            Parameter::Connection { target, source } => arrow(source, target),
            Parameter::Modulation { input, target, source } => format!("{}: {}", inputs[input], arrow(source, target)),
            Parameter::Drive { target, input } => format!("{} -> {}", inputs[input], regions[target]),
            Parameter::Gate { region, target, source } => format!("{}: {}", regions[region], arrow(source, target)),
            Parameter::Transit(region) => format!("transit {}", regions[region]),
            Parameter::Decay => "decay".into(),
            Parameter::Epsilon => "epsilon".into(),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.parameters.iter().map(|&parameter| self.name(parameter)).collect()
    }
}
