//! Effective connectivity.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
