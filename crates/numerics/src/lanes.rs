//! Many problems side by side in vector registers, with the instructions chosen at run time.
//!
//! Write plain loops over slices or [`Lanes`] inside [`vectorised!`](crate::vectorised), and mark all that they call
//! `#[inline(always)]`. Each lane's arithmetic is the same on every processor, whatever the other lanes hold.

use std::ops::{Add, AddAssign, Div, Index, IndexMut, Mul, Neg, Sub, SubAssign};

/// The bound matters: a closure that could be called twice is reached through a shim, which is not inlined and so
/// gets the baseline instructions.
#[doc(hidden)]
#[inline(always)]
pub fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(body)
}

#[doc(hidden)]
#[inline(always)]
pub fn dispatch_512<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512vl,avx512bw,avx512dq")]
        fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx512vl") && has!("avx512bw") && has!("avx512dq") {
            // SAFETY: the processor has those instructions.
            return unsafe { with_avx512(body) };
        }
    }
    dispatch(body)
}

/// As [`vectorised!`](crate::vectorised), but with AVX-512 where there is one. Measure before using it: the compiler
/// then turns some loops over [`Lanes`] into gathers, which are several times slower.
#[macro_export]
macro_rules! vectorised_512 {
    ($body:expr) => {
        $crate::lanes::dispatch_512(
            #[inline(always)]
            move || $body,
        )
    };
}

/// Evaluates an expression with this processor's vector instructions, up to AVX2. It captures by `move`.
#[macro_export]
macro_rules! vectorised {
    ($body:expr) => {
        $crate::lanes::dispatch(
            #[inline(always)]
            move || $body,
        )
    };
}

/// `N` values that are computed on together. They should fill whole cache lines of 64 bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(64))]
pub struct Lanes<T, const N: usize>(pub [T; N]);

impl<T: Copy + Default, const N: usize> Default for Lanes<T, N> {
    #[inline(always)]
    fn default() -> Self {
        Self::splat(T::default())
    }
}

impl<T: Copy + Default, const N: usize> Lanes<T, N> {
    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self([value; N])
    }

    // The standard library's `from_fn` and `map` are not always inlined.
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> T) -> Self {
        let (mut lanes, mut lane) = (Self::default(), 0);
        while lane < N {
            lanes.0[lane] = value(lane);
            lane += 1;
        }
        lanes
    }

    #[inline(always)]
    pub fn map<U: Copy + Default>(self, change: impl Fn(T) -> U) -> Lanes<U, N> {
        Lanes::from_fn(
            #[inline(always)]
            |lane| change(self.0[lane]),
        )
    }

    #[inline(always)]
    pub fn zip<U: Copy, V: Copy + Default>(self, other: Lanes<U, N>, combine: impl Fn(T, U) -> V) -> Lanes<V, N> {
        Lanes::from_fn(
            #[inline(always)]
            |lane| combine(self.0[lane], other.0[lane]),
        )
    }
}

impl<T, const N: usize> Index<usize> for Lanes<T, N> {
    type Output = T;

    #[inline(always)]
    fn index(&self, lane: usize) -> &T {
        &self.0[lane]
    }
}

impl<T, const N: usize> IndexMut<usize> for Lanes<T, N> {
    #[inline(always)]
    fn index_mut(&mut self, lane: usize) -> &mut T {
        &mut self.0[lane]
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Copy + Default + $operator<Output = T>, const N: usize> $operator for Lanes<T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, T::$method)
            }
        }

        impl<T: Copy + Default + $operator<Output = T>, const N: usize> $operator<T> for Lanes<T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                self.zip(Self::splat(other), T::$method)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<T: Copy + Default + Add<Output = T>, const N: usize> AddAssign for Lanes<T, N> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<T: Copy + Default + Sub<Output = T>, const N: usize> SubAssign for Lanes<T, N> {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl<T: Copy + Default + Neg<Output = T>, const N: usize> Neg for Lanes<T, N> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.map(T::neg)
    }
}

macro_rules! real_methods {
    ($($real:ty),*) => {$(
        impl<const N: usize> Lanes<$real, N> {
            /// `self · factor + term`, rounded once.
            #[inline(always)]
            pub fn mul_add(self, factor: Self, term: Self) -> Self {
                Self::from_fn(#[inline(always)] |lane| self.0[lane].mul_add(factor.0[lane], term.0[lane]))
            }

            /// `other` where either is NaN, which takes one instruction.
            #[inline(always)]
            pub fn min(self, other: Self) -> Self {
                self.zip(other, |a, b| if a < b { a } else { b })
            }

            /// `other` where either is NaN, which takes one instruction.
            #[inline(always)]
            pub fn max(self, other: Self) -> Self {
                self.zip(other, |a, b| if a > b { a } else { b })
            }

            /// `then` in the lanes that are below `limit`, and `otherwise` in the rest, NaN included.
            #[inline(always)]
            pub fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
                Self::from_fn(#[inline(always)] |lane| {
                    std::hint::select_unpredictable(self.0[lane] < limit.0[lane], then.0[lane], otherwise.0[lane])
                })
            }

            #[inline(always)]
            pub fn abs(self) -> Self {
                self.map(<$real>::abs)
            }

            #[inline(always)]
            pub fn sqrt(self) -> Self {
                self.map(<$real>::sqrt)
            }
        }
    )*};
}

real_methods!(f32, f64);

impl<T: Copy + PartialOrd> Lanes<T, 16> {
    /// A bit for each lane that is above that of `other`.
    #[inline(always)]
    pub fn exceeds(self, other: Self) -> u16 {
        let mut bits = 0;
        for lane in 0..16 {
            bits |= u16::from(self.0[lane] > other.0[lane]) << lane;
        }
        bits
    }
}
