//! Threshold-free cluster enhancement, ∫ √extent · h² dh, exactly.
//!
//! Voxels join from the highest down. Each local maximum is a *seed*; a cluster is named by one of its seeds and keeps
//! the integral so far, from which each of its seeds' differs by a fixed offset.

use std::ops::Range;

use cohortex_numerics::cluster::{Connectivity, Lattice};

use super::hints::prefetch;

/// A voxel and its height, which is positive.
pub type Point = (u32, f32);

/// Bands of height. Each is sorted only once it is reached, while it fits the cache.
const STAGES: usize = 64;
/// How many points ahead the neighbours are fetched.
const AHEAD: usize = 12;

#[derive(Clone, Copy, Default)]
struct Seed {
    offset: f64,
    /// The next of its cluster, in a ring.
    next: u32,
    // The rest counts while it names a cluster.
    seeds: u32,
    size: u32,
    /// h³/3 at the height down to which `integral` reaches.
    reached: f64,
    integral: f64,
}

impl Seed {
    fn integral_to(&self, cube: f64) -> f64 {
        self.integral + f64::from(self.size).sqrt() * (self.reached - cube)
    }

    fn descend(&mut self, cube: f64) {
        (self.integral, self.reached) = (self.integral_to(cube), cube);
    }
}

fn cube(height: f32) -> f64 {
    f64::from(height).powi(3) * (1.0 / 3.0)
}

pub struct Tfce {
    /// Each voxel's cell in the mask's bounding box, which has a margin of one.
    cells: Vec<u32>,
    /// From a cell to its neighbours, modulo 2³².
    steps: Vec<u32>,
    /// For each cell, a seed of its cluster; 0 until it has joined.
    owners: Vec<u32>,
    /// For each seed, the one that names its cluster.
    names: Vec<u32>,
    seeds: Vec<Seed>,
    /// Cells and heights, stage by stage; the highest first within the stages that have been reached.
    sorted: Vec<Point>,
    highest: f32,
    /// From a cell to the next along y and along z.
    strides: [usize; 2],
    spare: Vec<Point>,
}

impl Tfce {
    /// `mask` lists the voxels that can have a height.
    pub fn new(shape: [usize; 3], mask: &[u32], connectivity: Connectivity) -> Self {
        let [columns, rows, _] = shape.map(|length| length as u32);
        let indices = |voxel: u32| [voxel % columns, voxel / columns % rows, voxel / columns / rows];
        let (mut low, mut high) = ([u32::MAX; 3], [0; 3]);
        for at in mask.iter().map(|&voxel| indices(voxel)) {
            (low, high) = ([0, 1, 2].map(|i| low[i].min(at[i])), [0, 1, 2].map(|i| high[i].max(at[i])));
        }
        let sides = [0, 1, 2].map(|axis| high[axis] - low[axis] + 3);
        let cell = |[x, y, z]: [u32; 3]| x + sides[0] * (y + sides[1] * z);
        let mut cells = vec![0; shape.iter().product()];
        for (voxel, at) in mask.iter().map(|&voxel| (voxel, indices(voxel))) {
            cells[voxel as usize] = cell([0, 1, 2].map(|axis| at[axis] - low[axis] + 1));
        }
        let cube = Lattice::grid([3; 3], connectivity);
        let steps =
            cube.neighbours(13).map(|at| cell([at % 3, at / 3 % 3, at / 9]).wrapping_sub(cell([1; 3]))).collect();
        let owners = vec![0; sides.iter().product::<u32>() as usize];
        let strides = [cell([0, 1, 0]), cell([0, 0, 1])].map(|stride| stride as usize);
        let (names, seeds, sorted, spare) = Default::default();
        Self { cells, steps, owners, names, seeds, sorted, highest: 0.0, strides, spare }
    }

    /// The enhanced value of each point.
    pub fn values(&mut self, points: &[Point]) -> Vec<f64> {
        let mut on_joining = vec![0.0; self.owners.len()];
        for stage in self.begin(points) {
            self.join(stage, |cell, integral| on_joining[cell] = integral);
        }
        let value = |&(voxel, _): &Point| {
            let cell = self.cells[voxel as usize] as usize;
            self.integral(self.owners[cell] as usize, 0.0) - on_joining[cell]
        };
        points.iter().map(value).collect()
    }

