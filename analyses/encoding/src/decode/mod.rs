//! `encoding.decode`: the stimulus from the responses, by inverting a fitted model.

mod job;
mod matching;
mod noise;
mod posterior;

use cohortex_task::{Cx, Input, Jobs, Kind, Result, Step, ensure, invalid};
use cohortex_toolkit::stack_subjects;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::arrays::ArrayFile;
use crate::estimate::splits::Resampling;
use crate::fit::recipe::{self, Recipe};
use crate::{is_positive, require};
use job::DecodeSubject;

/// Identifies and reconstructs the test stimuli from the responses, by inverting a model of `encoding.fit`.
///
/// Results are `identification.tsv`, `reconstruction.npy`, `features.tsv`, `matches.tsv` with a `library`,
/// `direct.npy` with `direct`, and the group's `subjects.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decode {
    /// A reference to an `encoding.fit` step that has folds and a test set.
    fit: Input,
    /// One of its linear models. Default: its only model.
    model: Option<String>,
    /// How many voxels to use: those of highest `cv_r2`.
    #[serde(default = "crate::count::<500>")]
    voxels: usize,
    /// How far the noise covariance is shrunk towards a sphere: from 0 to 1, or `"auto"` for Ledoit-Wolf.
    #[serde(default)]
    shrinkage: Shrinkage,
    /// Seconds in each clip that is identified. Default: one sample.
    window: Option<f64>,
    /// How far the features' covariance is shrunk towards a sphere, for the Gaussian prior.
    #[serde(default = "one_percent")]
    prior_shrinkage: f64,
    /// Candidate × feature: reconstructs from the likeliest of these rows, not from the Gaussian prior. Under delays
    /// it is a film.
    library: Option<Input>,
    /// How many of the library's rows are averaged.
    #[serde(default = "crate::count::<100>")]
    top: usize,
    /// Whether to fit ridge straight from the voxels to the features too.
    #[serde(default)]
    direct: bool,
}

fn one_percent() -> f64 {
    0.01
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"auto\" or a number from 0 to 1")]
enum Shrinkage {
    Named(Automatic),
    Share(f64),
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Automatic {
    Auto,
}

impl Default for Shrinkage {
    fn default() -> Self {
        Self::Named(Automatic::Auto)
    }
}

impl Decode {
    fn share(&self) -> Option<f64> {
        if let Shrinkage::Share(share) = self.shrinkage { Some(share) } else { None }
    }

    /// In samples.
    fn window(&self, recipe: &Recipe) -> Result<usize> {
        let Some(seconds) = self.window else { return Ok(1) };
        let tr = recipe.tr.ok_or_else(|| invalid("window", "`window` is in seconds, so the fit needs a `tr`"))?;
        let samples = ((seconds / tr).round_ties_even() as usize).max(1);
        ensure!(
            recipe.tests.iter().any(|run| run.samples >= samples),
            "no test run is as long as the `window` of {seconds} s"
        );
        Ok(samples)
    }
}

impl Step for Decode {
    const NAME: &str = "encoding.decode";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<DecodeSubject>();
    }

    fn check(&self) -> Result<()> {
        require("fit", self.fit.reference().is_some(), "must refer to an `encoding.fit` step, as in \"@fit\"")?;
        require("voxels", (1..=20_000).contains(&self.voxels), "must be from 1 to 20,000")?;
        require("shrinkage", self.share().is_none_or(|share| (0.0..=1.0).contains(&share)), "must be from 0 to 1")?;
        require("prior_shrinkage", (0.0..=1.0).contains(&self.prior_shrinkage), "must be from 0 to 1")?;
        require("window", self.window.is_none_or(is_positive), "must be a positive number of seconds")?;
        require("top", self.top > 0, "must be at least 1")
    }

    fn methods(&self) -> String {
        let shrunk = self.share().map_or("the Ledoit-Wolf rule".into(), |share| share.to_string());
        let prior = match self.library {
            Some(_) => format!("the mean of the {} likeliest entries of a library (Nishimoto et al. 2011)", self.top),
            None => "the posterior mean under a Gaussian prior with the training features' covariance".into(),
        };
        let direct =
            if self.direct { " A direct decoder was fitted by ridge regression from the same voxels." } else { "" };
        format!(
            "Up to {} voxels with the best cross-validated fit were used for decoding. Their noise was taken as Gaussian, \
             with the covariance of the held-out residuals, shrunk by {shrunk}. Each test clip was identified as the one \
             whose predicted response was likeliest (Kay et al. 2008). Features were reconstructed as {prior}.{direct}",
            self.voxels
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("identification.tsv");
        let (fits, libraries) =
            (cx.find(&self.fit, Kind::Table).await?, cx.find_optional(&self.library, Kind::Array).await?);
        let subject = async |cx: &Cx| {
            let recipe = recipe::find(cx, "fit", &cx.source(&fits)?, self.model.as_deref()).await?;
            let has_folds = matches!(recipe.fitter.rounds[0].resampling, Resampling::Runs | Resampling::Folds(_));
            require("fit", has_folds, "must have folds, which `cv = \"bootstrap\"` has not")?;
            require("fit", !recipe.tests.is_empty(), "must have a test set: `test_runs` or `test_bold`")?;
            let films = libraries.as_ref().map(|libraries| cx.sources(libraries)).transpose()?.unwrap_or_default();
            let decoded = cx.task(DecodeSubject {
                window: self.window(&recipe)?,
                library: films.iter().map(|film| ArrayFile::of(film, recipe.time_last)).collect::<Result<_>>()?,
                fitter: recipe.fitter,
                tests: recipe.tests,
                columns: recipe.columns,
                voxels: self.voxels,
                shrinkage: self.share(),
                prior_shrinkage: self.prior_shrinkage,
                top: self.top,
                direct: self.direct.then_some(recipe.penalties),
            });
            cx.publish("identification.tsv", &decoded, |decoded| &decoded.identification);
            cx.publish("reconstruction.npy", &decoded, |decoded| &decoded.reconstruction);
            cx.publish("features.tsv", &decoded, |decoded| &decoded.features);
            if self.library.is_some() {
                cx.publish("matches.tsv", &decoded, |decoded| decoded.matches.as_ref().expect("there is a library"));
            }
            if self.direct {
                cx.publish("direct.npy", &decoded, |decoded| decoded.direct.as_ref().expect("it was asked for"));
            }
            Ok(decoded.map(|decoded| decoded.summary.clone()))
        };
        let cohort = cx.each_subject(std::iter::once(&fits).chain(&libraries), subject).await?;
        cx.publish("subjects.tsv", &stack_subjects(cx, &cohort.gather(Clone::clone)), |table| table);
        Ok(())
    }
}
