//! A run's one resampling, its smoothing and its high-pass filter.

use cohortex_formats::grid::Affine;
use cohortex_formats::nifti::{Header, write_series};
use cohortex_task::{Blob, Context, Io, Job, Later, Needs, Result, Unkeyed, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::align::align_far;
use super::motion::{Moved, POOR_FIT};
use super::subject::{Space, read_stored};
use super::timing::{Acquired, RawRun};
use crate::high_pass::{HighPass, SIDECAR_KEY, remove_drift};
use crate::mask::{Survey, listed, put_mask, put_volume};
use crate::parameter::check_cutoff;
use crate::series::{put_json, same_grid};
use crate::smooth::Filter;
use crate::space::{Mover, coverage};

#[derive(Serialize, Deserialize)]
pub struct Resample {
    pub run: RawRun,
    pub moved: Later<Moved>,
    pub space: Later<Space>,
    /// Whether the run's mean is aligned to the reference, which is named for messages.
    pub align: bool,
    pub reference_name: Unkeyed<String>,
    pub smooth: f64,
    pub high_pass: Option<HighPass>,
}

#[derive(Serialize, Deserialize)]
pub struct Resampled {
    pub bold: Blob,
    pub sidecar: Blob,
    pub mean: Blob,
    pub mask: Blob,
}

impl Job for Resample {
    const OP: &str = "fmri.preprocess.resample";
    type Out = Resampled;

    fn needs(&self) -> Needs {
        let (own, output) = (self.moved.header, self.space.header.grid.voxels());
        let held = if self.high_pass.is_some() { output } else { 0 };
        Needs::memory((4 * held * own.volumes + 64 * output + 128 * own.grid.voxels()) as u64)
    }

    fn run(&self, io: &Io) -> Result<Resampled> {
        let to_run = self.space.from_template.unwrap_or(Affine::IDENTITY).then(&self.alignment(io)?);
        let (mut run, maps): (_, Vec<Affine>) = (self.run.open(io)?, io.get(&self.moved.maps)?);
        check_cutoff(self.high_pass.map_or(0.0, |filter| filter.cutoff), run.timing.tr, &self.run.bold.to_string())?;
        let header = Header { volumes: maps.len(), tr: run.header.tr, ..self.space.header };
        let (grid, covered, tr) = (header.grid, coverage(&header.grid, &to_run, &run.header.grid), run.timing.tr);

        let (mut mover, mut smoother) = (Mover::new(run.header.grid, grid), Filter::gaussian(&grid, self.smooth));
        let mut survey = Survey::new(grid.voxels());
        let volumes = maps.iter().map(|map| {
            let mut volume = Vec::new();
            run.next_volume(&mut volume)?;
            mover.apply(&mut volume, &to_run.then(map));
            if self.space.from_template.is_some() {
                // A template reaches far beyond most series, and repeated edges would pass for data there.
                volume
                    .iter_mut()
                    .zip(&covered)
                    .for_each(|(value, &covered)| *value = if covered { *value } else { 0.0 });
            }
            survey.add(&volume);
            smoother.apply(&mut volume);
            Ok(volume)
        });
        let mut file = io.writer();
        if let Some(filter) = self.high_pass {
            let mut series = Vec::with_capacity(grid.voxels() * maps.len());
            for volume in volumes {
                series.extend(volume?);
            }
            remove_drift(&filter.drift(maps.len(), tr), &mut series);
            write_series(&header, series.chunks_exact(grid.voxels()).map(Ok), &mut file)?;
        } else {
            write_series(&header, volumes, &mut file)?;
        }

        let mut inside: Vec<bool> =
            survey.brain().into_iter().zip(covered).map(|(brain, covered)| brain && covered).collect();
        let mut broken: Vec<f32> =
            (0..run.header.grid.voxels()).map(|at| f32::from(!run.series.is_finite(at))).collect();
        if broken.contains(&1.0) {
            io.warn(format!("{}: values that are NaN or infinite count as 0, and are outside the mask", self.run.bold));
            mover.apply(&mut broken, &to_run);
            inside.iter_mut().zip(broken).for_each(|(inside, share)| *inside &= share.abs() < 0.05);
        }
        let mut mean = survey.mean();
        smoother.apply(&mut mean);
        Ok(Resampled {
            bold: file.finish()?,
            sidecar: put_json(io, &self.sidecar(&run)?)?,
            mean: put_volume(io, &header, &mean)?,
            mask: put_mask(io, &header, &listed(&inside))?,
        })
    }
}

impl Resample {
    /// From the points of the subject's reference to those of this run's.
    fn alignment(&self, io: &Io) -> Result<Affine> {
        let (series, name) = (&self.run.bold, &*self.reference_name);
        let (Some(reference), Some(own), true) = (&self.space.reference, &self.moved.mean, self.align) else {
            same_grid((&self.moved.header.grid, series), (&self.space.reference_grid, name))?;
            return Ok(Affine::IDENTITY);
        };
        let failure = || format!("{series} cannot be aligned to {name}");
        let found = align_far(&read_stored(io, reference)?, &read_stored(io, own)?).with_context(failure)?;
        ensure!(
            found.misfit < 1.0,
            "{}: they do not look alike; are they of one head, and of one contrast?",
            failure()
        );
        if found.misfit > POOR_FIT {
            io.warn(format!("{series} matches {name} poorly even when aligned; compare their means"));
        }
        Ok(found.map)
    }

    fn sidecar(&self, run: &Acquired) -> Result<Value> {
        let mut fields = serde_json::to_value(run.timing)?;
        if run.is_corrected() {
            fields["SliceTimingCorrected"] = json!(true);
        } else if self.space.header.grid == run.header.grid {
            for key in ["SliceTiming", "SliceEncodingDirection", "SliceTimingCorrected"] {
                run.series.metadata.get::<Value>(key)?.into_iter().for_each(|value| fields[key] = value);
            }
        }
        let filters: Vec<HighPass> =
            HighPass::already_applied(&run.series.metadata)?.into_iter().chain(self.high_pass).collect();
        if !filters.is_empty() {
            fields[SIDECAR_KEY] = json!(filters);
        }
        Ok(fields)
    }
}
