//! The area under the ROC curve: the share of pairs in which class 1 scores higher, ties counting half.

use cohortex_numerics::descriptive::ranks;
use cohortex_numerics::vectorised;

use crate::sorting::{Keys, LANES, Network, Wide};

pub fn auc(scores: &[f64], labels: &[bool]) -> f64 {
    let ones = labels.iter().filter(|&&class| class).count() as f64;
    let rank_sum: f64 = ranks(scores).iter().zip(labels).filter(|(_, class)| **class).map(|(rank, _)| rank).sum();
    (rank_sum - ones * (ones + 1.0) / 2.0) / (ones * (labels.len() as f64 - ones))
}

/// Of sixteen labellings with these class counts. A score's last bit gives way to its class.
pub fn auc_in_lanes(network: &Network, scores: &[Wide], signs: &[Wide], counts: [usize; 2]) -> [f64; LANES] {
    let mut keys = vec![Keys::default(); scores.len()];
    let keys = &mut keys[..];
    let twice_the_pairs = vectorised!({
        for ((key, score), &sign) in keys.iter_mut().zip(scores).zip(signs) {
            *key = score.zip(sign, |score, sign| {
                let bits = (score + 0.0).to_bits();
                let ordered = bits ^ ((bits as i32 >> 31) as u32 | 1 << 31);
                ordered & !1 | u32::from(sign > 0.0)
            });
        }
        network.sort(keys);
        // Among equal scores class 0 comes first, so `zeros` includes those that tie, and `lower` does not.
        let (mut last, mut zeros, mut lower, mut sum) = <(Keys, Keys, Keys, Keys)>::default();
        for &key in &*keys {
            lower = Keys::from_fn(|lane| if key[lane] >> 1 == last[lane] >> 1 { lower[lane] } else { zeros[lane] });
            let class = key.map(|key| key & 1);
            sum += (zeros + lower) * class;
            (zeros, last) = (zeros + 1 - class, key);
        }
        sum
    });
    twice_the_pairs.0.map(|twice| f64::from(twice) / (2 * counts[0] * counts[1]) as f64)
}
