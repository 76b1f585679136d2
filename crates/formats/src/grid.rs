//! Where voxels lie. World coordinates are millimetres towards the right, front and top.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Two grids are the same when no voxel of theirs is further apart than this, in millimetres.
const SAME_PLACE: f64 = 0.01;

/// The first three rows of a 4 × 4 map of points.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affine(pub [[f64; 4]; 3]);

impl Affine {
    pub const IDENTITY: Self = Self::diagonal([1.0; 3], [0.0; 3]);

    pub const fn diagonal(scale: [f64; 3], shift: [f64; 3]) -> Self {
        Self([[scale[0], 0.0, 0.0, shift[0]], [0.0, scale[1], 0.0, shift[1]], [0.0, 0.0, scale[2], shift[2]]])
    }

    pub fn apply(&self, point: [f64; 3]) -> [f64; 3] {
        self.0.map(|row| row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3])
    }

    /// This map, followed by `next`.
    pub fn then(&self, next: &Affine) -> Affine {
        Affine(next.0.map(|row| {
            std::array::from_fn(|j| {
                (0..3).map(|k| row[k] * self.0[k][j]).sum::<f64>() + if j == 3 { row[3] } else { 0.0 }
            })
        }))
    }

    fn cofactor(&self, row: usize, column: usize) -> f64 {
        let at = |down: usize, right: usize| self.0[(row + down) % 3][(column + right) % 3];
        at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1)
    }

    pub fn determinant(&self) -> f64 {
        (0..3).map(|column| self.0[0][column] * self.cofactor(0, column)).sum()
    }

    pub fn is_invertible(&self) -> bool {
        self.0.as_flattened().iter().all(|value| value.is_finite())
            && self.determinant().abs() > 1e-6 * self.column_lengths().iter().product::<f64>()
    }

    pub fn inverse(&self) -> Affine {
        let determinant = self.determinant();
        Affine(std::array::from_fn(|i| {
            let [x, y, z] = std::array::from_fn(|j| self.cofactor(j, i) / determinant);
            [x, y, z, -(x * self.0[0][3] + y * self.0[1][3] + z * self.0[2][3])]
        }))
    }

    pub fn column_lengths(&self) -> [f64; 3] {
        std::array::from_fn(|j| self.0.iter().map(|row| row[j] * row[j]).sum::<f64>().sqrt())
    }
}

/// Voxels are numbered with the first axis fastest. That axis need not be x, nor run to the right: ask the affine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub shape: [usize; 3],
    /// From indices to the world.
    pub affine: Affine,
}

impl Grid {
    pub fn voxels(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn voxel_size(&self) -> [f64; 3] {
        self.affine.column_lengths()
    }

    pub fn voxel_volume(&self) -> f64 {
        self.affine.determinant().abs()
    }

    pub fn indices(&self, voxel: usize) -> [usize; 3] {
        [voxel % self.shape[0], voxel / self.shape[0] % self.shape[1], voxel / (self.shape[0] * self.shape[1])]
    }

    /// The number of the voxel with these indices, if the grid has it.
    pub fn voxel(&self, indices: [i64; 3]) -> Option<usize> {
        let inside = (0..3).all(|axis| (0..self.shape[axis] as i64).contains(&indices[axis]));
        inside
            .then(|| indices[0] as usize + self.shape[0] * (indices[1] as usize + self.shape[1] * indices[2] as usize))
    }

    pub fn position(&self, voxel: usize) -> [f64; 3] {
        self.affine.apply(self.indices(voxel).map(|index| index as f64))
    }

    /// A function from a point to the indices of its nearest voxel, on the grid or off it. Halfway goes to the even
    /// index, after rounding to six decimals so that noise in the affine cannot decide.
    pub fn nearest(&self) -> impl Fn([f64; 3]) -> [i64; 3] + use<> {
        let inverse = self.affine.inverse();
        move |point| inverse.apply(point).map(|index| ((index * 1e6).round() / 1e6).round_ties_even() as i64)
    }

    /// The same voxels, with axes that run as nearly as they can to the right, front and top.
    pub fn to_ras(&self) -> Grid {
        let size = self.voxel_size();
        let along = |order: &[usize; 3]| (0..3).map(|i| self.affine.0[i][order[i]].abs() / size[order[i]]).sum::<f64>();
        let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let order = orders.into_iter().max_by(|a, b| along(a).total_cmp(&along(b))).expect("six orders");
        let mut to_stored = Affine([[0.0; 4]; 3]);
        for (axis, stored) in order.into_iter().enumerate() {
            let reversed = self.affine.0[axis][stored] < 0.0;
            to_stored.0[stored][axis] = if reversed { -1.0 } else { 1.0 };
            to_stored.0[stored][3] = if reversed { self.shape[stored] as f64 - 1.0 } else { 0.0 };
        }
        Grid { shape: order.map(|stored| self.shape[stored]), affine: to_stored.then(&self.affine) }
    }

    /// How to put this grid's values in the order of `target`, if the two differ only in the order and direction of
    /// their axes. Equal shapes prove nothing: one grid may be the other's mirror image.
    pub fn reordering_to(&self, target: &Grid) -> Option<Reordering> {
        let to_own = Affine(target.affine.then(&self.affine.inverse()).0.map(|row| row.map(f64::round)));
        let (through_own, mut corners) = (to_own.then(&self.affine), Vec::new());
        for corner in 0..8 {
            let corner = std::array::from_fn(|axis| ((corner >> axis & 1) * (target.shape[axis] - 1)) as f64);
            let (here, there) = (through_own.apply(corner), target.affine.apply(corner));
            if (0..3).any(|axis| (here[axis] - there[axis]).abs() > SAME_PLACE) {
                return None;
            }
            corners.push(self.voxel(to_own.apply(corner).map(|index| index as i64))? as isize);
        }
        let single_steps = (0..3).all(|j| target.shape[j] == 1 || to_own.column_lengths()[j] == 1.0);
        let stride = |axis: usize| (corners[1 << axis] - corners[0]) / (target.shape[axis] as isize - 1).max(1);
        (single_steps && self.voxels() == target.voxels()).then(|| Reordering {
            shape: target.shape,
            first: corners[0],
            strides: std::array::from_fn(stride),
        })
    }

    /// This grid's `values` at the voxels of `target`: the nearest, or the default beyond the edge.
    pub fn resample_nearest<T: Copy + Default>(&self, values: &[T], target: &Grid) -> Vec<T> {
        if let Some(reordering) = self.reordering_to(target) {
            return reordering.apply(values);
        }
        let nearest = self.nearest();
        let sources = (0..target.voxels()).map(|voxel| self.voxel(nearest(target.position(voxel))));
        sources.map(|source| source.map_or_else(T::default, |voxel| values[voxel])).collect()
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let round = |value: f64| (value * 1e3).round() / 1e3 + 0.0;
        let ([i, j, k], [a, b, c]) = (self.shape, self.voxel_size().map(round));
        let [[x, y, z], [u, v, w]] = [0, self.voxels() - 1].map(|voxel| self.position(voxel).map(round));
        write!(f, "{i} × {j} × {k} voxels of {a} × {b} × {c} mm from ({x}, {y}, {z}) to ({u}, {v}, {w})")
    }
}

/// From [`Grid::reordering_to`].
#[derive(Clone, Copy, Debug)]
pub struct Reordering {
    shape: [usize; 3],
    first: isize,
    strides: [isize; 3],
}

impl Reordering {
    pub fn changes_nothing(&self) -> bool {
        let plain = [1, self.shape[0], self.shape[0] * self.shape[1]];
        (0..3).all(|axis| self.shape[axis] == 1 || self.strides[axis] == plain[axis] as isize)
    }

