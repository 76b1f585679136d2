//! The same bytes on any number of cores, in separate processes, and after any kill.

use std::time::{Duration, Instant};

use cohortex_task::Random;

use crate::support::{Background, Lab, until};

/// The default demo, which has subjects, permutations and models.
fn tour() -> Lab {
    let lab = Lab::new("");
    lab.cohortex("demo --subjects 3 --out tour --no-run").ok();
    lab
}

fn coordinator(lab: &Lab) -> Background {
    std::fs::remove_file(lab.path(".cohortex/client.access")).ok();
    let coordinator = lab.start("coordinator --lease 8");
    until("the coordinator to listen", || lab.path(".cohortex/client.access").exists());
    coordinator
}

/// Its one program says that it has started, and then waits to be let through.
fn gated() -> Lab {
    let lab = Lab::new("");
    let script = "echo $$ >> \"$GATE/started\"; until test -e \"$GATE/open\"; do sleep 0.05; done; echo through";
    let gate = lab.path("");
    lab.write(
        "study.toml",
        format!("[step.a]\nuse = 'command'\ncommand = ['sh', '-c', '{script}']\nstdout = 'a.txt'\nenv.GATE = {gate:?}"),
    );
    lab
}

fn starts(lab: &Lab) -> Vec<String> {
    std::fs::read_to_string(lab.path("started")).unwrap_or_default().lines().map(String::from).collect()
}

fn has_ended(process: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn results_are_the_same_on_one_core_on_two_with_workers_and_after_kills() {
    let lab = tour();
    let began = Instant::now();
    lab.cohortex("run tour/study.toml --out two --state two-state --cores 2").ok();
    let (undisturbed, length) = (lab.results("two"), began.elapsed());
    lab.cohortex("run tour/study.toml --out one --state one-state --cores 1").ok();
    assert_eq!(lab.results("one"), undisturbed);

    let _coordinator = coordinator(&lab);
    let _workers = [0, 1].map(|_| lab.start("worker --cores 1"));
    lab.cohortex("submit tour/study.toml --out apart --wait").ok();
    assert_eq!(lab.results("apart"), undisturbed);
    lab.cohortex("fetch --out fetched").ok();
    assert_eq!(lab.results("fetched"), undisturbed);

    let mut random = Random::new(1, "kills").stream(0);
    for _ in 0..12 {
        let run = lab.start("run tour/study.toml --out killed --state killed-state --cores 2");
        std::thread::sleep(length.mul_f64(0.4 * random.uniform()) + Duration::from_millis(5));
        drop(run);
    }
    lab.cohortex("run tour/study.toml --out killed --state killed-state --cores 2").ok();
    assert_eq!(lab.results("killed"), undisturbed);
}

#[test]
fn a_kill_while_results_are_written_leaves_a_folder_that_the_next_run_mends() {
    let study = "[step.a]\nuse = 'command'\noutputs = ['many']\n\
                 command = ['sh', '-c', 'mkdir many; for i in $(seq 1500); do echo first $i > many/$i; done']";
    let lab = Lab::new(study);
    let run = lab.start("run study.toml --out out --cores 1");
    while !lab.path("out/a/group/many").exists() {
        std::thread::sleep(Duration::from_micros(200));
    }
    drop(run);
    lab.edit("study.toml", "first", "second").run().ok();
    assert!(
        lab.files("out/a/group/many")
            .iter()
            .filter(|(name, text)| **text == format!("second {name}\n").as_bytes())
            .count()
            == 1500
    );
}

#[test]
fn ctrl_c_stops_cleanly_and_a_second_coordinator_is_refused() {
    let lab = gated();
    let mut run = lab.start("run study.toml --out out");
    until("the program to start", || starts(&lab).len() == 1);
    lab.run().exits(1, &["another coordinator"]);
    run.signal(libc::SIGINT);
    assert_eq!(run.status(), Some(130));
    until("the program to end", || has_ended(&starts(&lab)[0]));
    assert!(!lab.path("out").exists() && std::fs::read_dir(lab.path("scratch")).unwrap().count() == 0);
    assert_eq!(lab.cohortex("status --json").ok().json()["state"], "interrupted");
    lab.write("open", "").run().ok();
}

#[test]
fn a_worker_outlives_the_coordinator_and_its_task_is_not_repeated() {
    let lab = gated();
    let first = coordinator(&lab);
    lab.cohortex("submit study.toml --out out").ok();
    until("the reason to show", || lab.cohortex("status").ok().stdout.contains("no worker is connected"));
    let _worker = lab.start("worker --cores 2");
    until("the program to start", || starts(&lab).len() == 1);
    drop(first);
    let _second = coordinator(&lab);
    lab.write("open", "").cohortex("status --wait").ok();
    assert_eq!((lab.read("out/a/group/a.txt").as_str(), starts(&lab).len()), ("through\n", 1));
}

#[test]
fn a_killed_workers_task_moves_on_and_cancel_and_resume_work() {
    let lab = gated();
    let _coordinator = coordinator(&lab);
    let first = lab.start("worker --cores 1");
    lab.cohortex("submit study.toml --out out").ok();
    until("the program to start", || starts(&lab).len() == 1);
    lab.cohortex("submit study.toml --out out").exits(1, &["run 1 is still writing"]);
    drop(first);
    let _second = lab.start("worker --cores 1");
    until("the program to start again", || starts(&lab).len() == 2);
    assert_eq!(lab.cohortex("cancel --json").ok().json()["state"], "cancelled");
    until("the programs to end", || starts(&lab).iter().all(|process| has_ended(process)));
    lab.write("open", "").cohortex("resume --wait").ok();
    let logs = lab.cohortex("logs --json").ok().json();
    assert_eq!([&logs["attempts"][0]["outcome"], &logs["attempts"][1]["outcome"]], ["lost", "cancelled"]);
}

#[test]
fn a_wrong_token_a_workers_token_and_a_wrong_certificate_are_refused() {
    let (lab, other) = (gated(), gated());
    let _coordinators = [coordinator(&lab), coordinator(&other)];
    let access = lab.read(".cohortex/client.access");
    let token = access.lines().find(|line| line.starts_with("token")).unwrap();
    for wrong in ["token = ''", "token = 'guess'"] {
        lab.write("wrong.access", access.replace(token, wrong));
        lab.cohortex("submit study.toml --access wrong.access").exits(1, &["token"]);
        lab.cohortex("worker --access wrong.access").exits(1, &["refused"]);
    }
    for command in ["submit study.toml", "cancel"] {
        lab.cohortex(&format!("{command} --access .cohortex/worker.access")).exits(1, &["client.access"]);
    }
    let (ours, theirs) = (access.split_once("certificate").unwrap().0, other.read(".cohortex/client.access"));
    lab.write("wrong.access", format!("{ours}certificate{}", theirs.split_once("certificate").unwrap().1));
    lab.cohortex("status --access wrong.access").exits(1, &["certificate"]);
    lab.write("study.toml", "[step.a]\nuse = 'comand'").cohortex("submit study.toml").exits(2, &["`command`"]);
    assert_eq!(lab.cohortex("status --all --json").ok().json()["runs"], serde_json::json!([]));
}
