//! Turns the figure data that steps emit into one HTML page.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
