//! Blocks of permutations, which return only maxima.

use std::ops::Range;

use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice, Run};
use cohortex_numerics::distributions::{normal_sf, z_to_t};
use cohortex_numerics::permutation::SignFlips;
use cohortex_numerics::ttest::Tail;
use cohortex_task::{Blob, Io, Needs, Random, Result, Series};
use serde::{Deserialize, Serialize};

use super::Method;
use super::design::{Design, Hypothesis};
use super::draws::{Draw, Extremes};
use super::maps::Maps;
use super::refit::Refit;
use super::tfce::{Point, Tfce};
use crate::batch::WIDTH;

/// The bytes that a block's lists of voxels should take.
const LIST_MEMORY: f64 = 100e6;

/// How a t map is summarised.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Test {
    pub method: Method,
    pub tail: Tail,
    pub cluster_z: f64,
    pub connectivity: Connectivity,
    pub with_tfce: bool,
}

impl Test {
    /// Of the distribution that turns t into z.
    pub fn dof(&self, design: &Design) -> f64 {
        if self.method == Method::Fixed { f64::INFINITY } else { design.dof() as f64 }
    }

    pub fn cluster_t(&self, design: &Design) -> f32 {
        z_to_t(self.cluster_z, self.dof(design)) as f32
    }

    pub fn tails(&self) -> f64 {
        if self.tail == Tail::Both { 2.0 } else { 1.0 }
    }
}

/// The largest statistics of one map.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Maxima {
    pub t: f32,
    pub size: u32,
    pub mass: f64,
    /// NaN unless it was asked for.
    pub tfce: f64,
}

/// Finds the largest size and mass among the clusters of some points. It keeps its buffers between draws.
pub struct Largest<'a> {
    clusters: Clusters<'a>,
    row_length: u32,
    runs: Vec<Run>,
    /// The sum of the heights up to the end of each run, after a 0.
    sums: Vec<f64>,
    masses: Vec<f64>,
}

impl<'a> Largest<'a> {
    pub fn new(lattice: &'a Lattice) -> Self {
        let (runs, sums, masses) = Default::default();
        Self { clusters: Clusters::new(lattice), row_length: lattice.row_length(), runs, sums, masses }
    }

    fn of(&mut self, points: &[Point]) -> (u32, f64) {
        let Self { clusters, row_length, runs, sums, masses } = self;
        let (mut run, mut count, mut sum) = (Run { row: u32::MAX, start: 0, end: 0 }, 0, 0.0);
        runs.resize(runs.len().max(points.len() + 1), run);
        sums.resize(runs.len(), 0.0);
        // Runs are a few voxels long, so a branch at their ends would often be mispredicted.
        let per_row = 1.0 / f64::from(*row_length);
        for &(voxel, height) in points {
            let row = ((f64::from(voxel) + 0.5) * per_row) as u32;
            let column = voxel - row * *row_length;
            let is_new = (row != run.row) | (column != run.end);
            run = Run { row, start: std::hint::select_unpredictable(is_new, column, run.start), end: column + 1 };
            (count, sum) = (count + usize::from(is_new), sum + f64::from(height));
            (runs[count], sums[count]) = (run, sum);
        }
        let found = clusters.label_runs(runs[1..count + 1].iter().copied());
        masses.clear();
        masses.resize(found.sizes().len(), 0.0);
        found.runs().zip(sums.windows(2)).for_each(|((_, cluster), ends)| masses[cluster] += ends[1] - ends[0]);
        (found.largest_size(), masses.iter().copied().fold(0.0, f64::max))
    }
}

