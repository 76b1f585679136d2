//! From distances to a tree.

use std::io::Read;

use cohortex_formats::npy;
use cohortex_numerics::linalg::{Matrix, View, ViewMut, set_product};
use cohortex_numerics::linkage::{Method, Pairs, Tree};
use cohortex_task::{Blob, Io, Job, Later, Needs, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Linkage {
    #[default]
    Average,
    Weighted,
    Complete,
    Single,
    Ward,
}

/// `distance.npy` and how to link it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub distances: Later<Blob>,
    pub count: Later<usize>,
    pub profiles: bool,
    pub linkage: Linkage,
}

impl Link {
    /// The tree of these experiments, which ascend, and the distances that it links.
    pub fn tree_of(&self, io: &Io, chosen: &[usize]) -> Result<(Tree, Pairs)> {
        let (mut file, mut row) = (io.reader(&self.distances), vec![0.0f32; *self.count]);
        file.read_exact(&mut npy::header::<f32>(&[*self.count; 2]))?;
        let mut values = Vec::with_capacity(chosen.len() * chosen.len() / if self.profiles { 1 } else { 2 });
        for experiment in 0..*self.count {
            file.read_exact(bytemuck::cast_slice_mut(&mut row))?;
            if let Ok(place) = chosen.binary_search(&experiment) {
                values
                    .extend(chosen[..if self.profiles { chosen.len() } else { place }].iter().map(|&other| row[other]));
            }
        }
        if self.profiles {
            values = between_profiles(Matrix::new(chosen.len(), chosen.len(), values))?;
        }
        let method = match self.linkage {
            Linkage::Average => Method::Average,
            Linkage::Weighted => Method::Weighted,
            Linkage::Complete => Method::Complete,
            Linkage::Single => Method::Single,
            Linkage::Ward => Method::Ward,
        };
        let pairs = Pairs::new(chosen.len(), values);
        Ok((Tree::new(&pairs, method), pairs))
    }
}

impl Job for Link {
    const OP: &str = "meta.cluster.link";
    /// A [`Tree`], and its cophenetic correlation.
    type Out = (Blob, f64);

    fn needs(&self) -> Needs {
        Needs::memory(7 * self.count.pow(2) as u64)
    }

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let (tree, pairs) = self.tree_of(io, &(0..*self.count).collect::<Vec<_>>())?;
        Ok((io.put_value(&tree)?, tree.cophenetic_correlation(&pairs)))
    }
}

/// 1 - r for each pair of rows, in the order of [`Pairs`].
fn between_profiles(mut matrix: Matrix<f32>) -> Result<Vec<f32>> {
    const BLOCK: usize = 240;
    let count = matrix.rows();
    for row in matrix.values_mut().chunks_mut(count) {
        let mean = row.iter().map(|&value| f64::from(value)).sum::<f64>() / count as f64;
        let length = row.iter().map(|&value| (f64::from(value) - mean).powi(2)).sum::<f64>().sqrt();
        ensure!(length > 0.0, "the experiments' maps are all alike, so they have no `profiles`");
        row.iter_mut().for_each(|value| *value = ((f64::from(*value) - mean) / length) as f32);
    }
    let (mut distances, mut products) = (Vec::with_capacity(count * count / 2), vec![0.0; BLOCK * count]);
    for top in (0..count).step_by(BLOCK) {
        let end = count.min(top + BLOCK);
        let (all, products) =
            (View::new(&matrix.values()[..end * count], end, count), &mut products[..(end - top) * end]);
        set_product(ViewMut::new(products, end - top, end), all.block(top..end, 0..count), all.t());
        for (row, products) in (top..).zip(products.chunks(end)) {
            distances.extend(products[..row].iter().map(|r| (1.0 - r).max(0.0)));
        }
    }
    Ok(distances)
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::correlation::pearson;

    use super::*;

    #[test]
    fn profiles_in_blocks_are_the_plain_ones() {
        let matrix = Matrix::from_fn(250, 250, |a, b| ((a * b + a + b) % 17) as f32 + a.abs_diff(b) as f32 / 50.0);
        let pairs = Pairs::new(250, between_profiles(matrix.clone()).unwrap());
        let matrix = matrix.map(f64::from);
        for (a, b) in [(1, 0), (239, 100), (240, 239), (249, 3), (249, 248)] {
            assert!((f64::from(pairs.get(a, b)) - 1.0 + pearson(matrix.row(a), matrix.row(b))).abs() < 1e-6);
        }
    }
}
