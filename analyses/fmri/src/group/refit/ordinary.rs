//! Least squares. For residuals of unit length whose products with the basis are r, t = r_last·√(dof / (1 − Σr²)), so
//! all draws are one matrix product, and t is compared with its threshold without a root or a division.

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::ttest::Tail;
use cohortex_numerics::vectorised;

use crate::batch::{Batch, WIDTH, dot, weighted};
use crate::group::design::Hypothesis;
use crate::group::draws::{Draw, Extremes, Vectors, directions, set_lanes};
use crate::group::fit::NO_SPREAD;
use crate::group::maps::Tile;

type Singles = Lanes<f32, WIDTH>;

pub struct Ordinary {
    vectors: Vectors<f32, 6>,
    per_draw: usize,
    direction: Vec<f64>,
    dof: f32,
    tail: Tail,
    scaled: Vec<Singles>,
    /// Each draw's floor, as a signed square over the degrees of freedom.
    floors: Vec<f32>,
}

impl Ordinary {
    pub fn new(hypothesis: &Hypothesis, draws: &[Draw], tail: Tail) -> Self {
        let (rank, subjects) = (hypothesis.basis.len(), hypothesis.basis[0].len());
        // Shuffled residuals still sum to zero.
        let needed = &hypothesis.basis[usize::from(hypothesis.shuffles)..];
        Self {
            vectors: Vectors::<f32, 6>::new(
                draws.iter().flat_map(|draw| needed.iter().map(|vector| draw.place(vector))),
            ),
            per_draw: needed.len(),
            direction: hypothesis.basis[rank - 1].clone(),
            dof: (subjects - rank) as f32,
            tail,
            scaled: vec![Singles::default(); subjects],
            floors: vec![f32::NEG_INFINITY; draws.len()],
        }
    }

    pub fn add(&mut self, tile: &Tile, residuals: &[Batch], voxels: &[u32], extremes: &mut [Extremes]) {
        let Self { vectors, per_draw, direction, dof, tail, scaled, floors } = self;
        let ([one_way, other_way], per_draw, dof) = (directions(*tail), *per_draw, *dof);
        vectorised!({
            // As in the observed fit, a voxel that the design explains wholly has t = 0.
            let (squares, along) = (dot(residuals, residuals), weighted(direction, residuals));
            let spread = squares - along * along - dot(tile.effects, tile.effects) * NO_SPREAD;
            let scale = spread.zip(squares.sqrt(), |spread, length| if spread > 0.0 { 1.0 / length } else { 0.0 });
            for (scaled, &residual) in scaled.iter_mut().zip(residuals) {
                *scaled = (residual * scale).map(|value| value as f32);
            }
            let draws = vectors.times(scaled).chunks_exact(per_draw).zip(floors.iter_mut()).zip(extremes);
            for ((products, floor), extremes) in draws {
                let (mut rest, last) = (Singles::splat(1.0), products[per_draw - 1]);
                for &product in products {
                    rest = (-product).mul_add(product, rest);
                }
                let rest = rest.max(Singles::splat(f32::EPSILON));
                let passing = ((last * one_way).max(last * other_way) * last.abs()).exceeds(rest * *floor) & tile.valid;
                if passing != 0 {
                    let t = last * (Singles::splat(dof) / rest).sqrt();
                    for lane in set_lanes(passing) {
                        extremes.add(voxels[lane], t[lane % WIDTH]);
                    }
                    // A little low, so that rounding here cannot decide.
                    let least = extremes.floor() - 1e-5 * extremes.floor().abs();
                    *floor = least * least.abs() / dof;
                }
            }
        });
    }
}
