//! Voxel-wise encoding and decoding.

mod arrays;
mod brains;
mod categories;
mod decode;
mod dense;
mod design;
mod estimate;
mod fit;
mod motion;
mod plots;
pub mod simulate;
mod surface;
mod trend;
mod tuning;
mod voxels;

use cohortex_task::{Area, Result, invalid};

pub fn area() -> Area {
    let area = Area::default().step::<categories::Categories>().step::<motion::MotionEnergy>();
    area.step::<fit::Fit>().step::<decode::Decode>().step::<tuning::Tuning>()
}

/// Refuses a parameter; `complaint` follows its name.
fn require(key: &str, holds: bool, complaint: &str) -> Result<()> {
    let name = key.rsplit('.').next().unwrap_or(key);
    if holds { Ok(()) } else { Err(invalid(key, format!("`{name}` {complaint}"))) }
}

fn is_positive(value: f64) -> bool {
    value > 0.0 && value.is_finite()
}

// Defaults of parameters.

fn count<const N: usize>() -> usize {
    N
}

fn number<const N: u32>() -> f64 {
    N.into()
}

fn yes() -> bool {
    true
}
