//! Voxel-wise encoding and decoding.

use cohortex_task::Area;

pub fn area() -> Area {
    Area::default()
}
