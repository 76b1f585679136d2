//! Small raw fMRI data with a known truth: a template, each subject's T1, and BOLD runs with motion and planted signals.
//!
//! The brain has about the size and place of MNI space's. Images are the bytes of a `.nii.gz`.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header};
use cohortex_task::{Random, Stream};
use cohortex_toolkit::Timing;

pub use crate::glm::Event;
use crate::glm::Hrf;
use crate::space::{Rigid, Volume, about, distance, grid_centre};

const CENTRE: [f64; 3] = [0.0, -14.0, 16.0];
const RADII: [f64; 3] = [68.0, 84.0, 60.0];
/// The brightness of fluid, grey matter and white matter.
const T1: [f64; 3] = [250.0, 600.0, 900.0];
const ECHO_PLANAR: [f64; 3] = [1250.0, 1000.0, 780.0];
const AUTOCORRELATION: f32 = 0.3;

/// A sphere in the template's space whose signal follows a series.
pub struct Region {
    pub centre: [f64; 3],
    pub radius: f64,
    /// For each volume, in percent of the mean.
    pub signal: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Scan {
    pub volumes: usize,
    pub tr: f64,
    /// Millimetres; the time and size of a run go with its inverse cube.
    pub voxel_size: f64,
    /// A voxel's standard deviation, in percent of grey matter.
    pub noise: f64,
    /// About how far the head wanders along each axis, in millimetres and in degrees.
    pub motion: f64,
}

impl Default for Scan {
    fn default() -> Self {
        Self { volumes: 100, tr: 2.0, voxel_size: 6.0, noise: 1.0, motion: 0.4 }
    }
}

pub struct Run {
    pub image: Vec<u8>,
    /// Each volume's `trans_x` to `rot_z`, against the middle one.
    pub motion: Vec<[f64; 6]>,
}

pub struct Head {
    random: Random,
    pub anatomical_to_template: Affine,
    pub bold_to_anatomical: Affine,
}

/// The canonical response to events at each volume; a long block of height 1 settles at 1.
pub fn response(events: &[Event], tr: f64, volumes: usize) -> Vec<f64> {
    let [response, _] = Hrf::Spm.convolve(events, Timing { tr, start: 0.0 }, volumes);
    response
}

/// With voxels of 3 mm.
pub fn template() -> Vec<u8> {
    Head::in_template_space(0, "").anatomical()
}

fn grid(voxel_size: f64) -> Grid {
    let shape = RADII.map(|radius| (2.0 * (radius + 14.0) / voxel_size) as usize + 1);
    let first = [0, 1, 2].map(|axis| voxel_size * (CENTRE[axis] / voxel_size - (shape[axis] / 2) as f64).round());
    Grid { shape, affine: Affine::diagonal([voxel_size; 3], first) }
}

/// The brain at a point of the template: folded grey matter around white, with two ventricles.
fn brightness([fluid, grey, white]: [f64; 3], point: [f64; 3]) -> f64 {
    let step = |millimetres: f64| (0.5 + millimetres / 3.0).clamp(0.0, 1.0);
    let [x, y, z] = [0, 1, 2].map(|axis| point[axis] - CENTRE[axis]);
    let roundness = [x / (1.0 - y / 900.0), y, z / (1.0 - y / 700.0)].into_iter().zip(RADII);
    let depth = 68.0 * (1.0 - roundness.map(|(at, radius)| (at / radius).abs().powf(2.5)).sum::<f64>().powf(0.4));
    if depth < -2.0 {
        return 0.0;
    }
    let folds = (x / 6.0 + 0.4).sin() * (y / 7.0).cos() + (z / 6.5 + x / 19.0).sin() * (y / 11.0 + 1.0).sin();
    let tissue = grey + (white - grey) * step((depth - 16.0 + 9.0 * folds).min(depth - 4.0));
    let ventricles = 8.0 * (1.0 - distance([(x.abs() - 12.0) / 7.0, y / 26.0, (z - y * y / 90.0) / 9.0], [0.0; 3]));
    step(depth) * (tissue + (fluid - tissue) * step(ventricles))
}

fn encode(grid: Grid, tr: Option<f64>, values: &[i16]) -> Vec<u8> {
    let header = Header { volumes: values.len() / grid.voxels(), tr, ..Header::new(grid) };
    nifti::write(&header, values).expect("the grid is small")
}

/// Nearly normal, and ten times as quick: the sum of four uniform draws.
fn quick_normal(stream: &mut Stream) -> f32 {
    let word = stream.word();
    ((0..4).map(|part| (word >> (16 * part) & 0xffff) as u32).sum::<u32>() as f32 - 131_070.0) / 37_837.0
}

impl Head {
    /// A head that differs from the template in size and place, and lies differently in its two scans.
    pub fn new(seed: u64, subject: &str) -> Self {
        let random = Random::new(seed, "head").named(subject);
        let mut stream = random.stream(0);
        let mut within = |limit: f64| limit * (2.0 * stream.uniform() - 1.0);
        let [anatomical, bold] =
            [0; 2].map(|_| Rigid([3.0, 3.0, 3.0, 0.06, 0.04, 0.04].map(&mut within)).about(CENTRE));
        let scaling = [0, 1, 2].map(|i| [0, 1, 2].map(|j| if i == j { 1.05 + within(0.04) } else { 0.0 }));
        Self {
            random,
            anatomical_to_template: anatomical.then(&about(CENTRE, scaling, [0.0; 3])),
            bold_to_anatomical: bold,
        }
    }

