//! How many allocations the ready work is worth.

use cohortex_task::Needs;

use super::file::Pool;

/// Ready tasks of one shape that no worker has taken.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub needs: Needs,
    pub count: u64,
    /// For one task.
    pub seconds: f64,
}

/// The further allocations to have, pending or starting, beside the `working` ones.
pub fn shortfall(pool: &Pool, demands: &[Demand], working: usize) -> usize {
    let allocations = |demand: &Demand| demand.count as f64 / pool.slots(&demand.needs).max(1) as f64;
    let to_run_all_at_once = demands.iter().map(allocations).sum::<f64>().ceil() as usize;
    let seconds: f64 = demands.iter().map(|demand| allocations(demand) * demand.seconds).sum();
    // An allocation is charged for its idle end too, so each should get work for a fair part of that time.
    let fair_load = (pool.idle.0 as f64 / 4.0).clamp(1.0, 60.0);
    let worth_having = ((seconds / fair_load).ceil() as usize).max(1);
    to_run_all_at_once.min(worth_having.saturating_sub(working))
}

#[cfg(test)]
mod tests {
    use super::super::file::tests::file;
    use super::*;

    #[test]
    fn allocations_follow_the_work_and_never_outnumber_it() {
        let pool = &file("").pools[0];
        let more = |needs, count, seconds, working| shortfall(pool, &[Demand { needs, count, seconds }], working);
        let (small, large) = (Needs::default(), Needs { cores: 2, memory: 24 << 30, ..Needs::default() });
        assert_eq!(shortfall(pool, &[], 0), 0);
        assert_eq!(more(small, 1, 0.0, 0), 1);
        assert_eq!(more(small, 10_000, 0.001, 0), 1, "ten seconds of work in all");
        assert_eq!(more(small, 10_000, 0.001, 1), 0);
        assert_eq!(more(small, 4_800, 1.0, 4), 6, "300 s on one allocation is 30 s on each of ten");
        assert_eq!(more(large, 7, 72_000.0, 50), 4, "memory allows two in an allocation");
    }
}
