//! One model fitted to one subject's table.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::expr::Expr;
use cohortex_formats::table::Column;
use cohortex_numerics::descriptive::mean;
use cohortex_task::{Context, Io, Job, Needs, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Errors;
use super::fit::{Evidence, fit};
use super::learner::Outcome;
use super::model::ModelTable;
use super::posterior::{Belief, Session, beliefs};
use crate::fitting::{Fit, Fitted, Request};
use crate::plots;
use crate::trials::Trials;

#[derive(Serialize, Deserialize)]
pub struct FitLearner {
    pub request: Request,
    pub condition: Option<Expr>,
    pub input: Expr,
    /// The `rt` or the `choice`, whichever the model fits.
    pub response: Option<Expr>,
    pub rt_range: [f64; 2],
    pub correct: Option<Expr>,
    pub errors: Errors,
    pub carry_over: bool,
    pub evidence: Evidence,
    pub model: ModelTable,
}

impl FitLearner {
    /// The session, and which of the selected trials it holds.
    fn session(&self, trials: &Trials) -> Result<(Session, Vec<usize>)> {
        let inputs = trials.binary(&self.input)?;
        let correct = self.correct.as_ref().map(|correct| trials.binary(correct)).transpose()?;
        let is_correct = |trial: usize| correct.as_ref().is_none_or(|correct| correct[trial] == 1.0);
        let responses = match &self.response {
            Some(choice) if self.model.response.is_choice() => trials.binary(choice)?,
            Some(rt) => trials.reaction_times(rt, self.rt_range)?.into_iter().map(f64::recip).collect(),
            None => inputs.clone(),
        };
        let is_learnt = |&trial: &usize| !inputs[trial].is_nan() && (self.errors == Errors::Learn || is_correct(trial));
        let used: Vec<usize> = (0..trials.len()).filter(is_learnt).collect();

        let mut told = vec![f64::NAN; trials.len()];
        if let Some(probability) = &self.model.probability {
            told = trials.numbers(probability, "between 0 and 1", |p| (0.0..=1.0).contains(&p))?;
            if let Some(&trial) = used.iter().find(|&&trial| told[trial].is_nan()) {
                bail!(
                    "{}: `{probability}` is missing; drop such rows from all models with `where`",
                    trials.place(trial)
                );
            }
        }
        let runs: Vec<&Column> = ["session", "run"].iter().filter_map(|name| trials.table.column(name).ok()).collect();
        let mut session = Session { outcomes: Vec::new(), responses: Vec::new() };
        for (position, &trial) in used.iter().enumerate() {
            let (row, previous) = (trials.selected[trial], trials.selected[used[position.saturating_sub(1)]]);
            let resets = !self.carry_over && runs.iter().any(|run| run.get(row) != run.get(previous));
            session.outcomes.push(Outcome { input: inputs[trial], probability: told[trial], resets });
            if responses[trial].is_finite() && (is_correct(trial) || self.response.is_none()) {
                session.responses.push((position, responses[trial]));
            }
        }
        ensure!(
            !session.responses.is_empty(),
            "{} has no trial to fit: none has a value of `{}`{}{}",
            trials.table.file(),
            self.input,
            self.response.as_ref().map(|response| format!(" and of `{response}`")).unwrap_or_default(),
            self.correct.as_ref().map(|correct| format!(" where `{correct}` holds")).unwrap_or_default(),
        );
        Ok((session, used))
    }
}

impl Job for FitLearner {
    const OP: &str = "behaviour.hgf.fit";
    type Out = Fitted;

    fn needs(&self) -> Needs {
        Needs::memory(10 * self.request.rows.memory())
    }

    fn run(&self, io: &Io) -> Result<Fitted> {
        let Request { rows, starts, random, trial_table, shown } = &self.request;
        let mut trials = Trials::read_some(io, rows, self.condition.as_ref())?;
        let (session, used) = self.session(&trials)?;
        let model = self.model.resolve("model")?;
        let fit = fit(&model, &session, *starts, self.evidence, *random).with_context(|| {
            format!(
                "the learner's beliefs break down on {} at every value tried; lower `omega2` or `omega3`, or use \
                 `learner = \"ehgf3\"`",
                trials.table.file()
            )
        })?;
        warn_if_unreliable(io, &fit);

        let values: Vec<f64> = fit.parameters.iter().map(|(_, value)| *value).collect();
        let (learning, responding) = values.split_at(model.learning.0.len());
        let beliefs = beliefs(model.learner, learning, &session.outcomes);
        let each = || beliefs.iter().zip(session.outcomes.iter().map(|outcome| outcome.input));
        let surprise: Vec<f64> = each().map(|(belief, input)| belief.surprise(input)).collect();
        let sensitivity = mean(&surprise.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect::<Vec<_>>());
        let mut row = fit.table();
        row.insert(6, "sensitivity_to_change", Column::repeat(sensitivity, 1));
        if let Some(name) = shown {
            io.show(&trajectory(name, &used, &session, &beliefs));
        }
        let mut fitted = Fitted { fit: io.put(row.to_tsv())?, trials: Vec::new(), further: Vec::new() };
        if *trial_table {
            trials.annotate("prior_expectation", &used, beliefs.iter().map(|belief| belief.expectation));
            trials.annotate("surprise", &used, &surprise);
            trials.annotate("prediction_error", &used, each().map(|(belief, input)| input - belief.expectation));
            let predict =
                |(belief, input): (&Belief, f64)| model.response.predict(belief.expectation, input, responding);
            trials.annotate("predicted", &used, each().map(predict));
            for (index, name) in ["mu2", "sigma2", "epsilon2", "mu3", "sigma3", "epsilon3"].into_iter().enumerate() {
                trials.annotate(name, &used, beliefs.iter().map(|belief| belief.states[index]));
            }
            fitted.trials = trials.write(io)?;
        }
        Ok(fitted)
    }
}

fn warn_if_unreliable(io: &Io, Fit { laplace, log_evidence, .. }: &Fit) {
    if laplace.is_nan() {
        io.warn("the posterior has no smooth peak, so `laplace` is n/a and the point estimates are unreliable");
    } else if (laplace - log_evidence).abs() > 1.0 {
        io.warn(
            "`laplace` and the integrated `log_evidence` differ by more than 1, so the point estimates are unreliable",
        );
    }
}

fn trajectory(model: &str, trials: &[usize], session: &Session, beliefs: &[Belief]) -> Figure {
    let numbers = || trials.iter().map(|&trial| trial as f64 + 1.0);
    let inputs: Vec<_> = numbers().zip(session.outcomes.iter().map(|outcome| outcome.input)).collect();
    let (x, y) = (plots::narrowed(numbers()), plots::narrowed(beliefs.iter().map(|belief| belief.expectation)));
    let layers = vec![
        Layer::new("input", Colour::Muted, plots::points(&inputs)),
        Layer::new(model, Colour::Series(0), Mark::Line { x, y }),
    ];
    Figure::new("Beliefs", Content::Plot(Plot { x: Axis::new("trial"), y: Axis::new("expectation of a 1"), layers }))
        .caption("The probability that the fitted learner gives to an input of 1 as each trial begins.")
}
