//! Who is in a group analysis, and its design.

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Context, File, Io, Job, Label, Later, Result, bail, ensure};
use cohortex_toolkit::participants;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::linear::{Span, centred, extend_basis, length, subtract};

/// A design with its contrasts, in orthonormal terms. Each vector has a value for each subject.
#[derive(Serialize, Deserialize)]
pub struct Design {
    pub basis: Vec<Vec<f64>>,
    /// Weights on the basis.
    pub contrasts: Vec<Vec<f64>>,
    /// The groups' names and each subject's index among them; empty without groups.
    pub groups: (Vec<String>, Vec<usize>),
}

/// A design seen from one contrast.
pub struct Hypothesis {
    /// Orthonormal: first the nuisance model, last the contrast's direction.
    pub basis: Vec<Vec<f64>>,
    /// Whether the nuisance model spans the constant, which then comes first. Otherwise signs are flipped.
    pub shuffles: bool,
}

impl Design {
    /// The columns must span the constant.
    pub fn new(names: &[String], columns: &[Vec<f64>], contrasts: &IndexMap<String, Expr>) -> Result<Self> {
        let (span, subjects) = (Span::new(columns)?, columns[0].len());
        let rank = span.rank();
        ensure!(subjects > rank, "the design needs at least {} subjects, but has {subjects}", rank + 1);
        let on_basis = |(name, contrast): (&String, &Expr)| {
            span.contrast(&contrast.weights(names)?).with_context(|| {
                format!(
                    "the contrast `{name}` is not estimable: among these subjects, one of its columns is constant or \
                     is a weighted sum of the others"
                )
            })
        };
        let contrasts = contrasts.iter().map(on_basis).collect::<Result<_>>()?;
        Ok(Self {
            basis: (0..rank).map(|k| span.basis.row(k).to_vec()).collect(),
            contrasts,
            groups: Default::default(),
        })
    }

    pub fn subjects(&self) -> usize {
        self.basis[0].len()
    }

    pub fn dof(&self) -> usize {
        self.subjects() - self.basis.len()
    }

    pub fn hypothesis(&self, contrast: usize) -> Hypothesis {
        let (mut direction, ones) = (vec![0.0; self.subjects()], vec![1.0; self.subjects()]);
        self.basis
            .iter()
            .zip(&self.contrasts[contrast])
            .for_each(|(own, weight)| subtract(&mut direction, -weight, own));
        let shuffles = direction.iter().sum::<f64>().abs() < 1e-8 * length(&direction) * length(&ones);
        let mut basis = Vec::new();
        for vector in [&direction].into_iter().chain(shuffles.then_some(&ones)).chain(&self.basis) {
            if basis.len() < self.basis.len() {
                extend_basis(&mut basis, vector);
            }
        }
        basis.rotate_left(1);
        Hypothesis { basis, shuffles }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Enrol {
    pub subjects: Later<Vec<Label>>,
    pub participants: Option<Later<File>>,
    pub condition: Option<Expr>,
    pub groups: Option<String>,
    pub covariates: Vec<String>,
    pub contrasts: IndexMap<String, Expr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Enrolled {
    /// The places of the subjects for whom `where` does not hold.
    pub left_out: Vec<usize>,
    pub design: Blob,
    pub rank: usize,
    pub shuffles: Vec<bool>,
}

impl Job for Enrol {
    const OP: &str = "fmri.group.design";
    type Out = Enrolled;

    fn run(&self, io: &Io) -> Result<Enrolled> {
        let table = self.participants.as_ref().map(|file| participants(io, file, &self.subjects)).transpose()?;
        let (table, mut used) = (table.unwrap_or_default(), (0..self.subjects.len()).collect::<Vec<_>>());
        let mut left_out = Vec::new();
        if let Some(condition) = &self.condition {
            let values = condition.numbers(&table)?;
            self.require_values(&table, condition.as_str(), &used, |place| values[place].is_nan())?;
            (used, left_out) = used.iter().partition(|&&row| values[row] != 0.0);
            ensure!(!used.is_empty(), "`{condition}` holds for none of the subjects in {}", table.file());
        }

        let (mut names, mut columns, mut groups) = (vec!["mean".to_owned()], vec![vec![1.0; used.len()]], None);
        if let Some(name) = &self.groups {
            let levels = table.column(name)?.take(&used).levels();
            self.require_values(&table, name, &used, |place| levels.codes[place].is_none())?;
            let codes: Vec<usize> = levels.codes.into_iter().flatten().collect();
            let indicator = |level| codes.iter().map(|&code| f64::from(code == level)).collect();
            (columns, names) = ((0..levels.names.len()).map(indicator).collect(), levels.names.clone());
            groups = Some((levels.names, codes));
        }
        for name in &self.covariates {
            ensure!(!names.contains(name), "the design has two columns named `{name}`; rename one");
            let values = Expr::column(name).numbers_at(&table, &used)?;
            self.require_values(&table, name, &used, |place| !values[place].is_finite())?;
            names.push(name.clone());
            columns.push(centred(&values));
        }
        let design = Design { groups: groups.unwrap_or_default(), ..Design::new(&names, &columns, &self.contrasts)? };
        let shuffles = (0..design.contrasts.len()).map(|contrast| design.hypothesis(contrast).shuffles).collect();
        Ok(Enrolled { left_out, rank: design.basis.len(), shuffles, design: io.put_value(&design)? })
    }
}

impl Enrol {
    /// `lacks` takes a place in `rows`.
    fn require_values(&self, table: &Table, what: &str, rows: &[usize], lacks: impl Fn(usize) -> bool) -> Result<()> {
        match (0..rows.len()).find(|&place| lacks(place)) {
            Some(place) => bail!(
                "{}: the value of `{what}` is missing for sub-{}; fill it in, or list the subject under `exclude`",
                table.place(rows[place]),
                self.subjects[rows[place]]
            ),
            None => Ok(()),
        }
    }
}
