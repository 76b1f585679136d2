//! Weighted least squares with a variance between subjects, τ², by restricted maximum likelihood.
//!
//! A voxel's *level* is τ² plus its least variance. Its weights, `level / (variance + τ²)`, are at most 1.

use cohortex_numerics::elementary::ln;
use cohortex_numerics::vectorised;

use crate::batch::{Batch, INFINITE, ONE, ZERO, dot, factor, triangle, unwhiten, weighted, whiten};

/// Between the levels of a scan, in logarithms.
const SCAN_STEP: f64 = 0.25;

/// A batch of voxels.
pub struct Voxels {
    pub effects: Vec<Batch>,
    /// Each subject's variance, less the least.
    pub excess: Vec<Batch>,
    pub least: Batch,
}

impl Voxels {
    pub fn new(subjects: usize) -> Self {
        Self { effects: vec![ZERO; subjects], excess: vec![ZERO; subjects], least: ONE }
    }

    #[inline(always)]
    pub fn set_variances(&mut self, variances: &[Batch]) {
        self.least = variances[0];
        for &variance in variances {
            self.least = self.least.min(variance);
        }
        for (excess, &variance) in self.excess.iter_mut().zip(variances) {
            *excess = variance - self.least;
        }
    }

    #[inline(always)]
    pub fn greatest_excess(&self) -> Batch {
        let mut greatest = ZERO;
        for &excess in &self.excess {
            greatest = greatest.max(excess);
        }
        greatest
    }

    /// The logarithm of the widest range of levels, from the least, that can hold a minimum. It holds for any order
    /// and signs of the effects: the cost rises once dof·level² exceeds Σ effect² times the greatest variance + τ².
    #[inline(always)]
    pub fn range(&self, dof: usize) -> f64 {
        let spread = dot(&self.effects, &self.effects) / dof as f64;
        let highest = (spread + (spread * (spread + self.greatest_excess() * 4.0)).sqrt()) * 0.5;
        (highest / self.least).0.into_iter().fold(1.0, f64::max).ln()
    }
}

/// The products of each pair of vectors, in the order of a lower triangle.
pub fn pair_products(basis: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let pairs = basis.iter().enumerate().flat_map(|(k, one)| basis[..=k].iter().map(move |other| (one, other)));
    pairs.map(|(one, other)| one.iter().zip(other).map(|(a, b)| a * b).collect()).collect()
}

/// The logarithm of the product of `values`.
#[inline(always)]
pub fn ln_product(values: &[Batch]) -> Batch {
    let mut sum = ZERO;
    for few in values.chunks(8) {
        let mut product = ONE;
        for &value in few {
            product = product * value;
        }
        sum += product.map(ln);
    }
    sum
}

/// The logarithm of a matrix's determinant, from its [`factor`].
#[inline(always)]
pub fn ln_determinant(factor: &[Batch], size: usize) -> Batch {
    let mut product = ONE;
    for row in 1..=size {
        product = product * factor[triangle(row) - 1];
    }
    product.map(ln) * -2.0
}

// These two loops stand apart because, among their callers' arithmetic, the compiler packs their lanes badly.
#[inline(never)]
fn set_weights(weights: &mut [Batch], weighted: &mut [Batch], voxels: &Voxels, level: &Batch) {
    let given = voxels.excess.iter().zip(&voxels.effects);
    vectorised!({
        let level = *level;
        for ((weight, value), (&excess, &effect)) in weights.iter_mut().zip(weighted).zip(given) {
            let own = level / (excess + level);
            (*weight, *value) = (own, own * effect);
        }
    });
}

/// Gives Σ weight and Σ (weight·residual)².
#[inline(never)]
fn square_weights(weights: &mut [Batch], residuals: &[Batch]) -> [Batch; 2] {
    vectorised!({
        let (mut sum, mut squares) = (ZERO, ZERO);
        for (weight, &residual) in weights.iter_mut().zip(residuals) {
            let (own, weighted) = (*weight, *weight * residual);
            (sum, squares, *weight) = (sum + own, weighted.mul_add(weighted, squares), own * own);
        }
        [sum, squares]
    })
}

