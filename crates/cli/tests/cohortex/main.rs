//! The binary end to end, on data that the tests make. One test binary, because each costs a link.

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod cohort;
mod command;
mod eeg;
mod encoding;
mod fmri;
mod foreign_files;
mod inputs;
mod limits;
mod manual;
mod meta;
mod network;
mod new_step;
mod onboarding;
mod processes;
mod provenance;
mod reruns;
mod results_folder;
mod stored;
mod tables;
