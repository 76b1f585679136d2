use cohortex_numerics::descriptive::{mean, variance};
use cohortex_numerics::linalg::{Cholesky, Matrix, View, add_product, product};
use cohortex_task::{Random, Stream};

use super::Prior;
use super::design::{Design, response_basis, touched_volumes};
use super::fit::{Fitter, Settings};
use super::kernel::Float;
use super::measures::Measures;
use super::moments::Columns;
use super::recombine::{Pools, own_p};
use super::smoother::{Model, Smoother};
use super::spectrum::Fourier;
use super::subject::standardised;
use crate::simulate::{CHOICE_REGIONS, FACE_LINKS, TR, choices};

const SETTINGS: Settings = Settings { prior: Prior::Sparse, iterations: 100, tolerance: 1e-4 };

fn coin_flips(count: usize, stream: &mut Stream) -> Vec<bool> {
    (0..count).map(|_| stream.uniform() < 0.5).collect()
}

/// The posterior mean and covariance of one run's states, from the whole precision matrix.
fn dense_posterior(design: &Design, model: &Model, series: &Columns) -> (Matrix, Matrix) {
    let (size, last, patterns) = (design.regions, design.lags() - 1, &design.runs[0]);
    let count = (patterns.len() + last) * size;
    let (mut precision, mut pull) = (Matrix::zeros(count, count), Matrix::zeros(count, 1));
    let mut observe = |row: Vec<f64>, value: f64, noise: f64| {
        let row = View::column_vector(&row);
        add_product(&mut precision, 1.0 / noise, row, row.t());
        add_product(&mut pull, 1.0 / noise, row, View::column_vector(&[value]));
    };
    for (block, region) in (0..count).map(|state| (state / size, state % size)) {
        let mut row = vec![0.0; count];
        row[block * size + region] = 1.0;
        for input in if block > last { &design.patterns[patterns[block - last]][..] } else { &[] } {
            (0..size)
                .for_each(|source| row[(block - 1) * size + source] -= model.coupling[(region, input * size + source)]);
        }
        observe(row, 0.0, model.state_noise[region]);
        if block >= last {
            let mut row = vec![0.0; count];
            (0..=last).for_each(|lag| row[(block - lag) * size + region] = model.responses[(region, lag)]);
            observe(row, series[region][block - last], model.signal_noise[region]);
        }
    }
    let covariance = Cholesky::new(&precision).unwrap().inverse();
    (product(&covariance, &pull), covariance)
}

fn compare_with_dense<T: Float, const N: usize>(size: usize, tr: f64, volumes: usize, tolerance: f64) {
    let mut stream = Random::new(size as u64, "smoother").stream(0);
    let design = Design::new(
        size,
        response_basis(tr, 2),
        &[vec![coin_flips(volumes, &mut stream), coin_flips(volumes, &mut stream)]],
    );
    let last = design.lags() - 1;
    let weights = Matrix::from_fn(size, 2, |_, function| 0.3 * stream.normal() + f64::from(function == 0));
    let model = Model {
        coupling: Matrix::from_fn(size, 2 * size, |_, _| 0.3 * stream.normal() / (size as f64).sqrt()),
        state_noise: (0..size).map(|_| 0.3 + stream.uniform()).collect(),
        responses: product(&weights, &Matrix::new(2, last + 1, design.basis.concat())),
        signal_noise: (0..size).map(|_| 0.1 + stream.uniform()).collect(),
    };
    let series: Columns = (0..size).map(|_| (0..volumes).map(|_| stream.normal()).collect()).collect();
    let (dense_means, covariance) = dense_posterior(&design, &model, &series);
    let (means, mut moments) = Smoother::<T, N>::new(&design).smooth(&model, std::slice::from_ref(&series)).unwrap();
    moments.add_means(&design, 0, &means[0], &series);

    let state = |volume: usize, lag: usize, region: usize| (volume + last - lag) * size + region;
    let second = |a: usize, b: usize| covariance[(a, b)] + dense_means[(a, 0)] * dense_means[(b, 0)];
    let sum = |term: &dyn Fn(usize) -> f64| (last..volumes).map(term).sum::<f64>();
    let is_on = |t: usize, k: usize| f64::from(design.patterns[design.runs[0][t]].contains(&(k / size)));
    let close =
        |found: f64, expected: f64| assert!((found - expected).abs() < tolerance, "{size} regions: {found} {expected}");
    for (m, (dynamics, response)) in moments.of_dynamics(&design).iter().zip(moments.of_responses(&design)).enumerate()
    {
        (0..volumes).for_each(|t| close(means[0][m][t], dense_means[(state(t, 0, m), 0)]));
        close(dynamics.squares, sum(&|t| second(state(t, 0, m), state(t, 0, m))));
        for k in 0..2 * size {
            let before = |t: usize, k: usize| state(t, 1, k % size);
            close(dynamics.cross[k], sum(&|t| is_on(t, k) * second(before(t, k), state(t, 0, m))));
            let other = size + m;
            close(
                dynamics.gram[(k, other)],
                sum(&|t| is_on(t, k) * is_on(t, other) * second(before(t, k), before(t, other))),
            );
        }
        let filtered = |function: usize, term: &dyn Fn(usize) -> f64| -> f64 {
            design.basis[function].iter().enumerate().map(|(lag, weight)| weight * term(lag)).sum()
        };
        for (a, b) in [(0, 0), (0, 1), (1, 1)] {
            let pair = |t| filtered(a, &|i| filtered(b, &|j| second(state(t, i, m), state(t, j, m))));
            close(response.gram[(a, b)], sum(&pair));
            close(response.cross[b], sum(&|t| series[m][t] * filtered(b, &|lag| dense_means[(state(t, lag, m), 0)])));
        }
    }
}

