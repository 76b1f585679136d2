//! The step `network.mds`.

pub mod design;
mod fit;
mod group;
mod kernel;
mod measures;
mod moments;
mod recombine;
mod smoother;
mod spectrum;
mod subject;
#[cfg(test)]
mod tests;

use cohortex_formats::expr::Expr;
use cohortex_task::{Cx, Input, Jobs, Kind, Later, List, Publication, Result, Step, ensure, invalid};
use cohortex_toolkit::{TrialInputs, stack_subjects};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::fit::Settings;
use self::group::Group;
use self::measures::Measures;
use self::subject::{Estimate, Gather, Prepare, Surrogates};
use crate::events::Events;
use crate::repeated;
use crate::series::{SeriesFile, check_parameters};

const INTRINSIC: &str = "intrinsic";

/// Directed connections between regions under each input, from multivariate dynamical systems (MDS).
///
/// Each subject is fitted by variational Bayes, and so are phase-scrambled surrogates, whose recombination gives
/// the group's p-values. Those are fixed-effects tests; use `t` for claims about the population.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Mds {
    /// A table for each subject and run, with a column for each region and a row for each volume; or an `fmri.roi`
    /// step.
    timeseries: Input,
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
    /// Each input's name and the events that it selects: `{ face = "choice == 'face'" }`.
    #[serde(default)]
    inputs: IndexMap<String, Expr>,
    /// Whether to add a first input, `intrinsic`, that is always on. Without it, volumes without an event have no
    /// coupling.
    #[serde(default)]
    intrinsic: bool,
    /// How many functions describe a region's response: the canonical one, then its derivatives by time and by
    /// dispersion.
    #[serde(default = "hrf_basis")]
    hrf_basis: usize,
    /// How the coefficients are shrunk.
    #[serde(default)]
    prior: Prior,
    /// The most iterations of a fit.
    #[serde(default = "iterations")]
    iterations: usize,
    /// A fit stops when the squared change of its parameters is at most this share of their squares.
    #[serde(default = "tolerance")]
    tolerance: f64,
    /// Arithmetic on the inputs: `{ face_house = "face - house" }`.
    #[serde(default)]
    contrasts: IndexMap<String, Expr>,
    /// What becomes of negative strengths before contrasts, group statistics and interactions.
    #[serde(default)]
    negative: Negative,
    /// Sets of regions whose connections with each other are summed: `{ early = ["FFA", "PPA"], late = ["ACC"] }`.
    #[serde(default)]
    subsystems: IndexMap<String, List<String>>,
    /// Surrogates for each subject; 0 leaves out the p-values.
    #[serde(default = "permutations")]
    permutations: u64,
    /// Recombinations of the subjects' surrogates, for the group's null distribution.
    #[serde(default = "draws")]
    draws: u64,
    /// The level of `significant`.
    #[serde(default = "alpha")]
    alpha: f64,
    /// Which corrected p sets `significant`. Each condition's connections are one family.
    #[serde(default)]
    correction: Correction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Prior {
    /// A precision for each coefficient, which prunes weak ones.
    #[default]
    Sparse,
    /// One precision for each target.
    Ridge,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Negative {
    #[default]
    Keep,
    /// Set to 0, in surrogates too.
    Drop,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Correction {
    #[default]
    Bonferroni,
    /// Benjamini and Hochberg's false discovery rate.
    Fdr,
}

fn hrf_basis() -> usize {
    2
}

fn iterations() -> usize {
    100
}

fn tolerance() -> f64 {
    1e-4
}

fn permutations() -> u64 {
    500
}

fn draws() -> u64 {
    1_000_000
}

fn alpha() -> f64 {
    0.05
}

impl Mds {
    fn measures(&self) -> Result<Measures> {
        let inputs: Vec<_> =
            self.intrinsic.then(|| INTRINSIC.to_owned()).into_iter().chain(self.inputs.keys().cloned()).collect();
        let alone = |name: &String| (name.clone(), inputs.iter().map(|other| f64::from(other == name)).collect());
        let mut conditions: Vec<_> = inputs.iter().map(alone).collect();
        for (name, contrast) in &self.contrasts {
            let refuse = |why: String| invalid(format!("contrasts.{name}"), why);
            ensure!(!inputs.contains(name), refuse(format!("`{name}` is also the name of an input")));
            conditions.push((name.clone(), contrast.weights(&inputs).map_err(|error| refuse(format!("{error:#}")))?));
        }
        let subsystems = self.subsystems.iter().map(|(name, regions)| (name.clone(), regions.to_vec())).collect();
        Ok(Measures { conditions, subsystems, drop_negative: self.negative == Negative::Drop })
    }

    fn check_subsystems(&self, measures: &Measures) -> Result<()> {
        let refuse = |why: String| Err(invalid("subsystems", why));
        let members: Vec<_> = self.subsystems.values().flat_map(|regions| regions.iter()).collect();
        if self.subsystems.len() == 1 || self.subsystems.values().any(|regions| regions.is_empty()) {
            return refuse("`subsystems` needs two sets or more, each with a region".into());
        }
        if let Some(region) = repeated(&members) {
            return refuse(format!("`{region}` is listed twice, but subsystems must not overlap"));
        }
        if let Some(name) = repeated(&measures.interaction_names()) {
            return refuse(format!("two interactions would be named `{name}`; rename a subsystem or a contrast"));
        }
        if self.regions.is_empty() {
            Ok(())
        } else {
            measures.members(&self.regions).map(drop).or_else(|e| refuse(e.to_string()))
        }
    }

    /// What to say if the surrogates or the draws are too few for the corrected level, given a count of regions.
    fn floor_warning(&self, subjects: usize) -> impl Fn(usize) -> Option<String> + use<> {
        let Self { permutations, draws, alpha, .. } = *self;
        move |regions| {
            let level = alpha / (regions * (regions - 1)) as f64;
            let floors = [
                ("permutations", (1.0 + permutations as f64).powf(-(subjects as f64))),
                ("draws", 1.0 / (1 + draws) as f64),
            ];
            let (key, floor) = floors.into_iter().find(|(_, floor)| permutations > 0 && *floor > level)?;
            Some(format!(
                "no p can fall below {floor:.1e}, but `alpha` corrected for the connections of {regions} regions is \
                 {level:.1e}; raise `{key}`"
            ))
        }
    }
}

impl Step for Mds {
    const NAME: &str = "network.mds";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Prepare>().job::<Estimate>().series::<Surrogates>().job::<Gather>().job::<Group>();
    }

    fn check(&self) -> Result<()> {
        check_parameters(&self.regions, self.tr, self.iterations)?;
        let rules = [
            ("regions", self.regions.len() != 1, "must name two regions or more"),
            (
                "inputs",
                self.intrinsic || !self.inputs.is_empty(),
                "is missing; name some events, or set `intrinsic = true`",
            ),
            (
                "inputs",
                !(self.intrinsic && self.inputs.contains_key(INTRINSIC)),
                "has `intrinsic`, which is already an input",
            ),
            ("events", self.events.is_some() || self.inputs.is_empty(), "is missing, but `inputs` selects from it"),
            ("hrf_basis", (1..=3).contains(&self.hrf_basis), "must be 1, 2 or 3"),
            ("tolerance", (0.0..1.0).contains(&self.tolerance), "must be at least 0 and under 1"),
            ("permutations", self.permutations <= 100_000, "is over the limit of 100000"),
            ("draws", (1..=1_000_000_000).contains(&self.draws), "must be from 1 to 1000000000"),
            ("alpha", self.alpha > 0.0 && self.alpha < 1.0, "must lie between 0 and 1"),
        ];
        if let Some((key, _, why)) = rules.into_iter().find(|(_, holds, _)| !holds) {
            return Err(invalid(key, format!("`{key}` {why}")));
        }
        self.check_subsystems(&self.measures()?)
    }

    fn methods(&self) -> String {
        let mut text = format!(
            "Directed connections were estimated in each subject with multivariate dynamical systems (Ryali et al. \
             2011): latent regional activity followed a first-order autoregression with one matrix for each input, \
             and was observed through {} haemodynamic basis functions. The model was fitted by variational Bayes with \
             a {} prior.",
            self.hrf_basis,
            if self.prior == Prior::Sparse { "sparse" } else { "ridge" }
        );
        if self.negative == Negative::Drop {
            text += " Negative strengths were set to 0.";
        }
        if self.permutations > 0 {
            text += &format!(
                " Group means were tested, two-sided and with fixed effects, against {} random recombinations of each \
                 subject's fit and {} phase-scrambled surrogates, at {} with {} over a condition's connections.",
                self.draws,
                self.permutations,
                self.alpha,
                if self.correction == Correction::Fdr {
                    "the false discovery rate controlled"
                } else {
                    "Bonferroni's correction"
                }
            );
        }
        text
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("connections.tsv");
        let series = cx.find(&self.timeseries, Kind::Table).await?;
        let events = cx.find_optional(&self.events, Kind::Table).await?.filter(|_| !self.inputs.is_empty());
        let (trials, measures) = (self.trials.find(cx).await?, self.measures()?);
        let by_run = || [&series].into_iter().chain(&events);
        let Self { prior, iterations, tolerance, permutations, .. } = *self;
        let settings = Settings { prior, iterations, tolerance };

        let plan_subject = async |cx: &Cx| {
            let runs = cx.runs(by_run())?;
            let own_events = |events| Events::of_subject(cx, (events, &trials), &self.inputs, &runs);
            let data = cx.task(Prepare {
                runs: runs.iter().map(|run| SeriesFile::of(run, &series)).collect::<Result<_>>()?,
                events: events.as_ref().map(own_events).transpose()?,
                regions: self.regions.to_vec(),
                tr: self.tr,
                intrinsic: self.intrinsic,
                hrf_basis: self.hrf_basis,
            });
            // A misspelt region should not wait for hours of surrogates to be found.
            let (measures, subject) = (measures.clone(), cx.clone());
            let data = data.then(move |data| match measures.members(&data.regions) {
                Ok(_) => Later::ready(data.clone()),
                Err(error) => subject.fail(error),
            });
            let fit = cx.task(Estimate { data: data.clone(), settings });
            for (index, run) in runs.iter().enumerate() {
                run.publish_as(Publication::file("latent.tsv", fit.map(move |fit| fit.latent[index].clone())));
            }
            let surrogates = Surrogates { data: data.clone(), settings, random: cx.random("surrogates") };
            let surrogates = (permutations > 0).then(|| cx.series(permutations, surrogates));
            Ok((cx.task(Gather { data: data.clone(), fit: fit.clone(), surrogates, permutations }), fit, data))
        };
        let cohort = cx.each_subject(by_run().chain(trials.matches()), plan_subject).await?;

        // Unless the study lists the regions, only the data tell how many there are.
        let warning = self.floor_warning(cohort.planned().count());
        let named = self.regions.len().max(self.subsystems.values().map(|regions| regions.len()).sum()).max(2);
        if let Some(message) = warning(named) {
            cx.warn(message);
        } else if let Some((_, (.., data))) = cohort.planned().next() {
            let cx = cx.clone();
            data.map(move |data| warning(data.regions.len()).map(|message| cx.warn(message)));
        }

        let fits = cohort.gather(|(_, fit, _)| fit.map(|fit| fit.progress.clone()));
        cx.publish("fits.tsv", &stack_subjects(cx, &fits), |table| table);
        let strengths = cohort.gather(|(gathered, ..)| gathered.map(|gathered| gathered.strengths.clone()));
        cx.publish("strengths.tsv", &stack_subjects(cx, &strengths), |table| table);
        let tables = cx.task(Group {
            pools: cohort.gather(|(gathered, ..)| gathered.map(|gathered| gathered.pool.clone())),
            measures,
            draws: self.draws,
            random: cx.random("draws"),
            alpha: self.alpha,
            correction: self.correction,
        });
        cx.publish("connections.tsv", &tables, |tables| &tables.connections);
        if !self.subsystems.is_empty() {
            cx.publish("interactions.tsv", &tables, |tables| &tables.interactions);
            cx.publish("subsystems.tsv", &tables, |tables| &tables.subsystems);
        }
        Ok(())
    }
}
