//! One table from many: across subjects, runs and variants, and across permutation blocks.

use std::collections::HashMap;
use std::io::{BufRead, BufWriter, Write};

use cohortex_figure::{Content, Figure, Table};
use cohortex_task::{Blob, Blocks, Context, Cx, Io, Job, Label, Labels, Later, Result, Role, ensure};
use serde::{Deserialize, Serialize};

use crate::job::Output;
use crate::tsv::{self, Rows};

/// A larger cohort is stacked in rounds, so that no task's description grows with it.
const MOST_PARTS: usize = 1024;
const PREVIEW_ROWS: usize = 50;
const PREVIEW_COLUMNS: usize = 20;

/// The labels of a result that a task of `fixed` does not fix, as column and value.
fn free_labels(fixed: &Labels, labels: &Labels, variant: &[(String, String)]) -> Vec<(String, Label)> {
    let subject = labels.subject.clone().filter(|_| fixed.subject.is_none()).map(|id| ("subject".to_owned(), id));
    let run = labels.run_id().filter(|_| fixed.run_id().is_none()).map(|id| ("run".to_owned(), id));
    let variant = variant.iter().map(|(column, value)| (column.clone(), value.as_str().into()));
    subject.into_iter().chain(run).chain(variant).collect()
}

pub fn columns(fixed: &Labels, labels: &Labels, variant: &[(String, String)]) -> Vec<String> {
    free_labels(fixed, labels, variant).into_iter().map(|(column, _)| column).collect()
}

/// A table, and the cells that go in front of its rows.
#[derive(Serialize, Deserialize)]
pub struct Part(Box<[Label]>, Later<Blob>);

impl Part {
    pub fn new(fixed: &Labels, labels: &Labels, variant: &[(String, String)], table: Later<Blob>) -> Self {
        Self(free_labels(fixed, labels, variant).into_iter().map(|(_, value)| value).collect(), table)
    }
}

pub fn stack(cx: &Cx, name: &str, columns: &[String], parts: Vec<Part>) -> Later<Blob> {
    let task = |parts| cx.task(Stack { name: name.to_owned(), columns: columns.to_vec(), parts });
    if parts.len() <= MOST_PARTS {
        return task(parts);
    }
    let rounds = parts.len().div_ceil(MOST_PARTS);
    let mut parts = parts.into_iter();
    let stacks = (0..rounds).map(|_| Part(Box::default(), task(parts.by_ref().take(MOST_PARTS).collect())));
    stack(cx, name, &[], stacks.collect())
}

#[derive(Serialize, Deserialize)]
pub struct Stack {
    name: String,
    columns: Vec<String>,
    parts: Vec<Part>,
}

