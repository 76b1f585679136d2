//! Models with gates, in which only the neural activity is nonlinear.

use std::collections::BTreeMap;

use cohortex_numerics::vectorised;

use super::blood::{Decay, Step, Vessels, add_product};
use super::system::{Influence, Linear, Region, System, dot};
use super::timeline::Timeline;
use super::{Pack, Stepper, ZERO};

const LONGEST_STEP: f64 = 0.5;

/// Runge-Kutta steps for the activity; the vessels follow exactly the cubics through its values and slopes.
pub struct Gated<'a> {
    gates: &'a [Influence],
    /// By level of the inputs.
    linear: Vec<Linear>,
    /// By kind of segment: its level, and its place in `routes`.
    kinds: Vec<[usize; 2]>,
    routes: Vec<Route>,
    work: Vec<Pack>,
}

/// How a segment is crossed in equal steps.
struct Route {
    steps: usize,
    seconds: f64,
    /// By region, over the whole segment.
    decays: Vec<Decay>,
    /// By point between steps, then region: what the activity and its slope there leave in the vessels at the end.
    effects: Vec<[Vessels; 2]>,
}

impl Route {
    fn new(system: &System, length: f64, steps: usize) -> Self {
        let (size, seconds) = (system.size(), length / steps as f64);
        let (mut decays, mut effects) = (Vec::with_capacity(size), vec![[[ZERO; 4]; 2]; (steps + 1) * size]);
        vectorised!({
            for (region, blood) in system.blood.iter().enumerate() {
                let (Step { decay, driven }, mut rest) = (blood.step(seconds), Decay::none());
                for step in (0..steps).rev() {
                    for (index, driven) in driven.iter().enumerate() {
                        rest.add(driven, &mut effects[(step + index / 2) * size + region][index % 2]);
                    }
                    rest = rest.then(&decay);
                }
                decays.push(rest);
            }
            Self { steps, seconds, decays, effects }
        })
    }
}

impl<'a> Gated<'a> {
    pub fn new(system: &'a System, timeline: &Timeline) -> Option<Self> {
        system.blood_speed()?;
        let linear: Vec<_> = timeline.levels.iter().map(|inputs| system.linear(inputs)).collect();
        let (mut kinds, mut routes, mut known) = (Vec::new(), Vec::new(), BTreeMap::new());
        for kind in &timeline.kinds {
            let length = kind.bins as f64 * timeline.bin;
            let steps = (length * linear[kind.level].speed()?.max(1.0 / LONGEST_STEP)).ceil() as usize;
            let route = *known.entry((kind.bins, steps)).or_insert_with(|| {
                routes.push(Route::new(system, length, steps));
                routes.len() - 1
            });
            kinds.push([kind.level, route]);
        }
        Some(Self { gates: &system.gates, linear, kinds, routes, work: vec![ZERO; 3 * system.size()] })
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
        let ([level, route], size) = (self.kinds[kind], state.len());
        let (linear, Route { steps, seconds, decays, effects }) = (&self.linear[level], &self.routes[route]);
        let (trial, work) = self.work.split_at_mut(size);
        let (slope, work) = work.split_at_mut(size);
        let (sum, decays) = (&mut work[..size], &decays[..size]);
        let (whole, half) = (Pack::splat(*seconds), Pack::splat(seconds / 2.0));
        let (third, sixth) = (Pack::splat(seconds / 3.0), Pack::splat(seconds / 6.0));

        for region in 0..size {
            let before = std::mem::replace(&mut state[region].vessels, [ZERO; 4]);
            decays[region].add(&before, &mut state[region].vessels);
            trial[region] = state[region].activity;
        }
        for (point, effects) in effects.chunks_exact(size).enumerate() {
            neural_slope(linear, self.gates, trial, slope);
            for region in 0..size {
                let (activity, mut vessels) = (trial[region], state[region].vessels);
                add_product(&mut vessels, activity, &effects[region][0]);
                add_product(&mut vessels, slope[region], &effects[region][1]);
                state[region] = Region { activity, vessels };
                trial[region] = slope[region].mul_add(half, activity);
                sum[region] = slope[region].mul_add(sixth, activity);
            }
            if point == *steps {
                break;
            }
            for reach in [&half, &whole] {
                neural_slope(linear, self.gates, trial, slope);
                for region in 0..size {
                    trial[region] = slope[region].mul_add(*reach, state[region].activity);
                    sum[region] = slope[region].mul_add(third, sum[region]);
                }
            }
            neural_slope(linear, self.gates, trial, slope);
            for region in 0..size {
                trial[region] = slope[region].mul_add(sixth, sum[region]);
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
    #[inline(never)]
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
