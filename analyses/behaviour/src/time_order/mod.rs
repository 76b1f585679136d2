//! `behaviour.time_order`.

mod accuracy;
mod observer;

use cohortex_formats::expr::Expr;
use cohortex_task::{Context, Cx, Input, Io, Job, Jobs, List, Needs, Result, Step, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use accuracy::Scored;
use observer::Spread;
pub use observer::{Observer, Pair};

use crate::fitting::{self, Fitted, Fitting, Parameter, Prior, Request, Scale, Setting, Space};
use crate::trials::Trials;

/// Fits a Bayesian observer, whose memory of a first stimulus fades, to comparisons with a second.
///
/// The observer compares the posterior means of two noisy measurements. The noise of the first grows with the
/// delay, so it is drawn further towards the mean of all stimuli: the time-order effect. M and S below are the mean
/// and standard deviation of a subject's stimuli.
///
/// Results: `fits.tsv`, `evidence.tsv`, `pairs.tsv` and `order.tsv` for the group; `<model>_trials.tsv` and
/// `trials.tsv` (main) for each subject.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TimeOrder {
    /// The trials: a table for each subject or run, or one table that names the subjects.
    events: Input,
    /// The column that names the subjects in one table. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The rows that are trials. Default: all.
    r#where: Option<Expr>,
    /// The first stimulus.
    first: Expr,
    /// The second stimulus.
    second: Expr,
    /// The seconds between them.
    #[serde(default = "one_second")]
    delay: Expr,
    /// 1 if the second was judged higher, else 0. Rows where it is missing are not fitted.
    choice: Expr,
    /// The scale on which the stimuli are perceived.
    #[serde(default)]
    scale: StimulusScale,
    /// Searches for each fit: from the priors' medians, then from draws.
    #[serde(default = "fitting::default_starts")]
    starts: u32,
    /// The models that get a table of trials; the first is also `trials.tsv`. Default: all.
    trial_tables: Option<List<String>>,
    /// The models to fit.
    #[serde(default = "with_and_without_fade")]
    model: IndexMap<String, Model>,
}

fn one_second() -> Expr {
    Expr::constant(1.0)
}

