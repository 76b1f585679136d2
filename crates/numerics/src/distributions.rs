//! Tails and quantiles. `sf` is the upper tail, `ln_sf` its logarithm and `isf` its inverse.
//!
//! Degrees of freedom may be fractional. A NaN, or degrees of freedom that are not positive, give NaN.

use std::f64::consts::{LN_2, PI, SQRT_2};

use crate::special::{ln_complement, ln_gamma, ln_incomplete_beta, ln_incomplete_gamma};

pub fn normal_sf(z: f64) -> f64 {
    0.5 * libm::erfc(z / SQRT_2)
}

pub fn normal_cdf(z: f64) -> f64 {
    normal_sf(-z)
}

pub fn normal_ln_pdf(z: f64) -> f64 {
    -0.5 * (z * z + (2.0 * PI).ln())
}

pub fn normal_ln_sf(z: f64) -> f64 {
    if z < 0.0 {
        (-normal_sf(-z)).ln_1p()
    } else if z < 37.0 {
        normal_sf(z).ln()
    } else {
        ln_incomplete_gamma(0.5, 0.5 * z * z).1 - LN_2
    }
}

/// The z whose upper tail is `p`.
pub fn normal_isf(p: f64) -> f64 {
    if (0.0..=1.0).contains(&p) { SQRT_2 * statrs::function::erf::erfc_inv(2.0 * p) } else { f64::NAN }
}

/// The z whose lower tail is `p`.
pub fn normal_quantile(p: f64) -> f64 {
    0.0 - normal_isf(p)
}

/// The z whose upper tail has this logarithm.
pub fn z_of_ln_sf(ln_p: f64) -> f64 {
    if ln_p > -LN_2 {
        let lower = ln_complement(ln_p);
        return -z_of_ln_sf(if lower > -LN_2 { -LN_2 } else { lower });
    } else if ln_p > -650.0 || !ln_p.is_finite() {
        return normal_isf(ln_p.exp());
    }
    // Newton's method; so far out, the slope of the log tail is -(z + 1/z).
    (0..6).fold((-2.0 * ln_p).sqrt(), |z, _| z + (normal_ln_sf(z) - ln_p) / (z + 1.0 / z))
}

/// The logarithm of P(|T| ≥ |t|).
fn t_ln_two_sided(t: f64, dof: f64) -> f64 {
    if dof == f64::INFINITY { LN_2 + normal_ln_sf(t.abs()) } else { ln_incomplete_beta(0.5 * dof, 0.5, t * t / dof) }
}

pub fn t_two_sided(t: f64, dof: f64) -> f64 {
    t_ln_two_sided(t, dof).exp()
}

pub fn t_ln_sf(t: f64, dof: f64) -> f64 {
    let beyond = t_ln_two_sided(t, dof) - LN_2;
    if t < 0.0 { ln_complement(beyond) } else { beyond }
}

pub fn t_sf(t: f64, dof: f64) -> f64 {
    t_ln_sf(t, dof).exp()
}

/// The t whose upper tail is `p`: a two-sided test at 0.05 takes `t_isf(0.025, dof)`.
pub fn t_isf(p: f64, dof: f64) -> f64 {
    if p > 0.5 { -t_isf(1.0 - p, dof) } else { invert((2.0 * p).ln(), |t| t_ln_two_sided(t, dof)) }
}

/// The z with the tail probability and sign of `t`, finite wherever `t` is.
pub fn t_to_z(t: f64, dof: f64) -> f64 {
    z_of_ln_sf(t_ln_sf(t.abs(), dof)).copysign(t)
}

pub fn z_to_t(z: f64, dof: f64) -> f64 {
    invert(LN_2 + normal_ln_sf(z.abs()), |t| t_ln_two_sided(t, dof)).copysign(z)
}

pub fn f_ln_sf(f: f64, numerator: f64, denominator: f64) -> f64 {
    let f = if f < 0.0 { 0.0 } else { f };
    ln_incomplete_beta(0.5 * denominator, 0.5 * numerator, f * numerator / denominator)
}

pub fn f_sf(f: f64, numerator: f64, denominator: f64) -> f64 {
    f_ln_sf(f, numerator, denominator).exp()
}

pub fn f_isf(p: f64, numerator: f64, denominator: f64) -> f64 {
    invert(p.ln(), |f| f_ln_sf(f, numerator, denominator))
}

/// The z with the upper tail of `f`, finite wherever `f` is finite and positive.
pub fn f_to_z(f: f64, numerator: f64, denominator: f64) -> f64 {
    let upper = f_ln_sf(f, numerator, denominator);
    if upper > -LN_2 && f > 0.0 { -z_of_ln_sf(f_ln_sf(1.0 / f, denominator, numerator)) } else { z_of_ln_sf(upper) }
}

pub fn chi_square_ln_sf(x: f64, dof: f64) -> f64 {
    ln_incomplete_gamma(0.5 * dof, 0.5 * x).1
}

pub fn chi_square_sf(x: f64, dof: f64) -> f64 {
    chi_square_ln_sf(x, dof).exp()
}

pub fn chi_square_isf(p: f64, dof: f64) -> f64 {
    invert(p.ln(), |x| chi_square_ln_sf(x, dof))
}

/// The density of the gamma distribution with scale 1, and 0 unless x is positive.
pub fn gamma_pdf(x: f64, shape: f64) -> f64 {
    if x <= 0.0 { 0.0 } else { ((shape - 1.0) * x.ln() - x - ln_gamma(shape)).exp() }
}

