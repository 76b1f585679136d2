//! Type III sums of squares of a design with any number of within factors and at most one between.

use std::collections::BTreeMap;

use cohortex_numerics::distributions::{chi_square_sf, f_sf};
use cohortex_numerics::linalg::{Cholesky, Matrix, gram};

pub struct Effect {
    pub with_between: bool,
    /// Its within factors.
    pub within: Vec<usize>,
    pub dof: [f64; 2],
    pub ss: f64,
    pub error: Error,
}

/// The error term that a set of within factors shares with its interaction with the between factor.
#[derive(Clone, Copy)]
pub struct Error {
    pub ss: f64,
    pub epsilon: f64,
    pub mauchly_w: f64,
    pub mauchly_p: f64,
}

impl Effect {
    /// NaN without error.
    pub fn f(&self) -> f64 {
        if self.error.ss > 0.0 { self.ss / self.dof[0] / (self.error.ss / self.dof[1]) } else { f64::NAN }
    }

    /// With both degrees of freedom multiplied by `epsilon`.
    pub fn p(&self, epsilon: f64) -> f64 {
        if self.f().is_nan() { f64::NAN } else { f_sf(self.f(), epsilon * self.dof[0], epsilon * self.dof[1]) }
    }
}

/// Takes one subject's cells to Helmert's orthonormal contrasts along every factor. Index 0 is the constant.
fn to_contrasts(cells: &mut [f64], levels: &[usize]) {
    let mut stride = cells.len();
    for &count in levels {
        stride /= count;
        for start in (0..cells.len()).filter(|cell| (cell / stride).is_multiple_of(count)) {
            let mut sum = cells[start];
            for level in 1..count {
                let (value, before) = (cells[start + level * stride], level as f64);
                cells[start + level * stride] = (before * value - sum) / (before * (before + 1.0)).sqrt();
                sum += value;
            }
            cells[start] = sum / (count as f64).sqrt();
        }
    }
}

/// `residuals` is subjects × contrasts, with `dof` degrees of freedom. A sum of squares up to `rounding` is none.
fn error_term(residuals: &Matrix, dof: f64, rounding: f64) -> Error {
    let d = residuals.columns() as f64;
    let ss: f64 = residuals.values().iter().map(|residual| residual * residual).sum();
    let mut error =
        Error { ss: if ss > rounding { ss } else { 0.0 }, epsilon: 1.0, mauchly_w: f64::NAN, mauchly_p: f64::NAN };
    if d == 1.0 || error.ss == 0.0 {
        return error;
    }
    // Either product has the same sum of squared entries.
    let products = if residuals.columns() <= residuals.rows() { gram(residuals) } else { gram(residuals.t()) };
    error.epsilon = ss * ss / (d * products.values().iter().map(|product| product * product).sum::<f64>());
    if d <= dof {
        let ln_w =
            Cholesky::new(&products).map_or(f64::NEG_INFINITY, |factor| factor.log_determinant() - d * (ss / d).ln());
        let rho = 1.0 - (2.0 * d * d + d + 2.0) / (6.0 * d * dof);
        let omega = (d + 2.0) * (d - 1.0) * (d - 2.0) * (2.0 * d.powi(3) + 6.0 * d * d + 3.0 * d + 2.0)
            / (288.0 * (d * dof * rho).powi(2));
        let tail = |more: f64| chi_square_sf((-dof * rho * ln_w).clamp(0.0, 1e300), d * (d + 1.0) / 2.0 - 1.0 + more);
        error.mauchly_w = ln_w.exp();
        error.mauchly_p = ((1.0 - omega) * tail(0.0) + omega * tail(4.0)).clamp(0.0, 1.0);
    }
    error
}

