//! The graph of groups and their significant labels.

use cohortex_figure::{Colour, Content, Edge, Figure, Graph, GraphNode};

/// The report names no more.
const MOST_NODES: usize = 40;

/// A label that is significant for a group.
pub struct Finding {
    pub group: usize,
    /// With its field, if another field has it too.
    pub label: String,
    pub likelihood_ratio: f64,
    /// The lower of the two corrected ones.
    pub p: f64,
}

/// Groups on the left, and on the right their labels, each as near to its groups as the order allows.
pub fn graph(groups: &[&str], mut findings: Vec<Finding>) -> Figure {
    findings.sort_by(|a, b| a.p.total_cmp(&b.p));
    let mut labels: indexmap::IndexMap<&str, Vec<&Finding>> = Default::default();
    findings.iter().for_each(|finding| labels.entry(&finding.label).or_default().push(finding));
    let count = labels.len();
    labels.truncate(MOST_NODES.saturating_sub(groups.len()).max(10));
    let middle = |own: &[&Finding]| own.iter().map(|finding| finding.group as f64).sum::<f64>() / own.len() as f64;
    labels.sort_by(|_, a, _, b| middle(a).total_cmp(&middle(b)));

    let node = |label: &str, colour, x, index: usize, of: usize| GraphNode {
        label: label.into(),
        colour,
        position: [x, (index as f32 + 0.5) / of as f32],
    };
    let mut nodes: Vec<_> =
        (0..).zip(groups).map(|(index, name)| node(name, Colour::Series(index), 0.0, index, groups.len())).collect();
    let mut edges = Vec::new();
    for (index, (label, own)) in labels.iter().enumerate() {
        edges.extend(own.iter().map(|finding| Edge {
            from: finding.group,
            to: nodes.len(),
            weight: finding.likelihood_ratio as f32,
            colour: Colour::Series(finding.group),
            label: String::new(),
        }));
        nodes.push(node(label, Colour::Muted, 1.0, index, labels.len()));
    }
    let part = if count > labels.len() {
        format!(" The {} with the lowest p are drawn.", labels.len())
    } else {
        String::new()
    };
    let caption = match count {
        0 => "No label is significant for any group.".to_owned(),
        _ => format!(
            "{count} labels are significant by forward or reverse inference; width is the likelihood ratio.{part}"
        ),
    };
    Figure::new("Labels", Content::Graph(Graph { nodes, edges, directed: false })).caption(caption).source("labels.tsv")
}
