//! Power spectra: for the figure, and for the share of mains noise in a component.

use std::f32::consts::PI;
use std::sync::Arc;

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use realfft::num_complex::Complex;
use realfft::{RealFftPlanner, RealToComplex};

use crate::figures::thinned;

/// The stretches of each channel and run that the figure's spectrum is made from.
const STRETCHES: usize = 6;

/// The sum of the periodograms of stretches of one length.
#[derive(Clone)]
pub struct Periodogram {
    rate: f64,
    transform: Arc<dyn RealToComplex<f32>>,
    samples: Vec<f32>,
    terms: Vec<Complex<f32>>,
    scratch: Vec<Complex<f32>>,
    power: Vec<f64>,
}

impl Periodogram {
    /// Stretches last at least `seconds`.
    pub fn new(rate: f64, seconds: f64) -> Self {
        let transform =
            RealFftPlanner::new().plan_fft_forward(((rate * seconds) as usize).clamp(16, 1 << 20).next_power_of_two());
        let (samples, terms, scratch) =
            (transform.make_input_vec(), transform.make_output_vec(), transform.make_scratch_vec());
        Self { rate, power: vec![0.0; terms.len()], transform, samples, terms, scratch }
    }

    pub fn length(&self) -> usize {
        self.samples.len()
    }

    /// A shorter stretch is padded with zeros.
    pub fn add(&mut self, stretch: &[f32]) {
        self.samples[..stretch.len()].copy_from_slice(stretch);
        self.samples[stretch.len()..].fill(0.0);
        self.transform
            .process_with_scratch(&mut self.samples, &mut self.terms, &mut self.scratch)
            .expect("the buffers are the plan's");
        self.power.iter_mut().zip(&self.terms).for_each(|(power, term)| *power += f64::from(term.norm_sqr()));
    }

    fn frequencies(&self) -> impl Iterator<Item = f64> + use<> {
        let step = self.rate / self.length() as f64;
        (0..self.power.len()).map(move |bin| bin as f64 * step)
    }

    /// The share of the power that lies within `reach` of a frequency.
    pub fn share_near(&self, hertz: f64, reach: f64) -> f64 {
        let near = self.frequencies().zip(&self.power).filter(|(frequency, _)| (frequency - hertz).abs() <= reach);
        near.map(|(_, power)| power).sum::<f64>() / self.power.iter().sum::<f64>()
    }
}

/// Welch's estimate of the mean channel's power density, from stretches spread over each run.
pub struct Spectrum {
    periodogram: Periodogram,
    taper: Vec<f32>,
    /// The sum of the squared tapers of all stretches.
    weight: f64,
}

impl Spectrum {
    pub fn new(rate: f64) -> Self {
        let periodogram = Periodogram::new(rate, 2.0);
        let taper =
            (0..periodogram.length()).map(|at| (PI * at as f32 / periodogram.length() as f32).sin().powi(2)).collect();
        Self { periodogram, taper, weight: 0.0 }
    }

    /// Adds a channel of `length` samples.
    pub fn add(&mut self, length: usize, value: impl Fn(usize) -> f32) {
        let size = self.taper.len();
        let count = STRETCHES.min(length / size);
        for start in (0..count).map(|stretch| (length - size) * (2 * stretch + 1) / (2 * count)) {
            let mut stretch: Vec<_> = (start..start + size).map(&value).collect();
            let mean = stretch.iter().sum::<f32>() / size as f32;
            stretch.iter_mut().zip(&self.taper).for_each(|(value, taper)| *value = (*value - mean) * taper);
            self.periodogram.add(&stretch);
            self.weight += 0.375 * size as f64;
        }
    }

    fn layer(&self, name: &str, colour: Colour) -> Layer {
        let density = |power: &f64| 2.0 * power / (self.weight * self.periodogram.rate);
        let (frequencies, densities): (Vec<_>, Vec<_>) =
            self.periodogram.frequencies().zip(self.periodogram.power.iter().map(density)).skip(1).unzip();
        // Far below any amplifier's noise, the filters' stop bands would take up the whole axis.
        let decibels = thinned(&densities).iter().map(|density| (10.0 * density.log10()).max(-50.0)).collect();
        Layer::new(name, colour, Mark::Line { x: thinned(&frequencies), y: decibels })
    }
}

/// Nothing, if the runs are too short for a spectrum.
pub fn figure(before: &Spectrum, after: &Spectrum) -> Option<Figure> {
    let layers = vec![before.layer("before", Colour::Muted), after.layer("after", Colour::Series(0))];
    let plot = Plot { x: Axis::new("Frequency (Hz)"), y: Axis::new("Power (dB of µV²/Hz)"), layers };
    let figure = Figure::new("Spectrum before and after", Content::Plot(plot));
    (before.weight > 0.0).then(|| figure.caption("The mean over EEG channels, from stretches spread over each run."))
}
