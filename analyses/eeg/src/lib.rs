//! EEG analyses: cleaning, epochs, ERPs, single-trial decoding and trial-wise correlation.

mod average;
mod axes;
mod cluster;
mod correlate;
mod courses;
mod decode;
mod epochs;
mod erp;
mod figures;
mod parameters;
mod preprocess;
mod recording;
mod scalp;
pub mod simulate;
mod sorting;

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
        .step::<preprocess::Preprocess>()
        .step::<epochs::CutEpochs>()
        .step::<erp::Erp>()
        .step::<decode::Decode>()
        .step::<correlate::Correlate>()
}
