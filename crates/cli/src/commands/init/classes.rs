//! Finds two kinds of trial that could be told apart, for a first decoding.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_task::Labels;

const SUBJECTS_READ: usize = 50;
const FEWEST_TRIALS: usize = 5;
const MOST_LEVELS: usize = 20;
const TIMING: [&str; 4] = ["onset", "duration", "sample", "response_time"];

/// Row expressions for the two classes.
pub fn suggest(events: &BTreeMap<Labels, PathBuf>) -> Option<[String; 2]> {
    let files: Vec<_> = events.iter().collect();
    let read = |(_, path): &(&Labels, &PathBuf)| Table::parse(&fs::read(path).ok()?, "").ok();
    let by_subject = files.chunk_by(|a, b| a.0.subject == b.0.subject).take(SUBJECTS_READ);
    let subjects: Vec<Vec<Table>> = by_subject.map(|files| files.iter().filter_map(read).collect()).collect();
    let mut columns: Vec<_> = subjects.iter().flatten().next()?.names().iter().map(String::as_str).collect();
    columns.sort_by_key(|&name| name != "trial_type");
    columns.into_iter().filter(|name| !TIMING.contains(name)).find_map(|name| commonest_pair(&subjects, name))
}

fn commonest_pair(subjects: &[Vec<Table>], column: &str) -> Option<[String; 2]> {
    let mut counts: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (subject, tables) in subjects.iter().enumerate() {
        for table in tables {
            for cell in table.column(column).ok()?.iter().filter(|cell| !cell.is_empty()) {
                counts.entry(cell).or_insert_with(|| vec![0; subjects.len()])[subject] += 1;
            }
        }
    }
    if counts.len() > MOST_LEVELS {
        return None;
    }
    let numeric = counts.keys().all(|level| level.parse::<f64>().is_ok_and(f64::is_finite));
    let mut levels: Vec<_> = counts.into_iter().map(|(level, counts)| (counts.into_iter().min(), level)).collect();
    levels.retain(|(fewest, level)| *fewest >= Some(FEWEST_TRIALS) && !level.contains('\''));
    levels.sort_by_key(|(fewest, _)| std::cmp::Reverse(*fewest));
    let (column, quote) = (Expr::column(column), if numeric { "" } else { "'" });
    Some(levels.first_chunk()?.map(|(_, level)| format!("{} == {quote}{level}{quote}", column.as_str())))
}
