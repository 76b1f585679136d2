//! `stats.ttest`.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark};
use cohortex_formats::expr::Expr;
use cohortex_formats::table::{Column, Table};
use cohortex_numerics::descriptive::{mean, standard_error};
use cohortex_numerics::permutation::SignFlips;
use cohortex_numerics::ttest::{Estimate, Moments, Tail};
use cohortex_task::{Cx, Input, Io, Job, Jobs, Label, List, Needs, Random, Result, Step, ensure, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::averages::{Averages, Use, without_rounding};
use super::each::{Analysis, analyse_each, check_count};
use super::measure::{Defaults, Measure, Resolved};
use super::{Tested, add_holm, p_text, permutation_p};
use crate::plots;

/// A one-sample, paired or two-group t-test across subjects, with a permutation test beside it.
///
/// `x`, `y` and `group` are measures: an expression on the step's `table`, or a table with its own. A measure gives
/// one value for each subject. Subjects who lack one are left out and named.
///
/// Results: `test.tsv` (main), `values.tsv` and `cells.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TTest {
    /// The table of measures that name none.
    table: Option<Input>,
    /// The column that names the subjects. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The rows of measures that have no `where` of their own. Default: all.
    r#where: Option<Expr>,
    /// Columns: the test is repeated for every combination of their levels.
    #[serde(default)]
    each: List<String>,
    /// What is tested.
    x: Measure,
    /// For a paired test: it is subtracted from `x`.
    y: Option<Measure>,
    /// A measure or text column with two values. The test is then of the later level less the earlier.
    group: Option<Measure>,
    /// The mean, or difference, under the null hypothesis.
    #[serde(default)]
    null: f64,
    /// Whether the groups share a variance, as Student's test has it. Otherwise Welch's test is used.
    #[serde(default)]
    equal_variance: bool,
    /// The side of `null` that counts.
    #[serde(default)]
    tail: Tail,
    /// Sign flips, or shuffles of the groups. If there are no more different flips than this, all are used.
    #[serde(default = "super::default_draws")]
    permutations: u64,
    /// The confidence interval is two-sided, at 1 − `alpha`.
    #[serde(default = "super::default_alpha")]
    alpha: f64,
}

impl TTest {
    fn defaults(&self) -> Defaults<'_> {
        Defaults {
            table: self.table.as_ref(),
            subject_column: self.subject_column.as_deref(),
            condition: self.r#where.as_ref(),
        }
    }
}