#[test]
fn the_banded_smoother_matches_the_dense_posterior() {
    for (size, tr, volumes) in [(2, 1.0, 34), (3, 2.0, 40), (4, 5.4, 7), (7, 3.0, 25), (8, 8.0, 9), (17, 6.0, 12)] {
        compare_with_dense::<f64, 8>(size, tr, volumes, 1e-9);
        compare_with_dense::<f32, 16>(size, tr, volumes, 1e-3);
    }
}

/// These of the simulator's regions, under face and house choices.
fn subject(seed: u64, regions: &[usize], volumes: usize) -> (Design, Vec<Columns>) {
    let (run, _) = choices(seed, "01", 1, volumes, 0.8);
    let measured = run.measured(0.3, &mut Random::new(seed, "noise").stream(0));
    let onsets = run.events.numbers("onset").unwrap();
    let input = |choice: &str| {
        let rows = onsets.iter().zip(run.events.column("choice").unwrap().iter()).filter(|(_, own)| *own == choice);
        touched_volumes(&rows.map(|(&onset, _)| [onset, 0.0]).collect::<Vec<_>>(), volumes, TR)
    };
    let design = Design::new(regions.len(), response_basis(TR, 2), &[vec![input("face"), input("house")]]);
    (design, vec![regions.iter().map(|&region| standardised(&measured[region])).collect()])
}

#[test]
fn a_planted_connection_is_found_under_its_own_input() {
    let regions = FACE_LINKS[2].map(|name| CHOICE_REGIONS.iter().position(|own| *own == name).unwrap());
    let (design, series) = subject(1, &regions, 1200);
    for prior in [Prior::Sparse, Prior::Ridge] {
        let fit = Fitter::new(&design, Settings { prior, ..SETTINGS }).fit(&series).unwrap();
        let [_, back, forth, _, _, house_back, house_forth, _] = fit.strengths[..] else { panic!() };
        assert!(fit.converged && forth > 0.5 && forth / fit.sds[2] > 6.0, "{:?}", fit.strengths);
        assert!([back, house_back, house_forth].iter().all(|absent| absent.abs() < 0.25), "{:?}", fit.strengths);
    }
}

#[test]
fn series_without_noise_are_fitted_in_double_precision() {
    let (design, mut series) = subject(2, &[0, 6], 120);
    for _ in 0..6 {
        let blur = |y: &Vec<f64>| standardised(&(0..120).map(|t| y[t] + y[(t + 1) % 120]).collect::<Vec<_>>());
        series[0] = series[0].iter().map(blur).collect();
    }
    let fit = Fitter::new(&design, Settings { tolerance: 0.0, ..SETTINGS }).fit(&series).unwrap();
    assert!(fit.strengths.iter().chain(&fit.sds).all(|value| value.is_finite()) && fit.iterations == 100);
}

#[test]
fn surrogates_keep_the_autocorrelation_and_nothing_else() {
    for count in [200, 201] {
        let series = subject(3, &[0], count).1.remove(0).remove(0);
        let scrambled = Fourier::default().scramble(&series, &mut Random::new(0, "phases").stream(0));
        let lagged = |y: &[f64], lag| (0..count).map(|t| y[t] * y[(t + lag) % count]).sum::<f64>();
        assert!((0..4).all(|lag| (lagged(&series, lag) - lagged(&scrambled, lag)).abs() < 1e-9));
        assert!(mean(&scrambled).abs() < 1e-12 && (variance(&scrambled) - 1.0).abs() < 1e-12);
        assert!(crate::dot(&series, &scrambled).abs() < 0.4 * count as f64);
    }
}

