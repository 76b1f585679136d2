//! Significance of a prediction, by shuffling blocks of the response.

use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::permutation::p_value;
use cohortex_numerics::vectorised;
use cohortex_task::Random;
use serde::{Deserialize, Serialize};

use crate::dense::{centre, indices, normalise, pieces};
use crate::estimate::splits::blocks;

const LANES: usize = 32;
type Voxels = Lanes<f32, LANES>;

/// Shuffles that are held at once.
const BATCH: usize = 2048;
/// Correlations this close are equal but for rounding.
const TIE: f32 = 2e-6;
/// With more blocks, their table would not stay in the cache.
const MOST_TABULATED: usize = 400;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shuffles {
    pub random: Random,
    pub count: usize,
    /// In samples.
    pub block: usize,
    /// Whether each run was predicted from the others. Each pair of runs then adds to r twice, in much the same way,
    /// which doubles its variance under the null hypothesis. A shuffle of the response alone breaks that tie.
    pub is_mutual: bool,
}

impl Shuffles {
    /// One-sided, on r. Both matrices are voxel by sample, over runs of these lengths.
    pub fn p_values(&self, observed: &Matrix<f32>, predicted: &Matrix<f32>, runs: &[usize]) -> Vec<f64> {
        let blocks = blocks(runs, self.block);
        let mut exceedances = vec![0; observed.rows()];
        for draws in pieces(self.count, BATCH) {
            let shuffled = |draw: usize| {
                let mut order = indices(0..blocks.len());
                self.random.stream(draw as u64).shuffle(&mut order);
                order
            };
            let orders: Vec<_> = std::iter::once(indices(0..blocks.len())).chain(draws.map(shuffled)).collect();
            for voxels in pieces(observed.rows(), LANES) {
                let (y, predicted) = (packed(observed, &voxels), packed(predicted, &voxels));
                let correlations = correlations(&y, &predicted, &blocks, &orders);
                for (lane, count) in exceedances[voxels].iter_mut().enumerate() {
                    let own = correlations[0][lane];
                    let least = if self.is_mutual { own.min(own * FRAC_1_SQRT_2) } else { own };
                    *count += correlations[1..].iter().filter(|r| r[lane] >= least - TIE).count() as u64;
                }
            }
        }
        exceedances.into_iter().map(|count| p_value(count, self.count as u64)).collect()
    }
}

/// Centred and of length 1, so that a dot product is a correlation.
fn packed(series: &Matrix<f32>, voxels: &Range<usize>) -> Vec<Voxels> {
    let mut packed = vec![Voxels::default(); series.columns()];
    for (lane, voxel) in voxels.clone().enumerate() {
        let mut values = series.row(voxel).to_vec();
        centre(&mut values);
        normalise(&mut values);
        packed.iter_mut().zip(values).for_each(|(lanes, value)| lanes[lane] = value);
    }
    packed
}

#[inline(always)]
fn add_products(mut sum: Voxels, a: &[Voxels], b: &[Voxels]) -> Voxels {
    for (a, b) in a.iter().zip(b) {
        sum = a.mul_add(*b, sum);
    }
    sum
}

fn correlations(y: &[Voxels], predicted: &[Voxels], blocks: &[Range<usize>], orders: &[Vec<usize>]) -> Vec<Voxels> {
    let (count, length) = (blocks.len(), blocks[0].len());
    let is_tabulated = length > 1 && count <= MOST_TABULATED && blocks.iter().all(|block| block.len() == length);
    vectorised!({
        let mut table = Vec::new();
        for place in blocks.iter().filter(|_| is_tabulated) {
            for block in blocks {
                table.push(add_products(Voxels::default(), &y[block.clone()], &predicted[place.clone()]));
            }
        }
        let mut sums = Vec::with_capacity(orders.len());
        for order in orders {
            let (mut sum, mut start) = (Voxels::default(), 0);
            if is_tabulated {
                for (row, &block) in table.chunks_exact(count).zip(order) {
                    sum += row[block];
                }
            } else {
                for &block in order {
                    sum = add_products(sum, &y[blocks[block].clone()], &predicted[start..]);
                    start += blocks[block].len();
                }
            }
            sums.push(sum);
        }
        sums
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dense::correlation;
    use crate::simulate::smooth_noise;

    fn shuffles(count: usize) -> Shuffles {
        Shuffles { random: Random::new(2, "test"), count, block: 10, is_mutual: false }
    }

    #[test]
    fn both_routes_count_as_a_plain_loop_does() {
        for runs in [[40, 30], [37, 33]] {
            let mut stream = Random::new(1, "test").stream(0);
            let (y, predicted) = (smooth_noise(40, 70, 0.5, &mut stream), smooth_noise(40, 70, 0.5, &mut stream));
            for (voxel, p) in shuffles(99).p_values(&y, &predicted, &runs).into_iter().enumerate() {
                let is_as_high = |&draw: &u64| {
                    let mut blocks = blocks(&runs, 10);
                    shuffles(99).random.stream(draw).shuffle(&mut blocks);
                    let shuffled: Vec<_> = blocks.into_iter().flatten().map(|at| y[(voxel, at)]).collect();
                    correlation(&shuffled, predicted.row(voxel))
                        >= correlation(y.row(voxel), predicted.row(voxel)) - 2e-6
                };
                assert_eq!(p, p_value((0..99).filter(is_as_high).count() as u64, 99));
            }
        }
    }

    #[test]
    fn autocorrelated_noise_is_significant_at_about_the_nominal_rate() {
        let mut stream = Random::new(1, "test").stream(0);
        let (y, predicted) = (smooth_noise(3000, 300, 0.5, &mut stream), smooth_noise(3000, 300, 0.5, &mut stream));
        let rate = |shuffles: Shuffles| {
            shuffles.p_values(&y, &predicted, &[300]).into_iter().filter(|&p| p <= 0.05).count() as f64 / 3000.0
        };
        assert!((0.04..0.068).contains(&rate(shuffles(199))), "{}", rate(shuffles(199)));
        assert!(rate(Shuffles { block: 1, ..shuffles(199) }) > 0.08, "single samples ignore the autocorrelation");
    }

    #[test]
    fn a_constant_prediction_is_never_significant() {
        let y = smooth_noise(1, 50, 0.0, &mut Random::new(1, "test").stream(0));
        assert_eq!(shuffles(50).p_values(&y, &Matrix::new(1, 50, vec![0.3; 50]), &[50]), [1.0]);
    }
}
