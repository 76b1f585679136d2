//! Mixed and fixed effects. On a grid of τ² the weights ignore the draw, so each level is one matrix product over all
//! draws. That screens the voxels; only those that could pass their draw's floor get their exact τ².

use cohortex_numerics::elementary::ln;
use cohortex_numerics::ttest::Tail;
use cohortex_numerics::vectorised;

use crate::batch::{Batch, INFINITE, ONE, WIDTH, ZERO, dot, factor, triangle, whiten};
use crate::group::design::Hypothesis;
use crate::group::draws::{Draw, Extremes, Vectors, directions, set_lanes};
use crate::group::maps::Tile;
use crate::group::reml::{Reml, Voxels, ln_determinant, ln_product, pair_products};

/// Between levels, in logarithms.
const STEP: f64 = 0.5;
/// Half a step away, t is at most about this many times as large, plus `T_SHIFT`.
const T_FACTOR: f64 = 1.14;
const T_SHIFT: f64 = 0.15;
/// With variances further apart than this factor the cost can have several valleys, so all are searched.
const WIDE: f64 = 30.0;

/// What one draw's levels have shown so far.
#[derive(Clone, Copy)]
struct Screen {
    lowest_cost: Batch,
    level: Batch,
    /// The lowest cost among the levels whose t comes near the floor.
    lowest_near: Batch,
}

const UNSEEN: Screen = Screen { lowest_cost: INFINITE, level: INFINITE, lowest_near: INFINITE };

pub struct Weighted<'a> {
    draws: &'a [Draw],
    tail: Tail,
    is_mixed: bool,
    rank: usize,
    reml: Reml,
    vectors: Vectors<f64, 2>,
    /// For shuffles, which move the weights against the design: each draw's products of two vectors.
    pairs: Option<Vectors<f64, 2>>,
    tile: Voxels,
    screens: Vec<Screen>,
    /// Updating `screens` in place would compile to masked stores, which are slow.
    next_screens: Vec<Screen>,
    /// The draws and lanes that passed the screen.
    passed: Vec<(usize, usize)>,
    candidates: Voxels,
}

impl<'a> Weighted<'a> {
    pub fn new(hypothesis: &Hypothesis, draws: &'a [Draw], tail: Tail, is_mixed: bool) -> Self {
        let (basis, subjects) = (&hypothesis.basis, hypothesis.basis[0].len());
        let placed = |vectors: &[Vec<f64>]| {
            Vectors::<f64, 2>::new(draws.iter().flat_map(|draw| vectors.iter().map(|vector| draw.place(vector))))
        };
        Self {
            draws,
            tail,
            is_mixed,
            rank: basis.len(),
            reml: Reml::new(basis),
            vectors: placed(basis),
            pairs: hypothesis.shuffles.then(|| placed(&pair_products(basis))),
            tile: Voxels::new(subjects),
            screens: vec![UNSEEN; draws.len()],
            next_screens: vec![UNSEEN; draws.len()],
            passed: Vec::new(),
            candidates: Voxels::new(subjects),
        }
    }

    pub fn add(&mut self, tile: &Tile, residuals: &[Batch], voxels: &[u32], extremes: &mut [Extremes]) {
        self.tile.effects.copy_from_slice(residuals);
        self.tile.set_variances(tile.variances);
        let steps = if self.is_mixed { (self.tile.range(self.reml.dof()) / STEP).ceil() as u32 } else { 0 };
        self.screens.fill(UNSEEN);
        for step in 0..=steps {
            self.screen(self.tile.least * (STEP * f64::from(step)).exp(), extremes);
        }

        let is_wide = self.is_mixed && self.tile.greatest_excess().exceeds(self.tile.least * WIDE) != 0;
        // How far a valley's floor can lie below its nearest level; otherwise only a near tie counts.
        let slack = if is_wide { 0.5 + self.reml.dof() as f64 * STEP * STEP / 8.0 } else { 0.05 };
        self.passed.clear();
        for (draw, screen) in self.screens.iter().enumerate() {
            let passing = (screen.lowest_cost + slack).exceeds(screen.lowest_near) & tile.valid;
            self.passed.extend(set_lanes(passing).map(|lane| (draw, lane)));
        }
        for first in (0..self.passed.len()).step_by(WIDTH) {
            let t = self.exact(first, is_wide);
            for (&(draw, lane), t) in self.passed[first..].iter().zip(t.0) {
                extremes[draw].add(voxels[lane], t as f32);
            }
        }
    }