pub struct Reml {
    basis: Vec<Vec<f64>>,
    pairs: Vec<Vec<f64>>,
    pub weights: Vec<Batch>,
    /// The weighted effects after [`weigh`](Self::weigh), and the residuals after [`fit`](Self::fit).
    pub values: Vec<Batch>,
    /// Of the weighted products of the basis.
    pub factor: Vec<Batch>,
    pub coefficients: Vec<Batch>,
    side: Vec<Batch>,
    squared: Vec<Batch>,
}

impl Reml {
    pub fn new(basis: &[Vec<f64>]) -> Self {
        let (rank, subjects) = (basis.len(), basis[0].len());
        let [weights, values, factor, squared, coefficients, side] =
            [subjects, subjects, triangle(rank), triangle(rank), rank, rank].map(|length| vec![ZERO; length]);
        Self {
            basis: basis.to_vec(),
            pairs: pair_products(basis),
            weights,
            values,
            factor,
            coefficients,
            side,
            squared,
        }
    }

    pub fn dof(&self) -> usize {
        self.weights.len() - self.basis.len()
    }

    /// Sets `weights`, `values` and `factor`.
    #[inline(always)]
    pub fn weigh(&mut self, voxels: &Voxels, level: Batch) {
        set_weights(&mut self.weights, &mut self.values, voxels, &level);
        for (entry, pair) in self.factor.iter_mut().zip(&self.pairs) {
            *entry = weighted(pair, &self.weights);
        }
        factor(&mut self.factor, self.basis.len());
    }

    /// Fits at one level, and gives the t of the last coefficient.
    #[inline(always)]
    pub fn fit(&mut self, voxels: &Voxels, level: Batch) -> Batch {
        self.weigh(voxels, level);
        for (coefficient, vector) in self.coefficients.iter_mut().zip(&self.basis) {
            *coefficient = weighted(vector, &self.values);
        }
        whiten(&self.factor, &mut self.coefficients);
        let t = self.coefficients[self.basis.len() - 1] / level.sqrt();
        unwhiten(&self.factor, &mut self.coefficients);
        self.values.copy_from_slice(&voxels.effects);
        for (&coefficient, vector) in self.coefficients.iter().zip(&self.basis) {
            for (residual, &value) in self.values.iter_mut().zip(vector) {
                *residual = (-coefficient).mul_add(Batch::splat(value), *residual);
            }
        }
        t
    }

    /// Minus twice the restricted log likelihood, less a constant.
    #[inline(always)]
    fn cost(&mut self, voxels: &Voxels, level: Batch) -> Batch {
        self.fit(voxels, level);
        let mut squares = ZERO;
        for (&weight, &residual) in self.weights.iter().zip(&self.values) {
            squares = (weight * residual).mul_add(residual, squares);
        }
        level.map(ln) * self.dof() as f64 - ln_product(&self.weights)
            + ln_determinant(&self.factor, self.basis.len())
            + squares / level
    }

    /// After [`fit`](Self::fit): the cost's slope in ln level is `trace − squares / level`. Spoils the weights.
    #[inline(always)]
    fn slope(&mut self) -> [Batch; 2] {
        let [mut trace, squares] = square_weights(&mut self.weights, &self.values);
        for (entry, pair) in self.squared.iter_mut().zip(&self.pairs) {
            *entry = weighted(pair, &self.weights);
        }
        for last in 0..self.basis.len() {
            let side = &mut self.side[..=last];
            side.fill(ZERO);
            side[last] = ONE;
            unwhiten(&self.factor, side);
            for (row, &value) in side.iter().enumerate() {
                let entries = &self.squared[triangle(row)..];
                trace -= value * (dot(&side[..row], entries) * 2.0 + value * entries[row]);
            }
        }
        [trace, squares]
    }

    /// The level of the minimum within a factor `reach` of `start`, and the last coefficient's t there.
    pub fn refine(&mut self, voxels: &Voxels, start: Batch, reach: f64) -> [Batch; 2] {
        let mut search = Search::new(start, reach, voxels.least);
        vectorised!({
            for _ in 0..64 {
                let t = self.fit(voxels, ONE / search.at);
                search.step(self.slope(), t);
                if search.going.exceeds(ZERO) == 0 {
                    break;
                }
            }
            [search.at.if_below(ONE / voxels.least, ONE / search.at, voxels.least), search.t]
        })
    }

