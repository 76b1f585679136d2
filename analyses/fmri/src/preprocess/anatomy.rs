//! What is read off a T1-weighted image: whether it is a brain alone, and its white matter.

use cohortex_numerics::vectorised;
use cohortex_task::{Result, ensure};

use crate::batch::{Singles, WIDTH};
use crate::space::{Volume, distance};

/// Litres. The largest brains, and blurred templates, stay under it.
const LARGEST_BRAIN: f64 = 2.6;
/// Margins and smoothing are in millimetres, which suit a monkey's brain but not a rat's.
const SMALLEST_BRAIN: f64 = 0.05;
const RAYS: usize = 200;
/// Millimetres on either side of the white matter's boundary.
const DEPTH: f64 = 2.0;
const MOST_BOUNDARY_POINTS: usize = 24_000;

/// The foreground's volume.
pub fn litres(image: &Volume) -> f64 {
    image.foreground().len() as f64 * image.grid.voxel_volume() / 1e6
}

/// Scalp and neck pull a fit to a template's brain, so a whole head is refused.
pub fn require_brain_alone(image: &Volume, name: &str) -> Result<()> {
    let size = litres(image);
    ensure!(
        size >= SMALLEST_BRAIN,
        "{name} holds {:.1} ml of tissue, but registration is made for brains of {} ml or more; are its voxel sizes right?",
        1e3 * size,
        1e3 * SMALLEST_BRAIN
    );
    ensure!(
        size <= LARGEST_BRAIN && share_with_scalp(image) < 0.6,
        "{name} looks like a whole head ({size:.1} litres), but a brain-extracted T1 is needed here; extract the brain \
         first, for example with SynthStrip or BET as a `command` step"
    );
    Ok(())
}

/// The share of upward rays from the centre that cross a dark layer shortly before their last tissue.
fn share_with_scalp(image: &Volume) -> f64 {
    let mut tissue: Vec<f32> = image.foreground().into_iter().map(|voxel| image.values[voxel as usize]).collect();
    let middle = tissue.len() / 2;
    let typical = *tissue.select_nth_unstable_by(middle, f32::total_cmp).1;
    let (centre, nearest) = (image.centre_of_mass(), image.grid.nearest());
    let has_scalp = |&ray: &usize| {
        let (up, (sin, cos)) = (0.3 + 0.7 * (ray as f64 + 0.5) / RAYS as f64, (2.399_963 * ray as f64).sin_cos());
        let direction = [cos * (1.0 - up * up).sqrt(), sin * (1.0 - up * up).sqrt(), up];
        let at = |step: i32| {
            image.grid.voxel(nearest([0, 1, 2].map(|axis| centre[axis] + f64::from(step) * direction[axis])))
        };
        let inwards = (0..160).rev().map(|step| at(step).map_or(0.0, |voxel| image.values[voxel]));
        inwards.skip_while(|&value| value < 0.5 * typical).take(25).filter(|&value| value < 0.3 * typical).count() >= 2
    };
    (0..RAYS).filter(has_scalp).count() as f64 / RAYS as f64
}

/// 1 in the brightest of three k-means classes of the brain, and 0 elsewhere.
pub fn white_matter(brain: &Volume) -> Volume {
    let mut values: Vec<f32> = brain.values.iter().copied().filter(|&value| value > 0.0).collect();
    values.sort_unstable_by(f32::total_cmp);
    let mut sums = vec![0.0];
    values.iter().for_each(|&value| sums.push(sums[sums.len() - 1] + f64::from(value)));
    let (mut cuts, mut least) = ([0, values.len() / 3, 2 * values.len() / 3, values.len()], 0.0);
    for _ in 0..100 {
        let means =
            [0, 1, 2].map(|class| (sums[cuts[class + 1]] - sums[cuts[class]]) / (cuts[class + 1] - cuts[class]) as f64);
        if means.iter().any(|mean| mean.is_nan()) {
            break;
        }
        least = means[1].midpoint(means[2]) as f32;
        [cuts[1], cuts[2]] =
            [means[0].midpoint(means[1]) as f32, least].map(|cut| values.partition_point(|&value| value <= cut));
    }
    Volume { grid: brain.grid, values: brain.values.iter().map(|&value| f32::from(value > least)).collect() }
}

/// Pairs of places just outside and just inside a mask's surface.
pub fn boundary(mask: &Volume) -> Vec<[[f64; 3]; 2]> {
    let (grid, mut faces) = (&mask.grid, Vec::new());
    let strides = [1, grid.shape[0], grid.shape[0] * grid.shape[1]];
    for voxel in 0..grid.voxels() {
        for axis in (0..3)
            .filter(|&axis| mask.values.get(voxel + strides[axis]).is_some_and(|&next| next != mask.values[voxel]))
        {
            let at = grid.indices(voxel);
            if at[axis] + 1 < grid.shape[axis] {
                faces.push([0, 1, 2].map(|own| at[own] as f64 + if own == axis { 0.5 } else { 0.0 }));
            }
        }
    }
    let faces: Vec<_> = faces.iter().step_by(faces.len().div_ceil(MOST_BOUNDARY_POINTS).max(1)).collect();
    let (smoothed, inverse, mut pairs) = (mask.blurred(DEPTH), grid.affine.inverse(), Vec::new());
    for batch in faces.as_chunks::<WIDTH>().0 {
        let (smoothed, points) = (&smoothed, [0, 1, 2].map(|axis| Singles::from_fn(|lane| batch[lane][axis] as f32)));
        let found = vectorised!(smoothed.with_slopes(&points));
        for (lane, face) in batch.iter().enumerate() {
            let inwards =
                [0, 1, 2].map(|axis| (0..3).map(|own| f64::from(found[1 + own][lane]) * inverse.0[own][axis]).sum());
            let (place, steepness) = (grid.affine.apply(**face), distance(inwards, [0.0; 3]));
            if steepness > 0.02 {
                pairs.push(
                    [-DEPTH, DEPTH].map(|depth| [0, 1, 2].map(|axis| place[axis] + depth * inwards[axis] / steepness)),
                );
            }
        }
    }
    pairs
}
