//! The voxels that are analysed.

use std::sync::Arc;

use cohortex_formats::grid::Grid;
use cohortex_formats::nifti::{self, Header, Image, Reader, Voxel};
use cohortex_imaging::AxialSlices;
use cohortex_task::{Blob, Bytes, Io, Result, encoding, ensure};

use crate::foci::{Space, Transform};

/// Over 10% grey matter in the ICBM 152 template. `NOTICE`, beside it, must go with every copy.
const GREY_MATTER: &[u8] = include_bytes!("grey_matter.nii.gz");

/// A whole brain at 0.5 mm has fewer.
const MOST_VOXELS: usize = 1 << 26;

/// Maps are computed in cells of 2 × 2 × 2 voxels, a voxel to a lane, with the first axis in the lane's lowest bit.
pub const LANES: usize = 8;

pub struct Mask {
    pub header: Header,
    /// Ascending. Maps list their values in this order.
    pub voxels: Vec<u32>,
    /// The same voxels as indices from `origin`.
    pub places: Vec<[u16; 3]>,
    /// The first corner of the box around the mask.
    pub origin: [i32; 3],
    /// The cells of that box along each axis.
    pub cell_shape: [usize; 3],
    /// For each cell, a bit for each lane in the mask.
    pub cell_lanes: Vec<u8>,
}

impl Mask {
    pub fn built_in(space: Space, transform: Transform) -> Self {
        let read = Reader::open(GREY_MATTER, drop).and_then(Reader::read_single);
        let Image { mut header, mut values } = read.expect("the built-in mask is whole");
        if space == Space::Talairach {
            let moved = Grid { affine: header.grid.affine.then(&transform.to_talairach()), ..header.grid };
            (values, header.space) = (moved.resample_nearest(&values, &header.grid), 3);
        }
        Self::of_image(&Image { header, values }).expect("the built-in mask has voxels")
    }

    pub fn of_image(image: &Image) -> Result<Self> {
        let grid = image.header.grid;
        let fits = grid.voxels() <= MOST_VOXELS && grid.shape.iter().all(|&length| length <= i16::MAX as usize);
        ensure!(fits, "its grid ({grid}) is past the limit of {MOST_VOXELS} voxels; resample it");
        let inside = (0..).zip(&image.values).filter(|(_, value)| value.abs() > 0.0);
        let voxels: Vec<u32> = inside.map(|(voxel, _)| voxel).collect();
        ensure!(!voxels.is_empty(), "all of its voxels are 0");
        Ok(Self::new(image.header, voxels))
    }

    /// `voxels` ascend, and there is at least one.
    pub fn new(header: Header, voxels: Vec<u32>) -> Self {
        let mut places: Vec<_> =
            voxels.iter().map(|&voxel| header.grid.indices(voxel as usize).map(|i| i as u16)).collect();
        let along = |axis: usize| places.iter().map(move |place| place[axis]);
        let low = [0, 1, 2].map(|axis| along(axis).min().expect("a mask has voxels"));
        let cell_shape = [0, 1, 2].map(|axis| usize::from(along(axis).fold(0, u16::max) - low[axis]) / 2 + 1);
        let mut cell_lanes = vec![0; cell_shape.iter().product()];
        for place in &mut places {
            *place = [0, 1, 2].map(|axis| place[axis] - low[axis]);
            let ([x, y, z], lane) = cell_and_lane(*place);
            cell_lanes[x + cell_shape[0] * (y + cell_shape[1] * z)] |= 1 << lane;
        }
        Self { header, voxels, places, origin: low.map(i32::from), cell_shape, cell_lanes }
    }

    pub fn put(&self, io: &Io) -> Result<Blob> {
        let mut bits = vec![0u8; self.grid().voxels().div_ceil(8)];
        self.voxels.iter().for_each(|&voxel| bits[voxel as usize / 8] |= 1 << (voxel % 8));
        io.put_value(&(self.header, Bytes::from(bits)))
    }

