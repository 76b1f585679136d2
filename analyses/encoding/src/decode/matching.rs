//! Picking the likeliest of a set of stimuli: identification, and reconstruction from a library.

use cohortex_formats::table::Table;
use cohortex_numerics::linalg::Matrix;

use super::noise::log_likelihoods;
use crate::dense::{add_scaled, pieces, rows_of, spans, take_rows};

/// Observed rows whose likelihoods are held at once.
const BATCH: usize = 256;
/// Equal stimuli have likelihoods this close, as a share of their size.
const TIE: f64 = 1e-9;

pub struct Identification {
    pub table: Table,
    pub accuracy: f64,
    pub mean_rank: f64,
    /// Of the first items, observed by candidate, less each row's largest.
    pub likelihoods: Matrix<f32>,
}

/// Both matrices are whitened, sample by voxel, over runs of these lengths. Some run must hold a window.
pub fn identify(observed: &Matrix, predicted: &Matrix, runs: &[usize], window: usize) -> Identification {
    let whole: Vec<_> = spans(runs).flat_map(|run| run.start..run.start + run.len() / window * window).collect();
    let count = whole.len() / window;
    let windows =
        |series: &Matrix| Matrix::new(count, window * series.columns(), take_rows(series, &whole).into_values());
    let (observed, predicted) = (windows(observed), windows(predicted));
    let (mut table, mut hits, mut ranks) = (Table::new(["item", "chosen", "rank", "loglik"]), 0, 0);
    let mut shown = Matrix::zeros(count.min(BATCH), count.min(BATCH));
    for items in pieces(count, BATCH) {
        let likelihoods = log_likelihoods(&rows_of(&observed, items.clone()).to_matrix(), &predicted);
        for (item, row) in items.zip(likelihoods.values().chunks(count)) {
            let (best, tie) = (row.iter().copied().fold(f64::NEG_INFINITY, f64::max), TIE * row[item].abs());
            let chosen = row.iter().position(|&value| value >= best - tie);
            let rank = 1 + row.iter().filter(|&&value| value > row[item] + tie).count();
            table.push(&[&item, &chosen, &rank, &row[item]]);
            (hits, ranks) = (hits + usize::from(chosen == Some(item)), ranks + rank);
            if item < BATCH {
                shown.row_mut(item).iter_mut().zip(row).for_each(|(shown, value)| *shown = (value - best) as f32);
            }
        }
    }
    Identification {
        table,
        accuracy: hits as f64 / count as f64,
        mean_rank: ranks as f64 / count as f64,
        likelihoods: shown,
    }
}

pub struct Library {
    /// In the input's units.
    pub features: Matrix<f32>,
    /// The whitened response that each row predicts.
    pub predicted: Matrix,
    /// The rows of each of its films.
    pub films: Vec<usize>,
}

/// The rows for which the row `lag` before lies in the same run, each with that row.
fn standing_for(runs: &[usize], lag: isize) -> Vec<(usize, usize)> {
    let of_run = |run: std::ops::Range<usize>| {
        run.clone()
            .filter_map(move |row| Some((row, row.checked_add_signed(-lag).filter(|earlier| run.contains(earlier))?)))
    };
    spans(runs).flat_map(of_run).collect()
}

impl Library {
    /// The mean of each sample's `top` likeliest rows, and the table of those.
    pub fn reconstruct(&self, observed: &Matrix, runs: &[usize], lags: &[isize], top: usize) -> (Matrix<f32>, Table) {
        let mut lags = lags.to_vec();
        lags.sort_unstable();
        let lag = lags[(lags.len() - 1) / 2];
        let (candidates, samples) = (standing_for(&self.films, lag), standing_for(runs, lag));
        let mut means = Matrix::from_fn(observed.rows(), self.features.columns(), |_, _| f32::NAN);
        let (mut table, top) = (Table::new(["sample", "rank", "row", "loglik"]), top.min(candidates.len()));
        for batch in samples.chunks(BATCH).filter(|_| top > 0) {
            let responses = take_rows(observed, &batch.iter().map(|pair| pair.0).collect::<Vec<_>>());
            let likelihoods = log_likelihoods(&responses, &self.predicted);
            for (&(_, sample), row) in batch.iter().zip(likelihoods.values().chunks(self.predicted.rows())) {
                let order = |a: &(usize, usize), b: &(usize, usize)| row[b.0].total_cmp(&row[a.0]).then(a.cmp(b));
                let mut best = candidates.clone();
                best.select_nth_unstable_by(top - 1, order);
                best[..top].sort_by(order);
                means.row_mut(sample).fill(0.0);
                for (rank, &(matched, shown)) in (1_usize..).zip(&best[..top]) {
                    add_scaled(means.row_mut(sample), 1.0, self.features.row(shown));
                    table.push(&[&sample, &rank, &shown, &row[matched]]);
                }
                means.row_mut(sample).iter_mut().for_each(|sum| *sum /= top as f32);
            }
        }
        (means, table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_stands_for_the_row_a_median_delay_earlier() {
        let column = |values: &[f64]| Matrix::new(values.len(), 1, values.to_vec());
        let features = Matrix::new(4, 1, vec![10.0, 11.0, 12.0, 13.0]);
        let library = Library { features, predicted: column(&[0.0, 1.0, 2.0, 3.0]), films: vec![4] };
        let (means, table) = library.reconstruct(&column(&[9.0, 3.1, 0.0, 9.0, 2.1]), &[3, 2], &[2, 1], 1);
        assert_eq!(format!("{:?}", means.values()), "[12.0, 10.0, NaN, 11.0, NaN]");
        assert_eq!(table.numbers("sample").unwrap(), [0.0, 1.0, 3.0]);
    }

    #[test]
    fn windows_stay_within_runs_and_equal_candidates_share_a_rank() {
        let series = Matrix::new(7, 1, vec![1.0, 2.0, 50.0, 1.0, 2.0, 7.0, 8.0]);
        let found = identify(&series, &series, &[3, 4], 2);
        assert_eq!((found.table.numbers("chosen").unwrap(), found.mean_rank), (vec![0.0, 0.0, 2.0], 1.0));
    }
}
