//! The distribution of ALE at a voxel when the experiments are independent (Eickhoff et al. 2012).

use cohortex_numerics::vectorised;

use crate::activation::Maps;
use crate::foci::Experiment;
use crate::mask::{LANES, Mask};

/// From an ALE of 0 to one of 1.
const BINS: usize = 100_000;
const LEAST_P: f64 = 1e-300;
/// Masses are kept times this, so that none that matters is subnormal, which is slow.
const SCALE: f64 = 1e100;
const NEGLIGIBLE: f64 = 1e-220;

/// The bins that an experiment's map has, and the share of the mask in each.
pub type Histogram = Vec<(u32, f64)>;

#[inline(always)]
pub fn bin(value: f64) -> usize {
    (value * BINS as f64 + 0.5) as usize
}

pub fn histograms(mask: &Mask, experiments: &[Experiment]) -> Vec<Histogram> {
    let peaks = Maps::<f64>::new(mask, experiments).kernels().iter().map(|kernel| bin(kernel.peak())).max();
    let width = peaks.unwrap_or(0) + 1;
    let mut histograms = Vec::new();
    for batch in experiments.chunks((1 << 19) / width) {
        let mut maps = Maps::<f64>::new(mask, batch);
        let mut counts = vectorised!({
            let mut counts = vec![0u32; batch.len() * width];
            for (cell, lanes) in mask.cells() {
                let scales: [f64; LANES] = std::array::from_fn(|lane| f64::from(lanes >> lane & 1) * BINS as f64);
                maps.in_cell(
                    cell,
                    #[inline(always)]
                    |experiment, map| {
                        // Most of a kernel lies in the first bin, which is counted by subtraction.
                        if map.0.iter().fold(false, |any, &value| any | (value * BINS as f64 >= 0.5)) {
                            for (value, scale) in map.0.iter().zip(scales) {
                                counts[experiment * width + (value * scale + 0.5) as u32 as usize] += 1;
                            }
                        }
                    },
                );
            }
            counts
        });
        for counts in counts.chunks_mut(width) {
            counts[0] = mask.voxels.len() as u32 - counts[1..].iter().sum::<u32>();
            let used = (0..).zip(&*counts).filter(|(_, count)| **count > 0);
            histograms.push(used.map(|(bin, &count)| (bin, f64::from(count) / mask.voxels.len() as f64)).collect());
        }
    }
    histograms
}

/// For each bin up to `top`, the probability of that bin or a higher one.
pub fn tails(histograms: &[Histogram], top: usize) -> Vec<f64> {
    // A fold only moves mass upwards, so all that has reached `top` is one number.
    let room = top + histograms.iter().flatten().map(|&(bin, _)| bin as usize).max().unwrap_or(0) + 1;
    let (mut mass, mut next, mut beyond) = (vec![0.0; room], vec![0.0; room], 0.0);
    mass[0] = SCALE;
    let mut live = 0..1;
    for histogram in histograms {
        fold(&mass[..live.end], live.start, histogram, &mut next);
        mass[live.clone()].fill(0.0);
        std::mem::swap(&mut mass, &mut next);
        beyond += mass[top..].iter().sum::<f64>();
        mass[top..].fill(0.0);
        let matters = |mass: &f64| *mass > NEGLIGIBLE;
        live = mass.iter().position(matters).unwrap_or(0)..mass.iter().rposition(matters).map_or(0, |last| last + 1);
        mass[..live.start].fill(0.0);
        mass[live.end..].fill(0.0);
    }
    mass.truncate(top + 1);
    for mass in mass.iter_mut().rev() {
        beyond += *mass;
        *mass = (beyond / SCALE).clamp(LEAST_P, 1.0);
    }
    mass
}

/// Adds the mass of bins a (from `first`) and b to the bin nearest a + b - ab. That is a plus a shift which changes
/// only now and then, so the work is runs of multiply-adds.
fn fold(mass: &[f64], first: usize, histogram: &Histogram, next: &mut [f64]) {
    const IN_CACHE: usize = 1024;
    vectorised!(for start in (first..mass.len()).step_by(IN_CACHE) {
        let end = mass.len().min(start + IN_CACHE);
        for &(b, share) in histogram {
            let (b, mut a) = (b as usize, start);
            while a < end {
                let overlap = (a * b + BINS / 2) / BINS;
                let stop = if b == 0 { end } else { end.min((overlap * BINS + BINS / 2).div_ceil(b)) };
                for (to, from) in next[a + b - overlap..].iter_mut().zip(&mass[a..stop]) {
                    *to += share * from;
                }
                a = stop;
            }
        }
    });
}

/// The least ALE whose p is at most `p`: the lower edge of its bin.
pub fn threshold(histograms: &[Histogram], p: f64) -> f64 {
    let mut top = 4096;
    loop {
        if let Some(bin) = tails(histograms, top).iter().position(|&tail| tail <= p) {
            return (bin as f64 - 0.5).max(0.5) / BINS as f64;
        }
        top *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activation::plain;

    #[test]
    fn the_fold_in_runs_is_the_plain_one() {
        let mask = plain::mask([14, 12, 13], [3.0; 3]);
        let experiments = plain::experiments(&mask, 6, 1);
        let mut mass = vec![1.0];
        for map in plain::maps(&mask, &experiments) {
            let (mut counts, mut next) = (std::collections::BTreeMap::new(), vec![0.0; mass.len() + 5000]);
            map.iter().for_each(|&value| *counts.entry(bin(value)).or_insert(0.0) += 1.0 / map.len() as f64);
            for (a, mass) in mass.iter().enumerate() {
                for (&b, share) in &counts {
                    next[((a + b) as f64 - (a * b) as f64 / 1e5 - 0.5).ceil() as usize] += mass * share;
                }
            }
            mass = next;
        }
        let histograms = histograms(&mask, &experiments);
        let (short, long) = (tails(&histograms, 3000), tails(&histograms, 20_000));
        for bin in (0..=20_000).step_by(250) {
            let expected = mass[bin..].iter().sum::<f64>().max(LEAST_P);
            assert!((short.get(bin).unwrap_or(&long[bin]) / expected - 1.0).abs() < 1e-9, "bin {bin}");
        }
        let first = bin(threshold(&histograms, 1e-4) + 1e-9);
        assert!(first > 4096 && long[first] <= 1e-4 && long[first - 1] > 1e-4);
    }
}
