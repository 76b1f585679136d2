//! `fmri.preprocess`: from raw series to one space.

mod align;
mod anatomy;
mod motion;
mod register;
mod resample;
mod similarity;
mod subject;
#[cfg(test)]
mod tests;
mod timing;

use cohortex_imaging::VolumeFile;
use cohortex_task::{Cx, Input, Jobs, Kind, Later, Matches, Publication, Result, Step, Unkeyed};
use cohortex_toolkit::{Labelled, stack};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::high_pass::{HighPass, HighPassFilter};
use crate::mask::image_of;
use crate::parameter::{check_high_pass, check_smooth, check_tr, require};
use crate::series::Bold;
use motion::Motion;
use resample::Resample;
use subject::{CommonMask, Register};
use timing::{RawRun, SliceTiming};

/// Corrects BOLD runs for slice timing and motion, registers them, and smooths and filters them.
///
/// The series is resampled once. Results per run: `bold.nii.gz` (main) with `bold.json`, `mean.nii.gz` and
/// `confounds.tsv`. Per subject: `mask.nii.gz`, and with an anatomy `anatomical.nii.gz`, `bold_to_anatomical.npy` and
/// `anatomical_to_template.npy`. For the group: `motion.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Preprocess {
    /// A series for each run.
    bold: Input,
    /// Seconds between volumes. Default: the sidecar's `RepetitionTime`, else the header's.
    tr: Option<f64>,
    /// Leading volumes to drop. `StartTime` grows by their length, so events keep their clock.
    #[serde(default)]
    discard: usize,
    /// Seconds into the volume for each slice of the third stored axis, an order, or `false`. Default: the sidecar's
    /// `SliceTiming`, else none.
    slice_timing: Option<SliceTiming>,
    /// Aligns each volume to the middle one of its run, and the runs' means to each other.
    #[serde(default = "yes")]
    motion: bool,
    /// The volume to which the runs' means are aligned, and whose grid they take; of a file for each run, the first.
    /// Default: the first run's mean.
    align_to: Option<Input>,
    /// A brain-extracted T1 for each subject. A whole head is refused.
    anatomical: Option<Input>,
    /// How the functional mean is registered to the anatomy.
    #[serde(default)]
    coregistration: Coregistration,
    /// For `bbr`, a mask in the space of the anatomy. Default: the brightest of three classes of the T1.
    white_matter: Option<Input>,
    /// A brain-extracted T1 template, to which the anatomy is mapped by 12 parameters. Without it, a series keeps its
    /// own grid.
    template: Option<Input>,
    /// The size of the results' voxels, in millimetres. Default: the template's.
    resolution: Option<f64>,
    /// The full width at half maximum of Gaussian smoothing, in millimetres.
    #[serde(default)]
    smooth: f64,
    /// Drifts slower than this many Hz are removed, and the mean is kept; 0 is none. `fmri.glm` filters its design alike.
    #[serde(default)]
    high_pass: f64,
    /// How drifts are found.
    #[serde(default)]
    high_pass_filter: HighPassFilter,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Coregistration {
    /// Normalised mutual information.
    #[default]
    Nmi,
    /// That, then the contrast across the white matter's boundary.
    Bbr,
}

struct Inputs {
    bold: Matches,
    align_to: Option<Matches>,
    anatomical: Option<Matches>,
    white_matter: Option<Matches>,
    template: Option<Matches>,
}

impl Step for Preprocess {
    const NAME: &str = "fmri.preprocess";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Motion>().job::<Register>().job::<Resample>().job::<CommonMask>();
    }

    fn check(&self) -> Result<()> {
        check_tr(self.tr)?;
        check_smooth(self.smooth)?;
        check_high_pass(self.high_pass)?;
        let is_bbr = self.coregistration == Coregistration::Bbr;
        require(self.template.is_none() || self.anatomical.is_some(), "template", "needs an `anatomical` image")?;
        require(!is_bbr || self.anatomical.is_some(), "coregistration", "needs an `anatomical` image")?;
        require(self.white_matter.is_none() || is_bbr, "white_matter", "needs `coregistration = \"bbr\"`")?;
        require(self.resolution.is_none() || self.template.is_some(), "resolution", "needs a `template`")?;
        require(
            self.resolution.is_none_or(|size| (0.1..=20.0).contains(&size)),
            "resolution",
            "is in millimetres, from 0.1 to 20",
        )
    }

    fn methods(&self) -> String {
        let filter = match self.high_pass_filter {
            HighPassFilter::Cosine => "regression on cosines",
            HighPassFilter::RunningLine => "a Gaussian-weighted running line",
        };
        let coregistration = match self.coregistration {
            Coregistration::Nmi => "normalised mutual information (Studholme et al. 1999)",
            Coregistration::Bbr => "boundary-based registration (Greve and Fischl 2009)",
        };
        let sentences = [
            (self.discard > 0, format!("The first {} volumes of each run were discarded.", self.discard)),
            (
                self.slice_timing != Some(SliceTiming::FromSidecar(false)),
                "Where slice times were known, slices were interpolated by cubic splines to the middle of the volume.".into(),
            ),
            (self.motion, "Volumes were aligned rigidly to the middle one of their run by least squares, and runs by their means.".into()),
            (self.anatomical.is_some(), format!("The mean was registered rigidly to the subject's T1 by {coregistration}.")),
            (self.template.is_some(), "The T1 was mapped to the template by a 12-parameter affine map that maximised correlation.".into()),
            (self.motion || self.template.is_some(), "All maps were applied in one cubic B-spline resampling.".into()),
            (self.smooth > 0.0, format!("Volumes were smoothed with a Gaussian of {} mm FWHM.", self.smooth)),
            (self.high_pass > 0.0, format!("Drifts below {} Hz were removed by {filter}.", self.high_pass)),
        ];
        sentences
            .into_iter()
            .filter_map(|(applies, sentence)| applies.then_some(sentence))
            .collect::<Vec<_>>()
            .join(" ")
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("bold.nii.gz");
        let inputs = Inputs {
            bold: cx.find(&self.bold, Kind::Volume).await?,
            align_to: cx.find_optional(&self.align_to, Kind::Volume).await?,
            anatomical: cx.find_optional(&self.anatomical, Kind::Volume).await?,
            white_matter: cx.find_optional(&self.white_matter, Kind::Volume).await?,
            template: cx.find_optional(&self.template, Kind::Volume).await?,
        };
        let others = [&inputs.align_to, &inputs.anatomical, &inputs.white_matter, &inputs.template];
        let all = [&inputs.bold].into_iter().chain(others.into_iter().flatten());
        let cohort = cx.each_subject(all, async |cx| self.plan_subject(cx, &inputs)).await?;
        let rows =
            cohort.gather(Later::clone).map(|subjects| subjects.iter().flat_map(|(_, runs)| runs.clone()).collect());
        cx.publish_as(Publication::file("motion.tsv", stack(cx, &rows)));
        Ok(())
    }
}