    /// The largest enhanced value, or `known` if that is larger.
    pub fn maximum(&mut self, points: &[Point], known: f64) -> f64 {
        let (stages, step) = (self.begin(points), self.highest / STAGES as f32);
        let top = |stage: usize| cube(step * (STAGES - stage) as f32);
        // What a stage could add if all voxels so far were one cluster.
        let gains: [f64; STAGES] = std::array::from_fn(|at| (stages[at].end as f64).sqrt() * (top(at) - top(at + 1)));
        for (index, stage) in stages.into_iter().enumerate() {
            let rest = gains[index..].iter().sum::<f64>();
            if rest < known && self.largest(top(index)) + rest < 0.999 * known {
                return known;
            }
            self.join(stage, |_, _| ());
        }
        self.largest(0.0).max(known)
    }

    fn integral(&self, seed: usize, down_to: f64) -> f64 {
        self.seeds[self.names[seed] as usize].integral_to(down_to) + self.seeds[seed].offset
    }

    fn largest(&self, down_to: f64) -> f64 {
        (1..self.seeds.len()).map(|seed| self.integral(seed, down_to)).fold(0.0, f64::max)
    }

    /// Falls with the height, in 22 bits: as fine as single precision is at the highest. The top six are the stage.
    fn key(&self) -> impl Fn(&Point) -> usize + Copy + use<> {
        let (highest, scale) = (self.highest, ((STAGES << 16) - 2) as f32 / self.highest);
        // Adding 2²³ leaves the nearest integer in the low bits.
        move |point| ((highest - point.1) * scale + 8_388_608.0).to_bits() as usize
    }

    /// Gives each stage's range of `sorted`.
    fn begin(&mut self, points: &[Point]) -> [Range<usize>; STAGES] {
        self.owners.fill(0);
        self.names.clear();
        self.names.push(0);
        self.seeds.resize(1, Seed::default());
        self.highest = points.iter().map(|point| point.1.to_bits()).max().map_or(0.0, f32::from_bits);
        self.sorted.resize(self.sorted.len().max(points.len()), (0, 0.0));
        let (key, cells) = (self.key(), &self.cells);
        let in_cell = |(voxel, height): Point| (cells[voxel as usize], height);
        let ends = distribute::<STAGES>(points, &mut self.sorted, |point| key(point) >> 16, in_cell);
        std::array::from_fn(|stage| if stage == 0 { 0 } else { ends[stage - 1] }..ends[stage])
    }

    /// Adds the points of a stage. `joined` gets each one's cell, and its owner's integral at its height.
    fn join(&mut self, stage: Range<usize>, joined: impl FnMut(usize, f64)) {
        let (key, points) = (self.key(), &mut self.sorted[stage.clone()]);
        self.spare.resize(self.spare.len().max(points.len()), (0, 0.0));
        distribute::<256>(points, &mut self.spare, key, |point| point);
        distribute::<256>(&self.spare[..stage.len()], points, |point| key(point) >> 8, |point| point);
        match self.steps.len() {
            6 => self.join_with::<6>(stage, joined),
            18 => self.join_with::<18>(stage, joined),
            _ => self.join_with::<26>(stage, joined),
        }
    }

