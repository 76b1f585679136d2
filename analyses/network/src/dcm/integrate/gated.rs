//! Models with gates, in which only the neural activity is nonlinear.

use std::collections::BTreeMap;

use cohortex_numerics::vectorised;

use super::blood::{Step, add_product};
use super::system::{Influence, Linear, Region, System, dot};
use super::timeline::Timeline;
use super::{Pack, Stepper, ZERO};

const LONGEST_STEP: f64 = 0.5;

/// Runge-Kutta steps for the activity; the vessels follow exactly the cubic through its values and slopes.
pub struct Gated<'a> {
    gates: &'a [Influence],
    /// By level of the inputs.
    linear: Vec<Linear>,
    /// By kind of segment.
    routes: Vec<Route>,
    /// By length of step, and region.
    steps: Vec<Vec<Step>>,
    work: Vec<Pack>,
}

#[derive(Clone, Copy)]
struct Route {
    level: usize,
    pieces: usize,
    seconds: f64,
    step: usize,
}

impl<'a> Gated<'a> {
    pub fn new(system: &'a System, timeline: &Timeline) -> Option<Self> {
        system.blood_speed()?;
        let linear: Vec<_> = timeline.levels.iter().map(|inputs| system.linear(inputs)).collect();
        let (mut routes, mut steps, mut known) = (Vec::new(), Vec::new(), BTreeMap::new());
        for kind in &timeline.kinds {
            let length = kind.bins as f64 * timeline.bin;
            let pieces = (length * linear[kind.level].speed()?.max(1.0 / LONGEST_STEP)).ceil();
            let seconds = length / pieces;
            let step = *known.entry(seconds.to_bits()).or_insert_with(|| {
                steps.push(system.blood.iter().map(|blood| vectorised!(blood.step(seconds))).collect());
                steps.len() - 1
            });
            routes.push(Route { level: kind.level, pieces: pieces as usize, seconds, step });
        }
        Some(Self { gates: &system.gates, linear, routes, steps, work: vec![ZERO; 4 * system.size()] })
    }
}

#[inline(always)]
fn neural_slope(linear: &Linear, gates: &[Influence], activity: &[Pack], slope: &mut [Pack]) {
    let size = activity.len();
    let (coupling, drive) = (&linear.coupling[..size * size], &linear.drive[..size]);
    for target in 0..size {
        slope[target] = dot(&coupling[target * size..][..size], activity, drive[target]);
    }
    for gate in gates {
        slope[gate.target] = (gate.strength * activity[gate.by]).mul_add(activity[gate.source], slope[gate.target]);
    }
}

impl Stepper for Gated<'_> {
    #[inline(always)]
    fn step(&mut self, kind: usize, state: &mut [Region]) -> Option<()> {
        let (Route { level, pieces, seconds, step }, size) = (self.routes[kind], state.len());
        let (linear, steps) = (&self.linear[level], &self.steps[step][..size]);
        let (first, work) = self.work.split_at_mut(size);
        let (trial, work) = work.split_at_mut(size);
        let (slope, work) = work.split_at_mut(size);
        let sum = &mut work[..size];
        let [sixth, third, half, whole] = [6.0, 3.0, 2.0, 1.0].map(|parts| seconds / parts);

        for region in 0..size {
            trial[region] = state[region].activity;
        }
        neural_slope(linear, self.gates, trial, first);
        for _ in 0..pieces {
            for region in 0..size {
                trial[region] = first[region].mul_add(Pack::splat(half), state[region].activity);
                sum[region] = first[region].mul_add(Pack::splat(sixth), state[region].activity);
            }
            for reach in [half, whole] {
                neural_slope(linear, self.gates, trial, slope);
                for region in 0..size {
                    trial[region] = slope[region].mul_add(Pack::splat(reach), state[region].activity);
                    sum[region] = slope[region].mul_add(Pack::splat(third), sum[region]);
                }
            }
            neural_slope(linear, self.gates, trial, slope);
            for region in 0..size {
                trial[region] = slope[region].mul_add(Pack::splat(sixth), sum[region]);
            }
            neural_slope(linear, self.gates, trial, slope);
            for region in 0..size {
                let (Step { decay, driven }, mut vessels) = (&steps[region], [ZERO; 4]);
                add_product(&mut vessels, state[region].activity, &driven[0]);
                add_product(&mut vessels, first[region], &driven[1]);
                add_product(&mut vessels, trial[region], &driven[2]);
                add_product(&mut vessels, slope[region], &driven[3]);
                decay.add(&state[region].vessels, &mut vessels);
                state[region] = Region { activity: trial[region], vessels };
                first[region] = slope[region];
            }
        }
        Some(())
    }
}

/// SPM's treatment: linear between knots, with the coupling, the gates and the vascular drive counted twice.
pub struct Knotted<'a> {
    pub system: &'a System,
    pub timeline: &'a Timeline,
}

impl Stepper for Knotted<'_> {
    #[inline(always)]
    fn step(&mut self, kind: usize, state: &mut [Region]) -> Option<()> {
        let (Self { system, timeline }, size) = (self, state.len());
        let kind = &timeline.kinds[kind];
        let mut linear = system.linear(&timeline.levels[kind.level]);
        for (at_knot, region) in linear.vascular.iter_mut().zip(state.iter()) {
            *at_knot = region.activity;
        }
        for (drive, row) in linear.drive.iter_mut().zip(system.coupling.chunks_exact(size)) {
            *drive = dot(row, &linear.vascular, *drive);
        }
        for &Influence { by, target, source, strength } in &system.gates {
            linear.coupling[target * size + source] += strength * state[by].activity;
            linear.coupling[target * size + by] += strength * state[source].activity;
        }
        system.advance(&linear, kind.bins as f64 * timeline.bin, state)
    }
}
