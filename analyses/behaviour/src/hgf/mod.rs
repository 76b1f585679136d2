//! `behaviour.hgf`.

mod choice;
mod dual;
mod fit;
mod job;
mod learner;
mod model;
mod posterior;
mod response;
mod speed;
#[cfg(test)]
mod tests;

use cohortex_formats::expr::Expr;
use cohortex_task::{Cx, Input, Jobs, List, Result, Step, ensure, invalid};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use fit::Evidence;
use job::FitLearner;
pub use learner::{Learner, Outcome};
use model::ModelTable;
pub use posterior::beliefs;
pub use response::Response;

use crate::fitting::{self, Fitting};
use crate::trials;

/// Fits Hierarchical Gaussian Filters and rival learners to reaction times or choices.
///
/// A model is a learner, whose beliefs follow a binary input from trial to trial, and a response model. Each of its
/// parameters is a number (fixed), `"free"`, or a prior `{ median, sd }`; one that is fixed by default has sd 1 when
/// freed.
///
/// Results: `fits.tsv` and `evidence.tsv` for the group; `<model>_trials.tsv` and `trials.tsv` (main) for each
/// subject, with each trial's expectation and surprise, to serve as `events` or `trials` of EEG and fMRI steps.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Hgf {
    /// The trials: a table for each subject or run, or one table that names the subjects.
    events: Input,
    /// The column that names the subjects in one table. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The rows that are trials. Default: all.
    r#where: Option<Expr>,
    /// The outcome that is learnt, 1 or 0, such as `cue == target`. Rows where it is missing are dropped.
    input: Expr,
    /// The reaction time in seconds, for the speed responses.
    rt: Option<Expr>,
    /// Reaction times outside this range are missing.
    #[serde(default = "trials::default_rt_range")]
    rt_range: [f64; 2],
    /// The choice, 1 or 0, for `unit_square` and `softmax`.
    choice: Option<Expr>,
    /// Whether the response was right; missing counts as wrong. A wrong response is never fitted. Default: all are.
    correct: Option<Expr>,
    /// What a trial with a wrong response does to beliefs.
    #[serde(default)]
    errors: Errors,
    /// Whether beliefs carry over from one run to the next.
    #[serde(default = "yes")]
    carry_over: bool,
    /// How `log_evidence` is found.
    #[serde(default)]
    evidence: Evidence,
    /// Searches for each fit: from the priors' medians, then from draws.
    #[serde(default = "fitting::default_starts")]
    starts: u32,
    /// The models that get a table of trials; the first is also `trials.tsv`. Default: all.
    trial_tables: Option<List<String>>,
    /// The models to fit.
    #[serde(default = "the_papers_model")]
    model: IndexMap<String, ModelTable>,
}

fn yes() -> bool {
    true
}

fn the_papers_model() -> IndexMap<String, ModelTable> {
    [("hgf".into(), ModelTable::default())].into()
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Errors {
    /// They update, since the subject still saw the outcome.
    #[default]
    Learn,
    /// Nothing: the trial is dropped, as in Gómez et al. 2019.
    Skip,
}

impl Hgf {
    fn fitting(&self) -> Fitting<'_> {
        Fitting {
            events: &self.events,
            subject_column: self.subject_column.as_deref(),
            starts: self.starts,
            trial_tables: self.trial_tables.as_ref(),
            models: self.model.keys().map(String::as_str).collect(),
        }
    }

    /// The parameter that holds what the model fits, and its expression.
    fn response_of(&self, model: &ModelTable) -> Option<(&str, &Option<Expr>)> {
        match model.response {
            Response::Ideal => None,
            response if response.is_speed() => Some(("rt", &self.rt)),
            _ => Some(("choice", &self.choice)),
        }
    }
}

impl Step for Hgf {
    const NAME: &str = "behaviour.hgf";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<FitLearner>().job::<fitting::Evidence>();
    }

    fn check(&self) -> Result<()> {
        for (name, model) in &self.model {
            let key = format!("model.{name}");
            model.resolve(&key)?;
            if let Some((needed, expr)) = self.response_of(model) {
                let message = format!("the model `{name}` needs `{needed}`; give it, or choose another `response`");
                ensure!(expr.is_some(), invalid(format!("{key}.response"), message));
            }
        }
        trials::check_rt_range(self.rt_range)?;
        self.fitting().check()
    }

    fn methods(&self) -> String {
        let describe = |(name, model): (&String, &ModelTable)| {
            let learner = match model.learner {
                Learner::Hgf2 => "a two-level Hierarchical Gaussian Filter (Mathys et al. 2011)",
                Learner::Hgf3 => "a three-level Hierarchical Gaussian Filter (Mathys et al. 2011)",
                Learner::Ehgf3 => "an enhanced three-level Hierarchical Gaussian Filter (Mathys et al. 2011)",
                Learner::RescorlaWagner => "a Rescorla-Wagner learner",
                Learner::Known => "an observer who knows the probabilities",
            };
            let response = match model.response {
                Response::SpeedSurprise => "response speed driven by surprise (Vossel et al. 2014)",
                Response::SpeedBelief => "response speed driven by belief (Vossel et al. 2014)",
                Response::SpeedPrecision => "response speed driven by precision (Vossel et al. 2014)",
                Response::UnitSquare => "choices from a unit-square sigmoid",
                Response::Softmax => "choices from a softmax",
                Response::Ideal => "the parameters that best predict the inputs",
            };
            format!("{name}, {learner} with {response}")
        };
        format!(
            "Trial-by-trial beliefs were modelled by: {}. {}Beliefs {} between runs. Each model was fitted to each \
             subject by maximum a posteriori estimation from {} starts, and its evidence was {}.",
            self.model.iter().map(describe).collect::<Vec<_>>().join("; "),
            match (&self.correct, self.errors) {
                (None, _) => "",
                (_, Errors::Learn) => "Wrong and missing responses were not fitted, but their trials updated beliefs. ",
                (_, Errors::Skip) => "Trials with wrong or missing responses were dropped. ",
            },
            if self.carry_over { "carried over" } else { "were reset" },
            self.starts,
            match self.evidence {
                Evidence::Integral => {
                    "integrated numerically over the learner's parameters where at most two were free, and by \
                     Laplace's approximation over all others"
                }
                Evidence::Laplace => "taken from Laplace's approximation",
            }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        let job = |model: usize, request| FitLearner {
            request,
            condition: self.r#where.clone(),
            input: self.input.clone(),
            response: self.response_of(&self.model[model]).and_then(|(_, expr)| expr.clone()),
            rt_range: self.rt_range,
            correct: self.correct.clone(),
            errors: self.errors,
            carry_over: self.carry_over,
            evidence: self.evidence,
            model: self.model[model].clone(),
        };
        self.fitting().plan(cx, [], job).await.map(drop)
    }
}
