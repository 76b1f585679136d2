//! The step that runs the user's own program.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