    pub fn get(io: &Io, blob: &impl AsRef<Blob>) -> Result<Arc<Self>> {
        io.shared(blob, |bytes| {
            let (header, bits): (Header, Bytes) = encoding::decode(&bytes)?;
            let voxels = (0..bits.len() as u32 * 8).filter(|&voxel| bits[voxel as usize / 8] >> (voxel % 8) & 1 == 1);
            Ok(Self::new(header, voxels.collect()))
        })
    }

    pub fn grid(&self) -> &Grid {
        &self.header.grid
    }

    /// Where a voxel of the grid comes among the mask's, if it is one.
    pub fn index_of(&self, voxel: usize) -> Option<usize> {
        self.voxels.binary_search(&(voxel as u32)).ok()
    }

    /// The voxel that a focus lies in, if that is in the mask.
    pub fn index_at(&self, indices: [i32; 3]) -> Option<usize> {
        self.index_of(self.grid().voxel(indices.map(i64::from))?)
    }

    /// A voxel's centre in millimetres, without the noise of a header's single precision.
    pub fn position(&self, voxel: u32) -> [f64; 3] {
        self.grid().position(voxel as usize).map(|mm| (mm * 1e4).round() / 1e4)
    }

    #[inline(always)]
    pub fn cell_number(&self, [x, y, z]: [usize; 3]) -> usize {
        x + self.cell_shape[0] * (y + self.cell_shape[1] * z)
    }

    #[inline(always)]
    pub fn lanes_of(&self, cell: [usize; 3]) -> u8 {
        self.cell_lanes[self.cell_number(cell)]
    }

    /// The cells with a voxel in the mask, and their lanes that are.
    pub fn cells(&self) -> impl Iterator<Item = ([usize; 3], u8)> {
        let [across, along, _] = self.cell_shape;
        let used = self.cell_lanes.iter().enumerate().filter(|(_, lanes)| **lanes != 0);
        used.map(move |(cell, &lanes)| ([cell % across, cell / across % along, cell / (across * along)], lanes))
    }

    /// A whole volume of a map.
    pub fn spread<T: Copy>(&self, map: impl IntoIterator<Item = T>, outside: T) -> Vec<T> {
        let mut volume = vec![outside; self.grid().voxels()];
        self.voxels.iter().zip(map).for_each(|(&voxel, value)| volume[voxel as usize] = value);
        volume
    }

    /// Stores a whole volume as a `.nii.gz`.
    pub fn put_volume<T: Voxel>(&self, io: &Io, volume: &[T]) -> Result<Blob> {
        io.put(nifti::write(&self.header, volume)?)
    }

    pub fn slices(&self) -> AxialSlices {
        AxialSlices::new(self.grid(), &self.spread(std::iter::repeat(110), 0))
    }
}

#[inline(always)]
pub fn cell_and_lane(place: [u16; 3]) -> ([usize; 3], usize) {
    let [x, y, z] = place.map(usize::from);
    ([x / 2, y / 2, z / 2], x % 2 + y % 2 * 2 + z % 2 * 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_mask_is_the_same_brain_in_both_spaces() {
        let mni = Mask::built_in(Space::Mni, Transform::Pooled);
        assert_eq!(
            (mni.voxels.len(), mni.grid().shape, mni.position(0)),
            (225_160, [91, 109, 91], [90.0, -126.0, -72.0])
        );
        let centre = |mask: &Mask| {
            let along = |axis: usize| mask.voxels.iter().map(|&voxel| mask.position(voxel)[axis]).sum::<f64>();
            [0, 1, 2].map(|axis| along(axis) / mask.voxels.len() as f64)
        };
        let transform = Transform::Spm.to_talairach();
        let talairach = Mask::built_in(Space::Talairach, Transform::Spm);
        assert!((talairach.voxels.len() as f64 / 225_160.0 / transform.determinant() - 1.0).abs() < 0.005);
        let (found, expected) = (centre(&talairach), transform.apply(centre(&mni)));
        assert!((0..3).all(|axis| (found[axis] - expected[axis]).abs() < 0.1), "{found:?} for {expected:?}");
    }
}
