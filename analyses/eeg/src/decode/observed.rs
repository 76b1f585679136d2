//! The analysis of the true labels.

use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::{Matrix, View, product};
use cohortex_task::{Blob, Io, Job, Later, Needs, Result, ensure};
use serde::{Deserialize, Serialize};

use super::auc::auc;
use super::design::{Design, centred};
use super::features::Features;
use super::fits::Fits;
use super::window::SCORE_TOLERANCE;
use super::{figures, folds, hdca};
use crate::axes::{Axes, Span};

#[derive(Serialize, Deserialize)]
pub struct Observe {
    pub features: Later<Blob>,
    pub axes: Later<Blob>,
    pub level: String,
    pub penalty: f64,
    pub remove_prior: bool,
    pub hdca: Vec<(String, Span)>,
    pub nested: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Observed {
    pub axes: Blob,
    pub auc: Vec<f64>,
    pub scores: Blob,
    pub forward: Blob,
    pub hdca: Blob,
    pub hdca_auc: Vec<f64>,
    /// The [`TrialScores`].
    pub hdca_scores: Blob,
    /// The [`Problem`].
    pub problem: Blob,
    /// Its trials, windows and the most terms in one.
    pub shape: [usize; 3],
}

/// All that permutations need.
#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub labels: Vec<bool>,
    pub runs: Vec<usize>,
    pub windows: Vec<Design>,
    pub remove_prior: bool,
}

#[derive(Serialize, Deserialize)]
pub struct TrialScores {
    pub rows: Vec<usize>,
    pub labels: Vec<bool>,
    /// For each component, each trial's score.
    pub components: Vec<Vec<f64>>,
}

impl Job for Observe {
    const OP: &str = "eeg.decode.fit";
    type Out = Observed;

    fn needs(&self) -> Needs {
        Needs::memory(6 * self.features.size)
    }

    fn run(&self, io: &Io) -> Result<Observed> {
        let (features, axes): (Features, Axes) = (io.get(&self.features)?, io.get(&self.axes)?);
        let (labels, windows) = (&features.labels, axes.times.len());
        let (mut designs, mut fold_weights, mut scores, mut forward) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for window in 0..windows {
            let x = features.window(window);
            let design = Design::new(&x, features.counts(), self.penalty)?;
            let start = vec![0.0; design.terms()];
            let folds = folds::solve(&mut Fits::new(&design), &design.matrix(), labels, start, SCORE_TOLERANCE)?;
            scores.push(folds.scores(&design, labels, self.remove_prior));
            forward.extend(forward_model(&x, folds.values));
            designs.push(design);
            fold_weights.push(folds.weights);
        }

        let (mut table, mut hdca_auc, mut components) =
            (Table::new(["component", "windows", "auc"]), Vec::new(), Vec::new());
        for (name, span) in &self.hdca {
            let level =
                |at: usize| hdca::Level { design: &designs[at], fold_weights: &fold_weights[at], scores: &scores[at] };
            let levels: Vec<_> = span.within(&axes.times).map(level).collect();
            ensure!(!levels.is_empty(), "`hdca.{name}` holds no window's centre; those lie in {}", axes.span());
            let scores = hdca::scores(&levels, labels, self.penalty, self.nested, self.remove_prior)?;
            let area = auc(&scores, labels);
            table.push(&[name, &levels.len(), &area]);
            hdca_auc.push(area);
            components.push(scores);
        }

        let mut by_row = vec![f32::NAN; features.table_length * windows];
        for (trial, row) in features.rows.iter().enumerate() {
            by_row[row * windows..].iter_mut().zip(&scores).for_each(|(cell, scores)| *cell = scores[trial] as f32);
        }
        let auc: Vec<_> = scores.iter().map(|scores| auc(scores, labels)).collect();
        io.show(&figures::forward(&self.level, &axes, &auc, &forward));
        figures::hdca(io, &self.level, &table, !self.nested);

        let shape = [labels.len(), windows, designs.iter().map(Design::terms).max().unwrap_or(1)];
        let Features { rows, labels, runs, table_length, .. } = features;
        Ok(Observed {
            scores: io.put(npy::encode(&[table_length, windows], &by_row))?,
            forward: io.put(npy::encode(&[windows, axes.channels.len()], &forward))?,
            hdca: io.put(table.to_tsv())?,
            hdca_scores: io.put_value(&TrialScores { rows, labels: labels.clone(), components })?,
            problem: io.put_value(&Problem { labels, runs, windows: designs, remove_prior: self.remove_prior })?,
            axes: Blob::clone(&self.axes),
            auc,
            hdca_auc,
            shape,
        })
    }
}

/// cov(x, u)/sd(u): each channel's microvolts per standard deviation of the component u.
fn forward_model(features: &Matrix, component: Vec<f64>) -> impl Iterator<Item = f32> + use<> {
    let component = centred(&Matrix::new(component.len(), 1, component)).into_values();
    let norm = (component.iter().map(|u| u * u).sum::<f64>() * component.len() as f64).sqrt();
    let sums = product(centred(features).t(), View::column_vector(&component)).into_values();
    sums.into_iter().map(move |sum| if norm > 0.0 { (sum / norm) as f32 } else { 0.0 })
}
