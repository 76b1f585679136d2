//! Sixteen regressions on one design, in `f32`: as many labellings, or as many folds of one labelling.
//!
//! A fit that has converged stands still while the others go on, so its result does not depend on them.

use cohortex_numerics::elementary::exp_f32;
use cohortex_numerics::{vectorised, vectorised_512};

use super::design::Design;
use super::packed::{Packed, TILE, dot, tile_product};
use crate::sorting::{LANES, Wide};

const CHEAP_ROUNDS: usize = 12;
const NEWTON_ROUNDS: usize = 25;

pub type Converged = [bool; LANES];

pub struct Fits<'a> {
    pub design: &'a Design,
    x: Packed,
    x_transposed: Packed,

    // For each trial.
    /// 1 for class 1, −1 for class 0 and 0 for a trial that is held out.
    pub signs: Vec<Wide>,
    /// `x·weights`.
    pub values: Vec<Wide>,
    /// p − y.
    residuals: Vec<Wide>,
    /// p(1 − p).
    curvatures: Vec<Wide>,
    /// `x·direction`.
    change: Vec<Wide>,

    // For each term.
    pub weights: Vec<Wide>,
    gradient: Vec<Wide>,
    /// The gradient times an inverse Hessian, exact or not.
    step: Vec<Wide>,
    direction: Vec<Wide>,

    /// The rows of the lower triangle W whose WᵀW is the inverse Hessian.
    inverse_root: Vec<Wide>,
}

impl<'a> Fits<'a> {
    pub fn new(design: &'a Design) -> Self {
        let (trials, terms) = (design.trials(), design.terms());
        let zeros = |count| vec![Wide::default(); count];
        Self {
            design,
            x: Packed::from_fn(trials, terms, |trial, term| design.values[trial * terms + term]),
            x_transposed: Packed::from_fn(terms, trials, |term, trial| design.values[trial * terms + term]),
            signs: zeros(trials),
            values: zeros(trials),
            residuals: zeros(trials),
            curvatures: zeros(trials),
            change: zeros(trials),
            weights: zeros(terms),
            gradient: zeros(terms),
            step: zeros(terms),
            direction: zeros(terms),
            inverse_root: zeros(terms * (terms + 1) / 2),
        }
    }

    /// Call it after setting `signs` and `weights`.
    pub fn start(&mut self) {
        self.x.times(&self.weights, &mut self.values);
        self.change.fill(Wide::default());
        self.respond(Wide::default());
    }

    /// Sets the residuals and curvatures at `values − length·change`, and gives the slope of their loss there.
    fn respond(&mut self, length: Wide) -> Wide {
        let offset = self.design.offset() as f32;
        let given = self.signs.iter().zip(&self.values).zip(&self.change);
        let trials = given.zip(self.residuals.iter_mut().zip(&mut self.curvatures));
        vectorised_512!({
            let mut slope = Wide::default();
            for (((&sign, &value), &change), (residual, curvature)) in trials {
                let margin = sign * (change.mul_add(-length, value) + offset);
                // Further out, products of the tiny probabilities would be subnormal, which is slow.
                let odds = margin.min(Wide::splat(30.0)).max(Wide::splat(-30.0)).map(exp_f32);
                let miss = Wide::splat(1.0) / (odds + 1.0);
                *residual = -(sign * miss);
                *curvature = *residual * *residual * odds;
                slope = residual.mul_add(change, slope);
            }
            slope
        })
    }

    fn measure_gradient(&mut self) {
        self.x_transposed.times(&self.residuals, &mut self.gradient);
        for ((gradient, &weight), &penalty) in self.gradient.iter_mut().zip(&self.weights).zip(&self.design.penalties) {
            *gradient += weight * penalty;
        }
    }

    /// Sets `change`, and gives the most that it moves a logit.
    fn measure_change(&mut self) -> Wide {
        self.x.times(&self.direction, &mut self.change);
        let change = &self.change[..];
        vectorised!({
            let mut largest = Wide::default();
            for change in change {
                largest = largest.max(change.abs());
            }
            largest
        })
    }

    /// Moves the fits that are not `still` against `direction`, to near the least loss on that line.
    fn advance(&mut self, largest_change: Wide, still: Converged) {
        let this = &*self;
        let (slope, prior_slope, prior_bend, bend) = vectorised!({
            let (mut prior_slope, mut prior_bend, mut bend) = <(Wide, Wide, Wide)>::default();
            for ((&direction, &weight), &penalty) in
                this.direction.iter().zip(&this.weights).zip(&this.design.penalties)
            {
                prior_slope += direction * weight * penalty;
                prior_bend += direction * direction * penalty;
            }
            for (&change, &curvature) in this.change.iter().zip(&this.curvatures) {
                bend += change * change * curvature;
            }
            (dot(&this.gradient, &this.direction), prior_slope, prior_bend, bend)
        });
        let mut length = Wide::from_fn(|lane| if still[lane] { 0.0 } else { slope[lane] / (bend + prior_bend)[lane] });
        for halvings_left in (0..30).rev() {
            // The loss falls if no logit moves by more than 1, or if the step ends near or before the minimum.
            let end_slope = self.respond(length) + prior_slope - length * prior_bend;
            let overshoots = |lane| length[lane] * largest_change[lane] > 1.0 && end_slope[lane] < -0.1 * slope[lane];
            if halvings_left == 0 || !(0..LANES).any(overshoots) {
                break;
            }
            length = Wide::from_fn(|lane| if overshoots(lane) { length[lane] / 2.0 } else { length[lane] });
        }
        subtract(&mut self.weights, &self.direction, length);
        subtract(&mut self.values, &self.change, length);
    }

