use cohortex_formats::expr::Expr;
use cohortex_formats::grid::{Affine, Grid};
use cohortex_numerics::cluster::{Connectivity, Lattice};
use cohortex_numerics::distributions::z_to_t;
use cohortex_numerics::linalg::{Cholesky, Matrix, View, gram, product};
use cohortex_numerics::permutation::{Null, SignFlips};
use cohortex_numerics::ttest::Tail;
use cohortex_task::{Random, Stream};
use proptest::prelude::*;

use super::Method;
use super::design::Design;
use super::draws::{Draw, Extremes};
use super::fit::{Fitter, Row};
use super::maps::Tile;
use super::null::{Largest, Maxima};
use super::refit::Refit;
use crate::batch::{Batch, WIDTH, weighted};
use crate::linear::{centred, dot};
use crate::smooth::Filter;

/// Effects and variances, for each subject.
type Data = [Vec<Batch>; 2];

fn tile(index: usize, [effects, variances]: &Data) -> Tile<'_> {
    Tile { index, valid: u16::MAX, effects, variances }
}

fn fitted(fitter: &mut Fitter, design: &Design, tile: &Tile, row: Row) -> [f32; WIDTH] {
    let mut rows = vec![[0.0; WIDTH]; Row::count(design)];
    fitter.fit(tile, &mut rows);
    rows[row.index(design)]
}

/// Variances spread over a factor of e^`spread`, and a τ² that differs between voxels.
fn noisy(stream: &mut Stream, subjects: usize, spread: f64) -> Data {
    let tau2 = Batch::from_fn(|lane| lane as f64 / 8.0);
    let variances: Vec<Batch> =
        (0..subjects).map(|_| Batch::from_fn(|_| (spread * (stream.uniform() - 0.5)).exp())).collect();
    [variances.iter().map(|&own| (own + tau2).sqrt() * Batch::from_fn(|_| stream.normal()) + 0.4).collect(), variances]
}

fn design(stream: &mut Stream, subjects: usize, covariates: usize, contrast: &str) -> (Design, Vec<Vec<f64>>) {
    let mut columns = vec![vec![1.0; subjects]];
    columns.extend((0..covariates).map(|_| centred(&(0..subjects).map(|_| stream.normal()).collect::<Vec<_>>())));
    let names = ["mean", "a", "b"].map(String::from);
    let contrasts = [("contrast".into(), Expr::parse(contrast).unwrap())].into();
    (Design::new(&names[..=covariates], &columns, &contrasts).unwrap(), columns)
}

/// The cost as the method is written, and the first coefficient's t.
fn plain(columns: &[Vec<f64>], [effects, variances]: &Data, lane: usize, tau2: f64) -> [f64; 2] {
    let roots: Vec<f64> = variances.iter().map(|variance| (variance[lane] + tau2).sqrt()).collect();
    let x = Matrix::from_fn(roots.len(), columns.len(), |row, column| columns[column][row] / roots[row]);
    let y: Vec<f64> = effects.iter().zip(&roots).map(|(effect, root)| effect[lane] / root).collect();
    let (factor, side) = (Cholesky::new(&gram(&x)).unwrap(), product(x.t(), View::column_vector(&y)));
    let beta = product(&factor.inverse(), &side);
    let cost = roots.iter().map(|root| 2.0 * root.ln()).sum::<f64>() + factor.log_determinant() + dot(&y, &y);
    [cost - dot(beta.values(), side.values()), beta[(0, 0)] / factor.inverse()[(0, 0)].sqrt()]
}

proptest! {
    #![proptest_config(crate::testing::cases(12))]

    #[test]
    fn tau2_is_the_global_minimum(seed in 0..1000_u64, covariates in 0..3_usize, spread in 0.0..14.0) {
        let mut stream = Random::new(seed, "reml").stream(0);
        let ((design, columns), data) = (design(&mut stream, 9, covariates, "mean"), noisy(&mut stream, 9, spread));
        let mut fitter = Fitter::new(&design, Method::Mixed);
        let rows = [Row::Tau2, Row::T(0)].map(|row| fitted(&mut fitter, &design, &tile(0, &data), row));
        for (lane, (&tau2, &t)) in rows[0].iter().zip(&rows[1]).enumerate() {
            let [cost, plain_t] = plain(&columns, &data, lane, tau2.into());
            prop_assert!((f64::from(t) - plain_t).abs() < 1e-5 * (1.0 + plain_t.abs()));
            let others = (-120..100).map(|step| (f64::from(step) / 10.0).exp()).chain([0.0, 0.999, 1.001].map(|x| x * f64::from(tau2)));
            prop_assert!(others.into_iter().all(|other| cost < plain(&columns, &data, lane, other)[0] + 1e-8));
        }
    }
}

