//! A cheap upper bound on ALE in every cell, so that a draw computes exact values in few of them.
//!
//! In u = -ln(1 - ALE) experiments add, and the sum of an experiment's kernels is no less than their maximum. That
//! sum is painted in 16-bit fixed point that always rounds up.

mod canvas;
mod row;
mod stamp;

use cohortex_numerics::vectorised;

use crate::activation::Kernel;
use crate::mask::{LANES, Mask};
use canvas::Canvas;
use row::{Instructions, Portable, Row};
use stamp::{Raised, to_u};

/// Where the sum is painted. The number is the voxels from one point to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Points {
    Voxels = 1,
    /// At their centres, which is a seventh of the work. Each kernel is raised just enough for linear interpolation
    /// between those to reach its true value at every voxel, and that loosens the bound by up to 30% at 2 mm.
    Cells = 2,
}

pub struct Bound {
    points: Points,
    /// Of u.
    unit: f64,
    canvas: Canvas,
    /// The shape of the mask's box in points.
    inner: [usize; 3],
    /// Beside the canvas's sums at cells, the most that interpolation gives any of a cell's voxels.
    bounds: Vec<u16>,
    /// One plane, interpolated along x, and three along x and y.
    planes: [Vec<u16>; 4],
    /// A sum that overflowed is too small for its neighbours to interpolate from, so nothing can be ruled out.
    has_overflowed: bool,
}

impl Bound {
    /// `level` is the ALE near which the bound should be most precise.
    pub fn new(mask: &Mask, kernels: &[Kernel], level: f64, points: Points) -> Self {
        let raised: Vec<_> = kernels.iter().map(|kernel| Raised::new(kernel, points)).collect();
        let highest = raised.iter().map(|kernel| kernel.peak).fold(0.0, f64::max);
        let unit = (1.6 * to_u(level) + 10.0 * highest) / f64::from(u16::MAX);
        let inner = mask.cell_shape.map(|cells| 2 * cells / points as usize);
        let canvas = Canvas::new(raised.iter().map(|kernel| kernel.stamp(unit)).collect(), points, inner);
        let [width, rows, planes] = canvas.shape;
        let bounds = vec![0; if points == Points::Cells { width * rows * planes } else { 0 }];
        let planes = std::array::from_fn(|_| vec![0; width * (rows + 2)]);
        Self { points, unit, canvas, inner, bounds, planes, has_overflowed: false }
    }

    /// The bound that a cell must have to hold this ALE.
    pub fn level_of(&self, ale: f32) -> u16 {
        (to_u(ale.into()) / self.unit) as u16
    }

    /// Bounds the ALE of foci at these places of the mask, with these kernels.
    pub fn paint(&mut self, places: &[[u16; 3]], kernels: &[u32]) {
        self.canvas.prepare(places, kernels);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = pulp::x86::V3::try_new() {
            return vectorised!(self.paint_with(avx2));
        }
        self.paint_with(Portable);
    }

    #[inline(always)]
    fn paint_with(&mut self, with: impl Instructions) {
        self.canvas.paint(with);
        if self.points == Points::Cells {
            self.interpolate(with);
        }
    }

    /// Fills `bounds`, a plane at a time. Rows run into each other, which spoils only the cells of the border.
    #[inline(always)]
    fn interpolate(&mut self, with: impl Instructions) {
        let (width, area) = (self.canvas.shape[0], self.canvas.shape[0] * self.canvas.shape[1]);
        let [across, below, middle, above] = &mut self.planes;
        let mut highest = Row::default();
        for plane in 0..self.canvas.shape[2] {
            let sums = &self.canvas.sums[plane * area..];
            for row in sums[..area].as_chunks().0 {
                highest = with.max(highest, Row(*row));
            }
            towards_higher(with, [&sums[..area], &sums[1..], &sums[2..]], &mut across[width + 1..]);
            towards_higher(with, [&across[..area], &across[width..], &across[2 * width..]], above);
            if plane > 1 {
                towards_higher(with, [&below[..area], middle, above], &mut self.bounds[(plane - 1) * area..]);
            }
            std::mem::swap(below, middle);
            std::mem::swap(middle, above);
        }
        self.has_overflowed = highest.0.contains(&u16::MAX);
        if self.has_overflowed {
            self.bounds.fill(u16::MAX);
        }
    }

