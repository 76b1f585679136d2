use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::Reader;

use super::align::{Aligner, FINE, align_far};
use super::anatomy::{require_brain_alone, white_matter};
use super::register::{SURROUND, coregister, normalise, refine_by_boundary};
use crate::simulate::{Head, Scan, template};
use crate::smooth::Filter;
use crate::space::{Rigid, Volume, distance, grid_centre};

fn volumes(image: &[u8]) -> Vec<Volume> {
    let image = Reader::open(image, drop).unwrap().read_all().unwrap();
    let grid = image.header.grid;
    image.values.chunks(grid.voxels()).map(|values| Volume { grid, values: values.to_vec() }).collect()
}

/// How far two maps part at the corners of a box within the brain.
fn gap(a: &Affine, b: &Affine) -> f64 {
    let corners = (0..8).map(|corner| [0, 1, 2].map(|axis| if corner >> axis & 1 == 1 { 40.0 } else { -40.0 }));
    corners.map(|corner| distance(a.apply(corner), b.apply(corner))).fold(0.0, f64::max)
}

fn scan(volumes: usize, motion: f64) -> Scan {
    Scan { volumes, voxel_size: 4.0, motion, ..Scan::default() }
}

#[test]
fn planted_motion_is_recovered_and_none_is_invented() {
    for motion in [2.0, 0.0] {
        let run = Head::new(1, "01").bold("1", &scan(5, motion), &[]);
        let volumes = volumes(&run.image);
        let aligner = Aligner::new(&volumes[2], FINE).unwrap();
        for (volume, planted) in volumes.iter().zip(run.motion) {
            let found = aligner.align(&volume.blurred(FINE), Affine::IDENTITY, &mut 0.9);
            let error = gap(&found.map, &Rigid(planted).about(grid_centre(&volume.grid)));
            assert!(found.has_settled && error < 0.05, "{error} mm");
        }
    }
}

#[test]
fn a_volume_of_another_visit_is_aligned_from_far_away() {
    let [reference, mut other] =
        volumes(&Head::new(1, "01").bold("1", &scan(2, 0.0), &[]).image).try_into().ok().unwrap();
    let planted = Rigid([35.0, -20.0, 40.0, 0.2, -0.1, 0.1]).about([0.0; 3]);
    other.grid.affine = other.grid.affine.then(&planted);
    other.values.iter_mut().for_each(|value| *value *= 7.0);
    let error = gap(&align_far(&reference, &other).unwrap().map, &planted);
    assert!(error < 0.1, "{error} mm");
}

#[test]
fn planted_maps_to_the_anatomy_and_the_template_are_recovered() {
    let head = Head::new(2, "01");
    let [brain, template] = [head.anatomical(), template()].map(|image| volumes(&image)[0].cropped(SURROUND));
    let mean = volumes(&head.bold("1", &scan(2, 0.0), &[]).image).remove(0);
    let by_information = coregister(&mean, &brain).unwrap();
    // The simulated series has no fluid around its thin cortex, and is too blurred to show the boundary there.
    let sharp = Volume {
        grid: Grid { affine: brain.grid.affine.then(&head.bold_to_anatomical.inverse()), ..brain.grid },
        values: brain.values.iter().map(|value| 1400.0 - 0.7 * value).collect(),
    };
    let start = by_information.then(&Rigid([1.5, -1.0, 1.0, 0.02, 0.0, 0.0]).about([0.0; 3]));
    let by_boundary = refine_by_boundary(&sharp, &white_matter(&brain), &start).unwrap();
    let errors = [
        gap(&by_information, &head.bold_to_anatomical),
        gap(&by_boundary, &head.bold_to_anatomical),
        gap(&normalise(&brain, &template).unwrap().0, &head.anatomical_to_template),
    ];
    assert!(errors.iter().all(|&error| error < 0.7), "{errors:?} mm");
}

#[test]
fn a_scalp_is_noticed_even_on_a_small_head() {
    let mut head = volumes(&template())[0].cropped(24.0);
    head.grid.affine = head.grid.affine.then(&Affine::diagonal([0.8; 3], [0.0; 3]));
    assert!(require_brain_alone(&head, "T1").is_ok());
    let mut outside: Vec<f32> = head.values.iter().map(|&value| f32::from(value > 0.0)).collect();
    Filter::gaussian(&head.grid, 18.0).apply(&mut outside);
    head.values
        .iter_mut()
        .zip(outside)
        .filter(|(_, near)| (0.03..0.17).contains(near))
        .for_each(|(value, _)| *value = 900.0);
    assert!(require_brain_alone(&head, "T1").unwrap_err().to_string().contains("whole head"));
}
