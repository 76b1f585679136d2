//! What is done to each voxel's run before it is fitted.

use cohortex_numerics::linalg::{Matrix, Qr, product};
use cohortex_numerics::vectorised;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dense::{add_scaled, centre, dot, narrow, variance};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Detrend {
    /// Subtract a Savitzky-Golay smoothing.
    #[default]
    Savgol,
    /// Subtract a running median.
    Median,
    /// Leave the drift in.
    None,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Preparation {
    pub detrend: Detrend,
    /// In seconds.
    pub window: f64,
    pub order: usize,
    pub zscore: bool,
}

enum Trend {
    /// Row i gives the window's polynomial at its sample i.
    Polynomial(Matrix<f32>),
    Median(usize),
    None,
}

/// Prepares runs of one length.
pub struct Preparer {
    trend: Trend,
    zscore: bool,
    scratch: Vec<f32>,
}

impl Preparation {
    /// The samples in the window: an odd number that fits the run.
    pub fn width(&self, tr: f64, samples: usize) -> usize {
        2 * ((self.window / (2.0 * tr) + 1e-6) as usize).min(samples.saturating_sub(1) / 2) + 1
    }

    /// The least `width` at which the trend is not the signal itself.
    pub fn least_width(&self) -> usize {
        if self.detrend == Detrend::Savgol { self.order + 2 } else { 3 }
    }

    pub fn preparer(&self, width: usize) -> Preparer {
        let trend = match self.detrend {
            Detrend::Savgol => {
                let place = |row: usize| 2.0 * row as f64 / (width - 1) as f64 - 1.0;
                let powers = Matrix::from_fn(width, self.order + 1, |row, power| place(row).powi(power as i32));
                let basis = Qr::new(powers.view()).q;
                Trend::Polynomial(narrow(&product(&basis, basis.t())))
            }
            Detrend::Median => Trend::Median(width),
            Detrend::None => Trend::None,
        };
        Preparer { trend, zscore: self.zscore, scratch: Vec::new() }
    }
}

impl Preparer {
    /// False, and all zeros, if the series is constant or not finite.
    pub fn prepare(&mut self, series: &mut [f32]) -> bool {
        let values = &mut *series;
        let is_usable = vectorised!(self.try_to_prepare(values));
        if !is_usable {
            series.fill(0.0);
        }
        is_usable
    }

    #[inline(always)]
    fn try_to_prepare(&mut self, series: &mut [f32]) -> bool {
        let before = variance(series);
        if !(before > 0.0 && before.is_finite()) {
            return false;
        }
        match &self.trend {
            Trend::Polynomial(fits) => subtract_polynomials(series, fits, &mut self.scratch),
            Trend::Median(width) => subtract_medians(series, *width, &mut self.scratch),
            Trend::None => {}
        }
        // A series that is all trend leaves rounding errors, which scaling would pass off as a signal.
        let after = variance(series);
        if self.zscore {
            centre(series);
            let factor = after.sqrt().recip() as f32;
            series.iter_mut().for_each(|value| *value *= factor);
        }
        after > 1e-11 * before
    }
}

#[inline(always)]
fn subtract_polynomials(series: &mut [f32], fits: &Matrix<f32>, raw: &mut Vec<f32>) {
    centre(series);
    raw.clear();
    raw.extend_from_slice(series);
    let (count, width, half) = (series.len(), fits.rows(), fits.rows() / 2);
    for (offset, &weight) in fits.row(half).iter().enumerate() {
        add_scaled(&mut series[half..count - half], -weight, &raw[offset..]);
    }
    for edge in 0..half {
        series[edge] -= dot(fits.row(edge), &raw[..width]) as f32;
        series[count - 1 - edge] -= dot(fits.row(width - 1 - edge), &raw[count - width..]) as f32;
    }
}

#[inline(always)]
fn subtract_medians(series: &mut [f32], width: usize, mirrored: &mut Vec<f32>) {
    let half = width / 2;
    mirrored.clear();
    mirrored.extend(series[..half].iter().rev().chain(&*series).chain(series.iter().rev().take(half)));
    let mut sorted = mirrored[..width].to_vec();
    sorted.sort_by(f32::total_cmp);
    for (at, value) in series.iter_mut().enumerate() {
        *value -= sorted[half];
        let Some(&entering) = mirrored.get(at + width) else { break };
        let below = |bound: f32| sorted.iter().map(|&value| u32::from(value < bound)).sum::<u32>() as usize;
        let (from, to) = (below(mirrored[at]), below(entering));
        if to > from {
            sorted.copy_within(from + 1..to, from);
            sorted[to - 1] = entering;
        } else {
            sorted.copy_within(to..from, to + 1);
            sorted[to] = entering;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(detrend: Detrend, mut series: Vec<f32>) -> Option<Vec<f32>> {
        let preparation = Preparation { detrend, window: 10.0, order: 2, zscore: false };
        preparation.preparer(preparation.width(2.0, series.len())).prepare(&mut series).then_some(series)
    }

    #[test]
    fn trends_match_scipy() {
        // x - savgol_filter(x, 5, 2) and x - median_filter(x, 5, mode="reflect"), SciPy 1.17.
        let series = vec![2.0, 2.0, 5.0, 2.0, 1.0, 0.0, 1.0, 4.0, 9.0];
        let expected = [0.342_857, -1.171_429, 1.457_143, -0.857_143, 0.342_857, -0.171_429, 0.0, 0.0, 0.0];
        let found = prepared(Detrend::Savgol, series.clone()).unwrap();
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{found:?}");
        assert_eq!(prepared(Detrend::Median, series).unwrap(), [0.0, 0.0, 3.0, 0.0, 0.0, -1.0, 0.0, 0.0, 5.0]);
    }

    #[test]
    fn a_series_without_a_signal_is_unusable() {
        assert!(prepared(Detrend::None, vec![0.1; 9]).is_none());
        assert!(prepared(Detrend::None, vec![1.0, 2.0, f32::INFINITY]).is_none());
        assert!(prepared(Detrend::Savgol, (0..20).map(|at| at as f32).collect()).is_none());
    }
}