impl Job for Stack {
    const OP: &str = "command.stack";
    // A step and the one that reads it order the same stack, which would count as cached in a first run.
    const ROLE: Role = Role::Chore;
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        stacked(io, &self.name, &self.columns, |visit| {
            self.parts.iter().try_for_each(|Part(labels, table)| {
                let whose = || {
                    let word = |(column, value): (&String, &Label)| match column.as_str() {
                        "subject" | "run" => format!("{}-{value}", &column[..3]),
                        _ => format!("{column} {value}"),
                    };
                    self.columns.iter().zip(labels).map(word).collect::<Vec<_>>().join(" ")
                };
                visit(labels, table, &whose)
            })
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    pub names: Vec<String>,
    pub blocks: Later<Blocks<Vec<Output>>>,
}

impl Job for Join {
    const OP: &str = "command.join";
    type Out = Vec<Output>;

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let join = |(index, name): (usize, &String)| {
            let table = stacked(io, name, &[], |visit| {
                let mut block = 0;
                self.blocks.for_each(io, |outputs| {
                    block += 1;
                    visit(&[], &outputs[index].0, &|| format!("block {block}"))
                })
            });
            Ok(Output(table?, false))
        };
        self.names.iter().enumerate().map(join).collect()
    }
}

/// Takes a part's labels, its table, and words for whose it is.
type Visit<'a> = &'a mut dyn FnMut(&[Label], &Blob, &dyn Fn() -> String) -> Result<()>;

/// Goes through the parts twice, for the columns and for the rows, with one row in memory.
fn stacked(io: &Io, name: &str, labels: &[String], each_part: impl Fn(Visit) -> Result<()>) -> Result<Blob> {
    let mut layout = Layout::new(labels);
    let (mut empty, mut first_empty) = (0, None);
    each_part(&mut |values, table, whose| {
        if !layout.survey(values, io.reader(table)).with_context(|| format!("`{name}` of {}", whose()))? {
            empty += 1;
            first_empty.get_or_insert_with(whose);
        }
        Ok(())
    })?;
    if let Some(first) = first_empty {
        let others = if empty > 1 { format!(" and {} more", empty - 1) } else { String::new() };
        io.warn(format!("`{name}` has no row below its header for {first}{others}"));
    }
    for column in layout.columns.iter().filter(|column| column.label.is_some() && column.kept) {
        let column = String::from_utf8_lossy(tsv::unquoted(&column.header));
        io.warn(format!(
            "the column `{column}` of `{name}` differs from the task's, and is kept as `program_{column}`"
        ));
    }
    let mut out = BufWriter::new(io.writer());
    layout.write_header(&mut out)?;
    each_part(&mut |values, table, whose| {
        layout.write_rows(values, io.reader(table), &mut out).with_context(|| format!("`{name}` of {}", whose()))
    })?;
    out.into_inner().map_err(|error| error.into_error())?.finish()
}

struct Column {
    header: Vec<u8>,
    /// The label of the same name.
    label: Option<usize>,
    /// False while the column only repeats its label.
    kept: bool,
}

/// The columns of all parts, in the order of their first appearance.
struct Layout<'a> {
    labels: &'a [String],
    columns: Vec<Column>,
    /// For each name, the columns that have it: a table may repeat a name.
    by_name: HashMap<Vec<u8>, Vec<usize>>,
}

impl<'a> Layout<'a> {
    fn new(labels: &'a [String]) -> Self {
        Self { labels, columns: Vec::new(), by_name: HashMap::new() }
    }

    /// Reads a header, and gives the place of each of its columns.
    fn places(&mut self, rows: &mut Rows<impl BufRead>) -> Result<Vec<usize>> {
        rows.advance()?;
        let mut places = Vec::with_capacity(rows.width());
        for header in rows.cells() {
            let name = tsv::unquoted(header);
            let known = self.by_name.get(name).and_then(|all| match all[..] {
                [only] if places.iter().max().is_none_or(|&last| last < only) => Some(only),
                _ => all.iter().copied().find(|place| !places.contains(place)),
            });
            places.push(known.unwrap_or_else(|| {
                let label = self.labels.iter().position(|label| label.as_bytes() == name);
                self.by_name.entry(name.to_vec()).or_default().push(self.columns.len());
                self.columns.push(Column { header: header.to_vec(), label, kept: label.is_none() });
                self.columns.len() - 1
            }));
        }
        Ok(places)
    }

    /// Notes a part's columns, and tells whether it has rows.
    fn survey(&mut self, values: &[Label], table: impl BufRead) -> Result<bool> {
        let mut rows = Rows::new(table);
        let places = self.places(&mut rows)?;
        let has_rows = rows.advance()?;
        let mut more = has_rows && places.iter().any(|&place| !self.columns[place].kept);
        while more {
            for (cell, &place) in rows.cells().zip(&places) {
                let column = &mut self.columns[place];
                column.kept |= column.label.is_some_and(|label| !says_the_same(cell, &values[label]));
            }
            more = rows.advance()?;
        }
        Ok(has_rows)
    }

    fn write_header(&self, out: &mut impl Write) -> Result<()> {
        let header = |column: &Column| match column.label {
            Some(_) => [b"program_", tsv::unquoted(&column.header)].concat(),
            None => column.header.clone(),
        };
        let own: Vec<_> = self.columns.iter().filter(|column| column.kept).map(header).collect();
        tsv::write_row(out, self.labels.iter().map(String::as_bytes).chain(own.iter().map(Vec::as_slice)))
    }

