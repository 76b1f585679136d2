//! A subject's inflated and flat cortex, as pictures to lay maps over.

pub mod mesh;
mod picture;

use cohortex_formats::gifti::{self, Mesh};
use cohortex_formats::grid::Grid;
use cohortex_task::{Blob, Context, Cx, File, Input, Io, Job, Kind, Later, Matches, Needs, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::require;
use crate::voxels::Voxels;
use mesh::Point;
pub use picture::Picture;
use picture::{HEIGHT, Panel, WIDTH, extent};

/// GIFTI surfaces of one hemisphere or both.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Surfaces {
    /// The left hemisphere.
    left: Option<Hemisphere>,
    /// The right hemisphere.
    right: Option<Hemisphere>,
}

/// One mesh in several shapes.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Hemisphere {
    /// The folded surface, in the millimetres of `bold`. Each point shows the voxel that it lies in.
    midthickness: Input,
    /// Drawn from the side and from the middle.
    inflated: Option<Input>,
    /// The cut and flattened surface.
    flat: Option<Input>,
}

/// For the left and the right, the folded, inflated and flat surfaces.
type Sides<T> = [[Option<T>; 3]; 2];

pub struct Found(Sides<Matches>);

impl Surfaces {
    pub fn check(&self) -> Result<()> {
        [("surfaces.left", &self.left), ("surfaces.right", &self.right)].into_iter().try_for_each(|(key, side)| {
            let has_shape = side.as_ref().is_none_or(|side| side.inflated.is_some() || side.flat.is_some());
            require(key, has_shape, "needs `inflated` or `flat`")
        })
    }

    pub async fn find(&self, cx: &Cx) -> Result<Found> {
        let mut found = Sides::default();
        for (found, side) in found.iter_mut().zip([&self.left, &self.right]) {
            let Some(side) = side else { continue };
            *found = [
                Some(cx.find(&side.midthickness, Kind::File).await?),
                cx.find_optional(&side.inflated, Kind::File).await?,
                cx.find_optional(&side.flat, Kind::File).await?,
            ];
        }
        Ok(Found(found))
    }
}

impl Found {
    pub fn all(&self) -> impl Iterator<Item = &Matches> {
        self.0.iter().flatten().flatten()
    }

    /// This subject's [`Picture`]s, if there are surfaces.
    pub fn order(&self, cx: &Cx, voxels: &Blob) -> Result<Option<Later<Blob>>> {
        let mut files = Sides::default();
        for (file, matches) in files.iter_mut().flatten().zip(self.0.iter().flatten()) {
            *file = matches.as_ref().map(|matches| cx.source(matches)).transpose()?.map(|source| source.file());
        }
        Ok(self.all().next().map(|_| cx.task(DrawCortex { files, voxels: voxels.clone() })))
    }
}

#[derive(Serialize, Deserialize)]
pub struct DrawCortex {
    files: Sides<Later<File>>,
    voxels: Blob,
}

impl Job for DrawCortex {
    const OP: &str = "encoding.fit.cortex";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(8 * self.files.iter().flatten().flatten().map(|file| file.blob.size).sum::<u64>())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let anatomy = io.get::<Voxels>(&self.voxels)?.image;
        let grid = anatomy.context("`surfaces` need `bold` to be images, whose voxels have a place")?.header.grid;
        let mut pictures = [None, None];
        for (side, [folded, shapes @ ..]) in self.files.iter().enumerate() {
            let Some(folded_file) = folded else { continue };
            let folded = read(io, folded_file)?;
            check_place(io, folded_file, &folded, &grid, side)?;
            let (places, concavity) = (&folded.vertices, &mesh::concavity(&folded));
            for (kind, file) in shapes.iter().enumerate().filter_map(|(kind, file)| Some((kind, file.as_ref()?))) {
                let shape = &read(io, file)?;
                let (own, wanted) = (shape.vertices.len(), places.len());
                ensure!(own == wanted, "{file} has {own} vertices, but {folded_file} has {wanted}");
                let picture = pictures[kind].get_or_insert_with(|| Picture::new(["inflated", "flat"][kind]));
                let views = if kind == 0 { inflated_views(side).to_vec() } else { vec![flat_view(shape)] };
                for (at, &axes) in views.iter().enumerate() {
                    let columns = side * WIDTH / 2..(side + 1) * WIDTH / 2;
                    let rows = at * HEIGHT / views.len()..(at + 1) * HEIGHT / views.len();
                    let is_drawn = picture.draw(&Panel { shape, places, concavity, axes, columns, rows }, &grid);
                    ensure!(is_drawn, "{file} is a tangle of triangles, not a smooth surface");
                }
            }
        }
        io.put_value(&Vec::from_iter(pictures.into_iter().flatten()))
    }
}

fn read(io: &Io, file: &File) -> Result<Mesh> {
    ensure!(file.blob.size <= gifti::SIZE_LIMIT, "{file} is larger than the limit for a surface, 256 MiB");
    gifti::read(&io.read(file)?).with_context(|| file.to_string())
}

/// A surface in another space would show the wrong voxels.
fn check_place(io: &Io, file: &File, folded: &Mesh, grid: &Grid, side: usize) -> Result<()> {
    let nearest = grid.nearest();
    let inside = folded.vertices.iter().filter(|&&vertex| grid.voxel(nearest(vertex)).is_some()).count();
    let name = ["left", "right"][side];
    ensure!(inside > 0, "{file} lies outside the images; the {name} `midthickness` must be in the space of `bold`");
    if 2 * inside < folded.vertices.len() {
        io.warn(format!("most of {file} lies outside the images; check that it is in the space of `bold`"));
    }
    Ok(())
}

/// From the side, and from the middle.
fn inflated_views(side: usize) -> [[Point; 3]; 2] {
    let outwards = [-1.0, 1.0][side];
    [outwards, -outwards].map(|x| [[0.0, x, 0.0], [0.0, 0.0, 1.0], [x, 0.0, 0.0]])
}

/// Along the axis on which the surface is thinnest.
fn flat_view(flat: &Mesh) -> [Point; 3] {
    let thickness = |axis: usize| {
        let [low, high] = extent(flat.triangles.as_flattened().iter().map(|&vertex| flat.vertices[vertex][axis]));
        high - low
    };
    let mut order = [0, 1, 2];
    order[(0..3).rev().min_by(|&a, &b| thickness(a).total_cmp(&thickness(b))).unwrap_or(2)..].rotate_left(1);
    order.map(|axis| [0, 1, 2].map(|other| f64::from(other == axis)))
}
