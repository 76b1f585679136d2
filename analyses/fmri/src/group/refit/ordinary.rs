//! Least squares. For residuals of unit length whose products with the basis are r, t = r_last·√(dof / (1 − Σr²)), so
//! all draws are one matrix product, and t is compared with its threshold without a root or a division.

use cohortex_numerics::ttest::Tail;
use cohortex_numerics::vectorised;

use super::products::Products;
use crate::batch::{Batch, ONE, Singles, WIDTH, ZERO, dot, single, weighted};
use crate::group::design::Hypothesis;
use crate::group::draws::{Draw, Extremes, directions, set_lanes};
use crate::group::fit::NO_SPREAD;
use crate::group::hints::signs;
use crate::group::maps::Tile;

pub struct Ordinary {
    products: Products,
    per_draw: usize,
    direction: Vec<f64>,
    dof: f32,
    tail: Tail,
    scaled: Vec<Singles>,
    /// Each draw's floor: as r if that is its only product, else as a signed square over the degrees of freedom.
    floors: Vec<f32>,
    /// Room for every draw, with its lanes that pass the floor.
    passing: Vec<(u32, u16)>,
}

impl Ordinary {
    pub fn new(hypothesis: &Hypothesis, draws: &[Draw], tail: Tail) -> Self {
        let (rank, subjects) = (hypothesis.basis.len(), hypothesis.basis[0].len());
        // Shuffled residuals still sum to zero.
        let needed = &hypothesis.basis[usize::from(hypothesis.shuffles)..];
        Self {
            products: Products::new(needed, draws, hypothesis.shuffles),
            per_draw: needed.len(),
            direction: hypothesis.basis[rank - 1].clone(),
            dof: (subjects - rank) as f32,
            tail,
            scaled: vec![Singles::default(); subjects],
            floors: vec![f32::NEG_INFINITY; draws.len()],
            passing: vec![(0, 0); draws.len()],
        }
    }

    pub fn add(&mut self, tile: &Tile, residuals: &[Batch], voxels: &[u32], extremes: &mut [Extremes]) {
        let Self { products, per_draw, direction, dof, tail, scaled, floors, passing } = self;
        let ([one_way, other_way], per_draw, dof, valid) = (directions(*tail), *per_draw, *dof, tile.valid);
        let (floors, passing) = (&mut floors[..], &mut passing[..]);
        vectorised!({
            // As in the observed fit, a voxel that the design explains wholly has t = 0.
            let (squares, along) = (dot(residuals, residuals), weighted(direction, residuals));
            let rounding = dot(tile.effects, tile.effects) * NO_SPREAD;
            let scale = rounding.if_below(squares - along * along, ONE / squares.sqrt(), ZERO);
            for (scaled, &residual) in scaled.iter_mut().zip(residuals) {
                *scaled = single(residual * scale);
            }
            let products = &*products.times(scaled);

            // Few draws pass, and which is unpredictable, so they are listed without a branch.
            let mut count = 0;
            let mut list = |draw: u32, room: Singles| {
                let lanes = signs(room) & valid;
                passing[count] = (draw, lanes);
                count += usize::from(lanes != 0);
            };
            if per_draw == 1 {
                for ((draw, &r), &floor) in (0..).zip(products).zip(&*floors) {
                    list(draw, Singles::splat(floor) - (r * one_way).max(r * other_way));
                }
            } else {
                for ((draw, products), &floor) in (0..).zip(products.chunks_exact(per_draw)).zip(&*floors) {
                    let (last, rest) = last_and_rest(products);
                    list(draw, rest * floor - (last * one_way).max(last * other_way) * last.abs());
                }
            }
            for &(draw, lanes) in &passing[..count] {
                let (last, rest) = last_and_rest(&products[draw as usize * per_draw..][..per_draw]);
                let (t, extremes) = (last * (Singles::splat(dof) / rest).sqrt(), &mut extremes[draw as usize]);
                let before = extremes.floor();
                for lane in set_lanes(lanes) {
                    extremes.add(voxels[lane], t[lane % WIDTH]);
                }
                if extremes.floor() != before {
                    // A little low, so that rounding here cannot decide.
                    let least = extremes.floor() - 1e-5 * extremes.floor().abs();
                    floors[draw as usize] = match per_draw {
                        1 => least / (dof + least * least).sqrt() - f32::EPSILON,
                        _ => least * least.abs() / dof,
                    };
                }
            }
        });
    }
}

/// The last of a draw's products, and what they all leave of the residuals' unit length.
#[inline(always)]
fn last_and_rest(products: &[Singles]) -> (Singles, Singles) {
    let (&last, earlier) = products.split_last().expect("there is a contrast");
    let mut rest = (-last).mul_add(last, Singles::splat(1.0));
    for &product in earlier {
        rest = (-product).mul_add(product, rest);
    }
    (last, rest.max(Singles::splat(f32::EPSILON)))
}
