//! The step `network.dcm`.

mod average;
mod data;
mod figures;
pub mod fit;
mod integrate;
mod jobs;
mod laplace;
pub mod links;
pub mod model;
mod prepare;
mod spm;
#[cfg(test)]
mod tests;

use cohortex_formats::expr::Expr;
use cohortex_task::{Blob, Cx, Input, Jobs, Kind, Later, List, Matches, Publication, Result, Step};
use cohortex_task::{encoding, ensure, invalid};
use cohortex_toolkit::{TrialInputs, TrialMatches, motion_columns, stack_subjects};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::fit::SPM_ECHO_TIME;
use self::jobs::{Estimate, Group, Specification, Summarise};
use self::links::{Arrow, Links};
use self::prepare::{Delays, Prepare, Prepared, Recording};
use crate::events::Events;
use crate::series::{SeriesFile, check_parameters};

/// The hidden result that lists the models, and the ending of each model's hidden posterior.
pub const MODEL_NAMES: &str = "model_names";
pub const POSTERIOR: &str = "_posterior";

/// Dynamic causal models of regional fMRI time series, bilinear or gated, fitted by variational Laplace.
///
/// Each subject and model is one task. `evidence.tsv` goes into `models.compare`, and the step as a whole into
/// `network.peb`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Dcm {
    /// A table for each subject and run, with a column for each region and a row for each volume; or an `fmri.roi`
    /// step.
    timeseries: Option<Input>,
    /// In place of `timeseries`: SPM's VOI files, a pattern for each region. The first one's confounds replace the
    /// constant and the cosines.
    #[serde(default)]
    voi: List<Input>,
    /// Which regions to use, in which order. Default: all.
    #[serde(default)]
    regions: List<String>,
    /// Events with `onset` and `duration`.
    events: Option<Input>,
    /// Further columns, joined to the events by position.
    #[serde(default)]
    trials: TrialInputs,
    /// The repetition time in seconds. Default: the JSON sidecar's.
    tr: Option<f64>,
    /// Each input's name and the events that it selects: `{ motion = "trial_type != 'stationary'" }`.
    #[serde(default)]
    inputs: IndexMap<String, Expr>,
    /// Connections of every model (A): `"V1 -> V5"` or `"V5 <-> SPC"`. Self-connections always exist.
    #[serde(default)]
    connections: List<Arrow>,
    /// Inputs that change a connection, in every model (B): `"attention: V1 -> V5"`.
    #[serde(default)]
    modulation: List<Arrow>,
    /// Inputs that drive a region, in every model (C): `"photic -> V1"`. A model needs at least one.
    #[serde(default)]
    driving: List<Arrow>,
    /// Regions that change a connection, in every model (D): `"SPC: V1 -> V5"`.
    #[serde(default)]
    gating: List<Arrow>,
    /// The models by name. Without any, the step's own lists are one model, named `dcm`.
    #[serde(default)]
    model: IndexMap<String, Variant>,
    /// When in the volume a region is sampled: seconds, or a table by region. Default: what the sidecar's
    /// `StartTime` leaves after whole volumes, else half of `tr`.
    delays: Option<Delays>,
    /// Whether to subtract each input's mean, which makes A the average coupling and not the baseline.
    #[serde(default)]
    centre: bool,
    /// Drifts below this frequency, in Hz, are confounds.
    #[serde(default = "high_pass")]
    high_pass: f64,
    /// A table of further confounds for each run.
    confounds: Option<Input>,
    /// The columns of `confounds` to use, as names or patterns with `*`.
    #[serde(default = "motion_columns")]
    confound_columns: List<String>,
    /// The echo time in seconds.
    #[serde(default = "echo_time")]
    te: f64,
    /// The most iterations of a fit.
    #[serde(default = "iterations")]
    iterations: usize,
    /// How the model is integrated and its noise estimated.
    #[serde(default)]
    scheme: Scheme,
}

/// What one model adds to the step's lists.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Variant {
    /// Further connections (A).
    connections: List<Arrow>,
    /// Further inputs that change a connection (B).
    modulation: List<Arrow>,
    /// Further inputs that drive a region (C).
    driving: List<Arrow>,
    /// Further regions that change a connection (D).
    gating: List<Arrow>,
    /// In place of all lists: an SPM DCM file for each subject, which supplies the data, inputs and model.
    spm: Option<Input>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    /// The noise estimate converges, and a gated model contains the bilinear one.
    #[default]
    Exact,
    /// SPM12's numbers, faults included.
    Spm12,
}

impl Scheme {
    fn difference_step(self) -> f64 {
        match self {
            Self::Exact => 1e-6,
            Self::Spm12 => (-8_f64).exp(),
        }
    }
}