    /// As [`refine`](Self::refine), for the global minimum: the better of a scan's two lowest valleys.
    pub fn minimise(&mut self, voxels: &Voxels) -> [Batch; 2] {
        let [lowest, second] = self.scan(voxels);
        let [level, t] = self.refine(voxels, lowest, SCAN_STEP.exp());
        if second == lowest {
            return [level, t];
        }
        let [other_level, other_t] = self.refine(voxels, second, SCAN_STEP.exp());
        let [cost, other_cost] = [level, other_level].map(|level| self.cost_apart(voxels, level));
        [other_cost.if_below(cost, other_level, level), other_cost.if_below(cost, other_t, t)]
    }

    fn cost_apart(&mut self, voxels: &Voxels, level: Batch) -> Batch {
        vectorised!(self.cost(voxels, level))
    }

    /// The levels of the lowest valley and of the second lowest, which is the same if there is one.
    fn scan(&mut self, voxels: &Voxels) -> [Batch; 2] {
        let dof = self.dof();
        let steps = (vectorised!(voxels.range(dof)) / SCAN_STEP).ceil() as u32;
        let (mut costs, mut levels) = ([INFINITE; 2], [voxels.least; 2]);
        let (mut before, mut here, mut level) = (INFINITE, self.cost_apart(voxels, voxels.least), voxels.least);
        for step in 0..=steps {
            let next = level * SCAN_STEP.exp();
            let after = if step < steps { self.cost_apart(voxels, next) } else { INFINITE };
            let valley = here.if_below(before.min(after), here, INFINITE);
            levels[1] = valley.if_below(costs[0], levels[0], valley.if_below(costs[1], level, levels[1]));
            levels[0] = valley.if_below(costs[0], level, levels[0]);
            costs = [costs[0].min(valley), costs[1].min(costs[0].max(valley))];
            (before, here, level) = (here, after, next);
        }
        [levels[0], costs[1].if_below(INFINITE, levels[1], levels[0])]
    }
}

/// A guarded secant search for the slope's zero in 1/level, where with equal variances it is a straight line.
struct Search {
    at: Batch,
    low: Batch,
    high: Batch,
    /// The point τ² = 0 if it is in the bracket and yet to be tried, else 0.
    edge: Batch,
    /// The last point and its slope.
    last: Option<[Batch; 2]>,
    t: Batch,
    /// 1 until a lane is done, then 0.
    going: Batch,
}

impl Search {
    fn new(start: Batch, reach: f64, least: Batch) -> Self {
        let (at, zero) = (ONE / start, ONE / least);
        let edge = zero.if_below(at * (reach + 1e-9), zero, ZERO);
        Self { at, low: at / reach, high: ZERO.if_below(edge, edge, at * reach), edge, last: None, t: ZERO, going: ONE }
    }

    #[inline(always)]
    fn step(&mut self, [trace, squares]: [Batch; 2], t: Batch) {
        let (at, slope) = (self.at, trace - squares * self.at);
        (self.low, self.high) = (ZERO.if_below(slope, at, self.low), ZERO.if_below(slope, self.high, at));
        self.edge = ZERO.if_below(slope, self.edge, ZERO);
        let (next, next_t, error) = match self.last {
            None => (trace / squares, t, INFINITE),
            Some([last, last_slope]) => {
                // The secant's error is about the product of its last two steps, and so is that of t along it.
                let (share, step) = (slope / (last_slope - slope), (at / last - 1.0).abs());
                (at + share * (at - last), t + share * (t - self.t), share.abs() * step * step.max(Batch::splat(1e-3)))
            }
        };
        let is_inside = self.low.if_below(next, next.if_below(self.high, ONE, ZERO), ZERO);
        let is_close = is_inside * error.if_below(Batch::splat(1e-7), ONE, ZERO);
        let is_stuck = (self.high - self.low).min(slope.abs() * self.high).if_below(self.high * 1e-10, ONE, ZERO);
        let otherwise = ZERO.if_below(self.edge, self.edge, (self.low * self.high).sqrt());
        self.t = ZERO.if_below(self.going, ZERO.if_below(is_close, next_t, t), self.t);
        self.at = is_stuck.if_below(self.going, ZERO.if_below(is_inside, next, otherwise), at);
        self.going = self.going * (ONE - is_close) * (ONE - is_stuck);
        self.last = Some([at, slope]);
    }
}
