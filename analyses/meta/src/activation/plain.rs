//! The definitions, written without regard to speed, and small inputs to compare the fast routes on.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::Header;
use cohortex_task::Random;

use super::{Kernel, fwhm_for};
use crate::foci::Experiment;
use crate::mask::Mask;

/// With holes, and without the grid's first plane.
pub fn mask(shape: [usize; 3], size: [f64; 3]) -> Mask {
    let grid = Grid { shape, affine: Affine::diagonal(size, [0.0; 3]) };
    let inside = |&voxel: &u32| grid.indices(voxel as usize)[1] > 0 && voxel % 11 != 3;
    Mask::new(Header::new(grid), (0..grid.voxels() as u32).filter(inside).collect())
}

/// With foci anywhere in the mask.
pub fn experiments(mask: &Mask, count: u32, seed: u64) -> Vec<Experiment> {
    let mut stream = Random::new(seed, "experiments").stream(0);
    let experiment = |number| {
        let (subjects, foci) = ([4.0, 10.0, 14.0, 60.0][stream.below(4)], 1 + stream.below(6));
        let voxels = (0..foci).map(|_| mask.voxels[stream.below(mask.voxels.len())]);
        let foci = voxels.map(|voxel| mask.grid().indices(voxel as usize).map(|index| index as i32)).collect();
        Experiment { number, name: format!("e{number}"), fwhm: fwhm_for(subjects), foci }
    };
    (1..=count).map(experiment).collect()
}

/// Experiments by voxels.
pub fn maps(mask: &Mask, experiments: &[Experiment]) -> Vec<Vec<f64>> {
    let map = |experiment: &Experiment| {
        let kernel = Kernel::new(experiment.fwhm, mask.grid());
        let at = |&voxel: &u32| {
            let indices = mask.grid().indices(voxel as usize);
            let value =
                |focus: &[i32; 3]| (0..3).map(|axis| kernel.at(axis, indices[axis] as i32 - focus[axis])).product();
            experiment.foci.iter().map(value).fold(0.0, f64::max)
        };
        mask.voxels.iter().map(at).collect()
    };
    experiments.iter().map(map).collect()
}

pub fn ale(maps: &[Vec<f64>]) -> Vec<f64> {
    (0..maps[0].len()).map(|voxel| 1.0 - maps.iter().map(|map| 1.0 - map[voxel]).product::<f64>()).collect()
}
