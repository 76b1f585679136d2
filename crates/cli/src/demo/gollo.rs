//! Gollo et al.: a prefrontal gate in vibrotactile comparison, and the time-order effect.

use anyhow::Result;
use cohortex_behaviour::simulate::time_order;
use cohortex_network::simulate::same_or_different;

use super::scanner::{self, Centres, Subject};
use super::{Cohort, Demo};

pub const DEMO: Demo = Demo {
    name: "gollo",
    about: "Dynamic causal models from raw fMRI: a region that gates a connection; and a fading memory",
    subjects: 12,
    full_subjects: 16,
    simulate,
};

const SEED: u64 = 1;
const GATE: f64 = 3.5;
/// IPL, DLPFC, SFG and rPFC.
const CENTRES: [Centres; 4] =
    [&[[-46.0, -46.0, 46.0]], &[[-42.0, 24.0, 34.0]], &[[-18.0, 20.0, 56.0]], &[[-32.0, 54.0, 10.0]]];

fn simulate(cohort: &Cohort) -> Result<String> {
    let (runs, volumes) = if cohort.full { (4, 280) } else { (2, 200) };
    scanner::begin(cohort, &["same"])?;
    cohort.each_subject(|id| {
        let subject = Subject::new(cohort, SEED, id)?;
        for run in 1..=runs {
            subject.scan(
                &format!("task-same_run-{run}"),
                &same_or_different(SEED, id, run, volumes, GATE),
                &CENTRES,
            )?;
        }
        cohort.write(&format!("sub-{id}/beh/sub-{id}_task-higher_beh.tsv"), time_order(SEED, id).to_tsv())
    })?;
    Ok(scanner::study(cohort, include_str!("gollo.toml")))
}
