//! Each subject's mean in each cell.

use std::collections::BTreeMap;

use cohortex_formats::table::{Column, Levels, Table};
use cohortex_numerics::descriptive::{mean, standard_error};
use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::ttest::{Estimate, Moments, Tail};
use cohortex_task::{Label, Result, bail, ensure};

use crate::stats::averages::{Averages, Sum, without_rounding};
use crate::stats::each::check_count;
use crate::with_leading;

const MOST_CELLS: usize = 10_000;

pub struct Factor {
    pub name: String,
    pub levels: Vec<String>,
}

pub struct Design {
    /// The between factor first, if there is one.
    pub factors: Vec<Factor>,
    pub has_between: bool,
    pub subjects: Vec<Label>,
    /// All 0 without a between factor.
    pub groups: Vec<usize>,
    /// Subjects × within cells, the last factor fastest.
    pub cells: Matrix,
}

impl Design {
    /// `between` is that factor's name and each subject's level. Subjects with an empty cell are left out if
    /// `drop_incomplete`.
    pub fn new(
        averages: &Averages,
        entries: &[usize],
        within: &[String],
        between: Option<(&str, BTreeMap<&Label, String>)>,
        drop_incomplete: bool,
    ) -> Result<Self> {
        let levels: Vec<_> = averages.factors.iter().map(|column| column.take(entries).levels()).collect();
        let count = levels.iter().fold(1, |count: usize, factor| count.saturating_mul(factor.names.len()));
        ensure!(
            count <= MOST_CELLS,
            "`within` gives {count} cells, and the limit is {MOST_CELLS}; is each column a factor?"
        );
        let mut entries_of: BTreeMap<&Label, Vec<usize>> = BTreeMap::new();
        for (position, &entry) in entries.iter().enumerate() {
            entries_of.entry(&averages.subjects[entry]).or_default().push(position);
        }
        entries_of.retain(|subject, _| between.as_ref().is_none_or(|(_, groups)| groups.contains_key(subject)));

        let factor = |(name, levels): (&String, &Levels)| Factor { name: name.clone(), levels: levels.names.clone() };
        let mut design = Self {
            factors: within.iter().zip(&levels).map(factor).collect(),
            has_between: false,
            subjects: Vec::new(),
            groups: Vec::new(),
            cells: Matrix::zeros(0, 0),
        };
        let mut values = Vec::new();
        for (subject, positions) in entries_of {
            let mut sums = vec![Sum::default(); count];
            for position in positions {
                let cell = levels
                    .iter()
                    .fold(0, |cell, factor| cell * factor.names.len() + factor.codes[position].unwrap_or(0));
                sums[cell].add(averages.sums[entries[position]]);
            }
            match sums.iter().position(|sum| sum.mean().is_nan()) {
                None => {
                    values.extend(sums.iter().map(|sum| sum.mean()));
                    design.subjects.push(subject.clone());
                }
                Some(_) if drop_incomplete || within.is_empty() => {}
                Some(cell) => {
                    let named = |(index, name): (usize, &String)| {
                        format!("{name} = {}", design.factors[index].levels[design.level(index, 0, cell)])
                    };
                    bail!(
                        "sub-{subject} has no `{}` in the cell {}; list the subject under `exclude`, or set \
                         `incomplete = \"drop\"`",
                        averages.measure.value,
                        within.iter().enumerate().map(named).collect::<Vec<_>>().join(", ")
                    );
                }
            }
        }
        let subjects = design.subjects.len();
        check_count(subjects)?;
        (design.cells, design.groups) = (Matrix::new(subjects, count, values), vec![0; subjects]);
        if let Some((name, groups)) = between {
            let levels = design.subjects.iter().map(|subject| &groups[subject]).collect::<Column>().levels();
            ensure!(levels.names.len() > 1, "`between` is `{}` in all subjects, but needs two groups", levels.names[0]);
            ensure!(levels.names.len() < subjects, "`between` puts every subject in a group of their own");
            (design.groups, design.has_between) = (levels.codes.into_iter().flatten().collect(), true);
            design.factors.insert(0, Factor { name: name.into(), levels: levels.names });
        }
        Ok(design)
    }

    pub fn within(&self) -> &[Factor] {
        &self.factors[usize::from(self.has_between)..]
    }

    fn is_between(&self, factor: usize) -> bool {
        self.has_between && factor == 0
    }

    /// A factor's level in a group's cell.
    fn level(&self, factor: usize, group: usize, cell: usize) -> usize {
        let stride: usize = self.factors[factor + 1..].iter().map(|later| later.levels.len()).product();
        if self.is_between(factor) { group } else { cell / stride % self.factors[factor].levels.len() }
    }

