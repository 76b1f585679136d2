//! The step `network.peb`.

mod hierarchy;
mod job;
mod reduction;
#[cfg(test)]
mod tests;

use cohortex_task::{Cx, Home, Input, Jobs, Kind, Later, List, Result, Step, encoding, ensure, invalid, suggestion};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::job::{FULL, GroupEffects, MEAN};
use crate::dcm::{MODEL_NAMES, POSTERIOR};
use crate::repeated;

/// Group effects on one dynamic causal model's parameters, by parametric empirical Bayes with model reduction.
///
/// Subjects count by the certainty of their fits. `effects.tsv` has every covariate's effect on every parameter.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Peb {
    /// A `network.dcm` step, as `"@dcm"`.
    dcm: Input,
    /// Which of its models. Default: the only one.
    dcm_model: Option<String>,
    /// Matrices (`A`, `B`, `C`, `D`, `H`), or parameters by name.
    #[serde(default = "parameters")]
    parameters: List<String>,
    /// A table with a row for each subject, named in `participant_id` or `subject`.
    participants: Option<Input>,
    /// Numeric columns of `participants`. They are centred, and follow a column of ones named `mean`.
    #[serde(default)]
    covariates: List<String>,
    /// Reduced models by name, to compare with the full one.
    #[serde(default)]
    model: IndexMap<String, Reduced>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Reduced {
    /// Parameters or matrices on which every covariate's effect, the mean's too, is fixed at 0.
    without: List<String>,
}

fn parameters() -> List<String> {
    List(vec!["A".into(), "B".into()])
}

impl Peb {
    /// The chosen model's name, among those of the step referred to.
    async fn model_name(&self, cx: &Cx) -> Result<String> {
        let refuse = || invalid("dcm", format!("`{}` is not a `network.dcm` step", self.dcm));
        let found = cx.find(&Input(format!("{}/{MODEL_NAMES}", self.dcm)), Kind::File).await;
        let listing = match found {
            Err(error) if error.is::<cohortex_task::Invalid>() => return Err(refuse()),
            found => cx.peek("the models", &found?.shared.first().ok_or_else(refuse)?.blob()).await?,
        };
        let Home::Inline(bytes) = &listing.home else { return Err(refuse()) };
        let names: Vec<String> = encoding::decode(bytes)?;
        match (&self.dcm_model, &names[..]) {
            (None, [only]) => Ok(only.clone()),
            (None, _) => Err(invalid("dcm", format!("set `dcm_model` to one of `{}`", names.join("`, `")))),
            (Some(name), _) if names.contains(name) => Ok(name.clone()),
            (Some(name), _) => {
                let nearest = suggestion(name, names.iter().map(String::as_str));
                Err(invalid("dcm_model", format!("`{}` has no model `{name}`{nearest}", self.dcm)))
            }
        }
    }
}

impl Step for Peb {
    const NAME: &str = "network.peb";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<GroupEffects>();
    }

    fn check(&self) -> Result<()> {
        let is_step = matches!(self.dcm.reference(), Some((_, None)));
        ensure!(is_step, invalid("dcm", "`dcm` takes a whole `network.dcm` step, such as `\"@dcm\"`"));
        ensure!(!self.parameters.is_empty(), invalid("parameters", "`parameters` is empty"));
        let has_table = self.participants.is_some() || self.covariates.is_empty();
        ensure!(has_table, invalid("covariates", "`covariates` are columns of `participants`, which is missing"));
        if let Some(name) = repeated(&[&[MEAN.to_owned()], &self.covariates[..]].concat()) {
            return Err(invalid("covariates", format!("`{name}` would be in the design twice")));
        }
        for (name, reduced) in &self.model {
            let refuse = |why: &str| invalid(format!("model.{name}"), format!("the model `{name}` {why}"));
            ensure!(name != FULL, refuse("has the name of the model that all are compared with"));
            ensure!(!reduced.without.is_empty(), refuse("has nothing under `without`, so it is the full model"));
        }
        Ok(())
    }

    fn methods(&self) -> String {
        format!(
            "The subjects' posteriors of the parameters {} entered a parametric empirical Bayes model of the group \
             mean{} (Friston et al. 2016; Zeidman et al. 2019), with a between-subject precision for each parameter. \
             Bayesian model reduction gave each effect's probability and pruned the effects that lowered the evidence.",
            self.parameters.join(", "),
            if self.covariates.is_empty() {
                String::new()
            } else {
                format!(" and the centred covariates {}", self.covariates.join(", "))
            }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("effects.tsv");
        let name = self.model_name(cx).await?;
        let fits = cx.find(&Input(format!("{}/{name}{POSTERIOR}", self.dcm)), Kind::File).await?;
        let cohort = cx.each_subject([&fits], async |cx| Ok(cx.source(&fits)?.blob())).await?;
        let participants = match &self.participants {
            Some(table) if !self.covariates.is_empty() => Some(cx.file(table, Kind::Table).await?),
            _ => None,
        };
        let tables = cx.task(GroupEffects {
            posteriors: cohort.gather(Later::clone),
            parameters: self.parameters.to_vec(),
            participants,
            covariates: self.covariates.to_vec(),
            models: self.model.iter().map(|(name, reduced)| (name.clone(), reduced.without.to_vec())).collect(),
        });
        cx.publish("effects.tsv", &tables, |[effects, _]| effects);
        cx.publish("models.tsv", &tables, |[_, models]| models);
        Ok(())
    }
}
