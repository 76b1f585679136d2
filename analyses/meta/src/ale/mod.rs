//! `meta.ale`: activation likelihood estimation.

mod analytic;
mod bound;
mod contrast;
mod draws;
mod figures;
mod inference;
mod observed;
mod overlap;

use cohortex_formats::expr::Expr;
use cohortex_imaging::{AtlasFiles, AtlasInput};
use cohortex_numerics::cluster::Connectivity;
use cohortex_task::{Cx, Input, Jobs, Kind, Later, Result, Step, ensure, invalid};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::foci::{OrNamed, ReadFoci, Sample, step_with_foci};
use crate::groups::{Grouping, Split, unfit_for_files};
use crate::{check_permutations, check_probability};
use contrast::{Contrast, ContrastCorrection};
use draws::Draws;
use inference::{Infer, Inferred};
use observed::{Observe, Observed, Threshold};
use overlap::Overlap;

step_with_foci! {
    /// Activation likelihood estimation: where experiments report foci more often than chance.
    ///
    /// Each focus becomes a Gaussian kernel, and the experiments' maps are joined into one. Clusters form at an
    /// analytic threshold, and are corrected for family-wise error by moving the foci at random. With groups, each
    /// gets an analysis of its own, and pairs of them can be contrasted.
    pub struct Ale {
        /// Monte Carlo draws, and shuffles for each contrast. With 0, clusters are uncorrected.
        #[serde(default = "default_permutations")]
        permutations: u64,
        /// The voxel-wise p at which clusters form.
        #[serde(default = "default_cluster_p")]
        cluster_p: f64,
        /// Which family-wise p must meet `alpha`: that of a cluster's size or of a voxel's ALE.
        #[serde(default)]
        correction: Correction,
        /// The family-wise error rate.
        #[serde(default = "crate::default_alpha")]
        alpha: f64,
        /// A voxel's neighbours: 6, 18 or 26.
        #[serde(default = "default_connectivity")]
        #[schemars(with = "u32")]
        connectivity: Connectivity,
        /// One analysis per group: a `meta.cluster` step, a table with `experiment` and `group`, or
        /// `{ name = "row expression" }`.
        groups: Option<OrNamed<Input, Expr>>,
        /// Differences between groups that share no experiment, as `{ name = "groupA - groupB" }`.
        #[serde(default)]
        contrasts: IndexMap<String, Expr>,
        /// The two-sided voxel-wise p at which a contrast's clusters form.
        #[serde(default = "default_contrast_p")]
        contrast_p: f64,
        /// Whether a contrast's clusters must meet `alpha`, or it is left uncorrected, as is usual in the field.
        #[serde(default)]
        contrast_correction: ContrastCorrection,
        /// Names the region of each peak.
        atlas: Option<AtlasInput>,
    }
}

fn default_permutations() -> u64 {
    10_000
}

fn default_cluster_p() -> f64 {
    0.001
}

fn default_connectivity() -> Connectivity {
    Connectivity::Faces
}

fn default_contrast_p() -> f64 {
    0.01
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Correction {
    #[default]
    Cluster,
    Voxel,
}

impl Correction {
    fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Voxel => "voxel",
        }
    }
}

/// One group's analysis, as contrasts use it.
#[derive(Clone, Serialize, Deserialize)]
struct Analysis {
    name: String,
    sample: Later<Sample>,
    observed: Later<Observed>,
    inferred: Later<Inferred>,
}

fn file_name(prefix: &str, file: &str) -> String {
    if prefix.is_empty() { file.to_owned() } else { format!("{prefix}_{file}") }
}

