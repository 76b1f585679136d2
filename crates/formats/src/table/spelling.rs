//! The ways in which programs spell missing values, truth and numbers, brought to one.

use std::borrow::Cow;

use anyhow::{Result, bail};

use super::{Column, Table, number};

fn is_missing(cell: &str) -> bool {
    matches!(cell, "" | "n/a" | "N/A" | "NA" | "NaN" | "nan" | "NAN" | "#N/A" | "<NA>")
}

/// `TRUE` and `FALSE`, as spreadsheets, R and Python write them.
pub(crate) fn truth(text: &str) -> Option<bool> {
    match text {
        "TRUE" | "True" | "true" => Some(true),
        "FALSE" | "False" | "false" => Some(false),
        _ => None,
    }
}

/// What a cell means among numbers, if it is a number or stands for none.
fn as_number(cell: &str, decimal_commas: bool) -> Option<Cow<'_, str>> {
    if let Some(truth) = truth(cell) {
        return Some(if truth { "1" } else { "0" }.into());
    }
    // PsychoPy logs `None` or `[]` for no response, and a list of one for a single response.
    let cell = cell.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(cell);
    if is_missing(cell) || matches!(cell, "None" | "NULL" | "null") {
        return Some("".into());
    }
    let mut cell = Cow::Borrowed(cell);
    if let Some(digits) = cell.strip_prefix('\u{2212}') {
        cell = format!("-{digits}").into();
    }
    if decimal_commas && cell.contains(',') {
        cell = cell.replacen(',', ".", 1).into();
    }
    number(&cell).map(|_| cell)
}

/// Whether a cell could be a whole number with `mark` before its thousands, as `1,234` could.
fn could_be_thousands(cell: &str, mark: char) -> bool {
    cell.trim_start_matches('-').split_once(mark).is_some_and(|(thousands, rest)| {
        (1..=3).contains(&thousands.len()) && !thousands.starts_with('0') && rest.len() == 3
    })
}

/// How a column uses a point or a comma in its numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Absent,
    /// Only as in `1,234`.
    Doubtful,
    Decimal,
}

impl Mark {
    fn of(column: &Column, mark: char) -> Self {
        let mut found = Self::Absent;
        for cell in column.iter().filter(|cell| cell.contains(mark) && as_number(cell, true).is_some()) {
            if !could_be_thousands(cell, mark) {
                return Self::Decimal;
            }
            found = Self::Doubtful;
        }
        found
    }
}

/// For each column, whether its commas are decimal. The rest of the table decides what `1,234` and `1.234` are.
fn decimal_commas(table: &Table) -> Result<Vec<bool>> {
    let marks = |mark: char| -> Vec<Mark> {
        let of = |column: &Column| if column.text.contains(mark) { Mark::of(column, mark) } else { Mark::Absent };
        table.columns.iter().map(of).collect()
    };
    let commas = marks(',');
    if commas.iter().all(|&mark| mark == Mark::Absent) {
        return Ok(vec![false; commas.len()]);
    }
    let points = marks('.');
    let [comma, point] = [&commas, &points].map(|marks| marks.iter().copied().fold(Mark::Absent, Mark::max));
    if let (Mark::Decimal, Mark::Doubtful, Some(index)) = (comma, point, points.iter().position(|&own| own == point)) {
        let column = &table.columns[index];
        let row = column.iter().position(|cell| could_be_thousands(cell, '.')).unwrap_or(0);
        bail!(
            "{}: `{}` in column `{}` could be thousands or a fraction, since the table has decimal commas; save it \
             with one decimal mark and no thousands separator",
            table.place(row),
            column.get(row),
            table.names[index]
        );
    }
    let has_hundreds =
        |column: &Column| column.iter().any(|cell| number(cell).is_some_and(|n| (1e2..1e3).contains(&n)));
    let is_decimal = |(column, own): (&Column, Mark)| {
        own == Mark::Decimal || point == Mark::Absent && (comma == Mark::Decimal || !has_hundreds(column))
    };
    Ok(table.columns.iter().zip(commas).map(is_decimal).collect())
}

pub(super) fn normalise(table: &mut Table, commas_separate: bool) -> Result<()> {
    let commas = if commas_separate { vec![false; table.columns.len()] } else { decimal_commas(table)? };
    for (column, decimal_commas) in table.columns.iter_mut().zip(commas) {
        if column.text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'e')) {
            continue;
        }
        // In a column of words, such as a lexical decision's stimuli, `true` and `None` are words too.
        let mut lead = 0i64;
        for cell in column.iter().filter(|cell| !is_missing(cell)) {
            lead += as_number(cell, decimal_commas).map_or(-1, |number| i64::from(!number.is_empty()));
        }
        let mut normal = Column::default();
        for cell in column.iter() {
            match if lead >= 0 { as_number(cell, decimal_commas) } else { None } {
                Some(number) => normal.push(&*number),
                None => normal.push(if is_missing(cell) { "" } else { cell }),
            }
        }
        *column = normal;
    }
    Ok(())
}

/// Whether a spreadsheet would run the cell. Such a cell is written after an apostrophe, and read without it.
#[inline]
pub(super) fn is_formula(cell: &str) -> bool {
    match cell.as_bytes() {
        [b'=', _, ..] => true,
        [b'+' | b'-' | b'@', rest @ ..] => rest.iter().any(|byte| matches!(byte, b'(' | b'|' | b'!')),
        _ => false,
    }
}

#[inline]
pub(super) fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell)
}
