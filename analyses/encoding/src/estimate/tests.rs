//! Each fast route beside its definition.

use cohortex_numerics::linalg::{Cholesky, Matrix, gram, product};
use cohortex_task::Random;

use super::factors::{Family, Folds, Rule};
use super::iterative::{Iterative, Learner};
use super::kernel::Kernel;
use super::smooth::Smooth;
use super::spectral::Spectral;
use super::splits::{Resampling, Splits};
use super::*;
use crate::dense::{Stored, add_scaled, indices, rows_of, side_by_side, take_columns, take_rows, transposed, widen};
use crate::design::{Design, Features, Roles};
use crate::simulate::smooth_noise;

/// Three training runs of this length and a short test run, with five voxels from noise to signal.
fn planted(length: usize, features: usize, seed: u64) -> (Design, Matrix<f32>) {
    let (mut stream, runs) = (Random::new(seed, "test").stream(0), vec![length, length, length, 7]);
    let noise = smooth_noise(features, 3 * length + 7, 0.6, &mut stream);
    let values =
        Stored(Matrix::from_fn(noise.columns(), features, |row, at| noise[(at, row)] / (1.0 + at as f32 / 8.0)));
    let roles = Roles { training: vec![0, 1, 2], testing: vec![3] };
    let design = Design::new(&Features { names: Vec::new(), is_named: false, runs, values }, &roles, &[0, 2], false).0;
    let weights = Matrix::from_fn(5, design.columns(), |voxel, at| (at % 3 == 0) as u8 as f32 * voxel as f32 * 0.2);
    let mut y = product(&weights, rows_of(&design.delayed(), 0..3 * length).t());
    add_scaled(y.values_mut(), 1.0, smooth_noise(5, 3 * length, 0.0, &mut stream).values());
    (design, y)
}

/// Voxel by column, under a prior precision.
fn ridge(x: &Matrix<f32>, y: &Matrix<f32>, samples: &[usize], precision: impl Fn(usize, usize) -> f64) -> Matrix {
    let (x, y) = (widen(&take_rows(x, samples)), widen(&take_columns(y, samples)));
    let (products, mut weights) = (gram(&x), product(x.t(), y.t()));
    Cholesky::new(&Matrix::from_fn(x.columns(), x.columns(), |a, b| products[(a, b)] + precision(a, b)))
        .unwrap()
        .solve(&mut weights);
    transposed(&weights)
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let worst = found.iter().zip(expected).map(|(&a, b)| (f64::from(a) - b).abs()).fold(0.0, f64::max);
    assert!(worst < tolerance && found.iter().all(|value| value.is_finite()), "off by {worst}");
}

#[test]
fn every_form_of_banded_ridge_matches_the_normal_equations() {
    let round = Resampling::Round { random: Random::new(1, "test"), index: 0, block: 3 };
    let (mut forms, weights) = (std::collections::BTreeSet::new(), [0.8, 0.2]);
    for (features, least) in [(4, 0.1), (40, 0.1), (17, 1e-7)] {
        for resampling in [Resampling::Runs, Resampling::Folds(8), round] {
            let (first, y) = planted(if least < 0.1 { 25 } else { 20 }, features, 1);
            let bands = &[first, planted(y.columns() / 3, features, 2).0];
            let (splits, settings) = (&Splits::new(resampling, &bands[0].runs[..3]), &[least, 1.0, 30.0, 1e3, 1e5]);
            let factors =
                Family { bands, weights: &weights, kernel: Kernel::Linear, rule: Rule::Ridge, settings, splits }
                    .factorise()
                    .unwrap();
            forms.insert((factors.rows.is_some(), matches!(factors.folds, Folds::Shortcut { .. })));
            let spectral = Spectral::new(&factors, splits, &y, bands.iter().zip(weights).collect());
            let x = side_by_side(&[bands[0].delayed(), bands[1].delayed()]);
            let solve = |samples: &[usize], penalty: f64| {
                ridge(&x, &y, samples, |a, b| f64::from(a == b) * penalty / weights[a / (2 * features)])
            };
            spectral.held_out(&mut |Residuals { split, setting, values, .. }| {
                let held = &splits.held[split];
                let predicted =
                    product(&solve(&splits.fitted(split), settings[setting]), widen(&take_rows(&x, held)).t());
                let truth = take_columns(&y, held);
                let expected: Vec<_> =
                    truth.values().iter().zip(predicted.values()).map(|(&a, b)| f64::from(a) - b).collect();
                assert_close(values, &expected, if settings[setting] < 0.1 { 2e-2 } else { 5e-4 });
            });
            let (refit, expected) = (spectral.refit(&indices(0..5), &[2; 5]), solve(&splits.refitted(), 30.0));
            assert_close(refit.weights.unwrap().values(), expected.values(), 1e-5);
            let test = widen(&rows_of(&bands[1].delayed(), y.columns()..x.rows()).to_matrix());
            assert_close(
                refit.predicted[1].values(),
                product(expected.view().block(0..5, 2 * features..4 * features), test.t()).values(),
                1e-4,
            );
        }
    }
    assert_eq!(forms.len(), 3, "primal, the shortcut and a kernel per fold: {forms:?}");
}

