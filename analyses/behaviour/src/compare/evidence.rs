//! A table of evidences as a full matrix.

use std::collections::BTreeMap;

use cohortex_formats::table::Table;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Label, Result, bail, ensure, suggestion};
use indexmap::IndexSet;

pub struct Evidence {
    pub subjects: Vec<Label>,
    pub models: Vec<String>,
    /// The table's models that are not compared.
    pub unused: Vec<String>,
    /// Subjects × models.
    pub logs: Matrix,
}

impl Evidence {
    /// Of the `wanted` models, or of all as they first occur. The `expected` subjects must have rows.
    pub fn of<'a>(table: &Table, wanted: &[String], expected: impl Iterator<Item = &'a Label>) -> Result<Self> {
        let (subjects, models, logs) =
            (table.column("subject")?, table.column("model")?, table.numbers("log_evidence")?);
        let file = table.file();
        ensure!(!table.is_empty(), "{file} has no rows of this step's subjects");
        if let Some(row) = models.iter().position(str::is_empty) {
            bail!("{}: `model` is missing", table.place(row));
        }
        let found: IndexSet<&str> = models.iter().collect();
        if let Some(name) = wanted.iter().find(|name| !found.contains(name.as_str())) {
            bail!("{file} has no model `{name}`{}", suggestion(name, found.iter().copied()));
        }
        let is_unused = |name: &&&str| !wanted.is_empty() && !wanted.iter().any(|wanted| wanted == **name);
        let unused = found.iter().filter(is_unused).map(|name| name.to_string()).collect();
        let used = if wanted.is_empty() { found } else { wanted.iter().map(String::as_str).collect() };
        ensure!(used.len() <= 10_000, "{file} has over 10,000 models; name those to compare under `models`");

        let mut rows: BTreeMap<Label, Vec<(usize, usize)>> = expected.map(|id| (id.clone(), Vec::new())).collect();
        for (row, (subject, model)) in subjects.iter().zip(models.iter()).enumerate() {
            rows.entry(subject.into()).or_default().extend(used.get_index_of(model).map(|model| (model, row)));
        }
        let mut values = Vec::new();
        for (subject, rows) in &mut rows {
            rows.sort_unstable();
            if let Some([_, (model, row)]) = rows.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                bail!("{}: sub-{subject} has a second evidence for the model `{}`", table.place(*row), used[*model]);
            }
            for (index, model) in used.iter().enumerate() {
                match rows.get(index).filter(|&&(own, row)| own == index && logs[row].is_finite()) {
                    Some(&(_, row)) => values.push(logs[row]),
                    None => bail!(
                        "sub-{subject} has no finite evidence for the model `{model}` in {file}; fit it, list the \
                         subject under `exclude`, or leave the model out of `models`"
                    ),
                }
            }
        }
        let logs = Matrix::new(rows.len(), used.len(), values);
        Ok(Self {
            subjects: rows.into_keys().collect(),
            models: used.into_iter().map(str::to_owned).collect(),
            unused,
            logs,
        })
    }

    pub fn summed(&self) -> Vec<f64> {
        (0..self.models.len()).map(|model| self.logs.column(model).sum()).collect()
    }

    /// In how many subjects each model is the best; equals share the subject.
    pub fn wins(&self) -> Vec<f64> {
        let mut wins = vec![0.0; self.models.len()];
        for own in (0..self.subjects.len()).map(|subject| self.logs.row(subject)) {
            let best = own.iter().copied().fold(f64::MIN, f64::max);
            let share = 1.0 / own.iter().filter(|&&log| log == best).count() as f64;
            wins.iter_mut().zip(own).filter(|(_, log)| **log == best).for_each(|(wins, _)| *wins += share);
        }
        wins
    }
}
