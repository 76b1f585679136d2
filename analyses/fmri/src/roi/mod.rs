//! `fmri.roi`: a time series for each region.

mod job;
mod region;
mod summary;

use cohortex_task::{Cx, Input, Jobs, Kind, List, Matches, Publication, Result, Step};
use cohortex_toolkit::stack_subjects;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mask::{Masks, image_of};
use crate::parameter::{check_high_pass, check_names, check_tr, require};
use crate::series::{Bold, runs_of};
use job::{Extract, Run};
use region::{Region, RegionFiles};
use summary::Summary;

/// Extracts a time series from each region: spheres, masks, a group's peaks or each subject's own localiser.
///
/// Results per run: `timeseries.tsv` (main) with `timeseries.json`. Per subject: `regions.tsv` and
/// `<region>_mask.nii.gz`. For the group: `regions.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Roi {
    /// A series for each run, in the space of the regions.
    bold: Input,
    /// Seconds between volumes. Default: the sidecar's `RepetitionTime`, else the header's.
    tr: Option<f64>,
    /// Regions are cut to it. Default: as in `fmri.glm`.
    mask: Option<Input>,
    /// A table for each run, with a row for each volume, to regress out.
    confounds: Option<Input>,
    /// Names of confounds, or patterns with `*`.
    #[serde(default = "cohortex_toolkit::motion_columns")]
    confound_columns: List<String>,
    /// Drifts slower than this many Hz are regressed out; 0 is none.
    #[serde(default)]
    high_pass: f64,
    /// How a region's voxels become one series.
    #[serde(default)]
    summary: Summary,
    /// Named regions. Each is the union of its parts, so two centres make one bilateral region.
    region: IndexMap<String, Region>,
}

impl Step for Roi {
    const NAME: &str = "fmri.roi";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Extract>();
    }

    fn check(&self) -> Result<()> {
        check_tr(self.tr)?;
        check_high_pass(self.high_pass)?;
        check_names("region", self.region.keys())?;
        require(!self.region.is_empty(), "region", "needs at least one entry")?;
        self.region.iter().try_for_each(|(name, region)| region.check(&format!("region.{name}")))
    }

    fn methods(&self) -> String {
        let mut removed = vec!["the mean".to_owned()];
        removed.extend((self.high_pass > 0.0).then(|| format!("cosine drifts below {} Hz", self.high_pass)));
        removed.extend(self.confounds.as_ref().map(|_| format!("confounds ({})", self.confound_columns.join(", "))));
        let regions: Vec<_> =
            self.region.iter().map(|(name, region)| format!("{name} ({})", region.in_words())).collect();
        format!(
            "The regions were {}. After regressing out {}, each was summarised by the {} of its voxels.",
            regions.join("; "),
            removed.join(", "),
            if self.summary == Summary::Pc1 { "first principal component" } else { "mean" }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("timeseries.tsv");
        let (bold, mask) =
            (cx.find(&self.bold, Kind::Volume).await?, cx.find_optional(&self.mask, Kind::Volume).await?);
        let confounds = cx.find_optional(&self.confounds, Kind::Table).await?;
        let mut regions: Vec<[Option<Matches>; 3]> = Vec::new();
        for Region { mask, localizer, peaks, .. } in self.region.values() {
            let (mask, localizer) =
                (cx.find_optional(mask, Kind::Volume).await?, cx.find_optional(localizer, Kind::Volume).await?);
            regions.push([mask, localizer, cx.find_optional(peaks, Kind::Table).await?]);
        }
        if self.region.values().any(|region| region.peaks.is_some()) {
            cx.warn("regions at peaks that were found in the same data bias later tests of that contrast");
        }

        let per_run = || [&bold].into_iter().chain(&confounds);
        let plan_subject = async |cx: &Cx| {
            let run = |cx: &Cx| {
                let confounds = confounds.as_ref().map(|matches| cx.source(matches)).transpose()?.map(|one| one.file());
                Ok(Run { bold: Bold::of(&cx.source(&bold)?, self.tr, None)?, confounds })
            };
            let files = |((name, region), [mask, localizer, peaks]): ((&String, &Region), &[Option<Matches>; 3])| {
                let peaks = peaks.as_ref().map(|matches| cx.source(matches)).transpose()?.map(|one| one.file());
                Ok(RegionFiles::new(name, region, [image_of(cx, mask)?, image_of(cx, localizer)?], peaks))
            };
            let runs = runs_of(cx, &bold, per_run())?;
            let results = cx.task(Extract {
                runs: runs.iter().map(run).collect::<Result<_>>()?,
                regions: self.region.iter().zip(&regions).map(files).collect::<Result<_>>()?,
                mask: Masks::of(cx, &mask)?,
                confound_columns: self.confound_columns.to_vec(),
                high_pass: self.high_pass,
                summary: self.summary,
            });
            for (index, run) in runs.iter().enumerate() {
                for (part, name) in ["timeseries.tsv", "timeseries.json"].into_iter().enumerate() {
                    run.publish_as(Publication::file(name, results.map(move |all| all.runs[index][part].clone())));
                }
            }
            for (index, name) in self.region.keys().enumerate() {
                cx.publish_as(Publication::file(
                    format!("{name}_mask.nii.gz"),
                    results.map(move |all| all.masks[index].clone()),
                ));
            }
            cx.publish("regions.tsv", &results, |results| &results.regions);
            Ok(results)
        };
        let cohort =
            cx.each_subject(per_run().chain(&mask).chain(regions.iter().flatten().flatten()), plan_subject).await?;
        if cohort.has_subjects() {
            let tables = cohort.gather(|results| results.map(|results| results.regions.clone()));
            cx.publish_as(Publication::file("regions.tsv", stack_subjects(cx, &tables)));
        }
        Ok(())
    }
}
