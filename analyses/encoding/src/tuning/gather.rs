//! One subject's tunings.

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Context, Io, Job, Later, Needs, Result, bail, ensure, suggestion};
use serde::{Deserialize, Serialize};

use crate::arrays::ArrayFile;
use crate::dense::{Stored, add_scaled, correlation, normalise, take_rows, transposed};
use crate::design::Features;
use crate::fit::Fitted;
use crate::fit::fitter::Problem;
use crate::voxels::Voxels;

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a job holds at most two")]
pub enum Weights {
    Fit {
        problem: Problem,
        voxels: Blob,
        blocks: Later<Vec<Fitted>>,
        tables: [Blob; 2],
        cortex: Option<Blob>,
    },
    /// [delay ×] feature × voxel.
    Array(Later<ArrayFile>),
}

#[derive(Serialize, Deserialize)]
pub struct Gather {
    pub fit: Weights,
    pub condition: Expr,
    pub mask: Option<Later<ArrayFile>>,
    /// The fit under the other attention, and the two targets.
    pub other: Option<(Weights, [Vec<String>; 2])>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gathered {
    /// A [`Tunings`].
    pub tunings: Blob,
    pub count: usize,
    pub features: usize,
    pub is_image: bool,
    /// What gives the training features, for a fit.
    pub problem: Option<Problem>,
    pub cortex: Option<Blob>,
}

#[derive(Serialize, Deserialize)]
pub struct Tunings {
    pub names: Vec<String>,
    pub voxels: Voxels,
    /// The kept voxels.
    pub rows: Vec<usize>,
    /// Kept voxel by feature, each of length 1.
    pub values: Stored,
    pub shifts: Option<Vec<f64>>,
}

impl Weights {
    /// The features' names, the voxels, and their weights summed over delays.
    fn read(&self, io: &Io) -> Result<(Vec<String>, Voxels, Matrix<f32>)> {
        match self {
            Self::Fit { problem, voxels, blocks, .. } => {
                let bands =
                    problem.bands.iter().map(|band| io.get(&band.features)).collect::<Result<Vec<Features>>>()?;
                let (names, voxels) = (Features::joined_names(bands.iter()), io.get::<Voxels>(voxels)?);
                let mut sums = Matrix::zeros(voxels.places.len(), names.len());
                for block in blocks.iter() {
                    let weights = block.read(io, block.weights.as_ref().expect("weights were asked for"))?;
                    for (row, voxel) in block.voxels.clone().enumerate() {
                        weights
                            .row(row)
                            .chunks(names.len())
                            .for_each(|delay| add_scaled(sums.row_mut(voxel), 1.0, delay));
                    }
                }
                Ok((names, voxels, sums))
            }
            Self::Array(file) => {
                let array = file.open(io)?;
                let (&[_, features, voxels] | &[features, voxels]) = array.reader.shape() else {
                    bail!("{file} has the shape {:?}, but weights are delay × feature × voxel", array.reader.shape())
                };
                ensure!(
                    array.names.is_none(),
                    "{file} is a table, but `fit` takes a reference to a fit or an array of weights"
                );
                let mut sums = Matrix::zeros(features, voxels);
                array.values()?.chunks(features * voxels).for_each(|delay| add_scaled(sums.values_mut(), 1.0, delay));
                Ok((
                    (0..features).map(|number| number.to_string()).collect(),
                    Voxels::of_array(voxels),
                    transposed(&sums),
                ))
            }
        }
    }

    fn memory(&self) -> u64 {
        match self {
            Self::Fit { problem, blocks, .. } => {
                (16 * problem.features() * blocks.iter().map(|block| block.voxels.len()).sum::<usize>()) as u64
            }
            Self::Array(file) => 4 * file.memory(),
        }
    }
}

impl Job for Gather {
    const OP: &str = "encoding.tuning.gather";
    type Out = Gathered;

    fn needs(&self) -> Needs {
        Needs::memory(self.fit.memory())
    }