    /// A bit for each lane of a cell whose own bound is at least `level`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "each pass writes across the arrays of the next")]
    pub fn lanes_reaching(&self, [x, y, z]: [usize; 3], level: u16) -> u8 {
        if self.points == Points::Voxels {
            let [width, rows, _] = self.canvas.shape;
            let at =
                |lane: usize| 2 * x + 1 + lane % 2 + width * (2 * y + 1 + lane / 2 % 2 + rows * (2 * z + 1 + lane / 4));
            return (0..LANES).fold(0, |lanes, lane| lanes | u8::from(self.canvas.sums[at(lane)] >= level) << lane);
        }
        let both = |[before, own, after]: [u32; 3]| [3 * own + before, 3 * own + after];
        let mut planes = [[0; 3]; 4];
        for up in 0..3 {
            let mut rows = [[0; 3]; 2];
            for along in 0..3 {
                let sums =
                    &self.canvas.sums[x + self.canvas.shape[0] * (y + along + self.canvas.shape[1] * (z + up))..][..3];
                [rows[0][along], rows[1][along]] = both([sums[0].into(), sums[1].into(), sums[2].into()]);
            }
            for (lane, row) in rows.into_iter().enumerate() {
                [planes[lane][up], planes[lane + 2][up]] = both(row);
            }
        }
        let mut lanes = if self.has_overflowed { u8::MAX } else { 0 };
        for (lane, column) in planes.into_iter().enumerate() {
            let [lower, upper] = both(column);
            lanes |= (u8::from(lower >= 64 * u32::from(level)) | u8::from(upper >= 64 * u32::from(level)) << 4) << lane;
        }
        lanes
    }

    /// Lists the cells of the mask's box whose bound is at least `level`, ascending, with that bound.
    pub fn cells_reaching(&self, level: u16, found: &mut Vec<([usize; 3], u16)>) {
        found.clear();
        if self.points == Points::Cells {
            return self.points_reaching(&self.bounds, level, found);
        }
        self.points_reaching(&self.canvas.sums, level, found);
        found.iter_mut().for_each(|(voxel, _)| *voxel = voxel.map(|index| index / 2));
        found.sort_unstable_by_key(|&([x, y, z], bound)| (z << 48 | y << 32 | x << 16) as u64 | u64::from(!bound));
        found.dedup_by_key(|(cell, _)| *cell);
    }

    fn points_reaching(&self, bounds: &[u16], level: u16, found: &mut Vec<([usize; 3], u16)>) {
        const BLOCK: usize = 32;
        let [width, rows, _] = self.canvas.shape.map(|length| length as u32);
        // The blocks leave out at most a part of the last plane, which is border.
        vectorised!(for (block, bounds) in bounds.as_chunks::<BLOCK>().0.iter().enumerate() {
            if bounds.iter().fold(false, |any, &bound| any | (bound >= level)) {
                let mut bits = bounds.iter().rev().fold(0u32, |bits, &bound| bits << 1 | u32::from(bound >= level));
                while bits != 0 {
                    let lane = bits.trailing_zeros() as usize;
                    let at = (block * BLOCK + lane) as u32;
                    let point =
                        [at % width, at / width % rows, at / width / rows].map(|at| (at as usize).wrapping_sub(1));
                    if (0..3).all(|axis| point[axis] < self.inner[axis]) {
                        found.push((point, bounds[lane]));
                    }
                    bits &= bits - 1;
                }
            }
        });
    }
}

/// Three quarters of each of the middle values and a quarter of the higher beside it, rounded up.
#[inline(always)]
fn towards_higher(with: impl Instructions, [before, own, after]: [&[u16]; 3], out: &mut [u16]) {
    let sides = before.as_chunks().0.iter().zip(after.as_chunks().0);
    for ((out, &own), (&before, &after)) in out.as_chunks_mut().0.iter_mut().zip(own.as_chunks().0).zip(sides) {
        *out = with.mean(Row(own), with.mean(Row(own), with.max(Row(before), Row(after)))).0;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::activation::{Maps, plain};
    use crate::mask::cell_and_lane;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 100, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_voxel_exceeds_its_cells_bound(
            shape in [1..40usize, 2..14usize, 1..12usize],
            size in [0.5..4.0, 1.5..9.0, 1.5..30.0],
            count in 1..30u32,
            level in 0.0..0.2,
            points in prop::sample::select(&[Points::Cells, Points::Voxels]),
        ) {
            let mask = plain::mask(shape, size);
            let experiments = plain::experiments(&mask, count, count.into());
            let (mut maps, mut places, mut kernels) = (Maps::new(&mask, &experiments), Vec::new(), Vec::new());
            for (experiment, &kernel) in experiments.iter().zip(maps.kernel_of()) {
                places.extend(experiment.foci.iter().map(|&focus| mask.places[mask.index_at(focus).unwrap()]));
                kernels.resize(places.len(), kernel);
            }
            let (mut bound, mut cells) = (Bound::new(&mask, maps.kernels(), level, points), Vec::new());
            bound.paint(&places[..1], &kernels);
            bound.paint(&places, &kernels);
            bound.cells_reaching(0, &mut cells);
            let bounds: std::collections::HashMap<_, _> = cells.into_iter().collect();
            for (&place, ale) in mask.places.iter().zip(maps.ale()) {
                let ((cell, lane), level) = (cell_and_lane(place), bound.level_of(ale));
                prop_assert!(bounds[&cell] >= level && bound.lanes_reaching(cell, level) >> lane & 1 == 1);
            }
            let chosen = (bound.canvas.sums.clone(), bound.bounds.clone());
            bound.paint_with(Portable);
            prop_assert!((bound.canvas.sums, bound.bounds) == chosen);
        }
    }
}
