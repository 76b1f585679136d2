//! Groups of experiments, each of which gets an analysis of its own.

use std::collections::{HashMap, HashSet};

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_task::{Blob, File, Io, Job, Later, Needs, Result, bail, ensure, suggestion};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

use crate::foci::{Description, Experiment, Sample};

/// Each group costs a Monte Carlo series and a dozen files.
const MOST_GROUPS: usize = 200;

/// Each group of a table with `experiment` and `group`, with its members' rows in that table.
pub fn listed(table: &Table) -> Result<Vec<(String, Vec<usize>)>> {
    let (names, levels) = (table.column("experiment")?, table.column("group")?.levels());
    ensure!(!levels.names.is_empty(), "{} puts no experiment in a group", table.file());
    ensure!(levels.names.len() <= MOST_GROUPS, "{} has over {MOST_GROUPS} groups, the limit", table.file());
    let mut groups: Vec<_> = levels.names.iter().cloned().zip(levels.rows()).collect();
    for (group, rows) in &groups {
        let mut seen = HashSet::new();
        if let Some(&row) = rows.iter().find(|&&row| !seen.insert(names.get(row))) {
            bail!("{}: `{}` is listed twice in `{group}`", table.place(row), names.get(row));
        }
    }
    // `cluster2` before `cluster10`.
    groups.sort_by_cached_key(|(group, _)| cohortex_task::Label::from(group.as_str()));
    Ok(groups)
}

/// Why a name cannot start the names of files, if it cannot.
pub fn unfit_for_files<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let mut seen = HashSet::new();
    names.into_iter().find_map(|name| {
        let is_odd = name.contains(|sign: char| sign.is_control() || "/\\".contains(sign)) || name.starts_with('.');
        if name.is_empty() || name.len() > 100 || is_odd {
            Some(format!("`{name}` cannot start a file's name; use up to 100 letters, digits, `-` and `_`"))
        } else {
            (!seen.insert(name.to_lowercase())).then(|| format!("two groups or contrasts are named `{name}`"))
        }
    })
}

#[derive(Serialize, Deserialize)]
pub enum Grouping {
    /// The names of the entries of `foci`.
    Entries(Vec<String>),
    Conditions(Vec<(String, Expr)>),
    Table(Later<File>),
}

impl Grouping {
    /// The groups' names, if the study file gives them.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Entries(names) => Some(names.clone()),
            Self::Conditions(conditions) => Some(conditions.iter().map(|(name, _)| name.clone()).collect()),
            Self::Table(_) => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Split {
    pub sample: Later<Sample>,
    pub description: Later<Blob>,
    pub grouping: Grouping,
}

impl Job for Split {
    const OP: &str = "meta.groups";
    type Out = Vec<(String, Sample)>;

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory())
    }

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let (experiments, description) = (self.sample.experiments(io)?, io.get::<Description>(&self.description)?);
        let groups: Vec<(String, Vec<usize>)> = match &self.grouping {
            Grouping::Entries(names) => {
                let rows = |entry| (0..experiments.len()).filter(|&row| description.entries[row] == entry).collect();
                names.iter().cloned().zip((0..).map(rows)).collect()
            }
            Grouping::Conditions(conditions) => (conditions.iter())
                .map(|(name, condition)| Ok((name.clone(), description.rows_where(condition)?)))
                .collect::<Result<_>>()?,
            Grouping::Table(file) => from_table(io, &read_table(io, file)?, &experiments, &description)?,
        };
        let sample = |(name, rows): (String, Vec<usize>)| {
            ensure!(!rows.is_empty(), "the group `{name}` has no experiments");
            Ok((name, self.sample.with(io, &rows.iter().map(|&row| experiments[row].clone()).collect::<Vec<_>>())?))
        };
        groups.into_iter().map(sample).collect()
    }
}

fn from_table(
    io: &Io,
    table: &Table,
    experiments: &[Experiment],
    description: &Description,
) -> Result<Vec<(String, Vec<usize>)>> {
    let (mut groups, names) = (listed(table)?, table.column("experiment")?);
    if let Some(why) = unfit_for_files(groups.iter().map(|(name, _)| name)) {
        bail!("{}: {why}", table.file());
    }
    let known = experiments.iter().enumerate().map(|(row, experiment)| (experiment.name.as_str(), Some(row)));
    let known: HashMap<_, _> = known.chain(description.left_out.iter().map(|name| (name.as_str(), None))).collect();
    for (_, rows) in &mut groups {
        if let Some(&row) = rows.iter().find(|&&row| !known.contains_key(names.get(row))) {
            let nearest = suggestion(names.get(row), experiments.iter().map(|experiment| experiment.name.as_str()));
            bail!("{}: `foci` has no experiment `{}`{nearest}", table.place(row), names.get(row));
        }
        *rows = rows.iter().filter_map(|&row| known[names.get(row)]).collect();
        rows.sort_unstable();
    }
    let mentioned: HashSet<_> = names.iter().collect();
    let mut absent = experiments.iter().filter(|experiment| !mentioned.contains(experiment.name.as_str()));
    if let Some(first) = absent.next() {
        let count = 1 + absent.count();
        io.warn(format!(
            "{} lacks {count} of the experiments, such as `{}`; they are in no group",
            table.file(),
            first.name
        ));
    }
    if table.has("branch") {
        io.warn("the groups were found from these same foci, so their p-values describe them and test nothing");
    }
    Ok(groups)
}
