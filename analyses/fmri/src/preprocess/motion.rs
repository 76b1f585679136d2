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
        Needs::memory((64 << 20) + 5 * self.run.bold.file_size())
    }

    fn run(&self, io: &Io) -> Result<Moved> {
        let run = if self.estimate || self.with_mean { self.run.read(io)? } else { self.run.describe(io)? };
        let (header, mut maps) = (run.header, vec![Affine::IDENTITY; run.header.volumes]);
        if self.estimate {
            let doubtful = estimate(&run, &mut maps).with_context(|| self.run.bold.to_string())?;
            if let Some(first) = doubtful.iter().min() {
                let (series, count, first) = (&self.run.bold, doubtful.len(), first + self.run.discard);
                io.warn(format!(
                    "{series}: {count} volumes, from volume {first} on, match the middle one poorly; look at them"
                ));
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
            mean: self.with_mean.then(|| put_volume(io, &header, &mean(&run, &maps))).transpose()?,
            maps: io.put_value(&maps)?,
            confounds: io.put(confounds.to_tsv())?,
            summary: io.put(summary.to_tsv())?,
        })
    }
}

/// Works outwards from the middle volume, each starting where the last was. Gives the volumes that fit poorly.
fn estimate(run: &Acquired, maps: &mut [Affine]) -> Result<Vec<usize>> {
    let (grid, middle) = (run.header.grid, maps.len() / 2);
    let mut reference = Volume { grid, values: Vec::new() };
    run.volume(middle, &mut reference.values);
    let (aligner, mut blur) = (Aligner::new(&reference, FINE)?, blur_before_spline(&grid, FINE));
    let (mut spline, mut volume, mut doubtful) = (Spline::new(grid), reference.clone(), Vec::new());
    for side in [(0..middle).rev().collect::<Vec<_>>(), (middle + 1..maps.len()).collect()] {
        let (mut start, mut gain) = (Affine::IDENTITY, 1.0);
        for index in side {
            run.volume(index, &mut volume.values);
            blur.apply(&mut volume.values);
            spline.set_coefficients(&volume.values);
            let mut found = aligner.align(&spline, start, &mut gain);
            if !found.has_settled || found.misfit > POOR_FIT {
                let far = align_far(&reference, &volume)?;
                let again = aligner.align(&spline, far.map, &mut gain);
                found = if far.misfit <= POOR_FIT && again.misfit < found.misfit { again } else { found };
            }
            maps[index] = found.map;
            if found.misfit <= POOR_FIT { start = found.map } else { doubtful.push(index) }
        }
    }
    Ok(doubtful)
}

fn mean(run: &Acquired, maps: &[Affine]) -> Vec<f32> {
    let (grid, used) = (run.header.grid, (0..maps.len()).step_by(maps.len().div_ceil(VOLUMES_IN_MEAN)));
    let (mut mean, mut volume, share) = (vec![0.0; grid.voxels()], Vec::new(), 1.0 / used.len() as f32);
    let mut mover = Mover::new(grid, grid);
    for index in used {
        run.volume(index, &mut volume);
        mover.apply(&mut volume, &maps[index]);
        mean.iter_mut().zip(&volume).for_each(|(mean, value)| *mean += share * value);
    }
    mean
}

impl Motion {
    fn show(&self, io: &Io, motion: &[Rigid], steps: &[f64]) {
        let line = |first: usize, y: Vec<f32>| Mark::Line {
            x: (first..motion.len()).map(|volume| volume as f32).collect(),
            y,
        };
        let mut layers =
            vec![Layer::new("displacement", Colour::Muted, line(1, steps.iter().map(|&step| step as f32).collect()))];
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
