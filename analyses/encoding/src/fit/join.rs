//! The blocks' weights or predictions as one array, without holding it.

use std::io::Write;

use cohortex_formats::npy;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::figures;
use crate::dense::{floats, pieces};

/// The bytes that are gathered from all the blocks at once.
const BATCH: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Join {
    /// Its last axis is the voxels.
    pub shape: Vec<usize>,
    /// Groups of rows, each with every block's width and values.
    pub groups: Later<Vec<Vec<(usize, Blob)>>>,
    /// For weights, the model's name and its delays in seconds.
    pub delays: Option<(String, Vec<f64>)>,
}

impl Job for Join {
    const OP: &str = "encoding.fit.join";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory((4 * self.shape.iter().product::<usize>()).min(2 * BATCH) as u64)
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let mut writer = io.writer();
        writer.write_all(&npy::header::<f32>(&self.shape))?;
        let (voxels, mut squares) = (self.shape[self.shape.len() - 1], Vec::new());
        for blocks in self.groups.iter() {
            for rows in pieces(blocks[0].1.size as usize / (4 * blocks[0].0), BATCH.div_ceil(4 * voxels)) {
                let read = |(width, blob): &(usize, Blob)| {
                    io.read_range(blob, (4 * width * rows.start) as u64..(4 * width * rows.end) as u64)
                };
                let parts = blocks.iter().map(read).collect::<Result<Vec<_>>>()?;
                for row in 0..rows.len() {
                    let mut sum = 0.0;
                    for (part, (width, _)) in parts.iter().zip(blocks) {
                        let bytes = &part[4 * width * row..][..4 * width];
                        sum += f64::from(floats(bytes).map(|value| value * value).sum::<f32>());
                        writer.write_all(bytes)?;
                    }
                    squares.push(sum / voxels as f64);
                }
            }
        }
        if let Some((model, delays)) = self.delays.as_ref().filter(|(_, delays)| delays.len() > 1) {
            let means: Vec<_> = squares.chunks(self.shape[1]).map(cohortex_numerics::descriptive::mean).collect();
            io.show(&figures::of_weights(model, delays, &means));
        }
        writer.finish()
    }
}
