//! All that a fit needs of a run, summed as the volumes arrive, so that the series is never held.

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::linalg::{Matrix, View, add_product};
use cohortex_numerics::vectorised;

use super::model::Model;
use crate::batch::{Batch, WIDTH};

/// Voxels and volumes that are multiplied at once.
const TILE: usize = 8 * WIDTH;
const BLOCK: usize = 48;

/// Of each voxel less its first value: the products with the model's probes, the sums of y_t·y_(t−l) from l = 0,
/// the first `order` values, and the last `order` backwards.
pub struct Sums<'a> {
    model: &'a Model,
    voxels: usize,
    first: Vec<f32>,
    /// The `order` volumes before the block, then the block.
    recent: Vec<f32>,
    waiting: usize,
    done: usize,
    tiles: Vec<Matrix>,
}

impl<'a> Sums<'a> {
    pub fn new(model: &'a Model, voxels: usize) -> Self {
        let padded = voxels.next_multiple_of(TILE);
        let tiles = vec![Matrix::zeros(model.probes.rows() + 3 * model.order + 1, TILE); padded / TILE];
        let recent = vec![0.0; (model.order + BLOCK) * padded];
        Self { model, voxels, first: vec![0.0; padded], recent, waiting: 0, done: 0, tiles }
    }

    pub fn add(&mut self, volume: &[f32], voxels: &[u32]) {
        let (order, stride) = (self.model.order, self.first.len());
        let row = &mut self.recent[(order + self.waiting) * stride..][..stride];
        row.iter_mut().zip(voxels).for_each(|(value, &voxel)| *value = volume[voxel as usize]);
        if self.done + self.waiting == 0 {
            self.first.copy_from_slice(row);
            self.recent.chunks_exact_mut(stride).take(order).for_each(|before| before.copy_from_slice(&self.first));
        }
        self.waiting += 1;
        if self.waiting == BLOCK || self.done + self.waiting == self.model.volumes() {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let (order, stride, probes) = (self.model.order, self.first.len(), &self.model.probes);
        let (count, is_first) = (self.waiting, self.done == 0);
        let weights = probes.view().block(0..probes.rows(), self.done..self.done + count).to_matrix();
        let mut block = vec![[0.0; TILE]; order + count];
        for (index, tile) in self.tiles.iter_mut().enumerate() {
            let (recent, first) = (&self.recent[index * TILE..], &self.first[index * TILE..][..TILE]);
            let (block_rows, rest) = (&mut block[..], &mut tile.values_mut().as_chunks_mut().0[probes.rows()..]);
            vectorised!({
                for (time, row) in block_rows.iter_mut().enumerate() {
                    for ((change, &value), &first) in row.iter_mut().zip(&recent[time * stride..]).zip(first) {
                        *change = f64::from(value) - f64::from(first);
                    }
                }
                add_lags_and_ends(block_rows, rest, order, is_first);
            });
            let products = tile.view_mut().block(0..probes.rows(), 0..TILE);
            add_product(products, 1.0, &weights, View::new(block[order..].as_flattened(), count, TILE));
        }
        self.recent.copy_within(count * stride..(order + count) * stride, 0);
        (self.done, self.waiting) = (self.done + count, 0);
    }

    pub fn batches(&self) -> usize {
        self.voxels.div_ceil(WIDTH)
    }

    /// Puts the sums of one batch of voxels in `sums`, and gives their first values.
    #[inline(always)]
    pub fn load(&self, batch: usize, sums: &mut Vec<Batch>) -> Batch {
        let (tile, column) = (&self.tiles[batch * WIDTH / TILE], batch * WIDTH % TILE);
        sums.clear();
        for row in 0..tile.rows() {
            sums.push(Lanes(*tile.row(row)[column..].first_chunk().expect("a tile holds whole batches")));
        }
        Batch::from_fn(|lane| self.first[batch * WIDTH + lane].into())
    }
}

#[inline(always)]
fn add_lags_and_ends(block: &[[f64; TILE]], sums: &mut [[f64; TILE]], order: usize, is_first: bool) {
    let (lags, ends) = sums.split_at_mut(order + 1);
    for (lag, sums) in lags.iter_mut().enumerate() {
        for (now, before) in block[order..].iter().zip(&block[order - lag..]) {
            for voxel in 0..TILE {
                sums[voxel] = now[voxel].mul_add(before[voxel], sums[voxel]);
            }
        }
    }
    for step in 0..order {
        if is_first {
            ends[step] = block[order + step];
        }
        ends[order + step] = block[block.len() - 1 - step];
    }
}
