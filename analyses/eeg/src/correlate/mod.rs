//! `eeg.correlate`: the rank correlation of trial-wise variables with the voltage at every channel and time.

mod spearman;

use std::collections::BTreeMap;

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::mean;
use cohortex_numerics::lanes::Lanes;
use cohortex_task::{Cx, Input, Io, Job, Jobs, List, Needs, Result, Step, ensure};
use cohortex_toolkit::TrialInputs;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::axes::{Component, Span};
use crate::cluster::{ClusterTest, Measure, default_cluster_p};
use crate::courses::{Computed, Courses, GrandAverage};
use crate::epochs::{Epochs, EpochsInput, Opened};
use crate::parameters::{self, default_alpha, require};
use crate::sorting::{LANES, Wide};
use spearman::{Spearman, TRIAL_LIMIT};

/// Correlates trial-wise variables with the voltage at every channel and time, and tests the maps by cluster mass.
///
/// Results are `<variable>_rho.npy` (Spearman's ρ) and `components.tsv` (main); the group adds `counts.tsv` and
/// `<variable>_sem.npy`, and with `permutations` `<variable>_t.npy`, `<variable>_p.npy` and `<variable>_clusters.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Correlate {
    /// An `eeg.epochs` step, or epochs from EEGLAB or MNE.
    epochs: Input,
    /// The trials to use; by default all that were kept.
    r#where: Option<Expr>,
    /// Further columns, such as a model's trial-wise output, joined to the events by position.
    #[serde(default)]
    trials: TrialInputs,
    /// Numeric columns of the events or of `trials`. A trial without a value is left out for that variable.
    variables: List<String>,
    /// Uses the value of this many trials earlier in the run, rejected ones counted.
    #[serde(default)]
    lag: usize,
    /// Named windows whose mean ρ is measured: `P3b = { window = [0.38, 0.53], channels = ["P3", "Pz"] }`.
    #[serde(default)]
    components: IndexMap<String, Component>,
    /// A time range whose mean ρ is set beside every component's.
    control: Option<Span>,
    /// Sign flips of subjects, for the cluster test. If there are fewer flips in all, each is used once.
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

impl Correlate {
    fn test(&self) -> ClusterTest<'_> {
        ClusterTest {
            permutations: self.permutations,
            cluster_p: self.cluster_p,
            neighbours: &self.neighbours,
            alpha: self.alpha,
        }
    }
}

impl Step for Correlate {
    const NAME: &str = "eeg.correlate";

    fn jobs(jobs: &mut Jobs) {
        ClusterTest::jobs(jobs.job::<CorrelateTrials>().job::<GrandAverage>());
    }

    fn check(&self) -> Result<()> {
        require(!self.variables.is_empty(), "variables", "name at least one column")?;
        parameters::names("variables", self.variables.iter())?;
        self.test().check()
    }

    fn methods(&self) -> String {
        let earlier = if self.lag > 0 { format!(", taken {} trial(s) earlier", self.lag) } else { String::new() };
        let variables = self.variables.join(", ");
        format!(
            "Within each subject, the voltage at every channel and sample was rank-correlated (Spearman) over trials with {variables}{earlier}."
        ) + &self.test().methods("The Fisher-transformed maps were")
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("components.tsv");
        let input = EpochsInput::find(cx, &self.epochs, &self.trials, &self.r#where).await?;
        let courses = Courses {
            measure: Measure::Correlation,
            names: self.variables.to_vec(),
            contrasts: 0,
            components: self.components.clone(),
        };
        let plan_subject = async |cx: &Cx| {
            let (epochs, _) = input.of_subject(cx)?;
            let computed =
                cx.task(CorrelateTrials { epochs, lag: self.lag, control: self.control, courses: courses.clone() });
            courses.publish(cx, &computed);
            Ok(computed)
        };
        let cohort = cx.each_subject(input.matches(), plan_subject).await?;
        if !cohort.has_subjects() {
            self.test().warn_if_asked_for(cx);
            return Ok(());
        }
        let (axes, maps) = courses.plan_group(cx, &cohort);
        self.test().plan(cx, &axes, Measure::Correlation, maps).await
    }
}

#[derive(Serialize, Deserialize)]
struct CorrelateTrials {
    epochs: Epochs,
    lag: usize,
    control: Option<Span>,
    courses: Courses,
}

/// The rows that have a variable's value, and those values.
type Observations = (Vec<usize>, Vec<f64>);

impl Job for CorrelateTrials {
    const OP: &str = "eeg.correlate.maps";
    type Out = Computed;

