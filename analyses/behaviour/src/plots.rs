//! The figures that several steps draw.

use cohortex_figure::{Axis, Colour, Content, Layer, Mark, Plot};
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::{mean, standard_error};

/// Beyond these counts, subjects' lines and points only make a blot.
const MOST_LINES: usize = 60;
const MOST_POINTS: usize = 500;
const MOST_TABLE_ROWS: usize = 200;
/// More levels than this cannot be told apart along an axis.
pub const MOST_LEVELS: usize = 60;

pub fn narrowed(values: impl IntoIterator<Item = f64>) -> Vec<f32> {
    values.into_iter().map(|value| value as f32).collect()
}

/// Evenly thinned if there are very many.
pub fn points(pairs: &[(f64, f64)]) -> Mark {
    let shown = || pairs.iter().step_by(pairs.len().div_ceil(MOST_POINTS).max(1));
    Mark::Points { x: narrowed(shown().map(|pair| pair.0)), y: narrowed(shown().map(|pair| pair.1)) }
}

/// Each level's mean and standard error, over the subjects' points. With `paired`, the samples list the same
/// subjects in the same order, NaN where one lacks a value, and lines join them.
pub fn by_level(x: Axis, y: Axis, samples: &[Vec<f64>], paired: bool) -> Plot {
    let mut layers = Vec::new();
    let subjects = samples.first().map_or(0, Vec::len);
    // The golden ratio spreads the points evenly, whatever their count.
    let beside = |level: usize, subject: usize| level as f64 + 0.3 * ((subject as f64 * 0.618_034).fract() - 0.5);
    if paired && samples.len() > 1 && subjects <= MOST_LINES {
        let path = |subject: usize| {
            let stops =
                samples.iter().enumerate().map(move |(level, sample)| (beside(level, subject), sample[subject]));
            stops.chain([(f64::NAN, f64::NAN)])
        };
        let (x, y) = (0..subjects).flat_map(path).map(|(x, y)| (x as f32, y as f32)).unzip();
        layers.push(Layer::new("subjects", Colour::Muted, Mark::Line { x, y }));
    }
    let (mut means, mut errors) = (Vec::new(), Vec::new());
    for (level, sample) in samples.iter().enumerate() {
        let placed = sample.iter().enumerate().map(|(subject, &value)| (beside(level, subject), value));
        let placed: Vec<_> = placed.filter(|(_, value)| !value.is_nan()).collect();
        let values: Vec<_> = placed.iter().map(|(_, value)| *value).collect();
        means.push(mean(&values));
        errors.push(standard_error(&values));
        layers.push(Layer::new("subjects", Colour::Muted, points(&placed)));
    }
    let levels = narrowed((0..samples.len()).map(|level| level as f64));
    let [low, high] =
        [-1.0, 1.0].map(|side| narrowed(means.iter().zip(&errors).map(|(mean, error)| mean + side * error)));
    let name = "mean ± standard error";
    layers.push(Layer::new(name, Colour::Series(0), Mark::ErrorBars { x: levels.clone(), low, high }));
    layers.push(Layer::new(name, Colour::Series(0), Mark::Points { x: levels, y: narrowed(means) }));
    Plot { x, y, layers }
}

/// The first rows of a result, with those of these columns that it has.
pub fn excerpt(table: &Table, wanted: impl Fn(&str) -> bool) -> Content {
    let columns: Vec<_> = table.columns().filter(|(name, _)| wanted(name)).collect();
    let text = |cell: &str| if cell.is_empty() { "n/a".to_owned() } else { cell.to_owned() };
    let row = |row| columns.iter().map(|(_, column)| text(column.get(row))).collect();
    Content::Table(cohortex_figure::Table {
        rows: (0..table.len().min(MOST_TABLE_ROWS)).map(row).collect(),
        columns: columns.iter().map(|(name, _)| name.to_string()).collect(),
    })
}
