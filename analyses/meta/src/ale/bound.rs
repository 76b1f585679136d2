//! A cheap upper bound on ALE in every cell, so that a draw computes exact values in few of them.
//!
//! In u = -ln(1 - ALE) experiments add, and the sum of an experiment's kernels is no less than their maximum. That
//! sum is smooth, so it is painted only at the centres of cells, an eighth of the voxels, in 16-bit fixed point that
//! always rounds up. Each kernel is raised just enough for linear interpolation between those centres to reach its
//! true value at every voxel; the interpolated sum then bounds u.

use cohortex_numerics::vectorised;

use crate::activation::Kernel;
use crate::mask::Mask;

/// The cells of a vector.
const WIDTH: usize = 16;
/// Strips start this many cells apart, so that a usual kernel fits one of them and every store is aligned.
const STRIDE: usize = WIDTH / 2;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Row([u16; WIDTH]);

impl Row {
    /// Times `weight / 65536`, plus `carry`, which makes up for the remainder.
    #[inline(always)]
    fn scaled(mut self, weight: u16, carry: Row) -> Row {
        for lane in 0..WIDTH {
            self.0[lane] = (((u32::from(self.0[lane]) * u32::from(weight)) >> 16) as u16).wrapping_add(carry.0[lane]);
        }
        self
    }

    #[inline(always)]
    fn add(&mut self, other: Row) {
        let mut sum = *self;
        for lane in 0..WIDTH {
            sum.0[lane] = sum.0[lane].saturating_add(other.0[lane]);
        }
        *self = sum;
    }
}

/// A profile at the centres of the cells that it reaches, if it starts at a cell's first voxel and at its second.
type Halves<T = f64> = [Vec<T>; 2];

/// A kernel in fixed point.
struct Stamp {
    radius: [usize; 3],
    /// In the bound's units, with `WIDTH` zeros on each side.
    across: Halves<u16>,
    /// As shares of 65535.
    along: Halves<u16>,
    up: Halves<u16>,
}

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
    scratch: Vec<u16>,
    /// The shape of both.
    padded: [usize; 3],
}

