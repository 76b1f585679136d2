//! The AUC of one window under many labellings.

use cohortex_numerics::linalg::Matrix;
use cohortex_task::Result;

use super::auc::{auc, auc_in_lanes};
use super::design::Design;
use super::fits::{Converged, Fits};
use super::folds;
use crate::sorting::{LANES, Network, Wide};

/// Bounds on the error of a held-out score; the errors are far smaller.
pub const SCORE_TOLERANCE: f32 = 3e-5;
const NULL_TOLERANCE: f32 = 2e-3;

/// Up to sixteen labellings, laid out once for all windows.
pub struct Labellings<'a> {
    labels: &'a [Vec<bool>],
    signs: Vec<Wide>,
}

impl<'a> Labellings<'a> {
    pub fn in_sixteens(all: &'a [Vec<bool>]) -> Vec<Self> {
        let sixteen = |labels: &'a [Vec<bool>]| {
            let signs = |trial| Wide::from_fn(|lane| if labels[lane % labels.len()][trial] { 1.0 } else { -1.0 });
            Self { labels, signs: (0..labels[0].len()).map(signs).collect() }
        };
        all.chunks(LANES).map(sixteen).collect()
    }
}

pub struct Window<'a> {
    fits: Fits<'a>,
    network: &'a Network,
    remove_prior: bool,
}

impl<'a> Window<'a> {
    pub fn new(design: &'a Design, network: &'a Network, remove_prior: bool) -> Self {
        Self { fits: Fits::new(design), network, remove_prior }
    }

    /// With each fold approximated by one Newton step from the fit on all trials.
    pub fn one_step(&mut self, labellings: &Labellings) -> Result<Vec<f64>> {
        let converged = self.fit_all_trials(labellings);
        let (design, signs) = (self.fits.design, &labellings.signs);
        let mut scores = vec![Wide::default(); signs.len()];
        self.fits.held_out_in_one_step(&mut scores);
        let [shift_0, shift_1] = design.score_shifts(self.remove_prior).map(|shift| shift as f32);
        for (score, sign) in scores.iter_mut().zip(signs) {
            *score += sign.map(|sign| if sign > 0.0 { shift_1 } else { shift_0 });
        }
        let areas = auc_in_lanes(self.network, &scores, signs, design.counts);
        let area = |(lane, labels): (usize, &Vec<bool>)| match converged[lane] {
            true => Ok(areas[lane]),
            false => self.exact_auc(&design.matrix(), labels, vec![0.0; design.terms()]),
        };
        labellings.labels.iter().enumerate().map(area).collect()
    }

    pub fn exact(&mut self, labellings: &Labellings) -> Result<Vec<f64>> {
        let converged = self.fit_all_trials(labellings);
        let (x, weights) = (self.fits.design.matrix(), self.fits.weights.clone());
        let start = |lane: usize| {
            weights.iter().map(|weight| if converged[lane] { weight[lane].into() } else { 0.0 }).collect()
        };
        labellings.labels.iter().enumerate().map(|(lane, labels)| self.exact_auc(&x, labels, start(lane))).collect()
    }

    fn exact_auc(&mut self, x: &Matrix, labels: &[bool], start: Vec<f64>) -> Result<f64> {
        let folds = folds::solve(&mut self.fits, x, labels, start, NULL_TOLERANCE)?;
        Ok(auc(&folds.scores(self.fits.design, labels, self.remove_prior), labels))
    }

    /// Cheap rounds bring the logits within about 0.005. One Newton step, whose Hessian the folds need anyway, then
    /// squares that error.
    fn fit_all_trials(&mut self, labellings: &Labellings) -> Converged {
        let ([zeros, ones], fits) = (self.fits.design.counts, &mut self.fits);
        fits.signs.copy_from_slice(&labellings.signs);
        fits.weights.fill(Wide::default());
        fits.start();
        let limit = 0.005_f32.powi(2) * (zeros * ones) as f32 / (zeros + ones) as f32;
        fits.descend(
            |gradient, step| step.copy_from_slice(gradient),
            |_, decrement| decrement.0.map(|size| size < limit),
        );
        fits.newton(0.04)
    }
}
