use cohortex_numerics::linalg::{Cholesky, Matrix, View, product};
use cohortex_task::Random;

use super::hierarchy::{Prior, Subject, estimate};
use super::reduction::Effects;
use crate::dot;

/// Two parameters whose means are 0.5 and 0; the covariate moves the second by `slope`.
fn group(seed: u64, slope: f64) -> Effects {
    let (prior, mut stream) =
        (Prior { means: vec![0.0; 2], precisions: vec![1.0; 2] }, Random::new(seed, "peb").stream(0));
    let subject = |index: u32| {
        let (covariate, noise) = (f64::from(index) / 12.0 - 1.0, 0.1 + 0.2 * stream.uniform());
        let variance = 1.0 / (1.0 + noise.powi(-2));
        let seen = [0.5, slope * covariate].map(|mean| mean + 0.25 * stream.normal() + noise * stream.normal());
        let mean = seen.iter().map(|seen| seen * variance / (noise * noise)).collect();
        Subject::new(&prior, (mean, Matrix::identity(2).map(|one: f64| one * variance)), vec![1.0, covariate]).unwrap()
    };
    estimate(&prior, &(0..25).map(subject).collect::<Vec<_>>()).unwrap()
}

#[test]
fn planted_effects_are_found_and_kept() {
    let effects = group(1, 0.6);
    for (effect, truth) in [0.5, 0.0, 0.0, 0.6].into_iter().enumerate() {
        assert!((effects.means[effect] - truth).abs() < 3.0 * effects.sd(effect) && effects.sd(effect) < 0.12);
    }
    assert_eq!(effects.pruned_means().iter().map(|&mean| mean != 0.0).collect::<Vec<_>>(), [true, false, false, true]);
}

#[test]
fn absent_effects_have_calibrated_intervals() {
    let outside = (0..300).map(|seed| group(seed, 0.0)).filter(|effects| effects.means[3].abs() > 1.96 * effects.sd(3));
    // 15 are expected, with an SD of 3.8.
    assert!((5..=26).contains(&outside.count()));
}

/// For one parameter and exact first-level fits, the model is a normal sample, whose mode a grid can find.
#[test]
fn the_mode_matches_a_search_of_the_joint_density() {
    let (values, prior) = ([0.9, -0.4, 1.6, 0.2, 0.7, 1.1], Prior { means: vec![0.1], precisions: vec![2.0] });
    let subjects =
        values.map(|value| Subject::new(&prior, (vec![value], Matrix::new(1, 1, vec![1e-7])), vec![1.0]).unwrap());
    let at = |scale: f64| {
        let between = 32.0 * ((-8_f64).exp() + scale.exp());
        let mean = (0.2 + between * values.iter().sum::<f64>()) / (2.0 + 6.0 * between);
        let misfit: f64 = values.iter().map(|value| between * (value - mean).powi(2)).sum();
        let twice = 6.0 * between.ln() - misfit - 2.0 * (mean - 0.1).powi(2) - 16.0 * scale * scale;
        [twice, mean, (2.0 + 6.0 * between).powf(-0.5)]
    };
    let [_, mean, sd] =
        (-30_000..10_000).map(|step| at(f64::from(step) / 1e4)).max_by(|a, b| a[0].total_cmp(&b[0])).unwrap();
    let effects = estimate(&prior, &subjects).unwrap();
    assert!((effects.means[0] - mean).abs() < 1e-4 && (effects.sd(0) - sd).abs() < 1e-4);
}

#[test]
fn fixing_effects_one_by_one_gives_the_joint_bayes_factor() {
    let covariance = Matrix::new(3, 3, vec![0.5, 0.2, 0.1, 0.2, 0.4, -0.1, 0.1, -0.1, 0.3]);
    let (means, factor) = (vec![0.3, -0.8, 0.5], Cholesky::new(&covariance).unwrap());
    let posterior =
        -factor.log_determinant() - dot(&means, product(&factor.inverse(), View::column_vector(&means)).values());
    let prior = 3.0 * 0.5_f64.ln() - 3.0 * 0.5 * 0.1 * 0.1;
    let effects = Effects { means, covariance, prior_means: vec![0.1; 3], prior_precisions: vec![0.5; 3] };
    assert!((effects.gain_without_all([2, 0, 1]) - (posterior - prior) / 2.0).abs() < 1e-12);
}
