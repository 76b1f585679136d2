//! Exchanging experiments between two groups.
//!
//! In u = -ln(1 - activation) the two groups' sums add to a constant, so their difference in ALE rises with the
//! first group's sum, which stands for it here. Each voxel's u are scaled to whole numbers that single precision adds
//! exactly: a tie is then a tie, in any order of addition and on any processor.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cohortex_numerics::cluster::Clusters;
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::permutation::p_value;
use cohortex_numerics::vectorised;
use cohortex_task::Random;
use serde::{Deserialize, Serialize};

use crate::activation::Maps;

/// The shuffles that are summed side by side.
const BATCH: usize = 64;
type Sums = Lanes<f32, BATCH>;
/// What a voxel's weights add up to, with room below 2²⁴ for their rounding.
const TOTAL: f64 = 16e6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Weight {
    experiment: u32,
    value: f32,
}

/// The experiments that reach each of some voxels.
pub struct Weights {
    pub entries: Vec<Weight>,
    /// Where each voxel's entries end.
    pub ends: Vec<u32>,
}

impl Weights {
    /// `voxels` are places among the mask's.
    pub fn new(maps: &mut Maps<f64>, voxels: &[u32]) -> Self {
        let mut weights = Self { entries: Vec::new(), ends: Vec::new() };
        for &voxel in voxels {
            let mut reaching = maps.in_voxel(voxel as usize);
            reaching.iter_mut().for_each(|(_, value)| *value = -(-value.min(1.0 - 1e-12)).ln_1p());
            let scale = TOTAL / reaching.iter().map(|(_, u)| u).sum::<f64>();
            let weight = |(experiment, u): (usize, f64)| Weight {
                experiment: experiment as u32,
                value: (u * scale).round() as f32,
            };
            weights.entries.extend(reaching.into_iter().map(weight).filter(|weight| weight.value > 0.0));
            weights.ends.push(weights.entries.len() as u32);
        }
        weights
    }

    fn of(&self, voxel: usize) -> &[Weight] {
        &self.entries[voxel.checked_sub(1).map_or(0, |before| self.ends[before]) as usize..self.ends[voxel] as usize]
    }

    #[inline(always)]
    fn sums(&self, voxel: usize, in_first: &[Sums]) -> Sums {
        let mut sums = Sums::default();
        for weight in self.of(voxel) {
            sums += in_first[weight.experiment as usize] * weight.value;
        }
        sums
    }
}

/// Two groups whose experiments are listed one group after the other.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Exchange {
    pub sizes: [usize; 2],
    pub random: Random,
}

impl Exchange {
    /// Visits batches of shuffles: their numbers, and for each experiment a 1 in the lanes that put it first.
    #[inline(always)]
    fn batches(&self, shuffles: Range<u64>, mut visit: impl FnMut(Range<u64>, &[Sums])) {
        let (count, mut order) = (self.sizes[0] + self.sizes[1], Vec::new());
        let mut in_first = vec![Sums::default(); count];
        for start in shuffles.clone().step_by(BATCH) {
            let batch = start..shuffles.end.min(start + BATCH as u64);
            // Spare lanes hold NaN, which compares as false.
            in_first.fill(Sums::from_fn(|lane| if lane < (batch.end - start) as usize { 0.0 } else { f32::NAN }));
            for (lane, shuffle) in batch.clone().enumerate() {
                let mut stream = self.random.stream(shuffle);
                order.clear();
                order.extend(0..count as u32);
                for taken in 0..self.sizes[0] {
                    order.swap(taken, taken + stream.below(count - taken));
                    in_first[order[taken] as usize][lane] = 1.0;
                }
            }
            visit(batch, &in_first);
        }
    }

