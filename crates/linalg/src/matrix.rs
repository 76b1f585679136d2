//! Matrices, and views of any slice as one.

use std::ops::{Index, IndexMut, Range};

/// A dense matrix, row by row.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix<T = f64> {
    rows: usize,
    columns: usize,
    values: Vec<T>,
}

impl<T: Copy + Default> Matrix<T> {
    pub fn new(rows: usize, columns: usize, values: Vec<T>) -> Self {
        assert_eq!(values.len(), rows * columns, "values for a {rows} x {columns} matrix");
        Self { rows, columns, values }
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, vec![T::default(); rows * columns])
    }

    pub fn identity(size: usize) -> Self
    where
        T: From<u8>,
    {
        Self::from_fn(size, size, |row, column| u8::from(row == column).into())
    }

    pub fn from_fn(rows: usize, columns: usize, mut value: impl FnMut(usize, usize) -> T) -> Self {
        let mut values = Vec::with_capacity(rows * columns);
        for row in 0..rows {
            values.extend((0..columns).map(|column| value(row, column)));
        }
        Self::new(rows, columns, values)
    }

    pub fn map<U: Copy + Default>(&self, change: impl FnMut(T) -> U) -> Matrix<U> {
        Matrix::new(self.rows, self.columns, self.values.iter().copied().map(change).collect())
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }

    pub fn row(&self, row: usize) -> &[T] {
        &self.values[row * self.columns..][..self.columns]
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        &mut self.values[row * self.columns..][..self.columns]
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = T> + Clone {
        (0..self.rows).map(move |row| self[(row, column)])
    }

    pub fn view(&self) -> View<'_, T> {
        View::new(&self.values, self.rows, self.columns)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(&mut self.values, self.rows, self.columns)
    }

    /// The transpose, without a copy.
    pub fn t(&self) -> View<'_, T> {
        self.view().t()
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (row, column): (usize, usize)) -> &T {
        assert!(column < self.columns);
        &self.values[row * self.columns + column]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        assert!(column < self.columns);
        &mut self.values[row * self.columns + column]
    }
}

/// Where a matrix lies in a slice. Its elements are in bounds and distinct, which `kernel` relies on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Layout {
    fn new(length: usize, rows: usize, columns: usize, row_stride: usize) -> Self {
        let end = rows.saturating_sub(1).saturating_mul(row_stride).saturating_add(columns);
        assert!(rows == 0 || columns == 0 || (columns <= row_stride && end <= length), "the matrix exceeds its slice");
        Self { rows, columns, row_stride, column_stride: 1 }
    }

    fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    /// The block's layout and its first element.
    fn block(self, rows: Range<usize>, columns: Range<usize>) -> (Self, usize) {
        assert!(rows.end <= self.rows && columns.end <= self.columns, "the block exceeds its matrix");
        let is_empty = rows.is_empty() || columns.is_empty();
        let first = if is_empty { 0 } else { rows.start * self.row_stride + columns.start * self.column_stride };
        (Self { rows: rows.len(), columns: columns.len(), ..self }, first)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct View<'a, T = f64> {
    pub(crate) values: &'a [T],
    pub(crate) layout: Layout,
}

impl<'a, T: Copy + Default> View<'a, T> {
    pub fn new(values: &'a [T], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns)
    }

    /// Rows that start `row_stride` values apart.
    pub fn strided(values: &'a [T], rows: usize, columns: usize, row_stride: usize) -> Self {
        Self { layout: Layout::new(values.len(), rows, columns, row_stride), values }
    }

    pub fn column_vector(values: &'a [T]) -> Self {
        Self::new(values, values.len(), 1)
    }

    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    pub fn at(&self, row: usize, column: usize) -> T {
        assert!(row < self.rows() && column < self.columns());
        self.values[row * self.layout.row_stride + column * self.layout.column_stride]
    }

    /// The transpose.
    pub fn t(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (layout, first) = self.layout.block(rows, columns);
        Self { values: &self.values[first..], layout }
    }

    pub fn to_matrix(self) -> Matrix<T> {
        Matrix::from_fn(self.rows(), self.columns(), |row, column| self.at(row, column))
    }
}

impl<'a, T: Copy + Default> From<&'a Matrix<T>> for View<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view()
    }
}

#[derive(Debug)]
pub struct ViewMut<'a, T = f64> {
    pub(crate) values: &'a mut [T],
    pub(crate) layout: Layout,
}

impl<'a, T: Copy + Default> ViewMut<'a, T> {
    pub fn new(values: &'a mut [T], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, columns)
    }

    /// Rows that start `row_stride` values apart.
    pub fn strided(values: &'a mut [T], rows: usize, columns: usize, row_stride: usize) -> Self {
        Self { layout: Layout::new(values.len(), rows, columns, row_stride), values }
    }

    pub fn column_vector(values: &'a mut [T]) -> Self {
        Self::new(values, values.len(), 1)
    }

    /// The transpose.
    pub fn t(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let (layout, first) = self.layout.block(rows, columns);
        Self { values: &mut self.values[first..], layout }
    }

    pub(crate) fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { values: self.values, layout: self.layout }
    }
}

impl<'a, T: Copy + Default> From<&'a mut Matrix<T>> for ViewMut<'a, T> {
    fn from(matrix: &'a mut Matrix<T>) -> Self {
        matrix.view_mut()
    }
}
