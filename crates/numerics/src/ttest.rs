//! Student's and Welch's t-tests, their tails, and Holm's correction.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::descriptive::{mean, sum_of_squares, variance};
use crate::distributions::{t_isf, t_sf, t_two_sided};

/// Which direction counts against the null hypothesis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tail {
    #[default]
    Both,
    Greater,
    Less,
}

impl Tail {
    /// A statistic turned so that larger is more extreme.
    pub fn extremity(self, statistic: f64) -> f64 {
        match self {
            Self::Both => statistic.abs(),
            Self::Greater => statistic,
            Self::Less => -statistic,
        }
    }

    pub fn p_of_t(self, t: f64, dof: f64) -> f64 {
        match self {
            _ if t.is_nan() || dof.is_nan() || dof <= 0.0 => f64::NAN,
            _ if t.is_infinite() => (self.extremity(t) < 0.0).into(),
            Self::Both => t_two_sided(t, dof),
            _ => t_sf(self.extremity(t), dof),
        }
    }
}

/// A mean or a difference of means, with what its test needs.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    pub standard_error: f64,
    pub dof: f64,
    /// Of the sample, or pooled over the two.
    pub sd: f64,
}

/// A sample's size, mean and sum of squared deviations.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    pub squares: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Self {
        Self { count: values.len() as f64, mean: mean(values), squares: sum_of_squares(values) }
    }
}

impl Estimate {
    pub fn one_sample(values: &[f64]) -> Self {
        let (count, sd) = (values.len() as f64, variance(values).sqrt());
        Self { mean: mean(values), standard_error: sd / count.sqrt(), dof: count - 1.0, sd }
    }

    /// `b` less `a`, by Welch's test unless the variances are taken to be equal.
    pub fn two_samples(a: Moments, b: Moments, equal_variance: bool) -> Self {
        let (mean, dof) = (b.mean - a.mean, a.count + b.count - 2.0);
        let sd = ((a.squares + b.squares) / dof).sqrt();
        if equal_variance {
            return Self { mean, standard_error: sd * (1.0 / a.count + 1.0 / b.count).sqrt(), dof, sd };
        }
        let [of_a, of_b] = [a, b].map(|sample| sample.squares / (sample.count - 1.0) / sample.count);
        let dof = (of_a + of_b).powi(2) / (of_a * of_a / (a.count - 1.0) + of_b * of_b / (b.count - 1.0));
        Self { mean, standard_error: (of_a + of_b).sqrt(), dof, sd }
    }

    /// NaN without spread.
    pub fn t(&self, null: f64) -> f64 {
        if self.standard_error > 0.0 { (self.mean - null) / self.standard_error } else { f64::NAN }
    }

    pub fn cohen_d(&self, null: f64) -> f64 {
        if self.sd > 0.0 { (self.mean - null) / self.sd } else { f64::NAN }
    }

    /// The two-sided confidence interval at 1 − `alpha`.
    pub fn interval(&self, alpha: f64) -> [f64; 2] {
        let width = if self.standard_error > 0.0 { t_isf(alpha / 2.0, self.dof) } else { 0.0 };
        [self.mean - width * self.standard_error, self.mean + width * self.standard_error]
    }
}

/// P-values adjusted for the family-wise error (Holm 1979). A NaN stays, and is not a test.
pub fn holm(p: &[f64]) -> Vec<f64> {
    let mut order: Vec<_> = (0..p.len()).filter(|&test| !p[test].is_nan()).collect();
    order.sort_unstable_by(|&a, &b| p[a].total_cmp(&p[b]));
    let (mut adjusted, mut most) = (p.to_vec(), 0.0_f64);
    for (rank, &test) in order.iter().enumerate() {
        most = most.max(p[test] * (order.len() - rank) as f64);
        adjusted[test] = most.min(1.0);
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;

    const X: [f64; 7] = [2.1, 3.4, 1.9, 5.6, 4.4, 3.4, 2.8];
    const Y: [f64; 5] = [1.0, 2.5, 2.5, 3.9, 4.1];

    #[test]
    fn t_p_and_intervals_match_scipy() {
        let two = |equal| Estimate::two_samples(Moments::of(&Y), Moments::of(&X), equal);
        for (estimate, null, expected) in [
            (Estimate::one_sample(&X), 2.0, [2.791909047935, 0.031498119377, 6.0, 2.169467917693]),
            (two(true), 0.0, [0.760791818136, 0.464342698136, 10.0, -1.102120184991]),
            (two(false), 0.0, [0.765456200729, 0.463687996457, 8.958630959961, -1.118507090688]),
        ] {
            let t = estimate.t(null);
            let found = [t, Tail::Both.p_of_t(t, estimate.dof), estimate.dof, estimate.interval(0.05)[0]];
            assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-8), "{found:?}");
            assert!((Tail::Less.p_of_t(t, estimate.dof) - (1.0 - expected[1] / 2.0)).abs() < 1e-8);
        }
        assert!(Estimate::one_sample(&[0.1; 7]).t(0.0).is_nan());
    }

    #[test]
    fn holm_never_falls_as_p_rises() {
        let adjusted = holm(&[0.04, f64::NAN, 0.01, 0.03]);
        assert_eq!(format!("{adjusted:?}"), "[0.06, NaN, 0.03, 0.06]");
    }
}
