//! Every draw's cost and t at one level of τ², in single precision. The weights ignore the draw, so this is a few
//! matrix products. The last vector of the basis is the contrast's.

use cohortex_numerics::vectorised;

use super::products::Products;
use crate::batch::{Batch, ONE, Singles, ZERO, dot, factor, single, triangle, weighted, whiten};
use crate::group::design::Hypothesis;
use crate::group::draws::Draw;
use crate::group::reml::{Reml, ln_determinant, pair_products};
use crate::linear::{self, extend_basis};

/// A pivot under this share of the mean weight has lost too many digits.
const LEAST_PIVOT: f32 = 1e-3;

pub enum Screen {
    Flips(Flips),
    Shuffles(Shuffles),
}

/// Flips leave the weighted design alone, so it is whitened once, and a draw only sums signed terms.
pub struct Flips {
    basis: Vec<Vec<f64>>,
    signs: Products,
    /// For each vector and subject.
    terms: Vec<Singles>,
    row: Vec<Batch>,
}

/// Shuffles move the weights against the design, so each draw has its own small system. Products with the constant,
/// which is the first vector, ignore the draw.
pub struct Shuffles {
    constant: Vec<f64>,
    sides: Products,
    /// Of a basis for the products of two vectors. With groups, it is much smaller than they are many.
    pairs: Products,
    /// Each entry of the system as weights on the constant and that basis, without the zeros at the end.
    entries: Vec<Vec<f32>>,
    tile: Vec<Singles>,
    matrix: Vec<Singles>,
    side: Vec<Singles>,
}

impl Screen {
    pub fn new(Hypothesis { basis, shuffles }: &Hypothesis, draws: &[Draw]) -> Self {
        let (rank, subjects, zeros) = (basis.len(), basis[0].len(), |length| vec![Singles::default(); length]);
        if !shuffles {
            let signs = Products::new(&[vec![1.0; subjects]], draws, false);
            return Self::Flips(Flips {
                basis: basis.clone(),
                signs,
                terms: zeros(rank * subjects),
                row: vec![ZERO; rank],
            });
        }
        let (mut span, mut entries) = (vec![basis[0].clone()], Vec::new());
        for pair in pair_products(basis) {
            extend_basis(&mut span, &pair);
            entries.push(span.iter().map(|vector| linear::dot(vector, &pair) as f32).collect());
        }
        let [sides, pairs] = [basis, &span].map(|vectors| Products::new(&vectors[1..], draws, true));
        let [tile, matrix, side] = [subjects, triangle(rank), rank].map(zeros);
        Self::Shuffles(Shuffles { constant: basis[0].clone(), sides, pairs, entries, tile, matrix, side })
    }

    /// `reml` has weighed the tile at `level`, and `common` is the cost without its terms that hold the design.
    /// Where single precision is not enough, the cost is NaN.
    pub fn run(&mut self, reml: &Reml, level: &Batch, common: &Batch, costs: &mut [Singles], t: &mut [Singles]) {
        match self {
            Self::Flips(flips) => flips.run(reml, level, common, costs, t),
            Self::Shuffles(shuffles) => shuffles.run(reml, level, common, costs, t),
        }
    }
}

impl Flips {
    fn run(&mut self, reml: &Reml, level: &Batch, common: &Batch, costs: &mut [Singles], t: &mut [Singles]) {
        let Self { basis, signs, terms, row } = self;
        vectorised!({
            let (subjects, per_root) = (reml.values.len(), ONE / level.sqrt());
            for (subject, &value) in reml.values.iter().enumerate() {
                for (entry, vector) in row.iter_mut().zip(&*basis) {
                    *entry = value * per_root * vector[subject];
                }
                whiten(&reml.factor, row);
                for (vector, &entry) in row.iter().enumerate() {
                    terms[vector * subjects + subject] = single(entry);
                }
            }
            let unexplained = single(*common + ln_determinant(&reml.factor, basis.len()));
            for (vector, terms) in terms.chunks_exact(subjects).enumerate() {
                for ((cost, t), &mut side) in costs.iter_mut().zip(&mut *t).zip(signs.times(terms)) {
                    (*cost, *t) = ((-side).mul_add(side, if vector == 0 { unexplained } else { *cost }), side);
                }
            }
        });
    }
}

