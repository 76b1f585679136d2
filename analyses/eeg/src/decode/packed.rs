//! A fixed matrix times sixteen vectors at once.
//!
//! One window's matrix meets thousands of vectors, so it is laid out for the registers once. A library's product
//! would do that on every call, and does not promise that a vector's result is the same beside any others.

use cohortex_numerics::vectorised_512;

use crate::sorting::Wide;

/// Rows whose sums stay in registers together.
pub const TILE: usize = 6;

pub struct Packed {
    columns: usize,
    /// Tile after tile, each column by column.
    values: Vec<[f32; TILE]>,
}

impl Packed {
    pub fn from_fn(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32) -> Self {
        let mut values = vec![[0.0; TILE]; rows.div_ceil(TILE) * columns];
        for row in 0..rows {
            for (column, entries) in values[row / TILE * columns..][..columns].iter_mut().enumerate() {
                entries[row % TILE] = value(row, column);
            }
        }
        Self { columns, values }
    }

    #[inline(always)]
    pub fn tiles(&self) -> impl Iterator<Item = &[[f32; TILE]]> {
        self.values.chunks_exact(self.columns)
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> impl Iterator<Item = f32> {
        self.values[row / TILE * self.columns..][..self.columns].iter().map(move |entries| entries[row % TILE])
    }

    /// The first rows of the product, as many as `out` has.
    pub fn times(&self, vectors: &[Wide], out: &mut [Wide]) {
        assert_eq!(vectors.len(), self.columns);
        vectorised_512!({
            let ((whole, rest), mut tiles) = (out.as_chunks_mut::<TILE>(), self.tiles());
            for (out, tile) in whole.iter_mut().zip(&mut tiles) {
                *out = tile_product(tile, vectors);
            }
            if let Some(tile) = tiles.next().filter(|_| !rest.is_empty()) {
                rest.copy_from_slice(&tile_product(tile, vectors)[..rest.len()]);
            }
        });
    }
}

/// Over as many columns as `vectors` has.
#[inline(always)]
pub fn tile_product(tile: &[[f32; TILE]], vectors: &[Wide]) -> [Wide; TILE] {
    let mut sums = [Wide::default(); TILE];
    for (entries, vector) in tile.iter().zip(vectors) {
        for (sum, &entry) in sums.iter_mut().zip(entries) {
            *sum = vector.mul_add(Wide::splat(entry), *sum);
        }
    }
    sums
}

#[inline(always)]
pub fn dot(a: &[Wide], b: &[Wide]) -> Wide {
    // Two sums, so that one addition need not wait for the last.
    let ((a_pairs, a_odd), (b_pairs, b_odd)) = (a.as_chunks::<2>(), b[..a.len()].as_chunks::<2>());
    let (mut even, mut odd) = (Wide::default(), Wide::default());
    for ([a0, a1], [b0, b1]) in a_pairs.iter().zip(b_pairs) {
        (even, odd) = (a0.mul_add(*b0, even), a1.mul_add(*b1, odd));
    }
    if let ([a], [b]) = (a_odd, b_odd) {
        even = a.mul_add(*b, even);
    }
    even + odd
}