impl Bound {
    /// `level` is the ALE near which the bound should be most precise.
    pub fn new(mask: &Mask, kernels: &[Kernel], level: f64) -> Self {
        let raised: Vec<_> = kernels.iter().map(|kernel| [0, 1, 2].map(|axis| raised(kernel, axis))).collect();
        let heights = |profiles: &[Halves; 3]| profiles.each_ref().map(|both| largest(both.iter().flatten().copied()));
        // u grows faster than the kernel, most of all at its peak. The last factor covers the rounding of f32.
        let gain = |kernel: &Kernel| to_u(kernel.peak()) / kernel.peak() * 1.0001;
        let peaks: Vec<f64> = (kernels.iter().zip(&raised))
            .map(|(kernel, profiles)| gain(kernel) * heights(profiles).iter().product::<f64>())
            .collect();
        let unit = (1.6 * to_u(level) + 10.0 * largest(peaks.iter().copied())) / f64::from(u16::MAX);
        let stamp = |((kernel, profiles), peak): ((&Kernel, &[Halves; 3]), f64)| {
            let fixed = |axis: usize, top: f64| {
                let scale = top / heights(profiles)[axis];
                profiles[axis]
                    .each_ref()
                    .map(|profile| profile.iter().map(|x| (x * scale).ceil() as u16).collect::<Vec<_>>())
            };
            Stamp {
                radius: [0, 1, 2].map(|axis| kernel.radius(axis) as usize),
                across: fixed(0, peak / unit).map(|profile| [&[0; WIDTH], &profile[..], &[0; WIDTH]].concat()),
                along: fixed(1, u16::MAX.into()),
                up: fixed(2, u16::MAX.into()),
            }
        };
        let stamps: Vec<_> = kernels.iter().zip(&raised).zip(peaks).map(stamp).collect();

        let reach = |axis: usize| stamps.iter().map(|stamp| stamp.radius[axis].div_ceil(2)).fold(1, usize::max);
        // Along x, `sums` starts where a strip does.
        let margin = [(reach(0) - 1).next_multiple_of(STRIDE) + 1, reach(1), reach(2)];
        let [across, along, up] = mask.cell_shape;
        let padded = [(across + 2).next_multiple_of(STRIDE), along + 2, up + 2];
        let shape = [(margin[0] - 1 + padded[0]) / STRIDE, along + 2 * margin[1], up + 2 * margin[2]];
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
            sums: vec![0; padded.iter().product()],
            scratch: vec![0; padded.iter().product()],
            padded,
        }
    }

    /// The bound that a cell must have to hold this ALE.
    pub fn level_of(&self, ale: f32) -> u16 {
        (to_u(ale.into()) / self.unit) as u16
    }

    /// Bounds the ALE of foci at these places of the mask, with these kernels.
    pub fn paint(&mut self, places: &[[u16; 3]], kernels: &[u32]) {
        self.sort_strokes(places, kernels);
        vectorised!({
            self.pending.fill([0; STRIDE]);
            for strip in 0..self.shape[0] {
                let (first, last) = (strip * self.shape[2], (strip + 1) * self.shape[2]);
                let start = first.checked_sub(1).map_or(0, |before| self.ends[before]);
                for stroke in &self.sorted[start as usize..self.ends[last - 1] as usize] {
                    apply(stroke, &self.stamps[stroke.kernel as usize], &mut self.strip, self.shape[1]);
                }
                self.collect(strip);
            }
            self.interpolate();
        });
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

    /// Replaces each sum by the most that interpolation gives any voxel of its cell, in `scratch`.
    #[inline(always)]
    fn interpolate(&mut self) {
        // A sum that overflowed is too small for its neighbours to interpolate from.
        if self.sums.iter().fold(0, |most, &sum| most.max(sum)) == u16::MAX {
            return self.scratch.fill(u16::MAX);
        }
        towards_higher_neighbour(&self.sums, 1, &mut self.scratch);
        towards_higher_neighbour(&self.scratch, self.padded[0], &mut self.sums);
        towards_higher_neighbour(&self.sums, self.padded[0] * self.padded[1], &mut self.scratch);
    }

    /// Lists the cells of the mask's box whose bound is at least `level`, ascending, with that bound.
    pub fn cells_reaching(&self, level: u16, found: &mut Vec<([usize; 3], u16)>) {
        const BLOCK: usize = 32;
        found.clear();
        vectorised!(for (block, bounds) in self.scratch.as_chunks::<BLOCK>().0.iter().enumerate() {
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

#[inline(always)]
fn apply(stroke: &Stroke, stamp: &Stamp, strip: &mut [Row], rows: usize) {
    let [x, y, z] = [0, 1, 2].map(|axis| usize::from(stroke.halves[axis] % 2));
    let across = Row(*stamp.across[x][stroke.skip.into()..].first_chunk().expect("zeros follow the profile"));
    let (along, up, strip) = (&stamp.along[y][..], &stamp.up[z][..], &mut strip[stroke.row as usize..]);
    // At 2 mm a kernel has nine or ten rows, which then stay in registers.
    match along.len() {
        9 => apply_rows::<9>(across, along, up, strip, rows),
        10 => apply_rows::<10>(across, along, up, strip, rows),
        _ => {
            let whole = along.len() / 4 * 4;
            (0..whole).step_by(4).for_each(
                #[inline(always)]
                |row| apply_rows::<4>(across, &along[row..], up, &mut strip[row..], rows),
            );
            (whole..along.len()).for_each(
                #[inline(always)]
                |row| apply_rows::<1>(across, &along[row..], up, &mut strip[row..], rows),
            );
        }
    }
}

#[inline(always)]
fn apply_rows<const N: usize>(across: Row, along: &[u16], up: &[u16], strip: &mut [Row], rows: usize) {
    let (mut carry, mut plane) = (across, [across; N]);
    for lane in &mut carry.0 {
        *lane = 1.min(*lane);
    }
    for (row, &weight) in plane.iter_mut().zip(&along[..N]) {
        *row = across.scaled(weight, carry);
    }
    for (level, &weight) in up.iter().enumerate() {
        for (target, row) in strip[level * rows..][..N].iter_mut().zip(&plane) {
            target.add(row.scaled(weight, carry));
        }
    }
}

/// Three quarters of each value and a quarter of the higher of those `step` away, rounded up.
#[inline(always)]
fn towards_higher_neighbour(values: &[u16], step: usize, out: &mut [u16]) {
    let mean = |a: u16, b: u16| (u32::from(a) + u32::from(b)).div_ceil(2) as u16;
    let neighbours = values.iter().zip(&values[2 * step..]);
    for ((out, &own), (&before, &after)) in out[step..].iter_mut().zip(&values[step..]).zip(neighbours) {
        *out = mean(own, mean(own, before.max(after)));
    }
}

/// A profile at the centres of cells, raised until interpolation reaches it at every voxel.
fn raised(kernel: &Kernel, axis: usize) -> Halves {
    let (radius, sigma) = (kernel.radius(axis), kernel.sigma[axis]);
    [0, 1].map(|half| {
        let centre = |cell: i32| f64::from(2 * cell - half - radius) + 0.5;
        let shape: Vec<_> =
            (0..=radius).map(|cell| ((0.25 - centre(cell).powi(2)) / (2.0 * sigma * sigma)).exp()).collect();
        let at = |cell: i32| shape.get(cell as usize).copied().unwrap_or(0.0);
        let shortfall = |voxel: i32| {
            let interpolated = 0.75 * at(voxel / 2) + 0.25 * at(voxel / 2 + voxel % 2 * 2 - 1);
            kernel.at(axis, voxel - half - radius) / interpolated
        };
        let factor = largest((half..=half + 2 * radius).map(shortfall));
        shape.iter().map(|value| value * factor).collect()
    })
}

/// Finite, since f32 cannot tell an ALE so near to 1 from it.
fn to_u(ale: f64) -> f64 {
    -(-ale.min(0.9999)).ln_1p()
}

fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, f64::max)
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
                prop_assert!(bounds[&cell_and_lane(place).0] >= bound.level_of(ale));
            }
        }
    }
}
