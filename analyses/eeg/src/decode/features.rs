//! The trials that an analysis uses, and their channel means in each window.

use cohortex_formats::expr::Expr;
use cohortex_formats::table::Levels;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Io, Job, Needs, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::axes::{Axes, SLACK, Span};
use crate::epochs::{Epochs, Opened};

/// The cost of exact folds grows with the square of the trials.
const TRIAL_LIMIT: usize = 50_000;
const WINDOW_LIMIT: f64 = 10_000.0;

#[derive(Serialize, Deserialize)]
pub struct Extract {
    pub epochs: Epochs,
    pub target: Expr,
    pub by: Option<String>,
    pub times: Option<Span>,
    pub every: f64,
    pub width: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Extracted {
    /// With the windows' centres as times.
    pub axes: Blob,
    /// The levels of `by` and their [`Features`]; without `by`, one that has no name.
    pub levels: Vec<(String, Blob)>,
    /// For each row of the trial table, whether it has an epoch.
    pub kept: Blob,
}

#[derive(Serialize, Deserialize)]
pub struct Features {
    /// The length of the trial table, and the rows of it that are used.
    pub table_length: usize,
    pub rows: Vec<usize>,
    pub labels: Vec<bool>,
    pub runs: Vec<usize>,
    /// For each window, trials × channels.
    pub windows: Vec<Vec<f32>>,
}

impl Features {
    pub fn counts(&self) -> [usize; 2] {
        [false, true].map(|class| self.labels.iter().filter(|&&label| label == class).count())
    }

    pub fn window(&self, window: usize) -> Matrix {
        let (values, trials) = (&self.windows[window], self.rows.len());
        Matrix::new(trials, values.len() / trials, values.iter().map(|&value| value.into()).collect())
    }
}

impl Job for Extract {
    const OP: &str = "eeg.decode.features";
    type Out = Extracted;

    fn needs(&self) -> Needs {
        Needs::memory(self.epochs.size())
    }

    fn run(&self, io: &Io) -> Result<Extracted> {
        let epochs = self.epochs.open(io)?;
        let centres = self.centres(&epochs.axes)?;
        let windows =
            centres.iter().map(|&centre| self.samples(&epochs.axes.times, centre)).collect::<Result<Vec<_>>>()?;
        let mut levels = self.levels(&epochs, windows.len())?;
        let mut level_of = vec![None; epochs.table.len()];
        for (level, (_, features)) in levels.iter().enumerate() {
            features.rows.iter().for_each(|&row| level_of[row] = Some(level));
        }
        epochs.for_each(io, |row, epoch| {
            let Some(level) = level_of[row] else { return };
            for (values, samples) in levels[level].1.windows.iter_mut().zip(&windows) {
                let channels = epoch.chunks_exact(epochs.axes.times.len());
                values.extend(channels.map(|channel| mean(&channel[samples.clone()])));
            }
        })?;
        Ok(Extracted {
            levels: levels.into_iter().map(|(name, level)| Ok((name, io.put_value(&level)?))).collect::<Result<_>>()?,
            kept: io.put_value(&epochs.kept)?,
            axes: io.put_value(&Axes { times: centres, ..epochs.axes })?,
        })
    }
}

fn mean(values: &[f32]) -> f32 {
    let (fours, rest) = values.as_chunks::<4>();
    let sums = fours.iter().fold([0.0; 4], |sums, four| std::array::from_fn(|i| sums[i] + f64::from(four[i])));
    (sums.into_iter().chain(rest.iter().map(|&value| value.into())).sum::<f64>() / values.len() as f64) as f32
}

impl Extract {
    fn centres(&self, axes: &Axes) -> Result<Vec<f64>> {
        let [first, last] = self.times.map_or([0.0, axes.span().0[1]], |times| times.0);
        let steps = ((last - first + SLACK) / self.every).floor();
        ensure!(steps >= 0.0, "the epochs end before time 0; give `times` within {}", axes.span());
        ensure!(steps < WINDOW_LIMIT, "`times` and `every`, in seconds, give over {WINDOW_LIMIT} windows, the limit");
        // Rounded, so that tables say 0.075 and not 0.07500000000000001.
        Ok((0..=steps as u32).map(|step| ((first + f64::from(step) * self.every) * 1e12).round() / 1e12).collect())
    }

    fn samples(&self, times: &[f64], centre: f64) -> Result<std::ops::Range<usize>> {
        let [start, end] = [-0.5, 0.5].map(|side| times.partition_point(|&t| t < centre + side * self.width - SLACK));
        ensure!(
            start < end,
            "the window at {centre} s holds no sample of the epochs, which last from {} to {} s; change `times` or `width`",
            times[0],
            times[times.len() - 1]
        );
        Ok(start..end)
    }

    fn levels(&self, epochs: &Opened, windows: usize) -> Result<Vec<(String, Features)>> {
        let targets = self.target.numbers_at(&epochs.table, &epochs.used)?;
        let Levels { names, codes } = match &self.by {
            Some(column) => epochs.table.column(column)?.levels(),
            None => Levels { names: vec![String::new()], codes: vec![Some(0); epochs.table.len()] },
        };
        let mut levels = Vec::new();
        for (level, name) in names.into_iter().enumerate() {
            let used = epochs
                .used
                .iter()
                .zip(&targets)
                .filter(|&(&row, target)| codes[row] == Some(level) && !target.is_nan());
            let (rows, labels): (Vec<_>, Vec<_>) = used.map(|(&row, &target)| (row, target != 0.0)).unzip();
            if rows.is_empty() && self.by.is_some() {
                continue;
            }
            let runs = rows.iter().map(|&row| epochs.runs[row]).collect();
            let features =
                Features { table_length: codes.len(), rows, labels, runs, windows: vec![Vec::new(); windows] };
            let [zeros, ones] = features.counts();
            let place = self.by.as_ref().map(|column| format!(" where `{column}` is {name}")).unwrap_or_default();
            ensure!(
                zeros.min(ones) >= 2,
                "`{}` is true for {ones} trials and false for {zeros}{place}; each class needs 2 trials or more",
                self.target
            );
            ensure!(
                zeros + ones <= TRIAL_LIMIT,
                "there are {} trials{place}; the limit is {TRIAL_LIMIT}",
                zeros + ones
            );
            levels.push((name, features));
        }
        ensure!(!levels.is_empty(), "no trial has a value for both `{}` and the column of `by`", self.target);
        Ok(levels)
    }
}
