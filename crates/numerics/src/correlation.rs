//! Pearson's and Spearman's correlation of two samples, with its resamples.

use crate::descriptive::{mean, ranks, sum_of_squares};
use crate::distributions::normal_isf;
use crate::ttest::Tail;

/// Centred and of unit length; NaN if the values are constant.
fn standardised(values: &[f64]) -> Vec<f64> {
    let (mean, length) = (mean(values), sum_of_squares(values).sqrt());
    values.iter().map(|value| if length > 0.0 { (value - mean) / length } else { f64::NAN }).collect()
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

/// NaN if either side is constant.
pub fn pearson(x: &[f64], y: &[f64]) -> f64 {
    dot(&standardised(x), &standardised(y)).clamp(-1.0, 1.0)
}

/// From t with n − 2 degrees of freedom.
pub fn p_of_r(r: f64, count: usize, tail: Tail) -> f64 {
    let dof = count as f64 - 2.0;
    tail.p_of_t(r * (dof / ((1.0 - r) * (1.0 + r))).sqrt(), dof)
}

/// The two-sided interval at 1 − `alpha`, by Fisher's z.
pub fn fisher_interval(r: f64, count: usize, alpha: f64) -> [f64; 2] {
    let width = normal_isf(alpha / 2.0) / (count as f64 - 3.0).sqrt();
    [-width, width].map(|offset| libm::tanh(libm::atanh(r) + offset))
}

struct Side {
    /// The values, or their ranks.
    values: Vec<f64>,
    standard: Vec<f64>,
}

impl Side {
    /// The values of a resample that holds each pair `counts` times: ranked anew, for ranks.
    fn resampled(&self, counts: &[u32], ranked: bool) -> Vec<f64> {
        if !ranked {
            return self.standard.clone();
        }
        // Twice a rank is a whole number, and so can index a histogram.
        let mut tied = vec![0.0; 2 * counts.len() + 1];
        self.values.iter().zip(counts).for_each(|(rank, &count)| tied[(2.0 * rank) as usize] += f64::from(count));
        let mut below = 0.0;
        for count in &mut tied {
            (*count, below) = (below + *count / 2.0, below + *count);
        }
        self.values.iter().map(|rank| tied[(2.0 * rank) as usize]).collect()
    }
}

/// Paired values, ready for many resamples.
pub struct Pairs {
    x: Side,
    y: Side,
    ranked: bool,
}

impl Pairs {
    /// With `ranked`, every correlation is Spearman's.
    pub fn new(x: &[f64], y: &[f64], ranked: bool) -> Self {
        let side = |values: &[f64]| {
            let values = if ranked { ranks(values) } else { values.to_vec() };
            Side { standard: standardised(&values), values }
        };
        Self { x: side(x), y: side(y), ranked }
    }

    pub fn r(&self) -> f64 {
        dot(&self.x.standard, &self.y.standard).clamp(-1.0, 1.0)
    }

    /// The correlation after `shuffle` has reordered one side.
    pub fn r_shuffled(&self, shuffle: impl FnOnce(&mut [f64])) -> f64 {
        let mut y = self.y.standard.clone();
        shuffle(&mut y);
        dot(&self.x.standard, &y)
    }

    /// The correlation of a resample that holds each pair `counts` times. NaN if a side of it is constant.
    pub fn r_resampled(&self, counts: &[u32]) -> f64 {
        let [x, y] = [&self.x, &self.y].map(|side| side.resampled(counts, self.ranked));
        let Some(held) = counts.iter().position(|&count| count > 0) else { return f64::NAN };
        // About a pair of the resample, the sums of a constant side are exactly zero.
        let (mut n, mut sx, mut sy, mut sxx, mut syy, mut sxy) = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0);
        for ((a, b), &count) in x.iter().zip(&y).zip(counts) {
            let (a, b, weight) = (a - x[held], b - y[held], f64::from(count));
            (n, sx, sy) = (n + weight, sx + weight * a, sy + weight * b);
            (sxx, syy, sxy) = (sxx + weight * a * a, syy + weight * b * b, sxy + weight * a * b);
        }
        ((sxy - sx * sy / n) / ((sxx - sx * sx / n) * (syy - sy * sy / n)).sqrt()).clamp(-1.0, 1.0)
    }

    /// The correlation without each pair in turn.
    pub fn leave_one_out(&self) -> Vec<f64> {
        if self.ranked {
            return self.leave_one_rank_out();
        }
        let (count, r) = (self.x.values.len(), self.r());
        let share = count as f64 / (count as f64 - 1.0);
        let without = |pair: usize| {
            let (x, y) = (self.x.standard[pair], self.y.standard[pair]);
            let (of_x, of_y) = (1.0 - share * x * x, 1.0 - share * y * y);
            if of_x.min(of_y) > 1e-3 {
                return ((r - share * x * y) / (of_x * of_y).sqrt()).clamp(-1.0, 1.0);
            }
            // This pair holds nearly all of the spread, so subtracting it would leave rounding errors.
            let [x, y] = [&self.x, &self.y].map(|side| [&side.values[..pair], &side.values[pair + 1..]].concat());
            pearson(&x, &y)
        };
        (0..count).map(without).collect()
    }

    /// Without a pair, each other's centred rank moves half a place towards it.
    fn leave_one_rank_out(&self) -> Vec<f64> {
        let middle = self.x.values.len() as f64 + 1.0;
        let [x, y] = [&self.x, &self.y].map(|side| side.values.iter().map(|rank| (2.0 * rank - middle) as i32));
        let (x, y): (Vec<i32>, Vec<i32>) = x.zip(y).unzip();
        let (x, y) = (&x, &y);
        let without = |(&own_x, &own_y): (&i32, &i32)| {
            crate::vectorised!({
                let square = |a: i32, b: i32| i64::from(a) * i64::from(b);
                let (mut xx, mut yy, mut xy) = (-square(own_x, own_x), -square(own_y, own_y), -square(own_x, own_y));
                for (&a, &b) in x.iter().zip(y) {
                    let (a, b) = (a - (a - own_x).signum(), b - (b - own_y).signum());
                    (xx, yy, xy) = (xx + square(a, a), yy + square(b, b), xy + square(a, b));
                }
                xy as f64 / (xx as f64 * yy as f64).sqrt()
            })
        };
        x.iter().zip(y).map(without).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn r_p_and_the_interval_match_scipy() {
        let (x, y) = ([2.1, 3.4, 1.9, 5.6, 4.4, 3.4, 2.8], [1.0, 2.5, 2.5, 3.9, 4.1, 1.2, 2.0]);
        let [r, rho] = [false, true].map(|ranked| Pairs::new(&x, &y, ranked).r());
        let found = [r, p_of_r(r, 7, Tail::Both), fisher_interval(r, 7, 0.05)[0], rho, p_of_r(rho, 7, Tail::Both)];
        let expected = [0.737243356061, 0.058654172536, -0.035553719043, 0.609090909091, 0.146576685367];
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9), "{found:?}");
        assert_eq!(p_of_r(1.0, 7, Tail::Both), 0.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn resamples_match_the_plain_form(rows in prop::collection::vec((0..4, 0..6, 0..3u32), 4..12), ranked: bool) {
            let (x, y): (Vec<f64>, Vec<f64>) = rows.iter().map(|&(x, y, _)| (f64::from(x), f64::from(y).exp())).unzip();
            let plain = |counts: &[u32]| {
                let repeat = |values: &[f64]| -> Vec<f64> {
                    values.iter().zip(counts).flat_map(|(&value, &count)| vec![value; count as usize]).collect()
                };
                Pairs::new(&repeat(&x), &repeat(&y), ranked).r()
            };
            let agree = |a: f64, b: f64| (a - b).abs() < 1e-9 || a.is_nan() && b.is_nan();
            let pairs = Pairs::new(&x, &y, ranked);
            let counts: Vec<u32> = rows.iter().enumerate().map(|(row, &(.., count))| count + u32::from(row == 1)).collect();
            prop_assert!(agree(pairs.r_resampled(&counts), plain(&counts)));
            for (pair, r) in pairs.leave_one_out().into_iter().enumerate() {
                prop_assert!(agree(r, plain(&(0..x.len()).map(|row| u32::from(row != pair)).collect::<Vec<_>>())));
            }
        }
    }
}
