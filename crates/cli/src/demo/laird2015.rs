//! Laird et al. 2015: classes of face experiments, found from their patterns of activation.

use anyhow::Result;
use cohortex_meta::simulate::literature;

use super::{Cohort, Demo};

/// Its subjects are experiments.
pub const DEMO: Demo = Demo {
    name: "laird2015",
    about: "Meta-analytic clustering: experiments from four networks, each group's map and its labels",
    subjects: 379,
    full_subjects: 379,
    simulate,
};

fn simulate(cohort: &Cohort) -> Result<String> {
    let literature = literature(2015, cohort.subjects);
    cohort.write("faces.txt", literature.sleuth)?;
    cohort.write("database.tsv", literature.database.to_tsv())?;
    cohort.write("terms.tsv", literature.terms.to_tsv())?;
    cohort.write("planted.tsv", literature.truth.to_tsv())?;
    Ok(include_str!("laird2015.toml").into())
}
