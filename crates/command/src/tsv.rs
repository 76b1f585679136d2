//! The tables that programs write, cut into cells that are passed on byte for byte.

use std::io::{BufRead, Write};
use std::ops::Range;

use cohortex_task::{Result, ensure};

pub fn is_table(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("tsv"))
}

/// A cell without the quotes that R and pandas put around text.
pub fn unquoted(cell: &[u8]) -> &[u8] {
    cell.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(cell)
}

pub fn write_row<'a>(out: &mut impl Write, cells: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    for (index, cell) in cells.enumerate() {
        if index > 0 {
            out.write_all(b"\t")?;
        }
        out.write_all(cell)?;
    }
    Ok(out.write_all(b"\n")?)
}

pub struct Rows<R> {
    reader: R,
    text: Vec<u8>,
    cells: Vec<Range<usize>>,
    /// The last line read, from 1.
    pub line: u64,
}

impl<R: BufRead> Rows<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, text: Vec::new(), cells: Vec::new(), line: 0 }
    }

    /// Moves to the next row that is not empty, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.cells.clear();
        loop {
            self.text.clear();
            if !self.read_line()? {
                return Ok(false);
            }
            if self.line == 1 && self.text.starts_with(b"\xef\xbb\xbf") {
                self.text.drain(..3);
            }
            if self.end() > 0 {
                break;
            }
        }
        let mut start = 0;
        while start <= self.end() {
            let from = if self.text.get(start) == Some(&b'"') { self.past_quotes(start)? } else { start };
            let end = self.text[from..].iter().position(|&byte| byte == b'\t').map_or(self.end(), |tab| from + tab);
            self.cells.push(start..end);
            start = end + 1;
        }
        Ok(true)
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    pub fn cell(&self, index: usize) -> Option<&[u8]> {
        self.cells.get(index).map(|range| &self.text[range.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|range| &self.text[range.clone()])
    }

    fn read_line(&mut self) -> Result<bool> {
        let more = self.reader.read_until(b'\n', &mut self.text)? > 0;
        self.line += u64::from(more);
        Ok(more)
    }

    /// Where the row ends, before its line break.
    fn end(&self) -> usize {
        let text = self.text.strip_suffix(b"\n").unwrap_or(&self.text);
        text.strip_suffix(b"\r").unwrap_or(text).len()
    }

    /// The place after the quote that closes the one at `open`. Quoted text may hold tabs and line breaks.
    fn past_quotes(&mut self, open: usize) -> Result<usize> {
        let (line, mut at) = (self.line, open + 1);
        loop {
            match (self.text.get(at), self.text.get(at + 1)) {
                (Some(b'"'), Some(b'"')) => at += 2,
                (Some(b'"'), _) => return Ok(at + 1),
                (Some(_), _) => at += 1,
                (None, _) => ensure!(self.read_line()?, "the quote that opens a cell on line {line} is never closed"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Result<Vec<String>> {
        let (mut rows, mut read) = (Rows::new(text.as_bytes()), Vec::new());
        while rows.advance()? {
            read.push(rows.cells().map(String::from_utf8_lossy).collect::<Vec<_>>().join("|"));
        }
        Ok(read)
    }

    #[test]
    fn cells_keep_their_bytes_whatever_the_line_ends() {
        assert_eq!(rows("\u{feff}a\tb\r\n\r\n 1,50 \t\r\n\t5\"").unwrap(), ["a|b", " 1,50 |", "|5\""]);
    }

    #[test]
    fn quoted_cells_may_hold_tabs_and_line_breaks() {
        assert_eq!(
            rows("\"a\tb\"\t\"say \"\"x\"\"\ny\"\n\"q\" r\t2\n").unwrap(),
            ["\"a\tb\"|\"say \"\"x\"\"\ny\"", "\"q\" r|2"]
        );
        assert!(rows("a\n\"open\n1\n").unwrap_err().to_string().contains("line 2"));
    }
}
