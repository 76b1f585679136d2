//! The distances between the experiments' maps.

use std::io::Write;
use std::ops::Range;

use cohortex_formats::npy;
use cohortex_task::{Blob, Cx, Io, Job, Later, Needs, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::products::{self, Term, triangle};
use crate::foci::Sample;
use crate::mask::Mask;
use crate::stored::{get_all, put_all};

/// The matrix then takes 10 GB.
const MOST_EXPERIMENTS: usize = 50_000;
const PAIRS_PER_TASK: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Distance {
    #[default]
    Pearson,
    Spearman,
    Euclidean,
    Manhattan,
    Jaccard,
    Hamming,
}

/// What one map contributes to its distances.
#[derive(Clone, Copy)]
struct Own {
    sum: f64,
    /// Its term with itself.
    pair: f64,
}

impl Distance {
    fn term(self) -> Term {
        match self {
            Self::Pearson | Self::Euclidean => Term::Product,
            Self::Spearman => Term::ProductOfRanks,
            Self::Manhattan => Term::Minimum,
            Self::Jaccard | Self::Hamming => Term::BothActive,
        }
    }

    fn between(self, a: Own, b: Own, pair: f64, voxels: f64) -> f32 {
        let apart = a.pair + b.pair - 2.0 * pair;
        let distance = match self {
            Self::Pearson | Self::Spearman => {
                1.0 - (pair - a.sum * b.sum / voxels) / (a.scatter(voxels) * b.scatter(voxels)).sqrt()
            }
            Self::Euclidean => apart.max(0.0).sqrt(),
            Self::Manhattan => apart,
            Self::Jaccard => apart / (apart + pair),
            Self::Hamming => apart / voxels,
        };
        distance.max(0.0) as f32
    }

    /// Gives `distance.npy`.
    pub fn plan(self, cx: &Cx, sample: &Later<Sample>) -> Later<Blob> {
        let own = cx.clone();
        let bands = sample.then(move |sample| {
            if !(2..=MOST_EXPERIMENTS).contains(&sample.count) {
                let count = sample.count;
                return own
                    .fail(cohortex_task::anyhow!("clustering takes 2 to {MOST_EXPERIMENTS} experiments, not {count}"));
            }
            // Bands of rows bound a task's memory. Few bands are also split by tiles, which repeats no work.
            let bands = triangle(sample.count).div_ceil(PAIRS_PER_TASK);
            let shares = if sample.count < 1000 { 2 } else { 4usize.div_ceil(bands) };
            let edge = |band: usize| (sample.count as f64 * (band as f64 / bands as f64).sqrt()) as usize;
            let task = |band: usize, share: usize| {
                own.task(SumPairs {
                    sample: sample.clone(),
                    term: self.term(),
                    rows: edge(band)..edge(band + 1),
                    share: [share, shares],
                })
            };
            Later::all((0..bands).map(|band| Later::all((0..shares).map(|share| task(band, share)))))
        });
        cx.task(Distances { sample: sample.clone(), distance: self, bands })
    }
}

impl Own {
    fn scatter(self, voxels: f64) -> f64 {
        self.pair - self.sum * self.sum / voxels
    }
}

#[derive(Serialize, Deserialize)]
pub struct SumPairs {
    sample: Sample,
    term: Term,
    rows: Range<usize>,
    share: [usize; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Summed {
    /// Of `f32`.
    pairs: Blob,
    /// Of `f64`.
    singles: Blob,
}

impl Job for SumPairs {
    const OP: &str = "meta.cluster.pairs";
    type Out = Summed;

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory() + 16 * (triangle(self.rows.end) - triangle(self.rows.start)) as u64)
    }

    fn run(&self, io: &Io) -> Result<Summed> {
        let (mask, experiments) = (Mask::get(io, &self.sample.mask)?, self.sample.experiments(io)?);
        let sums = products::sums(&mask, &experiments, self.term, self.rows.clone(), self.share);
        let pairs: Vec<_> = sums.pairs.into_iter().map(|sum| sum as f32).collect();
        Ok(Summed { pairs: put_all(io, &pairs)?, singles: put_all(io, &sums.singles)? })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Distances {
    sample: Later<Sample>,
    distance: Distance,
    /// Each band's shares.
    bands: Later<Vec<Vec<Summed>>>,
}

impl Job for Distances {
    const OP: &str = "meta.cluster.distances";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory() + 4 * (triangle(self.sample.count) + 3 * PAIRS_PER_TASK) as u64)
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let count = self.sample.count;
        let (mut pairs, mut singles) = (Vec::<f32>::with_capacity(triangle(count)), Vec::<f64>::new());
        for shares in self.bands.iter() {
            let (first_pair, first_row) = (pairs.len(), singles.len());
            for share in shares {
                add_from(&mut pairs, first_pair, &get_all(io, &share.pairs)?);
                add_from(&mut singles, first_row, &get_all(io, &share.singles)?);
            }
        }
        let voxels = Mask::get(io, &self.sample.mask)?.voxels.len() as f64;
        if let Err((row, why)) = to_distances(self.distance, &mut pairs, &singles, voxels) {
            let experiment = &self.sample.experiments(io)?[row];
            bail!(
                "the map of `{}` is {why}; leave it out with `where = \"number != {}\"`",
                experiment.name,
                experiment.number
            );
        }
        ensure!(pairs.iter().any(|&distance| distance > 0.0), "all of the experiments have the same map");
        let mut file = io.writer();
        file.write_all(&npy::header::<f32>(&[count, count]))?;
        // Some rows at once, so that reading down the columns uses whole cache lines.
        let mut rows = vec![0.0f32; 32 * count];
        for top in (0..count).step_by(32) {
            let rows = &mut rows[..32.min(count - top) * count];
            for (row, values) in (top..).zip(rows.chunks_mut(count)) {
                values[..=row].copy_from_slice(&pairs[triangle(row)..][..=row]);
            }
            for column in top..count {
                for (values, &distance) in rows.chunks_mut(count).zip(&pairs[triangle(column)..][top..column]) {
                    values[column] = distance;
                }
            }
            file.write_all(bytemuck::cast_slice(rows))?;
        }
        file.finish()
    }
}

fn add_from<T: Copy + Default + std::ops::AddAssign>(sums: &mut Vec<T>, first: usize, terms: &[T]) {
    sums.resize(first + terms.len(), T::default());
    sums[first..].iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

/// Turns the triangle of sums into distances, or says which map has none and why.
fn to_distances(
    distance: Distance,
    pairs: &mut [f32],
    singles: &[f64],
    voxels: f64,
) -> Result<(), (usize, &'static str)> {
    let own: Vec<_> =
        (0..).zip(singles).map(|(row, &sum)| Own { sum, pair: pairs[triangle(row) + row].into() }).collect();
    let is_correlation = matches!(distance, Distance::Pearson | Distance::Spearman);
    for (row, &a) in own.iter().enumerate() {
        if a.sum == 0.0 {
            return Err((row, "empty, since no focus lies near the mask"));
        } else if is_correlation && a.scatter(voxels) <= 1e-6 * a.pair {
            return Err((row, "the same throughout the mask, so it has no correlations"));
        }
        for (pair, &b) in pairs[triangle(row)..][..row].iter_mut().zip(&own) {
            *pair = distance.between(a, b, (*pair).into(), voxels);
        }
        pairs[triangle(row) + row] = 0.0;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::correlation::pearson;
    use cohortex_numerics::descriptive::ranks;

    use super::*;
    use crate::activation::plain;

    fn by_definition(distance: Distance, a: &[f64], b: &[f64]) -> f64 {
        let sum = |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a, b)).sum::<f64>();
        let differing = sum(|a, b| f64::from((a > 0.0) != (b > 0.0)));
        match distance {
            Distance::Pearson | Distance::Spearman => 1.0 - pearson(a, b),
            Distance::Euclidean => sum(|a, b| (a - b).powi(2)).sqrt(),
            Distance::Manhattan => sum(|a, b| (a - b).abs()),
            Distance::Jaccard => differing / sum(|a, b| f64::from(a + b > 0.0)),
            Distance::Hamming => differing / a.len() as f64,
        }
    }

    #[test]
    fn distances_by_tiles_and_bands_are_the_plain_ones() {
        use Distance::*;
        let mask = plain::mask([17, 12, 9], [4.0; 3]);
        let mut experiments = plain::experiments(&mask, 260, 1);
        experiments[259] = experiments[3].clone();
        for distance in [Pearson, Spearman, Euclidean, Manhattan, Jaccard, Hamming] {
            let (mut pairs, mut singles, mut maps) = (Vec::new(), Vec::new(), plain::maps(&mask, &experiments));
            for rows in [0..101, 101..260] {
                for share in 0..3 {
                    let sums = products::sums(&mask, &experiments, distance.term(), rows.clone(), [share, 3]);
                    add_from(
                        &mut pairs,
                        triangle(rows.start),
                        &sums.pairs.iter().map(|&sum| sum as f32).collect::<Vec<_>>(),
                    );
                    add_from(&mut singles, rows.start, &sums.singles);
                }
            }
            to_distances(distance, &mut pairs, &singles, mask.voxels.len() as f64).unwrap();
            if distance == Spearman {
                maps = maps
                    .iter()
                    .map(|map| ranks(&map.iter().map(|&x| f64::from(x as f32)).collect::<Vec<_>>()))
                    .collect();
            }
            for (a, b) in (0..260).flat_map(|a| (a % 7..a).step_by(7).map(move |b| (a, b))) {
                let (found, expected) =
                    (f64::from(pairs[triangle(a) + b]), by_definition(distance, &maps[a], &maps[b]));
                assert!((found - expected).abs() < 1e-5, "{distance:?} of {a} and {b}: {found} for {expected}");
            }
            assert_eq!(pairs[triangle(259) + 3], 0.0, "{distance:?} of one map with its copy");
        }
    }
}
