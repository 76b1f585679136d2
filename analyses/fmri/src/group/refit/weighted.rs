//! Mixed and fixed effects. A grid of τ² screens the voxels; only those that could pass their draw's floor get their
//! exact τ².

use cohortex_numerics::ttest::Tail;
use cohortex_numerics::vectorised;

use super::screen::Screen;
use crate::batch::{Batch, INFINITE, Singles, WIDTH, ZERO, dot, single};
use crate::group::design::Hypothesis;
use crate::group::draws::{Draw, Extremes, directions, set_lanes};
use crate::group::hints::signs;
use crate::group::maps::Tile;
use crate::group::reml::{Reml, Voxels, ln_product};

/// Between levels, in logarithms.
const STEP: f64 = 0.5;
/// Half a step away, t is at most about this many times as large, plus `T_SHIFT`.
const T_FACTOR: f32 = 1.14;
const T_SHIFT: f32 = 0.15;
/// The same for t interpolated to the floor of a valley that is not flat.
const FINE_FACTOR: f32 = 1.04;
const FINE_SHIFT: f32 = 0.05;
/// With variances further apart than this factor the cost can have several valleys.
const WIDE: f64 = 30.0;

/// What one draw's levels have shown so far.
#[derive(Clone, Copy)]
struct Lowest {
    cost: Singles,
    /// The same among the levels whose t comes near the floor.
    near: Singles,
}

/// A voxel and draw that passed the screen.
struct Candidate {
    draw: usize,
    lane: usize,
    /// The level at which the cost's one valley lies, over the least; none if all levels must be searched.
    start: Option<f64>,
    t: f32,
}

pub struct Weighted<'a> {
    draws: &'a [Draw],
    tail: Tail,
    is_mixed: bool,
    reml: Reml,
    screen: Screen,
    tile: Voxels,
    /// Each level over the least.
    levels: Vec<f64>,
    /// For each level and draw.
    costs: Vec<Singles>,
    t: Vec<Singles>,
    // For each draw.
    near: Vec<f32>,
    lowest: Vec<Lowest>,
    candidates: Vec<Candidate>,
    gathered: Voxels,
}

impl<'a> Weighted<'a> {
    pub fn new(hypothesis: &Hypothesis, draws: &'a [Draw], tail: Tail, is_mixed: bool) -> Self {
        let (subjects, zero) = (hypothesis.basis[0].len(), Singles::default());
        Self {
            draws,
            tail,
            is_mixed,
            reml: Reml::new(&hypothesis.basis),
            screen: Screen::new(hypothesis, draws),
            tile: Voxels::new(subjects),
            levels: Vec::new(),
            costs: Vec::new(),
            t: Vec::new(),
            near: vec![0.0; draws.len()],
            lowest: vec![Lowest { cost: zero, near: zero }; draws.len()],
            candidates: Vec::new(),
            gathered: Voxels::new(subjects),
        }
    }

    pub fn add(&mut self, tile: &Tile, residuals: &[Batch], voxels: &[u32], extremes: &mut [Extremes]) {
        self.tile.effects.copy_from_slice(residuals);
        self.tile.set_variances(tile.variances);
        let (own, dof) = (&self.tile, self.reml.dof());
        let count = 1 + if self.is_mixed { (vectorised!(own.range(dof)) / STEP).ceil() as usize } else { 0 };
        self.levels.extend((self.levels.len()..count).map(|step| (STEP * step as f64).exp()));
        self.costs.resize(self.levels.len() * self.draws.len(), Singles::default());
        self.t.resize(self.costs.len(), Singles::default());
        for (near, extremes) in self.near.iter_mut().zip(&*extremes) {
            *near = lowered(extremes.floor(), T_FACTOR, T_SHIFT);
        }
        (0..count).for_each(|step| self.screen_level(step));

        self.list_candidates(tile.valid, count, extremes);
        // A search that ends at the edge of its valley leaves its candidate for the second round.
        for has_start in [true, false] {
            let all = self.candidates.iter().enumerate();
            let chosen: Vec<usize> =
                all.filter(|(_, one)| one.start.is_some() == has_start).map(|(at, _)| at).collect();
            chosen.chunks(WIDTH).for_each(|batch| self.solve(batch));
        }
        for &Candidate { draw, lane, t, .. } in &self.candidates {
            extremes[draw].add(voxels[lane], t);
        }
    }

    fn screen_level(&mut self, step: usize) {
        let Self { reml, screen, tile, near, lowest, .. } = self;
        let (level, row) = (tile.least * self.levels[step], step * near.len()..(step + 1) * near.len());
        let (costs, t) = (&mut self.costs[row.clone()], &mut self.t[row]);
        let (own, tile) = (&mut *reml, &*tile);
        let common = vectorised!({
            own.weigh(tile, level);
            dot(&own.values, &tile.effects) / level - ln_product(&own.weights) + STEP * (step * own.dof()) as f64
        });
        screen.run(reml, &level, &common, costs, t);

        let ([one_way, other_way], infinite) = (directions(self.tail), Singles::splat(f32::INFINITY));
        // A small difference of large terms has lost its digits.
        let least_sound = single(Batch::splat(2e4).if_below(common, common * 1e-3, -INFINITE));
        vectorised!(for (((lowest, &cost), &t), &near) in lowest.iter_mut().zip(&*costs).zip(&*t).zip(&*near) {
            let before = if step == 0 { Lowest { cost: infinite, near: infinite } } else { *lowest };
            let if_near = Singles::splat(near).if_below((t * one_way).max(t * other_way), cost, infinite);
            // Such a cost, or NaN, passes whatever the rest show.
            let if_near = least_sound.if_below(cost, if_near, -infinite);
            *lowest = Lowest { cost: cost.min(before.cost), near: if_near.min(before.near) };
        });
    }

