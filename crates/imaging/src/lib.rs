//! What the steps of every area do with brain volumes: take them as inputs, name places in them and picture them.

mod atlas;
mod slices;
mod volume;

pub use atlas::{Atlas, AtlasFiles, AtlasInput};
pub use slices::AxialSlices;
pub use volume::VolumeFile;
