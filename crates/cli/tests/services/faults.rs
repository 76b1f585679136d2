//! Whatever happens to the nodes and the servers, a run ends with the undisturbed results.

use std::path::PathBuf;
use std::process::Command;

use crate::site::{ONE_NODE, RUN, Site};

/// Until the tasks that were running have started again.
fn await_second_start(site: &Site) {
    site.until("a second start", || site.starts()[2..].iter().sum::<usize>() >= 4);
}

#[test]
#[ignore = "service tier"]
fn every_job_is_cancelled() {
    let site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.shell("scancel --user root");
    await_second_start(&site);
    site.finish(run);
    assert_eq!(site.setbacks(), ["interrupted"; 2]);
    site.await_empty_scratch();
}

#[test]
#[ignore = "service tier"]
fn a_node_is_lost() {
    let site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.slurm.signal(&site.shell("squeue -h -o %N"), libc::SIGKILL);
    site.finish(run);
    assert!(site.setbacks().starts_with(&["lost".into(), "lost".into()]));
}

#[test]
#[ignore = "service tier"]
fn a_job_is_preempted() {
    let site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.shell("sbatch --wait -p urgent -w $(squeue -h -o %N) -c 2 -o /dev/null --wrap true");
    await_second_start(&site);
    site.finish(run);
    assert_eq!(site.setbacks(), ["interrupted"; 2]);
}

#[test]
#[ignore = "service tier"]
fn a_job_reaches_its_time_limit() {
    let site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.shell("scontrol update JobId=$(squeue -h -o %i) EndTime=now+2");
    await_second_start(&site);
    site.finish(run);
    assert_eq!(site.setbacks(), ["interrupted"; 2]);
    assert!(site.shell("cat .cohortex/slurm/logs/*").contains("DUE TO TIME LIMIT"));
}

#[test]
#[ignore = "service tier"]
fn a_task_that_outlasts_a_whole_allocation_fails_and_says_so() {
    let site = Site::plain(&ONE_NODE.replace("10m", "1m"));
    site.lab.write("go", "").write("mischief-1", "sleep 600");
    let ran = site.cohortex(RUN);
    let first = std::fs::read_link(site.lab.path("rank-1")).unwrap();
    ran.exits(1, &[&format!("sub-{}: it outlasted a whole allocation", first.display())]);
    assert_eq!((site.starts(), site.jobs().len()), ([1; 6], 0));
}

#[test]
#[ignore = "service tier"]
fn a_task_runs_out_of_memory_and_moves_to_a_larger_pool() {
    let site = Site::full("cpus = 2\nmemory = '200M'\ntime = '10m'\nidle = 240\n[pool.big]\nmemory = '1500M'");
    let run = site.halfway();
    site.lab
        .write("mischief-3", "for _ in $(seq 30); do head -c 10M /dev/zero; sleep 0.1; done | tail -n 1 > /dev/null");
    site.finish(run);
    assert!(site.setbacks().contains(&"out of memory".into()), "{:?}", site.setbacks());
}

#[test]
#[ignore = "service tier"]
fn slurm_kills_a_job_for_its_memory() {
    let site = Site::full(&ONE_NODE.replace("'1G'", "'200M'\nsetup = '. ./hog'"));
    // Not a task's memory, so the worker cannot save the job.
    let hog =
        "mkdir once && { until [ -e eat ]; do sleep 0.2; done; (head -c 300M /dev/zero; sleep 60) | tail -n 1; } &";
    site.lab.write("hog", hog);
    let run = site.halfway();
    site.lab.write("eat", "");
    await_second_start(&site);
    site.finish(run);
    assert!(site.shell("cat .cohortex/slurm/logs/*").contains("Exceeded job memory limit"));
}

#[test]
#[ignore = "service tier"]
fn a_task_kills_its_worker() {
    let site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.lab.write("mischief-3", r#"rm "$LAB/mischief-3"; touch left; kill -KILL $PPID; sleep 600"#);
    site.finish(run);
    assert!(site.setbacks().contains(&"lost".into()));
    site.await_empty_scratch();
}

#[test]
#[ignore = "service tier"]
fn the_coordinator_is_killed_and_comes_back_on_another_host() {
    let site = Site::full(ONE_NODE);
    let mut first = site.halfway();
    site.cohortex(RUN).exits(1, &["another coordinator"]);
    first.signal(libc::SIGKILL);
    first.status();
    site.lab.edit("cluster.toml", "host = '127.0.0.1'", "host = '127.0.0.2'");
    let again = site.command(RUN);
    let mut elsewhere = Command::new("unshare");
    elsewhere.args(["--uts", "sh", "-c", r#"echo login2 > /proc/sys/kernel/hostname && exec "$@""#, "-"]);
    elsewhere.arg(again.get_program()).args(again.get_args()).current_dir(site.lab.path(""));
    let second = site.start(elsewhere.envs(again.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    site.until("the second run", || site.status()["run"] == 2);
    site.finish(second);
    assert_eq!((site.starts(), site.pilots_started()), ([1; 6], 1), "the worker and its tasks went on");
}

#[test]
#[ignore = "service tier"]
fn the_database_is_away() {
    let mut site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.postgres.as_mut().unwrap().stop();
    site.go();
    site.await_reason("the database is unavailable");
    site.postgres.as_mut().unwrap().start();
    site.finish(run);
    assert_eq!(site.starts(), [1; 6]);
}

#[test]
#[ignore = "service tier"]
fn the_store_is_away() {
    let mut site = Site::full(ONE_NODE);
    let run = site.halfway();
    site.s3.as_mut().unwrap().stop();
    site.go();
    site.await_reason("the store s3://lab");
    site.s3.as_mut().unwrap().start();
    site.finish(run);
}

/// A small disk, mounted on a folder of the lab.
struct Disk(PathBuf);

impl Disk {
    fn new(site: &mut Site, folder: &str) -> Self {
        // A node sees only the mounts from before its start.
        site.slurm.stop();
        site.shell(&format!("mkdir -p {folder}; mount -t tmpfs -o size=8m,mode=700 small {folder}"));
        site.slurm.start();
        Self(site.lab.path(folder))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

fn fill_halfway(mut site: Site, folder: &str, reason: &str) {
    let _disk = Disk::new(&mut site, folder);
    let run = site.halfway();
    site.shell(&format!("! cat /dev/zero > {folder}/filler"));
    site.go();
    site.await_reason(reason);
    site.shell(&format!("rm {folder}/filler"));
    site.finish(run);
}

#[test]
#[ignore = "service tier"]
fn the_disk_of_the_store_is_full() {
    let site = Site::plain(ONE_NODE);
    site.set("store = 'small'");
    fill_halfway(site, "small", "no space is left");
}

#[test]
#[ignore = "service tier"]
fn the_disk_of_the_database_is_full() {
    fill_halfway(Site::plain(ONE_NODE), ".cohortex", "disk is full");
}
