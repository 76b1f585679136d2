//! A cortex, and patches of it with known tunings.
//!
//! A point of a hemisphere is given as forwards and upwards in a disc: 0 is the middle of the outer side, 1 the rim, and
//! 2 the middle of the inner side.

use std::f64::consts::{FRAC_PI_2, TAU};

use cohortex_formats::gifti::{self, Mesh};
use cohortex_formats::grid::Affine;

use super::film::{Clip, GRATINGS};
use crate::surface::mesh::Point;

/// In millimetres of MNI space, just within a brain of the usual size.
const CENTRE: Point = [0.0, -14.0, 16.0];
const RADII: Point = [56.0, 73.0, 51.0];
const RINGS: usize = 60;
const SPOKES: usize = 120;
/// The flat surface is cut beyond this.
const FLATTENED: f64 = 1.2;

pub enum Prefers {
    /// The contrast of one of the film's gratings.
    Motion(usize),
    /// Categories, and the response to each.
    Categories(&'static [(&'static str, f64)]),
}

pub struct Site {
    pub region: &'static str,
    pub is_right: bool,
    pub centre: Point,
    pub prefers: Prefers,
    /// What a search adds to the response to its target.
    pub attention: f64,
}

type Planted = (&'static str, [f64; 2], &'static [(&'static str, f64)], f64);

const CATEGORY_SITES: [Planted; 9] = [
    ("FFA", [-0.42, -0.62], &[("person", 1.2), ("animal", 1.0)], 0.4),
    ("FFA", [-0.24, -0.70], &[("person", 1.2), ("talk", 1.6)], 0.4),
    ("FFA", [-0.05, -0.76], &[("person", 1.2), ("place", -1.0)], 0.4),
    ("EBA", [-0.25, -0.12], &[("person", 0.8), ("walk", 1.5), ("jump", 1.5)], 0.4),
    ("PPA", [0.42, -0.62], &[("place", 1.5), ("vehicle", 0.6)], 0.4),
    ("FEF", [0.42, 0.52], &[("action", 1.0)], 1.2),
    ("temporal", [0.2, -0.2], &[("talk", 1.5), ("animal", 1.2)], 0.4),
    ("parietal", [-0.15, 0.62], &[("vehicle", 1.0), ("action", 0.8)], 1.2),
    ("prefrontal", [0.72, 0.08], &[("place", 0.8), ("animal", -0.8)], 1.2),
];

/// Of both hemispheres.
pub fn sites() -> Vec<Site> {
    let site = |is_right, region, place, prefers, attention| Site {
        region,
        is_right,
        centre: folded(is_right, place, 0.0),
        prefers,
        attention,
    };
    let early = (0..GRATINGS).map(|grating| {
        let place = [-0.9 + 0.13 * (grating / 2 % 3) as f64, -0.12 + 0.2 * (grating / 6) as f64];
        site(grating % 2 == 1, "early", place, Prefers::Motion(grating), 0.0)
    });
    let higher = CATEGORY_SITES.iter().flat_map(|&(region, place, tuning, attention)| {
        [false, true].map(|is_right| site(is_right, region, place, Prefers::Categories(tuning), attention))
    });
    early.chain(higher).collect()
}

impl Site {
    /// In percent of the signal, while the subject searches for `target`.
    pub fn response(&self, clip: &Clip, target: Option<&str>) -> f64 {
        let tuned = match self.prefers {
            Prefers::Motion(grating) => clip.strengths[grating],
            Prefers::Categories(tuning) => tuning.iter().map(|&(name, size)| size * f64::from(clip.shows(name))).sum(),
        };
        tuned + self.attention * f64::from(target.is_some_and(|target| clip.shows(target)))
    }
}

/// `depth` is that of the folds, as a share of the radius.
fn folded(is_right: bool, [forwards, upwards]: [f64; 2], depth: f64) -> Point {
    let reach = forwards.hypot(upwards).max(1e-9);
    let (sine, cosine) = (FRAC_PI_2 * reach).sin_cos();
    let way = [cosine, sine * forwards / reach, sine * upwards / reach];
    let folds = (11.0 * way[1] + 3.0 * (5.0 * way[2]).sin()).sin() + (9.0 * way[2] + 2.0 * (6.0 * way[1]).cos()).sin();
    let length = (1.0 + depth * folds) / way.iter().map(|part| part.abs().powf(2.5)).sum::<f64>().powf(0.4);
    let [x, y, z] = [0, 1, 2].map(|axis| length * way[axis] * RADII[axis]);
    let outwards = 6.0 + if x > 0.0 { x } else { 0.08 * x };
    [if is_right { outwards } else { -outwards }, CENTRE[1] + y, CENTRE[2] + z]
}

/// The GIFTI files of a hemisphere's `midthickness`, `inflated` and `flat` surfaces.
pub fn surfaces(is_right: bool, to_subject: &Affine) -> [(&'static str, String); 3] {
    let mesh = |reach: f64, place: &dyn Fn([f64; 2]) -> Point| {
        let vertex = |at: usize| {
            let (sine, cosine) = (TAU * (at % SPOKES) as f64 / SPOKES as f64).sin_cos();
            place([cosine, sine].map(|way| way * 2.0 * (at / SPOKES) as f64 / RINGS as f64))
        };
        let quadrangle = |at: usize| {
            let next = at / SPOKES * SPOKES + (at + 1) % SPOKES;
            [[at, at + SPOKES, next + SPOKES], [at, next + SPOKES, next]]
        };
        let triangles = (0..(reach / 2.0 * RINGS as f64) as usize * SPOKES).flat_map(quadrangle).collect();
        gifti::write(&Mesh { vertices: (0..(RINGS + 1) * SPOKES).map(vertex).collect(), triangles })
    };
    let across = if is_right { 100.0 } else { -100.0 };
    [
        ("midthickness", mesh(2.0, &|place| to_subject.apply(folded(is_right, place, 0.03)))),
        ("inflated", mesh(2.0, &|place| folded(is_right, place, 0.0))),
        ("flat", mesh(FLATTENED, &|[forwards, upwards]| [across * forwards, 90.0 * upwards, 0.0])),
    ]
}
