//! The subjects' maps, stored so that a task can read a slab of voxels for everybody and never holds them all.
//!
//! A blob holds a batch of subjects, tile by tile; a tile is `WIDTH` voxels of each subject's effect, and variance.

use std::ops::Range;

use bytemuck::{cast_slice, pod_collect_to_vec, pod_read_unaligned};
use cohortex_formats::nifti::Header;
use cohortex_imaging::VolumeFile;
use cohortex_numerics::vectorised;
use cohortex_task::{Blob, Bytes, Context, Cx, Io, Job, Label, Later, Needs, Result, Unkeyed, ensure};
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, ONE, WIDTH, ZERO};
use crate::mask::{listed, put_mask, read_mask};
use crate::series::same_grid;

/// The store reads and verifies blobs in pieces of this size.
const PIECE: usize = 4 << 20;
/// Up to this many bytes, a worker keeps all the maps for its other tasks.
const MOST_SHARED: u64 = 128 << 20;
const ROW_BYTES: usize = WIDTH * size_of::<f32>();

#[derive(Clone, Serialize, Deserialize)]
pub struct SubjectMaps {
    pub subject: Unkeyed<Label>,
    pub effect: Later<VolumeFile>,
    pub variance: Option<Later<VolumeFile>>,
}

impl SubjectMaps {
    fn channels(&self) -> usize {
        1 + usize::from(self.variance.is_some())
    }
}

/// The grid, and the voxels that may turn out to be in the mask.
#[derive(Clone, Serialize, Deserialize)]
pub struct Frame {
    pub header: Header,
    voxels: Blob,
}

impl Frame {
    pub fn tiles(&self) -> usize {
        (self.voxels.size as usize / size_of::<u32>()).div_ceil(WIDTH)
    }

    pub fn voxels(&self, io: &Io) -> Result<Vec<u32>> {
        Ok(pod_collect_to_vec(&io.read(&self.voxels)?))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Maps {
    pub frame: Frame,
    pub subjects: usize,
    /// 1, or 2 with variances.
    channels: usize,
    pub batches: Vec<Blob>,
    /// For each tile, a bit for each voxel that is in the mask.
    valid: Blob,
}

/// Voxels outside the mask have effect 0 and variance 1.
pub struct Tile<'a> {
    pub index: usize,
    pub valid: u16,
    /// For each subject.
    pub effects: &'a [Batch],
    /// Empty without variances.
    pub variances: &'a [Batch],
}

/// Large enough that a slab is a few dozen pieces, whatever the number of subjects.
pub fn batch_size(subjects: usize) -> usize {
    (subjects / 64).next_power_of_two().clamp(8, 256)
}

impl Maps {
    /// Gives the maps and `mask.nii.gz`.
    pub fn plan(cx: &Cx, subjects: &[SubjectMaps], mask: Option<Later<VolumeFile>>) -> Later<(Self, Blob)> {
        let (first, zero_is_outside) = (subjects[0].effect.clone(), mask.is_none());
        let frame = cx.task(FindFrame { first: first.clone(), mask });
        let gather = |batch: &[SubjectMaps]| {
            cx.task(Gather { frame: frame.clone(), first: first.clone(), subjects: batch.to_vec(), zero_is_outside })
        };
        let batches = Later::all(subjects.chunks(batch_size(subjects.len())).map(gather));
        let valid = batches.map(|batches| batches.iter().map(|batch| batch.valid.clone()).collect());
        let mask = cx.task(Intersect { frame: frame.clone(), valid });
        let (subjects, channels) = (subjects.len(), subjects[0].channels());
        mask.zip(&frame).zip(&batches).map(move |(((valid, image), frame), batches)| {
            let batches = batches.iter().map(|batch| batch.values.clone()).collect();
            (Self { frame: frame.clone(), subjects, channels, batches, valid: valid.clone() }, image.clone())
        })
    }

    /// Ranges of tiles that are one piece of each batch.
    pub fn slabs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (tiles, length) = (self.frame.tiles(), PIECE / (batch_size(self.subjects) * self.channels * ROW_BYTES));
        (0..tiles).step_by(length).map(move |first| first..tiles.min(first + length))
    }

