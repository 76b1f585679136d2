//! What every voxel of a run shares: the design, prepared for autoregressive noise.
//!
//! Q is an orthonormal basis of the design, R = I − QQᵀ, and S_l sums the values l volumes before and after (S_0 = I).

use cohortex_numerics::linalg::{Eigen, Lu, Matrix, add_product, product};
use cohortex_task::{Context, Result};

use crate::linear::dot;

pub struct Model {
    pub order: usize,
    /// Q, a volume per row.
    pub basis: Matrix,
    /// QᵀS_lQ for l from 1. The first is diagonal.
    pub lagged: Vec<Matrix>,
    /// The rows of Qᵀ, of (R·S_l·Q)ᵀ for each l, and of ones: a voxel enters by its products with these.
    pub probes: Matrix,
    /// From the residuals' sums eᵀS_l·e to unbiased autocovariances (Worsley et al. 2002).
    pub debias: Matrix,
    /// From weights on the basis that was given to weights on Q.
    rotation: Matrix,
}

/// S_l applied to each row.
fn neighbour_sums(rows: &Matrix, lag: usize) -> Matrix {
    Matrix::from_fn(rows.rows(), rows.columns(), |row, time| {
        let at = |time: Option<usize>| time.and_then(|time| rows.row(row).get(time)).copied().unwrap_or(0.0);
        if lag == 0 { at(Some(time)) } else { at(time.checked_sub(lag)) + at(Some(time + lag)) }
    })
}

impl Model {
    /// `given` has orthonormal rows that span the design, constant included. They are longer than `2·order`.
    pub fn new(given: &Matrix, order: usize) -> Result<Self> {
        let volumes = given.columns();
        let rotation = Eigen::new(&product(given, neighbour_sums(given, 1).t()))?.vectors;
        let rows = product(&rotation, given);
        let shifted: Vec<Matrix> = (0..=order).map(|lag| neighbour_sums(&rows, lag)).collect();
        let mut lagged: Vec<Matrix> = shifted.iter().map(|shifted| product(shifted, rows.t())).collect();

        // The trace of R·S_k·R·S_j, without any matrix of volumes by volumes.
        let traces = Matrix::from_fn(order + 1, order + 1, |k, j| {
            let plain = if k == j { (volumes - k) * if k == 0 { 1 } else { 2 } } else { 0 };
            plain as f64 - 2.0 * dot(shifted[k].values(), shifted[j].values())
                + dot(lagged[k].values(), lagged[j].values())
        });
        let debias = Lu::new(traces.view()).context("the design leaves too little to estimate the noise")?.inverse();

        let mut probes = rows.values().to_vec();
        for (mut shifted, lagged) in shifted.into_iter().zip(&lagged).skip(1) {
            add_product(&mut shifted, -1.0, lagged, &rows);
            probes.extend(shifted.values());
        }
        probes.extend(vec![1.0; volumes]);
        let probes = Matrix::new(probes.len() / volumes, volumes, probes);
        lagged.remove(0);
        Ok(Self { order, basis: rows.t().to_matrix(), lagged, probes, debias, rotation })
    }

    pub fn volumes(&self) -> usize {
        self.basis.rows()
    }

    pub fn rank(&self) -> usize {
        self.basis.columns()
    }

    pub fn dof(&self) -> usize {
        self.volumes() - self.rank()
    }

    /// Weights on the basis that was given, as weights on Q.
    pub fn contrast(&self, weights: &[f64]) -> Vec<f64> {
        (0..self.rank()).map(|row| dot(self.rotation.row(row), weights)).collect()
    }
}
