//! The estimators that fit each voxel on its own.

use std::cell::Cell;

use cohortex_numerics::linalg::{Matrix, View, gram, product};
use cohortex_task::Random;
use serde::{Deserialize, Serialize};

use super::descent::{Bounds, Descent};
use super::kernel::Kernel;
use super::network::Network;
use super::relevance::Relevance;
use super::splits::Splits;
use super::{Estimator, Refit, Residuals};
use crate::dense::{dot, indices, narrow, rows_of, take, take_columns, take_rows, wide, widen};
use crate::design::{Design, Precision};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Learner {
    Lasso,
    Relevance,
    Network { hidden: usize, random: Random },
    SupportVectors { epsilon: f64, kernel: Kernel },
}

pub struct Iterative<'a> {
    learner: Learner,
    penalties: &'a [f64],
    splits: &'a Splits,
    responses: &'a Matrix<f32>,
    wants_weights: bool,
    delayed: Matrix<f32>,
    /// For support vectors.
    kernel: Option<Matrix<f32>>,
    /// For the lasso, XᵀX over all the training samples.
    gram: Option<Matrix<f32>>,
    /// Fits that stopped before they converged.
    pub unconverged: Cell<usize>,
}

/// What a learner needs of one set of fitted samples.
enum Prepared {
    /// XᵀX, and each voxel's Xᵀy.
    Lasso {
        gram: Matrix<f32>,
        crosses: Matrix<f32>,
    },
    Relevance(Relevance),
    Network(Network),
    SupportVectors {
        kernel: Matrix<f32>,
        epsilon: f64,
    },
}

impl<'a> Iterative<'a> {
    pub fn new(
        learner: Learner,
        design: &Design,
        penalties: &'a [f64],
        splits: &'a Splits,
        responses: &'a Matrix<f32>,
        wants_weights: bool,
    ) -> Self {
        let kernel = match learner {
            Learner::SupportVectors { kernel, .. } => Some(narrow(&kernel.matrix(design, Precision::Double))),
            _ => None,
        };
        let (delayed, unconverged) = (design.delayed(), Cell::new(0));
        let gram = (learner == Learner::Lasso).then(|| gram(rows_of(&delayed, 0..splits.samples)));
        Self { learner, penalties, splits, responses, wants_weights, delayed, kernel, gram, unconverged }
    }

    /// What the parameters of a fit on the `fitted` samples are applied to, to predict `samples`.
    fn inputs(&self, samples: &[usize], fitted: &[usize]) -> Matrix<f32> {
        self.kernel.as_ref().map_or_else(|| take_rows(&self.delayed, samples), |kernel| take(kernel, samples, fitted))
    }

    fn prepare(&self, fitted: &[usize]) -> Prepared {
        let inputs = self.inputs(fitted, fitted);
        match self.learner {
            Learner::Lasso => {
                let held: Vec<_> = (0..self.splits.samples).filter(|at| fitted.binary_search(at).is_err()).collect();
                let (mut gram, all) =
                    (gram(&take_rows(&self.delayed, &held)), self.gram.iter().flat_map(Matrix::values));
                gram.values_mut().iter_mut().zip(all).for_each(|(value, all)| *value = all - *value);
                Prepared::Lasso { gram, crosses: product(&take_columns(self.responses, fitted), &inputs) }
            }
            Learner::Relevance => Prepared::Relevance(Relevance::new(widen(&inputs))),
            Learner::Network { hidden, random } => Prepared::Network(Network::new(inputs, hidden, random)),
            Learner::SupportVectors { epsilon, .. } => Prepared::SupportVectors { kernel: inputs, epsilon },
        }
    }