    pub fn slab_memory(&self) -> u64 {
        (2 * PIECE * self.batches.len()) as u64
    }

    fn valid(&self, io: &Io) -> Result<Vec<u16>> {
        Ok(pod_collect_to_vec(&io.read(&self.valid)?))
    }

    /// The voxels of the mask: their places among the frame's, and their numbers on the grid.
    pub fn inside(&self, io: &Io) -> Result<(Vec<usize>, Vec<u32>)> {
        Ok(inside(&self.valid(io)?, &self.frame.voxels(io)?).unzip())
    }

    /// Visits the tiles of a slab that have a voxel in the mask.
    pub fn for_each_tile(&self, io: &Io, slab: Range<usize>, mut visit: impl FnMut(Tile)) -> Result<()> {
        let is_small = self.batches.iter().map(|batch| batch.size).sum::<u64>() <= MOST_SHARED;
        let read = |batch: &Blob| {
            let size = batch.size as usize / self.frame.tiles();
            let (start, end) = (slab.start * size, slab.end * size);
            let bytes = if is_small {
                io.shared(batch, Ok)?.slice(start..end)
            } else {
                io.read_range(batch, start as u64..end as u64)?
            };
            Ok((bytes, size))
        };
        let pieces: Vec<(Bytes, usize)> = self.batches.iter().map(read).collect::<Result<_>>()?;
        let (valid, mut effects) = (self.valid(io)?, vec![ZERO; self.subjects]);
        let mut variances = vec![ONE; self.subjects * (self.channels - 1)];
        for index in slab.clone().filter(|&index| valid[index] != 0) {
            let (pieces, own_effects, own_variances) = (&pieces, &mut effects[..], &mut variances[..]);
            let (is_valid, channels) = (Batch::from_fn(|lane| f64::from(valid[index] >> lane & 1)), self.channels);
            let place = index - slab.start;
            vectorised!({
                let mut subject = 0;
                for (piece, size) in pieces {
                    for rows in piece[place * size..][..*size].chunks_exact(channels * ROW_BYTES) {
                        own_effects[subject] = row(rows) * is_valid;
                        if channels == 2 {
                            own_variances[subject] = row(&rows[ROW_BYTES..]) * is_valid + (ONE - is_valid);
                        }
                        subject += 1;
                    }
                }
            });
            visit(Tile { index, valid: valid[index], effects: &effects, variances: &variances });
        }
        Ok(())
    }

    /// One subject's effects in a batch's bytes, tile by tile.
    pub fn effects_in<'a>(&self, batch: &'a [u8], subject: usize) -> impl Iterator<Item = Batch> + use<'a> {
        let start = subject * self.channels * ROW_BYTES;
        batch.chunks_exact(batch.len() / self.frame.tiles()).map(move |tile| row(&tile[start..]))
    }
}

#[inline(always)]
fn row(bytes: &[u8]) -> Batch {
    let values: [f32; WIDTH] = pod_read_unaligned(&bytes[..ROW_BYTES]);
    Batch::from_fn(|lane| values[lane].into())
}

fn inside<'a>(valid: &'a [u16], voxels: &'a [u32]) -> impl Iterator<Item = (usize, u32)> + 'a {
    voxels.iter().copied().enumerate().filter(|(place, _)| valid[place / WIDTH] >> (place % WIDTH) & 1 == 1)
}

#[derive(Serialize, Deserialize)]
pub struct FindFrame {
    first: Later<VolumeFile>,
    mask: Option<Later<VolumeFile>>,
}

impl Job for FindFrame {
    const OP: &str = "fmri.group.frame";
    type Out = Frame;

