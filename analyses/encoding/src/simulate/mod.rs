//! Seeded data with planted effects.

mod cortex;
mod film;

use cohortex_numerics::linalg::Matrix;
use cohortex_task::Stream;

pub use cortex::{Prefers, Site, sites, surfaces};
pub use film::{Clip, Film, taxonomy};

/// Rows of Gaussian noise with unit variance and this correlation between neighbours.
pub fn smooth_noise(rows: usize, columns: usize, correlation: f64, stream: &mut Stream) -> Matrix<f32> {
    let mut last = 0.0;
    Matrix::from_fn(rows, columns, |_, column| {
        let kept = if column == 0 { 0.0 } else { correlation };
        last = kept * last + (1.0 - kept * kept).sqrt() * stream.normal();
        last as f32
    })
}