    fn write_rows(&mut self, values: &[Label], table: impl BufRead, out: &mut impl Write) -> Result<()> {
        let mut rows = Rows::new(table);
        let places = self.places(&mut rows)?;
        let mut sources = vec![None; self.columns.len()];
        for (index, &place) in places.iter().enumerate() {
            sources[place] = Some(index);
        }
        while rows.advance()? {
            let (line, cells, columns) = (rows.line, rows.width(), places.len());
            ensure!(cells <= columns, "line {line} has {cells} cells, but the header has {columns}");
            let kept = sources.iter().zip(&self.columns).filter(|(_, column)| column.kept);
            let own = kept.map(|(source, _)| source.and_then(|index| rows.cell(index)).unwrap_or(b"n/a"));
            tsv::write_row(out, values.iter().map(|value| value.as_bytes()).chain(own))?;
        }
        Ok(())
    }
}

/// Whether a program's cell spells the label: `1`, `01` and `sub-01` all spell `01`.
fn says_the_same(cell: &[u8], label: &str) -> bool {
    let cell = String::from_utf8_lossy(tsv::unquoted(cell));
    let bare = cell.strip_prefix("sub-").or(cell.strip_prefix("run-")).unwrap_or(&cell);
    cell == label || bare == label || matches!((bare.parse::<f64>(), label.parse::<f64>()), (Ok(a), Ok(b)) if a == b)
}

/// Shows the top of a group table in the report.
#[derive(Serialize, Deserialize)]
pub struct Preview {
    pub name: String,
    pub table: Later<Blob>,
}

impl Job for Preview {
    const OP: &str = "command.preview";
    const ROLE: Role = Role::Chore;
    type Out = ();

    fn run(&self, io: &Io) -> Result<()> {
        let (mut rows, mut shown, mut wide) = (Rows::new(io.reader(&self.table)), Vec::new(), false);
        // A table that is a result by itself need not be well formed.
        let advance = |rows: &mut Rows<_>| rows.advance().unwrap_or(false);
        while shown.len() <= PREVIEW_ROWS && advance(&mut rows) {
            let text = |cell| String::from_utf8_lossy(tsv::unquoted(cell)).chars().take(200).collect();
            shown.push(rows.cells().take(PREVIEW_COLUMNS).map(text).collect::<Vec<String>>());
            wide |= rows.width() > PREVIEW_COLUMNS;
        }
        if !shown.is_empty() {
            let table = Table { columns: shown.remove(0), rows: shown };
            let caption = if wide || advance(&mut rows) { "The start of the table." } else { "" };
            io.show(&Figure::new(&self.name, Content::Table(table)).caption(caption).source(&self.name));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_subject(parts: &[(&str, &str)]) -> Result<String> {
        let labels = ["subject".to_owned()];
        let (mut layout, mut out) = (Layout::new(&labels), Vec::new());
        for &(subject, table) in parts {
            layout.survey(&[subject.into()], table.as_bytes())?;
        }
        layout.write_header(&mut out)?;
        for &(subject, table) in parts {
            layout.write_rows(&[subject.into()], table.as_bytes(), &mut out)?;
        }
        Ok(String::from_utf8(out)?.replace('\t', " "))
    }

    #[test]
    fn columns_are_matched_by_name_and_cells_are_unchanged() {
        let parts =
            [("01", "a\tb\n1.50\tNA\n"), ("02", "c\t\"a\"\r\n7\t007\r\n8\r\n"), ("03", ""), ("04", "b\tb\n1\t2")];
        let expected = "subject a b c b\n01 1.50 NA n/a n/a\n02 007 n/a 7 n/a\n02 n/a n/a 8 n/a\n04 n/a 1 n/a 2\n";
        assert_eq!(by_subject(&parts).unwrap(), expected);
    }

    #[test]
    fn a_column_named_like_a_label_is_kept_only_if_it_says_something_else() {
        let (first, same, other) = ("subject\tx\nsub-01\t5\n", "subject\tx\n2\t6\n", "subject\tx\nB\t6\n");
        assert_eq!(by_subject(&[("01", first), ("02", same)]).unwrap(), "subject x\n01 5\n02 6\n");
        let kept = "subject program_subject x\n01 sub-01 5\n02 B 6\n";
        assert_eq!(by_subject(&[("01", first), ("02", other)]).unwrap(), kept);
    }

    #[test]
    fn a_cell_without_a_column_is_refused() {
        let error = by_subject(&[("01", "a\n1\n2\t3\n")]).unwrap_err();
        assert_eq!(error.to_string(), "line 3 has 2 cells, but the header has 1");
    }
}
