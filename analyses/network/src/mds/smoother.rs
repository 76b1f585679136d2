//! The E-step. Ordered by time, the states' posterior precision is banded: a Cholesky pass runs forwards, and
//! Takahashi's recursion backwards gives the means and every covariance within the band.
//!
//! A run of T volumes has T + L − 1 blocks of states, one state for each region, beginning L − 1 volumes early.

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::vectorised;

use super::design::Design;
use super::kernel::{Aligned, Float, Product, Store};
use super::moments::{Columns, Moments, add_scaled};

pub struct Model {
    /// As [target, input·regions + source].
    pub coupling: Matrix,
    pub state_noise: Vec<f64>,
    /// As [region, lag].
    pub responses: Matrix,
    pub signal_noise: Vec<f64>,
}

/// `N` values of `T` fill a cache line.
pub struct Smoother<'a, T, const N: usize> {
    design: &'a Design,
    size: usize,
    /// How many states below a block its columns reach.
    band: usize,
    /// The tiles of a block's column, and of its row of the inverse diagonal block with the solved pull.
    tiles: [usize; 2],
    reach: Vec<usize>,
    /// The factor's row r of column c is at c·`stride` + r, with a tile of zeros after each column's band.
    factor: Aligned<T>,
    stride: usize,
    /// By state: its row of the inverse of its block's own factor, then its whitened pull.
    inverses: Aligned<T>,
    /// The precision times the mean, state by state.
    pulls: Vec<T>,
}

/// What the model adds to the precision.
struct Precision<T> {
    /// By pattern of the next volume, and last for none: each column of a block and the block below it.
    dynamics: Vec<Vec<T>>,
    /// By lag l, at [region, gap]: what observing the lags up to l adds between a state and its own later one.
    observed: Vec<Matrix>,
}

impl<T: Float> Precision<T> {
    fn new(design: &Design, model: &Model) -> Self {
        let (size, lags) = (design.regions, design.lags());
        let columns = |inputs: &Vec<usize>| {
            let coupling = |target, source| inputs.iter().map(|j| model.coupling[(target, j * size + source)]).sum();
            let step: Matrix = Matrix::from_fn(size, size, coupling);
            let mut columns = Matrix::zeros(size, 2 * size);
            for source in 0..size {
                columns[(source, source)] = 1.0 / model.state_noise[source];
                for target in 0..size {
                    let weighted = step[(target, source)] / model.state_noise[target];
                    add_scaled(columns.row_mut(source), weighted, step.row(target));
                    columns[(source, size + target)] = -weighted;
                }
            }
            columns.map(|value| T::of(value).flushed()).into_values()
        };
        let mut observed = vec![Matrix::zeros(size, lags - 1)];
        for lag in 1..lags {
            let added = |m: usize, gap: usize| {
                let later = if gap < lag { model.responses[(m, lag - gap)] } else { 0.0 };
                observed[lag - 1][(m, gap)] + model.responses[(m, lag)] * later / model.signal_noise[m]
            };
            observed.push(Matrix::from_fn(size, lags - 1, added));
        }
        Self { dynamics: design.patterns.iter().chain([&Vec::new()]).map(columns).collect(), observed }
    }
}

/// Whole tiles, and an odd count of them so that rows do not crowd into a few sets of the cache.
fn odd_stride<const N: usize>(length: usize) -> usize {
    (length.div_ceil(N) | 1) * N
}

impl<'a, T: Float, const N: usize> Smoother<'a, T, N> {
    pub fn new(design: &'a Design) -> Self {
        let (size, lags) = (design.regions, design.lags());
        let band = size * (lags - 2);
        let tiles = [(band + size).div_ceil(N), (size + 1).div_ceil(N)];
        let stride = odd_stride::<N>((tiles[0] + 1) * N);
        let states = size * (design.runs.iter().map(Vec::len).max().unwrap_or(0) + lags - 1);
        Self {
            design,
            size,
            band,
            tiles,
            reach: (0..tiles[0]).map(|tile| (band + size - 1 - tile * N) / size * size).collect(),
            factor: Aligned::zeros(states * (stride + 1) + stride),
            stride,
            inverses: Aligned::zeros(states * tiles[1] * N),
            pulls: vec![T::default(); states + stride],
        }
    }

    /// Each run's mean states, one for each volume, and the sums of the covariances. `None` if rounding made the
    /// precision indefinite.
    pub fn smooth(&mut self, model: &Model, series: &[Columns]) -> Option<(Vec<Columns>, Moments)> {
        let (precision, mut moments) = (Precision::new(self.design, model), Moments::zeros(self.design));
        let mut means = Vec::with_capacity(series.len());
        for (patterns, series) in self.design.runs.iter().zip(series) {
            self.set_pulls(model, series);
            let (smoother, precision, moments) = (&mut *self, &precision, &mut moments);
            means.push(vectorised!({
                smoother.forwards(precision, patterns)?;
                Some(smoother.backwards(patterns, moments))
            })?);
        }
        Some((means, moments))
    }

