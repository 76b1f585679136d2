//! One region's haemodynamics: the balloon model, linear in the signal s and the logarithms f, v and q.

use std::array::from_fn;

use super::{Pack, ZERO, taylor_terms};

/// The slopes of the balloon model at rest.
pub fn exact_slopes() -> [f64; 6] {
    [0.32, 1.0, 3.125, 1.0 + 1.5 * 0.6_f64.ln(), 2.125, 1.0]
}

/// The same, as forward differences with this step.
pub fn differenced_slopes(step: f64) -> [f64; 6] {
    let e = step.exp();
    let extraction = e * (1.0 - 0.6_f64.powf(1.0 / e)) / 0.4;
    [0.32 * (e - 1.0), e - 1.0, (e.powf(3.125) - 1.0) / e, extraction - 1.0, e.powf(2.125) - 1.0, 1.0 - 1.0 / e]
        .map(|change| change / step)
}

pub type Vessels = [Pack; 4];

#[derive(Clone)]
pub struct Blood {
    signal: [Pack; 2],
    volume: [Pack; 2],
    deoxyhaemoglobin: [Pack; 3],
}

/// What a stretch of time makes of each of s, f, v and q alone.
#[derive(Clone, Copy)]
pub struct Decay([Vessels; 4]);

impl Decay {
    /// Over no time at all.
    pub fn none() -> Self {
        Self(from_fn(|cause| from_fn(|effect| Pack::splat(f64::from(cause == effect)))))
    }

    /// Adds what becomes of `from`. Volume does not act on flow, nor deoxyhaemoglobin on either.
    #[inline(always)]
    pub fn add(&self, from: &Vessels, to: &mut Vessels) {
        let [of_signal, of_flow, of_volume, of_deoxy] = &self.0;
        add_product(to, from[0], of_signal);
        add_product(to, from[1], of_flow);
        to[2] = of_volume[2].mul_add(from[2], to[2]);
        to[3] = of_deoxy[3].mul_add(from[3], of_volume[3].mul_add(from[2], to[3]));
    }

    #[inline(always)]
    pub fn then(&self, next: &Decay) -> Decay {
        let mut both = [[ZERO; 4]; 4];
        for (from, to) in self.0.iter().zip(&mut both) {
            next.add(from, to);
        }
        Decay(both)
    }
}

/// The exact step for neural activity that is a cubic in time.
pub struct Step {
    pub decay: Decay,
    /// The effects of the activity and its slope at the start, then of those at the end.
    pub driven: [Vessels; 4],
}

impl Blood {
    pub fn new(g: [f64; 6], decay: Pack, transit: Pack) -> Self {
        let rate = transit.map(|transit| 0.5 * (-transit).exp());
        Self {
            signal: [decay.map(|decay| -0.64 * decay.exp()), Pack::splat(-g[0])],
            volume: [rate * g[1], rate * -g[2]],
            deoxyhaemoglobin: [rate * g[3], rate * -g[4], rate * -g[5]],
        }
    }

    #[inline(always)]
    pub fn slope(&self, drive: Pack, &[s, f, v, q]: &Vessels) -> Vessels {
        let Self { signal, volume, deoxyhaemoglobin: deoxy } = self;
        [
            signal[0].mul_add(s, signal[1].mul_add(f, drive)),
            s,
            volume[0].mul_add(f, volume[1] * v),
            deoxy[0].mul_add(f, deoxy[1].mul_add(v, deoxy[2] * q)),
        ]
    }

    /// A bound on the rate of change, per second.
    pub fn speed(&self) -> f64 {
        let sum = |row: &[Pack]| row.iter().map(|rate| rate[0].abs()).sum::<f64>();
        (1.0 + sum(&self.signal)).max(sum(&self.volume)).max(sum(&self.deoxyhaemoglobin))
    }

    #[inline(always)]
    pub fn step(&self, seconds: f64) -> Step {
        let (mut decay, mut driven) = ([[ZERO; 4]; 4], [[ZERO; 4]; 4]);
        let terms = taylor_terms(self.speed() * seconds);
        for (cause, decay) in decay.iter_mut().enumerate() {
            let mut term = [ZERO; 4];
            term[cause] = Pack::splat(1.0);
            for order in 0..=terms {
                let k = order as f64;
                add_scaled(decay, 1.0, &term);
                if cause == 0 {
                    // This term's integrals against the powers of time, then against Hermite's cubics.
                    let p0 = seconds / (k + 1.0);
                    let p1 = p0 / (k + 2.0);
                    let p2 = 2.0 * p1 / (k + 3.0);
                    let p3 = 3.0 * p2 / (k + 4.0);
                    let end = 3.0 * p2 - 2.0 * p3;
                    let weights = [p0 - end, seconds * (p1 - 2.0 * p2 + p3), end, seconds * (p3 - p2)];
                    for (driven, weight) in driven.iter_mut().zip(weights) {
                        add_scaled(driven, weight, &term);
                    }
                }
                let slope = self.slope(ZERO, &term);
                term = [ZERO; 4];
                add_scaled(&mut term, seconds / (k + 1.0), &slope);
            }
        }
        Step { decay: Decay(decay), driven }
    }
}

#[inline(always)]
pub fn add_scaled(sum: &mut Vessels, factor: f64, term: &Vessels) {
    add_product(sum, Pack::splat(factor), term);
}

#[inline(always)]
pub fn add_product(sum: &mut Vessels, factor: Pack, term: &Vessels) {
    for state in 0..4 {
        sum[state] = term[state].mul_add(factor, sum[state]);
    }
}
