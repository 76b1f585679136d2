//! One subject's decoding.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_numerics::correlation::pearson;
use cohortex_numerics::descriptive::{mean, ranks};
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result, ensure};
use serde::{Deserialize, Serialize};

use super::matching::{Library, identify};
use super::noise::Noise;
use super::posterior::Posterior;
use crate::arrays::{ArrayFile, listed};
use crate::dense::{Stored, indices, narrow, present, rows_of, side_by_side, spans, transposed, wide, widen};
use crate::design::{Design, Features, Roles, Scaling};
use crate::estimate::factors::{Family, Rule};
use crate::estimate::kernel::Kernel;
use crate::estimate::spectral::Spectral;
use crate::estimate::{Estimator, search};
use crate::fit::fitter::{Fitter, Wanted};
use crate::fit::responses::{self, Run, lengths};
use crate::plots::{heatmap, single};
use crate::voxels::Columns;

const MOST_DRAWN: usize = 300;

#[derive(Serialize, Deserialize)]
pub struct DecodeSubject {
    pub fitter: Fitter,
    pub tests: Vec<Run>,
    /// The fit's [`Columns`].
    pub columns: Blob,
    pub voxels: usize,
    pub shrinkage: Option<f64>,
    /// In samples.
    pub window: usize,
    pub prior_shrinkage: f64,
    pub library: Vec<Later<ArrayFile>>,
    pub top: usize,
    /// The direct model's penalties, if it is wanted.
    pub direct: Option<Vec<f64>>,
}

#[derive(Serialize, Deserialize)]
pub struct Decoded {
    pub identification: Blob,
    pub reconstruction: Blob,
    pub features: Blob,
    pub matches: Option<Blob>,
    pub direct: Option<Blob>,
    /// Its row of `subjects.tsv`.
    pub summary: Blob,
}

/// The features of all the model's bands, side by side.
struct Stimulus {
    design: Design,
    scaling: Scaling,
    names: Vec<String>,
    is_named: bool,
    /// The test runs as they were read.
    truth: Matrix<f32>,
}

impl Job for DecodeSubject {
    const OP: &str = "encoding.decode.subject";
    type Out = Decoded;

    fn needs(&self) -> Needs {
        let problem = &self.fitter.problem;
        let (voxels, lags) = (self.voxels.min(self.fitter.voxels), problem.lags().len());
        let factor = 8 * voxels.min(problem.features()).pow(2) * lags * (lags + 100);
        let direct = if self.direct.is_some() { 60 * problem.lengths.iter().sum::<usize>() * voxels * lags } else { 0 };
        let library: u64 = self.library.iter().map(|file| 4 * file.memory()).sum();
        Needs::memory(
            2 * problem.design_memory()
                + (factor + direct + 32 * voxels * (voxels + problem.columns())) as u64
                + library,
        )
    }

    fn run(&self, io: &Io) -> Result<Decoded> {
        let (problem, kept) = (&self.fitter.problem, self.best_voxels(io)?);
        let (solution, columns) = self.fitter.fit(io, &kept, Wanted { weights: true, residuals: true })?;
        let noise = Noise::new(&transposed(&solution.residuals), self.shrinkage)?;
        let (test, runs) = (transposed(&responses::read(io, &self.tests, &kept)?), lengths(&self.tests));
        let observed = noise.whiten(&Matrix::from_fn(test.rows(), kept.len(), |row, voxel| {
            (f64::from(test[(row, voxel)]) - columns["mean"][voxel]) as f32
        }));

        let identified = identify(&observed, &noise.whiten(&transposed(&solution.total())), &runs, self.window);
        let picture = heatmap(
            &identified.likelihoods,
            Axis::new("candidate"),
            Axis::new("item"),
            "log-likelihood, less the best",
        );
        let caption = format!(
            "The likeliest candidate was the true one for {:.0}% of {} items.",
            100.0 * identified.accuracy,
            identified.table.len()
        );
        io.show(&Figure::new("Identification", picture).caption(caption).source("identification.tsv"));

        let (stimulus, weights) = (self.stimulus(io)?, problem.by_delay(&solution.weights));
        let (reconstruction, matches) = if self.library.is_empty() {
            (self.posterior_mean(&stimulus, &weights, &noise, &observed)?, None)
        } else {
            let library = self.library(io, &stimulus, &weights, &noise)?;
            let (means, matches) = library.reconstruct(&observed, &runs, &stimulus.design.lags, self.top);
            (means, Some(io.put(matches.to_tsv())?))
        };
        let direct =
            self.direct.as_ref().map(|penalties| self.direct(io, &kept, &stimulus.design, penalties)).transpose()?;

        let (r, auc) =
            (scores(&stimulus.truth, &reconstruction, pearson), scores(&stimulus.truth, &reconstruction, auc));
        let direct_r =
            direct.as_ref().map_or_else(|| vec![f64::NAN; r.len()], |direct| scores(&stimulus.truth, direct, pearson));
        let features = Table::default()
            .with("feature", &stimulus.names)
            .with("r", &r)
            .with("auc", &auc)
            .with("direct_r", &direct_r);
        show_reconstruction(io, &stimulus, &reconstruction, &r);
        let mut summary = Table::new(["shrinkage", "accuracy", "mean_rank", "mean_r"]);
        summary.push(&[&noise.shrinkage, &identified.accuracy, &identified.mean_rank, &mean(&present(&r))]);
        let array = |matrix: &Matrix<f32>| io.put(npy::encode(&[matrix.rows(), matrix.columns()], matrix.values()));
        Ok(Decoded {
            identification: io.put(identified.table.to_tsv())?,
            reconstruction: array(&reconstruction)?,
            features: io.put(features.to_tsv())?,
            matches,
            direct: direct.as_ref().map(array).transpose()?,
            summary: io.put(summary.to_tsv())?,
        })
    }
}

