//! A subject's trials, and the checks on what expressions make of them.

use cohortex_formats::expr::{Expr, rows_where};
use cohortex_formats::table::{Cell, Column, Table};
use cohortex_numerics::descriptive::median;
use cohortex_task::{Blob, Io, Label, Result, bail, ensure, invalid};
use cohortex_toolkit::Rows;

pub fn default_rt_range() -> [f64; 2] {
    [0.1, 10.0]
}

pub fn check_rt_range([low, high]: [f64; 2]) -> Result<()> {
    ensure!(0.0 <= low && low < high, invalid("rt_range", "`rt_range` is the shortest and longest time, in seconds"));
    Ok(())
}

/// All of a subject's rows. Expressions give a value for each row that passed `where`.
pub struct Trials {
    pub table: Table,
    pub selected: Vec<usize>,
    /// The first row of each run that has files of its own.
    run_starts: Vec<usize>,
}

impl Trials {
    pub fn read(io: &Io, rows: &Rows, condition: Option<&Expr>) -> Result<Self> {
        let (mut table, mut run_starts) = (Table::default(), Vec::new());
        let mut previous: Option<Option<Label>> = None;
        rows.for_each(io, |labels, part| {
            if previous.replace(labels.run_id()) != Some(labels.run_id()) {
                run_starts.push(table.len());
            }
            table.append(&part);
            Ok(())
        })?;
        ensure!(!table.is_empty(), "{} has no rows; list the subject under `exclude`", table.file());
        Ok(Self { selected: rows_where(condition, &table)?, table, run_starts })
    }

    /// As [`read`](Self::read), but there must be trials.
    pub fn read_some(io: &Io, rows: &Rows, condition: Option<&Expr>) -> Result<Self> {
        let trials = Self::read(io, rows, condition)?;
        if let (Some(condition), 0) = (condition, trials.len()) {
            let file = trials.table.file();
            bail!(
                "`{condition}` holds in none of the subject's rows in {file}; to leave subjects out, use `exclude` or `subjects`"
            );
        }
        Ok(trials)
    }

    pub fn len(&self) -> usize {
        self.selected.len()
    }

    pub fn place(&self, trial: usize) -> String {
        self.table.place(self.selected[trial])
    }

    pub fn cells(&self, expr: &Expr) -> Result<Column> {
        expr.cells_at(&self.table, &self.selected)
    }

    /// Values that are missing or `valid`; `wanted` says what is, in the error.
    pub fn numbers(&self, expr: &Expr, wanted: &str, valid: impl Fn(f64) -> bool) -> Result<Vec<f64>> {
        let values = expr.numbers_at(&self.table, &self.selected)?;
        match values.iter().position(|&value| !value.is_nan() && !valid(value)) {
            Some(trial) => bail!("{}: `{expr}` is {}, but must be {wanted}", self.place(trial), values[trial]),
            None => Ok(values),
        }
    }

    /// Each 1, 0 or missing.
    pub fn binary(&self, expr: &Expr) -> Result<Vec<f64>> {
        self.numbers(expr, "1 or 0; write a comparison, as in `key == 2`", |value| value == 0.0 || value == 1.0)
    }

    /// In seconds, and missing outside `range`.
    pub fn reaction_times(&self, expr: &Expr, [low, high]: [f64; 2]) -> Result<Vec<f64>> {
        let times = expr.numbers_at(&self.table, &self.selected)?;
        let typical = median(&times.iter().copied().filter(|&time| time > 0.0).collect::<Vec<_>>());
        if typical > 20.0 {
            let in_seconds =
                if expr.as_name().is_some() { format!("{expr} / 1000") } else { format!("({expr}) / 1000") };
            bail!(
                "`{expr}` has a median of {typical:.0} in {}, which looks like milliseconds; `rt` is in seconds, so \
                 write `{in_seconds}`",
                self.table.file()
            );
        }
        if typical > 0.0 && !times.iter().any(|time| (low..=high).contains(time)) {
            bail!("`{expr}` has a median of {typical} in {}, and never lies within `rt_range`", self.table.file());
        }
        Ok(times.into_iter().map(|time| if (low..=high).contains(&time) { time } else { f64::NAN }).collect())
    }

    /// Adds a column with a value for each of `trials`, and missing elsewhere.
    pub fn annotate(&mut self, name: &str, trials: &[usize], values: impl IntoIterator<Item = impl Cell>) {
        let mut cells = trials.iter().map(|&trial| self.selected[trial]).zip(values).peekable();
        let column = (0..self.table.len()).map(|row| cells.next_if(|(own, _)| *own == row).map(|(_, value)| value));
        let column = column.collect();
        self.table.set(name, column);
    }

    /// The whole table, as a file for each run.
    pub fn write(&self, io: &Io) -> Result<Vec<Blob>> {
        if self.run_starts.len() == 1 {
            return Ok(vec![io.put(self.table.to_tsv())?]);
        }
        let ends = self.run_starts[1..].iter().copied().chain([self.table.len()]);
        let runs = self.run_starts.iter().zip(ends).map(|(&start, end)| (start..end).collect::<Vec<_>>());
        runs.map(|rows| io.put(self.table.take(&rows).to_tsv())).collect()
    }
}
