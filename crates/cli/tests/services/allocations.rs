//! Asking Slurm for allocations, and giving them back.

use crate::site::{ONE_NODE, RUN, Site};

const SMALL_JOBS: &str = "cpus = 1\nmemory = '300M'\ntime = '5m'\nidle = 4";

#[test]
#[ignore = "service tier"]
fn allocations_grow_with_the_work_and_idle_ones_leave() {
    let site = Site::plain(SMALL_JOBS);
    site.lab.write("mischief-6", r#"until [ -e "$LAB/last" ]; do sleep 0.2; done"#);
    let run = site.start(&mut site.command(RUN));
    site.until("four tasks at once", || site.starts() == [1; 6]);
    site.go();
    site.until("all but one to leave", || site.jobs().len() == 1);
    site.lab.write("last", "");
    site.finish(run);
    assert!(site.pilots_started() <= 6, "{} jobs for six tasks", site.pilots_started());
}

#[test]
#[ignore = "service tier"]
fn each_task_gets_a_pool_that_fits_it_or_is_refused() {
    let site = Site::plain(&format!("{SMALL_JOBS}\n[pool.gpu]\ngpus = 1\n[pool.big]\nmemory = '1.5G'"));
    let step = |name, needs| {
        let report = "echo $SLURM_MEM_PER_NODE job=$SLURM_JOB_GPUS task=$CUDA_VISIBLE_DEVICES";
        format!("[step.{name}]\nuse = 'command'\ncommand = ['sh', '-c', '{report}', '{name}']\nstdout = 'x'\n{needs}\n")
    };
    site.lab.write(
        "study.toml",
        step("gpu", "gpus = 1\ntime = '5m'")
            + &step("big", "memory = '1G'")
            + &step("plain", "inputs = { after = '@gpu' }"),
    );
    site.cohortex(RUN).ok();
    assert_eq!(site.shell("cat out/{gpu,big}/group/x"), "300 job=0 task=0\n1536 job= task=");
    assert!(site.lab.read("out/plain/group/x").contains("job= "), "the job with the GPU took other work");
    site.lab.write("study.toml", step("huge", "memory = '2G'"));
    let started = site.pilots_started();
    site.cohortex(RUN).exits(2, &["a task needs 1 core, 2 GiB of memory"]);
    assert_eq!((site.pilots_started(), site.jobs().len()), (started, 0));
}

#[test]
#[ignore = "service tier"]
fn limits_are_waited_out_and_mistakes_name_their_key() {
    let site = Site::with_accounting(&format!("{SMALL_JOBS}\nqos = 'scarce'\naccount = 'lab'\npartition = 'batch'"));
    for (right, wrong, key) in [
        ("'batch'", "'nowhere'", "`partition`"),
        ("'lab'", "'nobody'", "`account`"),
        ("'scarce'", "'plenty'", "`qos`"),
        ("'5m'", "'6m'", "`time`"),
        ("'300M'", "'9G'", "`memory`"),
        ("cpus = 1", "cpus = 99", "`cpus`"),
    ] {
        site.lab.edit("cluster.toml", right, wrong);
        site.cohortex(RUN).exits(1, &["Slurm refuses the job", key, "cluster.toml"]);
        site.lab.edit("cluster.toml", wrong, right);
    }
    let run = site.start(&mut site.command(RUN));
    site.await_reason("QOSMaxSubmitJobPerUserLimit");
    site.await_reason("pending (QOSMaxJobsPerUserLimit)");
    site.finish(run);
}

#[test]
#[ignore = "service tier"]
fn a_submission_that_timed_out_is_not_repeated() {
    let site = Site::plain(&ONE_NODE.replace("max_jobs = 1", "max_jobs = 2\nidle = 240"));
    site.lab.edit("cluster.toml", "poll = 1", "poll = 3").write("go", "");
    // Slurm's own sbatch, reached just after the controller has stalled for the first time.
    let (sbatch, controller) = (site.shell("which sbatch"), site.slurm.path("slurmctld.pid"));
    let stall = format!("mkdir '{}' && kill -STOP $(cat {})", site.lab.path("stalled").display(), controller.display());
    site.lab.write("bin/sbatch", format!("#!/bin/sh\n{stall}\nexec {sbatch} \"$@\"\n"));
    let path = site.shell("chmod +x bin/sbatch; echo $PWD/bin:$PATH");
    let run = site.start(site.command(RUN).env("PATH", path));
    site.await_reason("Socket timed out");
    site.slurm.signal("slurmctld", libc::SIGCONT);
    site.finish(run);
    assert_eq!(site.shell("sbatch --parsable -o /dev/null --wrap true"), "2", "Slurm had one job before this");
}

#[test]
#[ignore = "service tier"]
fn pilots_that_die_at_start_stop_the_run_and_show_their_log() {
    let site = Site::plain(&format!("{ONE_NODE}\nsetup = ['module_ load x']"));
    site.cohortex(RUN).exits(1, &["no more jobs", "module_: command not found", "the `setup` line failed"]);
    assert_eq!((site.pilots_started(), site.jobs().len()), (3, 0));
    // This one leaves no mark of Cohortex's in its log.
    site.lab.edit("cluster.toml", "module_ load x", "echo last words; kill -KILL $$");
    site.cohortex(RUN).exits(1, &["ended as FAILED", "last words"]);
}

#[test]
#[ignore = "service tier"]
fn doctor_says_what_is_wrong() {
    let mut site = Site::full(&format!("{ONE_NODE}\nidle = 2\npartition = 'batch'\nsetup = 'true'"));
    let finds = |site: &Site, status, words: &[&str]| {
        let said = site.cohortex("doctor --cluster cluster.toml").exits(status, &[]).stdout;
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
        assert_eq!(site.jobs(), [""; 0]);
    };
    finds(&site, 0, &["ok      pool default", "ok      database", "ok      store", "ok      job"]);
    assert_eq!(
        site.shell(&format!(
            "ls -A | grep cohortex || find {} -type f",
            site.s3.as_ref().unwrap().path("data/lab").display()
        )),
        ""
    );
    let lose_the_port =
        r#"sed -i -E "s/127.0.0.1:[0-9]+/${AWS_ENDPOINT_URL#*//}/" .cohortex-doctor-*/state/worker.access"#;
    for (right, wrong, words) in [
        ("'batch'", "'nowhere'", ["WRONG   pool default", "`partition`"]),
        ("s3://lab/", "s3://absent/", ["WRONG   store", "NoSuchBucket"]),
        ("'true'", "'export AWS_SECRET_ACCESS_KEY=stale'", ["WRONG   job", "s3://lab"]),
        ("'true'", &format!("'{lose_the_port}'"), ["WRONG   job", "cannot reach the coordinator"]),
    ] {
        site.lab.edit("cluster.toml", right, wrong);
        finds(&site, 1, &words);
        site.lab.edit("cluster.toml", wrong, right);
    }
    site.postgres.as_mut().unwrap().stop();
    finds(&site, 1, &["WRONG   database", "ok      job"]);
}
