//! Coordinate-based meta-analysis.

pub mod activation;
mod ale;
mod cluster;
mod decode;
pub mod foci;
mod groups;
pub mod mask;
pub mod simulate;
mod stored;

use cohortex_task::{Area, Result, ensure, invalid};

pub fn area() -> Area {
    Area::default().step::<ale::Ale>().step::<cluster::Cluster>().step::<decode::Decode>()
}

const MOST_PERMUTATIONS: u64 = 10_000_000;

fn default_alpha() -> f64 {
    0.05
}

fn check_probability(key: &str, p: f64) -> Result<()> {
    ensure!((1e-100..1.0).contains(&p), invalid(key, format!("`{key}` must lie between 0 and 1")));
    Ok(())
}

fn check_permutations(count: u64) -> Result<()> {
    ensure!(
        count <= MOST_PERMUTATIONS,
        invalid("permutations", format!("the limit is {MOST_PERMUTATIONS} permutations"))
    );
    Ok(())
}

/// Draws for a task of a tenth of a second or so. A round number, so that a usual count leaves no part of a block.
fn block_of(nanoseconds_per_draw: f64) -> u64 {
    let fits = |&draws: &u64| draws as f64 * nanoseconds_per_draw <= 1.5e8;
    [1000, 500, 250, 100, 50, 20, 10, 5].into_iter().find(fits).unwrap_or(1)
}
