//! Subjects that are named inside a table.

use std::collections::HashMap;

use cohortex_formats::table::Table;
use cohortex_task::{Context, File, Io, Label, Result, bail};

use crate::read_table;

/// The column that names subjects, unless the step says which.
pub(crate) fn default_column(table: &Table) -> Option<&'static str> {
    ["subject", "participant_id"].into_iter().find(|name| table.has(name))
}

/// Each row's subject, less any `sub-`: from `column`, else `subject`, else `participant_id`.
pub fn subject_ids(table: &Table, column: Option<&str>) -> Result<Vec<Label>> {
    let name = column.or(default_column(table)).with_context(|| {
        format!(
            "{} has no column `subject` or `participant_id` to say whose each row is; add one, name another with \
             `subject_column`, or give a pattern with `{{subject}}`",
            table.file()
        )
    })?;
    let mut ids: Vec<Label> = Vec::with_capacity(table.len());
    let mut previous = "";
    for (row, cell) in table.column(name)?.iter().enumerate() {
        let id = if row > 0 && cell == previous { ids[row - 1].clone() } else { Label::subject(cell) };
        // An id becomes a folder's name.
        if id.is_empty() || id.contains(|c: char| c == '/' || c == '\\' || c.is_control()) {
            bail!("{}: `{name}` must hold a subject's id, without slashes, but holds `{cell}`", table.place(row));
        }
        if ["total", "sum", "mean", "average"].iter().any(|word| id.eq_ignore_ascii_case(word)) {
            bail!(
                "{}: `{cell}` in `{name}` looks like a spreadsheet's summary and not a subject; delete the row",
                table.place(row)
            );
        }
        ids.push(id);
        previous = cell;
    }
    Ok(ids)
}

/// The rows of a participants table for these subjects, in their order. Each must have exactly one.
pub fn participants(io: &Io, file: &File, subjects: &[Label]) -> Result<Table> {
    let table = read_table(io, file)?;
    let ids = subject_ids(&table, table.has("participant_id").then_some("participant_id"))?;
    let mut rows: HashMap<&Label, Vec<usize>> = HashMap::new();
    ids.iter().enumerate().for_each(|(row, id)| rows.entry(id).or_default().push(row));
    let row_of = |subject: &Label| match rows.get(subject).map_or(&[][..], Vec::as_slice) {
        [row] => Ok(*row),
        [_, again, ..] => bail!("{}: sub-{subject} is listed a second time", table.place(*again)),
        [] => match ids.iter().find(|id| id.same_number(subject)) {
            Some(alike) => bail!("{file} has no row for sub-{subject}; ids are text, so `{alike}` is another"),
            None => bail!("{file} has no row for sub-{subject}; add one, or list the subject under `exclude`"),
        },
    };
    Ok(table.take(&subjects.iter().map(row_of).collect::<Result<Vec<_>>>()?))
}
