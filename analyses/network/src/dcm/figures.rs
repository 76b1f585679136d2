//! What the report shows of the fits.

use cohortex_figure::{Axis, Colour, Content, Edge, Figure, Layer, Mark, Plot, Table};
use cohortex_task::Label;
use serde::{Deserialize, Serialize};

use super::data::Data;
use super::fit::{Evidence, Fit, Posterior};
use super::model::Parameter;
use crate::drawing::{on_a_circle, probability_bars, single};
use crate::softmax;

const EXCERPT_VOLUMES: usize = 150;
const MOST_LISTED_FITS: usize = 200;

/// The start of the first run.
#[derive(Serialize, Deserialize)]
pub struct Excerpt {
    regions: Vec<String>,
    tr: f32,
    /// By region: the observed series less its confounds, and the prediction.
    series: Vec<[Vec<f32>; 2]>,
}

impl Excerpt {
    pub fn new(data: &Data, fit: &Fit) -> Self {
        let volumes = data.runs[0].volumes().min(EXCERPT_VOLUMES);
        let series = fit.predicted.iter().zip(&fit.residual).map(|(predicted, residual)| {
            let predicted = predicted[..volumes].iter().copied();
            [single(predicted.clone().zip(residual).map(|(f, r)| f + r)), single(predicted)]
        });
        Self { regions: data.regions.clone(), tr: data.tr as f32, series: series.collect() }
    }

    pub fn figure(&self, model: &str, evidence: Evidence) -> Figure {
        let middles: Vec<_> =
            self.series.iter().map(|[seen, _]| seen.iter().sum::<f32>() / seen.len() as f32).collect();
        let distances = self.series.iter().zip(&middles).flat_map(|([seen, _], mid)| seen.iter().map(move |y| y - mid));
        let height = 1.6 * distances.fold(f32::MIN_POSITIVE, |most, distance| most.max(distance.abs()));
        let mut layers = Vec::new();
        for (row, (pair, middle)) in self.series.iter().zip(&middles).rev().enumerate() {
            for (values, (name, colour)) in
                pair.iter().zip([("observed", Colour::Muted), ("predicted", Colour::Series(0))])
            {
                let x = (0..values.len()).map(|volume| volume as f32 * self.tr).collect();
                let y = values.iter().map(|value| row as f32 + (value - middle) / height).collect();
                layers.push(Layer::new(name, colour, Mark::Line { x, y }));
            }
        }
        let y = Axis::new("").categories(self.regions.iter().rev()).range(-0.7, self.regions.len() as f32 - 0.3);
        Figure::new("Predicted and observed series", Content::Plot(Plot { x: Axis::new("Time (s)"), y, layers }))
            .caption(format!(
                "The first run's start under the best model, {model}, which explains {:.0}% of the variance.",
                100.0 * evidence.explained_variance
            ))
            .source(format!("{model}_predicted.tsv"))
    }
}

pub fn model_graph(name: &str, average: &Posterior) -> Figure {
    let model = &average.model;
    let mut nodes: Vec<_> = model.regions.iter().map(|region| (region.clone(), Colour::Series(0))).collect();
    let mut edges = Vec::new();
    for (&parameter, &mean) in model.parameters.iter().zip(&average.mean) {
        let (from, to, colour, by) = match parameter {
            Parameter::Connection { target, source } if target != source => (source, target, Colour::Ink, None),
            Parameter::Modulation { input, target, source } => {
                (source, target, Colour::Series(1), Some(&model.inputs[input]))
            }
            Parameter::Gate { region, target, source } => {
                (source, target, Colour::Series(2), Some(&model.regions[region]))
            }
            Parameter::Drive { target, input } => {
                let node = (model.inputs[input].clone(), Colour::Muted);
                let from = nodes.iter().position(|own| *own == node).unwrap_or_else(|| {
                    nodes.push(node);
                    nodes.len() - 1
                });
                (from, target, Colour::Muted, None)
            }
            _ => continue,
        };
        let label = by.map_or_else(|| format!("{mean:.2}"), |by| format!("{by} {mean:+.2}"));
        edges.push(Edge { from, to, weight: mean as f32, colour, label });
    }
    Figure::new(format!("Model {name}"), on_a_circle(nodes, edges))
        .caption(
            "Parameters averaged over subjects; negative ones are dashed. A named arrow is the change in a connection \
             that this input or region makes. Self-connections are left out.",
        )
        .source("bpa.tsv")
}

pub fn model_probabilities(models: &[String], subjects: &[(Label, Vec<Evidence>)]) -> Figure {
    let mut shares = vec![0.0; models.len()];
    for (_, fits) in subjects {
        let own = softmax(&fits.iter().map(|fit| fit.free_energy).collect::<Vec<_>>());
        shares.iter_mut().zip(own).for_each(|(share, own)| *share += own / subjects.len() as f64);
    }
    probability_bars(models, &shares)
        .caption(
            "Each subject's posterior over the models, averaged. For inference about the group, use models.compare.",
        )
        .source("evidence.tsv")
}

pub fn doubtful_fits(models: &[String], subjects: &[(Label, Vec<Evidence>)]) -> Option<Figure> {
    let mut rows = Vec::new();
    for (subject, fits) in subjects {
        for (model, fit) in models.iter().zip(fits) {
            if fit.is_doubtful() {
                let converged = if fit.converged { "yes" } else { "no" };
                rows.push(vec![
                    subject.to_string(),
                    model.clone(),
                    format!("{:.3}", fit.explained_variance),
                    converged.into(),
                ]);
            }
        }
    }
    let count = rows.len();
    rows.truncate(MOST_LISTED_FITS);
    let columns = ["subject", "model", "explained variance", "converged"].map(String::from).into();
    (count > 0).then(|| {
        Figure::new("Fits to check", Content::Table(Table { columns, rows }))
            .caption(format!(
                "Fits that did not converge or explain under 10% of the variance: {count}. The averages include them."
            ))
            .source("evidence.tsv")
    })
}