#[test]
fn compressed_curves_in_single_precision_keep_the_fold_errors() {
    let (design, y) = planted(180, 300, 3);
    let settings: Vec<_> = (0..14).map(|step| 10_f64.powf(f64::from(step) / 2.0)).collect();
    let (splits, bands) = (&Splits::new(Resampling::Folds(9), &[180; 3]), &[design]);
    let factors =
        Family { bands, weights: &[1.0], kernel: Kernel::Linear, rule: Rule::Ridge, settings: &settings, splits }
            .factorise()
            .unwrap();
    assert!(matches!(factors.folds, Folds::Shortcut { .. }));
    let x = bands[0].delayed();
    Spectral::new(&factors, splits, &y, Vec::new()).held_out(&mut |Residuals { split, setting, values, .. }| {
        if split == 1 && setting % 4 == 0 {
            let weights = ridge(&x, &y, &splits.fitted(1), |a, b| f64::from(a == b) * settings[setting]);
            let predicted = product(&weights, widen(&take_rows(&x, &splits.held[1])).t());
            for (voxel, found) in values.chunks(60).enumerate() {
                let exact: f64 =
                    (0..60).map(|at| (f64::from(y[(voxel, 60 + at)]) - predicted[(voxel, at)]).powi(2)).sum();
                assert!((dot(found, found) / exact - 1.0).abs() < 2e-4, "{} for {exact}", dot(found, found));
            }
        }
    });
}

#[test]
fn a_smooth_prior_penalises_differences_along_its_axes() {
    let (design, y) = planted(20, 6, 4);
    let splits = &Splits::new(Resampling::None, &[20; 3]);
    for smooth in [Smooth::Delays, Smooth::Grid(vec![2, 3])] {
        let are_neighbours = |a: usize, b: usize| match smooth {
            Smooth::Delays => a.abs_diff(b) == 6,
            Smooth::Grid(_) => a / 6 == b / 6 && (a / 3).abs_diff(b / 3) + (a % 3).abs_diff(b % 3) == 1,
        };
        let precision = |a, b| {
            if a == b {
                0.01 + (0..12).filter(|&c| are_neighbours(a, c)).count() as f64
            } else {
                -f64::from(are_neighbours(a, b))
            }
        };
        let bands = &[smooth.whiten(&design)];
        let factors =
            Family { bands, weights: &[1.0], kernel: Kernel::Linear, rule: Rule::Ridge, settings: &[50.0], splits }
                .factorise()
                .unwrap();
        let mut weights =
            Spectral::new(&factors, splits, &y, vec![(&bands[0], 1.0)]).refit(&indices(0..5), &[0; 5]).weights.unwrap();
        smooth.apply_root(&mut weights, &design);
        assert_close(
            weights.values(),
            ridge(&design.delayed(), &y, &indices(0..60), |a, b| 50.0 * precision(a, b)).values(),
            1e-4,
        );
    }
}

