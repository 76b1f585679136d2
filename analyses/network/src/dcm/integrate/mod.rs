//! A model's predicted signal and its derivatives. Forward differences run side by side in vector lanes.

mod bilinear;
mod blood;
mod gated;
mod system;
mod timeline;

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::vectorised;

use self::bilinear::Bilinear;
use self::gated::{Gated, Knotted};
use self::system::{REST, Region, System};
use self::timeline::Timeline;
use super::Scheme;
use super::data::Data;
use super::model::Model;

/// Lane 0 holds the parameters as they are, and alone decides step sizes. Each other lane moves one of them.
type Pack = Lanes<f64, { MOVED + 1 }>;
const MOVED: usize = 7;
const ZERO: Pack = Lanes([0.0; MOVED + 1]);

/// How many terms of the series of exp(`reach`) leave out less than 1e-11.
fn taylor_terms(reach: f64) -> usize {
    let (mut terms, mut term) = (0, 1.0);
    while term > 1e-11 && terms < 1000 {
        terms += 1;
        term *= reach / terms as f64;
    }
    terms
}

trait Stepper {
    /// Moves the state across a segment of this kind. `None` if the model has diverged.
    fn step(&mut self, kind: usize, state: &mut [Region]) -> Option<()>;
}

pub struct Predictor<'a> {
    model: &'a Model,
    scheme: Scheme,
    timeline: Timeline,
    output: Output,
}

struct Output {
    te: f64,
    step: f64,
    /// For each sample: e^v, e^q and their ratio in lane 0, which is the same in every pack.
    exponentials: Vec<[f64; 3]>,
    signal: Vec<Vec<f64>>,
    slopes: Vec<Matrix>,
}

impl<'a> Predictor<'a> {
    pub fn new(model: &'a Model, data: &Data, te: f64, scheme: Scheme) -> Self {
        let timeline = Timeline::new(data, scheme == Scheme::Spm12 && model.has_gates());
        let (size, volumes) = (model.regions.len(), data.volumes());
        let output = Output {
            te,
            step: scheme.difference_step(),
            exponentials: vec![[1.0; 3]; timeline.samples.len()],
            signal: vec![vec![0.0; volumes]; size],
            slopes: vec![Matrix::zeros(volumes, model.parameters.len().next_multiple_of(MOVED) + 1); size],
        };
        Self { model, scheme, timeline, output }
    }

    /// Each region's signal, runs end to end. `None` if the model has diverged.
    pub fn predict(&mut self, values: &[f64]) -> Option<&[Vec<f64>]> {
        self.run_pack(values, 0)?;
        Some(&self.output.signal)
    }

    /// The signals, and each region's derivatives as [volume, parameter], with at least one further column that
    /// is the caller's to use.
    pub fn linearise(&mut self, values: &[f64]) -> Option<(&[Vec<f64>], &mut [Matrix])> {
        (0..values.len()).step_by(MOVED).try_for_each(|first| self.run_pack(values, first))?;
        Some((&self.output.signal, &mut self.output.slopes))
    }

    fn run_pack(&mut self, values: &[f64], first: usize) -> Option<()> {
        let mut packs: Vec<_> = values.iter().map(|&value| Pack::splat(value)).collect();
        for (lane, pack) in (1..=MOVED).zip(&mut packs[first..]) {
            pack[lane] += self.output.step;
        }
        let (system, timeline) = (&System::new(self.model, &packs, self.scheme), &self.timeline);
        match self.scheme {
            _ if system.gates.is_empty() => self.output.fill(Bilinear::new(system, timeline)?, system, timeline, first),
            Scheme::Exact => self.output.fill(Gated::new(system, timeline)?, system, timeline, first),
            Scheme::Spm12 => self.output.fill(Knotted { system, timeline }, system, timeline, first),
        }
    }
}

impl Output {
    fn fill(&mut self, mut stepper: impl Stepper, system: &System, timeline: &Timeline, first: usize) -> Option<()> {
        let mut state = vec![REST; system.size()];
        vectorised!({
            let mut sample = 0;
            for segments in &timeline.runs {
                state.fill(REST);
                for segment in segments {
                    // The commonest sizes get their loops unrolled.
                    match state.len() {
                        3 => stepper.step(segment.kind, &mut state[..3])?,
                        4 => stepper.step(segment.kind, &mut state[..4])?,
                        _ => stepper.step(segment.kind, &mut state)?,
                    }
                    for _ in 0..segment.samples {
                        let (region, row) = timeline.samples[sample];
                        let signal = self.observe(sample, &state[region], system.epsilon, first == 0);
                        let slopes = (signal - signal[0]) * (1.0 / self.step);
                        self.signal[region][row] = signal[0];
                        self.slopes[region].row_mut(row)[first..first + MOVED].copy_from_slice(&slopes.0[1..]);
                        sample += 1;
                    }
                }
            }
            Some(())
        })
    }

    #[inline(always)]
    fn observe(&mut self, sample: usize, region: &Region, epsilon: Pack, is_first_pack: bool) -> Pack {
        let [_, _, v, q] = region.vessels;
        if is_first_pack {
            let (volume, deoxy) = (v[0].exp(), q[0].exp());
            self.exponentials[sample] = [volume, deoxy, deoxy / volume];
        }
        let [volume, deoxy, ratio] = self.exponentials[sample];
        let (dv, dq, one) = (v - v[0], q - q[0], Pack::splat(1.0));
        let outside = (one - small_exp(dq) * deoxy) * (69.316 * self.te);
        let inside = (one - small_exp(dq - dv) * ratio) * epsilon * (10.0 * self.te);
        (outside + inside + (one - epsilon) * (one - small_exp(dv) * volume)) * 4.0
    }
}

/// For the tiny differences between lanes.
#[inline(always)]
fn small_exp(x: Pack) -> Pack {
    let one = Pack::splat(1.0);
    x.mul_add(Pack::splat(1.0 / 6.0), Pack::splat(0.5)).mul_add(x, one).mul_add(x, one)
}
