//! From a tree to groups.

use cohortex_formats::table::Table;
use cohortex_numerics::linkage::Tree;
use cohortex_task::{Blob, Context, Io, Job, Later, Result};
use serde::{Deserialize, Serialize};

use super::figures;
use super::orders::{Criteria, Rule};
use crate::foci::Sample;

#[derive(Serialize, Deserialize)]
pub struct Cut {
    pub sample: Later<Sample>,
    pub linked: Later<(Blob, f64)>,
    pub rule: Rule,
    pub orders: [usize; 2],
    pub min_share: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Solution {
    /// [`Branches`], for other jobs.
    pub branches: Blob,
    pub assignments: Blob,
    pub tree: Blob,
    pub orders: Blob,
    pub summary: Blob,
}

/// Branches count from 0, the largest first.
#[derive(Serialize, Deserialize)]
pub struct Branches {
    /// For each experiment.
    pub of: Vec<usize>,
    pub sizes: Vec<usize>,
    /// How many are large enough to be groups.
    pub groups: usize,
}

impl Branches {
    pub fn new(tree: &Tree, order: usize, min_share: f64) -> Self {
        let (of, mut sizes) = (tree.cut(order), vec![0; order]);
        of.iter().for_each(|&branch| sizes[branch] += 1);
        let groups = sizes.partition_point(|&size| size as f64 / of.len() as f64 >= min_share);
        Self { of, sizes, groups }
    }

    pub fn group(&self, branch: usize) -> Option<String> {
        (branch < self.groups).then(|| format!("cluster{}", branch + 1))
    }
}

impl Job for Cut {
    const OP: &str = "meta.cluster.cut";
    type Out = Solution;

    fn run(&self, io: &Io) -> Result<Solution> {
        let (experiments, tree) = (self.sample.experiments(io)?, io.get::<Tree>(&self.linked.0)?);
        let (count, criteria) = (experiments.len(), Criteria(&tree));
        let orders = self.orders[0]..=self.orders[1].min(count);
        let order = criteria.choose(self.rule, orders.clone()).with_context(|| match self.rule {
            Rule::Fixed(order) => format!("`clusters` is {order}, but there are only {count} experiments"),
            _ => format!("the {count} experiments are too few to choose among `orders`; set `clusters` to a number"),
        })?;
        let branches = Branches::new(&tree, order, self.min_share);
        let rejected: usize = branches.sizes[branches.groups..].iter().sum();
        if rejected > 0 {
            io.warn(format!(
                "{rejected} of {count} experiments are in no group, since their clusters are below `min_share`"
            ));
        }
        figures::show_dendrogram(io, &tree, &branches);
        figures::show_criteria(io, &criteria, orders.clone(), order);

        let assignments = (Table::default().with("number", experiments.iter().map(|experiment| experiment.number)))
            .with("experiment", experiments.iter().map(|experiment| &experiment.name))
            .with("branch", branches.of.iter().map(|branch| branch + 1))
            .with("group", branches.of.iter().map(|&branch| branches.group(branch)));
        let mut merges = Table::new(["merge", "left", "right", "height", "size"]);
        for (merge, number) in tree.merges.iter().zip(1u32..) {
            merges.push(&[&number, &merge.left, &merge.right, &merge.height, &merge.size]);
        }
        let by_order = (Table::default().with("order", orders.clone()))
            .with("height", orders.clone().map(|order| criteria.height(order)))
            .with("relative_difference", orders.clone().map(|order| criteria.relative_difference(order)))
            .with("separation_density", orders.clone().map(|order| criteria.separation_density(order)))
            .with("candidate", orders.map(|order| criteria.is_candidate(order).to_string()));
        let mut summary = Table::new(["experiments", "order", "groups", "rejected", "cophenetic_r"]);
        summary.push(&[&count, &order, &branches.groups, &rejected, &self.linked.1]);
        Ok(Solution {
            branches: io.put_value(&branches)?,
            assignments: io.put(assignments.to_tsv())?,
            tree: io.put(merges.to_tsv())?,
            orders: io.put(by_order.to_tsv())?,
            summary: io.put(summary.to_tsv())?,
        })
    }
}
