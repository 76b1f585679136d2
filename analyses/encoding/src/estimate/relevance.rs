//! Automatic relevance determination, by MacKay's updates.

use cohortex_numerics::linalg::{Cholesky, Matrix, View, gram, product};

use crate::dense::{indices, take, take_columns};

const EPSILON: f64 = 2e-6;
/// A weight whose precision reaches this is dropped.
const DROPPED_FROM: f64 = 1e4;
const MOST_ROUNDS: usize = 300;

pub struct Relevance {
    design: Matrix,
    /// XᵀX, unless there are more columns than samples.
    gram: Option<Matrix>,
}

struct Posterior {
    means: Vec<f64>,
    variances: Vec<f64>,
}

impl Relevance {
    pub fn new(design: Matrix) -> Self {
        Self { gram: (design.columns() <= design.rows()).then(|| gram(&design)), design }
    }

    pub fn weights(&self, y: &[f64]) -> Vec<f64> {
        let (count, columns) = (y.len() as f64, self.design.columns());
        let cross = product(self.design.t(), View::column_vector(y)).into_values();
        let squares: f64 = y.iter().map(|y| y * y).sum();
        let mut noise = (squares / count - (y.iter().sum::<f64>() / count).powi(2) + f64::EPSILON).recip();
        let (mut kept, mut precisions, mut weights) = (indices(0..columns), vec![1.0; columns], vec![0.0; columns]);
        for round in 0..MOST_ROUNDS {
            let Some(posterior) = self.posterior(y, &cross, &kept, &precisions, noise) else { break };
            let (mut next, mut determined, mut fit) = (vec![0.0; columns], 0.0, 0.0);
            for ((&at, &mean), variance) in kept.iter().zip(&posterior.means).zip(&posterior.variances) {
                let share = 1.0 - precisions[at] * variance;
                // Since (βXᵀX + A)w = βXᵀy, these add up to yᵀy less the squared error.
                fit += mean * (cross[at] + precisions[at] * mean / noise);
                determined += share;
                precisions[at] = (share + EPSILON) / (mean * mean + EPSILON);
                next[at] = if precisions[at] < DROPPED_FROM { mean } else { 0.0 };
            }
            noise = (count - determined + EPSILON) / ((squares - fit).max(0.0) + EPSILON);
            kept.retain(|&at| precisions[at] < DROPPED_FROM);
            let change: f64 = weights.iter().zip(&next).map(|(old, new)| f64::abs(old - new)).sum();
            weights = next;
            if (round > 0 && change < 1e-3) || kept.is_empty() {
                break;
            }
        }
        if let Some(posterior) = self.posterior(y, &cross, &kept, &precisions, noise) {
            kept.iter().zip(posterior.means).for_each(|(&at, mean)| weights[at] = mean);
        }
        weights
    }

    /// Of the kept weights, through whichever of them and the samples are fewer.
    fn posterior(&self, y: &[f64], cross: &[f64], kept: &[usize], precisions: &[f64], noise: f64) -> Option<Posterior> {
        if kept.is_empty() {
            return None;
        }
        if kept.len() <= y.len() {
            let own = || gram(&take_columns(&self.design, kept));
            let mut precision =
                self.gram.as_ref().map_or_else(own, |all| take(all, kept, kept)).map(|value| value * noise);
            kept.iter().enumerate().for_each(|(k, &at)| precision[(k, k)] += precisions[at]);
            let covariance = Cholesky::new(&precision)?.inverse();
            let mean = |k: usize| noise * covariance.row(k).iter().zip(kept).map(|(c, &at)| c * cross[at]).sum::<f64>();
            let variances = (0..kept.len()).map(|k| covariance[(k, k)]).collect();
            return Some(Posterior { means: (0..kept.len()).map(mean).collect(), variances });
        }
        let deviations: Vec<_> = kept.iter().map(|&at| precisions[at].sqrt().recip()).collect();
        let mut scaled = Matrix::from_fn(y.len(), kept.len(), |row, k| self.design[(row, kept[k])] * deviations[k]);
        let mut covariance = gram(scaled.t());
        (0..y.len()).for_each(|row| covariance[(row, row)] += noise.recip());
        let (factor, mut white) = (Cholesky::new(&covariance)?, Matrix::new(y.len(), 1, y.to_vec()));
        factor.whiten(&mut scaled);
        factor.whiten(&mut white);
        let means = product(scaled.t(), &white).values().iter().zip(&deviations).map(|(a, b)| a * b).collect();
        let variance =
            |k: usize| deviations[k].powi(2) * (1.0 - scaled.column(k).map(|value| value * value).sum::<f64>());
        Some(Posterior { means, variances: (0..kept.len()).map(variance).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_posterior_through_the_samples_is_that_through_the_weights() {
        // Rows of zeros add nothing, but make the samples outnumber the weights.
        let [few, many] = [3, 8].map(|rows| {
            let value = |row: usize, column: usize| f64::from(row < 3) * ((row * 7 + column * column) as f64).sin();
            let (design, y) = (Matrix::from_fn(rows, 5, value), Vec::from_iter((0..rows).map(|row| value(row, 9))));
            let cross = product(design.t(), View::column_vector(&y)).into_values();
            let found = Relevance::new(design).posterior(&y, &cross, &[0, 1, 3, 4], &[0.5, 2.0, 9.0, 1.0, 3.0], 4.0);
            found.map(|found| [found.means, found.variances].concat()).unwrap()
        });
        assert!(few.iter().zip(&many).all(|(a, b)| (a - b).abs() < 1e-12), "{few:?} {many:?}");
    }
}