    /// Every group with every cell, and its subjects' values.
    pub fn samples(&self) -> Vec<((usize, usize), Vec<f64>)> {
        let groups = if self.has_between { self.factors[0].levels.len() } else { 1 };
        let sample = |group, cell| {
            self.cells.column(cell).zip(&self.groups).filter_map(move |(value, &own)| (own == group).then_some(value))
        };
        let all = (0..groups).flat_map(|group| (0..self.cells.columns()).map(move |cell| (group, cell)));
        all.map(|(group, cell)| ((group, cell), sample(group, cell).collect())).collect()
    }

    /// The name of each factor's level in a group's cell.
    pub fn level_names(&self, (group, cell): (usize, usize)) -> Vec<&str> {
        self.factors.iter().enumerate().map(|(index, factor)| &*factor.levels[self.level(index, group, cell)]).collect()
    }

    fn with_factors(&self, table: Table, places: impl Iterator<Item = (usize, usize)>) -> Table {
        let mut columns = vec![Column::default(); self.factors.len()];
        places.for_each(|place| {
            columns.iter_mut().zip(self.level_names(place)).for_each(|(column, name)| column.push(name))
        });
        with_leading(table, self.factors.iter().map(|factor| &*factor.name).zip(columns))
    }

    pub fn cells_table(&self) -> Table {
        let (samples, mut table) = (self.samples(), Table::new(["n", "mean", "sem"]));
        samples.iter().for_each(|(_, values)| table.push(&[&values.len(), &mean(values), &standard_error(values)]));
        self.with_factors(table, samples.iter().map(|(place, _)| *place))
    }

    pub fn values_table(&self) -> Table {
        let cells = self.cells.columns();
        let places = self.groups.iter().flat_map(|&group| (0..cells).map(move |cell| (group, cell)));
        let mut table = self.with_factors(Table::default().with("value", self.cells.values()), places);
        table.insert(
            0,
            "subject",
            self.subjects.iter().flat_map(|subject| std::iter::repeat_n(subject, cells)).collect(),
        );
        table
    }

    /// Each subject's mean over the cells with these levels of these factors, for the subjects who have any.
    fn means(&self, wanted: &[(usize, usize)]) -> Vec<f64> {
        let is_wanted = |group, cell| wanted.iter().all(|&(factor, level)| self.level(factor, group, cell) == level);
        let of_subject = |(subject, &group): (usize, &usize)| {
            let cells = self.cells.row(subject).iter().enumerate().filter(|&(cell, _)| is_wanted(group, cell));
            let values: Vec<f64> = cells.map(|(_, &value)| value).collect();
            (!values.is_empty()).then(|| mean(&values))
        };
        self.groups.iter().enumerate().filter_map(of_subject).collect()
    }

    /// The tests of all pairs of a factor's levels, at each level of another if one is given.
    pub fn pairwise(&self, factor: usize, at: Option<usize>) -> Result<Table> {
        let Factor { name, levels } = &self.factors[factor];
        ensure!(
            levels.len() <= 100,
            "`posthoc` would compare all pairs of {} levels of `{name}`; the limit is 100",
            levels.len()
        );
        let places: Vec<_> = at.map_or_else(
            || vec![None],
            |at| (0..self.factors[at].levels.len()).map(|level| Some((at, level))).collect(),
        );
        let mut table = Table::new(["at", "a", "b", "mean", "t", "df", "p"]);
        for place in places {
            let means: Vec<_> =
                (0..levels.len()).map(|level| self.means(&[&[(factor, level)], place.as_slice()].concat())).collect();
            for (a, b) in (0..levels.len()).flat_map(|a| (a + 1..levels.len()).map(move |b| (a, b))) {
                let estimate = if self.is_between(factor) {
                    Estimate::two_samples(Moments::of(&means[a]), Moments::of(&means[b]), false)
                } else {
                    let differences = means[a].iter().zip(&means[b]).map(|(&a, &b)| without_rounding(b - a, [a, b]));
                    Estimate::one_sample(&differences.collect::<Vec<_>>())
                };
                let (at, t) = (place.map(|(at, level)| &self.factors[at].levels[level]), estimate.t(0.0));
                table.push(&[
                    &at,
                    &levels[a],
                    &levels[b],
                    &estimate.mean,
                    &t,
                    &estimate.dof,
                    &Tail::Both.p_of_t(t, estimate.dof),
                ]);
            }
        }
        Ok(table)
    }
}
