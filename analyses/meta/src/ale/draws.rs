//! The Monte Carlo null: every focus moves to a voxel of the mask drawn at random.

use std::cmp::Reverse;
use std::ops::Range;

use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice};
use cohortex_numerics::vectorised;
use cohortex_task::{Io, Later, Needs, Random, Result, Series};
use serde::{Deserialize, Serialize};

use super::bound::{Bound, Points};
use super::observed::Forming;
use crate::activation::{Kernel, Maps};
use crate::foci::{Experiment, Sample};
use crate::mask::{LANES, Mask};

/// A draw's largest ALE and the voxels of its largest cluster.
pub type Maxima = (f32, u32);

#[derive(Serialize, Deserialize)]
pub struct Draws {
    pub sample: Later<Sample>,
    pub forming: Later<Forming>,
    pub connectivity: Connectivity,
    pub random: Random,
}

impl Series for Draws {
    const OP: &str = "meta.ale.draws";
    type Out = Vec<Maxima>;

    fn block(&self) -> u64 {
        let in_2_mm_grids = self.sample.grid_voxels as f64 / 9e5;
        let foci = self.sample.foci as f64;
        crate::block_of(in_2_mm_grids * (5e4 + foci * (100.0 + foci / 50.0).min(500.0)))
    }

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory())
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Self::Out> {
        let (mask, experiments) = (Mask::get(io, &self.sample.mask)?, self.sample.experiments(io)?);
        Ok(maxima(&mask, &experiments, self.forming.least(), self.connectivity, self.random, draws))
    }
}

pub fn maxima(
    mask: &Mask,
    experiments: &[Experiment],
    forming: f32,
    connectivity: Connectivity,
    random: Random,
    draws: Range<u64>,
) -> Vec<Maxima> {
    let maps = Maps::new(mask, experiments);
    let kernels =
        experiments.iter().zip(maps.kernel_of()).flat_map(|(own, &kernel)| own.foci.iter().map(move |_| kernel));
    let kernels: Vec<u32> = kernels.collect();
    let lattices = [1, 2].map(|factor| Lattice::grid(mask.cell_shape.map(|cells| factor * cells), connectivity));
    let [blobs, clusters] = lattices.each_ref().map(Clusters::new);
    let mut bound = Bound::new(mask, maps.kernels(), forming.into(), Points::Cells);
    let affordable = affordable_visits(mask, maps.kernels(), &kernels);
    let mut search = Search {
        exact: Exact { mask, maps, forming, highest: 0.0, passing: Vec::new() },
        blobs,
        clusters,
        cells: Vec::new(),
    };
    let (mut chosen, mut places) = (vec![0; kernels.len()], Vec::new());
    let draw = |index| {
        let mut stream = random.stream(index);
        chosen.fill_with(|| stream.below(mask.places.len()));
        // In a loop of their own, the misses of the cache overlap.
        places.clear();
        places.extend(chosen.iter().map(|&voxel| mask.places[voxel]));
        bound.paint(&places, &kernels);
        // The bound decides only how long a draw takes. About half of the cells that it leaves get visited.
        if index == draws.start {
            search.list_cells(&bound, bound.level_of(forming));
            if search.cells.len() / 2 > affordable {
                bound = Bound::new(mask, search.exact.maps.kernels(), forming.into(), Points::Voxels);
                bound.paint(&places, &kernels);
            }
        }
        search.run(&places, &bound)
    };
    draws.clone().map(draw).collect()
}

/// The cells whose exact values take as long as painting the bound at every voxel. Dense foci need more, since their
/// threshold is not far above their mean. The factors are processor cycles.
fn affordable_visits(mask: &Mask, kernels: &[Kernel], kernel_of_focus: &[u32]) -> usize {
    let (mut painting, mut visiting) = (12.0 * mask.cell_lanes.len() as f64, 100.0);
    for &kernel in kernel_of_focus {
        let [x, y, z] = [0, 1, 2].map(|axis| f64::from(2 * kernels[kernel as usize].radius(axis) + 1));
        painting += 100.0 + 2.0 * (x + 12.0) / 16.0 * y * z;
        visiting += 0.1 + 12.0 * (x * y * z / mask.voxels.len() as f64).min(1.0);
    }
    (painting / visiting) as usize
}

/// Finds a draw's maxima with exact values in as few cells as the bound allows.
struct Search<'a> {
    exact: Exact<'a>,
    /// Of the cells that may hold a part of a cluster. No cluster spans two.
    blobs: Clusters<'a>,
    clusters: Clusters<'a>,
    /// With their bounds, or 0 once visited.
    cells: Vec<([usize; 3], u16)>,
}