fn with_and_without_fade() -> IndexMap<String, Model> {
    let model = |fade| Model { fade: Some(fade), ..Model::default() };
    [("fade".into(), model(Setting::Free(Prior::default()))), ("no_fade".into(), model(Setting::Fixed(0.0)))].into()
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum StimulusScale {
    /// As given.
    #[default]
    Linear,
    /// Their natural logarithms, as Weber's law has it.
    Log,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct Model {
    /// The noise of a fresh measurement. Log scale; free, with median S/2 and sd 1.5.
    sigma: Option<Setting>,
    /// The variance that the first gains each second. Log scale; free, with median S²/10 and sd 2.
    fade: Option<Setting>,
    /// The share of guesses. Logit scale; free, with median 0.05 and sd 1.
    lapse: Option<Setting>,
    /// The mean that the observer expects. Fixed at M; sd S if freed.
    prior_mean: Option<Setting>,
    /// The spread that the observer expects; `inf` for no expectation. Log scale; fixed at S; sd 1 if freed.
    prior_sd: Option<Setting>,
}

impl Model {
    fn space(&self, Spread { mean, sd }: Spread, key: &str) -> Result<Space> {
        let parameters = [
            (Parameter::free("sigma", Scale::Log, sd / 2.0, 1.5), self.sigma),
            (Parameter::free("fade", Scale::Log, sd * sd / 10.0, 2.0).or_fixed_at(&[0.0]), self.fade),
            (Parameter::free("lapse", Scale::Logit, 0.05, 1.0).or_fixed_at(&[0.0, 1.0]), self.lapse),
            (Parameter::fixed("prior_mean", Scale::Plain, mean, sd), self.prior_mean),
            (Parameter::fixed("prior_sd", Scale::Log, sd, 1.0).or_fixed_at(&[f64::INFINITY]), self.prior_sd),
        ];
        parameters.into_iter().map(|(default, setting)| default.set(setting, key)).collect::<Result<_>>().map(Space)
    }
}

impl TimeOrder {
    fn fitting(&self) -> Fitting<'_> {
        Fitting {
            events: &self.events,
            subject_column: self.subject_column.as_deref(),
            starts: self.starts,
            trial_tables: self.trial_tables.as_ref(),
            models: self.model.keys().map(String::as_str).collect(),
        }
    }
}

impl Step for TimeOrder {
    const NAME: &str = "behaviour.time_order";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<FitObserver>().job::<fitting::Evidence>().job::<accuracy::Figures>();
    }

    fn check(&self) -> Result<()> {
        for (name, model) in &self.model {
            model.space(Spread { mean: 0.0, sd: 1.0 }, &format!("model.{name}"))?;
        }
        self.fitting().check()
    }

    fn methods(&self) -> String {
        format!(
            "Choices were modelled by a Bayesian observer who compares the posterior means of two noisy measurements \
             of {}, under a Gaussian prior; the variance of the first grows linearly with the delay. Each model ({}) \
             was fitted to each subject by maximum a posteriori estimation from {} starts, and its evidence was \
             taken from Laplace's approximation. Trials were classed by order as in Karim et al. (2012).",
            if self.scale == StimulusScale::Log { "the stimuli's logarithms" } else { "the stimuli" },
            self.fitting().models.join(", "),
            self.starts
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        let job = |model: usize, request| FitObserver {
            request,
            condition: self.r#where.clone(),
            stimuli: [self.first.clone(), self.second.clone()],
            delay: self.delay.clone(),
            choice: self.choice.clone(),
            scale: self.scale,
            model: self.model[model].clone(),
        };
        let [pairs, order] = self.fitting().plan(cx, ["pairs.tsv", "order.tsv"], job).await?;
        cx.task(accuracy::Figures { pairs, order });
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct FitObserver {
    request: Request,
    condition: Option<Expr>,
    stimuli: [Expr; 2],
    delay: Expr,
    choice: Expr,
    scale: StimulusScale,
    model: Model,
}

/// The trials that have both stimuli and a delay.
struct Comparisons {
    trials: Vec<usize>,
    given: Vec<[f64; 2]>,
    perceived: Vec<Pair>,
    chose_second: Vec<Option<bool>>,
}

impl FitObserver {
    fn comparisons(&self, trials: &Trials) -> Result<Comparisons> {
        let is_log = self.scale == StimulusScale::Log;
        let wanted = if is_log { "positive, for `scale = \"log\"`" } else { "finite" };
        let stimulus = |expr| trials.numbers(expr, wanted, |value| value.is_finite() && (value > 0.0 || !is_log));
        let (first, second) = (stimulus(&self.stimuli[0])?, stimulus(&self.stimuli[1])?);
        let delay = trials.numbers(&self.delay, "0 or more seconds", |delay| delay >= 0.0 && delay.is_finite())?;
        let choice = trials.binary(&self.choice)?;
        let used: Vec<usize> = (0..trials.len()).filter(|&t| !(first[t] + second[t] + delay[t]).is_nan()).collect();
        let perceive = |value: f64| if is_log { value.ln() } else { value };
        let pair = |&t: &usize| Pair { first: perceive(first[t]), second: perceive(second[t]), delay: delay[t] };
        Ok(Comparisons {
            given: used.iter().map(|&t| [first[t], second[t]]).collect(),
            perceived: used.iter().map(pair).collect(),
            chose_second: used.iter().map(|&t| (!choice[t].is_nan()).then_some(choice[t] == 1.0)).collect(),
            trials: used,
        })
    }
}

impl Job for FitObserver {
    const OP: &str = "behaviour.time_order.fit";
    type Out = Fitted;

    fn needs(&self) -> Needs {
        Needs::memory(4 * self.request.rows.memory())
    }

    fn run(&self, io: &Io) -> Result<Fitted> {
        let Request { rows, starts, random, trial_table, shown } = &self.request;
        let mut trials = Trials::read_some(io, rows, self.condition.as_ref())?;
        let Comparisons { trials: used, given, perceived, chose_second } = self.comparisons(&trials)?;
        let file = trials.table.file();
        let answered: Vec<_> = perceived.iter().zip(&chose_second).filter_map(|(&pair, &c)| Some((pair, c?))).collect();
        ensure!(!answered.is_empty(), "{file} has no trial with both stimuli, a delay and a `{}`", self.choice);
        let spread = Spread::of(&perceived);
        ensure!(spread.sd > 0.0, "`{}` and `{}` have just one value in {file}", self.stimuli[0], self.stimuli[1]);
        let (observer, fit) = observer::fit(&self.model.space(spread, "model")?, &answered, *starts, *random)
            .with_context(|| format!("the model's fixed values make the answers in {file} impossible"))?;
        if fit.laplace.is_nan() {
            io.warn("the posterior has no clear peak, so `log_evidence` is a rough mean over draws from the prior");
        }

        let p_second: Vec<f64> = perceived.iter().map(|&pair| observer.p_second(pair)).collect();
        let score = |trial: usize| {
            let (stimuli @ [first, second], p) = (given[trial], p_second[trial]);
            let second_is_higher = (first != second).then_some(second > first);
            Scored {
                stimuli,
                order: spread.order(perceived[trial]),
                correct: second_is_higher.zip(chose_second[trial]).map_or(f64::NAN, |(is, said)| (is == said).into()),
                predicted: second_is_higher.map_or(f64::NAN, |is| if is { p } else { 1.0 - p }),
            }
        };
        let mut scored: Vec<Scored> = (0..used.len()).map(score).collect();
        trials.annotate("order", &used, scored.iter().map(|trial| trial.order));
        trials.annotate("correct", &used, scored.iter().map(|trial| trial.correct));
        trials.annotate("p_second", &used, &p_second);
        trials.annotate("predicted", &used, scored.iter().map(|trial| trial.predicted));

        scored.retain(|trial| !trial.correct.is_nan());
        let pairs = accuracy::by_pair(&scored);
        if let Some(model) = shown {
            let points = pairs.numbers("predicted")?.into_iter().zip(pairs.numbers("accuracy")?).collect();
            io.show(&accuracy::against_predictions([(model.as_str(), points)]));
        }
        Ok(Fitted {
            fit: io.put(fit.table().to_tsv())?,
            trials: if *trial_table { trials.write(io)? } else { Vec::new() },
            further: vec![io.put(pairs.to_tsv())?, io.put(accuracy::by_order(&scored).to_tsv())?],
        })
    }
}
