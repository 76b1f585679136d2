//! Bayesian model reduction: what fixing effects at 0 does to the evidence and to the other effects.

use cohortex_numerics::linalg::Matrix;

/// A Gaussian posterior under an independent prior.
#[derive(Clone)]
pub struct Effects {
    pub means: Vec<f64>,
    pub covariance: Matrix,
    pub prior_means: Vec<f64>,
    pub prior_precisions: Vec<f64>,
}

impl Effects {
    pub fn sd(&self, effect: usize) -> f64 {
        self.covariance[(effect, effect)].sqrt()
    }

    /// The log Bayes factor for fixing one effect at 0: the ratio of its posterior and prior densities there.
    pub fn gain_without(&self, effect: usize) -> f64 {
        let twice_log_density = |mean: f64, precision: f64| precision.ln() - precision * mean * mean;
        let posterior = twice_log_density(self.means[effect], 1.0 / self.covariance[(effect, effect)]);
        (posterior - twice_log_density(self.prior_means[effect], self.prior_precisions[effect])) / 2.0
    }

    fn fix(&mut self, effect: usize) {
        let (link, mean) = (self.covariance.row(effect).to_vec(), self.means[effect]);
        for (other, shared) in link.iter().enumerate() {
            let slope = shared / link[effect];
            self.means[other] -= slope * mean;
            self.covariance.row_mut(other).iter_mut().zip(&link).for_each(|(value, link)| *value -= slope * link);
        }
        self.means[effect] = 0.0;
    }

    /// The log Bayes factor for fixing all these distinct effects.
    pub fn gain_without_all(mut self, effects: impl IntoIterator<Item = usize>) -> f64 {
        let mut total = 0.0;
        for effect in effects {
            total += self.gain_without(effect);
            self.fix(effect);
        }
        total
    }

    /// The means after fixing, one by one, the effect whose loss raises the evidence most.
    pub fn pruned_means(mut self) -> Vec<f64> {
        let mut free: Vec<_> = (0..self.means.len()).collect();
        loop {
            let gains = free.iter().map(|&effect| self.gain_without(effect)).enumerate();
            match gains.max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((place, gain)) if gain > 0.0 => self.fix(free.remove(place)),
                _ => break,
            }
        }
        (0..self.means.len()).map(|effect| if free.contains(&effect) { self.means[effect] } else { 0.0 }).collect()
    }
}
