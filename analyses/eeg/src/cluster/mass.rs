//! Clusters of the one-sample t under sign flips of subjects.
//!
//! A flip leaves each point's sum of squares alone. With that scaled to 1, t depends only on the sum s of the
//! flipped values, t = s·√((n − 1)/(n − s²)), and the threshold on t is one bound on s for all points.

use cohortex_numerics::cluster::{Clusters, Lattice, Run};
use cohortex_numerics::distributions::t_isf;
use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

/// Consecutive samples of one channel.
type Eight = Lanes<f64, 8>;
/// Flips whose sums stay in registers together.
const TOGETHER: usize = 6;

pub struct Maps {
    subjects: usize,
    times: usize,
    /// Channel by channel and eight samples at a time, each subject's scaled values.
    values: Vec<Eight>,
    bound: f64,
    lattice: Lattice,
}

pub struct Cluster {
    pub mass: f64,
    pub runs: Vec<Run>,
}

/// The runs beyond the threshold and their masses: the positive ones, then the negative.
type Beyond = [Vec<(Run, f64)>; 2];

impl Maps {
    /// Each map is channels × times. `cluster_p` is two-sided.
    pub fn new(
        maps: &[Vec<f64>],
        [channels, times]: [usize; 2],
        neighbours: &[(usize, usize)],
        cluster_p: f64,
    ) -> Self {
        let mut values = Vec::with_capacity(channels * times.div_ceil(8) * maps.len());
        for (channel, first) in
            (0..channels).flat_map(|channel| (0..times).step_by(8).map(move |first| (channel, first)))
        {
            let eight = |map: &Vec<f64>| {
                Eight::from_fn(|lane| if first + lane < times { map[channel * times + first + lane] } else { 0.0 })
            };
            let squares = maps.iter().map(eight).fold(Eight::default(), |sum, values| sum + values * values);
            let scale = squares.map(|sum| if sum > 0.0 { sum.sqrt().recip() } else { 0.0 });
            values.extend(maps.iter().map(|map| eight(map) * scale));
        }
        let count = maps.len() as f64;
        let limit = t_isf(cluster_p / 2.0, count - 1.0);
        let lattice = Lattice::channels_by_time(channels, times, neighbours.iter().copied());
        Self {
            subjects: maps.len(),
            times,
            values,
            bound: limit * (count / (count - 1.0 + limit * limit)).sqrt(),
            lattice,
        }
    }

    #[inline(always)]
    fn t_of(&self, sum: f64) -> f64 {
        let count = self.subjects as f64;
        // Subjects who agree exactly would give infinity.
        sum * ((count - 1.0) / (count - sum * sum).max(1e-12)).sqrt()
    }

    fn channels(&self) -> impl Iterator<Item = &[Eight]> {
        self.values.chunks(self.times.div_ceil(8) * self.subjects)
    }

    /// Channels × times.
    pub fn t(&self) -> Vec<f64> {
        let sums = |eights: &[Eight]| eights.iter().fold(Eight::default(), |sum, &values| sum + values).0;
        let sums = self.channels().flat_map(|channel| channel.chunks(self.subjects).flat_map(sums).take(self.times));
        sums.map(|sum| self.t_of(sum)).collect()
    }

    /// Those of the maps as they are, by falling absolute mass.
    pub fn clusters(&self) -> Vec<Cluster> {
        let mut beyond: [Beyond; TOGETHER] = Default::default();
        self.find_runs(&vec![[1.0; TOGETHER]; self.subjects], &mut beyond);
        let (mut labeller, mut clusters) = (Clusters::new(&self.lattice), Vec::new());
        for runs in &beyond[0] {
            let first = clusters.len();
            clusters.extend(masses(&mut labeller, runs).into_iter().map(|mass| Cluster { mass, runs: Vec::new() }));
            labeller.runs().for_each(|(run, cluster)| clusters[first + cluster].runs.push(run));
        }
        clusters.sort_by(|a, b| b.mass.abs().total_cmp(&a.mass.abs()));
        clusters
    }

    /// The largest absolute mass under each flip, which has a sign for each subject.
    pub fn largest_masses(&self, flips: &[Vec<f64>]) -> Vec<f64> {
        let (mut labeller, mut largest) = (Clusters::new(&self.lattice), Vec::new());
        let mut beyond: [Beyond; TOGETHER] = Default::default();
        for flips in flips.chunks(TOGETHER) {
            let signs = |subject| std::array::from_fn(|flip| flips.get(flip).map_or(0.0, |signs| signs[subject]));
            self.find_runs(&(0..self.subjects).map(signs).collect::<Vec<_>>(), &mut beyond);
            for sides in &beyond[..flips.len()] {
                let masses = sides.iter().flat_map(|runs| masses(&mut labeller, runs));
                largest.push(masses.map(f64::abs).fold(0.0, f64::max));
            }
        }
        largest
    }

    fn find_runs(&self, signs: &[[f64; TOGETHER]], beyond: &mut [Beyond; TOGETHER]) {
        beyond.iter_mut().flatten().for_each(Vec::clear);
        // Whole words of 64 samples.
        let eights = self.times.div_ceil(64) * 8;
        let mut sums = vec![Eight::default(); TOGETHER * eights];
        vectorised!(for (channel, row) in self.channels().zip(0..) {
            for (place, values) in channel.chunks_exact(self.subjects).enumerate() {
                let mut own = [Eight::default(); TOGETHER];
                for (values, signs) in values.iter().zip(signs) {
                    for (sum, &sign) in own.iter_mut().zip(signs) {
                        *sum = values.mul_add(Eight::splat(sign), *sum);
                    }
                }
                for (flip, sum) in own.iter().enumerate() {
                    sums[flip * eights + place] = *sum;
                }
            }
            for (sums, sides) in sums.chunks_exact(eights).zip(&mut *beyond) {
                self.add_runs(row, sums, sides);
            }
        });
    }

