//! Sixteen 16-bit numbers at once. The compiler does not find these instructions in plain loops.

use bytemuck::{Pod, Zeroable};

pub const WIDTH: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Row(pub [u16; WIDTH]);

impl Row {
    #[inline(always)]
    pub fn splat(value: u16) -> Self {
        Self([value; WIDTH])
    }

    /// The first of `values`.
    #[inline(always)]
    pub fn load(values: &[u16]) -> Self {
        Self(*values.first_chunk().expect("a whole row"))
    }
}

/// Every implementation gives the same numbers.
pub trait Instructions: Copy {
    /// a · b / 32768, rounded, of numbers below 32768.
    fn scale(self, a: Row, b: Row) -> Row;
    fn add(self, a: Row, b: Row) -> Row;
    fn saturating_add(self, a: Row, b: Row) -> Row;
    /// Rounded up.
    fn mean(self, a: Row, b: Row) -> Row;
    fn min(self, a: Row, b: Row) -> Row;
    fn max(self, a: Row, b: Row) -> Row;
}

#[derive(Clone, Copy)]
pub struct Portable;

macro_rules! instructions {
    ($($name:ident: $avx2:ident or $lane:expr;)*) => {
        impl Instructions for Portable {$(
            #[inline(always)]
            fn $name(self, a: Row, b: Row) -> Row {
                let lane: fn(u16, u16) -> u16 = $lane;
                Row(std::array::from_fn(|index| lane(a.0[index], b.0[index])))
            }
        )*}

        #[cfg(target_arch = "x86_64")]
        impl Instructions for pulp::x86::V3 {$(
            #[inline(always)]
            fn $name(self, a: Row, b: Row) -> Row {
                bytemuck::cast(self.avx2.$avx2(bytemuck::cast(a), bytemuck::cast(b)))
            }
        )*}
    };
}

instructions! {
    scale: _mm256_mulhrs_epi16 or |a, b| ((u32::from(a) * u32::from(b) + (1 << 14)) >> 15) as u16;
    add: _mm256_add_epi16 or u16::wrapping_add;
    saturating_add: _mm256_adds_epu16 or u16::saturating_add;
    mean: _mm256_avg_epu16 or |a, b| (u32::from(a) + u32::from(b)).div_ceil(2) as u16;
    min: _mm256_min_epu16 or u16::min;
    max: _mm256_max_epu16 or u16::max;
}
