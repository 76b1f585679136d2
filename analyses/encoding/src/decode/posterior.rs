//! The posterior mean of a stimulus under a Gaussian prior: one block-banded solve for each run.

use std::rc::Rc;

use cohortex_numerics::linalg::{Cholesky, Matrix, View, ViewMut, add_product, gram, product};
use cohortex_task::{Context, Result};

use super::noise::{shrunk, squares};

/// Rows of the factor that differ by this share of their size are the same.
const SETTLED: f64 = 1e-9;

/// Responses are r(t) = Σ s(t − lag) · W(lag) + white noise, and each s is N(0, C).
pub struct Posterior<'a> {
    lags: &'a [isize],
    /// For each lag, feature by voxel.
    weights: &'a [Matrix],
    /// Over the voxels, C times each of `weights`; over the features, none.
    spread: Option<Vec<Matrix>>,
    /// What every diagonal block starts from, and what each pair of lags adds to a block.
    diagonal: Matrix,
    pairs: Vec<Vec<Matrix>>,
}

/// A row of blocks of the Cholesky factor.
struct Row {
    /// The blocks left of the diagonal, the nearest first.
    before: Vec<Matrix>,
    diagonal: Cholesky,
}

impl<'a> Posterior<'a> {
    /// `training` is sample by feature, and its covariance, shrunk, is C.
    pub fn new(lags: &'a [isize], weights: &'a [Matrix], training: &Matrix, shrinkage: f64) -> Result<Self> {
        let (features, voxels, count) = (weights[0].rows(), weights[0].columns(), training.rows() as f64);
        let pairs = |pair: &dyn Fn(usize, usize) -> Matrix| {
            (0..lags.len()).map(|a| (0..lags.len()).map(|b| pair(a, b)).collect()).collect::<Vec<Vec<_>>>()
        };
        if features <= voxels && shrinkage > 0.0 {
            let prior = Cholesky::new(&shrunk(&gram(training).map(|sum| sum / count), shrinkage));
            let diagonal = prior.context("the training features are constant")?.inverse();
            return Ok(Self {
                lags,
                weights,
                spread: None,
                diagonal,
                pairs: pairs(&|a, b| product(&weights[a], weights[b].t())),
            });
        }
        let level = squares(training.values()) / (count * features as f64);
        let times_prior = |weights: &Matrix| {
            let mut spread = weights.map(|weight| shrinkage * level * weight);
            add_product(&mut spread, (1.0 - shrinkage) / count, training.t(), &product(training, weights));
            spread
        };
        let spread: Vec<_> = weights.iter().map(times_prior).collect();
        let pairs = pairs(&|a, b| product(weights[a].t(), &spread[b]));
        Ok(Self { lags, weights, spread: Some(spread), diagonal: Matrix::identity(voxels), pairs })
    }

    /// Sample by feature, from a run's whitened responses, which are sample by voxel.
    pub fn mean(&self, responses: &Matrix) -> Result<Matrix> {
        let samples = responses.rows();
        let back = |weights: &[Matrix], responses: &Matrix| {
            let mut stimulus = Matrix::zeros(samples, weights[0].rows());
            for (&lag, weights) in self.lags.iter().zip(weights) {
                let by = lag.unsigned_abs().min(samples);
                let (to, from) = if lag >= 0 { (0..samples - by, by..samples) } else { (by..samples, 0..samples - by) };
                let from = responses.view().block(from, 0..responses.columns());
                add_product(stimulus.view_mut().block(to, 0..weights.rows()), 1.0, from, weights.t());
            }
            stimulus
        };
        let rows = self.factorise(samples)?;
        Ok(match &self.spread {
            None => solve(&rows, back(self.weights, responses)),
            Some(spread) => back(spread, &solve(&rows, responses.clone())),
        })
    }

    /// The lags through which the unknown at this sample meets a sample of the other kind within the run.
    fn reaching(&self, sample: usize, samples: usize) -> Vec<usize> {
        let sign = if self.spread.is_some() { -1 } else { 1 };
        let is_within = |&lag: &usize| (0..samples as isize).contains(&(sample as isize + sign * self.lags[lag]));
        (0..self.lags.len()).filter(is_within).collect()
    }

    /// The system's block this far left of the diagonal, in a row with these lags.
    fn block(&self, reaching: &[usize], distance: usize) -> Matrix {
        let sign = if self.spread.is_some() { -1 } else { 1 };
        let mut block = self.diagonal.map(|value| value * f64::from(distance == 0));
        for &own in reaching {
            if let Some(other) = self.lags.iter().position(|&lag| lag == self.lags[own] + sign * distance as isize) {
                block
                    .values_mut()
                    .iter_mut()
                    .zip(self.pairs[own][other].values())
                    .for_each(|(sum, value)| *sum += value);
            }
        }
        block
    }

