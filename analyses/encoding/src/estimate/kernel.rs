//! Similarities between samples.

use cohortex_numerics::linalg::Matrix;
use serde::{Deserialize, Serialize};

use crate::design::{Design, Precision};

/// A `gamma` that is absent is one over the number of columns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kernel {
    Linear,
    Rbf { gamma: Option<f64> },
    Polynomial { gamma: Option<f64>, degree: u32 },
}

impl Kernel {
    /// Between all the design's samples, training and test.
    pub fn matrix(self, design: &Design, precision: Precision) -> Matrix {
        let products = design.kernel(precision);
        let or_default = |gamma: Option<f64>| gamma.unwrap_or(1.0 / design.columns() as f64);
        match self {
            Self::Linear => products,
            Self::Rbf { gamma } => {
                let squares: Vec<_> = (0..products.rows()).map(|row| products[(row, row)]).collect();
                let distance = |a: usize, b: usize| (squares[a] + squares[b] - 2.0 * products[(a, b)]).max(0.0);
                Matrix::from_fn(squares.len(), squares.len(), |a, b| (-or_default(gamma) * distance(a, b)).exp())
            }
            Self::Polynomial { gamma, degree } => {
                products.map(|product| (or_default(gamma) * product + 1.0).powi(degree as i32))
            }
        }
    }
}
