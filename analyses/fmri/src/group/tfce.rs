//! Threshold-free cluster enhancement, ∫ √extent · h² dh, exactly.
//!
//! Voxels join from the highest down. Each local maximum is a *seed*; a cluster is named by one of its seeds and keeps
//! the integral so far, from which each of its seeds' differs by a fixed offset.

use std::ops::Range;

use cohortex_numerics::cluster::{Connectivity, Lattice};

/// A voxel and its height, which is positive.
pub type Point = (u32, f32);

const DIGIT_BITS: u32 = 11;
/// How often the search for a maximum asks whether it can still win.
const STAGES: usize = 32;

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
    /// Cells and heights, the highest first.
    sorted: Vec<Point>,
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
        Self { cells, steps, owners, names: Vec::new(), seeds: Vec::new(), sorted: Vec::new(), spare: Vec::new() }
    }

    /// The enhanced value of each point.
    pub fn values(&mut self, points: &[Point]) -> Vec<f64> {
        self.begin(points);
        let mut on_joining = vec![0.0; self.owners.len()];
        self.join(0..points.len(), |cell, integral| on_joining[cell] = integral);
        let value = |&(voxel, _): &Point| {
            let cell = self.cells[voxel as usize] as usize;
            self.integral(self.owners[cell] as usize, 0.0) - on_joining[cell]
        };
        points.iter().map(value).collect()
    }

    /// The largest enhanced value, or `known` if that is larger.
    pub fn maximum(&mut self, points: &[Point], known: f64) -> f64 {
        self.begin(points);
        let length = points.len().div_ceil(STAGES).max(1);
        let stages: Vec<_> =
            (0..points.len()).step_by(length).map(|first| first..points.len().min(first + length)).collect();
        let top = |index: usize| self.sorted.get(index).map_or(0.0, |point| cube(point.1));
        // What a stage could add if all voxels so far were one cluster.
        let gains: Vec<f64> =
            stages.iter().map(|stage| (stage.end as f64).sqrt() * (top(stage.start) - top(stage.end))).collect();
        for (index, stage) in stages.into_iter().enumerate() {
            let rest = 1.001 * gains[index..].iter().sum::<f64>();
            if rest < known && self.largest(cube(self.sorted[stage.start].1)) + rest < known {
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

    /// Sorts by 22 bits of the height, which misplaces none by more than single precision does.
    fn begin(&mut self, points: &[Point]) {
        self.owners.fill(0);
        self.names.clear();
        self.names.push(0);
        self.seeds.resize(1, Seed::default());
        let highest = points.iter().map(|point| point.1.to_bits()).max().map_or(0.0, f32::from_bits);
        let scale = ((1 << (2 * DIGIT_BITS)) - 2) as f32 / highest;
        let digits = |height: f32| {
            // Adding 2²³ leaves the nearest integer in the low bits.
            let key = ((highest - height) * scale + 8_388_608.0).to_bits() as usize;
            [key % (1 << DIGIT_BITS), (key >> DIGIT_BITS) % (1 << DIGIT_BITS)]
        };
        let mut starts = [[0_u32; 1 << DIGIT_BITS]; 2];
        for [low, high] in points.iter().map(|point| digits(point.1)) {
            starts[0][low] += 1;
            starts[1][high] += 1;
        }
        for starts in &mut starts {
            starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        }
        let mut place = |pass: usize, height: f32| {
            let start = &mut starts[pass][digits(height)[pass]];
            *start += 1;
            *start as usize - 1
        };
        self.spare.resize(points.len(), (0, 0.0));
        self.sorted.resize(points.len(), (0, 0.0));
        for &(voxel, height) in points {
            self.spare[place(0, height)] = (self.cells[voxel as usize], height);
        }
        for &point in &self.spare {
            self.sorted[place(1, point.1)] = point;
        }
    }

    /// Adds these of the sorted points. `joined` gets each one's cell, and its owner's integral at its height.
    fn join(&mut self, stage: Range<usize>, joined: impl FnMut(usize, f64)) {
        match self.steps.len() {
            6 => self.join_with::<6>(stage, joined),
            18 => self.join_with::<18>(stage, joined),
            _ => self.join_with::<26>(stage, joined),
        }
    }

    fn join_with<const N: usize>(&mut self, stage: Range<usize>, mut joined: impl FnMut(usize, f64)) {
        let Self { steps, owners, names, seeds, sorted, .. } = self;
        let (steps, owners): ([u32; N], _) = (steps[..].try_into().expect("the count of neighbours"), &mut owners[..]);
        for &(cell, height) in &sorted[stage] {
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
