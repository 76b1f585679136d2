//! Small operations on matrices, and their form in a blob.

use std::ops::Deref;

use cohortex_numerics::linalg::{Matrix, View};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A matrix that is encoded as its bytes.
#[derive(Clone, Debug)]
pub struct Stored(pub Matrix<f32>);

impl Stored {
    pub fn of(matrix: &Matrix) -> Self {
        Self(narrow(matrix))
    }
}

impl Deref for Stored {
    type Target = Matrix<f32>;

    fn deref(&self) -> &Matrix<f32> {
        &self.0
    }
}

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Raw<'a>(&'a [u8]);
        impl Serialize for Raw<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(self.0)
            }
        }
        // The encoding limits a string of bytes to 4 GiB.
        let pieces: Vec<_> = self.values().chunks(1 << 28).map(|piece| Raw(bytemuck::cast_slice(piece))).collect();
        (self.rows(), self.columns(), pieces).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, columns, pieces): (usize, usize, Vec<&[u8]>) = Deserialize::deserialize(deserializer)?;
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() != 4 * rows * columns {
            return Err(de::Error::custom("a matrix's values do not fit its shape"));
        }
        let mut values = Vec::with_capacity(rows * columns);
        pieces.into_iter().for_each(|piece| values.extend(floats(piece)));
        Ok(Self(Matrix::new(rows, columns, values)))
    }
}

/// The values of [`bytes_of`].
pub fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|&raw| f32::from_le_bytes(raw))
}

pub fn bytes_of(values: &[f32]) -> &[u8] {
    bytemuck::cast_slice(values)
}

pub fn narrow(matrix: &Matrix) -> Matrix<f32> {
    matrix.map(|value| value as f32)
}

pub fn widen(matrix: &Matrix<f32>) -> Matrix {
    matrix.map(f64::from)
}

pub fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

pub fn rows_of<T: Copy + Default>(matrix: &Matrix<T>, rows: std::ops::Range<usize>) -> View<'_, T> {
    matrix.view().block(rows, 0..matrix.columns())
}

pub fn take_rows<T: Copy + Default>(matrix: &Matrix<T>, rows: &[usize]) -> Matrix<T> {
    let mut values = Vec::with_capacity(rows.len() * matrix.columns());
    rows.iter().for_each(|&row| values.extend_from_slice(matrix.row(row)));
    Matrix::new(rows.len(), matrix.columns(), values)
}

pub fn take<T: Copy + Default>(matrix: &Matrix<T>, rows: &[usize], columns: &[usize]) -> Matrix<T> {
    let mut values = Vec::with_capacity(rows.len() * columns.len());
    for row in rows.iter().map(|&row| matrix.row(row)) {
        values.extend(columns.iter().map(|&column| row[column]));
    }
    Matrix::new(rows.len(), columns.len(), values)
}

pub fn take_columns<T: Copy + Default>(matrix: &Matrix<T>, columns: &[usize]) -> Matrix<T> {
    take(matrix, &indices(0..matrix.rows()), columns)
}

pub fn indices(range: std::ops::Range<usize>) -> Vec<usize> {
    range.collect()
}

pub fn transposed<T: Copy + Default>(matrix: &Matrix<T>) -> Matrix<T> {
    // A strip of this many rows fills whole cache lines of the result.
    const STRIP: usize = 16;
    let mut out = Matrix::zeros(matrix.columns(), matrix.rows());
    for first in (0..matrix.rows()).step_by(STRIP) {
        let rows: Vec<_> = (first..matrix.rows().min(first + STRIP)).map(|row| matrix.row(row)).collect();
        for column in 0..matrix.columns() {
            out.row_mut(column)[first..].iter_mut().zip(&rows).for_each(|(value, row)| *value = row[column]);
        }
    }
    out
}

/// Matrices of equal height, from left to right.
pub fn side_by_side<T: Copy + Default>(parts: &[Matrix<T>]) -> Matrix<T> {
    let (rows, columns) = (parts[0].rows(), parts.iter().map(Matrix::columns).sum());
    let mut values = Vec::with_capacity(rows * columns);
    for row in 0..rows {
        parts.iter().for_each(|part| values.extend_from_slice(part.row(row)));
    }
    Matrix::new(rows, columns, values)
}

/// `to += scale · values`.
#[inline(always)]
pub fn add_scaled(to: &mut [f32], scale: f32, values: &[f32]) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to = value.mul_add(scale, *to));
}

/// The sum of `term` over pairs, in an order that vector instructions can keep.
#[inline(always)]
pub fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            sums[lane] += term(a[lane].into(), b[lane].into());
        }
    }
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a.into(), b.into())).sum();
    sums.iter().sum::<f64>() + rest
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    sum_pairs(a, b, |a, b| a * b)
}

#[inline(always)]
pub fn mean(values: &[f32]) -> f64 {
    sum_pairs(values, values, |value, _| value) / values.len() as f64
}

/// With n.
#[inline(always)]
pub fn variance(values: &[f32]) -> f64 {
    let centre = mean(values);
    sum_pairs(values, values, |value, _| (value - centre) * (value - centre)) / values.len() as f64
}

/// Subtracts the mean, and gives it.
#[inline(always)]
pub fn centre(values: &mut [f32]) -> f64 {
    let centre = mean(values);
    values.iter_mut().for_each(|value| *value = (f64::from(*value) - centre) as f32);
    centre
}

/// Scales to length 1; false if there is no length.
pub fn normalise(values: &mut [f32]) -> bool {
    let length = dot(values, values).sqrt();
    let is_usable = length > 0.0 && length.is_finite();
    values.iter_mut().for_each(|value| *value = if is_usable { (f64::from(*value) / length) as f32 } else { 0.0 });
    is_usable
}

/// Pearson's r, and 0 if either side is constant to within rounding.
#[inline(always)]
pub fn correlation(a: &[f32], b: &[f32]) -> f64 {
    let (centres, spreads) = ([mean(a), mean(b)], [variance(a), variance(b)]);
    if spreads[0] <= 1e-12 * centres[0] * centres[0] || spreads[1] <= 1e-12 * centres[1] * centres[1] {
        return 0.0;
    }
    let products = sum_pairs(a, b, |a, b| (a - centres[0]) * (b - centres[1]));
    products / a.len() as f64 / (spreads[0].sqrt() * spreads[1].sqrt())
}

/// The values that are not NaN.
pub fn present(values: &[f64]) -> Vec<f64> {
    values.iter().copied().filter(|value| !value.is_nan()).collect()
}

/// `0..count` in consecutive pieces of this length; the last may be short.
pub fn pieces(count: usize, length: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..count).step_by(length).map(move |start| start..count.min(start + length))
}

/// Where each of these lengths lies when they are joined.
pub fn spans(lengths: &[usize]) -> impl Iterator<Item = std::ops::Range<usize>> {
    lengths.iter().scan(0, |end, length| {
        *end += length;
        Some(*end - length..*end)
    })
}
