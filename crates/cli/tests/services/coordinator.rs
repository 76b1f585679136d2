//! The places where a coordinator can live.

use crate::site::{ONE_NODE, RUN, Site};

fn await_the_end(site: &Site) {
    site.go();
    site.until("the report", || site.lab.path("out/report.html").exists());
    site.until("the coordinator to end", || site.lab.read(".cohortex/lock").is_empty() && site.jobs().is_empty());
    site.assert_undisturbed();
}

#[test]
#[ignore = "service tier"]
fn a_run_outlives_a_hang_up_and_releases_its_jobs_at_ctrl_c() {
    let site = Site::plain(ONE_NODE);
    let mut run = site.halfway();
    run.signal(libc::SIGHUP);
    site.until("the signal to arrive", || {
        site.shell(&format!("ps -o pending= {}", run.0.id())).trim_matches('0').is_empty()
    });
    assert_eq!(site.status()["state"], "running");
    run.signal(libc::SIGINT);
    assert_eq!((run.status(), site.jobs().len()), (Some(130), 0));
    site.finish(site.start(&mut site.command(RUN)));
    site.await_empty_scratch();
}

#[test]
#[ignore = "service tier"]
fn a_detached_run_returns_at_once_but_not_before_its_mistakes() {
    let site = Site::plain(ONE_NODE);
    site.lab.edit("study.toml", "draw.sh", "drow.sh");
    site.cohortex(&format!("{RUN} --detach")).exits(2, &["drow.sh"]);
    site.lab.edit("study.toml", "drow.sh", "draw.sh");
    let process = site.cohortex(&format!("{RUN} --detach")).ok().json()["pid"].to_string();
    assert_eq!(site.shell(&format!("ps -o sid= {process}")), process, "it leads a session of its own");
    site.await_halfway();
    await_the_end(&site);
    assert_eq!(site.cohortex("status --json").ok().json()["state"], "done");
}

#[test]
#[ignore = "service tier"]
fn a_coordinator_job_is_followed_by_another() {
    let site = Site::plain(&format!("{ONE_NODE}\n[coordinator]\nmemory = '500M'"));
    let as_job = format!("{RUN} --as-job");
    let job = site.cohortex(&as_job).ok().json()["slurm_job"].as_str().unwrap().to_owned();
    site.cohortex(&as_job).exits(1, &["already the coordinator"]);
    site.await_halfway();
    site.shell(&format!("scancel {job}"));
    site.until("the successor", || site.status()["run"] == 2);
    await_the_end(&site);
    assert_eq!((site.starts(), site.pilots_started()), ([1; 6], 1), "the worker and its tasks went on");
}

#[test]
#[ignore = "service tier"]
fn a_service_keeps_its_workers_over_a_restart_and_releases_them_with_the_last_run() {
    let site = Site::full(ONE_NODE);
    let service = || site.start(&mut site.command("coordinator --cluster cluster.toml"));
    let mut first = service();
    site.until("the service", || {
        site.cohortex("submit study.toml --out out --access .cohortex/client.access").status == 0
    });
    site.await_halfway();
    first.signal(libc::SIGTERM);
    assert_eq!((first.status(), site.jobs().len()), (Some(0), 1));
    let _second = service();
    site.go();
    site.until("the run's end", || site.status()["state"] == "done" && site.jobs().is_empty());
    site.assert_undisturbed();
    assert_eq!((site.starts(), site.pilots_started()), ([1; 6], 1));
}
