//! Rearrangements of the subjects, and what is kept of the map that each gives.

use cohortex_numerics::permutation::SignFlips;
use cohortex_numerics::ttest::Tail;
use cohortex_task::Random;

use super::tfce::Point;

/// Row i of the design meets the residual of subject `order[i]`, times `signs[i]`.
pub struct Draw {
    pub order: Vec<u32>,
    pub signs: Vec<f64>,
}

impl Draw {
    pub fn identity(subjects: usize) -> Self {
        Self { order: (0..subjects as u32).collect(), signs: vec![1.0; subjects] }
    }

    /// Without `flips`, a shuffle.
    pub fn new(subjects: usize, flips: Option<SignFlips>, random: &Random, index: u64) -> Self {
        let (mut draw, mut stream) = (Self::identity(subjects), random.stream(index));
        match flips {
            Some(flips) => draw.signs = flips.signs(index, || stream.word()).collect(),
            None => stream.shuffle(&mut draw.order),
        }
        draw
    }

    /// A vector of the design, rearranged to meet the subjects where they are.
    pub fn place(&self, vector: &[f64]) -> Vec<f64> {
        let mut placed = vec![0.0; vector.len()];
        for ((&subject, sign), value) in self.order.iter().zip(&self.signs).zip(vector) {
            placed[subject as usize] = sign * value;
        }
        placed
    }
}

/// [`Tail::extremity`] is the larger of a statistic's products with these.
pub fn directions(tail: Tail) -> [f32; 2] {
    [tail.extremity(1.0) as f32, -tail.extremity(-1.0) as f32]
}

/// Of one draw's t map: the most extreme value, and the voxels beyond a threshold.
#[derive(Clone)]
pub struct Extremes {
    directions: [f32; 2],
    threshold: f32,
    pub largest: f32,
    /// Those with positive t, then those with negative t: |t| by ascending voxel.
    pub points: [Vec<Point>; 2],
}

impl Extremes {
    pub fn new(tail: Tail, threshold: f32) -> Self {
        Self { directions: directions(tail), threshold, largest: f32::NEG_INFINITY, points: Default::default() }
    }

    /// A voxel that is no more extreme than this changes nothing.
    #[inline(always)]
    pub fn floor(&self) -> f32 {
        if self.largest < self.threshold { self.largest } else { self.threshold }
    }

    #[inline(always)]
    pub fn add(&mut self, voxel: u32, t: f32) {
        let side = usize::from(t < 0.0);
        let extremity = t * self.directions[side];
        self.largest = if extremity > self.largest { extremity } else { self.largest };
        if extremity > self.threshold {
            self.points[side].push((voxel, extremity));
        }
    }
}

/// The numbers of the bits that are set, ascending.
#[inline(always)]
pub fn set_lanes(mut bits: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lane
    })
}
