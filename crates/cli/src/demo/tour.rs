//! The default demo: subjects, permutations and models, in a few seconds.

use anyhow::Result;

use super::{Cohort, Demo};

pub const DEMO: Demo = Demo {
    name: "tour",
    about: "EEG decoding, model comparison and a meta-analysis",
    subjects: 12,
    full_subjects: 30,
    simulate,
};

const SEED: u64 = 1;

fn simulate(cohort: &Cohort) -> Result<String> {
    cohort.each_subject(|subject| {
        let (recording, events) = cohortex_eeg::simulate::faces(SEED, subject);
        let stem = format!("sub-{subject}/eeg/sub-{subject}_task-faces");
        recording
            .brainvision(&format!("{stem}_eeg"))
            .into_iter()
            .try_for_each(|(path, bytes)| cohort.write(&path, bytes))?;
        cohort.write(&format!("{stem}_events.tsv"), events.to_tsv())?;
        let choices = cohortex_behaviour::simulate::time_order(SEED, subject).to_tsv();
        cohort.write(&format!("sub-{subject}/beh/sub-{subject}_task-higher_beh.tsv"), choices)
    })?;
    cohort.write("foci.txt", cohortex_meta::simulate::literature(SEED, 60).sleuth)?;
    Ok(include_str!("tour.toml").into())
}
