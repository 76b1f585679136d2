//! Rigid alignment of volumes of one contrast: least squares with a free gain, by inverse-compositional Gauss-Newton.
//!
//! The Jacobian comes from the reference, so its pseudo-inverse is made once, and a round is one interpolation.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_numerics::descriptive::sum_of_squares;
use cohortex_numerics::linalg::{Cholesky, Matrix, gram, product};
use cohortex_numerics::vectorised;
use cohortex_task::{Context, Result, ensure};

use crate::batch::{Singles, WIDTH};
use crate::mask::bright_level;
use crate::space::{Points, Rigid, Spline, Volume, between, coverage, grid_centre, map_points};

/// Smoothing in millimetres, for the final answer and for a start that is far off.
pub const FINE: f64 = 4.0;
const COARSE: [f64; 2] = [20.0, 10.0];
/// Voxels left out at each face.
const MARGIN: usize = 2;
/// Only the voxels with the steepest slopes are compared: the flat ones say next to nothing about motion.
const MOST_POINTS: usize = 12_288;
/// Millimetres of displacement in a round, under which it is the last.
const SETTLED: f64 = 0.02;
const MOST_ROUNDS: usize = 30;

struct Samples {
    indices: Points,
    values: Singles,
    /// The pseudo-inverse's rows: six of motion, then the gain.
    solution: [Singles; 7],
}

pub struct Aligner {
    grid: Grid,
    samples: Vec<Samples>,
    /// The reference's sum of squared deviations.
    spread: f64,
}

pub struct Alignment {
    /// From a point of the reference to where its tissue is in the other volume.
    pub map: Affine,
    pub has_settled: bool,
    /// The share of the reference's variance that the other volume leaves unexplained.
    pub misfit: f64,
}

impl Aligner {
    pub fn new(reference: &Volume, fwhm: f64) -> Result<Self> {
        let (grid, spline) = (reference.grid, reference.blurred(fwhm));
        ensure!(
            grid.shape.iter().all(|&length| length > 2 * MARGIN + 1),
            "{grid} is too thin to align; set `motion = false`"
        );
        let is_inner = |at: &[usize; 3]| (0..3).all(|axis| (MARGIN..grid.shape[axis] - MARGIN).contains(&at[axis]));
        let inner: Vec<[usize; 3]> = (0..grid.voxels()).map(|voxel| grid.indices(voxel)).filter(is_inner).collect();
        let mut rows = jacobian(&spline, &inner);
        let steepness = |row: &[f64; 7]| row[..3].iter().map(|slope| slope * slope).sum::<f64>();
        let count = MOST_POINTS.min(rows.len() / WIDTH * WIDTH);
        let unclear = "it has too little contrast to align; set `motion = false`";
        ensure!(count > 0, unclear);
        rows.select_nth_unstable_by(count - 1, |a, b| steepness(&b.1).total_cmp(&steepness(&a.1)));
        rows.truncate(count);
        rows.sort_unstable_by_key(|row| row.0);

        let jacobian = Matrix::from_fn(count, 7, |row, column| rows[row].1[column]);
        let solution = product(&Cholesky::new(&gram(&jacobian)).context(unclear)?.inverse(), jacobian.t());
        let batch = |first: usize| Samples {
            indices: [0, 1, 2].map(|axis| Singles::from_fn(|lane| inner[rows[first + lane].0][axis] as f32)),
            values: Singles::from_fn(|lane| rows[first + lane].1[6] as f32),
            solution: std::array::from_fn(|row| Singles::from_fn(|lane| solution[(row, first + lane)] as f32)),
        };
        let spread = sum_of_squares(&jacobian.column(6).collect::<Vec<_>>());
        Ok(Self { grid, samples: (0..count).step_by(WIDTH).map(batch).collect(), spread })
    }

    /// `other` is smoothed as the reference was. `gain` is its brightness against the reference, and is updated.
    pub fn align(&self, other: &Spline, start: Affine, gain: &mut f64) -> Alignment {
        let mut found = Alignment { map: start, has_settled: false, misfit: f64::INFINITY };
        for _ in 0..MOST_ROUNDS {
            let [motion @ .., change, squares] = self.compare(other, &found.map, *gain as f32);
            *gain += change;
            if *gain <= 0.0 || !gain.is_finite() {
                *gain = 1.0;
                return Alignment { map: start, has_settled: false, misfit: f64::INFINITY };
            }
            let step = Rigid(motion.map(|part| part / *gain));
            found.map = step.about(grid_centre(&self.grid)).inverse().then(&found.map);
            found.misfit = squares / (self.spread * gain.powi(2));
            found.has_settled = step.displacement(&Rigid::default()) < SETTLED;
            if found.has_settled {
                break;
            }
        }
        found
    }

