//! The results folder mirrors the last run, and harms nothing of the user's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::Lab;

fn lab() -> Lab {
    let lab = Lab::new(
        "[step.a]\nuse = 'command'\ninputs = { x = 'x.txt' }\ncommand = ['grep', 'good', '{x}']\nstdout = 'y.txt'",
    );
    lab.write("x.txt", "good 1\n");
    lab
}

#[test]
fn a_file_that_the_user_made_or_edited_is_never_replaced_or_deleted() {
    let lab = lab();
    lab.write("out/a/group/y.txt", "mine").write("out/notes.txt", "notes");
    lab.run().exits(2, &["a/group/y.txt"]);
    assert_eq!(lab.files("out").len(), 2);
    fs::remove_file(lab.path("out/a/group/y.txt")).unwrap();
    assert_eq!(lab.run().ok().tasks("executed"), 0);

    lab.write("out/a/group/y.txt", "good 9\n").write("x.txt", "good 2\n").run().exits(2, &["a/group/y.txt"]);
    lab.edit("study.toml", "step.a", "step.b").run().ok();
    assert_eq!([lab.read("out/a/group/y.txt"), lab.read("out/notes.txt")], ["good 9\n", "notes"]);
}

#[test]
fn the_study_in_its_own_results_folder_stays_the_users() {
    let lab = lab();
    lab.cohortex("run study.toml --out .").ok();
    let study = lab.read("study.toml");
    lab.write("other.toml", study.replace("step.a", "step.b"))
        .cohortex("run other.toml --out .")
        .exits(2, &["study.toml"]);
    assert_eq!(lab.read("study.toml"), study);
}

#[test]
fn a_failed_steps_old_results_wait_in_previous() {
    let lab = lab();
    lab.run().ok();
    for _ in 0..2 {
        lab.write("x.txt", "bad\n").run().exits(1, &["step a"]);
        assert!(!lab.path("out/a").exists() && lab.read("out/previous/a/group/y.txt") == "good 1\n");
    }
    lab.write("x.txt", "good 2\n").run().ok();
    assert!(!lab.path("out/previous").exists() && lab.read("out/a/group/y.txt") == "good 2\n");
}

#[test]
fn a_result_may_turn_into_a_folder_and_back() {
    let lab = Lab::new("[step.a]\nuse = 'command'\ncommand = ['sh', '-c', 'echo 1 > made']\noutputs = ['made']");
    lab.run().ok();
    lab.edit("study.toml", "echo 1 > made", "mkdir made; echo 2 > made/part").run().ok();
    assert_eq!(lab.read("out/a/group/made/part"), "2\n");
    lab.edit("study.toml", "mkdir made; echo 2 > made/part", "echo 3 > made").run().ok();
    assert_eq!(lab.read("out/a/group/made"), "3\n");
}

#[test]
fn the_state_is_owner_only_and_no_scratch_is_left() {
    let lab = lab();
    lab.run().ok();
    let inside = fs::read_dir(lab.path(".cohortex")).unwrap().map(|entry| entry.unwrap().path());
    for path in inside.chain([lab.path(".cohortex")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert_eq!(fs::read_dir(lab.path("scratch")).unwrap().count(), 0);
}
