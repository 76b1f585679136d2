//! What the report shows of a group contrast.

use cohortex_figure::{self as figure, Axis, Colour, Content, Figure, Layer, Mark, Plot, Volume};
use cohortex_formats::table::Table;
use cohortex_imaging::AxialSlices;
use cohortex_task::text::count;
use cohortex_task::{Io, Result};

use super::clusters::Cluster;
use super::design::Design;
use super::infer::Infer;
use super::null::Maxima;
use super::{ClusterStatistic, Correction};
use crate::batch::WIDTH;
use crate::mask::{greys, read_resampled, spread};

const MOST_PEAKS: usize = 6;
const MOST_ROWS: usize = 15;
const BINS: usize = 40;

pub struct Shown<'a> {
    pub job: &'a Infer,
    pub design: &'a Design,
    pub voxels: &'a [u32],
    pub z: &'a [f32],
    pub thresholded: &'a [f32],
    pub clusters: &'a [Cluster],
}

impl Shown<'_> {
    pub fn show(&self, io: &Io, table: &Table, null: &[Maxima]) -> Result<()> {
        let (inference, grid) = (&self.job.inference, &self.job.fitted.maps.frame.header.grid);
        let figure = |title: &str, source: &str, content| {
            Figure::new(format!("{}: {title}", self.job.name), content).source(format!("{}_{source}", self.job.name))
        };
        let by = inference.corrections[0].in_words(inference.test.cluster_z, inference.cluster_statistic);
        let count = self.thresholded.iter().filter(|&&z| z != 0.0).count();
        let passing = format!("{count} voxels have p ≤ {} by {by}.", inference.alpha);
        let peaks: Vec<u32> = self.clusters.iter().take(MOST_PEAKS).map(|cluster| cluster.peaks[0]).collect();

        let levels = self.voxels.iter().map(|&voxel| (128.0 + 25.0 * self.z[voxel as usize]).max(20.0) as u8);
        let slices = AxialSlices::new(grid, &spread(grid, self.voxels, levels, 0));
        let brain = slices.brain(self.thresholded, peaks.iter().map(|&voxel| grid.position(voxel as usize)), "z");
        let caption = format!("{passing} Under them is the whole z map: darker is negative, lighter positive.");
        io.show(&figure("slices", "thresholded.nii.gz", Content::Brain(brain)).caption(caption));
        let glass = Content::Brain(slices.glass(self.thresholded, "z"));
        io.show(
            &figure("glass brain", "thresholded.nii.gz", glass)
                .caption("The strongest significant z in each line of sight."),
        );
        let viewer = figure("viewer", "z.nii.gz", Content::Volume(self.volume(io, slices, table)?));
        io.show(&viewer.caption("Click or drag to move; in a view, the arrow and page keys move by one voxel."));
        if peaks.is_empty() {
            return Ok(());
        }

        let columns = table.columns().filter(|(_, column)| column.iter().any(|cell| !cell.is_empty()));
        let (names, columns): (Vec<_>, Vec<_>) = columns.map(|(name, column)| (name.to_owned(), column)).unzip();
        let rows =
            (0..table.len().min(MOST_ROWS)).map(|row| columns.iter().map(|column| column.get(row).into()).collect());
        let largest = Content::Table(figure::Table { columns: names, rows: rows.collect() });
        let caption = format!("The largest {} of {}, significant or not.", table.len().min(MOST_ROWS), table.len());
        io.show(&figure("clusters", "clusters.tsv", largest).caption(caption));
        io.show(&figure("subjects at the peaks", "clusters.tsv", Content::Plot(self.effects(io, &peaks)?)).caption(
            "Each subject's effect at the peaks of the largest clusters. Peaks were chosen for being extreme, so \
             they overstate the effect.",
        ));
        if inference.corrections.contains(&Correction::Cluster) {
            let caption = "The largest cluster of each permutation; the line is the largest observed.";
            io.show(&figure("null distribution", "null.tsv", Content::Plot(self.histogram(null))).caption(caption));
        }
        Ok(())
    }

    /// `slices` has the z map as its background, which an `underlay` replaces.
    fn volume(&self, io: &Io, mut slices: AxialSlices, table: &Table) -> Result<Volume> {
        let grid = &self.job.fitted.maps.frame.header.grid;
        if let Some(file) = &self.job.inference.underlay {
            let mut levels = greys(&read_resampled(io, file, grid)?);
            // Black is cropped away.
            self.voxels.iter().for_each(|&voxel| levels[voxel as usize] = levels[voxel as usize].max(1));
            slices = AxialSlices::new(grid, &levels);
        }
        let place = |(row, cluster): (usize, &Cluster)| {
            let region = table.column("region").map_or("", |regions| regions.get(row));
            let name = format!("cluster {} ({}) {region}", row + 1, count(cluster.voxels.len() as u64, "voxel"));
            (name, grid.position(cluster.peaks[0] as usize))
        };
        let places = self.clusters.iter().take(MOST_ROWS).enumerate().map(place).collect();
        Ok(slices.volume(self.z, self.thresholded, places, "z"))
    }

    fn effects(&self, io: &Io, peaks: &[u32]) -> Result<Plot> {
        let (maps, (names, codes)) = (&self.job.fitted.maps, &self.design.groups);
        let (frame, groups) = (maps.frame.voxels(io)?, names.len().max(1));
        let mut points = vec![(Vec::new(), Vec::new()); groups];
        for (index, peak) in peaks.iter().enumerate() {
            let place = frame.partition_point(|voxel| voxel < peak);
            maps.for_each_tile(io, place / WIDTH..place / WIDTH + 1, |tile| {
                for (subject, effects) in tile.effects.iter().enumerate() {
                    let (group, scatter) = (codes.get(subject).copied().unwrap_or(0), (subject as f32 * 0.618).fract());
                    points[group]
                        .0
                        .push(index as f32 - 0.3 + 0.6 * (group as f32 + 0.1 + 0.8 * scatter) / groups as f32);
                    points[group].1.push(effects[place % WIDTH] as f32);
                }
            })?;
        }
        let layer = |(group, (x, y))| {
            Layer::new(names.get(group).map_or("", String::as_str), Colour::Series(group), Mark::Points { x, y })
        };
        let place = |&voxel: &u32| {
            maps.frame.header.grid.position(voxel as usize).map(|mm| (mm.round() + 0.0).to_string()).join(", ")
        };
        let zero = Layer::new("", Colour::Muted, Mark::Horizontal(0.0));
        let layers = [zero].into_iter().chain(points.into_iter().enumerate().map(layer)).collect();
        Ok(Plot { x: Axis::new("peak (mm)").categories(peaks.iter().map(place)), y: Axis::new("effect"), layers })
    }

    fn histogram(&self, null: &[Maxima]) -> Plot {
        let by_mass = self.job.inference.cluster_statistic == ClusterStatistic::Mass;
        let pick = |mass: f64, size: usize| if by_mass { mass as f32 } else { size as f32 };
        let observed = self.clusters.iter().map(|cluster| pick(cluster.mass, cluster.voxels.len())).fold(0.0, f32::max);
        let draws: Vec<f32> = null.iter().map(|maxima| pick(maxima.mass, maxima.size as usize)).collect();
        let (width, mut counts) = (draws.iter().copied().fold(1.0, f32::max) / BINS as f32, vec![0.0; BINS]);
        draws.iter().for_each(|draw| counts[((draw / width) as usize).min(BINS - 1)] += 1.0);
        let bars = Mark::Bars { x: (0..BINS).map(|bin| (bin as f32 + 0.5) * width).collect(), y: counts, width };
        Plot {
            x: Axis::new(if by_mass { "cluster mass" } else { "cluster size (voxels)" }),
            y: Axis::new("permutations"),
            layers: vec![
                Layer::new("", Colour::Muted, bars),
                Layer::new("observed", Colour::Series(0), Mark::Vertical(observed)),
            ],
        }
    }
}
