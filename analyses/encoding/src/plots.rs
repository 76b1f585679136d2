//! Figures that several steps draw.

use cohortex_figure::{Axis, Colour, Content, Heatmap, Layer, Mark, Plot, Scale};
use cohortex_numerics::linalg::Matrix;

/// More points than this only blacken a plot.
const MOST_POINTS: usize = 2000;
const MOST_CELLS: usize = 200;

pub fn single(values: impl IntoIterator<Item = f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

/// An even selection of the pairs.
pub fn points(x: &[f64], y: &[f64]) -> Mark {
    let pairs: Vec<_> = x.iter().zip(y).filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
    let shown = pairs.iter().step_by(pairs.len().div_ceil(MOST_POINTS).max(1));
    let (x, y) = shown.map(|&(&x, &y)| (x as f32, y as f32)).unzip();
    Mark::Points { x, y }
}

/// Points, and the line on which the two are equal.
pub fn against(x: (&str, &[f64]), y: (&str, &[f64])) -> Content {
    let top = x.1.iter().chain(y.1).copied().fold(0.1, f64::max) as f32;
    let layers = vec![
        Layer::new("", Colour::Series(0), points(x.1, y.1)),
        Layer::new("", Colour::Muted, Mark::Line { x: vec![0.0, top], y: vec![0.0, top] }),
    ];
    Content::Plot(Plot { x: Axis::new(x.0), y: Axis::new(y.0), layers })
}

pub fn bars(x: Axis, y: &str, heights: impl IntoIterator<Item = f64>) -> Content {
    let heights = single(heights);
    let mark = Mark::Bars { x: (0..heights.len()).map(|at| at as f32).collect(), y: heights, width: 0.7 };
    Content::Plot(Plot { x, y: Axis::new(y), layers: vec![Layer::new("", Colour::Series(0), mark)] })
}

/// Of values between −1 and 1.
pub fn histogram(label: &str, values: &[f64]) -> Content {
    const BINS: usize = 40;
    let mut counts = [0.0; BINS];
    for value in values.iter().filter(|value| !value.is_nan()) {
        counts[(((value + 1.0) / 2.0 * BINS as f64) as usize).min(BINS - 1)] += 1.0;
    }
    let filled = (0..BINS).filter(|&bin| counts[bin] > 0.0);
    let (x, y) = filled.map(|bin| ((2 * bin + 1) as f32 / BINS as f32 - 1.0, counts[bin])).unzip();
    let layers = vec![
        Layer::new("", Colour::Series(0), Mark::Bars { x, y, width: 2.0 / BINS as f32 }),
        Layer::new("", Colour::Muted, Mark::Vertical(0.0)),
    ];
    Content::Plot(Plot { x: Axis::new(label), y: Axis::new("voxels"), layers })
}

/// The top left corner of a matrix. An axis without categories counts from 0.
pub fn heatmap(matrix: &Matrix<f32>, x: Axis, y: Axis, label: &str) -> Content {
    let (rows, columns) = (matrix.rows().min(MOST_CELLS), matrix.columns().min(MOST_CELLS));
    let values = matrix.view().block(0..rows, 0..columns).to_matrix().into_values();
    let (low, high) =
        values.iter().fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), &v| (low.min(v), high.max(v)));
    let range = if low < high { [low, high] } else { [0.0, 1.0] };
    let fitted = |mut axis: Axis, count: usize, ends: [f32; 2]| {
        axis.categories.truncate(count);
        if axis.categories.is_empty() { axis.range(ends[0], ends[1]) } else { axis }
    };
    let (x, y) = (fitted(x, columns, [0.0, columns as f32 - 1.0]), fitted(y, rows, [rows as f32 - 1.0, 0.0]));
    Content::Heatmap(Heatmap { x, y, columns, values, scale: Scale { label: label.into(), range } })
}
