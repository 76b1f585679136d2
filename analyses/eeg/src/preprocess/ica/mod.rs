//! Independent components: finding them, and choosing those of blinks and mains noise.

mod picard;

use cohortex_figure::Figure;
use cohortex_formats::eeg::find_channel;
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::{Eigen, Lu, Matrix, View, ViewMut, product, set_product};
use cohortex_task::{Context, Io, Result, ensure};
use serde::{Deserialize, Serialize};

use super::signal::{BLOCK, Moments, Signal};
use super::spatial::Mixing;
use super::spectrum::Periodogram;
use crate::figures::table_figure;
use crate::scalp;
use picard::Whitened;

/// Directions with a smaller share of the largest variance are taken to be lost to earlier stages.
const RANK_SHARE: f64 = 1e-9;
/// The largest components that are drawn, beside those that are removed.
const MAPS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Ica {
    /// The channels that see blinks.
    pub blink: Vec<String>,
    pub line: Option<f64>,
    pub blink_threshold: f64,
    pub line_threshold: f64,
    /// Components, from 1, that go or stay whatever their scores.
    pub remove: Vec<usize>,
    pub keep: Vec<usize>,
}

/// By falling variance.
pub struct Components {
    /// Components × channels read, for sources of variance 1.
    filters: Matrix,
    /// Components × EEG channels: the microvolts of one standard deviation.
    maps: Matrix,
    blink: Vec<f64>,
    line: Vec<f64>,
    has_converged: bool,
    samples: usize,
}

impl Ica {
    /// Takes the chosen components out of `mixing`, and gives the table of all.
    pub fn apply(&self, io: &Io, runs: &[Signal], mixing: &mut Mixing) -> Result<Table> {
        let components = self.fit(runs, mixing)?;
        let (count, samples) = (components.maps.rows(), components.samples);
        if samples < 20 * count * count {
            io.warn(format!(
                "ICA has {samples} samples for {count} components, and wants {} or more",
                20 * count * count
            ));
        }
        if !components.has_converged {
            io.warn("ICA did not converge; look at its maps");
        }
        let removed = self.choose(&components)?;
        components.remove(&removed, mixing);

        let variances: Vec<f64> = (0..count).map(|row| components.maps.row(row).iter().map(|x| x * x).sum()).collect();
        let table = Table::default()
            .with("component", 1..=count)
            .with("blink", &components.blink)
            .with("line", &components.line)
            .with("removed", &removed)
            .with("variance", variances.iter().map(|variance| variance / variances.iter().sum::<f64>()));
        let gone: Vec<_> = (0..count).filter(|&row| removed[row]).collect();
        if !self.blink.is_empty() && !components.blink.iter().any(|&r| r >= self.blink_threshold) {
            io.warn(format!(
                "no component follows `ica_blink` with an |r| of {}, so none is removed as blinks",
                self.blink_threshold
            ));
        }
        let map = |row: usize| {
            let largest = components.maps.row(row).iter().fold(0.0, |largest, x| x.abs().max(largest));
            let title = format!("{}{}", row + 1, if removed[row] { " (removed)" } else { "" });
            (title, components.maps.row(row).iter().map(|x| (x / largest) as f32).collect())
        };
        let maps = (0..count).filter(|&row| row < MAPS || removed[row]).map(map).collect();
        let figure = Figure::new("ICA maps", scalp::maps(&mixing.eeg_sites(), maps, "Weight"));
        io.show(
            &figure
                .caption("The largest components and those removed. `ica_remove` and `ica_keep` take these numbers.")
                .source("ica.tsv"),
        );
        if !gone.is_empty() {
            io.show(&table_figure("ICA components removed", &table.take(&gone)).source("ica.tsv"));
        }
        Ok(table)
    }

    pub fn choose(&self, components: &Components) -> Result<Vec<bool>> {
        let count = components.maps.rows();
        for (key, numbers) in [("ica_remove", &self.remove), ("ica_keep", &self.keep)] {
            let unknown = numbers.iter().find(|&&number| number > count);
            ensure!(unknown.is_none(), "`{key}` names component {}, but there are {count}", unknown.unwrap_or(&0));
        }
        let is_removed = |row: usize| {
            let by_rule = components.blink[row] >= self.blink_threshold || components.line[row] >= self.line_threshold;
            self.remove.contains(&(row + 1)) || (by_rule && !self.keep.contains(&(row + 1)))
        };
        Ok((0..count).map(is_removed).collect())
    }

