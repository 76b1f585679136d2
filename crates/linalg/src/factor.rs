//! Factorisations. A `solve` replaces each column of `sides` with its solution.

use std::fmt;

use faer::Conj;
use faer::linalg::solvers::{self, PartialPivLu, SolveCore};

use crate::kernel::{Kernels, exclusive, owned, shared};
use crate::{Matrix, Real, View, ViewMut, gram, product};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoConvergence;

impl fmt::Display for NoConvergence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a matrix could not be decomposed: the data hold NaN, infinite or enormous values")
    }
}

impl std::error::Error for NoConvergence {}

fn require_finite<T: Real>(matrix: View<T>) -> Result<View<T>, NoConvergence> {
    let is_finite = |row| (0..matrix.columns()).all(|column| f64::is_finite(matrix.at(row, column).into()));
    (0..matrix.rows()).all(is_finite).then_some(matrix).ok_or(NoConvergence)
}

/// `A = L·Lᵀ`.
#[derive(Clone, Debug)]
pub struct Cholesky<T = f64> {
    pub lower: Matrix<T>,
}

impl<T: Real> Cholesky<T> {
    /// Reads the lower triangle. `None` unless the matrix is positive definite.
    pub fn new<'a>(matrix: impl Into<View<'a, T>>) -> Option<Self> {
        T::cholesky(matrix.into()).map(|lower| Self { lower })
    }

    pub fn solve<'a>(&self, sides: impl Into<ViewMut<'a, T>>) {
        let mut sides = sides.into();
        self.whiten(sides.reborrow());
        T::solve_triangle(self.lower.t(), false, sides);
    }

    /// `sides = L⁻¹·sides`.
    pub fn whiten<'a>(&self, sides: impl Into<ViewMut<'a, T>>) {
        T::solve_triangle(self.lower.view(), true, sides.into());
    }

    pub fn inverse(&self) -> Matrix<T> {
        let mut root = Matrix::identity(self.lower.rows());
        self.whiten(&mut root);
        gram(&root)
    }

    pub fn log_determinant(&self) -> f64 {
        (0..self.lower.rows()).map(|i| 2.0 * f64::ln(self.lower[(i, i)].into())).sum()
    }
}

/// Of a symmetric matrix: `A = vectorsᵀ · diag(values) · vectors`.
#[derive(Clone, Debug)]
pub struct Eigen<T = f64> {
    /// The largest first.
    pub values: Vec<T>,
    /// One per **row**.
    pub vectors: Matrix<T>,
}

impl<T: Real> Eigen<T> {
    pub fn new<'a>(symmetric: impl Into<View<'a, T>>) -> Result<Self, NoConvergence> {
        T::eigen(require_finite(symmetric.into())?).ok_or(NoConvergence)
    }

    /// How many values exceed this share of the largest.
    pub fn rank(&self, share: f64) -> usize {
        count_above(&self.values, share)
    }
}

fn count_above<T: Real>(falling: &[T], share: f64) -> usize {
    falling.iter().take_while(|&&value| value.into() > share * falling[0].into()).count()
}

/// The thin decomposition `A = leftᵀ · diag(values) · right`.
#[derive(Clone, Debug)]
pub struct Svd {
    /// One singular vector per **row**.
    pub left: Matrix,
    /// The largest first.
    pub values: Vec<f64>,
    /// One singular vector per **row**.
    pub right: Matrix,
}

impl Svd {
    #[inline(never)]
    pub fn new(matrix: View) -> Result<Self, NoConvergence> {
        let thin = solvers::Svd::new_thin(shared(require_finite(matrix)?)).map_err(|_| NoConvergence)?;
        let values = thin.S().column_vector().iter().copied().collect();
        Ok(Self { left: owned(thin.U().transpose()), values, right: owned(thin.V().transpose()) })
    }

    /// How many values exceed this share of the largest.
    pub fn rank(&self, share: f64) -> usize {
        count_above(&self.values, share)
    }

    /// Without the values up to this share of the largest.
    pub fn pseudo_inverse(&self, share: f64) -> Matrix {
        let rank = self.rank(share);
        let scaled = Matrix::from_fn(self.right.columns(), rank, |row, k| self.right[(k, row)] / self.values[k]);
        product(&scaled, self.left.view().block(0..rank, 0..self.left.columns()))
    }
}

/// The thin decomposition `A = q·r`, without pivoting.
#[derive(Clone, Debug)]
pub struct Qr {
    /// Orthonormal columns.
    pub q: Matrix,
    pub r: Matrix,
}

impl Qr {
    #[inline(never)]
    pub fn new(matrix: View) -> Self {
        let factors = solvers::Qr::new(shared(matrix));
        Self { q: owned(factors.compute_thin_Q().as_ref()), r: owned(factors.thin_R()) }
    }

    /// The `x` with the least `|A·x − targets|`, for independent columns. Otherwise use [`Svd::pseudo_inverse`].
    pub fn least_squares(&self, targets: View) -> Matrix {
        let mut solution = product(self.q.t(), targets);
        f64::solve_triangle(self.r.view(), false, solution.view_mut());
        solution
    }
}

/// Of a square matrix, with partial pivoting.
#[derive(Clone, Debug)]
pub struct Lu(PartialPivLu<f64>);

impl Lu {
    /// `None` if a pivot is zero or not finite.
    #[inline(never)]
    pub fn new(square: View) -> Option<Self> {
        assert_eq!(square.rows(), square.columns());
        let factors = Self(PartialPivLu::new(shared(square)));
        factors.log_abs_determinant().is_finite().then_some(factors)
    }

    #[inline(never)]
    pub fn solve(&self, sides: ViewMut) {
        self.0.solve_in_place_with_conj(Conj::No, exclusive(sides));
    }

    pub fn inverse(&self) -> Matrix {
        let mut inverse = Matrix::identity(self.0.U().nrows());
        self.solve(inverse.view_mut());
        inverse
    }

    pub fn log_abs_determinant(&self) -> f64 {
        self.0.U().diagonal().column_vector().iter().map(|pivot| pivot.abs().ln()).sum()
    }
}
