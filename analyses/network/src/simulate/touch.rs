//! Gollo's task: are two vibrations the same? The haemodynamics are the full balloon model, not the fitted one.

use std::array::from_fn;

use cohortex_formats::table::Table;
use cohortex_task::{Random, Stream};

use super::{Run, TR, to_milliseconds};

pub const TOUCH_REGIONS: [&str; 4] = ["IPL", "DLPFC", "SFG", "rPFC"];
const STEPS_PER_VOLUME: usize = 32;
const STEP: f64 = TR / STEPS_PER_VOLUME as f64;
const TRIAL_SECONDS: f64 = 3.0;

/// Activity, signal, flow, volume and deoxyhaemoglobin.
type Region = [f64; 5];

struct Brain {
    /// As [target, source].
    coupling: [[f64; 4]; 4],
    /// Of IPL and of rPFC, by touch, a different pair and a noisy one.
    drives: [[f64; 3]; 2],
    gate: f64,
    transits: [f64; 4],
}

/// One run in which rPFC gates DLPFC -> SFG with about this strength. Touch and different pairs drive IPL; touch
/// drives rPFC, less so if it is noisy. The events have `onset`, `duration`, `pair`, `shape`, `response` and
/// `response_time`; noise makes pairs feel the same.
pub fn same_or_different(seed: u64, subject: &str, run: u64, volumes: usize, gate: f64) -> Run {
    let person = Random::new(seed, "simulate.touch").named(subject);
    let mut anatomy = person.named("brain").stream(0);
    let mut vary = |value: f64| value * (1.0 + 0.1 * anatomy.normal());
    let coupling = [[-0.5, -0.1, 0.0, 0.0], [0.4, -0.5, -0.1, 0.0], [0.0, 0.15, -0.5, 0.0], [0.0, 0.0, 0.0, -0.5]];
    let brain = Brain {
        coupling: coupling.map(|row| row.map(&mut vary)),
        drives: [[0.6, 1.4, 0.0], [2.0, 0.0, -1.8]].map(|row| row.map(|drive| vary(drive) / 16.0)),
        gate: vary(gate),
        transits: [2.0; 4].map(&mut vary),
    };
    let (events, inputs) = trials(&mut person.stream(run), volumes);
    let (mut state, mut signals) = ([[0.0, 0.0, 1.0, 1.0, 1.0]; 4], vec![Vec::new(); 4]);
    for (step, inputs) in inputs.iter().enumerate() {
        if step % STEPS_PER_VOLUME == 0 {
            for (signal, [.., v, q]) in signals.iter_mut().zip(state) {
                signal.push(4.0 * (2.773 * (1.0 - q) + 0.4 * (1.0 - q / v)));
            }
        }
        let moved = |at: &[Region; 4], seconds: f64| {
            let slopes = brain.slopes(at, inputs);
            from_fn(|region| from_fn(|k| state[region][k] + seconds * slopes[region][k]))
        };
        state = moved(&moved(&state, STEP / 2.0), STEP);
    }
    Run { events, regions: &TOUCH_REGIONS, signals }
}

/// The events, and the inputs at each step.
fn trials(stream: &mut Stream, volumes: usize) -> (Table, Vec<[f64; 3]>) {
    let mut events = Table::new(["onset", "duration", "pair", "shape", "response", "response_time"]);
    let (mut inputs, mut kinds, mut onset) = (vec![[0.0; 3]; volumes * STEPS_PER_VOLUME], Vec::new(), 4.0);
    let pair = |is_different: bool| if is_different { "different" } else { "same" };
    while onset + 12.0 < volumes as f64 * TR {
        if kinds.is_empty() {
            kinds = [[false, false], [false, true], [true, false], [true, true]].repeat(2);
            stream.shuffle(&mut kinds);
        }
        let [different, noisy] = kinds.pop().expect("just filled");
        let felt = 2.0 * f64::from(different) - 0.7 * f64::from(noisy) + stream.normal();
        let time = to_milliseconds(1.0 + 0.1 * f64::from(noisy) + 0.3 * stream.uniform());
        let shape = if noisy { "noisy" } else { "regular" };
        events.push(&[&onset, &TRIAL_SECONDS, &pair(different), &shape, &pair(felt > 0.7), &time]);
        let [first, end] = [onset, onset + TRIAL_SECONDS].map(|time| (time / STEP).round() as usize);
        inputs[first..end].fill([true, different, noisy].map(f64::from));
        onset = to_milliseconds(onset + 9.0 + 6.0 * stream.uniform());
    }
    (events, inputs)
}

impl Brain {
    fn slopes(&self, state: &[Region; 4], inputs: &[f64; 3]) -> [Region; 4] {
        let activity = state.map(|region| region[0]);
        let [parietal, rostral] = self.drives.map(|weights| crate::dot(&weights, inputs));
        let further = [parietal, 0.0, self.gate * activity[3] * activity[1], rostral];
        from_fn(|region| {
            let ([z, s, f, v, q], transit) = (state[region], self.transits[region]);
            let (outflow, extraction) = (v.powf(1.0 / 0.32), (1.0 - 0.6_f64.powf(1.0 / f)) / 0.4);
            [
                crate::dot(&self.coupling[region], &activity) + further[region],
                z - 0.64 * s - 0.32 * (f - 1.0),
                s,
                (f - outflow) / transit,
                (f * extraction - outflow * q / v) / transit,
            ]
        })
    }
}
