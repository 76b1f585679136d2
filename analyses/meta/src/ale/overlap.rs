//! Where the groups' significant maps meet.

use cohortex_figure::{Content, Figure};
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use crate::foci::Sample;
use crate::mask::Mask;
use crate::stored::get_all;

#[derive(Serialize, Deserialize)]
pub struct Overlap {
    pub sample: Later<Sample>,
    /// Each group's name and thresholded map.
    pub groups: Vec<(String, Later<Blob>)>,
}

impl Job for Overlap {
    const OP: &str = "meta.ale.overlap";
    /// The volume and the table.
    type Out = [Blob; 2];

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory() + self.groups.len() as u64 * self.sample.grid_voxels / 8)
    }

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let mask = Mask::get(io, &self.sample.mask)?;
        let (mut counts, mut sets) = (vec![0.0f32; mask.voxels.len()], Vec::new());
        for (_, map) in &self.groups {
            let mut bits = vec![0u64; counts.len().div_ceil(64)];
            for (index, _) in get_all::<f32>(io, map)?.into_iter().enumerate().filter(|(_, ale)| *ale != 0.0) {
                counts[index] += 1.0;
                bits[index / 64] |= 1 << (index % 64);
            }
            sets.push(bits);
        }
        let mut table = Table::new(["a", "b", "voxels"]);
        for (a, b) in (0..sets.len()).flat_map(|a| (a + 1..sets.len()).map(move |b| (a, b))) {
            let shared: u32 = sets[a].iter().zip(&sets[b]).map(|(a, b)| (a & b).count_ones()).sum();
            table.push(&[&self.groups[a].0, &self.groups[b].0, &shared]);
        }
        let shared = mask.voxels.iter().zip(&counts).filter(|(_, count)| **count > 1.0);
        let places: Vec<_> = shared.map(|(&voxel, _)| mask.position(voxel)).collect();
        let volume = mask.spread(counts, 0.0);
        if !places.is_empty() {
            let caption =
                format!("How many groups are significant at each voxel; {} voxels have more than one.", places.len());
            let brain = Content::Brain(mask.slices().brain(&volume, places, "groups"));
            io.show(&Figure::new("Overlap", brain).caption(caption).source("overlap.nii.gz"));
        }
        Ok([mask.put_volume(io, &volume)?, io.put(table.to_tsv())?])
    }
}
