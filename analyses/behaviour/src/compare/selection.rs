//! Random-effects Bayesian model selection (Stephan et al. 2009; Rigoux et al. 2014).

use cohortex_numerics::distributions::{gamma_cdf, gamma_pdf};
use cohortex_numerics::linalg::Matrix;
use cohortex_numerics::special::{digamma, ln_gamma, log_sum_exp};

/// The variational posterior over how often each model occurs in the population.
pub struct Selection {
    /// The counts of its Dirichlet distribution.
    pub alpha: Vec<f64>,
    /// Subjects × models: the probability that the subject follows the model.
    pub attributions: Matrix,
    /// The probability that the models occur as often as the prior expects, and evidences differ by chance.
    pub risk: f64,
}

fn softmax(logs: &[f64]) -> Vec<f64> {
    let total = log_sum_exp(logs);
    logs.iter().map(|log| (log - total).exp()).collect()
}

/// Each model's posterior if all subjects follow the same one.
pub fn fixed_effects(summed_evidence: &[f64], prior: &[f64]) -> Vec<f64> {
    let best = summed_evidence.iter().copied().fold(f64::MIN, f64::max);
    softmax(&summed_evidence.iter().zip(prior).map(|(sum, prior)| sum - best + prior.ln()).collect::<Vec<_>>())
}

fn ln_multivariate_beta(counts: &[f64]) -> f64 {
    counts.iter().map(|&count| ln_gamma(count)).sum::<f64>() - ln_gamma(counts.iter().sum())
}

struct Problem<'a> {
    /// Less each subject's best.
    log_evidence: Matrix,
    prior: &'a [f64],
}

impl Problem<'_> {
    /// Σ over subjects of ln Σ over models of evidence · exp(weight). `visit` gets each subject's shares of the sum.
    fn mix(&self, log_weights: &[f64], mut visit: impl FnMut(usize, &[f64])) -> f64 {
        let (mut total, mut shares) = (0.0, vec![0.0; log_weights.len()]);
        for subject in 0..self.log_evidence.rows() {
            let logs = || self.log_evidence.row(subject).iter().zip(log_weights).map(|(log, weight)| log + weight);
            let most = logs().fold(f64::MIN, f64::max);
            shares.iter_mut().zip(logs()).for_each(|(share, log)| *share = (log - most).exp());
            let sum: f64 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share /= sum);
            visit(subject, &shares);
            total += most + sum.ln();
        }
        total
    }

    /// The free energy at `alpha`.
    fn free_energy(&self, alpha: &[f64], visit: impl FnMut(usize, &[f64])) -> f64 {
        let of_total = digamma(alpha.iter().sum());
        let expected: Vec<f64> = alpha.iter().map(|&count| digamma(count) - of_total).collect();
        let moved: f64 = (0..alpha.len()).map(|model| (self.prior[model] - alpha[model]) * expected[model]).sum();
        self.mix(&expected, visit) + moved + ln_multivariate_beta(alpha) - ln_multivariate_beta(self.prior)
    }

    /// The next counts, and the free energy at these.
    fn update(&self, alpha: &[f64]) -> (Vec<f64>, f64) {
        let mut next = self.prior.to_vec();
        let energy = self.free_energy(alpha, |_, shares| next.iter_mut().zip(shares).for_each(|(sum, g)| *sum += g));
        (next, energy)
    }

    /// Many subjects with weak evidence make the plain iteration crawl, so after `PLAIN_ROUNDS` it is extrapolated
    /// (Varadhan and Roland 2008) wherever that does not lower the free energy.
    fn converge(&self) -> Vec<f64> {
        const PLAIN_ROUNDS: usize = 50;
        const MOST_ROUNDS: usize = 5000;
        let tolerance = 1e-10 * (self.log_evidence.rows() as f64 / 1000.0).max(1.0);
        let mut alpha = self.prior.to_vec();
        for round in 0..MOST_ROUNDS {
            let once = self.update(&alpha).0;
            let (twice, energy) = self.update(&once);
            if once.iter().zip(&twice).all(|(a, b)| (a - b).abs() < tolerance) {
                return twice;
            }
            let change: Vec<f64> = once.iter().zip(&alpha).map(|(once, now)| once - now).collect();
            let bend: Vec<f64> = (0..alpha.len()).map(|k| twice[k] - once[k] - change[k]).collect();
            let [of_change, of_bend] = [&change, &bend].map(|step| step.iter().map(|x| x * x).sum::<f64>().sqrt());
            let reach = if round < PLAIN_ROUNDS { 0.0 } else { (of_change / of_bend).min(1e6) };
            let mut reaches = std::iter::successors(Some(reach), |reach| Some(reach / 2.0)).take_while(|&r| r > 1.0);
            let leap = reaches.find_map(|reach| {
                let leap: Vec<f64> =
                    (0..alpha.len()).map(|k| alpha[k] + reach * (2.0 * change[k] + reach * bend[k])).collect();
                let (next, after) = leap.iter().all(|&count| count > 0.0).then(|| self.update(&leap))?;
                (after >= energy - 10.0 * tolerance).then_some(next)
            });
            alpha = leap.unwrap_or(twice);
        }
        alpha
    }
}

