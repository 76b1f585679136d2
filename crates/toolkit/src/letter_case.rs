//! `Left` among `left` is another level, which is right for letters and words but is mostly a slip.

use cohortex_formats::table::{Column, Table};

/// A column with more different texts than this holds words, not conditions.
const MOST_LEVELS: usize = 12;

/// The first row that spells an earlier text in another case, and that text.
fn respelt(column: &Column) -> Option<(usize, &str)> {
    let (mut seen, mut found) = (Vec::new(), None);
    for (row, cell) in column.iter().enumerate() {
        if cell.len() < 2 || !cell.starts_with(char::is_alphabetic) || seen.contains(&cell) {
            continue;
        }
        if seen.len() == MOST_LEVELS {
            return None;
        }
        found = found.or_else(|| Some((row, *seen.iter().find(|other| other.eq_ignore_ascii_case(cell))?)));
        seen.push(cell);
    }
    found
}

pub fn warnings(table: &Table) -> impl Iterator<Item = String> {
    table.columns().filter_map(|(name, column)| {
        let (row, other) = respelt(column)?;
        Some(format!(
            "{}: `{}` and `{other}` in column `{name}` count as different; if they are the same, spell them alike",
            table.place(row),
            column.get(row)
        ))
    })
}
