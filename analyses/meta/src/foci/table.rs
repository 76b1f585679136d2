//! A table with a row for each focus.

use cohortex_formats::table::{Column, Table, same_value};
use cohortex_task::{Result, bail, ensure};
use indexmap::IndexMap;

use super::{Attribute, Reported, Space};

/// The experiments in the order of their first rows. A row without any coordinate reports no focus.
pub fn parse(table: &Table) -> Result<Vec<Reported>> {
    let mut rows_of: IndexMap<Vec<&str>, Vec<usize>> = IndexMap::new();
    let names = table.column("experiment")?;
    for (row, name) in names.iter().enumerate() {
        ensure!(!name.is_empty(), "{}: the focus has no `experiment`; name it in every row", table.place(row));
        // A no-break or doubled space must not split an experiment.
        rows_of.entry(name.split_whitespace().collect()).or_default().push(row);
    }
    let axes = [table.numbers("x")?, table.numbers("y")?, table.numbers("z")?];
    let sizes = if table.has("subjects") { table.numbers("subjects")? } else { vec![f64::NAN; table.len()] };
    let spaces = table.has("space").then(|| table.column("space")).transpose()?;
    let mut experiments = Vec::new();
    for rows in rows_of.into_values() {
        let name = names.get(rows[0]);
        let mut experiment = Reported { name: name.to_owned(), place: table.place(rows[0]), ..Reported::default() };
        for &row in &rows {
            let point = [axes[0][row], axes[1][row], axes[2][row]];
            if point.iter().all(|value| value.is_finite()) {
                experiment.foci.push((point, spaces.and_then(|spaces| Space::stated(spaces.get(row)))));
            } else if !point.iter().all(|value| value.is_nan()) {
                bail!("{}: a focus needs a number in each of `x`, `y` and `z`", table.place(row));
            }
            ensure!(
                sizes[row].is_nan() || *experiment.subjects.get_or_insert(sizes[row]) == sizes[row],
                "{}: `{name}` has another sample size than before; if these are two experiments, name them apart",
                table.place(row)
            );
        }
        let others = table.columns().filter(|(name, _)| !name.eq_ignore_ascii_case("experiment"));
        experiment.attributes =
            others.map(|(name, column)| (name.to_owned(), attribute(table, column, &rows))).collect();
        experiments.push(experiment);
    }
    Ok(experiments)
}

/// What an experiment's rows say in a column. One row may say it for all.
fn attribute(table: &Table, column: &Column, rows: &[usize]) -> Attribute {
    let mut filled = rows.iter().map(|&row| (row, column.get(row))).filter(|(_, cell)| !cell.is_empty());
    let value = filled.next().map_or("", |(_, cell)| cell);
    match filled.find(|(_, cell)| !same_value(cell, value)) {
        Some((row, _)) => Attribute::Varies(table.place(row)),
        None => Attribute::Value(value.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rows: &str) -> Result<Vec<Reported>> {
        parse(&Table::parse(format!("Experiment;X;Y;Z;Subjects;Space;year\n{rows}").as_bytes(), "foci.csv")?)
    }

    #[test]
    fn rows_of_one_name_are_one_experiment() {
        let experiments = read("b 1;1,5;2;3;12;MNI;2001\na;;;;9;;2002\nb\u{a0}1;4;5;6;;tal;\n").unwrap();
        assert_eq!(
            experiments[0].foci,
            [([1.5, 2.0, 3.0], Some(Space::Mni)), ([4.0, 5.0, 6.0], Some(Space::Talairach))]
        );
        assert_eq!((experiments[0].subjects, experiments[1].foci.len()), (Some(12.0), 0));
        assert_eq!(experiments[0].attributes[4].1, Attribute::Varies("foci.csv, line 4".into()));
        assert_eq!(experiments[0].attributes[5].1, Attribute::Value("2001".into()));
    }

    #[test]
    fn a_doubtful_row_is_refused_with_its_line() {
        for row in ["a;1;;3;12;MNI;1", "a;1;two;3;12;MNI;1", "a;1;2;3;13;MNI;1", ";1;2;3;12;MNI;1"] {
            let error = read(&format!("a;1;2;3;12;MNI;1\n{row}\n")).unwrap_err().to_string();
            assert!(error.starts_with("foci.csv, line 3: "), "{error}");
        }
    }
}
