//! Sums under sign flips, by looking them up: a tile's sums are tabulated for every flip of a few subjects at a time,
//! so a draw adds one entry for each few instead of one product for each subject.

use crate::batch::Singles;
use crate::group::draws::Draw;

const FEW: usize = 6;
/// Subjects times vectors. Past it the tables leave the cache, and plain products are quicker.
pub const MOST_TERMS: usize = 256;

pub struct SignedSums {
    vectors: Vec<Vec<f64>>,
    /// For each draw, its entry in the table of each few subjects.
    entries: Vec<u8>,
    /// For each vector and each few subjects.
    tables: Vec<[Singles; 1 << FEW]>,
    products: Vec<Singles>,
}

impl SignedSums {
    pub fn new(vectors: &[Vec<f64>], draws: &[Draw]) -> Self {
        let entry = |signs: &[f64]| signs.iter().rev().fold(0, |bits, &sign| 2 * bits + u8::from(sign < 0.0));
        Self {
            vectors: vectors.to_vec(),
            entries: draws.iter().flat_map(|draw| draw.signs.chunks(FEW).map(entry)).collect(),
            tables: vec![[Singles::default(); 1 << FEW]; vectors.len() * vectors[0].len().div_ceil(FEW)],
            products: vec![Singles::default(); vectors.len() * draws.len()],
        }
    }

    /// Each draw's products of the vectors with a tile. Opposite draws give exactly opposite products.
    #[inline(always)]
    pub fn times(&mut self, tile: &[Singles]) -> &[Singles] {
        let (count, per_draw) = (tile.len().div_ceil(FEW), self.vectors.len());
        for (index, (vector, tables)) in self.vectors.iter().zip(self.tables.chunks_exact_mut(count)).enumerate() {
            for ((table, values), weights) in tables.iter_mut().zip(tile.chunks(FEW)).zip(vector.chunks(FEW)) {
                table[0] = Singles::default();
                for (subject, (&values, &weight)) in values.iter().zip(weights).enumerate() {
                    let ((plus, minus), term) = (table.split_at_mut(1 << subject), values * weight as f32);
                    for (plus, minus) in plus.iter_mut().zip(minus) {
                        (*plus, *minus) = (*plus + term, *plus - term);
                    }
                }
            }
            for (draw, entries) in self.entries.chunks_exact(count).enumerate() {
                let mut sum = Singles::default();
                for (table, &entry) in tables.iter().zip(entries) {
                    sum += table[usize::from(entry) % (1 << FEW)];
                }
                self.products[draw * per_draw + index] = sum;
            }
        }
        &self.products
    }
}
