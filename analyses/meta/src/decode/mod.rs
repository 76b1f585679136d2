//! `meta.decode`: the labels that set groups of experiments apart.

mod database;
mod figure;
mod inference;

use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cx, File, Input, Io, Job, Jobs, Kind, Later, List, Needs, Result, Step, ensure, invalid};
use cohortex_toolkit::{TABLE_MEMORY, read_table};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{check_probability, groups};
use database::Database;
use figure::Finding;
use inference::Counts;

/// Functional decoding: the labels that are more common in each group of experiments than in a database.
///
/// Forward inference asks how likely a label's experiments are to fall in the group, and reverse inference how likely
/// the group's experiments are to carry the label. Both are Bonferroni-corrected over all labels.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decode {
    /// A `meta.cluster` step, or a table with `experiment` and `group`.
    groups: Input,
    /// A table of the whole reference database, with `experiment`, the `fields` and optionally `foci`.
    metadata: Input,
    /// The columns of `metadata` that hold labels, split by `;`.
    fields: List<String>,
    /// What forward inference counts as a trial.
    ///
    /// `"foci"` suits groups that were picked by a focus in a region. Otherwise it favours labels whose experiments
    /// report few foci.
    #[serde(default)]
    unit: Unit,
    /// The family-wise error rate.
    #[serde(default = "crate::default_alpha")]
    alpha: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unit {
    #[default]
    Experiments,
    Foci,
}

impl Step for Decode {
    const NAME: &str = "meta.decode";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<TestLabels>();
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.fields.is_empty(), invalid("fields", "`fields` names no column"));
        for (index, field) in self.fields.iter().enumerate() {
            ensure!(!self.fields[..index].contains(field), invalid("fields", format!("`{field}` is listed twice")));
        }
        check_probability("alpha", self.alpha)
    }

    fn methods(&self) -> String {
        format!(
            "Each group was compared with the reference database on the labels of {} by forward inference (a binomial \
             test with {} as trials) and reverse inference (a chi-square test), as in Laird et al. (2015). Labels \
             carried by fewer than five of a group's experiments were not tested, and p-values were Bonferroni-corrected \
             over all labels at {}.",
            self.fields.join(", "),
            if self.unit == Unit::Foci { "foci" } else { "experiments" },
            self.alpha
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("labels.tsv");
        let (groups, metadata) =
            (cx.file(&self.groups, Kind::Table).await?, cx.file(&self.metadata, Kind::Table).await?);
        let job = TestLabels { groups, metadata, fields: self.fields.to_vec(), unit: self.unit, alpha: self.alpha };
        cx.publish("labels.tsv", &cx.task(job), |file| file);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct TestLabels {
    groups: Later<File>,
    metadata: Later<File>,
    fields: Vec<String>,
    unit: Unit,
    alpha: f64,
}

const COLUMNS: [&str; 13] = [
    "group",
    "field",
    "label",
    "count",
    "database_count",
    "likelihood_ratio",
    "p_forward",
    "p_forward_corrected",
    "significant_forward",
    "posterior",
    "p_reverse",
    "p_reverse_corrected",
    "significant_reverse",
];

impl Job for TestLabels {
    const OP: &str = "meta.decode";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(2 * TABLE_MEMORY * (self.metadata.blob.size + self.groups.blob.size))
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let (listing, metadata) = (read_table(io, &self.groups)?, read_table(io, &self.metadata)?);
        let (groups, database) = (groups::listed(&listing)?, Database::new(&metadata, self.unit)?);
        let fields =
            self.fields.iter().map(|field| Ok((field, database.labels(field)?))).collect::<Result<Vec<_>>>()?;
        let tests = fields.iter().map(|(_, labels)| labels.len()).sum::<usize>() as f64;
        let (whole, mut table, mut findings) = (database.size_of(0..metadata.len()), Table::new(COLUMNS), Vec::new());
        for (group, (name, rows)) in groups.iter().enumerate() {
            let is_member = database.members(&listing, rows)?;
            let count = |labelled: &Vec<usize>| Counts {
                database: whole,
                label: database.size_of(labelled.iter().copied()),
                group: rows.len() as u64,
                both: labelled.iter().filter(|&&row| is_member[row]).count() as u64,
            };
            for (field, labels) in &fields {
                let counts: Vec<_> = labels.values().map(count).collect();
                let weights: f64 = counts.iter().map(Counts::posterior_weight).sum();
                for (label, counts) in labels.keys().zip(counts) {
                    let (p, likelihood_ratio) = ([counts.p_forward(), counts.p_reverse()], counts.likelihood_ratio());
                    let corrected = p.map(|p| (p * tests).min(1.0));
                    let significant = [corrected[0] <= self.alpha, corrected[1] <= self.alpha && counts.is_enriched()];
                    let ([forward, reverse], posterior) =
                        (significant.map(|is| is.to_string()), counts.posterior_weight() / weights);
                    #[rustfmt::skip]
                    table.push(&[
                        name, field, label, &counts.both, &counts.label.experiments,
                        &likelihood_ratio, &p[0], &corrected[0], &forward,
                        &posterior, &p[1], &corrected[1], &reverse,
                    ]);
                    if significant.contains(&true) {
                        let is_shared = fields.iter().filter(|(_, labels)| labels.contains_key(label)).count() > 1;
                        let label = if is_shared { format!("{label} ({field})") } else { label.to_string() };
                        findings.push(Finding { group, label, likelihood_ratio, p: corrected[0].min(corrected[1]) });
                    }
                }
            }
        }
        io.show(&figure::graph(&groups.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), findings));
        io.put(table.to_tsv())
    }
}
