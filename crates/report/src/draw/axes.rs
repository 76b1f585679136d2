//! Places two axes around a drawing area, leaving the room that their labels need.

use cohortex_figure::Axis;

use super::colour::{FAINT, GRID, RULE};
use super::svg::{Path, Svg, Text};
use super::ticks::{self, Tick};

const TICK: f64 = 4.0;
const SLANT: i32 = -40;

/// An axis with its ends decided: `ends[0]` is at the left or the bottom.
#[derive(Clone, Copy)]
pub struct Domain<'a> {
    pub axis: &'a Axis,
    pub ends: [f64; 2],
    pub log: bool,
}

impl<'a> Domain<'a> {
    /// The axis's own range, else its categories, else the values with a share `pad` of their span around them.
    pub fn fit(axis: &'a Axis, values: impl Iterator<Item = f32>, pad: f64) -> Self {
        let log = axis.log && axis.categories.is_empty();
        let usable = |value: &f32| value.is_finite() && (!log || *value > 0.0);
        if let Some([a, b]) = axis.range.filter(|range| range.iter().all(usable) && range[0] != range[1]) {
            return Self { axis, ends: [a.into(), b.into()], log };
        }
        if !axis.categories.is_empty() {
            return Self { axis, ends: [-0.6, axis.categories.len() as f64 - 0.4], log };
        }
        let bounds = values.filter(usable).fold(None, |bounds, value| {
            let [low, high] = bounds.unwrap_or([value; 2]);
            Some([value.min(low), value.max(high)])
        });
        let [low, high] = bounds.unwrap_or([log as u8 as f32, 1.0]).map(|value| warp(value.into(), log));
        let constant = high - low <= 1e-6 * high.abs();
        let margin = match constant {
            true if high == 0.0 || log => 1.0,
            true => 0.1 * high.abs(),
            false => pad * (high - low),
        };
        let widen = |end: f64, by: f64| if end == 0.0 && !constant && !log { end } else { end + by };
        let ends = [widen(low, -margin), widen(high, margin)];
        Self { axis, ends: ends.map(|end| if log { end.exp() } else { end }), log }
    }

    /// `spacing` is the room in pixels for a number, and `line` for a category.
    fn ticks(&self, length: f64, spacing: f64, line: f64) -> Vec<Tick> {
        let (low, high) = (self.ends[0].min(self.ends[1]), self.ends[0].max(self.ends[1]));
        match &self.axis.categories[..] {
            [] if self.log => ticks::logarithmic(low, high, length / spacing),
            [] => ticks::linear(low, high, length / spacing),
            names => {
                let every = ((high - low) * line / length).ceil().max(1.0) as usize;
                let named = names.iter().enumerate().step_by(every).map(|(at, name)| (at as f64, name.clone()));
                named.filter(|(at, _)| (low..=high).contains(at)).collect()
            }
        }
    }
}

fn warp(value: f64, log: bool) -> f64 {
    if log { value.ln() } else { value }
}

/// Values to pixels.
#[derive(Clone, Copy)]
pub struct Ruler {
    start: f64,
    gain: f64,
    log: bool,
    /// Where the domain's ends lie.
    pub pixels: [f64; 2],
}

impl Ruler {
    fn new(domain: &Domain, pixels: [f64; 2]) -> Self {
        let [start, end] = domain.ends.map(|end| warp(end, domain.log));
        Self { start, gain: (pixels[1] - pixels[0]) / (end - start), log: domain.log, pixels }
    }

    /// Not finite for a value that has no place.
    pub fn at(&self, value: impl Into<f64>) -> f64 {
        self.pixels[0] + (warp(value.into(), self.log) - self.start) * self.gain
    }

    /// For the ends of bars and bands, which may run off the axis: only NaN has no place.
    pub fn within(&self, value: f32) -> f64 {
        let [a, b] = self.pixels;
        self.at(if self.log && value < 0.0 { 0.0 } else { value }).clamp(a.min(b), a.max(b))
    }
}