impl Step for TTest {
    const NAME: &str = "stats.ttest";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Test>();
    }

    fn check(&self) -> Result<()> {
        for (key, measure) in [("x", Some(&self.x)), ("y", self.y.as_ref()), ("group", self.group.as_ref())] {
            measure.map_or(Ok(()), |measure| self.defaults().check(key, measure))?;
        }
        ensure!(self.null.is_finite(), invalid("null", "`null` is a finite number"));
        super::check_common(self.alpha, &self.each, &[("permutations", self.permutations)])
    }

    fn methods(&self) -> String {
        let test = match (&self.group, &self.y) {
            (Some(_), _) if self.equal_variance => "Student's two-sample t-test",
            (Some(_), _) => "Welch's t-test",
            (None, Some(_)) => "a paired t-test",
            (None, None) => "a one-sample t-test",
        };
        format!(
            "{}{} was tested against {} across subjects by {test} ({}-sided), and by {} {}.{}",
            self.x,
            self.y.as_ref().map(|y| format!(" less {y}")).unwrap_or_default(),
            self.null,
            if self.tail == Tail::Both { "two" } else { "one" },
            self.permutations,
            self.group.as_ref().map_or("sign flips".into(), |group| format!("permutations of the groups, {group}")),
            if self.each.is_empty() { "" } else { " P-values were adjusted across the tests by Holm's method." }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("test.tsv");
        let defaults = self.defaults();
        let Self { null, equal_variance, tail, permutations, alpha, .. } = *self;
        let tested = cx.task(Test {
            x: defaults.resolve(cx, &self.x).await?,
            y: defaults.resolve_optional(cx, &self.y).await?,
            group: defaults.resolve_optional(cx, &self.group).await?,
            each: self.each.to_vec(),
            design: Design { null, equal_variance, tail, permutations, alpha, random: cx.random("permutations") },
        });
        super::publish(cx, &tested, &["test.tsv", "values.tsv", "cells.tsv"]);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Design {
    null: f64,
    equal_variance: bool,
    tail: Tail,
    permutations: u64,
    alpha: f64,
    random: Random,
}

impl Design {
    /// With the permutation test's p.
    fn one_sample(&self, values: &[f64]) -> (Estimate, f64) {
        let shifted: Vec<f64> = values.iter().map(|value| value - self.null).collect();
        let flips = SignFlips::new(values.len(), self.permutations);
        // Flips leave the sum of squares alone, so t rises with the sum.
        let flipped = |index| {
            let mut stream = self.random.stream(index);
            flips.signs(index, || stream.word()).zip(&shifted).map(|(sign, value)| sign * value).sum()
        };
        let scale = shifted.iter().map(|value| value.abs()).sum();
        (Estimate::one_sample(values), permutation_p(shifted.iter().sum(), scale, self.tail, flips.count(), flipped))
    }

    fn two_groups(&self, earlier: &[f64], later: &[f64]) -> (Estimate, f64) {
        let estimate =
            |earlier, later| Estimate::two_samples(Moments::of(earlier), Moments::of(later), self.equal_variance);
        let pooled: Vec<f64> = earlier.iter().copied().chain(later.iter().map(|value| value - self.null)).collect();
        let t = |values: &[f64]| {
            let (a, b) = values.split_at(earlier.len());
            let estimate = Estimate::two_samples(Moments::of(a), Moments::of(b), self.equal_variance);
            estimate.mean / estimate.standard_error
        };
        let shuffled = |index| {
            let mut values = pooled.clone();
            self.random.stream(index).shuffle(&mut values);
            t(&values)
        };
        (estimate(earlier, later), permutation_p(t(&pooled), 1.0, self.tail, self.permutations, shuffled))
    }
}

#[derive(Serialize, Deserialize)]
struct Test {
    x: Resolved,
    y: Option<Resolved>,
    group: Option<Resolved>,
    each: Vec<String>,
    design: Design,
}

/// One subject's measures.
struct Row {
    subject: Label,
    x: f64,
    y: Option<f64>,
    group: Option<String>,
}

impl Row {
    fn value(&self) -> f64 {
        self.y.map_or(self.x, |y| without_rounding(self.x - y, [self.x, y]))
    }
}

impl Job for Test {
    const OP: &str = "stats.ttest";
    type Out = Tested;

    fn needs(&self) -> Needs {
        super::needs([&self.x].into_iter().chain(&self.y).chain(&self.group))
    }

    fn run(&self, io: &Io) -> Result<Tested> {
        let read = |measure, usage| Averages::read(io, measure, &self.each, &[], usage);
        let x = read(&self.x, Use::Numbers)?;
        let y = self.y.as_ref().map(|y| read(y, Use::Numbers)).transpose()?;
        let group = self.group.as_ref().map(|group| read(group, Use::Groups)).transpose()?;
        let measures: Vec<&Averages> = [&x].into_iter().chain(&y).chain(&group).collect();
        let mut analyses = analyse_each(io, &self.each, &measures, |entries| {
            let y = y.as_ref().map(|y| y.numbers(entries[1])).transpose()?;
            let groups = group.as_ref().map(|group| group.groups(entries[entries.len() - 1])).transpose()?;
            let join = |(subject, x): (&Label, f64)| {
                let y = y.as_ref().map_or(Some(None), |y| y.get(subject).copied().map(Some))?;
                let group = groups.as_ref().map_or(Some(None), |groups| groups.get(subject).cloned().map(Some))?;
                Some(Row { subject: subject.clone(), x, y, group })
            };
            self.analyse(x.numbers(entries[0])?.into_iter().filter_map(join).collect())
        })?;
        add_holm(&mut analyses.tables[0])?;
        Tested::new(io, analyses, "test.tsv", &[])
    }
}

impl Test {
    /// The values of each group, with its name.
    fn groups(&self, group: &Resolved, rows: &[Row]) -> Result<Vec<(String, Vec<f64>)>> {
        let levels = rows.iter().map(|row| &row.group).collect::<Column>().levels();
        let (label, count) = (&group.label, levels.names.len());
        let shown = levels.names[..count.min(5)].join("`, `");
        ensure!(count == 2, "`group` needs two values, but `{label}` has {count}, such as `{shown}`");
        let values = levels.rows().into_iter().map(|members| members.iter().map(|&row| rows[row].value()).collect());
        let groups: Vec<(String, Vec<f64>)> = levels.names.iter().cloned().zip(values).collect();
        for (name, values) in groups.iter().filter(|_| !self.design.equal_variance) {
            ensure!(values.len() > 1, "`{label}` is `{name}` in only one subject, and Welch's test needs two");
        }
        Ok(groups)
    }

    fn analyse(&self, rows: Vec<Row>) -> Result<Analysis<3>> {
        check_count(rows.len())?;
        let Design { null, tail, alpha, .. } = self.design;
        let (cells, (estimate, p_permutation)) = if let Some(group) = &self.group {
            let groups = self.groups(group, &rows)?;
            let result = self.design.two_groups(&groups[0].1, &groups[1].1);
            (groups, result)
        } else {
            let mut cells = vec![("x".to_owned(), rows.iter().map(|row| row.x).collect())];
            cells.extend(rows.iter().map(|row| row.y).collect::<Option<Vec<f64>>>().map(|y| ("y".to_owned(), y)));
            (cells, self.design.one_sample(&rows.iter().map(Row::value).collect::<Vec<_>>()))
        };
        let (t, dof, [low, high]) = (estimate.t(null), estimate.dof, estimate.interval(alpha));
        let (p, p_permutation) = (tail.p_of_t(t, dof), (!t.is_nan()).then_some(p_permutation));
        let mut test = Table::new(["n", "mean", "ci_low", "ci_high", "t", "df", "p", "p_permutation", "cohen_d"]);
        test.push(&[&rows.len(), &estimate.mean, &low, &high, &t, &dof, &p, &p_permutation, &estimate.cohen_d(null)]);
        let mut values = Table::new(["subject", "x", "y", "group"]);
        rows.iter().for_each(|row| values.push(&[&row.subject, &row.x, &row.y, &row.group]));
        let mut means = Table::new(["level", "n", "mean", "sem"]);
        cells.iter().for_each(|(level, own)| means.push(&[level, &own.len(), &mean(own), &standard_error(own)]));

        let caption = match t.is_nan() {
            true => "The values have no spread, so there is no test.".to_owned(),
            false => format!("t({}) = {t:.2}, {}.", (dof * 10.0).round() / 10.0, p_text(p)),
        };
        let figure = Some(self.figure(cells).caption(caption));
        Ok(Analysis {
            subjects: rows.into_iter().map(|row| row.subject).collect(),
            tables: [test, values, means],
            figure,
        })
    }

    fn figure(&self, cells: Vec<(String, Vec<f64>)>) -> Figure {
        let (names, samples): (Vec<String>, Vec<Vec<f64>>) = cells.into_iter().unzip();
        let labels = || [&self.x].into_iter().chain(&self.y).map(|measure| &*measure.label);
        let (x, y) = match &self.group {
            Some(group) => (Axis::new(&group.label).categories(names), labels().collect::<Vec<_>>().join(" − ")),
            None => (Axis::default().categories(labels()), "value".into()),
        };
        let mut plot = plots::by_level(x, Axis::new(y), &samples, self.group.is_none());
        if samples.len() == 1 {
            plot.layers.push(Layer::new("null", Colour::Ink, Mark::Horizontal(self.design.null as f32)));
        }
        Figure::new("Subjects", Content::Plot(plot)).source("values.tsv")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn design(tail: Tail) -> Design {
        Design {
            null: 1.0,
            equal_variance: false,
            tail,
            permutations: 199,
            alpha: 0.05,
            random: Random::new(0, "test"),
        }
    }

    /// The shares of 1,000 studies in which each test finds the effect: t and permutation, for one sample and two.
    fn found(effect: f64) -> [f64; 4] {
        let (design, mut found) = (design(Tail::Both), [0.0; 4]);
        for study in 0..1000 {
            let mut stream = Random::new(1, "data").stream(study);
            let mut sample = |size, mean: f64| (0..size).map(|_| mean + stream.normal()).collect::<Vec<_>>();
            let (earlier, later) = (sample(9, 0.0), sample(12, design.null + effect));
            let tests = [design.one_sample(&later), design.two_groups(&earlier, &later)];
            let p = tests.map(|(estimate, p)| [Tail::Both.p_of_t(estimate.t(design.null), estimate.dof), p]);
            found.iter_mut().zip(p.as_flattened()).for_each(|(share, &p)| *share += f64::from(p <= 0.05) / 1000.0);
        }
        found
    }

    #[test]
    fn false_positives_come_at_the_nominal_rate() {
        assert!(found(0.0).iter().all(|share| (0.03..0.072).contains(share)), "{:?}", found(0.0));
    }

    #[test]
    fn a_planted_effect_is_found() {
        assert!(found(2.0).iter().all(|&share| share > 0.95));
    }

    #[test]
    fn few_subjects_get_an_exact_test_in_which_ties_count() {
        // Of the 8 flips of 0.1, 0.2 and -0.3, five have a sum of at least 0.
        assert_eq!(design(Tail::Greater).one_sample(&[1.1, 1.2, 0.7]).1, 5.0 / 8.0);
    }
}