    fn run(&self, io: &Io) -> Result<Gathered> {
        let (names, voxels, mut all) = self.fit.read(io)?;
        let mut is_kept: Vec<_> = (0..all.rows()).map(|row| normalise(all.row_mut(row))).collect();
        let mut narrow = |passes: Vec<bool>| is_kept.iter_mut().zip(passes).for_each(|(kept, passes)| *kept &= passes);
        if let Some(mask) = &self.mask {
            narrow(voxels.within(io, mask)?);
        }
        if let Weights::Fit { tables: [common, own], .. } = &self.fit {
            let mut table = Table::parse(&io.read(own)?, "the fit's table")?;
            Table::parse(&io.read(common)?, "voxels.tsv")?
                .columns()
                .for_each(|(name, column)| table.set(name, column.clone()));
            narrow(self.condition.holds(&table)?);
        }
        let rows: Vec<_> = (0..all.rows()).filter(|&row| is_kept[row]).collect();
        if rows.is_empty() {
            io.warn("no voxel passes `where` and `mask` and has a weight, so this subject adds nothing");
        }
        let values = take_rows(&{ all }, &rows);
        let shift = |(other, targets): &(Weights, _)| {
            let (other_names, other_voxels, other) = other.read(io)?;
            ensure!(other_names == names, "`other` must have the same features as `fit`");
            ensure!(other_voxels.places == voxels.places, "`other` must have the same voxels as `fit`");
            let [a, b] = templates(targets, &names)?;
            Ok(rows.iter().enumerate().map(|(at, &row)| shift(values.row(at), other.row(row), &a, &b)).collect())
        };
        let shifts = self.other.as_ref().map(shift).transpose()?;
        let (count, features, is_image) = (rows.len(), names.len(), voxels.image.is_some());
        let tunings = io.put_value(&Tunings { names, voxels, rows, values: Stored(values), shifts })?;
        let (problem, cortex) = match &self.fit {
            Weights::Fit { problem, cortex, .. } => (Some(problem.clone()), cortex.clone()),
            Weights::Array(_) => (None, None),
        };
        Ok(Gathered { tunings, count, features, is_image, problem, cortex })
    }
}

fn templates(targets: &[Vec<String>; 2], names: &[String]) -> Result<[Vec<f32>; 2]> {
    let mut templates = [vec![0.0; names.len()], vec![0.0; names.len()]];
    for (template, targets) in templates.iter_mut().zip(targets) {
        for target in targets {
            let hint = || suggestion(target, names.iter().map(String::as_str));
            let at = names.iter().position(|name| name == target);
            template[at.with_context(|| format!("`targets` has `{target}`, which is no feature{}", hint()))?] = 1.0;
        }
        ensure!(template.contains(&0.0), "a list in `targets` names every feature, so nothing correlates with it");
    }
    Ok(templates)
}

/// Çukur et al.'s (2013) index, from a voxel's tunings under attention to a and to b.
fn shift(under_a: &[f32], under_b: &[f32], a: &[f32], b: &[f32]) -> f64 {
    if !under_b.iter().any(|&weight| weight != 0.0) {
        return f64::NAN;
    }
    let [aa, ab, bb, ba] = [(under_a, a), (under_a, b), (under_b, b), (under_b, a)].map(|(x, y)| correlation(x, y));
    let sign = |value: f64| if value == 0.0 { 0.0 } else { value.signum() };
    (aa - ab + bb - ba) / (2.0 - sign(aa - ab) * ab - sign(bb - ba) * ba)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shift_is_1_towards_the_targets_and_0_without_a_change() {
        let (a, b, fixed) = ([1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.3, 0.9, -0.2, 0.1]);
        assert!((shift(&a, &b, &a, &b) - 1.0).abs() < 1e-9 && (shift(&b, &a, &a, &b) + 2.0 / 3.0).abs() < 1e-9);
        assert!(shift(&fixed, &fixed, &a, &b).abs() < 1e-12 && shift(&a, &[0.0; 4], &a, &b).is_nan());
    }
}
