//! Searches for the map under which one image is most like another, or most like a boundary.

use cohortex_formats::grid::Affine;
use cohortex_numerics::optimise::{Point, maximise};
use cohortex_numerics::vectorised;

use crate::batch::{Singles, WIDTH};
use crate::linear::{centred, dot, length};
use crate::mask::bright_level;
use crate::space::{Points, Rigid, Spline, about, map_points};

/// A parameter's unit, for shifts and for the entries of the matrix: about the same way at the brain's surface.
const MILLIMETRES: f64 = 10.0;
const RADIANS: f64 = 0.15;
/// A slope per unit under which the search ends, a few hundredths of a millimetre from the peak.
const FLAT: f64 = 3e-4;
const BINS: usize = 32;

/// Places in the world at which an image is sampled.
pub struct Places {
    centre: [f64; 3],
    points: Vec<Points>,
}

impl Places {
    /// Keeps whole batches only.
    pub fn new(places: &[[f64; 3]]) -> Self {
        let centre = [0, 1, 2].map(|axis| places.iter().map(|place| place[axis]).sum::<f64>() / places.len() as f64);
        let batch = |batch: &[[f64; 3]; WIDTH]| [0, 1, 2].map(|axis| Singles::from_fn(|lane| batch[lane][axis] as f32));
        Self { centre, points: places.as_chunks().0.iter().map(batch).collect() }
    }

    pub fn values_in(&self, image: &Spline) -> Vec<f32> {
        let (map, mut values) = (image.grid().affine.inverse(), Vec::new());
        for points in &self.points {
            values.extend(vectorised!(image.at(&map_points(&map, points))).0);
        }
        values
    }
}

/// Scores the sampled values, higher being better, and replaces each by the score's slope in it.
pub trait Similarity {
    fn score(&self, values: &mut [f32]) -> f64;
}

#[derive(Clone, Copy)]
pub enum Freedom {
    Rigid = 6,
    Affine = 12,
}

/// The best map from `places` into `image` near `start`, and its score.
pub fn search(
    places: &Places,
    image: &Spline,
    similarity: &dyn Similarity,
    start: &Affine,
    freedom: Freedom,
) -> (Affine, f64) {
    let map = |at: &[f64]| {
        let shift = [0, 1, 2].map(|axis| MILLIMETRES * at[axis]);
        let change = match freedom {
            Freedom::Rigid => {
                Rigid(std::array::from_fn(|i| if i < 3 { shift[i] } else { RADIANS * at[i] })).about(places.centre)
            }
            Freedom::Affine => {
                let matrix = [0, 1, 2].map(|i| [0, 1, 2].map(|j| f64::from(i == j) + RADIANS * at[3 + 3 * i + j]));
                about(places.centre, matrix, shift)
            }
        };
        change.then(start)
    };
    let to_indices = |at: &[f64]| map(at).then(&image.grid().affine.inverse());
    let mut evaluate = |points: &mut [&mut Point]| {
        for point in points {
            let here = to_indices(&point.at);
            let (score, slopes) = score_and_slopes(places, image, similarity, &here);
            point.value = score;
            for index in 0..point.at.len() {
                let mut beside = point.at.clone();
                beside[index] += 1e-6;
                let (beside, here) = (to_indices(&beside).0, here.0.as_flattened());
                let changes = beside.as_flattened().iter().zip(here).map(|(beside, here)| (beside - here) * 1e6);
                point.gradient[index] = changes.zip(slopes.as_flattened()).map(|(change, slope)| change * slope).sum();
            }
            if point.gradient.iter().all(|slope| slope.abs() < FLAT) {
                point.gradient.fill(0.0);
            }
        }
    };
    let mut first = Point::new(vec![0.0; freedom as usize]);
    evaluate(&mut [&mut first]);
    maximise(&mut evaluate, vec![first]).map_or((*start, f64::NEG_INFINITY), |best| (map(&best.at), best.value))
}

/// The score, and its slope in each entry of the map to the image's indices.
fn score_and_slopes(
    places: &Places,
    image: &Spline,
    similarity: &dyn Similarity,
    map: &Affine,
) -> (f64, [[f64; 4]; 3]) {
    let (mut values, mut slopes) = (Vec::with_capacity(places.points.len()), Vec::with_capacity(places.points.len()));
    for points in &places.points {
        let [value, along @ ..] = vectorised!(image.with_slopes(&map_points(map, points)));
        values.push(value.0);
        slopes.push(along);
    }
    let (score, mut sums) = (similarity.score(values.as_flattened_mut()), [[Singles::default(); 4]; 3]);
    for (([x, y, z], weights), slopes) in places.points.iter().zip(values).zip(slopes) {
        for (sums, slope) in sums.iter_mut().zip(slopes.map(|slope| slope * Singles::from_fn(|lane| weights[lane]))) {
            *sums = [sums[0] + slope * *x, sums[1] + slope * *y, sums[2] + slope * *z, sums[3] + slope];
        }
    }
    (score, sums.map(|row| row.map(|sum| sum.0.iter().map(|&part| f64::from(part)).sum())))
}

