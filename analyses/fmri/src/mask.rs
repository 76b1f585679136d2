//! Which voxels are analysed. A set of voxels is a flag for each of a grid's, or an ascending list of their numbers.

use cohortex_formats::grid::Grid;
use cohortex_formats::nifti::{self, Header, Voxel};
use cohortex_imaging::VolumeFile;
use cohortex_numerics::vectorised;
use cohortex_task::{Blob, Cx, Io, Later, Matches, Result, ensure};
use serde::{Deserialize, Serialize};

/// The default mask keeps voxels above this share of the bright level.
pub const BRAIN_SHARE: f32 = 0.1;

/// The 98th percentile, interpolated between values.
pub fn bright_level(values: &[f32]) -> f32 {
    let (mut values, place) = (values.to_vec(), 0.98 * (values.len() - 1) as f64);
    let (_, &mut low, above) = values.select_nth_unstable_by(place as usize, f32::total_cmp);
    low + place.fract() as f32 * (above.iter().copied().reduce(f32::min).unwrap_or(low) - low)
}

/// Each voxel's mean over a run, and whether it varies.
pub struct Survey {
    sums: Vec<f64>,
    first: Vec<f32>,
    varies: Vec<bool>,
    volumes: usize,
}

impl Survey {
    pub fn new(voxels: usize) -> Self {
        Self { sums: vec![0.0; voxels], first: Vec::new(), varies: vec![false; voxels], volumes: 0 }
    }

    pub fn add(&mut self, volume: &[f32]) {
        if self.volumes == 0 {
            self.first = volume.to_vec();
        }
        self.volumes += 1;
        let (sums, varies, first) = (&mut self.sums[..], &mut self.varies[..], &self.first[..]);
        vectorised!({
            for (sum, value) in sums.iter_mut().zip(volume) {
                *sum += f64::from(*value);
            }
            for ((varies, first), value) in varies.iter_mut().zip(first).zip(volume) {
                *varies |= first != value;
            }
        });
    }

    pub fn mean(&self) -> Vec<f32> {
        self.sums.iter().map(|sum| (sum / self.volumes as f64) as f32).collect()
    }

    /// The run's default mask.
    pub fn brain(&self) -> Vec<bool> {
        let mean = self.mean();
        let least = BRAIN_SHARE * bright_level(&mean);
        mean.iter().zip(&self.varies).map(|(&mean, &varies)| varies && mean > least).collect()
    }
}

/// This subject's image of an optional input, if it was given.
pub fn image_of(cx: &Cx, matches: &Option<Matches>) -> Result<Option<Later<VolumeFile>>> {
    matches.as_ref().map(|matches| VolumeFile::of(&cx.source(matches)?)).transpose()
}

/// An image's values at the voxels of `grid`: the nearest, and 0 for NaN or beyond its edge.
pub fn read_resampled(io: &Io, file: &VolumeFile, grid: &Grid) -> Result<Vec<f32>> {
    let image = file.read_single(io)?;
    let mut values = image.header.grid.resample_nearest(&image.values, grid);
    values.iter_mut().filter(|value| value.is_nan()).for_each(|value| *value = 0.0);
    Ok(values)
}

pub fn read_mask(io: &Io, file: &VolumeFile, grid: &Grid) -> Result<Vec<bool>> {
    let mask: Vec<bool> = read_resampled(io, file, grid)?.into_iter().map(|value| value != 0.0).collect();
    ensure!(mask.contains(&true), "the mask {file} holds no voxel of the data ({grid}); are they in one space?");
    Ok(mask)
}

/// A subject's `mask` as the field of a job: none, one, or one for each run, as fMRIPrep gives.
#[derive(Serialize, Deserialize)]
pub struct Masks(Vec<Later<VolumeFile>>);

impl Masks {
    pub fn of(cx: &Cx, matches: &Option<Matches>) -> Result<Self> {
        let sources = matches.as_ref().map(|matches| cx.sources(matches)).transpose()?;
        sources.iter().flatten().map(VolumeFile::of).collect::<Result<_>>().map(Self)
    }

    pub fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// The voxels that are in all of them.
    pub fn read(&self, io: &Io, grid: &Grid) -> Result<Vec<bool>> {
        let mut common = vec![true; grid.voxels()];
        for file in &self.0 {
            common.iter_mut().zip(read_mask(io, file, grid)?).for_each(|(common, own)| *common &= own);
        }
        Ok(common)
    }
}

pub fn listed(flags: &[bool]) -> Vec<u32> {
    (0..).zip(flags).filter_map(|(voxel, &flag)| flag.then_some(voxel)).collect()
}

/// A volume with `values` at `voxels`, and `outside` elsewhere.
pub fn spread<T: Copy>(grid: &Grid, voxels: &[u32], values: impl IntoIterator<Item = T>, outside: T) -> Vec<T> {
    let mut volume = vec![outside; grid.voxels()];
    voxels.iter().zip(values).for_each(|(&voxel, value)| volume[voxel as usize] = value);
    volume
}

/// Stores one volume in the space of `like`.
pub fn put_volume<T: Voxel>(io: &Io, like: &Header, values: &[T]) -> Result<Blob> {
    io.put(nifti::write(&Header { volumes: 1, tr: None, ..*like }, values)?)
}

pub fn put_mask(io: &Io, like: &Header, voxels: &[u32]) -> Result<Blob> {
    put_volume(io, like, &spread(&like.grid, voxels, std::iter::repeat(1_u8), 0))
}

/// Grey levels for a picture's background.
pub fn greys(values: &[f32]) -> Vec<u8> {
    let positive: Vec<f32> = values.iter().copied().filter(|&value| value > 0.0).collect();
    let bright = if positive.is_empty() { 1.0 } else { bright_level(&positive) };
    values.iter().map(|value| (230.0 * value / bright) as u8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_mask_keeps_bright_voxels_that_vary() {
        let mut survey = Survey::new(4);
        survey.add(&[100.0, 100.0, 9.0, 11.0]);
        survey.add(&[101.0, 100.0, 10.0, 10.0]);
        assert_eq!(survey.brain(), [true, false, false, true]);
        assert_eq!(bright_level(&[0.0, 100.0, 50.0]), 98.0);
    }
}
