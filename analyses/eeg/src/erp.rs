//! `eeg.erp`: averages by condition, their contrasts, and the amplitudes of components.

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::mean;
use cohortex_task::{Cx, Input, Io, Job, Jobs, Result, Step, ensure, invalid};
use cohortex_toolkit::TrialInputs;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::axes::Component;
use crate::cluster::{ClusterTest, Measure, default_cluster_p};
use crate::courses::{Computed, Courses, GrandAverage};
use crate::epochs::{Epochs, EpochsInput};
use crate::parameters::{self, default_alpha, require};

/// Averages epochs by condition, forms contrasts and measures the amplitudes of components.
///
/// Results are `<name>_erp.npy` for each condition and contrast and `components.tsv` (main); the group adds
/// `<name>_sem.npy` and `counts.tsv`. With `permutations`, each contrast gets the cluster test of `eeg.correlate`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Erp {
    /// An `eeg.epochs` step, or epochs from EEGLAB or MNE.
    epochs: Input,
    /// The trials to use; by default all that were kept.
    r#where: Option<Expr>,
    /// Further columns, joined to the events by position.
    #[serde(default)]
    trials: TrialInputs,
    /// The trials of each average: `{ valid = "valid == 1" }`.
    #[serde(default = "all_trials")]
    conditions: IndexMap<String, Expr>,
    /// Weighted sums of conditions: `{ effect = "invalid - valid" }`.
    #[serde(default)]
    contrasts: IndexMap<String, Expr>,
    /// Named windows whose mean is measured: `P3b = { window = [0.38, 0.53], channels = ["P3", "Pz"] }`.
    #[serde(default)]
    components: IndexMap<String, Component>,
    /// Sign flips of subjects, for the cluster test of each contrast.
    #[serde(default)]
    permutations: u64,
    /// The two-sided p below which a point can be part of a cluster.
    #[serde(default = "default_cluster_p")]
    cluster_p: f64,
    /// A table of `channel` and `neighbour`, or `"positions"`. Without it, clusters grow in time only.
    neighbours: Option<Input>,
    /// The level at which the figures mark clusters.
    #[serde(default = "default_alpha")]
    alpha: f64,
}

fn all_trials() -> IndexMap<String, Expr> {
    [("all".into(), Expr::constant(1.0))].into()
}

impl Erp {
    fn test(&self) -> ClusterTest<'_> {
        ClusterTest {
            permutations: self.permutations,
            cluster_p: self.cluster_p,
            neighbours: &self.neighbours,
            alpha: self.alpha,
        }
    }

    /// Each contrast's weight of each condition.
    fn weights(&self) -> Result<Vec<Vec<f64>>> {
        let conditions: Vec<_> = self.conditions.keys().collect();
        let weights = |(name, contrast): (_, &Expr)| {
            contrast.weights(&conditions).map_err(|error| invalid(format!("contrasts.{name}"), error.to_string()))
        };
        self.contrasts.iter().map(weights).collect()
    }
}

impl Step for Erp {
    const NAME: &str = "eeg.erp";

    fn jobs(jobs: &mut Jobs) {
        ClusterTest::jobs(jobs.job::<AverageTrials>().job::<GrandAverage>());
    }

    fn check(&self) -> Result<()> {
        require(
            !self.conditions.is_empty(),
            "conditions",
            "name a condition, or leave `conditions` out to average all trials",
        )?;
        parameters::names("conditions", self.conditions.keys())?;
        parameters::names("contrasts", self.conditions.keys().chain(self.contrasts.keys()))?;
        self.weights()?;
        require(
            self.permutations == 0 || !self.contrasts.is_empty(),
            "permutations",
            "the cluster test is of `contrasts`; name one",
        )?;
        self.test().check()
    }

