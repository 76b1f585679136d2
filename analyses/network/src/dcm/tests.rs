use cohortex_numerics::distributions::normal_cdf;
use cohortex_task::Random;

use super::Scheme;
use super::average::{SharedParameters, over_models};
use super::data::{Data, Run, boxcar};
use super::fit::{Fit, Posterior, Settings, fit};
use super::integrate::Predictor;
use super::links::{Arrow, Links};
use super::model::{Model, Parameter};
use crate::simulate::{TOUCH_REGIONS, TR, same_or_different};

const SETTINGS: Settings = Settings { te: 0.04, iterations: 128, scheme: Scheme::Exact };
const GATE: &str = "rPFC: DLPFC -> SFG";

fn arrows(texts: &[&str]) -> Vec<Arrow> {
    texts.iter().map(|&text| Arrow::try_from(text.to_owned()).unwrap()).collect()
}

fn model(data: &Data, modulation: &[&str], gating: &[&str]) -> Model {
    let links = Links {
        connections: arrows(&["IPL <-> DLPFC", "DLPFC <-> SFG"]),
        modulation: arrows(modulation),
        driving: arrows(&["touch -> IPL", "different -> IPL", "touch -> rPFC", "noisy -> rPFC"]),
        gating: arrows(gating),
    };
    Model::of_links(&data.regions, &data.inputs, &links).unwrap()
}

fn subject(seed: u64, volumes: usize, gate: f64) -> Data {
    noisy_subject(seed, volumes, gate, 0.15)
}

fn noisy_subject(seed: u64, volumes: usize, gate: f64, noise: f64) -> Data {
    let run = same_or_different(seed, "01", 1, volumes, gate);
    let onsets = run.events.numbers("onset").unwrap();
    let input = |(column, value): (&str, &str)| {
        let rows = onsets.iter().zip(run.events.column(column).unwrap().iter()).filter(|(_, cell)| *cell == value);
        boxcar(&rows.map(|(&onset, _)| [onset, 3.0]).collect::<Vec<_>>(), 16 * volumes, TR / 16.0)
    };
    let inputs = [("duration", "3"), ("pair", "different"), ("shape", "noisy")].map(input);
    let series = run.measured(noise, &mut Random::new(seed, "noise").stream(0));
    Data {
        regions: TOUCH_REGIONS.map(String::from).into(),
        inputs: ["touch", "different", "noisy"].map(String::from).into(),
        tr: TR,
        bin: TR / 16.0,
        runs: vec![Run::new(series, vec![vec![1.0; volumes]], vec![0.0; 4], &inputs)],
    }
}

fn estimate(fit: &Fit, name: &str) -> [f64; 2] {
    let index = fit.posterior.model.names().iter().position(|own| own == name).unwrap();
    [fit.posterior.mean[index], fit.posterior.sd(index)]
}

/// The equations as they stand, by the midpoint rule in steps of a few milliseconds.
fn plain_prediction(model: &Model, data: &Data, values: &[f64]) -> Vec<Vec<f64>> {
    let value = |wanted: Parameter| values[model.parameters.iter().position(|&own| own == wanted).unwrap()];
    let own = [0, 1, 2, 3].map(|region| -0.5 * value(Parameter::Connection { target: region, source: region }).exp());
    let rates = [0, 1, 2, 3].map(|region| 0.5 * (-value(Parameter::Transit(region))).exp());
    let (kappa, epsilon) = (0.64 * value(Parameter::Decay).exp(), value(Parameter::Epsilon).exp());
    let moved = |from: [[f64; 5]; 4], at: [[f64; 5]; 4], inputs: &[f64], seconds: f64| {
        let mut slopes = [0, 1, 2, 3].map(|region| {
            let ([z, s, f, v, q], rate) = (at[region], rates[region]);
            let deoxy = (1.0 + 1.5 * 0.6_f64.ln()) * f - 2.125 * v - q;
            [own[region] * z, z - kappa * s - 0.32 * f, s, (f - 3.125 * v) * rate, deoxy * rate]
        });
        let pull = |target: usize, source: usize| at[source][0] * if target == source { own[target] } else { 1.0 };
        for (&parameter, value) in model.parameters.iter().zip(values) {
            let (target, term) = match parameter {
                Parameter::Connection { target, source } if target != source => (target, at[source][0]),
                Parameter::Modulation { input, target, source } => (target, inputs[input] * pull(target, source)),
                Parameter::Gate { region, target, source } => (target, at[region][0] * pull(target, source)),
                Parameter::Drive { target, input } => (target, inputs[input] / 16.0),
                _ => continue,
            };
            slopes[target][0] += value * term;
        }
        [0, 1, 2, 3].map(|region| [0, 1, 2, 3, 4].map(|k| from[region][k] + seconds * slopes[region][k]))
    };
    let mut signals = vec![Vec::new(); 4];
    for run in &data.runs {
        let mut state = [[0.0_f64; 5]; 4];
        for bin in 0..run.bins {
            for (region, [.., v, q]) in state.iter().enumerate() {
                if bin % 16 + 1 == ((run.delays[region] / data.bin).round() as usize).max(1) {
                    let inside = 0.4 * epsilon * (1.0 - (q - v).exp());
                    signals[region]
                        .push(4.0 * (2.77264 * (1.0 - q.exp()) + inside + (1.0 - epsilon) * (1.0 - v.exp())));
                }
            }
            let (inputs, step) = (&run.changes.iter().rfind(|(start, _)| *start <= bin).unwrap().1, data.bin / 24.0);
            (0..24).for_each(|_| state = moved(state, moved(state, state, inputs, step / 2.0), inputs, step));
        }
    }
    signals
}

