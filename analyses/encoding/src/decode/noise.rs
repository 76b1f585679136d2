//! The covariance of the voxels' noise, and likelihoods under it.

use cohortex_numerics::linalg::{Cholesky, Matrix, gram, product};
use cohortex_task::{Context, Result};

use crate::dense::widen;

pub struct Noise {
    factor: Cholesky,
    pub shrinkage: f64,
}

/// `(1 − share) · covariance + share · μI`, where μ is the mean variance.
pub fn shrunk(covariance: &Matrix, share: f64) -> Matrix {
    let size = covariance.rows();
    let level = (0..size).map(|at| covariance[(at, at)]).sum::<f64>() / size as f64;
    Matrix::from_fn(size, size, |row, column| {
        (1.0 - share) * covariance[(row, column)] + share * level * f64::from(row == column)
    })
}

pub fn squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

impl Noise {
    /// `residuals` is sample by voxel. Without a `shrinkage` it is Ledoit and Wolf's (2004).
    pub fn new(residuals: &Matrix<f32>, shrinkage: Option<f64>) -> Result<Self> {
        let (residuals, count) = (widen(residuals), residuals.rows() as f64);
        let covariance = gram(&residuals).map(|sum| sum / count);
        let shrinkage = shrinkage.unwrap_or_else(|| {
            let fourth = (0..residuals.rows()).map(|row| squares(residuals.row(row)).powi(2)).sum::<f64>() / count;
            let size = squares(covariance.values());
            let spread = size - squares(shrunk(&covariance, 1.0).values());
            if spread > 0.0 { ((fourth - size) / (count * spread)).clamp(0.0, 1.0) } else { 1.0 }
        });
        let is_regular = shrinkage > 0.0 || residuals.rows() > residuals.columns();
        let factor = Cholesky::new(&shrunk(&covariance, shrinkage)).filter(|_| is_regular);
        Ok(Self {
            factor: factor.context("the noise covariance is singular; raise `shrinkage`, or lower `voxels`")?,
            shrinkage,
        })
    }

    /// Rows over the voxels, changed so that their noise is white.
    pub fn whiten(&self, rows: &Matrix<f32>) -> Matrix {
        let mut rows = widen(rows);
        self.factor.whiten(rows.view_mut().t());
        rows
    }
}

/// −½ the squared distance of each observed row from each predicted one.
pub fn log_likelihoods(observed: &Matrix, predicted: &Matrix) -> Matrix {
    let sizes: Vec<_> = (0..predicted.rows()).map(|row| squares(predicted.row(row))).collect();
    let mut values = product(observed, predicted.t());
    for row in 0..observed.rows() {
        let own = squares(observed.row(row));
        values.row_mut(row).iter_mut().zip(&sizes).for_each(|(value, size)| *value -= 0.5 * (own + size));
    }
    values
}