    fn set_pulls(&mut self, model: &Model, series: &Columns) {
        let last = self.design.lags() - 1;
        self.pulls.fill(T::default());
        for (region, series) in series.iter().enumerate() {
            let mut pulls = vec![0.0; series.len() + last];
            for lag in 1..=last {
                add_scaled(
                    &mut pulls[last - lag..],
                    model.responses[(region, lag)] / model.signal_noise[region],
                    series,
                );
            }
            self.pulls[region..].iter_mut().step_by(self.size).zip(pulls).for_each(|(own, pull)| *own = T::of(pull));
        }
    }

    #[inline(always)]
    fn forwards(&mut self, precision: &Precision<T>, patterns: &[usize]) -> Option<()> {
        let Self { size, band, stride, tiles, .. } = *self;
        let (last, [height, extra]) = (self.design.lags() - 1, [tiles[0] * N, tiles[1] * N]);
        let (blocks, width) = (patterns.len() + last, height + extra);
        // Each column is followed by a row of the identity and by its pull, which the elimination solves for.
        let mut panel = Aligned::<T>::zeros(size * width);
        let panel = &mut *panel;
        for block in 0..blocks {
            let first = block * size;
            let next =
                (block + 1).checked_sub(last).filter(|&volume| volume > 0).and_then(|volume| patterns.get(volume));
            let dynamics = &precision.dynamics[next.copied().unwrap_or(self.design.patterns.len())];
            let [unseen, seen] = [last.saturating_sub(block + 1), last.min(blocks - 1 - block)];
            panel.fill(T::default());
            for (region, column) in panel.chunks_exact_mut(width).enumerate() {
                column[..2 * size].copy_from_slice(&dynamics[2 * size * region..][..2 * size]);
                let (seen, unseen) = (precision.observed[seen].row(region), precision.observed[unseen].row(region));
                for (gap, (seen, unseen)) in seen.iter().zip(unseen).enumerate() {
                    column[gap * size + region] = column[gap * size + region] + T::of(seen - unseen);
                }
                (column[height + region], column[height + size]) = (T::of(1.0), self.pulls[first + region]);
            }

            let terms = first.min(band);
            let earlier = &self.factor[(first - terms) * stride + first..];
            let (vectors, scalars) = ((earlier, stride), (earlier, stride, 1));
            let update = Product { vectors, scalars, terms, columns: size, tiles: tiles[0], reach: &self.reach };
            update.store::<N>(Store::Subtract, panel, width);
            eliminate::<T, N>(panel, width)?;
            for (state, column) in (first..).zip(panel.chunks_exact(width)) {
                self.factor[state * stride + first..][..height].copy_from_slice(&column[..height]);
                self.inverses[state * extra..][..extra].copy_from_slice(&column[height..]);
            }
            let (vectors, scalars) = ((&*panel, width), (&panel[height + size..], width, 0));
            let solved = Product { vectors, scalars, terms: size, columns: 1, tiles: tiles[0], reach: &[] };
            solved.store::<N>(Store::Subtract, &mut self.pulls[first..], 0);
        }
        Some(())
    }

