//! What the report shows of a first level.

use cohortex_figure::{Axis, Content, Figure, Heatmap, Scale, Table};
use cohortex_formats::grid::Grid;
use cohortex_imaging::AxialSlices;
use cohortex_task::Io;

use super::contrast::Estimator;
use super::design::Design;
use super::job::Run;
use crate::linear::Span;
use crate::mask::greys;

const SHOWN_Z: f32 = 3.1;

pub fn show_designs(io: &Io, runs: &[Run], designs: &[(Design, Span)], estimators: &[Estimator]) {
    for (run, (design, _)) in runs.iter().zip(designs) {
        let volumes = design.columns[0].len();
        let scaled = |column: &Vec<f64>| {
            let largest = column.iter().fold(f64::MIN_POSITIVE, |largest, value| value.abs().max(largest));
            column.iter().map(|value| (value / largest) as f32).collect::<Vec<_>>()
        };
        let heatmap = Heatmap {
            x: Axis::new("volume").range(0.0, volumes as f32 - 1.0),
            y: Axis::default().categories(&design.names),
            columns: volumes,
            values: design.columns.iter().flat_map(scaled).collect(),
            scale: Scale { label: "of the column's largest".into(), range: [-1.0, 1.0] },
        };
        let (title, source) = match run.labels.run_id() {
            Some(id) => (format!("Design, run {id}"), format!("run-{id}_design.tsv")),
            None => ("Design".into(), "design.tsv".into()),
        };
        io.show(&Figure::new(title, Content::Heatmap(heatmap)).source(source));
    }
    if estimators.is_empty() {
        return;
    }
    let row = |(index, run): (usize, &Run)| {
        let cell = |one: &Estimator| match one.inflation[index] {
            inflation if inflation.is_nan() => "skipped".into(),
            inflation => format!("{inflation:.2}"),
        };
        let id = run.labels.run_id().map_or("1".into(), |id| id.to_string());
        [id].into_iter().chain(estimators.iter().map(cell)).collect()
    };
    let columns = ["run"].into_iter().chain(estimators.iter().map(|one| one.name)).map(String::from).collect();
    let table = Table { columns, rows: runs.iter().enumerate().map(row).collect() };
    io.show(&Figure::new("Variance inflation", Content::Table(table)).caption(
        "Each contrast's variance, over what it would be if the design's columns were uncorrelated. Above about 5, \
         the run says little about the contrast.",
    ));
}

pub fn show_z(io: &Io, contrast: &str, grid: &Grid, mean: &[f32], z: &[f32], only_positive: bool) {
    let extremity = |z: f32| if only_positive { z } else { z.abs() };
    let shown: Vec<f32> = z.iter().map(|&z| if extremity(z) > SHOWN_Z { z } else { 0.0 }).collect();
    let peak = (0..z.len()).max_by(|&a, &b| extremity(z[a]).total_cmp(&extremity(z[b])));
    let brain = AxialSlices::new(grid, &greys(mean)).brain(&shown, peak.map(|voxel| grid.position(voxel)), "z");
    let figure = Figure::new(format!("Contrast {contrast}"), Content::Brain(brain));
    io.show(&figure.caption(format!("z beyond {SHOWN_Z}, uncorrected.")).source(format!("{contrast}_z.nii.gz")));
}
