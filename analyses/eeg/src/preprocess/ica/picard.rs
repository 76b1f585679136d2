//! Extended Infomax (Lee et al. 1999) by preconditioned L-BFGS (Picard; Ablin et al. 2018).
//!
//! A source y has the density exp(−y²/2 ∓ log cosh y), whichever of the peaked and the flat one suits it. The
//! unmixing matrix moves by W ← (I + step)·W, and gradients are with respect to that step.

use std::collections::VecDeque;

use cohortex_numerics::elementary::exp_f32;
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::linalg::{Lu, Matrix, View, add_product, set_product};
use cohortex_numerics::vectorised_512;

use crate::preprocess::signal::BLOCK;
use crate::sorting::{LANES, Wide};

const ROUNDS: usize = 300;
const REMEMBERED: usize = 7;
/// The least curvature that the preconditioner assumes.
const FLOOR: f64 = 0.01;
/// Rough fits use every so-many-th sample: primes, which no usual rate and mains frequency are in step with.
const STRIDES: [usize; 3] = [47, 13, 3];

/// Whitened data in blocks of components × [`BLOCK`] samples. A run's last block ends in zeros, which add nothing.
pub struct Whitened {
    pub components: usize,
    pub samples: usize,
    pub values: Vec<f32>,
}

impl Whitened {
    pub fn blocks(&self) -> impl Iterator<Item = View<'_, f32>> {
        self.values.chunks_exact(self.components * BLOCK).map(|block| View::new(block, self.components, BLOCK))
    }

    fn every(&self, stride: usize) -> Self {
        let (size, stored) = (self.components * BLOCK, self.values.len() / self.components);
        let mut values = vec![0.0; stored.div_ceil(stride).div_ceil(BLOCK) * size];
        for (new, old) in (0..stored).step_by(stride).enumerate() {
            for row in (0..size).step_by(BLOCK) {
                values[new / BLOCK * size + row + new % BLOCK] = self.values[old / BLOCK * size + row + old % BLOCK];
            }
        }
        Self { components: self.components, samples: self.samples.div_ceil(stride), values }
    }
}

pub struct Unmixing {
    pub matrix: Matrix,
    pub has_converged: bool,
}

pub fn unmix(data: &Whitened) -> Unmixing {
    let mut state = State { matrix: Matrix::identity(data.components), signs: vec![1.0; data.components] };
    // Neighbouring samples are much alike, so a fit on a few of them ends near the fit on more.
    let enough = (5 * data.components * data.components).max(5_000);
    for stride in STRIDES.into_iter().filter(|stride| data.samples / stride >= enough) {
        state.descend(&data.every(stride), 0.5);
    }
    let has_converged = state.descend(data, 0.1);
    Unmixing { matrix: state.matrix, has_converged }
}

struct State {
    matrix: Matrix,
    /// 1 for a peaked source, −1 for a flat one.
    signs: Vec<f32>,
}

/// The loss at one unmixing matrix, and what is known about its surroundings.
struct Point {
    loss: f64,
    gradient: Matrix,
    /// E[ψ′(yᵢ)·yⱼ²].
    curvatures: Matrix,
    /// The signs that suit the sources.
    signs: Vec<f32>,
}

impl State {
    /// Until the gradient is within this share of its own sampling error.
    fn descend(&mut self, data: &Whitened, share: f64) -> bool {
        let tolerance = (share / (data.samples as f64).sqrt()).max(5e-5);
        let (mut point, mut history) = (evaluate(data, &self.matrix, &self.signs), VecDeque::new());
        for round in 0..ROUNDS {
            // A Gaussian source has no sign that suits it, and would change for ever.
            if point.signs != self.signs && round < ROUNDS / 3 {
                self.signs.clone_from(&point.signs);
                (point, history) = (evaluate(data, &self.matrix, &self.signs), VecDeque::new());
            }
            if point.gradient.values().iter().all(|slope| slope.abs() < tolerance) {
                return true;
            }
            let direction = quasi_newton(&point, &history);
            let Some((step, next)) = self.search(data, &point, direction) else {
                if history.is_empty() {
                    // The loss no longer resolves a step.
                    return point.gradient.values().iter().all(|slope| slope.abs() < 10.0 * tolerance);
                }
                history.clear();
                continue;
            };
            let change = combine(&next.gradient, -1.0, &point.gradient);
            if inner(&step, &change) > 0.0 {
                history.push_front((step, change));
                history.truncate(REMEMBERED);
            }
            point = next;
        }
        false
    }

    /// Halves the step until the loss falls, and takes it.
    fn search(&mut self, data: &Whitened, from: &Point, direction: Matrix) -> Option<(Matrix, Point)> {
        let largest = direction.values().iter().fold(1.0, |largest, part| part.abs().max(largest));
        let mut step = direction.map(|part| -part / largest);
        for _ in 0..8 {
            let mut matrix = self.matrix.clone();
            add_product(&mut matrix, 1.0, &step, &self.matrix);
            let point = evaluate(data, &matrix, &self.signs);
            if point.loss < from.loss {
                self.matrix = matrix;
                return Some((step, point));
            }
            step = step.map(|part| part / 2.0);
        }
        None
    }
}

fn inner(a: &Matrix, b: &Matrix) -> f64 {
    a.values().iter().zip(b.values()).map(|(a, b)| a * b).sum()
}

/// `a + scale·b`.
fn combine(a: &Matrix, scale: f64, b: &Matrix) -> Matrix {
    Matrix::from_fn(a.rows(), a.columns(), |row, column| a[(row, column)] + scale * b[(row, column)])
}