    #[inline(always)]
    fn backwards(&self, patterns: &[usize], moments: &mut Moments) -> Columns {
        let Self { size, band, stride, .. } = *self;
        let (last, extra, tiles) = (self.design.lags() - 1, self.tiles[1] * N, (band + 1).div_ceil(N));
        let (blocks, width) = (patterns.len() + last, odd_stride::<N>(band + 1));
        // The covariances of the `band` states after this block, each followed by its mean. State r has the place
        // r mod `band`, so a new block replaces the farthest.
        let mut window = Aligned::<T>::zeros(band * width + extra);
        let [mut ordered, mut gains, mut fresh] = [(); 3].map(|()| Aligned::<T>::zeros(size * width));
        let mut own = Aligned::<T>::zeros(size * extra);
        let (window, ordered, gains, fresh, own) = (&mut *window, &mut *ordered, &mut *gains, &mut *fresh, &mut *own);
        let (mut means, mut running) = (vec![vec![0.0; patterns.len()]; size], Matrix::<f64>::zeros(last, size));

        for block in (0..blocks).rev() {
            let first = block * size;
            let (place, next) = (first % band, (first + size) % band);
            let inverse = &self.inverses[first * extra..];
            let (below, scalars) = ((&self.factor[first * stride + first + size..], stride), (inverse, extra, 1));
            let gain =
                Product { vectors: below, scalars, terms: size, columns: size, tiles: band.div_ceil(N), reach: &[] };
            gain.store::<N>(Store::SetNegative, ordered, width);
            for (ordered, gains) in ordered.chunks_exact(width).zip(gains.chunks_exact_mut(width)) {
                gains[next..band].copy_from_slice(&ordered[..band - next]);
                gains[..next].copy_from_slice(&ordered[band - next..band]);
            }
            let by_gains = Product { scalars: (&*gains, 1, width), terms: band, ..gain };
            Product { vectors: (&*window, width), tiles, ..by_gains }.store::<N>(Store::Set, fresh, width);
            for (region, fresh) in fresh.chunks_exact(width).enumerate() {
                for (row, value) in window.chunks_exact_mut(width).zip(&fresh[..band]) {
                    row[place + region] = *value;
                }
            }
            // The whitened pulls follow the inverse's rows, so the block's own share of the means comes with this.
            Product { vectors: (inverse, extra), tiles: self.tiles[1], ..gain }.store::<N>(Store::Set, own, extra);
            for region in 0..size {
                fresh[region * width + band] = fresh[region * width + band] + own[region * extra + size];
            }
            let shared = Product { vectors: (&window[place..], width), tiles: size.div_ceil(N), ..by_gains };
            shared.store::<N>(Store::Add, own, extra);

            for (region, fresh) in fresh.chunks_exact(width).enumerate() {
                let row = &mut window[(place + region) * width..][..width];
                row.copy_from_slice(fresh);
                for (other, value) in row[place..place + size].iter_mut().enumerate() {
                    *value = own[region.max(other) * extra + region.min(other)];
                }
                if let Some(volume) = block.checked_sub(last) {
                    means[region][volume] = fresh[band].into();
                }
            }
            let step = Covariances { own: &window[place * width + place..], later: fresh, width, next, band };
            step.add(block, patterns, &mut running, moments);
        }
        means
    }
}

/// Factors the panel's top block in place, and solves for all that lies below it.
#[inline(always)]
fn eliminate<T: Float, const N: usize>(panel: &mut [T], width: usize) -> Option<()> {
    for pivot in 0..panel.len() / width {
        let (column, rest) = panel[pivot * width..].split_at_mut(width);
        let square: f64 = column[pivot].into();
        let scale = (square > 0.0).then(|| T::of(1.0 / square.sqrt()))?;
        for tile in column.as_chunks_mut::<N>().0 {
            *tile = Lanes(*tile).map(|value| (value * scale).flushed()).0;
        }
        for (other, &factor) in rest.chunks_exact_mut(width).zip(&column[pivot + 1..]) {
            for (sum, tile) in other.as_chunks_mut::<N>().0.iter_mut().zip(column.as_chunks::<N>().0) {
                *sum = Lanes(*tile).zip(Lanes(*sum), |value, sum| value.fused(-factor, sum)).0;
            }
        }
    }
    Some(())
}

/// One block's covariances, in rows of `width`.
#[derive(Clone, Copy)]
struct Covariances<'a, T> {
    own: &'a [T],
    /// With the later states, by their place in the window; the next block's begins at `next`.
    later: &'a [T],
    width: usize,
    next: usize,
    band: usize,
}

impl<T: Float> Covariances<'_, T> {
    /// `running` sums, at [gap, region], a state's covariance with its own later ones over the blocks so far.
    #[inline(always)]
    fn add(&self, block: usize, patterns: &[usize], running: &mut Matrix, moments: &mut Moments) {
        let (Self { own, later, width, next, band }, last, size) = (*self, running.rows(), running.columns());
        for region in 0..size {
            let variance: f64 = own[region * width + region].into();
            running[(0, region)] += variance;
            if block >= 2 * last {
                moments.squares[region] += variance;
            }
        }
        let mut place = next;
        for gap in 1..last {
            for (region, sum) in running.row_mut(gap).iter_mut().enumerate() {
                *sum += later[region * (width + 1) + place].into();
            }
            place = if place + size == band { 0 } else { place + size };
        }
        // At lag l the counted volumes see the blocks from 2·last − l up to, but not with, blocks − l.
        for (edge, sign) in [(2 * last, 1.0), (patterns.len() + last, -1.0)] {
            if let Some(lag) = edge.checked_sub(block).filter(|&lag| lag <= last) {
                add_scaled(moments.lagged[lag].values_mut(), sign, running.values());
            }
        }
        if let Some(&pattern) = patterns.get((block + 1).wrapping_sub(last)).filter(|_| block + 1 >= 2 * last) {
            for (sums, values) in [(&mut moments.past[pattern], own), (&mut moments.onward[pattern], &later[next..])] {
                for region in 0..size {
                    for (sum, &value) in sums.row_mut(region).iter_mut().zip(&values[region * width..]) {
                        *sum += value.into();
                    }
                }
            }
        }
    }
}
