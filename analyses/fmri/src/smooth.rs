//! Separable filters of a volume, with edges mirrored (cba|abc).

use cohortex_formats::grid::Grid;
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

/// √(8 ln 2).
pub const FWHM_PER_SIGMA: f64 = 2.354_820_045_030_949;

/// The index that stands for one beyond either end.
pub fn mirrored(index: isize, length: usize) -> usize {
    let folded = index.rem_euclid(2 * length as isize) as usize;
    if folded < length { folded } else { 2 * length - 1 - folded }
}

/// A symmetric kernel of unit sum, from its values at 0, 1 and so on.
pub fn kernel(radius: usize, value: impl Fn(f64) -> f64) -> Vec<f32> {
    let values: Vec<f64> = (0..=2 * radius).map(|tap| value(tap.abs_diff(radius) as f64)).collect();
    let sum: f64 = values.iter().sum();
    values.iter().map(|value| (value / sum) as f32).collect()
}

/// `sigma` is in voxels.
pub fn gaussian(sigma: f64) -> Vec<f32> {
    kernel((4.0 * sigma).round() as usize, |x| if x == 0.0 { 1.0 } else { (-0.5 * (x / sigma).powi(2)).exp() })
}

/// Keep one for a series, and it allocates nothing.
pub struct Filter {
    shape: [usize; 3],
    kernels: [Vec<f32>; 3],
    row: Vec<f32>,
    plane: Vec<f32>,
    planes: Vec<f32>,
}

impl Filter {
    pub fn new(shape: [usize; 3], kernels: [Vec<f32>; 3]) -> Self {
        let [x, y, z] = [0, 1, 2].map(|axis| shape[axis] + kernels[axis].len() - 1);
        let (row, plane, planes) = (vec![0.0; x], vec![0.0; shape[0] * y], vec![0.0; shape[0] * shape[1] * z]);
        Self { shape, kernels, row, plane, planes }
    }

    /// `fwhm` is in millimetres; 0 changes nothing.
    pub fn gaussian(grid: &Grid, fwhm: f64) -> Self {
        Self::new(grid.shape, grid.voxel_size().map(|size| gaussian(fwhm / FWHM_PER_SIGMA / size)))
    }

    pub fn apply(&mut self, volume: &mut [f32]) {
        let Self { shape: [columns, rows, _], kernels: [along_x, along_y, along_z], row, plane, planes } = self;
        if along_x.len() + along_y.len() + along_z.len() == 3 {
            return;
        }
        let (columns, area) = (*columns, *columns * *rows);
        let [x, y, z] = [&along_x, &along_y, &along_z].map(|kernel| kernel.len() / 2);
        vectorised!({
            for (source, target) in volume.chunks_exact(area).zip(planes[z * area..].chunks_exact_mut(area)) {
                for (source, target) in source.chunks_exact(columns).zip(plane[y * columns..].chunks_exact_mut(columns))
                {
                    row[x..][..columns].copy_from_slice(source);
                    for step in 0..x {
                        let (before, after) = if step < columns {
                            (step, columns - 1 - step)
                        } else {
                            (mirrored(-1 - step as isize, columns), mirrored((columns + step) as isize, columns))
                        };
                        (row[x - 1 - step], row[x + columns + step]) = (source[before], source[after]);
                    }
                    convolve(target, row, 1, along_x);
                }
                mirror_margins(plane, columns, y);
                convolve(target, plane, columns, along_y);
            }
            mirror_margins(planes, area, z);
            convolve(volume, planes, area, along_z);
        });
    }
}

/// Fills the `margin` lines at each end from those between them.
fn mirror_margins(lines: &mut [f32], width: usize, margin: usize) {
    let count = lines.len() / width - 2 * margin;
    for line in (0..margin).chain(margin + count..2 * margin + count) {
        let source = (margin + mirrored(line as isize - margin as isize, count)) * width;
        lines.copy_within(source..source + width, line * width);
    }
}

#[inline(always)]
fn convolve(out: &mut [f32], padded: &[f32], stride: usize, kernel: &[f32]) {
    const WIDTH: usize = 32;
    let length = out.len();
    if length < WIDTH {
        for (index, value) in out.iter_mut().enumerate() {
            *value = 0.0;
            for (tap, weight) in kernel.iter().enumerate() {
                *value = weight.mul_add(padded[index + tap * stride], *value);
            }
        }
        return;
    }
    for chunk in 0..length.div_ceil(WIDTH) {
        // The last chunk overlaps the one before.
        let (first, mut sum) = ((chunk * WIDTH).min(length - WIDTH), Lanes::<f32, WIDTH>::default());
        for (tap, &weight) in kernel.iter().enumerate() {
            let values = padded[first + tap * stride..].first_chunk().expect("the margin holds every tap");
            sum = Lanes::<f32, WIDTH>::splat(weight).mul_add(Lanes(*values), sum);
        }
        out[first..][..WIDTH].copy_from_slice(&sum.0);
    }
}

#[cfg(test)]
mod tests {
    use cohortex_formats::grid::Affine;
    use cohortex_task::Random;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::cases(24))]

        #[test]
        fn smoothing_is_the_plain_sum_over_mirrored_neighbours(shape in (1..40_usize, 1..6_usize, 1..5_usize), fwhm in 0.0..9.0) {
            let grid = Grid { shape: shape.into(), affine: Affine::diagonal([-2.0, 3.0, 4.0], [0.0; 3]) };
            let mut stream = Random::new(0, "smooth").stream(0);
            let values: Vec<f32> = (0..grid.voxels()).map(|_| stream.normal() as f32).collect();
            let (mut filter, mut smoothed) = (Filter::gaussian(&grid, fwhm), values.clone());
            filter.apply(&mut smoothed);
            let plain = (0..3).fold(values, |values, axis| {
                let kernel = &filter.kernels[axis];
                let neighbour = |voxel: usize, tap: usize| {
                    let mut at = grid.indices(voxel);
                    at[axis] = mirrored((at[axis] + tap) as isize - (kernel.len() / 2) as isize, grid.shape[axis]);
                    values[grid.voxel(at.map(|index| index as i64)).unwrap()]
                };
                let sum = |voxel| kernel.iter().enumerate().map(|(tap, weight)| weight * neighbour(voxel, tap)).sum();
                (0..grid.voxels()).map(sum).collect()
            });
            prop_assert!(smoothed.iter().zip(plain).all(|(fast, plain)| (fast - plain).abs() < 1e-5));
        }
    }
}
