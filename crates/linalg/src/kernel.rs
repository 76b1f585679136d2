//! faer's generic code, instantiated here so that no other crate compiles it.

use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::solvers::{Llt, SelfAdjointEigen};
use faer::{Accum, MatMut, MatRef, Par, Side};

use crate::matrix::Layout;
use crate::{Eigen, Matrix, View, ViewMut};

/// `f32` or `f64`.
pub trait Real: Kernels + Copy + Default + PartialOrd + From<u8> + Into<f64> + 'static {}

pub trait Kernels: Sized {
    fn multiply(out: ViewMut<Self>, add: bool, scale: Self, left: View<Self>, right: View<Self>);
    /// Adds to the lower triangle only.
    fn add_lower_gram(out: ViewMut<Self>, x: View<Self>);
    fn cholesky(matrix: View<Self>) -> Option<Matrix<Self>>;
    fn solve_triangle(triangle: View<Self>, is_lower: bool, sides: ViewMut<Self>);
    fn eigen(matrix: View<Self>) -> Option<Eigen<Self>>;
}

pub(crate) fn shared<T>(view: View<'_, T>) -> MatRef<'_, T> {
    let Layout { rows, columns, row_stride, column_stride } = view.layout;
    // SAFETY: a layout's elements lie within its slice, which stays borrowed.
    unsafe { MatRef::from_raw_parts(view.values.as_ptr(), rows, columns, row_stride as isize, column_stride as isize) }
}

pub(crate) fn exclusive<T>(view: ViewMut<'_, T>) -> MatMut<'_, T> {
    let Layout { rows, columns, row_stride, column_stride } = view.layout;
    let start = view.values.as_mut_ptr();
    // SAFETY: a layout's elements are distinct and lie within its slice, which stays borrowed exclusively.
    unsafe { MatMut::from_raw_parts_mut(start, rows, columns, row_stride as isize, column_stride as isize) }
}

pub(crate) fn owned<T: Copy + Default>(matrix: MatRef<'_, T>) -> Matrix<T> {
    Matrix::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)])
}

macro_rules! instantiate {
    ($real:ty) => {
        impl Real for $real {}

        impl Kernels for $real {
            #[inline(never)]
            fn multiply(out: ViewMut<Self>, add: bool, scale: Self, left: View<Self>, right: View<Self>) {
                // faer's kernels write columns.
                let by_rows = out.layout.column_stride == 1 && out.layout.columns > 1;
                let (out, left, right) = if by_rows { (out.t(), right.t(), left.t()) } else { (out, left, right) };
                let mode = if add { Accum::Add } else { Accum::Replace };
                matmul(exclusive(out), mode, shared(left), shared(right), scale, Par::Seq);
            }

            #[inline(never)]
            fn add_lower_gram(out: ViewMut<Self>, x: View<Self>) {
                let (out, left, right) = (exclusive(out), shared(x.t()), shared(x));
                let whole = Rectangular;
                triangular::matmul(out, TriangularLower, Accum::Add, left, whole, right, whole, 1.0, Par::Seq);
            }

            #[inline(never)]
            fn cholesky(matrix: View<Self>) -> Option<Matrix<Self>> {
                Some(owned(Llt::new(shared(matrix), Side::Lower).ok()?.L()))
            }

            #[inline(never)]
            fn solve_triangle(triangle: View<Self>, is_lower: bool, sides: ViewMut<Self>) {
                if is_lower {
                    shared(triangle).solve_lower_triangular_in_place(exclusive(sides));
                } else {
                    shared(triangle).solve_upper_triangular_in_place(exclusive(sides));
                }
            }

            #[inline(never)]
            fn eigen(matrix: View<Self>) -> Option<Eigen<Self>> {
                let rising = SelfAdjointEigen::new(shared(matrix), Side::Lower).ok()?;
                Some(Eigen {
                    values: rising.S().column_vector().iter().rev().copied().collect(),
                    vectors: owned(rising.U().transpose().reverse_rows()),
                })
            }
        }
    };
}

instantiate!(f32);
instantiate!(f64);
