use std::f64::consts::TAU;

use cohortex_numerics::descriptive::mean;
use cohortex_numerics::linalg::{Cholesky, Matrix};
use cohortex_numerics::optimise::Point;
use cohortex_numerics::special::log_sum_exp;
use cohortex_task::Random;

use super::fit::{Evidence, fit};
use super::posterior::{Model, Posterior, Session};
use super::*;
use crate::fitting::{Fit, Prior, Setting, log_prior};
use crate::simulate;

const LEARNERS: [Learner; 5] = [Learner::Hgf2, Learner::Hgf3, Learner::Ehgf3, Learner::RescorlaWagner, Learner::Known];

fn model(learner: Learner, response: Response, change: impl FnOnce(&mut ModelTable)) -> Model {
    let probability = (learner == Learner::Known).then(|| Expr::constant(0.7));
    let mut table = ModelTable { learner, response, probability, ..ModelTable::default() };
    change(&mut table);
    table.resolve("model").unwrap()
}

/// The correct trials of a simulated Posner task; choices follow the true expectation.
fn session(subject: u64, omega2: f64, response: Response) -> Session {
    let table = simulate::posner(1, &subject.to_string(), omega2);
    let column = |text: &str| Expr::parse(text).unwrap().numbers(&table).unwrap();
    let [inputs, speeds, p, validity] =
        ["cue == target", "1 / response_time", "prior_expectation", "validity"].map(column);
    let mut stream = Random::new(subject, "choices").stream(0);
    let mut session = Session { outcomes: Vec::new(), responses: Vec::new() };
    for (position, row) in (0..table.len()).filter(|&row| !p[row].is_nan()).enumerate() {
        session.outcomes.push(Outcome { input: inputs[row], probability: validity[row], resets: false });
        let choice = stream.uniform() < Response::UnitSquare.predict(p[row], 1.0, &[3.0]);
        let value = if response.is_choice() {
            choice.into()
        } else if response.is_speed() {
            speeds[row]
        } else {
            inputs[row]
        };
        session.responses.push((position, value));
    }
    session
}

fn fitted(model: &Model, session: &Session, evidence: Evidence) -> Fit {
    fit(model, session, 8, evidence, Random::new(0, "starts")).unwrap()
}

/// The method's equations, one trial at a time.
fn plain_expectations(learner: Learner, values: &[f64], outcomes: &[Outcome]) -> Vec<f64> {
    let [omega2, omega3, mut mu2, mut sigma2, kappa, mut mu3, mut sigma3] = match *values {
        [omega2, mu2, sigma2] => [omega2, 0.0, mu2, sigma2, 0.0, 0.0, 1.0],
        [rate, value] => [rate, 0.0, value, 0.0, 0.0, 0.0, 0.0],
        _ => values.try_into().unwrap_or([0.0; 7]),
    };
    let mut next = |&Outcome { input, probability, .. }: &Outcome| {
        if let Learner::Known | Learner::RescorlaWagner = learner {
            let p = if learner == Learner::Known { probability } else { mu2 };
            mu2 += omega2 * (input - mu2);
            return p.clamp(0.001, 0.999);
        }
        let p = (1.0 / (1.0 + (-mu2).exp())).clamp(0.001, 0.999);
        let (v, before) = ((kappa * mu3 + omega2).exp(), sigma2);
        let (h2, h3) = (1.0 / (sigma2 + v), 1.0 / (sigma3 + omega3.exp()));
        sigma2 = 1.0 / (h2 + p * (1.0 - p));
        mu2 += sigma2 * (input - p);
        let q = sigma2 + (sigma2 * (input - p)).powi(2);
        let gain = |w: f64, delta: f64| 0.5 * kappa * kappa * w * (w + (2.0 * w - 1.0) * delta);
        if learner == Learner::Ehgf3 {
            mu3 += 0.5 * kappa * v * h2 * (q * h2 - 1.0) / h3;
            let v = (kappa * mu3 + omega2).exp();
            sigma3 = 1.0 / (h3 + gain(v / (before + v), q / (before + v) - 1.0).max(0.0));
        } else {
            sigma3 = 1.0 / (h3 + gain(v * h2, q * h2 - 1.0));
            mu3 += 0.5 * kappa * sigma3 * v * h2 * (q * h2 - 1.0);
        }
        p
    };
    outcomes.iter().map(&mut next).collect()
}