#[test]
fn predictions_and_derivatives_match_a_plain_integrator() {
    let mut data = subject(1, 40, 2.5);
    data.runs[0].delays = vec![0.0, 0.6, 1.0, 2.0];
    data.runs.extend(subject(2, 16, 2.5).runs);
    data.centre_inputs();
    for (gating, tolerance) in [(&[][..], 2e-5), (&[GATE, "IPL: SFG -> SFG"], 2e-3)] {
        let model = model(&data, &["noisy: IPL -> SFG", "different: DLPFC -> DLPFC"], gating);
        let mut stream = Random::new(3, "parameters").stream(0);
        let mut values: Vec<_> =
            model.parameters.iter().map(|p| stream.normal() / p.prior_precision().sqrt()).collect();
        let mut predictor = Predictor::new(&model, &data, 0.04, Scheme::Exact);
        let (signals, slopes) = predictor.linearise(&values).unwrap();
        let plain = plain_prediction(&model, &data, &values);
        let direction: Vec<_> = values.iter().map(|_| 0.1 * stream.normal()).collect();
        values.iter_mut().zip(&direction).for_each(|(value, change)| *value += 1e-6 * change);
        let moved = plain_prediction(&model, &data, &values);
        assert!(plain.concat().iter().any(|value| value.abs() > 0.3));
        for (region, volume) in (0..4).flat_map(|region| (0..56).map(move |volume| (region, volume))) {
            let slope = (moved[region][volume] - plain[region][volume]) / 1e-6;
            assert!((signals[region][volume] - plain[region][volume]).abs() < tolerance, "{gating:?} {volume}");
            assert!(
                (crate::dot(slopes[region].row(volume), &direction) - slope).abs() < tolerance,
                "{gating:?} {volume}"
            );
        }
    }
}

#[test]
fn a_planted_gate_is_found_and_preferred() {
    let data = subject(4, 240, 2.5);
    let [gated, bilinear, wrong] =
        [(&[][..], &[GATE][..]), (&["noisy: DLPFC -> SFG"], &[]), (&[], &["rPFC: IPL -> DLPFC"])]
            .map(|(modulation, gating)| fit(&model(&data, modulation, gating), &data, SETTINGS).unwrap());
    let [mean, sd] = estimate(&gated, GATE);
    assert!((1.5..3.5).contains(&mean) && sd < 0.6, "{mean} {sd}");
    assert!(gated.evidence.converged && gated.evidence.explained_variance > 0.8);
    assert!(gated.evidence.free_energy > 3.0 + bilinear.evidence.free_energy.max(wrong.evidence.free_energy));
}

/// The share of subjects in whom an absent modulation has a probability above 0.975.
fn false_positive_rate(subjects: u64, volumes: usize, noise: f64) -> f64 {
    let name = "noisy: DLPFC -> SFG";
    let found = (0..subjects).filter(|&seed| {
        let data = noisy_subject(100 + seed, volumes, 0.0, noise);
        let [mean, sd] = estimate(&fit(&model(&data, &[name], &[]), &data, SETTINGS).unwrap(), name);
        normal_cdf(mean.abs() / sd) > 0.975
    });
    found.count() as f64 / subjects as f64
}

