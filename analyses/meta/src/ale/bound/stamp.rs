//! A kernel at the points of a canvas, in fixed point that always rounds up.

use super::Points;
use super::row::{Instructions, Row, WIDTH};
use crate::activation::Kernel;

/// A profile at the points that it reaches, if it starts at a cell's first voxel and at its second.
type Halves<T> = [Vec<T>; 2];

/// A kernel in u, raised until interpolation between the points reaches it at every voxel.
pub struct Raised {
    radius: [usize; 3],
    /// With a highest value of 1.
    profiles: [Halves<f64>; 3],
    pub peak: f64,
}

impl Raised {
    pub fn new(kernel: &Kernel, points: Points) -> Self {
        // u grows faster than the kernel, most of all at its peak. The last factor covers the rounding of f32, and
        // weights that end at 32767 where 32768 would be 1.
        let mut peak = to_u(kernel.peak()) / kernel.peak() * 1.0002;
        let profiles = [0, 1, 2].map(|axis| {
            let mut halves = [0, 1].map(|half| match points {
                Points::Voxels => (-kernel.radius(axis)..=kernel.radius(axis)).map(|d| kernel.at(axis, d)).collect(),
                Points::Cells => raised(kernel, axis, half),
            });
            let height = halves.iter().flatten().copied().fold(0.0, f64::max);
            halves.iter_mut().flatten().for_each(|value| *value /= height);
            peak *= height;
            halves
        });
        Self { radius: [0, 1, 2].map(|axis| kernel.radius(axis) as usize), profiles, peak }
    }

    pub fn stamp(&self, unit: f64) -> Stamp {
        let fixed = |axis: usize, top: f64| -> Halves<u16> {
            self.profiles[axis].each_ref().map(|profile| profile.iter().map(|x| (x * top).ceil() as u16).collect())
        };
        Stamp {
            radius: self.radius,
            across: fixed(0, self.peak / unit).map(|profile| [&[0; WIDTH], &profile[..], &[0; WIDTH]].concat()),
            along: fixed(1, i16::MAX.into()),
            up: fixed(2, i16::MAX.into()),
        }
    }
}

fn raised(kernel: &Kernel, axis: usize, half: i32) -> Vec<f64> {
    let (radius, sigma) = (kernel.radius(axis), kernel.sigma[axis]);
    let centre = |cell: i32| f64::from(2 * cell - half - radius) + 0.5;
    let shape: Vec<_> =
        (0..=radius).map(|cell| ((0.25 - centre(cell).powi(2)) / (2.0 * sigma * sigma)).exp()).collect();
    let at = |cell: i32| shape.get(cell as usize).copied().unwrap_or(0.0);
    let shortfall = |voxel: i32| {
        let interpolated = 0.75 * at(voxel / 2) + 0.25 * at(voxel / 2 + voxel % 2 * 2 - 1);
        kernel.at(axis, voxel - half - radius) / interpolated
    };
    let factor = (half..=half + 2 * radius).map(shortfall).fold(0.0, f64::max);
    shape.iter().map(|value| value * factor).collect()
}

/// Finite, for a kernel that is all in one voxel.
pub fn to_u(ale: f64) -> f64 {
    -(-ale.min(0.9999)).ln_1p()
}

pub struct Stamp {
    pub radius: [usize; 3],
    /// In the bound's units, with `WIDTH` zeros on each side.
    across: Halves<u16>,
    /// As shares of 32767.
    along: Halves<u16>,
    up: Halves<u16>,
}

impl Stamp {
    /// Adds the part from `skip` along x to `target`, whose planes have `rows` rows.
    #[inline(always)]
    pub fn add_to(&self, with: impl Instructions, halves: u8, skip: usize, target: &mut [Row], rows: usize) {
        let across = Row::load(&self.across[usize::from(halves & 1)][skip..]);
        let (along, up) = (&self.along[usize::from(halves >> 1 & 1)][..], &self.up[usize::from(halves >> 2 & 1)][..]);
        // At 2 mm a stamp has nine or ten rows, which stay in registers; at every voxel, seventeen or nineteen.
        let mut row = 0;
        while row < along.len() {
            let (along, target) = (&along[row..], &mut target[row..]);
            row += match along.len() {
                9 | 17 => add_rows::<9>(with, across, along, up, target, rows),
                10.. => add_rows::<10>(with, across, along, up, target, rows),
                8 => add_rows::<8>(with, across, along, up, target, rows),
                3..8 => add_rows::<3>(with, across, along, up, target, rows),
                _ => add_rows::<1>(with, across, along, up, target, rows),
            };
        }
    }
}

#[inline(always)]
fn add_rows<const N: usize>(
    with: impl Instructions,
    across: Row,
    along: &[u16],
    up: &[u16],
    target: &mut [Row],
    rows: usize,
) -> usize {
    // Makes up for each product's rounding, in the lanes that the kernel reaches.
    let carry = with.min(across, Row::splat(1));
    let mut plane = [across; N];
    for (row, &weight) in plane.iter_mut().zip(&along[..N]) {
        *row = with.add(with.scale(across, Row::splat(weight)), carry);
    }
    for (level, &weight) in up.iter().enumerate() {
        for (sum, &row) in target[level * rows..][..N].iter_mut().zip(&plane) {
            *sum = with.saturating_add(*sum, with.add(with.scale(row, Row::splat(weight)), carry));
        }
    }
    N
}
