//! Seeded behaviour with planted effects, for tests and demonstrations.

use cohortex_formats::table::Table;
use cohortex_task::{Random, Stream};

use crate::hgf::{Learner, Outcome, Response, beliefs};
use crate::time_order::{Observer, Pair};

/// 360 comparisons of vibrations around 34 Hz, each with whether the observer judged the second higher.
pub(crate) fn comparisons(observer: Observer, stream: &mut Stream) -> Vec<(Pair, bool)> {
    let pair = |trial: usize| {
        let lower = 22.0 + 4.0 * (trial % 6) as f64;
        let [first, second] = if trial % 12 < 6 { [lower, lower + 4.0] } else { [lower + 4.0, lower] };
        Pair { first, second, delay: [1.0, 3.0, 6.0][trial / 12 % 3] }
    };
    let mut pairs: Vec<Pair> = (0..360).map(pair).collect();
    stream.shuffle(&mut pairs);
    pairs.into_iter().map(|pair| (pair, stream.uniform() < observer.p_second(pair))).collect()
}

/// One subject's trials for `behaviour.time_order`: `f1`, `f2`, `delay` and `response` (1 if the second felt higher).
/// The observer's memory fades by about 4 Hz² a second.
pub fn time_order(seed: u64, subject: &str) -> Table {
    let mut stream = Random::new(seed, "simulate.time_order").named(subject).stream(0);
    let [sigma, fade] = [2.0, 4.0].map(|typical: f64| typical * (0.25 * stream.normal()).exp());
    let mut table = Table::new(["f1", "f2", "delay", "response"]);
    for (pair, chose_second) in comparisons(Observer([sigma, fade, 0.03, 34.0, 7.0]), &mut stream) {
        table.push(&[&pair.first, &pair.second, &pair.delay, &chose_second]);
    }
    table
}

/// One subject's Posner task on Gómez's design: six runs of 100 trials, two each at 50, 68 and 86% validity.
///
/// The columns are `run`, `validity`, `cue`, `target`, `response` (`left` or `right`), `response_time`, and the true
/// `prior_expectation` and `surprise`, which are missing on the wrong trials that the learner skips. The learner is
/// a three-level filter. Its `sensitivity_to_change` is about 0.4 at an `omega2` of −7, and 0.6 at −3.5.
pub fn posner(seed: u64, subject: &str, omega2: f64) -> Table {
    let mut stream = Random::new(seed, "simulate.posner").named(subject).stream(0);
    let mut blocks = [50, 68, 86];
    stream.shuffle(&mut blocks);
    let mut trials = Vec::new();
    for run in 0..6 {
        let mut valid: Vec<bool> = (0..100).map(|trial| trial < blocks[run / 2]).collect();
        stream.shuffle(&mut valid);
        trials.extend(valid.into_iter().map(|valid| (run, valid, stream.uniform() > if valid { 0.02 } else { 0.06 })));
    }
    let outcome =
        |&(_, valid, _): &(usize, bool, bool)| Outcome { input: valid.into(), probability: 0.5, resets: false };
    let outcomes: Vec<Outcome> = trials.iter().filter(|(.., correct)| *correct).map(outcome).collect();
    let mut beliefs = beliefs(Learner::Hgf3, &[omega2, -6.0, 0.0, 0.1, 1.0, 1.0, 1.0], &outcomes).into_iter();

    let base = 2.0 + 0.2 * stream.normal();
    let zeta = [base + 0.1, base, 1.2 * (0.15 * stream.normal()).exp(), 0.06];
    let mut table =
        Table::new(["run", "validity", "cue", "target", "response", "response_time", "prior_expectation", "surprise"]);
    for (run, valid, correct) in trials {
        let belief = if correct { beliefs.next() } else { None };
        let (expectation, input) = (belief.as_ref().map(|belief| belief.expectation), f64::from(valid));
        let speed = Response::SpeedSurprise.predict(expectation.unwrap_or(0.5), input, &zeta)
            + zeta[3].sqrt() * stream.normal();
        let cue = stream.below(2) == 1;
        let [cue, target, response] =
            [cue, cue == valid, (cue == valid) == correct].map(|is| if is { "right" } else { "left" });
        let (validity, time) = (f64::from(blocks[run / 2]) / 100.0, (1e4 / speed.max(0.8)).round() / 1e4);
        let surprise = belief.map(|belief| belief.surprise(input));
        table.push(&[&(run + 1), &validity, &cue, &target, &response, &time, &expectation, &surprise]);
    }
    table
}
