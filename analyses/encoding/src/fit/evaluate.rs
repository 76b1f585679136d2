//! The tasks that fit and score one model of one subject.

use cohortex_task::{Blob, Cx, Io, Later, Random, Result};
use serde::{Deserialize, Serialize};

use super::block::{Fitted, block_size, order_blocks};
use super::fitter::{Factorise, Fitter, Method, Problem, Round};
use super::layout::Layout;
use super::permute::Shuffles;
use super::responses::Run;
use super::score::Score;
use super::{Fit, Scheme, Validation};
use crate::design::Roles;
use crate::estimate::splits::Resampling;
use crate::voxels::{Columns, join_columns};

pub struct Evaluator<'a> {
    pub fit: &'a Fit,
    pub layout: &'a Layout,
    /// The same for every subject, so that they share each round's factors.
    pub rounds: Random,
    pub shuffles: Option<Shuffles>,
}

pub struct Evaluation {
    /// On all the training runs.
    pub fitter: Later<Fitter>,
    pub block: usize,
    pub blocks: Later<Vec<Fitted>>,
    /// The fits that predict the scored samples, in their order: each has a result for every block.
    pub predicting: Later<Vec<Vec<Fitted>>>,
    pub scores: Later<Scores>,
}

/// Where a model's columns lie.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scores {
    fitted: Vec<Blob>,
    scored: Vec<Blob>,
}

impl Scores {
    pub fn read(&self, io: &Io) -> Result<Columns> {
        let mut columns = join_columns(io, self.fitted.iter().chain(&self.scored))?;
        if self.scored.is_empty() {
            columns.extend([("r".into(), columns["cv_r"].clone()), ("r2".into(), columns["cv_r2"].clone())]);
        }
        Ok(columns)
    }
}

impl Evaluator<'_> {
    /// `is_published` is false for a fit that only serves to partition variance.
    pub fn evaluate(&self, cx: &Cx, problem: Problem, weightings: &[Vec<f64>], is_published: bool) -> Evaluation {
        let (fit, layout) = (self.fit, self.layout);
        let resamplings: Vec<_> = match fit.cv {
            Validation::Named(Scheme::Runs) => vec![Resampling::Runs],
            Validation::Folds(count) => vec![Resampling::Folds(count)],
            Validation::Named(Scheme::Bootstrap) => {
                let round = |index| Resampling::Round { random: self.rounds, index, block: layout.block };
                (0..fit.bootstraps as u64).map(round).collect()
            }
        };
        let folds = problem.splits(resamplings[0]).held.len();
        let block = block_size(&problem, folds, resamplings.len() * weightings.len());
        let order = |fitter: &Later<Fitter>, weights| order_blocks(cx, fitter, layout.voxels.count, block, weights);
        let fitter = self.fitter(cx, problem.clone(), weightings, &resamplings);
        let blocks = order(&fitter, is_published && fit.weights && problem.method.is_linear());

        let without_run = |&run: &usize| {
            let training = problem.roles.training.iter().copied().filter(|&other| other != run).collect();
            let problem = Problem { roles: Roles { training, testing: vec![run] }, ..problem.clone() };
            let has_choice = problem.settings.len() * weightings.len() > 1;
            let fitter =
                self.fitter(cx, problem, weightings, if has_choice { &resamplings } else { &[Resampling::None] });
            (order(&fitter, false), self.runs(&[run]))
        };
        let predicting: Vec<_> = match (fit.has_test(), fit.has_predictions()) {
            (true, _) => vec![(blocks.clone(), self.runs(&problem.roles.testing))],
            (false, true) => problem.roles.training.iter().map(without_run).collect(),
            (false, false) => Vec::new(),
        };
        let score = |at: usize| {
            let fits = predicting.iter().map(|(blocks, runs)| (blocks[at].clone(), runs.clone())).collect();
            let usable = layout.pooled.map(|pooled| pooled.usable.clone());
            cx.task(Score { fits, usable, shuffles: self.shuffles.filter(|_| is_published) })
        };
        let scored = Later::all((0..blocks.len()).filter(|_| fit.has_predictions()).map(score));
        let blocks = Later::all(blocks);
        let scores = blocks.zip(&scored).map(|(blocks, scored)| Scores {
            fitted: blocks.iter().map(|block| block.columns.clone()).collect(),
            scored: scored.clone(),
        });
        let predicting = Later::all(predicting.into_iter().map(|(blocks, _)| Later::all(blocks)));
        Evaluation { fitter, block, blocks, predicting, scores }
    }

    fn runs(&self, numbers: &[usize]) -> Later<Vec<Run>> {
        let numbers = numbers.to_vec();
        self.layout.runs.map(move |runs| numbers.iter().map(|&run| runs[run].clone()).collect())
    }

    fn fitter(&self, cx: &Cx, problem: Problem, weightings: &[Vec<f64>], resamplings: &[Resampling]) -> Later<Fitter> {
        let round = |&resampling: &Resampling| {
            let candidate = |weights: &Vec<f64>| {
                let weights = weights.clone();
                if let Method::Iterative(_) = problem.method {
                    return Later::ready((weights, None));
                }
                let factors = cx.task(Factorise { problem: problem.clone(), weights: weights.clone(), resampling });
                factors.map(|factors| (weights, Some(factors.clone())))
            };
            Later::all(weightings.iter().map(candidate))
                .map(move |candidates| Round { resampling, candidates: candidates.clone() })
        };
        let (rounds, voxels) = (Later::all(resamplings.iter().map(round)), self.layout.voxels.count);
        let responses = self.runs(&problem.roles.training).zip(&self.layout.pooled);
        rounds.zip(&responses).map(move |(rounds, (runs, pooled))| Fitter {
            problem,
            rounds: rounds.clone(),
            runs: runs.clone(),
            usable: pooled.usable.clone(),
            voxels,
        })
    }
}