fn high_pass() -> f64 {
    1.0 / 128.0
}

fn echo_time() -> f64 {
    SPM_ECHO_TIME
}

fn iterations() -> usize {
    128
}

impl Variant {
    fn links(&self) -> Links {
        Links::new([&self.connections, &self.modulation, &self.driving, &self.gating])
    }
}

/// The inputs of the models that the study file spells out.
struct Sources {
    series: Vec<Matches>,
    events: Matches,
    trials: TrialMatches,
    confounds: Option<Matches>,
}

impl Sources {
    fn by_run(&self) -> impl Iterator<Item = &Matches> {
        self.series.iter().chain([&self.events]).chain(&self.confounds)
    }
}

impl Dcm {
    fn links(&self) -> Links {
        Links::new([&self.connections, &self.modulation, &self.driving, &self.gating])
    }

    /// Each model's name, its links with the step's, and its DCM file.
    fn models(&self) -> Vec<(String, Links, Option<&Input>)> {
        if self.model.is_empty() {
            return vec![("dcm".into(), self.links(), None)];
        }
        self.model.iter().map(|(name, own)| (name.clone(), self.links().with(own.links()), own.spm.as_ref())).collect()
    }

    fn is_spelled_out(&self) -> bool {
        self.models().iter().any(|(.., file)| file.is_none())
    }

    fn check_data(&self) -> Result<()> {
        if !self.is_spelled_out() {
            let given = [
                ("timeseries", self.timeseries.is_some()),
                ("voi", !self.voi.is_empty()),
                ("regions", !self.regions.is_empty()),
                ("events", self.events.is_some()),
                ("confounds", self.confounds.is_some()),
                ("delays", self.delays.is_some()),
                ("centre", self.centre),
            ];
            let links = self.links();
            let unused = given.into_iter().filter(|given| given.1).map(|given| given.0);
            return match unused.chain(links.arrows().map(|(key, _)| key)).next() {
                Some(key) => Err(invalid(key, format!("`{key}` has no effect, since the `spm` files supply it"))),
                None => Ok(()),
            };
        }
        let has_one_source = self.timeseries.is_some() == self.voi.is_empty();
        ensure!(has_one_source, invalid("timeseries", "give either `timeseries` or `voi`"));
        ensure!(self.events.is_some(), invalid("events", "`events` is missing"));
        ensure!(
            !self.inputs.is_empty(),
            invalid("inputs", "`inputs` is missing: name the events that drive the model")
        );
        self.delays.as_ref().map_or(Ok(()), |delays| delays.check(self.tr))
    }

    async fn find_sources(&self, cx: &Cx) -> Result<Option<Sources>> {
        let Some(events) = &self.events else { return Ok(None) };
        let mut series = Vec::from_iter(cx.find_optional(&self.timeseries, Kind::Table).await?);
        for region in self.voi.iter() {
            series.push(cx.find(region, Kind::File).await?);
        }
        Ok(Some(Sources {
            series,
            events: cx.find(events, Kind::Table).await?,
            trials: self.trials.find(cx).await?,
            confounds: cx.find_optional(&self.confounds, Kind::Table).await?,
        }))
    }

    fn prepare(&self, cx: &Cx, sources: &Sources) -> Result<Later<Prepared>> {
        let runs = cx.runs(sources.by_run())?;
        let recording = |run: &Cx| {
            let series = sources.series.iter().map(|matches| SeriesFile::of(run, matches)).collect::<Result<_>>()?;
            let confounds = sources.confounds.as_ref().map(|matches| run.source(matches)).transpose()?;
            Ok(Recording { series, confounds: confounds.map(|source| source.file()) })
        };
        Ok(cx.task(Prepare {
            runs: runs.iter().map(recording).collect::<Result<_>>()?,
            is_voi: !self.voi.is_empty(),
            events: Events::of_subject(cx, (&sources.events, &sources.trials), &self.inputs, &runs)?,
            regions: self.regions.to_vec(),
            tr: self.tr,
            delays: self.delays.clone(),
            centre: self.centre,
            high_pass: self.high_pass,
            confound_columns: self.confound_columns.to_vec(),
        }))
    }
}

