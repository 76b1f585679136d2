//! Averages of posteriors: over subjects, and over models.

use cohortex_numerics::linalg::{Cholesky, Matrix, View, product};
use cohortex_task::{Context, Result};
use indexmap::IndexMap;

use super::fit::Posterior;
use super::model::Model;
use crate::softmax;

const SINGULAR: &str = "a posterior covariance is singular";

/// The posterior of one model's parameters if all subjects share them. The prior counts once.
pub struct SharedParameters {
    model: Model,
    precision: Matrix,
    pull: Vec<f64>,
}

impl SharedParameters {
    pub fn new(model: Model) -> Self {
        let (parameters, size) = (&model.parameters, model.parameters.len());
        let precision = Matrix::from_fn(size, size, |a, b| if a == b { parameters[a].prior_precision() } else { 0.0 });
        let pull = parameters.iter().map(|parameter| parameter.prior_precision() * parameter.prior_mean()).collect();
        Self { model, precision, pull }
    }

    /// Adds a subject's likelihood. False if the subject's model has other parameters.
    pub fn add(&mut self, posterior: &Posterior) -> Result<bool> {
        let (own, theirs) = (self.model.names(), posterior.model.names());
        let order: Vec<_> = own.iter().filter_map(|name| theirs.iter().position(|other| other == name)).collect();
        if order.len() != own.len().max(theirs.len()) {
            return Ok(false);
        }
        let (mean, covariance) = posterior.marginal(&order);
        let precision = Cholesky::new(&covariance).context(SINGULAR)?.inverse();
        let pull = product(&precision, View::column_vector(&mean));
        self.precision.values_mut().iter_mut().zip(precision.values()).for_each(|(sum, value)| *sum += value);
        for (index, parameter) in self.model.parameters.iter().enumerate() {
            self.precision[(index, index)] -= parameter.prior_precision();
            self.pull[index] += pull[(index, 0)] - parameter.prior_precision() * parameter.prior_mean();
        }
        Ok(true)
    }

    pub fn finish(self) -> Result<Posterior> {
        let covariance = Cholesky::new(&self.precision).context(SINGULAR)?.inverse();
        let mean = product(&covariance, View::column_vector(&self.pull)).into_values();
        Ok(Posterior { model: self.model, mean, covariance: covariance.into_values() })
    }
}

/// Each parameter's mean and SD in the mixture of one subject's models. Where a model lacks it, it is exactly 0.
pub fn over_models(posteriors: &[Posterior], free_energies: &[f64]) -> Vec<(String, [f64; 2])> {
    let mut moments = IndexMap::new();
    for (posterior, weight) in posteriors.iter().zip(softmax(free_energies)) {
        for (index, (&parameter, &mean)) in posterior.model.parameters.iter().zip(&posterior.mean).enumerate() {
            let (_, first, second) = moments.entry(posterior.model.name(parameter)).or_insert((parameter, 0.0, 0.0));
            *first += weight * mean;
            *second += weight * (mean * mean + posterior.sd(index).powi(2));
        }
    }
    moments.sort_by(|_, a, _, b| a.0.cmp(&b.0));
    let spread = |mean: f64, second: f64| (second - mean * mean).max(0.0).sqrt();
    moments.into_iter().map(|(name, (_, mean, second))| (name, [mean, spread(mean, second)])).collect()
}
