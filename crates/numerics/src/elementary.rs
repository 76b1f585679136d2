//! `exp` and `ln` without branches or tables, so that loops inside [`vectorised!`](crate::vectorised) vectorise.
//! They err by at most a few units in the last place, and pass a NaN on.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// What `LN_2` lacks of ln 2.
const LN_2_REST: f64 = 2.319_046_813_846_299_6e-17;

macro_rules! horner {
    ($x:expr; $last:expr) => { $last };
    ($x:expr; $first:expr, $($rest:expr),+) => { $x.mul_add(horner!($x; $($rest),+), $first) };
}

/// Arguments beyond ±87 count as ±87.
#[inline(always)]
pub fn exp_f32(x: f32) -> f32 {
    // Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
    const ROUND: f32 = (3 << 22) as f32 + 127.0;
    let x = x.clamp(-87.0, 87.0);
    let shifted = x.mul_add(LOG2_E as f32, ROUND);
    let twos = shifted - ROUND;
    let r = twos.mul_add((LN_2 as f32 as f64 - LN_2) as f32, twos.mul_add(-LN_2 as f32, x));
    let series = horner!(r; 1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_71, 0.001_381_461_3);
    series * f32::from_bits(shifted.to_bits() << 23)
}

/// Arguments below −708 count as −708; from 709.44 on, the result is infinite.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    const ROUND: f64 = (3_u64 << 51) as f64 + 1023.0;
    let x = x.clamp(-708.0, 710.0);
    let shifted = x.mul_add(LOG2_E, ROUND);
    let twos = shifted - ROUND;
    let r = twos.mul_add(-LN_2_REST, twos.mul_add(-LN_2, x));
    // Even and odd terms apart, which halves the chain of dependent operations.
    let s = r * r;
    let even = horner!(s; 1.0 / 2.0, 1.0 / 24.0, 1.0 / 720.0, 1.0 / 40_320.0, 1.0 / 3_628_800.0, 1.0 / 479_001_600.0);
    let odd = horner!(s; 1.0 / 6.0, 1.0 / 120.0, 1.0 / 5_040.0, 1.0 / 362_880.0, 1.0 / 39_916_800.0);
    (s.mul_add(r.mul_add(odd, even), r) + 1.0) * f64::from_bits(shifted.to_bits() << 52)
}

/// Subnormal arguments count as zero.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    const TWO_52: f64 = (1_u64 << 52) as f64;
    // x = 2^twos · m, with m between √½ and √2.
    let moved = x.to_bits().wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let twos = f64::from_bits(TWO_52.to_bits() | moved >> 52) - (TWO_52 + 1023.0);
    let m = f64::from_bits((moved & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
    let t = (m - 1.0) / (m + 1.0);
    let (s, q) = (t * t, (t * t) * (t * t));
    let even = horner!(q; 2.0 / 3.0, 2.0 / 7.0, 2.0 / 11.0, 2.0 / 15.0, 2.0 / 19.0);
    let odd = horner!(q; 2.0 / 5.0, 2.0 / 9.0, 2.0 / 13.0, 2.0 / 17.0);
    let value = twos.mul_add(LN_2, t * s.mul_add(s.mul_add(odd, even), 2.0));
    let small = if x < 0.0 { f64::NAN } else { f64::NEG_INFINITY };
    let value = if x < f64::INFINITY { value } else { x };
    if x < f64::MIN_POSITIVE { small } else { value }
}

/// For positive, normal, finite arguments only.
#[inline(always)]
pub fn ln_f32(x: f32) -> f32 {
    const LEAST: u32 = (FRAC_1_SQRT_2 as f32).to_bits();
    let moved = x.to_bits().wrapping_sub(LEAST);
    let m = f32::from_bits((moved & ((1 << 23) - 1)) + LEAST);
    let t = (m - 1.0) / (m + 1.0);
    let s = t * t;
    ((moved as i32 >> 23) as f32).mul_add(LN_2 as f32, t * horner!(s; 2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_match_the_standard_library() {
        for step in -20_000..=20_000 {
            let x = f64::from(step) * 0.035_391;
            assert!((exp(x) / x.exp() - 1.0).abs() < 7e-16, "exp {x}");
            for y in [x.exp(), (x / 700.0).exp()] {
                assert!((ln(y) - y.ln()).abs() <= 7e-16 * y.ln().abs(), "ln {y}");
            }
            let x = (x / 8.2) as f32;
            assert!((f64::from(exp_f32(x)) / f64::from(x).exp() - 1.0).abs() < 1.5e-7, "exp_f32 {x}");
            assert!((ln_f32(x.exp()) - x).abs() < 3e-7 * x.abs().max(1.0), "ln_f32 {x}");
        }
    }

    #[test]
    fn limits_are_kept() {
        assert_eq!([exp(0.0), exp(1e9), ln(1.0)], [1.0, f64::INFINITY, 0.0]);
        assert_eq!([ln(0.0), ln(f64::INFINITY)], [f64::NEG_INFINITY, f64::INFINITY]);
        assert!(exp(f64::NAN).is_nan() && ln(f64::NAN).is_nan() && ln(-1.0).is_nan() && exp_f32(f32::NAN).is_nan());
        assert!(exp(f64::NEG_INFINITY) < 1e-307 && exp_f32(f32::NEG_INFINITY) < 1e-37);
    }
}
