//! Special functions. The incomplete ones come as logarithms, which stay finite however far out the tail.

use std::f64::consts::LN_2;

/// Keeps the denominators of a continued fraction from zero.
const TINY: f64 = 1e-300;
/// The series and fractions here need about the square root of their largest parameter.
const MOST_TERMS: usize = 200_000;

pub fn ln_gamma(x: f64) -> f64 {
    libm::lgamma(x)
}

pub fn digamma(x: f64) -> f64 {
    statrs::function::gamma::digamma(x)
}

pub fn ln_beta(a: f64, b: f64) -> f64 {
    let (small, large) = (a.min(b), a.max(b));
    if large < 100.0 {
        return ln_gamma(a) + ln_gamma(b) - ln_gamma(a + b);
    }
    // Stirling's series for the difference of the two large terms, which would cancel.
    let remainder = |x: f64| (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / (1260.0 * x * x)) / (x * x)) / x;
    ln_gamma(small) + small - small * (a + b).ln() - (large - 0.5) * (small / large).ln_1p() + remainder(large)
        - remainder(a + b)
}

/// ln(1 - eˣ) for x ≤ 0: one tail's logarithm from the other's.
pub fn ln_complement(x: f64) -> f64 {
    if x > -LN_2 { (-x.exp_m1()).ln() } else { (-x.exp()).ln_1p() }
}

/// ln Σ eˣ without overflow; -∞ for no values.
pub fn log_sum_exp(values: &[f64]) -> f64 {
    let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let shift = if largest.is_finite() { largest } else { 0.0 };
    shift + values.iter().map(|value| (value - shift).exp()).sum::<f64>().ln()
}

/// 1 / (first + a₁ / (b₁ + a₂ / (b₂ + ...))) by Lentz's method, where `term(n)` is (aₙ, bₙ).
fn continued_fraction(first: f64, term: impl Fn(usize) -> (f64, f64)) -> f64 {
    let nonzero = |x: f64| if x.abs() < TINY { TINY } else { x };
    let (mut value, mut above, mut below) = (nonzero(first), nonzero(first), 0.0);
    let mut settled = 0;
    for n in 1..MOST_TERMS {
        let (a, b) = term(n);
        (above, below) = (nonzero(b + a / above), 1.0 / nonzero(b + a * below));
        value *= above * below;
        // Odd and even terms can differ much in size, so both must have stopped mattering.
        settled = if (above * below - 1.0).abs() > 4e-16 { 0 } else { settled + 1 };
        if settled == 2 {
            break;
        }
    }
    1.0 / value
}

/// The logarithm of the regularised incomplete beta function I(a, b) at x = 1 / (1 + `odds_against`). Given so,
/// neither x nor 1 - x loses digits.
pub fn ln_incomplete_beta(a: f64, b: f64, odds_against: f64) -> f64 {
    let below_the_mode = |a: f64, b: f64, odds: f64| {
        let x = 1.0 / (1.0 + odds);
        let fraction = continued_fraction(1.0, |n| {
            let (m, n) = ((n / 2) as f64, n as f64);
            let numerator = if n == 2.0 * m { m * (b - m) } else { -(a + m) * (a + b + m) };
            (numerator * x / ((a + n - 1.0) * (a + n)), 1.0)
        });
        -a * odds.ln_1p() - b * odds.recip().ln_1p() - ln_beta(a, b) + (fraction / a).ln()
    };
    if !(a > 0.0 && b > 0.0 && odds_against >= 0.0) {
        f64::NAN
    } else if odds_against > (b + 1.0) / (a + 1.0) {
        below_the_mode(a, b, odds_against)
    } else {
        ln_complement(below_the_mode(b, a, odds_against.abs().recip()))
    }
}

/// The logarithms of the regularised incomplete gamma functions: the lower P(a, x) and the upper Q(a, x).
pub fn ln_incomplete_gamma(a: f64, x: f64) -> (f64, f64) {
    if a.is_nan() || a <= 0.0 || x.is_nan() {
        return (f64::NAN, f64::NAN);
    } else if x <= 0.0 {
        return (f64::NEG_INFINITY, 0.0);
    } else if x.is_infinite() {
        return (0.0, f64::NEG_INFINITY);
    }
    let front = a * x.ln() - x - ln_gamma(a);
    if x > a + 1.0 {
        let term = |n: usize| (n as f64 * (a - n as f64), x + 1.0 - a + 2.0 * n as f64);
        let upper = front + continued_fraction(x + 1.0 - a, term).ln();
        return (ln_complement(upper), upper);
    }
    let (mut term, mut sum) = (1.0 / a, 1.0 / a);
    for n in 1..MOST_TERMS {
        term *= x / (a + n as f64);
        sum += term;
        if term < sum * 1e-17 {
            break;
        }
    }
    let lower = front + sum.ln();
    (lower, ln_complement(lower))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_ln_beta_meet() {
        for a in [0.5, 3.0, 99.0] {
            assert!((ln_beta(a, 100.0) - (ln_gamma(a) + ln_gamma(100.0) - ln_gamma(a + 100.0))).abs() < 1e-12);
        }
    }

    #[test]
    fn log_sum_exp_takes_any_scale() {
        assert!((log_sum_exp(&[1000.0, 1000.0]) - 1000.0 - LN_2).abs() < 1e-12);
        assert_eq!(log_sum_exp(&[]), f64::NEG_INFINITY);
        assert_eq!(log_sum_exp(&[f64::NEG_INFINITY, -800.0]), -800.0);
        assert!(log_sum_exp(&[f64::NAN, 1.0]).is_nan());
    }
}
