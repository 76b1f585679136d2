//! The space that all subjects' tunings share, and each subject's place in it.

use cohortex_figure::{Axis, Figure};
use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::mean;
use cohortex_numerics::linalg::{Matrix, product};
use cohortex_task::{Blob, Context, Io, Job, Label, Later, Needs, Result, encoding, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::clusters::cuts;
use super::components::{Moments, leading, shares};
use super::gather::{Gathered, Tunings};
use crate::brains::Brains;
use crate::dense::{Stored, indices, narrow, present, rows_of, side_by_side, take_columns};
use crate::fit::fitter::Problem;
use crate::plots::{bars, heatmap, histogram};
use crate::voxels::{Columns, Written};

/// The distances among this many voxels take 1.7 GiB.
const MOST_CLUSTERED: usize = 30_000;
const MOST_DRAWN: usize = 24;

#[derive(Serialize, Deserialize)]
pub struct Pool {
    pub subjects: Vec<(Label, Gathered)>,
    pub components: usize,
    pub clusters: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Pooled {
    pub components: Blob,
    pub variance: Blob,
    pub silhouette: Blob,
    pub subjects: Blob,
    /// For each subject, its `variance.tsv` and its [`Columns`].
    pub each: Vec<(Blob, Blob)>,
}

impl Job for Pool {
    const OP: &str = "encoding.tuning.pool";
    type Out = Pooled;

    fn needs(&self) -> Needs {
        let (features, counts) = (self.subjects[0].1.features, self.subjects.iter().map(|subject| subject.1.count));
        let clustered = if self.clusters.is_empty() { 0 } else { counts.clone().sum::<usize>().min(MOST_CLUSTERED) };
        let held = counts.max().unwrap_or(0).max(clustered);
        Needs::memory((48 * features * features + 12 * features * held + 4 * clustered * clustered) as u64)
    }

    fn run(&self, io: &Io) -> Result<Pooled> {
        let (mut total, mut names) = (Moments::new(self.subjects[0].1.features), Vec::new());
        for (subject, gathered) in &self.subjects {
            let own: Tunings = io.get(&gathered.tunings)?;
            ensure!(
                names.is_empty() || names == own.names,
                "sub-{subject} and sub-{} have different features",
                self.subjects[0].0
            );
            total.add(&Moments::of(&own.values), 1);
            names = own.names;
        }
        let covariance = total.covariance().context("fewer than two different tunings pass `where` and `mask`")?;
        let (components, centre) = (leading(&covariance, self.components)?, total.mean());
        let share = shares(&components, &{ covariance });
        show_components(io, &components, &names, &share);
        let (clusters, silhouette) = self.cluster(io, total.count)?;

        let numbered = Table::default().with("component", 1..=self.components);
        let (mut subjects, mut each) = (Table::new(["subject", "voxels", "mean_shift"]), Vec::new());
        let (mut variance, mut clusters, mut stimuli) =
            (numbered.clone().with("share", &share), clusters.into_iter(), IndexMap::new());
        for (subject, gathered) in &self.subjects {
            let own: Tunings = io.get(&gathered.tunings)?;
            let (moments, mut others) = (Moments::of(&own.values), total.clone());
            others.add(&moments, -1);
            let stimulus = match &gathered.problem {
                None => None,
                Some(problem) => match stimuli.entry(encoding::identity(problem)) {
                    indexmap::map::Entry::Occupied(known) => Option::clone(known.get()),
                    indexmap::map::Entry::Vacant(new) => {
                        new.insert(self.leading(&training_moments(io, problem)?)?).clone()
                    }
                },
            };
            let covariance = moments.covariance();
            let mut table = numbered.clone();
            for (name, axes) in
                [("own", self.leading(&moments)?), ("others", self.leading(&others)?), ("stimulus", stimulus)]
            {
                let values = axes.zip(covariance.as_ref()).map(|(axes, covariance)| shares(&axes, covariance));
                table = table.with(name, values.unwrap_or_else(|| vec![f64::NAN; self.components]));
            }
            if subject.is_empty() {
                variance = table.clone().with("share", &share);
            }

            let mut columns = scores(&own.values, &components, &centre);
            if !self.clusters.is_empty() {
                columns.insert(
                    "cluster".into(),
                    clusters.by_ref().take(gathered.count).map(|cluster| cluster as f64 + 1.0).collect(),
                );
            }
            subjects.push(&[subject, &gathered.count, &own.shifts.as_ref().map(|shifts| mean(&present(shifts)))]);
            columns.extend(own.shifts.map(|shifts| ("shift".into(), shifts)));
            each.push((io.put(table.to_tsv())?, io.put_value(&columns)?));
        }
        Ok(Pooled {
            components: io.put(npy::encode(&[self.components, names.len()], narrow(&components).values()))?,
            variance: io.put(variance.to_tsv())?,
            silhouette: io.put(silhouette.to_tsv())?,
            subjects: io.put(subjects.to_tsv())?,
            each,
        })
    }
}

impl Pool {
    fn leading(&self, moments: &Moments) -> Result<Option<Matrix>> {
        moments.covariance().map(|covariance| leading(&covariance, self.components)).transpose()
    }

    /// Every subject's voxels' clusters at the best count, and the table of silhouettes.
    fn cluster(&self, io: &Io, voxels: usize) -> Result<(Vec<usize>, Table)> {
        let Some(&most) = self.clusters.iter().max() else { return Ok(Default::default()) };
        ensure!(most < voxels, "`clusters` has {most}, but only {voxels} voxels pass `where` and `mask`");
        ensure!(
            voxels <= MOST_CLUSTERED,
            "`clusters` takes up to 30,000 voxels, and there are {voxels}; narrow `mask` or `where`"
        );
        let mut values = Vec::new();
        for (_, gathered) in &self.subjects {
            values.extend(io.get::<Tunings>(&gathered.tunings)?.values.0.into_values());
        }
        let (cuts, silhouettes): (Vec<_>, Vec<_>) =
            cuts(Matrix::new(voxels, values.len() / voxels, values), &self.clusters).into_iter().unzip();
        let best = (0..cuts.len()).fold(0, |best, at| {
            if silhouettes[at] > silhouettes[best] || silhouettes[best].is_nan() { at } else { best }
        });
        let plot =
            bars(Axis::new("clusters").categories(&self.clusters), "mean silhouette", silhouettes.iter().copied());
        io.show(
            &Figure::new("Silhouettes", plot)
                .caption(format!("{} clusters are kept.", self.clusters[best]))
                .source("silhouette.tsv"),
        );
        Ok((cuts[best].clone(), Table::default().with("clusters", &self.clusters).with("silhouette", &silhouettes)))
    }
}

fn training_moments(io: &Io, problem: &Problem) -> Result<Moments> {
    let training = |band: &crate::fit::fitter::Band| {
        let design = band.design(io, &problem.roles)?.0;
        Ok(rows_of(&design.values, 0..design.training).to_matrix())
    };
    Ok(Moments::of(&side_by_side(&problem.bands.iter().map(training).collect::<Result<Vec<_>>>()?)))
}

/// The columns `pc1` and so on.
fn scores(tunings: &Stored, components: &Matrix, centre: &[f64]) -> Columns {
    let projected = product(&narrow(components), tunings.t());
    let column = |k: usize| {
        let origin: f64 = components.row(k).iter().zip(centre).map(|(a, b)| a * b).sum();
        (format!("pc{}", k + 1), projected.row(k).iter().map(|&value| f64::from(value) - origin).collect())
    };
    (0..components.rows()).map(column).collect()
}

fn show_components(io: &Io, components: &Matrix, names: &[String], shares: &[f64]) {
    let size = |feature: usize| components.column(feature).map(|loading| loading * loading).sum::<f64>();
    let mut drawn = indices(0..names.len());
    drawn.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
    drawn.truncate(MOST_DRAWN);
    drawn.sort_by(|&a, &b| components[(0, b)].total_cmp(&components[(0, a)]));
    let numbered = || Axis::new("component").categories(1..=components.rows());
    let features = Axis::new("").categories(drawn.iter().map(|&feature| &names[feature]));
    let picture = heatmap(&narrow(&take_columns(components, &drawn).t().to_matrix()), numbered(), features, "loading");
    io.show(
        &Figure::new("Components", picture).caption("The features with the largest loadings.").source("components.npy"),
    );
    let plot = bars(numbered(), "share of the tunings' variance", shares.iter().copied());
    io.show(&Figure::new("Variance along the components", plot).source("variance.tsv"));
}

/// Writes a subject's table and maps.
#[derive(Serialize, Deserialize)]
pub struct Describe {
    pub tunings: Blob,
    pub cortex: Option<Later<Blob>>,
    pub columns: Later<Blob>,
}

impl Job for Describe {
    const OP: &str = "encoding.tuning.describe";
    type Out = Written;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.tunings.size)
    }

    fn run(&self, io: &Io) -> Result<Written> {
        let (Tunings { voxels, rows, .. }, columns) = (io.get(&self.tunings)?, io.get::<Columns>(&self.columns)?);
        let brains = Brains::new(io, &voxels, &rows, &self.cortex, "voxels.tsv")?;
        for (name, values) in &columns {
            let title = match name.as_str() {
                "pc1" | "pc2" | "pc3" => format!("Component {}", &name[2..]),
                "cluster" => "Clusters".into(),
                "shift" => "Tuning shift".into(),
                _ => continue,
            };
            brains.show(&title, "", values, name);
        }
        if let Some(shifts) = columns.get("shift") {
            let figure =
                Figure::new("Shifts", histogram("shift", shifts)).caption("Positive is towards the attended target.");
            io.show(&figure.source("voxels.tsv"));
        }
        Ok(Written { table: io.put(voxels.table(&rows, &columns).to_tsv())?, maps: voxels.maps(io, &rows, &columns)? })
    }
}