    /// A voxel's parameters at each of some rising penalties. Each descent starts where the next larger ended.
    fn path(&self, prepared: &Prepared, voxel: usize, fitted: &[usize], penalties: &[f64]) -> Vec<Vec<f32>> {
        let y = &self.response(voxel, fitted);
        let single = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
        let descend = |mut descent: Descent, bounds: &dyn Fn(f64) -> Bounds, is_shuffled: bool| {
            let mut stream = is_shuffled.then(|| Random::new(0, "coordinates").stream(0));
            let at = |&penalty: &f64| {
                let has_converged = descent.run(&bounds(penalty), stream.as_mut());
                self.unconverged.set(self.unconverged.get() + usize::from(!has_converged));
                single(&descent.at)
            };
            let mut path: Vec<_> = penalties.iter().rev().map(at).collect();
            path.reverse();
            path
        };
        let squares = dot(y, y);
        match prepared {
            Prepared::Lasso { gram, crosses } => {
                let bounds =
                    |penalty| Bounds { shrinkage: penalty / 2.0, limit: f64::INFINITY, tolerance: 1e-10 * squares };
                descend(Descent::new(gram, wide(crosses.row(voxel))), &bounds, false)
            }
            Prepared::SupportVectors { kernel, epsilon } => {
                // No sample's residual may then be off by a thousandth of the response's size.
                let diagonal = (0..y.len()).map(|at| f64::from(kernel[(at, at)])).sum::<f64>();
                let tolerance = 1e-6 * squares / diagonal.max(f64::MIN_POSITIVE);
                let bounds = |penalty| Bounds { shrinkage: *epsilon, limit: 0.5 / penalty, tolerance };
                descend(Descent::new(kernel, wide(y)), &bounds, true)
            }
            Prepared::Relevance(relevance) => vec![single(&relevance.weights(&wide(y)))],
            Prepared::Network(network) => penalties.iter().map(|&penalty| network.train(y, penalty)).collect(),
        }
    }

    fn response(&self, voxel: usize, samples: &[usize]) -> Vec<f32> {
        take(self.responses, &[voxel], samples).into_values()
    }
}

impl Prepared {
    /// A row for each set of parameters.
    fn predict(&self, parameters: &[Vec<f32>], inputs: &Matrix<f32>) -> Matrix<f32> {
        let Self::Network(network) = self else {
            return product(View::new(&parameters.concat(), parameters.len(), inputs.columns()), inputs.t());
        };
        let values = parameters.iter().flat_map(|parameters| network.predict(parameters, inputs));
        Matrix::new(parameters.len(), inputs.rows(), values.collect())
    }
}

impl Estimator for Iterative<'_> {
    fn held_out(&self, visit: &mut dyn FnMut(Residuals)) {
        for (split, held) in self.splits.held.iter().enumerate() {
            let fitted = self.splits.fitted(split);
            let (prepared, inputs) = (self.prepare(&fitted), self.inputs(held, &fitted));
            for voxel in 0..self.responses.rows() {
                let path = self.path(&prepared, voxel, &fitted, self.penalties);
                let (mut predicted, truth) = (prepared.predict(&path, &inputs), self.response(voxel, held));
                for (setting, values) in predicted.values_mut().chunks_mut(held.len()).enumerate() {
                    values.iter_mut().zip(&truth).for_each(|(value, truth)| *value = truth - *value);
                    visit(Residuals { split, setting, first_voxel: voxel, values });
                }
            }
        }
    }

    fn refit(&self, voxels: &[usize], settings: &[usize]) -> Refit {
        let fitted = self.splits.refitted();
        let prepared = self.prepare(&fitted);
        let fit = |(&voxel, &setting): (&usize, &usize)| {
            let last = if matches!(prepared, Prepared::Network(_)) { setting + 1 } else { self.penalties.len() };
            self.path(&prepared, voxel, &fitted, &self.penalties[setting..last]).swap_remove(0)
        };
        let parameters: Vec<_> = voxels.iter().zip(settings).map(fit).collect();
        let testing = indices(self.splits.samples..self.delayed.rows());
        let weights = self.wants_weights.then(|| {
            let own = Matrix::new(voxels.len(), parameters[0].len(), parameters.concat());
            if self.kernel.is_some() { product(&own, &take_rows(&self.delayed, &fitted)) } else { own }
        });
        Refit { predicted: vec![prepared.predict(&parameters, &self.inputs(&testing, &fitted))], weights }
    }
}
