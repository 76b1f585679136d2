//! A design's span and contrasts, at either level.

use cohortex_numerics::descriptive::mean;
use cohortex_numerics::distributions::t_to_z;
use cohortex_numerics::linalg::{Matrix, Svd};
use cohortex_task::Result;

/// Of a length: less than this is rounding.
pub const NEGLIGIBLE: f64 = 1e-9;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    // One sum would wait for each addition.
    let (length, mut sums) = (a.len().min(b.len()), [0.0; 8]);
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<8>(), b[..length].as_chunks::<8>());
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

pub fn length(values: &[f64]) -> f64 {
    dot(values, values).sqrt()
}

pub fn subtract(values: &mut [f64], multiple: f64, other: &[f64]) {
    values.iter_mut().zip(other).for_each(|(value, other)| *value -= multiple * other);
}

pub fn centred(values: &[f64]) -> Vec<f64> {
    let (mut centred, mean) = (values.to_vec(), mean(values));
    centred.iter_mut().for_each(|value| *value -= mean);
    clear_rounding(&mut centred, length(values));
    centred
}

/// Zeroes what is left of a vector of length `before` if it is only rounding, which scaling would make a signal.
pub fn clear_rounding(values: &mut [f64], before: f64) {
    if length(values) <= NEGLIGIBLE * before {
        values.fill(0.0);
    }
}

/// Adds what is new in `vector` to an orthonormal `basis`. False if nothing is.
pub fn extend_basis(basis: &mut Vec<Vec<f64>>, vector: &[f64]) -> bool {
    let mut rest = vector.to_vec();
    for known in basis.iter().chain(basis.iter()) {
        let part = dot(&rest, known);
        subtract(&mut rest, part, known);
    }
    let left = length(&rest);
    let is_new = left > 1e-7 * length(vector);
    if is_new {
        basis.push(rest.iter().map(|value| value / left).collect());
    }
    is_new
}

/// The space that a design's columns span. They may depend on each other.
pub struct Span {
    /// Orthonormal vectors, one per row.
    pub basis: Matrix,
    svd: Svd,
    /// The columns' lengths, which are divided out so that their units cannot decide the rank.
    lengths: Vec<f64>,
}

impl Span {
    pub fn new(columns: &[impl AsRef<[f64]>]) -> Result<Self> {
        let lengths: Vec<f64> = columns.iter().map(|column| length(column.as_ref())).collect();
        let lengths: Vec<f64> = lengths.into_iter().map(|length| if length > 0.0 { length } else { 1.0 }).collect();
        let rows = columns[0].as_ref().len();
        let scaled =
            Matrix::from_fn(rows, columns.len(), |row, column| columns[column].as_ref()[row] / lengths[column]);
        let svd = Svd::new(scaled.view())?;
        Ok(Self { basis: svd.left.view().block(0..svd.rank(NEGLIGIBLE), 0..rows).to_matrix(), svd, lengths })
    }

    pub fn rank(&self) -> usize {
        self.basis.rows()
    }

    /// A contrast of the first columns as weights on the basis; `None` unless it is estimable.
    pub fn contrast(&self, weights: &[f64]) -> Option<Vec<f64>> {
        let weight = |column: usize| weights.get(column).map_or(0.0, |weight| weight / self.lengths[column]);
        let scaled: Vec<f64> = (0..self.lengths.len()).map(weight).collect();
        let parts: Vec<f64> = (0..self.rank()).map(|k| dot(self.svd.right.row(k), &scaled)).collect();
        let mut outside = scaled.clone();
        parts.iter().enumerate().for_each(|(k, &part)| subtract(&mut outside, part, self.svd.right.row(k)));
        let on_basis = parts.iter().zip(&self.svd.values).map(|(part, value)| part / value);
        (length(&outside) <= 1e-6 * length(&scaled)).then(|| on_basis.collect())
    }

    /// The least-squares multiple of each column in `target`.
    pub fn coefficients(&self, target: &[f64]) -> Vec<f64> {
        let parts: Vec<f64> = (0..self.rank()).map(|k| dot(self.basis.row(k), target) / self.svd.values[k]).collect();
        let of_column = |column: usize| self.svd.right.column(column).zip(&parts).map(|(a, b)| a * b).sum::<f64>();
        self.lengths.iter().enumerate().map(|(column, length)| of_column(column) / length).collect()
    }
}

/// [`t_to_z`] for a whole map, by cubic interpolation in a table.
pub struct ZScale {
    dof: f64,
    table: Vec<f64>,
}

impl ZScale {
    const STEPS_PER_UNIT: f64 = 64.0;

    pub fn new(dof: f64) -> Self {
        Self { dof, table: (-1..640).map(|step| t_to_z(f64::from(step) / Self::STEPS_PER_UNIT, dof)).collect() }
    }

    pub fn z(&self, t: f64) -> f64 {
        let place = t.abs() * Self::STEPS_PER_UNIT;
        let (step, x) = (place as u32 as usize, place - f64::from(place as u32));
        let Some(&[a, b, c, d]) = self.table.get(step..step + 4) else { return t_to_z(t, self.dof) };
        let outer = x * (x - 1.0) * (d * (x + 1.0) - a * (x - 2.0)) / 6.0;
        (outer + (x + 1.0) * (x - 2.0) * (b * (x - 1.0) - c * x) / 2.0).copysign(t)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_contrasts_in_the_row_space_are_estimable() {
        let span = Span::new(&[[1e-4, 1e-4, 0.0], [0.0, 0.0, 1.0], [1.0; 3], [0.0; 3]]).unwrap();
        assert_eq!(span.rank(), 2);
        assert!(span.contrast(&[0.0, 1.0]).is_none() && span.contrast(&[0.0, 0.0, 0.0, 1.0]).is_none());
        let weights = span.contrast(&[1e-4, -1.0]).unwrap();
        let effect: f64 = (0..2).map(|k| weights[k] * dot(span.basis.row(k), &[4.0, 6.0, 2.0])).sum();
        assert!((effect - 3.0).abs() < 1e-12);
    }

    #[test]
    fn the_table_gives_the_exact_z() {
        for dof in [1.0, 4.0, 29.0, 1200.0, f64::INFINITY] {
            let scale = ZScale::new(dof);
            for t in (-300..300).map(|step| f64::from(step) * 0.0537) {
                assert!((scale.z(t) - t_to_z(t, dof)).abs() < 2e-7, "{t} with {dof} degrees of freedom");
            }
        }
    }
}
