//! A contrast, from its expression to its maps.

use cohortex_formats::expr::Expr;
use cohortex_formats::nifti::Header;
use cohortex_numerics::distributions::f_to_z;
use cohortex_task::{Blob, Context, Io, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::combine::Pool;
use super::design::Design;
use super::figures;
use super::fit::Wanted;
use super::job::Run;
use super::model::Model;
use crate::linear::{Span, ZScale, centred, dot, extend_basis};
use crate::mask::{put_volume, spread};
use crate::parameter::{by_form, read};

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Contrast {
    T(Expr),
    F(Vec<Expr>),
}

impl<'de> Deserialize<'de> for Contrast {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_form(
            deserializer,
            |value| if value.is_array() { read(value).map(Self::F) } else { read(value).map(Self::T) },
        )
    }
}

impl Contrast {
    pub fn rows(&self) -> &[Expr] {
        match self {
            Self::T(row) => std::slice::from_ref(row),
            Self::F(rows) => rows,
        }
    }

    pub fn maps(&self) -> &'static [&'static str] {
        match self {
            Self::T(_) => &["effect", "variance", "t", "z"],
            Self::F(_) => &["f", "z"],
        }
    }
}

pub struct Estimator<'a> {
    pub name: &'a str,
    contrast: &'a Contrast,
    /// For each run that has all of its regressors: its rows as weights on the design's basis.
    rows: Vec<Option<Vec<Vec<f64>>>>,
    /// For each run, how much the other columns raise the variance; the worst of an F contrast's rows.
    pub inflation: Vec<f64>,
    pub dof: usize,
    pool: Option<Pool>,
}

impl<'a> Estimator<'a> {
    /// `names` are all the columns that a contrast may use, in any run.
    pub fn new(
        name: &'a String,
        contrast: &'a Contrast,
        names: &[String],
        designs: &[(Design, Span)],
        runs: &[Run],
    ) -> Result<Self> {
        let mut weights = contrast.rows().iter().map(|row| row.weights(names)).collect::<Result<Vec<_>>>()?;
        // Rows that follow from the others add nothing to an F test.
        let mut basis = Vec::new();
        weights.retain(|row| extend_basis(&mut basis, row));
        let is_used = |index: &usize| weights.iter().any(|row| row[*index] != 0.0);
        let needed: Vec<&String> = (0..names.len()).filter(is_used).map(|index| &names[index]).collect();

        let mut estimator = Self { name, contrast, rows: Vec::new(), inflation: Vec::new(), dof: 0, pool: None };
        for ((design, span), run) in designs.iter().zip(runs) {
            let (mut rows, mut inflation) = (Vec::new(), f64::NAN);
            for row in weights.iter().filter(|_| needed.iter().all(|name| design.names.contains(name))) {
                let weight = |column: &String| names.iter().position(|name| name == column).map_or(0.0, |at| row[at]);
                let own: Vec<f64> = design.names.iter().map(weight).collect();
                let on_basis = span.contrast(&own).with_context(|| {
                    format!(
                        "the contrast `{name}` is not estimable in {}: one of its regressors is zero throughout, or is \
                         a weighted sum of other columns of the design",
                        run.bold
                    )
                })?;
                inflation = inflation.max(dot(&on_basis, &on_basis) / variance_if_uncorrelated(design, &own));
                rows.push(on_basis);
            }
            estimator.dof += if rows.is_empty() { 0 } else { span.basis.columns() - span.rank() };
            estimator.rows.push(Some(rows).filter(|rows| !rows.is_empty()));
            estimator.inflation.push(inflation);
        }
        let needed: Vec<String> = needed.iter().map(|name| format!("`{name}`")).collect();
        ensure!(estimator.runs() > 0, "the contrast `{name}` needs a run with events for {}", needed.join(" and "));
        Ok(estimator)
    }

    pub fn runs(&self) -> usize {
        self.rows.iter().flatten().count()
    }

    /// What to fit in a run, unless the contrast skips it.
    pub fn wanted(&mut self, run: usize, model: &Model, voxels: usize) -> Option<Wanted<'_>> {
        let rows: Vec<_> = self.rows[run].as_ref()?.iter().map(|row| model.contrast(row)).collect();
        let pool = self.pool.get_or_insert_with(|| Pool::new(rows.len(), voxels));
        Some((rows, pool))
    }

    /// Stores the maps of [`Contrast::maps`] at the `voxels` that are `kept`, and shows z.
    pub fn finish(
        self,
        io: &Io,
        header: &Header,
        (voxels, kept): (&[u32], &[bool]),
        mean: &[f32],
    ) -> Result<Vec<Blob>> {
        let (pool, dof) = (self.pool.expect("a run was fitted"), self.dof as f64);
        let volume = |values: &[f64], change: &dyn Fn(f64) -> f64| {
            let values = values.iter().zip(kept).map(|(&value, &kept)| if kept { change(value) as f32 } else { 0.0 });
            spread(&header.grid, voxels, values, 0.0)
        };
        let maps = match self.contrast {
            Contrast::T(_) => {
                let (effect, variance): (Vec<f64>, Vec<f64>) = pool.estimates().map(<(f64, f64)>::from).unzip();
                let t: Vec<f64> =
                    effect.iter().zip(&variance).map(|(effect, variance)| effect / variance.sqrt()).collect();
                let scale = ZScale::new(dof);
                vec![
                    volume(&effect, &|x| x),
                    volume(&variance, &|x| x),
                    volume(&t, &|t| t),
                    volume(&t, &|t| scale.z(t)),
                ]
            }
            Contrast::F(_) => {
                let (rows, f) = (self.rows.iter().flatten().next().map_or(0, Vec::len) as f64, pool.f());
                vec![volume(&f, &|f| f), volume(&f, &|f| f_to_z(f.max(f64::MIN_POSITIVE), rows, dof))]
            }
        };
        let is_f = matches!(self.contrast, Contrast::F(_));
        figures::show_z(io, self.name, &header.grid, mean, &maps[maps.len() - 1], is_f);
        maps.iter().map(|map| put_volume(io, header, map)).collect()
    }
}

fn variance_if_uncorrelated(design: &Design, weights: &[f64]) -> f64 {
    let used = weights.iter().zip(&design.columns).filter(|(weight, _)| **weight != 0.0);
    used.map(|(weight, column)| weight * weight / dot(&centred(column), column)).sum()
}
