//! Two instructions that the compiler does not find by itself.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{__m128, _MM_HINT_T0, _mm_movemask_ps, _mm_prefetch};

use crate::batch::Singles;

/// The lanes' sign bits.
#[inline(always)]
pub fn signs(values: Singles) -> u16 {
    #[cfg(target_arch = "x86_64")]
    {
        let [a, b, c, d]: [__m128; 4] = bytemuck::cast(values.0);
        // SAFETY: every x86-64 processor has SSE.
        unsafe {
            (_mm_movemask_ps(a) | _mm_movemask_ps(b) << 4 | _mm_movemask_ps(c) << 8 | _mm_movemask_ps(d) << 12) as u16
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    values.0.iter().rev().fold(0, |bits, value| 2 * bits + u16::from(value.is_sign_negative()))
}

/// Starts to bring a value into the cache.
#[inline(always)]
pub fn prefetch<T>(_values: &[T], _index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is harmless.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(_values.as_ptr().wrapping_add(_index).cast());
    }
}
