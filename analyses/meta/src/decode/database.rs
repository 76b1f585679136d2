//! The reference database: which experiments carry which labels.

use std::collections::{BTreeMap, HashMap};

use cohortex_formats::table::Table;
use cohortex_task::{Context, Result, bail, ensure, suggestion};

use super::Unit;
use super::inference::Size;

pub struct Database<'a> {
    table: &'a Table,
    rows: HashMap<&'a str, usize>,
    trials: Vec<u64>,
}

impl<'a> Database<'a> {
    pub fn new(table: &'a Table, unit: Unit) -> Result<Self> {
        let mut rows = HashMap::new();
        for (row, name) in table.column("experiment")?.iter().enumerate() {
            ensure!(!name.is_empty(), "{}: the row has no `experiment`", table.place(row));
            if let Some(first) = rows.insert(name, row) {
                bail!(
                    "{}: `{name}` already has a row ({}); join their labels with `;`",
                    table.place(row),
                    table.place(first)
                );
            }
        }
        let foci = match unit {
            Unit::Experiments => vec![1.0; table.len()],
            Unit::Foci => table.finite_numbers("foci")?,
        };
        if let Some(row) = foci.iter().position(|&count| !(0.0..1e9).contains(&count) || count.fract() != 0.0) {
            bail!("{}: `foci` must be a count", table.place(row));
        }
        Ok(Self { table, rows, trials: foci.into_iter().map(|count| count as u64).collect() })
    }

    pub fn size_of(&self, rows: impl Iterator<Item = usize>) -> Size {
        rows.fold(Size::default(), |size, row| Size {
            experiments: size.experiments + 1,
            trials: size.trials + self.trials[row],
        })
    }

    /// For each experiment, whether one of these rows of `groups` names it.
    pub fn members(&self, groups: &Table, rows: &[usize]) -> Result<Vec<bool>> {
        let (names, known) = (groups.column("experiment")?, self.table.column("experiment")?);
        let mut is_member = vec![false; self.table.len()];
        for &row in rows {
            let name = names.get(row);
            let &own = self.rows.get(name).with_context(|| {
                format!(
                    "{}: {} has no experiment `{name}`{}",
                    groups.place(row),
                    self.table.file(),
                    suggestion(name, known.iter())
                )
            })?;
            ensure!(
                self.trials[own] > 0,
                "{}: `{name}` is in a group, so its `foci` cannot be 0",
                self.table.place(own)
            );
            is_member[own] = true;
        }
        Ok(is_member)
    }

    /// Each label of a field, with the rows that carry it.
    pub fn labels(&self, field: &str) -> Result<BTreeMap<&'a str, Vec<usize>>> {
        let mut labels: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (row, cell) in self.table.column(field)?.iter().enumerate() {
            for label in cell.split(';').map(str::trim).filter(|label| !["", "n/a"].contains(label)) {
                let rows = labels.entry(label).or_default();
                if rows.last() != Some(&row) {
                    rows.push(row);
                }
            }
        }
        Ok(labels)
    }
}