/// The log joint density over all free parameters, in standard deviations from their priors' centres.
fn plain_joint(model: &Model, session: &Session, at: &[f64]) -> f64 {
    let (learning, responding) = at.split_at(model.learning.dimensions());
    let expectations = plain_expectations(model.learner, &model.learning.values(learning), &session.outcomes);
    let zeta = model.responding.values(responding);
    let logistic = |x: f64| 1.0 / (1.0 + (-x).exp());
    let of_trial = |&(trial, response): &(usize, f64)| {
        let p = expectations[trial];
        let of_choice = |p: f64| if response == 1.0 { p.ln() } else { (1.0 - p).ln() };
        let a = match model.response {
            Response::SpeedSurprise => 1.0 / (1.0 - p.log2()),
            Response::SpeedBelief => p,
            Response::SpeedPrecision => logistic((p - 0.5).signum() * (1.0 / (p * (1.0 - p)) - 4.0)),
            Response::UnitSquare => return of_choice(logistic(zeta[0] * (p / (1.0 - p)).ln())),
            Response::Softmax => return of_choice(logistic(zeta[0] * (2.0 * p - 1.0))),
            Response::Ideal => return of_choice(p),
        };
        let speed =
            if session.outcomes[trial].input == 1.0 { zeta[0] + zeta[2] * a } else { zeta[1] + zeta[2] * (1.0 - a) };
        -0.5 * ((TAU * zeta[3]).ln() + (response - speed).powi(2) / zeta[3])
    };
    session.responses.iter().map(of_trial).sum::<f64>() + log_prior(at)
}

/// The fit must be a peak of the plain form, with its height and its Hessian by differences.
fn assert_matches_plain_form(model: &Model, session: &Session) {
    let fit = fitted(model, session, Evidence::Laplace);
    let place = |(parameter, value): &(fitting::Parameter, f64)| {
        (fitting::Parameter::free("", parameter.scale, *value, 1.0).centre() - parameter.centre()) / parameter.sd
    };
    let at: Vec<f64> = fit.parameters.iter().filter(|(parameter, _)| parameter.is_free).map(place).collect();
    let step = 1e-4;
    let moved = |moves: &[(usize, f64)]| {
        let mut at = at.clone();
        moves.iter().for_each(|&(axis, sign)| at[axis] += sign * step);
        plain_joint(model, session, &at)
    };
    let bend = |i, j| {
        let corner = |a: f64, b: f64| moved(&[(i, a), (j, b)]);
        (corner(1.0, -1.0) + corner(-1.0, 1.0) - corner(1.0, 1.0) - corner(-1.0, -1.0)) / (4.0 * step * step)
    };
    let about = format!("{:?} {:?}: {fit:?}", model.learner, model.response);
    let log_joint = moved(&[]) + model.learning.log_jacobian() + model.responding.log_jacobian();
    assert!(
        (fit.log_joint - log_joint).abs() < 1e-8 && (fit.log_likelihood - moved(&[]) + log_prior(&at)).abs() < 1e-8,
        "{about}"
    );
    assert!((0..at.len()).all(|axis| moved(&[(axis, 1.0)]).max(moved(&[(axis, -1.0)])) < moved(&[]) + 1e-7), "{about}");
    let determinant = Cholesky::new(&Matrix::from_fn(at.len(), at.len(), bend)).unwrap().log_determinant();
    assert!((fit.laplace - moved(&[]) - 0.5 * (at.len() as f64 * TAU.ln() - determinant)).abs() < 0.01, "{about}");
}

