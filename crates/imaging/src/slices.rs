//! Slices through a map, for the report.

use std::ops::Range;

use cohortex_figure::{Brain, Scale, Slice, Volume};
use cohortex_formats::grid::{Affine, Grid, Reordering};

const SLICES: usize = 8;
/// Bounds the page. A brain at 1.5 mm fits.
const MOST_VIEWED_VOXELS: usize = 1_200_000;

/// Pictures of maps over one background, seen from above with left on the left, however the grid is stored.
pub struct AxialSlices {
    grid: Grid,
    reordering: Reordering,
    greys: Vec<u8>,
    /// The indices at which the background is not black.
    extent: [Range<usize>; 3],
}

impl AxialSlices {
    /// `greys` has a level for each voxel, such as an anatomy's or a mask's.
    pub fn new(stored: &Grid, greys: &[u8]) -> Self {
        let grid = stored.to_ras();
        let reordering = stored.reordering_to(&grid).expect("the same voxels");
        let greys = reordering.apply(greys);
        let (mut low, mut high) = (grid.shape, [0; 3]);
        for (row, greys) in greys.chunks(grid.shape[0]).enumerate() {
            let ends = [greys.iter().position(|&grey| grey > 0), greys.iter().rposition(|&grey| grey > 0)];
            for at in ends.into_iter().flatten().map(|column| grid.indices(row * grid.shape[0] + column)) {
                low = std::array::from_fn(|axis| low[axis].min(at[axis]));
                high = std::array::from_fn(|axis| high[axis].max(at[axis] + 1));
            }
        }
        let extent = std::array::from_fn(|axis| if high[0] == 0 { 0..grid.shape[axis] } else { low[axis]..high[axis] });
        Self { grid, reordering, greys, extent }
    }

    /// Shows the values of `map` that are not 0, in slices through the first of `places` and spread between them.
    pub fn brain(&self, map: &[f32], places: impl IntoIterator<Item = [f64; 3]>, label: &str) -> Brain {
        let map = self.reordering.apply(map);
        let slices = self.planes(places).into_iter().map(|plane| self.slice(&map, plane)).collect();
        Brain { slices, scale: scale(&map, label) }
    }

    /// The strongest value of `map` along each line of sight: from the side, from behind and from above.
    pub fn glass(&self, map: &[f32], label: &str) -> Brain {
        let map = self.reordering.apply(map);
        let views =
            [("the side", ["P", "A"], [1, 2, 0]), ("behind", ["L", "R"], [0, 2, 1]), ("above", ["L", "R"], [0, 1, 2])];
        let (size, [columns, rows, _]) = (self.grid.voxel_size(), self.grid.shape);
        let project = |(view, sides, axes): (&str, [&str; 2], [usize; 3])| {
            let [across, up, through] =
                axes.map(|axis| self.extent[axis].clone().map(move |at| at * [1, columns, columns * rows][axis]));
            let (mut background, mut overlay) = (Vec::new(), Vec::new());
            for first in up.rev().flat_map(|row| across.clone().map(move |column| row + column)) {
                let line = through.clone().map(|step| first + step);
                let strongest =
                    line.clone().map(|voxel| map[voxel]).fold(0.0, |a: f32, b| if b.abs() > a.abs() { b } else { a });
                overlay.extend((strongest != 0.0).then_some((background.len() as u32, strongest)));
                let depth = line.filter(|&voxel| self.greys[voxel] > 0).count();
                background.push(if depth == 0 { 0 } else { (70 + 90 * depth / through.len()) as u8 });
            }
            let (pixel, sides) = ([size[axes[0]] as f32, size[axes[1]] as f32], sides.map(String::from));
            Slice { label: format!("from {view}"), sides, columns: across.len(), pixel, background, overlay }
        };
        Brain { slices: views.map(project).into(), scale: scale(&map, label) }
    }

    /// All of `map` for the viewer, which at first colours the voxels that are not 0 in `thresholded`. Of a grid that
    /// is too fine, each small block keeps its strongest voxel, so no result goes missing.
    pub fn volume(&self, map: &[f32], thresholded: &[f32], places: Vec<(String, [f64; 3])>, label: &str) -> Volume {
        let [map, thresholded] = [map, thresholded].map(|values| self.reordering.apply(values));
        let shape_by = |step: usize| self.extent.each_ref().map(|extent| extent.len().div_ceil(step));
        let step = (1..).find(|&step| shape_by(step).iter().product::<usize>() <= MOST_VIEWED_VOXELS).unwrap_or(1);
        let ([across, along, up], shape) = (&self.extent, shape_by(step));
        let strength = |voxel: usize| (thresholded[voxel] != 0.0, map[voxel].abs().max(0.0));
        let mut chosen = vec![usize::MAX; shape.iter().product()];
        for (plane, row) in up.clone().flat_map(|plane| along.clone().map(move |row| (plane, row))) {
            let first = (plane * self.grid.shape[1] + row) * self.grid.shape[0];
            let blocks = &mut chosen[((plane - up.start) / step * shape[1] + (row - along.start) / step) * shape[0]..];
            for (block, start) in blocks.iter_mut().zip(across.clone().step_by(step)) {
                for voxel in first + start..first + across.end.min(start + step) {
                    if *block == usize::MAX || strength(voxel) > strength(*block) {
                        *block = voxel;
                    }
                }
            }
        }
        let middle_of_first = self.extent.each_ref().map(|extent| extent.start as f64 + (step - 1) as f64 / 2.0);
        Volume {
            shape,
            affine: Affine::diagonal([step as f64; 3], middle_of_first).then(&self.grid.affine).0,
            background: chosen.iter().map(|&voxel| self.greys[voxel]).collect(),
            values: chosen.iter().map(|&voxel| map[voxel]).collect(),
            significant: chosen.iter().map(|&voxel| thresholded[voxel] != 0.0).collect(),
            places,
            scale: scale(&map, label),
        }
    }

