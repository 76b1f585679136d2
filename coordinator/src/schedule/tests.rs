use cohortex_proto::{Completion, Content, Lease, Outcome};

use super::*;
use crate::task::Verdict;

const GIB: u64 = 1 << 30;

struct Bench {
    scheduler: Scheduler,
    now: f64,
    submitted: u8,
}

impl Bench {
    fn new(shapes: &[Shape]) -> Self {
        Self {
            scheduler: Scheduler::new([("op", Digest::default())].into(), 60.0, shapes.into()),
            now: 0.0,
            submitted: 0,
        }
    }

    fn submit(&mut self, run: RunId, count: u8, needs: Needs) {
        for _ in 0..count {
            self.submitted += 1;
            let kind = Arc::new(Kind { step: "step".into(), op: "op".into() });
            let spec = Arc::new(Spec { kind, about: String::new(), job: Content::default(), needs, affinity: None });
            self.scheduler.submit(run, Task { node: 0, key: Key(Digest([self.submitted; 32])).node(), spec });
        }
    }

    fn join(&mut self, worker: i64, cores: u32, lifetime: Option<f64>) {
        let code = [("op".into(), vec![0; 32].into())].into();
        self.scheduler.join(
            Hello { worker, cores, memory: 4 * GIB, code, lifetime, seconds_left: lifetime, ..Hello::default() },
            self.now,
        );
    }

    fn grant(&mut self) -> Vec<Lease> {
        self.scheduler.tick(self.now);
        self.scheduler.grant(self.now);
        std::mem::take(&mut self.scheduler.effects.orders).into_values().flat_map(|orders| orders.leases).collect()
    }

    fn end(&mut self, worker: i64, lease: &Lease, outcome: Outcome, seconds: f64) {
        self.now += seconds;
        let completion =
            Completion { attempt: lease.attempt, outcome: outcome.into(), seconds, ..Completion::default() };
        self.scheduler.report(worker, Report { completions: vec![completion], ..Report::default() }, self.now);
    }

    fn failures(&self) -> Vec<&str> {
        let answers = self.scheduler.effects.answers.values().flatten();
        answers
            .filter_map(|answer| if let Verdict::Failed(why) = &answer.verdict { Some(why.as_str()) } else { None })
            .collect()
    }
}

#[test]
fn a_task_that_loses_workers_runs_alone_after_two_and_fails_after_five() {
    let mut bench = Bench::new(&[]);
    bench.submit(1, 2, Needs::default());
    let granted = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|worker| {
        bench.join(worker, 4, None);
        let count = bench.grant().len();
        bench.now += 61.0;
        count
    });
    assert_eq!(granted, [2, 2, 1, 1, 1, 1, 1, 1, 0]);
    assert!(bench.failures().len() == 2 && bench.failures()[0].starts_with("5 workers were lost"));
}

#[test]
fn memory_doubles_up_to_the_largest_worker() {
    let mut bench = Bench::new(&[Shape { cores: 1, memory: 3 * GIB, gpus: 0, seconds: None }]);
    bench.submit(1, 1, Needs::memory(GIB));
    bench.join(1, 1, None);
    for expected in [GIB, 2 * GIB, 3 * GIB] {
        let lease = bench.grant()[0];
        assert_eq!(lease.memory, expected);
        bench.end(1, &lease, Outcome::OutOfMemory, 1.0);
    }
    assert!(bench.grant().is_empty() && bench.failures()[0].contains("out of memory with 3 GiB"));
}

#[test]
fn a_task_that_outlasts_a_whole_allocation_fails_and_one_that_started_late_goes_on() {
    let mut bench = Bench::new(&[]);
    bench.join(1, 1, Some(50.0));
    bench.now = 30.0;
    bench.submit(1, 1, Needs::default());
    let lease = bench.grant()[0];
    bench.end(1, &lease, Outcome::Interrupted, 19.0);
    bench.now += 0.5;
    assert!(bench.grant().is_empty() && bench.failures().is_empty());
    bench.join(2, 1, Some(50.0));
    let lease = bench.grant()[0];
    bench.end(2, &lease, Outcome::Interrupted, 49.0);
    assert!(bench.failures()[0].contains("outlasted a whole allocation of 50 s"));
}

#[test]
fn tasks_are_packed_by_cores_and_memory_and_waiting_has_a_reason() {
    let mut bench = Bench::new(&[]);
    bench.submit(1, 1, Needs::memory(64 * GIB));
    bench.submit(1, 2, Needs::memory(3 * GIB));
    bench.submit(1, 3, Needs { cores: 2, ..Needs::default() });
    bench.join(1, 6, None);
    assert_eq!(bench.grant().iter().map(|lease| lease.cores).collect::<Vec<_>>(), [1, 2, 2]);
    let reason = "step step needs 1 core, 64 GiB of memory; the largest worker has 6 cores, 4 GiB of memory";
    assert_eq!(bench.scheduler.view(0.0).waiting[&1], [reason]);
}

#[test]
fn runs_share_workers_and_small_tasks_do_not_starve_a_large_one() {
    let mut bench = Bench::new(&[]);
    bench.submit(1, 20, Needs::default());
    bench.submit(2, 20, Needs::default());
    bench.join(1, 4, None);
    let small = bench.grant();
    assert_eq!([1, 2].map(|run| bench.scheduler.runs[&run].held_cores), [2, 2]);
    bench.scheduler.close(2);
    bench.submit(3, 1, Needs { cores: 4, ..Needs::default() });
    let granted = small.iter().flat_map(|lease| {
        bench.end(1, lease, Outcome::Done, 5.0);
        bench.grant()
    });
    assert_eq!(granted.map(|lease| lease.cores).collect::<Vec<_>>(), [4]);
}

#[test]
fn a_failure_is_retried_only_as_often_as_asked() {
    let mut bench = Bench::new(&[]);
    bench.submit(1, 1, Needs { retries: 1, ..Needs::default() });
    bench.join(1, 1, None);
    for failures in [0, 1] {
        let lease = bench.grant()[0];
        bench.end(1, &lease, Outcome::Failed, 1.0);
        assert_eq!(bench.failures().len(), failures);
    }
    assert!(bench.grant().is_empty());
}

#[test]
fn a_worker_with_other_code_gets_nothing() {
    let mut bench = Bench::new(&[]);
    bench.submit(1, 1, Needs::default());
    let code = [("op".into(), vec![1; 32].into())].into();
    bench.scheduler.join(Hello { worker: 1, cores: 1, code, ..Hello::default() }, 0.0);
    assert!(bench.grant().is_empty() && bench.scheduler.view(0.0).waiting[&1][0].contains("the same sources"));
}
