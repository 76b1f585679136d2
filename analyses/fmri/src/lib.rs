//! fMRI from raw series to group maps and regions.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