pub struct Frame {
    pub x: Ruler,
    pub y: Ruler,
}

impl Frame {
    /// Draws the axes, leaving `right` pixels free.
    pub fn draw(svg: &mut Svg, x: Domain, y: Domain, right: f64, grid: bool) -> Frame {
        let line = 1.25 * svg.font;
        let title = |domain: &Domain| if domain.axis.label.is_empty() { 0.0 } else { line + 3.0 };
        let widest = |svg: &Svg, ticks: &[Tick]| ticks.iter().map(|tick| svg.text_width(&tick.1)).fold(0.0, f64::max);
        let shorten = |svg: &Svg, ticks: Vec<Tick>, width: f64| -> Vec<Tick> {
            ticks.into_iter().map(|(at, label)| (at, svg.shorten(&label, width))).collect()
        };

        let y_ticks = |svg: &Svg, length| shorten(svg, y.ticks(length, 3.6 * svg.font, line), 0.28 * svg.width);
        let left = title(&y) + widest(svg, &y_ticks(svg, svg.height - 3.0 * line)).max(2.0 * svg.font) + TICK + 7.0;
        let mut across = [left, svg.width - right - 1.2 * svg.font];
        let mut x_ticks = x.ticks(across[1] - left, 6.0 * svg.font, line * 1.2);
        let room = (across[1] - left) / x_ticks.len().max(1) as f64;
        let slanted = widest(svg, &x_ticks) + 4.0 > room;
        let mut depth = line;
        if slanted {
            x_ticks = shorten(svg, x_ticks, 0.36 * svg.height);
            depth = 0.65 * widest(svg, &x_ticks) + svg.font;
            across[0] = left.max(0.77 * widest(svg, &x_ticks[..1]) - room / 2.0);
        }
        let up = [svg.height - title(&x) - depth - TICK - 4.0, 0.8 * svg.font];
        let frame = Frame { x: Ruler::new(&x, across), y: Ruler::new(&y, up) };
        let y_ticks = y_ticks(svg, up[0] - up[1]);

        let ([left, right], [bottom, top]) = (across, up);
        let (mut lines, mut rules) = (Path::default(), Path::default());
        rules.polyline(&[[left, top], [left, bottom], [right, bottom]]);
        for (value, label) in &y_ticks {
            let at = frame.y.at(*value);
            if grid {
                lines.segment([left, at], [right, at]);
            }
            rules.segment([left - TICK, at], [left, at]);
            svg.text([left - TICK - 3.0, at], Text::END.colour(FAINT), label);
        }
        let style = if slanted { Text::END.turned(SLANT) } else { Text::MIDDLE };
        for (value, label) in &x_ticks {
            let at = frame.x.at(*value);
            rules.segment([at, bottom], [at, bottom + TICK]);
            svg.text([at, bottom + TICK + 0.6 * line], style.colour(FAINT), label);
        }
        svg.stroke(&lines, GRID, 1.0, "");
        svg.stroke(&rules, RULE, 1.0, "");
        let centre =
            |from: f64, to: f64, whole: f64, width: f64| ((from + to) / 2.0).min(whole - width / 2.0).max(width / 2.0);
        let label = svg.shorten(&x.axis.label, svg.width);
        svg.text(
            [centre(left, right, svg.width, svg.text_width(&label)), svg.height - 0.65 * line],
            Text::MIDDLE,
            &label,
        );
        let label = svg.shorten(&y.axis.label, svg.height);
        svg.text(
            [0.55 * line, centre(top, bottom, svg.height, svg.text_width(&label))],
            Text::MIDDLE.turned(-90),
            &label,
        );
        frame
    }

    pub fn rows(&self) -> [f64; 2] {
        [self.y.pixels[1], self.y.pixels[0]]
    }

    pub fn middle(&self) -> [f64; 2] {
        [self.x.pixels, self.y.pixels].map(|[a, b]| (a + b) / 2.0)
    }
}
