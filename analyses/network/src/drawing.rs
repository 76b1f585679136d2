//! What the steps' figures share.

use std::f32::consts::TAU;

use cohortex_figure::{Axis, Colour, Content, Edge, Figure, Graph, GraphNode, Layer, Mark, Plot};

/// A directed graph with its nodes on a circle, clockwise from the left.
pub fn on_a_circle(nodes: Vec<(String, Colour)>, edges: Vec<Edge>) -> Content {
    let count = nodes.len() as f32;
    let nodes = nodes.into_iter().enumerate().map(|(index, (label, colour))| {
        let (sine, cosine) = (TAU * (index as f32 + 0.5) / count).sin_cos();
        GraphNode { label, colour, position: [0.5 - 0.5 * cosine, 0.5 - 0.5 * sine] }
    });
    Content::Graph(Graph { nodes: nodes.collect(), edges, directed: true })
}

pub fn single(values: impl IntoIterator<Item = f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

pub fn probability_bars(models: &[String], probabilities: &[f64]) -> Figure {
    let x = (0..models.len()).map(|place| place as f32).collect();
    let bars =
        Layer::new("", Colour::Series(0), Mark::Bars { x, y: single(probabilities.iter().copied()), width: 0.7 });
    let (x, y) = (Axis::new("Model").categories(models), Axis::new("Posterior probability").range(0.0, 1.0));
    Figure::new("Model probabilities", Content::Plot(Plot { x, y, layers: vec![bars] }))
}
