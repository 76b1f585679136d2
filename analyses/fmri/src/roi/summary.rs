//! From a region's voxels to one series.

use cohortex_numerics::linalg::{Eigen, Matrix, View, add_product, gram, product};
use cohortex_task::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::linear::length;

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
    let weights = if voxels <= volumes {
        Eigen::new(&gram(&block))?.vectors.row(0).to_vec()
    } else {
        product(block.t(), View::column_vector(Eigen::new(&gram(block.t()))?.vectors.row(0))).into_values()
    };
    let scale = (length(&weights).max(f64::MIN_POSITIVE) * (voxels as f64).sqrt()).copysign(weights.iter().sum());
    Ok(product(&block, View::column_vector(&weights)).map(|value| value / scale).into_values())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identical_voxels_give_their_mean_through_either_gram_matrix() {
        let (signal, constant) = ([3.0, -1.0, -4.0, 2.0], Matrix::new(1, 4, vec![0.5; 4]));
        for (voxels, summary) in [(2, Summary::Pc1), (9, Summary::Pc1), (3, Summary::Mean)] {
            let block = Matrix::from_fn(4, voxels, |volume, voxel| 100.0 * voxel as f64 + signal[volume]);
            let series = summarise(block, &constant, summary).unwrap();
            assert!(series.iter().zip(signal).all(|(found, planted)| (found - planted).abs() < 1e-9));
        }
    }
}
