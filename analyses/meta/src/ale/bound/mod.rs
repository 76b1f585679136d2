//! A cheap upper bound on ALE in every cell, so that a draw computes exact values in few of them.
//!
//! In u = -ln(1 - ALE) experiments add, and the sum of an experiment's kernels is no less than their maximum. That
//! sum is smooth, so it is painted only at the centres of cells, an eighth of the voxels, in 16-bit fixed point that
//! always rounds up. Each kernel is raised just enough for linear interpolation between those centres to reach its
//! true value at every voxel; the interpolated sum then bounds u.

mod row;
mod stamp;

use cohortex_numerics::vectorised;

use crate::activation::Kernel;
use crate::mask::Mask;
use row::{Instructions, Portable, Row, WIDTH};
use stamp::{Raised, Stamp, to_u};

/// Strips of one row's width start this many cells apart, so that a usual kernel fits one and every store is aligned.
const STRIDE: usize = WIDTH / 2;

/// The part of a focus's stamp that falls in one strip.
#[derive(Clone, Copy, Default)]
struct Stroke {
    /// The strip's and first plane's place in the order of painting.
    turn: u32,
    /// Where in a strip it starts.
    row: u32,
    kernel: u32,
    /// Where in `across` the strip starts.
    skip: u8,
    halves: [u8; 3],
}

pub struct Bound {
    stamps: Vec<Stamp>,
    /// Of u.
    unit: f64,
    /// The cells before the mask's first, along each axis.
    margin: [usize; 3],
    cell_shape: [usize; 3],
    /// Strips, rows of a plane, and planes.
    shape: [usize; 3],
    strokes: Vec<Stroke>,
    sorted: Vec<Stroke>,
    /// Where each turn's strokes end.
    ends: Vec<u32>,
    strip: Vec<Row>,
    /// The half of the strip before that overlaps the present one.
    pending: Vec<[u16; STRIDE]>,
    /// The sums at the cells' centres, with a cell more on each side.
    sums: Vec<u16>,
    /// For each of those cells, the most that interpolation gives any of its voxels.
    bounds: Vec<u16>,
    /// The shape of both.
    padded: [usize; 3],
    /// One plane, interpolated along x, and three along x and y.
    planes: [Vec<u16>; 4],
    /// A sum that overflowed is too small for its neighbours to interpolate from, so nothing can be ruled out.
    has_overflowed: bool,
}

impl Bound {
    /// `level` is the ALE near which the bound should be most precise.
    pub fn new(mask: &Mask, kernels: &[Kernel], level: f64) -> Self {
        let raised: Vec<_> = kernels.iter().map(Raised::new).collect();
        let highest = raised.iter().map(|kernel| kernel.peak).fold(0.0, f64::max);
        let unit = (1.6 * to_u(level) + 10.0 * highest) / f64::from(u16::MAX);
        let stamps: Vec<_> = raised.iter().map(|kernel| kernel.stamp(unit)).collect();
        let reach = |axis: usize| stamps.iter().map(|stamp| stamp.radius[axis].div_ceil(2)).fold(1, usize::max);
        // Along x, `sums` starts where a strip does.
        let margin = [(reach(0) - 1).next_multiple_of(STRIDE) + 1, reach(1), reach(2)];
        let [across, along, up] = mask.cell_shape;
        let padded = [(across + 2).next_multiple_of(STRIDE), (along + 2).next_multiple_of(2), up + 2];
        let shape = [(margin[0] - 1 + padded[0]) / STRIDE, along + 2 * margin[1] + 1, up + 2 * margin[2]];
        Self {
            stamps,
            unit,
            margin,
            cell_shape: mask.cell_shape,
            shape,
            strokes: Vec::new(),
            sorted: Vec::new(),
            ends: vec![0; shape[0] * shape[2] + 1],
            strip: vec![Row::default(); shape[1] * shape[2]],
            pending: vec![[0; STRIDE]; padded[1] * padded[2]],
            sums: vec![0; padded.iter().product::<usize>() + 2],
            bounds: vec![0; padded.iter().product()],
            padded,
            planes: std::array::from_fn(|_| vec![0; padded[0] * (padded[1] + 2)]),
            has_overflowed: false,
        }
    }

    /// The bound that a cell must have to hold this ALE.
    pub fn level_of(&self, ale: f32) -> u16 {
        (to_u(ale.into()) / self.unit) as u16
    }

    /// Bounds the ALE of foci at these places of the mask, with these kernels.
    pub fn paint(&mut self, places: &[[u16; 3]], kernels: &[u32]) {
        self.sort_strokes(places, kernels);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = pulp::x86::V3::try_new() {
            return vectorised!(self.paint_with(avx2));
        }
        self.paint_with(Portable);
    }

    #[inline(always)]
    fn paint_with(&mut self, with: impl Instructions) {
        self.pending.fill([0; STRIDE]);
        let mut start = 0;
        for strip in 0..self.shape[0] {
            let end = self.ends[(strip + 1) * self.shape[2] - 1] as usize;
            for &Stroke { row, kernel, skip, halves, .. } in &self.sorted[start..end] {
                let target = &mut self.strip[row as usize..];
                self.stamps[kernel as usize].add_to(with, halves, skip.into(), target, self.shape[1]);
            }
            start = end;
            self.collect(strip);
        }
        self.interpolate(with);
    }