    fn join_with<const N: usize>(&mut self, stage: Range<usize>, mut joined: impl FnMut(usize, f64)) {
        let Self { steps, owners, names, seeds, sorted, strides: [row, plane], .. } = self;
        let (steps, owners): ([u32; N], _) = (steps[..].try_into().expect("the count of neighbours"), &mut owners[..]);
        let (points, row, plane) = (&sorted[stage], *row, *plane);
        for (index, &(cell, height)) in points.iter().enumerate() {
            if let Some(later) = points.get(index + AHEAD).map(|point| point.0 as usize) {
                for near in [later - plane, later - row, later, later + row, later + plane] {
                    prefetch(owners, near);
                }
            }
            // Without a branch for each neighbour: nearly always they are of one cluster, or have not joined.
            let (mut name, mut least) = (0, u32::MAX);
            for step in steps {
                let other = names[owners[cell.wrapping_add(step) as usize] as usize];
                (name, least) = (name.max(other), least.min(other.wrapping_sub(1)));
            }
            let reached = cube(height);
            if name == 0 {
                name = seeds.len() as u32;
                names.push(name);
                seeds.push(Seed { next: name, seeds: 1, reached, ..Seed::default() });
            } else if least != name - 1 {
                for step in steps {
                    let other = names[owners[cell.wrapping_add(step) as usize] as usize];
                    if other != 0 && other != name {
                        name = merge(names, seeds, [name as usize, other as usize], reached);
                    }
                }
            }
            let cluster = &mut seeds[name as usize];
            cluster.descend(reached);
            cluster.size += 1;
            owners[cell as usize] = name;
            joined(cell as usize, cluster.integral);
        }
    }
}

/// One pass of a radix sort, by `digit` modulo `N`. Gives where each digit's points end.
fn distribute<const N: usize>(
    points: &[Point],
    sorted: &mut [Point],
    digit: impl Fn(&Point) -> usize,
    change: impl Fn(Point) -> Point,
) -> [usize; N] {
    let mut next = [0; N];
    points.iter().for_each(|point| next[digit(point) % N] += 1);
    next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for point in points {
        let place = &mut next[digit(point) % N];
        sorted[*place] = change(*point);
        *place += 1;
    }
    next
}

/// Renames the seeds of the cluster that has fewer, and gives the name of both.
fn merge(names: &mut [u32], seeds: &mut [Seed], [a, b]: [usize; 2], reached: f64) -> u32 {
    let (kept, gone) = if seeds[a].seeds >= seeds[b].seeds { (a, b) } else { (b, a) };
    seeds[kept].descend(reached);
    let (Seed { seeds: count, size, next, .. }, mut seed) = (seeds[gone], gone);
    let shift = seeds[gone].integral_to(reached) - seeds[kept].integral;
    for _ in 0..count {
        names[seed] = kept as u32;
        seeds[seed].offset += shift;
        seed = seeds[seed].next as usize;
    }
    seeds[gone].next = std::mem::replace(&mut seeds[kept].next, next);
    seeds[kept].seeds += count;
    seeds[kept].size += size;
    kept as u32
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::cluster::Clusters;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::cases(32))]

        #[test]
        fn it_is_the_integral_over_clusters_at_every_height(
            heights in prop::collection::vec(-30..30_i8, 120),
            neighbours in prop::sample::select(vec![6_u32, 18, 26]),
        ) {
            let (shape, connectivity) = ([6, 5, 4], neighbours.try_into().unwrap());
            let positive = (0..).zip(heights).filter(|point| point.1 > 0);
            let points: Vec<Point> = positive.map(|(at, height)| (at, f32::from(height) / 4.0)).collect();
            let (lattice, mut plain) = (Lattice::grid(shape, connectivity), [0.0; 120]);
            for height in (1..30_i8).map(|step| f32::from(step) / 4.0) {
                let above = points.iter().filter(|point| point.1 >= height).map(|point| point.0);
                for cluster in Clusters::new(&lattice).label(above).members() {
                    let gain = (cluster.len() as f64).sqrt() * (cube(height) - cube(height - 0.25));
                    cluster.iter().for_each(|&voxel| plain[voxel as usize] += gain);
                }
            }
            let mut tfce = Tfce::new(shape, &(0..120).collect::<Vec<_>>(), connectivity);
            for (point, value) in points.iter().zip(tfce.values(&points)) {
                prop_assert!((value - plain[point.0 as usize]).abs() < 1e-9);
            }
            let largest = plain.into_iter().fold(0.0, f64::max);
            for known in [0.0, 0.99 * largest, 1.5 * largest] {
                prop_assert!((tfce.maximum(&points, known) - largest.max(known)).abs() < 1e-9);
            }
        }
    }
}
