//! Responses, from the user's files to prepared runs.

use std::io::Write;
use std::ops::Range;

use cohortex_formats::nifti::Header;
use cohortex_imaging::VolumeFile;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Context, Io, Job, Later, Needs, Result, ensure};
use cohortex_toolkit::Sidecar;
use serde::{Deserialize, Serialize};

use crate::arrays::{ArrayFile, Opened};
use crate::dense::{add_scaled, bytes_of, floats, indices, pieces, spans, take_columns, transposed, variance};
use crate::trend::{Detrend, Preparation};
use crate::voxels::{Anatomy, Columns, Voxels};

/// Voxels that are read or written at once.
const CHUNK: usize = 2048;
/// Below this explainable variance, the ceiling is too uncertain to divide by.
const LEAST_EXPLAINABLE: f64 = 0.01;

/// A prepared run. Its blob has each voxel's series, and then a byte for each that says whether it is usable.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub samples: usize,
    values: Blob,
}

pub fn lengths(runs: &[Run]) -> Vec<usize> {
    runs.iter().map(|run| run.samples).collect()
}

/// Some voxels, in rising order, by the samples of the joined runs.
pub fn read(io: &Io, runs: &[Run], voxels: &[usize]) -> Result<Matrix<f32>> {
    let lengths = lengths(runs);
    let mut joined = Matrix::zeros(voxels.len(), lengths.iter().sum());
    for (run, span) in runs.iter().zip(spans(&lengths)) {
        let (size, mut row) = (4 * run.samples, 0);
        for near in voxels.chunk_by(|a, b| a / CHUNK == b / CHUNK) {
            let bytes =
                io.read_range(&run.values, (near[0] * size) as u64..((near[near.len() - 1] + 1) * size) as u64)?;
            for voxel in near {
                let values = floats(&bytes[(voxel - near[0]) * size..][..size]);
                joined.row_mut(row)[span.clone()].iter_mut().zip(values).for_each(|(to, value)| *to = value);
                row += 1;
            }
        }
    }
    Ok(joined)
}

/// Those of the voxels that vary and are finite in every run.
pub fn usable_among(io: &Io, usable: &Blob, voxels: Range<usize>) -> Result<Vec<usize>> {
    let flags = io.read(usable)?;
    Ok(voxels.filter(|&voxel| flags[voxel] != 0).collect())
}

/// Finds the voxels from the first run and the mask.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub bold: Later<ArrayFile>,
    pub mask: Option<Later<ArrayFile>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Surveyed {
    /// A [`Voxels`].
    pub voxels: Blob,
    pub count: usize,
    pub is_image: bool,
}

impl Job for Survey {
    const OP: &str = "encoding.fit.survey";
    type Out = Surveyed;

    fn run(&self, io: &Io) -> Result<Surveyed> {
        let mut voxels = match &self.bold.volume {
            Some(volume) => {
                let (mut reader, mut first) = (volume.open(io)?, Vec::new());
                reader.next_volume(&mut first).with_context(|| self.bold.to_string())?;
                Voxels::of_image(reader.header(), &first)
            }
            None => Voxels::of_array(self.bold.open(io)?.width()),
        };
        if let Some(mask) = &self.mask {
            let mut inside = voxels.within(io, mask)?.into_iter();
            voxels.places.retain(|_| inside.next() == Some(true));
            ensure!(!voxels.places.is_empty(), "the `mask` {mask} has no voxel of {}", self.bold);
        }
        Ok(Surveyed { voxels: io.put_value(&voxels)?, count: voxels.places.len(), is_image: voxels.image.is_some() })
    }
}

/// How a file holds its runs.
#[derive(Clone, Serialize, Deserialize)]
pub enum Cut {
    Whole,
    At(Vec<usize>),
    /// Along the first of three axes, if it has three.
    Repeats,
}

