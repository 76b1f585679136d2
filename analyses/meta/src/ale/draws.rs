//! The Monte Carlo null: every focus moves to a voxel of the mask drawn at random.

use std::ops::Range;

use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice};
use cohortex_numerics::vectorised;
use cohortex_task::{Io, Later, Needs, Random, Result, Series};
use serde::{Deserialize, Serialize};

use super::bound::Bound;
use super::observed::Forming;
use crate::activation::Maps;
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
        crate::block_of(in_2_mm_grids * (1e5 + 150.0 * self.sample.foci as f64))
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
    let lattice = Lattice::grid(mask.cell_shape.map(|cells| 2 * cells), connectivity);
    let (mut bound, mut clusters) = (Bound::new(mask, maps.kernels(), forming.into()), Clusters::new(&lattice));
    let mut search = Search { mask, maps, forming, cells: Vec::new(), passing: Vec::new() };
    let (mut chosen, mut places) = (vec![0; kernels.len()], Vec::new());
    let draw = |index| {
        let mut stream = random.stream(index);
        chosen.fill_with(|| stream.below(mask.places.len()));
        // In a loop of their own, the misses of the cache overlap.
        places.clear();
        places.extend(chosen.iter().map(|&voxel| mask.places[voxel]));
        bound.paint(&places, &kernels);
        let highest = search.run(&places, &bound);
        search.passing.sort_unstable();
        (highest, clusters.label(search.passing.iter().copied()).largest_size())
    };
    draws.map(draw).collect()
}

/// Computes exact values in the cells that the bound cannot rule out.
struct Search<'a> {
    mask: &'a Mask,
    maps: Maps<'a, f32>,
    forming: f32,
    cells: Vec<([usize; 3], u16)>,
    /// The voxels that reach `forming`, numbered within the mask's box.
    passing: Vec<u32>,
}

impl Search<'_> {
    /// Fills `passing`, and gives the highest ALE.
    fn run(&mut self, places: &[[u16; 3]], bound: &Bound) -> f32 {
        vectorised!({
            self.maps.place(places.iter().map(|place| place.map(i32::from)));
            self.passing.clear();
            let (mut highest, mut level, mut done) = (0.0, bound.level_of(self.forming), u32::MAX);
            loop {
                bound.cells_reaching(level, &mut self.cells);
                for index in 0..self.cells.len() {
                    if u32::from(self.cells[index].1) < done {
                        highest = self.visit(self.cells[index].0).max(highest);
                    }
                }
                if bound.level_of(highest) >= level {
                    return highest;
                }
                // Nothing reaches the level, so the highest voxel lies further down.
                (done, level) = (level.into(), bound.level_of(highest).max(level - level.div_ceil(5)));
            }
        })
    }

    #[inline(always)]
    fn visit(&mut self, cell: [usize; 3]) -> f32 {
        let ([x, y, z], [across, along, _]) = (cell, self.mask.cell_shape);
        let lanes = self.mask.cell_lanes[x + across * (y + along * z)];
        if lanes == 0 {
            return 0.0;
        }
        let (ale, mut highest) = (self.maps.ale_in(cell).0, 0.0);
        let mut count = self.passing.len();
        self.passing.extend([0; LANES]);
        for (lane, ale) in ale.into_iter().enumerate() {
            let ale = ale * f32::from(lanes >> lane & 1);
            let (i, j, k) = (2 * x + lane % 2, 2 * y + lane / 2 % 2, 2 * z + lane / 4);
            self.passing[count] = (i + 2 * across * (j + 2 * along * k)) as u32;
            count += usize::from(ale >= self.forming);
            highest = if ale > highest { ale } else { highest };
        }
        self.passing.truncate(count);
        highest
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
