//! One window's features, in the coordinates where every labelling's regression starts out round.

use cohortex_numerics::linalg::{Eigen, Matrix, gram, product};
use cohortex_task::Result;
use serde::{Deserialize, Serialize};

/// The z-scored features turned and scaled so that the Hessian at zero weights, ȳ(1 − ȳ)XᵀX + λI, is the identity.
/// The model is the same, but gradient steps are nearly Newton steps and `f32` is precise enough.
#[derive(Clone, Serialize, Deserialize)]
pub struct Design {
    /// Trials × terms: the intercept's column, then one for each direction in which trials differ.
    pub values: Vec<f32>,
    /// λ for each term, in these coordinates.
    pub penalties: Vec<f32>,
    /// The trials of class 0 and of class 1.
    pub counts: [usize; 2],
}

impl Design {
    /// `features` is trials × channels.
    pub fn new(features: &Matrix, counts: [usize; 2], penalty: f64) -> Result<Self> {
        let (z, trials) = (z_scores(features), features.rows() as f64);
        let variance = (counts[0] * counts[1]) as f64 / (trials * trials);
        let eigen = Eigen::new(&gram(&z))?;
        let rank = eigen.rank(1e-12);
        let turned = product(&z, eigen.vectors.view().block(0..rank, 0..z.columns()).t());
        let scales: Vec<_> =
            eigen.values[..rank].iter().map(|value| (variance * value + penalty).sqrt().recip()).collect();
        let values = Matrix::from_fn(z.rows(), rank + 1, |trial, term| match term.checked_sub(1) {
            None => (variance * trials).sqrt().recip() as f32,
            Some(direction) => (turned[(trial, direction)] * scales[direction]) as f32,
        });
        let penalties = [0.0].into_iter().chain(scales.iter().map(|scale| (penalty * scale * scale) as f32));
        Ok(Self { values: values.into_values(), penalties: penalties.collect(), counts })
    }

    pub fn trials(&self) -> usize {
        self.counts[0] + self.counts[1]
    }

    pub fn terms(&self) -> usize {
        self.penalties.len()
    }

    #[inline(always)]
    pub fn row(&self, trial: usize) -> &[f32] {
        &self.values[trial * self.terms()..][..self.terms()]
    }

    pub fn matrix(&self) -> Matrix {
        Matrix::new(self.trials(), self.terms(), self.values.iter().map(|&value| value.into()).collect())
    }

    /// The logit at zero weights.
    pub fn offset(&self) -> f64 {
        (self.counts[1] as f64 / self.counts[0] as f64).ln()
    }

    /// log(n₁/n₀) of the trials that remain when one of this class is held out.
    pub fn fold_prior(&self, class: bool) -> f64 {
        ((self.counts[1] - usize::from(class)) as f64 / (self.counts[0] - usize::from(!class)) as f64).ln()
    }

    /// What turns a held-out `x·weights` into a score, for class 0 and class 1.
    pub fn score_shifts(&self, remove_prior: bool) -> [f64; 2] {
        [false, true].map(|class| self.offset() - if remove_prior { self.fold_prior(class) } else { 0.0 })
    }
}

/// Each column less its mean.
pub fn centred(features: &Matrix) -> Matrix {
    let (trials, channels) = (features.rows(), features.columns());
    // From the first trial's values, so that a flat channel comes out as exactly 0.
    let mut centred =
        Matrix::from_fn(trials, channels, |trial, channel| features[(trial, channel)] - features[(0, channel)]);
    let means: Vec<_> = (0..channels).map(|channel| centred.column(channel).sum::<f64>() / trials as f64).collect();
    for trial in 0..trials {
        centred.row_mut(trial).iter_mut().zip(&means).for_each(|(value, mean)| *value -= mean);
    }
    centred
}

pub(super) fn z_scores(features: &Matrix) -> Matrix {
    let centred = centred(features);
    let spread = |channel| (centred.column(channel).map(|x| x * x).sum::<f64>() / centred.rows() as f64).sqrt();
    let scales: Vec<_> = (0..centred.columns()).map(spread).map(|sd| if sd > 0.0 { sd.recip() } else { 0.0 }).collect();
    Matrix::from_fn(centred.rows(), centred.columns(), |trial, channel| centred[(trial, channel)] * scales[channel])
}
