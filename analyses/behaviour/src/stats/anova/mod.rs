//! `stats.anova`.

mod design;
mod effects;

use cohortex_figure::{Axis, Content, Figure};
use cohortex_formats::expr::Expr;
use cohortex_formats::table::{Column, Table};
use cohortex_task::{Context, Cx, Input, Io, Job, Jobs, List, Needs, Result, Step, ensure, invalid, suggestion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use design::Design;
use effects::{Effect, effects};

use super::averages::{Averages, Use};
use super::each::{Analysis, analyse_each};
use super::measure::{Defaults, Measure, Resolved};
use super::{Tested, add_holm};
use crate::plots;

/// A repeated-measures or mixed analysis of variance, with sphericity corrections and post hoc tests.
///
/// Rows are first averaged for each subject and cell. Sums of squares are of type III, as in SPSS and afex.
///
/// Results: `anova.tsv` (main), `cells.tsv`, `values.tsv`, and `posthoc.tsv` if asked for.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Anova {
    /// A table of trials or of means.
    table: Input,
    /// The column that names the subjects. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The rows to use. Default: all.
    r#where: Option<Expr>,
    /// Columns: the analysis is repeated for every combination of their levels.
    #[serde(default)]
    each: List<String>,
    /// The dependent variable.
    value: Expr,
    /// The columns that vary within subjects.
    #[serde(default)]
    within: List<String>,
    /// The subjects' groups: a column, or a measure, whose factor is then named `group`.
    between: Option<Measure>,
    /// When `p` has Greenhouse and Geisser's correction.
    #[serde(default)]
    correction: Correction,
    /// What happens to a subject with an empty cell.
    #[serde(default)]
    incomplete: Incomplete,
    /// Terms whose levels are compared in pairs: `"a"`, or `"a | b"` for a at each level of b.
    #[serde(default)]
    posthoc: List<String>,
    /// The level of Mauchly's test, for `correction = "auto"`.
    #[serde(default = "super::default_alpha")]
    alpha: f64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Correction {
    /// Always, since Mauchly's test is weak in small samples.
    #[default]
    Always,
    /// Where Mauchly's test is significant or impossible.
    Auto,
    /// Never.
    None,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Incomplete {
    /// The step fails, naming the subject and the cell.
    #[default]
    Error,
    /// The subject is left out and named.
    Drop,
}

/// A post hoc term, with the indices of its factors.
#[derive(Serialize, Deserialize)]
struct Term {
    text: String,
    factor: usize,
    at: Option<usize>,
}

impl Anova {
    fn defaults(&self) -> Defaults<'_> {
        Defaults {
            table: Some(&self.table),
            subject_column: self.subject_column.as_deref(),
            condition: self.r#where.as_ref(),
        }
    }

    fn between_name(&self) -> Option<&str> {
        self.between
            .as_ref()
            .map(|between| between.parts.value.as_name().filter(|_| between.is_plain).unwrap_or("group"))
    }

    fn factors(&self) -> Vec<String> {
        self.between_name().map(str::to_owned).into_iter().chain(self.within.iter().cloned()).collect()
    }

    fn terms(&self) -> Result<Vec<Term>> {
        let factors = self.factors();
        let index = |name: &str| {
            let name = name.trim().trim_matches('`');
            factors.iter().position(|factor| factor == name).with_context(|| {
                format!(
                    "`{name}` is no factor of this analysis{}",
                    suggestion(name, factors.iter().map(String::as_str))
                )
            })
        };
        let term = |text: &String| {
            let (factor, at) = text.split_once('|').map_or((&**text, None), |(factor, at)| (factor, Some(at)));
            let term = Term { text: text.clone(), factor: index(factor)?, at: at.map(index).transpose()? };
            ensure!(term.at != Some(term.factor), "`{text}` needs two different factors");
            Ok(term)
        };
        self.posthoc.iter().map(term).collect::<Result<_>>().map_err(|error| invalid("posthoc", error.to_string()))
    }
}

impl Step for Anova {
    const NAME: &str = "stats.anova";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Test>();
    }

    fn check(&self) -> Result<()> {
        let factors = self.factors();
        ensure!(!factors.is_empty(), invalid("within", "an analysis of variance needs `within` or `between`"));
        super::check_distinct("within", &factors)?;
        if let Some(name) = self.within.iter().find(|name| self.each.contains(name)) {
            return Err(invalid("each", format!("`{name}` cannot be in both `each` and `within`")));
        }
        self.between.iter().try_for_each(|between| self.defaults().check("between", between))?;
        self.terms()?;
        super::check_common(self.alpha, &self.each, &[])
    }

    fn methods(&self) -> String {
        let within = (!self.within.is_empty()).then(|| format!("{} within subjects", self.within.join(" × ")));
        let factors: Vec<_> =
            within.into_iter().chain(self.between.as_ref().map(|by| format!("{by} between subjects"))).collect();
        format!(
            "Subjects' cell means of {} entered an analysis of variance with type III sums of squares ({}). Degrees \
             of freedom were {}.{}",
            self.value,
            factors.join(", and "),
            match self.correction {
                Correction::Always => "corrected after Greenhouse and Geisser (1959)".into(),
                Correction::Auto => format!(
                    "corrected after Greenhouse and Geisser (1959) where Mauchly's test gave p < {} or was impossible",
                    self.alpha
                ),
                Correction::None => "not corrected for sphericity".to_owned(),
            },
            if self.posthoc.is_empty() {
                ""
            } else {
                " Post hoc t-tests were adjusted within each term by Holm's method."
            }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("anova.tsv");
        let between = self.defaults().resolve_optional(cx, &self.between).await?;
        let tested = cx.task(Test {
            value: self.defaults().resolve(cx, &Measure::plain(self.value.clone())).await?,
            between: self.between_name().map(str::to_owned).zip(between),
            within: self.within.to_vec(),
            each: self.each.to_vec(),
            correction: self.correction,
            incomplete: self.incomplete,
            terms: self.terms()?,
            alpha: self.alpha,
        });
        let names = ["anova.tsv", "cells.tsv", "values.tsv", "posthoc.tsv"];
        super::publish(cx, &tested, &names[..if self.posthoc.is_empty() { 3 } else { 4 }]);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Test {
    value: Resolved,
    between: Option<(String, Resolved)>,
    within: Vec<String>,
    each: Vec<String>,
    correction: Correction,
    incomplete: Incomplete,
    terms: Vec<Term>,
    alpha: f64,
}

impl Job for Test {
    const OP: &str = "stats.anova";
    type Out = Tested;

    fn needs(&self) -> Needs {
        super::needs([&self.value].into_iter().chain(self.between.as_ref().map(|(_, between)| between)))
    }

    fn run(&self, io: &Io) -> Result<Tested> {
        let values = Averages::read(io, &self.value, &self.each, &self.within, Use::Numbers)?;
        let read_groups = |between| Averages::read(io, between, &self.each, &[], Use::Groups);
        let between = self.between.as_ref().map(|(_, between)| read_groups(between)).transpose()?;
        let measures: Vec<&Averages> = [&values].into_iter().chain(&between).collect();
        let analyses = analyse_each(io, &self.each, &measures, |entries| {
            let groups = between.as_ref().map(|between| between.groups(entries[1])).transpose()?;
            let between = self.between.as_ref().map(|(name, _)| &**name).zip(groups);
            self.analyse(
                io,
                Design::new(&values, entries[0], &self.within, between, self.incomplete == Incomplete::Drop)?,
            )
        })?;
        if !self.terms.is_empty() {
            io.show(
                &Figure::new("Post hoc tests", plots::excerpt(&analyses.tables[3], |_| true)).source("posthoc.tsv"),
            );
        }
        Tested::new(io, analyses, "anova.tsv", &["ss", "ss_error", "mauchly_w", "p_gg"])
    }
}

impl Test {
    fn analyse(&self, io: &Io, design: Design) -> Result<Analysis<4>> {
        let levels: Vec<usize> = design.within().iter().map(|factor| factor.levels.len()).collect();
        let effects = effects(&design.cells, &levels, &design.groups);
        for factor in design.within().iter().filter(|factor| factor.levels.len() == 1) {
            let problem = format!("`{}` has only the level `{}`", factor.name, factor.levels[0]);
            ensure!(!effects.is_empty(), "{problem}, so there is nothing to test");
            io.warn(format!("{problem}, so it has no effect to test"));
        }
        let mut posthoc = Table::default();
        for term in &self.terms {
            let mut tests = design.pairwise(term.factor, term.at)?;
            add_holm(&mut tests)?;
            tests.insert(0, "term", Column::repeat(&term.text, tests.len()));
            posthoc.append(&tests);
        }
        let tables = [self.tabulate(&design, &effects), design.cells_table(), design.values_table(), posthoc];
        Ok(Analysis { figure: self.figure(&design), subjects: design.subjects, tables })
    }

    fn tabulate(&self, design: &Design, effects: &[Effect]) -> Table {
        let name = |effect: &Effect| {
            let between = design.factors.first().filter(|_| effect.with_between);
            let factors = between.into_iter().chain(effect.within.iter().map(|&factor| &design.within()[factor]));
            factors.map(|factor| &*factor.name).collect::<Vec<_>>().join(":")
        };
        let p = |effect: &Effect| match self.correction {
            Correction::None => effect.p(1.0),
            Correction::Auto if effect.error.mauchly_p >= self.alpha => effect.p(1.0),
            _ => effect.p(effect.error.epsilon),
        };
        let each = |pick: fn(&Effect) -> f64| effects.iter().map(pick);
        Table::default()
            .with("effect", effects.iter().map(name))
            .with("df1", each(|effect| effect.dof[0]))
            .with("df2", each(|effect| effect.dof[1]))
            .with("ss", each(|effect| effect.ss))
            .with("ss_error", each(|effect| effect.error.ss))
            .with("f", each(Effect::f))
            .with("partial_eta_squared", each(|effect| 1.0 / (1.0 + effect.dof[1] / (effect.dof[0] * effect.f()))))
            .with("mauchly_w", each(|effect| effect.error.mauchly_w))
            .with("mauchly_p", each(|effect| effect.error.mauchly_p))
            .with("epsilon_gg", each(|effect| effect.error.epsilon))
            .with("p_uncorrected", each(|effect| effect.p(1.0)))
            .with("p_gg", each(|effect| effect.p(effect.error.epsilon)))
            .with("p", effects.iter().map(p))
    }

    fn figure(&self, design: &Design) -> Option<Figure> {
        let (places, samples): (Vec<_>, Vec<_>) = design.samples().into_iter().unzip();
        let factors: Vec<&str> = design.factors.iter().map(|factor| &*factor.name).collect();
        let x = Axis::new(factors.join(", "))
            .categories(places.into_iter().map(|place| design.level_names(place).join(", ")));
        (samples.len() <= plots::MOST_LEVELS).then(|| {
            let plot = plots::by_level(x, Axis::new(&self.value.label), &samples, !design.has_between);
            Figure::new("Subjects", Content::Plot(plot)).source("values.tsv")
        })
    }
}
