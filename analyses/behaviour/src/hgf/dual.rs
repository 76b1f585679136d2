//! `N` values side by side, each with its derivatives along `D` axes.

use std::ops::{Add, Mul, Sub};

use cohortex_numerics::elementary;
use cohortex_numerics::lanes::Lanes;

pub type Values<const N: usize> = Lanes<f64, N>;

#[inline(always)]
pub fn all<const N: usize>(value: f64) -> Values<N> {
    Lanes::splat(value)
}

#[inline(always)]
pub fn exp<const N: usize>(values: Values<N>) -> Values<N> {
    Lanes::from_fn(
        #[inline(always)]
        |lane| elementary::exp(values[lane]),
    )
}

#[inline(always)]
pub fn ln<const N: usize>(values: Values<N>) -> Values<N> {
    Lanes::from_fn(
        #[inline(always)]
        |lane| elementary::ln(values[lane]),
    )
}

/// `then` where `test` is above zero, and `otherwise` elsewhere, NaN included.
#[inline(always)]
pub fn if_positive<const N: usize>(test: Values<N>, then: Values<N>, otherwise: Values<N>) -> Values<N> {
    Lanes::from_fn(
        #[inline(always)]
        |lane| {
            let (then, otherwise) = (then[lane], otherwise[lane]);
            if test[lane] > 0.0 { then } else { otherwise }
        },
    )
}

#[derive(Clone, Copy)]
pub struct Dual<const N: usize, const D: usize> {
    pub value: Values<N>,
    pub slopes: [Values<N>; D],
}

/// A macro, because a closure might not be inlined into the vectorised code.
macro_rules! dual {
    ($value:expr, $axis:ident => $slope:expr) => {{
        let (mut dual, mut $axis) = (Dual::constant($value), 0);
        while $axis < D {
            dual.slopes[$axis] = $slope;
            $axis += 1;
        }
        dual
    }};
}

impl<const N: usize, const D: usize> Dual<N, D> {
    #[inline(always)]
    pub fn constant(value: Values<N>) -> Self {
        Self { value, slopes: [all(0.0); D] }
    }

    /// A function of this, given by its value and derivative.
    #[inline(always)]
    pub fn chain(self, value: Values<N>, derivative: Values<N>) -> Self {
        dual!(value, axis => self.slopes[axis] * derivative)
    }

    #[inline(always)]
    pub fn recip(self) -> Self {
        let value = all(1.0) / self.value;
        self.chain(value, -value * value)
    }

    #[inline(always)]
    pub fn exp(self) -> Self {
        let value = exp(self.value);
        self.chain(value, value)
    }

    #[inline(always)]
    pub fn ln(self) -> Self {
        self.chain(ln(self.value), all(1.0) / self.value)
    }

    #[inline(always)]
    pub fn logistic(self) -> Self {
        let value = all(1.0) / (exp(-self.value) + 1.0);
        self.chain(value, value.mul_add(-value, value))
    }

    /// `self · (1 − self)`.
    #[inline(always)]
    pub fn bernoulli_variance(self) -> Self {
        self.chain(self.value.mul_add(-self.value, self.value), self.value.mul_add(all(-2.0), all(1.0)))
    }

    /// `self · factor + term`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        dual!(
            self.value.mul_add(factor.value, term.value),
            axis => self.slopes[axis].mul_add(factor.value, self.value.mul_add(factor.slopes[axis], term.slopes[axis]))
        )
    }

    /// A NaN stays.
    #[inline(always)]
    pub fn at_least_zero(self) -> Self {
        dual!(all(0.0).max(self.value), axis => if_positive(self.value, self.slopes[axis], all(0.0)))
    }

    /// Kept at least `margin` away from 0 and 1.
    #[inline(always)]
    pub fn limited(self, margin: f64) -> Self {
        let inside = all(0.5 - margin) - (self.value - 0.5).abs();
        dual!(self.value.max(all(margin)).min(all(1.0 - margin)), axis => if_positive(inside, self.slopes[axis], all(0.0)))
    }
}

macro_rules! operator {
    ($operator:ident $method:ident, $this:ident, $other:ident: $right:ty, $value:expr, $axis:ident => $slope:expr) => {
        impl<const N: usize, const D: usize> $operator<$right> for Dual<N, D> {
            type Output = Self;

            #[inline(always)]
            fn $method($this, $other: $right) -> Self {
                dual!($value, $axis => $slope)
            }
        }
    };
}

operator!(Add add, self, other: Self, self.value + other.value, axis => self.slopes[axis] + other.slopes[axis]);
operator!(Sub sub, self, other: Self, self.value - other.value, axis => self.slopes[axis] - other.slopes[axis]);
operator!(Add add, self, other: f64, self.value + other, axis => self.slopes[axis]);
operator!(Sub sub, self, other: f64, self.value - other, axis => self.slopes[axis]);
operator!(Mul mul, self, other: f64, self.value * other, axis => self.slopes[axis] * other);
operator!(Mul mul, self, other: Values<N>, self.value * other, axis => self.slopes[axis] * other);
operator!(
    Mul mul, self, other: Self, self.value * other.value,
    axis => self.slopes[axis].mul_add(other.value, self.value * other.slopes[axis])
);

impl<const N: usize, const D: usize> Sub<Dual<N, D>> for f64 {
    type Output = Dual<N, D>;

    #[inline(always)]
    fn sub(self, other: Dual<N, D>) -> Dual<N, D> {
        dual!(all(self) - other.value, axis => -other.slopes[axis])
    }
}