impl Step for Dcm {
    const NAME: &str = "network.dcm";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Prepare>().job::<Estimate>().job::<Summarise>().job::<Group>();
    }

    fn check(&self) -> Result<()> {
        check_parameters(&self.regions, self.tr, self.iterations)?;
        ensure!(self.te > 0.0 && self.te < 1.0, invalid("te", "`te` is the echo time in seconds, such as 0.03"));
        let advice = "`high_pass` is in Hz, from 0 to 1: SPM's 128 s are 0.0078125";
        ensure!((0.0..1.0).contains(&self.high_pass), invalid("high_pass", advice));
        self.check_data()?;

        let inputs: Vec<_> = self.inputs.keys().cloned().collect();
        self.links().check("", &inputs, &self.regions)?;
        for (name, own) in &self.model {
            let is_plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-+".contains(c));
            let refuse = |why: &str| invalid(format!("model.{name}"), format!("the model `{name}` {why}"));
            ensure!(is_plain, refuse("names its files, so use letters, digits, `_` and `-`"));
            let is_mixed = own.spm.is_some() && own.links().arrows().next().is_some();
            ensure!(!is_mixed, refuse("has lists beside `spm`, which supplies the whole model"));
            own.links().check(&format!("model.{name}."), &inputs, &self.regions)?;
        }
        match self.models().iter().find(|(_, links, file)| file.is_none() && links.driving.is_empty()) {
            Some((name, ..)) => Err(invalid(
                if self.model.is_empty() { "driving".into() } else { format!("model.{name}") },
                format!("the model `{name}` has no `driving` input, so it would predict no activity"),
            )),
            None => Ok(()),
        }
    }

    fn methods(&self) -> String {
        let models = self.models();
        let gated = models.iter().any(|(_, links, _)| !links.gating.is_empty());
        format!(
            "{} of the regional time series (Friston et al. 2003{}) {} fitted to each subject by variational Laplace \
             (Friston et al. 2007), with one state per region and a linearised balloon model{}. The free energy \
             served as the log evidence. Parameters were averaged over subjects with fixed effects, and over models \
             by their posterior probability (Penny et al. 2010).",
            if models.len() == 1 {
                "A dynamic causal model".into()
            } else {
                format!("{} dynamic causal models", models.len())
            },
            if gated { "; with gating, Stephan et al. 2008" } else { "" },
            if models.len() == 1 { "was" } else { "were" },
            if self.scheme == Scheme::Spm12 { ", following the numerical scheme of SPM12" } else { "" },
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("evidence.tsv");
        if self.scheme == Scheme::Spm12 && self.te != SPM_ECHO_TIME {
            cx.warn("`scheme = \"spm12\"` takes `te` to be 0.04, as SPM12 does");
        }
        let (models, sources, mut files) = (self.models(), self.find_sources(cx).await?, Vec::new());
        for (.., file) in &models {
            files.push(cx.find_optional(&file.cloned(), Kind::File).await?);
        }
        let names: Vec<_> = models.iter().map(|(name, ..)| name.clone()).collect();
        publish_hidden(cx, MODEL_NAMES, Later::ready(Blob::inline(encoding::encode(&names).bytes)));

        let plan_subject = async |cx: &Cx| {
            let data = sources.as_ref().map(|sources| self.prepare(cx, sources)).transpose()?;
            let mut fits = Vec::new();
            for ((name, links, _), file) in models.iter().zip(&files) {
                let specification = match (file, &data) {
                    (Some(file), _) => Specification::File(cx.source(file)?.file()),
                    (None, Some(data)) => {
                        Specification::Typed { data: data.clone(), links: links.clone(), te: self.te }
                    }
                    (None, None) => unreachable!("`check` requires the events"),
                };
                let job = Estimate { specification, iterations: self.iterations, scheme: self.scheme };
                let fit = cx.part(format!("model {name}")).task(job);
                cx.publish(format!("{name}_predicted.tsv"), &fit, |fit| &fit.predicted);
                cx.publish(format!("{name}_residual.tsv"), &fit, |fit| &fit.residual);
                cx.publish(format!("{name}_covariance.npy"), &fit, |fit| &fit.covariance);
                publish_hidden(cx, &format!("{name}{POSTERIOR}"), fit.map(|fit| fit.posterior.clone()));
                fits.push((name.clone(), fit));
            }
            Ok(cx.task(Summarise { fits }))
        };
        let spelled_out = sources.iter().flat_map(|sources| sources.by_run().chain(sources.trials.matches()));
        let cohort = cx.each_subject(spelled_out.chain(files.iter().flatten()), plan_subject).await?;

        for (index, name) in Summarise::TABLES.into_iter().enumerate() {
            let tables = cohort.gather(|summary| summary.map(move |summary| summary.tables[index].clone()));
            cx.publish(name, &stack_subjects(cx, &tables), |table| table);
        }
        let subjects = cohort.gather(|summary| summary.map(|summary| summary.fits.clone()));
        cx.publish("bpa.tsv", &cx.task(Group { models: names, subjects }), |table| table);
        Ok(())
    }
}

fn publish_hidden(cx: &Cx, name: &str, blob: Later<Blob>) {
    cx.publish_as(Publication { hidden: true, ..Publication::file(format!("{name}.bin"), blob) });
}
