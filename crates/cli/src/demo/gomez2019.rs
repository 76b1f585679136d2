//! A Posner task with EEG, on the design of Gómez et al. 2019.

use anyhow::Result;
use cohortex_behaviour::simulate as behaviour;
use cohortex_eeg::simulate as eeg;

use super::{Cohort, Demo};

pub const DEMO: Demo = Demo {
    name: "gomez2019",
    about: "Bayesian learning and ERPs in a Posner task, from raw recordings",
    subjects: 15,
    full_subjects: 30,
    simulate,
};

const SEED: u64 = 2019;

fn simulate(cohort: &Cohort) -> Result<String> {
    cohort.write("code/neighbours.tsv", eeg::posner_neighbours().to_tsv())?;
    cohort.each_subject(|subject| {
        // As in the source, a third of the subjects learn too slowly for their surprise to follow single trials.
        let omega2 = if subject.parse::<u32>()?.is_multiple_of(3) { -8.0 } else { -3.0 };
        let trials = behaviour::posner(SEED, subject, omega2);
        for (rows, run) in trials.column("run")?.levels().rows().iter().zip(1..) {
            let trials = trials.take(rows);
            let (recording, mut events) =
                eeg::posner(SEED, subject, run, if cohort.full { 512.0 } else { 128.0 }, &trials)?;
            for name in ["validity", "cue", "target", "response", "response_time"] {
                events.set(name, trials.column(name)?.clone());
            }
            let stem = format!("sub-{subject}/eeg/sub-{subject}_task-posner_run-{run}");
            cohort.write(&format!("{stem}_events.tsv"), events.to_tsv())?;
            recording
                .brainvision(&format!("{stem}_eeg"))
                .into_iter()
                .try_for_each(|(path, bytes)| cohort.write(&path, bytes))?;
        }
        Ok(())
    })?;
    Ok(include_str!("gomez2019.toml").into())
}
