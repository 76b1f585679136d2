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
        let held = own.grid.voxels() + if self.high_pass.is_some() { output } else { 0 };
        Needs::memory((4 * held * own.volumes + 64 * (output + own.grid.voxels())) as u64)
    }

    fn run(&self, io: &Io) -> Result<Resampled> {
        let to_run = self.space.from_template.unwrap_or(Affine::IDENTITY).then(&self.alignment(io)?);
        let (run, maps): (_, Vec<Affine>) = (self.run.read(io)?, io.get(&self.moved.maps)?);
        check_cutoff(self.high_pass.map_or(0.0, |filter| filter.cutoff), run.timing.tr, &self.run.bold.to_string())?;
        let header = Header { volumes: maps.len(), tr: run.header.tr, ..self.space.header };
        let (grid, covered) = (header.grid, coverage(&header.grid, &to_run, &run.header.grid));

        let (mut mover, mut smoother) = (Mover::new(run.header.grid, grid), Filter::gaussian(&grid, self.smooth));
        let mut survey = Survey::new(grid.voxels());
        let volumes = maps.iter().enumerate().map(|(index, map)| {
            let mut volume = Vec::new();
            run.volume(index, &mut volume);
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
            volume
        });
        let mut file = io.writer();
        if let Some(filter) = self.high_pass {
            let mut series = Vec::with_capacity(grid.voxels() * maps.len());
            volumes.for_each(|volume| series.extend(volume));
            remove_drift(&filter.drift(maps.len(), run.timing.tr), &mut series);
            write_series(&header, series.chunks_exact(grid.voxels()).map(Ok), &mut file)?;
        } else {
            write_series(&header, volumes.map(Ok), &mut file)?;
        }

        let inside: Vec<bool> =
            survey.brain().into_iter().zip(covered).map(|(brain, covered)| brain && covered).collect();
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
                run.metadata.get::<Value>(key)?.into_iter().for_each(|value| fields[key] = value);
            }
        }
        let filters: Vec<HighPass> =
            HighPass::already_applied(&run.metadata)?.into_iter().chain(self.high_pass).collect();
        if !filters.is_empty() {
            fields[SIDECAR_KEY] = json!(filters);
        }
        Ok(fields)
    }
}
