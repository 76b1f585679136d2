//! From a header's fields to its affine, and back.

use anyhow::{Result, bail};

use crate::grid::Affine;

/// NIfTI's two ways to place an image.
pub struct Forms {
    /// The qform's, then the sform's.
    pub codes: [i16; 2],
    /// The rotation's b, c and d, then the shift.
    pub quaternion: [f64; 6],
    pub sform: Affine,
    /// Starts with the qform's handedness.
    pub pixdim: [f64; 5],
}

/// The affine and its space's code.
pub fn of_nifti(forms: &Forms, mut warn: impl FnMut(String)) -> Result<(Affine, i16)> {
    let qform = qform(forms.quaternion, forms.pixdim);
    match forms.codes {
        [qform_code, code @ (1..)] => {
            if qform_code > 0 && qform.determinant() * forms.sform.determinant() < 0.0 {
                warn("its sform and qform are mirror images; the sform is used, so check left and right".into());
            }
            Ok((forms.sform, code))
        }
        [code @ (1..), _] => Ok((qform, code)),
        // The standard then has x run one way, and nibabel and FSL the other.
        _ => bail!("its header has neither an sform nor a qform, so left and right are unknown; set one of them"),
    }
}

/// SPM's convention. `origin` counts from 1, and is the centre if it was never set.
pub fn of_analyze(shape: [usize; 3], pixdim: [f64; 5], origin: [f64; 3], mut warn: impl FnMut(String)) -> Affine {
    warn("Analyze does not record left and right; x is taken to run from right to left, as in SPM".into());
    let length = shape.map(|n| n as f64);
    let is_set =
        origin != [0.0; 3] && (0..3).all(|axis| -length[axis] < origin[axis] && origin[axis] < 2.0 * length[axis]);
    let origin = if is_set { origin } else { length.map(|n| (n + 1.0) / 2.0) };
    let step = [-pixdim[1].abs(), pixdim[2].abs(), pixdim[3].abs()];
    Affine::diagonal(step, std::array::from_fn(|axis| -step[axis] * (origin[axis] - 1.0)))
}

fn qform([b, c, d, x, y, z]: [f64; 6], pixdim: [f64; 5]) -> Affine {
    // Single precision leaves a half turn a little off unit length, which the root would magnify.
    let rest = 1.0 - (b * b + c * c + d * d);
    let a = if rest < 3e-7 { 0.0 } else { rest.sqrt() };
    let twice = 2.0 / (a * a + b * b + c * c + d * d);
    let rotation = Affine([
        [1.0 - twice * (c * c + d * d), twice * (b * c - a * d), twice * (b * d + a * c), x],
        [twice * (b * c + a * d), 1.0 - twice * (b * b + d * d), twice * (c * d - a * b), y],
        [twice * (b * d - a * c), twice * (c * d + a * b), 1.0 - twice * (b * b + c * c), z],
    ]);
    let handedness = if pixdim[0] < 0.0 { -1.0 } else { 1.0 };
    Affine::diagonal([pixdim[1].abs(), pixdim[2].abs(), pixdim[3].abs() * handedness], [0.0; 3]).then(&rotation)
}

/// The quaternion and shift of a qform equal to `affine`; none if the affine shears.
pub fn quaternion_of(affine: &Affine) -> Option<[f64; 6]> {
    let ([i, j, k], handedness) = (affine.column_lengths(), affine.determinant().signum());
    let r = Affine::diagonal([1.0 / i, 1.0 / j, handedness / k], [0.0; 3]).then(affine).0;
    // Four times the products of a, b, c and d; the row with the largest square is the best conditioned.
    let products = [
        [1.0 + r[0][0] + r[1][1] + r[2][2], r[2][1] - r[1][2], r[0][2] - r[2][0], r[1][0] - r[0][1]],
        [r[2][1] - r[1][2], 1.0 + r[0][0] - r[1][1] - r[2][2], r[0][1] + r[1][0], r[0][2] + r[2][0]],
        [r[0][2] - r[2][0], r[0][1] + r[1][0], 1.0 - r[0][0] + r[1][1] - r[2][2], r[1][2] + r[2][1]],
        [r[1][0] - r[0][1], r[0][2] + r[2][0], r[1][2] + r[2][1], 1.0 - r[0][0] - r[1][1] + r[2][2]],
    ];
    let best = (0..4).max_by(|&m, &n| products[m][m].total_cmp(&products[n][n]))?;
    let [_, b, c, d] =
        products[best].map(|product| product / (2.0 * products[best][best].sqrt()).copysign(products[best][0]));
    let quaternion = [b, c, d, r[0][3], r[1][3], r[2][3]];
    let again = qform(quaternion, [handedness, i, j, k, 0.0]);
    again.0.as_flattened().iter().zip(affine.0.as_flattened()).all(|(a, b)| (a - b).abs() < 1e-4).then_some(quaternion)
}