#[test]
fn recombination_matches_the_full_enumeration() {
    let subjects = [[[3.0, 0.0], [0.0, 0.0], [1.0, 0.0]], [[0.1, 0.0], [0.7, 0.0], [-2.0, 0.0]]];
    let mut pools = Pools::new(2, 3, 2);
    subjects.iter().for_each(|pool| pools.add(&pool.map(Vec::from)));
    // The centred pools are 5/3, −4/3, −1/3 and 0.5, 1.1, −1.6: three of the nine sums reach 13/6 in size.
    let p = pools.p_values(Random::new(0, "draws"), 200_000);
    assert!((p[0] - 1.0 / 3.0).abs() < 0.004 && p[1] == 1.0, "{p:?}");
    assert_eq!(own_p([0.1, 0.7, -2.0, 0.1].into_iter()), 1.0);
    assert_eq!(own_p([3.0, 0.0, 1.0].into_iter()), 1.0 / 3.0);
}

#[test]
fn negatives_are_dropped_before_contrasts_and_sums() {
    let conditions = vec![("a".into(), vec![1.0, 0.0]), ("a_b".into(), vec![1.0, -1.0])];
    let subsystems = vec![("x".into(), vec!["P".into()]), ("y".into(), vec!["Q".into()])];
    let measures = Measures { conditions, subsystems, drop_negative: true };
    let strengths = [9.0, 0.5, 0.25, 9.0, 9.0, -1.0, 1.0, 9.0];
    assert_eq!(measures.interaction_names()[..3], ["a_x_to_y", "a_y_to_x", "a_x_y"]);
    let members = measures.members(&["P".into(), "Q".into()]).unwrap();
    assert_eq!(measures.of(&strengths, &[0, 1], &members), [0.5, 0.25, 0.5, -0.75, 0.25, 0.5, 0.75, -0.75, 0.5, -0.25]);
    assert_eq!(measures.of(&strengths, &[1, 0], &members)[..2], [0.25, 0.5]);
}

/// The p-values of cohorts in which each region comes from another simulated brain, so that nothing is connected:
/// with negatives kept and dropped, by cohort and condition.
fn null_p_values(cohorts: u64, subjects: u64, volumes: usize, settings: Settings) -> [Vec<Vec<f64>>; 2] {
    let conditions = [("face", [1.0, 0.0]), ("house", [0.0, 1.0]), ("face_house", [1.0, -1.0])];
    let conditions = Vec::from(conditions.map(|(name, weights)| (name.to_owned(), weights.to_vec())));
    let measures = [false, true].map(|drop_negative| Measures {
        conditions: conditions.clone(),
        subsystems: vec![],
        drop_negative,
    });
    let mut p = [Vec::new(), Vec::new()];
    for cohort in 0..cohorts {
        let (mut pools, random) = ([(); 2].map(|()| Pools::new(subjects as usize, 8, 18)), Random::new(cohort, "null"));
        for first in (0..subjects).map(|subject| 1000 + 3 * (subjects * cohort + subject)) {
            let (design, mut series) = subject(first, &[1], volumes);
            series[0].extend([1, 2].map(|other| subject(first + other, &[1], volumes).1.remove(0).remove(0)));
            let design = Design { regions: 3, ..design };
            let mut fitter = Fitter::new(&design, settings);
            let mut pool = vec![fitter.fit(&series).unwrap().strengths];
            pool.extend(
                (0..7).map(|draw| fitter.fit_surrogate(&series, &mut random.stream(8 * first + draw)).unwrap()),
            );
            for (pools, measures) in pools.iter_mut().zip(&measures) {
                pools.add(&pool.iter().map(|fit| measures.of(fit, &[0, 1, 2], &[])).collect::<Vec<_>>());
            }
        }
        for (p, pools) in p.iter_mut().zip(pools) {
            p.extend(pools.p_values(random, 5000).chunks(6).map(<[f64]>::to_vec));
        }
    }
    p
}

/// The shares of connections at 0.05, and of conditions with a connection at 0.05 after Bonferroni's correction.
fn false_positive_rates(p: &[Vec<f64>]) -> [f64; 2] {
    let connections = p.iter().flatten().filter(|&&p| p <= 0.05).count();
    let conditions = p.iter().filter(|family| family.iter().any(|p| 6.0 * p <= 0.05)).count();
    [connections as f64 / 6.0, conditions as f64].map(|count| count / p.len() as f64)
}

#[test]
fn the_group_test_holds_its_level() {
    for p in null_p_values(25, 3, 80, Settings { iterations: 6, ..SETTINGS }) {
        // The share of these 450 tests has an SD of about 0.013.
        let [rate, _] = false_positive_rates(&p);
        assert!((0.015..0.09).contains(&rate), "{rate}");
    }
}

#[test]
#[ignore = "slow; `.ci/run rates` runs it"]
fn the_group_test_holds_its_level_with_whole_fits() {
    for (p, negative) in null_p_values(150, 4, 160, SETTINGS).iter().zip(["keep", "drop"]) {
        let [rate, family_rate] = false_positive_rates(p);
        println!("negative = {negative}: {rate:.4} of connections, {family_rate:.4} of {} families", p.len());
        assert!((0.035..0.065).contains(&rate) && family_rate < 0.08);
    }
}