    fn planes(&self, places: impl IntoIterator<Item = [f64; 3]>) -> Vec<usize> {
        let (all, nearest) = (self.extent[2].clone(), self.grid.nearest());
        let mut planes: Vec<usize> = Vec::new();
        for plane in places.into_iter().map(|place| nearest(place)[2] as usize).filter(|plane| all.contains(plane)) {
            if planes.len() < SLICES && planes.iter().all(|other| other.abs_diff(plane) * 3 * SLICES >= all.len()) {
                planes.push(plane);
            }
        }
        while planes.len() < SLICES.min(all.len()) {
            let to_edge = |plane: usize| (plane - all.start).min(all.end - 1 - plane) / 2 + 1;
            let room =
                |&plane: &usize| planes.iter().map(|other| other.abs_diff(plane)).fold(to_edge(plane), usize::min);
            planes.extend(all.clone().max_by_key(room));
        }
        planes.sort_unstable();
        planes
    }

    fn slice(&self, map: &[f32], plane: usize) -> Slice {
        let ([across, along, _], shape) = (&self.extent, self.grid.shape);
        let rows = along.clone().rev().map(|row| (plane * shape[1] + row) * shape[0]);
        let voxels = rows.flat_map(|first| first + across.start..first + across.end);
        let values = (0..).zip(voxels.clone().map(|voxel| map[voxel]));
        let centre = [across.start.midpoint(across.end), along.start.midpoint(along.end), plane];
        let size = self.grid.voxel_size();
        Slice {
            label: format!("z = {}", self.grid.affine.apply(centre.map(|index| index as f64))[2].round() + 0.0),
            sides: ["L".into(), "R".into()],
            columns: across.len(),
            pixel: [size[0] as f32, size[1] as f32],
            background: voxels.map(|voxel| self.greys[voxel]).collect(),
            overlay: values.filter(|(_, value)| *value != 0.0 && value.is_finite()).collect(),
        }
    }
}

fn scale(map: &[f32], label: &str) -> Scale {
    let shown = || map.iter().copied().filter(|value| *value != 0.0 && value.is_finite());
    let (low, high) = (shown().fold(f32::INFINITY, f32::min), shown().fold(f32::NEG_INFINITY, f32::max));
    let range = match (low < 0.0, low < high) {
        (true, _) => [low.min(-high), high.max(-low)],
        (false, true) => [low, high],
        (false, false) => [0.0, if high > 0.0 { high } else { 1.0 }],
    };
    Scale { label: label.into(), range }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_left_front_is_at_the_top_left_however_it_is_stored() {
        let reversed = Affine::diagonal([-2.0, 2.0, 2.0], [3.0, -3.0, 0.0]);
        let turned = Affine([[0.0, 2.0, 0.0, -3.0], [0.0, 0.0, -2.0, 3.0], [2.0, 0.0, 0.0, 0.0]]);
        for affine in [reversed, turned] {
            let (grid, place, mut map) = (Grid { shape: [4; 3], affine }, [-3.0, 3.0, 4.0], [0.0; 64]);
            map[grid.voxel(grid.nearest()(place)).unwrap()] = 5.0;
            let brain = AxialSlices::new(&grid, &[9; 64]).brain(&map, [place], "z");
            let labels: Vec<_> = brain.slices.iter().map(|slice| slice.label.as_str()).collect();
            assert_eq!(labels, ["z = 0", "z = 2", "z = 4", "z = 6"]);
            assert_eq!(brain.slices[2].overlay, [(0, 5.0)]);
            let glass = AxialSlices::new(&grid, &[9; 64]).glass(&map, "z");
            assert_eq!(glass.slices.iter().map(|view| view.overlay[0].0).collect::<Vec<_>>(), [7, 4, 0]);
        }
    }

    #[test]
    fn the_viewer_keeps_a_lone_voxel_in_its_place_even_of_a_fine_grid() {
        for (length, slack) in [(20, 0.0), (110, 0.5)] {
            let grid = Grid { shape: [length; 3], affine: Affine::diagonal([-1.0, 1.0, 1.0], [9.0, -5.0, 0.0]) };
            let (place, mut map) = ([-4.0, 6.0, 15.0], vec![0.0; grid.voxels()]);
            map[grid.voxel(grid.nearest()(place)).unwrap()] = -5.0;
            let greys: Vec<u8> = (0..grid.voxels()).map(|voxel| u8::from(voxel >= length * length)).collect();
            let volume = AxialSlices::new(&grid, &greys).volume(&map, &map, Vec::new(), "z");
            let voxel = volume.significant.iter().position(|&passes| passes).unwrap();
            let found = Grid { shape: volume.shape, affine: Affine(volume.affine) }.position(voxel);
            assert!(volume.values[voxel] == -5.0 && volume.values.len() <= MOST_VIEWED_VOXELS);
            assert!((0..3).all(|axis| (found[axis] - place[axis]).abs() == slack), "{found:?}");
        }
    }
}