    /// Away from a run's ends the system repeats from row to row, and so, after a while, does its factor.
    fn factorise(&self, samples: usize) -> Result<Vec<Rc<Row>>> {
        let band = (self.lags.iter().max().unwrap_or(&0) - self.lags.iter().min().unwrap_or(&0)) as usize;
        let (mut rows, mut repeats) = (Vec::<Rc<Row>>::new(), 0);
        for sample in 0..samples {
            let reaching = self.reaching(sample, samples);
            let is_like_last = sample > band && reaching == self.reaching(sample - 1, samples);
            if is_like_last && repeats >= band {
                rows.push(rows[sample - 1].clone());
                continue;
            }
            let width = band.min(sample);
            let mut before: Vec<_> = (1..=width).map(|distance| self.block(&reaching, distance)).collect();
            for distance in (1..=width).rev() {
                let (above, (nearer, further)) = (&rows[sample - distance], before.split_at_mut(distance));
                let block = &mut nearer[distance - 1];
                further
                    .iter()
                    .zip(&above.before)
                    .for_each(|(own, theirs)| add_product(&mut *block, -1.0, own, theirs.t()));
                above.diagonal.whiten(block.view_mut().t());
            }
            let mut diagonal = self.block(&reaching, 0);
            before.iter().for_each(|block| add_product(&mut diagonal, -1.0, block, block.t()));
            let diagonal = Cholesky::new(&diagonal).context("the posterior is singular; raise `prior_shrinkage`")?;
            let row = Row { before, diagonal };
            repeats = if is_like_last && row.is_close_to(&rows[sample - 1]) { repeats + 1 } else { 0 };
            rows.push(Rc::new(row));
        }
        Ok(rows)
    }
}

impl Row {
    fn is_close_to(&self, other: &Row) -> bool {
        let pairs = self.before.iter().zip(&other.before).chain([(&self.diagonal.lower, &other.diagonal.lower)]);
        let change: f64 =
            pairs.flat_map(|(a, b)| a.values().iter().zip(b.values())).map(|(a, b)| (a - b) * (a - b)).sum();
        change <= SETTLED * SETTLED * squares(self.diagonal.lower.values())
    }
}

/// Each row of `sides` belongs to a row of blocks.
fn solve(rows: &[Rc<Row>], mut sides: Matrix) -> Matrix {
    let size = sides.columns();
    for (sample, row) in rows.iter().enumerate() {
        let (earlier, own) = sides.values_mut()[..(sample + 1) * size].split_at_mut(sample * size);
        for (block, earlier) in row.before.iter().zip(earlier.rchunks(size)) {
            add_product(ViewMut::column_vector(own), -1.0, block, View::column_vector(earlier));
        }
        row.diagonal.whiten(ViewMut::column_vector(own));
    }
    for (sample, row) in rows.iter().enumerate().rev() {
        let (earlier, own) = sides.values_mut()[..(sample + 1) * size].split_at_mut(sample * size);
        for at in (0..size).rev() {
            let line = row.diagonal.lower.row(at);
            own[at] /= line[at];
            let value = own[at];
            own[..at].iter_mut().zip(line).for_each(|(side, entry)| *side -= entry * value);
        }
        for (block, earlier) in row.before.iter().zip(earlier.rchunks_mut(size)) {
            add_product(ViewMut::column_vector(earlier), -1.0, block.t(), View::column_vector(own));
        }
    }
    sides
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::*;

    #[test]
    fn both_forms_match_one_dense_solve() {
        let mut stream = Random::new(1, "test").stream(0);
        let mut noise = |rows, columns| Matrix::from_fn(rows, columns, |_, _| 0.5 * stream.normal());
        for (features, voxels, lags) in
            [(2, 3, &[1, 2, 4][..]), (3, 2, &[1, 2, 4]), (2, 3, &[0]), (3, 2, &[1, -1]), (1, 2, &[-2, 0])]
        {
            let (samples, training) = (70, noise(20, features));
            let (weights, responses): (Vec<_>, _) =
                (lags.iter().map(|_| noise(features, voxels)).collect(), noise(samples, voxels));
            let found = Posterior::new(lags, &weights, &training, 0.1).unwrap().mean(&responses).unwrap();

            let forward = Matrix::from_fn(samples * voxels, samples * features, |row, column| {
                let lag = lags.iter().position(|&lag| lag == (row / voxels) as isize - (column / features) as isize);
                lag.map_or(0.0, |lag| weights[lag][(column % features, row % voxels)])
            });
            let prior = Cholesky::new(&shrunk(&gram(&training).map(|sum| sum / 20.0), 0.1)).unwrap().inverse();
            let mut precision = gram(&forward);
            for (row, within) in (0..samples * features).flat_map(|row| (0..features).map(move |within| (row, within)))
            {
                precision[(row, row / features * features + within)] += prior[(row % features, within)];
            }
            let mut expected = product(forward.t(), View::column_vector(responses.values()));
            Cholesky::new(&precision).unwrap().solve(&mut expected);
            assert!(
                found.values().iter().zip(expected.values()).all(|(a, b)| (a - b).abs() < 1e-7),
                "{features} {lags:?}"
            );
        }
    }
}
