//! The step that runs the user's own program.

mod collect;
mod container;
mod desk;
mod environment;
mod execute;
pub mod guardian;
mod inputs;
mod job;
mod parameters;
mod plan;
mod process;
mod program;
mod stack;
mod stage;
mod template;
mod tsv;
mod undeclared;
mod variant;

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default().step::<parameters::Command>()
}
