//! A subject's runs: where they lie in the files, and which are for testing.

use cohortex_task::{Cx, Io, Job, Kind, Label, Labels, Later, Matches, Result, Source, bail, ensure, invalid};
use cohortex_toolkit::Sidecar;
use serde::{Deserialize, Serialize};

use super::responses::{Cut, Pool, Pooled, Prepare, Prepared, Run, Survey, Surveyed};
use super::{Fit, Onsets, RunName, Scheme, Validation};
use crate::arrays::{ArrayFile, is_volume};
use crate::design::Roles;
use crate::estimate::splits::blocks;
use crate::trend::Preparation;

/// The inputs that give the responses.
pub struct Inputs {
    bold: Matches,
    mask: Option<Matches>,
    onsets: Option<Matches>,
    test: Option<Matches>,
}

/// A run of `bold`.
pub struct Placed {
    pub labels: Labels,
    /// Its first sample in its file, and that file's samples.
    pub start: usize,
    pub total: usize,
    pub samples: usize,
    pub shown: String,
}

pub struct Layout {
    pub voxels: Surveyed,
    pub tr: Option<f64>,
    /// Samples in a block of the bootstrap and the permutations.
    pub block: usize,
    pub placed: Vec<Placed>,
    /// With `test_bold`, its samples and its path.
    pub test: Option<(usize, String)>,
    pub has_repeats: bool,
    /// Runs are numbered as `placed`, and the mean of `test_bold` follows them.
    pub roles: Roles,
    pub pooled: Later<Pooled>,
    pub runs: Later<Vec<Run>>,
}

impl Inputs {
    pub async fn find(fit: &Fit, cx: &Cx) -> Result<Self> {
        let onsets = match &fit.run_onsets {
            Some(Onsets::File(input)) => Some(cx.find(input, Kind::Array).await?),
            _ => None,
        };
        let (bold, mask) = (cx.find(&fit.bold, Kind::Volume).await?, cx.find_optional(&fit.mask, Kind::Volume).await?);
        let mut sources = bold.subjects.values().flatten().flatten().chain(&bold.shared);
        if fit.tr.is_none() && fit.needs_tr() && sources.any(|source| !is_volume(source)) {
            let message =
                "`tr` is needed, as `bold` is no image; only `delays = [0]` with `detrend = \"none\"` does without";
            return Err(invalid("bold", message));
        }
        Ok(Self { bold, mask, onsets, test: cx.find_optional(&fit.test_bold, Kind::Volume).await? })
    }

    pub fn all(&self) -> impl Iterator<Item = &Matches> {
        [Some(&self.bold), self.mask.as_ref(), self.onsets.as_ref(), self.test.as_ref()].into_iter().flatten()
    }

    /// Prepares this subject's responses, and waits to learn their sizes.
    pub async fn layout(&self, fit: &Fit, cx: &Cx) -> Result<Layout> {
        let array = |matches: &Matches| ArrayFile::of(&cx.source(matches)?, false);
        let (sources, tests) =
            (included(cx, &self.bold)?, self.test.as_ref().map(|test| included(cx, test)).transpose()?);
        let tests = tests.unwrap_or_default();
        let cut = match (&fit.run_onsets, &self.onsets) {
            (Some(_), _) if sources.len() > 1 => {
                bail!("`run_onsets` cuts one array, but `bold` matches {}", sources.len())
            }
            (Some(Onsets::Listed(onsets)), _) => Later::ready(Cut::At(onsets.to_vec())),
            (_, Some(onsets)) => cx.task(ReadOnsets { onsets: array(onsets)? }),
            _ => Later::ready(Cut::Whole),
        };
        let mask = self.mask.as_ref().map(array).transpose()?;
        let voxels = cx.task(Survey { bold: ArrayFile::of(&sources[0], fit.time_last)?, mask });
        let preparation = Preparation {
            detrend: fit.detrend,
            window: fit.detrend_window,
            order: fit.detrend_order,
            zscore: fit.zscore,
        };
        let prepare = |source: &Source, cut: &Later<Cut>| {
            Ok(of_source(cx, source).task(Prepare {
                bold: ArrayFile::of(source, fit.time_last)?,
                voxels: voxels.clone(),
                cut: cut.clone(),
                preparation,
                tr: fit.tr,
                sidecar: (fit.tr.is_none() && is_volume(source)).then(|| Sidecar::of(source)),
                needs_tr: fit.needs_tr(),
            }))
        };
        let of_tests = tests.iter().map(|source| prepare(source, &Later::ready(Cut::Repeats)));
        let prepared =
            sources.iter().map(|source| prepare(source, &cut)).chain(of_tests).collect::<Result<Vec<_>>>()?;
        let (prepared, voxels) = cx.peek("the lengths of the runs", &Later::all(prepared).zip(&voxels)).await?;

        let tr = prepared[0].tr;
        for (source, other) in sources.iter().chain(&tests).zip(&prepared) {
            if let Some((first, own)) = tr.zip(other.tr).filter(|(first, own)| (first / own - 1.0).abs() > 1e-4) {
                bail!("{} has a `tr` of {first} s, but {} has {own} s", sources[0].path, source.path);
            }
        }
        let (of_bold, of_tests) = prepared.split_at(sources.len());
        let (placed, runs): (Vec<_>, Vec<_>) =
            place(cx, &sources, of_bold, fit.run_onsets.is_some()).into_iter().unzip();
        let test = tests.first().map(|first| (of_tests[0].runs[0].samples, first.path.to_string()));
        for (source, other) in tests.iter().zip(of_tests) {
            let (own, (samples, first)) = (other.runs[0].samples, test.as_ref().expect("there is a repeat"));
            ensure!(
                own == *samples,
                "repeats must be equally long, but {first} has {samples} samples and {} has {own}",
                source.path
            );
        }
        let repeats: Vec<_> = of_tests.iter().flat_map(|prepared| prepared.runs.clone()).collect();
        let (roles, has_repeats) = (roles(fit, &placed)?, repeats.len() > 1);
        let block = tr.map_or(1, |tr| ((fit.block / tr).round_ties_even() as usize).max(1));
        check_sizes(fit, &roles.training.iter().map(|&run| placed[run].samples).collect::<Vec<_>>(), block)?;
        let pooled = cx.task(Pool { count: voxels.count, runs: runs.clone(), repeats });
        let runs = pooled.map(|pooled| runs.into_iter().chain(pooled.test.clone()).collect());
        Ok(Layout { voxels, tr, block, placed, test, has_repeats, roles, pooled, runs })
    }
}

