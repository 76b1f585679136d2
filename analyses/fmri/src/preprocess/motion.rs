//! A run's head motion.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::grid::Affine;
use cohortex_formats::nifti::Header;
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Context, Io, Job, Label, Needs, Result};
use cohortex_toolkit::MOTION_COLUMNS;
use serde::{Deserialize, Serialize};

use super::align::{Aligner, FINE, align_far};
use super::timing::{Acquired, RawRun};
use crate::mask::put_volume;
use crate::space::{Mover, Rigid, Spline, Volume, blur_before_spline, grid_centre};

/// The mean that is used for alignment takes about this many volumes, spread over the run.
const VOLUMES_IN_MEAN: usize = 24;
/// A volume that leaves more of the reference unexplained may be in the wrong place.
pub const POOR_FIT: f64 = 0.3;

#[derive(Serialize, Deserialize)]
pub struct Motion {
    pub run: RawRun,
    pub run_id: Option<Label>,
    pub estimate: bool,
    pub with_mean: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Moved {
    pub header: Header,
    /// For each volume, the map from the reference's points to its own.
    pub maps: Blob,
    pub mean: Option<Blob>,
    pub confounds: Blob,
    /// `mean_fd` and `max_fd`.
    pub summary: Blob,
}

impl Job for Motion {
    const OP: &str = "fmri.preprocess.motion";
    type Out = Moved;

    fn needs(&self) -> Needs {
        Needs::memory((64 << 20) + 3 * self.run.bold.file_size())
    }

    fn run(&self, io: &Io) -> Result<Moved> {
        let mut run = self.run.open(io)?;
        let (header, mut mean) = (run.header, self.with_mean.then(|| Mean::new(&run.header)));
        let mut maps = vec![Affine::IDENTITY; header.volumes];
        if self.estimate {
            let doubtful = estimate(&mut run, &mut maps, &mut mean)?;
            if let Some(first) = doubtful.iter().min() {
                let (series, count, first) = (&self.run.bold, doubtful.len(), first + self.run.discard);
                io.warn(format!(
                    "{series}: {count} volumes, from volume {first} on, match the middle one poorly; look at them"
                ));
            }
        } else if let Some(mean) = &mut mean {
            let mut volume = Vec::new();
            for index in 0..header.volumes {
                run.next_volume(&mut volume)?;
                mean.add(index, &volume, &Affine::IDENTITY);
            }
        }
        let motion: Vec<Rigid> = maps.iter().map(|map| Rigid::of(map, grid_centre(&header.grid))).collect();
        let steps: Vec<f64> = motion.windows(2).map(|pair| pair[0].displacement(&pair[1])).collect();
        let column =
            |table: Table, (index, name): (usize, &str)| table.with(name, motion.iter().map(|one| one.0[index]));
        let confounds = MOTION_COLUMNS.into_iter().enumerate().fold(Table::default(), column);
        let confounds = confounds.with("framewise_displacement", [f64::NAN].iter().chain(&steps));
        let mut summary = Table::new(["mean_fd", "max_fd"]);
        summary.push(&[&(steps.iter().sum::<f64>() / steps.len() as f64), &steps.iter().copied().fold(0.0, f64::max)]);
        if self.estimate {
            self.show(io, &motion, &steps);
        }
        Ok(Moved {
            header,
            mean: mean.map(|mean| put_volume(io, &header, &mean.values)).transpose()?,
            maps: io.put_value(&maps)?,
            confounds: io.put(confounds.to_tsv())?,
            summary: io.put(summary.to_tsv())?,
        })
    }
}

/// Works outwards from the middle volume, each starting where the last was, so only the first half is held. Gives the
/// volumes that fit poorly.
fn estimate(run: &mut Acquired, maps: &mut [Affine], mean: &mut Option<Mean>) -> Result<Vec<usize>> {
    let (grid, middle, name) = (run.header.grid, maps.len() / 2, run.series.name.clone());
    let mut held = vec![Vec::new(); middle + 1];
    held.iter_mut().try_for_each(|volume| run.next_volume(volume))?;
    let reference = Volume { grid, values: held.pop().expect("the middle volume") };
    mean.iter_mut().for_each(|mean| mean.add(middle, &reference.values, &Affine::IDENTITY));
    let aligner = Aligner::new(&reference, FINE).with_context(|| name.clone())?;
    let (mut blur, mut spline, mut blurred) = (blur_before_spline(&grid, FINE), Spline::new(grid), Vec::new());
    let (mut volume, mut doubtful) = (reference.clone(), Vec::new());
    for side in [(0..middle).rev().collect::<Vec<_>>(), (middle + 1..maps.len()).collect()] {
        let (mut start, mut gain) = (Affine::IDENTITY, 1.0);
        for index in side {
            match held.pop() {
                Some(values) => volume.values = values,
                None => run.next_volume(&mut volume.values)?,
            }
            blurred.clone_from(&volume.values);
            blur.apply(&mut blurred);
            spline.set_coefficients(&blurred);
            let mut found = aligner.align(&spline, start, &mut gain);
            if !found.has_settled || found.misfit > POOR_FIT {
                let far = align_far(&reference, &volume).with_context(|| name.clone())?;
                let again = aligner.align(&spline, far.map, &mut gain);
                found = if far.misfit <= POOR_FIT && again.misfit < found.misfit { again } else { found };
            }
            maps[index] = found.map;
            mean.iter_mut().for_each(|mean| mean.add(index, &volume.values, &found.map));
            if found.misfit <= POOR_FIT { start = found.map } else { doubtful.push(index) }
        }
    }
    Ok(doubtful)
}

/// The mean of every `step`-th volume, realigned.
struct Mean {
    step: usize,
    share: f32,
    mover: Mover,
    values: Vec<f32>,
}

impl Mean {
    fn new(&Header { grid, volumes, .. }: &Header) -> Self {
        let step = volumes.div_ceil(VOLUMES_IN_MEAN);
        let share = 1.0 / volumes.div_ceil(step) as f32;
        Self { step, share, mover: Mover::new(grid, grid), values: vec![0.0; grid.voxels()] }
    }

    fn add(&mut self, index: usize, volume: &[f32], map: &Affine) {
        if index.is_multiple_of(self.step) {
            let mut volume = volume.to_vec();
            self.mover.apply(&mut volume, map);
            self.values.iter_mut().zip(volume).for_each(|(mean, value)| *mean += self.share * value);
        }
    }
}

impl Motion {
    fn show(&self, io: &Io, motion: &[Rigid], steps: &[f64]) {
        let line = |first: usize, y: Vec<f32>| Mark::Line {
            x: (first..motion.len()).map(|volume| volume as f32).collect(),
            y,
        };
        let mut layers =
            vec![Layer::new("displacement", Colour::Ink, line(1, steps.iter().map(|&step| step as f32).collect()))];
        for (index, name) in MOTION_COLUMNS.into_iter().enumerate() {
            let values =
                motion.iter().map(|one| if index < 3 { one.0[index] } else { one.0[index].to_degrees() } as f32);
            layers.push(Layer::new(name, Colour::Series(index), line(0, values.collect())));
        }
        let plot = Plot { x: Axis::new("volume"), y: Axis::new("millimetres or degrees"), layers };
        let (title, source) = match &self.run_id {
            Some(id) => (format!("Motion, run {id}"), format!("run-{id}_confounds.tsv")),
            None => ("Motion".into(), "confounds.tsv".into()),
        };
        io.show(&Figure::new(title, Content::Plot(plot)).source(source));
    }
}