    /// A head whose runs, if they have no motion, need no preprocessing.
    pub fn in_template_space(seed: u64, subject: &str) -> Self {
        Self {
            anatomical_to_template: Affine::IDENTITY,
            bold_to_anatomical: Affine::IDENTITY,
            ..Self::new(seed, subject)
        }
    }

    /// A brain-extracted T1 with voxels of 3 mm.
    pub fn anatomical(&self) -> Vec<u8> {
        let grid = grid(3.0);
        let value = |voxel| brightness(T1, self.anatomical_to_template.apply(grid.position(voxel))) as i16;
        encode(grid, None, &(0..grid.voxels()).map(value).collect::<Vec<_>>())
    }

    /// `run` picks the noise and the motion. The header holds the repetition time.
    pub fn bold(&self, run: &str, scan: &Scan, regions: &[Region]) -> Run {
        let (fine, grid) = (grid(4.0), grid(scan.voxel_size));
        let values = (0..fine.voxels()).map(|voxel| brightness(ECHO_PLANAR, fine.position(voxel)) as f32).collect();
        let brain = Volume { grid: fine, values }.blurred(1.5 * scan.voxel_size);
        let mut stream = self.random.named(run).stream(0);
        let motion = wander(&mut stream, scan);
        let to_template = self.bold_to_anatomical.then(&self.anatomical_to_template);
        let near = |region: &Region| {
            let reach = region.radius + 2.0 * scan.voxel_size + 4.0 * scan.motion;
            let voxels = (0..grid.voxels()).map(|voxel| (voxel, grid.position(voxel)));
            voxels.filter(|(_, place)| distance(to_template.apply(*place), region.centre) < reach).collect::<Vec<_>>()
        };
        let nearby: Vec<_> = regions.iter().map(near).collect();

        let (spread, mut volume) = ((scan.noise * ECHO_PLANAR[1] / 100.0) as f32, Vec::new());
        let mut noise: Vec<f32> = (0..grid.voxels()).map(|_| quick_normal(&mut stream)).collect();
        let mut series = Vec::with_capacity(grid.voxels() * scan.volumes);
        for (index, motion) in motion.iter().enumerate() {
            let map = Rigid(*motion).about(grid_centre(&grid)).inverse().then(&to_template);
            brain.resample(&grid, &map, &mut volume);
            for (region, voxels) in regions.iter().zip(&nearby) {
                for &(voxel, place) in voxels {
                    let inside = 0.5 + (region.radius - distance(map.apply(place), region.centre)) / scan.voxel_size;
                    volume[voxel] *= 1.0 + (inside.clamp(0.0, 1.0) * region.signal[index] / 100.0) as f32;
                }
            }
            series.extend(volume.iter().zip(&mut noise).map(|(value, noise)| {
                *noise = AUTOCORRELATION * *noise + (1.0 - AUTOCORRELATION.powi(2)).sqrt() * quick_normal(&mut stream);
                ((value + spread * *noise).abs() + 0.5) as i16
            }));
        }
        Run { image: encode(grid, Some(scan.tr), &series), motion }
    }
}

/// A random walk that is at rest in the middle volume.
fn wander(stream: &mut Stream, scan: &Scan) -> Vec<[f64; 6]> {
    let step = scan.motion * (2.0 / scan.volumes as f64).sqrt();
    let (steps, mut place) = ([step, step.to_radians()], [0.0; 6]);
    let mut advance = || {
        place = std::array::from_fn(|index| place[index] + steps[index / 3] * stream.normal());
        place
    };
    let places: Vec<[f64; 6]> = (0..scan.volumes).map(|_| advance()).collect();
    places.iter().map(|place| std::array::from_fn(|index| place[index] - places[scan.volumes / 2][index])).collect()
}
