//! What the report shows of a tree.

use std::ops::RangeInclusive;

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_numerics::linkage::Tree;
use cohortex_task::Io;

use super::cut::Branches;
use super::orders::Criteria;

/// More would be finer than a screen.
const MOST_MERGES: usize = 1000;

pub fn show_dendrogram(io: &Io, tree: &Tree, branches: &Branches) {
    let (items, order) = (tree.items(), branches.sizes.len());
    let first_drawn = tree.merges.len().saturating_sub(MOST_MERGES);
    let (lowest, highest) = (tree.merges[first_drawn].height, tree.merges[items - 2].height);
    let foot = (lowest - 0.05 * (highest - lowest)).max(0.0) as f32;
    // Each node's place, height and branch.
    let mut nodes: Vec<_> =
        tree.spans().iter().zip(&branches.of).map(|(span, &branch)| (span.end as f32, foot, branch)).collect();
    // One for each group, one for the rejected clusters and one for the merges that the cut undoes.
    let mut lines = vec![(Vec::new(), Vec::new()); branches.groups + 2];
    for (index, merge) in tree.merges.iter().enumerate() {
        let (left, right, height) = (nodes[merge.left], nodes[merge.right], (merge.height as f32).max(foot));
        nodes.push((left.0.midpoint(right.0), height, left.2));
        if index >= first_drawn {
            let (x, y) =
                &mut lines[if index + order >= items { branches.groups + 1 } else { left.2.min(branches.groups) }];
            x.extend([left.0, left.0, right.0, right.0, f32::NAN]);
            y.extend([left.1, height, height, right.1, f32::NAN]);
        }
    }
    let layer = |(index, (x, y))| match branches.group(index) {
        Some(group) => {
            Layer::new(format!("{group} ({})", branches.sizes[index]), Colour::Series(index), Mark::Line { x, y })
        }
        None if index == branches.groups => Layer::new("rejected", Colour::Muted, Mark::Line { x, y }),
        None => Layer::new("", Colour::Ink, Mark::Line { x, y }),
    };
    let layers = lines.into_iter().enumerate().filter(|(_, (x, _))| !x.is_empty()).map(layer).collect();
    let plot = Plot { x: Axis::new("experiments").range(0.0, items as f32 + 1.0), y: Axis::new("distance"), layers };
    let part = if first_drawn > 0 { format!(" The {MOST_MERGES} highest merges are drawn.") } else { String::new() };
    let caption =
        format!("{items} experiments, cut into {order} clusters, of which {} are groups.{part}", branches.groups);
    io.show(&Figure::new("Dendrogram", Content::Plot(plot)).caption(caption).source("tree.tsv"));
}

pub fn show_criteria(io: &Io, criteria: &Criteria, orders: RangeInclusive<usize>, chosen: usize) {
    let show = |title: &str, caption: &str, value: &dyn Fn(usize) -> f64| {
        let points = |orders: Vec<usize>| orders.into_iter().map(|order| (order as f32, value(order) as f32)).unzip();
        let (x, y): (Vec<f32>, Vec<f32>) = points(orders.clone().collect());
        let candidates = points(orders.clone().filter(|&order| criteria.is_candidate(order)).collect());
        let layers = vec![
            Layer::new("chosen", Colour::Muted, Mark::Vertical(chosen as f32)),
            Layer::new("", Colour::Ink, Mark::Line { x, y }),
            Layer::new("candidate", Colour::Series(0), Mark::Points { x: candidates.0, y: candidates.1 }),
        ];
        let plot = Plot { x: Axis::new("clusters"), y: Axis::new(title.to_lowercase()), layers };
        io.show(&Figure::new(title, Content::Plot(plot)).caption(caption).source("orders.tsv"));
    };
    if !orders.is_empty() {
        let caption = "The drop in height to each order. A peak means that one cluster fewer persists for long.";
        show("Relative difference", caption, &|order| criteria.relative_difference(order));
        let caption = "The larger side's share of the cluster that each order splits. Near 1, it only sheds outliers.";
        show("Separation density", caption, &|order| criteria.separation_density(order));
    }
}
