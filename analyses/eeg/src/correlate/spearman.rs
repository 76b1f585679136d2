//! Spearman's ρ of a few variables with very many columns.

use cohortex_numerics::descriptive::ranks;
use cohortex_numerics::vectorised;

use crate::sorting::{Keys, LANES, Network, Wide};

/// The keys keep 16 bits for the value.
pub const TRIAL_LIMIT: usize = 1 << 16;

/// Variables that have values in the same trials, and so share each column's ranks.
pub struct Spearman {
    network: Network,
    /// Each variable's ranks, centred and of length 1; zeros if it is constant.
    variables: Vec<Vec<f32>>,
    /// The low bits of a key hold the trial.
    trial_bits: u32,
    keys: Vec<Keys>,
    /// Each trial's rank less the mean rank.
    ranks: Vec<Wide>,
}

impl Spearman {
    /// Each variable has a value for each trial.
    pub fn new(variables: &[Vec<f64>]) -> Self {
        let trials = variables[0].len();
        assert!((1..=TRIAL_LIMIT).contains(&trials));
        let unit_ranks = |values: &Vec<f64>| {
            let centred: Vec<_> = ranks(values).iter().map(|rank| rank - (trials + 1) as f64 / 2.0).collect();
            let length = centred.iter().map(|rank| rank * rank).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            centred.iter().map(|rank| (rank / length) as f32).collect()
        };
        Self {
            network: Network::new(trials),
            variables: variables.iter().map(unit_ranks).collect(),
            // An `f32` holds whole numbers of 24 bits.
            trial_bits: trials.next_power_of_two().ilog2().max(9),
            keys: vec![Keys::default(); trials],
            ranks: vec![Wide::default(); trials],
        }
    }

    /// Each variable's ρ with sixteen columns of finite values; 0 where either side is constant.
    pub fn correlate(&mut self, columns: &[Wide]) -> impl Iterator<Item = [f64; LANES]> {
        self.make_keys(columns);
        self.network.sort(&mut self.keys);
        let squares = self.rank(columns);
        let ranks = &self.ranks[..];
        self.variables.iter().map(move |variable| {
            let sums = vectorised!({
                let mut sums = [0.0; LANES];
                // Short sums, since `f32` would lose digits in long ones.
                for (ranks, weights) in ranks.chunks(32).zip(variable.chunks(32)) {
                    let mut part = Wide::default();
                    for (rank, &weight) in ranks.iter().zip(weights) {
                        part = rank.mul_add(Wide::splat(weight), part);
                    }
                    for lane in 0..LANES {
                        sums[lane] += f64::from(part[lane]);
                    }
                }
                sums
            });
            std::array::from_fn(|lane| {
                if squares[lane] > 0.0 { (sums[lane] / squares[lane].sqrt()).clamp(-1.0, 1.0) } else { 0.0 }
            })
        })
    }

    /// A key is the value's place between its column's extremes, then the trial. Rounding never reverses an order.
    fn make_keys(&mut self, columns: &[Wide]) {
        const WHOLE: f32 = (1 << 23) as f32;
        let (keys, trial_bits) = (&mut self.keys[..], self.trial_bits);
        vectorised!({
            let (mut least, mut most) = (columns[0], columns[0]);
            for &values in columns {
                (least, most) = (least.min(values), most.max(values));
            }
            let top = Wide::splat((u32::MAX >> trial_bits) as f32);
            let scale = (top / (most - least)).min(Wide::splat(f32::MAX));
            for ((key, &values), trial) in keys.iter_mut().zip(columns).zip(0_u32..) {
                // Adding 2²³ leaves the rounded place in the low bits.
                *key = (((values - least) * scale).min(top) + WHOLE).map(|place| place.to_bits() << trial_bits | trial);
            }
        });
    }

