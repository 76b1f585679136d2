//! Numbers as people read them.

/// With this many significant digits at most; whole parts are kept up to a million.
pub fn rounded(value: f64, digits: usize) -> String {
    if value == 0.0 || !value.is_finite() {
        return (value + 0.0).to_string();
    }
    if !(1e-4..1e6).contains(&value.abs()) {
        let text = format!("{value:.*e}", digits - 1);
        let (mantissa, exponent) = text.split_once('e').expect("the format writes one");
        return format!("{}e{exponent}", without_trailing_zeros(mantissa));
    }
    let decimals = (digits as f64 - 1.0 - value.abs().log10().floor()).max(0.0) as usize;
    without_trailing_zeros(&format!("{value:.decimals$}")).into()
}

fn without_trailing_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

pub fn with_minus_sign(text: String) -> String {
    text.replace('-', "−")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_keeps_significant_digits() {
        let cases = [
            (0.123456, "0.1235"),
            (-12345.678, "-12346"),
            (9.999e-5, "9.999e-5"),
            (2e7, "2e7"),
            (-0.0, "0"),
            (0.99996, "1"),
        ];
        for (value, text) in cases {
            assert_eq!(rounded(value, 4), text);
        }
    }
}