impl Step for Ale {
    const NAME: &str = "meta.ale";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<ReadFoci>().job::<Split>().job::<Threshold>().job::<Observe>().series::<Draws>();
        contrast::jobs(jobs.job::<Infer>().job::<Overlap>());
    }

    fn check(&self) -> Result<()> {
        self.reading().check()?;
        check_permutations(self.permutations)?;
        for (key, p) in [("cluster_p", self.cluster_p), ("contrast_p", self.contrast_p), ("alpha", self.alpha)] {
            check_probability(key, p)?;
        }
        match (&self.foci, &self.groups) {
            (OrNamed::Named(_), Some(_)) => {
                Err(invalid("groups", "`foci` already makes groups; give only one of the two"))
            }
            (OrNamed::Named(files), None) => self.check_groups("foci", &files.keys().cloned().collect::<Vec<_>>()),
            (_, Some(OrNamed::Named(rules))) => self.check_groups("groups", &rules.keys().cloned().collect::<Vec<_>>()),
            (_, None) if !self.contrasts.is_empty() => {
                Err(invalid("contrasts", "contrasts compare groups; set `groups`, or write `foci = { name = files }`"))
            }
            _ => Ok(()),
        }
    }

    fn methods(&self) -> String {
        let mut text = self.reading().methods(self.mask.is_some());
        text += &format!(
            " Activation likelihood estimates were tested against the analytic null distribution (Eickhoff et al. 2012), \
             and voxels with p ≤ {} formed clusters ({} neighbours). ",
            self.cluster_p, self.connectivity as u32
        );
        text += &match self.permutations {
            0 => "No correction for multiple comparisons was applied.".to_owned(),
            draws => format!(
                "Family-wise error was held at {} at the {} level, from {draws} random relocations of the foci.",
                self.alpha,
                self.correction.name()
            ),
        };
        if !self.contrasts.is_empty() {
            text += &format!(
                " Groups were contrasted by {} random exchanges of their experiments (Eickhoff et al. 2011) at a two-sided \
                 p ≤ {}, {}.",
                self.permutations,
                self.contrast_p,
                match self.contrast_correction {
                    ContrastCorrection::Cluster =>
                        "with family-wise correction by the largest cluster of each exchange",
                    ContrastCorrection::None => "uncorrected, within the significant map of the favoured group",
                }
            );
        }
        text
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        if matches!((&self.foci, &self.groups), (OrNamed::Plain(_), None)) {
            cx.set_main("ale.nii.gz");
        }
        let foci = self.reading().plan(cx, &self.foci, &self.mask).await?;
        let sample = foci.map(|foci| foci.sample.clone());
        let atlas = match &self.atlas {
            Some(atlas) => Some(atlas.find(cx).await?),
            None => None,
        };
        let grouping = match (&self.foci, &self.groups) {
            (OrNamed::Named(files), _) => Grouping::Entries(files.keys().cloned().collect()),
            (_, Some(OrNamed::Named(rules))) => Grouping::Conditions(rules.clone().into_iter().collect()),
            (_, Some(OrNamed::Plain(table))) => Grouping::Table(cx.file(table, Kind::Table).await?),
            (_, None) => {
                self.analyse(cx, "", sample, &atlas);
                return Ok(());
            }
        };
        let known = grouping.names();
        let description = foci.map(|foci| foci.description.clone());
        let groups = cx.task(Split { sample: sample.clone(), description, grouping });
        let names = match known {
            Some(names) => names,
            None => {
                cx.peek("the groups", &groups.map(|groups| groups.iter().map(|group| group.0.clone()).collect()))
                    .await?
            }
        };
        let analyse = |(index, name): (usize, &String)| {
            let sample = groups.map(move |groups| groups[index].1.clone());
            self.analyse(&cx.part(format!("group {name}")), name, sample, &atlas)
        };
        let analyses: Vec<_> = names.iter().enumerate().map(analyse).collect();
        let maps = analyses.iter().map(|own| (own.name.clone(), own.inferred.map(|found| found.thresholded.clone())));
        let overlap = cx.task(Overlap { sample, groups: maps.collect() });
        cx.publish("overlap.nii.gz", &overlap, |files| &files[0]);
        cx.publish("overlap.tsv", &overlap, |files| &files[1]);

        self.check_groups("contrasts", &names)?;
        for (name, expression) in &self.contrasts {
            let contrast = Contrast {
                name: name.clone(),
                sides: sides(name, expression, &names)?.map(|group| analyses[group].clone()),
                permutations: self.permutations,
                p: self.contrast_p,
                correction: self.contrast_correction,
                connectivity: self.connectivity,
                alpha: self.alpha,
                atlas: atlas.clone(),
            };
            contrast.plan(&cx.part(format!("subtraction {name}")));
        }
        Ok(())
    }
}

