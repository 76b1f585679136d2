//! The tasks of `features.motion_energy`.

use std::io::Write;

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Plot};
use cohortex_formats::npy;
use cohortex_task::{Blob, Context, Io, Job, Later, Needs, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::bank::{Bank, Pyramid};
use super::energy::{Energy, Timing};
use super::luminance::Luminance;
use super::space::BATCH;
use super::video::{self, Video};
use crate::arrays::ArrayFile;
use crate::dense::{bytes_of, pieces};

const MOST_FILTERS: f64 = 1e6;
/// Stored values that are read at once, unless a batch of frames has more.
const SLAB: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Project {
    pub frames: Later<ArrayFile>,
    pub size: Option<[usize; 2]>,
    pub pyramid: Pyramid,
    pub timing: Timing,
}

#[derive(Serialize, Deserialize)]
pub struct Projected {
    pub features: Blob,
    /// Of the frames as they were filtered.
    pub size: [usize; 2],
}

fn bank(pyramid: &Pyramid, [height, width]: [usize; 2]) -> Result<Bank> {
    ensure!(height >= 2 && width >= 2, "frames of {height} × {width} pixels are too small; check `time_last`");
    let aspect = width as f64 / height as f64;
    let count = pyramid.count(aspect);
    ensure!(
        count <= MOST_FILTERS,
        "frames of {height} × {width} would have {count} filters, and the limit is a million"
    );
    Ok(pyramid.bank(aspect))
}

impl Job for Project {
    const OP: &str = "features.motion_energy.project";
    type Out = Projected;

    fn needs(&self) -> Needs {
        Needs::memory(200 << 20)
    }

    fn run(&self, io: &Io) -> Result<Projected> {
        if video::ENDINGS.iter().any(|ending| self.frames.file.ends_with(ending)) {
            return self.video(io).with_context(|| self.frames.to_string());
        }
        let array = self.frames.open(io)?;
        let (stored, is_colour) = match array.sample_shape()[..] {
            [height, width] | [height, width, 1] => ([height, width], false),
            [height, width, 3] => ([height, width], true),
            _ => bail!(
                "{} has the shape {:?}, but `frames` are time × height × width, or × 3 for colour; see `time_last`",
                self.frames,
                array.reader.shape()
            ),
        };
        let (size, mut writer) = (self.size.unwrap_or(stored), io.writer());
        let bank = bank(&self.pyramid, size).with_context(|| self.frames.to_string())?;
        writer.write_all(&self.header(array.samples(), &bank).with_context(|| self.frames.to_string())?)?;
        let mut emit = |row: &[f32]| Ok(writer.write_all(bytes_of(row))?);
        let (mut energy, luminance) =
            (Energy::new(&bank, size, self.timing, &mut emit), Luminance::new(stored, is_colour, size));
        let step = (SLAB / array.width().max(size[0] * size[1])).max(1).next_multiple_of(BATCH);
        for frames in pieces(array.samples(), step) {
            let values = array.read(frames.clone())?;
            let place = || format!("{}, frames {} to {}", self.frames, frames.start, frames.end - 1);
            energy.push(&luminance.of(values.values()).with_context(place)?, size[0] * size[1])?;
        }
        energy.finish()?;
        Ok(Projected { features: writer.finish()?, size })
    }
}

impl Project {
    fn header(&self, frames: usize, bank: &Bank) -> Result<Vec<u8>> {
        let samples = self.timing.sample(frames);
        ensure!(samples > 0, "its {frames} frames do not fill one sample of `tr`");
        Ok(npy::header::<f32>(&[samples, bank.filters.len()]))
    }

    fn video(&self, io: &Io) -> Result<Projected> {
        let (mut video, mut values) = (Video::open(io, &self.frames.file, self.timing.fps)?, Vec::new());
        let stored = video.next_frame(&mut values)?.context("it has no frames")?;
        let (size, mut body) = (self.size.unwrap_or(stored), io.writer());
        let (bank, pixels) = (bank(&self.pyramid, size)?, size[0] * size[1]);
        let mut emit = |row: &[f32]| Ok(body.write_all(bytes_of(row))?);
        let (mut energy, luminance) =
            (Energy::new(&bank, size, self.timing, &mut emit), Luminance::new(stored, true, size));
        let mut batch = Vec::new();
        while !values.is_empty() {
            batch.extend_from_slice(&luminance.of(&values)?);
            values.clear();
            ensure!(video.next_frame(&mut values)?.is_none_or(|own| own == stored), "its frames differ in size");
            if values.is_empty() || batch.len() == BATCH * pixels {
                energy.push(&std::mem::take(&mut batch), pixels)?;
            }
        }
        // Only now is the length known.
        let (header, mut writer) = (self.header(energy.finish()?, &bank)?, io.writer());
        writer.write_all(&header)?;
        std::io::copy(&mut io.reader(&body.finish()?), &mut writer)?;
        Ok(Projected { features: writer.finish()?, size })
    }
}

/// Gives `filters.tsv`.
#[derive(Serialize, Deserialize)]
pub struct Describe {
    pub pyramid: Pyramid,
    /// Of each run.
    pub sizes: Later<Vec<[usize; 2]>>,
}

impl Job for Describe {
    const OP: &str = "features.motion_energy.filters";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let first = self.sizes[0];
        if let Some(other) = self.sizes.iter().find(|&&size| size != first) {
            bail!("the runs of `frames` have {first:?} and {other:?} pixels, so their features differ; set `size`");
        }
        let bank = bank(&self.pyramid, first)?;
        let layer = |(at, scale): (usize, &super::bank::Scale)| {
            let (x, y): (Vec<_>, Vec<_>) = scale.xs.iter().flat_map(|&x| scale.ys.iter().map(move |&y| (x, y))).unzip();
            Layer::new(format!("{} cycles", scale.frequency), Colour::Series(at), crate::plots::points(&x, &y))
        };
        let layers = bank.scales.iter().enumerate().rev().map(layer).collect();
        let plot = Plot { x: Axis::new("x (frame heights)"), y: Axis::new("y (frame heights)"), layers };
        let caption = format!("{} filters: {} at each centre.", bank.filters.len(), bank.shapes.len());
        io.show(&Figure::new("Centres of the filters", Content::Plot(plot)).caption(caption).source("filters.tsv"));
        io.put(bank.table().to_tsv())
    }
}
