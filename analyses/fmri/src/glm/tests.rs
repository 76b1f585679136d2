use cohortex_numerics::distributions::{f_sf, t_two_sided};
use cohortex_numerics::linalg::{Cholesky, Lu, Matrix, View, gram, product};
use cohortex_task::Random;
use cohortex_toolkit::{Timing, cosines};
use proptest::prelude::*;

use super::combine::Pool;
use super::fit::fit;
use super::model::Model;
use super::sums::Sums;
use super::{Event, Hrf};
use crate::linear::{Span, dot};

/// Two block regressors, drifts and a constant.
fn design(volumes: usize) -> Vec<Vec<f64>> {
    let blocks = |first: f64| {
        let events = (0..12).map(|i| Event { onset: first + 50.0 * f64::from(i), duration: 12.0, height: 1.0 });
        Hrf::Spm.convolve(&events.collect::<Vec<_>>(), Timing { tr: 2.0, start: 0.0 }, volumes)[0].clone()
    };
    [vec![blocks(4.0), blocks(27.0)], cosines(volumes, 2.0, 0.01), vec![vec![1.0; volumes]]].concat()
}

/// Voxels around 800, with `effect` times the first regressor and autoregressive noise.
fn voxels(seed: u64, count: u64, columns: &[Vec<f64>], effect: f64, filter: &[f64]) -> Vec<Vec<f32>> {
    let voxel = |index| {
        let (mut stream, mut noise) = (Random::new(seed, "noise").stream(index), vec![0.0; filter.len()]);
        for _ in 0..50 + columns[0].len() {
            noise.push(
                stream.normal() + noise.iter().rev().zip(filter).map(|(past, weight)| past * weight).sum::<f64>(),
            );
        }
        let noise = &noise[noise.len() - columns[0].len()..];
        noise.iter().zip(&columns[0]).map(|(noise, x)| (800.0 + effect * x + 4.0 * noise) as f32).collect()
    };
    (0..count).map(voxel).collect()
}

fn add_run(pool: &mut Pool, columns: &[Vec<f64>], data: &[Vec<f32>], order: usize, rows: &[&[f64]]) -> f64 {
    let span = Span::new(columns).unwrap();
    let model = Model::new(&span.basis, order).unwrap();
    let (mut sums, all) = (Sums::new(&model, data.len()), (0..data.len() as u32).collect::<Vec<_>>());
    for time in 0..model.volumes() {
        sums.add(&data.iter().map(|voxel| voxel[time]).collect::<Vec<_>>(), &all);
    }
    let rows = rows.iter().map(|row| model.contrast(&span.contrast(row).unwrap())).collect();
    fit(&model, &sums, false, &mut [(rows, pool)]);
    model.dof() as f64
}

/// The method as it is written, with matrices of volumes by volumes. Gives the first two estimates and their covariance.
fn plain_fit(columns: &[Vec<f64>], y: &[f32], order: usize) -> ([f64; 2], Matrix) {
    let (length, y) = (y.len(), y.iter().map(|&value| f64::from(value)).collect::<Vec<_>>());
    let solve =
        |matrix: &Matrix, side: &[f64]| product(&Lu::new(matrix.view()).unwrap().inverse(), View::column_vector(side));
    let x = Matrix::from_fn(length, columns.len(), |row, column| columns[column][row]);
    let hat = product(&product(&x, &Cholesky::new(&gram(&x)).unwrap().inverse()), x.t());
    let residual = Matrix::from_fn(length, length, |i, j| f64::from(i == j) - hat[(i, j)]);
    let e = product(&residual, View::column_vector(&y)).into_values();
    let bias = Matrix::from_fn(order + 1, order + 1, |k, j| {
        let shift = Matrix::from_fn(length, length, |a, b| f64::from(a == b + k));
        let left = product(&product(&residual, &shift), &residual);
        (0..length - j).map(|t| left[(t, t + j)] + left[(t + j, t)]).sum::<f64>() / if j == 0 { 2.0 } else { 1.0 }
    });
    let mut v = solve(&bias, &(0..=order).map(|k| dot(&e, &e[k..])).collect::<Vec<_>>()).into_values();
    let weights = if order == 0 {
        Vec::new()
    } else {
        solve(&Matrix::from_fn(order, order, |i, j| v[i.abs_diff(j)]), &v[1..]).into_values()
    };
    while v.len() < length {
        v.push(v.iter().rev().zip(&weights).map(|(past, weight)| past * weight).sum());
    }
    let root = Cholesky::new(&Matrix::from_fn(length, length, |i, j| v[i.abs_diff(j)])).unwrap();
    let (mut x, mut y) = (x, Matrix::new(length, 1, y));
    root.whiten(&mut x);
    root.whiten(&mut y);
    let inverse = Cholesky::new(&gram(&x)).unwrap().inverse();
    let beta = product(&inverse, &product(x.t(), &y));
    let squares: f64 = product(&x, &beta).values().iter().zip(y.values()).map(|(a, b)| (a - b).powi(2)).sum();
    let covariance = Matrix::from_fn(2, 2, |i, j| inverse[(i, j)] * squares / (length - columns.len()) as f64);
    ([beta[(0, 0)], beta[(1, 0)]], covariance)
}