    pub fn apply<T: Copy>(&self, values: &[T]) -> Vec<T> {
        assert_eq!(values.len(), self.shape.iter().product::<usize>(), "one volume");
        let ([columns, rows, planes], mut reordered) =
            (self.shape.map(|n| n as isize), Vec::with_capacity(values.len()));
        for row in 0..rows * planes {
            let first = self.first + row % rows * self.strides[1] + row / rows * self.strides[2];
            reordered.extend((0..columns).map(|column| values[(first + column * self.strides[0]) as usize]));
        }
        reordered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURNED: Grid = Grid {
        shape: [4, 3, 5],
        affine: Affine([[0.1, 0.0, -2.0, 9.0], [3.0, 0.0, 0.1, -4.0], [0.0, -2.5, 0.0, 7.0]]),
    };

    #[test]
    fn reordering_keeps_every_value_in_its_place() {
        for shape in [[4, 3, 5], [4, 1, 5]] {
            let grid = Grid { shape, ..TURNED };
            let ras = grid.to_ras();
            assert!((0..3).all(|axis| ras.affine.0[axis][axis] > 1.0));
            let reordering = grid.reordering_to(&ras).unwrap();
            for (voxel, source) in reordering.apply(&(0..grid.voxels()).collect::<Vec<_>>()).into_iter().enumerate() {
                assert!((0..3).all(|axis| (ras.position(voxel)[axis] - grid.position(source)[axis]).abs() < 1e-9));
            }
            assert!(!reordering.changes_nothing() && grid.reordering_to(&grid).unwrap().changes_nothing());
        }
    }

    #[test]
    fn other_grids_are_told_apart() {
        let moved = |by| Grid { affine: TURNED.affine.then(&Affine::diagonal([1.0; 3], [by, 0.0, 0.0])), ..TURNED };
        assert!(TURNED.reordering_to(&moved(0.001)).is_some());
        let mirrored = Grid { affine: TURNED.affine.then(&Affine::diagonal([-1.0, 1.0, 1.0], [0.0; 3])), ..TURNED };
        for other in [moved(0.1), moved(2.0), mirrored, Grid { shape: [4, 3, 4], ..TURNED }] {
            assert!(TURNED.reordering_to(&other).is_none(), "{other}");
        }
    }

    #[test]
    fn halfway_goes_to_the_even_index() {
        let grid = Grid { shape: [4, 1, 1], affine: Affine::diagonal([-2.0, 2.0, 2.0], [6.0, 0.0, 0.0]) };
        assert_eq!([5.0, 3.0, 1.0, 9.0].map(|x| grid.nearest()([x, 0.0, 0.0])[0]), [0, 2, 2, -2]);
        let coarse = Grid { shape: [3, 1, 1], affine: Affine::diagonal([4.0; 3], [0.0; 3]) };
        assert_eq!(grid.resample_nearest(&[1, 2, 3, 4], &coarse), [4, 2, 0]);
    }
}
