//! Models without gates are linear within a segment, and few kinds of segment occur: each gets a propagator.

use cohortex_numerics::vectorised;

use super::blood::{Decay, add_product};
use super::system::{Linear, REST, Region, System};
use super::timeline::Timeline;
use super::{Pack, Stepper, ZERO};

pub struct Bilinear<'a> {
    system: &'a System,
    timeline: &'a Timeline,
    /// By length in bins, less one, and region.
    decays: Vec<Vec<Decay>>,
    /// By kind; none where the inputs are too rare to pay for one.
    propagators: Vec<Option<Propagator>>,
    activities: Vec<Pack>,
}

/// The states reached from unit activity in each region, then from rest under the drive.
type Propagator = Vec<Region>;

impl<'a> Bilinear<'a> {
    pub fn new(system: &'a System, timeline: &'a Timeline) -> Option<Self> {
        system.blood_speed()?;
        let (size, kinds) = (system.size(), &timeline.kinds);
        let decays = decays(system, timeline.bin, kinds.iter().map(|kind| kind.bins).max().unwrap_or(1));
        let mut by_level = vec![Vec::new(); timeline.levels.len()];
        kinds.iter().enumerate().for_each(|(index, kind)| by_level[kind.level].push(index));

        let (mut propagators, mut activities) = (vec![None; kinds.len()], vec![ZERO; size]);
        for (inputs, mut own) in timeline.levels.iter().zip(by_level) {
            if own.iter().map(|&kind| kinds[kind].uses).sum::<usize>() <= 2 * (size + 1) {
                continue;
            }
            own.sort_unstable_by_key(|&kind| kinds[kind].bins);
            let first = one_bin(system, system.linear(inputs), timeline.bin)?;
            let (mut reached, mut bins) = (first.clone(), 1);
            for kind in own {
                for _ in bins..kinds[kind].bins {
                    let (first, decays, reached, activities) = (&first, &decays[0], &mut reached, &mut activities);
                    vectorised!(for (column, state) in reached.chunks_exact_mut(size).enumerate() {
                        propagate(first, decays, column == size, activities, state);
                    });
                }
                bins = kinds[kind].bins;
                propagators[kind] = Some(reached.clone());
            }
        }
        Some(Self { system, timeline, decays, propagators, activities })
    }
}

fn decays(system: &System, bin: f64, longest: usize) -> Vec<Vec<Decay>> {
    let mut decays: Vec<Vec<Decay>> = vec![Vec::with_capacity(system.size()); longest];
    vectorised!({
        for blood in &system.blood {
            let first = blood.step(bin).decay;
            let mut reached = first;
            for decays in &mut decays {
                decays.push(reached);
                reached = reached.then(&first);
            }
        }
        decays
    })
}

fn one_bin(system: &System, driven: Linear, bin: f64) -> Option<Propagator> {
    let size = system.size();
    let free = Linear { drive: vec![ZERO; size], ..driven.clone() };
    let mut propagator = vec![REST; (size + 1) * size];
    for (column, state) in propagator.chunks_exact_mut(size).enumerate() {
        if column < size {
            state[column].activity = Pack::splat(1.0);
        }
        system.advance(if column < size { &free } else { &driven }, bin, state)?;
    }
    Some(propagator)
}

#[inline(always)]
fn propagate(propagator: &[Region], decays: &[Decay], is_driven: bool, activities: &mut [Pack], state: &mut [Region]) {
    let size = state.len();
    let (propagator, decays, activities) = (&propagator[..(size + 1) * size], &decays[..size], &mut activities[..size]);
    for region in 0..size {
        activities[region] = state[region].activity;
    }
    for region in 0..size {
        let mut next = if is_driven { propagator[size * size + region] } else { REST };
        for source in 0..size {
            let effect = &propagator[source * size + region];
            next.activity = effect.activity.mul_add(activities[source], next.activity);
            add_product(&mut next.vessels, activities[source], &effect.vessels);
        }
        decays[region].add(&state[region].vessels, &mut next.vessels);
        state[region] = next;
    }
}

impl Stepper for Bilinear<'_> {
    #[inline(always)]
    fn step(&mut self, kind: usize, state: &mut [Region]) -> Option<()> {
        let (timeline, bins) = (self.timeline, self.timeline.kinds[kind].bins);
        let Some(propagator) = &self.propagators[kind] else {
            let linear = self.system.linear(&timeline.levels[timeline.kinds[kind].level]);
            return self.system.advance(&linear, bins as f64 * timeline.bin, state);
        };
        propagate(propagator, &self.decays[bins - 1], true, &mut self.activities, state);
        Some(())
    }
}