    fn run(&self, io: &Io) -> Result<Frame> {
        let header = *self.first.open(io)?.header();
        let voxels = listed(&match &self.mask {
            Some(mask) => read_mask(io, mask, &header.grid)?,
            None => self.first.read_single(io)?.values.iter().map(|value| value.abs() > 0.0).collect(),
        });
        ensure!(!voxels.is_empty(), "{} is zero everywhere", self.first);
        Ok(Frame { header, voxels: io.put(cast_slice(&voxels).to_vec())? })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Gather {
    frame: Later<Frame>,
    first: Later<VolumeFile>,
    subjects: Vec<SubjectMaps>,
    zero_is_outside: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Gathered {
    values: Blob,
    valid: Blob,
}

impl Job for Gather {
    const OP: &str = "fmri.group.gather";
    type Out = Gathered;

    fn needs(&self) -> Needs {
        Needs::memory((self.frame.tiles() * self.tile_bytes() + 16 * self.frame.header.grid.voxels()) as u64)
    }

    fn run(&self, io: &Io) -> Result<Gathered> {
        let voxels = self.frame.voxels(io)?;
        let mut bytes = vec![0; self.frame.tiles() * self.tile_bytes()];
        let mut valid: Vec<u16> = voxels.chunks(WIDTH).map(|tile| u16::MAX >> (WIDTH - tile.len())).collect();
        for (index, maps) in self.subjects.iter().enumerate() {
            for (channel, file) in [&maps.effect].into_iter().chain(&maps.variance).enumerate() {
                let values = self.read(io, file).with_context(|| format!("sub-{}", *maps.subject))?;
                let is_usable =
                    |value: f32| if channel == 1 { value > 0.0 } else { value != 0.0 || !self.zero_is_outside };
                let (start, mut has_signal) = ((index * maps.channels() + channel) * ROW_BYTES, false);
                let tiles = bytes.chunks_exact_mut(self.tile_bytes()).zip(voxels.chunks(WIDTH));
                for ((tile, voxels), valid) in tiles.zip(&mut valid) {
                    for (lane, (stored, &voxel)) in tile[start..].as_chunks_mut().0.iter_mut().zip(voxels).enumerate() {
                        let value = values[voxel as usize];
                        if value.is_finite() && is_usable(value) {
                            *stored = value.to_le_bytes();
                            has_signal |= value != 0.0;
                        } else {
                            *valid &= !(1 << lane);
                        }
                    }
                }
                ensure!(has_signal, "sub-{}: {file} has no usable value in the mask", *maps.subject);
            }
        }
        Ok(Gathered { values: io.put(bytes)?, valid: io.put(cast_slice(&valid).to_vec())? })
    }
}

impl Gather {
    fn tile_bytes(&self) -> usize {
        self.subjects.len() * self.subjects[0].channels() * ROW_BYTES
    }

    fn read(&self, io: &Io, file: &VolumeFile) -> Result<Vec<f32>> {
        let image = file.read_single(io)?;
        let reordering = same_grid((&image.header.grid, file), (&self.frame.header.grid, &self.first))?;
        Ok(if reordering.changes_nothing() { image.values } else { reordering.apply(&image.values) })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Intersect {
    frame: Later<Frame>,
    valid: Later<Vec<Blob>>,
}

impl Job for Intersect {
    const OP: &str = "fmri.group.mask";
    /// The bits of [`Maps`], and the mask as an image.
    type Out = (Blob, Blob);

    fn run(&self, io: &Io) -> Result<(Blob, Blob)> {
        let mut all = vec![u16::MAX; self.frame.tiles()];
        for batch in self.valid.iter() {
            all.iter_mut().zip(pod_collect_to_vec::<_, u16>(&io.read(batch)?)).for_each(|(all, own)| *all &= own);
        }
        let candidates = self.frame.voxels(io)?;
        let voxels: Vec<u32> = inside(&all, &candidates).map(|(_, voxel)| voxel).collect();
        ensure!(!voxels.is_empty(), "no voxel has a usable value in every subject; are their maps in one space?");
        if 2 * voxels.len() < candidates.len() {
            let (kept, of) = (voxels.len(), candidates.len());
            io.warn(format!("only {kept} of {of} voxels have a usable value in every subject; look at mask.nii.gz"));
        }
        Ok((io.put(cast_slice(&all).to_vec())?, put_mask(io, &self.frame.header, &voxels)?))
    }
}