    /// The runs are as they were read, and `mixing` has the spatial stages so far.
    pub fn fit(&self, runs: &[Signal], mixing: &Mixing) -> Result<Components> {
        let blink_rows =
            self.blink.iter().map(|name| find_channel(name, &mixing.sites, "ica_blink")).collect::<Result<Vec<_>>>()?;
        let (mut copy, mut moments, mut slow) =
            (Signal::default(), Moments::new(runs[0].channels), Moments::new(runs[0].channels));
        for run in runs {
            if !blink_rows.is_empty() {
                copy.copy_from(run);
                copy.filter(Some(1.0), Some(10.0), 4, &[]);
                slow.add(&copy);
            }
            high_pass(run, &mut copy);
            moments.add(&copy);
        }

        // The spatial stages act on the scatter matrix, in which a direction that they remove is then exactly gone.
        let spatial = mixing.eeg_rows();
        let eigen = Eigen::new(&product(&product(&spatial, &moments.scatter()), spatial.t()))?;
        let rank = eigen.rank(RANK_SHARE);
        ensure!(rank >= 2, "ICA needs at least two independent channels, and there are {rank}");
        let spreads: Vec<_> =
            eigen.values[..rank].iter().map(|value| (value / moments.count() as f64).sqrt()).collect();
        let scaled = |power| {
            Matrix::from_fn(rank, spatial.rows(), |row, column| eigen.vectors[(row, column)] * spreads[row].powi(power))
        };
        let whitening = product(&scaled(-1), &spatial);
        let data = whiten(runs, copy, &moments, &whitening);

        let picard::Unmixing { mut matrix, has_converged } = picard::unmix(&data);
        for row in 0..rank {
            let length = matrix.row(row).iter().map(|x| x * x).sum::<f64>().sqrt();
            matrix.row_mut(row).iter_mut().for_each(|x| *x /= length);
        }
        let maps =
            product(Lu::new(matrix.view()).context("ICA found no independent components")?.inverse().t(), &scaled(1));
        let (matrix, maps) = in_order(&matrix, &maps);
        let filters = product(&matrix, &whitening);
        let blink = largest_correlations(&filters, blink_rows.iter().map(|&row| mixing.matrix.row(row)), &slow);
        let line = self.line.map_or(vec![f64::NAN; rank], |hertz| line_shares(&data, &matrix, runs[0].rate, hertz));
        Ok(Components { filters, maps, blink, line, has_converged, samples: data.samples })
    }
}

impl Components {
    pub fn remove(&self, removed: &[bool], mixing: &mut Mixing) {
        let weights = Matrix::from_fn(self.maps.columns(), removed.len(), |channel, row| {
            if removed[row] { self.maps[(row, channel)] } else { 0.0 }
        });
        mixing.subtract(&product(&weights, &self.filters));
    }
}

/// Slow drifts are not independent between components, so the fit does without them.
fn high_pass(run: &Signal, copy: &mut Signal) {
    copy.copy_from(run);
    copy.filter(Some(1.0), None, 4, &[]);
}

/// Filters each run again, so that no third copy of them all is held.
fn whiten(runs: &[Signal], mut copy: Signal, moments: &Moments, whitening: &Matrix) -> Whitened {
    let (components, means) = (whitening.rows(), moments.means());
    let mut values = vec![0.0; runs.iter().map(|run| run.len().div_ceil(BLOCK)).sum::<usize>() * components * BLOCK];
    let (mut blocks, whitening) = (values.chunks_exact_mut(components * BLOCK), whitening.map(|value| value as f32));
    for run in runs {
        high_pass(run, &mut copy);
        for (rows, block) in copy.values.chunks_mut(BLOCK * run.width).zip(&mut blocks) {
            for row in rows.chunks_exact_mut(run.width) {
                row.iter_mut().zip(&means).for_each(|(value, &mean)| *value -= mean as f32);
            }
            let samples = View::strided(rows, rows.len() / run.width, run.channels, run.width);
            set_product(ViewMut::strided(block, components, samples.rows(), BLOCK), &whitening, samples.t());
        }
    }
    Whitened { components, samples: moments.count(), values }
}

/// The rows of both by the maps' falling size, and with each map's peak positive.
fn in_order(unmixing: &Matrix, maps: &Matrix) -> (Matrix, Matrix) {
    let size = |row: usize| maps.row(row).iter().map(|x| x * x).sum::<f64>();
    let sign =
        |row: usize| maps.row(row).iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).map_or(1.0, |peak| peak.signum());
    let mut order: Vec<_> = (0..maps.rows()).map(|row| (row, sign(row))).collect();
    order.sort_by(|a, b| size(b.0).total_cmp(&size(a.0)));
    let arrange = |matrix: &Matrix| {
        Matrix::from_fn(order.len(), matrix.columns(), |row, column| order[row].1 * matrix[(order[row].0, column)])
    };
    (arrange(unmixing), arrange(maps))
}

/// Each source's largest |r| with any of the channels; NaN without any. Both are weights on what `moments` holds.
fn largest_correlations<'a>(
    sources: &Matrix,
    channels: impl Iterator<Item = &'a [f64]> + Clone,
    moments: &Moments,
) -> Vec<f64> {
    let scatter = moments.scatter();
    let covariance =
        |a: &[f64], b: &[f64]| product(View::new(a, 1, a.len()), &product(&scatter, View::column_vector(b)))[(0, 0)];
    let largest = |source: &[f64]| {
        let correlation =
            |channel| covariance(source, channel) / (covariance(source, source) * covariance(channel, channel)).sqrt();
        channels.clone().map(|channel| correlation(channel).abs()).fold(f64::NAN, f64::max)
    };
    (0..sources.rows()).map(|row| largest(sources.row(row))).collect()
}

/// Each source's share of power within 1 Hz of the mains. In stretches of a minute, under 0.2% of a sine leaks out.
fn line_shares(data: &Whitened, unmixing: &Matrix, rate: f64, hertz: f64) -> Vec<f64> {
    let (count, unmixing) = (data.components, unmixing.map(|value| value as f32));
    let mut periodograms = vec![Periodogram::new(rate, 60.0); count];
    let length = periodograms[0].length();
    let mut sources = Matrix::zeros(count, length);
    for blocks in data.blocks().collect::<Vec<_>>().chunks(length / BLOCK) {
        for (&block, first) in blocks.iter().zip((0..).step_by(BLOCK)) {
            set_product(sources.view_mut().block(0..count, first..first + BLOCK), &unmixing, block);
        }
        periodograms
            .iter_mut()
            .enumerate()
            .for_each(|(row, periodogram)| periodogram.add(&sources.row(row)[..blocks.len() * BLOCK]));
    }
    periodograms.iter().map(|periodogram| periodogram.share_near(hertz, 1.0)).collect()
}
