//! Tu et al. 2017: simultaneous EEG and fMRI of face, car and house choices.

use anyhow::Result;
use cohortex_eeg::simulate::{in_scanner, scanner_pairs};
use cohortex_fmri::simulate::{Event, response};
use cohortex_formats::table::Table;
use cohortex_network::simulate::{CHOICE_REGIONS, Run, TR, choices};

use super::scanner::{self, Centres, Subject};
use super::{Cohort, Demo};

pub const DEMO: Demo = Demo {
    name: "tu2017",
    about: "Simultaneous EEG and fMRI: decoding, EEG-informed maps, and a network that follows each subject's bias",
    subjects: 12,
    full_subjects: 21,
    simulate,
};

const SEED: u64 = 2017;
/// In the order of [`CHOICE_REGIONS`].
const CENTRES: [Centres; 10] = [
    &[[-40.0, -52.0, -18.0], [42.0, -50.0, -18.0]],
    &[[-26.0, -44.0, -10.0], [28.0, -42.0, -10.0]],
    &[[0.0, -62.0, 46.0]],
    &[[-40.0, -46.0, 42.0], [40.0, -46.0, 42.0]],
    &[[-24.0, -64.0, 58.0], [24.0, -64.0, 58.0]],
    &[[-34.0, 20.0, 0.0], [34.0, 20.0, 0.0]],
    &[[0.0, 32.0, 20.0]],
    &[[0.0, 14.0, 46.0]],
    &[[-48.0, 4.0, 30.0]],
    &[[-28.0, -4.0, 54.0], [28.0, -4.0, 54.0]],
];
/// The surrogates of the quick demo and of the source.
const SURROGATES: [&str; 2] = ["permutations = 9 ", "permutations = 500 "];

/// Steps of the golden ratio spread any number of subjects evenly between 0 and 1.
fn bias(number: usize) -> f64 {
    (number as f64 * 0.618_034).fract()
}

fn simulate(cohort: &Cohort) -> Result<String> {
    let (runs, volumes) = if cohort.full { (4, 280) } else { (2, 220) };
    scanner::begin(cohort, &["faces", "localizer"])?;
    cohort.write("code/bipolar_pairs.tsv", scanner_pairs(cohort.full).to_tsv())?;
    let numbers = 1..=cohort.subjects;
    let ids = Table::default().with("participant_id", numbers.clone().map(|number| format!("sub-{number:02}")));
    cohort.write("participants.tsv", ids.with("planted_bias", numbers.map(bias)).to_tsv())?;

    cohort.each_subject(|id| {
        let subject = Subject::new(cohort, SEED, id)?;
        subject.scan("task-localizer", &localizer(), &CENTRES)?;
        for run in 1..=runs {
            let (name, (signals, components)) =
                (format!("task-faces_run-{run}"), choices(SEED, id, run, volumes, bias(id.parse()?)));
            subject.scan(&name, &signals, &CENTRES)?;
            let waves: Vec<_> = components
                .iter()
                .map(|&[onset, early, late]| [onset, -8.0 - 24.0 * early, 8.0 + 24.0 * late])
                .collect();
            let stem = format!("sub-{id}/eeg/sub-{id}_{name}");
            for (path, content) in
                in_scanner(SEED, id, run, (volumes, TR), &waves, cohort.full).brainvision(&format!("{stem}_eeg"))
            {
                cohort.write(&path, content)?;
            }
            cohort.write(&format!("{stem}_events.tsv"), signals.events.to_tsv())?;
        }
        Ok(())
    })?;
    Ok(scanner::study(cohort, include_str!("tu2017.toml")).replace(SURROGATES[0], SURROGATES[usize::from(cohort.full)]))
}

/// Blocks of faces and of houses, to which FFA and PPA respond.
fn localizer() -> Run {
    const VOLUMES: usize = 80;
    let (mut events, mut blocks) = (Table::new(["onset", "duration", "trial_type"]), [Vec::new(), Vec::new()]);
    for block in 0..6 {
        let (onset, duration) = (4.0 + 25.0 * block as f64, 20.0);
        events.push(&[&onset, &duration, &["face", "house"][block % 2]]);
        blocks[block % 2].push(Event { onset, duration, height: 1.5 });
    }
    Run {
        events,
        regions: &CHOICE_REGIONS[..2],
        signals: blocks.iter().map(|own| response(own, TR, VOLUMES)).collect(),
    }
}
