//! One subject's first level.

use std::ops::Range;

use cohortex_formats::grid::Grid;
use cohortex_formats::nifti::Header;
use cohortex_formats::table::{Column, Table};
use cohortex_numerics::cluster::{Connectivity, Lattice};
use cohortex_task::{Blob, Context, File, Io, Job, Labels, Later, Needs, Result, ensure};
use cohortex_toolkit::{RunTable, Trials, add_labels, confounds, cosines, read_table};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::contrast::{Contrast, Estimator};
use super::design::{Conditions, Design, Regressor, Selected, derivative_name, select};
use super::fit::{Levels, fit};
use super::hrf::Hrf;
use super::model::Model;
use super::sums::Sums;
use super::{Scale, figures};
use crate::high_pass::HighPass;
use crate::linear::Span;
use crate::mask::{BRAIN_SHARE, Masks, Survey, bright_level, listed, put_mask, spread};
use crate::parameter::check_cutoff;
use crate::series::{Bold, Series};
use crate::smooth::Filter;

#[derive(Serialize, Deserialize)]
pub struct Run {
    /// Without the subject.
    pub labels: Labels,
    pub bold: Bold,
    pub events: RunTable,
    pub confounds: Option<Later<File>>,
}

#[derive(Serialize, Deserialize)]
pub struct FirstLevel {
    pub runs: Vec<Run>,
    pub trials: Later<Trials>,
    pub mask: Masks,
    pub smooth: f64,
    pub confound_columns: Vec<String>,
    pub conditions: Option<Conditions>,
    pub regressors: IndexMap<String, Regressor>,
    pub contrasts: IndexMap<String, Contrast>,
    pub hrf: Hrf,
    pub derivative: bool,
    pub high_pass: f64,
    pub order: usize,
    pub scale: Scale,
}

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub contrasts: Blob,
    pub mask: Blob,
    pub designs: Vec<Blob>,
    /// For each contrast, in the order of [`Contrast::maps`].
    pub maps: Vec<Vec<Blob>>,
}

impl Job for FirstLevel {
    const OP: &str = "fmri.glm";
    type Out = Results;

    fn needs(&self) -> Needs {
        let largest = self.runs.iter().map(|run| run.bold.file_size()).max().unwrap_or(0);
        Needs::memory((64 << 20) + largest * (1 + self.order as u64) / 2)
    }

    fn run(&self, io: &Io) -> Result<Results> {
        let (events, rows) = self.events(io)?;
        let selected = select(self.conditions.as_ref(), &self.regressors, &events)?;
        let first = &self.runs[0].bold;
        let header = first.open(io)?.header;

        // Every design is checked before any series is read.
        let (mut designs, mut names) = (Vec::new(), Vec::new());
        for one in &selected {
            names.push(one.name.clone());
            names.extend(self.derivative.then(|| derivative_name(&one.name)));
        }
        for (run, rows) in self.runs.iter().zip(&rows) {
            let series = run.bold.open_on(io, &header.grid, first)?;
            designs.push(self.design(io, run, &series, &selected, (&events, rows), &mut names)?);
        }
        let estimator = |(name, contrast)| Estimator::new(name, contrast, &names, &designs, &self.runs);
        let mut estimators = self.contrasts.iter().map(estimator).collect::<Result<Vec<_>>>()?;
        figures::show_designs(io, &self.runs, &designs, &estimators);

        let (voxels, kept, mean) = self.fit_runs(io, &header, &designs, &mut estimators)?;
        let inside: Vec<u32> = voxels.iter().zip(&kept).filter_map(|(&voxel, &kept)| kept.then_some(voxel)).collect();
        let background = spread(&header.grid, &voxels, mean, 0.0);
        let (mut contrasts, mut maps) = (Table::new(["contrast", "runs", "dof"]), Vec::new());
        for estimator in estimators {
            contrasts.push(&[&estimator.name, &estimator.runs(), &estimator.dof]);
            maps.push(estimator.finish(io, &header, (&voxels, &kept), &background)?);
        }
        Ok(Results {
            contrasts: io.put(contrasts.to_tsv())?,
            mask: put_mask(io, &header, &inside)?,
            designs: designs.iter().map(|(design, _)| io.put(design.table().to_tsv())).collect::<Result<_>>()?,
            maps,
        })
    }
}

