//! The smoother's one matrix product, for shapes too thin and too many for a library's packing to pay.

use std::ops::{Add, Deref, DerefMut, Mul, Neg};

use cohortex_numerics::lanes::Lanes;
use cohortex_numerics::vectorised;

pub trait Float: Copy + Default + Into<f64> + Add<Output = Self> + Mul<Output = Self> + Neg<Output = Self> {
    fn of(value: f64) -> Self;
    /// `self · factor + term`.
    fn fused(self, factor: Self, term: Self) -> Self;
    /// Zero for what could make a product subnormal, which some processors take a hundred times as long over.
    fn flushed(self) -> Self;
}

macro_rules! floats {
    ($($float:ty: $tiny:expr),*) => {$(
        impl Float for $float {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn fused(self, factor: Self, term: Self) -> Self {
                self.mul_add(factor, term)
            }

            #[inline(always)]
            fn flushed(self) -> Self {
                if self.abs() < $tiny { 0.0 } else { self }
            }
        }
    )*};
}

floats!(f32: 1e-17, f64: 1e-150);

/// Zeros that begin on a cache line.
pub struct Aligned<T>(Vec<T>, usize);

impl<T: Float> Aligned<T> {
    pub fn zeros(count: usize) -> Self {
        let mut values = vec![T::default(); count + 64 / size_of::<T>()];
        let skipped = values.as_ptr().addr().wrapping_neg() % 64 / size_of::<T>();
        values.truncate(skipped + count);
        Self(values, skipped)
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0[self.1..]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0[self.1..]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Set,
    SetNegative,
    Add,
    Subtract,
}

/// Column m of the result is the sum over k of `vectors[k]` times `scalars[k, m]`.
pub struct Product<'a, T> {
    /// With the stride of k.
    pub vectors: (&'a [T], usize),
    /// With the strides of k and of m.
    pub scalars: (&'a [T], usize, usize),
    pub terms: usize,
    pub columns: usize,
    /// The length of a vector, in tiles of `N`.
    pub tiles: usize,
    /// For each tile, how many of the last terms are not zero. Empty if all may be.
    pub reach: &'a [usize],
}

impl<T: Float> Product<'_, T> {
    /// The columns of `out` begin `stride` apart.
    #[inline(never)]
    pub fn store<const N: usize>(&self, how: Store, out: &mut [T], stride: usize) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has those instructions.
            return unsafe { self.store_with_avx512::<N>(how, out, stride) };
        }
        // The sums of six columns fill the registers of AVX2.
        vectorised!(self.store_in_groups::<N, 6>(how, out, stride))
    }

    /// Here a column's sum takes one register, and fewer than eight would leave the processor waiting.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn store_with_avx512<const N: usize>(&self, how: Store, out: &mut [T], stride: usize) {
        self.store_in_groups::<N, 10>(how, out, stride);
    }

    /// The groups' width changes no result.
    #[inline(always)]
    fn store_in_groups<const N: usize, const WIDEST: usize>(&self, how: Store, out: &mut [T], stride: usize) {
        let groups = self.columns.div_ceil(WIDEST);
        let (least, longer) = (self.columns / groups, self.columns % groups);
        for tile in 0..self.tiles {
            let mut first = 0;
            for group in 0..groups {
                let (width, out) = (least + usize::from(group < longer), &mut out[first * stride + tile * N..]);
                macro_rules! by_width {
                    ($($width:literal)*) => {
                        match width {
                            $($width if $width <= WIDEST => self.block::<N, $width>(tile, first, how, out, stride),)*
                            _ => unreachable!("no group is wider"),
                        }
                    };
                }
                by_width!(1 2 3 4 5 6 7 8 9 10);
                first += width;
            }
        }
    }

    #[inline(always)]
    fn block<const N: usize, const WIDTH: usize>(
        &self,
        tile: usize,
        first: usize,
        how: Store,
        out: &mut [T],
        stride: usize,
    ) {
        let ((vectors, vector_stride), (scalars, term_stride, column_stride)) = (self.vectors, self.scalars);
        let start = self.reach.get(tile).map_or(0, |&reach| self.terms.saturating_sub(reach));
        let mut sums = [Lanes::<T, N>::default(); WIDTH];
        if start < self.terms {
            let last = self.terms - 1;
            let vectors = &vectors[tile * N..][..last * vector_stride + N];
            let scalars = &scalars[first * column_stride..][..=last * term_stride + (WIDTH - 1) * column_stride];
            for term in start..self.terms {
                // SAFETY: `vectors` was cut to end with the last term's tile, and an array is aligned as its items are.
                let vector = Lanes(unsafe { *vectors.as_ptr().add(term * vector_stride).cast::<[T; N]>() });
                for (column, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `scalars` was cut to end with the last term's last column.
                    let scalar = unsafe { *scalars.get_unchecked(term * term_stride + column * column_stride) };
                    *sum = vector.zip(*sum, |value, sum| value.fused(scalar, sum));
                }
            }
        }
        let sign = T::of(if matches!(how, Store::Set | Store::Add) { 1.0 } else { -1.0 });
        for (column, sum) in sums.into_iter().enumerate() {
            let out: &mut [T; N] = out[column * stride..].first_chunk_mut().expect("`out` holds whole tiles");
            let before = if matches!(how, Store::Add | Store::Subtract) { Lanes(*out) } else { Lanes::default() };
            *out = sum.zip(before, |sum, before| sum.fused(sign, before).flushed()).0;
        }
    }
}
