//! All that it takes to fit any of a subject's voxels under one model.

use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Io, Job, Needs, Result, encoding};
use serde::{Deserialize, Serialize};

use super::responses::{self, Run};
use crate::dense::{add_scaled, centre, indices, variance};
use crate::design::{Design, Features, Roles, Scaling};
use crate::estimate::factors::{Factors, Family, Rule};
use crate::estimate::iterative::{Iterative, Learner};
use crate::estimate::kernel::Kernel;
use crate::estimate::smooth::Smooth;
use crate::estimate::spectral::Spectral;
use crate::estimate::splits::{Resampling, Splits};
use crate::estimate::{Estimator, Residuals, Trial, search};
use crate::voxels::Columns;

#[derive(Clone, Serialize, Deserialize)]
pub enum Method {
    Spectral { rule: Rule, kernel: Kernel, smooth: Option<Smooth> },
    Iterative(Learner),
}

/// A feature space.
#[derive(Clone, Serialize, Deserialize)]
pub struct Band {
    /// A [`Features`].
    pub features: Blob,
    pub count: usize,
    pub lags: Vec<isize>,
    pub standardize: bool,
}

/// A fit without its responses.
#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    pub bands: Vec<Band>,
    pub roles: Roles,
    /// The samples of every run.
    pub lengths: Vec<usize>,
    pub method: Method,
    pub settings: Vec<f64>,
}

