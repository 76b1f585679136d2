//! `encoding.fit`: a model of each voxel's response.

mod block;
mod compare;
mod evaluate;
mod features;
mod figures;
pub mod fitter;
mod join;
mod layout;
mod model;
mod permute;
mod plan;
pub mod recipe;
pub mod responses;
mod score;
mod tabulate;

use cohortex_task::{Cx, Input, Jobs, List, Result, Step, invalid};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::require;
use crate::surface::{DrawCortex, Surfaces};
use crate::trend::Detrend;
pub use block::{FitBlock, Fitted, order_blocks};
use model::{Model, Penalties};

/// Fits each voxel's response from delayed stimulus features, and scores its predictions on held-out data.
///
/// Arrays are NIfTI, TSV, `.npy`, or `file#variable` in HDF5 or MAT. Each voxel gets its own penalty. Results are
/// `<model>_voxels.tsv`, `voxels.tsv`, their columns as maps for NIfTI input, `<model>_weights.npy`,
/// `<model>_predicted.npy`, and the group's `subjects.tsv` and `summary.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fit {
    /// The responses: one input per `{run}`, or one array that `run_onsets` cuts.
    bold: Input,
    /// The voxels to fit: an image, or a value per column. Default: all.
    mask: Option<Input>,
    /// Seconds between samples. For NIfTI the default is the sidecar's, then the header's.
    tr: Option<f64>,
    /// The first sample of each run, counting from 0, as a list or an array. The runs are named 1, 2 and so on.
    run_onsets: Option<Onsets>,
    /// Runs to hold out. With no test set, each run is held out in turn.
    #[serde(default)]
    test_runs: List<RunName>,
    /// Responses to a test stimulus: [repeats ×] time × voxel, or one input per `{run}`, each a repeat.
    test_bold: Option<Input>,
    /// Whether time is the last axis of `.npy`, HDF5 and MAT arrays, not the first.
    #[serde(default)]
    time_last: bool,
    /// How each run's drift is removed.
    #[serde(default)]
    detrend: Detrend,
    /// The drift's window, in seconds.
    #[serde(default = "crate::number::<120>")]
    detrend_window: f64,
    /// The order of the Savitzky-Golay polynomial.
    #[serde(default = "crate::count::<2>")]
    detrend_order: usize,
    /// Whether to z-score each voxel within each run and repeat.
    #[serde(default = "crate::yes")]
    zscore: bool,
    /// Seconds by which responses follow features: multiples of `tr`. Default: those above 0 and up to 10.
    delays: Option<List<f64>>,
    /// Whether to scale features to unit variance.
    #[serde(default)]
    standardize: bool,
    /// The penalties to choose among: a list, or `{ from, to, count }` spaced by equal ratios.
    #[serde(default)]
    penalties: Penalties,
    /// How penalties are chosen: `"runs"` leaves out one run at a time, a number gives contiguous folds, and
    /// `"bootstrap"` averages over random 80/10/10 splits of blocks.
    #[serde(default)]
    cv: Validation,
    /// Rounds of the bootstrap.
    #[serde(default = "crate::count::<25>")]
    bootstraps: usize,
    /// Seconds in a block of the bootstrap and of the permutations. Without `tr`, a block is one sample.
    #[serde(default = "crate::number::<20>")]
    block: f64,
    /// Shuffles of the test response's blocks; 0 gives no `p` or `q`.
    #[serde(default = "crate::count::<1000>")]
    permutations: usize,
    /// With no test set, whether to double the shuffles' variance of r. Runs that predict each other need it: without
    /// it, `p` is too small.
    #[serde(default = "crate::yes")]
    widen_null: bool,
    /// The false discovery rate at which a voxel is significant.
    #[serde(default = "five_percent")]
    alpha: f64,
    /// Whether to write the weights and predictions.
    #[serde(default = "crate::yes")]
    weights: bool,
    /// GIFTI surfaces, on which the report draws the maps too.
    #[serde(default)]
    surfaces: Surfaces,
    /// The models, by name.
    model: IndexMap<String, Model>,
}

