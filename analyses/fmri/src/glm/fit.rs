//! Exact generalised least squares under stationary autoregressive noise, from a voxel's sums alone.
//!
//! With a = (1, −φ_1, …), the noise's precision is Σ γ_l·S_l, where γ_l = Σ a_j·a_(j+l), less a square for each of the
//! `order` volumes at either end. H is that precision between the vectors of Q, and e the least-squares residuals.

use cohortex_numerics::vectorised;

use super::combine::Pool;
use super::model::Model;
use super::sums::Sums;
use crate::batch::{Batch, ONE, WIDTH, ZERO, dot, factor, triangle, weighted, whiten};

pub const HIGHEST_ORDER: usize = 6;
const LARGEST_REFLECTION: f64 = 0.99;

type Lags = [Batch; HIGHEST_ORDER + 1];

/// A contrast's rows as weights on Q, and where its estimates go.
pub type Wanted<'a> = (Vec<Vec<f64>>, &'a mut Pool);

/// Of each voxel in a run.
#[derive(Default)]
pub struct Levels {
    pub mean: Vec<f64>,
    /// The residuals' standard deviation; 0 where there are none.
    pub noise: Vec<f64>,
}

/// Fits each voxel of a run and adds the estimates to the pools; with `percent`, in percent of the voxel's mean.
pub fn fit(model: &Model, sums: &Sums, percent: bool, contrasts: &mut [Wanted]) -> Levels {
    let mut levels = Levels::default();
    let (mut solver, mut loaded, found) = (Solver::new(model), Vec::new(), &mut levels);
    let (mut whitened, mut effects, mut covariance) = (Vec::new(), Vec::new(), Vec::new());
    vectorised!(for batch in 0..sums.batches() {
        let first = sums.load(batch, &mut loaded);
        let mean = first + loaded[model.probes.rows() - 1] / model.volumes() as f64;
        let variance = solver.solve(&loaded) / model.dof() as f64;
        let scale = if percent { Batch::splat(100.0) / mean } else { ONE };
        for (rows, pool) in contrasts.iter_mut() {
            let length = solver.shift.len();
            whitened.resize(rows.len() * length, ZERO);
            effects.clear();
            covariance.clear();
            for (index, weights) in rows.iter().enumerate() {
                let (earlier, own) = whitened[..(index + 1) * length].split_at_mut(index * length);
                for (entry, &weight) in own.iter_mut().zip(weights) {
                    *entry = Batch::splat(weight);
                }
                solver.whiten(own);
                effects.push((weighted(weights, &loaded) + dot(own, &solver.shift)) * scale);
                for other in earlier.chunks_exact(length) {
                    covariance.push(dot(own, other) * variance * scale * scale);
                }
                covariance.push(dot(own, own) * variance * scale * scale);
            }
            pool.add(batch, &mut effects, &mut covariance);
        }
        let squares = loaded[model.probes.rows()] / model.volumes() as f64;
        for lane in 0..WIDTH {
            found.mean.push(mean[lane]);
            found.noise.push(if variance[lane] > 1e-14 * squares[lane] { variance[lane].sqrt() } else { 0.0 });
        }
    });
    levels
}

struct Solver<'a> {
    model: &'a Model,
    /// H is the banded part less the outer products of these, end to end.
    edges: Vec<Batch>,
    /// Up to order 1, the inverse roots of the banded part, which is diagonal. Otherwise H's Cholesky factor.
    root: Vec<Batch>,
    /// For order 1, the factor of Woodbury's inner matrix.
    inner: [Batch; 3],
    /// What moves least squares to generalised least squares, whitened.
    shift: Vec<Batch>,
}

impl<'a> Solver<'a> {
    fn new(model: &'a Model) -> Self {
        let (rank, order) = (model.rank(), model.order);
        let root = vec![ONE; if order <= 1 { rank } else { triangle(rank) }];
        let shift = vec![ZERO; if order == 1 { rank + 2 } else { rank }];
        Self { model, edges: vec![ZERO; 2 * order * rank], root, inner: [ZERO; 3], shift }
    }

