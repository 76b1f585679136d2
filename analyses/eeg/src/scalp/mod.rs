//! Where electrodes lie on a unit sphere, and what follows from that: maps, neighbours and interpolation.

mod spline;
mod standard;
#[cfg(test)]
mod tests;

use cohortex_figure::{Axis, Content, Heatmap, Scalp};
use cohortex_formats::table::Table;
use cohortex_numerics::linalg::{Matrix, Svd, product};
use cohortex_task::Result;
use serde::{Deserialize, Serialize};

pub use spline::interpolation;
pub use standard::position as standard_position;

use crate::figures::scale_around_zero;

/// Right, front and up.
pub type Point = [f64; 3];

/// Degrees from the vertex at which a map's outline lies: the mastoids' level.
const OUTLINE: f64 = 120.0;
/// Neighbours are at most this many degrees apart, and no third electrode sees them under a wider angle than that.
const NEIGHBOUR_REACH: f64 = 60.0;
const NEIGHBOUR_VIEW: f64 = 110.0;

pub fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Point, b: Point) -> Point {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn unit(point: Point) -> Point {
    point.map(|part| part / dot(point, point).sqrt())
}

/// A channel, and where it lies if that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub name: String,
    pub position: Option<Point>,
}

impl AsRef<str> for Site {
    fn as_ref(&self) -> &str {
        &self.name
    }
}

/// Adds the columns `x`, `y` and `z` to a table of these channels.
pub fn with_positions(table: Table, sites: &[Site]) -> Table {
    let column =
        |axis: usize| sites.iter().map(move |site| site.position.map(|point| (point[axis] * 1e12).round() / 1e12));
    table.with("x", column(0)).with("y", column(1)).with("z", column(2))
}

/// Measured positions. Without any, channels lie where their 10-05 names say.
#[derive(Default)]
pub struct Electrodes(Vec<(String, Point)>);

impl Electrodes {
    /// From the columns `name`, `x`, `y` and `z`, in any unit. x points right, or to the nose if `nose_first`.
    pub fn from_table(table: &Table, nose_first: bool) -> Result<Self> {
        let (x, y, z) = (table.numbers("x")?, table.numbers("y")?, table.numbers("z")?);
        let point = |row: usize| if nose_first { [-y[row], x[row], z[row]] } else { [x[row], y[row], z[row]] };
        let rows = table.column("name")?.iter().enumerate().map(|(row, name)| (name.to_owned(), point(row)));
        let mut known: Vec<_> = rows.filter(|(_, point)| dot(*point, *point).is_normal()).collect();
        if known.iter().any(|(_, point)| (dot(*point, *point) - 1.0).abs() > 1e-9) {
            let centre = sphere_centre(&known)?;
            known.iter_mut().for_each(|(_, point)| *point = unit(std::array::from_fn(|i| point[i] - centre[i])));
        }
        Ok(Self(known))
    }

    pub fn place(&self, names: &[impl AsRef<str>]) -> Vec<Site> {
        let sites = |position: &dyn Fn(&str) -> Option<Point>| {
            let site = |name: &str| Site { name: name.into(), position: position(name) };
            names.iter().map(|name| site(name.as_ref())).collect::<Vec<_>>()
        };
        let count = |sites: &[Site]| sites.iter().filter(|site| site.position.is_some()).count();
        let measured =
            sites(&|name| self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, point)| *point));
        let standard = sites(&standard_position);
        // Caps that number their electrodes have an `A1` or `C3` too, somewhere else.
        if count(&measured) == 0 && 2 * count(&standard) > names.len() { standard } else { measured }
    }
}

/// By least squares; the origin, if the points do not decide it.
fn sphere_centre(points: &[(String, Point)]) -> Result<Point> {
    let size = points.iter().map(|(_, point)| dot(*point, *point).sqrt()).fold(0.0, f64::max);
    let design =
        Matrix::from_fn(points.len(), 4, |row, column| points[row].1.get(column).map_or(size, |part| 2.0 * part));
    let squares = Matrix::from_fn(points.len(), 1, |row, _| dot(points[row].1, points[row].1));
    let svd = Svd::new(design.view())?;
    if points.len() < 8 || svd.rank(1e-2) < 4 {
        return Ok([0.0; 3]);
    }
    let solution = product(&svd.pseudo_inverse(1e-2), &squares);
    Ok(std::array::from_fn(|axis| solution[(axis, 0)]))
}

/// The pairs that are near each other with no electrode between them. Unlike a triangulation, which must choose one
/// diagonal of a square, this gives a symmetric cap symmetric neighbours.
pub fn neighbours(points: &[Point]) -> Vec<(usize, usize)> {
    let is_between = |a: Point, b: Point, third: Point| {
        dot(unit(cross(third, a)), unit(cross(third, b))) < NEIGHBOUR_VIEW.to_radians().cos()
            && dot(third, a) > dot(a, b)
    };
    let pairs = (0..points.len()).flat_map(|a| (a + 1..points.len()).map(move |b| (a, b)));
    let are_neighbours = |&(a, b): &(usize, usize)| {
        let mut others = (0..points.len()).filter(|&third| third != a && third != b);
        dot(points[a], points[b]) >= NEIGHBOUR_REACH.to_radians().cos()
            && !others.any(|third| is_between(points[a], points[b], points[third]))
    };
    pairs.filter(are_neighbours).collect()
}

/// Titled maps with a value for each site: on the scalp, or as rows of colours if too few positions are known.
pub fn maps(sites: &[Site], maps: Vec<(String, Vec<f32>)>, label: &str) -> Content {
    let scale = scale_around_zero(label, maps.iter().flat_map(|(_, values)| values));
    let placed: Vec<_> = sites.iter().enumerate().filter_map(|(index, site)| Some((index, site.position?))).collect();
    if placed.len() < 4 {
        let (x, y) = (Axis::new("Channel").categories(sites.iter().map(|site| &site.name)), Axis::default());
        let (titles, values): (Vec<_>, Vec<_>) = maps.into_iter().unzip();
        return Content::Heatmap(Heatmap {
            x,
            y: y.categories(titles),
            columns: sites.len(),
            values: values.concat(),
            scale,
        });
    }
    let flat = |&(_, [right, front, up]): &(usize, Point)| {
        let (radius, (sin, cos)) = (up.clamp(-1.0, 1.0).acos().to_degrees() / OUTLINE, right.atan2(front).sin_cos());
        [(radius * sin) as f32, (radius * cos) as f32]
    };
    let maps =
        maps.into_iter().map(|(title, values)| (title, placed.iter().map(|&(index, _)| values[index]).collect()));
    Content::Scalp(Scalp { electrodes: placed.iter().map(flat).collect(), maps: maps.collect(), scale })
}
