//! The ranks of a map's values, without sorting the map: it takes only values that its kernel has.

use cohortex_numerics::vectorised;

use crate::activation::{Kernel, Maps};
use crate::mask::Mask;

pub struct Ranks {
    /// For each kernel.
    levels: Vec<Levels>,
    kernel_of: Vec<u32>,
    /// For each experiment and level, the mean rank less that of the zeros.
    ranks: Vec<Vec<f32>>,
}

impl Ranks {
    pub fn new(mask: &Mask, maps: &mut Maps<f64>) -> Self {
        let mut ranks = Self {
            levels: maps.kernels().iter().map(Levels::new).collect(),
            kernel_of: maps.kernel_of().into(),
            ranks: vec![],
        };
        let mut counts: Vec<_> =
            ranks.kernel_of.iter().map(|&kernel| vec![0u32; ranks.levels[kernel as usize].values.len()]).collect();
        let (lookup, tally) = (&ranks, &mut counts);
        vectorised!(for (cell, lanes) in mask.cells() {
            maps.in_cell(cell, |experiment, map| {
                for (lane, value) in map.0.into_iter().enumerate() {
                    tally[experiment][lookup.level(experiment, value as f32)] += u32::from(lanes >> lane & 1);
                }
            });
        });
        let of_levels = |mut counts: Vec<u32>| {
            counts[0] = mask.voxels.len() as u32 - counts[1..].iter().sum::<u32>();
            let mut below = -0.5 * f64::from(counts[0]);
            let middle = |&count: &u32| {
                below += f64::from(count);
                (below - 0.5 * f64::from(count)) as f32
            };
            counts.iter().map(middle).collect()
        };
        ranks.ranks = counts.into_iter().map(of_levels).collect();
        ranks
    }

    #[inline(always)]
    fn level(&self, experiment: usize, value: f32) -> usize {
        self.levels[self.kernel_of[experiment] as usize].place(value)
    }

    #[inline(always)]
    pub fn of(&self, experiment: usize, value: f32) -> f32 {
        self.ranks[experiment][self.level(experiment, value)]
    }
}

/// A kernel's values.
struct Levels {
    /// From 0 upwards. Single precision joins those that differ only by rounding.
    values: Vec<f32>,
    /// The [`stretch`] below that of the least value above 0.
    lowest: usize,
    /// For each stretch from `lowest` on, its first value. Most have only one, so a search seldom goes further.
    firsts: Vec<u32>,
}

/// Which thirty-second of which octave a value lies in.
#[inline(always)]
fn stretch(value: f32) -> usize {
    (value.to_bits() >> 18) as usize
}

impl Levels {
    fn new(kernel: &Kernel) -> Self {
        let [x, y, z] = &kernel.profiles;
        let products = x.iter().flat_map(|x| y.iter().flat_map(move |y| z.iter().map(move |z| (x * y * z) as f32)));
        let mut values: Vec<_> = products.chain([0.0]).collect();
        values.sort_unstable_by(f32::total_cmp);
        values.dedup();
        let (lowest, highest) = (stretch(values[1]).saturating_sub(1), stretch(values[values.len() - 1]));
        let first = |own| values.partition_point(|&value| stretch(value).max(lowest) < own) as u32;
        Self { firsts: (lowest..=highest).map(first).collect(), values, lowest }
    }

    #[inline(always)]
    fn place(&self, value: f32) -> usize {
        let mut place = self.firsts[stretch(value).saturating_sub(self.lowest)] as usize;
        while self.values[place] < value {
            place += 1;
        }
        place
    }
}