    /// Tests each voxel against `shuffles` of them. `rank` is how many values may be at least as extreme as one that
    /// passes, itself included; without it no bounds are found.
    pub fn test(&self, weights: &Weights, shuffles: u64, rank: Option<usize>) -> Vec<Tested> {
        let observed =
            |voxel| weights.of(voxel).iter().filter(|w| (w.experiment as usize) < self.sizes[0]).map(|w| w.value).sum();
        let observed: Vec<f32> = (0..weights.ends.len()).map(observed).collect();
        vectorised!({
            let mut counts = vec![[0; 2]; observed.len()];
            let start = |sum: f32| rank.map(|rank| [sum, -sum].map(|value| Highest::new(rank + 1, value)));
            let mut extremes: Vec<_> = observed.iter().copied().map(start).collect();
            self.batches(
                0..shuffles,
                #[inline(always)]
                |_, in_first| {
                    for (voxel, &observed) in observed.iter().enumerate() {
                        let sums = weights.sums(voxel, in_first);
                        counts[voxel][0] += sums.0.iter().map(|&sum| u32::from(sum >= observed)).sum::<u32>();
                        counts[voxel][1] += sums.0.iter().map(|&sum| u32::from(sum <= observed)).sum::<u32>();
                        if let Some([high, low]) = &mut extremes[voxel] {
                            high.offer(&sums);
                            low.offer(&-sums);
                        }
                    }
                },
            );
            let bounds = |both: Option<[Highest; 2]>| both.map_or([f32::INFINITY; 2], |both| both.map(Highest::last));
            counts.into_iter().zip(extremes).map(|(counts, both)| Tested { counts, bounds: bounds(both) }).collect()
        })
    }

    /// Adds to each shuffle's two lists the `voxels` that pass upwards and downwards.
    pub fn passing(
        &self,
        weights: &Weights,
        tested: &[Tested],
        voxels: &[u32],
        first: u64,
        lists: &mut [[Vec<u32>; 2]],
    ) {
        vectorised!(self.batches(
            first..first + lists.len() as u64,
            #[inline(always)]
            |batch, in_first| {
                let lists = &mut lists[(batch.start - first) as usize..];
                for (index, (tested, &voxel)) in tested.iter().zip(voxels).enumerate() {
                    let sums = weights.sums(index, in_first);
                    above(&sums, tested.bounds[0], |lane| lists[lane][0].push(voxel));
                    above(&-sums, tested.bounds[1], |lane| lists[lane][1].push(voxel));
                }
            },
        ));
    }
}

/// The voxels of a shuffle's largest cluster of one sign.
pub fn largest_cluster(clusters: &mut Clusters, lists: &[Vec<u32>; 2]) -> u32 {
    lists.iter().map(|voxels| clusters.label(voxels.iter().copied()).largest_size()).fold(0, u32::max)
}

/// What the shuffles showed at one voxel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tested {
    /// The shuffles at least as high as the observed groups, and at least as low.
    counts: [u32; 2],
    /// A shuffle passes if its sum exceeds the first, or its negated sum the second. The observed groups count as
    /// one of the shuffles in setting these, so they and every shuffle are judged alike.
    bounds: [f32; 2],
}

impl Tested {
    /// The smaller one-sided p, and its sign: positive if the first group is the higher.
    pub fn one_sided(&self, shuffles: u64) -> (f64, f32) {
        let [higher, lower] = self.counts;
        (p_value(higher.min(lower).into(), shuffles), if higher < lower { 1.0 } else { -1.0 })
    }

    /// Whether fewer than `rank` shuffles are as extreme.
    pub fn passes(&self, rank: usize) -> bool {
        (self.counts[0].min(self.counts[1]) as usize) < rank
    }
}

#[inline(always)]
fn above(values: &Sums, bound: f32, mut visit: impl FnMut(usize)) {
    let mut flags = [0u8; BATCH];
    for (flag, &value) in flags.iter_mut().zip(&values.0) {
        *flag = u8::from(value > bound);
    }
    // The product moves the low bit of each byte into the top byte.
    let pack = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let mut bits = flags.as_chunks().0.iter().rev().fold(0, |bits, bytes| bits << 8 | pack(bytes));
    while bits != 0 {
        visit(bits.trailing_zeros() as usize);
        bits &= bits - 1;
    }
}

/// Finds the `count`-th highest of a stream of values while holding few of them.
struct Highest {
    count: usize,
    kept: Vec<f32>,
    floor: f32,
}

impl Highest {
    fn new(count: usize, first: f32) -> Self {
        Self { count, kept: vec![first], floor: f32::NEG_INFINITY }
    }

