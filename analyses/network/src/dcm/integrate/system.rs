//! The equations of motion for a pack of parameter vectors.

use cohortex_numerics::vectorised;

use super::blood::{self, Blood, Vessels, add_scaled};
use super::{Pack, ZERO, taylor_terms};
use crate::dcm::Scheme;
use crate::dcm::model::{Model, Parameter};

/// A model whose rates exceed this, per second, counts as diverged.
const FASTEST: f64 = 1e3;

#[derive(Clone, Copy)]
pub struct Region {
    pub activity: Pack,
    pub vessels: Vessels,
}

pub const REST: Region = Region { activity: ZERO, vessels: [ZERO; 4] };

/// An input's or a region's effect on the connection from `source` to `target`.
pub struct Influence {
    pub by: usize,
    pub target: usize,
    pub source: usize,
    pub strength: Pack,
}

pub struct System {
    /// Row by row, as [target, source].
    pub coupling: Vec<Pack>,
    modulation: Vec<Influence>,
    /// Input, target and strength.
    drives: Vec<(usize, usize, Pack)>,
    pub gates: Vec<Influence>,
    pub blood: Vec<Blood>,
    pub epsilon: Pack,
}

/// z' = coupling·z + drive, and the vessels are driven by z + `vascular`.
#[derive(Clone)]
pub struct Linear {
    pub coupling: Vec<Pack>,
    pub drive: Vec<Pack>,
    pub vascular: Vec<Pack>,
}

impl System {
    /// `values` has a pack for each of the model's parameters.
    pub fn new(model: &Model, values: &[Pack], scheme: Scheme) -> Self {
        let size = model.regions.len();
        let (mut coupling, mut transits) = (vec![ZERO; size * size], vec![ZERO; size]);
        let (mut modulation, mut drives, mut gates, mut decay, mut epsilon) = (vec![], vec![], vec![], ZERO, ZERO);
        let step = scheme.difference_step();
        for (&parameter, &value) in model.parameters.iter().zip(values) {
            // Connections sort first, so the self-connections are known by now.
            let influence = |by, target: usize, source: usize| {
                let strength = match scheme {
                    _ if target != source => value,
                    Scheme::Exact => value * coupling[target * size + target],
                    Scheme::Spm12 => value.map(|b| (b * step).exp_m1() / step) * coupling[target * size + target],
                };
                Influence { by, target, source, strength }
            };
            match parameter {
                Parameter::Connection { target, source } if target == source => {
                    coupling[target * size + source] = value.map(|log_scale| -0.5 * log_scale.exp());
                }
                Parameter::Connection { target, source } => coupling[target * size + source] = value,
                Parameter::Modulation { input, target, source } => modulation.push(influence(input, target, source)),
                Parameter::Drive { target, input } => drives.push((input, target, value / 16.0)),
                Parameter::Gate { region, target, source } => gates.push(influence(region, target, source)),
                Parameter::Transit(region) => transits[region] = value,
                Parameter::Decay => decay = value,
                Parameter::Epsilon => epsilon = value.map(f64::exp),
            }
        }
        let slopes = match scheme {
            Scheme::Exact => blood::exact_slopes(),
            Scheme::Spm12 => blood::differenced_slopes(step),
        };
        let blood = transits.into_iter().map(|transit| Blood::new(slopes, decay, transit)).collect();
        Self { coupling, modulation, drives, gates, blood, epsilon }
    }

    pub fn size(&self) -> usize {
        self.blood.len()
    }

    /// The system without its gates, under these inputs.
    pub fn linear(&self, inputs: &[f64]) -> Linear {
        let size = self.size();
        let (mut coupling, mut drive) = (self.coupling.clone(), vec![ZERO; size]);
        for &Influence { by, target, source, strength } in &self.modulation {
            coupling[target * size + source] += strength * inputs[by];
        }
        for &(input, target, strength) in &self.drives {
            drive[target] += strength * inputs[input];
        }
        Linear { coupling, drive, vascular: vec![ZERO; size] }
    }

    /// A bound on the vessels' rates of change, unless the model has diverged.
    pub fn blood_speed(&self) -> Option<f64> {
        bounded(self.blood.iter().map(Blood::speed))
    }

    /// Integrates exactly, by Taylor's series. `None` if the model has diverged.
    pub fn advance(&self, linear: &Linear, seconds: f64, state: &mut [Region]) -> Option<()> {
        let reach = linear.speed()?.max(self.blood_speed()?) * seconds;
        let pieces = (reach / 4.0).ceil();
        let (terms, seconds, size) = (taylor_terms(reach / pieces), seconds / pieces, self.size());
        let (mut term, mut activities) = (state.to_vec(), vec![ZERO; size]);
        vectorised!(for _ in 0..pieces as usize {
            term.copy_from_slice(state);
            for order in 1..=terms {
                let (factor, constant) = (seconds / order as f64, f64::from(order == 1));
                for (activity, term) in activities.iter_mut().zip(&term) {
                    *activity = term.activity;
                }
                for (region, (term, state)) in term.iter_mut().zip(state.iter_mut()).enumerate() {
                    let slope =
                        self.blood[region].slope(linear.vascular[region] * constant + term.activity, &term.vessels);
                    let row = &linear.coupling[region * size..][..size];
                    term.activity = dot(row, &activities, linear.drive[region] * constant) * factor;
                    term.vessels = [ZERO; 4];
                    add_scaled(&mut term.vessels, factor, &slope);
                    state.activity += term.activity;
                    add_scaled(&mut state.vessels, 1.0, &term.vessels);
                }
            }
        });
        Some(())
    }
}

impl Linear {
    /// A bound on the neural rates of change, unless the model has diverged.
    pub fn speed(&self) -> Option<f64> {
        bounded(self.coupling.chunks(self.drive.len()).map(|row| row.iter().map(|rate| rate[0].abs()).sum()))
    }
}

fn bounded(mut speeds: impl Iterator<Item = f64>) -> Option<f64> {
    speeds.try_fold(0.0, |most: f64, speed| (speed <= FASTEST).then(|| most.max(speed)))
}

#[inline(always)]
pub fn dot(row: &[Pack], values: &[Pack], mut sum: Pack) -> Pack {
    for (weight, value) in row.iter().zip(values) {
        sum = weight.mul_add(*value, sum);
    }
    sum
}
