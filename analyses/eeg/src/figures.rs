//! Pieces that several steps' figures share.

use cohortex_figure::{Axis, Content, Figure, Heatmap, Mark, Scale};
use cohortex_formats::table::Table;

use crate::axes::Axes;

/// The most points along time that a figure needs.
const POINTS: usize = 250;

pub fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// Means of neighbouring values, few enough to draw.
pub fn thinned<T: Copy + Into<f64>>(values: &[T]) -> Vec<f32> {
    let mean = |part: &[T]| (part.iter().map(|&value| value.into()).sum::<f64>() / part.len() as f64) as f32;
    values.chunks(values.len().div_ceil(POINTS).max(1)).map(mean).collect()
}

/// One mark for many curves over the same times.
pub fn many_lines<T: Copy + Into<f64>>(times: &[f64], curves: impl Iterator<Item = impl AsRef<[T]>>) -> Mark {
    let (times, mut x, mut y) = (thinned(times), Vec::new(), Vec::new());
    for curve in curves {
        x.extend(times.iter().chain(&[f32::NAN]));
        y.extend(thinned(curve.as_ref()).iter().chain(&[f32::NAN]));
    }
    Mark::Line { x, y }
}

/// Colours that are centred on zero and reach the largest value.
pub fn scale_around_zero<'a>(label: &str, values: impl IntoIterator<Item = &'a f32>) -> Scale {
    let largest = values.into_iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest));
    Scale { label: label.into(), range: [-largest, largest] }
}

/// `values` is channels × times.
pub fn channels_by_time(axes: &Axes, values: &[f64], label: &str) -> Content {
    let times = thinned(&axes.times);
    let values: Vec<_> = values.chunks(axes.times.len()).flat_map(thinned).collect();
    Content::Heatmap(Heatmap {
        x: Axis::new("Time (s)").range(times[0], times[times.len() - 1]),
        y: Axis::new("Channel").categories(axes.channels.iter().map(|site| &site.name)),
        columns: times.len(),
        scale: scale_around_zero(label, &values),
        values,
    })
}

pub fn table_figure(title: impl Into<String>, table: &Table) -> Figure {
    let cell = |cell: &str| if cell.is_empty() { "n/a" } else { cell }.to_owned();
    let rows = (0..table.len()).map(|row| table.columns().map(|(_, column)| cell(column.get(row))).collect());
    Figure::new(title, Content::Table(cohortex_figure::Table { columns: table.names().to_vec(), rows: rows.collect() }))
}
