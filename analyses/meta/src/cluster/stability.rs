//! How well each cluster comes back when some experiments are left out (Hennig 2007).

use std::collections::BTreeMap;
use std::ops::Range;

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::mean;
use cohortex_task::{Blob, Blocks, Io, Job, Later, Needs, Random, Result, Series};
use serde::{Deserialize, Serialize};

use super::cut::Branches;
use super::link::Link;

/// Hennig's bounds on the Jaccard index.
const DISSOLVED: f64 = 0.5;
const RECOVERED: f64 = 0.75;

#[derive(Serialize, Deserialize)]
pub struct Subsamples {
    pub link: Link,
    pub branches: Later<Blob>,
    pub share: f64,
    pub random: Random,
}

impl Series for Subsamples {
    const OP: &str = "meta.cluster.subsamples";
    /// For each subsample, [`best_matches`].
    type Out = Vec<Vec<f64>>;

    fn block(&self) -> u64 {
        let count = *self.link.count as f64;
        crate::block_of(count * count * (20.0 + count / 100.0))
    }

    fn needs(&self) -> Needs {
        self.link.needs()
    }

    fn run(&self, io: &Io, draws: Range<u64>) -> Result<Self::Out> {
        let branches: Branches = io.get(&self.branches)?;
        let (count, order) = (branches.of.len(), branches.sizes.len());
        let subsample = |draw| {
            let mut chosen: Vec<usize> = (0..count).collect();
            self.random.stream(draw).shuffle(&mut chosen);
            chosen.truncate(((self.share * count as f64).round() as usize).max(order).max(2));
            chosen.sort_unstable();
            let before: Vec<_> = chosen.iter().map(|&experiment| branches.of[experiment]).collect();
            Ok(best_matches(&before, &self.link.tree_of(io, &chosen)?.0.cut(order), order))
        };
        draws.map(subsample).collect()
    }
}

/// For each cluster `before`, its largest Jaccard index with any `after`; NaN if it has no member here.
fn best_matches(before: &[usize], after: &[usize], order: usize) -> Vec<f64> {
    let (mut sizes, mut shared, mut best) = (vec![[0.0; 2]; order], BTreeMap::new(), vec![f64::NAN; order]);
    for (&a, &b) in before.iter().zip(after) {
        sizes[a][0] += 1.0;
        sizes[b][1] += 1.0;
        *shared.entry((a, b)).or_insert(0.0) += 1.0;
    }
    for ((a, b), both) in shared {
        best[a] = best[a].max(both / (sizes[a][0] + sizes[b][1] - both));
    }
    best
}

#[derive(Serialize, Deserialize)]
pub struct Stability {
    pub branches: Later<Blob>,
    pub subsamples: Later<Blocks<Vec<Vec<f64>>>>,
}

impl Job for Stability {
    const OP: &str = "meta.cluster.stability";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let (branches, subsamples) = (io.get::<Branches>(&self.branches)?, self.subsamples.read(io)?.concat());
        let mut table =
            Table::new(["branch", "group", "experiments", "subsamples", "stability", "recovered", "dissolved"]);
        let (mut layers, mut names) = (Vec::new(), Vec::new());
        for (branch, size) in branches.sizes.iter().enumerate() {
            let matches: Vec<f64> = subsamples.iter().map(|own| own[branch]).filter(|index| !index.is_nan()).collect();
            let share = |holds: fn(f64) -> bool| {
                matches.iter().filter(|&&index| holds(index)).count() as f64 / matches.len() as f64
            };
            let (group, stability) = (branches.group(branch), mean(&matches));
            let (recovered, dissolved) = (share(|index| index > RECOVERED), share(|index| index <= DISSOLVED));
            table.push(&[&(branch + 1), &group, size, &matches.len(), &stability, &recovered, &dissolved]);
            let Some(group) = group else { continue };
            if stability <= DISSOLVED {
                io.warn(format!("`{group}` is unstable: its mean Jaccard index over subsamples is {stability:.2}"));
            }
            let bar = Mark::Bars { x: vec![branch as f32], y: vec![stability as f32], width: 0.7 };
            layers.push(Layer::new("", Colour::Series(branch), bar));
            names.push(group);
        }
        layers.push(Layer::new("", Colour::Muted, Mark::Horizontal(RECOVERED as f32)));
        let plot = Plot { x: Axis::new("").categories(names), y: Axis::new("Jaccard index").range(0.0, 1.0), layers };
        let caption = format!(
            "Each group's mean overlap with its best match in {} subsamples. Above the line it is stable.",
            subsamples.len()
        );
        io.show(&Figure::new("Stability", Content::Plot(plot)).caption(caption).source("stability.tsv"));
        io.put(table.to_tsv())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cluster_gets_its_best_match() {
        let best = best_matches(&[0, 0, 0, 0, 1, 1, 3], &[1, 1, 1, 0, 0, 0, 2], 4);
        assert_eq!([best[0], best[1], best[3]], [0.75, 2.0 / 3.0, 1.0]);
        assert!(best[2].is_nan());
    }
}