impl DecodeSubject {
    /// By `cv_r2`, since test scores would leak.
    fn best_voxels(&self, io: &Io) -> Result<Vec<usize>> {
        let scores = &io.get::<Columns>(&self.columns)?["cv_r2"];
        let mut kept: Vec<_> = (0..scores.len()).filter(|&voxel| !scores[voxel].is_nan()).collect();
        kept.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        kept.truncate(self.voxels);
        kept.sort_unstable();
        Ok(kept)
    }

    fn stimulus(&self, io: &Io) -> Result<Stimulus> {
        let problem = &self.fitter.problem;
        let bands = problem.bands.iter().map(|band| band.design(io, &problem.roles)).collect::<Result<Vec<_>>>()?;
        let values = side_by_side(&bands.iter().map(|band| band.0.values.clone()).collect::<Vec<_>>());
        let first = &bands[0].0;
        Ok(Stimulus {
            design: Design { values, runs: first.runs.clone(), training: first.training, lags: problem.lags() },
            scaling: Scaling::joined(bands.iter().map(|band| &band.1)),
            names: Features::joined_names(bands.iter().map(|band| &band.2)),
            is_named: bands.iter().all(|band| band.2.is_named),
            truth: side_by_side(&bands.iter().map(|band| band.2.of_runs(&problem.roles.testing)).collect::<Vec<_>>()),
        })
    }

    fn posterior_mean(
        &self,
        stimulus: &Stimulus,
        weights: &[Matrix<f32>],
        noise: &Noise,
        observed: &Matrix,
    ) -> Result<Matrix<f32>> {
        let design = &stimulus.design;
        let weights: Vec<_> = weights.iter().map(|weights| noise.whiten(&transposed(weights))).collect();
        let training = widen(&rows_of(&design.values, 0..design.training).to_matrix());
        let (posterior, mut values) =
            (Posterior::new(&design.lags, &weights, &training, self.prior_shrinkage)?, Vec::new());
        for run in spans(&lengths(&self.tests)) {
            values.extend(narrow(&posterior.mean(&rows_of(observed, run).to_matrix())?).into_values());
        }
        let mut means = Matrix::new(observed.rows(), design.features(), values);
        stimulus.scaling.undo(&mut means);
        Ok(means)
    }

    fn library(&self, io: &Io, stimulus: &Stimulus, weights: &[Matrix<f32>], noise: &Noise) -> Result<Library> {
        let (mut values, mut films) = (Vec::new(), Vec::new());
        for file in &self.library {
            let (own, dropped) = file.open(io)?.read_as(&stimulus.names, stimulus.is_named, "the model")?;
            if !dropped.is_empty() {
                io.warn(format!("only the `library` {file} has {}, so they are dropped", listed(&dropped)));
            }
            films.push(own.rows());
            values.extend(own.into_values());
        }
        let features = Matrix::new(films.iter().sum(), stimulus.names.len(), values);
        let mut film =
            Design { values: features.clone(), runs: films.clone(), training: 0, lags: stimulus.design.lags.clone() };
        stimulus.scaling.apply(&mut film.values);
        let longest = film.lags.iter().map(|lag| lag.unsigned_abs()).max().unwrap_or(0);
        ensure!(
            films.iter().any(|&rows| rows > longest),
            "the `library` {} is shorter than the model's delays",
            self.library[0]
        );
        Ok(Library { features, predicted: noise.whiten(&film.predict(weights)), films })
    }