/// With the noise that the prior expects, e⁻³.
#[test]
fn an_absent_modulation_is_seldom_found() {
    // At a rate of 0.05, more than 4 of 30 has a chance of 1.6%.
    assert!(false_positive_rate(30, 60, 0.05) < 0.14);
}

#[test]
#[ignore = "measures the rates in docs/validation.md"]
fn the_tight_noise_prior_makes_short_noisy_series_overconfident() {
    let rates = [(60, 0.05), (60, 0.15), (300, 0.15)].map(|(volumes, noise)| false_positive_rate(200, volumes, noise));
    println!("{rates:?}");
    assert!(rates[0] < 0.09 && rates[1] > rates[2]);
}

#[test]
fn repeated_and_empty_confounds_change_nothing_much() {
    let mut data = subject(5, 60, 0.0);
    let model = model(&data, &[], &[]);
    let plain = fit(&model, &data, SETTINGS).unwrap().evidence.free_energy;
    data.runs[0].confounds.extend([vec![0.0; 60], vec![1.0; 60]]);
    // Two constants have twice the prior variance of one, which costs each region ln 2 / 2.
    let expected = plain - 4.0 * 2_f64.ln() / 2.0;
    assert!((fit(&model, &data, SETTINGS).unwrap().evidence.free_energy - expected).abs() < 1e-4);
}

#[test]
fn a_model_that_explodes_is_an_error() {
    let mut data = subject(6, 60, 0.0);
    data.runs[0].changes.iter_mut().flat_map(|(_, values)| values).for_each(|value| *value *= 1e20);
    let error = fit(&model(&data, &[], &[]), &data, SETTINGS).err().unwrap();
    assert!(error.to_string().contains("diverges"), "{error}");
}

#[test]
fn events_become_bins() {
    assert_eq!(boxcar(&[[-1.0, 1.0], [0.75, 1.0], [2.0, 9.0]], 6, 0.5), [1.0, 0.0, 1.0, 1.0, 2.0, 1.0]);
    assert_eq!(boxcar(&[[0.5, 0.0], [7.0, 0.0]], 3, 0.5), [0.0, 2.0, 0.0]);
}

#[test]
fn arrows_are_read_with_any_spacing() {
    assert_eq!(arrows(&["a:V1->left V5 "])[0].to_string(), "a: V1 -> left V5");
    for text in ["V1 V5", "V1 -> V5 -> SPC", "V1 <-> V5 -> SPC", ": V1 -> V5", "-> V5"] {
        assert!(Arrow::try_from(text.to_owned()).is_err(), "{text}");
    }
}

#[test]
fn averages_count_the_prior_once_and_an_absent_parameter_as_zero() {
    let names = ["V1".to_owned()];
    let posterior = |extra: Vec<Parameter>, mean: f64, share: f64| {
        let model = Model::new(&names, &["u".into()], extra);
        let size = model.parameters.len();
        let variance = |cell: usize| {
            f64::from(cell % size == cell / size) * share / model.parameters[cell / size].prior_precision()
        };
        Posterior { mean: vec![mean; size], covariance: (0..size * size).map(variance).collect(), model }
    };
    let drive = || vec![Parameter::Drive { target: 0, input: 0 }];
    let mut shared = SharedParameters::new(posterior(drive(), 0.0, 1.0).model);
    assert!([0.3, 0.6].iter().all(|&mean| shared.add(&posterior(drive(), mean, 0.5)).unwrap()));
    assert!(!shared.add(&posterior(vec![], 0.3, 0.5)).unwrap());
    let average = shared.finish().unwrap();
    assert!((average.mean[1] - 0.6).abs() < 1e-12 && (average.sd(1).powi(2) - 1.0 / 3.0).abs() < 1e-12);

    let mixed = over_models(&[posterior(vec![], 0.0, 1.0), posterior(drive(), 2.0, 1.0)], &[-5.0, -5.0]);
    let (name, [mean, sd]) = &mixed[1];
    assert!(name == "u -> V1" && (mean - 1.0).abs() < 1e-12 && (sd * sd - 1.5).abs() < 1e-12);
}
