//! Lists of numbers between jobs, as plain bytes. A map is one with an `f32` for each voxel of the mask.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use cohortex_task::{Blob, Io, Result};

pub fn put_all<T: Pod>(io: &Io, values: &[T]) -> Result<Blob> {
    io.put(cast_slice(values).to_vec())
}

pub fn get_all<T: Pod>(io: &Io, blob: &Blob) -> Result<Vec<T>> {
    Ok(pod_collect_to_vec(&io.read(blob)?))
}
