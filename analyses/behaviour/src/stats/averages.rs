//! A measure's rows, reduced file by file to sums for each subject and cell.

use std::collections::{BTreeMap, BTreeSet};

use cohortex_formats::expr::rows_where;
use cohortex_formats::table::{Column, Table, same_value, spell};
use cohortex_task::{Context, Io, Label, Result, bail, ensure, suggestion};
use indexmap::IndexMap;

use super::measure::Resolved;

/// A difference that is only the rounding of its terms is none. Otherwise a test would find a spread in it.
pub fn without_rounding(difference: f64, terms: impl IntoIterator<Item = f64>) -> f64 {
    let largest = terms.into_iter().fold(0.0, |largest, term| term.abs().max(largest));
    if difference.abs() < (1e-13 * largest).min(0.5) { 0.0 } else { difference }
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    total: f64,
    count: f64,
}

impl Sum {
    pub fn add(&mut self, other: Sum) {
        (self.total, self.count) = (self.total + other.total, self.count + other.count);
    }

    pub fn mean(self) -> f64 {
        self.total / self.count
    }
}

/// What a measure's values are used as.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Numbers,
    /// The subjects' groups. A bare column is then not averaged, and may hold text.
    Groups,
}

/// An entry for each subject, file and combination of levels.
pub struct Averages<'a> {
    pub measure: &'a Resolved,
    pub subjects: Vec<Label>,
    /// The levels of each column of `each`, if the measure is split by it.
    pub each: Vec<Option<Column>>,
    /// The levels of the factors, then of the measure's `by`.
    pub factors: Vec<Column>,
    pub sums: Vec<Sum>,
    /// In place of the sums, for groups that are read from a column.
    groups: Option<Column>,
    /// Whoever has rows, or should have.
    pub everyone: BTreeSet<Label>,
    pub columns: Vec<String>,
}

impl<'a> Averages<'a> {
    pub fn read(io: &Io, measure: &'a Resolved, each: &[String], factors: &[String], usage: Use) -> Result<Self> {
        let by = measure.contrast.as_ref().map(|(by, _)| by);
        let factors: Vec<&String> = factors.iter().chain(by).collect();
        let reads_groups = usage == Use::Groups && by.is_none() && measure.value.as_name().is_some();
        let mut averages = Self {
            measure,
            subjects: Vec::new(),
            each: vec![None; each.len()],
            factors: vec![Column::default(); factors.len()],
            sums: Vec::new(),
            groups: reads_groups.then(Column::default),
            everyone: measure.rows.expected().cloned().collect(),
            columns: Vec::new(),
        };
        measure.rows.for_each(io, |labels, table| {
            averages.everyone.extend(labels.subject.clone());
            averages.add(&table, each, &factors)
        })?;
        if averages.subjects.is_empty() {
            let condition = measure.condition.as_ref().map(|condition| format!(" where `{condition}` holds"));
            bail!("`{}` has no rows to use{}", measure.rows.name(), condition.unwrap_or_default());
        }
        averages.check_contrast()?;
        Ok(averages)
    }

    fn add(&mut self, table: &Table, each: &[String], factors: &[&String]) -> Result<()> {
        let Resolved { value, condition, contrast, .. } = self.measure;
        self.columns = table.names().to_vec();
        let subjects = table.column("subject")?;
        let starts = (0..table.len()).filter(|&row| row == 0 || subjects.get(row) != subjects.get(row - 1));
        self.everyone.extend(starts.map(|row| Label::from(subjects.get(row))));

        let splits =
            |name: &String| table.has(name) && contrast.as_ref().is_none_or(|(by, _)| !by.eq_ignore_ascii_case(name));
        let each =
            each.iter().map(|name| splits(name).then(|| table.column(name)).transpose()).collect::<Result<Vec<_>>>()?;
        let factors = factors.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        let mut rows = rows_where(condition.as_ref(), table)?;
        rows.retain(|&row| factors.iter().all(|factor| !factor.get(row).is_empty()));
        let groups = self.groups.as_ref().map(|_| value.cells(table)).transpose()?;
        let values = if groups.is_some() { vec![f64::NAN; rows.len()] } else { value.numbers_at(table, &rows)? };

        let keys: Vec<&Column> =
            [subjects].into_iter().chain(each.iter().flatten().chain(&factors).copied()).chain(&groups).collect();
        let (mut cells, mut key) = (IndexMap::<Vec<&str>, (usize, Sum)>::new(), Vec::new());
        for (&row, &number) in rows.iter().zip(&values) {
            ensure!(
                !number.is_infinite(),
                "{}: `{value}` is infinite; leave the row out with `where`",
                table.place(row)
            );
            key.clear();
            key.extend(keys.iter().map(|column| column.get(row)));
            let index =
                cells.get_index_of(&key).unwrap_or_else(|| cells.insert_full(key.clone(), (row, Sum::default())).0);
            if !number.is_nan() {
                cells[index].1.add(Sum { total: number, count: 1.0 });
            }
        }
        for (row, sum) in cells.into_values() {
            for (own, column) in
                self.each.iter_mut().zip(&each).filter(|(own, column)| own.is_some() || column.is_some())
            {
                own.get_or_insert_with(|| Column::repeat("", self.sums.len()))
                    .push(column.map(|column| column.get(row)));
            }
            let others =
                self.factors.iter_mut().zip(factors.iter().copied()).chain(self.groups.iter_mut().zip(&groups));
            others.for_each(|(own, column)| own.push(column.get(row)));
            self.subjects.push(subjects.get(row).into());
            self.sums.push(sum);
        }
        Ok(())
    }

