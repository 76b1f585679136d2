//! `fmri.group`: inference over subjects.

mod clusters;
mod design;
mod draws;
mod fields;
mod figures;
mod fit;
mod hints;
mod infer;
mod maps;
mod null;
mod plan;
mod refit;
mod reml;
#[cfg(test)]
mod tests;
mod tfce;

use cohortex_formats::expr::Expr;
use cohortex_imaging::AtlasInput;
use cohortex_numerics::cluster::Connectivity;
use cohortex_numerics::ttest::Tail;
use cohortex_task::{Cx, Input, Jobs, List, Result, Step, invalid};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::parameter::{check_names, require};
use infer::Inference;
use null::Test;

const MOST_PERMUTATIONS: u64 = 10_000_000;

/// Tests subjects' maps as a group, corrected for the many voxels.
///
/// Results: `summary.tsv` (main), `mask.nii.gz`, `tau2.nii.gz` with variances, and for each contrast `_effect`,
/// `_variance`, `_t`, `_z`, `_thresholded`, `_clusters` (a table and a volume) and `_peaks`. Corrections add
/// `_p_voxel`, `_tfce`, `_p_tfce`, `_p_fdr` and `_null`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// A map for each subject, all on one grid.
    effect: Input,
    /// The variance of each subject's effect.
    variance: Option<Input>,
    /// Default: `mixed` with `variance`, else `ols`.
    method: Option<Method>,
    /// A table with `participant_id`, for `where`, `groups` and `covariates`.
    participants: Option<Input>,
    /// Which of the participants are used. A missing value is an error.
    r#where: Option<Expr>,
    /// A column whose values name indicator regressors, which replace `mean`.
    groups: Option<String>,
    /// Numeric columns, centred over the subjects used.
    #[serde(default)]
    covariates: List<String>,
    /// Named contrasts of `mean`, the groups and the covariates. Default: `mean = "mean"`.
    #[serde(default)]
    contrasts: IndexMap<String, Expr>,
    /// Default: the voxels that are not zero in any subject. Voxels without a finite effect or a positive variance
    /// in every subject are always left out.
    mask: Option<Input>,
    /// Which sign of a contrast counts.
    #[serde(default)]
    tail: Tail,
    /// One or several. The first decides what `_thresholded` shows; all permutation tests share their draws.
    #[serde(default = "default_correction")]
    correction: List<Correction>,
    /// Clusters join neighbours of one sign beyond this z.
    #[serde(default = "default_cluster_z")]
    cluster_z: f64,
    /// A voxel's neighbours: 6, 18 or 26.
    #[serde(default = "default_connectivity")]
    #[schemars(with = "u32")]
    connectivity: Connectivity,
    /// Which p-value of a cluster decides.
    #[serde(default)]
    cluster_statistic: ClusterStatistic,
    /// If there are no more sign flips than this, each is used once.
    #[serde(default = "default_permutations")]
    permutations: u64,
    /// The corrected p up to which a result is significant.
    #[serde(default = "default_alpha")]
    alpha: f64,
    /// The least distance between a cluster's peaks, in millimetres.
    #[serde(default = "default_peak_distance")]
    peak_distance: f64,
    /// Names the peaks, in a further column `region`.
    atlas: Option<AtlasInput>,
    /// An anatomy in the space of the maps, such as the template, to show under them in the report's viewer.
    underlay: Option<Input>,
}

fn default_correction() -> List<Correction> {
    List(vec![Correction::Cluster])
}

fn default_cluster_z() -> f64 {
    3.1
}

fn default_connectivity() -> Connectivity {
    Connectivity::Corners
}

fn default_permutations() -> u64 {
    5000
}

fn default_alpha() -> f64 {
    0.05
}

