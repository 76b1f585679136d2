//! Ridge and its relatives, for a block of voxels at once.

use std::borrow::Cow;

use cohortex_numerics::linalg::{Matrix, View, ViewMut, product, set_product};
use cohortex_numerics::vectorised;

use super::curves::{Scratch, sized};
use super::factors::{Factors, Folds};
use super::splits::Splits;
use super::{Estimator, Refit, Residuals, TILE};
use crate::dense::{add_scaled, pieces, side_by_side, take_columns, take_rows};
use crate::design::Design;

pub struct Spectral<'a> {
    factors: &'a Factors,
    splits: &'a Splits,
    responses: &'a Matrix<f32>,
    /// The bands and their weights; empty if no weights will be asked for.
    bands: Vec<(&'a Design, f64)>,
    /// In the primal form, Xᵀy over each of the factors' sets of rows, and their sum.
    crosses: Option<(Vec<Matrix<f32>>, Matrix<f32>)>,
    /// Voxel by eigenvector of the final fit.
    coefficients: Matrix<f32>,
}

impl<'a> Spectral<'a> {
    pub fn new(factors: &'a Factors, splits: &'a Splits, y: &'a Matrix<f32>, bands: Vec<(&'a Design, f64)>) -> Self {
        let refitted = || match splits.choosing {
            Some(_) => Cow::Owned(take_columns(y, &splits.refitted())),
            None => Cow::Borrowed(y),
        };
        let crosses = factors.rows.as_ref().map(|rows| {
            let parts: Vec<_> = match splits.is_partition() {
                true => splits.held.iter().zip(rows).map(|(held, rows)| product(span_of(y, held), &rows.0)).collect(),
                false => vec![product(&*refitted(), &rows[0].0)],
            };
            let mut total = parts[0].clone();
            parts[1..].iter().for_each(|part| add_scaled(total.values_mut(), 1.0, part.values()));
            (parts, total)
        });
        let coefficients = match &crosses {
            Some((_, total)) => product(total, factors.vectors.t()),
            None => product(&*refitted(), factors.vectors.t()),
        };
        Self { factors, splits, responses: y, bands, crosses, coefficients }
    }

    /// What a fold's eigenvectors are multiplied with.
    fn without(&self, split: usize) -> Matrix<f32> {
        let Some((parts, total)) = &self.crosses else {
            return take_columns(self.responses, &self.splits.fitted(split));
        };
        let mut rest = total.clone();
        rest.values_mut().iter_mut().zip(parts[split].values()).for_each(|(rest, part)| *rest -= part);
        rest
    }

    fn weights(&self, scaled: &Matrix<f32>) -> Matrix<f32> {
        let solution = product(scaled, &self.factors.vectors.0);
        let (voxels, mut start) = (solution.rows(), 0);
        let mut dual = Matrix::zeros(voxels, self.splits.samples);
        if self.crosses.is_none() {
            let samples = self.splits.refitted();
            for voxel in 0..voxels {
                samples.iter().zip(solution.row(voxel)).for_each(|(&sample, &value)| dual[(voxel, sample)] = value);
            }
        }
        let of_band = |&(band, weight): &(&Design, f64)| match self.crosses {
            _ if weight == 0.0 => Matrix::zeros(voxels, band.columns()),
            None => band.weights_of(&dual).map(|value| value * weight as f32),
            Some(_) => {
                start += band.columns();
                let own = solution.view().block(0..voxels, start - band.columns()..start);
                own.to_matrix().map(|value| value * weight.sqrt() as f32)
            }
        };
        side_by_side(&self.bands.iter().map(of_band).collect::<Vec<_>>())
    }
}

/// The columns of a fold, which are consecutive.
fn span_of<'a>(matrix: &'a Matrix<f32>, held: &[usize]) -> View<'a, f32> {
    matrix.view().block(0..matrix.rows(), held[0]..held[0] + held.len())
}

fn tile<'a>(matrix: &'a Matrix<f32>, rows: &std::ops::Range<usize>) -> &'a [f32] {
    &matrix.values()[rows.start * matrix.columns()..rows.end * matrix.columns()]
}

impl Estimator for Spectral<'_> {
    fn held_out(&self, visit: &mut dyn FnMut(Residuals)) {
        let (mut scratch, mut buffer) = (Scratch::default(), Vec::new());
        for (split, held) in self.splits.held.iter().enumerate() {
            let (tiles, size) = (pieces(self.responses.rows(), TILE), held.len());
            match &self.factors.folds {
                Folds::Shortcut { curves, inverses } => {
                    let synthesis = take_columns(&self.factors.vectors, held);
                    for voxels in tiles {
                        let applied = curves.apply(tile(&self.coefficients, &voxels), synthesis.view(), &mut scratch);
                        let (height, values) = (voxels.len(), sized(&mut buffer, voxels.len() * size));
                        for (setting, solved) in applied.chunks(height * size).enumerate() {
                            let inverse = &inverses[split][setting].0;
                            set_product(ViewMut::new(values, height, size), View::new(solved, height, size), inverse);
                            visit(Residuals { split, setting, first_voxel: voxels.start, values });
                        }
                    }
                }
                Folds::Separate(folds) => {
                    let (fold, truth) = (&folds[split], take_columns(self.responses, held));
                    let own = fold.vectors.as_ref().map(|vectors| product(&self.without(split), vectors.t()));
                    for voxels in tiles {
                        let coefficients = tile(own.as_ref().unwrap_or(&self.coefficients), &voxels);
                        let predicted = fold.curves.apply(coefficients, fold.synthesis.view(), &mut scratch);
                        for (setting, values) in predicted.chunks_mut(voxels.len() * size).enumerate() {
                            let pairs = values.iter_mut().zip(tile(&truth, &voxels));
                            vectorised!(pairs.for_each(|(value, truth)| *value = truth - *value));
                            visit(Residuals { split, setting, first_voxel: voxels.start, values });
                        }
                    }
                }
            }
        }
    }

    fn refit(&self, voxels: &[usize], settings: &[usize]) -> Refit {
        let mut scaled = take_rows(&self.coefficients, voxels);
        for (row, &setting) in settings.iter().enumerate() {
            scaled
                .row_mut(row)
                .iter_mut()
                .zip(self.factors.gains.row(setting))
                .for_each(|(value, gain)| *value *= gain);
        }
        let predicted = self.factors.tests.iter().map(|test| product(&scaled, &test.0)).collect();
        Refit { predicted, weights: (!self.bands.is_empty()).then(|| self.weights(&scaled)) }
    }
}
