//! The parameter `each`: one analysis for every combination of levels, and who is in it.

use std::collections::{BTreeMap, BTreeSet};

use cohortex_figure::Figure;
use cohortex_formats::table::{Column, Table};
use cohortex_task::{Context, Io, Label, Result, bail, ensure, suggestion};
use indexmap::IndexMap;

use super::averages::Averages;
use crate::with_leading;

const MOST_COMBINATIONS: usize = 100_000;
const MOST_FIGURES: usize = 24;
const MOST_NAMED: usize = 50;

/// A level for each column of `each`, where a measure is split by it.
type Key = Vec<Option<usize>>;

/// One analysis.
pub struct Analysis<const N: usize> {
    pub subjects: Vec<Label>,
    pub tables: [Table; N],
    pub figure: Option<Figure>,
}

pub fn check_count(subjects: usize) -> Result<()> {
    ensure!(
        subjects >= 3,
        "only {subjects} subjects have all the values, and a test needs three; ids must match as text"
    );
    Ok(())
}

/// The levels of each column, and each measure's entries by their levels.
struct Split {
    levels: Vec<Vec<String>>,
    entries: Vec<BTreeMap<Key, Vec<usize>>>,
}

fn split(each: &[String], measures: &[&Averages]) -> Result<Split> {
    let mut keys: Vec<Vec<Option<Key>>> = measures.iter().map(|own| vec![Some(Key::new()); own.sums.len()]).collect();
    let mut levels = Vec::new();
    for (index, name) in each.iter().enumerate() {
        let columns = || measures.iter().filter_map(|measure| measure.each[index].as_ref());
        if columns().next().is_none() {
            let known = measures.iter().flat_map(|measure| &measure.columns).map(String::as_str);
            ensure!(
                !known.clone().any(|known| known == name),
                "`each` has `{name}`, but the measures are already `by` it"
            );
            bail!("`each` has `{name}`, which is a column of none of the tables{}", suggestion(name, known));
        }
        let found = columns().flat_map(Column::iter).collect::<Column>().levels();
        let mut codes = found.codes.into_iter();
        for (measure, keys) in measures.iter().zip(&mut keys) {
            for key in keys {
                match (measure.each[index].as_ref().and_then(|_| codes.next()), key.as_mut()) {
                    (Some(None), _) | (_, None) => *key = None,
                    (code, Some(key)) => key.push(code.flatten()),
                }
            }
        }
        levels.push(found.names);
    }
    let by_key = |keys: Vec<Option<Key>>| {
        let mut entries: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
        for (entry, key) in keys.into_iter().enumerate() {
            key.into_iter().for_each(|key| entries.entry(key).or_default().push(entry));
        }
        entries
    };
    Ok(Split { levels, entries: keys.into_iter().map(by_key).collect() })
}

/// The combinations in the tables that have the most of the columns, joined with what the others add.
fn combinations(split: &Split) -> Result<Vec<Key>> {
    let mut by_columns: BTreeMap<(usize, Vec<bool>), BTreeSet<&Key>> = BTreeMap::new();
    for key in split.entries.iter().flat_map(BTreeMap::keys) {
        by_columns
            .entry((key.iter().flatten().count(), key.iter().map(Option::is_some).collect()))
            .or_default()
            .insert(key);
    }
    let mut combinations: Vec<Key> = vec![vec![None; split.levels.len()]];
    for ((_, has), keys) in by_columns.iter().rev() {
        if combinations.first().is_some_and(|known| known.iter().zip(has).any(|(known, has)| *has && known.is_none())) {
            let join = |a: &Key, b: &Key| {
                a.iter()
                    .zip(b)
                    .map(|(a, b)| (a.is_none() || b.is_none() || a == b).then_some(a.or(*b)))
                    .collect::<Option<Key>>()
            };
            let joined = combinations.iter().flat_map(|known| keys.iter().filter_map(move |key| join(known, key)));
            combinations = joined.take(MOST_COMBINATIONS + 1).collect();
            ensure!(combinations.len() <= MOST_COMBINATIONS, "`each` gives over {MOST_COMBINATIONS} combinations");
        }
    }
    combinations.retain(|key| key.iter().all(Option::is_some));
    ensure!(!combinations.is_empty(), "no row has a level for every column of `each`");
    combinations.sort();
    Ok(combinations)
}

/// The stacked tables of all analyses.
pub struct Analyses<const N: usize> {
    pub tables: [Table; N],
    pub used: Vec<Label>,
    /// Who is in none of them.
    pub unused: Vec<Label>,
}

/// Calls `analyse` with each measure's entries, once for every combination.
pub fn analyse_each<const N: usize>(
    io: &Io,
    each: &[String],
    measures: &[&Averages],
    analyse: impl Fn(&[&[usize]]) -> Result<Analysis<N>>,
) -> Result<Analyses<N>> {
    let split = split(each, measures)?;
    let combinations = combinations(&split)?;
    let everyone: BTreeSet<&Label> = measures.iter().flat_map(|measure| &measure.everyone).collect();
    let (mut stacked, mut used) = (std::array::from_fn(|_| Table::default()), BTreeSet::new());
    let mut lacking: IndexMap<Vec<&Label>, Vec<String>> = IndexMap::new();
    for (position, key) in combinations.iter().enumerate() {
        let levels: Vec<&str> = key.iter().flatten().zip(&split.levels).map(|(&code, names)| &*names[code]).collect();
        let title =
            each.iter().zip(&levels).map(|(name, level)| format!("{name} {level}")).collect::<Vec<_>>().join(", ");
        let entries = measures.iter().zip(&split.entries).map(|(measure, entries)| {
            let own: Key = key.iter().zip(&measure.each).map(|(code, column)| column.as_ref().and(*code)).collect();
            entries.get(&own).map_or(&[][..], Vec::as_slice)
        });
        let analysis = analyse(&entries.collect::<Vec<_>>());
        let Analysis { subjects, tables, figure } =
            if each.is_empty() { analysis? } else { analysis.context(format!("for {title}"))? };

        for (stacked, table) in stacked.iter_mut().zip(tables) {
            let rows = table.len();
            stacked.append(&with_leading(
                table,
                each.iter().zip(&levels).map(|(name, level)| (&**name, Column::repeat(level, rows))),
            ));
        }
        if let Some(figure) = figure.filter(|_| position < MOST_FIGURES) {
            io.show(&Figure {
                title: if each.is_empty() { figure.title } else { format!("{}: {title}", figure.title) },
                ..figure
            });
        }
        if subjects.len() < everyone.len() {
            let absent = everyone.iter().copied().filter(|subject| subjects.binary_search(subject).is_err());
            lacking.entry(absent.collect()).or_default().push(title);
        }
        used.extend(subjects);
    }
    for (subjects, titles) in lacking.iter().take(MOST_NAMED) {
        let of = if titles.len() == combinations.len() {
            String::new()
        } else {
            format!(" of {}", listed(titles.clone(), "; "))
        };
        let subjects = listed(subjects.iter().map(|subject| format!("sub-{subject}")).collect(), ", ");
        io.warn(format!("left out{of} for lack of a value: {subjects}"));
    }
    let unused = everyone.into_iter().filter(|subject| !used.contains(*subject)).cloned().collect();
    Ok(Analyses { tables: stacked, used: used.into_iter().collect(), unused })
}

fn listed(items: Vec<String>, separator: &str) -> String {
    match items.len().saturating_sub(MOST_NAMED) {
        0 => items.join(separator),
        more => format!("{} and {more} more", items[..MOST_NAMED].join(separator)),
    }
}
