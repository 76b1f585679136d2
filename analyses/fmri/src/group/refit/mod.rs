//! The t maps of many draws at once, by Freedman and Lane's method: the nuisance model's residuals are rearranged.

mod ordinary;
mod products;
mod screen;
mod weighted;

use cohortex_numerics::ttest::Tail;
use cohortex_numerics::vectorised;

use super::Method;
use super::design::Hypothesis;
use super::draws::{Draw, Extremes};
use super::maps::Tile;
use crate::batch::{Batch, WIDTH, ZERO, weighted};
use ordinary::Ordinary;
use weighted::Weighted;

pub struct Refit<'a> {
    hypothesis: &'a Hypothesis,
    residuals: Vec<Batch>,
    kernel: Kernel<'a>,
    /// For each draw.
    pub extremes: Vec<Extremes>,
}

enum Kernel<'a> {
    Ordinary(Ordinary),
    Weighted(Box<Weighted<'a>>),
}

impl<'a> Refit<'a> {
    /// Keeps the voxels whose t is beyond `threshold` in the direction of `tail`.
    pub fn new(hypothesis: &'a Hypothesis, method: Method, draws: &'a [Draw], tail: Tail, threshold: f32) -> Self {
        let kernel = match method {
            Method::Ols => Kernel::Ordinary(Ordinary::new(hypothesis, draws, tail)),
            _ => Kernel::Weighted(Box::new(Weighted::new(hypothesis, draws, tail, method == Method::Mixed))),
        };
        let (residuals, extremes) = (vec![ZERO; hypothesis.basis[0].len()], Extremes::new(tail, threshold));
        Self { hypothesis, residuals, kernel, extremes: vec![extremes; draws.len()] }
    }

    /// Tiles must come in order. `voxels` are those of the whole frame.
    pub fn add(&mut self, tile: &Tile, voxels: &[u32]) {
        let (basis, residuals) = (&self.hypothesis.basis, &mut self.residuals[..]);
        residuals.copy_from_slice(tile.effects);
        vectorised!(for vector in &basis[..basis.len() - 1] {
            let part = weighted(vector, residuals);
            for (residual, &value) in residuals.iter_mut().zip(vector) {
                *residual -= part * value;
            }
        });
        let voxels = &voxels[tile.index * WIDTH..];
        match &mut self.kernel {
            Kernel::Ordinary(kernel) => kernel.add(tile, &self.residuals, voxels, &mut self.extremes),
            Kernel::Weighted(kernel) => kernel.add(tile, &self.residuals, voxels, &mut self.extremes),
        }
    }
}
