//! Seeded recordings with planted effects, for tests and demonstrations.

mod run;

use std::f64::consts::PI;

use cohortex_formats::table::Table;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Random, Result};

pub use run::{Run, Wave};

use crate::scalp;

/// The cap of Gómez et al.
const CAP: [&str; 32] = [
    "Fp1", "Fpz", "Fp2", "F7", "F3", "Fz", "F4", "F8", "FC5", "FC1", "FC2", "FC6", "M1", "T7", "C3", "Cz", "C4", "T8",
    "M2", "CP5", "CP1", "CP2", "CP6", "P7", "P3", "Pz", "P4", "P8", "POz", "O1", "Oz", "O2",
];
const SMALL_CAP: [&str; 12] = ["Fp1", "Fp2", "F3", "Fz", "F4", "C3", "Cz", "C4", "P7", "Pz", "P8", "Oz"];

const P1: Wave = Wave { electrode: "Oz", peak: 0.1, width: 0.02 };
const N170: Wave = Wave { electrode: "P8", peak: 0.17, width: 0.025 };
const P3: Wave = Wave { electrode: "Pz", peak: 0.45, width: 0.06 };
/// It has faded before the target's baseline begins.
const CNV: Wave = Wave { electrode: "FCz", peak: 0.46, width: 0.045 };

/// 180 trials at 12 channels and 250 Hz, and their events: `onset`, `duration` and `category` (face, house or car).
/// Faces add a right temporal negativity at 0.17 s and a parietal positivity at 0.45 s. Some trials have blinks.
pub fn faces(seed: u64, subject: &str) -> (Run, Table) {
    let head = Random::new(seed, "simulate.faces").named(subject);
    let mut stream = head.stream(0);
    let mut categories = ["face", "house", "car"].repeat(60);
    stream.shuffle(&mut categories);
    let (mut run, size) =
        (Run::background(&SMALL_CAP, 250.0, 218.0, &head, &mut stream), (0.2 * stream.normal()).exp());
    let mut events = Table::new(["onset", "duration", "category"]);
    for (category, trial) in categories.into_iter().zip(0..) {
        let (onset, face) = (f64::from(10 + 12 * trial) / 10.0, if category == "face" { size } else { 0.0 });
        for (wave, microvolts) in [(P1, 5.0), (N170, -3.0 - 6.0 * face), (P3, 4.0 + 4.0 * face)] {
            run.add_wave(onset, wave, microvolts);
        }
        run.markers.push((onset, "S  1".into()));
        events.push(&[&onset, &0.05, &category]);
    }
    run.add_blinks(&mut stream);
    (run, events)
}

/// One run of a Posner task at 32 channels, with blinks and 50 Hz. The CNV after the cue grows more negative with
/// `prior_expectation` in `trials`, and the P3 after the target grows with `surprise`. The table has each trial's
/// `onset` (the target's), `duration`, `cue_onset` and `unrelated`, a number that nothing depends on.
pub fn posner(seed: u64, subject: &str, run: u64, rate: f64, trials: &Table) -> Result<(Run, Table)> {
    let head = Random::new(seed, "simulate.posner").named(subject);
    let mut stream = head.stream(run);
    let mut run = Run::background(&CAP, rate, 2.25 * trials.len() as f64 + 2.0, &head, &mut stream);
    let mut events = Table::new(["onset", "duration", "cue_onset", "unrelated"]);
    for ((expectation, surprise), trial) in
        trials.numbers("prior_expectation")?.into_iter().zip(trials.numbers("surprise")?).zip(0..)
    {
        let (expectation, surprise) = if surprise.is_nan() { (0.5, 1.0) } else { (expectation, surprise) };
        let [cue, target] = [1000, 1670].map(|milliseconds| f64::from(milliseconds + 2250 * trial) / 1000.0);
        run.add_wave(cue, CNV, -10.0 * expectation);
        run.add_wave(target, P1, 4.0);
        run.add_wave(target, P3, 4.0 + 2.5 * surprise);
        run.markers.extend([(cue, "S  1".into()), (target, "S  2".into())]);
        events.push(&[&target, &0.1, &cue, &((1000.0 * stream.normal()).round() / 1000.0)]);
    }
    run.add_blinks(&mut stream);
    run.add_mains(50.0, &head);
    Ok((run, events))
}

