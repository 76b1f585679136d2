//! Tu's task: face, car or house? Regions are coupled from one volume to the next, by the choice.

use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::mean;
use cohortex_task::{Random, Stream};

use super::{Run, TR, to_milliseconds};
use crate::mds::design::response_basis;

/// The first five are the early subsystem.
pub const CHOICE_REGIONS: [&str; 10] = ["FFA", "PPA", "PC", "IPS", "SPL", "IC", "ACC", "PCG", "PMC", "FEF"];
/// Source and target of the connections that a face choice opens, the more so the stronger the subject's bias.
pub const FACE_LINKS: [[&str; 2]; 4] = [["FFA", "IC"], ["SPL", "PMC"], ["ACC", "FFA"], ["PCG", "PC"]];
const HOUSE_LINKS: [[&str; 2]; 1] = [["PPA", "IPS"]];
const CATEGORIES: [&str; 3] = ["face", "house", "car"];

struct Trial {
    volume: usize,
    choice: usize,
    /// For the true category, in the early and the late component.
    evidence: [f64; 2],
}

/// One run of a subject whose `bias`, from 0 to 1, favours face choices and strengthens [`FACE_LINKS`]. The events
/// have `onset`, `duration`, `category`, `coherence`, `choice` and `response_time`. Beside the run stand each trial's
/// onset and the sizes of its early and late EEG components, positive for faces and negative for the rest. The further
/// they lie to the right side, the lower is activity: in PC, IPS and SPL by the early, in the late subsystem by the late.
pub fn choices(seed: u64, subject: &str, run: u64, volumes: usize, bias: f64) -> (Run, Vec<[f64; 3]>) {
    let mut stream = Random::new(seed, "simulate.choices").named(subject).stream(run);
    let mut events = Table::new(["onset", "duration", "category", "coherence", "choice", "response_time"]);
    let (mut trials, mut components, mut kinds, mut onset) = (Vec::new(), Vec::new(), Vec::new(), 4.0);
    while onset + 8.0 < volumes as f64 * TR {
        if kinds.is_empty() {
            kinds = (0..18).map(|kind| (kind % 3, kind % 2 == 0)).collect();
            stream.shuffle(&mut kinds);
        }
        let (category, is_clear) = kinds.pop().expect("just filled");
        let (clarity, coherence) = if is_clear { (1.0, "high") } else { (0.5, "low") };
        let mut felt = [1.4 * (bias - 0.5), 0.0, 0.0].map(|lean| lean + stream.normal());
        felt[category] += 3.0 * clarity;
        let choice = (0..3).max_by(|&a, &b| felt[a].total_cmp(&felt[b])).expect("there are three");
        let face = clarity * f64::from(category == 0);
        let time = to_milliseconds(0.7 - 0.12 * clarity - 0.05 * face + 0.2 * stream.uniform());
        events.push(&[&onset, &0.1, &CATEGORIES[category], &coherence, &CATEGORIES[choice], &time]);
        let evidence = [(); 2].map(|()| 0.5 * (clarity + stream.normal()));
        let [early, late] = evidence.map(|size| if category == 0 { size } else { -size });
        components.push([onset, early, late]);
        trials.push(Trial { volume: (onset / TR + 1e-6) as usize, choice, evidence });
        onset = to_milliseconds(onset + 2.0 + 2.0 * stream.uniform());
    }
    let signals = signals(&activity(&trials, volumes, bias, &mut stream));
    (Run { events, regions: &CHOICE_REGIONS, signals }, components)
}

fn activity(trials: &[Trial], volumes: usize, bias: f64, stream: &mut Stream) -> Vec<[f64; 10]> {
    let place = |name: &str| CHOICE_REGIONS.iter().position(|region| *region == name).expect("a region");
    let means = [0, 1].map(|part| mean(&trials.iter().map(|trial| trial.evidence[part]).collect::<Vec<_>>()));
    let mut states: Vec<_> = (0..volumes).map(|_| [(); 10].map(|()| stream.normal())).collect();
    for trial in trials {
        let (before, now) = (states[trial.volume - 1], &mut states[trial.volume]);
        for (region, state) in now.iter_mut().enumerate() {
            let part = usize::from(region >= 5);
            *state += 0.3 * before[region] - if region < 2 { 0.0 } else { 0.9 * (trial.evidence[part] - means[part]) };
        }
        let (links, strength) = [(&FACE_LINKS[..], 0.15 + 0.75 * bias), (&HOUSE_LINKS, 0.5), (&[], 0.0)][trial.choice];
        links.iter().for_each(|[source, target]| now[place(target)] += strength * before[place(source)]);
    }
    states
}

fn signals(activity: &[[f64; 10]]) -> Vec<Vec<f64>> {
    let basis = response_basis(TR, 2);
    let signal = |region: usize| {
        let latency = 0.03 * (region as f64 - 4.5);
        let response: Vec<_> = basis[0].iter().zip(&basis[1]).map(|(h, slope)| 0.5 * (h + latency * slope)).collect();
        let at = |volume| activity[..=volume].iter().rev().zip(&response).map(|(state, h)| state[region] * h).sum();
        (0..activity.len()).map(at).collect()
    };
    (0..CHOICE_REGIONS.len()).map(signal).collect()
}
