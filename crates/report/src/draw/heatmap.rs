//! A matrix as colours.

use cohortex_figure::{Axis, Heatmap};

use super::Size;
use super::axes::{Domain, Frame};
use super::colour::{INK, Ramp};
use super::number::{rounded, with_minus_sign};
use super::picture::Picture;
use super::svg::{Svg, Text};

const MISSING: [u8; 3] = [0xd5, 0xd9, 0xde];

pub fn draw(map: &Heatmap, size: Size) -> Svg {
    let mut svg = Svg::new(size.width(), size.height() * 1.1, size.font());
    let (columns, rows) = (map.columns, map.values.len().checked_div(map.columns).unwrap_or(0));
    let ramp = Ramp::on_white(&map.scale, map.values.iter().copied());
    let mut y = cells(&map.y, rows);
    if !map.y.categories.is_empty() || map.y.range.is_none() {
        y.ends.reverse();
    }
    let bar = ramp.bar_width(&svg);
    let frame = Frame::draw(&mut svg, cells(&map.x, columns), y, bar, false);
    if rows == 0 {
        svg.no_data(frame.middle());
        return svg;
    }

    // Past the resolution of print, a pixel is the mean of a block of cells.
    let most = size.pick(300, 1000);
    let (across, down) = (columns.min(most), rows.min(most));
    let block = |at: usize, blocks: usize, cells: usize| at * cells / blocks..(at + 1) * cells / blocks;
    let pixel = |index: usize| {
        let cells = block(index / across, down, rows)
            .flat_map(|row| &map.values[row * columns..][block(index % across, across, columns)]);
        let (sum, count) =
            cells.filter(|value| !value.is_nan()).fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
        ramp.level(sum / count).unwrap_or(Ramp::LEVELS as u8)
    };
    let pixels: Vec<u8> = (0..across * down).map(pixel).collect();
    let palette = [&ramp.colours[..], &[MISSING]].concat();
    let ([left, right], [top, bottom]) = (frame.x.pixels, frame.rows());
    Picture { columns: across, pixels: &pixels, palette: &palette }.draw(&mut svg, [left, right], [top, bottom], false);
    ramp.draw_bar(&mut svg, [top, bottom]);

    let (width, height) = ((right - left) / columns as f64, (bottom - top) / rows as f64);
    if width > 3.6 * svg.font && height > 1.6 * svg.font {
        for (index, (&value, &level)) in
            map.values.iter().zip(&pixels).enumerate().filter(|(_, cell)| cell.0.is_finite())
        {
            let [red, green, blue] = palette[level as usize].map(u32::from);
            let colour = if 3 * red + 6 * green + blue > 1400 { INK } else { "#fff" };
            let at = [left + ((index % columns) as f64 + 0.5) * width, top + ((index / columns) as f64 + 0.5) * height];
            svg.text(at, Text::MIDDLE.colour(colour), &with_minus_sign(rounded(value.into(), 2)));
        }
    }
    svg
}

/// From the outer edge of the first cell to that of the last.
fn cells(axis: &Axis, count: usize) -> Domain<'_> {
    let last = count.max(1) as f64 - 1.0;
    if axis.range.is_none() || !axis.categories.is_empty() {
        return Domain { axis, ends: [-0.5, last + 0.5], log: false };
    }
    let mut domain = Domain::fit(axis, axis.range.into_iter().flatten(), 0.0);
    let ([a, b], half) = (domain.ends, 0.5 / last.max(1.0));
    domain.ends = if domain.log {
        [a * (a / b).powf(half), b * (b / a).powf(half)]
    } else {
        [a + (a - b) * half, b + (b - a) * half]
    };
    domain
}
