//! fMRI from raw series to group maps and regions.

mod batch;
mod glm;
mod group;
mod high_pass;
mod linear;
mod mask;
mod parameter;
mod preprocess;
mod roi;
mod series;
pub mod simulate;
mod smooth;
mod space;
#[cfg(test)]
mod testing;

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default().step::<preprocess::Preprocess>().step::<glm::Glm>().step::<group::Group>().step::<roi::Roi>()
}
