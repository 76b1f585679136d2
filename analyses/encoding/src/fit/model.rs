//! A model's table in the study file.

use cohortex_task::{Input, List, Random, Result, Stream, invalid, suggestion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Fit;
use super::fitter::Method;
use crate::estimate::factors::Rule;
use crate::estimate::iterative::Learner;
use crate::estimate::kernel::Kernel;
use crate::estimate::smooth::Smooth;
use crate::{is_positive, require};

const MOST_SETTINGS: usize = 200;
const MOST_DELAYS: usize = 200;
const MOST_CANDIDATES: usize = 1000;

/// A feature space and its estimator, or a banded ridge over other models.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Model {
    /// Time × feature, laid out like `bold`. A table's header names the features.
    pub features: Option<Input>,
    /// The features of the test stimulus, with `test_bold`.
    pub test_features: Option<Input>,
    /// In place of the step's.
    delays: Option<List<f64>>,
    /// In place of the step's.
    pub standardize: Option<bool>,
    /// In place of the step's.
    penalties: Option<Penalties>,
    /// The estimator.
    #[serde(default)]
    solver: Solver,
    /// For ridge and `svr`. Only the linear kernel has weights. Default: `"linear"`.
    kernel: Option<KernelName>,
    /// The scale in exp(−γ‖a − b‖²) and (γ a·b + 1)^degree. Default: one over the number of columns.
    gamma: Option<f64>,
    /// Of the polynomial kernel. Default: 2.
    degree: Option<u32>,
    /// Makes ridge penalise differences between neighbouring weights: `"delays"`, or the features' grid, such as
    /// `[28, 28]`.
    smooth: Option<SmoothAlong>,
    /// For `pcr`, the numbers of components to choose among.
    components: Option<List<usize>>,
    /// For `mlp`, the number of tanh units. Default: 8.
    hidden: Option<usize>,
    /// For `svr`, the error that costs nothing. Default: 0.1.
    epsilon: Option<f64>,
    /// Other models, whose features are fitted together with a weight for each (banded ridge).
    #[serde(default)]
    pub bands: List<String>,
    /// The weights of the bands to choose among, a row for each candidate. Default: equal, each band alone, and
    /// `candidates` random ones.
    band_weights: Option<Vec<Vec<f64>>>,
    /// How many random weightings of the bands to try. Default: 20.
    candidates: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Solver {
    /// Squared error and a penalty on squared weights.
    #[default]
    Ridge,
    /// Squared error and a penalty on absolute weights.
    Lasso,
    /// Automatic relevance determination.
    Ard,
    /// The spike-triggered average.
    Sta,
    /// Least squares: normalised reverse correlation.
    Ols,
    /// Principal-component regression: linearised reverse correlation.
    Pcr,
    /// A network with one hidden layer.
    Mlp,
    /// Support vector regression.
    Svr,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum KernelName {
    Linear,
    Rbf,
    Polynomial,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"delays\", or the features' grid, such as [28, 28]")]
enum SmoothAlong {
    Named(Along),
    Grid(List<usize>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Along {
    Delays,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of numbers, or { from = 1, to = 1e8, count = 17 }")]
pub enum Penalties {
    Listed(List<f64>),
    Spaced { from: f64, to: f64, count: usize },
}

impl Default for Penalties {
    fn default() -> Self {
        Self::Spaced { from: 1.0, to: 1e8, count: 17 }
    }
}

impl Penalties {
    /// Rising.
    pub fn values(&self, key: &str) -> Result<Vec<f64>> {
        let mut values = match *self {
            Self::Listed(ref values) => values.to_vec(),
            Self::Spaced { from, to, count } => {
                let power = |at: usize| from.log10() + (to.log10() - from.log10()) * at as f64 / (count - 1) as f64;
                let value = |at| {
                    if at == 0 {
                        from
                    } else if at + 1 == count {
                        to
                    } else {
                        10_f64.powf(power(at))
                    }
                };
                (0..count.min(MOST_SETTINGS + 1)).map(value).collect()
            }
        };
        require(key, (1..=MOST_SETTINGS).contains(&values.len()), "needs from 1 to 200 values")?;
        let is_usable = |value: &f64| (1e-20..=1e20).contains(value);
        require(
            key,
            values.iter().all(is_usable),
            "must lie between 1e-20 and 1e20; for none, use `solver = \"ols\"`",
        )?;
        values.sort_by(f64::total_cmp);
        values.dedup();
        Ok(values)
    }
}

impl Model {
    pub fn check(&self, name: &str, fit: &Fit) -> Result<()> {
        let key = |key: &str| format!("model.{name}.{key}");
        let (is_banded, kernel) = (!self.bands.is_empty(), self.kernel.unwrap_or(KernelName::Linear));
        if is_banded == self.features.is_some() {
            return Err(invalid(format!("model.{name}"), format!("model `{name}` needs either `features` or `bands`")));
        }
        let is = |solver| self.solver == solver && !is_banded;
        let is_linear_ridge = is(Solver::Ridge) && kernel == KernelName::Linear;
        let own = "a model with `features`; a band has its own model's";
        let applicable = [
            ("solver", self.solver != Solver::Ridge, !is_banded, "a model with `features`"),
            ("delays", self.delays.is_some(), !is_banded, own),
            ("standardize", self.standardize.is_some(), !is_banded, own),
            (
                "test_features",
                self.test_features.is_some(),
                !is_banded && fit.test_bold.is_some(),
                "`features` and `test_bold`",
            ),
            ("penalties", self.penalties.is_some(), self.has_penalty(), "ridge, `lasso`, `mlp` or `svr`"),
            ("kernel", kernel != KernelName::Linear, is(Solver::Ridge) || is(Solver::Svr), "ridge or `svr`"),
            ("gamma", self.gamma.is_some(), kernel != KernelName::Linear, "the `rbf` or `polynomial` kernel"),
            ("degree", self.degree.is_some(), kernel == KernelName::Polynomial, "the `polynomial` kernel"),
            ("smooth", self.smooth.is_some(), is_linear_ridge, "linear ridge"),
            ("components", self.components.is_some(), is(Solver::Pcr), "`solver = \"pcr\"`"),
            ("hidden", self.hidden.is_some(), is(Solver::Mlp), "`solver = \"mlp\"`"),
            ("epsilon", self.epsilon.is_some(), is(Solver::Svr), "`solver = \"svr\"`"),
            ("band_weights", self.band_weights.is_some(), is_banded, "`bands`"),
            (
                "candidates",
                self.candidates.is_some(),
                is_banded && self.band_weights.is_none(),
                "`bands` without `band_weights`",
            ),
        ];
        for (name, is_given, applies, with) in applicable {
            require(&key(name), !is_given || applies, &format!("goes only with {with}"))?;
        }
        let lacks_test = !is_banded && fit.test_bold.is_some() && self.test_features.is_none();
        require(&key("features"), !lacks_test, "needs `test_features` beside it, since there is `test_bold`")?;
        let has_components = self
            .components
            .as_ref()
            .is_some_and(|counts| (1..=MOST_SETTINGS).contains(&counts.len()) && !counts.contains(&0));
        require(
            &key("solver"),
            !is(Solver::Pcr) || has_components,
            "needs `components`: up to 200 counts of 1 or more",
        )?;
        require(&key("gamma"), self.gamma.is_none_or(is_positive), "must be positive")?;
        require(&key("degree"), self.degree.is_none_or(|degree| (1..=10).contains(&degree)), "must be from 1 to 10")?;
        require(
            &key("hidden"),
            self.hidden.is_none_or(|units| (1..=1000).contains(&units)),
            "must be from 1 to 1,000",
        )?;
        require(
            &key("epsilon"),
            self.epsilon.is_none_or(|size| size == 0.0 || is_positive(size)),
            "must be 0 or more",
        )?;
        require(&key("candidates"), self.candidates.unwrap_or(0) <= MOST_CANDIDATES, "must be at most 1,000")?;
        self.penalties(name, fit)?;
        if is_banded {
            return self.check_bands(name, fit);
        }
        fit.tr.map_or(Ok(()), |tr| self.lags(name, fit, Some(tr)).map(drop))
    }

    fn check_bands(&self, name: &str, fit: &Fit) -> Result<()> {
        let (key, count) = (format!("model.{name}.bands"), self.bands.len());
        require(&key, count >= 2, "needs at least two models")?;
        for (at, band) in self.bands.iter().enumerate() {
            let hint = suggestion(band, fit.model.keys().map(String::as_str));
            let model =
                fit.model.get(band).ok_or_else(|| invalid(&key, format!("there is no model `{band}`{hint}")))?;
            let is_linear = model.kernel.is_none_or(|kernel| kernel == KernelName::Linear) && model.smooth.is_none();
            let is_plain = model.features.is_some() && model.solver == Solver::Ridge && is_linear;
            require(&key, is_plain, &format!("has `{band}`, which is not plain linear ridge on `features`"))?;
            require(&key, !self.bands[..at].contains(band), &format!("has `{band}` twice"))?;
        }
        let (key, Some(rows)) = (format!("model.{name}.band_weights"), &self.band_weights) else { return Ok(()) };
        let is_usable = |row: &Vec<f64>| {
            row.len() == count && row.iter().all(|&weight| weight >= 0.0) && is_positive(row.iter().sum())
        };
        require(&key, (1..=MOST_CANDIDATES).contains(&rows.len()), "needs from 1 to 1,000 rows")?;
        require(
            &key,
            rows.iter().all(is_usable),
            &format!("needs rows of {count} weights, none negative and not all 0"),
        )?;
        let can_do_without = count == 2 || (0..count).all(|band| !without_band(rows, band).is_empty());
        require(&key, can_do_without, "gives all the weight to one band, so there is no fit without that band")
    }

    pub fn has_penalty(&self) -> bool {
        matches!(self.solver, Solver::Ridge | Solver::Lasso | Solver::Mlp | Solver::Svr)
    }

    pub fn penalties(&self, name: &str, fit: &Fit) -> Result<Vec<f64>> {
        match &self.penalties {
            Some(penalties) => penalties.values(&format!("model.{name}.penalties")),
            None => fit.penalties.values("penalties"),
        }
    }

    /// From the least regularised to the most. An estimator without any has one, NaN.
    pub fn settings(&self, name: &str, fit: &Fit) -> Result<Vec<f64>> {
        let Some(counts) = &self.components else {
            return if self.has_penalty() { self.penalties(name, fit) } else { Ok(vec![f64::NAN]) };
        };
        let counts: std::collections::BTreeSet<_> = counts.iter().collect();
        Ok(counts.into_iter().rev().map(|&count| count as f64).collect())
    }

    pub fn delays<'a>(&'a self, fit: &'a Fit) -> Option<&'a [f64]> {
        self.delays.as_ref().or(fit.delays.as_ref()).map(|delays| &delays[..])
    }

    /// The delays in samples. Without `tr` they are all 0.
    pub fn lags(&self, name: &str, fit: &Fit, tr: Option<f64>) -> Result<Vec<isize>> {
        let key = if self.delays.is_some() { format!("model.{name}.delays") } else { "delays".into() };
        let tr = tr.unwrap_or(1.0);
        let mut lags = Vec::new();
        match self.delays(fit) {
            None => lags.extend(1..=((10.0 / tr + 1e-4) as isize).min(MOST_DELAYS as isize + 1)),
            Some(delays) => {
                for delay in delays {
                    let lag = (delay / tr).round();
                    let is_whole = (delay / tr - lag).abs() < 1e-3 && lag.abs() < 1e6;
                    require(&key, is_whole, &format!("has {delay} s, which is no multiple of the `tr` of {tr} s"))?;
                    require(&key, !lags.contains(&(lag as isize)), &format!("has {delay} s twice"))?;
                    lags.push(lag as isize);
                }
            }
        }
        require(&key, (1..=MOST_DELAYS).contains(&lags.len()), "must list from 1 to 200 delays, in seconds")?;
        Ok(lags)
    }

    pub fn method(&self, random: Random) -> Method {
        let kernel = match self.kernel {
            None | Some(KernelName::Linear) => Kernel::Linear,
            Some(KernelName::Rbf) => Kernel::Rbf { gamma: self.gamma },
            Some(KernelName::Polynomial) => Kernel::Polynomial { gamma: self.gamma, degree: self.degree.unwrap_or(2) },
        };
        let smooth = self.smooth.as_ref().map(|along| match along {
            SmoothAlong::Named(Along::Delays) => Smooth::Delays,
            SmoothAlong::Grid(shape) => Smooth::Grid(shape.to_vec()),
        });
        let spectral = |rule| Method::Spectral { rule, kernel, smooth };
        match self.solver {
            Solver::Ridge => spectral(Rule::Ridge),
            Solver::Sta => spectral(Rule::Average),
            Solver::Ols => spectral(Rule::PseudoInverse),
            Solver::Pcr => spectral(Rule::Leading),
            Solver::Lasso => Method::Iterative(Learner::Lasso),
            Solver::Ard => Method::Iterative(Learner::Relevance),
            Solver::Mlp => Method::Iterative(Learner::Network { hidden: self.hidden.unwrap_or(8), random }),
            Solver::Svr => Method::Iterative(Learner::SupportVectors { epsilon: self.epsilon.unwrap_or(0.1), kernel }),
        }
    }

    /// The candidate weights of its bands; a model with `features` is one band.
    pub fn weightings(&self, random: Random) -> Vec<Vec<f64>> {
        let count = self.bands.len();
        if count == 0 {
            return vec![vec![1.0]];
        }
        self.band_weights.clone().unwrap_or_else(|| {
            let alone = (0..count).map(|band| (0..count).map(|other| f64::from(other == band)).collect());
            let drawn = (0..self.candidates.unwrap_or(20)).map(|draw| {
                let mut stream = random.stream(draw as u64);
                normalised((0..count).map(|_| gamma_draw([0.1, 1.0][draw % 2], &mut stream)).collect())
            });
            std::iter::once(vec![1.0 / count as f64; count]).chain(alone).chain(drawn).collect()
        })
    }

    pub fn described(&self) -> String {
        let kernel = match self.kernel {
            Some(KernelName::Rbf) => " with a Gaussian kernel",
            Some(KernelName::Polynomial) => " with a polynomial kernel",
            _ if self.smooth.is_some() => " with a smoothness prior",
            _ => "",
        };
        let solver = match self.solver {
            _ if !self.bands.is_empty() => {
                return format!("banded ridge regression on {}; Nunez-Elizalde et al. 2019", self.bands.join(" and "));
            }
            Solver::Ridge => "ridge regression",
            Solver::Lasso => "the lasso",
            Solver::Ard => "automatic relevance determination",
            Solver::Sta => "the spike-triggered average",
            Solver::Ols => "least squares",
            Solver::Pcr => "principal-component regression",
            Solver::Mlp => "a network with one hidden layer",
            Solver::Svr => "support vector regression",
        };
        format!("{solver}{kernel}")
    }
}

fn normalised(weights: Vec<f64>) -> Vec<f64> {
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

/// The distinct weightings of the other bands, each adding up to 1.
pub fn without_band(weightings: &[Vec<f64>], band: usize) -> Vec<Vec<f64>> {
    let mut rows = Vec::new();
    for others in weightings.iter().map(|row| [&row[..band], &row[band + 1..]].concat()) {
        let row = normalised(others);
        if !row[0].is_nan() && !rows.contains(&row) {
            rows.push(row);
        }
    }
    rows
}

/// For a shape of at most 1, by Jöhnk's method.
fn gamma_draw(shape: f64, stream: &mut Stream) -> f64 {
    let exponential = -stream.uniform().ln();
    if shape == 1.0 {
        return exponential;
    }
    loop {
        let (x, y) = (stream.uniform().powf(shape.recip()), stream.uniform().powf((1.0 - shape).recip()));
        if x + y <= 1.0 {
            return exponential * x / (x + y);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gamma_draws_have_their_shape_as_mean_and_variance() {
        for shape in [0.1, 1.0] {
            let mut stream = Random::new(3, "test").stream(0);
            let draws: Vec<_> = (0..100_000).map(|_| gamma_draw(shape, &mut stream) as f32).collect();
            assert!((crate::dense::mean(&draws) / shape - 1.0).abs() < 0.03);
            assert!((crate::dense::variance(&draws) / shape - 1.0).abs() < 0.08);
        }
    }

    #[test]
    fn dropping_a_band_renormalises_and_drops_empty_rows() {
        let rows = [vec![0.5, 0.25, 0.25], vec![1.0, 0.0, 0.0], vec![0.0, 0.5, 0.5], vec![0.2, 0.8, 0.0]];
        assert_eq!(without_band(&rows, 0), [[0.5, 0.5], [1.0, 0.0]]);
    }
}
