//! `fmri.glm`: each subject's first level.

mod combine;
mod contrast;
mod design;
mod figures;
mod fit;
mod hrf;
mod job;
mod model;
mod sums;
#[cfg(test)]
mod tests;

use cohortex_task::{Cx, Input, Jobs, Kind, Labels, Later, List, Publication, Result, Step, invalid, suggestion};
use cohortex_toolkit::{RunTable, TrialInputs, Trials};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::mask::Masks;
use crate::parameter::{check_high_pass, check_names, check_smooth, check_tr, require};
use crate::series::{Bold, runs_of};
use contrast::Contrast;
use design::{Conditions, Regressor};
pub use hrf::{Event, Hrf};
use job::{FirstLevel, Run};

/// Fits each subject's BOLD runs with a general linear model, and maps contrasts.
///
/// Results per subject: `contrasts.tsv` (main), `mask.nii.gz`, each run's `design.tsv`, and for each contrast
/// `_effect`, `_variance`, `_t` and `_z`, or `_f` and `_z`. Runs are combined by their precision.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Glm {
    /// A series for each run.
    bold: Input,
    /// A table for each run, with `onset` and `duration` in seconds on the scanner's clock.
    events: Input,
    /// Tables whose further columns join the events by position, such as single-trial EEG scores.
    #[serde(default)]
    trials: TrialInputs,
    /// Seconds between volumes. Default: the sidecar's `RepetitionTime`, else the header's.
    tr: Option<f64>,
    /// The time of the first volume. Default: the sidecar's `StartTime`, else 0.
    start_time: Option<f64>,
    /// A volume; of one for each run, what they share. Default: the voxels that in every run vary and exceed a tenth
    /// of the mean image's 98th percentile.
    mask: Option<Input>,
    /// The full width at half maximum of Gaussian smoothing, in millimetres.
    #[serde(default)]
    smooth: f64,
    /// A table for each run, with a row for each volume.
    confounds: Option<Input>,
    /// Names of confounds, or patterns with `*`.
    #[serde(default = "cohortex_toolkit::motion_columns")]
    confound_columns: List<String>,
    /// Columns whose combinations of values each get a regressor, named with `_` between the values; or a table of
    /// name = row expression. Default: `trial_type`, unless there is a `regressor`.
    conditions: Option<Conditions>,
    /// Named regressors, which follow those of `conditions`.
    #[serde(default)]
    regressor: IndexMap<String, Regressor>,
    /// Named contrasts: arithmetic on regressors for a t test, or a list of such for an F test.
    #[serde(default)]
    contrasts: IndexMap<String, Contrast>,
    /// The haemodynamic response.
    #[serde(default)]
    hrf: Hrf,
    /// Adds each regressor's derivative in time, as `<name>_derivative`.
    #[serde(default)]
    derivative: bool,
    /// Drifts slower than this many Hz are modelled by cosines; 0 is none.
    #[serde(default = "default_high_pass")]
    high_pass: f64,
    /// The order of the autoregressive noise. Use a higher one when `tr` is under about a second.
    #[serde(default)]
    noise: Noise,
    /// The unit of effects.
    #[serde(default)]
    scale: Scale,
}