    /// Estimates the noise, prepares H and `shift`, and gives the whitened residuals' sum of squares.
    #[inline(always)]
    fn solve(&mut self, sums: &[Batch]) -> Batch {
        let (model, rank, order) = (self.model, self.model.rank(), self.model.order);
        let (products, rest) = sums.split_at(model.probes.rows());
        let ((plain, residual), (lags, ends)) = (products.split_at(rank), rest.split_at(order + 1));

        let mut squares = [lags[0] - dot(plain, plain); HIGHEST_ORDER + 1];
        if order == 0 {
            return squares[0];
        }
        for lag in 1..=order {
            squares[lag] = (lags[lag] - dot(plain, &residual[(lag - 1) * rank..])) * 2.0;
            for (row, &part) in plain.iter().enumerate() {
                let weights = model.lagged[lag - 1].row(row);
                squares[lag] -= part * if lag == 1 { part * weights[row] } else { weighted(weights, plain) };
            }
        }
        let mut covariances = [ZERO; HIGHEST_ORDER + 1];
        for (lag, covariance) in covariances[..=order].iter_mut().enumerate() {
            *covariance = weighted(model.debias.row(lag), &squares);
        }
        let (filter, mut bands) = (yule_walker(&covariances, order), [ZERO; HIGHEST_ORDER + 1]);
        for (lag, band) in bands[..=order].iter_mut().enumerate() {
            *band = dot(&filter[lag..=order], &filter);
        }

        let mut total = dot(&bands[..=order], &squares);
        self.shift.fill(ZERO);
        for lag in 1..=order {
            for (shift, part) in self.shift[..rank].iter_mut().zip(&residual[(lag - 1) * rank..]) {
                *shift = bands[lag].mul_add(*part, *shift);
            }
        }
        for (index, edge) in self.edges.chunks_exact_mut(rank).enumerate() {
            let (side, mut own) = (index / order, ZERO);
            edge.fill(ZERO);
            for (step, &weight) in filter[index % order + 1..=order].iter().enumerate() {
                let row = model.basis.row(if side == 0 { step } else { model.volumes() - 1 - step });
                own += weight * (ends[side * order + step] - weighted(row, plain));
                for (entry, &value) in edge.iter_mut().zip(row) {
                    *entry += weight * value;
                }
            }
            total -= own * own;
            for (shift, &entry) in self.shift.iter_mut().zip(&*edge) {
                *shift -= entry * own;
            }
        }

        self.prepare(&bands);
        let mut shift = std::mem::take(&mut self.shift);
        self.whiten(&mut shift);
        self.shift = shift;
        total - dot(&self.shift, &self.shift)
    }

    #[inline(always)]
    fn prepare(&mut self, bands: &Lags) {
        let (model, rank) = (self.model, self.model.rank());
        if model.order == 1 {
            let (start, end) = self.edges.split_at_mut(rank);
            for row in 0..rank {
                self.root[row] = ONE / (bands[0] + bands[1] * model.lagged[0][(row, row)]).sqrt();
                (start[row], end[row]) = (start[row] * self.root[row], end[row] * self.root[row]);
            }
            self.inner = [ONE - dot(start, start), -dot(start, end), ONE - dot(end, end)];
            return factor(&mut self.inner, 2);
        }
        for row in 0..rank {
            for column in 0..=row {
                let mut entry = if row == column { bands[0] } else { ZERO };
                for (band, lagged) in bands[1..].iter().zip(&model.lagged) {
                    entry = band.mul_add(Batch::splat(lagged[(row, column)]), entry);
                }
                for edge in self.edges.chunks_exact(rank) {
                    entry = (-edge[row]).mul_add(edge[column], entry);
                }
                self.root[triangle(row) + column] = entry;
            }
        }
        factor(&mut self.root, rank);
    }

    /// Changes x, which is padded to the length of `shift`, so that the product of two such is xᵀH⁻¹y.
    #[inline(always)]
    fn whiten(&self, vector: &mut [Batch]) {
        match self.model.order {
            0 => {}
            1 => {
                let (own, further) = vector.split_at_mut(self.root.len());
                for (entry, &root) in own.iter_mut().zip(&self.root) {
                    *entry = *entry * root;
                }
                (further[0], further[1]) = (dot(own, &self.edges), dot(own, &self.edges[own.len()..]));
                whiten(&self.inner, further);
            }
            _ => whiten(&self.root, vector),
        }
    }
}

/// The whitening filter (1, −φ_1, …) by Levinson's recursion, kept stationary.
#[inline(always)]
fn yule_walker(covariances: &Lags, order: usize) -> Lags {
    let (mut filter, mut error) = ([ZERO; HIGHEST_ORDER + 1], covariances[0]);
    filter[0] = ONE;
    for step in 1..=order {
        let mut reflection = ZERO;
        for lag in 0..step {
            reflection -= filter[lag] * covariances[step - lag];
        }
        let limit = Batch::splat(LARGEST_REFLECTION);
        let (reflection, before) = ((reflection / error).min(limit).max(-limit), filter);
        for lag in 1..=step {
            filter[lag] += reflection * before[step - lag];
        }
        error = error * (ONE - reflection * reflection);
    }
    filter
}
