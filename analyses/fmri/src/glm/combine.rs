//! A contrast's estimates over runs, weighted by their precision.

use cohortex_numerics::vectorised;

use crate::batch::{Batch, ONE, WIDTH, ZERO, dot, factor, triangle, unwhiten, whiten};

pub struct Pool {
    rows: usize,
    /// For each batch of voxels: the sum of precisions W, then the sum of W·effect.
    sums: Vec<Batch>,
}

impl Pool {
    pub fn new(rows: usize, voxels: usize) -> Self {
        Self { rows, sums: vec![ZERO; voxels.div_ceil(WIDTH) * (triangle(rows) + rows)] }
    }

    /// Both arguments are used up.
    #[inline(always)]
    pub fn add(&mut self, batch: usize, effects: &mut [Batch], covariance: &mut [Batch]) {
        let size = triangle(self.rows) + self.rows;
        let (precision, weighted) = self.sums[batch * size..][..size].split_at_mut(triangle(self.rows));
        factor(covariance, self.rows);
        add_solution(covariance, effects, weighted);
        for row in 0..self.rows {
            effects.fill(ZERO);
            effects[row] = ONE;
            add_solution(covariance, effects, &mut precision[triangle(row)..][..=row]);
        }
    }

    /// Each voxel's effect and variance, for a contrast of one row.
    pub fn estimates(&self) -> impl Iterator<Item = [f64; 2]> {
        let batches = self.sums.as_chunks().0.iter();
        batches.flat_map(|[precision, sum]| (0..WIDTH).map(|lane| [sum[lane] / precision[lane], 1.0 / precision[lane]]))
    }

    /// Each voxel's F.
    pub fn f(mut self) -> Vec<f64> {
        let mut f = Vec::new();
        let (rows, values) = (self.rows, &mut f);
        vectorised!(for sums in self.sums.chunks_exact_mut(triangle(rows) + rows) {
            let (precision, weighted) = sums.split_at_mut(triangle(rows));
            factor(precision, rows);
            whiten(precision, weighted);
            values.extend((dot(weighted, weighted) / rows as f64).0);
        });
        f
    }
}

#[inline(always)]
fn add_solution(factor: &[Batch], side: &mut [Batch], sums: &mut [Batch]) {
    whiten(factor, side);
    unwhiten(factor, side);
    for (sum, &value) in sums.iter_mut().zip(&*side) {
        *sum += value;
    }
}
