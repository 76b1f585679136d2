//! The three layouts of a header.

use std::io::Read;
use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::orientation::{self, Forms};
use super::unreadable;
use crate::binary::{Encoding, Number};
use crate::grid::{Affine, Grid};

/// A whole brain at 0.2 mm has fewer.
const MOST_VOXELS: f64 = (1u64 << 30) as f64;
/// In millimetres. Kernels, margins and lattices are sized by these.
const VOXEL_SIZES: RangeInclusive<f64> = 0.005..=200.0;
const FURTHEST_ORIGIN: f64 = 1e5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub grid: Grid,
    pub volumes: usize,
    /// Seconds between volumes, if the header gives a time. Headers often give a wrong one.
    pub tr: Option<f64>,
    /// NIfTI's code for the affine's space: 1 scanner, 2 aligned to another image, 3 Talairach, 4 MNI; 0 for Analyze.
    pub space: i16,
}

impl Header {
    /// Of one volume.
    pub fn new(grid: Grid) -> Self {
        Self { grid, volumes: 1, tr: None, space: 2 }
    }
}

/// How and where the values are stored.
pub struct Storage {
    pub encoding: Encoding,
    /// Slope and intercept.
    scaling: Option<(f64, f64)>,
    pub offset: u64,
    /// What the header takes of the data's file: 0 in a pair.
    pub header_bytes: u64,
}

