//! From rows of cells to a table: title lines, empty rows and the header.

use anyhow::{Result, bail, ensure};

use super::{Column, Place, Table, spelling};

/// The header must lie within this many rows that are not empty.
pub(super) const HEAD_ROWS: usize = 100;

const CELL_LIMIT: usize = 1 << 29;
/// A row may leave out its last cells, which take memory but no room in the file.
const CELLS_PER_BYTE: usize = 16;
const CELLS_OF_ANY_FILE: usize = 1 << 24;

/// Takes a file's rows in order.
pub(super) struct Grid<'a> {
    file: &'a str,
    /// The first rows and their lines, until the header is known.
    head: Vec<(u32, Vec<String>)>,
    table: Option<Table>,
    most_cells: usize,
}

impl<'a> Grid<'a> {
    pub fn new(file: &'a str, bytes: usize) -> Self {
        let most_cells = (CELLS_PER_BYTE * bytes).clamp(CELLS_OF_ANY_FILE, CELL_LIMIT);
        Self { file, head: Vec::new(), table: None, most_cells }
    }

    pub fn row<'c>(&mut self, line: u32, cells: impl Iterator<Item = &'c str> + Clone) -> Result<()> {
        let cells = cells.map(str::trim);
        if cells.clone().all(str::is_empty) {
            return Ok(());
        }
        if let Some(table) = &mut self.table {
            return add_row(table, line, cells, self.most_cells);
        }
        self.head.push((line, cells.map(str::to_owned).collect()));
        if self.head.len() == HEAD_ROWS {
            self.table = Some(self.start()?);
        }
        Ok(())
    }

    /// The first row that fills more than half of the table's columns is its header.
    fn start(&mut self) -> Result<Table> {
        let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.is_empty()).count();
        let Some(width) = self.head.iter().map(|(_, cells)| filled(cells)).max() else {
            bail!("{} is empty; a table needs a line that names its columns", self.file);
        };
        let mut rows = self.head.drain(..).skip_while(|(_, cells)| 2 * filled(cells) <= width);
        let (_, names) = rows.next().expect("the fullest row qualifies");
        let mut table = Table { files: vec![self.file.into()], ..Table::new(names) };
        for (line, cells) in rows {
            add_row(&mut table, line, cells.iter().map(String::as_str), self.most_cells)?;
        }
        Ok(table)
    }

    pub fn finish(mut self) -> Result<Table> {
        let mut table = self.table.take().map_or_else(|| self.start(), Ok)?;
        let columns = table.names.drain(..).zip(table.columns.drain(..)).enumerate();
        let used = columns.filter(|(_, (name, column))| !name.is_empty() || !column.text.is_empty());
        let named = |(index, (name, column)): (usize, (String, Column))| match name.is_empty() {
            true => (format!("column_{}", index + 1), column),
            false => (spelling::unguard(&name).to_owned(), column),
        };
        (table.names, table.columns) = used.map(named).unzip();
        Ok(table)
    }
}

fn add_row<'c>(
    table: &mut Table,
    line: u32,
    mut cells: impl Iterator<Item = &'c str> + Clone,
    most_cells: usize,
) -> Result<()> {
    // Files that were joined end to end repeat their header.
    if table.names.len() > 1 && cells.clone().eq(table.names.iter().map(String::as_str)) {
        return Ok(());
    }
    for column in &mut table.columns {
        column.push(spelling::unguard(cells.next().unwrap_or_default()));
    }
    if let Some(extra) = cells.find(|cell| !cell.is_empty()) {
        bail!(
            "{}, line {line}: `{extra:.60}` lies beyond the header's {} columns; name its column, or put quotes \
             around a cell that holds the separator",
            table.file(),
            table.names.len()
        );
    }
    table.places.push(Place { file: 0, line });
    ensure!(
        table.len() * table.names.len() <= most_cells,
        "{} has over {most_cells} cells; split it, or delete its unused columns",
        table.file()
    );
    Ok(())
}
