//! The products of a tile with a few vectors, each rearranged by every draw. Their bits do not depend on which other
//! draws share the block, and opposite draws give exactly opposite products.

use crate::batch::Singles;
use crate::group::draws::Draw;

/// Vectors that are multiplied at once, to fill the registers.
const INTERLEAVED: usize = 6;
/// Subjects that share a table, and tables that share the first-level cache.
const FEW: usize = 6;
const TABLES: usize = 6;

pub struct Products {
    method: Method,
    products: Vec<Singles>,
}

enum Method {
    /// For shuffles.
    Multiply { interleaved: Vec<[f32; INTERLEAVED]> },
    /// For sign flips. The sums of a few subjects are tabulated for all their flips, so a draw adds one entry for each
    /// few instead of one product for each subject.
    LookUp {
        vectors: Vec<Vec<f32>>,
        /// For each set of tables and each draw, its entry in each table.
        entries: Vec<Vec<[u8; TABLES]>>,
        tables: Box<[[Singles; 1 << FEW]; TABLES]>,
    },
}

impl Products {
    pub fn new(vectors: &[Vec<f64>], draws: &[Draw], shuffles: bool) -> Self {
        let (subjects, count) = (vectors[0].len(), vectors.len() * draws.len());
        let method = if shuffles {
            let mut interleaved = vec![[0.0; INTERLEAVED]; count.div_ceil(INTERLEAVED) * subjects];
            let placed = draws.iter().flat_map(|draw| vectors.iter().map(|vector| draw.place(vector)));
            for (index, vector) in placed.enumerate() {
                let group = interleaved[index / INTERLEAVED * subjects..].iter_mut();
                group.zip(vector).for_each(|(values, value)| values[index % INTERLEAVED] = value as f32);
            }
            Method::Multiply { interleaved }
        } else {
            let entry =
                |signs: &[f64]| signs.iter().take(FEW).rev().fold(0, |bits, &sign| 2 * bits + u8::from(sign < 0.0));
            let of_draw = |draw: &Draw, first: usize| {
                std::array::from_fn(|table| draw.signs.get(first + table * FEW..).map_or(0, entry))
            };
            let of_set = |first: usize| draws.iter().map(|draw| of_draw(draw, first)).collect();
            Method::LookUp {
                vectors: vectors.iter().map(|vector| vector.iter().map(|&value| value as f32).collect()).collect(),
                entries: (0..subjects).step_by(FEW * TABLES).map(of_set).collect(),
                tables: Box::new([[Singles::default(); 1 << FEW]; TABLES]),
            }
        };
        Self { method, products: vec![Singles::default(); count.next_multiple_of(INTERLEAVED)] }
    }

    /// Draw by draw, each vector's product; then perhaps a few more, which mean nothing.
    #[inline(always)]
    pub fn times(&mut self, tile: &[Singles]) -> &mut [Singles] {
        match &mut self.method {
            Method::Multiply { interleaved } => {
                for (group, products) in interleaved.chunks_exact(tile.len()).zip(self.products.as_chunks_mut().0) {
                    let mut sums = [Singles::default(); INTERLEAVED];
                    for (weights, values) in group.iter().zip(tile) {
                        for index in 0..INTERLEAVED {
                            sums[index] = values.mul_add(Singles::splat(weights[index]), sums[index]);
                        }
                    }
                    *products = sums;
                }
            }
            Method::LookUp { vectors, entries, tables } => {
                for (index, vector) in vectors.iter().enumerate() {
                    let sets = tile.chunks(FEW * TABLES).zip(vector.chunks(FEW * TABLES)).zip(&*entries);
                    for (set, ((values, weights), entries)) in sets.enumerate() {
                        for (table, (values, weights)) in
                            tables.iter_mut().zip(values.chunks(FEW).zip(weights.chunks(FEW)))
                        {
                            tabulate(table, values, weights);
                        }
                        let (products, step) = (&mut self.products[index..], vectors.len());
                        match values.len().div_ceil(FEW) {
                            1 => look_up::<1>(tables, entries, products, step, set > 0),
                            2 => look_up::<2>(tables, entries, products, step, set > 0),
                            3 => look_up::<3>(tables, entries, products, step, set > 0),
                            4 => look_up::<4>(tables, entries, products, step, set > 0),
                            5 => look_up::<5>(tables, entries, products, step, set > 0),
                            _ => look_up::<TABLES>(tables, entries, products, step, set > 0),
                        }
                    }
                }
            }
        }
        &mut self.products
    }
}

#[inline(always)]
fn tabulate(table: &mut [Singles], values: &[Singles], weights: &[f32]) {
    table[0] = Singles::default();
    for (subject, (&values, &weight)) in values.iter().zip(weights).enumerate() {
        let ((plus, minus), term) = (table.split_at_mut(1 << subject), values * weight);
        for (plus, minus) in plus.iter_mut().zip(minus) {
            (*plus, *minus) = (*plus + term, *plus - term);
        }
    }
}

/// Sets every `step`-th of `products` to a draw's sum over the first `USED` tables, or `adds` to it.
#[inline(always)]
fn look_up<const USED: usize>(
    tables: &[[Singles; 1 << FEW]; TABLES],
    entries: &[[u8; TABLES]],
    products: &mut [Singles],
    step: usize,
    adds: bool,
) {
    for (draw, entries) in entries.iter().enumerate() {
        let mut sum = tables[0][usize::from(entries[0]) % (1 << FEW)];
        for table in 1..USED {
            sum += tables[table][usize::from(entries[table]) % (1 << FEW)];
        }
        if adds {
            products[draw * step] += sum;
        } else {
            products[draw * step] = sum;
        }
    }
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::permutation::SignFlips;
    use cohortex_task::Random;

    use super::*;
    use crate::linear::dot;

    #[test]
    fn they_are_the_plain_products_for_any_number_of_subjects() {
        let random = Random::new(0, "products");
        for (subjects, shuffles) in (1..80).flat_map(|subjects| [(subjects, false), (subjects, true)]) {
            let mut stream = random.stream(0);
            let [values, vectors @ ..] = [0; 3].map(|_| (0..subjects).map(|_| stream.normal()).collect::<Vec<_>>());
            let flips = (!shuffles).then(|| SignFlips::new(subjects, 0));
            let draws: Vec<Draw> = (0..7).map(|index| Draw::new(subjects, flips, &random, index)).collect();
            let tile: Vec<Singles> = values.iter().map(|&value| Singles::splat(value as f32)).collect();
            let plain = draws.iter().flat_map(|draw| vectors.iter().map(|vector| dot(&draw.place(vector), &values)));
            let mut products = Products::new(&vectors, &draws, shuffles);
            products.times(&tile);
            assert!(plain.zip(products.times(&tile)).all(|(plain, fast)| (plain - f64::from(fast[3])).abs() < 1e-4));
        }
    }
}
