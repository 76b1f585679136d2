//! From events to a run's design.

use std::collections::BTreeMap;
use std::ops::Range;

use cohortex_formats::expr::{Expr, rows_where};
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::View;
use cohortex_task::{Context, List, Result, bail, ensure, suggestion};
use cohortex_toolkit::Timing;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::hrf::{Event, Hrf};
use crate::high_pass::Drift;
use crate::linear::{Span, centred, clear_rounding, length, subtract};
use crate::parameter::{by_form, read};

/// More conditions than this come from a column of measurements.
const MOST_CONDITIONS: usize = 2000;

/// Events that share one column of the design.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Regressor {
    /// The rows of the events that it models. Default: all.
    pub r#where: Option<Expr>,
    /// Seconds on the scanner's clock. Default: the column `onset`.
    pub onset: Option<Expr>,
    /// Seconds; 0 is an impulse. Default: the column `duration`.
    pub duration: Option<Expr>,
    /// A number, or an expression for a parametric modulator. Default: 1.
    pub height: Option<Expr>,
    /// Subtracts the mean height of the run's rows. Default: true if `height` names a column.
    pub centre: Option<bool>,
    /// Earlier regressors whose part is taken out of this one. That changes their estimates, not this one's.
    #[serde(default)]
    pub orthogonalize: List<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Conditions {
    Columns(List<String>),
    Named(IndexMap<String, Expr>),
}

impl<'de> Deserialize<'de> for Conditions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_form(deserializer, |value| match value.is_object() {
            true => read(value).map(Self::Named),
            false => read(value).map(Self::Columns),
        })
    }
}

/// A regressor with its rows among all of a subject's events.
pub struct Selected {
    pub name: String,
    rows: Vec<usize>,
    regressor: Regressor,
}

