//! Effective connectivity: dynamic causal models, their group effects, and multivariate dynamical systems.

mod dcm;
mod drawing;
mod events;
mod mds;
mod peb;
mod series;
pub mod simulate;

use cohortex_numerics::special::log_sum_exp;
use cohortex_task::Area;

pub fn area() -> Area {
    Area::default().step::<dcm::Dcm>().step::<mds::Mds>().step::<peb::Peb>()
}

/// Probabilities from their logarithms, known up to a constant.
fn softmax(logarithms: &[f64]) -> Vec<f64> {
    let total = log_sum_exp(logarithms);
    logarithms.iter().map(|value| (value - total).exp()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The first name that occurs twice.
fn repeated<T: PartialEq>(names: &[T]) -> Option<&T> {
    names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)).map(|(_, name)| name)
}