    fn list_candidates(&mut self, valid: u16, levels: usize, extremes: &[Extremes]) {
        let is_wide = self.is_mixed && self.tile.greatest_excess().exceeds(self.tile.least * WIDE) != 0;
        // How far a valley's floor can lie below its nearest level; otherwise only a near tie counts.
        let slack = if is_wide { 0.5 + self.reml.dof() as f64 * STEP * STEP / 8.0 } else { 0.05 } as f32;
        self.candidates.clear();
        for (draw, lowest) in self.lowest.iter().enumerate() {
            let bound = lowest.cost + lowest.cost.abs() * 1e-6 + slack;
            for lane in set_lanes(signs(lowest.near - bound) & valid) {
                let cost = |step: usize| self.costs[step * self.draws.len() + draw][lane % WIDTH];
                let (mut valleys, mut valley, mut before) = (0, 0, f32::INFINITY);
                for step in 0..levels {
                    let (here, after) = (cost(step), if step + 1 < levels { cost(step + 1) } else { f32::INFINITY });
                    let is_valley = (here < before) & (here <= after) & (here < bound[lane % WIDTH]);
                    (valleys, valley, before) =
                        (valleys + usize::from(is_valley), valley + step * usize::from(is_valley), here);
                }
                let mut start = None;
                if valleys == 1 && lowest.near[lane % WIDTH].is_finite() {
                    let (offset, extremity) = self.interpolate(draw, lane, valley, levels);
                    if !is_wide && extremity < lowered(extremes[draw].floor(), FINE_FACTOR, FINE_SHIFT) {
                        continue;
                    }
                    start = Some(self.levels[valley] * (1.0 + STEP * f64::from(offset)));
                }
                self.candidates.push(Candidate { draw, lane, start, t: 0.0 });
            }
        }
    }

    /// How many steps from the level `valley` the cost's parabola is lowest, and how extreme t is there. At either end
    /// of the grid, the more extreme of the two levels.
    #[inline(always)]
    fn interpolate(&self, draw: usize, lane: usize, valley: usize, levels: usize) -> (f32, f32) {
        let [one_way, other_way] = directions(self.tail);
        let places =
            [valley.saturating_sub(1), valley, (levels - 1).min(valley + 1)].map(|step| step * self.draws.len() + draw);
        let [a, b, c] = places.map(|place| self.t[place][lane % WIDTH]).map(|t| (t * one_way).max(t * other_way));
        if valley == 0 || valley + 1 == levels {
            return (0.0, a.max(c));
        }
        let [before, here, after] = places.map(|place| self.costs[place][lane % WIDTH]);
        let offset = 0.5 * (before - after) / ((before - here) + (after - here));
        (offset, b + 0.5 * offset * (c - a + offset * (a - 2.0 * b + c)))
    }

    /// Finds the t of these candidates, which all have a start or all lack one.
    fn solve(&mut self, batch: &[usize]) {
        let Self { reml, tile, gathered, candidates, .. } = self;
        let mut start = ZERO;
        for place in 0..WIDTH {
            let candidate = &candidates[batch[place.min(batch.len() - 1)]];
            let (Draw { order, signs }, lane) = (&self.draws[candidate.draw], candidate.lane % WIDTH);
            let rows = gathered.effects.iter_mut().zip(&mut gathered.excess);
            for ((effect, excess), (&subject, sign)) in rows.zip(order.iter().zip(signs)) {
                effect[place] = sign * tile.effects[subject as usize][lane];
                excess[place] = tile.excess[subject as usize][lane];
            }
            (gathered.least[place], start[place]) =
                (tile.least[lane], tile.least[lane] * candidate.start.unwrap_or(1.0));
        }
        let [level, t] = match (self.is_mixed, candidates[batch[0]].start) {
            (false, _) => [start, vectorised!(reml.fit(gathered, start))],
            (true, Some(_)) => reml.refine(gathered, start, STEP.exp()),
            (true, None) => reml.minimise(gathered),
        };
        let reach = 0.999 * STEP.exp();
        for (place, &index) in batch.iter().enumerate() {
            let is_at_edge = level[place] > reach * start[place]
                || (reach * level[place] < start[place] && level[place] > self.gathered.least[place]);
            let candidate = &mut self.candidates[index];
            (candidate.t, candidate.start) = (t[place] as f32, candidate.start.filter(|_| !is_at_edge));
        }
    }
}

/// The least t from which a factor and then a shift can reach `floor`.
fn lowered(floor: f32, factor: f32, shift: f32) -> f32 {
    (floor - shift) * if floor > shift { 1.0 / factor } else { factor }
}