#[test]
fn every_learner_and_response_matches_the_plain_form() {
    use Response::*;
    for response in [SpeedSurprise, SpeedBelief, SpeedPrecision, UnitSquare, Softmax, Ideal] {
        for learner in LEARNERS.into_iter().filter(|&learner| (learner, response) != (Learner::Known, Ideal)) {
            // A calm third level keeps the enhanced filter's peak off its kinks.
            let calm = Setting::Free(Prior { median: Some(-4.0), sd: Some(0.5) });
            let model = model(learner, response, |table| table.omega3 = (learner == Learner::Ehgf3).then_some(calm));
            assert_matches_plain_form(&model, &session(1, -5.0, response));
        }
    }
}

#[test]
fn any_parameter_can_be_freed_or_fixed() {
    let free = Some(Setting::Free(Prior::default()));
    let model = model(Learner::Hgf3, Response::SpeedSurprise, |table| {
        (table.kappa, table.mu2_0, table.sigma2_0, table.mu3_0, table.sigma3_0) = (free, free, free, free, free);
        (table.zeta1_invalid, table.zeta3) = (Some(Setting::Fixed(2.0)), Some(Setting::Fixed(0.1)));
    });
    assert_matches_plain_form(&model, &session(2, -5.0, Response::SpeedSurprise));
}

#[test]
fn the_integral_matches_a_far_finer_one_even_under_a_vague_prior() {
    for (response, sd) in [(Response::SpeedSurprise, 4.0), (Response::UnitSquare, 4.0), (Response::UnitSquare, 100.0)] {
        let model = model(Learner::Hgf2, response, |table| {
            table.omega2 = Some(Setting::Free(Prior { median: None, sd: Some(sd) }))
        });
        let session = session(3, -4.0, response);
        let places: Vec<[f64; 1]> = (-1000..1000).map(|node| [f64::from(node) * 0.01 / sd]).collect();
        let logs = Posterior::new(&model, &session).marginal(&places);
        let logs: Vec<f64> = logs.iter().zip(&places).map(|(log, at)| log + log_prior(at) + (0.01 / sd).ln()).collect();
        let fit = fitted(&model, &session, Evidence::Integral);
        assert!(
            (fit.log_evidence - log_sum_exp(&logs)).abs() < 0.01 && (fit.log_evidence - fit.laplace).abs() < 0.2,
            "{fit:?}"
        );
    }
}

#[test]
fn a_planted_volatility_and_gain_are_recovered() {
    let model = model(Learner::Hgf3, Response::SpeedSurprise, |_| ());
    for omega2 in [-6.0, -3.5] {
        let fits = (0..12).map(|subject| fitted(&model, &session(subject, omega2, model.response), Evidence::Laplace));
        let (found, gains): (Vec<f64>, Vec<f64>) = fits.map(|fit| (fit.parameters[0].1, fit.parameters[9].1)).unzip();
        assert!((mean(&found) - omega2).abs() < 0.4 && (mean(&gains) - 1.2).abs() < 0.2, "{found:?} {gains:?}");
    }
}

#[test]
fn speeds_that_ignore_beliefs_rarely_give_evidence_of_learning() {
    let learning = model(Learner::Hgf2, Response::SpeedSurprise, |_| ());
    let indifferent = model(Learner::Known, Response::SpeedSurprise, |table| table.zeta2 = Some(Setting::Fixed(0.0)));
    let misled = |&subject: &u64| {
        let (mut session, mut stream) =
            (session(subject, -4.0, learning.response), Random::new(subject, "null").stream(0));
        session.responses.iter_mut().for_each(|(_, speed)| *speed = 2.5 + 0.4 * stream.normal());
        let [with, without] =
            [&learning, &indifferent].map(|model| fitted(model, &session, Evidence::Integral).log_evidence);
        with - without > 3.0_f64.ln()
    };
    assert!((0..100).filter(misled).count() <= 5);
}

#[test]
fn a_negative_precision_has_no_likelihood_and_spoils_no_other_lane() {
    let (model, session) =
        (model(Learner::Hgf3, Response::SpeedSurprise, |_| ()), session(1, -4.0, Response::SpeedSurprise));
    let (mut broken, mut sound) = (Point::new(vec![1.0, 2.0]), Point::new(vec![-0.5, 0.0]));
    Posterior::new(&model, &session).joint(&mut [&mut broken, &mut sound]);
    assert!(broken.value == f64::NEG_INFINITY && sound.is_finite());
}
