//! From a functional mean to the subject's anatomy, and from there to a template. Each refuses a fit that is plainly bad.

use cohortex_formats::grid::Affine;
use cohortex_task::{Random, Result, ensure};

use super::anatomy::{boundary, litres};
use super::similarity::{BoundaryContrast, Correlation, Freedom, MutualInformation, Places, search};
use crate::space::{Rigid, Volume, coverage, distance};

/// Millimetres of background that are kept around a brain.
pub const SURROUND: f64 = 12.0;
/// Turns about x from which a search starts: heads differ most in how far they nod.
const NODS: [f64; 3] = [0.0, -0.35, 0.35];

/// About `count` places over an image's foreground and its surround, one at random in each cell of a lattice.
fn jittered(image: &Volume, count: usize) -> Places {
    let ([low, high], grid) = (image.extent(SURROUND), &image.grid);
    let low = low.map(|index| index.max(0) as f64);
    let sides = [0, 1, 2].map(|axis| high[axis].min(grid.shape[axis] as i64 - 1) as f64 - low[axis]);
    let spacing = (sides.iter().map(|side| side + 1.0).product::<f64>() * grid.voxel_volume() / count as f64).cbrt();
    let cells = [0, 1, 2].map(|axis| ((sides[axis] + 1.0) * grid.voxel_size()[axis] / spacing).ceil() as usize);
    let mut stream = Random::new(0, "jitter").stream(0);
    let place = |cell: usize| {
        let at = [cell % cells[0], cell / cells[0] % cells[1], cell / (cells[0] * cells[1])];
        grid.affine.apply(
            [0, 1, 2].map(|axis| low[axis] + sides[axis] * (at[axis] as f64 + stream.uniform()) / cells[axis] as f64),
        )
    };
    Places::new(&(0..cells.iter().product()).map(place).collect::<Vec<_>>())
}

/// Maps that put one centre of mass on the other, after scaling and each nod.
fn by_centres(from: &Volume, to: &Volume, scale: f64) -> [Affine; 3] {
    let (from, to) = (from.centre_of_mass(), to.centre_of_mass());
    NODS.map(|nod| {
        let turned = Rigid([-from[0], -from[1], -from[2], nod, 0.0, 0.0]).about(from);
        turned.then(&Affine::diagonal([scale; 3], to))
    })
}

fn best(found: impl IntoIterator<Item = (Affine, f64)>) -> (Affine, f64) {
    found.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a start")
}

/// The rigid map from the points of `mean` to those of `brain`, by normalised mutual information.
pub fn coregister(mean: &Volume, brain: &Volume) -> Result<Affine> {
    ensure!(mean.grid.shape.iter().all(|&length| length > 3), "{} is too thin to register", mean.grid);
    ensure!(litres(mean) > 0.0, "the series is empty");
    // A slab's centre of mass is not the brain's, but its header usually puts it close.
    let mut starts = [&by_centres(mean, brain, 1.0)[..], &[Affine::IDENTITY]].concat();
    let finest = 1.36 * mean.grid.voxel_volume().cbrt();
    for (fwhm, count) in [(finest.max(10.0), 12_000), (finest, 60_000)] {
        let (places, image) = (jittered(mean, count), brain.blurred(fwhm));
        let similarity = MutualInformation::new(&places.values_in(&mean.blurred(fwhm)), &brain.values);
        starts = vec![best(starts.iter().map(|start| search(&places, &image, &similarity, start, Freedom::Rigid))).0];
    }

    let (map, inverse) = (starts[0], starts[0].inverse());
    let (nearest, mut has_signal) = (mean.grid.nearest(), vec![false; mean.grid.voxels()]);
    mean.foreground().into_iter().for_each(|voxel| has_signal[voxel as usize] = true);
    let tissue =
        brain.foreground().into_iter().step_by(7).map(|voxel| inverse.apply(brain.grid.position(voxel as usize)));
    let seen: Vec<bool> =
        tissue.filter_map(|place| mean.grid.voxel(nearest(place))).map(|voxel| has_signal[voxel]).collect();
    let share = seen.iter().filter(|&&seen| seen).count() as f64 / seen.len().max(1) as f64;
    let turn = ((map.0[0][0] + map.0[1][1] + map.0[2][2] - 1.0) / 2.0).min(1.0).acos().to_degrees();
    ensure!(
        share >= 0.75 && turn < 50.0,
        "the best fit turns the head by {turn:.0} degrees and finds signal in {:.0}% of the brain; are they of one \
         person, with their orientation in their headers?",
        100.0 * share
    );
    Ok(map)
}

/// `start`, moved so that the functional contrast across the boundary of `white_matter` is greatest.
pub fn refine_by_boundary(mean: &Volume, white_matter: &Volume, start: &Affine) -> Result<Affine> {
    let (inverse, covered) = (start.inverse(), coverage(&white_matter.grid, &start.inverse(), &mean.grid));
    let nearest = white_matter.grid.nearest();
    let is_seen = |place: &[f64; 3]| white_matter.grid.voxel(nearest(*place)).is_some_and(|voxel| covered[voxel]);
    let pairs: Vec<_> = boundary(white_matter).into_iter().filter(|pair| pair.iter().all(is_seen)).collect();
    ensure!(
        pairs.len() >= 500,
        "the series covers too little white matter for \"bbr\"; use `coregistration = \"nmi\"`"
    );
    let (found, _) =
        search(&Places::new(pairs.as_flattened()), &mean.interpolated(), &BoundaryContrast, &inverse, Freedom::Rigid);
    let moved = pairs.iter().map(|pair| distance(found.apply(pair[0]), inverse.apply(pair[0]))).sum::<f64>()
        / pairs.len() as f64;
    ensure!(
        moved < 6.0,
        "\"bbr\" strays {moved:.0} mm from the fit by mutual information, so grey matter may not be brighter than white \
         in this series; use `coregistration = \"nmi\"`"
    );
    Ok(found.inverse())
}

/// The affine map from the points of `brain` to those of `template`, and the correlation of the two under it.
pub fn normalise(brain: &Volume, template: &Volume) -> Result<(Affine, f64)> {
    let mut starts = by_centres(template, brain, (litres(brain) / litres(template)).cbrt()).to_vec();
    let (coarsest_voxel, mut correlation) = (brain.grid.voxel_volume().max(template.grid.voxel_volume()).cbrt(), 0.0);
    for (fwhm, count, freedom) in
        [(12.0, 8_000, Freedom::Rigid), (8.0, 20_000, Freedom::Affine), (4.0, 60_000, Freedom::Affine)]
    {
        let fwhm = f64::max(fwhm, 1.36 * coarsest_voxel);
        let (places, image) = (jittered(template, count), brain.blurred(fwhm));
        let similarity = Correlation::new(&places.values_in(&template.blurred(fwhm)));
        let (map, score) = best(starts.iter().map(|start| search(&places, &image, &similarity, start, freedom)));
        (starts, correlation) = (vec![map], score);
    }
    let stretches = starts[0].column_lengths();
    let unevenness = stretches.into_iter().fold(0.0, f64::max) / stretches.into_iter().fold(f64::INFINITY, f64::min);
    ensure!(
        correlation >= 0.85 && unevenness < 1.4 && starts[0].determinant() > 0.0,
        "the best fit correlates at only {correlation:.2}, stretching one axis {unevenness:.2} times as much as another; \
         are both T1-weighted brains, with their orientation in their headers?"
    );
    Ok((starts[0].inverse(), correlation))
}
