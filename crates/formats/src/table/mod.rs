//! The one table of every step: read from what labs export, written as TSV.

mod column;
mod delimited;
mod grid;
mod spelling;
#[cfg(test)]
mod tests;
mod workbook;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use cohortex_task::suggestion;

pub use column::{Cell, Column, Levels, number, same_value, spell};
pub(crate) use spelling::truth;

/// The largest table file, in bytes.
pub const SIZE_LIMIT: u64 = 2 << 30;

/// Where a row was read: an index into the table's files, and the line from 1.
#[derive(Clone, Copy, Debug)]
struct Place {
    file: u32,
    line: u32,
}

/// Named columns of equal length. Rows remember their file and line, for messages.
#[derive(Clone, Debug, Default)]
pub struct Table {
    names: Vec<String>,
    columns: Vec<Column>,
    files: Vec<Arc<str>>,
    /// Empty for a table that was not read.
    places: Vec<Place>,
}

impl Table {
    /// Reads delimited text or a workbook's first sheet. `file` names it in messages.
    pub fn parse(bytes: &[u8], file: &str) -> Result<Self> {
        Self::parse_sheet(bytes, file, None)
    }

    /// As [`parse`](Self::parse), with the name of the sheet if the file is a workbook.
    pub fn parse_sheet(bytes: &[u8], file: &str, sheet: Option<&str>) -> Result<Self> {
        let (mut table, commas_separate) = Self::split(bytes, file, sheet)?;
        spelling::normalise(&mut table, commas_separate)?;
        Ok(table)
    }

    /// As [`parse`](Self::parse), but every cell keeps its spelling: for tables that are only passed on.
    pub fn parse_verbatim(bytes: &[u8], file: &str) -> Result<Self> {
        Ok(Self::split(bytes, file, None)?.0)
    }

    fn split(bytes: &[u8], file: &str, sheet: Option<&str>) -> Result<(Self, bool)> {
        Self::check_size(bytes.len() as u64, file)?;
        if workbook::is_workbook(bytes) {
            return Ok((workbook::read(bytes, file, sheet)?, false));
        }
        ensure!(sheet.is_none(), "{file} is no workbook, so it has no sheet to pick with `#`");
        delimited::read(bytes, file)
    }

    pub fn check_size(size: u64, file: &str) -> Result<()> {
        ensure!(size <= SIZE_LIMIT, "{file} is over 2 GiB, the limit for a table; split it by subject");
        Ok(())
    }