/// Cross-validation is one round, and the bootstrap many.
#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    pub resampling: Resampling,
    /// For each weighting of the bands, its [`Factors`] if the method has any.
    pub candidates: Vec<(Vec<f64>, Option<Blob>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fitter {
    pub problem: Problem,
    pub rounds: Vec<Round>,
    /// The training runs.
    pub runs: Vec<Run>,
    pub usable: Blob,
    pub voxels: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Wanted {
    pub weights: bool,
    /// Only with folds.
    pub residuals: bool,
}

/// Everything has a row for each voxel.
#[derive(Clone)]
pub struct Solution {
    /// Each band's part of the prediction of the test runs.
    pub predicted: Vec<Matrix<f32>>,
    /// The columns of each band in turn, or none.
    pub weights: Matrix<f32>,
    /// On the held-out folds at the chosen setting, or none.
    pub residuals: Matrix<f32>,
}

/// A voxel's best fit so far.
#[derive(Clone, Copy)]
struct Choice {
    trial: Trial,
    candidate: usize,
}

impl Method {
    pub fn is_linear(&self) -> bool {
        match *self {
            Self::Spectral { kernel, .. } | Self::Iterative(Learner::SupportVectors { kernel, .. }) => {
                kernel == Kernel::Linear
            }
            Self::Iterative(learner) => !matches!(learner, Learner::Network { .. }),
        }
    }
}

impl Band {
    pub fn design(&self, io: &Io, roles: &Roles) -> Result<(Design, Scaling, Features)> {
        let features: Features = io.get(&self.features)?;
        let (design, scaling) = Design::new(&features, roles, &self.lags, self.standardize);
        Ok((design, scaling, features))
    }
}

impl Problem {
    pub fn columns(&self) -> usize {
        self.bands.iter().map(|band| band.count * band.lags.len()).sum()
    }

    pub fn features(&self) -> usize {
        self.bands.iter().map(|band| band.count).sum()
    }

    pub fn samples(&self, runs: &[usize]) -> usize {
        runs.iter().map(|&run| self.lengths[run]).sum()
    }

    pub fn splits(&self, resampling: Resampling) -> Splits {
        Splits::new(resampling, &self.roles.training.iter().map(|&run| self.lengths[run]).collect::<Vec<_>>())
    }

    /// The delays of the weights: the model's own, or all that its bands have if they differ.
    pub fn lags(&self) -> Vec<isize> {
        let first = &self.bands[0].lags;
        if self.bands.iter().all(|band| band.lags == *first) {
            return first.clone();
        }
        std::collections::BTreeSet::from_iter(self.bands.iter().flat_map(|band| band.lags.clone()))
            .into_iter()
            .collect()
    }

    /// For each delay, the weights as voxel by feature; a band that lacks the delay has zeros.
    pub fn by_delay(&self, weights: &Matrix<f32>) -> Vec<Matrix<f32>> {
        let at_lag = |lag: isize| {
            let (mut out, mut from, mut to) = (Matrix::zeros(weights.rows(), self.features()), 0, 0);
            for band in &self.bands {
                if let Some(block) = band.lags.iter().position(|&own| own == lag) {
                    for voxel in 0..weights.rows() {
                        let own = &weights.row(voxel)[from + block * band.count..][..band.count];
                        out.row_mut(voxel)[to..][..band.count].copy_from_slice(own);
                    }
                }
                (from, to) = (from + band.count * band.lags.len(), to + band.count);
            }
            out
        };
        self.lags().into_iter().map(at_lag).collect()
    }

    fn smooth(&self) -> Option<&Smooth> {
        if let Method::Spectral { smooth, .. } = &self.method { smooth.as_ref() } else { None }
    }

    /// The designs that the estimator sees, and under a smooth prior the one from before it was whitened.
    fn designs(&self, io: &Io) -> Result<(Vec<Design>, Option<Design>)> {
        let designs: Vec<_> =
            self.bands.iter().map(|band| Ok(band.design(io, &self.roles)?.0)).collect::<Result<_>>()?;
        Ok(match self.smooth() {
            Some(smooth) => (vec![smooth.whiten(&designs[0])], designs.into_iter().next()),
            None => (designs, None),
        })
    }

    /// The side of the matrix that is factorised.
    pub fn size(&self) -> usize {
        let samples = self.samples(&self.roles.training);
        if self.method.is_linear() { samples.min(self.columns()) } else { samples }
    }

    /// Bytes of the features as read, and as a design.
    pub fn design_memory(&self) -> u64 {
        let is_formed = self.smooth().is_some() || matches!(self.method, Method::Iterative(_));
        let columns = if is_formed { self.columns() } else { self.features() };
        (16 * self.lengths.iter().sum::<usize>() * columns) as u64
    }
}

#[derive(Serialize, Deserialize)]
pub struct Factorise {
    pub problem: Problem,
    pub weights: Vec<f64>,
    pub resampling: Resampling,
}

impl Job for Factorise {
    const OP: &str = "encoding.fit.factorise";
    type Out = Blob;

    fn needs(&self) -> Needs {
        let (samples, size) = (self.problem.lengths.iter().sum::<usize>(), self.problem.size());
        let folds = self.problem.splits(self.resampling).held.len().max(1);
        let kept = if size < self.problem.columns() { 8 * self.problem.settings.len() / folds } else { 0 };
        Needs::memory(self.problem.design_memory() + ((48 + kept) * samples * size) as u64)
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let Problem { method: Method::Spectral { rule, kernel, .. }, ref settings, .. } = self.problem else {
            unreachable!("only spectral methods are factorised")
        };
        let (bands, splits) = (&self.problem.designs(io)?.0, &self.problem.splits(self.resampling));
        io.put_value(&Family { bands, weights: &self.weights, kernel, rule, settings, splits }.factorise()?)
    }
}

impl Solution {
    fn zeros(problem: &Problem, voxels: usize, wanted: Wanted) -> Self {
        let (training, testing) = (problem.samples(&problem.roles.training), problem.samples(&problem.roles.testing));
        Self {
            predicted: vec![Matrix::zeros(voxels, testing); problem.bands.len()],
            weights: Matrix::zeros(voxels, problem.columns() * usize::from(wanted.weights)),
            residuals: Matrix::zeros(voxels, training * usize::from(wanted.residuals)),
        }
    }

    fn matrices(&mut self) -> impl Iterator<Item = &mut Matrix<f32>> {
        self.predicted.iter_mut().chain([&mut self.weights, &mut self.residuals])
    }

    /// The prediction of all the bands together.
    pub fn total(&self) -> Matrix<f32> {
        let mut total = self.predicted[0].clone();
        self.predicted[1..].iter().for_each(|part| add_scaled(total.values_mut(), 1.0, part.values()));
        total
    }
}

impl Fitter {
    /// Fits usable voxels, in rising order. The columns are `mean` (of the training runs), `penalty`, `cv_r2`, `cv_r`
    /// and each band's `gamma_<number>`.
    pub fn fit(&self, io: &Io, voxels: &[usize], wanted: Wanted) -> Result<(Solution, Columns)> {
        let problem = &self.problem;
        let mut y = responses::read(io, &self.runs, voxels)?;
        let means = (0..voxels.len()).map(|row| centre(y.row_mut(row))).collect();
        let needs_designs = wanted.weights || matches!(problem.method, Method::Iterative(_));
        let (designs, plain) = if needs_designs { problem.designs(io)? } else { (Vec::new(), None) };

        let (mut mean, mut choices) = (Solution::zeros(problem, voxels.len(), wanted), Vec::new());
        for round in self.rounds.iter().filter(|_| !voxels.is_empty()) {
            let (mut solution, chosen) = self.round(io, round, &designs, &y, wanted)?;
            for (mean, own) in mean.matrices().zip(solution.matrices()) {
                let share = (self.rounds.len() as f32).recip();
                mean.values_mut().iter_mut().zip(own.values()).for_each(|(mean, value)| *mean += share * value);
            }
            choices.push(chosen);
        }
        if let Some((smooth, plain)) = problem.smooth().zip(plain) {
            smooth.apply_root(&mut mean.weights, &plain);
        }

        let over_rounds = |value: &dyn Fn(&Choice) -> f64| {
            let of_voxel =
                |row: usize| choices.iter().map(|round| value(&round[row])).sum::<f64>() / choices.len() as f64;
            (0..voxels.len()).map(of_voxel).collect::<Vec<_>>()
        };
        let setting = |choice: &Choice| problem.settings[choice.trial.setting];
        let penalties = match self.rounds.len() {
            1 => over_rounds(&setting),
            _ => over_rounds(&|choice| setting(choice).ln()).into_iter().map(f64::exp).collect(),
        };
        let errors = over_rounds(&|choice| choice.trial.error).into_iter().enumerate();
        let mut columns = Columns::from([
            ("mean".into(), means),
            ("penalty".into(), penalties),
            ("cv_r2".into(), errors.map(|(row, error)| 1.0 - error / variance(y.row(row))).collect()),
            ("cv_r".into(), over_rounds(&|choice| choice.trial.r)),
        ]);
        for band in 0..problem.bands.len() {
            columns.insert(
                format!("gamma_{band}"),
                over_rounds(&|choice| self.rounds[0].candidates[choice.candidate].0[band]),
            );
        }
        Ok((mean, columns))
    }

    fn round(
        &self,
        io: &Io,
        round: &Round,
        designs: &[Design],
        y: &Matrix<f32>,
        wanted: Wanted,
    ) -> Result<(Solution, Vec<Choice>)> {
        let problem = &self.problem;
        let splits = problem.splits(round.resampling);
        let (mut solution, mut choices) = (Solution::zeros(problem, y.rows(), wanted), Vec::<Choice>::new());
        for (candidate, (weights, factors)) in round.candidates.iter().enumerate() {
            let mut try_out = |estimator: &dyn Estimator| {
                let trials = search(estimator, &splits, y, problem.settings.len());
                let mut better = indices(0..y.rows());
                better.retain(|&voxel| {
                    choices.get(voxel).is_none_or(|best| trials[voxel].criterion < best.trial.criterion)
                });
                choices.resize(y.rows(), Choice { trial: Trial::default(), candidate });
                better.iter().for_each(|&voxel| choices[voxel] = Choice { trial: trials[voxel], candidate });
                if !better.is_empty() {
                    adopt(&mut solution, estimator, &splits, &better, &trials);
                }
            };
            match (&problem.method, factors) {
                (&Method::Iterative(learner), _) => {
                    let iterative = Iterative::new(learner, &designs[0], &problem.settings, &splits, y, wanted.weights);
                    try_out(&iterative);
                    if iterative.unconverged.get() > 0 {
                        io.warn("some fits stopped before they converged; raise the least of the `penalties`");
                    }
                }
                (Method::Spectral { .. }, factors) => {
                    let blob = factors.as_ref().expect("a spectral method is factorised");
                    let factors = io.shared::<Factors>(blob, |bytes| encoding::decode(&bytes))?;
                    try_out(&Spectral::new(
                        &factors,
                        &splits,
                        y,
                        designs.iter().zip(weights.iter().copied()).collect(),
                    ));
                }
            }
        }
        Ok((solution, choices))
    }
}

/// Replaces these voxels' rows with this estimator's fits.
fn adopt(solution: &mut Solution, estimator: &dyn Estimator, splits: &Splits, voxels: &[usize], trials: &[Trial]) {
    let refit = estimator.refit(voxels, &voxels.iter().map(|&voxel| trials[voxel].setting).collect::<Vec<_>>());
    for (to, from) in solution.matrices().zip(refit.predicted.iter().chain(&refit.weights)) {
        voxels.iter().enumerate().for_each(|(row, &voxel)| to.row_mut(voxel).copy_from_slice(from.row(row)));
    }
    if solution.residuals.columns() > 0 {
        estimator.held_out(&mut |Residuals { split, setting, first_voxel, values }| {
            let held = &splits.held[split];
            for (voxel, values) in (first_voxel..).zip(values.chunks(held.len())) {
                if trials[voxel].setting == setting && voxels.binary_search(&voxel).is_ok() {
                    solution.residuals.row_mut(voxel)[held[0]..][..held.len()].copy_from_slice(values);
                }
            }
        });
    }
}