    /// A few rounds of conjugate gradients. `precondition` multiplies a gradient by a rough inverse Hessian, and
    /// `is_close` judges `values` and the product of the two. [`finish`](Self::finish) takes the step that is left.
    pub fn descend(
        &mut self,
        precondition: impl Fn(&[Wide], &mut [Wide]),
        is_close: impl Fn(&Self, Wide) -> Converged,
    ) -> Converged {
        let (mut last_gradient, mut last_decrement) = (self.gradient.clone(), Wide::default());
        let mut round = 0;
        loop {
            self.measure_gradient();
            precondition(&self.gradient, &mut self.step);
            let (step, gradient, last) = (&self.step[..], &self.gradient[..], &last_gradient[..]);
            let (decrement, overlap) = vectorised!((dot(step, gradient), dot(step, last)));
            let converged = is_close(self, decrement);
            if round == CHEAP_ROUNDS || converged == [true; LANES] {
                return converged;
            }
            if round == 0 {
                self.direction.copy_from_slice(&self.step);
            } else {
                // Polak and Ribière's share of the last direction.
                let share = ((decrement - overlap) / last_decrement).max(Wide::default());
                let share = Wide::from_fn(|lane| if converged[lane] { 0.0 } else { share[lane] });
                self.direction.iter_mut().zip(&self.step).for_each(|(last, &step)| *last = step + *last * share);
            }
            last_gradient.copy_from_slice(&self.gradient);
            (last_decrement, round) = (decrement, round + 1);
            let largest_change = self.measure_change();
            self.advance(largest_change, converged);
        }
    }

    /// Takes the last step of [`descend`](Self::descend), for `weights` alone. Before convergence it could be far too long.
    pub fn finish(&mut self, converged: Converged) {
        subtract(&mut self.weights, &self.step, Wide::from_fn(|lane| u8::from(converged[lane]).into()));
    }

    /// Newton steps, up to and including the first that moves no logit by `tolerance`.
    pub fn newton(&mut self, tolerance: f32) -> Converged {
        let mut converged = [false; LANES];
        for _ in 0..NEWTON_ROUNDS {
            self.measure_gradient();
            self.invert_hessian();
            let (root, gradient, direction) = (&self.inverse_root[..], &self.gradient[..], &mut self.direction[..]);
            let decrement = vectorised!(times_inverse(root, gradient, direction));
            let largest_change = self.measure_change();
            converged = std::array::from_fn(|lane| largest_change[lane] < tolerance && decrement[lane].is_finite());
            if (0..LANES).all(|lane| converged[lane] || !decrement[lane].is_finite()) {
                break;
            }
            self.advance(largest_change, converged);
        }
        self.respond(Wide::splat(1.0));
        subtract(&mut self.weights, &self.direction, Wide::splat(1.0));
        subtract(&mut self.values, &self.change, Wide::splat(1.0));
        converged
    }

    /// Borders the inverse root with a row for each row of the Hessian, which is therefore never stored.
    fn invert_hessian(&mut self) {
        let Self { design, x_transposed, curvatures, change: weighted, step: hessian_row, inverse_root, .. } = self;
        vectorised!(for (term, &penalty) in design.penalties.iter().enumerate() {
            for ((weighted, &curvature), x) in weighted.iter_mut().zip(&*curvatures).zip(x_transposed.row(term)) {
                *weighted = curvature * x;
            }
            x_transposed.times(weighted, &mut hessian_row[..=term]);
            let (earlier, rest) = inverse_root.split_at_mut(term * (term + 1) / 2);
            let explained = times_inverse(earlier, &hessian_row[..term], &mut rest[..term]);
            let scale = Wide::splat(1.0) / (hessian_row[term] + penalty - explained).sqrt();
            for value in &mut rest[..term] {
                *value = -(*value * scale);
            }
            rest[term] = scale;
        });
    }

    /// After [`newton`](Self::newton): each trial's `x·weights`, one Newton step toward the fit without it.
    pub fn held_out_in_one_step(&self, out: &mut [Wide]) {
        vectorised_512!(
            for ((tile, out), first) in self.x.tiles().zip(out.chunks_mut(TILE)).zip((0..).step_by(TILE)) {
                let (mut leverages, mut rows) = ([Wide::default(); TILE], &self.inverse_root[..]);
                for length in 1..=tile.len() {
                    let row;
                    (row, rows) = rows.split_at(length);
                    for (leverage, part) in leverages.iter_mut().zip(&tile_product(tile, row)) {
                        *leverage = part.mul_add(*part, *leverage);
                    }
                }
                for ((out, &leverage), trial) in out.iter_mut().zip(&leverages).zip(first..) {
                    let others = Wide::splat(1.0) - self.curvatures[trial] * leverage;
                    *out = self.values[trial] + leverage * self.residuals[trial] / others;
                }
            }
        );
    }
}

/// Sets `out` to WᵀW·vector, and gives |W·vector|².
#[inline(always)]
fn times_inverse(mut rows: &[Wide], vector: &[Wide], out: &mut [Wide]) -> Wide {
    out.fill(Wide::default());
    let mut square = Wide::default();
    for length in 1..=vector.len() {
        let row;
        (row, rows) = rows.split_at(length);
        let part = dot(row, vector);
        square = part.mul_add(part, square);
        for (out, value) in out.iter_mut().zip(row) {
            *out = value.mul_add(part, *out);
        }
    }
    square
}

pub fn subtract(from: &mut [Wide], these: &[Wide], times: Wide) {
    vectorised!(for (value, amount) in from.iter_mut().zip(these) {
        *value = amount.mul_add(-times, *value);
    });
}