impl Search<'_> {
    fn run(&mut self, places: &[[u16; 3]], bound: &Bound) -> Maxima {
        vectorised!({
            self.exact.maps.place(places.iter().map(|place| place.map(i32::from)));
            self.exact.highest = 0.0;
            let level = bound.level_of(self.exact.forming);
            let largest = self.largest_cluster(bound, level);
            (self.highest_ale(bound, level), largest)
        })
    }

    fn list_cells(&mut self, bound: &Bound, level: u16) {
        bound.cells_reaching(level, &mut self.cells);
        self.cells.retain(|(cell, _)| self.exact.mask.lanes_of(*cell) != 0);
    }

    /// Takes the largest blobs first, and leaves each once it cannot hold a larger cluster than was found.
    #[inline(always)]
    fn largest_cluster(&mut self, bound: &Bound, level: u16) -> u32 {
        self.list_cells(bound, level);
        let (mask, Self { exact, blobs, clusters, cells }) = (self.exact.mask, self);
        blobs.label(cells.iter().map(|(cell, _)| mask.cell_number(*cell) as u32));
        let rank = |((_, blob), index): ((u32, usize), u32)| (Reverse(blobs.sizes()[blob]), blob as u32, index);
        let mut order: Vec<_> = blobs.points().zip(0..).map(rank).collect();
        order.sort_unstable();
        let (mut largest, mut rooms) = (0, Vec::new());
        for blob in order.chunk_by(|a, b| a.1 == b.1) {
            if (LANES * blob.len()) as u32 <= largest {
                break;
            }
            rooms.clear();
            for &(.., index) in blob {
                let cell = cells[index as usize].0;
                rooms.push((bound.lanes_reaching(cell, level) & mask.lanes_of(cell)).count_ones());
            }
            let mut most: u32 = rooms.iter().sum();
            exact.passing.clear();
            for (&(.., index), &room) in blob.iter().zip(&rooms) {
                if most > largest && room > 0 {
                    let (cell, bound) = &mut cells[index as usize];
                    (most, *bound) = (most - room + exact.visit(*cell), 0);
                }
            }
            if most > largest {
                exact.passing.sort_unstable();
                largest = largest.max(clusters.label(exact.passing.iter().copied()).largest_size());
            }
        }
        largest
    }

    /// Goes on from the cells listed at `level`, and lowers that while a higher voxel could lie below it.
    #[inline(always)]
    fn highest_ale(&mut self, bound: &Bound, mut level: u16) -> f32 {
        loop {
            let mut reached = bound.level_of(self.exact.highest).max(1);
            for &(cell, own) in &self.cells {
                if own >= reached {
                    self.exact.visit(cell);
                    reached = bound.level_of(self.exact.highest).max(1);
                }
            }
            if reached >= level {
                return self.exact.highest;
            }
            level = reached.max(level - level.div_ceil(5));
            self.list_cells(bound, level);
        }
    }
}

struct Exact<'a> {
    mask: &'a Mask,
    maps: Maps<'a, f32>,
    forming: f32,
    highest: f32,
    /// The voxels visited that reach `forming`, numbered within the mask's box.
    passing: Vec<u32>,
}

impl Exact<'_> {
    /// Gives the number of the cell's voxels that pass.
    #[inline(always)]
    fn visit(&mut self, cell: [usize; 3]) -> u32 {
        let ([x, y, z], [across, along, _], lanes) = (cell, self.mask.cell_shape, self.mask.lanes_of(cell));
        let (ale, before) = (self.maps.ale_in(cell).0, self.passing.len());
        let mut count = before;
        self.passing.extend([0; LANES]);
        for (lane, ale) in ale.into_iter().enumerate() {
            let ale = ale * f32::from(lanes >> lane & 1);
            let (i, j, k) = (2 * x + lane % 2, 2 * y + lane / 2 % 2, 2 * z + lane / 4);
            self.passing[count] = (i + 2 * across * (j + 2 * along * k)) as u32;
            count += usize::from(ale >= self.forming);
            self.highest = if ale > self.highest { ale } else { self.highest };
        }
        self.passing.truncate(count);
        (count - before) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activation::plain;

    #[test]
    fn draws_are_the_plain_ones() {
        let (random, connectivities) = (Random::new(1, "draws"), [Connectivity::Faces, Connectivity::Corners]);
        // From crowded to sparse, and from a threshold that all voxels reach to one that none does.
        let designs = [
            ([2.0; 3], 30, 0.045),
            ([2.0; 3], 2, 0.5),
            ([5.0, 6.0, 7.0], 20, 0.15),
            ([1.0; 3], 9, 1e-5),
            ([40.0; 3], 3, 0.5),
        ];
        for (design, (size, count, forming)) in designs.into_iter().enumerate() {
            let (mask, connectivity) = (plain::mask([25, 18, 15], size), connectivities[design % 2]);
            let (mut experiments, lattice) =
                (plain::experiments(&mask, count, 3), Lattice::grid(mask.grid().shape, connectivity));
            for (index, (highest, voxels)) in
                (5..).zip(maxima(&mask, &experiments, forming, connectivity, random, 5..13))
            {
                let mut stream = random.stream(index);
                for focus in experiments.iter_mut().flat_map(|experiment| &mut experiment.foci) {
                    *focus =
                        mask.grid().indices(mask.voxels[stream.below(mask.voxels.len())] as usize).map(|i| i as i32);
                }
                let ale = plain::ale(&plain::maps(&mask, &experiments));
                let passing = mask.voxels.iter().zip(&ale).filter(|(_, ale)| **ale >= forming.into());
                assert_eq!(voxels, Clusters::new(&lattice).label(passing.map(|(&voxel, _)| voxel)).largest_size());
                assert!(
                    (f64::from(highest) / ale.into_iter().fold(0.0, f64::max) - 1.0).abs() < 1e-6,
                    "design {design}"
                );
            }
        }
    }
}