/// Pearson's r with fixed values.
pub struct Correlation(Vec<f64>);

impl Correlation {
    pub fn new(fixed: &[f32]) -> Self {
        let fixed = centred(&fixed.iter().map(|&value| f64::from(value)).collect::<Vec<_>>());
        let length = length(&fixed);
        Self(fixed.into_iter().map(|value| value / length).collect())
    }
}

impl Similarity for Correlation {
    fn score(&self, values: &mut [f32]) -> f64 {
        let moving = centred(&values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>());
        let length = length(&moving);
        let r = dot(&moving, &self.0) / length;
        for ((slope, moving), fixed) in values.iter_mut().zip(moving).zip(&self.0) {
            *slope = ((fixed - r * moving / length) / length) as f32;
        }
        r
    }
}

/// (H(a) + H(b)) / H(a, b) with fixed values (Studholme et al. 1999). A sampled value is shared between two bins.
pub struct MutualInformation {
    fixed_bins: Vec<u8>,
    bins_per_unit: f32,
}

impl MutualInformation {
    /// `moving` are values like those that will be sampled.
    pub fn new(fixed: &[f32], moving: &[f32]) -> Self {
        let [fixed_scale, bins_per_unit] =
            [fixed, moving].map(|values| (BINS - 1) as f32 / (1.15 * bright_level(values)));
        let bin = |value: &f32| ((value * fixed_scale + 0.5) as usize).min(BINS - 1) as u8;
        Self { fixed_bins: fixed.iter().map(bin).collect(), bins_per_unit }
    }
}

impl Similarity for MutualInformation {
    fn score(&self, values: &mut [f32]) -> f64 {
        let (share, top) = (1.0 / values.len() as f64, (BINS - 1) as f32 - 1e-3);
        // A small count in every bin bounds the logarithms' slopes.
        let mut joint = [[0.05 * share; BINS]; BINS];
        for (value, &fixed) in values.iter_mut().zip(&self.fixed_bins) {
            *value *= self.bins_per_unit;
            let place = value.clamp(0.0, top);
            let (bin, upper) = (usize::from(place as u8), f64::from(place - f32::from(place as u8)));
            joint[fixed as usize][bin] += share * (1.0 - upper);
            joint[fixed as usize][bin + 1] += share * upper;
        }
        let entropy = |shares: &[f64]| -shares.iter().map(|share| share * share.ln()).sum::<f64>();
        let of_moving: [f64; BINS] = std::array::from_fn(|bin| joint.iter().map(|row| row[bin]).sum());
        let (apart, together) =
            (entropy(&joint.map(|row| row.iter().sum())) + entropy(&of_moving), entropy(joint.as_flattened()));
        let score = apart / together;
        let scale = share * f64::from(self.bins_per_unit) / together;
        let gains = joint
            .map(|row| std::array::from_fn::<_, BINS, _>(|bin| scale * (score * row[bin].ln() - of_moving[bin].ln())));
        for (value, &fixed) in values.iter_mut().zip(&self.fixed_bins) {
            let (row, bin) = (&gains[fixed as usize], usize::from(*value as u8));
            *value = if *value > 0.0 && *value < top { (row[bin + 1] - row[bin]) as f32 } else { 0.0 };
        }
        score
    }
}

/// The contrast across the white matter's boundary (Greve and Fischl 2009). Values alternate: outside, then inside.
pub struct BoundaryContrast;

impl Similarity for BoundaryContrast {
    fn score(&self, values: &mut [f32]) -> f64 {
        let (share, mut sum) = (2.0 / values.len() as f32, 0.0);
        for pair in values.as_chunks_mut().0 {
            let [grey, white] = *pair;
            *pair = [0.0; 2];
            if grey + white > 0.0 {
                let gain = (100.0 * (grey - white) / (grey + white)).tanh();
                let slope = share * (1.0 - gain * gain) * 200.0 / (grey + white).powi(2);
                *pair = [slope * white, -slope * grey];
                sum += f64::from(gain);
            }
        }
        sum * f64::from(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slopes_are_those_of_the_scores() {
        let fixed: Vec<f32> = (0..4000).map(|i| 50.0 + 40.0 * (i as f32 * 0.003).sin()).collect();
        let moving: Vec<f32> = (0..).zip(&fixed).map(|(i, fixed)| 150.0 - fixed + (i as f32).cos()).collect();
        let all: [&dyn Similarity; 3] =
            [&Correlation::new(&fixed), &MutualInformation::new(&fixed, &moving), &BoundaryContrast];
        for similarity in all {
            let mut slopes = moving.clone();
            similarity.score(&mut slopes);
            let moved = |step: f32| {
                moving.iter().zip(&slopes).map(|(value, slope)| value + step * slope.signum()).collect::<Vec<_>>()
            };
            let change = (similarity.score(&mut moved(0.004)) - similarity.score(&mut moved(-0.004))) / 0.008;
            let promised: f64 = slopes.iter().map(|slope| f64::from(slope.abs())).sum();
            assert!((change / promised - 1.0).abs() < 0.02, "{change} for {promised}");
        }
    }
}
