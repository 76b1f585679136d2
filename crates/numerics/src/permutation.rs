//! Permutation p-values, sign flips and the false discovery rate.

/// The observed labelling counts as one of the draws, so this is never zero.
pub fn p_value(exceedances: u64, permutations: u64) -> f64 {
    (1 + exceedances) as f64 / (1 + permutations) as f64
}

/// A p-value is at most `alpha` when the exceedances number fewer than this.
pub fn significant_rank(alpha: f64, permutations: u64) -> usize {
    let nearest = (alpha * (1 + permutations) as f64).round() as u64;
    (nearest - u64::from(nearest > 0 && p_value(nearest - 1, permutations) > alpha)) as usize
}

/// Draws of a statistic under the null hypothesis.
#[derive(Clone, Debug)]
pub struct Null(Vec<f64>);

impl Null {
    pub fn new(draws: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<_> = draws.into_iter().collect();
        sorted.sort_unstable_by(f64::total_cmp);
        Self(sorted)
    }

    /// The p-value that counts the draws of at least `bound`: the observed value less any tolerance for ties.
    pub fn p_at_least(&self, bound: f64) -> f64 {
        let below = self.0.partition_point(|&draw| draw < bound);
        p_value((self.0.len() - below) as u64, self.0.len() as u64)
    }

    /// The value that a result must exceed for a p-value of at most `alpha`. NaN if the draws are too few.
    pub fn critical(&self, alpha: f64) -> f64 {
        let rank = significant_rank(alpha, self.0.len() as u64);
        self.0.len().checked_sub(rank).and_then(|index| self.0.get(index)).copied().unwrap_or(f64::NAN)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// Interpolated between the draws, as NumPy does by default. NaN without draws.
    pub fn quantile(&self, share: f64) -> f64 {
        let Some(last) = self.0.len().checked_sub(1) else { return f64::NAN };
        let place = share * last as f64;
        let (low, high) = (self.0[place.floor() as usize], self.0[place.ceil() as usize]);
        low + (high - low) * place.fract()
    }
}

/// The draws of a sign-flip test: random ones, or every flip but the identity if there are no more than that.
#[derive(Clone, Copy, Debug)]
pub struct SignFlips {
    units: usize,
    permutations: u64,
}

impl SignFlips {
    pub fn new(units: usize, permutations: u64) -> Self {
        Self { units, permutations }
    }

    pub fn is_exhaustive(&self) -> bool {
        self.units < 64 && 1 << self.units <= self.permutations
    }

    pub fn count(&self) -> u64 {
        if self.is_exhaustive() { (1 << self.units) - 1 } else { self.permutations }
    }

    /// The signs of draw `index`, as ±1. `word` gives that draw's random bits.
    pub fn signs(&self, index: u64, mut word: impl FnMut() -> u64) -> impl Iterator<Item = f64> {
        let (is_exhaustive, mut bits) = (self.is_exhaustive(), 0);
        (0..self.units).map(move |unit| {
            if unit % 64 == 0 {
                bits = if is_exhaustive { index + 1 } else { word() };
            }
            if bits >> (unit % 64) & 1 == 1 { -1.0 } else { 1.0 }
        })
    }
}

/// P-values adjusted for the false discovery rate (Benjamini and Hochberg 1995). A NaN stays, and is not a test.
pub fn benjamini_hochberg(p: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p.len()).filter(|&test| !p[test].is_nan()).collect();
    order.sort_unstable_by(|&a, &b| p[a].total_cmp(&p[b]));
    let (mut adjusted, mut least) = (p.to_vec(), 1.0_f64);
    for (rank, &test) in order.iter().enumerate().rev() {
        least = least.min(p[test] * order.len() as f64 / (rank + 1) as f64);
        adjusted[test] = least;
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ties_count_as_exceedances() {
        let null = Null::new([4.0, 1.0, 3.0, 2.0]);
        assert_eq!([0.0, 3.0, 3.5, 9.0].map(|bound| null.p_at_least(bound)), [1.0, 0.6, 0.4, 0.2]);
        assert_eq!((null.mean(), null.quantile(0.25), null.quantile(1.0)), (2.5, 1.75, 4.0));
    }

    #[test]
    fn adjusted_values_never_fall_as_p_rises() {
        let adjusted = benjamini_hochberg(&[0.04, f64::NAN, 0.005, 0.03, 0.9]);
        for (found, expected) in [0, 2, 3, 4].map(|test| adjusted[test]).iter().zip([0.16 / 3.0, 0.02, 0.16 / 3.0, 0.9])
        {
            assert!((found - expected).abs() < 1e-15);
        }
        assert!(adjusted[1].is_nan());
    }

    #[test]
    fn few_units_get_every_flip_but_the_identity() {
        let flips = SignFlips::new(4, 16);
        let negated = |index| flips.signs(index, || unreachable!()).map(|sign| sign < 0.0).collect::<Vec<_>>();
        let distinct: BTreeSet<_> = (0..flips.count()).map(negated).collect();
        assert!(distinct.len() == 15 && !distinct.contains(&vec![false; 4]));
        assert_eq!((SignFlips::new(4, 15).is_exhaustive(), SignFlips::new(70, 100).count()), (false, 100));
    }
}
