//! Response speed (Vossel et al. 2014). It is linear in its parameters, so one pass over the trials gathers all
//! that their search needs.

use std::f64::consts::TAU;

use super::dual::{Dual, Values, all, exp, ln};
use super::response::{Profile, Response};
use crate::fitting::Parameter;

const MOST_ROUNDS: usize = 100;

/// The fitted trials and their speeds: those whose input is 1, and the others.
pub struct Speeds {
    by_validity: [Vec<(usize, f64)>; 2],
    sums: [f64; 2],
    squares: f64,
}

/// The normal equations of speed on `zeta1_valid`, `zeta1_invalid` and `zeta2`.
struct Normal<const N: usize> {
    matrix: [[Values<N>; 3]; 3],
    side: [Values<N>; 3],
    squares: f64,
}

impl<const N: usize> Normal<N> {
    /// Each regressor's product with the residuals, and their sum of squares.
    #[inline(always)]
    fn residuals(&self, zeta: &[Values<N>; 4]) -> ([Values<N>; 3], Values<N>) {
        let (mut products, mut squares) = (self.side, all(self.squares));
        for (i, product) in products.iter_mut().enumerate() {
            *product -= self.matrix[i][0] * zeta[0] + self.matrix[i][1] * zeta[1] + self.matrix[i][2] * zeta[2];
            squares -= zeta[i] * (self.side[i] + *product);
        }
        (products, squares.max(all(1e-14 * self.squares)))
    }
}

/// Gaussian elimination of the free parameters' rows: leaves the pivots on the diagonal and the solution in `side`.
#[inline(always)]
fn solve<const N: usize>(matrix: &mut [[Values<N>; 4]; 4], side: &mut [Values<N>; 4], free: &[usize]) {
    for (position, &pivot) in free.iter().enumerate() {
        for &row in &free[position + 1..] {
            let factor = matrix[row][pivot] / matrix[pivot][pivot];
            for &column in &free[position + 1..] {
                matrix[row][column] -= factor * matrix[pivot][column];
            }
            side[row] -= factor * side[pivot];
        }
    }
    for (position, &row) in free.iter().enumerate().rev() {
        for &column in &free[position + 1..] {
            side[row] -= matrix[row][column] * side[column];
        }
        side[row] = side[row] / matrix[row][row];
    }
}

impl Speeds {
    /// From each fitted trial's index, input and speed.
    pub fn new(trials: impl Iterator<Item = (usize, f64, f64)>) -> Self {
        let mut speeds = Self { by_validity: Default::default(), sums: [0.0; 2], squares: 0.0 };
        for (trial, input, speed) in trials {
            let side = usize::from(input != 1.0);
            speeds.by_validity[side].push((trial, speed));
            speeds.sums[side] += speed;
            speeds.squares += speed * speed;
        }
        speeds
    }

    #[inline(always)]
    pub fn profile<const N: usize, const D: usize>(
        &self,
        response: Response,
        priors: &[Parameter],
        p: &[Dual<N, D>],
    ) -> Profile<N, D> {
        // The attention to the outcome that came: its sum on each side, and its products with itself and with speed.
        let zero = Dual::constant(all(0.0));
        let (mut sums, mut with_itself, mut with_speed) = ([zero; 2], zero, zero);
        for (side, trials) in self.by_validity.iter().enumerate() {
            let (mut sum, mut squares, mut products) = (zero, zero, zero);
            for &(trial, speed) in trials {
                let attention = response.drive(p[trial]);
                (sum, squares, products) =
                    (sum + attention, attention.mul_add(attention, squares), products + attention * speed);
            }
            if side == 1 {
                let count = trials.len() as f64;
                (sum, squares, products) = (count - sum, squares - sum * 2.0 + count, self.sums[1] - products);
            }
            (sums[side], with_itself, with_speed) = (sum, with_itself + squares, with_speed + products);
        }
        let counts = [self.by_validity[0].len() as f64, self.by_validity[1].len() as f64];
        let normal = Normal {
            matrix: [
                [all(counts[0]), all(0.0), sums[0].value],
                [all(0.0), all(counts[1]), sums[1].value],
                [sums[0].value, sums[1].value, with_itself.value],
            ],
            side: [all(self.sums[0]), all(self.sums[1]), with_speed.value],
            squares: self.squares,
        };

        let free: Vec<usize> = (0..4).filter(|&index| priors[index].is_free).collect();
        let search = Search { normal, counts, priors, free: &free };
        let zeta = search.peak(if D == 0 { 1e-6 } else { 1e-9 });

        let [valid, invalid, gain, variance] = zeta;
        let mut squares = (with_itself * gain + (sums[0] * valid + sums[1] * invalid - with_speed) * 2.0) * gain;
        squares.value = search.normal.residuals(&zeta).1;
        let mut log_likelihood = squares * (all(-0.5) / variance);
        log_likelihood.value -= ln(variance * TAU) * (0.5 * (counts[0] + counts[1]));
        let mut profile = Profile::new(log_likelihood);
        let (mut curvature, mut gradient) = search.derivatives(&zeta, true);
        solve(&mut curvature, &mut gradient, &free);
        for &index in &free {
            profile.add_free(&priors[index], ln(zeta[index]), ln(curvature[index][index]));
        }
        profile.parameters = zeta;
        profile
    }
}

