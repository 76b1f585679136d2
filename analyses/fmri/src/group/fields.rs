//! The smoothness of the residuals, and the p-values of clusters in a Gaussian random field.

use std::f64::consts::{LN_2, PI, TAU};

use cohortex_formats::grid::Grid;
use cohortex_numerics::distributions::normal_sf;
use cohortex_task::{Io, Job, Needs, Result};
use serde::{Deserialize, Serialize};

use super::design::Design;
use super::fit::{Fitted, Row};
use super::maps::batch_size;
use crate::linear::dot;
use crate::mask::spread;

/// One batch of subjects' part in the mean inner product of neighbours' residuals, along each stored axis.
#[derive(Serialize, Deserialize)]
pub struct Neighbours {
    pub fitted: Fitted,
    pub batch: usize,
}

impl Job for Neighbours {
    const OP: &str = "fmri.group.smoothness";
    type Out = [f64; 3];

    fn needs(&self) -> Needs {
        let maps = &self.fitted.maps;
        Needs::memory(2 * maps.batches[self.batch].size + 32 * maps.frame.header.grid.voxels() as u64)
    }

    fn run(&self, io: &Io) -> Result<[f64; 3]> {
        let (maps, design): (_, Design) = (&self.fitted.maps, io.get(&self.fitted.design)?);
        let wanted: Vec<Row> = (0..design.basis.len()).map(Row::Coefficient).chain([Row::ResidualScale]).collect();
        let mut coefficients = self.fitted.read(io, &design, &wanted)?;
        let scales = coefficients.pop().expect("it was asked for");
        let stretches = neighbours(&maps.frame.header.grid, &maps.frame.voxels(io)?, &scales);
        let counts = stretches.each_ref().map(|stretches| stretches.iter().map(|stretch| stretch[2]).sum::<usize>());

        let (bytes, size) = (io.read(&maps.batches[self.batch])?, batch_size(maps.subjects));
        let (mut sums, mut residuals) = ([0.0; 3], Vec::new());
        for (own, subject) in (self.batch * size..maps.subjects).take(size).enumerate() {
            residuals.clear();
            maps.effects_in(&bytes, own).for_each(|effects| residuals.extend(effects.0));
            for (weight, coefficients) in design.basis.iter().map(|vector| vector[subject]).zip(&coefficients) {
                residuals.iter_mut().zip(coefficients).for_each(|(rest, &own)| *rest -= weight * f64::from(own));
            }
            residuals.iter_mut().zip(&scales).for_each(|(residual, &scale)| *residual *= f64::from(scale));
            for (sum, stretches) in sums.iter_mut().zip(&stretches) {
                *sum += stretches
                    .iter()
                    .map(|&[a, b, length]| dot(&residuals[a..][..length], &residuals[b..]))
                    .sum::<f64>();
            }
        }
        Ok([0, 1, 2].map(|axis| sums[axis] / counts[axis] as f64))
    }
}

/// For each axis, the neighbours that both have residuals, in stretches: the places of the first two, and a length.
fn neighbours(grid: &Grid, voxels: &[u32], scales: &[f32]) -> [Vec<[usize; 3]>; 3] {
    let with_residuals = (0..).zip(scales).map(|(place, &scale)| if scale > 0.0 { place } else { u32::MAX });
    let (places, [columns, rows, _]) = (spread(grid, voxels, with_residuals, u32::MAX), grid.shape);
    let mut all = [const { Vec::<[usize; 3]>::new() }; 3];
    for (line, own) in places.chunks_exact(columns).enumerate() {
        let next = |lines: usize| places.get((line + lines) * columns..).unwrap_or_default();
        let others = [&own[1..], if (line + 1) % rows == 0 { &[] } else { next(1) }, next(rows)];
        for (stretches, others) in all.iter_mut().zip(others) {
            for (&a, &b) in own.iter().zip(others).filter(|(a, b)| **a != u32::MAX && **b != u32::MAX) {
                match stretches.last_mut() {
                    Some([first, second, length])
                        if (*first + *length, *second + *length) == (a as usize, b as usize) =>
                    {
                        *length += 1
                    }
                    _ => stretches.push([a as usize, b as usize, 1]),
                }
            }
        }
    }
    all
}

/// In voxels, along each stored axis. NaN where neighbours are absent or not positively correlated.
pub fn fwhm(batches: &[[f64; 3]]) -> [f64; 3] {
    std::array::from_fn(|axis| {
        let correlation: f64 = batches.iter().map(|batch| batch[axis]).sum();
        if correlation > 0.0 { (-2.0 * LN_2 / correlation.ln()).sqrt() } else { f64::NAN }
    })
}

/// In millimetres, along the axes nearest to x, y and z.
pub fn fwhm_in_world(grid: &Grid, fwhm: [f64; 3]) -> [f64; 3] {
    let from_ras = grid.to_ras().affine.then(&grid.affine.inverse());
    let size = grid.voxel_size();
    std::array::from_fn(|axis| {
        (0..3).filter(|&own| from_ras.0[own][axis].abs() > 0.5).map(|own| fwhm[own] * size[own]).sum()
    })
}

pub struct RandomField {
    /// FSL's DLH.
    pub roughness: f64,
    pub voxels: f64,
    pub threshold: f64,
    pub tails: f64,
}

impl RandomField {
    pub fn roughness(fwhm: [f64; 3]) -> f64 {
        (4.0 * LN_2).powf(1.5) / fwhm.iter().product::<f64>()
    }

    /// The chance of a cluster of this many voxels anywhere (Friston et al. 1994).
    pub fn p(&self, size: usize) -> f64 {
        let Self { roughness, voxels, threshold: u, tails } = *self;
        let clusters = voxels * roughness * (u * u - 1.0) * (-0.5 * u * u).exp() / (TAU * TAU);
        let rate = (0.75 * PI.sqrt() * clusters / (voxels * normal_sf(u))).powf(2.0 / 3.0);
        -(-tails * clusters * (-rate * (size as f64).powf(2.0 / 3.0)).exp()).exp_m1()
    }
}

#[cfg(test)]
mod tests {
    use cohortex_formats::grid::Affine;

    use super::*;

    #[test]
    fn two_results_of_feat_are_reproduced() {
        let p = |roughness, voxels, threshold, size| RandomField { roughness, voxels, threshold, tails: 1.0 }.p(size);
        assert!((p(0.70114, 38352.0, 2.3, 46) - 0.011).abs() < 5e-4);
        assert!((p(0.036_456_6, 262_770.0, 3.1, 189) - 0.0233).abs() < 5e-5);
    }

    #[test]
    fn widths_follow_the_world_and_neighbours_do_not_wrap() {
        let affine = Affine([[0.0, 0.0, -4.0, 0.0], [2.0, 0.0, 0.0, 0.0], [0.0, 3.0, 0.0, 0.0]]);
        let grid = Grid { shape: [2, 3, 4], affine };
        assert_eq!(fwhm_in_world(&grid, [1.0, 10.0, 100.0]), [400.0, 2.0, 30.0]);
        let found = neighbours(&grid, &(0..24).collect::<Vec<_>>(), &[1.0; 24]);
        assert_eq!(found.map(|stretches| stretches.iter().map(|stretch| stretch[2]).sum::<usize>()), [12, 16, 18]);
    }
}
