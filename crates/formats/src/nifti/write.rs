//! Gzipped NIfTI-1, the same bytes for the same image.

use std::io::Write;

use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice};
use libdeflater::{CompressionLvl, Compressor};

use super::Header;
use super::orientation::quaternion_of;

const DATA_OFFSET: usize = 352;
/// The bytes of a series that share one gzip member.
const MEMBER: usize = 128 << 10;
const _: () = assert!(cfg!(target_endian = "little"), "values are written as they lie in memory");

/// A type that images are written in.
pub trait Voxel: Pod {
    const DATATYPE: i16;
}

impl Voxel for u8 {
    const DATATYPE: i16 = 2;
}

impl Voxel for i16 {
    const DATATYPE: i16 = 4;
}

impl Voxel for i32 {
    const DATATYPE: i16 = 8;
}

impl Voxel for f32 {
    const DATATYPE: i16 = 16;
}

/// A `.nii.gz` of `values`, volume after volume.
pub fn write<T: Voxel>(header: &Header, values: &[T]) -> Result<Vec<u8>> {
    assert_eq!(values.len(), header.grid.voxels() * header.volumes, "the header describes the values");
    gzip(&mut compressor(1), &[&encode::<T>(header)?, cast_slice(values)].concat())
}

/// The same for a series too large to hold, as many gzip members. Those that hold few zeros are stored as they are:
/// packing noisy floats saves about a tenth, and takes longer than all else in preprocessing and in reading them back.
pub fn write_series<T: Voxel>(
    header: &Header,
    volumes: impl IntoIterator<Item = Result<impl AsRef<[T]>>>,
    mut file: impl Write,
) -> Result<()> {
    let mut compressors = [0, 1].map(compressor);
    file.write_all(&gzip(&mut compressors[1], &encode::<T>(header)?)?)?;
    let mut count = 0;
    for volume in volumes {
        let volume = volume?;
        assert_eq!(volume.as_ref().len(), header.grid.voxels(), "the header describes the values");
        for member in cast_slice::<T, u8>(volume.as_ref()).chunks(MEMBER) {
            // An odd step meets every byte of a number.
            let sample = member.iter().step_by(61);
            let is_sparse = 5 * sample.clone().filter(|&&byte| byte == 0).count() >= sample.len();
            file.write_all(&gzip(&mut compressors[usize::from(is_sparse)], member)?)?;
        }
        count += 1;
    }
    assert_eq!(count, header.volumes, "the header describes the values");
    Ok(())
}

/// Level 0 only stores. On images the first level packs as tightly as the sixth.
fn compressor(level: i32) -> Compressor {
    Compressor::new(CompressionLvl::new(level).expect("a valid level"))
}

fn gzip(compressor: &mut Compressor, bytes: &[u8]) -> Result<Vec<u8>> {
    let mut packed = vec![0; compressor.gzip_compress_bound(bytes.len())];
    let size = compressor.gzip_compress(bytes, &mut packed)?;
    packed.truncate(size);
    packed.shrink_to_fit();
    Ok(packed)
}

fn encode<T: Voxel>(header: &Header) -> Result<Vec<u8>> {
    let Header { grid, volumes, tr, space } = *header;
    let [i, j, k] = grid.shape;
    let dim = [if volumes > 1 { 4 } else { 3 }, i, j, k, volumes, 1, 1, 1];
    ensure!(dim.iter().all(|&n| n <= i16::MAX as usize), "an image is limited to 32,767 voxels or volumes an axis");
    let [dx, dy, dz] = grid.voxel_size();
    let pixdim = [grid.affine.determinant().signum(), dx, dy, dz, tr.unwrap_or(0.0), 1.0, 1.0, 1.0];
    let (quaternion, space) = (quaternion_of(&grid.affine), if space > 0 { space } else { 2 });

    let mut bytes = vec![0; DATA_OFFSET];
    let mut put = |offset: usize, field: &[u8]| bytes[offset..][..field.len()].copy_from_slice(field);
    let floats = |values: &[f64]| values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect::<Vec<_>>();
    put(0, &348i32.to_le_bytes());
    put(40, cast_slice(&dim.map(|n| n as i16)));
    put(70, cast_slice(&[T::DATATYPE, 8 * size_of::<T>() as i16]));
    put(76, &floats(&pixdim));
    put(108, &floats(&[DATA_OFFSET as f64, 1.0, 0.0]));
    // Millimetres and seconds.
    put(123, &[2 | 8]);
    put(252, cast_slice(&[quaternion.map_or(0, |_| space), space]));
    put(256, &floats(&quaternion.unwrap_or_default()));
    put(280, &floats(grid.affine.0.as_flattened()));
    put(344, b"n+1\0");
    Ok(bytes)
}