    /// Sets `ranks` from the sorted keys, and gives each column's sum of their squares.
    fn rank(&mut self, columns: &[Wide]) -> [f64; LANES] {
        let (keys, ranks, trial_bits) = (&self.keys[..], &mut self.ranks[..], self.trial_bits);
        let (count, trial_of) = (keys.len() as f64, move |key: u32| (key & ((1 << trial_bits) - 1)) as usize);
        let middle = (count as f32 - 1.0) / 2.0;
        for (key, place) in keys.iter().zip(0_u32..) {
            let rank = place as f32 - middle;
            for lane in 0..LANES {
                ranks[trial_of(key[lane])][lane] = rank;
            }
        }

        // Where keys share their place, the values themselves decide.
        let (mut squares, mut shared) = ([(count.powi(3) - count) / 12.0; LANES], Vec::new());
        for (mut below, lane) in shared_places(keys, trial_bits) {
            let run = keys[below..].iter().take_while(|key| (key[lane] ^ keys[below][lane]) >> trial_bits == 0);
            shared.clear();
            shared.extend(run.map(|key| trial_of(key[lane])));
            shared.sort_unstable_by(|&a, &b| columns[a][lane].total_cmp(&columns[b][lane]));
            for tied in shared.chunk_by(|&a, &b| columns[a][lane] == columns[b][lane]) {
                let rank = below as f32 + (tied.len() - 1) as f32 / 2.0 - middle;
                tied.iter().for_each(|&trial| ranks[trial][lane] = rank);
                squares[lane] -= (tied.len().pow(3) - tied.len()) as f64 / 12.0;
                below += tied.len();
            }
        }
        squares
    }
}

/// The first row and the lane of each run of sorted keys that differ only in their trial.
fn shared_places(keys: &[Keys], trial_bits: u32) -> Vec<(usize, usize)> {
    vectorised!({
        let (mut starts, mut shared_before) = (Vec::new(), 0_u16);
        for (row, pair) in keys.windows(2).enumerate() {
            let (gaps, mut shared) = (pair[0].zip(pair[1], |a, b| (a ^ b) >> trial_bits), 0_u16);
            for lane in 0..LANES {
                shared |= u16::from(gaps[lane] == 0) << lane;
            }
            let mut starting = shared & !std::mem::replace(&mut shared_before, shared);
            while starting != 0 {
                starts.push((row, starting.trailing_zeros() as usize));
                starting &= starting - 1;
            }
        }
        starts
    })
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::*;

    fn plain(a: &[f64], b: &[f64]) -> f64 {
        let centred = |values: &[f64]| {
            ranks(values).iter().map(|rank| rank - (values.len() + 1) as f64 / 2.0).collect::<Vec<_>>()
        };
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let (a, b) = (centred(a), centred(b));
        dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt().max(f64::MIN_POSITIVE)
    }

    #[test]
    fn ties_outliers_and_constants_give_the_plain_result() {
        let mut stream = Random::new(0, "test").stream(0);
        for trials in [1, 2, 7, 600, 1500] {
            let mut draw = |lane: usize, trial: usize| match (lane, stream.normal() as f32) {
                (0, _) => 4.0,
                (1, value) => value.round() * 0.0,
                (2, value) => (value * 3.0).round(),
                (3, _) if trial < 2 => [f32::MAX, f32::MIN][trial],
                (4, _) if trial == 0 => 1e7,
                (5, value) => value * 1e-40,
                (6, value) => 2e5 + value,
                (_, value) => value + trial as f32 / 300.0,
            };
            let columns: Vec<_> = (0..trials).map(|trial| Wide::from_fn(|lane| draw(lane, trial))).collect();
            let variable = |value: fn(usize) -> usize| (0..trials).map(|trial| value(trial) as f64).collect::<Vec<_>>();
            let variables = [variable(|trial| trial), variable(|trial| trial % 3), variable(|_| 1)];
            for (found, variable) in Spearman::new(&variables).correlate(&columns).zip(&variables) {
                for (lane, found) in found.into_iter().enumerate() {
                    let column: Vec<f64> = columns.iter().map(|values| values[lane].into()).collect();
                    assert!((found - plain(&column, variable)).abs() < 2e-7, "{trials} trials, lane {lane}");
                }
            }
        }
    }
}
