//! A model's features, from the user's files to one matrix that matches the responses.

use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Cx, Io, Job, Later, Matches, Needs, Result, Source, Unkeyed, bail, ensure};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::layout::{Layout, included};
use crate::arrays::{ArrayFile, listed};
use crate::dense::Stored;
use crate::design::Features;

/// Holds nothing of the subject, so that all who saw the same stimuli share it and what follows from it.
#[derive(Serialize, Deserialize)]
pub struct ReadFeatures {
    files: Vec<FeatureFile>,
    /// One for all the repeats, or one for each.
    test: Vec<FeatureFile>,
}

#[derive(Serialize, Deserialize)]
struct FeatureFile {
    array: Later<ArrayFile>,
    /// How many samples it must have.
    samples: usize,
    /// The first sample and the length of each run that it gives.
    runs: Vec<(usize, usize)>,
    /// The responses that it must match.
    responses: Unkeyed<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadOut {
    /// A [`Features`].
    pub features: Blob,
    pub count: usize,
}

pub fn order(
    cx: &Cx,
    layout: &Layout,
    inputs: (&Matches, Option<&Matches>),
    time_last: bool,
) -> Result<Later<ReadOut>> {
    let file = |source: &Source, samples, responses: String| {
        let array = ArrayFile::of(source, time_last)?;
        anyhow::Ok(FeatureFile { array, samples, runs: vec![(0, samples)], responses: Unkeyed(responses) })
    };
    let sources = included(cx, inputs.0)?;
    let is_unused = |source: &&Source| !layout.placed.iter().any(|run| run.labels.pairs_with(&source.labels));
    if let Some(extra) = sources.iter().find(is_unused) {
        bail!("`bold` has no run for {}; add the run, or list it under `exclude`", extra.path);
    }
    let mut files: Vec<FeatureFile> = Vec::new();
    for run in &layout.placed {
        let source = cx.of(run.labels.clone()).source(inputs.0)?;
        if run.total == run.samples || source.labels.run.is_some() {
            let which = if run.total == run.samples { String::new() } else { format!("{} of ", run.labels) };
            files.push(file(&source, run.samples, format!("{which}{}", run.shown))?);
            continue;
        }
        if files.is_empty() {
            files.push(FeatureFile { runs: Vec::new(), ..file(&source, run.total, run.shown.clone())? });
        }
        files[0].runs.push((run.start, run.samples));
    }
    let test = match inputs.1.zip(layout.test.as_ref()) {
        Some((test, (samples, shown))) => {
            included(cx, test)?.iter().map(|source| file(source, *samples, shown.clone())).collect::<Result<_>>()?
        }
        None => Vec::new(),
    };
    Ok(cx.task(ReadFeatures { files, test }))
}

impl Job for ReadFeatures {
    const OP: &str = "encoding.fit.features";
    type Out = ReadOut;

    fn needs(&self) -> Needs {
        Needs::memory(4 * self.files.iter().chain(&self.test).map(|file| file.array.memory()).sum::<u64>())
    }

    fn run(&self, io: &Io) -> Result<ReadOut> {
        let files: Vec<_> = self.files.iter().chain(&self.test).collect();
        let arrays = files.iter().map(|file| file.array.open(io)).collect::<Result<Vec<_>>>()?;
        for (FeatureFile { array: shown, samples, responses, .. }, array) in files.iter().zip(&arrays) {
            let (found, responses) = (array.samples(), &responses.0);
            let hint = match array.names {
                Some(_) if found + 1 == *samples => "; a table's first row must be its header",
                None if array.width() == *samples => "; time may be its other axis: see `time_last`",
                _ => "",
            };
            ensure!(
                found == *samples,
                "{shown} has {found} samples of features, but {responses} has {samples} of responses{hint}"
            );
        }
        let training = &arrays[..self.files.len()];
        let is_named = training.iter().all(|array| array.names.is_some());
        let names: Vec<String> = match is_named {
            true => IndexSet::<&String>::from_iter(training.iter().flat_map(|array| array.names.iter().flatten()))
                .into_iter()
                .cloned()
                .collect(),
            false => (0..arrays[0].width()).map(|number| number.to_string()).collect(),
        };
        ensure!(!names.is_empty(), "{} has no features", arrays[0].shown);
        if let Some(short) = training.iter().find(|array| is_named && array.width() < names.len()) {
            io.warn(format!("{} lacks features that other runs have; they are 0 there", short.shown));
        }
        let (mut values, mut runs) = (Vec::new(), Vec::new());
        for (at, (file, array)) in files.iter().zip(&arrays).enumerate() {
            let (own, dropped) = array.read_as(&names, is_named, &arrays[0].shown)?;
            if at > training.len() {
                let (first, other) = (&self.test[0].array, &file.array);
                ensure!(
                    values.ends_with(own.values()),
                    "the runs of `test_bold` are repeats of one stimulus, but {first} and {other} differ; use `test_runs`"
                );
                continue;
            }
            if !dropped.is_empty() {
                io.warn(format!(
                    "only the `test_features` in {} have {}, so they are dropped",
                    file.array,
                    listed(&dropped)
                ));
            }
            for &(start, samples) in &file.runs {
                values.extend_from_slice(&own.values()[start * names.len()..][..samples * names.len()]);
                runs.push(samples);
            }
        }
        let (count, values) = (names.len(), Stored(Matrix::new(runs.iter().sum(), names.len(), values)));
        Ok(ReadOut { features: io.put_value(&Features { names, is_named, runs, values })?, count })
    }
}
