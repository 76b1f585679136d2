//! Text with tabs, semicolons or commas.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

use super::grid::{Grid, HEAD_ROWS};
use super::{Table, spelling};
use crate::text;

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// The separator that splits the longest stretch of the first lines. One that only occurs inside cells, as a
/// decimal comma does, misses the header.
fn separator(text: &str) -> u8 {
    let lines = text.split_inclusive('\n').take(HEAD_ROWS);
    let head = &text[..lines.map(str::len).sum()];
    let stretch = |separator: u8| {
        let (mut reader, mut record) = (reader(head, separator), StringRecord::new());
        let (mut longest, mut current) = (0, 0);
        while reader.read_record(&mut record).unwrap_or(false) {
            let one_number = separator == b',' && record.len() == 2 && is_decimal(&record[0], &record[1]);
            let has_tab = separator != b'\t' && record.iter().any(|cell| cell.trim().contains('\t'));
            current = if record.len() > 1 && !one_number && !has_tab { current + 1 } else { 0 };
            longest = current.max(longest);
        }
        longest
    };
    let mut present = vec![b',', b';', b'\t'];
    present.retain(|&separator| head.contains(char::from(separator)));
    if present == [b'\t'] {
        return b'\t';
    }
    // The last of equals wins.
    let stretches = present.into_iter().map(|separator| (stretch(separator), separator));
    stretches.filter(|(rows, _)| *rows > 0).max_by_key(|(rows, _)| *rows).map_or(b'\t', |(_, separator)| separator)
}

fn is_decimal(whole: &str, fraction: &str) -> bool {
    whole.parse::<i64>().is_ok() && fraction.parse::<u64>().is_ok()
}

/// The table with its cells as they are spelled, and whether commas separate them.
pub(super) fn read(bytes: &[u8], file: &str) -> Result<(Table, bool)> {
    let mut text = text::decode(bytes);
    ensure!(!text.contains('\0'), "{file} is not a table; export it as tab- or comma-separated text, or as xlsx");
    ensure!(
        !text.starts_with("*** Header Start ***"),
        "{file} is E-Prime's recovery log, not a table; export the session from E-DataAid as tab-separated text"
    );
    if text.contains('\r') {
        text = Cow::Owned(text.replace("\r\n", "\n").replace('\r', "\n"));
    }
    let separator = separator(&text);
    let (mut reader, mut record, mut grid) =
        (reader(&text, separator), StringRecord::new(), Grid::new(file, bytes.len()));
    let (mut line, mut start, mut cells) = (0, 0, 0);
    while reader.read_record(&mut record)? {
        let position = record.position().expect("the reader sets it");
        let blank = text[position.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count();
        (line, start, cells) = (position.line() as u32 + blank as u32, position.byte() as usize + blank, record.len());
        grid.row(line, record.iter())?;
    }
    let table = grid.finish()?;
    let last = &text[start..];
    if last.trim_end().contains('\n') && last.matches('"').count() % 2 == 1 {
        bail!("{file}, line {line}: a quotation mark is never closed");
    }
    if !last.ends_with('\n') && cells < table.names.len() && table.places.last().is_some_and(|row| row.line == line) {
        bail!("{file}, line {line}: the file ends after {cells} of {} cells; it looks truncated", table.names.len());
    }
    Ok((table, separator == b','))
}

pub(super) fn write(table: &Table) -> Vec<u8> {
    let size: usize = table.columns.iter().map(|column| column.text.len() + 2 * column.len()).sum();
    let mut text = String::with_capacity(size + 256);
    write_row(&mut text, table.names.iter().map(String::as_str));
    for row in 0..table.len() {
        write_row(&mut text, table.columns.iter().map(|column| column.get(row)));
    }
    text.into_bytes()
}

fn write_row<'a>(text: &mut String, cells: impl ExactSizeIterator<Item = &'a str>) {
    // Without a tab on the line, a reader would take a comma or semicolon for the separator.
    let alone = cells.len() == 1;
    for (index, cell) in cells.enumerate() {
        if index > 0 {
            text.push('\t');
        }
        let guard = if spelling::is_formula(cell) { "'" } else { "" };
        if cell.is_empty() {
            text.push_str("n/a");
        } else if cell.bytes().any(|c| matches!(c, b'\t' | b'\n' | b'\r' | b'"')) || alone && cell.contains([',', ';'])
        {
            text.extend(["\"", guard, &cell.replace('"', "\"\""), "\""]);
        } else {
            text.push_str(guard);
            text.push_str(cell);
        }
    }
    text.push('\n');
}
