//! `encoding.tuning`: what the fitted weights say.

mod clusters;
mod components;
mod gather;
mod space;

use cohortex_formats::expr::Expr;
use cohortex_task::{Cx, Input, Jobs, Kind, Labels, Later, List, Matches, Result, Step};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arrays::ArrayFile;
use crate::fit::{order_blocks, recipe};
use crate::{require, voxels};
use gather::{Gather, Weights};
use space::{Describe, Pool};

/// Describes voxels' tunings: the space that subjects share, clusters within a region, and shifts with attention.
///
/// A voxel's tuning is its weights, averaged over delays and scaled to length 1. Each subject gets `voxels.tsv`, its
/// columns as maps for a NIfTI fit, and `variance.tsv`. The group gets `components.npy`, `variance.tsv`,
/// `subjects.tsv` and, with `clusters`, `silhouette.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tuning {
    /// A reference to an `encoding.fit` step, or an array of weights: delay × feature × voxel.
    fit: Input,
    /// One of the fit's linear models. Default: its only model.
    model: Option<String>,
    /// The voxels to keep, by the fit's columns. Default: `"cv_r2 > 0"`; of an array, all.
    #[serde(rename = "where")]
    condition: Option<Expr>,
    /// The region: an image, or a value per column.
    mask: Option<Input>,
    /// How many principal components to give.
    #[serde(default = "crate::count::<4>")]
    components: usize,
    /// The number of clusters, or a list from which the best mean silhouette wins.
    #[serde(default)]
    clusters: List<usize>,
    /// The same model under attention to the second target; `fit` is then under attention to the first.
    other: Option<Input>,
    /// Two lists of feature names: what was attended in `fit`, and in `other`.
    targets: Option<[List<String>; 2]>,
}

impl Tuning {
    /// A fit's blocks are ordered again with their weights, which costs nothing if it wrote them.
    async fn weights(&self, cx: &Cx, key: &str, matches: &Matches) -> Result<Weights> {
        let source = cx.source(matches)?;
        if !recipe::is_fit(&source) {
            require(
                "where",
                key != "fit" || self.condition.is_none(),
                "needs a reference to a fit; an array has no columns",
            )?;
            require(
                "model",
                key != "fit" || self.model.is_none(),
                "needs a reference to a fit; an array is one model",
            )?;
            return Ok(Weights::Array(ArrayFile::of(&source, false)?));
        }
        let recipe = recipe::find(cx, key, &source, self.model.as_deref()).await?;
        let problem = recipe.fitter.problem.clone();
        let blocks =
            Later::all(order_blocks(cx, &Later::ready(recipe.fitter), recipe.voxels.count, recipe.block, true));
        Ok(Weights::Fit { problem, voxels: recipe.voxels.voxels, blocks, tables: recipe.tables, cortex: recipe.cortex })
    }
}

impl Step for Tuning {
    const NAME: &str = "encoding.tuning";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<crate::fit::FitBlock>().job::<Gather>().job::<Pool>().job::<Describe>();
    }

    fn check(&self) -> Result<()> {
        require("components", (1..=1000).contains(&self.components), "must be from 1 to 1,000")?;
        let are_counts = self.clusters.len() <= 100 && self.clusters.iter().all(|count| (1..=1000).contains(count));
        require("clusters", are_counts, "takes up to 100 counts from 1 to 1,000")?;
        require("other", self.other.is_none() || self.targets.is_some(), "needs `targets`")?;
        require("targets", self.targets.is_none() || self.other.is_some(), "needs `other`")?;
        require(
            "targets",
            self.targets.as_ref().is_none_or(|[a, b]| !a.is_empty() && !b.is_empty() && a != b),
            "needs two different lists of features",
        )
    }

    fn methods(&self) -> String {
        let clusters = match self.clusters.len() {
            0 => "",
            1 => " The tunings were clustered by Ward's method.",
            _ => {
                " The tunings were clustered by Ward's method, with the number of clusters chosen by the mean silhouette."
            }
        };
        let shift = match self.other {
            Some(_) => {
                " Tuning shifts were measured by correlation with a template of each target (Çukur et al. 2013)."
            }
            None => "",
        };
        format!(
            "Each voxel's tuning was its weights, averaged over delays and scaled to unit length. The first {} principal \
             components of all subjects' tunings gave a shared space (Huth et al. 2012).{clusters}{shift}",
            self.components
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("voxels.tsv");
        let (fits, others) =
            (cx.find(&self.fit, Kind::Array).await?, cx.find_optional(&self.other, Kind::Array).await?);
        let masks = cx.find_optional(&self.mask, Kind::Volume).await?;
        let subject = async |cx: &Cx| {
            let other = match others.as_ref().zip(self.targets.clone()) {
                Some((others, targets)) => {
                    Some((self.weights(cx, "other", others).await?, targets.map(|names| names.0)))
                }
                None => None,
            };
            let mask = masks.as_ref().map(|masks| ArrayFile::of(&cx.source(masks)?, false)).transpose()?;
            let condition = self.condition.clone().map_or_else(|| Expr::parse("cv_r2 > 0"), Ok)?;
            Ok(cx.task(Gather { fit: self.weights(cx, "fit", &fits).await?, condition, mask, other }))
        };
        let cohort = cx.each_subject(std::iter::once(&fits).chain(&others).chain(&masks), subject).await?;
        let subjects = cx.peek("the tunings", &cohort.gather(Clone::clone)).await?;
        cohortex_task::ensure!(!subjects.is_empty(), "no subject is left");

        let components = self.components.min(subjects[0].1.features);
        if components < self.components {
            cx.warn(format!("there are only {components} features, and so only as many `components`"));
        }
        let pooled = cx.task(Pool { subjects: subjects.clone(), components, clusters: self.clusters.to_vec() });
        cx.publish("components.npy", &pooled, |pooled| &pooled.components);
        cx.publish("variance.tsv", &pooled, |pooled| &pooled.variance);
        cx.publish("subjects.tsv", &pooled, |pooled| &pooled.subjects);
        let mut names: Vec<_> = (1..=components).map(|number| format!("pc{number}")).collect();
        if !self.clusters.is_empty() {
            cx.publish("silhouette.tsv", &pooled, |pooled| &pooled.silhouette);
            names.push("cluster".into());
        }
        names.extend(self.other.as_ref().map(|_| "shift".into()));
        for (at, (subject, gathered)) in subjects.into_iter().enumerate() {
            let (cx, own) = (
                if cohort.has_subjects() { cx.of(Labels::of_subject(subject)) } else { cx.clone() },
                pooled.map(move |pooled| pooled.each[at].clone()),
            );
            // Without subjects, the group's table has these columns too.
            if cohort.has_subjects() {
                cx.publish("variance.tsv", &own, |own| &own.0);
            }
            let written = cx.task(Describe {
                tunings: gathered.tunings,
                cortex: gathered.cortex.map(Later::ready),
                columns: own.map(|own| own.1.clone()),
            });
            voxels::publish(&cx, "", &written, if gathered.is_image { &names } else { &[] });
        }
        Ok(())
    }
}