fn five_percent() -> f64 {
    0.05
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of sample indices, or a file that holds them")]
enum Onsets {
    Listed(List<usize>),
    File(Input),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a run's name, such as \"01\"")]
enum RunName {
    Text(String),
    Number(u64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"runs\", \"bootstrap\" or a number of folds")]
enum Validation {
    Named(Scheme),
    Folds(usize),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Scheme {
    Runs,
    Bootstrap,
}

impl Default for Validation {
    fn default() -> Self {
        Self::Named(Scheme::Runs)
    }
}

impl Fit {
    fn has_test(&self) -> bool {
        self.test_bold.is_some() || !self.test_runs.is_empty()
    }

    fn is_bootstrap(&self) -> bool {
        self.cv == Validation::Named(Scheme::Bootstrap)
    }

    /// Whether there are predictions of samples that no choice was made on.
    fn has_predictions(&self) -> bool {
        self.has_test() || !self.is_bootstrap()
    }

    fn is_null_widened(&self) -> bool {
        self.widen_null && !self.has_test()
    }

    fn needs_tr(&self) -> bool {
        let is_delayed =
            |model: &Model| model.delays(self).is_none_or(|delays| delays.iter().any(|&delay| delay != 0.0));
        self.detrend != Detrend::None || self.model.values().any(|model| model.features.is_some() && is_delayed(model))
    }
}

impl Step for Fit {
    const NAME: &str = "encoding.fit";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<layout::ReadOnsets>().job::<responses::Survey>().job::<responses::Prepare>();
        jobs.job::<responses::Pool>().job::<features::ReadFeatures>().job::<fitter::Factorise>().job::<FitBlock>();
        jobs.job::<score::Score>().job::<tabulate::Tabulate>().job::<join::Join>();
        jobs.job::<compare::Compare>().job::<compare::Summarise>().job::<DrawCortex>();
    }

    fn check(&self) -> Result<()> {
        require("tr", self.tr.is_none_or(crate::is_positive), "must be a positive number of seconds")?;
        require("detrend_window", crate::is_positive(self.detrend_window), "must be a positive number of seconds")?;
        require("detrend_order", self.detrend_order <= 10, "must be at most 10")?;
        require("block", crate::is_positive(self.block), "must be a positive number of seconds")?;
        require("alpha", self.alpha > 0.0 && self.alpha < 1.0, "must lie between 0 and 1")?;
        require("bootstraps", (1..=10_000).contains(&self.bootstraps), "must be from 1 to 10,000")?;
        require("permutations", self.permutations <= 10_000_000, "must be at most 10,000,000")?;
        require("cv", !matches!(self.cv, Validation::Folds(0 | 1)), "needs at least 2 folds")?;
        require("test_runs", self.test_bold.is_none() || self.test_runs.is_empty(), "cannot go with `test_bold`")?;
        require("model", !self.model.is_empty(), "needs a table such as `[step.NAME.model.category]`")?;
        if let Some(Onsets::Listed(onsets)) = &self.run_onsets {
            layout::check_onsets(onsets).map_err(|error| invalid("run_onsets", format!("`run_onsets` {error}")))?;
        }
        self.penalties.values("penalties")?;
        self.surfaces.check()?;
        self.model.iter().try_for_each(|(name, model)| model.check(name, self))
    }

    fn methods(&self) -> String {
        let drift = match self.detrend {
            Detrend::Savgol => format!(
                "Drift was removed from each run with a Savitzky-Golay filter (order {}, {} s). ",
                self.detrend_order, self.detrend_window
            ),
            Detrend::Median => format!("A running median ({} s) was subtracted from each run. ", self.detrend_window),
            Detrend::None => String::new(),
        };
        let scaled = if self.zscore { "Responses were z-scored within each run. " } else { "" };
        let models: Vec<_> = self.model.iter().map(|(name, model)| format!("{name} ({})", model.described())).collect();
        let choice = match self.cv {
            Validation::Named(Scheme::Runs) => "leave-one-run-out cross-validation".into(),
            Validation::Named(Scheme::Bootstrap) => format!("{} random 80/10/10 splits of blocks", self.bootstraps),
            Validation::Folds(count) => format!("{count}-fold cross-validation"),
        };
        let scored = match (self.has_test(), self.is_bootstrap()) {
            (true, _) => "a held-out test set",
            (false, true) => "the last tenth of each split",
            (false, false) => "each run in turn, with the whole fit repeated on the others",
        };
        let tested = match self.has_predictions() && self.permutations > 0 {
            true => format!(
                " Significance came from {} shuffles of blocks of the test response{}, at a false discovery rate of {} \
                 (Benjamini and Hochberg 1995).",
                self.permutations,
                if self.is_null_widened() {
                    " (their variance of r doubled, as the runs predicted each other)"
                } else {
                    ""
                },
                self.alpha
            ),
            false => String::new(),
        };
        format!(
            "{drift}{scaled}Each voxel was modelled from stimulus features, delayed within runs (Naselaris et al. \
             2011), by these models: {}. Each voxel's regularisation was chosen by {choice}. Accuracy was the \
             correlation of predicted and observed responses on {scored}.{tested}",
            models.join(", ")
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        plan::plan(self, cx).await
    }
}
