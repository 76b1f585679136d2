//! Coordinate descent on ½ wᵀQw − cᵀw + s‖w‖₁ within a box, which is both the lasso and the dual of support
//! vector regression.

use cohortex_numerics::linalg::{Cholesky, Matrix, ViewMut};
use cohortex_numerics::vectorised;
use cohortex_task::Stream;

/// The sweeps from which each extrapolation is made (Anderson acceleration: Bertrand and Massias 2021).
const HISTORY: usize = 5;
const MOST_ROUNDS: usize = 2000;

pub struct Descent<'a> {
    quadratic: &'a Matrix<f32>,
    linear: Vec<f64>,
    pub at: Vec<f64>,
    /// c − Qw.
    pull: Vec<f64>,
}

pub struct Bounds {
    /// s.
    pub shrinkage: f64,
    /// No coordinate is larger in size.
    pub limit: f64,
    /// The descent ends when no coordinate's step lowers the objective by half this much.
    pub tolerance: f64,
}

impl<'a> Descent<'a> {
    /// Starts from 0.
    pub fn new(quadratic: &'a Matrix<f32>, linear: Vec<f64>) -> Self {
        Self { quadratic, at: vec![0.0; linear.len()], pull: linear.clone(), linear }
    }

    /// Goes on from where it is, which must be within the box. False if it gave up. With `shuffle` the coordinates
    /// come in random order, which is far quicker where neighbours are alike.
    pub fn run(&mut self, bounds: &Bounds, mut shuffle: Option<&mut Stream>) -> bool {
        let mut all: Vec<_> = (0..self.at.len()).filter(|&at| self.quadratic[(at, at)] > 0.0).collect();
        for _ in 0..MOST_ROUNDS {
            if let Some(stream) = &mut shuffle {
                stream.shuffle(&mut all);
            }
            if self.sweep(&all, bounds) <= bounds.tolerance {
                return true;
            }
            let is_free = |&at: &usize| self.at[at] != 0.0 && self.at[at].abs() < bounds.limit;
            let free: Vec<_> = all.iter().copied().filter(is_free).collect();
            let mut history = vec![(self.at.clone(), self.pull.clone())];
            while history.len() <= HISTORY && self.sweep(&free, bounds) > bounds.tolerance {
                history.push((self.at.clone(), self.pull.clone()));
            }
            if history.len() > HISTORY {
                self.extrapolate(&history, &free, bounds);
            }
        }
        false
    }

    fn sweep(&mut self, coordinates: &[usize], bounds: &Bounds) -> f64 {
        vectorised!({
            let mut largest = 0.0_f64;
            for &at in coordinates {
                let row = self.quadratic.row(at);
                let (curvature, old) = (f64::from(row[at]), self.at[at]);
                let free = self.pull[at] + curvature * old;
                let new = ((free.abs() - bounds.shrinkage).max(0.0) / curvature).min(bounds.limit).copysign(free);
                if new != old {
                    self.at[at] = new;
                    let step = old - new;
                    self.pull.iter_mut().zip(row).for_each(|(pull, &value)| *pull = step.mul_add(value.into(), *pull));
                    largest = largest.max(curvature * step * step);
                }
            }
            largest
        })
    }

    fn objective(&self, at: &[f64], pull: &[f64], bounds: &Bounds) -> f64 {
        let terms = at.iter().zip(pull).zip(&self.linear);
        terms.map(|((at, pull), linear)| bounds.shrinkage * at.abs() - 0.5 * at * (linear + pull)).sum()
    }

    /// Moves to the mixture of the last points whose steps cancel best, if it is lower.
    fn extrapolate(&mut self, history: &[(Vec<f64>, Vec<f64>)], free: &[usize], bounds: &Bounds) {
        let step = |k: usize, at: usize| history[k + 1].0[at] - history[k].0[at];
        let mut products =
            Matrix::from_fn(HISTORY, HISTORY, |a, b| free.iter().map(|&at| step(a, at) * step(b, at)).sum());
        (0..HISTORY).for_each(|k| products[(k, k)] *= 1.0 + 1e-10);
        let Some(factor) = Cholesky::new(&products) else { return };
        let mut shares = [1.0; HISTORY];
        factor.solve(ViewMut::column_vector(&mut shares));
        let total: f64 = shares.iter().sum();
        // As changes from the present point, so that a coordinate at 0 or at the box's edge stays exactly there.
        let (mut at, mut pull) = (self.at.clone(), self.pull.clone());
        for (share, (old_at, old_pull)) in shares.iter().map(|share| share / total).zip(&history[1..]) {
            at.iter_mut().zip(old_at).zip(&self.at).for_each(|((to, old), now)| *to += share * (old - now));
            pull.iter_mut().zip(old_pull).zip(&self.pull).for_each(|((to, old), now)| *to += share * (old - now));
        }
        for &coordinate in free {
            // The step was fitted for the present signs, so it stops at 0 and at the box.
            let edge = if self.at[coordinate] == 0.0 { 0.0 } else { bounds.limit.copysign(self.at[coordinate]) };
            let within = at[coordinate].clamp(edge.min(0.0), edge.max(0.0));
            let excess = std::mem::replace(&mut at[coordinate], within) - within;
            if excess != 0.0 {
                let row = self.quadratic.row(coordinate);
                pull.iter_mut().zip(row).for_each(|(pull, &value)| *pull += excess * f64::from(value));
            }
        }
        if self.objective(&at, &pull, bounds) < self.objective(&self.at, &self.pull, bounds) {
            (self.at, self.pull) = (at, pull);
        }
    }
}
