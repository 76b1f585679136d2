//! Reported coordinates: from the user's files to experiments on the mask's grid.

mod nimads;
mod parameters;
mod read;
mod sleuth;
mod space;
mod table;

use serde::{Deserialize, Serialize};

pub(crate) use parameters::{OrNamed, step_with_foci};
pub(crate) use read::{Description, ReadFoci, Reading, Sample};
pub use space::{Space, Transform};

/// An experiment as its file reports it.
#[derive(Clone, Debug, Default, PartialEq)]
struct Reported {
    name: String,
    /// Where it starts, such as `foci.txt, line 12`.
    place: String,
    subjects: Option<f64>,
    foci: Vec<([f64; 3], Option<Space>)>,
    /// A table's other columns, by name.
    attributes: Vec<(String, Attribute)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Attribute {
    Value(String),
    /// The experiment's rows disagree, first at this place.
    Varies(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    pub number: u32,
    pub name: String,
    /// Of its kernel, in millimetres.
    pub fwhm: f64,
    /// The indices of each focus's nearest voxel, which may lie off the grid.
    pub foci: Vec<[i32; 3]>,
}
