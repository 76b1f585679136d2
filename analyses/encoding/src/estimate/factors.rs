//! What ridge and its relatives need of the features alone, and so share among voxels and subjects.

use cohortex_numerics::linalg::{Cholesky, Eigen, Matrix};
use cohortex_task::Result;
use serde::{Deserialize, Serialize};

use super::curves::{Curves, Scratch};
use super::kernel::Kernel;
use super::splits::Splits;
use crate::dense::{Stored, dot, indices, narrow, pieces, rows_of, side_by_side, spans, take, take_columns};
use crate::dense::{take_rows, transposed, widen};
use crate::design::{Design, Precision};

/// How a setting scales the coefficient of each eigenvector.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// The setting is a penalty.
    Ridge,
    /// The spike-triggered average.
    Average,
    PseudoInverse,
    /// The setting is the number of leading components.
    Leading,
}

#[derive(Serialize, Deserialize)]
pub struct Factors {
    /// In the primal form, the design's rows for each fold, or all the fitted rows if there are no folds.
    pub rows: Option<Vec<Stored>>,
    /// Eigenvectors of the final fit, one per row: over the columns in the primal form, else over its samples.
    pub vectors: Stored,
    /// Of the final fit: setting by eigenvector.
    pub gains: Stored,
    /// For each band, what each eigenvector predicts of the test samples.
    pub tests: Vec<Stored>,
    pub folds: Folds,
}

#[derive(Serialize, Deserialize)]
pub enum Folds {
    /// With G = (K + λI)⁻¹, fold B's residuals are G_BB⁻¹(Gy)_B. These are the G_BB⁻¹, by fold and then penalty.
    Shortcut {
        curves: Curves,
        inverses: Vec<Vec<Stored>>,
    },
    Separate(Vec<Fold>),
}

#[derive(Serialize, Deserialize)]
pub struct Fold {
    /// None if they are those of the final fit.
    pub vectors: Option<Stored>,
    /// What each eigenvector predicts of the held samples.
    pub synthesis: Stored,
    pub curves: Curves,
}

/// A family of fits: the kernel is the sum of each band's times its weight.
pub struct Family<'a> {
    pub bands: &'a [Design],
    pub weights: &'a [f64],
    pub kernel: Kernel,
    pub rule: Rule,
    pub settings: &'a [f64],
    pub splits: &'a Splits,
}

/// Matrices up to this size are decomposed in double precision, whatever the penalties.
const SMALL: usize = 400;
/// Single precision serves for penalties of at least this share of the largest eigenvalue.
const SINGLE_FROM: f64 = 1e-5;
/// The most by which the shortcut may magnify rounding errors in single precision.
const MAGNIFICATION_LIMIT: f64 = 1e4;
/// Forms are chosen by their operations for a typical number of voxels: the factors must not depend on the actual one.
const VOXELS: f64 = 10_000.0;
/// An eigendecomposition takes as long as products of this many operations, times its side cubed.
const EIGEN: f64 = 13.0;

struct Spectrum {
    values: Vec<f64>,
    vectors: Matrix,
}

