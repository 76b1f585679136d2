//! Colours that stay apart under the common kinds of colour blindness, and the bar that explains a scale.

use cohortex_figure::{Colour, Scale};

use super::picture::Picture;
use super::svg::{Path, Svg, Text};
use super::ticks;

pub const INK: &str = "#1f2933";
pub const FAINT: &str = "#5a6673";
pub const RULE: &str = "#9aa5b1";
pub const GRID: &str = "#edf0f3";

/// Okabe and Ito's colours, with Tol's indigo and olive for their black and yellow.
const SERIES: [&str; 8] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933"];

pub fn of(colour: Colour) -> &'static str {
    match colour {
        Colour::Series(n) => SERIES[n % SERIES.len()],
        Colour::Muted => "#94a0ad",
        Colour::Ink => INK,
    }
}

pub const DASHED: &str = r#" stroke-dasharray="4 4""#;

/// Tells apart the lines of series that have run out of colours.
pub fn dashes(colour: Colour) -> &'static str {
    match colour {
        Colour::Series(n) => ["", DASHED, r#" stroke-dasharray="0.1 4""#][n / SERIES.len() % 3],
        _ => "",
    }
}

pub type Rgb = [u8; 3];

const VIRIDIS: &[u32] = &[0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c, 0x28ae80, 0x5ec962, 0xaddc30, 0xfde725];
const BLUE_RED: &[u32] = &[0x134b87, 0x3783bb, 0x92c5de, 0xf7f7f7, 0xf4a582, 0xcb4a42, 0x8c0c25];
// Over grey, weak values are dark and strong ones bright.
const HOT: &[u32] = &[0xc4161c, 0xf0601a, 0xfdb32f, 0xfff79a];
const COLD: &[u32] = &[0xc8fbff, 0x4fd0f5, 0x1f8ae8, 0x2a45d0];

/// A scale's colours, in [`LEVELS`](Self::LEVELS) steps.
pub struct Ramp<'a> {
    label: &'a str,
    pub range: [f64; 2],
    pub colours: Vec<Rgb>,
}

impl<'a> Ramp<'a> {
    pub const LEVELS: usize = 96;

    pub fn on_white(scale: &'a Scale, values: impl Iterator<Item = f32>) -> Self {
        let range = range(scale, values);
        let stops = if range[0] < 0.0 && range[1] > 0.0 { BLUE_RED } else { VIRIDIS };
        Self { label: &scale.label, range, colours: blend(stops, Self::LEVELS) }
    }

    pub fn on_grey(scale: &'a Scale, values: impl Iterator<Item = f32>) -> Self {
        let range = range(scale, values);
        let colours = match (range[0] < 0.0, range[1] > 0.0) {
            (true, true) => [blend(COLD, Self::LEVELS / 2), blend(HOT, Self::LEVELS / 2)].concat(),
            (true, false) => blend(COLD, Self::LEVELS),
            (false, _) => blend(HOT, Self::LEVELS),
        };
        Self { label: &scale.label, range, colours }
    }

    /// Values past the range get its end colours, and NaN none.
    pub fn level(&self, value: f32) -> Option<u8> {
        let share = (f64::from(value) - self.range[0]) / (self.range[1] - self.range[0]);
        (!share.is_nan()).then(|| (share * Self::LEVELS as f64).clamp(0.0, Self::LEVELS as f64 - 1.0) as u8)
    }

    fn ticks(&self, svg: &Svg) -> Vec<ticks::Tick> {
        ticks::linear(self.range[0], self.range[1], if svg.font < 11.0 { 3.0 } else { 4.0 })
    }

    /// The room that [`draw_bar`](Self::draw_bar) takes at the right edge.
    pub fn bar_width(&self, svg: &Svg) -> f64 {
        let numbers = self.ticks(svg).iter().map(|tick| svg.text_width(&tick.1)).fold(0.0, f64::max);
        numbers + 2.5 * svg.font + 8.0
    }

    pub fn draw_bar(&self, svg: &mut Svg, [top, bottom]: [f64; 2]) {
        let left = svg.width - self.bar_width(svg);
        let right = left + svg.font;
        let pixels: Vec<u8> = (0..Self::LEVELS as u8).rev().collect();
        Picture { columns: 1, pixels: &pixels, palette: &self.colours }.draw(svg, [left, right], [top, bottom], true);
        let mut marks = Path::default();
        for (value, label) in self.ticks(svg) {
            let at = bottom + (top - bottom) * (value - self.range[0]) / (self.range[1] - self.range[0]);
            marks.segment([right, at], [right + 3.0, at]);
            svg.text([right + 5.0, at], Text::START.colour(FAINT), &label);
        }
        svg.stroke(&marks, RULE, 1.0, "");
        let label = svg.shorten(self.label, top + bottom);
        // On its side, a lone z reads as N.
        let style = Text::MIDDLE.turned(if label.chars().count() > 1 { -90 } else { 0 });
        svg.text([svg.width - 0.7 * svg.font, (top + bottom) / 2.0], style, &label);
    }
}

/// The scale's range, else the values'; never empty, and even about zero if it spans zero.
fn range(scale: &Scale, values: impl Iterator<Item = f32>) -> [f64; 2] {
    let [a, b] = match scale.range {
        [a, b] if a.is_finite() && b.is_finite() => [a, b],
        _ => values
            .filter(|v| v.is_finite())
            .map(|v| [v, v])
            .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
            .unwrap_or([0.0; 2]),
    };
    let (low, high) = (f64::from(a.min(b)), f64::from(a.max(b)));
    match (low, high) {
        (0.0, 0.0) => [0.0, 1.0],
        _ if low < 0.0 && high > 0.0 => [-high.max(-low), high.max(-low)],
        _ if low == high => [low.min(0.0), high.max(0.0)],
        _ => [low, high],
    }
}

fn blend(stops: &[u32], count: usize) -> Vec<Rgb> {
    let colour = |level: usize| {
        let place = (level as f32 + 0.5) / count as f32 * (stops.len() - 1) as f32;
        let (a, b) = (stops[place as usize].to_be_bytes(), stops[place as usize + 1].to_be_bytes());
        [1, 2, 3].map(|i| (f32::from(a[i]) + place.fract() * (f32::from(b[i]) - f32::from(a[i])) + 0.5) as u8)
    };
    (0..count).map(colour).collect()
}