fn default_peak_distance() -> f64 {
    8.0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Least squares: every subject counts equally.
    Ols,
    /// Weights each subject by its own variance plus the variance between subjects, as FLAME's first stage does.
    Mixed,
    /// Weights by each subject's own variance alone, so it says nothing about other people.
    Fixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Correction {
    /// Family-wise error of clusters, by permutation.
    Cluster,
    /// Family-wise error of voxels, by permutation.
    Voxel,
    /// Threshold-free cluster enhancement, by permutation.
    Tfce,
    /// Family-wise error of cluster sizes, by random-field theory.
    Grf,
    /// The false discovery rate of voxels.
    Fdr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClusterStatistic {
    /// The sum of |t|.
    #[default]
    Mass,
    /// The number of voxels.
    Size,
}

impl Correction {
    fn in_words(self, cluster_z: f64, statistic: ClusterStatistic) -> String {
        let statistic = if statistic == ClusterStatistic::Mass { "mass" } else { "size" };
        match self {
            Self::Cluster => format!("permutation of the largest cluster {statistic} at z > {cluster_z}"),
            Self::Voxel => "permutation of the largest t".into(),
            Self::Tfce => "permutation of threshold-free cluster enhancement (Smith and Nichols 2009)".into(),
            Self::Grf => format!("random-field theory for cluster size at z > {cluster_z} (Friston et al. 1994)"),
            Self::Fdr => "the false discovery rate (Benjamini and Hochberg 1995)".into(),
        }
    }
}

impl Group {
    fn method(&self) -> Method {
        self.method.unwrap_or(if self.variance.is_some() { Method::Mixed } else { Method::Ols })
    }

    fn contrasts(&self) -> IndexMap<String, Expr> {
        if self.contrasts.is_empty() { [("mean".into(), Expr::column("mean"))].into() } else { self.contrasts.clone() }
    }

    fn inference(&self) -> Inference {
        let Self { tail, cluster_z, connectivity, cluster_statistic, alpha, peak_distance, .. } = *self;
        let with_tfce = self.correction.contains(&Correction::Tfce);
        let test = Test { method: self.method(), tail, cluster_z, connectivity, with_tfce };
        let corrections = self.correction.to_vec();
        Inference { test, corrections, cluster_statistic, alpha, peak_distance, atlas: None, underlay: None }
    }
}

impl Step for Group {
    const NAME: &str = "fmri.group";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<design::Enrol>().job::<maps::FindFrame>().job::<maps::Gather>().job::<maps::Intersect>();
        jobs.job::<fit::FitSlab>().job::<fit::MapTau2>().job::<fields::Neighbours>();
        jobs.series::<null::Permute>().job::<infer::Infer>();
    }

    fn check(&self) -> Result<()> {
        check_names("contrasts", self.contrasts.keys())?;
        require(
            self.method() == Method::Ols || self.variance.is_some(),
            "method",
            "needs `variance`, unless it is \"ols\"",
        )?;
        let uses = [
            ("where", self.r#where.is_some()),
            ("groups", self.groups.is_some()),
            ("covariates", !self.covariates.is_empty()),
        ];
        for (key, is_given) in uses {
            require(!is_given || self.participants.is_some(), key, "needs a `participants` table")?;
        }
        let is_repeated = |(index, one)| self.correction[..index].contains(one);
        require(!self.correction.is_empty(), "correction", "needs at least one method")?;
        require(!self.correction.iter().enumerate().any(is_repeated), "correction", "names a method twice")?;
        require(
            self.cluster_z > 0.0 && self.cluster_z <= 30.0,
            "cluster_z",
            "must be above 0 and at most 30; `tail` sets the sign",
        )?;
        require(
            self.cluster_z > 1.0 || !self.correction.contains(&Correction::Grf),
            "cluster_z",
            "must exceed 1 for \"grf\"",
        )?;
        let is_enough = self.permutations > 0 || !self.inference().permutes();
        require(is_enough && self.permutations <= MOST_PERMUTATIONS, "permutations", "must be from 1 to 10,000,000")?;
        require(self.alpha > 0.0 && self.alpha < 1.0, "alpha", "must lie between 0 and 1")?;
        require(self.peak_distance >= 0.0, "peak_distance", "cannot be negative")?;
        if self.groups.is_some() {
            let message = "replaces `mean`, so name the `contrasts`, such as `{ difference = \"patient - control\" }`";
            return require(!self.contrasts.is_empty(), "groups", message);
        }
        let names: Vec<&str> = ["mean"].into_iter().chain(self.covariates.iter().map(String::as_str)).collect();
        for (name, contrast) in &self.contrasts {
            contrast.weights(&names).map_err(|error| invalid(format!("contrasts.{name}"), error.to_string()))?;
        }
        Ok(())
    }

    fn methods(&self) -> String {
        let model = match self.method() {
            Method::Ols => "ordinary least squares",
            Method::Mixed => {
                "mixed effects, with the variance between subjects estimated in each voxel by restricted maximum \
                 likelihood (Woolrich et al. 2004, first stage)"
            }
            Method::Fixed => "fixed effects, with inverse-variance weights",
        };
        let terms: Vec<&str> = self.groups.iter().chain(self.covariates.iter()).map(String::as_str).collect();
        let terms = if terms.is_empty() { String::new() } else { format!(" on {}", terms.join(", ")) };
        let corrections: Vec<_> =
            self.correction.iter().map(|one| one.in_words(self.cluster_z, self.cluster_statistic)).collect();
        let permutations = match self.inference().permutes() {
            true => format!(
                " Up to {} permutations rearranged the residuals of the nuisance model (Freedman and Lane 1983).",
                self.permutations
            ),
            false => String::new(),
        };
        format!(
            "Subjects' maps were modelled{terms} by {model}. Tests were {}-sided, and corrected at p ≤ {} by {}. \
             Voxels had {} neighbours.{permutations}",
            if self.tail == Tail::Both { "two" } else { "one" },
            self.alpha,
            corrections.join(", and by "),
            u32::from(self.connectivity),
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        plan::plan(self, cx).await
    }
}
