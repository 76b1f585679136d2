//! Lines, bands, points and bars on two axes.

use std::collections::HashSet;

use cohortex_figure::{Colour, Layer, Mark, Plot};

use super::Size;
use super::axes::{Domain, Frame};
use super::colour::{self, DASHED, FAINT};
use super::svg::{Path, Svg, Text};

const LEGEND_ENTRIES: usize = 24;

type Point = [f64; 2];

/// Also gives the names in the legend.
pub fn draw(plot: &Plot, size: Size) -> (Svg, Vec<String>) {
    let mut svg = Svg::new(size.width(), size.height(), size.font());
    let marks = || plot.layers.iter().map(|layer| &layer.mark);
    let touches_sides =
        marks().all(|mark| !matches!(mark, Mark::Points { .. } | Mark::Bars { .. } | Mark::ErrorBars { .. }));
    let mut x = Domain::fit(&plot.x, marks().flat_map(x_values), if touches_sides { 0.0 } else { 0.04 });
    if !touches_sides && plot.x.range.is_none() && x.ends[0] == 0.0 {
        x.ends[0] = -0.03 * x.ends[1];
    }
    let y = Domain::fit(&plot.y, marks().flat_map(y_values), 0.05);
    let frame = Frame::draw(&mut svg, x, y, 0.0, true);
    // Marks on the frame's edge stay whole.
    let widen = |[from, to]: [f64; 2]| [from - 4.0, to + 4.0];
    svg.clipped(widen(frame.x.pixels), widen(frame.rows()), |svg| {
        plot.layers.iter().for_each(|layer| draw_layer(svg, &frame, layer, size));
    });
    if !marks().any(|mark| x_values(mark).any(f32::is_finite) && y_values(mark).any(f32::is_finite)) {
        svg.no_data(frame.middle());
    }
    let legend = draw_legend(&mut svg, &plot.layers, frame.x.pixels[0], size);
    (svg, legend)
}

fn x_values(mark: &Mark) -> Box<dyn Iterator<Item = f32> + '_> {
    match mark {
        Mark::Line { x, .. } | Mark::Band { x, .. } | Mark::Points { x, .. } | Mark::ErrorBars { x, .. } => {
            Box::new(x.iter().copied())
        }
        Mark::Bars { x, width, .. } => Box::new(x.iter().flat_map(move |x| [x - width / 2.0, x + width / 2.0])),
        Mark::Vertical(x) => Box::new([*x].into_iter()),
        Mark::Horizontal(_) | Mark::Spans(_) => Box::new([].into_iter()),
    }
}

fn y_values(mark: &Mark) -> Box<dyn Iterator<Item = f32> + '_> {
    match mark {
        Mark::Line { y, .. } | Mark::Points { y, .. } => Box::new(y.iter().copied()),
        Mark::Bars { y, .. } => Box::new(y.iter().filter(|y| !y.is_nan()).flat_map(|&y| [0.0, y])),
        Mark::Band { low, high, .. } | Mark::ErrorBars { low, high, .. } => Box::new(low.iter().chain(high).copied()),
        Mark::Horizontal(y) => Box::new([*y].into_iter()),
        Mark::Vertical(_) | Mark::Spans(_) => Box::new([].into_iter()),
    }
}

fn has_place(point: &Point) -> bool {
    point[0].is_finite() && point[1].is_finite()
}

fn draw_layer(svg: &mut Svg, frame: &Frame, layer: &Layer, size: Size) {
    let place = |x: &[f32], y: &[f32]| -> Vec<Point> {
        x.iter().zip(y).map(|(&x, &y)| [frame.x.at(x), frame.y.at(y)]).collect()
    };
    let stretches = |x: &[f32], low: &[f32], high: &[f32]| -> Vec<[Point; 2]> {
        let ends = |((&x, &low), &high): ((&f32, &f32), &f32)| [low, high].map(|y| [frame.x.at(x), frame.y.within(y)]);
        x.iter().zip(low).zip(high).map(ends).collect()
    };
    let mut path = Path::default();
    match &layer.mark {
        Mark::Line { x, y } => {
            for piece in place(x, y).split(|point| !has_place(point)) {
                path.polyline(&thinned(piece));
            }
        }
        Mark::Band { x, low, high } => {
            for piece in stretches(x, low, high).split(|ends| !ends.iter().all(has_place)) {
                let outline: Vec<_> =
                    piece.iter().map(|ends| ends[0]).chain(piece.iter().rev().map(|ends| ends[1])).collect();
                path.polyline(&thinned(&outline));
            }
        }
        Mark::Points { x, y } => {
            let mut taken = HashSet::new();
            let mut is_new = |point: &Point| x.len() < 2000 || taken.insert(point.map(|at| (at / 1.5) as i32));
            for point in place(x, y).into_iter().filter(|point| has_place(point) && is_new(point)) {
                path.polyline(&[point]);
            }
        }
        Mark::Bars { x, y, width } => {
            for (&x, &y) in x.iter().zip(y).filter(|(x, y)| x.is_finite() && !y.is_nan() && width.is_finite()) {
                let [left, right] = [x - width / 2.0, x + width / 2.0].map(|x| frame.x.within(x));
                path.rectangle(
                    [left, right + if (right - left).abs() < 0.5 { 0.5 } else { 0.0 }],
                    [0.0, y].map(|y| frame.y.within(y)),
                );
            }
        }
        Mark::ErrorBars { x, low, high } => {
            let cap = if x.len() > 40 { 0.0 } else { size.pick(2.0, 3.0) };
            for [[x, low], [_, high]] in stretches(x, low, high).into_iter().filter(|ends| ends.iter().all(has_place)) {
                path.segment([x, low], [x, high]);
                path.segment([x - cap, low], [x + cap, low]).segment([x - cap, high], [x + cap, high]);
            }
        }
        Mark::Horizontal(y) if frame.y.at(*y).is_finite() => {
            path.polyline(&frame.x.pixels.map(|x| [x, frame.y.at(*y)]));
        }
        Mark::Vertical(x) if frame.x.at(*x).is_finite() => {
            path.polyline(&frame.y.pixels.map(|y| [frame.x.at(*x), y]));
        }
        Mark::Horizontal(_) | Mark::Vertical(_) => {}
        Mark::Spans(spans) => {
            for span in spans.iter().filter(|span| !span[0].is_nan() && !span[1].is_nan()) {
                let [from, to] = span.map(|x| frame.x.within(x));
                // A stretch of one sample has no width.
                let widen = if (to - from).abs() < 3.0 { 1.5 } else { 0.0 };
                path.rectangle([from.min(to) - widen, from.max(to) + widen], frame.rows());
            }
        }
    }
    paint(svg, &path, layer, size);
}

