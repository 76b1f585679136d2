//! From a region's voxels to one series.

use cohortex_numerics::linalg::{Eigen, Matrix, View, add_product, product};
use cohortex_task::{Random, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::linear::{dot, extend_basis, subtract};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Summary {
    /// The first principal component, scaled so that identical voxels give their mean.
    #[default]
    Pc1,
    /// The mean of the voxels.
    Mean,
}

/// `block` has a volume per row, and `nuisance` an orthonormal vector per row.
pub fn summarise(mut block: Matrix, nuisance: &Matrix, summary: Summary) -> Result<Vec<f64>> {
    let (volumes, voxels) = (block.rows(), block.columns());
    if summary == Summary::Mean {
        block = Matrix::from_fn(volumes, 1, |volume, _| block.row(volume).iter().sum::<f64>() / voxels as f64);
    }
    let parts = product(nuisance, &block);
    add_product(&mut block, -1.0, nuisance.t(), &parts);
    if block.columns() == 1 {
        return Ok(block.into_values());
    }
    let weights = first_direction(&block)?;
    let scale = (voxels as f64).sqrt().copysign(weights.iter().sum());
    Ok(product(&block, View::column_vector(&weights)).map(|value| value / scale).into_values())
}

/// The first right singular vector, by Lanczos' method: a few dozen products with the block, and no Gram matrix.
fn first_direction(block: &Matrix) -> Result<Vec<f64>> {
    const CHECK_EVERY: usize = 6;
    // Unlike the constant, a random start cannot be at right angles to the answer.
    let mut stream = Random::new(0, "lanczos").stream(0);
    let (mut basis, mut diagonal, mut beside) = (Vec::new(), Vec::new(), Vec::new());
    extend_basis(&mut basis, &(0..block.columns()).map(|_| 1.0 + stream.normal()).collect::<Vec<_>>());
    loop {
        let (size, last) = (basis.len(), &basis[basis.len() - 1]);
        let next = product(block.t(), &product(block, View::column_vector(last))).into_values();
        diagonal.push(dot(&next, last));
        let is_new = extend_basis(&mut basis, &next);
        beside.push(if is_new { dot(&next, &basis[size]) } else { 0.0 });
        if is_new && size % CHECK_EVERY != 0 {
            continue;
        }
        let entry = |i: usize, j: usize| [diagonal[i], beside[i.min(j)]].get(i.abs_diff(j)).copied().unwrap_or(0.0);
        let small = Eigen::new(&Matrix::from_fn(size, size, entry))?;
        let parts = small.vectors.row(0);
        if (beside[size - 1] * parts[size - 1]).abs() <= 1e-10 * small.values[0].abs() {
            let mut direction = vec![0.0; block.columns()];
            parts.iter().zip(&basis).for_each(|(&part, vector)| subtract(&mut direction, part, vector));
            return Ok(direction);
        }
    }
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::linalg::gram;

    use super::*;

    #[test]
    fn the_direction_is_the_first_eigenvector_even_of_noise() {
        let mut stream = Random::new(0, "block").stream(0);
        for (volumes, voxels) in [(150, 2), (150, 90), (40, 200), (3, 50)] {
            let block = Matrix::from_fn(volumes, voxels, |_, _| stream.normal());
            let (found, plain) = (first_direction(&block).unwrap(), Eigen::new(&gram(&block)).unwrap().vectors);
            assert!((dot(&found, plain.row(0)).abs() - 1.0).abs() < 1e-12);
        }
        assert!(first_direction(&Matrix::zeros(9, 4)).unwrap().iter().all(|weight| weight.is_finite()));
    }

    #[test]
    fn identical_voxels_give_their_mean() {
        let (signal, constant) = ([3.0, -1.0, -4.0, 2.0], Matrix::new(1, 4, vec![0.5; 4]));
        for (voxels, summary) in [(2, Summary::Pc1), (9, Summary::Pc1), (3, Summary::Mean)] {
            let block = Matrix::from_fn(4, voxels, |volume, voxel| 100.0 * voxel as f64 + signal[volume]);
            let series = summarise(block, &constant, summary).unwrap();
            assert!(series.iter().zip(signal).all(|(found, planted)| (found - planted).abs() < 1e-9));
        }
    }
}
