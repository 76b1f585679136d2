//! Addressed randomness. Draws are written on the generator's raw words, so no upgrade can move a result.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::Digest;

/// A family of numbered streams, from [`Cx::random`](crate::Cx::random). As a job's field it puts the seed and the
/// subject into the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Random(Digest);

impl Random {
    pub fn new(seed: u64, purpose: &str) -> Self {
        Self(Digest::of_fields(&[&seed.to_le_bytes(), purpose.as_bytes()]))
    }

    /// An independent family for one model, group or the like.
    pub fn named(&self, name: &str) -> Self {
        Self(Digest::of_fields(&[&self.0.0, name.as_bytes()]))
    }

    /// The stream of permutation, start or draw number `index`.
    pub fn stream(&self, index: u64) -> Stream {
        let mut generator = ChaCha8Rng::from_seed(self.0.0);
        generator.set_stream(index);
        Stream(generator)
    }
}

pub struct Stream(ChaCha8Rng);

impl Stream {
    pub fn word(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform on `0..count`, without bias (Lemire 2019).
    pub fn below(&mut self, count: usize) -> usize {
        let count = count as u64;
        loop {
            let product = u128::from(self.word()) * u128::from(count);
            if product as u64 >= count || product as u64 >= count.wrapping_neg() % count {
                return (product >> 64) as usize;
            }
        }
    }

    /// Uniform between 0 and 1, neither included.
    pub fn uniform(&mut self) -> f64 {
        ((self.word() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Standard normal, by Marsaglia's polar method.
    pub fn normal(&mut self) -> f64 {
        loop {
            let (x, y) = (2.0 * self.uniform() - 1.0, 2.0 * self.uniform() - 1.0);
            let square = x * x + y * y;
            if square < 1.0 {
                return x * (-2.0 * libm::log(square) / square).sqrt();
            }
        }
    }

    pub fn shuffle<T>(&mut self, values: &mut [T]) {
        for last in (1..values.len()).rev() {
            values.swap(last, self.below(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_are_pinned() {
        let mut stream = Random::new(1, "labels").named("01").stream(5);
        let mut order = [0, 1, 2, 3, 4, 5];
        stream.shuffle(&mut order);
        assert_eq!(
            format!("{order:?} {} {}", stream.uniform(), stream.normal()),
            "[3, 2, 0, 1, 5, 4] 0.5094974215455877 -0.6582361898212972"
        );
    }

    #[test]
    fn shuffles_are_uniform_across_streams() {
        let random = Random::new(0, "test");
        let mut counts = std::collections::BTreeMap::new();
        for index in 0..24_000 {
            let mut order = [0, 1, 2, 3];
            random.stream(index).shuffle(&mut order);
            *counts.entry(order).or_insert(0.0) += 1.0;
        }
        let chi_square: f64 = counts.values().map(|count: &f64| (count - 1000.0).powi(2) / 1000.0).sum();
        assert_eq!(counts.len(), 24);
        assert!(chi_square < 49.7, "{chi_square} is past the 99.9% point of 23 degrees of freedom");
    }

    #[test]
    fn normal_draws_have_the_right_moments() {
        let mut stream = Random::new(0, "test").stream(0);
        let draws: Vec<f64> = (0..100_000).map(|_| stream.normal()).collect();
        let moment = |power| draws.iter().map(|x| x.powi(power)).sum::<f64>() / 1e5;
        assert!(moment(1).abs() < 0.012 && (moment(2) - 1.0).abs() < 0.018 && (moment(4) - 3.0).abs() < 0.12);
    }
}
