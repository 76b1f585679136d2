//! Steps, and the list of them that the binary hands to the engine.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::encoding::{self, Encoded};
use crate::outline::Outline;
use crate::{Blob, Cx, Digest, Input, Io, Job, Label, Later, Needs, Role, Series};

/// An analysis. The struct is its table in the study file, and the only source of its validation, schema and
/// help: doc comments become the help, and the engine refuses keys that the schema lacks.
pub trait Step: Serialize + DeserializeOwned + JsonSchema + 'static {
    /// What `use` says, such as `eeg.decode`.
    const NAME: &str;

    /// Lists every job and series that `plan` can order.
    fn jobs(jobs: &mut Jobs);

    /// Refuses parameters that cannot work, with [`invalid`](crate::invalid), before any task runs.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// What the user asks for each task, so that a step that fits no worker is refused before any task runs.
    fn asks_for(&self) -> Needs {
        Needs::default()
    }

    /// A paragraph for a paper's methods section, from the parameters in use, with citations.
    fn methods(&self) -> String;

    /// Orders tasks and publishes results. It must be deterministic, and do no I/O and no heavy work.
    fn plan(&self, cx: &Cx) -> impl Future<Output = Result<()>>;
}

/// A step of a study, its type forgotten.
pub trait Planned {
    fn check(&self) -> Result<()>;
    fn asks_for(&self) -> Needs;
    fn methods(&self) -> String;
    /// With the defaults filled in.
    fn parameters(&self) -> serde_json::Value;
    fn references(&self) -> Vec<String>;
    fn plan<'a>(&'a self, cx: &'a Cx) -> LocalBoxFuture<'a, Result<()>>;
}

struct Parsed<S>(S);

impl<S: Step> Planned for Parsed<S> {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn asks_for(&self) -> Needs {
        self.0.asks_for()
    }

    fn methods(&self) -> String {
        self.0.methods()
    }

    fn parameters(&self) -> serde_json::Value {
        serde_json::to_value(&self.0).expect("parameters come from TOML")
    }

    fn references(&self) -> Vec<String> {
        encoding::references(&self.0)
    }

    fn plan<'a>(&'a self, cx: &'a Cx) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(self.0.plan(cx))
    }
}

pub struct StepKind {
    pub name: &'static str,
    pub schema: fn() -> Schema,
    pub parse: fn(toml::de::ValueDeserializer) -> Result<Box<dyn Planned>, toml::de::Error>,
}

/// A job or series, its type forgotten.
#[derive(Clone, Copy)]
pub struct Operation {
    pub role: Role,
    pub code: Digest,
    pub run: fn(job: &[u8], draws: Range<u64>, io: &Io) -> Result<Encoded>,
    /// The job's inputs that are not inside it.
    pub blobs: fn(job: &[u8]) -> Vec<Blob>,
}

fn blobs_of<J: Serialize + DeserializeOwned>(job: &[u8]) -> Vec<Blob> {
    encoding::decode::<J>(job).map(|job| encoding::encode(&job).blobs).unwrap_or_default()
}

#[derive(Default)]
pub struct Jobs(Vec<(&'static str, Operation)>);

impl Jobs {
    pub fn job<J: Job>(&mut self) -> &mut Self {
        let run = |job: &[u8], _, io: &Io| Ok(encoding::encode(&encoding::decode::<J>(job)?.run(io)?));
        self.0.push((J::OP, Operation { role: J::ROLE, code: Digest::default(), run, blobs: blobs_of::<J> }));
        self
    }

    pub fn series<S: Series>(&mut self) -> &mut Self {
        let run = |job: &[u8], draws, io: &Io| Ok(encoding::encode(&encoding::decode::<S>(job)?.run(io, draws)?));
        self.0.push((S::OP, Operation { role: S::ROLE, code: Digest::default(), run, blobs: blobs_of::<S> }));
        self
    }
}

/// Plans `subjects = { table, where }`: publishes `selection.tsv` and gives the subjects with a matching row.
pub type Select = for<'a> fn(&'a Cx, &'a Input, &'a str) -> LocalBoxFuture<'a, Result<Later<Vec<(Label, bool)>>>>;

/// The steps and jobs of one crate.
#[derive(Default)]
pub struct Area {
    steps: Vec<StepKind>,
    pub jobs: Jobs,
    pub select: Option<Select>,
    /// Plans the page `report.html`.
    pub report: Option<fn(&Cx, Outline) -> Later<Blob>>,
}

impl Area {
    pub fn step<S: Step>(mut self) -> Self {
        S::jobs(&mut self.jobs);
        self.steps.push(StepKind {
            name: S::NAME,
            schema: || schemars::schema_for!(S),
            parse: |table| Ok(Box::new(Parsed(S::deserialize(table)?))),
        });
        self
    }
}

#[derive(Default)]
pub struct Catalogue {
    pub steps: BTreeMap<&'static str, StepKind>,
    pub operations: BTreeMap<&'static str, Operation>,
    pub select: Option<Select>,
    pub report: Option<fn(&Cx, Outline) -> Later<Blob>>,
}

impl Catalogue {
    /// `code` is the digest of the area's sources and dependencies.
    pub fn with(mut self, area: Area, code: Digest) -> Self {
        self.steps.extend(area.steps.into_iter().map(|step| (step.name, step)));
        for (op, operation) in area.jobs.0 {
            let code = if operation.role == Role::Program { Digest::default() } else { code };
            let earlier = self.operations.insert(op, Operation { code, ..operation });
            assert!(earlier.is_none_or(|earlier| earlier.code == code), "two areas define `{op}`");
        }
        self.select = self.select.or(area.select);
        self.report = self.report.or(area.report);
        self
    }
}
