//! A model's table in the study file.

use cohortex_formats::expr::Expr;
use cohortex_task::{Result, bail, ensure, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::learner::Learner;
use super::posterior::Model;
use super::response::Response;
use crate::fitting::{Parameter, Setting, Space};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelTable {
    /// How beliefs change.
    pub learner: Learner,
    /// How beliefs show in behaviour.
    pub response: Response,
    /// For `known`: the probability that `input` is 1.
    pub probability: Option<Expr>,
    /// The second level's log volatility. Free, with median −3 and sd 4 (`ehgf3`: sd 2).
    pub omega2: Option<Setting>,
    /// The third level's log volatility. Free, with median −6 and sd 4 (`ehgf3`: 2 and 2).
    pub omega3: Option<Setting>,
    /// The coupling of the third level to the second. Log scale; fixed at 1.
    pub kappa: Option<Setting>,
    /// The second level's first mean. Fixed at 0.
    pub mu2_0: Option<Setting>,
    /// The second level's first variance. Log scale; fixed at 0.1.
    pub sigma2_0: Option<Setting>,
    /// The third level's first mean. Fixed at 1.
    pub mu3_0: Option<Setting>,
    /// The third level's first variance. Log scale; fixed at 1.
    pub sigma3_0: Option<Setting>,
    /// For `rescorla_wagner`. Logit scale; free, with median 0.5 and sd 2.
    pub learning_rate: Option<Setting>,
    /// For `rescorla_wagner`: the first expectation. Logit scale; fixed at 0.5.
    pub value_0: Option<Setting>,
    /// The base speed when `input` is 1, in 1/s. Log scale; free, with median 2 and sd 1.
    pub zeta1_valid: Option<Setting>,
    /// The base speed when `input` is 0, in 1/s. Log scale; free, with median 2 and sd 1.
    pub zeta1_invalid: Option<Setting>,
    /// The speed that full attention adds, in 1/s. Log scale; free, with median 0.3 and sd 1.
    pub zeta2: Option<Setting>,
    /// The variance of speed. Log scale; free, with median 0.2 and sd 2.
    pub zeta3: Option<Setting>,
    /// For `unit_square`: the sharpness of choices. Log scale; free, with median 48 and sd 1.
    pub zeta: Option<Setting>,
    /// For `softmax`: the sharpness of choices. Log scale; free, with median 48 and sd 1.
    pub beta: Option<Setting>,
}

impl ModelTable {
    /// `key` is the table's own, for errors.
    pub fn resolve(&self, key: &str) -> Result<Model> {
        macro_rules! settings {
            ($($name:ident),*) => { [$((stringify!($name), self.$name)),*] };
        }
        let settings = settings![
            omega2,
            omega3,
            kappa,
            mu2_0,
            sigma2_0,
            mu3_0,
            sigma3_0,
            learning_rate,
            value_0,
            zeta1_valid,
            zeta1_invalid,
            zeta2,
            zeta3,
            zeta,
            beta
        ];
        let (learning, responding) = (self.learner.parameters(), self.response.parameters());
        let names: Vec<&str> = learning.iter().chain(&responding).map(|parameter| parameter.name).collect();
        if let Some((name, _)) = settings.iter().find(|(name, setting)| setting.is_some() && !names.contains(name)) {
            let own = if names.is_empty() { "none".into() } else { format!("`{}`", names.join("`, `")) };
            let message = format!("this model's learner and response have no `{name}`; their parameters are {own}");
            bail!(invalid(format!("{key}.{name}"), message));
        }
        let message = "`learner = \"known\"` and `probability` go together";
        let at_fault = format!("{key}.{}", if self.probability.is_some() { "probability" } else { "learner" });
        ensure!((self.learner == Learner::Known) == self.probability.is_some(), invalid(at_fault, message));

        let setting =
            |wanted: &str| settings.iter().find(|(name, _)| *name == wanted).and_then(|(_, setting)| *setting);
        let space = |defaults: Vec<Parameter>| {
            defaults
                .into_iter()
                .map(|default| default.set(setting(default.name), key))
                .collect::<Result<_>>()
                .map(Space)
        };
        Ok(Model {
            learner: self.learner,
            response: self.response,
            learning: space(learning)?,
            responding: space(responding)?,
        })
    }
}
