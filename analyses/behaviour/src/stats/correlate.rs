//! `stats.correlate`.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_numerics::correlation::{Pairs, fisher_interval, p_of_r, pearson};
use cohortex_numerics::descriptive::{mean, variance};
use cohortex_numerics::permutation::Null;
use cohortex_numerics::ttest::Tail;
use cohortex_task::{Cx, Input, Io, Job, Jobs, Label, List, Needs, Random, Result, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::averages::{Averages, Use};
use super::each::{Analysis, analyse_each, check_count};
use super::measure::{Defaults, Measure, Resolved};
use super::{Tested, add_holm, p_text, permutation_p};
use crate::plots;

/// Correlates two measures across subjects, and shows how far the result rests on any one of them.
///
/// `x` and `y` are measures: an expression on the step's `table`, or a table with its own. A measure gives one value
/// for each subject. Subjects who lack one are left out and named.
///
/// Results: `correlation.tsv` (main), and `values.tsv` with the correlation without each subject.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Correlate {
    /// The table of measures that name none.
    table: Option<Input>,
    /// The column that names the subjects. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The rows of measures that have no `where` of their own. Default: all.
    r#where: Option<Expr>,
    /// Columns: the test is repeated for every combination of their levels.
    #[serde(default)]
    each: List<String>,
    /// One measure.
    x: Measure,
    /// The other.
    y: Measure,
    /// The coefficient.
    #[serde(default)]
    method: Method,
    /// The sign that counts.
    #[serde(default)]
    tail: Tail,
    /// Shuffles of one measure.
    #[serde(default = "super::default_draws")]
    permutations: u64,
    /// Resamples of the subjects, for the percentile interval.
    #[serde(default = "super::default_draws")]
    bootstraps: u64,
    /// The intervals are two-sided, at 1 − `alpha`.
    #[serde(default = "super::default_alpha")]
    alpha: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    /// Of the values.
    #[default]
    Pearson,
    /// Of their ranks; ties share their average.
    Spearman,
}

impl Correlate {
    fn defaults(&self) -> Defaults<'_> {
        Defaults {
            table: self.table.as_ref(),
            subject_column: self.subject_column.as_deref(),
            condition: self.r#where.as_ref(),
        }
    }
}

