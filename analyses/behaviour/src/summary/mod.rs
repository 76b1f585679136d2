//! `behaviour.summary`.

mod by;
mod detection;

use std::collections::BTreeMap;

use cohortex_figure::{Axis, Content, Figure};
use cohortex_formats::expr::Expr;
use cohortex_formats::table::{Cell, Column, Levels, Table, same_value};
use cohortex_numerics::descriptive::{mean, median, variance};
use cohortex_task::{Blob, Cx, Input, Io, Job, Jobs, Later, Needs, Result, Step, ensure, invalid};
use cohortex_toolkit::{Rows, TABLE_MEMORY, each_subject_rows, stack_subjects};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use by::By;
use detection::Correction;

use crate::trials::{self, Trials};
use crate::{plots, with_leading};

/// Accuracy, reaction times and signal detection for each subject and condition.
///
/// Results: `summary.tsv` (main), with the reaction times of correct trials; and, given `stimulus` and `response`,
/// `detection.tsv`, with each stimulus against all others.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The trials: a table for each subject or run, or one table that names the subjects.
    events: Input,
    /// The column that names the subjects in one table. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The rows that are trials. Default: all.
    r#where: Option<Expr>,
    /// What defines the conditions: columns, or names for expressions. Rows where one is missing are dropped.
    #[serde(default)]
    by: By,
    /// The reaction time in seconds.
    rt: Option<Expr>,
    /// Reaction times outside this range are missing.
    #[serde(default = "trials::default_rt_range")]
    rt_range: [f64; 2],
    /// The category shown.
    stimulus: Option<Expr>,
    /// The category chosen.
    response: Option<Expr>,
    /// 1 or 0, or missing for an unanswered trial. Default: `stimulus == response`.
    correct: Option<Expr>,
    /// How rates are adjusted for `d_prime` and `criterion`.
    #[serde(default)]
    correction: Correction,
}

impl Step for Summary {
    const NAME: &str = "behaviour.summary";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Summarise>().job::<Figures>();
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.by.0.contains_key("subject"),
            invalid("by", "results are always by `subject`; leave it out of `by`")
        );
        trials::check_rt_range(self.rt_range)
    }

    fn methods(&self) -> String {
        let [shortest, longest] = self.rt_range;
        let mut text = "Accuracy was the share of answered trials that were correct.".to_owned();
        if self.rt.is_some() {
            text += &format!(" Reaction times were those of correct trials, between {shortest} and {longest} s.");
        }
        if self.stimulus.is_some() && self.response.is_some() {
            text += " Sensitivity (d′) and criterion were computed for each category against all others, with ";
            text += match self.correction {
                Correction::Loglinear => "the log-linear correction (Hautus 1995).",
                Correction::Extremes => "rates of 0 and 1 moved by half a trial.",
            };
        }
        text
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("summary.tsv");
        let categories = self.stimulus.clone().zip(self.response.clone());
        if categories.is_none() && (self.stimulus.is_some() || self.response.is_some()) {
            cx.warn("`stimulus` and `response` are used only together");
        }
        let of_subject = async |cx: &Cx, rows, _| {
            Ok(cx.task(Summarise {
                rows,
                condition: self.r#where.clone(),
                by: self.by.clone(),
                rt: self.rt.clone().map(|rt| (rt, self.rt_range)),
                categories: categories.clone(),
                correct: self.correct.clone(),
                correction: self.correction,
            }))
        };
        let cohort = each_subject_rows(cx, &self.events, self.subject_column.as_deref(), of_subject).await?;
        let stacked =
            |index: usize| stack_subjects(cx, &cohort.gather(|own| own.map(move |tables| tables[index].clone())));
        let summary = stacked(0);
        cx.publish("summary.tsv", &summary, |table| table);
        if categories.is_some() {
            cx.publish("detection.tsv", &stacked(1), |table| table);
        }
        cx.task(Figures { summary, factors: self.by.0.len() });
        Ok(())
    }
}

/// The rows of each combination of levels that occurs, in order. A row that lacks a level is in none.
fn conditions(factors: &[Levels], rows: usize) -> BTreeMap<Vec<usize>, Vec<usize>> {
    let mut conditions: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
    conditions.extend(factors.is_empty().then(Default::default));
    for row in 0..rows {
        if let Some(levels) = factors.iter().map(|factor| factor.codes[row]).collect() {
            conditions.entry(levels).or_default().push(row);
        }
    }
    conditions
}

fn present(values: &[f64], trials: impl Iterator<Item = usize>) -> Vec<f64> {
    trials.map(|trial| values[trial]).filter(|value| !value.is_nan()).collect()
}

#[derive(Serialize, Deserialize)]
struct Summarise {
    rows: Later<Rows>,
    condition: Option<Expr>,
    by: By,
    rt: Option<(Expr, [f64; 2])>,
    /// The stimulus and the response.
    categories: Option<(Expr, Expr)>,
    correct: Option<Expr>,
    correction: Correction,
}

