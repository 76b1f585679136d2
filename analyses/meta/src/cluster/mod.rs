//! `meta.cluster`: groups of experiments with like patterns of activation.

mod cut;
mod distance;
mod figures;
mod link;
mod orders;
mod products;
mod ranks;
mod stability;

use cohortex_task::{Cx, Jobs, Result, Step, ensure, invalid};

use crate::foci::{ReadFoci, step_with_foci};
use crate::{check_permutations, check_probability};
use cut::Cut;
use distance::{Distance, Distances, SumPairs};
use link::{Link, Linkage};
use orders::Rule;
use stability::{Stability, Subsamples};

step_with_foci! {
    /// Hierarchical clustering of experiments by their modelled activation maps.
    ///
    /// The tree is cut at a given or chosen number of clusters, and those that are large enough become groups, which
    /// `meta.ale` and `meta.decode` take as `groups`.
    pub struct Cluster {
        /// Between two maps, over the mask. The correlations give 1 - r; `jaccard` and `hamming` compare where the maps
        /// are above 0.
        #[serde(default)]
        distance: Distance,
        /// Whether to link on 1 - r between rows of the distance matrix, instead of on the distances themselves.
        #[serde(default = "default_profiles")]
        profiles: bool,
        /// The distance between clusters, as in SciPy.
        #[serde(default)]
        linkage: Linkage,
        /// The number of clusters, or the rule that chooses it.
        ///
        /// `"gap"` takes the number that persists the longest. `"paper"` is the rule of Laird et al., which tends to take one more.
        #[serde(default)]
        clusters: Rule,
        /// The least and the greatest number of clusters to consider.
        #[serde(default = "default_orders")]
        orders: [usize; 2],
        /// Clusters with a smaller share of the experiments are rejected.
        #[serde(default = "default_min_share")]
        min_share: f64,
        /// Subsamples to cluster anew, for `stability.tsv`. 100 will do.
        #[serde(default)]
        permutations: u64,
        /// The share of the experiments in each subsample.
        #[serde(default = "default_subsample")]
        subsample: f64,
    }
}

fn default_profiles() -> bool {
    true
}

fn default_orders() -> [usize; 2] {
    [3, 10]
}

fn default_min_share() -> f64 {
    0.05
}

fn default_subsample() -> f64 {
    0.8
}

impl Step for Cluster {
    const NAME: &str = "meta.cluster";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<ReadFoci>().job::<SumPairs>().job::<Distances>().job::<Link>().job::<Cut>();
        jobs.series::<Subsamples>().job::<Stability>();
    }

    fn check(&self) -> Result<()> {
        self.reading().check()?;
        check_permutations(self.permutations)?;
        check_probability("subsample", self.subsample)?;
        ensure!((0.0..=1.0).contains(&self.min_share), invalid("min_share", "`min_share` must be from 0 to 1"));
        let [least, greatest] = self.orders;
        ensure!(
            (2..=greatest).contains(&least),
            invalid("orders", "`orders` must be a range from 2 or more, such as [3, 10]")
        );
        Ok(())
    }

    fn methods(&self) -> String {
        let ([least, greatest], distance, linkage) =
            (self.orders, self.distance, format!("{:?}", self.linkage).to_lowercase());
        let profiles = if self.profiles { "the correlation distances between their profiles of " } else { "" };
        let order = match self.clusters {
            Rule::Fixed(count) => format!("{count} clusters"),
            Rule::Gap => format!(
                "the number of clusters, from {least} to {greatest}, that persisted over the largest relative height"
            ),
            Rule::Paper => format!(
                "a number of clusters from {least} to {greatest}, chosen by the relative difference in cophenetic distance \
                 and the separation density"
            ),
        };
        let mut text = format!(
            "{} Experiments were clustered by {linkage} linkage of {profiles}{distance:?} distances between their maps \
             (Laird et al. 2015). The tree was cut into {order}, and clusters with less than a share of {} of the \
             experiments were rejected.",
            self.reading().methods(self.mask.is_some()),
            self.min_share
        );
        if self.permutations > 0 {
            text += &format!(
                " Stability was each cluster's mean Jaccard index over {} subsamples, each a share of {} of the experiments \
                 (Hennig 2007).",
                self.permutations, self.subsample
            );
        }
        text
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("assignments.tsv");
        let sample = self.reading().plan(cx, &self.foci, &self.mask).await?.map(|foci| foci.sample.clone());
        let distances = self.distance.plan(cx, &sample);
        cx.publish("distance.npy", &distances, |file| file);
        let link = Link {
            distances,
            count: sample.map(|sample| sample.count),
            profiles: self.profiles,
            linkage: self.linkage,
        };
        let linked = cx.task(link.clone());
        let solution =
            cx.task(Cut { sample, linked, rule: self.clusters, orders: self.orders, min_share: self.min_share });
        cx.publish("assignments.tsv", &solution, |files| &files.assignments);
        cx.publish("tree.tsv", &solution, |files| &files.tree);
        cx.publish("orders.tsv", &solution, |files| &files.orders);
        cx.publish("summary.tsv", &solution, |files| &files.summary);
        if self.permutations > 0 {
            let (branches, random) = (solution.map(|solution| solution.branches.clone()), cx.random("subsamples"));
            let subsamples = cx.series(
                self.permutations,
                Subsamples { link, branches: branches.clone(), share: self.subsample, random },
            );
            cx.publish("stability.tsv", &cx.task(Stability { branches, subsamples }), |file| file);
        }
        Ok(())
    }
}