/// Detrends and scales the runs of one file.
#[derive(Serialize, Deserialize)]
pub struct Prepare {
    pub bold: Later<ArrayFile>,
    pub voxels: Later<Surveyed>,
    pub cut: Later<Cut>,
    pub preparation: Preparation,
    pub tr: Option<f64>,
    /// For an image, if `tr` is not given.
    pub sidecar: Option<Later<Sidecar>>,
    pub needs_tr: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Prepared {
    pub runs: Vec<Run>,
    pub tr: Option<f64>,
}

impl Job for Prepare {
    const OP: &str = "encoding.fit.prepare";
    type Out = Prepared;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.bold.memory())
    }

    fn run(&self, io: &Io) -> Result<Prepared> {
        let voxels: Voxels = io.get(&self.voxels.voxels)?;
        match (&self.bold.volume, &voxels.image) {
            (Some(volume), Some(anatomy)) => self.image(io, volume, anatomy, &voxels.places),
            (None, None) => self.array(io, &self.bold.open(io)?, &voxels),
            _ => cohortex_task::bail!("{} and the first run of `bold` must both be images, or neither", self.bold),
        }
    }
}

impl Prepare {
    fn image(&self, io: &Io, volume: &VolumeFile, first: &Anatomy, places: &[usize]) -> Result<Prepared> {
        let mut reader = volume.open(io)?;
        let Header { grid, volumes, tr: header_tr, .. } = *reader.header();
        let reordering = grid.reordering_to(&first.header.grid);
        let reordering =
            reordering.with_context(|| format!("{volume} is not on the grid of the first run of `bold`"))?;
        let own = reordering.apply(&indices(0..grid.voxels()));
        let places: Vec<_> = places.iter().map(|&place| own[place]).collect();
        let tr = match &self.sidecar {
            Some(sidecar) => match sidecar.read(io)?.timing(None, None, header_tr) {
                Err(_) if !self.needs_tr => None,
                timing => Some(timing.with_context(|| volume.to_string())?.tr),
            },
            None => self.tr,
        };
        let (mut runs, mut whole) = (Vec::new(), Vec::new());
        for span in self.spans(volumes)? {
            let mut values = Vec::new();
            for _ in span.clone() {
                whole.clear();
                reader.next_volume(&mut whole).with_context(|| volume.to_string())?;
                values.extend(places.iter().map(|&place| whole[place]));
            }
            runs.push(self.prepare(
                io,
                &Matrix::new(span.len(), places.len(), values),
                &indices(0..places.len()),
                tr,
            )?);
        }
        Ok(Prepared { runs, tr })
    }

    fn array(&self, io: &Io, array: &Opened, voxels: &Voxels) -> Result<Prepared> {
        let (bold, shape) = (&self.bold, array.reader.shape());
        let prepare = |values: Matrix<f32>| {
            let (found, wanted) = (values.columns(), voxels.total);
            ensure!(found == wanted, "{bold} has {found} voxels, but the first run of `bold` has {wanted}");
            self.prepare(io, &values, &voxels.places, self.tr)
        };
        let runs: Result<_> = if let (Cut::Repeats, &[repeats, rows, columns]) = (&*self.cut, shape) {
            let repeat = |at: usize| {
                let values =
                    Matrix::new(rows, columns, array.reader.slab(0, at..at + 1).with_context(|| bold.to_string())?);
                prepare(if array.time_axis == 0 { values } else { transposed(&values) })
            };
            (0..repeats).map(repeat).collect()
        } else {
            ensure!(shape.len() <= 2, "{bold} has the shape {shape:?}, but responses are time × voxel");
            self.spans(array.samples())?.into_iter().map(|span| prepare(array.read(span)?)).collect()
        };
        Ok(Prepared { runs: runs?, tr: self.tr })
    }

    fn spans(&self, samples: usize) -> Result<Vec<Range<usize>>> {
        let onsets = if let Cut::At(onsets) = &*self.cut { &onsets[..] } else { &[0] };
        let last = onsets[onsets.len() - 1];
        ensure!(last < samples, "`run_onsets` has {last}, but {} has {samples} samples", self.bold);
        Ok(onsets.iter().zip(onsets[1..].iter().chain([&samples])).map(|(&start, &end)| start..end).collect())
    }

