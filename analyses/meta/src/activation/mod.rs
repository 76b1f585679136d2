//! Modelled activation: each experiment's map is the maximum of a kernel around each of its foci.
//!
//! No map is stored. They are computed where they are asked for, a cell of eight voxels at a time, from the foci
//! that reach it; a set of bits for each plane of cells finds those.

mod kernel;
#[cfg(test)]
pub(crate) mod plain;

use std::collections::HashMap;
use std::ops::{Add, Mul, Sub};

use cohortex_formats::npy::Element;
use cohortex_numerics::vectorised;

use crate::foci::Experiment;
use crate::mask::{LANES, Mask, cell_and_lane};
pub use kernel::{Kernel, fwhm_for};

/// `f32` for the Monte Carlo draws, and `f64` for what is observed, so that symmetry makes exact ties.
pub trait Real: Element + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + From<u8> {}

impl Real for f32 {}
impl Real for f64 {}

/// A value for each voxel of a cell.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Cell<T>(pub [T; LANES]);

impl<T: Real> Cell<T> {
    #[inline(always)]
    fn with(mut self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        for lane in 0..LANES {
            self.0[lane] = combine(self.0[lane], other.0[lane]);
        }
        self
    }
}

/// Where a kernel's factors are.
#[derive(Clone, Copy)]
struct Layout {
    radius: [i32; 3],
    /// Those for a cell that starts at the focus.
    centre: [i32; 3],
}

#[derive(Clone, Copy)]
struct Focus {
    /// The factors for the cell at the origin; each voxel further on takes the next.
    factors: [i32; 3],
    experiment: u32,
}

pub struct Maps<'a, T> {
    mask: &'a Mask,
    kernels: Vec<Kernel>,
    layouts: Vec<Layout>,
    /// For each kernel, axis and offset from the focus, the profile at a cell's voxels.
    factors: Vec<Cell<T>>,
    /// For each experiment.
    kernel_of: Vec<u32>,
    /// In the order of their experiments.
    foci: Vec<Focus>,
    /// For each axis and plane of cells, a bit for each focus that reaches it.
    reach: [Vec<u64>; 3],
    near: Vec<u32>,
}

impl<'a, T: Real> Maps<'a, T> {
    pub fn new(mask: &'a Mask, experiments: &[Experiment]) -> Self {
        let (mut kernels, mut known) = (Vec::new(), HashMap::new());
        let mut kernel_for = |experiment: &Experiment| {
            *known.entry(experiment.fwhm.to_bits()).or_insert_with(|| {
                kernels.push(Kernel::new(experiment.fwhm, mask.grid()));
                kernels.len() as u32 - 1
            })
        };
        let kernel_of = experiments.iter().map(&mut kernel_for).collect();
        let mut factors = Vec::new();
        let mut lay_out = |kernel: &Kernel| {
            let radius = [0, 1, 2].map(|axis| kernel.radius(axis));
            let centre = [0, 1, 2].map(|axis| {
                let value = |offset: i32, lane: usize| T::from_f64(kernel.at(axis, offset + (lane >> axis & 1) as i32));
                let offsets = -radius[axis] - 1..=radius[axis];
                factors.extend(offsets.map(|offset| Cell(std::array::from_fn(|lane| value(offset, lane)))));
                factors.len() as i32 - 1 - radius[axis]
            });
            Layout { radius, centre }
        };
        let layouts = kernels.iter().map(&mut lay_out).collect();
        let owners = (0..).zip(experiments).flat_map(|(index, experiment)| experiment.foci.iter().map(move |_| index));
        let foci: Vec<_> = owners.map(|experiment| Focus { factors: [0; 3], experiment }).collect();
        let reach = mask.cell_shape.map(|planes| vec![0; (planes + 1) * foci.len().div_ceil(64)]);
        let near = vec![0; foci.len() + 64];
        let mut maps = Self { mask, kernels, layouts, factors, kernel_of, foci, reach, near };
        let voxels = experiments.iter().flat_map(|experiment| &experiment.foci);
        maps.place(voxels.map(|voxel| [0, 1, 2].map(|axis| voxel[axis] - mask.origin[axis])));
        maps
    }

    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// Each experiment's place in [`kernels`](Self::kernels).
    pub fn kernel_of(&self) -> &[u32] {
        &self.kernel_of
    }

    /// Moves the foci, in order, to these voxels, counted from the mask's origin.
    #[inline(always)]
    pub fn place(&mut self, voxels: impl Iterator<Item = [i32; 3]>) {
        let words = self.foci.len().div_ceil(64);
        self.reach.iter_mut().for_each(|bits| bits.fill(0));
        // A focus's bit flips at its first plane and after its last, and the flips are then carried along.
        for (index, (focus, voxel)) in self.foci.iter_mut().zip(voxels).enumerate() {
            let Layout { radius, centre } = self.layouts[self.kernel_of[focus.experiment as usize] as usize];
            for axis in 0..3 {
                focus.factors[axis] = centre[axis] - voxel[axis];
                for plane in [(voxel[axis] - radius[axis]) >> 1, ((voxel[axis] + radius[axis]) >> 1) + 1] {
                    let plane = (plane.max(0) as usize).min(self.mask.cell_shape[axis]);
                    self.reach[axis][plane * words + index / 64] ^= 1 << (index % 64);
                }
            }
        }
        for bits in &mut self.reach {
            let mut planes = bits.chunks_exact_mut(words);
            let mut before = planes.next().expect("a mask has cells");
            for plane in planes {
                plane.iter_mut().zip(&*before).for_each(|(word, before)| *word ^= before);
                before = plane;
            }
        }
    }