    /// By strip, then by plane, so that the rows being painted stay in the first-level cache.
    fn sort_strokes(&mut self, places: &[[u16; 3]], kernels: &[u32]) {
        self.strokes.clear();
        self.ends.fill(0);
        for (place, &kernel) in places.iter().zip(kernels) {
            let radius = self.stamps[kernel as usize].radius;
            let start = [0, 1, 2].map(|axis| usize::from(place[axis]) + 2 * self.margin[axis] - radius[axis]);
            let (x, y, z, halves) = (start[0] / 2, start[1] / 2, start[2] / 2, start.map(|voxel| voxel as u8 % 2));
            let mut strip = x / STRIDE;
            while strip * STRIDE <= x + radius[0] && strip < self.shape[0] {
                let (turn, skip) = (strip * self.shape[2] + z, (WIDTH + strip * STRIDE - x) as u8);
                self.strokes.push(Stroke {
                    turn: turn as u32,
                    row: (z * self.shape[1] + y) as u32,
                    kernel,
                    skip,
                    halves,
                });
                self.ends[turn + 1] += 1;
                strip += WIDTH / STRIDE;
            }
        }
        for turn in 1..self.ends.len() {
            self.ends[turn] += self.ends[turn - 1];
        }
        self.sorted.resize(self.strokes.len(), Stroke::default());
        for stroke in &self.strokes {
            let next = &mut self.ends[stroke.turn as usize];
            self.sorted[*next as usize] = *stroke;
            *next += 1;
        }
    }

    /// Moves a finished strip to `sums`.
    #[inline(always)]
    fn collect(&mut self, strip: usize) {
        let ([_, rows, _], [width, along, _]) = (self.shape, self.padded);
        let column = strip.checked_sub(self.margin[0] / STRIDE);
        let painted = self.strip.chunks_exact(rows).skip(self.margin[2] - 1);
        let planes = self.pending.chunks_exact_mut(along).zip(self.sums.chunks_exact_mut(along * width));
        for (painted, (pending, sums)) in painted.zip(planes) {
            let sums = sums.as_chunks_mut::<STRIDE>().0;
            for (index, (row, pending)) in painted[self.margin[1] - 1..].iter().zip(pending).enumerate() {
                let (halves, mut sum) = (row.0.as_chunks::<STRIDE>().0, *pending);
                for (sum, value) in sum.iter_mut().zip(halves[0]) {
                    *sum = sum.saturating_add(value);
                }
                *pending = halves[1];
                if let Some(column) = column {
                    sums[index * (width / STRIDE) + column] = sum;
                }
            }
        }
        self.strip.fill(Row::default());
    }

    /// Fills `bounds`, a plane at a time. Rows run into each other, which spoils only the cells of the border.
    #[inline(always)]
    fn interpolate(&mut self, with: impl Instructions) {
        let (width, area) = (self.padded[0], self.padded[0] * self.padded[1]);
        let [across, below, middle, above] = &mut self.planes;
        let mut highest = Row::default();
        for plane in 0..self.padded[2] {
            let sums = &self.sums[plane * area..];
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
    pub fn lanes_reaching(&self, [x, y, z]: [usize; 3], level: u16) -> u8 {
        let both = |[before, own, after]: [u32; 3]| [3 * own + before, 3 * own + after];
        let mut planes = [[0; 3]; 4];
        for up in 0..3 {
            let mut rows = [[0; 3]; 2];
            for along in 0..3 {
                let sums = &self.sums[x + self.padded[0] * (y + along + self.padded[1] * (z + up))..][..3];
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
        const BLOCK: usize = 32;
        found.clear();
        vectorised!(for (block, bounds) in self.bounds.as_chunks::<BLOCK>().0.iter().enumerate() {
            if bounds.iter().fold(false, |any, &bound| any | (bound >= level)) {
                let mut bits = bounds.iter().rev().fold(0u32, |bits, &bound| bits << 1 | u32::from(bound >= level));
                while bits != 0 {
                    let lane = bits.trailing_zeros() as usize;
                    let (at, width, rows) =
                        ((block * BLOCK + lane) as u32, self.padded[0] as u32, self.padded[1] as u32);
                    let cell =
                        [at % width, at / width % rows, at / width / rows].map(|at| (at as usize).wrapping_sub(1));
                    if (0..3).all(|axis| cell[axis] < self.cell_shape[axis]) {
                        found.push((cell, bounds[lane]));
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
        #![proptest_config(ProptestConfig { cases: 60, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_voxel_exceeds_its_cells_bound(
            shape in [1..40usize, 2..14usize, 1..12usize],
            size in [0.5..4.0, 1.5..9.0, 1.5..30.0],
            count in 1..30u32,
            level in 0.0..0.2,
        ) {
            let mask = plain::mask(shape, size);
            let experiments = plain::experiments(&mask, count, count.into());
            let (mut maps, mut places, mut kernels) = (Maps::new(&mask, &experiments), Vec::new(), Vec::new());
            for (experiment, &kernel) in experiments.iter().zip(maps.kernel_of()) {
                places.extend(experiment.foci.iter().map(|&focus| mask.places[mask.index_at(focus).unwrap()]));
                kernels.resize(places.len(), kernel);
            }
            let (mut bound, mut cells) = (Bound::new(&mask, maps.kernels(), level), Vec::new());
            bound.paint(&places[..1], &kernels);
            bound.paint(&places, &kernels);
            bound.cells_reaching(0, &mut cells);
            let bounds: std::collections::HashMap<_, _> = cells.into_iter().collect();
            for (&place, ale) in mask.places.iter().zip(maps.ale()) {
                let ((cell, lane), level) = (cell_and_lane(place), bound.level_of(ale));
                prop_assert!(bounds[&cell] >= level && bound.lanes_reaching(cell, level) >> lane & 1 == 1);
            }
            let chosen = bound.bounds.clone();
            bound.paint_with(Portable);
            prop_assert!(bound.bounds == chosen);
        }
    }
}