impl Family<'_> {
    pub fn factorise(&self) -> Result<Factors> {
        if self.is_primal() { self.primal() } else { self.dual() }
    }

    fn used(&self) -> impl Iterator<Item = (&Design, f64)> {
        self.bands.iter().zip(self.weights.iter().copied()).filter(|&(_, weight)| weight > 0.0)
    }

    fn is_primal(&self) -> bool {
        let p = self.used().map(|(band, _)| band.columns()).sum::<usize>() as f64;
        let (n, folds) = (self.splits.refitted().len() as f64, self.splits.held.len() as f64);
        if self.kernel != Kernel::Linear || !self.has_shortcut() {
            return self.kernel == Kernel::Linear && p <= n;
        }
        let primal = (folds + 1.0) * (EIGEN * p * p * p + VOXELS * 2.0 * p * p) + VOXELS * 8.0 * n * p;
        let (shortcut, separate) = self.fold_costs();
        primal <= EIGEN * n * n * n + VOXELS * 2.0 * n * n + shortcut.min(separate)
    }

    /// The operations that the folds add to the kernel form: by the shortcut, and with a factorisation each.
    fn fold_costs(&self) -> (f64, f64) {
        let (n, folds) = (self.splits.samples as f64, self.splits.held.len() as f64);
        let (held, fitted, settings) = (n / folds, n - n / folds, self.settings.len() as f64);
        let curves = 2.0 * settings.min(3.0) * held;
        let shortcut = (held + VOXELS) * curves * n + settings * held * held * (5.0 * held + VOXELS * 2.0);
        let separate = EIGEN * fitted.powi(3) + VOXELS * fitted * (2.0 * fitted + curves);
        (folds * shortcut, folds * separate)
    }

    fn has_shortcut(&self) -> bool {
        self.rule == Rule::Ridge && self.splits.is_partition()
    }

    fn precision(&self, size: usize) -> Precision {
        let largest = || self.used().map(|(band, weight)| weight * band.largest_eigenvalue()).sum::<f64>();
        if self.kernel == Kernel::Linear { self.precision_under(size, largest) } else { Precision::Double }
    }

    /// `largest` is about the largest eigenvalue, or more.
    fn precision_under(&self, size: usize, largest: impl Fn() -> f64) -> Precision {
        match self.rule == Rule::Ridge && size > SMALL && self.settings[0] >= SINGLE_FROM * largest() {
            true => Precision::Single,
            false => Precision::Double,
        }
    }

    /// Eigenvalues within rounding of 0 become 0.
    fn spectrum(&self, symmetric: Matrix, precision: Precision) -> Result<Spectrum> {
        let size = symmetric.rows();
        if self.rule == Rule::Average {
            let columns: usize = self.used().map(|(band, _)| band.columns()).sum();
            let mean_diagonal = (0..size).map(|at| symmetric[(at, at)]).sum::<f64>() / columns as f64;
            return Ok(Spectrum { values: vec![mean_diagonal; size], vectors: Matrix::identity(size) });
        }
        let Eigen { mut values, vectors } = match precision {
            Precision::Double => Eigen::new(&symmetric)?,
            Precision::Single => {
                let single = narrow(&{ symmetric });
                let Eigen { values, vectors } = Eigen::new(&single)?;
                Eigen { values: values.into_iter().map(f64::from).collect(), vectors: widen(&vectors) }
            }
        };
        let least = 1e-13 * values[0];
        values.iter_mut().filter(|value| **value <= least).for_each(|value| *value = 0.0);
        Ok(Spectrum { values, vectors })
    }

    /// Setting by eigenvalue.
    fn gains(&self, values: &[f64]) -> Matrix {
        Matrix::from_fn(self.settings.len(), values.len(), |setting, at| {
            let inverse_above = |share: f64| if values[at] > share * values[0] { values[at].recip() } else { 0.0 };
            match self.rule {
                Rule::Ridge => (values[at] + self.settings[setting]).recip(),
                Rule::Average | Rule::PseudoInverse => inverse_above(1e-6),
                Rule::Leading => f64::from(at < self.settings[setting] as usize) * inverse_above(1e-10),
            }
        })
    }

    fn curves(&self, values: &[f64]) -> Curves {
        let gains = self.gains(values);
        if self.rule == Rule::Ridge { Curves::compressed(&gains) } else { Curves::exact(&gains) }
    }

    /// What each eigenvector predicts of some samples. One without variance predicts nothing but rounding errors,
    /// which a small penalty would magnify.
    fn synthesis(spectrum: &Spectrum, samples: &Matrix, precision: Precision) -> Stored {
        let mut synthesis = narrow(&precision.product(&spectrum.vectors, samples));
        (0..synthesis.rows())
            .filter(|&row| spectrum.values[row] == 0.0)
            .for_each(|row| synthesis.row_mut(row).fill(0.0));
        Stored(synthesis)
    }

    fn fold(&self, spectrum: &Spectrum, held: &Matrix, precision: Precision) -> Fold {
        Fold {
            vectors: self.splits.is_partition().then(|| Stored::of(&spectrum.vectors)),
            synthesis: Self::synthesis(spectrum, held, precision),
            curves: self.curves(&spectrum.values),
        }
    }

    /// `tests` has each band's test samples as columns.
    fn finish(&self, all: Spectrum, tests: &[Matrix], folds: Folds, precision: Precision) -> Factors {
        let mut gains = self.gains(&all.values);
        for row in gains.values_mut().chunks_mut(all.values.len()) {
            row.iter_mut().zip(&all.values).filter(|(_, value)| **value == 0.0).for_each(|(gain, _)| *gain = 0.0);
        }
        let tests = tests.iter().map(|test| Self::synthesis(&all, test, precision)).collect();
        Factors { rows: None, vectors: Stored::of(&all.vectors), gains: Stored::of(&gains), tests, folds }
    }

    fn primal(&self) -> Result<Factors> {
        let scaled = |(band, weight): (&Design, f64)| band.delayed().map(|value| value * weight.sqrt() as f32);
        let design = side_by_side(&self.used().map(scaled).collect::<Vec<_>>());
        let (splits, precision) = (self.splits, self.precision(design.columns()));
        let parts = if splits.is_partition() { splits.held.clone() } else { vec![splits.refitted()] };
        let rows: Vec<_> = parts.iter().map(|part| Stored(take_rows(&design, part))).collect();
        let grams: Vec<_> = rows.iter().map(|rows| precision.gram(rows)).collect();
        let mut total = Matrix::<f64>::zeros(design.columns(), design.columns());
        for gram in &grams {
            total.values_mut().iter_mut().zip(gram.values()).for_each(|(sum, value)| *sum += value);
        }
        let all = self.spectrum(total.clone(), precision)?;

        let as_columns = |samples: &[usize]| widen(&transposed(&take_rows(&design, samples)));
        let fold = |(held, mut gram): (&Vec<usize>, Matrix)| {
            if !splits.is_partition() {
                return Ok(self.fold(&all, &as_columns(held), precision));
            }
            gram.values_mut().iter_mut().zip(total.values()).for_each(|(value, total)| *value = total - *value);
            Ok(self.fold(&self.spectrum(gram, precision)?, &as_columns(held), precision))
        };
        let folds = Folds::Separate(splits.held.iter().zip(grams).map(fold).collect::<Result<_>>()?);

        let test = as_columns(&indices(splits.samples..design.rows()));
        let widths =
            self.bands.iter().zip(self.weights).map(|(band, &weight)| band.columns() * usize::from(weight > 0.0));
        let of_band = |own: std::ops::Range<usize>| {
            Matrix::from_fn(
                test.rows(),
                test.columns(),
                |row, at| if own.contains(&row) { test[(row, at)] } else { 0.0 },
            )
        };
        let tests: Vec<_> = spans(&widths.collect::<Vec<_>>()).map(of_band).collect();
        Ok(Factors { rows: Some(rows), ..self.finish(all, &tests, folds, precision) })
    }

    fn dual(&self) -> Result<Factors> {
        let (splits, precision) = (self.splits, self.precision(self.splits.samples));
        let (refitted, testing) = (splits.refitted(), indices(splits.samples..self.bands[0].samples()));
        let (mut kernel, mut tests) = (Matrix::<f64>::zeros(splits.samples, splits.samples), Vec::new());
        for (band, &weight) in self.bands.iter().zip(self.weights) {
            if weight == 0.0 {
                tests.push(Matrix::zeros(refitted.len(), testing.len()));
                continue;
            }
            let own = self.kernel.matrix(band, precision);
            for row in 0..splits.samples {
                kernel.row_mut(row).iter_mut().zip(own.row(row)).for_each(|(sum, value)| *sum += weight * value);
            }
            tests.push(take(&own, &refitted, &testing).map(|value| weight * value));
        }
        let row_sum = |row: usize| kernel.row(row).iter().map(|value| value.abs()).sum::<f64>();
        let precision = match self.kernel {
            Kernel::Linear => precision,
            _ => self.precision_under(splits.samples, || (0..splits.samples).map(row_sum).fold(0.0, f64::max)),
        };
        let all = self.spectrum(take(&kernel, &refitted, &refitted), precision)?;
        let fold = |(split, held): (usize, &Vec<usize>)| {
            let fitted = splits.fitted(split);
            let own = splits.is_partition().then(|| self.spectrum(take(&kernel, &fitted, &fitted), precision));
            Ok(self.fold(own.transpose()?.as_ref().unwrap_or(&all), &take(&kernel, &fitted, held), precision))
        };
        let (shortcut, separate) = self.fold_costs();
        let folds = match (self.has_shortcut() && shortcut <= separate).then(|| self.shortcut(&all)).flatten() {
            Some(shortcut) => shortcut,
            None => Folds::Separate(splits.held.iter().enumerate().map(fold).collect::<Result<_>>()?),
        };
        Ok(self.finish(all, &tests, folds, precision))
    }

    /// None where single precision would not do. G_BB comes from the same curves as Gy will, so that their errors
    /// amount to a slight change of the eigenvalues.
    fn shortcut(&self, all: &Spectrum) -> Option<Folds> {
        let (curves, vectors, gains) =
            (self.curves(&all.values), narrow(&all.vectors), narrow(&self.gains(&all.values)));
        let mut scratch = Scratch::default();
        let inverses_of = |held: &Vec<usize>| {
            let (synthesis, size) = (take_columns(&vectors, held), held.len());
            let (coefficients, mut blocks) = (transposed(&synthesis), vec![Vec::new(); self.settings.len()]);
            for rows in pieces(size, super::TILE) {
                let tile = rows_of(&coefficients, rows.clone()).to_matrix();
                let applied = curves.apply(tile.values(), synthesis.view(), &mut scratch);
                for (block, values) in blocks.iter_mut().zip(applied.chunks(rows.len() * size)) {
                    block.extend(values.iter().map(|&value| f64::from(value)));
                }
            }
            let invert = |(setting, block): (usize, Vec<f64>)| {
                let inverse = Stored::of(&Cholesky::new(&Matrix::new(size, size, block))?.inverse());
                let gains = gains.row(setting);
                let squares = dot(inverse.values(), inverse.values()) * dot(gains, gains);
                ((squares / (size * gains.len()) as f64).sqrt() < MAGNIFICATION_LIMIT).then_some(inverse)
            };
            blocks.into_iter().enumerate().map(invert).collect::<Option<Vec<_>>>()
        };
        let inverses = self.splits.held.iter().map(inverses_of).collect::<Option<_>>()?;
        Some(Folds::Shortcut { curves, inverses })
    }
}