    /// Lists the foci that reach a cell at the start of `near`, and counts them.
    #[inline(always)]
    fn find_near(&mut self, cell: [usize; 3]) -> usize {
        let words = self.foci.len().div_ceil(64);
        let plane = |axis: usize| &self.reach[axis][cell[axis] * words..][..words];
        let (x, y, z, near, mut count) = (plane(0), plane(1), plane(2), &mut self.near[..], 0);
        for word in 0..words {
            let (mut bits, first) = (x[word] & y[word] & z[word], word as u32 * 64);
            let (found, slots) = (bits.count_ones() as usize, &mut near[count..count + 64]);
            // Few words have more than four, and writing too many is cheaper than a mispredicted branch.
            for slot in &mut slots[..4] {
                *slot = first + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            for slot in slots.iter_mut().take(found).skip(4) {
                *slot = first + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            count += found;
        }
        count
    }

    /// Visits the experiments that reach a cell, in order, with their maps there. Lanes off the mask have values too.
    #[inline(always)]
    pub fn in_cell(&mut self, cell: [usize; 3], mut visit: impl FnMut(usize, Cell<T>)) {
        let count = self.find_near(cell);
        let Some((&first, rest)) = self.near[..count].split_first() else { return };
        let (mut experiment, mut map) = self.kernel_in(cell, first);
        for &focus in rest {
            let (next, kernel) = self.kernel_in(cell, focus);
            if next == experiment {
                map = map.with(kernel, |a, b| if a > b { a } else { b });
            } else {
                visit(experiment, map);
                (experiment, map) = (next, kernel);
            }
        }
        visit(experiment, map);
    }

    #[inline(always)]
    fn kernel_in(&self, cell: [usize; 3], focus: u32) -> (usize, Cell<T>) {
        let Focus { factors, experiment } = self.foci[focus as usize];
        let along = |axis: usize| self.factors[(factors[axis] as isize + 2 * cell[axis] as isize) as usize];
        (experiment as usize, along(0).with(along(1), T::mul).with(along(2), T::mul))
    }

    /// 1 - Π(1 - map), in a form that keeps its digits when it is small.
    #[inline(always)]
    pub fn ale_in(&mut self, cell: [usize; 3]) -> Cell<T> {
        let mut ale = Cell::default();
        self.in_cell(
            cell,
            #[inline(always)]
            |_, map| ale = ale.with(map, |ale, map| ale * (T::from(1) - map) + map),
        );
        ale
    }
}

impl Maps<'_, f64> {
    /// The experiments that reach the mask's voxel number `index`, with their maps there.
    pub fn in_voxel(&mut self, index: usize) -> Vec<(usize, f64)> {
        let (cell, lane) = cell_and_lane(self.mask.places[index]);
        vectorised!({
            let mut maps = Vec::new();
            self.in_cell(cell, |experiment, map| maps.push((experiment, map.0[lane])));
            maps
        })
    }

    /// At each voxel of the mask.
    pub fn ale(&mut self) -> Vec<f32> {
        let mask = self.mask;
        let cells = vectorised!({
            let mut cells = vec![[0.0; LANES]; mask.cell_lanes.len()];
            for (cell, _) in mask.cells() {
                cells[mask.cell_number(cell)] = self.ale_in(cell).0.map(|ale| ale as f32);
            }
            cells
        });
        mask.places
            .iter()
            .map(|&place| cell_and_lane(place))
            .map(|(cell, lane)| cells[mask.cell_number(cell)][lane])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_is_nimares() {
        // `get_ale_kernel` of NiMARE 0.22.1 at 2 mm.
        let kernel = Kernel::new(fwhm_for(10.0), &plain::mask([4; 3], [2.0; 3]).header.grid);
        assert!((fwhm_for(10.0) - 10.002568).abs() < 1e-6);
        assert!((kernel.peak() / 0.0066287065 - 1.0).abs() < 1e-6 && kernel.radius(0) == 8);
    }

    #[test]
    fn maps_by_cell_are_the_plain_ones() {
        for (seed, size) in [[2.0; 3], [5.0, 3.0, 7.0], [40.0; 3]].into_iter().enumerate() {
            let mask = plain::mask([13, 10, 11], size);
            let mut experiments = plain::experiments(&mask, 25, seed as u64);
            experiments[0].foci.extend([[-3, 4, 12], [1 << 24, 0, -1 << 24]]);
            let (expected, mut maps) = (plain::maps(&mask, &experiments), Maps::new(&mask, &experiments));
            for (index, (found, ale)) in maps.ale().into_iter().zip(plain::ale(&expected)).enumerate() {
                assert!((f64::from(found) - ale).abs() <= 1e-7 * ale + 1e-15);
                let mut values = vec![0.0; experiments.len()];
                maps.in_voxel(index).into_iter().for_each(|(experiment, value)| values[experiment] = value);
                assert!(values.iter().zip(&expected).all(|(value, map)| *value == map[index]));
            }
        }
    }
}
