//! The fit of a block of voxels.

use std::ops::Range;

use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Cx, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::fitter::{Fitter, Method, Problem, Wanted};
use super::responses::usable_among;
use crate::dense::{bytes_of, floats, pieces, transposed};
use crate::estimate::iterative::Learner;
use crate::voxels::Columns;

#[derive(Serialize, Deserialize)]
pub struct FitBlock {
    fitter: Later<Fitter>,
    voxels: Range<usize>,
    weights: bool,
}

/// Unusable voxels are NaN in the columns and 0 in the matrices, which are plain values with a column per voxel.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fitted {
    pub voxels: Range<usize>,
    /// The [`Columns`] of [`Fitter::fit`].
    pub columns: Blob,
    /// A row for each test sample.
    pub predicted: Blob,
    /// The same for each band, if there are several.
    pub parts: Vec<Blob>,
    /// A row for each delay and feature.
    pub weights: Option<Blob>,
}

impl Fitted {
    /// One of its matrices, with a row per voxel.
    pub fn read(&self, io: &Io, matrix: &Blob) -> Result<Matrix<f32>> {
        let values: Vec<_> = floats(&io.read(matrix)?).collect();
        Ok(transposed(&Matrix::new(values.len() / self.voxels.len(), self.voxels.len(), values)))
    }
}

/// Voxels per task: a second or two of work, unless reading the factors would then be much of it.
pub fn block_size(problem: &Problem, folds: usize, fits: usize) -> usize {
    let (samples, columns) = (problem.samples(&problem.roles.training) as f64, problem.columns() as f64);
    let (size, settings) = (problem.size() as f64, problem.settings.len() as f64);
    let each_fold = |work: f64| work * (folds + 1) as f64;
    let (work, least, step) = match problem.method {
        Method::Spectral { .. } => (12.0 * samples * size + 100.0 * samples * settings, 480, 96),
        Method::Iterative(Learner::Lasso) => (each_fold(40.0 * settings * columns * size), 32, 8),
        Method::Iterative(Learner::Relevance) => (each_fold(200.0 * columns * size * size), 8, 8),
        Method::Iterative(Learner::Network { hidden, .. }) => {
            (each_fold(3000.0 * settings * samples * (columns + 50.0) * hidden as f64), 1, 1)
        }
        Method::Iterative(Learner::SupportVectors { .. }) => (each_fold(50.0 * settings * samples * samples), 16, 4),
    };
    let most = (4e7 / columns.max(samples)).min(4800.0);
    ((1.5e11 / (work * fits as f64)).min(most) as usize / step * step).max(least)
}

pub fn order_blocks(cx: &Cx, fitter: &Later<Fitter>, voxels: usize, block: usize, weights: bool) -> Vec<Later<Fitted>> {
    pieces(voxels, block).map(|voxels| cx.task(FitBlock { fitter: fitter.clone(), voxels, weights })).collect()
}

/// The columns of the `usable` voxels, with NaN for the block's others.
pub fn spread(columns: Columns, usable: &[usize], block: &Range<usize>) -> Columns {
    let widen = |(name, values): (String, Vec<f64>)| {
        let mut all = vec![f64::NAN; block.len()];
        usable.iter().zip(values).for_each(|(voxel, value)| all[voxel - block.start] = value);
        (name, all)
    };
    columns.into_iter().map(widen).collect()
}

impl Job for FitBlock {
    const OP: &str = "encoding.fit.block";
    type Out = Fitted;

    fn needs(&self) -> Needs {
        let problem = &self.fitter.problem;
        let samples = problem.lengths.iter().sum::<usize>();
        let factors = self.fitter.rounds[0].candidates.iter().flat_map(|(_, blob)| blob).map(|blob| blob.size).max();
        let shared = factors.map_or(24 * samples.max(problem.columns()).pow(2) as u64, |size| 2 * size);
        let own = self.voxels.len() * (16 * samples + 20 * problem.columns() * usize::from(self.weights));
        Needs::memory(shared + problem.design_memory() + own as u64)
    }

    fn run(&self, io: &Io) -> Result<Fitted> {
        let usable = usable_among(io, &self.fitter.usable, self.voxels.clone())?;
        let (solution, columns) = self.fitter.fit(io, &usable, Wanted { weights: self.weights, residuals: false })?;
        let store = |matrices: &[Matrix<f32>]| {
            let mut writer = io.writer();
            for matrix in matrices {
                let mut all = Matrix::zeros(self.voxels.len(), matrix.columns());
                for (row, voxel) in usable.iter().enumerate() {
                    all.row_mut(voxel - self.voxels.start).copy_from_slice(matrix.row(row));
                }
                std::io::Write::write_all(&mut writer, bytes_of(transposed(&all).values()))?;
            }
            writer.finish()
        };
        let is_banded = solution.predicted.len() > 1;
        Ok(Fitted {
            voxels: self.voxels.clone(),
            columns: io.put_value(&spread(columns, &usable, &self.voxels))?,
            predicted: store(&[solution.total()])?,
            parts: solution.predicted.chunks(1).filter(|_| is_banded).map(store).collect::<Result<_>>()?,
            weights: self.weights.then(|| store(&self.fitter.problem.by_delay(&solution.weights))).transpose()?,
        })
    }
}
