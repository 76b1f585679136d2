//! A picture of the cortex that knows the voxel under each pixel, so that any map can be laid over it.

use std::ops::Range;

use cohortex_figure::Slice;
use cohortex_formats::gifti::Mesh;
use cohortex_formats::grid::Grid;
use serde::{Deserialize, Serialize};

use super::mesh::{Point, dot, normals};

pub const WIDTH: usize = 336;
pub const HEIGHT: usize = 208;
const MARGIN: f64 = 3.0;
/// A surface's triangles may span its panel this many times over. A real one's do so about three times.
const MOST_LAYERS: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Picture {
    label: String,
    greys: Vec<u8>,
    /// By its index in the grid.
    voxels: Vec<Option<u32>>,
}

/// One view of one hemisphere.
pub struct Panel<'a> {
    /// As it is drawn.
    pub shape: &'a Mesh,
    /// Where each vertex lies in the head, and how concave the cortex is there.
    pub places: &'a [Point],
    pub concavity: &'a [f64],
    /// The directions to the right, upwards and towards the viewer.
    pub axes: [Point; 3],
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

impl Picture {
    pub fn new(label: &str) -> Self {
        Self { label: label.into(), greys: vec![0; WIDTH * HEIGHT], voxels: vec![None; WIDTH * HEIGHT] }
    }

    /// False if the triangles are a tangle and no surface.
    #[must_use]
    pub fn draw(&mut self, panel: &Panel, grid: &Grid) -> bool {
        let (screen, normals, nearest) = (panel.project(), normals(panel.shape), grid.nearest());
        let mut depths = vec![f64::NEG_INFINITY; WIDTH * HEIGHT];
        let mut budget = MOST_LAYERS * panel.columns.len() * panel.rows.len();
        for corners in &panel.shape.triangles {
            let points = corners.map(|corner| screen[corner]);
            let [columns, rows] = [0, 1].map(|axis| {
                let [low, high] = extent(points.iter().map(|point| point[axis]));
                low.ceil() as usize..high as usize + 1
            });
            let Some(left) = budget.checked_sub(columns.len() * rows.len()) else { return false };
            budget = left;
            for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
                let Some(shares) = shares_within(points, column as f64, row as f64) else { continue };
                let blend = |value: &dyn Fn(usize) -> f64| dot(shares, corners.map(value));
                let (pixel, depth) = (row * WIDTH + column, blend(&|vertex| screen[vertex][2]));
                if depth > depths[pixel] {
                    depths[pixel] = depth;
                    let light = 0.45 + 0.55 * blend(&|vertex| dot(normals[vertex], panel.axes[2]).abs());
                    let tone = if blend(&|vertex| panel.concavity[vertex]) > 0.0 { 115.0 } else { 175.0 };
                    self.greys[pixel] = (light * tone) as u8;
                    let place = [0, 1, 2].map(|axis| blend(&|vertex| panel.places[vertex][axis]));
                    self.voxels[pixel] = grid.voxel(nearest(place)).map(|voxel| voxel as u32);
                }
            }
        }
        true
    }

    /// With the values of `volume` that are not 0.
    pub fn under(&self, volume: &[f32]) -> Slice {
        let values = (0..).zip(&self.voxels).filter_map(|(pixel, voxel)| Some((pixel, volume[(*voxel)? as usize])));
        Slice {
            label: self.label.clone(),
            sides: ["L".into(), "R".into()],
            columns: WIDTH,
            pixel: [1.0; 2],
            background: self.greys.clone(),
            overlay: values.filter(|(_, value)| *value != 0.0 && value.is_finite()).collect(),
        }
    }
}

/// The least and the largest.
pub fn extent(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], value| [low.min(value), high.max(value)])
}

impl Panel<'_> {
    /// Each vertex's column, row and nearness, with the triangles filling the panel.
    fn project(&self) -> Vec<Point> {
        let turned: Vec<_> =
            self.shape.vertices.iter().map(|&vertex| self.axes.map(|axis| dot(axis, vertex))).collect();
        let used = self.shape.triangles.as_flattened();
        let [across, up] = [0, 1].map(|axis| extent(used.iter().map(|&vertex| turned[vertex][axis])));
        let room = |pixels: &Range<usize>, [low, high]: [f64; 2]| {
            (pixels.len() as f64 - 2.0 * MARGIN) / (high - low).max(1e-6)
        };
        let zoom = room(&self.columns, across).min(room(&self.rows, up));
        let middle = |pixels: &Range<usize>| (pixels.start + pixels.end - 1) as f64 / 2.0;
        let place = |[x, y, z]: Point| {
            let (x, y) = (x - across[0].midpoint(across[1]), y - up[0].midpoint(up[1]));
            [middle(&self.columns) + zoom * x, middle(&self.rows) - zoom * y, z]
        };
        turned.into_iter().map(place).collect()
    }
}

/// The barycentric coordinates of a point, if it is in the triangle.
fn shares_within(corners: [Point; 3], x: f64, y: f64) -> Option<[f64; 3]> {
    let area = |a: Point, b: Point| (a[0] - x) * (b[1] - y) - (a[1] - y) * (b[0] - x);
    let areas = [area(corners[1], corners[2]), area(corners[2], corners[0]), area(corners[0], corners[1])];
    let shares = areas.map(|own| own / areas.iter().sum::<f64>());
    shares.iter().all(|share| (-1e-9..=1.0 + 1e-9).contains(share)).then_some(shares)
}
