//! What is done to a series in the frequency domain: the fit's start, and surrogates.

use std::f64::consts::TAU;

use cohortex_task::Stream;
use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;

#[derive(Default)]
pub struct Fourier(RealFftPlanner<f64>);

impl Fourier {
    fn spectrum(&mut self, mut series: Vec<f64>) -> Vec<Complex64> {
        let forward = self.0.plan_fft_forward(series.len());
        let mut spectrum = forward.make_output_vec();
        forward.process(&mut series, &mut spectrum).expect("the lengths are the plan's");
        spectrum
    }

    fn series(&mut self, mut spectrum: Vec<Complex64>, length: usize) -> Vec<f64> {
        let mut series = vec![0.0; length];
        spectrum[0].im = 0.0;
        if length.is_multiple_of(2) {
            spectrum[length / 2].im = 0.0;
        }
        self.0.plan_fft_inverse(length).process(&mut spectrum, &mut series).expect("the lengths are the plan's");
        series.iter().map(|value| value / length as f64).collect()
    }

    /// Wiener's estimate of what `response` was convolved with, for noise as strong as that input.
    pub fn deconvolve(&mut self, series: &[f64], response: &[f64]) -> Vec<f64> {
        let mut padded = response.to_vec();
        padded.resize(series.len(), 0.0);
        let pairs = self.spectrum(series.to_vec()).into_iter().zip(self.spectrum(padded));
        self.series(pairs.map(|(y, h)| h.conj() * y / (h.norm_sqr() + 1.0)).collect(), series.len())
    }

    /// A series with the same mean and power spectrum, and random phases.
    pub fn scramble(&mut self, series: &[f64], stream: &mut Stream) -> Vec<f64> {
        let mut spectrum = self.spectrum(series.to_vec());
        for coefficient in &mut spectrum[1..series.len().div_ceil(2)] {
            *coefficient *= Complex64::cis(TAU * stream.uniform());
        }
        self.series(spectrum, series.len())
    }
}
