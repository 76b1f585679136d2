//! The uncertainty about where a focus lies.

use std::f64::consts::{LN_2, PI};

use cohortex_formats::grid::Grid;
use cohortex_task::{Result, ensure};

/// In voxels; a usual kernel at 0.25 mm has half of it.
const LARGEST_RADIUS: usize = 160;

fn fwhm_per_sigma() -> f64 {
    (8.0 * LN_2).sqrt()
}

/// From the mean displacements between templates and between people (Eickhoff et al. 2009), in millimetres.
pub fn fwhm_for(subjects: f64) -> f64 {
    (PI / 8.0 * (5.7f64.powi(2) + 11.6f64.powi(2) / subjects)).sqrt() * fwhm_per_sigma()
}

/// A Gaussian cut at four standard deviations: the product of its three profiles, each of which sums to 1.
pub struct Kernel {
    /// In voxels.
    pub sigma: [f64; 3],
    /// By distance from the focus.
    pub profiles: [Vec<f64>; 3],
}

impl Kernel {
    pub fn new(fwhm: f64, grid: &Grid) -> Self {
        let sigma = Self::sigma(fwhm, grid);
        let profile = |sigma: f64| {
            let heights: Vec<_> = (0..=radius(sigma)).map(|d| (-0.5 * (d as f64 / sigma).powi(2)).exp()).collect();
            let sum = 2.0 * heights.iter().sum::<f64>() - 1.0;
            heights.into_iter().map(|height| height / sum).collect()
        };
        Self { sigma, profiles: sigma.map(profile) }
    }

    fn sigma(fwhm: f64, grid: &Grid) -> [f64; 3] {
        grid.voxel_size().map(|size| fwhm / fwhm_per_sigma() / size)
    }

    pub fn check_size(fwhm: f64, grid: &Grid) -> Result<()> {
        ensure!(
            Self::sigma(fwhm, grid).into_iter().all(|sigma| radius(sigma) <= LARGEST_RADIUS),
            "a kernel of {fwhm:.1} mm reaches past the limit of {LARGEST_RADIUS} voxels on the mask's grid ({grid}); use \
             a coarser mask"
        );
        Ok(())
    }

    pub fn radius(&self, axis: usize) -> i32 {
        self.profiles[axis].len() as i32 - 1
    }

    pub fn at(&self, axis: usize, offset: i32) -> f64 {
        self.profiles[axis].get(offset.unsigned_abs() as usize).copied().unwrap_or(0.0)
    }

    pub fn peak(&self) -> f64 {
        self.profiles.iter().map(|profile| profile[0]).product()
    }
}

fn radius(sigma: f64) -> usize {
    (4.0 * sigma + 0.5) as usize
}