fn of_source(cx: &Cx, source: &Source) -> Cx {
    cx.of(Labels { subject: cx.labels().subject.clone(), ..source.labels.clone() })
}

/// The subject's files. Those that serve every subject may include a run that this one leaves out.
pub fn included(cx: &Cx, matches: &Matches) -> Result<Vec<Source>> {
    let mut sources = cx.sources(matches)?;
    sources.retain(|source| cx.membership().includes(of_source(cx, source).labels()));
    ensure!(!sources.is_empty(), "every file of `{}` is excluded", matches.input);
    Ok(sources)
}

fn place(cx: &Cx, sources: &[Source], prepared: &[Prepared], is_cut: bool) -> Vec<(Placed, Run)> {
    let mut placed = Vec::new();
    for (source, Prepared { runs, .. }) in sources.iter().zip(prepared) {
        let (mut start, total) = (0, runs.iter().map(|run| run.samples).sum());
        for (number, run) in (1..).zip(runs) {
            let mut labels = of_source(cx, source).labels().clone();
            if is_cut {
                labels.run = Some(format!("{number}").as_str().into());
            }
            if cx.membership().includes(&labels) {
                let shown = source.path.to_string();
                placed.push((Placed { labels, start, total, samples: run.samples, shown }, run.clone()));
            }
            start += run.samples;
        }
    }
    placed
}

fn roles(fit: &Fit, placed: &[Placed]) -> Result<Roles> {
    let names: Vec<Label> = placed.iter().map(|run| run.labels.run_id().unwrap_or_else(|| "1".into())).collect();
    let mut is_test = vec![false; placed.len()];
    for wanted in fit.test_runs.iter() {
        let wanted = match wanted {
            RunName::Text(name) => Label::from(name.strip_prefix("run-").unwrap_or(name)),
            RunName::Number(number) => number.to_string().as_str().into(),
        };
        let Some(run) = names.iter().position(|name| name.same_number(&wanted)) else {
            let names: Vec<_> = names.iter().map(Label::to_string).collect();
            bail!("`test_runs` has `{wanted}`, but the runs are {}", names.join(", "));
        };
        is_test[run] = true;
    }
    let (mut testing, training): (Vec<_>, Vec<_>) = (0..placed.len()).partition(|&run| is_test[run]);
    ensure!(!training.is_empty(), "`test_runs` and `exclude` leave no run to train on");
    testing.extend(fit.test_bold.as_ref().map(|_| placed.len()));
    Ok(Roles { training, testing })
}

/// Whether the training runs, of these lengths, can be split as `cv` asks.
fn check_sizes(fit: &Fit, lengths: &[usize], block: usize) -> Result<()> {
    let (runs, is_nested) = (lengths.len(), !fit.has_test());
    let advice = "mark runs with `{run}` or `run_onsets`, or use `cv = \"bootstrap\"`";
    match fit.cv {
        Validation::Named(Scheme::Bootstrap) => {
            let count = blocks(lengths, block).len();
            ensure!(count >= 3, "the bootstrap needs 3 blocks, and the training runs have {count}; shorten `block`");
        }
        Validation::Named(Scheme::Runs) => ensure!(
            runs >= 2 + usize::from(is_nested),
            "`cv = \"runs\"` needs 2 training runs, or 3 without a test set, and there are {runs}; give `cv` a number of \
             folds, {advice}"
        ),
        Validation::Folds(folds) => {
            ensure!(runs >= 2 || !is_nested, "with one run and no test set there is nothing to hold out; {advice}");
            let held = if is_nested { lengths.iter().copied().max().unwrap_or(0) } else { 0 };
            let samples = lengths.iter().sum::<usize>() - held;
            ensure!(folds <= samples, "`cv` asks for {folds} folds of {samples} training samples");
        }
    }
    Ok(())
}

/// The message follows the name of the list.
pub fn check_onsets(onsets: &[usize]) -> Result<()> {
    ensure!(onsets.first() == Some(&0), "must start with 0, since samples count from 0");
    ensure!(onsets.is_sorted_by(|a, b| a < b), "must rise");
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct ReadOnsets {
    onsets: Later<ArrayFile>,
}

impl Job for ReadOnsets {
    const OP: &str = "encoding.fit.onsets";
    type Out = Cut;

    fn run(&self, io: &Io) -> Result<Cut> {
        let (values, shown) = (self.onsets.open(io)?.values()?, format!("the `run_onsets` in {}", self.onsets));
        ensure!(
            values.iter().all(|value| *value >= 0.0 && value.fract() == 0.0),
            "{shown} must be whole numbers of samples"
        );
        let onsets: Vec<_> = values.into_iter().map(|value| value as usize).collect();
        check_onsets(&onsets).map_err(|error| cohortex_task::anyhow!("{shown} {error}"))?;
        Ok(Cut::At(onsets))
    }
}
