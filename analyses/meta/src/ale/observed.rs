//! What needs no draws: the ALE map, its analytic p-values and its clusters.
//!
//! The draws wait only for the threshold, which needs little of the analytic null. The rest runs beside them.

use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice};
use cohortex_numerics::distributions::normal_isf;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::analytic::{self, Histogram};
use crate::activation::Maps;
use crate::foci::Sample;
use crate::mask::Mask;
use crate::stored::put_all;

/// The ALE at which clusters form.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Forming(pub f64);

impl Forming {
    /// The least single-precision value that reaches it.
    pub fn least(self) -> f32 {
        let nearest = self.0 as f32;
        if f64::from(nearest) < self.0 { nearest.next_up() } else { nearest }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Threshold {
    pub sample: Later<Sample>,
    pub cluster_p: f64,
}

impl Job for Threshold {
    const OP: &str = "meta.ale.threshold";
    /// With the experiments' histograms.
    type Out = (Forming, Blob);

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory())
    }

    fn run(&self, io: &Io) -> Result<Self::Out> {
        let histograms = analytic::histograms(&*Mask::get(io, &self.sample.mask)?, &self.sample.experiments(io)?);
        Ok((Forming(analytic::threshold(&histograms, self.cluster_p)), io.put_value(&histograms)?))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Observe {
    pub sample: Later<Sample>,
    pub threshold: Later<(Forming, Blob)>,
    pub connectivity: Connectivity,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Observed {
    pub forming: Forming,
    /// Maps, for other jobs.
    pub ale: Blob,
    pub z: Blob,
    pub ale_file: Blob,
    pub z_file: Blob,
    pub labels_file: Blob,
}

impl Job for Observe {
    const OP: &str = "meta.ale.observe";
    type Out = Observed;

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory())
    }

    fn run(&self, io: &Io) -> Result<Observed> {
        let (mask, (forming, histograms)) = (Mask::get(io, &self.sample.mask)?, &*self.threshold);
        let ale = Maps::new(&mask, &self.sample.experiments(io)?).ale();
        let z = z_scores(&ale, &io.get::<Vec<Histogram>>(histograms)?);
        let volume = mask.spread(ale.iter().copied(), 0.0);
        let clusters = clusters_of(&mask, &volume, *forming, self.connectivity);
        Ok(Observed {
            forming: *forming,
            ale_file: mask.put_volume(io, &volume)?,
            z_file: mask.put_volume(io, &mask.spread(z.iter().copied(), 0.0))?,
            labels_file: mask.put_volume(io, &labels(&mask, &clusters))?,
            ale: put_all(io, &ale)?,
            z: put_all(io, &z)?,
        })
    }
}

fn z_scores(ale: &[f32], histograms: &[Histogram]) -> Vec<f32> {
    let top = analytic::bin(ale.iter().copied().fold(0.0, f32::max).into()) + 1;
    let by_bin: Vec<_> = analytic::tails(histograms, top).into_iter().map(|p| normal_isf(p.min(0.5)) as f32).collect();
    ale.iter().map(|&ale| by_bin[analytic::bin(ale.into())]).collect()
}

/// Voxels of the grid.
pub struct Region {
    pub voxels: Vec<u32>,
    pub peak: u32,
}

impl Region {
    /// Of equally high voxels, the peak is that with the lowest x, then y, then z.
    pub fn new<H: PartialOrd>(mask: &Mask, voxels: Vec<u32>, height: impl Fn(u32) -> H) -> Self {
        let is_higher =
            |a: u32, b: u32| height(a) > height(b) || height(a) == height(b) && mask.position(a) < mask.position(b);
        let peak = voxels.iter().fold(voxels[0], |best, &voxel| if is_higher(voxel, best) { voxel } else { best });
        Self { voxels, peak }
    }

    /// By falling size, then by falling peak.
    pub fn sort(regions: &mut [Self], mask: &Mask, height: impl Fn(u32) -> f32) {
        regions.sort_by(|a, b| {
            let [a, b] =
                [a, b].map(|region| (-(region.voxels.len() as i64), -height(region.peak), mask.position(region.peak)));
            a.partial_cmp(&b).expect("finite")
        });
    }

    pub fn centre(&self, mask: &Mask, weight: impl Fn(u32) -> f32) -> [f64; 3] {
        let (mut sums, mut total) = ([0.0; 3], 0.0);
        for &voxel in &self.voxels {
            let (position, weight) = (mask.position(voxel), f64::from(weight(voxel)));
            sums = [0, 1, 2].map(|axis| sums[axis] + weight * position[axis]);
            total += weight;
        }
        sums.map(|sum| sum / total)
    }
}

/// The clusters of a whole volume of ALE, in the order of their numbers.
pub fn clusters_of(mask: &Mask, ale: &[f32], forming: Forming, connectivity: Connectivity) -> Vec<Region> {
    let (lattice, least) = (Lattice::grid(mask.grid().shape, connectivity), forming.least());
    let height = |voxel: u32| ale[voxel as usize];
    let members =
        Clusters::new(&lattice).label(mask.voxels.iter().copied().filter(|&voxel| height(voxel) >= least)).members();
    let mut regions: Vec<_> = members.into_iter().map(|voxels| Region::new(mask, voxels, height)).collect();
    Region::sort(&mut regions, mask, height);
    regions
}

/// A whole volume of the regions' numbers, from 1.
pub fn labels(mask: &Mask, regions: &[Region]) -> Vec<i32> {
    let mut labels = vec![0; mask.grid().voxels()];
    for (region, number) in regions.iter().zip(1..) {
        region.voxels.iter().for_each(|&voxel| labels[voxel as usize] = number);
    }
    labels
}