/// `log_evidence` is subjects × models, and `prior` the Dirichlet prior's counts.
pub fn select(log_evidence: &Matrix, prior: &[f64]) -> Selection {
    let (subjects, models) = (log_evidence.rows(), log_evidence.columns());
    let best: Vec<f64> =
        (0..subjects).map(|row| log_evidence.row(row).iter().copied().fold(f64::MIN, f64::max)).collect();
    let log_evidence =
        Matrix::from_fn(subjects, models, |subject, model| log_evidence[(subject, model)] - best[subject]);
    let problem = Problem { log_evidence, prior };
    let alpha = problem.converge();
    let mut attributions = Matrix::zeros(subjects, models);
    let varied = problem.free_energy(&alpha, |subject, shares| attributions.row_mut(subject).copy_from_slice(shares));
    let total: f64 = prior.iter().sum();
    let by_chance = problem.mix(&prior.iter().map(|count| (count / total).ln()).collect::<Vec<_>>(), |_, _| ());
    Selection { alpha, attributions, risk: 1.0 / (1.0 + (varied - by_chance).exp()) }
}

/// For each share of a Dirichlet distribution, the probability that it is the largest. The counts sum to 1 or more.
pub fn exceedance(alpha: &[f64]) -> Vec<f64> {
    // The shares are gamma variables over their sum. Over the logarithm of the largest the integrand is smooth and
    // vanishes at both ends, so the midpoint rule is exact to rounding.
    const NODES: usize = 2000;
    let most = alpha.iter().copied().fold(0.0, f64::max);
    let (low, high) = ((most - 10.0 * most.sqrt()).max(1e-17).ln(), (most + 10.0 * most.sqrt() + 40.0).ln());
    let width = (high - low) / NODES as f64;
    let mut totals = vec![0.0; alpha.len()];
    for node in 0..NODES {
        let x = (low + (node as f64 + 0.5) * width).exp();
        let below: Vec<f64> = alpha.iter().map(|&count| gamma_cdf(x, count)).collect();
        let all_below: f64 = below.iter().product();
        for ((total, &count), own) in totals.iter_mut().zip(alpha).zip(below).filter(|_| all_below > 0.0) {
            *total += width * x * gamma_pdf(x, count) * all_below / own;
        }
    }
    let sum: f64 = totals.iter().sum();
    totals.into_iter().map(|total| total / sum).collect()
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::distributions::beta_cdf;
    use cohortex_task::Random;

    use super::*;

    #[test]
    fn exceedance_of_two_is_a_beta_tail() {
        for [a, b] in [[11.0, 1.0], [0.01, 1.02], [3.3, 2.9], [90.0, 80.0], [20_100.0, 20_000.0]] {
            assert!((exceedance(&[a, b])[1] - beta_cdf(0.5, a, b)).abs() < 1e-9, "{a} {b}");
        }
    }

    #[test]
    fn decisive_evidence_is_counted_and_one_outlier_is_outvoted() {
        let evidence = Matrix::from_fn(10, 2, |subject, model| match (subject, model) {
            (0, 1) => 0.0,
            (_, 1) => -5100.0,
            _ => -5000.0,
        });
        let selection = select(&evidence, &[1.0, 1.0]);
        assert!((selection.alpha[0] - 10.0).abs() < 1e-12 && (selection.alpha[1] - 2.0).abs() < 1e-12);
        // Nine of ten has the probability 1/110 under a flat prior, and 1/1024 at equal rates.
        assert!((selection.risk - 110.0 / (110.0 + 1024.0)).abs() < 1e-10);
        assert_eq!(fixed_effects(&[-50_000.0, -45_900.0], &[1.0, 1.0]), [0.0, 1.0]);
    }

    #[test]
    fn equally_common_models_are_rarely_declared_different() {
        let misled = |&study: &u64| {
            let mut stream = Random::new(0, "null").stream(study);
            let own: Vec<usize> = (0..20).map(|_| stream.below(3)).collect();
            let evidence =
                Matrix::from_fn(20, 3, |subject, model| 2.0 * stream.normal() + 4.0 * f64::from(own[subject] == model));
            let Selection { alpha, risk, .. } = select(&evidence, &[1.0; 3]);
            risk < 0.1 && exceedance(&alpha).iter().any(|p| (1.0 - risk) * p + risk / 3.0 > 0.95)
        };
        assert!((0..400).filter(misled).count() <= 8);
    }

    #[test]
    fn weak_evidence_in_many_subjects_converges() {
        let mut stream = Random::new(0, "weak").stream(0);
        let evidence = Matrix::from_fn(2000, 3, |_, _| 0.05 * stream.normal());
        let alpha = select(&evidence, &[1.0; 3]).alpha;
        let next = Problem { log_evidence: evidence, prior: &[1.0; 3] }.update(&alpha).0;
        assert!(alpha.iter().zip(next).all(|(a, b)| (a - b).abs() < 1e-9));
    }
}