proptest! {
    #![proptest_config(crate::testing::cases(14))]

    #[test]
    fn the_fast_fit_is_plain_generalised_least_squares(seed in 0..1000_u64, order in 0..=6_usize, volumes in 90..102_usize) {
        let columns = design(volumes);
        let data = voxels(seed, 2, &columns, 5.0, &[0.4, 0.1]);
        let (mut t, mut f) = (Pool::new(1, 2), Pool::new(2, 2));
        add_run(&mut t, &columns, &data, order, &[&[1.0, -1.0]]);
        add_run(&mut f, &columns, &data, order, &[&[1.0, 0.0], &[1.0, 1.0]]);
        let ([effect, variance], ([a, b], c)) = (t.estimates().nth(1).unwrap(), plain_fit(&columns, &data[1], order));
        prop_assert!((effect - (a - b)).abs() < 1e-7);
        prop_assert!((variance / (c[(0, 0)] + c[(1, 1)] - 2.0 * c[(0, 1)]) - 1.0).abs() < 1e-7);
        let precision = Cholesky::new(&c).unwrap().inverse();
        let plain_f = (a * dot(precision.row(0), &[a, b]) + b * dot(precision.row(1), &[a, b])) / 2.0;
        prop_assert!((f.f()[1] / plain_f - 1.0).abs() < 1e-7);
    }
}

#[test]
fn a_planted_effect_is_recovered_over_runs() {
    let (columns, mut pool) = (design(150), Pool::new(1, 2000));
    for run in 0..3 {
        add_run(&mut pool, &columns, &voxels(run, 2000, &columns, 6.0, &[0.4]), 1, &[&[1.0]]);
    }
    let mean = |value: &dyn Fn([f64; 2]) -> f64| pool.estimates().map(value).sum::<f64>() / 2000.0;
    assert!((mean(&|[effect, _]| effect) - 6.0).abs() < 0.07);
    // Weights that are themselves estimated, from a slightly low autocorrelation, understate the variance a little.
    let understatement = mean(&|[effect, variance]| (effect - 6.0).powi(2) / variance);
    assert!((1.0..1.25).contains(&understatement), "{understatement}");
}

#[test]
fn false_positives_under_autocorrelation_are_those_of_the_method() {
    let columns = design(280);
    let rates = |filter: &[f64], order| {
        let (data, mut t, mut f) = (voxels(9, 4000, &columns, 0.0, filter), Pool::new(1, 4000), Pool::new(2, 4000));
        let dof = add_run(&mut t, &columns, &data, order, &[&[1.0]]);
        add_run(&mut f, &columns, &data, order, &[&[1.0, 0.0], &[0.0, 1.0]]);
        let by_t = t.estimates().filter(|[effect, variance]| t_two_sided(effect / variance.sqrt(), dof) < 0.05).count();
        [by_t, f.f().into_iter().filter(|&f| f_sf(f, 2.0, dof) < 0.05).count()].map(|count| count as f64 / 4000.0)
    };
    assert!(rates(&[0.4], 0)[0] > 0.12, "least squares ignores the autocorrelation");
    // Worsley's correction ignores the lags beyond the order, so the method itself runs above 5%. These are its rates
    // for t and F on 20,000 such voxels in NumPy; the margin is three standard errors of 4,000.
    let found = [rates(&[0.4], 1), rates(&[0.3, 0.25], 2)].concat();
    assert!(
        found.iter().zip([0.058, 0.064, 0.065, 0.071]).all(|(rate, plain)| (rate - plain).abs() < 0.012),
        "{found:?}"
    );
}
