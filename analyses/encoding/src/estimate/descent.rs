//! Coordinate descent on ½ wᵀQw − cᵀw + s‖w‖₁ within a box, which is both the lasso and the dual of support
//! vector regression.

use cohortex_numerics::linalg::{Cholesky, Matrix, ViewMut};
use cohortex_numerics::vectorised;
use cohortex_task::Stream;

/// The sweeps from which each extrapolation is made (Anderson acceleration: Bertrand and Massias 2021).
const HISTORY: usize = 5;
const MOST_ROUNDS: usize = 2000;
const BATCH: usize = 8;

pub struct Descent<'a> {
    quadratic: &'a Matrix<f32>,
    /// Its diagonal.
    curvatures: Vec<f64>,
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
        let curvatures = (0..linear.len()).map(|at| quadratic[(at, at)].into()).collect();
        Self { quadratic, curvatures, at: vec![0.0; linear.len()], pull: linear.clone(), linear }
    }

    /// Goes on from where it is, which must be within the box. False if it gave up. With `shuffle` the coordinates
    /// come in random order, which is far quicker where neighbours are alike.
    pub fn run(&mut self, bounds: &Bounds, mut shuffle: Option<&mut Stream>) -> bool {
        let mut all: Vec<_> = (0..self.at.len()).filter(|&at| self.curvatures[at] > 0.0).collect();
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

    /// Steps reach the whole of `pull` a batch at a time, which saves most of the loads and stores.
    fn sweep(&mut self, coordinates: &[usize], bounds: &Bounds) -> f64 {
        vectorised!({
            let (mut largest, quadratic) = (0.0_f64, self.quadratic);
            let (mut rows, mut steps, mut waiting) = ([quadratic.row(0); BATCH], [0.0; BATCH], 0);
            for &at in coordinates {
                let (curvature, old) = (self.curvatures[at], self.at[at]);
                let mut free = curvature.mul_add(old, self.pull[at]);
                for (row, step) in rows.iter().zip(&steps).take(waiting) {
                    free = f64::mul_add(*step, row[at].into(), free);
                }
                let size = (free.abs() - bounds.shrinkage).max(0.0) * curvature.recip();
                let new = size.min(bounds.limit).copysign(free);
                if new != old {
                    (self.at[at], rows[waiting], steps[waiting]) = (new, quadratic.row(at), old - new);
                    largest = largest.max(curvature * (old - new) * (old - new));
                    waiting = (waiting + 1) % BATCH;
                    if waiting == 0 {
                        add_rows(&mut self.pull, rows, steps);
                    }
                }
            }
            steps[waiting..].fill(0.0);
            add_rows(&mut self.pull, rows, steps);
            largest
        })
    }

    fn objective(&self, at: &[f64], pull: &[f64], bounds: &Bounds) -> f64 {
        let terms = at.iter().zip(pull).zip(&self.linear);
        terms.map(|((at, pull), linear)| bounds.shrinkage * at.abs() - 0.5 * at * (linear + pull)).sum()
    }

    /// Moves to the mixture of the last points whose steps cancel best, if it is lower.
    fn extrapolate(&mut self, history: &[(Vec<f64>, Vec<f64>)], free: &[usize], bounds: &Bounds) {
        let mut products = Matrix::zeros(HISTORY, HISTORY);
        let sums = products.values_mut();
        for &at in free {
            let steps: [f64; HISTORY] = std::array::from_fn(|k| history[k + 1].0[at] - history[k].0[at]);
            for (sums, own) in sums.as_chunks_mut::<HISTORY>().0.iter_mut().zip(steps) {
                sums.iter_mut().zip(steps).for_each(|(sum, other)| *sum += own * other);
            }
        }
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

/// The rows are mixed in single precision: its errors shrink with the steps.
#[inline(always)]
fn add_rows(sums: &mut [f64], rows: [&[f32]; BATCH], steps: [f64; BATCH]) {
    let (count, steps) = (sums.len(), steps.map(|step| step as f32));
    let rows = rows.map(|row| &row[..count]);
    for at in 0..count {
        let mut mixed = 0.0;
        for row in 0..BATCH {
            mixed = steps[row].mul_add(rows[row][at], mixed);
        }
        sums[at] += f64::from(mixed);
    }
}