impl FirstLevel {
    /// The events of all runs with the further columns, and each run's rows.
    fn events(&self, io: &Io) -> Result<(Table, Vec<Range<usize>>)> {
        let (mut tables, mut rows, mut count) = (Vec::new(), Vec::new(), 0);
        for run in &self.runs {
            let mut table = run.events.read(io)?;
            let shared_by_runs = run.labels.run.is_some() && table.column("run").is_ok_and(has_several_values);
            ensure!(
                !shared_by_runs,
                "{} holds several values of `run`; give a file of events for each run",
                run.events.file
            );
            add_labels(&mut table, &run.labels);
            rows.push(count..count + table.len());
            count += table.len();
            tables.push(table);
        }
        let mut events = Table::stack(tables);
        self.trials.join(io, &mut events, None)?;
        Ok((events, rows))
    }

    /// Adds the run's confounds to `names`, which contrasts may use.
    fn design(
        &self,
        io: &Io,
        run: &Run,
        series: &Series,
        selected: &[Selected],
        (table, rows): (&Table, &Range<usize>),
        names: &mut Vec<String>,
    ) -> Result<(Design, Span)> {
        let (timing, volumes) = (series.timing, series.header.volumes);
        check_cutoff(self.high_pass, timing.tr, &series.name)?;
        if self.order == 1 && timing.tr < 1.0 {
            io.warn("with a repetition time under 1 s, \"ar1\" noise tends to overstate a subject's z; try \"ar4\"");
        }
        let mut regressors = Vec::new();
        for one in selected {
            regressors.push((one, one.events(table, rows).with_context(|| format!("the regressor `{}`", one.name))?));
        }
        let end = timing.start + volumes as f64 * timing.tr;
        let onsets = || regressors.iter().flat_map(|(_, events)| events).map(|event| event.onset);
        let late = onsets().filter(|&onset| onset > end).count();
        let overrun = format!("{}: {late} onsets lie after {} ends at {end} s", run.events.file, series.name);
        ensure!(2 * late <= onsets().count(), "{overrun}; are they in seconds, and is the repetition time right?");
        if late > 0 {
            io.warn(overrun);
        }

        let mut design = Design::of_events(&regressors, (self.hrf, self.derivative), timing, volumes)?;
        if let Some(file) = &run.confounds {
            for (name, column) in confounds(&read_table(io, file)?, &self.confound_columns, volumes)? {
                names.extend((!names.contains(&name)).then(|| name.clone()));
                design.push(name, column)?;
            }
        }
        for (index, cosine) in cosines(volumes, timing.tr, self.high_pass).into_iter().enumerate() {
            design.push(format!("drift_{}", index + 1), cosine)?;
        }
        for applied in HighPass::already_applied(&series.metadata)? {
            design.filter(&applied.drift(volumes, timing.tr));
        }
        design.push("constant".into(), vec![1.0; volumes])?;
        let span = Span::new(&design.columns)?;
        ensure!(
            volumes > span.rank() + self.order && volumes > 2 * self.order,
            "{} has {volumes} volumes, too few for a design of {} columns and its noise",
            series.name,
            design.columns.len()
        );
        Ok((design, span))
    }