impl Storage {
    pub fn decode(&self, stored: &[u8], values: &mut Vec<f32>) {
        let (before, size) = (values.len(), self.encoding.size());
        values.resize(before + stored.len() / size, 0.0);
        let added = &mut values[before..];
        match self.scaling {
            Some((slope, shift)) => self.encoding.decode_into(stored, size, added, |x| (x * slope + shift) as f32),
            None => self.encoding.decode_into(stored, size, added, |x| x as f32),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Analyze,
    One,
    Two,
}

struct Fields {
    bytes: Vec<u8>,
    big_endian: bool,
    version: Version,
}

impl Fields {
    /// The numbers of a field, given its type and offset in NIfTI-1 and in NIfTI-2.
    fn get<const N: usize>(&self, one: (Number, usize), two: (Number, usize)) -> [f64; N] {
        let (number, offset) = if self.version == Version::Two { two } else { one };
        let (encoding, mut values) = (Encoding { number, big_endian: self.big_endian }, [0.0; N]);
        encoding.decode_into(&self.bytes[offset..], encoding.size(), &mut values, |value| value);
        values
    }
}

pub fn read(file: &mut dyn Read, warn: impl FnMut(String)) -> Result<(Header, Storage)> {
    use Number::*;
    let mut first = [0; 4];
    file.read_exact(&mut first).map_err(unreadable)?;
    let (size, big_endian) = match (u32::from_le_bytes(first), u32::from_be_bytes(first)) {
        (size @ (348 | 540), _) => (size as usize, false),
        (_, size @ (348 | 540)) => (size as usize, true),
        _ => bail!("not a NIfTI or Analyze image"),
    };
    let mut bytes = vec![0; size];
    file.read_exact(&mut bytes[4..]).map_err(unreadable)?;
    let (version, single_file) = match if size == 540 { &bytes[4..8] } else { &bytes[344..] } {
        [b'n', kind @ (b'+' | b'i'), b'2', 0] if size == 540 => (Version::Two, *kind == b'+'),
        _ if size == 540 => bail!("not a NIfTI or Analyze image"),
        [b'n', kind @ (b'+' | b'i'), b'1', 0] => (Version::One, *kind == b'+'),
        _ => (Version::Analyze, false),
    };
    let fields = Fields { bytes, big_endian, version };

    let (shape, volumes) = dimensions(fields.get((I16, 40), (I64, 16)))?;
    let pixdim: [f64; 5] = fields.get((F32, 76), (F64, 104));
    let [units] =
        if version == Version::Analyze { [0] } else { fields.get((U8, 123), (I32, 500)).map(|code| code as u8) };
    let (affine, space) = if version == Version::Analyze {
        let origin = fields.get((I16, 253), (I16, 253));
        (orientation::of_analyze(shape, pixdim, origin, warn), 0)
    } else {
        let rows: [f64; 12] = fields.get((F32, 280), (F64, 400));
        let forms = Forms {
            codes: fields.get((I16, 252), (I32, 344)).map(|code| code as i16),
            quaternion: fields.get((F32, 256), (F64, 352)),
            sform: Affine(std::array::from_fn(|i| std::array::from_fn(|j| rows[4 * i + j]))),
            pixdim,
        };
        orientation::of_nifti(&forms, warn)?
    };
    let millimetres = match units & 7 {
        1 => 1e3,
        3 => 1e-3,
        _ => 1.0,
    };
    let affine = affine.then(&Affine::diagonal([millimetres; 3], [0.0; 3]));
    ensure!(affine.is_invertible(), "its header gives the voxels no volume; repair its affine or voxel sizes");
    let grid = Grid { shape, affine };
    ensure!(
        grid.voxel_size().iter().all(|size| VOXEL_SIZES.contains(size))
            && grid.voxel_volume() >= 0.1 * grid.voxel_size().iter().product::<f64>()
            && grid.position(0).iter().all(|millimetres| millimetres.abs() <= FURTHEST_ORIGIN),
        "its header gives an implausible grid ({grid}); repair its affine or its units"
    );
    let per_second = match units & 56 {
        0 | 8 => 1.0,
        16 => 1e3,
        24 => 1e6,
        _ => f64::NAN,
    };
    // By way of its shortest decimal, so that a stored 0.72 is not 0.7200000286.
    let step = if version == Version::Two { pixdim[4] } else { (pixdim[4] as f32).to_string().parse()? };
    let tr = Some(step / per_second).filter(|tr| volumes > 1 && tr.is_finite() && *tr > 0.0);

    let [slope, intercept] = fields.get((F32, 112), (F64, 176));
    let intercept = if intercept.is_finite() { intercept } else { 0.0 };
    let ([datatype], [offset]) = (fields.get((I16, 70), (I16, 12)), fields.get((F32, 108), (I64, 168)));
    let storage = Storage {
        encoding: Encoding { number: number_type(datatype as i16)?, big_endian },
        scaling: Some((slope, intercept)).filter(|&both| slope.is_finite() && slope != 0.0 && both != (1.0, 0.0)),
        offset: if single_file { (offset as u64).max(size as u64 + 4) } else { offset as u64 },
        header_bytes: if single_file { size as u64 } else { 0 },
    };
    Ok((Header { grid, volumes, tr, space }, storage))
}

fn number_type(code: i16) -> Result<Number> {
    Ok(match code {
        2 => Number::U8,
        4 => Number::I16,
        8 => Number::I32,
        16 => Number::F32,
        64 => Number::F64,
        256 => Number::I8,
        512 => Number::U16,
        768 => Number::U32,
        1024 => Number::I64,
        1280 => Number::U64,
        _ => bail!("its voxels (data type {code}) are not real numbers of up to 64 bits"),
    })
}

/// The shape and the number of volumes. Some programs keep volumes on the fifth axis.
fn dimensions(dim: [f64; 8]) -> Result<([usize; 3], usize)> {
    ensure!((1.0..=7.0).contains(&dim[0]), "its header is damaged: it gives {} dimensions", dim[0]);
    let given = &dim[1..=dim[0] as usize];
    let length = |axis: usize| given.get(axis).copied().unwrap_or(1.0);
    ensure!(given.iter().enumerate().all(|(axis, &n)| n >= f64::from(axis < 3)), "it has no voxels: {given:?}");
    let further: Vec<f64> = (3..7).map(length).filter(|&n| n > 1.0).collect();
    ensure!(further.len() <= 1, "it has more than four dimensions: {given:?}");
    ensure!((0..3).map(length).product::<f64>() <= MOST_VOXELS, "{given:?} is past the limit of 2³⁰ voxels a volume");
    Ok((std::array::from_fn(|axis| length(axis) as usize), further.first().map_or(1, |&n| n as usize)))
}