impl Shuffles {
    fn run(&mut self, reml: &Reml, level: &Batch, common: &Batch, costs: &mut [Singles], t: &mut [Singles]) {
        let Self { constant, sides, pairs, entries, tile, matrix, side } = self;
        vectorised!({
            let (rank, per_draw, per_root) = (side.len(), entries[entries.len() - 1].len() - 1, ONE / level.sqrt());
            let (total, first_side) = (weighted(constant, &reml.weights), weighted(constant, &reml.values) * per_root);
            let (total, first_side, common) = (single(total), single(first_side), single(*common));
            for (entry, &weight) in tile.iter_mut().zip(&reml.weights) {
                *entry = single(weight);
            }
            let pairs = pairs.times(tile).chunks_exact(per_draw);
            for (entry, &value) in tile.iter_mut().zip(&reml.values) {
                *entry = single(value * per_root);
            }
            let sides = sides.times(tile).chunks_exact(rank - 1);
            let (shared, zero) = ([total, first_side, common], Singles::default());
            for (((cost, t), pairs), sides) in costs.iter_mut().zip(t).zip(pairs).zip(sides) {
                // The commonest systems stay in registers.
                [*cost, *t] = match rank {
                    2 => solve(entries, shared, [pairs, sides], &mut [zero; 3], &mut [zero; 2]),
                    3 => solve(entries, shared, [pairs, sides], &mut [zero; 6], &mut [zero; 3]),
                    _ => solve(entries, shared, [pairs, sides], matrix, side),
                };
            }
        });
    }
}

/// A shuffle's cost and t, from its own products and those with the constant.
#[inline(always)]
fn solve(
    entries: &[Vec<f32>],
    [total, first_side, common]: [Singles; 3],
    [pairs, sides]: [&[Singles]; 2],
    matrix: &mut [Singles],
    side: &mut [Singles],
) -> [Singles; 2] {
    let (rank, entries) = (side.len(), &entries[..matrix.len()]);
    for (entry, weights) in matrix.iter_mut().zip(entries) {
        let mut sum = total * weights[0];
        for (&weight, pair) in weights[1..].iter().zip(pairs) {
            sum = pair.mul_add(Singles::splat(weight), sum);
        }
        *entry = sum;
    }
    for (row, entry) in side.iter_mut().enumerate() {
        *entry = if row == 0 { first_side } else { sides[row - 1] };
    }
    let (limit, unsound) = (Singles::splat(1.0 / LEAST_PIVOT) / matrix[0], Singles::splat(f32::NAN));
    factor(matrix, rank);
    whiten(matrix, side);
    let mut cost = common - dot(side, side);
    for row in 1..=rank {
        let per_pivot = matrix[triangle(row) - 1] * matrix[triangle(row) - 1];
        cost = per_pivot.if_below(limit, cost - per_pivot.map(rough_ln), unsound);
    }
    [cost, side[rank - 1]]
}

/// Within 0.0004.
#[inline(always)]
fn rough_ln(value: f32) -> f32 {
    let (exponent, mantissa) = ((value.to_bits() >> 23) as i32 - 127, value.to_bits() & 0x7f_ffff);
    let x = mantissa as i32 as f32 * (1.0 / 8_388_608.0);
    let fraction = x * x.mul_add(x.mul_add(x.mul_add(-0.055_45, 0.216_41), -0.464_07), 0.996_26);
    (exponent as f32).mul_add(std::f32::consts::LN_2, fraction)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_rough_logarithm_is_as_close_as_it_says() {
        let mut values = (-9000..9000_i16).map(|step| f32::from(step) / 500.0);
        assert!(values.all(|ln| (super::rough_ln(ln.exp()) - ln).abs() < 4e-4));
    }
}