    #[inline(always)]
    fn offer(&mut self, values: &Sums) {
        above(values, self.floor, |lane| self.kept.push(values[lane]));
        if self.kept.len() > 3 * self.count {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.floor = *self.kept.select_nth_unstable_by(self.count - 1, |a, b| b.total_cmp(a)).1;
        self.kept.truncate(self.count);
    }

    fn last(mut self) -> f32 {
        self.trim();
        self.floor
    }
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::cluster::{Connectivity, Lattice};
    use cohortex_numerics::permutation::{Null, significant_rank};

    use super::*;
    use crate::activation::plain;

    #[test]
    fn shuffles_are_judged_as_their_differences_in_ale_are() {
        let mask = plain::mask([4, 4, 3], [2.0; 3]);
        let (experiments, voxels) =
            (plain::experiments(&mask, 14, 2), (0..mask.voxels.len() as u32).collect::<Vec<_>>());
        let (maps, exchange) =
            (plain::maps(&mask, &experiments), Exchange { sizes: [5, 9], random: Random::new(0, "test") });
        let difference = |is_first: &dyn Fn(usize) -> bool| {
            let side = |first| (0..14).filter(|&e| is_first(e) == first).map(|e| maps[e].clone()).collect::<Vec<_>>();
            assert_eq!(side(true).len(), 5);
            plain::ale(&side(true)).into_iter().zip(plain::ale(&side(false))).map(|(a, b)| a - b).collect::<Vec<_>>()
        };
        let mut all = vec![difference(&|experiment| experiment < 5)];
        exchange.batches(0..99, |batch, in_first| {
            all.extend((0..batch.count()).map(|lane| difference(&|experiment| in_first[experiment][lane] == 1.0)));
        });
        let reaching = |own: usize, voxel: usize, sign: f64| {
            all.iter().filter(|other| sign * (other[voxel] - all[own][voxel]) >= -1e-12).count()
        };
        let weights = Weights::new(&mut Maps::new(&mask, &experiments), &voxels);
        let (tested, mut lists) = (exchange.test(&weights, 99, Some(5)), vec![[Vec::new(), Vec::new()]; 80]);
        exchange.passing(&weights, &tested, &voxels, 19, &mut lists);
        for (voxel, tested) in tested.iter().enumerate() {
            assert_eq!(tested.counts, [1.0, -1.0].map(|sign| reaching(0, voxel, sign) as u32 - 1));
            for (shuffle, lists) in (20..).zip(&lists) {
                let expected = [1.0, -1.0].map(|sign| reaching(shuffle, voxel, sign) <= 5);
                assert_eq!(lists.each_ref().map(|list| list.contains(&(voxel as u32))), expected);
            }
        }
    }

    #[test]
    fn random_splits_give_five_percent_of_family_wise_errors() {
        let (mask, rank) = (plain::mask([11, 12, 10], [4.0; 3]), significant_rank(0.1 / 2.0, 99));
        let lattice = Lattice::grid(mask.grid().shape, Connectivity::Faces);
        let (mut clusters, mut errors) = (Clusters::new(&lattice), 0);
        for seed in 0..1000 {
            let mut maps = Maps::new(&mask, &plain::experiments(&mask, 20, seed));
            let reaching = (0..).zip(maps.ale()).filter(|(_, ale)| *ale > 0.08);
            let places: Vec<u32> = reaching.map(|(place, _)| place).collect();
            let voxels: Vec<u32> = places.iter().map(|&place| mask.voxels[place as usize]).collect();
            let (exchange, weights) =
                (Exchange { sizes: [8, 12], random: Random::new(seed, "test") }, Weights::new(&mut maps, &places));
            let (tested, mut lists) = (exchange.test(&weights, 99, Some(rank)), vec![[Vec::new(), Vec::new()]; 99]);
            exchange.passing(&weights, &tested, &voxels, 0, &mut lists);
            let null = Null::new(lists.iter().map(|lists| largest_cluster(&mut clusters, lists).into()));
            let observed = [1.0, -1.0].map(|sign| {
                let passing =
                    voxels.iter().zip(&tested).filter(|(_, own)| own.passes(rank) && own.one_sided(99).1 == sign);
                passing.map(|(&voxel, _)| voxel).collect()
            });
            errors += u32::from(null.p_at_least(largest_cluster(&mut clusters, &observed).into()) <= 0.05);
        }
        println!("errors in 1,000: {errors}");
        // The central 99% of Binomial(1000, 0.05).
        assert!((33..=69).contains(&errors), "{errors}");
    }
}