impl Preprocess {
    /// Gives the subject's rows of `motion.tsv`.
    fn plan_subject(&self, cx: &Cx, inputs: &Inputs) -> Result<Later<Vec<Labelled>>> {
        let labelled = cx.runs([&inputs.bold])?;
        let aligns = self.align_to.is_some() || (self.motion && labelled.len() > 1);
        let mut runs = Vec::new();
        for (index, cx) in labelled.iter().enumerate() {
            let bold = Bold::of(&cx.source(&inputs.bold)?, self.tr, None)?;
            let run = RawRun { bold, discard: self.discard, slice_timing: self.slice_timing.clone() };
            let with_mean = aligns || (index == 0 && self.anatomical.is_some());
            let moved =
                cx.task(Motion { run: run.clone(), run_id: cx.labels().run_id(), estimate: self.motion, with_mean });
            runs.push((cx, run, moved));
        }
        // Of files for each session or run, the first serves all.
        let first = |matches: &Option<Matches>| {
            matches.as_ref().map(|all| cx.sources(all).map(|mut all| all.remove(0))).transpose()
        };
        let (first_run, align_to) = (labelled[0].source(&inputs.bold)?, first(&inputs.align_to)?);
        let reference_name = Unkeyed(align_to.as_ref().unwrap_or(&first_run).path.to_string());
        let space = cx.task(Register {
            first_run: runs[0].2.clone(),
            reference_name: reference_name.clone(),
            align_to: align_to.as_ref().map(VolumeFile::of).transpose()?,
            anatomical: first(&inputs.anatomical)?.as_ref().map(VolumeFile::of).transpose()?,
            coregistration: self.coregistration,
            white_matter: first(&inputs.white_matter)?.as_ref().map(VolumeFile::of).transpose()?,
            template: image_of(cx, &inputs.template)?,
            resolution: self.resolution,
        });
        let count = 2 * usize::from(self.anatomical.is_some()) + usize::from(self.template.is_some());
        let names = ["anatomical.nii.gz", "bold_to_anatomical.npy", "anatomical_to_template.npy"];
        for (index, name) in names.into_iter().enumerate().take(count) {
            cx.publish_as(Publication::file(name, space.map(move |space| space.files[index].clone())));
        }

        let (mut masks, mut rows) = (Vec::new(), Vec::new());
        for (index, (cx, run, moved)) in runs.into_iter().enumerate() {
            let resampled = cx.task(Resample {
                run,
                moved: moved.clone(),
                space: space.clone(),
                align: aligns && (index > 0 || self.align_to.is_some()),
                reference_name: reference_name.clone(),
                smooth: self.smooth,
                high_pass: (self.high_pass > 0.0)
                    .then_some(HighPass { filter: self.high_pass_filter, cutoff: self.high_pass }),
            });
            cx.publish("bold.nii.gz", &resampled, |run| &run.bold);
            cx.publish("bold.json", &resampled, |run| &run.sidecar);
            cx.publish("mean.nii.gz", &resampled, |run| &run.mean);
            cx.publish("confounds.tsv", &moved, |run| &run.confounds);
            masks.push(resampled.map(|run| run.mask.clone()));
            let labels = [("subject", cx.labels().subject.clone()), ("run", cx.labels().run_id().or(Some("1".into())))];
            let labels =
                labels.into_iter().filter_map(|(name, label)| Some((name.to_owned(), label?.to_string()))).collect();
            rows.push(moved.map(|run| (labels, run.summary.clone())));
        }
        let mask = cx.task(CommonMask { header: space.map(|space| space.header), masks: Later::all(masks) });
        cx.publish_as(Publication::file("mask.nii.gz", mask));
        Ok(Later::all(rows))
    }
}
