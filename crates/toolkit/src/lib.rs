//! What the steps of every area do with tables.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