    /// These columns of a run, which is time by voxel.
    fn prepare(&self, io: &Io, values: &Matrix<f32>, columns: &[usize], tr: Option<f64>) -> Result<Run> {
        let (samples, bold) = (values.rows(), &self.bold);
        ensure!(samples >= 2, "{bold} has a run of one sample; check `time_last` and `run_onsets`");
        let (width, least) = (self.preparation.width(tr.unwrap_or(1.0), samples), self.preparation.least_width());
        ensure!(
            self.preparation.detrend == Detrend::None || width >= least,
            "in a run of {bold} with {samples} samples, `detrend_window` spans {width}, so the trend would be the whole \
             signal; it needs {least}. Lengthen it, or set `detrend = \"none\"`"
        );
        let (mut preparer, mut writer, mut flags) = (self.preparation.preparer(width), io.writer(), Vec::new());
        for columns in columns.chunks(128) {
            let mut series = transposed(&take_columns(values, columns));
            flags.extend(series.values_mut().chunks_mut(samples).map(|series| u8::from(preparer.prepare(series))));
            writer.write_all(bytes_of(series.values()))?;
        }
        writer.write_all(&flags)?;
        Ok(Run { samples, values: writer.finish()? })
    }
}

/// What takes all of a subject's runs.
#[derive(Serialize, Deserialize)]
pub struct Pool {
    pub count: usize,
    pub runs: Vec<Run>,
    /// Of equal length.
    pub repeats: Vec<Run>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pooled {
    /// A byte for each voxel.
    pub usable: Blob,
    /// The mean of the repeats.
    pub test: Option<Run>,
    /// The columns `ev` and `ceiling`, if there are several repeats.
    pub reliability: Option<Blob>,
}

impl Job for Pool {
    const OP: &str = "encoding.fit.pool";
    type Out = Pooled;

    fn run(&self, io: &Io) -> Result<Pooled> {
        let mut usable = vec![1; self.count];
        for Run { values, .. } in self.runs.iter().chain(&self.repeats) {
            let flags = io.read_range(values, values.size - self.count as u64..values.size)?;
            usable.iter_mut().zip(flags).for_each(|(usable, flag)| *usable &= flag);
        }
        ensure!(usable.contains(&1), "every voxel is constant or not finite in some run; check `bold` and `mask`");
        let (test, reliability) = match &self.repeats[..] {
            [] | [_] => (self.repeats.first().cloned(), None),
            _ => self.average(io, &usable).map(|(test, reliability)| (Some(test), Some(reliability)))?,
        };
        Ok(Pooled { usable: io.put(usable)?, test, reliability })
    }
}

impl Pool {
    fn average(&self, io: &Io, usable: &[u8]) -> Result<(Run, Blob)> {
        let (samples, count) = (self.repeats[0].samples, self.repeats.len() as f64);
        let (mut writer, mut explainable) = (io.writer(), Vec::new());
        for voxels in pieces(self.count, CHUNK).map(indices) {
            let (mut mean, mut totals) = (Matrix::zeros(voxels.len(), samples), vec![0.0; voxels.len()]);
            for repeat in self.repeats.chunks(1) {
                let values = read(io, repeat, &voxels)?;
                add_scaled(mean.values_mut(), count.recip() as f32, values.values());
                totals.iter_mut().enumerate().for_each(|(row, total)| *total += variance(values.row(row)) / count);
            }
            for (row, &voxel) in voxels.iter().enumerate() {
                let share = if usable[voxel] == 0 { f64::NAN } else { variance(mean.row(row)) / totals[row] };
                explainable.push(share - (1.0 - share) / (count - 1.0));
            }
            writer.write_all(bytes_of(mean.values()))?;
        }
        writer.write_all(usable)?;
        let ceiling =
            |&ev: &f64| if ev < LEAST_EXPLAINABLE { f64::NAN } else { (ev / (ev + (1.0 - ev) / count)).sqrt() };
        let ceilings = explainable.iter().map(ceiling).collect();
        let columns = Columns::from([("ev".into(), explainable), ("ceiling".into(), ceilings)]);
        Ok((Run { samples, values: writer.finish()? }, io.put_value(&columns)?))
    }
}