    fn screen(&mut self, level: Batch, extremes: &[Extremes]) {
        let Self { reml, vectors, pairs, tile, screens, next_screens, .. } = self;
        let screens = screens.iter().zip(next_screens);
        let (rank, [one_way, other_way]) = (self.rank, directions(self.tail).map(f64::from));
        vectorised!({
            reml.weigh(tile, level);
            let common = level.map(ln) * reml.dof() as f64 - ln_product(&reml.weights)
                + dot(&reml.values, &tile.effects) / level;
            let with_determinant = common + ln_determinant(&reml.factor, rank);
            let per_root = ONE / level.sqrt();
            for value in &mut reml.values {
                *value = *value * per_root;
            }
            let matrices = match pairs {
                Some(pairs) => pairs.times(&reml.weights),
                None => &mut [],
            };
            let draws = vectors.times(&reml.values).chunks_exact_mut(rank).zip(screens).zip(extremes);
            for (draw, ((side, (screen, next)), extremes)) in draws.enumerate() {
                let (t, cost) = if rank == 1 {
                    let t = side[0] * reml.factor[0];
                    (t, (-t).mul_add(t, with_determinant))
                } else if matrices.is_empty() {
                    whiten(&reml.factor, side);
                    (side[rank - 1], with_determinant - dot(side, side))
                } else {
                    let matrix = &mut matrices[draw * triangle(rank)..][..triangle(rank)];
                    factor(matrix, rank);
                    whiten(matrix, side);
                    (side[rank - 1], common + ln_determinant(matrix, rank) - dot(side, side))
                };
                let near = f64::from(extremes.floor()) - T_SHIFT;
                let near = Batch::splat(near * if near > 0.0 { 1.0 / T_FACTOR } else { T_FACTOR });
                let extremity = (t * one_way).max(t * other_way);
                *next = Screen {
                    lowest_cost: cost.min(screen.lowest_cost),
                    level: cost.if_below(screen.lowest_cost, level, screen.level),
                    lowest_near: near.if_below(extremity, cost, INFINITE).min(screen.lowest_near),
                };
            }
        });
        std::mem::swap(&mut self.screens, &mut self.next_screens);
    }

    /// The t of the batch of candidates that starts at `first`.
    fn exact(&mut self, first: usize, is_wide: bool) -> Batch {
        let Self { reml, tile, candidates, is_mixed, .. } = self;
        let mut start = ZERO;
        for place in 0..WIDTH {
            let (draw, lane) = self.passed[(first + place).min(self.passed.len() - 1)];
            let (Draw { order, signs }, lane) = (&self.draws[draw], lane % WIDTH);
            let rows = candidates.effects.iter_mut().zip(&mut candidates.excess);
            for ((effect, excess), (&subject, sign)) in rows.zip(order.iter().zip(signs)) {
                effect[place] = sign * tile.effects[subject as usize][lane];
                excess[place] = tile.excess[subject as usize][lane];
            }
            (candidates.least[place], start[place]) = (tile.least[lane], self.screens[draw].level[lane]);
        }
        match (*is_mixed, is_wide) {
            (false, _) => vectorised!(reml.fit(candidates, start)),
            (true, false) => reml.refine(candidates, start, STEP.exp())[1],
            (true, true) => reml.minimise(candidates)[1],
        }
    }
}
