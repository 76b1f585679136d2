//! The ways in which programs spell missing values, truth and numbers, brought to one.

use std::borrow::Cow;

use super::{Column, number};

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

/// Whether a column's commas are decimal. They are not beside decimal points, or where `1,234` stands beside `950`.
fn has_decimal_commas(column: &Column) -> bool {
    if !column.text.contains(',') {
        return false;
    }
    let plain = || column.iter().filter(|cell| number(cell).is_some());
    let all_thousands = column.iter().filter(|cell| cell.contains(',')).all(|cell| could_be_thousands(cell, ','));
    let hundreds = || plain().any(|cell| number(cell).is_some_and(|value| (100.0..1000.0).contains(&value.abs())));
    !(all_thousands && (hundreds() || plain().any(|cell| cell.contains('.'))))
}

pub(super) fn normalise(columns: &mut [Column], commas_may_be_decimal: bool) {
    for column in columns {
        if column.text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-' | b'e')) {
            continue;
        }
        let decimal_commas = commas_may_be_decimal && has_decimal_commas(column);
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
