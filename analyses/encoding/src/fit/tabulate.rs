//! A model's table and maps.

use cohortex_numerics::permutation::benjamini_hochberg;
use cohortex_task::{Blob, Io, Job, Later, Result};
use serde::{Deserialize, Serialize};

use super::evaluate::Scores;
use super::figures;
use crate::brains::Brains;
use crate::dense::indices;
use crate::voxels::{Columns, Voxels, Written};

/// A voxel with this `cv_r2` has enough signal for its choice of penalty to mean something.
const PREDICTABLE: f64 = 0.05;

#[derive(Serialize, Deserialize)]
pub struct Tabulate {
    pub model: String,
    /// The columns to write.
    pub names: Vec<String>,
    pub voxels: Blob,
    pub cortex: Option<Later<Blob>>,
    pub scores: Later<Scores>,
    pub reliability: Later<Option<Blob>>,
    /// Each band's name, and the scores of the fit without it.
    pub bands: Vec<(String, Later<Scores>)>,
    /// Rising; none if the estimator has no penalty.
    pub penalties: Vec<f64>,
    pub alpha: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tabulated {
    pub written: Written,
    /// The same as [`Columns`].
    pub columns: Blob,
}

impl Job for Tabulate {
    const OP: &str = "encoding.fit.tabulate";
    type Out = Tabulated;

    fn run(&self, io: &Io) -> Result<Tabulated> {
        let (voxels, mut all) = (io.get::<Voxels>(&self.voxels)?, self.scores.read(io)?);
        let paired = |a: &[f64], b: &[f64], combine: fn(f64, f64) -> f64| {
            a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect::<Vec<_>>()
        };
        if let Some(reliability) = &*self.reliability {
            all.extend(io.get::<Columns>(reliability)?);
            all.insert("r_norm".into(), paired(&all["r"], &all["ceiling"], |r, ceiling| r / ceiling));
            all.insert("r2_norm".into(), paired(&all["r2"], &all["ceiling"], |r2, ceiling| r2 / (ceiling * ceiling)));
        }
        if let Some(p) = all.get("p") {
            all.insert("q".into(), benjamini_hochberg(p));
        }
        let mut derived = Columns::from([("shared".into(), all["r2"].clone())]);
        for (number, (band, without)) in self.bands.iter().enumerate() {
            let unique = paired(&all["r2"], &without.read(io)?["r2"], |with, without| with - without);
            derived["shared"] = paired(&derived["shared"], &unique, |shared, unique| shared - unique);
            derived.insert(format!("unique_{band}"), unique);
            for kind in ["gamma", "split"] {
                derived.extend(
                    all.get(&format!("{kind}_{number}")).map(|values| (format!("{kind}_{band}"), values.clone())),
                );
            }
        }
        all.extend(derived);

        self.warn_of_ends(io, &all);
        let rows = indices(0..voxels.places.len());
        let source = format!("{}_voxels.tsv", self.model);
        figures::show_maps(self, &Brains::new(io, &voxels, &rows, &self.cortex, &source)?, &all);
        figures::of_model(self, &all).into_iter().for_each(|figure| io.show(&figure.source(&source)));
        let columns: Columns = self.names.iter().map(|name| (name.clone(), all[name].clone())).collect();
        let table = io.put(voxels.table(&rows, &columns).to_tsv())?;
        Ok(Tabulated {
            written: Written { table, maps: voxels.maps(io, &rows, &columns)? },
            columns: io.put_value(&columns)?,
        })
    }
}

impl Tabulate {
    /// The penalties of the predictable voxels.
    pub fn chosen(columns: &Columns) -> Vec<f64> {
        let pairs = columns["penalty"].iter().zip(&columns["cv_r2"]);
        pairs.filter(|&(_, &r2)| r2 > PREDICTABLE).map(|(&penalty, _)| penalty).collect()
    }

    fn warn_of_ends(&self, io: &Io, columns: &Columns) {
        let [least, _, .., largest] = self.penalties[..] else { return };
        let chosen = Self::chosen(columns);
        for (end, which, way) in [(least, "least", "downwards"), (largest, "largest", "upwards")] {
            let count = chosen.iter().filter(|&&penalty| (penalty / end - 1.0).abs() < 1e-9).count();
            if 10 * count > chosen.len() {
                io.warn(format!(
                    "{count} of the {} voxels with a `cv_r2` above {PREDICTABLE} chose the {which} penalty, {end}; extend \
                     `penalties` {way}",
                    chosen.len()
                ));
            }
        }
    }
}