/// The gradient times L-BFGS's inverse Hessian. `history` has steps and their changes of the gradient, newest first.
fn quasi_newton(point: &Point, history: &VecDeque<(Matrix, Matrix)>) -> Matrix {
    let (mut rest, mut shares) = (point.gradient.clone(), Vec::new());
    for (step, change) in history {
        shares.push(inner(step, &rest) / inner(step, change));
        rest = combine(&rest, -shares[shares.len() - 1], change);
    }
    // For independent sources the Hessian couples only the entries (i, j) and (j, i).
    let mut direction = Matrix::from_fn(rest.rows(), rest.rows(), |i, j| {
        let (own, other) = (point.curvatures[(i, j)], point.curvatures[(j, i)]);
        if i == j {
            return rest[(i, i)] / (own + 1.0);
        }
        let lift = (FLOOR - (own + other - (own - other).hypot(2.0)) / 2.0).max(0.0);
        ((other + lift) * rest[(i, j)] - rest[(j, i)]) / ((own + lift) * (other + lift) - 1.0)
    });
    for ((step, change), share) in history.iter().zip(shares).rev() {
        direction = combine(&direction, share - inner(change, &direction) / inner(step, change), step);
    }
    direction
}

/// One source's sums of its loss, tanh²y, y² and y·tanh y.
type Sums = [Lanes<f64, LANES>; 4];

fn evaluate(data: &Whitened, matrix: &Matrix, signs: &[f32]) -> Point {
    let (count, samples, matrix) = (data.components, data.samples as f64, matrix.map(|value| value as f32));
    let [mut sources, mut scores, mut slopes, mut squares] = std::array::from_fn(|_| Matrix::zeros(count, BLOCK));
    let (mut gradient, mut curvatures, mut part) =
        (Matrix::zeros(count, count), Matrix::zeros(count, count), Matrix::zeros(count, count));
    let mut sums = vec![Sums::default(); count];
    let mut accumulate = |total: &mut Matrix, left: &Matrix<f32>, right: &Matrix<f32>| {
        set_product(&mut part, left, right.t());
        total.values_mut().iter_mut().zip(part.values()).for_each(|(total, &part)| *total += f64::from(part));
    };
    for block in data.blocks() {
        set_product(&mut sources, &matrix, block);
        for (source, sums) in sums.iter_mut().enumerate() {
            score(
                sources.row(source),
                signs[source],
                [&mut scores, &mut slopes, &mut squares].map(|out| out.row_mut(source)),
                sums,
            );
        }
        accumulate(&mut gradient, &scores, &sources);
        accumulate(&mut curvatures, &slopes, &squares);
    }

    let means: Vec<_> = sums.iter().map(|sums| sums.map(|sum| sum.0.iter().sum::<f64>() / samples)).collect();
    // Of the matrix as it was rounded, or the loss would be noisier than the last steps are long.
    let volume =
        Lu::new(matrix.map(f64::from).view()).map_or(f64::NEG_INFINITY, |factors| factors.log_abs_determinant());
    Point {
        loss: means.iter().map(|[loss, ..]| loss).sum::<f64>() - volume,
        gradient: combine(&gradient.map(|sum| sum / samples), -1.0, &Matrix::identity(count)),
        curvatures: curvatures.map(|sum| sum / samples),
        signs: means
            .iter()
            .map(|[_, tanh_squared, square, product]| ((1.0 - tanh_squared) * square - product).signum() as f32)
            .collect(),
    }
}

/// For one block of a source y, writes ψ(y) = y ± tanh y, ψ′(y) and y², and adds to its sums.
fn score(source: &[f32], sign: f32, [scores, slopes, squares]: [&mut [f32]; 3], sums: &mut Sums) {
    let outputs = scores.as_chunks_mut().0.iter_mut().zip(slopes.as_chunks_mut().0).zip(squares.as_chunks_mut().0);
    vectorised_512!({
        let (mut sizes, mut tanh_squares, mut own_squares, mut products) = <(Wide, Wide, Wide, Wide)>::default();
        // log cosh y = |y| + log((1 + e^(−2|y|))/2), and a product of those factors takes one logarithm.
        let mut factors = Wide::splat(1.0);
        for (&y, ((score, slope), square)) in source.as_chunks::<LANES>().0.iter().zip(outputs) {
            let (y, one) = (Lanes(y), Wide::splat(1.0));
            let decay = (y.abs() * -2.0).map(exp_f32);
            let tanh = ((one - decay) / (one + decay)).zip(y, f32::copysign);
            *score = tanh.mul_add(Wide::splat(sign), y).0;
            *slope = (one - tanh * tanh).mul_add(Wide::splat(sign), one).0;
            *square = (y * y).0;
            (sizes, factors) = (sizes + y.abs(), factors * decay.mul_add(Wide::splat(0.5), Wide::splat(0.5)));
            (tanh_squares, own_squares, products) =
                (tanh_squares + tanh * tanh, own_squares + y * y, products + y * tanh);
        }
        let wide = |values: Wide| values.map(f64::from);
        sums[0] += wide(own_squares) * 0.5 + wide(sizes) * f64::from(sign);
        sums[0][0] += f64::from(sign) * wide(factors).0.iter().product::<f64>().ln();
        (sums[1], sums[2], sums[3]) =
            (sums[1] + wide(tanh_squares), sums[2] + wide(own_squares), sums[3] + wide(products));
    });
}