impl Ale {
    fn check_groups(&self, key: &str, names: &[String]) -> Result<()> {
        ensure!(!names.is_empty(), invalid(key, format!("`{key}` is empty")));
        for (key, contrasts) in [(key, 0), ("contrasts", self.contrasts.len())] {
            if let Some(why) = unfit_for_files(names.iter().chain(self.contrasts.keys().take(contrasts))) {
                return Err(invalid(key, why));
            }
        }
        for (name, expression) in &self.contrasts {
            let [a, b] = sides(name, expression, names)?;
            if let OrNamed::Named(files) = &self.foci
                && let Some(shared) = files[a].iter().find(|file| files[b].contains(file))
            {
                let message = format!("both groups have `{shared}`, but contrasted groups must share no experiment");
                return Err(invalid(format!("contrasts.{name}"), message));
            }
        }
        Ok(())
    }

    fn analyse(&self, cx: &Cx, name: &str, sample: Later<Sample>, atlas: &Option<AtlasFiles>) -> Analysis {
        let connectivity = self.connectivity;
        let threshold = cx.task(Threshold { sample: sample.clone(), cluster_p: self.cluster_p });
        let forming = threshold.map(|(forming, _)| *forming);
        let observed = cx.task(Observe { sample: sample.clone(), threshold, connectivity });
        let draws = Draws { sample: sample.clone(), forming, connectivity, random: cx.random("foci").named(name) };
        let inferred = cx.task(Infer {
            group: name.to_owned(),
            sample: sample.clone(),
            observed: observed.clone(),
            draws: (self.permutations > 0).then(|| cx.series(self.permutations, draws)),
            connectivity,
            correction: self.correction,
            alpha: self.alpha,
            atlas: atlas.clone(),
        });
        let file = |file| file_name(name, file);
        cx.publish(file("ale.nii.gz"), &observed, |found| &found.ale_file);
        cx.publish(file("z.nii.gz"), &observed, |found| &found.z_file);
        cx.publish(file("labels.nii.gz"), &observed, |found| &found.labels_file);
        cx.publish(file("thresholded.nii.gz"), &inferred, |found| &found.thresholded_file);
        cx.publish(file("clusters.tsv"), &inferred, |found| &found.clusters);
        cx.publish(file("peaks.tsv"), &inferred, |found| &found.peaks);
        cx.publish(file("contributions.tsv"), &inferred, |found| &found.contributions);
        cx.publish(file("summary.tsv"), &inferred, |found| &found.summary);
        if self.permutations > 0 {
            let corrected = inferred.map(|found| found.corrected.clone().expect("there were draws"));
            cx.publish(file("p_voxel.nii.gz"), &corrected, |files| &files[0]);
            cx.publish(file("null.tsv"), &corrected, |files| &files[1]);
        }
        Analysis { name: name.to_owned(), sample, observed, inferred }
    }
}

/// The group that a contrast adds and the one that it subtracts.
fn sides(name: &str, contrast: &Expr, groups: &[String]) -> Result<[usize; 2]> {
    let key = format!("contrasts.{name}");
    let weights = contrast.weights(groups).map_err(|error| invalid(&key, error.to_string()))?;
    match [1.0, -1.0].map(|side| weights.iter().position(|&weight| weight == side)) {
        [Some(a), Some(b)] if weights.iter().filter(|&&weight| weight != 0.0).count() == 2 => Ok([a, b]),
        _ => Err(invalid(key, format!("`{contrast}` must be one group less another, such as `a - b`"))),
    }
}
