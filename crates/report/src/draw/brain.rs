//! Rows of slices on black, all to one scale. A scale without a label, such as an outline's, gets no bar.

use cohortex_figure::{Brain, Slice};

use super::Size;
use super::colour::Ramp;
use super::picture::Picture;
use super::svg::{Path, Svg, Text};

const GREYS: usize = 128;
const LABEL: &str = "#c9d1d9";

pub fn draw(brain: &Brain, size: Size) -> Svg {
    let mut svg = Svg::new(2.0 * size.width() + 20.0, size.height() / 2.0, size.font());
    let slices: Vec<_> =
        brain.slices.iter().filter(|slice| (1..=slice.background.len()).contains(&slice.columns)).collect();
    if slices.is_empty() {
        svg.no_data([svg.width / 2.0, svg.height / 2.0]);
        return svg;
    }
    let ramp = Ramp::on_grey(&brain.scale, slices.iter().flat_map(|slice| &slice.overlay).map(|pixel| pixel.1));
    let greys = (0..GREYS).map(|level| [(level * 255 / (GREYS - 1)) as u8; 3]);
    let palette: Vec<_> = greys.chain(ramp.colours.iter().copied()).collect();

    let has_bar = !brain.scale.label.is_empty();
    let panel = svg.width - if has_bar { ramp.bar_width(&svg) + 10.0 } else { 0.0 };
    let per_row = slices.len().div_ceil(slices.len().div_ceil(8));
    let largest = |side: usize| slices.iter().map(|slice| millimetres(slice)[side]).fold(0.0, f64::max);
    let (cell, line) = (panel / per_row as f64, 1.8 * svg.font);
    let zoom = ((cell - 8.0) / largest(0)).min(size.pick(130.0, 260.0) / largest(1));
    let row_height = (zoom * largest(1)).max(40.0) + line + 8.0;
    svg.height = row_height * slices.len().div_ceil(per_row) as f64;
    svg.fill(Path::default().rectangle([0.0, panel], [0.0, svg.height]), "#000", 1.0);

    for (index, slice) in slices.iter().enumerate() {
        let mut pixels: Vec<u8> = slice.background.iter().map(|grey| grey / (256 / GREYS) as u8).collect();
        for &(at, value) in &slice.overlay {
            if let (Some(pixel), Some(level)) = (pixels.get_mut(at as usize), ramp.level(value)) {
                *pixel = GREYS as u8 + level;
            }
        }
        let [width, height] = millimetres(slice).map(|length| length * zoom);
        let (middle, row) = (((index % per_row) as f64 + 0.5) * cell, (index / per_row) as f64 * row_height);
        let (left, top) = (middle - width / 2.0, row + 4.0 + (row_height - line - height) / 2.0);
        let smooth = width < 3.0 * slice.columns as f64;
        Picture { columns: slice.columns, pixels: &pixels, palette: &palette }.draw(
            &mut svg,
            [left, left + width],
            [top, top + height],
            smooth,
        );
        svg.text([middle, row + row_height - line / 2.0], Text::MIDDLE.colour(LABEL), &svg.shorten(&slice.label, cell));
        if index % per_row == 0 || slices[index - 1].sides != slice.sides {
            svg.text([left + 2.0, row + line / 2.0 + 2.0], Text::START.colour(LABEL), &slice.sides[0]);
            svg.text([left + width - 2.0, row + line / 2.0 + 2.0], Text::END.colour(LABEL), &slice.sides[1]);
        }
    }
    let rows = [svg.font, svg.height.min(220.0) - svg.font];
    if has_bar {
        ramp.draw_bar(&mut svg, rows);
    }
    svg
}

fn millimetres(slice: &Slice) -> [f64; 2] {
    let [width, height] = slice.pixel.map(|length| if length.is_normal() { f64::from(length.abs()) } else { 1.0 });
    [width * slice.columns as f64, height * (slice.background.len() / slice.columns) as f64]
}