/// The lower tail of the gamma distribution with scale 1.
pub fn gamma_cdf(x: f64, shape: f64) -> f64 {
    ln_incomplete_gamma(shape, x).0.exp()
}

pub fn beta_cdf(x: f64, a: f64, b: f64) -> f64 {
    let x = x.clamp(0.0, 1.0);
    ln_incomplete_beta(a, b, (1.0 - x) / x.abs()).exp()
}

/// P(X ≥ `successes`) for X ~ Binomial(`trials`, `p`).
pub fn binomial_at_least(successes: u64, trials: u64, p: f64) -> f64 {
    match successes {
        0 => 1.0,
        _ if successes > trials => 0.0,
        _ => beta_cdf(p, successes as f64, (trials - successes + 1) as f64),
    }
}

/// The x ≥ 0 at which a falling log tail reaches `ln_p`. Positive floats sort as their bits do, so this bisects those.
fn invert(ln_p: f64, ln_tail: impl Fn(f64) -> f64) -> f64 {
    if ln_p.is_nan() || ln_p > 0.0 || ln_tail(1.0).is_nan() {
        return f64::NAN;
    } else if ln_p == f64::NEG_INFINITY {
        return f64::INFINITY;
    }
    let (mut low, mut high) = (0, f64::INFINITY.to_bits());
    while low < high {
        let middle = low + (high - low) / 2;
        if ln_tail(f64::from_bits(middle)) > ln_p { low = middle + 1 } else { high = middle }
    }
    f64::from_bits(low)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_are_those_of_mpmath() {
        let pairs = [
            (normal_sf(1.3), 9.68004845856e-2),
            (normal_ln_sf(-6.0), -9.86587645524e-10),
            (normal_ln_sf(50.0), -1.25483136114e3),
            (normal_isf(1e-300), 3.70470962994e1),
            (normal_quantile(0.2), -8.41621233573e-1),
            (z_of_ln_sf(-2000.0), 6.31654186088e1),
            (t_sf(2.1, 7.5), 3.56185357290e-2),
            (t_sf(-0.3, 1.0), 5.92773579078e-1),
            (t_sf(3.0, 1e6), 1.34993127071e-3),
            (t_two_sided(-12.0, 29.0), 9.06070833314e-13),
            (t_ln_sf(300.0, 1400.0), -2.92967479334e3),
            (t_to_z(-300.0, 1400.0), -7.64776919738e1),
            (t_isf(0.025, 9.0), 2.26215716280),
            (t_isf(0.999, 2.0), -2.23271247701e1),
            (f_sf(3.2, 2.6, 41.3), 3.91307412168e-2),
            (f_sf(0.4, 12.0, 5.0), 9.10175846395e-1),
            (f_isf(0.01, 3.0, 20.0), 4.93819338231),
            (f_to_z(900.0, 8.0, 1300.0), 4.89600781299e1),
            (f_to_z(0.001, 8.0, 100.0), -6.67993103203),
            (chi_square_sf(0.7, 1.0), 4.02783694246e-1),
            (chi_square_sf(510.0, 500.0), 3.68739821817e-1),
            (chi_square_ln_sf(4000.0, 3.0), -1.99607851663e3),
            (chi_square_isf(0.05, 4.0), 9.48772903678),
            (gamma_cdf(4.0, 6.0), 2.14869612970e-1),
            (gamma_pdf(4.0, 6.0), 1.56293451851e-1),
            (binomial_at_least(40, 90_000, 0.0002), 5.32240139270e-6),
        ];
        for (row, (found, expected)) in pairs.into_iter().enumerate() {
            assert!((found / expected - 1.0).abs() < 1e-9, "row {row}: {found} for {expected}");
        }
    }

    #[test]
    fn the_ends_are_exact() {
        assert_eq!([t_two_sided(0.0, 5.0), f_sf(0.0, 2.0, 9.0), chi_square_sf(0.0, 1.0)], [1.0; 3]);
        let far = f64::INFINITY;
        assert_eq!([t_sf(far, 5.0), f_sf(far, 2.0, 9.0), chi_square_sf(far, 1.0), normal_sf(far)], [0.0; 4]);
        assert_eq!([t_to_z(0.0, 5.0), z_to_t(0.0, 5.0), t_isf(0.5, 3.0), normal_isf(0.5)], [0.0; 4]);
        assert_eq!([t_to_z(far, 5.0), normal_isf(0.0), t_isf(0.0, 4.0)], [far; 3]);
        assert_eq!([beta_cdf(0.0, 2.0, 3.0), beta_cdf(1.0, 2.0, 3.0), binomial_at_least(3, 3, 1.0)], [0.0, 1.0, 1.0]);
        let undefined = [t_sf(f64::NAN, 5.0), t_sf(1.0, 0.0), t_isf(0.1, 0.0), f_to_z(f64::NAN, 1.0, 2.0)];
        assert!(undefined.iter().all(|p| p.is_nan()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn z_and_t_convert_both_ways(z in -60.0..60.0, dof in 20.0..5000.0) {
            prop_assert!((t_to_z(z_to_t(z, dof), dof) - z).abs() < 1e-8);
        }

        #[test]
        fn f_of_one_row_is_t_squared(t in 0.01..200.0f64, dof in 1.0..500.0) {
            prop_assert!((f_ln_sf(t * t, 1.0, dof) - LN_2 - t_ln_sf(t, dof)).abs() < 1e-9);
        }
    }
}
