//! Excel and OpenDocument workbooks.

use std::io::Cursor;

use anyhow::{Context, Result, bail};
use calamine::{Data, Reader};
use cohortex_task::suggestion;

use super::grid::Grid;
use super::{Table, spell};

pub(super) fn is_workbook(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0")
}

pub(super) fn read(bytes: &[u8], file: &str, sheet: Option<&str>) -> Result<Table> {
    let unreadable = || format!("{file} is not a readable workbook; save it again as xlsx or as text");
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).with_context(unreadable)?;
    let sheets = workbook.sheet_names();
    let sheet = sheet.or(sheets.first().map(String::as_str)).with_context(unreadable)?;
    if !sheets.iter().any(|name| name == sheet) {
        bail!("{file} has no sheet `{sheet}`{}", suggestion(sheet, sheets.iter().map(String::as_str)));
    }
    let range = workbook.worksheet_range(sheet).with_context(unreadable)?;
    let first_line = range.start().map_or(1, |(row, _)| row + 1);
    let mut grid = Grid::new(file, bytes.len());
    for (line, row) in (first_line..).zip(range.rows()) {
        let cells: Vec<String> = row.iter().map(text).collect();
        grid.row(line, cells.iter().map(String::as_str))?;
    }
    grid.finish()
}

fn text(cell: &Data) -> String {
    match cell {
        Data::Float(value) => spell(value),
        // As text, so that a number which the spreadsheet turned into a date is refused and not misread.
        Data::DateTime(moment) if moment.is_datetime() => {
            let (year, month, day, hour, minute, second, _) = moment.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
        }
        Data::DateTime(duration) => spell(duration.as_f64() * 86_400.0),
        other => other.to_string(),
    }
}