fn paint(svg: &mut Svg, path: &Path, layer: &Layer, size: Size) {
    let (colour, muted) = (colour::of(layer.colour), layer.colour == Colour::Muted);
    match &layer.mark {
        Mark::Line { .. } if muted => svg.stroke(path, colour, 1.0, r#" stroke-opacity="0.7""#),
        // Such as a line for each channel.
        Mark::Line { y, .. } if y.iter().filter(|y| y.is_nan()).count() > 2 && y.len() > 100 => {
            svg.stroke(path, colour, 0.8, "")
        }
        Mark::Line { .. } => svg.stroke(path, colour, size.pick(1.5, 2.0), colour::dashes(layer.colour)),
        Mark::Band { .. } => svg.fill(path, colour, if muted { 0.3 } else { 0.2 }),
        Mark::Points { x, .. } => {
            let diameter = size.pick(5.0, 7.0) * (60.0 / x.len() as f64).powf(0.25).clamp(0.35, 1.0);
            svg.stroke(path, colour, diameter, r#" stroke-opacity="0.85""#);
        }
        Mark::Bars { .. } => svg.fill(path, colour, if muted { 0.6 } else { 1.0 }),
        Mark::ErrorBars { .. } => svg.stroke(path, colour, 1.2, ""),
        Mark::Horizontal(_) | Mark::Vertical(_) => svg.stroke(path, colour, if muted { 1.0 } else { 1.3 }, DASHED),
        Mark::Spans(_) => svg.fill(path, colour, 0.13),
    }
}

/// Of the points in one column of pixels, the first, lowest, highest and last draw the same line as all do.
fn thinned(points: &[Point]) -> Vec<Point> {
    let mut kept = Vec::new();
    for column in points.chunk_by(|a, b| a[0] as i64 == b[0] as i64) {
        if column.len() <= 4 {
            kept.extend(column);
            continue;
        }
        let by_height = |a: &usize, b: &usize| column[*a][1].total_cmp(&column[*b][1]);
        let mut picks =
            [Some(0), (0..column.len()).min_by(by_height), (0..column.len()).max_by(by_height), Some(column.len() - 1)];
        picks.sort_unstable();
        kept.extend(picks.iter().flatten().map(|&at| column[at]));
    }
    kept
}

/// Layers of one name share an entry, such as a mean and its band.
fn draw_legend(svg: &mut Svg, layers: &[Layer], left: f64, size: Size) -> Vec<String> {
    let mut names: Vec<&str> = Vec::new();
    for layer in layers.iter().filter(|layer| !layer.name.is_empty()) {
        if names.len() <= LEGEND_ENTRIES && !names.contains(&layer.name.as_str()) {
            names.push(&layer.name);
        }
    }
    let (line, swatch) = (1.5 * svg.font, 1.4 * svg.font);
    let [mut x, mut y] = [left, svg.height + line / 2.0 + 2.0];
    for (index, name) in names.iter().enumerate() {
        let label =
            svg.shorten(if index < LEGEND_ENTRIES { name } else { "and more" }, svg.width - left - 2.0 * swatch);
        let width = swatch + 5.0 + svg.text_width(&label);
        if x > left && x + width > svg.width {
            [x, y] = [left, y + line];
        }
        for layer in layers.iter().filter(|layer| layer.name == *name && index < LEGEND_ENTRIES).take(3) {
            let (mut path, middle, half) = (Path::default(), x + swatch / 2.0, 0.4 * svg.font);
            match layer.mark {
                Mark::Line { .. } | Mark::Horizontal(_) | Mark::Vertical(_) => path.segment([x, y], [x + swatch, y]),
                Mark::Points { .. } => path.polyline(&[[middle, y]]),
                Mark::ErrorBars { .. } => path.segment([middle, y - half], [middle, y + half]),
                Mark::Band { .. } | Mark::Bars { .. } | Mark::Spans(_) => {
                    path.rectangle([x, x + swatch], [y - half, y + half])
                }
            };
            paint(svg, &path, layer, size);
        }
        svg.text([x + swatch + 5.0, y], Text::START.colour(FAINT), &label);
        x += width + svg.font;
        svg.legend_height = y + line / 2.0 - svg.height;
    }
    names.into_iter().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_a_spike_and_the_ends() {
        let points: Vec<_> = (0..1000).map(|i| [i as f64 / 100.0, if i == 456 { 9.0 } else { 0.0 }]).collect();
        let kept = thinned(&points);
        assert!(kept.len() <= 40 && kept.contains(&points[456]));
        assert_eq!((kept.first(), kept.last()), (points.first(), points.last()));
    }
}