/// The neighbouring channels of [`posner`]'s cap: `channel` and `neighbour`.
pub fn posner_neighbours() -> Table {
    let (mut table, points) =
        (Table::new(["channel", "neighbour"]), CAP.map(|name| scalp::standard_position(name).expect("a 10-05 name")));
    scalp::neighbours(&points).into_iter().for_each(|(a, b)| table.push(&[&CAP[a], &CAP[b]]));
    table
}

/// Each electrode of a cap against the next, in a ring.
fn ring(cap: &[&'static str]) -> Vec<[&'static str; 2]> {
    cap.iter().zip(cap.iter().cycle().skip(1)).map(|(&plus, &minus)| [plus, minus]).collect()
}

fn scanner_cap(is_full: bool) -> &'static [&'static str] {
    if is_full { &CAP } else { &SMALL_CAP }
}

/// The `bipolar` table of [`in_scanner`].
pub fn scanner_pairs(is_full: bool) -> Table {
    let mut table = Table::new(["channel", "plus", "minus"]);
    ring(scanner_cap(is_full)).iter().for_each(|[plus, minus]| table.push(&[&format!("{plus}-{minus}"), plus, minus]));
    table
}

/// One run in an MR scanner, at 12 bipolar channels and 250 Hz, or 32 and 1 kHz if `is_full`. It has a marker `R128`
/// and a gradient artefact for each volume from time 0 on, two components of pulse, and 60 Hz. Each trial is its
/// onset and the µV of a wave at 0.17 s and of one at 0.45 s; a difference of 5 µV is easily decoded.
pub fn in_scanner(
    seed: u64,
    subject: &str,
    run: u64,
    (volumes, tr): (usize, f64),
    trials: &[[f64; 3]],
    is_full: bool,
) -> Run {
    let head = Random::new(seed, "simulate.scanner").named(subject);
    let (mut stream, mut anatomy, cap) = (head.stream(run), head.named("artefacts").stream(0), scanner_cap(is_full));
    let mut run =
        Run::background(cap, if is_full { 1000.0 } else { 250.0 }, volumes as f64 * tr + 2.0, &head, &mut stream);
    for &[onset, early, late] in trials {
        run.add_wave(onset, N170, early);
        run.add_wave(onset, P3, late);
        run.markers.push((onset, "S  1".into()));
    }
    let (electrodes, count) = (&run.values, cap.len());
    run.values = Matrix::from_fn(electrodes.rows(), count, |sample, pair| {
        electrodes[(sample, pair)] - electrodes[(sample, (pair + 1) % count)]
    });
    run.channels = ring(cap).iter().map(|[plus, minus]| format!("{plus}-{minus}")).collect();

    let mut weights = |size: f64| (0..count).map(|_| size * anatomy.normal()).collect::<Vec<_>>();
    let beat = 2.0 * PI * (1.0 + 0.2 * stream.uniform());
    run.add([0.0, f64::INFINITY], &weights(80.0), |time| (beat * time).sin().powi(3));
    run.add([0.0, f64::INFINITY], &weights(50.0), |time| (2.0 * beat * time).cos());
    run.add([0.0, volumes as f64 * tr], &weights(400.0), |time| (2.0 * PI * 35.0 * time / tr).sin().powi(7));
    run.add_mains(60.0, &head);
    run.markers.extend((0..volumes).map(|volume| (volume as f64 * tr, "R128".into())));
    run.markers.sort_by(|a, b| a.0.total_cmp(&b.0));
    run
}
