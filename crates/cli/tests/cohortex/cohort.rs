//! The study that the engine's tests run: programs and built-in steps, over subjects, models and permutations.

use crate::support::Lab;

const STUDY: &str = r#"
[study]
name = "cohort"
seed = 5

[step.copy]
use = "command"
inputs = { trials = "data/sub-{subject}.tsv" }
command = ["awk", '/broken/ { print "cannot use this" > "/dev/stderr"; exit 3 } { print }', "{trials}"]
stdout = "trials.tsv"

[step.observer]
use = "behaviour.time_order"
events = "@copy"
first = "f1"
second = "f2"
delay = "delay"
choice = "response"
model.fade = { fade = "free" }
model.no_fade = { fade = 0 }

[step.compare]
use = "models.compare"
evidence = "@observer"

[step.null]
use = "command"
command = ["awk", 'BEGIN { print "seed"; print {seed} }']
permutations = 40
block = 4
stdout = "null.tsv"
"#;

pub fn add_subject(lab: &Lab, subject: &str) {
    lab.write(&format!("data/sub-{subject}.tsv"), cohortex_behaviour::simulate::time_order(1, subject).to_tsv());
}

pub fn lab() -> Lab {
    let lab = Lab::new(STUDY);
    ["01", "02", "03"].into_iter().for_each(|subject| add_subject(&lab, subject));
    lab
}

/// The tasks that a run executed in each step.
pub fn executed(ran: &crate::support::Ran) -> Vec<u64> {
    ran.json()["steps"].as_array().unwrap().iter().map(|step| step["tasks"]["executed"].as_u64().unwrap()).collect()
}
