//! Matrix products. Pass `&matrix`, `matrix.t()` or any [`View`].

use crate::{Matrix, Real, View, ViewMut};

pub fn product<'a, 'b, T: Real>(left: impl Into<View<'a, T>>, right: impl Into<View<'b, T>>) -> Matrix<T> {
    let (left, right) = (left.into(), right.into());
    let mut out = Matrix::zeros(left.rows(), right.columns());
    set_product(&mut out, left, right);
    out
}

/// `out = left · right`.
pub fn set_product<'a, 'b, 'c, T: Real>(
    out: impl Into<ViewMut<'a, T>>,
    left: impl Into<View<'b, T>>,
    right: impl Into<View<'c, T>>,
) {
    T::multiply(out.into(), false, 1.into(), left.into(), right.into());
}

/// `out += scale · left · right`.
pub fn add_product<'a, 'b, 'c, T: Real>(
    out: impl Into<ViewMut<'a, T>>,
    scale: T,
    left: impl Into<View<'b, T>>,
    right: impl Into<View<'c, T>>,
) {
    T::multiply(out.into(), true, scale, left.into(), right.into());
}

/// `xᵀx`, exactly symmetric and in half the time of a product.
pub fn gram<'a, T: Real>(x: impl Into<View<'a, T>>) -> Matrix<T> {
    let x = x.into();
    let mut out = Matrix::zeros(x.columns(), x.columns());
    add_gram(&mut out, x);
    out
}

/// `out += xᵀx`, for a symmetric `out`.
pub fn add_gram<'a, T: Real>(out: &mut Matrix<T>, x: impl Into<View<'a, T>>) {
    T::add_lower_gram(out.view_mut().t(), x.into());
    for row in 1..out.rows() {
        for column in 0..row {
            out[(row, column)] = out[(column, row)];
        }
    }
}