    fn check_contrast(&self) -> Result<()> {
        let (Some((by, contrast)), Some(levels)) = (&self.measure.contrast, self.factors.last()) else { return Ok(()) };
        let levels = levels.levels().names;
        match contrast.names().find(|name| !levels.iter().any(|level| same_value(level, name))) {
            Some(name) => bail!(
                "the contrast `{contrast}` names `{name}`, but `{by}` has no such level in `{}`{}",
                self.measure.rows.name(),
                suggestion(name, levels.iter().map(String::as_str))
            ),
            None => Ok(()),
        }
    }

    /// The value of each subject who has one, from these entries.
    pub fn numbers(&self, entries: &[usize]) -> Result<BTreeMap<&Label, f64>> {
        let contrast = self.measure.contrast.as_ref().map(|(_, contrast)| contrast);
        let names: Vec<&str> = contrast.map_or_else(|| vec![""], |contrast| contrast.names().collect());
        let mut sums: BTreeMap<&Label, Vec<Sum>> = BTreeMap::new();
        for &entry in entries {
            let own = sums.entry(&self.subjects[entry]).or_insert_with(|| vec![Sum::default(); names.len()]);
            let level = self.factors.last().map_or("", |levels| levels.get(entry));
            own.iter_mut()
                .zip(&names)
                .filter(|(_, name)| same_value(level, name))
                .for_each(|(sum, _)| sum.add(self.sums[entry]));
        }
        let means = |level: usize| sums.values().map(move |own| own[level].mean());
        let mut values: Vec<f64> = means(0).collect();
        if let Some(contrast) = contrast {
            let levels =
                names.iter().enumerate().fold(Table::default(), |table, (level, name)| table.with(name, means(level)));
            let exact = |(value, own): (f64, &Vec<Sum>)| without_rounding(value, own.iter().map(|sum| sum.mean()));
            values = contrast.numbers(&levels)?.into_iter().zip(sums.values()).map(exact).collect();
            if let Some((subject, _)) = sums.keys().zip(&values).find(|(_, value)| value.is_infinite()) {
                bail!("the contrast `{contrast}` is infinite for sub-{subject}");
            }
        }
        Ok(sums.into_keys().zip(values).filter(|(_, value)| !value.is_nan()).collect())
    }

    /// The group of each subject who has one, from these entries.
    pub fn groups(&self, entries: &[usize]) -> Result<BTreeMap<&Label, String>> {
        let Some(groups) = &self.groups else {
            return Ok(self.numbers(entries)?.into_iter().map(|(subject, value)| (subject, spell(value))).collect());
        };
        let mut found = BTreeMap::new();
        for &entry in entries.iter().filter(|&&entry| !groups.get(entry).is_empty()) {
            let (subject, group) = (&self.subjects[entry], groups.get(entry));
            let first: &String = found.entry(subject).or_insert_with(|| group.to_owned());
            same_value(first, group).then_some(()).with_context(|| {
                format!(
                    "`{}` is both `{first}` and `{group}` for sub-{subject} in `{}`, but a subject is in one group",
                    self.measure.value,
                    self.measure.rows.name()
                )
            })?;
        }
        Ok(found)
    }
}
