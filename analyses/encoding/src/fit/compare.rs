//! Models side by side, within a subject and over subjects.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::{mean, median, standard_error};
use cohortex_task::{Blob, Io, Job, Label, Later, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::brains::Brains;
use crate::dense::{indices, present};
use crate::plots::{against, single};
use crate::voxels::{Columns, Voxels, Written};

/// The first model is drawn against this many others.
const MOST_PAIRS: usize = 6;

#[derive(Serialize, Deserialize)]
pub struct Compare {
    pub voxels: Blob,
    pub cortex: Option<Later<Blob>>,
    pub reliability: Later<Option<Blob>>,
    pub models: Vec<Entrant>,
    pub alpha: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Entrant {
    pub name: String,
    /// A model with bands cannot win.
    pub competes: bool,
    pub columns: Later<Blob>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Compared {
    pub written: Written,
    pub standings: Vec<Standing>,
}

/// A row of `subjects.tsv`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    model: String,
    voxels: usize,
    significant: Option<usize>,
    wins: usize,
    mean_r: f64,
    median_r_norm: f64,
}

impl Job for Compare {
    const OP: &str = "encoding.fit.compare";
    type Out = Compared;

    fn run(&self, io: &Io) -> Result<Compared> {
        let voxels: Voxels = io.get(&self.voxels)?;
        let rows = indices(0..voxels.places.len());
        let columns = self.models.iter().map(|model| io.get(&model.columns)).collect::<Result<Vec<Columns>>>()?;
        let rivals: Vec<_> = self.models.iter().zip(&columns).filter(|(model, _)| model.competes).collect();
        let scores: Vec<_> = rivals.iter().map(|(model, own)| (model.name.as_str(), &own["r"], own.get("q"))).collect();
        let winner = |&voxel: &usize| {
            let (name, r, q) = scores.iter().rev().max_by(|a, b| a.1[voxel].total_cmp(&b.1[voxel]))?;
            (!r[voxel].is_nan() && q.is_none_or(|q| q[voxel] <= self.alpha)).then_some(*name)
        };
        let winners: Vec<_> = rows.iter().map(winner).collect();

        let mut names: Vec<_> = scores.iter().map(|score| score.0).collect();
        names.sort_unstable();
        let rank = |name: &Option<&str>| {
            names.iter().position(|own| Some(*own) == *name).map_or(f64::NAN, |at| at as f64 + 1.0)
        };
        let mut shown = match &*self.reliability {
            Some(reliability) => io.get(reliability)?,
            None => Columns::from(["ev", "ceiling"].map(|name| (name.into(), vec![f64::NAN; rows.len()]))),
        };
        let table = io.put(voxels.table(&rows, &shown).with("winner", &winners).to_tsv())?;
        shown.insert("winner".into(), winners.iter().map(rank).collect());

        let key: Vec<_> = (1..).zip(&names).map(|(rank, name)| format!("{rank} is {name}")).collect();
        let brains = Brains::new(io, &voxels, &rows, &self.cortex, "voxels.tsv")?;
        brains.show("Noise ceiling", "The highest r that the repeats' noise allows.", &shown["ceiling"], "r");
        if names.len() > 1 {
            brains.show("Best model", &(key.join("; ") + "."), &shown["winner"], "model");
        }
        for (other, r, _) in scores.iter().skip(1).take(MOST_PAIRS) {
            let (first, own, _) = scores[0];
            let plot = against((&format!("r of {first}"), own), (&format!("r of {other}"), r));
            io.show(&Figure::new(format!("{other} against {first}"), plot).caption("A point is a voxel."));
        }

        let standing = |(model, own): (&Entrant, &Columns)| Standing {
            model: model.name.clone(),
            voxels: present(&own["r"]).len(),
            significant: own.get("q").map(|q| q.iter().filter(|&&q| q <= self.alpha).count()),
            wins: winners.iter().filter(|&&winner| winner == Some(&model.name)).count(),
            mean_r: mean(&present(&own["r"])),
            median_r_norm: own.get("r_norm").map_or(f64::NAN, |values| median(&present(values))),
        };
        let standings = self.models.iter().zip(&columns).map(standing).collect();
        Ok(Compared { written: Written { table, maps: voxels.maps(io, &rows, &shown)? }, standings })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Summarise {
    pub subjects: Later<Vec<(Label, Vec<Standing>)>>,
}

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub subjects: Blob,
    pub summary: Blob,
}

impl Job for Summarise {
    const OP: &str = "encoding.fit.summarise";
    type Out = Summary;

    fn run(&self, io: &Io) -> Result<Summary> {
        let mut subjects = Table::new(["subject", "model", "voxels", "significant", "wins", "mean_r", "median_r_norm"]);
        let mut by_model = IndexMap::<&str, Vec<&Standing>>::new();
        for (subject, standings) in self.subjects.iter() {
            for row in standings {
                subjects.push(&[
                    subject,
                    &row.model,
                    &row.voxels,
                    &row.significant,
                    &row.wins,
                    &row.mean_r,
                    &row.median_r_norm,
                ]);
                by_model.entry(&row.model).or_default().push(row);
            }
        }
        let mut summary = Table::new(["model", "subjects", "subjects_significant", "mean_r", "sem_r"]);
        let (mut x, mut y, mut means) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (model, rows)) in by_model.iter().enumerate() {
            let r: Vec<_> = rows.iter().map(|row| row.mean_r).collect();
            let significant: Option<usize> = rows.iter().map(|row| Some(usize::from(row.significant? > 0))).sum();
            summary.push(&[model, &rows.len(), &significant, &mean(&r), &standard_error(&r)]);
            means.push(mean(&r));
            x.extend(r.iter().map(|_| at as f32));
            y.extend(single(r));
        }
        let bars = Mark::Bars { x: (0..means.len()).map(|at| at as f32).collect(), y: single(means), width: 0.6 };
        let layers = vec![
            Layer::new("mean", Colour::Series(0), bars),
            Layer::new("subjects", Colour::Ink, Mark::Points { x, y }),
        ];
        let plot =
            Plot { x: Axis::new("model").categories(by_model.keys()), y: Axis::new("mean r over voxels"), layers };
        io.show(&Figure::new("Accuracy by model", Content::Plot(plot)).source("subjects.tsv"));
        Ok(Summary { subjects: io.put(subjects.to_tsv())?, summary: io.put(summary.to_tsv())? })
    }
}
