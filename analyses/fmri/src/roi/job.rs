//! One subject's regions and their series.

use cohortex_figure::{Content, Figure};
use cohortex_formats::grid::Grid;
use cohortex_formats::table::Table;
use cohortex_imaging::AxialSlices;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Context, File, Io, Job, Later, Needs, Result, ensure};
use cohortex_toolkit::{confounds, cosines, read_table};
use serde::{Deserialize, Serialize};

use super::region::{LastMask, Part, RegionFiles};
use super::summary::{Summary, summarise};
use crate::linear::Span;
use crate::mask::{Masks, Survey, greys, put_mask};
use crate::parameter::check_cutoff;
use crate::series::{Bold, put_json};

/// The regions are known only once every run has been seen. Runs past this many values are read a second time.
const MOST_KEPT: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub bold: Bold,
    pub confounds: Option<Later<File>>,
}

#[derive(Serialize, Deserialize)]
pub struct Extract {
    pub runs: Vec<Run>,
    pub regions: Vec<RegionFiles>,
    pub mask: Masks,
    pub confound_columns: Vec<String>,
    pub high_pass: f64,
    pub summary: Summary,
}

#[derive(Serialize, Deserialize)]
pub struct Extracted {
    /// The table and its sidecar.
    pub runs: Vec<[Blob; 2]>,
    pub regions: Blob,
    pub masks: Vec<Blob>,
}

fn union<'a>(sets: impl IntoIterator<Item = &'a Vec<u32>>) -> Vec<u32> {
    let mut all: Vec<u32> = sets.into_iter().flatten().copied().collect();
    all.sort_unstable();
    all.dedup();
    all
}

impl Job for Extract {
    const OP: &str = "fmri.roi";
    type Out = Extracted;

    fn needs(&self) -> Needs {
        Needs::memory((32 << 20) + 3 * self.runs.iter().map(|run| run.bold.file_size()).max().unwrap_or(0))
    }

    fn run(&self, io: &Io) -> Result<Extracted> {
        let first = &self.runs[0].bold;
        let header = first.open(io)?.header;
        let (grid, named) = (&header.grid, |region: &RegionFiles| format!("the region `{}`", region.name));
        let mut last = LastMask::default();
        let zones = self.regions.iter().map(|region| region.zones(io, grid, &mut last).with_context(|| named(region)));
        let zones = zones.collect::<Result<Vec<_>>>()?;
        let wanted = union(zones.iter().flatten());

        let mut mask = self.mask.read(io, grid)?;
        let (mut kept, mut count, mut mean) = (Vec::new(), 0, Vec::new());
        for run in &self.runs {
            let values;
            (values, mean) = self.read(io, run, grid, &wanted, &mut mask)?;
            count += values.len();
            kept.push((count <= MOST_KEPT || self.runs.len() == 1).then_some(values));
        }

        let (mut table, mut regions) =
            (Table::new(["region", "part", "voxels", "x", "y", "z", "threshold"]), Vec::new());
        for (region, mut zones) in self.regions.iter().zip(zones) {
            zones.iter_mut().for_each(|zone| zone.retain(|&voxel| mask[voxel as usize]));
            let parts = region.parts(io, zones, grid, first).with_context(|| named(region))?;
            for (Part { voxels, threshold }, number) in parts.iter().zip(1_usize..) {
                let sum = |axis: usize| voxels.iter().map(|&voxel| grid.position(voxel as usize)[axis]).sum::<f64>();
                let [x, y, z] = [0, 1, 2].map(|axis| sum(axis) / voxels.len() as f64);
                table.push(&[&region.name, &number, &voxels.len(), &x, &y, &z, threshold]);
            }
            regions.push(union(parts.iter().map(|part| &part.voxels)));
        }
        self.show(io, grid, &mean, &regions);

        let mut runs = Vec::new();
        for (run, values) in self.runs.iter().zip(kept) {
            let values = values.map_or_else(|| self.read(io, run, grid, &wanted, &mut mask).map(|read| read.0), Ok)?;
            runs.push(self.summarise(
                io,
                run,
                &Matrix::new(values.len() / wanted.len(), wanted.len(), values),
                &wanted,
                &regions,
            )?);
        }
        let masks = regions.iter().map(|voxels| put_mask(io, &header, voxels)).collect::<Result<_>>()?;
        Ok(Extracted { runs, regions: io.put(table.to_tsv())?, masks })
    }
}

impl Extract {
    /// A run's values at `voxels`, and its mean image. Narrows `mask` to what the run allows.
    fn read(&self, io: &Io, run: &Run, grid: &Grid, voxels: &[u32], mask: &mut [bool]) -> Result<(Vec<f32>, Vec<f32>)> {
        let mut series = run.bold.open_on(io, grid, &self.runs[0].bold)?;
        let (mut survey, mut volume, mut values) = (Survey::new(grid.voxels()), Vec::new(), Vec::new());
        while series.next_volume(&mut volume)? {
            survey.add(&volume);
            values.extend(voxels.iter().map(|&voxel| volume[voxel as usize]));
        }
        for ((voxel, inside), in_brain) in mask.iter_mut().enumerate().zip(survey.brain()) {
            *inside &= series.is_finite(voxel) && (in_brain || self.mask.is_given());
        }
        Ok((values, survey.mean()))
    }

    /// `values` has a column for each of `voxels`.
    fn summarise(
        &self,
        io: &Io,
        run: &Run,
        values: &Matrix<f32>,
        voxels: &[u32],
        regions: &[Vec<u32>],
    ) -> Result<[Blob; 2]> {
        let (timing, volumes) = (run.bold.open(io)?.timing, values.rows());
        check_cutoff(self.high_pass, timing.tr, &run.bold.to_string())?;
        let mut columns = cosines(volumes, timing.tr, self.high_pass);
        columns.push(vec![1.0; volumes]);
        if let Some(file) = &run.confounds {
            columns.extend(
                confounds(&read_table(io, file)?, &self.confound_columns, volumes)?
                    .into_iter()
                    .map(|(_, column)| column),
            );
        }
        let (nuisance, mut table) = (Span::new(&columns)?, Table::default());
        ensure!(nuisance.rank() < volumes, "{} has {volumes} volumes, of which its confounds leave nothing", run.bold);
        for (region, own) in self.regions.iter().zip(regions) {
            let places: Vec<usize> = own.iter().map(|voxel| voxels.partition_point(|other| other < voxel)).collect();
            let block = Matrix::from_fn(volumes, own.len(), |volume, voxel| values[(volume, places[voxel])].into());
            table = table.with(&region.name, summarise(block, &nuisance.basis, self.summary)?);
        }
        Ok([io.put(table.to_tsv())?, put_json(io, &timing)?])
    }

    fn show(&self, io: &Io, grid: &Grid, mean: &[f32], regions: &[Vec<u32>]) {
        let (mut numbers, mut key) = (vec![0.0; grid.voxels()], Vec::new());
        for (index, voxels) in regions.iter().enumerate() {
            voxels.iter().for_each(|&voxel| numbers[voxel as usize] = (index + 1) as f32);
            key.push(format!("{} is {} ({} voxels)", index + 1, self.regions[index].name, voxels.len()));
        }
        let places = regions.iter().map(|voxels| grid.position(voxels[voxels.len() / 2] as usize));
        let brain = AxialSlices::new(grid, &greys(mean)).brain(&numbers, places, "region");
        io.show(&Figure::new("Regions", Content::Brain(brain)).caption(key.join(", ") + ".").source("regions.tsv"));
    }
}
