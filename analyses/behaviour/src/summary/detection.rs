//! Signal detection: one category against all others.

use cohortex_numerics::distributions::normal_quantile;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Keeps d′ finite where a rate is 0 or 1.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Correction {
    /// Every rate is (count + ½)/(total + 1).
    #[default]
    Loglinear,
    /// Only 0 and 1 move, by half a trial.
    Extremes,
}

impl Correction {
    fn z(self, count: f64, total: f64) -> f64 {
        match self {
            _ if total == 0.0 => f64::NAN,
            Self::Loglinear => normal_quantile((count + 0.5) / (total + 1.0)),
            Self::Extremes => normal_quantile(count.clamp(0.5, total - 0.5) / total),
        }
    }
}

pub const COLUMNS: [&str; 10] = [
    "hits",
    "misses",
    "false_alarms",
    "correct_rejections",
    "precision",
    "sensitivity",
    "specificity",
    "false_positive_rate",
    "d_prime",
    "criterion",
];

/// The values of [`COLUMNS`], from whether each trial showed the category and whether it was chosen.
pub fn measures(trials: impl Iterator<Item = (bool, bool)>, correction: Correction) -> [f64; 10] {
    let mut counts = [[0.0; 2]; 2];
    trials.for_each(|(shown, chosen)| counts[usize::from(shown)][usize::from(chosen)] += 1.0);
    let [[rejections, alarms], [misses, hits]] = counts;
    let (present, absent) = (hits + misses, alarms + rejections);
    let (z_hits, z_alarms) = (correction.z(hits, present), correction.z(alarms, absent));
    let (precision, criterion) = (hits / (hits + alarms), -(z_hits + z_alarms) / 2.0);
    let (sensitivity, specificity) = (hits / present, rejections / absent);
    [
        hits,
        misses,
        alarms,
        rejections,
        precision,
        sensitivity,
        specificity,
        alarms / absent,
        z_hits - z_alarms,
        criterion,
    ]
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::*;

    #[test]
    fn a_planted_sensitivity_and_bias_are_recovered() {
        let mut stream = Random::new(0, "detection").stream(0);
        for planted in [0.0, 1.5] {
            let trial = |trial| (trial % 2 == 0, stream.normal() + planted * (0.5 - f64::from(trial % 2)) > 0.3);
            let [.., d_prime, criterion] = measures((0..40_000).map(trial), Correction::Loglinear);
            assert!((d_prime - planted).abs() < 0.04 && (criterion - 0.3).abs() < 0.02);
        }
    }

    #[test]
    fn perfect_rates_stay_finite_and_empty_ones_are_missing() {
        let perfect = (0..20).map(|trial| (trial < 10, trial < 10));
        // Twice the normal quantile of 0.95.
        assert!((measures(perfect, Correction::Extremes)[8] - 3.289707253903).abs() < 1e-9);
        assert!(measures([(true, true)].into_iter(), Correction::Loglinear)[6..].iter().all(|value| value.is_nan()));
    }
}