impl Step for Correlate {
    const NAME: &str = "stats.correlate";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Test>();
    }

    fn check(&self) -> Result<()> {
        self.defaults().check("x", &self.x)?;
        self.defaults().check("y", &self.y)?;
        super::check_common(
            self.alpha,
            &self.each,
            &[("permutations", self.permutations), ("bootstraps", self.bootstraps)],
        )
    }

    fn methods(&self) -> String {
        format!(
            "{} correlation of {} with {} across subjects was tested ({}-sided) by its t statistic and by {} \
             permutations. Intervals came from Fisher's z and from {} bootstrap resamples, and the correlation was \
             repeated without each subject in turn.{}",
            if self.method == Method::Pearson { "Pearson's" } else { "Spearman's" },
            self.x,
            self.y,
            if self.tail == Tail::Both { "two" } else { "one" },
            self.permutations,
            self.bootstraps,
            if self.each.is_empty() { "" } else { " P-values were adjusted across the tests by Holm's method." }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("correlation.tsv");
        let Self { method, tail, permutations, bootstraps, alpha, .. } = *self;
        let tested = cx.task(Test {
            x: self.defaults().resolve(cx, &self.x).await?,
            y: self.defaults().resolve(cx, &self.y).await?,
            each: self.each.to_vec(),
            design: Design { method, tail, permutations, bootstraps, alpha, random: cx.random("resamples") },
        });
        super::publish(cx, &tested, &["correlation.tsv", "values.tsv"]);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Design {
    method: Method,
    tail: Tail,
    permutations: u64,
    bootstraps: u64,
    alpha: f64,
    random: Random,
}

impl Design {
    fn p_permutation(&self, pairs: &Pairs) -> f64 {
        let random = self.random.named("permutations");
        let shuffled = |index| pairs.r_shuffled(|values| random.stream(index).shuffle(values));
        permutation_p(pairs.r(), 1.0, self.tail, self.permutations, shuffled)
    }

    fn bootstrap_interval(&self, pairs: &Pairs, count: usize) -> [f64; 2] {
        let random = self.random.named("bootstraps");
        let resampled = |index| {
            let (mut stream, mut counts) = (random.stream(index), vec![0; count]);
            (0..count).for_each(|_| counts[stream.below(count)] += 1);
            pairs.r_resampled(&counts)
        };
        let draws = Null::new((0..self.bootstraps).map(resampled).filter(|r| !r.is_nan()));
        [draws.quantile(self.alpha / 2.0), draws.quantile(1.0 - self.alpha / 2.0)]
    }
}

#[derive(Serialize, Deserialize)]
struct Test {
    x: Resolved,
    y: Resolved,
    each: Vec<String>,
    design: Design,
}

impl Job for Test {
    const OP: &str = "stats.correlate";
    type Out = Tested;

    fn needs(&self) -> Needs {
        super::needs([&self.x, &self.y])
    }

    fn run(&self, io: &Io) -> Result<Tested> {
        let read = |measure| Averages::read(io, measure, &self.each, &[], Use::Numbers);
        let (x, y) = (read(&self.x)?, read(&self.y)?);
        let mut analyses = analyse_each(io, &self.each, &[&x, &y], |entries| {
            let y = y.numbers(entries[1])?;
            let join = |(subject, x): (&Label, f64)| Some((subject.clone(), (x, *y.get(subject)?)));
            let (subjects, points): (Vec<_>, Vec<_>) = x.numbers(entries[0])?.into_iter().filter_map(join).unzip();
            self.analyse(subjects, &points)
        })?;
        if analyses.tables[0].numbers("r")?.iter().any(|r| r.is_nan()) {
            io.warn(format!("`r` is n/a where `{}` or `{}` is the same in all subjects", self.x.label, self.y.label));
        }
        add_holm(&mut analyses.tables[0])?;
        Tested::new(io, analyses, "correlation.tsv", &["ci_low", "ci_high", "loo_min", "loo_max"])
    }
}

impl Test {
    fn analyse(&self, subjects: Vec<Label>, points: &[(f64, f64)]) -> Result<Analysis<2>> {
        let (count, design) = (subjects.len(), &self.design);
        check_count(count)?;
        let (x, y): (Vec<f64>, Vec<f64>) = points.iter().copied().unzip();
        let pairs = Pairs::new(&x, &y, design.method == Method::Spearman);
        let (r, without) = (pairs.r(), pairs.leave_one_out());
        let p = p_of_r(r, count, design.tail);
        let p_without: Vec<f64> = without.iter().map(|&r| p_of_r(r, count - 1, design.tail)).collect();
        // A subject without whom there is no correlation at all moves it most. Of equals, the first is named.
        let moved = |subject: usize| (without[subject] - r).abs().min(f64::INFINITY);
        let most = (0..count).map(moved).fold(0.0, f64::max);
        let influential = (0..count).find(|&subject| !r.is_nan() && moved(subject) >= most - 1e-12);
        let extreme = |values: &[f64], pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick);
        let ([ci_low, ci_high], [low, high]) =
            (fisher_interval(r, count, design.alpha), design.bootstrap_interval(&pairs, count));
        let result = Table::default()
            .with("n", [count])
            .with("r", [r])
            .with("p", [p])
            .with("ci_low", [ci_low])
            .with("ci_high", [ci_high])
            .with("p_permutation", [design.p_permutation(&pairs)])
            .with("bootstrap_low", [low])
            .with("bootstrap_high", [high])
            .with("loo_min", [extreme(&without, f64::min)])
            .with("loo_max", [extreme(&without, f64::max)])
            .with("loo_max_p", [extreme(&p_without, f64::max)])
            .with("most_influential", [influential.map(|subject| &subjects[subject])]);
        let values = Table::default().with("subject", &subjects).with("x", &x).with("y", &y);
        let values = values.with("r_without", &without).with("p_without", &p_without);

        let mut layers = vec![Layer::new("subjects", Colour::Series(0), plots::points(points))];
        let mut caption = "A measure is the same in all subjects, so there is no correlation.".to_owned();
        if let Some(subject) = influential {
            let name = format!("sub-{}", subjects[subject]);
            caption = format!(
                "r = {r:.2}, {}. Without {name}, r = {:.2}, {}.",
                p_text(p),
                without[subject],
                p_text(p_without[subject])
            );
            layers.push(Layer::new(name, Colour::Series(1), plots::points(&points[subject..=subject])));
            layers.push(Layer::new("least squares", Colour::Muted, regression_line(&x, &y)));
        }
        let plot = Plot { x: Axis::new(&self.x.label), y: Axis::new(&self.y.label), layers };
        let figure = Figure::new("Subjects", Content::Plot(plot)).caption(caption).source("values.tsv");
        Ok(Analysis { subjects, tables: [result, values], figure: Some(figure) })
    }
}

fn regression_line(x: &[f64], y: &[f64]) -> Mark {
    let slope = pearson(x, y) * (variance(y) / variance(x)).sqrt();
    let ends = [f64::min, f64::max].map(|pick| x.iter().copied().fold(x[0], pick));
    Mark::Line { x: plots::narrowed(ends), y: plots::narrowed(ends.map(|end| mean(y) + slope * (end - mean(x)))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares of 600 studies in which t and the permutations find a correlation, and each interval holds `truth`.
    fn shares(truth: f64, method: Method) -> [f64; 4] {
        let random = Random::new(0, "test");
        let design = Design { method, tail: Tail::Both, permutations: 199, bootstraps: 200, alpha: 0.05, random };
        let mut shares = [0.0; 4];
        for study in 0..600 {
            let mut stream = Random::new(1, "data").stream(study);
            let x: Vec<f64> = (0..30).map(|_| stream.normal()).collect();
            let y: Vec<f64> = x.iter().map(|x| truth * x + (1.0 - truth * truth).sqrt() * stream.normal()).collect();
            let pairs = Pairs::new(&x, &y, method == Method::Spearman);
            let holds = |[low, high]: [f64; 2]| (low..high).contains(&truth);
            let outcomes = [
                p_of_r(pairs.r(), 30, Tail::Both) <= 0.05,
                design.p_permutation(&pairs) <= 0.05,
                holds(fisher_interval(pairs.r(), 30, 0.05)),
                holds(design.bootstrap_interval(&pairs, 30)),
            ];
            shares.iter_mut().zip(outcomes).for_each(|(share, outcome)| *share += f64::from(outcome) / 600.0);
        }
        shares
    }

    #[test]
    fn false_positives_come_at_the_nominal_rate() {
        for shares in [Method::Pearson, Method::Spearman].map(|method| shares(0.0, method)) {
            assert!(shares[..2].iter().all(|share| (0.025..0.078).contains(share)), "{shares:?}");
        }
    }

    #[test]
    fn a_planted_correlation_is_found_and_covered() {
        let [by_t, by_permutation, fisher, bootstrap] = shares(0.7, Method::Pearson);
        assert!(by_t > 0.97 && by_permutation > 0.97 && (0.92..0.98).contains(&fisher) && bootstrap > 0.88);
    }
}
