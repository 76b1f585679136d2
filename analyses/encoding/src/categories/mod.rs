//! `features.categories`: labelled spans as a feature for each category.

mod spans;
mod taxonomy;

use std::collections::BTreeMap;

use cohortex_figure::{Axis, Figure};
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cx, File, Input, Io, Job, Jobs, Kind, Later, List, Result, Step, ensure};
use cohortex_toolkit::read_table;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_positive, plots, require};
use spans::{Presence, ROUNDING};
use taxonomy::Taxonomy;

const MOST_CELLS: usize = 200_000_000;
const MOST_DRAWN: usize = 20;

/// Turns labelled spans of time into a feature for each category, with all that a label implies.
///
/// Each run's `features.tsv` has a column for every category that any run or subject has, in byte order.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Categories {
    /// A table with `onset`, `duration` and the labels.
    labels: Input,
    /// The column of labels. A cell holds names with commas between them, or `n/a`.
    #[serde(default = "label")]
    column: String,
    /// A table with `child` and `parent`. A label implies all its ancestors.
    taxonomy: Option<Input>,
    /// Seconds in a sample.
    tr: f64,
    /// Samples in a run: one number for all, or one for each run. Default: up to the end of the last row.
    #[serde(default)]
    samples: List<usize>,
    /// What a sample holds.
    #[serde(default)]
    pool: Pool,
}