    fn methods(&self) -> String {
        let mut text = String::from(
            "Epochs were averaged within each subject and condition, and subjects weighed alike in grand averages.",
        );
        let windows: Vec<_> =
            self.components.iter().map(|(name, component)| format!("{name}, {}", component.window)).collect();
        if !windows.is_empty() {
            text += &format!(" Amplitudes are means over these windows: {}.", windows.join("; "));
        }
        text + &self.test().methods("Each contrast was")
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("components.tsv");
        let input = EpochsInput::find(cx, &self.epochs, &self.trials, &self.r#where).await?;
        let names = self.conditions.keys().chain(self.contrasts.keys()).cloned().collect();
        let courses = Courses {
            measure: Measure::Microvolts,
            names,
            contrasts: self.contrasts.len(),
            components: self.components.clone(),
        };
        let plan_subject = async |cx: &Cx| {
            let (epochs, conditions) = (input.of_subject(cx)?.0, self.conditions.values().cloned().collect());
            let computed =
                cx.task(AverageTrials { epochs, conditions, weights: self.weights()?, courses: courses.clone() });
            courses.publish(cx, &computed);
            Ok(computed)
        };
        let cohort = cx.each_subject(input.matches(), plan_subject).await?;
        if !cohort.has_subjects() {
            self.test().warn_if_asked_for(cx);
            return Ok(());
        }
        let (axes, mut maps) = courses.plan_group(cx, &cohort);
        self.test().plan(cx, &axes, Measure::Microvolts, maps.split_off(self.conditions.len())).await
    }
}

#[derive(Serialize, Deserialize)]
struct AverageTrials {
    epochs: Epochs,
    conditions: Vec<Expr>,
    weights: Vec<Vec<f64>>,
    courses: Courses,
}

impl Job for AverageTrials {
    const OP: &str = "eeg.erp.average";
    type Out = Computed;

    fn run(&self, io: &Io) -> Result<Computed> {
        let (epochs, names) = (self.epochs.open(io)?, &self.courses.names);
        let (axes, mut conditions_of, mut counts) = (&epochs.axes, vec![Vec::new(); epochs.table.len()], Vec::new());
        for (index, (condition, name)) in self.conditions.iter().zip(names).enumerate() {
            let rows = epochs.used_where(condition)?;
            ensure!(
                !rows.is_empty(),
                "the condition `{name}` has no trials: `{condition}` holds for none of the {} used",
                epochs.used.len()
            );
            rows.iter().for_each(|&row| conditions_of[row].push(index));
            counts.push(rows.len());
        }

        let size = axes.channels.len() * axes.times.len();
        let mut maps = vec![vec![0.0; size]; counts.len()];
        epochs.for_each(io, |row, epoch| {
            for &condition in &conditions_of[row] {
                maps[condition].iter_mut().zip(epoch).for_each(|(sum, &value)| *sum += f64::from(value));
            }
        })?;
        for (map, &count) in maps.iter_mut().zip(&counts) {
            map.iter_mut().for_each(|sum| *sum /= count as f64);
        }
        for weights in &self.weights {
            maps.push(
                (0..size)
                    .map(|point| weights.iter().zip(&maps).map(|(weight, map)| weight * map[point]).sum())
                    .collect(),
            );
        }

        let mut table = Table::new(["component", "condition", "channel", "trials", "amplitude"]);
        for (name, component) in &self.courses.components {
            let (channels, samples) = component.locate(io, name, axes)?;
            for (index, map) in maps.iter().enumerate() {
                for &channel in &channels {
                    let amplitude = mean(&map[channel * axes.times.len()..][samples.clone()]);
                    table.push(&[name, &names[index], &axes.channels[channel].name, &counts.get(index), &amplitude]);
                }
            }
        }
        Ok(Computed {
            axes: io.put_value(axes)?,
            maps: self.courses.store(io, axes, &maps)?,
            components: io.put(table.to_tsv())?,
            counts: io
                .put(Table::default().with("condition", &names[..counts.len()]).with("trials", &counts).to_tsv())?,
        })
    }
}