    fn needs(&self) -> Needs {
        Needs::memory(self.epochs.size())
    }

    fn run(&self, io: &Io) -> Result<Computed> {
        let (epochs, names) = (self.epochs.open(io)?, &self.courses.names);
        let variables = names.iter().map(|name| self.observations(io, &epochs, name)).collect::<Result<Vec<_>>>()?;
        let (axes, maps) = (&epochs.axes, correlate(io, &epochs, &variables)?);

        let control = self.control.map(|control| control.samples(io, &axes.times, "control")).transpose()?;
        let components =
            self.courses.components.iter().map(|(name, component)| Ok((name, component.locate(io, name, axes)?)));
        let components = components.collect::<Result<Vec<_>>>()?;
        let mut table = Table::new(["variable", "component", "period", "channel", "rho"]);
        for (variable, map) in names.iter().zip(&maps) {
            for (component, (channels, window)) in &components {
                for (period, samples) in
                    [("component", window)].into_iter().chain(control.iter().map(|samples| ("control", samples)))
                {
                    for &channel in channels {
                        let rho = mean(&map[channel * axes.times.len()..][samples.clone()]);
                        table.push(&[variable, component, &period, &axes.channels[channel].name, &rho]);
                    }
                }
            }
        }
        let counts =
            Table::default().with("variable", names).with("trials", variables.iter().map(|(rows, _)| rows.len()));
        Ok(Computed {
            axes: io.put_value(axes)?,
            maps: self.courses.store(io, axes, &maps)?,
            components: io.put(table.to_tsv())?,
            counts: io.put(counts.to_tsv())?,
        })
    }
}

impl CorrelateTrials {
    fn observations(&self, io: &Io, epochs: &Opened, name: &str) -> Result<Observations> {
        let mut runs: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        (0..epochs.table.len())
            .filter(|&row| epochs.selected[row])
            .for_each(|row| runs.entry(epochs.runs[row]).or_default().push(row));
        let earlier: BTreeMap<_, _> = runs.values().flat_map(|rows| rows.iter().skip(self.lag).zip(rows)).collect();
        let (rows, sources): (Vec<usize>, Vec<usize>) =
            epochs.used.iter().filter_map(|row| Some((row, *earlier.get(row)?))).unzip();

        let values = Expr::column(name).numbers_at(&epochs.table, &sources)?;
        let (rows, values): Observations = rows.into_iter().zip(values).filter(|(_, value)| !value.is_nan()).unzip();
        let (count, used) = (rows.len(), epochs.used.len());
        ensure!(count >= 3, "`{name}` has a value in {count} of the {used} trials used; a correlation needs 3 or more");
        ensure!(count <= TRIAL_LIMIT, "`{name}` has a value in {count} trials; the limit is {TRIAL_LIMIT}");
        if values.iter().all(|&value| value == values[0]) {
            io.warn(format!("`{name}` is {} in every trial, so its ρ is 0 everywhere", values[0]));
        }
        Ok((rows, values))
    }
}

/// Each variable's map of channels × times.
fn correlate(io: &Io, epochs: &Opened, variables: &[Observations]) -> Result<Vec<Vec<f64>>> {
    let points = epochs.axes.channels.len() * epochs.axes.times.len();
    let mut voltages = vec![Vec::new(); epochs.table.len()];
    epochs.for_each(io, |row, epoch| {
        if epochs.used.binary_search(&row).is_ok() {
            let (whole, rest) = epoch.as_chunks::<LANES>();
            let last = (!rest.is_empty()).then(|| Wide::from_fn(|lane| rest[lane % rest.len()]));
            voltages[row] = whole.iter().map(|&values| Lanes(values)).chain(last).collect();
        }
    })?;

    let mut by_trials: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    variables.iter().enumerate().for_each(|(index, (rows, _))| by_trials.entry(rows).or_default().push(index));
    let mut maps = vec![Vec::new(); variables.len()];
    for (rows, together) in by_trials {
        let mut spearman = Spearman::new(&together.iter().map(|&index| variables[index].1.clone()).collect::<Vec<_>>());
        let (trials, mut columns): (Vec<&[Wide]>, _) =
            (rows.iter().map(|&row| &voltages[row][..]).collect(), Vec::new());
        for group in 0..points.div_ceil(LANES) {
            columns.clear();
            columns.extend(trials.iter().map(|trial| trial[group]));
            spearman.correlate(&columns).zip(&together).for_each(|(rho, &index)| maps[index].extend(rho));
        }
    }
    maps.iter_mut().for_each(|map| map.truncate(points));
    Ok(maps)
}