fn weights_of(learner: Learner, design: &Design, y: &Matrix<f32>, penalties: &[f64]) -> Matrix<f32> {
    let splits = Splits::new(Resampling::None, &design.runs[..3]);
    let iterative = Iterative::new(learner, design, penalties, &splits, y, true);
    let weights = iterative.refit(&indices(0..5), &[0; 5]).weights.unwrap();
    assert_eq!(iterative.unconverged.get(), 0);
    weights
}

#[test]
fn the_lasso_meets_its_conditions_of_optimality() {
    for features in [6, 50] {
        let (design, y) = planted(20, features, 5);
        let (weights, x) =
            (weights_of(Learner::Lasso, &design, &y, &[2.0, 20.0]), take_rows(&design.delayed(), &indices(0..60)));
        let mut residuals = y.clone();
        add_scaled(residuals.values_mut(), -1.0, product(&weights, x.t()).values());
        for (pull, weight) in product(&residuals, &x).values().iter().zip(weights.values()) {
            assert!(
                if *weight == 0.0 { pull.abs() < 1.005 } else { (pull - weight.signum()).abs() < 0.005 },
                "{pull} {weight}"
            );
        }
        assert!(weights.values().contains(&0.0));
    }
}

#[test]
fn no_step_improves_the_support_vector_objective() {
    let (design, y) = planted(20, 4, 6);
    let learner = Learner::SupportVectors { epsilon: 0.2, kernel: Kernel::Linear };
    let (weights, x) = (weights_of(learner, &design, &y, &[1.5]), design.delayed());
    let objective = |w: &[f32]| {
        (0..60).map(|at| ((f64::from(y[(3, at)]) - dot(w, x.row(at))).abs() - 0.2).max(0.0)).sum::<f64>()
            + 1.5 * dot(w, w)
    };
    for step in smooth_noise(200, 8, 0.0, &mut Random::new(1, "test").stream(0)).values().chunks(8) {
        let mut moved = weights.row(3).to_vec();
        add_scaled(&mut moved, 0.02, step);
        assert!(objective(&moved) > objective(weights.row(3)) - 5e-3);
    }
}

#[test]
fn relevance_determination_finds_the_planted_columns() {
    let (design, y) = planted(100, 6, 7);
    let truth: Vec<_> = (0..12).map(|at| f32::from(at % 3 == 0)).collect();
    let found = correlation(weights_of(Learner::Relevance, &design, &y, &[f64::NAN]).row(4), &truth);
    assert!(found > 0.98, "{found}");
}

#[test]
fn a_network_and_a_quadratic_kernel_learn_a_square_that_ridge_cannot() {
    let (design, _) = planted(60, 1, 8);
    let mut y = Matrix::from_fn(1, 180, |_, at| design.values[(at, 0)].powi(2));
    crate::dense::centre(y.values_mut());
    let (splits, bands) = (&Splits::new(Resampling::Runs, &[60; 3]), &[design]);
    let unexplained =
        |estimator: &dyn Estimator| search(estimator, splits, &y, 1)[0].error / crate::dense::variance(y.values());
    let with_kernel = |kernel| {
        let factors = Family { bands, weights: &[1.0], kernel, rule: Rule::Ridge, settings: &[0.01], splits }
            .factorise()
            .unwrap();
        unexplained(&Spectral::new(&factors, splits, &y, Vec::new()))
    };
    let network = Learner::Network { hidden: 4, random: Random::new(1, "test") };
    assert!(with_kernel(Kernel::Linear) > 0.8 && with_kernel(Kernel::Polynomial { gamma: None, degree: 2 }) < 1e-3);
    assert!(unexplained(&Iterative::new(network, &bands[0], &[0.01], splits, &y, false)) < 0.1);
}