    /// A table without rows, for [`push`](Self::push).
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        Self { columns: vec![Column::default(); names.len()], names, ..Self::default() }
    }

    /// Adds a row: `table.push(&[&name, &count, &mean])`.
    pub fn push(&mut self, row: &[&dyn Cell]) {
        assert!(row.len() == self.columns.len() && self.places.is_empty(), "a row has a cell for each column");
        self.columns.iter_mut().zip(row).for_each(|(column, cell)| column.push(cell));
    }

    /// The table with a further column: `Table::default().with("time", &times).with("auc", &auc)`.
    pub fn with(mut self, name: &str, cells: impl IntoIterator<Item = impl Cell>) -> Self {
        self.set(name, cells.into_iter().collect());
        self
    }

    /// Adds a last column, in place of any of that name.
    pub fn set(&mut self, name: &str, column: Column) {
        self.insert(usize::MAX, name, column);
    }

    /// Adds a column at `position`, in place of any of that name.
    pub fn insert(&mut self, position: usize, name: &str, column: Column) {
        assert!(self.columns.is_empty() || column.len() == self.len(), "`{name}` has a cell for each row");
        self.remove(name);
        let position = position.min(self.names.len());
        self.names.insert(position, name.to_owned());
        self.columns.insert(position, column);
    }

    pub fn remove(&mut self, name: &str) {
        while let Some(index) = self.names.iter().position(|own| own == name) {
            self.names.remove(index);
            self.columns.remove(index);
        }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, Column::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn columns(&self) -> impl Iterator<Item = (&str, &Column)> {
        self.names.iter().map(String::as_str).zip(&self.columns)
    }

    /// Whether [`column`](Self::column) knows the name.
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// The column of that name, else the only one of that name in another letter case.
    pub fn column(&self, name: &str) -> Result<&Column> {
        let exact = self.names.iter().any(|own| own == name);
        let mut found =
            self.columns().filter(|(own, _)| if exact { *own == name } else { own.eq_ignore_ascii_case(name) });
        let Some((first, column)) = found.next() else {
            bail!("{} has no column `{name}`{}", self.file(), suggestion(name, self.names.iter().map(String::as_str)));
        };
        if let Some((second, _)) = found.find(|(_, other)| *other != column) {
            bail!("{} has two columns that could be `{name}` (`{first}` and `{second}`); rename one", self.file());
        }
        Ok(column)
    }

    /// A column's numbers, NaN where missing. Other text is an error that gives its line.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let cells = self.column(name)?.iter().enumerate();
        cells.map(|(row, cell)| number(cell).ok_or_else(|| self.not_a_number(name, row, cell))).collect()
    }

    /// As [`numbers`](Self::numbers), but a missing or infinite value is an error too.
    pub fn finite_numbers(&self, name: &str) -> Result<Vec<f64>> {
        let values = self.numbers(name)?;
        match values.iter().position(|value| !value.is_finite()) {
            Some(row) => bail!("{}: `{name}` has no finite value", self.place(row)),
            None => Ok(values),
        }
    }

    pub(crate) fn not_a_number(&self, name: &str, row: usize, cell: &str) -> anyhow::Error {
        let advice = match cell.contains(',') {
            true => "write it with a decimal point and no thousands separator",
            false => "write a number, or `n/a` for a missing value",
        };
        anyhow!("{}: `{cell:.60}` in column `{name}` is not a number; {advice}", self.place(row))
    }

    /// The file that the table was read from; the first, for a stack.
    pub fn file(&self) -> &str {
        self.files.first().map_or("the table", |file| file)
    }

    /// Where a row was read, such as `events.tsv, line 12`.
    pub fn place(&self, row: usize) -> String {
        match self.places.get(row) {
            Some(place) => format!("{}, line {}", self.files[place.file as usize], place.line),
            None => format!("{}, row {}", self.file(), row + 1),
        }
    }

    /// Each row's line in its file.
    pub fn lines(&self) -> Vec<u32> {
        self.places.iter().map(|place| place.line).collect()
    }

    /// Says where the rows were first read, for a table that was cut from a file and stored.
    pub fn set_origin(&mut self, file: &str, lines: &[u32]) {
        assert_eq!(lines.len(), self.len(), "each row has a line");
        self.files = vec![file.into()];
        self.places = lines.iter().map(|&line| Place { file: 0, line }).collect();
    }

    /// These rows, in this order.
    pub fn take(&self, rows: &[usize]) -> Self {
        Self {
            names: self.names.clone(),
            columns: self.columns.iter().map(|column| column.take(rows)).collect(),
            files: self.files.clone(),
            places: rows.iter().filter_map(|&row| self.places.get(row).copied()).collect(),
        }
    }

    /// One table under another. Columns are matched by name, and are missing where a table lacks them.
    pub fn stack(tables: impl IntoIterator<Item = impl Borrow<Table>>) -> Self {
        let mut stacked = Self::default();
        tables.into_iter().for_each(|table| stacked.append(table.borrow()));
        stacked
    }

    /// Adds the rows of `other`, as [`stack`](Self::stack) does.
    pub fn append(&mut self, other: &Table) {
        let (before, after) = (self.len(), self.len() + other.len());
        for (target, (name, column)) in self.counterparts(other).into_iter().zip(other.columns()) {
            let target = target.unwrap_or_else(|| {
                self.names.push(name.to_owned());
                self.columns.push(Column::repeat("", before));
                self.columns.len() - 1
            });
            self.columns[target].append(column);
        }
        self.columns.iter_mut().for_each(|column| column.pad_to(after));
        let files = self.files.len() as u32;
        self.files.extend(other.files.iter().cloned());
        self.places.extend(other.places.iter().map(|place| Place { file: place.file + files, ..*place }));
        if self.places.len() != after {
            self.places.clear();
        }
    }

    /// For each column of `other`, its namesake here: exact names first, then other letter cases.
    fn counterparts(&self, other: &Table) -> Vec<Option<usize>> {
        if self.names == other.names {
            return (0..self.names.len()).map(Some).collect();
        }
        let mut found = vec![None; other.names.len()];
        let mut taken = vec![false; self.names.len()];
        for key in [str::to_owned, str::to_ascii_lowercase] {
            let mut free: HashMap<String, Vec<usize>> = HashMap::new();
            for (index, name) in self.names.iter().enumerate().rev().filter(|(index, _)| !taken[*index]) {
                free.entry(key(name)).or_default().push(index);
            }
            for (slot, name) in found.iter_mut().zip(&other.names).filter(|(slot, _)| slot.is_none()) {
                *slot = free.get_mut(&key(name)).and_then(Vec::pop).inspect(|&index| taken[index] = true);
            }
        }
        found
    }

    /// Tab-separated with a header, `n/a` for missing cells.
    pub fn to_tsv(&self) -> Vec<u8> {
        delimited::write(self)
    }
}
