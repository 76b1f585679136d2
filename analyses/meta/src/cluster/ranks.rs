//! The ranks of a map's values, without sorting the map: it takes only values that its kernel has.

use cohortex_numerics::vectorised;

use crate::activation::{Kernel, Maps};
use crate::mask::Mask;

pub struct Ranks {
    /// For each kernel, its values from 0 upwards. Single precision joins those that differ only by rounding.
    levels: Vec<Vec<f32>>,
    kernel_of: Vec<u32>,
    /// For each experiment and level, the mean rank less that of the zeros.
    ranks: Vec<Vec<f32>>,
}

impl Ranks {
    pub fn new(mask: &Mask, maps: &mut Maps<f64>) -> Self {
        let mut ranks = Self {
            levels: maps.kernels().iter().map(levels).collect(),
            kernel_of: maps.kernel_of().into(),
            ranks: vec![],
        };
        let mut counts: Vec<_> =
            ranks.kernel_of.iter().map(|&kernel| vec![0u32; ranks.levels[kernel as usize].len()]).collect();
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
        self.levels[self.kernel_of[experiment] as usize].partition_point(|&level| level < value)
    }

    #[inline(always)]
    pub fn of(&self, experiment: usize, value: f32) -> f32 {
        self.ranks[experiment][self.level(experiment, value)]
    }
}

fn levels(kernel: &Kernel) -> Vec<f32> {
    let [x, y, z] = &kernel.profiles;
    let products = x.iter().flat_map(|x| y.iter().flat_map(move |y| z.iter().map(move |z| (x * y * z) as f32)));
    let mut levels: Vec<_> = products.chain([0.0]).collect();
    levels.sort_unstable_by(f32::total_cmp);
    levels.dedup();
    levels
}
