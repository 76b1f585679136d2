//! Cubic B-splines over a volume. Beyond the edge, its values are repeated.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

use crate::batch::{Singles, WIDTH};
use crate::smooth::{Filter, kernel, mirrored};

/// The three coordinates of a batch of points.
pub type Points = [Singles; 3];

/// The prefilter's weights fall by this factor from one voxel to the next: √3 − 2.
const POLE: f64 = -0.267_949_192_431_122_7;
const PREFILTER_RADIUS: usize = 9;

#[inline(always)]
pub fn map_points(map: &Affine, [x, y, z]: &Points) -> Points {
    let mut mapped = [Singles::default(); 3];
    for (mapped, row) in mapped.iter_mut().zip(&map.0) {
        let along_z = z.mul_add(Singles::splat(row[2] as f32), Singles::splat(row[3] as f32));
        *mapped = x.mul_add(Singles::splat(row[0] as f32), y.mul_add(Singles::splat(row[1] as f32), along_z));
    }
    mapped
}

pub struct Spline {
    grid: Grid,
    /// With a mirrored margin of one before and two after.
    coefficients: Vec<f32>,
}

impl Spline {
    pub fn new(grid: Grid) -> Self {
        Self { grid, coefficients: vec![0.0; grid.shape.iter().map(|length| length + 3).product()] }
    }

    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// Turns values into the coefficients of the spline through them. Without it, a spline smooths.
    pub fn prefilter(grid: &Grid) -> Filter {
        Filter::new(grid.shape, [0; 3].map(|_| kernel(PREFILTER_RADIUS, |step| POLE.powi(step as i32))))
    }

    /// The weight of a sample at this distance in the spline through a line of samples.
    pub fn cardinal(distance: f64) -> f64 {
        let basis = |x: f64| ((2.0 - x).max(0.0).powi(3) - 4.0 * (1.0 - x).max(0.0).powi(3)) / 6.0;
        let near = distance.floor() as i32 - 1..distance.floor() as i32 + 3;
        near.map(|step| 3_f64.sqrt() * POLE.powi(step.abs()) * basis((distance - f64::from(step)).abs())).sum()
    }

    pub fn set_coefficients(&mut self, values: &[f32]) {
        let [columns, rows, planes] = self.grid.shape;
        let (source_rows, second_last) =
            ((-1..rows as isize + 2).map(|y| mirrored(y, rows)).collect::<Vec<_>>(), columns.max(2) - 2);
        for (z, plane) in self.coefficients.chunks_exact_mut((columns + 3) * (rows + 3)).enumerate() {
            let source = &values[mirrored(z as isize - 1, planes) * rows * columns..];
            for (line, row) in plane.chunks_exact_mut(columns + 3).zip(&source_rows) {
                let source = &source[row * columns..][..columns];
                line[1..=columns].copy_from_slice(source);
                (line[0], line[columns + 1], line[columns + 2]) = (source[0], source[columns - 1], source[second_last]);
            }
        }
    }

    /// The values at these indices.
    #[inline(always)]
    pub fn at(&self, points: &Points) -> Singles {
        self.evaluate::<false>(points)[0]
    }

    /// The values, and their slopes along each stored axis.
    #[inline(always)]
    pub fn with_slopes(&self, points: &Points) -> [Singles; 4] {
        self.evaluate::<true>(points)
    }

