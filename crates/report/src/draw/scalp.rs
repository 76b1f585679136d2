//! Values at electrodes, spread over the head.

use cohortex_figure::Scalp;

use super::Size;
use super::colour::{INK, Ramp};
use super::picture::Picture;
use super::svg::{Path, Px, Svg, Text};

pub fn draw(scalp: &Scalp, size: Size) -> Svg {
    let wide = scalp.maps.len() > 3;
    let mut svg =
        Svg::new(if wide { 2.0 * size.width() + 20.0 } else { size.width() }, size.height() / 2.0, size.font());
    if scalp.maps.is_empty() {
        svg.no_data([svg.width / 2.0, svg.height / 2.0]);
        return svg;
    }
    let ramp = Ramp::on_white(&scalp.scale, scalp.maps.iter().flat_map(|map| map.1.iter().copied()));
    let palette = [&ramp.colours[..], &[[0xff; 3]]].concat();
    let placed = || scalp.electrodes.iter().filter(|at| is_on_head(at));
    let reach = placed().map(|[x, y]| x.hypot(*y) * 1.03).fold(1.0, f32::max);

    let per_row = scalp.maps.len().div_ceil(scalp.maps.len().div_ceil(8));
    let cell = (svg.width - ramp.bar_width(&svg) - 6.0) / per_row as f64;
    let (radius, line) = ((0.43 * cell).min(size.pick(60.0, 110.0)), 1.8 * svg.font);
    let (head, row_height) = (radius / f64::from(reach), 2.2 * radius + line);
    svg.height = row_height * scalp.maps.len().div_ceil(per_row) as f64;

    for (index, (title, values)) in scalp.maps.iter().enumerate() {
        let top = (index / per_row) as f64 * row_height;
        let [x, y] = [((index % per_row) as f64 + 0.5) * cell, top + 1.16 * radius];
        let side = size.pick(24, 48);
        let field = interpolate(&scalp.electrodes, values, reach, side);
        let pixels: Vec<u8> = field.map(|value| ramp.level(value).unwrap_or(Ramp::LEVELS as u8)).collect();
        let (across, down) = ([x - radius, x + radius], [y - radius, y + radius]);
        Picture { columns: side, pixels: &pixels, palette: &palette }.draw(&mut svg, across, down, true);

        // White over the picture's corners, then the outline, nose and electrodes.
        let (left, top_edge, span, r) = (Px(across[0] - 1.0), Px(down[0] - 1.0), Px(2.0 * radius + 2.0), Px(radius));
        write!(svg, r##"<path fill="#fff" fill-rule="evenodd" d="M{left} {top_edge}h{span}v{span}h-{span}z"##);
        write!(svg, r#"M{} {}a{r} {r} 0 1 0 0.01 0z"/>"#, Px(x), Px(y - radius));
        write!(svg, r#"<circle cx="{}" cy="{}" r="{}" fill="none" stroke="{INK}"/>"#, Px(x), Px(y), Px(head));
        let nose =
            [[-0.15, 0.99], [0.0, 1.14], [0.15, 0.99]].map(|[right, front]| [x + right * head, y - front * head]);
        svg.stroke(Path::default().polyline(&nose), INK, 1.0, "");
        let mut dots = Path::default();
        for &[right, front] in placed() {
            dots.polyline(&[[x + f64::from(right) * head, y - f64::from(front) * head]]);
        }
        svg.stroke(&dots, INK, (radius / 35.0).clamp(1.0, 2.2), r#" stroke-opacity="0.6""#);
        svg.text([x, top + row_height - line / 2.0], Text::MIDDLE, &svg.shorten(title, cell));
    }
    let rows = [svg.font, row_height - svg.font];
    ramp.draw_bar(&mut svg, rows);
    svg
}

fn is_on_head([x, y]: &[f32; 2]) -> bool {
    x.hypot(*y) < 3.0
}

/// A square grid of weighted means. The weights fall steeply past the electrodes' spacing, and never overshoot.
fn interpolate(electrodes: &[[f32; 2]], values: &[f32], reach: f32, side: usize) -> impl Iterator<Item = f32> {
    let known: Vec<_> =
        electrodes.iter().zip(values).filter(|(at, value)| is_on_head(at) && value.is_finite()).collect();
    let softening = 2.5 * reach * reach / known.len().max(1) as f32;
    let places: Vec<f32> = (0..side).map(|at| reach * ((2 * at + 1) as f32 / side as f32 - 1.0)).collect();
    let (mut sums, mut weights) = (vec![0f32; side * side], vec![0f32; side * side]);
    for ([x, y], value) in known {
        for ((sums, weights), down) in sums.chunks_mut(side).zip(weights.chunks_mut(side)).zip(&places) {
            let apart = softening + (y + down) * (y + down);
            for ((sum, total), right) in sums.iter_mut().zip(weights).zip(&places) {
                let near = softening / (apart + (x - right) * (x - right));
                let weight = (near * near) * (near * near);
                *sum += weight * value;
                *total += weight;
            }
        }
    }
    sums.into_iter().zip(weights).map(|(sum, weight)| sum / weight)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_front_is_up_and_the_right_is_right() {
        let corners = [[0.5, 0.5], [-0.5, 0.5], [0.5, -0.5], [-0.5, -0.5]];
        let field: Vec<_> = interpolate(&corners, &[1.0, 0.0, 0.0, 0.0], 1.0, 2).collect();
        assert!(field[1] > 0.9 && [0, 2, 3].iter().all(|&at| field[at] < 0.05), "{field:?}");
    }
}