pub fn select(
    conditions: Option<&Conditions>,
    regressors: &IndexMap<String, Regressor>,
    events: &Table,
) -> Result<Vec<Selected>> {
    let selection = |name: &String, regressor: Regressor| {
        let rows = rows_where(regressor.r#where.as_ref(), events).with_context(|| format!("the regressor `{name}`"))?;
        Ok(Selected { name: name.clone(), rows, regressor })
    };
    let mut selected = match conditions {
        None if regressors.is_empty() => combinations(&["trial_type".into()], events)?,
        None => Vec::new(),
        Some(Conditions::Columns(columns)) => combinations(columns, events)?,
        Some(Conditions::Named(named)) => (named.iter())
            .map(|(name, rule)| selection(name, Regressor { r#where: Some(rule.clone()), ..Regressor::default() }))
            .collect::<Result<_>>()?,
    };
    for (name, regressor) in regressors {
        let known = || selected.iter().map(|one| one.name.as_str());
        if let Some(other) = regressor.orthogonalize.iter().find(|other| known().all(|name| name != *other)) {
            bail!("`{name}` is orthogonalised against `{other}`, which is unknown{}", suggestion(other, known()));
        }
        selected.push(selection(name, regressor.clone())?);
    }
    Ok(selected)
}

/// A regressor for each combination of the columns' values that occurs.
fn combinations(columns: &[String], events: &Table) -> Result<Vec<Selected>> {
    let levels = columns.iter().map(|name| Ok(events.column(name)?.levels())).collect::<Result<Vec<_>>>()?;
    let mut rows: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
    for row in 0..events.len() {
        if let Some(codes) = levels.iter().map(|levels| levels.codes[row]).collect() {
            rows.entry(codes).or_default().push(row);
        }
    }
    let count = rows.len();
    ensure!(count <= MOST_CONDITIONS, "`conditions` gives {count} regressors, past the limit of {MOST_CONDITIONS}");
    let selection = |(codes, rows): (Vec<usize>, _)| {
        let values: Vec<&str> = codes.iter().zip(&levels).map(|(&code, levels)| &*levels.names[code]).collect();
        Selected { name: values.join("_"), rows, regressor: Regressor::default() }
    };
    Ok(rows.into_iter().map(selection).collect())
}

impl Selected {
    /// Its events among `rows`, without those that lack a value.
    pub fn events(&self, table: &Table, rows: &Range<usize>) -> Result<Vec<Event>> {
        let rows: Vec<usize> = self.rows.iter().copied().filter(|row| rows.contains(row)).collect();
        let Regressor { onset, duration, height, centre, .. } = &self.regressor;
        let numbers = |given: &Option<Expr>, default: Expr| given.as_ref().unwrap_or(&default).numbers_at(table, &rows);
        let (onsets, durations) =
            (numbers(onset, Expr::column("onset"))?, numbers(duration, Expr::column("duration"))?);
        let mut events = Vec::new();
        for (index, height) in numbers(height, Expr::constant(1.0))?.into_iter().enumerate() {
            let (onset, duration) = (onsets[index], durations[index]);
            if [onset, duration, height].iter().any(|value| value.is_nan()) {
                continue;
            } else if duration < 0.0 || !(onset + duration + height).is_finite() {
                let place = table.place(rows[index]);
                bail!("{place}: an event cannot have onset {onset}, duration {duration} and height {height}");
            }
            events.push(Event { onset, duration, height });
        }
        if centre.unwrap_or(height.as_ref().is_some_and(|height| height.names().next().is_some())) {
            let heights = centred(&events.iter().map(|event| event.height).collect::<Vec<_>>());
            events.iter_mut().zip(heights).for_each(|(event, height)| event.height = height);
        }
        Ok(events)
    }
}

#[derive(Default)]
pub struct Design {
    pub names: Vec<String>,
    pub columns: Vec<Vec<f64>>,
    /// How many of the first columns come from events.
    modelled: usize,
}

pub fn derivative_name(name: &str) -> String {
    format!("{name}_derivative")
}

impl Design {
    /// The convolved regressors that have events, each followed by its derivative if that is wanted.
    pub fn of_events(
        regressors: &[(&Selected, Vec<Event>)],
        (hrf, with_derivatives): (Hrf, bool),
        timing: Timing,
        volumes: usize,
    ) -> Result<Self> {
        let mut convolved: IndexMap<&str, [Vec<f64>; 2]> = IndexMap::new();
        let mut design = Self::default();
        for (selected, events) in regressors.iter().filter(|(_, events)| !events.is_empty()) {
            let [mut response, mut slope] = hrf.convolve(events, timing, volumes);
            let named: Vec<_> =
                selected.regressor.orthogonalize.iter().filter_map(|name| convolved.get(&**name)).collect();
            let multiples = orthogonalize(&mut response, named.iter().map(|[response, _]| response))?;
            named.iter().zip(multiples).for_each(|([_, other], multiple)| subtract(&mut slope, multiple, other));
            design.push(selected.name.clone(), response.clone())?;
            if with_derivatives {
                let mut own_slope = slope.clone();
                orthogonalize(&mut own_slope, [&response])?;
                design.push(derivative_name(&selected.name), own_slope)?;
            }
            convolved.insert(&selected.name, [response, slope]);
        }
        design.modelled = design.columns.len();
        Ok(design)
    }

    pub fn push(&mut self, name: String, column: Vec<f64>) -> Result<()> {
        ensure!(!self.names.contains(&name), "the design has two columns named `{name}`; rename one");
        self.names.push(name);
        self.columns.push(column);
        Ok(())
    }

    /// Subtracts from each column its drift, as was done to the series.
    pub fn filter(&mut self, drift: &Drift) {
        for (index, column) in self.columns.iter_mut().enumerate() {
            let mut filtered = column.clone();
            drift.add_to(&mut filtered, 1, -1.0, View::column_vector(column));
            clear_rounding(&mut filtered, length(column));
            // A cosine that the filter takes out whole stays: it stands for a degree of freedom that the series lost.
            if index < self.modelled || length(&filtered) > 0.0 {
                *column = filtered;
            }
        }
    }

    pub fn table(&self) -> Table {
        self.names.iter().zip(&self.columns).fold(Table::default(), |table, (name, column)| table.with(name, column))
    }
}

/// Regresses `column` on `others` and a constant, subtracts the part of `others`, and gives their multiples.
fn orthogonalize<'a>(column: &mut [f64], others: impl IntoIterator<Item = &'a Vec<f64>>) -> Result<Vec<f64>> {
    let others: Vec<_> = others.into_iter().collect();
    if others.is_empty() {
        return Ok(Vec::new());
    }
    let multiples = Span::new(&others.iter().map(|other| centred(other)).collect::<Vec<_>>())?.coefficients(column);
    let before = length(column);
    others.iter().zip(&multiples).for_each(|(other, &multiple)| subtract(column, multiple, other));
    clear_rounding(column, before);
    Ok(multiples)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linear::dot;

    fn design(regressors: &str, events: &str) -> Design {
        let table = Table::parse(events.as_bytes(), "events.tsv").unwrap();
        let selected = select(None, &serde_json::from_str(regressors).unwrap(), &table).unwrap();
        let events: Vec<_> = selected.iter().map(|one| (one, one.events(&table, &(0..table.len())).unwrap())).collect();
        Design::of_events(&events, (Hrf::Spm, true), Timing { tr: 2.0, start: 0.0 }, 50).unwrap()
    }

    const EVENTS: &str =
        "onset\tduration\ta\tb\ttrial_type\n3\t1\t1\t2\tgo\n22\t0\t4\t1\tstop\n41\t2\t2\t7\tgo\n60\t1\tn/a\t3\tn/a\n";

    #[test]
    fn orthogonalised_columns_and_derivatives_are_uncorrelated_with_their_partners() {
        let given = r#"{"a": {"height": "a"}, "b": {"height": "b", "orthogonalize": "a"}, "none": {"where": "a > 9"}}"#;
        let design = design(given, EVENTS);
        assert_eq!(design.names, ["a", "a_derivative", "b", "b_derivative"]);
        for (one, other) in [(0, 1), (0, 2), (2, 3)] {
            assert!(dot(&centred(&design.columns[one]), &design.columns[other]).abs() < 1e-12);
        }
    }

    #[test]
    fn conditions_are_the_default_and_a_constant_modulator_is_exactly_zero() {
        assert_eq!(design("{}", EVENTS).names, ["go", "go_derivative", "stop", "stop_derivative"]);
        assert_eq!(length(&design(r#"{"flat": {"height": "0.1 + 0*b"}}"#, EVENTS).columns[0]), 0.0);
    }
}