impl Job for Summarise {
    const OP: &str = "behaviour.summary";
    /// The summary, and any detection table.
    type Out = Vec<Blob>;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.rows.memory())
    }

    fn run(&self, io: &Io) -> Result<Vec<Blob>> {
        let trials = Trials::read(io, &self.rows, self.condition.as_ref())?;
        let factors = self.by.0.values().map(|expr| Ok(trials.cells(expr)?.levels())).collect::<Result<Vec<_>>>()?;
        let conditions = conditions(&factors, trials.len());
        if conditions.values().all(Vec::is_empty) {
            io.warn("there is no trial that passes `where` and has a value for all of `by`");
        }
        let times = match &self.rt {
            Some((rt, range)) => trials.reaction_times(rt, *range)?,
            None => vec![f64::NAN; trials.len()],
        };
        let categories = match &self.categories {
            Some((stimulus, response)) => Some((trials.cells(stimulus)?, trials.cells(response)?)),
            None => None,
        };
        let agree =
            |(a, b): (&str, &str)| if a.is_empty() || b.is_empty() { f64::NAN } else { same_value(a, b).into() };
        let correct = match (&self.correct, &categories) {
            (Some(correct), _) => Some(trials.binary(correct)?),
            (None, Some((shown, chosen))) => Some(shown.iter().zip(chosen.iter()).map(agree).collect()),
            (None, None) => None,
        };
        let is_answered = |&trial: &usize| correct.as_ref().is_none_or(|correct| !correct[trial].is_nan());
        let is_correct = |&trial: &usize| correct.as_ref().is_none_or(|correct| correct[trial] == 1.0);
        let finish = |table: Table, rows_each: usize| {
            let leading = self.by.0.keys().zip(&factors).enumerate().map(|(index, (name, factor))| {
                let cells =
                    conditions.keys().flat_map(|levels| std::iter::repeat_n(&factor.names[levels[index]], rows_each));
                (name.as_str(), cells.collect::<Column>())
            });
            io.put(with_leading(table, leading).to_tsv())
        };

        let mut summary = Table::new(["n", "n_answered", "accuracy", "rt_mean", "rt_median", "rt_sd"]);
        for members in conditions.values() {
            let members = || members.iter().copied();
            let accuracy = correct.as_ref().map(|correct| mean(&present(correct, members())));
            let (answered, times) =
                (members().filter(is_answered).count(), present(&times, members().filter(is_correct)));
            summary.push(&[
                &members().len(),
                &answered,
                &accuracy,
                &mean(&times),
                &median(&times),
                &variance(&times).sqrt(),
            ]);
        }
        let mut tables = vec![finish(summary, 1)?];

        if let Some((shown, chosen)) = &categories {
            let shown = shown.levels();
            let mut table = Table::new(["category"].into_iter().chain(detection::COLUMNS).chain(["rt_mean"]));
            for members in conditions.values() {
                let answered =
                    || members.iter().copied().filter(|trial| is_answered(trial) && shown.codes[*trial].is_some());
                for (code, category) in shown.names.iter().enumerate() {
                    let is_chosen = |&trial: &usize| same_value(chosen.get(trial), category);
                    let outcomes = answered().map(|trial| (shown.codes[trial] == Some(code), is_chosen(&trial)));
                    let measures = detection::measures(outcomes, self.correction);
                    let time = mean(&present(&times, answered().filter(is_chosen)));
                    let values = measures.iter().chain([&time]).map(|value| value as &dyn Cell);
                    table.push(&[category as &dyn Cell].into_iter().chain(values).collect::<Vec<_>>());
                }
            }
            tables.push(finish(table, shown.names.len())?);
        }
        Ok(tables)
    }
}

#[derive(Serialize, Deserialize)]
struct Figures {
    summary: Later<Blob>,
    factors: usize,
}

impl Job for Figures {
    const OP: &str = "behaviour.summary.figures";
    type Out = ();

    fn needs(&self) -> Needs {
        Needs::memory(2 * TABLE_MEMORY * self.summary.size)
    }

    fn run(&self, io: &Io) -> Result<()> {
        let table = Table::parse(&io.read(&self.summary)?, "summary.tsv")?;
        let (names, factors): (Vec<&str>, Vec<Levels>) =
            table.columns().skip(1).take(self.factors).map(|(name, column)| (name, column.levels())).unzip();
        let conditions = conditions(&factors, table.len());
        if conditions.len() > plots::MOST_LEVELS {
            return Ok(());
        }
        let subjects = table.column("subject")?.levels();
        let label = |levels: &Vec<usize>| {
            factors.iter().zip(levels).map(|(f, &level)| &*f.names[level]).collect::<Vec<_>>().join(", ")
        };
        let x = Axis::new(names.join(", ")).categories(conditions.keys().map(label));
        for (column, title, y) in [("accuracy", "Accuracy", "share correct"), ("rt_mean", "Reaction time", "seconds")] {
            let values = table.numbers(column)?;
            let of_condition = |rows: &Vec<usize>| {
                let mut sample = vec![f64::NAN; subjects.names.len()];
                rows.iter().for_each(|&row| sample[subjects.codes[row].unwrap_or(0)] = values[row]);
                sample
            };
            if values.iter().any(|value| !value.is_nan()) {
                let samples: Vec<_> = conditions.values().map(of_condition).collect();
                let plot = plots::by_level(x.clone(), Axis::new(y), &samples, true);
                io.show(&Figure::new(title, Content::Plot(plot)).source("summary.tsv"));
            }
        }
        Ok(())
    }
}
