//! Sixteen sorts at once: a fixed network of comparisons, with the lists in the vector lanes.

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

pub const LANES: usize = 16;
pub type Wide = Lanes<f32, LANES>;
pub type Keys = Lanes<u32, LANES>;

/// Batcher's odd-even merge sort for lists of one length.
pub struct Network {
    length: usize,
    pairs: Vec<[u32; 2]>,
}

impl Network {
    pub fn new(length: usize) -> Self {
        let mut network = Self { length, pairs: Vec::new() };
        network.add_sort(0, length.next_power_of_two());
        network
    }

    /// Places past the end count as infinite, so their comparisons are left out.
    fn add_sort(&mut self, start: usize, size: usize) {
        if size < 2 || start >= self.length {
            return;
        }
        let (half, end) = (size / 2, self.length.min(start + size));
        self.add_sort(start, half);
        self.add_sort(start + half, half);
        if start + half >= end {
            return;
        }
        for gap in (0..=half.ilog2()).rev().map(|power| 1 << power) {
            let lower = (start..end - gap).filter(|place| (place & gap == 0) == (gap == half));
            self.pairs.extend(lower.map(|place| [place as u32, (place + gap) as u32]));
        }
    }

    /// Sorts each lane upward.
    pub fn sort(&self, keys: &mut [Keys]) {
        assert_eq!(keys.len(), self.length);
        let pairs = &self.pairs[..];
        vectorised!(for &[low, high] in pairs {
            let (a, b) = (keys[low as usize], keys[high as usize]);
            (keys[low as usize], keys[high as usize]) = (a.zip(b, u32::min), a.zip(b, u32::max));
        });
    }
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::*;

    #[test]
    fn every_length_is_sorted() {
        let mut stream = Random::new(0, "test").stream(0);
        for length in (0..70).chain([255, 257, 600]) {
            let given: Vec<_> = (0..length).map(|_| Keys::from_fn(|lane| stream.below(2 << lane) as u32)).collect();
            let mut keys = given.clone();
            Network::new(length).sort(&mut keys);
            for lane in 0..LANES {
                let mut expected: Vec<_> = given.iter().map(|row| row[lane]).collect();
                expected.sort_unstable();
                assert!(keys.iter().map(|row| row[lane]).eq(expected), "length {length}");
            }
        }
    }
}