    #[inline(always)]
    fn evaluate<const SLOPES: bool>(&self, points: &Points) -> [Singles; 4] {
        // Adding this leaves the nearest integer in the low bits.
        const ROUND: f32 = 8_388_608.0;
        let shape = self.grid.shape;
        let strides = [1, shape[0] + 3, (shape[0] + 3) * (shape[1] + 3)];
        let (zero, one) = (Singles::default(), Singles::splat(1.0));
        let (mut weights, mut slopes, mut first) = ([[zero; 4]; 3], [[zero; 4]; 3], Lanes::<u32, WIDTH>::default());
        for axis in 0..3 {
            let clamped = points[axis].max(zero).min(Singles::splat((shape[axis] - 1) as f32));
            let whole = clamped.map(f32::floor);
            first += (whole + ROUND)
                .map(|index| index.to_bits().wrapping_sub(ROUND.to_bits()).wrapping_mul(strides[axis] as u32));
            let (near, far) = (clamped - whole, one - (clamped - whole));
            let (near2, far2) = (near * near, far * far);
            let inner = [(near * 0.5 - 1.0) * near2 + 2.0 / 3.0, (far * 0.5 - 1.0) * far2 + 2.0 / 3.0];
            weights[axis] = [far2 * far * (1.0 / 6.0), inner[0], inner[1], near2 * near * (1.0 / 6.0)];
            if SLOPES {
                let inside = zero.if_below((points[axis] - clamped).abs(), zero, one);
                let own = [far2 * -0.5, (near * 1.5 - 2.0) * near, (far * -1.5 + 2.0) * far, near2 * 0.5];
                slopes[axis] = [own[0] * inside, own[1] * inside, own[2] * inside, own[3] * inside];
            }
        }

        // For each point, four neighbouring columns summed over rows and planes: for the value and two slopes.
        let mut columns = [[[0.0_f32; 4]; WIDTH]; 3];
        let reach = 3 * (strides[1] + strides[2]) + 4;
        for lane in 0..WIDTH {
            let cube = &self.coefficients[first[lane] as usize..][..reach];
            let mut sums = [[0.0; 4]; 3];
            for z in 0..4 {
                let (mut plane, mut sloped) = ([0.0; 4], [0.0; 4]);
                for y in 0..4 {
                    // SAFETY: with y and z at most 3, the four values end at most `reach` into `cube`.
                    let row = unsafe { cube.as_ptr().add(z * strides[2] + y * strides[1]).cast::<[f32; 4]>().read() };
                    add_scaled(&mut plane, weights[1][y][lane], row);
                    add_scaled(&mut sloped, slopes[1][y][lane], row);
                }
                add_scaled(&mut sums[0], weights[2][z][lane], plane);
                add_scaled(&mut sums[1], weights[2][z][lane], sloped);
                add_scaled(&mut sums[2], slopes[2][z][lane], plane);
            }
            columns[0][lane] = sums[0];
            if SLOPES {
                (columns[1][lane], columns[2][lane]) = (sums[1], sums[2]);
            }
        }
        // Stored sums keep the compiler to vectors of four columns; otherwise it gathers each value across points.
        let columns = std::hint::black_box(&columns);
        let value = across(&columns[0], &weights[0]);
        if !SLOPES {
            return [value; 4];
        }
        [value, across(&columns[0], &slopes[0]), across(&columns[1], &weights[0]), across(&columns[2], &weights[0])]
    }

    /// Replaces `values` with those at the voxels of `target`, whose points `map` takes to this spline's.
    pub fn resample(&self, target: &Grid, map: &Affine, values: &mut Vec<f32>) {
        let (map, [columns, rows, _]) = (super::between(target, map, &self.grid), target.shape);
        values.resize(target.voxels(), 0.0);
        let (values, counting) = (&mut values[..], Singles::from_fn(|lane| lane as f32));
        vectorised!(for (line, values) in values.chunks_exact_mut(columns).enumerate() {
            let (y, z) = (Singles::splat((line % rows) as f32), Singles::splat((line / rows) as f32));
            for (batch, values) in values.chunks_mut(WIDTH).enumerate() {
                let found = self.at(&map_points(&map, &[counting + (batch * WIDTH) as f32, y, z]));
                match values.first_chunk_mut() {
                    Some(whole) => *whole = found.0,
                    None => values.copy_from_slice(&found.0[..values.len()]),
                }
            }
        });
    }
}

#[inline(always)]
fn add_scaled(sums: &mut [f32; 4], weight: f32, values: [f32; 4]) {
    for column in 0..4 {
        sums[column] = weight.mul_add(values[column], sums[column]);
    }
}

#[inline(always)]
fn across(columns: &[[f32; 4]; WIDTH], weights: &[Singles; 4]) -> Singles {
    let mut sum = Singles::default();
    for (column, weight) in weights.iter().enumerate() {
        sum = Singles::from_fn(|lane| columns[lane][column]).mul_add(*weight, sum);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::space::Volume;

    #[test]
    fn a_smooth_function_and_its_slopes_are_reproduced_between_voxels() {
        let grid = Grid { shape: [20, 21, 22], affine: Affine::IDENTITY };
        let wave = |[x, y, z]: [f64; 3]| 0.5 * x - 0.3 * y + 0.4 * z;
        let values = (0..grid.voxels()).map(|voxel| wave(grid.position(voxel)).sin() as f32).collect();
        let volume = Volume { grid, values };
        let points = [0.21, 0.13, -0.17].map(|step| Singles::from_fn(|lane| 9.0 + step * lane as f32));
        let found = volume.interpolated().with_slopes(&points);
        for lane in 0..WIDTH {
            let (sin, cos) = wave(points.map(|axis| axis[lane].into())).sin_cos();
            let expected = [sin, 0.5 * cos, -0.3 * cos, 0.4 * cos];
            assert!((0..4).all(|part| (f64::from(found[part][lane]) - expected[part]).abs() < 2e-3));
        }
        let same = volume.resampled(&grid, &Affine::IDENTITY).values;
        assert!(same.iter().zip(&volume.values).all(|(same, given)| (same - given).abs() < 1e-4));
        assert!((Spline::cardinal(0.0) - 1.0).abs() < 1e-12 && Spline::cardinal(2.0).abs() < 1e-12);
    }
}
