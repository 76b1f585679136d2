//! Behavioural models, model comparison and group statistics.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
