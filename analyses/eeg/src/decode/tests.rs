use cohortex_formats::table::Table;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Random, Stream};

use super::auc::auc;
use super::design::{Design, z_scores};
use super::fits::Fits;
use super::logistic::Regression;
use super::null::{audit, null_auc};
use super::observed::Problem;
use super::window::SCORE_TOLERANCE;
use super::{folds, hdca, results};

fn stream(seed: u64) -> Stream {
    Random::new(seed, "test").stream(0)
}

/// Correlated channels, the first of which is `effect` higher in class 1: one trial in `one_in`.
fn sample(stream: &mut Stream, trials: usize, channels: usize, one_in: usize, effect: f64) -> (Matrix, Vec<bool>) {
    let labels: Vec<_> = (0..trials).map(|trial| trial % one_in == 0).collect();
    let common: Vec<_> = (0..trials).map(|_| stream.normal()).collect();
    let planted = |trial: usize, channel| if channel == 0 && labels[trial] { effect } else { 0.0 };
    (
        Matrix::from_fn(trials, channels, |trial, channel| common[trial] + stream.normal() + planted(trial, channel)),
        labels,
    )
}

fn design(features: &Matrix, labels: &[bool], penalty: f64) -> Design {
    let ones = labels.iter().filter(|&&class| class).count();
    Design::new(features, [labels.len() - ones, ones], penalty).unwrap()
}

fn solved(design: &Design, labels: &[bool]) -> folds::Folds {
    folds::solve(&mut Fits::new(design), &design.matrix(), labels, vec![0.0; design.terms()], SCORE_TOLERANCE).unwrap()
}

/// The logits of all trials from the fit without one, on the features as they are.
fn plain_logits(features: &Matrix, labels: &[bool], penalty: f64, held_out: usize) -> Vec<f64> {
    let x =
        Matrix::from_fn(labels.len(), features.columns() + 1, |i, j| if j == 0 { 1.0 } else { features[(i, j - 1)] });
    let penalties: Vec<_> = (0..x.columns()).map(|term| if term == 0 { 0.0 } else { penalty }).collect();
    let regression = Regression { x: &x, penalties: &penalties, offset: 0.0, labels, held_out: Some(held_out) };
    let mut weights = vec![0.0; x.columns()];
    regression.fit(&mut weights).unwrap();
    regression.times(&weights)
}

fn plain_score(features: &Matrix, labels: &[bool], penalty: f64, trial: usize) -> f64 {
    let count = |class| labels.iter().enumerate().filter(|&(other, &label)| other != trial && label == class).count();
    plain_logits(features, labels, penalty, trial)[trial] - (count(true) as f64 / count(false) as f64).ln()
}

fn shuffles(stream: &mut Stream, labels: &[bool], count: usize) -> Vec<Vec<bool>> {
    let mut labels = labels.to_vec();
    let mut next = |_| {
        stream.shuffle(&mut labels);
        labels.clone()
    };
    (0..count).map(&mut next).collect()
}

fn problem(windows: Vec<Design>, labels: &[bool]) -> Problem {
    Problem { labels: labels.to_vec(), runs: vec![0; labels.len()], windows, remove_prior: true }
}

#[test]
fn the_regression_is_that_of_scikit_learn() {
    // LogisticRegression(C=0.5, tol=1e-12).fit(x[1:], y[1:]).decision_function(x[:1])
    let x = Matrix::from_fn(9, 2, |trial, channel| (((trial + 1) * (channel + 2)) as f64).sin());
    let labels = [true, false, true, true, false, false, false, true, false];
    assert!((plain_logits(&x, &labels, 2.0, 0)[0] + 0.2421468).abs() < 1e-6);
}

#[test]
fn folds_solved_together_are_those_solved_apart() {
    let easy_to_separable = [
        (120, 12, 3, 1.0, 1.0),
        (50, 30, 2, 0.0, 0.01),
        (30, 60, 2, 1.0, 1.0),
        (60, 5, 30, 0.0, 1.0),
        (40, 8, 2, 9.0, 1e-6),
    ];
    for (trials, channels, one_in, effect, penalty) in easy_to_separable {
        let (mut features, labels) = sample(&mut stream(1), trials, channels, one_in, effect);
        features[(3, 1)] = 40.0;
        let (design, z) = (design(&features, &labels, penalty), z_scores(&features));
        for (trial, score) in solved(&design, &labels).scores(&design, &labels, true).into_iter().enumerate() {
            let plain = plain_score(&z, &labels, penalty, trial);
            assert!(
                (score - plain).abs() < 1e-4 * (1.0 + plain.abs()),
                "{trials} x {channels}: {score} against {plain}"
            );
        }
    }
}

