//! Volumes as functions of position, and the maps between their spaces.

mod rigid;
mod spline;

use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::Image;

use crate::mask::{BRAIN_SHARE, bright_level};
use crate::smooth::{FWHM_PER_SIGMA, Filter, gaussian};
pub use rigid::{Rigid, about};
pub use spline::{Points, Spline, map_points};

pub fn distance(a: [f64; 3], b: [f64; 3]) -> f64 {
    (0..3).map(|axis| (a[axis] - b[axis]).powi(2)).sum::<f64>().sqrt()
}

pub fn grid_centre(grid: &Grid) -> [f64; 3] {
    grid.affine.apply(grid.shape.map(|length| (length - 1) as f64 / 2.0))
}

/// From the indices of `target` to those of `source`, where `map` takes points of the one to points of the other.
pub fn between(target: &Grid, map: &Affine, source: &Grid) -> Affine {
    target.affine.then(map).then(&source.affine.inverse())
}

/// The same field of view from the same first voxel, in voxels of another size.
pub fn with_resolution(grid: &Grid, size: f64) -> Grid {
    let steps = grid.voxel_size().map(|own| size / own);
    let shape = [0, 1, 2].map(|axis| ((grid.shape[axis] - 1) as f64 / steps[axis] + 1e-4) as usize + 1);
    Grid { shape, affine: Affine::diagonal(steps, [0.0; 3]).then(&grid.affine) }
}

/// For each voxel of `target`, whether `map` takes it to within a voxel of those of `source`.
pub fn coverage(target: &Grid, map: &Affine, source: &Grid) -> Vec<bool> {
    let (map, [columns, rows, planes]) = (between(target, map, source), target.shape);
    let is_covered =
        |at: [f64; 3]| (0..3).all(|axis| at[axis] > -0.999 && at[axis] < source.shape[axis] as f64 - 0.001);
    let line = |line: usize| (0..columns).map(move |x| [x, line % rows, line / rows].map(|index| index as f64));
    (0..rows * planes).flat_map(line).map(|at| is_covered(map.apply(at))).collect()
}

/// The smoothing that, with a [`Spline`]'s own, makes `fwhm` millimetres; none where the spline's is enough.
pub fn blur_before_spline(grid: &Grid, fwhm: f64) -> Filter {
    let kernel = |size: f64| gaussian(((fwhm / FWHM_PER_SIGMA / size).powi(2) - 1.0 / 3.0).max(0.0).sqrt());
    Filter::new(grid.shape, grid.voxel_size().map(kernel))
}

#[derive(Clone)]
pub struct Volume {
    pub grid: Grid,
    pub values: Vec<f32>,
}

impl From<Image> for Volume {
    fn from(mut image: Image) -> Self {
        image.values.iter_mut().filter(|value| !value.is_finite()).for_each(|value| *value = 0.0);
        Self { grid: image.header.grid, values: image.values }
    }
}

impl Volume {
    pub fn foreground(&self) -> Vec<u32> {
        let least = BRAIN_SHARE * bright_level(&self.values).max(0.0);
        (0..).zip(&self.values).filter_map(|(voxel, &value)| (value > least).then_some(voxel)).collect()
    }

    /// Of the foreground.
    pub fn centre_of_mass(&self) -> [f64; 3] {
        let (mut sums, mut mass) = ([0.0; 3], 0.0);
        for voxel in self.foreground().into_iter().map(|voxel| voxel as usize) {
            let (weight, at) = (f64::from(self.values[voxel]), self.grid.indices(voxel));
            (sums, mass) = ([0, 1, 2].map(|axis| sums[axis] + weight * at[axis] as f64), mass + weight);
        }
        self.grid.affine.apply(sums.map(|sum| sum / mass))
    }

    /// The lowest and highest indices of the foreground, with `margin` millimetres around it, on the grid or off it.
    pub fn extent(&self, margin: f64) -> [[i64; 3]; 2] {
        let (mut low, mut high) = (self.grid.shape, [0; 3]);
        for at in self.foreground().into_iter().map(|voxel| self.grid.indices(voxel as usize)) {
            (low, high) = ([0, 1, 2].map(|i| low[i].min(at[i])), [0, 1, 2].map(|i| high[i].max(at[i])));
        }
        let margin = self.grid.voxel_size().map(|size| (margin / size).ceil() as i64);
        [[0, 1, 2].map(|i| low[i] as i64 - margin[i]), [0, 1, 2].map(|i| high[i] as i64 + margin[i])]
    }

    /// Cut to its [`extent`](Self::extent), with zeros beyond the grid.
    pub fn cropped(&self, margin: f64) -> Self {
        let [low, high] = self.extent(margin);
        let affine = Affine::diagonal([1.0; 3], low.map(|index| index as f64)).then(&self.grid.affine);
        let lines = (low[2]..=high[2]).flat_map(|z| (low[1]..=high[1]).map(move |y| (y, z)));
        let voxels = lines.flat_map(|(y, z)| (low[0]..=high[0]).map(move |x| self.grid.voxel([x, y, z])));
        let values = voxels.map(|voxel| voxel.map_or(0.0, |voxel| self.values[voxel])).collect();
        Self { grid: Grid { shape: [0, 1, 2].map(|axis| (high[axis] - low[axis] + 1) as usize), affine }, values }
    }

    /// Smoothed by `fwhm` millimetres, or by about 1.4 voxels if that is more.
    pub fn blurred(&self, fwhm: f64) -> Spline {
        let (mut values, mut spline) = (self.values.clone(), Spline::new(self.grid));
        blur_before_spline(&self.grid, fwhm).apply(&mut values);
        spline.set_coefficients(&values);
        spline
    }

    pub fn interpolated(&self) -> Spline {
        let (mut values, mut spline) = (self.values.clone(), Spline::new(self.grid));
        Spline::prefilter(&self.grid).apply(&mut values);
        spline.set_coefficients(&values);
        spline
    }

    /// On `target`, whose points `map` takes to this volume's; 0 beyond its edge.
    pub fn resampled(&self, target: &Grid, map: &Affine) -> Self {
        let mut values = Vec::new();
        self.interpolated().resample(target, map, &mut values);
        values.iter_mut().zip(coverage(target, map, &self.grid)).filter(|pair| !pair.1).for_each(|pair| *pair.0 = 0.0);
        Self { grid: *target, values }
    }
}

/// Puts volumes of one grid on another.
pub struct Mover {
    prefilter: Filter,
    spline: Spline,
    target: Grid,
}

impl Mover {
    pub fn new(source: Grid, target: Grid) -> Self {
        Self { prefilter: Spline::prefilter(&source), spline: Spline::new(source), target }
    }

    /// `map` takes the target's points to the source's.
    pub fn apply(&mut self, volume: &mut Vec<f32>, map: &Affine) {
        if let Some(reordering) = self.spline.grid().reordering_to(&self.target).filter(|_| *map == Affine::IDENTITY) {
            *volume = reordering.apply(volume);
            return;
        }
        self.prefilter.apply(volume);
        self.spline.set_coefficients(volume);
        self.spline.resample(&self.target, map, volume);
    }
}
