//! Principal components of sets of tunings.

use cohortex_numerics::linalg::{Eigen, Matrix, Qr, add_gram, product};
use cohortex_task::{Random, Result};

use crate::dense::{pieces, rows_of, widen};

/// Up to this many features, every eigenvector is found.
const FEW: usize = 300;
/// Vectors beyond those wanted, which speed up the iteration.
const SPARE: usize = 32;
const MOST_ROUNDS: usize = 500;

/// The sums from which a set's covariance follows.
#[derive(Clone)]
pub struct Moments {
    pub count: usize,
    sums: Vec<f64>,
    products: Matrix,
}

impl Moments {
    pub fn new(features: usize) -> Self {
        Self { count: 0, sums: vec![0.0; features], products: Matrix::zeros(features, features) }
    }

    pub fn of(rows: &Matrix<f32>) -> Self {
        let mut moments = Self { count: rows.rows(), ..Self::new(rows.columns()) };
        for part in pieces(rows.rows(), 4096).map(|part| widen(&rows_of(rows, part).to_matrix())) {
            add_gram(&mut moments.products, &part);
            (0..part.rows())
                .for_each(|row| moments.sums.iter_mut().zip(part.row(row)).for_each(|(sum, value)| *sum += value));
        }
        moments
    }

    /// With a `sign` of −1, takes a part away.
    pub fn add(&mut self, other: &Self, sign: isize) {
        self.count = self.count.saturating_add_signed(sign * other.count as isize);
        let own = self.sums.iter_mut().chain(self.products.values_mut());
        own.zip(other.sums.iter().chain(other.products.values())).for_each(|(sum, value)| *sum += sign as f64 * value);
    }

    pub fn mean(&self) -> Vec<f64> {
        self.sums.iter().map(|sum| sum / self.count as f64).collect()
    }

    /// None without two rows that differ.
    pub fn covariance(&self) -> Option<Matrix> {
        let (mean, size) = (self.mean(), self.sums.len());
        let covariance =
            Matrix::from_fn(size, size, |a, b| self.products[(a, b)] / self.count as f64 - mean[a] * mean[b]);
        (self.count > 1 && trace(&covariance) > 1e-12 * trace(&self.products) / self.count as f64).then_some(covariance)
    }
}

fn trace(matrix: &Matrix) -> f64 {
    (0..matrix.rows()).map(|at| matrix[(at, at)]).sum()
}

/// The leading eigenvectors, one per row, each with its largest loading positive.
pub fn leading(covariance: &Matrix, count: usize) -> Result<Matrix> {
    let size = covariance.rows();
    let vectors = if size <= FEW.max(4 * (count + SPARE)) {
        Eigen::new(covariance)?.vectors
    } else {
        iterate(covariance, count)?
    };
    let mut vectors = rows_of(&vectors, 0..count).to_matrix();
    for vector in vectors.values_mut().chunks_mut(size) {
        let sign =
            vector.iter().rev().max_by(|a, b| a.abs().total_cmp(&b.abs())).map_or(1.0, |largest| largest.signum());
        vector.iter_mut().for_each(|value| *value *= sign);
    }
    Ok(vectors)
}

/// Subspace iteration, until each wanted vector's residual is a hundred-millionth of the largest eigenvalue.
fn iterate(covariance: &Matrix, count: usize) -> Result<Matrix> {
    let mut stream = Random::new(0, "subspace").stream(0);
    let mut images = Matrix::from_fn(count + SPARE, covariance.rows(), |_, _| stream.normal());
    for _ in 0..MOST_ROUNDS {
        let basis = Qr::new(images.t()).q;
        let image = product(basis.t(), covariance);
        let within = Eigen::new(&product(&image, &basis))?;
        let vectors = product(&within.vectors, basis.t());
        images = product(&within.vectors, &image);
        let residual = |k: usize| {
            images.row(k).iter().zip(vectors.row(k)).map(|(a, b)| (a - within.values[k] * b).powi(2)).sum::<f64>()
        };
        if (0..count).all(|k| residual(k).sqrt() <= 1e-8 * within.values[0]) {
            return Ok(vectors);
        }
    }
    Ok(Eigen::new(covariance)?.vectors)
}

/// The variance along each component, as a share of the total.
pub fn shares(components: &Matrix, covariance: &Matrix) -> Vec<f64> {
    let images = product(components, covariance);
    let along = |k: usize| images.row(k).iter().zip(components.row(k)).map(|(a, b)| a * b).sum::<f64>();
    (0..components.rows()).map(|k| along(k) / trace(covariance)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iteration_finds_the_vectors_of_a_full_decomposition() {
        let mut stream = Random::new(1, "test").stream(0);
        let rows = Matrix::from_fn(200, 90, |_, column| (1.0 + stream.normal() / (1.0 + column as f64 / 20.0)) as f32);
        let covariance = Moments::of(&rows).covariance().unwrap();
        let overlap = product(&iterate(&covariance, 3).unwrap(), leading(&covariance, 3).unwrap().t());
        assert!((0..3).all(|k| (overlap[(k, k)].abs() - 1.0).abs() < 1e-9));
    }
}