    #[inline(always)]
    fn add_runs(&self, row: u32, sums: &[Eight], sides: &mut Beyond) {
        for (word, eights) in sums.as_chunks::<8>().0.iter().enumerate() {
            let mut passing = 0_u64;
            for (byte, eight) in eights.iter().enumerate() {
                let mut bits = 0_u8;
                for lane in 0..8 {
                    bits |= u8::from(eight[lane].abs() > self.bound) << lane;
                }
                passing |= u64::from(bits) << (8 * byte);
            }
            while passing != 0 {
                let bit = passing.trailing_zeros() as usize;
                passing &= passing - 1;
                let (sum, start) = (eights[bit / 8][bit % 8], (64 * word + bit) as u32);
                let runs = &mut sides[usize::from(sum < 0.0)];
                match runs.last_mut() {
                    Some((run, mass)) if (run.row, run.end) == (row, start) => {
                        (run.end, *mass) = (start + 1, *mass + self.t_of(sum))
                    }
                    _ => runs.push((Run { row, start, end: start + 1 }, self.t_of(sum))),
                }
            }
        }
    }
}

fn masses(labeller: &mut Clusters, runs: &[(Run, f64)]) -> Vec<f64> {
    let mut masses = vec![0.0; labeller.label_runs(runs.iter().map(|&(run, _)| run)).sizes().len()];
    labeller.runs().zip(runs).for_each(|((_, cluster), (_, mass))| masses[cluster] += mass);
    masses
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::descriptive::{mean, standard_error};
    use cohortex_numerics::permutation::{Null, SignFlips};
    use cohortex_task::{Random, Stream};

    use super::*;

    const SHAPE: [usize; 2] = [3, 70];
    const PAIRS: [(usize, usize); 1] = [(0, 2)];

    /// Smooth in time, and `effect` higher in samples 55 to 69 of the two channels that are neighbours.
    fn cohort(stream: &mut Stream, effect: f64) -> Vec<Vec<f64>> {
        let mut noise = 0.0;
        let mut value = |point: usize| {
            noise = 0.8 * noise + 0.6 * stream.normal();
            noise + if point % 70 >= 55 && point / 70 != 1 { effect } else { 0.0 }
        };
        (0..9).map(|_| (0..210).map(&mut value).collect()).collect()
    }

    fn flips(stream: &mut Stream, count: u64) -> Vec<Vec<f64>> {
        (0..count).map(|draw| SignFlips::new(9, count).signs(draw, || stream.word()).collect()).collect()
    }

    fn largest_by_flooding(cohort: &[Vec<f64>], signs: &[f64]) -> f64 {
        let flipped = |point: usize| cohort.iter().zip(signs).map(|(map, sign)| sign * map[point]).collect::<Vec<_>>();
        let mut t: Vec<_> = (0..210).map(flipped).map(|values| mean(&values) / standard_error(&values)).collect();
        let (lattice, mut largest) = (Lattice::channels_by_time(3, 70, PAIRS), 0.0_f64);
        for seed in 0..210 {
            let (sign, mut open, mut mass) = (t[seed].signum(), vec![seed as u32], 0.0);
            while let Some(point) = open.pop() {
                // scipy.stats.t.isf(0.025, 8)
                if sign * t[point as usize] > 2.306_004_135 {
                    mass += std::mem::take(&mut t[point as usize]).abs();
                    open.extend(lattice.neighbours(point));
                }
            }
            largest = largest.max(mass);
        }
        largest
    }

    #[test]
    fn masses_are_those_of_the_plain_statistic() {
        let mut stream = Random::new(1, "test").stream(0);
        let (cohort, flips) = (cohort(&mut stream, 0.8), flips(&mut stream, 50));
        for (found, signs) in Maps::new(&cohort, SHAPE, &PAIRS, 0.05).largest_masses(&flips).iter().zip(&flips) {
            assert!((found - largest_by_flooding(&cohort, signs)).abs() < 1e-9);
        }
    }

    #[test]
    fn a_planted_effect_is_found_and_noise_is_not() {
        let mut stream = Random::new(2, "test").stream(0);
        let mut best = |effect| {
            let maps = Maps::new(&cohort(&mut stream, effect), SHAPE, &PAIRS, 0.05);
            let null = Null::new(maps.largest_masses(&flips(&mut stream, 199)));
            maps.clusters().into_iter().next().map(|cluster| (null.p_at_least(cluster.mass.abs()), cluster))
        };
        let (p, cluster) = best(-2.0).unwrap();
        assert!(
            p <= 0.02 && cluster.mass < 0.0 && cluster.runs.iter().map(|run| (run.row, run.end)).eq([(0, 70), (2, 70)])
        );
        let false_alarms = (0..1000).filter(|_| best(0.0).is_some_and(|(p, _)| p <= 0.05)).count();
        assert!(
            (28..=73).contains(&false_alarms),
            "{false_alarms} of 1,000 is outside the 99.9% range of a rate of 5%"
        );
    }
}