    /// The pseudo-inverse times the differences, and their sum of squares. Points outside `other` do not count.
    fn compare(&self, other: &Spline, map: &Affine, gain: f32) -> [f64; 8] {
        let (map, shape) = (between(&self.grid, map, other.grid()), other.grid().shape);
        let sums = vectorised!({
            let (zero, mut sums) = (Singles::default(), [Singles::default(); 8]);
            for samples in &self.samples {
                let points = map_points(&map, &samples.indices);
                let mut difference = other.at(&points) - samples.values * gain;
                for axis in 0..3 {
                    // The weight fades over the outermost voxel, so that no point enters with a jump.
                    let depth = points[axis].min(-points[axis] + (shape[axis] - 1) as f32);
                    difference = difference * depth.max(zero).min(Singles::splat(1.0));
                }
                for (sum, row) in sums.iter_mut().zip(&samples.solution) {
                    *sum = row.mul_add(difference, *sum);
                }
                sums[7] = difference.mul_add(difference, sums[7]);
            }
            sums
        });
        sums.map(|sum| sum.0.iter().map(|&part| f64::from(part)).sum())
    }
}

/// For each voxel, its place in `voxels` and how its value changes with each of the seven parameters.
fn jacobian(spline: &Spline, voxels: &[[usize; 3]]) -> Vec<(usize, [f64; 7])> {
    let (grid, mut rows) = (spline.grid(), Vec::with_capacity(voxels.len()));
    let (inverse, centre) = (grid.affine.inverse(), grid_centre(grid));
    for batch in voxels.chunks(WIDTH) {
        let points = [0, 1, 2].map(|axis| Singles::from_fn(|lane| batch[lane.min(batch.len() - 1)][axis] as f32));
        let found = vectorised!(spline.with_slopes(&points));
        for (lane, at) in batch.iter().enumerate() {
            let slope =
                |axis: usize| (0..3).map(|own| f64::from(found[1 + own][lane]) * inverse.0[own][axis]).sum::<f64>();
            let position = grid.affine.apply(at.map(|index| index as f64));
            let ([a, b, c], [x, y, z]) = ([0, 1, 2].map(slope), [0, 1, 2].map(|axis| position[axis] - centre[axis]));
            rows.push((rows.len(), [a, b, c, y * c - z * b, z * a - x * c, x * b - y * a, found[0][lane].into()]));
        }
    }
    rows
}

/// Aligns volumes that may be far apart, or on different grids: coarse to fine, from where the headers put them and
/// from their centres of mass.
pub fn align_far(reference: &Volume, other: &Volume) -> Result<Alignment> {
    let (from, to) = (reference.centre_of_mass(), other.centre_of_mass());
    let brightness = |volume: &Volume| f64::from(bright_level(&volume.values));
    let starts = [Affine::IDENTITY, Affine::diagonal([1.0; 3], [0, 1, 2].map(|axis| to[axis] - from[axis]))];
    let mut found = starts.map(|map| Alignment { map, has_settled: false, misfit: f64::INFINITY });
    let mut gains = [brightness(other) / brightness(reference); 2];
    for fwhm in COARSE.into_iter().chain([FINE]) {
        // Both as smooth as the one with the larger voxels.
        let fwhm = reference
            .grid
            .voxel_size()
            .into_iter()
            .chain(other.grid.voxel_size())
            .fold(fwhm, |most, size| most.max(1.36 * size));
        let (aligner, spline) = (Aligner::new(reference, fwhm)?, other.blurred(fwhm));
        found.iter_mut().zip(&mut gains).for_each(|(found, gain)| *found = aligner.align(&spline, found.map, gain));
    }
    // Points that leave the other volume add no misfit, so the share that stays counts too.
    let foreground = reference.foreground();
    let badness = |one: &Alignment| {
        let covered = coverage(&reference.grid, &one.map, &other.grid);
        one.misfit * foreground.len() as f64
            / foreground.iter().filter(|&&voxel| covered[voxel as usize]).count() as f64
    };
    let scored = found.map(|one| Alignment { misfit: badness(&one).min(f64::INFINITY), ..one });
    Ok(scored.into_iter().min_by(|a, b| a.misfit.total_cmp(&b.misfit)).expect("two starts"))
}
