//! The shape of a surface.

use cohortex_formats::gifti::Mesh;

pub type Point = [f64; 3];

/// Rounds of averaging with the neighbours, after which only the gyri and sulci are left of the curvature.
const SMOOTHING: usize = 3;

pub fn dot(a: Point, b: Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn difference(a: Point, b: Point) -> Point {
    [0, 1, 2].map(|axis| a[axis] - b[axis])
}

/// Of length 1 and outwards, whichever way the triangles turn; 0 at a vertex without any.
pub fn normals(mesh: &Mesh) -> Vec<Point> {
    let (mut sums, mut volume) = (vec![[0.0; 3]; mesh.vertices.len()], 0.0);
    for corners in &mesh.triangles {
        let [a, b, c] = corners.map(|corner| mesh.vertices[corner]);
        let (u, v) = (difference(b, a), difference(c, a));
        let normal = [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]];
        volume += dot(normal, difference(a, mesh.vertices[0]));
        corners.iter().for_each(|&corner| sums[corner] = [0, 1, 2].map(|axis| sums[corner][axis] + normal[axis]));
    }
    let unit = |sum: Point| sum.map(|value| value / dot(sum, sum).sqrt().max(1e-30).copysign(volume));
    sums.into_iter().map(unit).collect()
}

/// Positive in a sulcus, and negative on a gyrus.
pub fn concavity(mesh: &Mesh) -> Vec<f64> {
    let normals = normals(mesh);
    let rise = |own: usize, other: usize| dot(difference(mesh.vertices[other], mesh.vertices[own]), normals[own]);
    (0..SMOOTHING).fold(over_neighbours(mesh, rise), |values, _| over_neighbours(mesh, |_, other| values[other]))
}

/// For each vertex, the mean of `value` of it and each of its neighbours.
fn over_neighbours(mesh: &Mesh, value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let mut sums = vec![(0.0, 0.0_f64); mesh.vertices.len()];
    for (own, other) in mesh.triangles.iter().flat_map(|&[a, b, c]| [(a, b), (b, c), (c, a)]) {
        sums[own] = (sums[own].0 + value(own, other), sums[own].1 + 1.0);
    }
    sums.into_iter().map(|(sum, count)| sum / count.max(1.0)).collect()
}
