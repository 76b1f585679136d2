//! Rigid motion as six numbers.

use cohortex_formats::grid::Affine;

/// The map p → `matrix`·(p − `centre`) + `centre` + `shift`.
pub fn about(centre: [f64; 3], matrix: [[f64; 3]; 3], shift: [f64; 3]) -> Affine {
    Affine([0, 1, 2].map(|axis| {
        let [a, b, c] = matrix[axis];
        [a, b, c, centre[axis] + shift[axis] - a * centre[0] - b * centre[1] - c * centre[2]]
    }))
}

/// Shifts along x, y and z in millimetres, then right-handed turns about them in radians, which apply x first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rigid(pub [f64; 6]);

impl Rigid {
    pub fn about(&self, centre: [f64; 3]) -> Affine {
        let [x, y, z, angles @ ..] = self.0;
        let [(sx, cx), (sy, cy), (sz, cz)] = angles.map(f64::sin_cos);
        let rotation = [
            [cz * cy, cz * sy * sx - sz * cx, cz * sy * cx + sz * sx],
            [sz * cy, sz * sy * sx + cz * cx, sz * sy * cx - cz * sx],
            [-sy, cy * sx, cy * cx],
        ];
        about(centre, rotation, [x, y, z])
    }

    pub fn of(map: &Affine, centre: [f64; 3]) -> Self {
        let (moved, r) = (map.apply(centre), &map.0);
        let [x, y, z] = [0, 1, 2].map(|axis| moved[axis] - centre[axis]);
        Self([x, y, z, r[2][1].atan2(r[2][2]), (-r[2][0]).asin(), r[1][0].atan2(r[0][0])])
    }

    /// Framewise displacement in millimetres, with turns measured at 50 mm (Power et al. 2012).
    pub fn displacement(&self, other: &Self) -> f64 {
        (0..6).map(|index| (self.0[index] - other.0[index]).abs() * if index < 3 { 1.0 } else { 50.0 }).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_right_handed_and_read_back() {
        let quarter = std::f64::consts::FRAC_PI_2;
        let moved = Rigid([0.0, 0.0, 0.0, quarter, 0.0, quarter]).about([0.0; 3]).apply([1.0, 2.0, 0.0]);
        assert!(crate::space::distance(moved, [0.0, 1.0, 2.0]) < 1e-12);
        let (motion, centre) = (Rigid([1.0, -2.0, 3.0, 0.1, -0.2, 0.3]), [5.0, -20.0, 9.0]);
        assert!(Rigid::of(&motion.about(centre), centre).displacement(&motion) < 1e-12);
    }
}