impl Maxima {
    pub fn of(extremes: &Extremes, cluster_t: f32, largest: &mut Largest, tfce: Option<&mut Tfce>) -> Self {
        let mut maxima = Self { t: extremes.largest, size: 0, mass: 0.0, tfce: f64::NAN };
        let mut masses = [0.0; 2];
        for (points, mass) in extremes.points.iter().zip(&mut masses) {
            let few: Vec<Point>;
            let beyond = if tfce.is_none() {
                points
            } else {
                few = points.iter().copied().filter(|point| point.1 > cluster_t).collect();
                &few
            };
            let size;
            (size, *mass) = largest.of(beyond);
            (maxima.size, maxima.mass) = (maxima.size.max(size), maxima.mass.max(*mass));
        }
        if let Some(tfce) = tfce {
            // The likelier winner goes first, so that the other can be given up early.
            let first = usize::from(masses[1] > masses[0]);
            let known = tfce.maximum(&extremes.points[first], 0.0);
            maxima.tfce = tfce.maximum(&extremes.points[1 - first], known);
        }
        maxima
    }
}

/// The extremes of each draw over the whole mask.
pub fn refit(
    io: &Io,
    maps: &Maps,
    hypothesis: &Hypothesis,
    draws: &[Draw],
    test: (Method, Tail, f32),
) -> Result<Vec<Extremes>> {
    let (mut refit, voxels) = (Refit::new(hypothesis, test.0, draws, test.1, test.2), maps.frame.voxels(io)?);
    for slab in maps.slabs() {
        maps.for_each_tile(io, slab, |tile| refit.add(&tile, &voxels))?;
    }
    Ok(refit.extremes)
}

#[derive(Serialize, Deserialize)]
pub struct Permute {
    pub maps: Maps,
    pub design: Blob,
    pub rank: usize,
    pub contrast: usize,
    pub test: Test,
    pub random: Random,
    /// Whether the draws are all the sign flips in turn.
    pub is_exhaustive: bool,
}

impl Permute {
    fn list_bytes(&self) -> f64 {
        let share = self.test.tails() * normal_sf(if self.test.with_tfce { 0.0 } else { self.test.cluster_z });
        share * (self.maps.frame.tiles() * WIDTH * size_of::<Point>()) as f64
    }
}

impl Series for Permute {
    const OP: &str = "fmri.group.permute";
    type Out = Vec<Maxima>;

    fn block(&self) -> u64 {
        let products = (self.maps.frame.tiles() * WIDTH * self.maps.subjects * self.rank) as f64;
        let seconds = products * if self.test.method == Method::Ols { 3e-11 } else { 3e-10 };
        // Each block reads all the maps, which takes as long as about a hundred draws.
        let wanted = (1.0 / seconds).max(250.0);
        let most = wanted.min(LIST_MEMORY / self.list_bytes());
        [500, 250, 100, 50, 20, 10].into_iter().find(|&block| block as f64 <= most).unwrap_or(5)
    }

    fn needs(&self) -> Needs {
        let vectors = self.maps.subjects * (12 + 4 * self.rank * (self.rank + 3));
        let per_draw = 2 * self.list_bytes() as u64 + vectors as u64;
        Needs::memory(
            self.maps.slab_memory() + self.block() * per_draw + 16 * self.maps.frame.header.grid.voxels() as u64,
        )
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Vec<Maxima>> {
        let (design, test): (Design, _) = (io.get(&self.design)?, self.test);
        let (hypothesis, subjects) = (design.hypothesis(self.contrast), design.subjects());
        let flips =
            (!hypothesis.shuffles).then(|| SignFlips::new(subjects, if self.is_exhaustive { u64::MAX } else { 0 }));
        let draws: Vec<Draw> = draws.map(|index| Draw::new(subjects, flips, &self.random, index)).collect();
        let (cluster_t, shape) = (test.cluster_t(&design), self.maps.frame.header.grid.shape);
        let threshold = if test.with_tfce { 0.0 } else { cluster_t };
        let extremes = refit(io, &self.maps, &hypothesis, &draws, (test.method, test.tail, threshold))?;

        let lattice = Lattice::grid(shape, test.connectivity);
        let (mut largest, voxels) = (Largest::new(&lattice), self.maps.frame.voxels(io)?);
        let mut tfce = test.with_tfce.then(|| Tfce::new(shape, &voxels, test.connectivity));
        Ok(extremes.iter().map(|extremes| Maxima::of(extremes, cluster_t, &mut largest, tfce.as_mut())).collect())
    }
}
