//! A contrast's maps, clusters and figures.

use cohortex_formats::table::Table;
use cohortex_numerics::cluster::{Clusters, Lattice};
use cohortex_numerics::distributions::normal_isf;
use cohortex_numerics::permutation::Null;
use cohortex_task::{Blob, Blocks, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::shuffle::Tested;
use super::{Contrast, ContrastCorrection, Part};
use crate::ale::figures::Figures;
use crate::ale::inference::region_table;
use crate::ale::observed::{Region, labels};
use crate::mask::Mask;
use crate::stored::get_all;

#[derive(Serialize, Deserialize)]
pub(super) struct Compare {
    pub contrast: Contrast,
    pub parts: Later<Vec<Part>>,
    pub null: Option<Later<Blocks<Vec<u32>>>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Compared {
    pub difference: Blob,
    pub z: Blob,
    pub labels: Blob,
    pub thresholded: Blob,
    pub conjunction: Blob,
    pub clusters: Blob,
    pub null: Blob,
}

impl Job for Compare {
    const OP: &str = "meta.ale.contrast";
    type Out = Compared;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.contrast.sides[0].sample.memory())
    }

    fn run(&self, io: &Io) -> Result<Compared> {
        let Contrast { name, sides: [first, second], alpha, atlas, connectivity, .. } = &self.contrast;
        let mask = Mask::get(io, &first.sample.mask)?;
        let volume = |map: &Blob| Ok::<Vec<f32>, cohortex_task::Error>(mask.spread(get_all(io, map)?, 0.0));
        let ale = volume(&first.observed.ale)?.into_iter().zip(volume(&second.observed.ale)?);
        let difference: Vec<f32> = ale.map(|(a, b)| a - b).collect();
        let own = [volume(&first.inferred.thresholded)?, volume(&second.inferred.thresholded)?];
        let (z, passing) = self.voxel_tests(io, &own)?;

        // The shuffles limit z, so many voxels share the highest.
        let height = |voxel: u32| (z[voxel as usize].abs(), difference[voxel as usize].abs());
        let (lattice, mut regions) = (Lattice::grid(mask.grid().shape, *connectivity), Vec::new());
        for voxels in passing {
            let members = Clusters::new(&lattice).label(voxels).members();
            regions.extend(members.into_iter().map(|voxels| Region::new(&mask, voxels, height)));
        }
        Region::sort(&mut regions, &mask, |voxel| height(voxel).0);
        let largest = self.null.as_ref().map(|null| null.read(io)).transpose()?.unwrap_or_default().concat();
        let null = self.null.as_ref().map(|_| Null::new(largest.iter().map(|&voxels| voxels.into())));
        let p = |region: &Region| null.as_ref().map(|null| null.p_at_least(region.voxels.len() as f64));
        let significant: Vec<_> = regions.iter().map(|region| p(region).is_none_or(|p| p <= *alpha)).collect();
        let kept =
            || regions.iter().zip(&significant).filter(|(_, significant)| **significant).map(|(region, _)| region);
        let mut thresholded = vec![0.0; z.len()];
        kept().flat_map(|region| &region.voxels).for_each(|&voxel| thresholded[voxel as usize] = z[voxel as usize]);

        let peaks = || regions.iter().map(|region| region.peak as usize);
        let mut table = region_table(&mask, &regions, |voxel| height(voxel).0.max(f32::MIN_POSITIVE))
            .with("favours", peaks().map(|peak| if z[peak] > 0.0 { &first.name } else { &second.name }))
            .with("difference", peaks().map(|peak| difference[peak]))
            .with("z_score", peaks().map(|peak| z[peak]))
            .with("p_cluster", regions.iter().map(p))
            .with("significant", significant.iter().map(bool::to_string))
            .with("correction", peaks().map(|_| if null.is_some() { "cluster" } else { "uncorrected" }));
        if let Some(atlas) = atlas {
            atlas.read(io)?.name_rows(&mut table)?;
        }
        let figures = Figures { io, mask: &mask, name };
        figures.map("Contrast", "z", &self.caption(io), &thresholded, kept().map(|region| region.peak));
        figures.clusters(&table, &significant);
        let conjunction: Vec<f32> = own[0].iter().zip(&own[1]).map(|(a, b)| a.min(*b)).collect();
        Ok(Compared {
            difference: mask.put_volume(io, &difference)?,
            z: mask.put_volume(io, &z)?,
            labels: mask.put_volume(io, &labels(&mask, &regions))?,
            thresholded: mask.put_volume(io, &thresholded)?,
            conjunction: mask.put_volume(io, &conjunction)?,
            clusters: io.put(table.to_tsv())?,
            null: io
                .put(Table::default().with("permutation", 1..=largest.len()).with("max_voxels", &largest).to_tsv())?,
        })
    }
}

impl Compare {
    /// A whole volume of z, and the voxels that pass in favour of each group.
    fn voxel_tests(&self, io: &Io, own: &[Vec<f32>; 2]) -> Result<(Vec<f32>, [Vec<u32>; 2])> {
        let (mut z, mut passing) = (vec![0.0; own[0].len()], [Vec::new(), Vec::new()]);
        let (rank, is_restricted) = (self.contrast.rank(), self.contrast.correction == ContrastCorrection::None);
        for part in self.parts.iter() {
            for (voxel, tested) in
                get_all::<u32>(io, &part.voxels)?.into_iter().zip(get_all::<Tested>(io, &part.tested)?)
            {
                let (p, sign) = tested.one_sided(self.contrast.permutations);
                z[voxel as usize] = sign * normal_isf(p.min(0.5)) as f32 + 0.0;
                let side = usize::from(sign < 0.0);
                if tested.passes(rank) && (!is_restricted || own[side][voxel as usize] != 0.0) {
                    passing[side].push(voxel);
                }
            }
        }
        Ok((z, passing))
    }

    /// Also warns of what the caption alone would not make plain.
    fn caption(&self, io: &Io) -> String {
        let Contrast { sides: [first, second], p, alpha, permutations, .. } = &self.contrast;
        if self.contrast.rank() == 0 {
            io.warn(format!("{permutations} permutations are too few for any voxel to reach a two-sided p of {p}"));
        }
        let correction = match self.contrast.correction {
            ContrastCorrection::Cluster => format!("cluster-level family-wise p ≤ {alpha}"),
            ContrastCorrection::None => {
                io.warn("its p-values are uncorrected, and come from voxels that were chosen with the same data");
                "uncorrected, within the favoured group's own map".to_owned()
            }
        };
        format!("Positive where {} exceeds {}; voxels at two-sided p ≤ {p}; {correction}.", first.name, second.name)
    }
}
