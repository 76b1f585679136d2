//! Round values to mark on an axis.

use super::number::{rounded, with_minus_sign};

pub type Tick = (f64, String);

/// About `count` multiples of 1, 2 or 5 times a power of ten, between `low` and `high`.
pub fn linear(low: f64, high: f64, count: f64) -> Vec<Tick> {
    let rough = (high - low) / count.max(2.5);
    if !rough.is_normal() || rough < 0.0 {
        return vec![(low, with_minus_sign(rounded(low, 4)))];
    }
    let power = 10f64.powf(rough.log10().floor());
    let step =
        power * [(1.5, 1.0), (3.5, 2.0), (7.5, 5.0)].iter().find(|(to, _)| rough / power < *to).map_or(10.0, |s| s.1);
    let largest = low.abs().max(high.abs());
    let decimals = -(step * 1.01).log10().floor();
    let label = |value: f64| match value {
        0.0 => "0".into(),
        _ if (1e-3..1e6).contains(&largest) => format!("{value:.*}", decimals.max(0.0) as usize),
        _ => rounded(value, (largest.log10().floor() + decimals + 1.0).max(1.0) as usize),
    };
    // The slack keeps an end that single precision has moved, as it does 0.6.
    let (first, last) = ((low / step - 1e-4).ceil() as i64, (high / step + 1e-4).floor() as i64);
    (first..=last).map(|n| n as f64 * step).map(|value| (value, with_minus_sign(label(value)))).collect()
}

/// `low` and `high` are positive.
pub fn logarithmic(low: f64, high: f64, count: f64) -> Vec<Tick> {
    let decades = (high / low).log10();
    if decades < 1.0 {
        return linear(low, high, count);
    }
    let mantissas: &[f64] = if 3.0 * decades <= 1.5 * count || decades < 2.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let every = (decades / count.max(2.0)).ceil() as i32;
    (low.log10().floor() as i32..=high.log10().ceil() as i32)
        .filter(|exponent| exponent % every == 0)
        .flat_map(|exponent| mantissas.iter().map(move |mantissa| mantissa * 10f64.powi(exponent)))
        .filter(|value| (low * 0.9999..=high * 1.0001).contains(value))
        .map(|value| (value, with_minus_sign(rounded(value, 1))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(ticks: Vec<Tick>) -> String {
        ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_distinct() {
        assert_eq!(labels(linear(-0.2f32 as f64, 0.6f32 as f64, 4.0)), "−0.2 0 0.2 0.4 0.6");
        assert_eq!(labels(linear(3.0, 1040.0, 4.0)), "200 400 600 800 1000");
        assert_eq!(labels(linear(0.0, 3e-9, 3.0)), "0 1e−9 2e−9 3e−9");
        assert_eq!(labels(linear(1e7, 1.02e7, 2.5)), "1e7 1.01e7 1.02e7");
        assert_eq!(labels(logarithmic(0.001, 10.0, 5.0)), "0.001 0.01 0.1 1 10");
        assert_eq!(labels(logarithmic(1.0, 30.0, 5.0)), "1 2 5 10 20");
    }
}