/// Screening and single precision against a full fit of the rearranged residuals.
#[test]
fn draws_keep_exactly_the_voxels_that_a_full_refit_passes() {
    let random = Random::new(3, "refit");
    let designs = [(0, "mean", Tail::Both), (1, "mean", Tail::Less), (2, "a - b", Tail::Greater), (2, "b", Tail::Both)];
    let methods = [
        (Method::Ols, 0.0),
        (Method::Fixed, 2.0),
        (Method::Mixed, 2.0),
        (Method::Mixed, 3.4),
        (Method::Mixed, 12.0),
        (Method::Mixed, 30.0),
        (Method::Fixed, 30.0),
    ];
    for ((covariates, contrast, tail), (method, spread)) in
        designs.into_iter().flat_map(|one| methods.map(|other| (one, other)))
    {
        let (mut stream, subjects) = (random.stream(0), 12);
        let (design, _) = design(&mut stream, subjects, covariates, contrast);
        let (hypothesis, mut fitter) = (design.hypothesis(0), Fitter::new(&design, method));
        assert_eq!(hypothesis.shuffles, covariates == 2);
        let flips = (!hypothesis.shuffles).then(|| SignFlips::new(subjects, 50));
        let draws: Vec<Draw> = (0..50).map(|index| Draw::new(subjects, flips, &random, index)).collect();
        let (mut fast, mut full) =
            (Refit::new(&hypothesis, method, &draws, tail, 2.2), vec![Extremes::new(tail, 2.2); 50]);
        let voxels: Vec<u32> = (0..30 * WIDTH as u32).collect();
        for index in 0..30 {
            let [mut effects, variances] = noisy(&mut stream, subjects, spread);
            fast.add(&tile(index, &[effects.clone(), variances.clone()]), &voxels);
            for vector in &hypothesis.basis[..covariates] {
                let part = weighted(vector, &effects);
                effects.iter_mut().zip(vector).for_each(|(effect, &value)| *effect -= part * value);
            }
            for (Draw { order, signs }, full) in draws.iter().zip(&mut full) {
                let moved = order.iter().zip(signs).map(|(&from, &sign)| effects[from as usize] * sign).collect();
                let data = [moved, order.iter().map(|&from| variances[from as usize]).collect()];
                let t = fitted(&mut fitter, &design, &tile(index, &data), Row::T(0));
                voxels[index * WIDTH..].iter().zip(t).for_each(|(&voxel, t)| full.add(voxel, t));
            }
        }
        let tolerance = if method == Method::Ols { 2e-5 } else { 1e-6 };
        for (fast, full) in fast.extremes.iter().zip(&full) {
            let (kept, wanted) = (fast.points.concat(), full.points.concat());
            let agree = |(a, b): (&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 / b.1 - 1.0).abs() < tolerance;
            assert!(
                kept.len() == wanted.len() && kept.iter().zip(&wanted).all(agree),
                "{method:?} {spread} {contrast}: {:?}",
                kept.iter().zip(&wanted).find(|&pair| !agree(pair))
            );
            assert!((fast.largest / full.largest - 1.0).abs() < tolerance);
        }
    }
}

/// How many of `studies` on smooth noise have a significant cluster under the default test, with `effect` in a corner.
fn detections(method: Method, studies: u64, effect: f64) -> usize {
    let (subjects, grid) = (12, Grid { shape: [16, 8, 8], affine: Affine::diagonal([3.0; 3], [0.0; 3]) });
    let (lattice, voxels) = (Lattice::grid(grid.shape, Connectivity::Corners), (0..1024).collect::<Vec<u32>>());
    let (mut filter, mut largest) = (Filter::gaussian(&grid, 6.0), Largest::new(&lattice));
    let cluster_t = z_to_t(3.1, 11.0) as f32;
    let is_detected = |&study: &u64| {
        let random = Random::new(study, "null");
        let mut stream = random.named("data").stream(0);
        let hypothesis = design(&mut stream, subjects, 0, "mean").0.hypothesis(0);
        let flips = (0..39).map(|index| Draw::new(subjects, Some(SignFlips::new(subjects, 39)), &random, index));
        let draws: Vec<Draw> = [Draw::identity(subjects)].into_iter().chain(flips).collect();
        let map = |subject: usize| {
            let mut noise: Vec<f32> = (0..1024).map(|_| (stream.uniform() - 0.5) as f32).collect();
            filter.apply(&mut noise);
            let variance = 0.3 * 1.2_f64.powi(subject as i32);
            let value = |(voxel, noise): (usize, f32)| {
                18.0 * f64::from(noise) * (variance + 0.5).sqrt()
                    + effect * f64::from(grid.indices(voxel).iter().all(|&at| at < 4))
            };
            (noise.into_iter().enumerate().map(value).collect::<Vec<_>>(), Batch::splat(variance))
        };
        let (maps, variances): (Vec<_>, Vec<_>) = (0..subjects).map(map).unzip();
        let mut refit = Refit::new(&hypothesis, method, &draws, Tail::Both, cluster_t);
        for index in 0..1024 / WIDTH {
            let effects = maps.iter().map(|map| Batch::from_fn(|lane| map[index * WIDTH + lane])).collect();
            refit.add(&tile(index, &[effects, variances.clone()]), &voxels);
        }
        let masses: Vec<f64> =
            refit.extremes.iter().map(|one| Maxima::of(one, cluster_t, &mut largest, None).mass).collect();
        Null::new(masses[1..].iter().copied()).p_at_least(masses[0] * (1.0 - 1e-6)) <= 0.05
    };
    (0..studies).filter(is_detected).count()
}

#[test]
fn family_wise_error_is_five_percent_on_smooth_noise() {
    for method in [Method::Ols, Method::Mixed] {
        // The 99% range of a binomial count.
        let count = detections(method, 1000, 0.0);
        println!("{method:?}: {count} of 1000");
        assert!((33..=68).contains(&count), "{method:?}: {count} of 1000");
    }
}

#[test]
fn a_planted_cluster_is_found() {
    assert!([Method::Ols, Method::Mixed].into_iter().all(|method| detections(method, 20, 2.0) >= 19));
}