/// `cells` is subjects × cells, the last factor fastest. `groups` gives each subject's group, all of which occur.
/// Effects come by their number of within factors, each followed by its interaction with the groups.
pub fn effects(cells: &Matrix, levels: &[usize], groups: &[usize]) -> Vec<Effect> {
    let rounding = 1e-26 * cells.values().iter().map(|value| value * value).sum::<f64>();
    let mut contrasts = cells.clone();
    (0..cells.rows()).for_each(|subject| to_contrasts(contrasts.row_mut(subject), levels));
    let mut sizes = vec![0.0; groups.iter().max().map_or(0, |last| last + 1)];
    groups.iter().for_each(|&group| sizes[group] += 1.0);
    let (subjects, others) = (groups.len() as f64, sizes.len() as f64 - 1.0);
    let mut means = Matrix::<f64>::zeros(sizes.len(), cells.columns());
    for (subject, &group) in groups.iter().enumerate() {
        means
            .row_mut(group)
            .iter_mut()
            .zip(contrasts.row(subject))
            .for_each(|(mean, value)| *mean += value / sizes[group]);
    }

    let mut sets: BTreeMap<(usize, Vec<usize>), Vec<usize>> = BTreeMap::new();
    for column in 0..cells.columns() {
        let varies =
            |&factor: &usize| !(column / levels[factor + 1..].iter().product::<usize>()).is_multiple_of(levels[factor]);
        let within: Vec<usize> = (0..levels.len()).filter(varies).collect();
        sets.entry((within.len(), within)).or_default().push(column);
    }
    let mut effects = Vec::new();
    for ((_, within), columns) in sets {
        let (d, dof) = (columns.len() as f64, subjects - others - 1.0);
        let residual = |subject: usize, index: usize| {
            contrasts[(subject, columns[index])] - means[(groups[subject], columns[index])]
        };
        let error = error_term(&Matrix::from_fn(groups.len(), columns.len(), residual), dof, rounding);
        let (mut unweighted, mut between) = (0.0, 0.0);
        for &column in &columns {
            let weighted = || means.column(column).zip(&sizes);
            let overall = weighted().map(|(mean, size)| mean * size).sum::<f64>() / subjects;
            unweighted += means.column(column).sum::<f64>().powi(2) / sizes.iter().map(|size| 1.0 / size).sum::<f64>();
            between += weighted().map(|(mean, size)| size * (mean - overall).powi(2)).sum::<f64>();
        }
        if !within.is_empty() {
            effects.push(Effect {
                with_between: false,
                within: within.clone(),
                dof: [d, d * dof],
                ss: unweighted,
                error,
            });
        }
        if others > 0.0 {
            effects.push(Effect { with_between: true, within, dof: [d * others, d * dof], ss: between, error });
        }
    }
    effects
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::ttest::Estimate;
    use cohortex_task::Random;

    use super::*;

    #[test]
    fn two_levels_give_the_paired_test() {
        let cells = Matrix::new(4, 2, vec![1.0, 2.5, 2.0, 2.25, 0.5, 3.0, 4.0, 4.5]);
        let t = Estimate::one_sample(&[1.5, 0.25, 2.5, 0.5]).t(0.0);
        assert!((effects(&cells, &[2], &[0; 4])[0].f() - t * t).abs() < 1e-12);
        assert!(
            effects(&Matrix::from_fn(4, 2, |subject, cell| 0.1 * subject as f64 + cell as f64), &[2], &[0; 4])[0]
                .f()
                .is_nan()
        );
    }

    /// With unequal groups, and with variances that grow across the first factor's levels.
    #[test]
    fn only_the_planted_effect_is_found_and_the_correction_holds_the_others_to_alpha() {
        let groups: Vec<usize> = (0..21).map(|subject| usize::from(subject >= 8)).collect();
        let (mut found, mut not_spherical) = ([0.0; 7], 0.0);
        for study in 0..2000 {
            let mut stream = Random::new(0, "anova").stream(study);
            let value = |subject: usize, cell: usize| {
                subject as f64 % 2.0 * 0.1 + 2.5 * (cell % 2) as f64 + [0.5, 0.5, 1.0, 3.0][cell / 2] * stream.normal()
            };
            let effects = effects(&Matrix::from_fn(21, 8, value), &[4, 2], &groups);
            found
                .iter_mut()
                .zip(&effects)
                .for_each(|(share, e)| *share += f64::from(e.p(e.error.epsilon) < 0.05) / 2000.0);
            not_spherical += f64::from(effects[1].error.mauchly_p < 0.05) / 2000.0;
        }
        for (effect, share) in found.into_iter().enumerate() {
            assert!(if effect == 3 { share > 0.99 } else { (0.033..0.072).contains(&share) }, "{found:?}");
        }
        assert!(not_spherical > 0.95);
    }
}
