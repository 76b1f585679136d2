//! Tables, as HTML.

use cohortex_figure::Table;

use super::number::rounded;
use super::svg::Escaped;
use super::{Drawing, Size};

pub fn draw(table: &Table, size: Size) -> Drawing {
    let rows = &table.rows[..table.rows.len().min(size.pick(20, 200))];
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| readable(cell)).collect()).collect();
    let cells = |column: usize| rows.iter().filter_map(move |row| row.get(column));
    let is_number = |cell: &String| cell == "n/a" || cell.is_empty() || cell.parse::<f64>().is_ok();
    let classes: Vec<_> =
        (0..table.columns.len()).map(|at| if cells(at).all(is_number) { r#" class="n""# } else { "" }).collect();
    let line = |tag: &str, cells: &[String]| {
        let cells = cells.iter().zip(&classes).map(|(cell, class)| format!("<{tag}{class}>{}</{tag}>", Escaped(cell)));
        format!("<tr>{}</tr>", cells.collect::<String>())
    };
    let note = match table.rows.len() {
        0 => "<caption>No rows.</caption>".into(),
        all if all > rows.len() => format!("<caption>The first {} of {all} rows.</caption>", rows.len()),
        _ => String::new(),
    };
    let (head, body) = (line("th", &table.columns), rows.iter().map(|row| line("td", row)).collect::<String>());
    let longest = |at| cells(at).chain([&table.columns[at]]).map(|cell| cell.chars().count() + 3).max();
    let characters: usize = (0..table.columns.len()).filter_map(longest).sum();
    Drawing {
        markup: format!(r#"<div class="scroll"><table>{note}<thead>{head}</thead><tbody>{body}</tbody></table></div>"#),
        wide: characters as f64 * 7.5 > size.width(),
        is_svg: false,
        legend: Vec::new(),
    }
}

/// Rounds long decimals, and leaves ids and short numbers as they were written.
fn readable(cell: &str) -> String {
    match cell.parse::<f64>() {
        Ok(value) if cell.contains('.') && cell.len() > 6 => rounded(value, 4),
        _ => cell.into(),
    }
}