#[test]
fn flat_channels_are_at_chance() {
    let (_, labels) = sample(&mut stream(2), 30, 1, 3, 0.0);
    let flat = design(&Matrix::from_fn(30, 3, |_, _| 0.1), &labels, 1.0);
    assert_eq!(auc(&solved(&flat, &labels).scores(&flat, &labels, true), &labels), 0.5);
    let (problem, shuffles) = (problem(vec![flat], &labels), shuffles(&mut stream(2), &labels, 8));
    assert_eq!(null_auc(&problem, &audit(&problem, &shuffles).unwrap(), &shuffles).unwrap(), [0.5; 8]);
}

#[test]
fn the_audit_keeps_one_step_only_where_it_is_close() {
    for (trials, channels, penalty, is_hard) in [(240, 12, 1.0, false), (60, 30, 0.01, true)] {
        let (features, labels) = sample(&mut stream(3), trials, channels, 3, 0.0);
        let problem = problem(vec![design(&features, &labels, penalty)], &labels);
        let shuffles = shuffles(&mut stream(4), &labels, 20);
        assert_eq!(audit(&problem, &shuffles[..8]).unwrap(), [is_hard]);
        for (labels, area) in shuffles.iter().zip(null_auc(&problem, &[is_hard], &shuffles).unwrap()) {
            let design = &problem.windows[0];
            assert!((area - auc(&solved(design, labels).scores(design, labels, true), labels)).abs() < 0.0015);
        }
    }
}

#[test]
fn a_draw_does_not_depend_on_its_neighbours() {
    let (features, labels) = sample(&mut stream(5), 70, 25, 2, 0.0);
    let problem = problem(vec![design(&features, &labels, 0.3); 2], &labels);
    let shuffles = shuffles(&mut stream(6), &labels, 21);
    let all = null_auc(&problem, &[false, true], &shuffles).unwrap();
    for (draw, together) in all.chunks(2).enumerate() {
        assert_eq!(null_auc(&problem, &[false, true], &shuffles[draw..=draw]).unwrap(), together);
    }
}

fn p_values(stream: &mut Stream, effects: [f64; 2]) -> Table {
    let samples = effects.map(|effect| sample(stream, 60, 3, 3, effect));
    let labels = &samples[0].1;
    let problem = problem(samples.iter().map(|(features, _)| design(features, labels, 1.0)).collect(), labels);
    let areas = problem.windows.iter().map(|design| auc(&solved(design, labels).scores(design, labels, true), labels));
    let shuffles = shuffles(stream, labels, 79);
    let null = null_auc(&problem, &audit(&problem, &shuffles[..8]).unwrap(), &shuffles).unwrap();
    results::with_test(Table::default(), &areas.collect::<Vec<_>>(), &null)
}

#[test]
fn a_planted_effect_is_found_and_noise_is_not() {
    let mut stream = stream(7);
    assert_eq!(p_values(&mut stream, [0.0, 2.5]).numbers("p_fwe").unwrap()[1], 1.0 / 80.0);
    let is_false_alarm = |_: &_| p_values(&mut stream, [0.0; 2]).numbers("p_fwe").unwrap().iter().any(|&p| p <= 0.05);
    let false_alarms = (0..400).filter(is_false_alarm).count();
    assert!((8..=34).contains(&false_alarms), "{false_alarms} of 400 is outside the 99.9% range of a rate of 5%");
}

#[test]
fn nested_hdca_refits_both_levels_and_does_not_leak() {
    let mut stream = stream(8);
    let mut areas = [0.0; 2];
    for repeat in 0..8 {
        let samples: Vec<_> = (0..8).map(|_| sample(&mut stream, 90, 20, 3, 0.0)).collect();
        let labels = &samples[0].1;
        let designs: Vec<_> = samples.iter().map(|(features, _)| design(features, labels, 1.0)).collect();
        let folds: Vec<_> = designs.iter().map(|design| solved(design, labels)).collect();
        let scores: Vec<_> =
            designs.iter().zip(&folds).map(|(design, folds)| folds.scores(design, labels, true)).collect();
        let level =
            |at: usize| hdca::Level { design: &designs[at], fold_weights: &folds[at].weights, scores: &scores[at] };
        let levels: Vec<_> = (0..8).map(level).collect();
        let [nested, leaky] = [true, false].map(|nested| hdca::scores(&levels, labels, 1.0, nested, true).unwrap());
        areas = [areas[0] + auc(&nested, labels) / 8.0, areas[1] + auc(&leaky, labels) / 8.0];

        let first: Vec<_> =
            samples.iter().map(|(features, _)| plain_logits(&z_scores(features), labels, 1.0, repeat)).collect();
        let plain = plain_score(&Matrix::from_fn(90, 8, |trial, window| first[window][trial]), labels, 1.0, repeat);
        assert!((nested[repeat] - plain).abs() < 1e-3, "{} against {plain}", nested[repeat]);
    }
    // With so few trials leave-one-out errs downward, so only a rise above chance shows a leak.
    assert!(areas[0] < 0.53 && areas[1] > 0.57, "{areas:?}");
}
