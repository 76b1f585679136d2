use super::super::file::tests::file;
use super::*;

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn long(needs: Needs, count: u64) -> Demand {
    Demand { needs, count, seconds: 3600.0 }
}

fn whole_nodes(count: u64) -> [Demand; 1] {
    [long(Needs { cores: 16, ..Needs::default() }, count)]
}

fn started<'a>(file: &'a ClusterFile, demands: &[Demand]) -> Fleet<'a> {
    let mut fleet = Fleet::new(file, "cx-".into());
    fleet.see_demand(demands, at(0));
    assert_eq!(fleet.next_submission(), None, "an earlier coordinator's jobs may be in the queue");
    fleet.see_queue(&[], at(0));
    fleet
}

/// Submits all that is wanted, with ids from `first`, and gives each job's pool.
fn submit(fleet: &mut Fleet, first: u32) -> Vec<usize> {
    let mut pools = Vec::new();
    while let Some(pool) = fleet.next_submission() {
        let id = first + pools.len() as u32;
        fleet.enlist(pool, id);
        fleet.accepted(id.to_string());
        pools.push(pool);
    }
    pools
}

fn queue(fleet: &Fleet, state: &str) -> Vec<Listed> {
    let listed = |pilot: &Pilot| {
        let id = pilot.id.clone().unwrap_or("99".into());
        Listed { id, name: pilot.name.clone(), state: state.into(), reason: "Priority".into() }
    };
    fleet.pilots.iter().map(listed).collect()
}

fn workers(jobs: &[(&str, bool)]) -> BTreeMap<String, bool> {
    jobs.iter().map(|&(id, busy)| (id.to_owned(), busy)).collect()
}

#[test]
fn pools_share_the_limit_in_turns_unless_they_have_their_own() {
    let file = file("max_jobs = 3\n[pool.big]\nmemory = '200G'\n[pool.gpu]\ngpus = 1\nmax_jobs = 1");
    let gpu = Needs { gpus: 1, ..Needs::default() };
    let mut fleet = started(&file, &[long(Needs::default(), 999), long(Needs::memory(100 << 30), 999), long(gpu, 9)]);
    assert_eq!(submit(&mut fleet, 1), [0, 1, 2, 0]);
    fleet.see_queue(&queue(&fleet, "PENDING"), at(60));
    assert_eq!(fleet.reasons()[0], "2 Slurm jobs of the default pool: pending (Priority)");
}

#[test]
fn a_restart_adopts_its_own_jobs_and_drops_pending_ones_of_another_shape() {
    let (old, new) = (file(""), file("qos = 'long'"));
    let mut before = started(&old, &whole_nodes(2));
    submit(&mut before, 1);
    let mut jobs = queue(&before, "PENDING");
    jobs.push(Listed { id: "7".into(), name: "the user's own".into(), ..jobs[0].clone() });
    for (file, submitted, cancelled) in [(&old, 0, 0), (&new, 2, 2)] {
        let mut fleet = started(file, &whole_nodes(2));
        fleet.see_queue(&jobs, at(0));
        assert_eq!(fleet.pilots.len(), 2);
        assert_eq!((submit(&mut fleet, 10).len(), fleet.cancellations(at(1)).0.len()), (submitted, cancelled));
    }
}

#[test]
fn a_submission_that_timed_out_is_looked_for_before_it_is_repeated() {
    let file = file("");
    for exists in [true, false] {
        let mut fleet = started(&file, &whole_nodes(1));
        fleet.enlist(0, 1);
        fleet.refused(0, Refusal::Unsure, "timed out".into());
        for poll in 1..=POLLS_TO_APPEAR {
            assert_eq!(fleet.next_submission(), None);
            let jobs = if exists && poll > 1 { queue(&fleet, "PENDING") } else { Vec::new() };
            assert!(fleet.see_queue(&jobs, at(60)).is_empty());
        }
        assert_eq!(submit(&mut fleet, 2).len(), usize::from(!exists));
    }
}

#[test]
fn a_submit_limit_holds_the_pool_until_a_job_ends() {
    let file = file("");
    let mut fleet = started(&file, &whole_nodes(1));
    let other = [Listed { id: "7".into(), name: "other".into(), state: "RUNNING".into(), reason: "None".into() }];
    fleet.enlist(0, 1);
    fleet.refused(0, Refusal::Crowded, "QOSMaxSubmitJobPerUserLimit".into());
    for _ in 0..3 {
        fleet.see_queue(&other, at(60));
        assert!(fleet.next_submission().is_none() && fleet.reasons()[0].contains("QOSMaxSubmitJobPerUserLimit"));
    }
    fleet.see_queue(&[], at(240));
    assert_eq!(fleet.next_submission(), Some(0));
}

#[test]
fn tasks_that_do_not_move_outgrow_their_estimate() {
    let file = file("");
    let demand = [Demand { seconds: 0.0, ..whole_nodes(5)[0] }];
    let mut fleet = started(&file, &demand);
    assert_eq!(submit(&mut fleet, 1).len(), 1);
    fleet.see_demand(&demand, at(3600));
    assert_eq!(submit(&mut fleet, 2).len(), 4);
}

#[test]
fn spare_pending_jobs_outlast_a_lull_of_the_idle_time() {
    let file = file("");
    let mut fleet = started(&file, &whole_nodes(3));
    submit(&mut fleet, 1);
    fleet.see_demand(&whole_nodes(1), at(10));
    assert_eq!([10, 129, 130].map(|now| fleet.cancellations(at(now)).0.len()), [0, 0, 2]);
    assert_eq!(fleet.live().map(|pilot| pilot.id.as_deref()).collect::<Vec<_>>(), [Some("1")], "the oldest stays");
}

#[test]
fn pilots_that_die_at_start_are_tried_singly_and_then_stop_the_pool() {
    let file = file("");
    let mut fleet = started(&file, &whole_nodes(1));
    for round in 1..=file.most_strikes {
        assert_eq!(submit(&mut fleet, round).len(), 1);
        fleet.see_demand(&whole_nodes(50), at(0));
        let losses = fleet.see_queue(&queue(&fleet, "FAILED"), at(60));
        assert_eq!(losses[0].how, How::Ended(Some("FAILED".into())));
        assert_eq!(fleet.strike(0), round == file.most_strikes);
    }
}

#[test]
fn a_lost_worker_is_replaced_at_once_and_its_job_cancelled_later() {
    let file = file("");
    let mut fleet = started(&file, &whole_nodes(1));
    submit(&mut fleet, 1);
    fleet.see_workers(&workers(&[("1", true)]), at(1));
    assert!(fleet.see_workers(&workers(&[]), at(2)).is_empty());
    let lost = queue(&fleet, "RUNNING");
    assert_eq!(submit(&mut fleet, 2).len(), 1);
    assert_eq!(fleet.cancellations(at(200)).0, [(lost[0].name.clone(), false)]);
}

#[test]
fn a_worker_that_takes_none_of_the_work_it_came_for_is_a_loss() {
    let file = file("");
    let mut fleet = started(&file, &whole_nodes(1));
    submit(&mut fleet, 1);
    fleet.see_demand(&whole_nodes(1), at(1));
    fleet.see_workers(&workers(&[("1", false)]), at(1));
    assert_eq!(fleet.see_workers(&workers(&[]), at(121))[0].how, How::TookNoTask);
}
