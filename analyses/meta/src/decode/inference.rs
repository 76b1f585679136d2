//! Forward and reverse inference for one group and label (Laird et al. 2015).

use cohortex_numerics::distributions::{binomial_at_least, chi_square_sf};

/// Fewer experiments of a group with a label are not tested.
const FEWEST: u64 = 5;

/// Experiments, and their trials: the same, or their foci.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub experiments: u64,
    pub trials: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub database: Size,
    pub label: Size,
    /// Experiments.
    pub group: u64,
    pub both: u64,
}

impl Counts {
    fn base_rate(&self) -> f64 {
        self.group as f64 / self.database.trials as f64
    }

    fn rate(&self) -> f64 {
        if self.both == 0 { 0.0 } else { self.both as f64 / self.label.trials as f64 }
    }

    pub fn likelihood_ratio(&self) -> f64 {
        self.rate() / self.base_rate()
    }

    pub fn p_forward(&self) -> f64 {
        if self.both < FEWEST { 1.0 } else { binomial_at_least(self.both, self.label.trials, self.base_rate()) }
    }

    /// The posterior, but for a factor that a field's labels share.
    pub fn posterior_weight(&self) -> f64 {
        self.rate() * self.label.experiments as f64
    }

    pub fn is_enriched(&self) -> bool {
        self.both * self.database.experiments > self.label.experiments * self.group
    }

    pub fn p_reverse(&self) -> f64 {
        let [all, label, group, both] =
            [self.database.experiments, self.label.experiments, self.group, self.both].map(|n| n as f64);
        let chi_square = all * (both * all - label * group).powi(2) / (label * (all - label) * group * (all - group));
        if self.both < FEWEST || chi_square.is_nan() { 1.0 } else { chi_square_sf(chi_square, 1.0) }
    }
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::*;

    fn counts(all: u64, label: u64, group: u64, both: u64) -> Counts {
        let size = |experiments| Size { experiments, trials: experiments };
        Counts { database: size(all), label: size(label), group, both }
    }

    #[test]
    fn p_values_are_those_of_scipy() {
        let by_experiments = counts(1000, 120, 80, 21);
        let (database, label) = (Size { experiments: 1000, trials: 9000 }, Size { experiments: 120, trials: 700 });
        let by_foci = Counts { database, label, ..by_experiments };
        let found = [by_experiments.p_forward(), by_foci.p_forward(), by_foci.p_reverse(), by_foci.likelihood_ratio()];
        for (found, expected) in found.into_iter().zip([5.423522143e-4, 2.178194598e-6, 4.329402425e-5, 3.375]) {
            assert!((found / expected - 1.0).abs() < 1e-8, "{found} for {expected}");
        }
        assert_eq!(
            [counts(1000, 4, 80, 4).p_forward(), counts(1000, 4, 80, 4).p_reverse(), counts(80, 9, 80, 9).p_reverse()],
            [1.0; 3]
        );
    }

    #[test]
    fn a_random_group_is_seldom_significant() {
        let (random, mut order, mut errors) = (Random::new(0, "groups"), (0..2000).collect::<Vec<u32>>(), [0; 2]);
        for draw in 0..2000 {
            random.stream(draw).shuffle(&mut order);
            let counts =
                counts(2000, 500, 150, order[..150].iter().filter(|&&experiment| experiment < 500).count() as u64);
            errors[0] += u32::from(counts.p_forward() <= 0.05);
            errors[1] += u32::from(counts.p_reverse() <= 0.05);
        }
        // The central 99% of Binomial(2000, 0.05). The forward test ignores that the label's count is fixed, and errs less.
        assert!((10..=126).contains(&errors[0]) && (76..=126).contains(&errors[1]), "{errors:?}");
    }
}