struct Search<'a, const N: usize> {
    normal: Normal<N>,
    counts: [f64; 2],
    priors: &'a [Parameter],
    free: &'a [usize],
}

impl<const N: usize> Search<'_, N> {
    /// Minus the Hessian, and the gradient, of the log joint density over the parameters' logarithms. Unless it is
    /// `exact`, the Hessian is that over relative changes of the first three, where the likelihood is a parabola,
    /// made positive definite.
    #[inline(always)]
    fn derivatives(&self, zeta: &[Values<N>; 4], exact: bool) -> ([[Values<N>; 4]; 4], [Values<N>; 4]) {
        let (products, squares) = self.normal.residuals(zeta);
        let precision = all(1.0) / zeta[3];
        let (mut curvature, mut gradient) = ([[all(0.0); 4]; 4], [all(0.0); 4]);
        for &i in self.free {
            let (offset, weight) = (ln(zeta[i]) - self.priors[i].centre(), self.priors[i].sd.powi(-2));
            if i == 3 {
                let misfit = squares * precision * 0.5;
                gradient[3] = misfit - offset * weight - 0.5 * (self.counts[0] + self.counts[1]);
                curvature[3][3] = misfit + weight;
                continue;
            }
            let pull = zeta[i] * products[i] * precision;
            gradient[i] = pull - offset * weight;
            for j in 0..3 {
                curvature[i][j] = zeta[i] * zeta[j] * self.normal.matrix[i][j] * precision;
            }
            if exact {
                (curvature[i][3], curvature[3][i]) = (pull, pull);
                curvature[i][i] += all(weight) - pull;
            } else {
                curvature[i][i] += (all(1.0) - offset).max(all(0.01)) * weight;
            }
        }
        (curvature, gradient)
    }

    /// Newton's method, from the gain's median and the intercepts that go with it.
    #[inline(always)]
    fn peak(&self, tolerance: f64) -> [Values<N>; 4] {
        let mut zeta = [all(0.0); 4];
        zeta.iter_mut().zip(self.priors).for_each(|(zeta, prior)| *zeta = all(prior.median));
        for &index in self.free {
            if index == 3 {
                zeta[3] = self.normal.residuals(&zeta).1 / (self.counts[0] + self.counts[1]);
            } else if index < 2 && self.counts[index] > 0.0 {
                let (sum, attention) = (self.normal.side[index], self.normal.matrix[index][2]);
                zeta[index] = (sum - zeta[2] * attention).max(sum * 0.1) / self.counts[index];
            }
        }
        for _ in 0..MOST_ROUNDS {
            let (mut curvature, mut step) = self.derivatives(&zeta, false);
            solve(&mut curvature, &mut step, self.free);
            // No parameter may lose more than 70%, which keeps them positive.
            let share = all(-0.7) / step[0].min(step[1]).min(step[2]).min(all(-0.7));
            for index in 0..3 {
                zeta[index] += zeta[index] * step[index] * share;
            }
            zeta[3] = zeta[3] * exp(step[3].max(all(-1.0)));
            let largest = step[0].abs().max(step[1].abs()).max(step[2].abs()).max(step[3].abs());
            if !largest.0.iter().any(|&step| step > tolerance) {
                break;
            }
        }
        zeta
    }
}