    /// Ridge the other way round: the voxels are the features, and the prepared features the responses.
    fn direct(&self, io: &Io, kept: &[usize], stimulus: &Design, penalties: &[f64]) -> Result<Matrix<f32>> {
        let (runs, training) = ([&self.fitter.runs[..], &self.tests].concat(), self.fitter.runs.len());
        let values = Stored(transposed(&responses::read(io, &runs, kept)?));
        let voxels = Features { names: Vec::new(), is_named: false, runs: lengths(&runs), values };
        let roles = Roles { training: indices(0..training), testing: indices(training..runs.len()) };
        let lags: Vec<_> = stimulus.lags.iter().map(|lag| -lag).collect();
        let (bands, splits) = (
            &[Design::new(&voxels, &roles, &lags, false).0],
            &self.fitter.problem.splits(self.fitter.rounds[0].resampling),
        );
        let factors =
            Family { bands, weights: &[1.0], kernel: Kernel::Linear, rule: Rule::Ridge, settings: penalties, splits }
                .factorise()?;
        let targets = rows_of(&stimulus.values, 0..stimulus.training).t().to_matrix();
        let ridge = Spectral::new(&factors, splits, &targets, Vec::new());
        let chosen: Vec<_> =
            search(&ridge, splits, &targets, penalties.len()).iter().map(|trial| trial.setting).collect();
        Ok(transposed(&ridge.refit(&indices(0..targets.rows()), &chosen).predicted[0]))
    }
}

/// For each feature, over the samples that have an estimate.
fn scores(truth: &Matrix<f32>, estimates: &Matrix<f32>, score: fn(&[f64], &[f64]) -> f64) -> Vec<f64> {
    let (truth, estimates) = (transposed(truth), transposed(estimates));
    let of_feature = |feature: usize| {
        let pairs = wide(truth.row(feature)).into_iter().zip(wide(estimates.row(feature)));
        let (truth, estimates): (Vec<_>, Vec<_>) = pairs.filter(|(_, estimate)| !estimate.is_nan()).unzip();
        score(&truth, &estimates)
    };
    (0..truth.rows()).map(of_feature).collect()
}

/// NaN unless the truth has exactly two values.
fn auc(truth: &[f64], estimates: &[f64]) -> f64 {
    let (low, high) =
        truth.iter().fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), &v| (low.min(v), high.max(v)));
    if low >= high || truth.iter().any(|&value| value != low && value != high) {
        return f64::NAN;
    }
    let present: Vec<_> =
        ranks(estimates).into_iter().zip(truth).filter(|pair| *pair.1 == high).map(|pair| pair.0).collect();
    (mean(&present) - (present.len() + 1) as f64 / 2.0) / (truth.len() - present.len()) as f64
}

fn show_reconstruction(io: &Io, stimulus: &Stimulus, reconstruction: &Matrix<f32>, r: &[f64]) {
    let Some(best) = (0..r.len()).filter(|&feature| !r[feature].is_nan()).max_by(|&a, &b| r[a].total_cmp(&r[b])) else {
        return;
    };
    let line = |values: &Matrix<f32>| {
        let y: Vec<_> = values.column(best).take(MOST_DRAWN).collect();
        Mark::Line { x: single((0..y.len()).map(|sample| sample as f64)), y }
    };
    let layers = vec![
        Layer::new("shown", Colour::Muted, line(&stimulus.truth)),
        Layer::new("reconstructed", Colour::Series(0), line(reconstruction)),
    ];
    let plot = Plot { x: Axis::new("test sample"), y: Axis::new(format!("feature {}", stimulus.names[best])), layers };
    let caption = format!("Its r is {:.2}; the mean over features is {:.2}.", r[best], mean(&present(r)));
    io.show(
        &Figure::new("The best reconstructed feature", Content::Plot(plot))
            .caption(caption)
            .source("reconstruction.npy"),
    );

    // Square frames of unnamed features are most likely pixels.
    let side = r.len().isqrt();
    if !stimulus.is_named && side >= 4 && side * side == r.len() && side <= 64 {
        let count = reconstruction.rows().min(180 / (side + 1)).min(10);
        let pixel = |row: usize, column: usize| {
            let (source, y, x) =
                ([&stimulus.truth, reconstruction][row / (side + 1)], row % (side + 1), column % (side + 1));
            if y == side || x == side { f32::NAN } else { source[(column / (side + 1), y * side + x)] }
        };
        let picture = heatmap(
            &Matrix::from_fn(2 * side + 1, count * (side + 1) - 1, pixel),
            Axis::new(""),
            Axis::new(""),
            "value",
        );
        let caption = format!("The first test samples as {side} × {side} images: shown above, reconstructed below.");
        io.show(&Figure::new("Reconstructions", picture).caption(caption).source("reconstruction.npy"));
    }
}
