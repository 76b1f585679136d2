//! How well a block's predictions match the held-out responses.

use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::block::{Fitted, spread};
use super::permute::Shuffles;
use super::responses::{self, Run, lengths, usable_among};
use crate::dense::{correlation, mean, side_by_side, sum_pairs, take_rows, variance};
use crate::voxels::Columns;

/// Gives the [`Columns`] `r` and `r2`, with `p` and each band's `split_<number>` where there are any.
#[derive(Serialize, Deserialize)]
pub struct Score {
    /// Fits, and the runs that each predicts.
    pub fits: Vec<(Later<Fitted>, Later<Vec<Run>>)>,
    pub usable: Later<Blob>,
    pub shuffles: Option<Shuffles>,
}

/// What one fit adds to a matrix that has a row for each usable voxel.
type Part<'a> = &'a dyn Fn(&Fitted, &[Run]) -> Result<Matrix<f32>>;
/// Of a voxel's row, its response and its prediction.
type Measure<'a> = &'a dyn Fn(usize, &[f32], &[f32]) -> f64;

impl Job for Score {
    const OP: &str = "encoding.fit.score";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(self.fits.iter().map(|(fit, _)| (5 + fit.parts.len() as u64) * fit.predicted.size).sum())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let block = &self.fits[0].0.voxels;
        let usable = usable_among(io, &self.usable, block.clone())?;
        let rows: Vec<_> = usable.iter().map(|voxel| voxel - block.start).collect();
        let joined = |part: Part| {
            self.fits
                .iter()
                .map(|(fit, runs)| part(fit, runs))
                .collect::<Result<Vec<_>>>()
                .map(|parts| side_by_side(&parts))
        };
        let observed = joined(&|fit, runs| {
            let (mut y, means) = (responses::read(io, runs, &usable)?, &io.get::<Columns>(&fit.columns)?["mean"]);
            for (at, &row) in rows.iter().enumerate() {
                y.row_mut(at).iter_mut().for_each(|value| *value = (f64::from(*value) - means[row]) as f32);
            }
            Ok(y)
        })?;
        let predicted = joined(&|fit, _| Ok(take_rows(&fit.read(io, &fit.predicted)?, &rows)))?;

        let each_voxel = |value: Measure| {
            (0..rows.len()).map(|row| value(row, observed.row(row), predicted.row(row))).collect::<Vec<_>>()
        };
        let total = |y: &[f32]| variance(y) * y.len() as f64;
        let mut columns = Columns::from([
            ("r".into(), each_voxel(&|_, y, predicted| correlation(y, predicted))),
            (
                "r2".into(),
                each_voxel(&|_, y, predicted| 1.0 - sum_pairs(y, predicted, |a, b| (a - b) * (a - b)) / total(y)),
            ),
        ]);
        for band in 0..self.fits[0].0.parts.len() {
            let part = joined(&|fit, _| Ok(take_rows(&fit.read(io, &fit.parts[band])?, &rows)))?;
            let split = |row: usize, y: &[f32], predicted: &[f32]| {
                let (own, centre) = (part.row(row), mean(y));
                (sum_pairs(own, y, |own, y| 2.0 * own * (y - centre)) - sum_pairs(own, predicted, |a, b| a * b))
                    / total(y)
            };
            columns.insert(format!("split_{band}"), each_voxel(&split));
        }
        if let Some(shuffles) = &self.shuffles {
            let runs: Vec<_> = self.fits.iter().flat_map(|(_, runs)| lengths(runs)).collect();
            columns.insert("p".into(), shuffles.p_values(&observed, &predicted, &runs));
        }
        io.put_value(&spread(columns, &usable, block))
    }
}
