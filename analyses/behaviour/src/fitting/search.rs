//! The peak of a posterior over a [`Space`](super::Space), and Laplace's approximation there.

use std::f64::consts::TAU;

use cohortex_numerics::linalg::Cholesky;
use cohortex_numerics::optimise::{Function, Point, curvature, maximise};
use cohortex_task::Random;

/// How often a start is drawn again where the model fails.
const REDRAWS: usize = 100;

/// The log prior density of a place.
pub fn log_prior(at: &[f64]) -> f64 {
    -0.5 * at.iter().map(|deviation| deviation * deviation + TAU.ln()).sum::<f64>()
}

/// Turns a point's log likelihood into its log joint density.
pub fn add_prior(point: &mut Point) {
    point.value += log_prior(&point.at);
    point.gradient.iter_mut().zip(&point.at).for_each(|(slope, deviation)| *slope -= deviation);
}

/// The highest peak from the priors' centres and `starts − 1` draws. `None` if the model fails wherever it is tried.
pub fn search(joint: Function, dimensions: usize, starts: u32, random: Random) -> Option<Point> {
    let starts = if dimensions == 0 { 1 } else { starts };
    let mut streams: Vec<_> = (0..starts).map(|start| random.stream(start.into())).collect();
    let mut points = vec![Point::new(vec![0.0; dimensions]); streams.len()];
    for round in 0..REDRAWS {
        let mut drawn = Vec::new();
        for (start, (point, stream)) in
            points.iter_mut().zip(&mut streams).enumerate().filter(|(_, (p, _))| !p.is_finite())
        {
            if start > 0 || round > 0 {
                point.at.fill_with(|| stream.normal());
            }
            drawn.push(point);
        }
        if drawn.is_empty() {
            break;
        }
        joint(&mut drawn);
    }
    maximise(joint, points)
}

/// What Laplace's approximation adds to the log density at a peak. NaN if the curvature is not positive definite.
pub fn log_width(joint: Function, at: &[f64]) -> f64 {
    if at.is_empty() {
        return 0.0;
    }
    // The wider step is less misled by a kink; the narrower fits beside a region where the model fails.
    let curvature = [2e-4, 2e-6].into_iter().find_map(|step| curvature(joint, at, step));
    let factor = curvature.and_then(|curvature| Cholesky::new(&curvature));
    factor.map_or(f64::NAN, |factor| 0.5 * (at.len() as f64 * TAU.ln() - factor.log_determinant()))
}

/// The log of the mean likelihood over draws from the prior: the evidence, where nothing better can be had.
pub fn sampled_evidence(
    log_likelihood: impl FnOnce(&[Vec<f64>]) -> Vec<f64>,
    dimensions: usize,
    random: Random,
) -> f64 {
    const DRAWS: usize = 1 << 15;
    let mut stream = random.named("evidence").stream(0);
    let places: Vec<Vec<f64>> = (0..DRAWS).map(|_| (0..dimensions).map(|_| stream.normal()).collect()).collect();
    cohortex_numerics::special::log_sum_exp(&log_likelihood(&places)) - (DRAWS as f64).ln()
}