fn default_high_pass() -> f64 {
    0.01
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Noise {
    Ols = 0,
    #[default]
    Ar1,
    Ar2,
    Ar3,
    Ar4,
    Ar5,
    Ar6,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    /// Percent of each voxel's mean in the run.
    #[default]
    Percent,
    /// That of the series.
    None,
}

impl Step for Glm {
    const NAME: &str = "fmri.glm";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<FirstLevel>();
    }

    fn check(&self) -> Result<()> {
        check_tr(self.tr)?;
        check_smooth(self.smooth)?;
        check_high_pass(self.high_pass)?;
        check_names("contrasts", self.contrasts.keys())?;
        require(self.start_time.is_none_or(f64::is_finite), "start_time", "must be a number of seconds")?;
        let no_columns = matches!(&self.conditions, Some(Conditions::Columns(columns)) if columns.is_empty());
        require(!no_columns, "conditions", "needs at least one column")?;
        for (name, contrast) in &self.contrasts {
            require(!contrast.rows().is_empty(), &format!("contrasts.{name}"), "needs at least one expression")?;
        }
        if self.conditions.is_some() || self.regressor.is_empty() {
            return Ok(());
        }

        // Without conditions, the events cannot add names.
        let mut known: Vec<String> = Vec::new();
        for (name, regressor) in &self.regressor {
            if let Some(other) = regressor.orthogonalize.iter().find(|other| !known.contains(other)) {
                let hint = suggestion(other, known.iter().map(String::as_str));
                let message = format!("`{other}` is not a regressor that comes before `{name}`{hint}");
                return Err(invalid(format!("regressor.{name}.orthogonalize"), message));
            }
            known.push(name.clone());
        }
        known.extend(self.regressor.keys().filter(|_| self.derivative).map(|name| design::derivative_name(name)));
        for (name, contrast) in self.contrasts.iter().filter(|_| self.confounds.is_none()) {
            for row in contrast.rows() {
                row.weights(&known).map_err(|error| invalid(format!("contrasts.{name}"), error.to_string()))?;
            }
        }
        Ok(())
    }

    fn methods(&self) -> String {
        let smoothed = match self.smooth {
            0.0 => String::new(),
            fwhm => format!("smoothed with a Gaussian of {fwhm} mm FWHM and "),
        };
        let hrf = match self.hrf {
            Hrf::Spm => "SPM's canonical haemodynamic response (Friston et al. 1998)",
            Hrf::Glover => "the haemodynamic response of Glover (1999)",
            Hrf::Gamma => "a gamma response with a mean lag of 6 s",
        };
        let mut further = vec!["a constant".to_owned()];
        further.extend(self.derivative.then(|| "temporal derivatives".into()));
        further.extend(self.confounds.as_ref().map(|_| format!("confounds ({})", self.confound_columns.join(", "))));
        further.extend((self.high_pass > 0.0).then(|| format!("cosine drifts below {} Hz", self.high_pass)));
        let noise = match self.noise as usize {
            0 => "ordinary least squares".to_owned(),
            order => format!(
                "generalised least squares under AR({order}) noise, estimated in each voxel with the bias correction of \
                 Worsley et al. (2002)"
            ),
        };
        format!(
            "Each run was {smoothed}fitted with a general linear model{}. Events were convolved with {hrf}; the design \
             also held {}. Estimation was by {noise}, and runs were combined with inverse-variance weights.",
            if self.scale == Scale::Percent { ", in percent of each voxel's mean" } else { "" },
            further.join(", "),
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("contrasts.tsv");
        let (bold, events) = (cx.find(&self.bold, Kind::Volume).await?, cx.find(&self.events, Kind::Table).await?);
        let confounds = cx.find_optional(&self.confounds, Kind::Table).await?;
        let (mask, trials) = (cx.find_optional(&self.mask, Kind::Volume).await?, self.trials.find(cx).await?);
        if self.contrasts.is_empty() {
            cx.warn("there are no `contrasts`, so the results are only the designs and the mask");
        }
        let per_run = || [&bold, &events].into_iter().chain(&confounds);
        let plan_subject = async |cx: &Cx| {
            let runs = runs_of(cx, &bold, per_run())?;
            let run = |cx: &Cx| {
                Ok(Run {
                    labels: Labels { subject: None, ..cx.labels().clone() },
                    bold: Bold::of(&cx.source(&bold)?, self.tr, self.start_time)?,
                    events: RunTable::of(cx, &events)?,
                    confounds: confounds.as_ref().map(|matches| cx.source(matches)).transpose()?.map(|one| one.file()),
                })
            };
            let runs_in_job = runs.iter().map(run).collect::<Result<_>>()?;
            let results = cx.task(self.job(runs_in_job, trials.of_subject(cx)?, Masks::of(cx, &mask)?));
            cx.publish("contrasts.tsv", &results, |results| &results.contrasts);
            cx.publish("mask.nii.gz", &results, |results| &results.mask);
            for (index, run) in runs.iter().enumerate() {
                run.publish_as(Publication::file("design.tsv", results.map(move |all| all.designs[index].clone())));
            }
            for (index, (name, contrast)) in self.contrasts.iter().enumerate() {
                for (kind, map) in contrast.maps().iter().enumerate() {
                    let blob = results.map(move |all| all.maps[index][kind].clone());
                    cx.publish_as(Publication::file(format!("{name}_{map}.nii.gz"), blob));
                }
            }
            Ok(())
        };
        cx.each_subject(per_run().chain(&mask).chain(trials.matches()), plan_subject).await.map(drop)
    }
}

impl Glm {
    fn job(&self, runs: Vec<Run>, trials: Later<Trials>, mask: Masks) -> FirstLevel {
        FirstLevel {
            runs,
            trials,
            mask,
            smooth: self.smooth,
            confound_columns: self.confound_columns.to_vec(),
            conditions: self.conditions.clone(),
            regressors: self.regressor.clone(),
            contrasts: self.contrasts.clone(),
            hrf: self.hrf,
            derivative: self.derivative,
            high_pass: self.high_pass,
            order: self.noise as usize,
            scale: self.scale,
        }
    }
}
