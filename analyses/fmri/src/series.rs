//! A BOLD series as the input of a job.

use std::fmt;

use cohortex_formats::grid::{Grid, Reordering};
use cohortex_formats::nifti::{Header, Reader};
use cohortex_imaging::VolumeFile;
use cohortex_numerics::vectorised;
use cohortex_task::{Blob, Context, Cx, Io, Later, Matches, Result, Source, ensure};
use cohortex_toolkit::{Metadata, Sidecar, Timing};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Bold {
    image: Later<VolumeFile>,
    sidecar: Later<Sidecar>,
    file_size: Later<u64>,
    tr: Option<f64>,
    start_time: Option<f64>,
}

impl Bold {
    pub fn of(source: &Source, tr: Option<f64>, start_time: Option<f64>) -> Result<Self> {
        let file_size = source.blob().map(|blob| blob.size);
        Ok(Self { image: VolumeFile::of(source)?, sidecar: Sidecar::of(source), file_size, tr, start_time })
    }

    pub fn file_size(&self) -> u64 {
        *self.file_size
    }

    pub fn open<'a>(&self, io: &Io<'a>) -> Result<Series<'a>> {
        let (reader, metadata) = (self.image.open(io)?, self.sidecar.read(io)?);
        let header = *reader.header();
        ensure!(header.volumes > 1, "{self} has one volume, but a series is needed here");
        let timing = metadata.timing(self.tr, self.start_time, header.tr).with_context(|| self.to_string())?;
        Ok(Series { name: self.to_string(), header, timing, metadata, reader, reordering: None, broken: Vec::new() })
    }

    /// With the voxels in the order of `grid`, which is that of `other`.
    pub fn open_on<'a>(&self, io: &Io<'a>, grid: &Grid, other: &dyn fmt::Display) -> Result<Series<'a>> {
        let mut series = self.open(io)?;
        let reordering = same_grid((&series.header.grid, self), (grid, other))?;
        series.reordering = Some(reordering).filter(|reordering| !reordering.changes_nothing());
        series.header.grid = *grid;
        Ok(series)
    }
}

impl fmt::Display for Bold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.image.fmt(f)
    }
}

/// This subject's runs. Unlike other inputs, one series cannot serve several: it would count as new data each time.
pub fn runs_of<'a>(cx: &Cx, bold: &Matches, inputs: impl IntoIterator<Item = &'a Matches>) -> Result<Vec<Cx>> {
    let runs = cx.runs(inputs)?;
    ensure!(
        cx.sources(bold)?.len() >= runs.len(),
        "the other inputs have {} runs, but `{}` does not; give it `{{run}}` too",
        runs.len(),
        bold.input
    );
    Ok(runs)
}

/// A `.json` result.
pub fn put_json(io: &Io, fields: &impl Serialize) -> Result<Blob> {
    io.put(serde_json::to_string_pretty(fields)? + "\n")
}

/// How to put one file's voxels in the order of another's.
pub fn same_grid(own: (&Grid, &dyn fmt::Display), target: (&Grid, &dyn fmt::Display)) -> Result<Reordering> {
    own.0.reordering_to(target.0).with_context(|| {
        format!("{} has {}, but {} has {}; they must be on one grid", own.1, own.0, target.1, target.0)
    })
}

/// A series that is read a volume at a time.
pub struct Series<'a> {
    pub name: String,
    pub header: Header,
    pub timing: Timing,
    pub metadata: Metadata,
    reader: Reader<'a>,
    reordering: Option<Reordering>,
    /// Empty until a value is not finite.
    broken: Vec<bool>,
}

impl Series<'_> {
    /// Replaces `volume` with the next, in which NaN and infinite values are 0. False once there is none.
    pub fn next_volume(&mut self, volume: &mut Vec<f32>) -> Result<bool> {
        volume.clear();
        if !self.reader.next_volume(volume).with_context(|| self.name.clone())? {
            return Ok(false);
        }
        if let Some(reordering) = &self.reordering {
            *volume = reordering.apply(volume);
        }
        let values = &volume[..];
        if !vectorised!(values.iter().fold(true, |all, value| all & value.is_finite())) {
            self.broken.resize(volume.len(), false);
            for (value, broken) in volume.iter_mut().zip(&mut self.broken).filter(|(value, _)| !value.is_finite()) {
                (*value, *broken) = (0.0, true);
            }
        }
        Ok(true)
    }

    /// Whether the voxel has been finite in every volume so far.
    pub fn is_finite(&self, voxel: usize) -> bool {
        self.broken.get(voxel) != Some(&true)
    }
}