fn label() -> String {
    "label".into()
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Pool {
    /// The share of the sample in which the category is present.
    #[default]
    Mean,
    /// 1 if it is present at all.
    Any,
}

impl Step for Categories {
    const NAME: &str = "features.categories";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<ReadTaxonomy>().job::<Meet>().job::<Gather>().job::<Sample>();
    }

    fn check(&self) -> Result<()> {
        require("tr", is_positive(self.tr), "must be a positive number of seconds")?;
        require("samples", !self.samples.contains(&0), "must be at least 1")
    }

    fn methods(&self) -> String {
        let implied = if self.taxonomy.is_some() {
            ", each with all its ancestors in a taxonomy (Huth et al. 2012),"
        } else {
            ""
        };
        let value = match self.pool {
            Pool::Mean => "the share of each sample in which it was present",
            Pool::Any => "whether it was present in each sample",
        };
        format!("The stimulus labels{implied} gave one feature per category: {value} of {} s.", self.tr)
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("features.tsv");
        let (labels, taxonomies) =
            (cx.find(&self.labels, Kind::Table).await?, cx.find_optional(&self.taxonomy, Kind::Table).await?);
        let read = |cx: &Cx, taxonomies| anyhow::Ok(cx.task(ReadTaxonomy { file: cx.source(taxonomies)?.file() }));
        let common = taxonomies.as_ref().filter(|all| all.subjects.is_empty()).map(|all| read(cx, all)).transpose()?;
        let subject = async |cx: &Cx| {
            let taxonomy =
                common.clone().map(Ok).or_else(|| taxonomies.as_ref().map(|all| read(cx, all))).transpose()?;
            let runs = cx.runs([&labels])?;
            let (given, count) = (self.samples.len(), runs.len());
            ensure!(given <= 1 || given == count, "`samples` has {given} numbers, but `labels` has {count} runs");
            let of_run = |run: Cx| {
                let own = Labelled {
                    file: run.source(&labels)?.file(),
                    column: self.column.clone(),
                    taxonomy: taxonomy.clone(),
                };
                Ok((run.task(Meet(own.clone())), run, own))
            };
            runs.into_iter().map(of_run).collect::<Result<Vec<_>>>()
        };
        let cohort = cx.each_subject(std::iter::once(&labels).chain(&taxonomies), subject).await?;
        let met = cohort.gather(|runs| Later::all(runs.iter().map(|run| run.0.clone())));
        let names = cx.task(Gather { met: met.map(|met| met.iter().flat_map(|(_, runs)| runs.clone()).collect()) });
        for (_, runs) in cohort.planned() {
            for (at, (_, run, labelled)) in runs.iter().enumerate() {
                let samples = self.samples.get(at).or(self.samples.first()).copied();
                let job =
                    Sample { labelled: labelled.clone(), names: names.clone(), tr: self.tr, samples, pool: self.pool };
                run.publish("features.tsv", &run.task(job), |table| table);
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct ReadTaxonomy {
    file: Later<File>,
}

impl Job for ReadTaxonomy {
    const OP: &str = "features.categories.taxonomy";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        io.put_value(&Taxonomy::of(&read_table(io, &self.file)?)?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Labelled {
    file: Later<File>,
    column: String,
    taxonomy: Option<Later<Blob>>,
}

impl Labelled {
    fn with<T>(&self, io: &Io, then: impl FnOnce(Presence) -> Result<T>) -> Result<T> {
        let taxonomy = self.taxonomy.as_ref().map_or_else(|| Ok(Taxonomy::default()), |blob| io.get(blob))?;
        then(Presence::of(&read_table(io, &self.file)?, &self.column, &taxonomy)?)
    }
}

/// Gives the seconds for which each of a run's categories is present.
#[derive(Serialize, Deserialize)]
struct Meet(Labelled);

impl Job for Meet {
    const OP: &str = "features.categories.meet";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        self.0.with(io, |Presence { spans, instants, .. }| {
            if instants > 0 {
                io.warn(format!("{}: {instants} labels have a `duration` of 0, and so add nothing", self.0.file));
            }
            let seconds =
                spans.iter().map(|(name, spans)| (name, spans.iter().map(|[start, end]| end - start).sum::<f64>()));
            io.put_value(&BTreeMap::from_iter(seconds))
        })
    }
}

/// Gives the names of all categories.
#[derive(Serialize, Deserialize)]
struct Gather {
    met: Later<Vec<Blob>>,
}

impl Job for Gather {
    const OP: &str = "features.categories.gather";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let mut seconds = BTreeMap::<String, f64>::new();
        for run in self.met.iter() {
            for (name, own) in io.get::<BTreeMap<String, f64>>(run)? {
                *seconds.entry(name).or_default() += own / self.met.len() as f64;
            }
        }
        ensure!(!seconds.is_empty(), "no row of `labels` has a label; check `column`");
        let mut common = Vec::from_iter(&seconds);
        common.sort_by(|a, b| b.1.total_cmp(a.1));
        common.truncate(MOST_DRAWN);
        let axis = Axis::new("category").categories(common.iter().map(|pair| pair.0));
        let plot = plots::bars(axis, "seconds in a run", common.iter().map(|pair| *pair.1));
        io.show(&Figure::new("The commonest categories", plot).caption(format!("Of {} in all.", seconds.len())));
        io.put_value(&Vec::from_iter(seconds.keys()))
    }
}

#[derive(Serialize, Deserialize)]
struct Sample {
    labelled: Labelled,
    names: Later<Blob>,
    tr: f64,
    samples: Option<usize>,
    pool: Pool,
}

impl Job for Sample {
    const OP: &str = "features.categories.sample";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let (names, file): (Vec<String>, _) = (io.get(&self.names)?, &self.labelled.file);
        self.labelled.with(io, |presence| {
            let samples = self.samples.unwrap_or((presence.end / self.tr - ROUNDING).ceil() as usize);
            ensure!(samples > 0, "{file} has no span after time 0; set `samples`");
            ensure!(
                samples.saturating_mul(names.len()) <= MOST_CELLS,
                "{file} gives {samples} samples of {} categories, and the limit is 200 million cells; times are in seconds",
                names.len()
            );
            let length = samples as f64 * self.tr;
            if presence.spans.values().flatten().any(|span| span[0] >= length) {
                io.warn(format!("{file} has labels after the {length} s of `samples`, which are left out"));
            }
            let column = |table: Table, name: &String| {
                let shares = presence.shares(name, self.tr, samples).into_iter();
                table.with(name, shares.map(|share| if self.pool == Pool::Any { f64::from(share > 0.0) } else { share }))
            };
            io.put(names.iter().fold(Table::default(), column).to_tsv())
        })
    }
}