    /// The voxels that were fitted, whether each is in the mask, and its mean.
    fn fit_runs(
        &self,
        io: &Io,
        header: &Header,
        designs: &[(Design, Span)],
        estimators: &mut [Estimator],
    ) -> Result<(Vec<u32>, Vec<bool>, Vec<f32>)> {
        let mut voxels = if self.mask.is_given() {
            listed(&self.mask.read(io, &header.grid)?)
        } else {
            self.likely_brain(io, &header.grid)?
        };
        let (mut kept, mut mean) = (vec![true; voxels.len()], Vec::new());
        for (index, (run, (_, span))) in self.runs.iter().zip(designs).enumerate() {
            let model = Model::new(&span.basis, self.order)?;
            let (mut sums, mut allowed) = self.read(io, run, &header.grid, &model, &voxels)?;
            let covered = |voxels: &[u32]| voxels.iter().filter(|&&voxel| allowed[voxel as usize]).count();
            if index == 0 && !self.mask.is_given() && covered(&voxels) < listed(&allowed).len() {
                voxels = listed(&allowed);
                kept.resize(voxels.len(), true);
                (sums, allowed) = self.read(io, run, &header.grid, &model, &voxels)?;
            }
            let wanted = estimators.iter_mut().filter_map(|estimator| estimator.wanted(index, &model, voxels.len()));
            let levels = fit(&model, &sums, self.scale == Scale::Percent, &mut wanted.collect::<Vec<_>>());
            kept.iter_mut().zip(&voxels).for_each(|(kept, &voxel)| *kept &= allowed[voxel as usize]);
            self.drop_unusable(run, &levels, &mut kept)?;
            mean = levels.mean.iter().map(|&mean| mean as f32).collect();
        }
        let lost = kept.iter().filter(|&&kept| !kept).count();
        if self.mask.is_given() && lost > 0 {
            io.warn(format!("{lost} voxels of `mask` have no signal in some run, and are left out"));
        }
        Ok((voxels, kept, mean))
    }

    /// The default mask is known only once a run has been read, so a generous guess from one volume is fitted. In
    /// the rare case that it misses a voxel, the first run is read twice.
    fn likely_brain(&self, io: &Io, grid: &Grid) -> Result<Vec<u32>> {
        let mut volume = Vec::new();
        self.runs[0].bold.open(io)?.next_volume(&mut volume)?;
        let (least, lattice) =
            (0.6 * BRAIN_SHARE * bright_level(&volume), Lattice::grid(grid.shape, Connectivity::Faces));
        let is_bright = |voxel: u32| volume[voxel as usize] >= least;
        Ok((0..volume.len() as u32).filter(|&v| is_bright(v) || lattice.neighbours(v).any(is_bright)).collect())
    }

    /// The run's sums, and which of the grid's voxels it allows in the mask.
    fn read<'a>(
        &self,
        io: &Io,
        run: &Run,
        grid: &Grid,
        model: &'a Model,
        voxels: &[u32],
    ) -> Result<(Sums<'a>, Vec<bool>)> {
        let mut series = run.bold.open_on(io, grid, &self.runs[0].bold)?;
        let (mut sums, mut volume) = (Sums::new(model, voxels.len()), Vec::new());
        let (mut survey, mut filter) =
            ((!self.mask.is_given()).then(|| Survey::new(grid.voxels())), Filter::gaussian(grid, self.smooth));
        while series.next_volume(&mut volume)? {
            if let Some(survey) = &mut survey {
                survey.add(&volume);
            }
            filter.apply(&mut volume);
            sums.add(&volume, voxels);
        }
        let mut allowed = survey.map_or_else(|| vec![true; grid.voxels()], |survey| survey.brain());
        allowed.iter_mut().enumerate().for_each(|(voxel, allowed)| *allowed &= series.is_finite(voxel));
        Ok((sums, allowed))
    }

    fn drop_unusable(&self, run: &Run, levels: &Levels, kept: &mut [bool]) -> Result<()> {
        let (mut varying, mut centred) = (0, 0);
        for ((kept, &mean), &noise) in
            kept.iter_mut().zip(&levels.mean).zip(&levels.noise).filter(|((kept, _), _)| **kept)
        {
            varying += usize::from(noise > 0.0);
            centred += usize::from(mean < noise && noise > 0.0);
            *kept = noise > 0.0 && (mean > 0.0 || self.scale == Scale::None);
        }
        ensure!(
            2 * centred <= varying || (self.scale == Scale::None && self.mask.is_given()),
            "most voxels of {} have a mean near zero, as if it had been subtracted; give a `mask` and `scale = \"none\"`",
            run.bold
        );
        ensure!(kept.contains(&true), "no voxel of the mask has a signal in {} and in the runs before it", run.bold);
        Ok(())
    }
}

fn has_several_values(column: &Column) -> bool {
    column.levels().names.len() > 1
}
