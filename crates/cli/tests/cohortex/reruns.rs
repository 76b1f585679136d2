//! A rerun computes what has changed, and nothing else.

use std::fs::{self, File};
use std::time::SystemTime;

use crate::cohort::{self, add_subject, executed};
use crate::support::Lab;

#[test]
fn repeating_touching_moving_and_renaming_compute_nothing() {
    let lab = cohort::lab();
    let first = lab.run().ok();
    assert_eq!(first.tasks("executed"), first.tasks("total"));
    let results = lab.results("out");
    let again = lab.run().ok();
    assert_eq!((again.tasks("executed"), again.tasks("cached")), (0, first.tasks("total")));
    assert_eq!(lab.cohortex("plan study.toml --json").ok().tasks("cached"), first.tasks("total"));

    File::options().write(true).open(lab.path("data/sub-02.tsv")).unwrap().set_modified(SystemTime::now()).unwrap();
    assert_eq!(lab.run().ok().tasks("executed"), 0);
    assert_eq!(lab.results("out"), results);

    fs::rename(lab.path("data"), lab.path("moved")).unwrap();
    lab.edit("study.toml", "data/", "moved/").edit("study.toml", "copy", "clean").edit(
        "study.toml",
        "observer",
        "fits",
    );
    assert_eq!(lab.run().ok().tasks("executed"), 0);
    assert_eq!(lab.results("out")["fits/group/fits.tsv"], results["observer/group/fits.tsv"]);
    assert!(!lab.path("out/observer").exists());
}

#[test]
fn an_edit_that_keeps_size_and_date_is_noticed() {
    let lab =
        Lab::new("[step.a]\nuse = 'command'\ninputs = { x = 'x.txt' }\ncommand = ['cat', '{x}']\nstdout = 'x.txt'");
    let date = SystemTime::now();
    for content in ["one", "two", "six"] {
        lab.write("x.txt", content);
        File::options().write(true).open(lab.path("x.txt")).unwrap().set_modified(date).unwrap();
        assert_eq!(lab.run().ok().tasks("executed"), 1);
        assert_eq!(lab.read("out/a/group/x.txt"), content);
    }
}

#[test]
fn a_subject_or_more_permutations_cost_only_the_new_work() {
    let lab = cohort::lab();
    let first = executed(&lab.run().ok());
    add_subject(&lab, "04");
    let added = lab.run().ok();
    let per_subject = added.json()["steps"][1]["tasks"]["total"].as_u64().unwrap() - first[1];
    // The subject's program; its fits and the group's tables; the comparison.
    assert_eq!(executed(&added), [1, first[1] - 2 * per_subject, first[2], 0]);

    lab.edit("study.toml", "permutations = 40", "permutations = 48");
    assert_eq!(executed(&lab.run().ok()), [0, 0, 0, 2 + first[3] - 10]);
    lab.cohortex("run study.toml --out fresh --state fresh-state").ok();
    assert_eq!(lab.results("out"), lab.results("fresh"));
}

#[test]
fn an_unchanged_output_stops_a_change() {
    let lab = cohort::lab();
    lab.run().ok();
    lab.edit("study.toml", "cannot use this", "unusable");
    assert_eq!(executed(&lab.run().ok()), [3, 0, 0, 0]);
}

#[test]
fn damaged_and_purged_blobs_are_recomputed() {
    let lab = cohort::lab();
    let run = |out: &str| lab.cohortex(&format!("run study.toml --out {out} --store store --json")).ok();
    run("out");
    let blobs = lab.files("store");
    assert!(blobs.len() > 3);
    for (path, mut bytes) in blobs {
        bytes[10] ^= 1;
        lab.write(&format!("store/{path}"), bytes);
    }
    assert!(run("second").tasks("executed") > 0);
    assert_eq!(lab.results("second"), lab.results("out"));

    // Now a task meets the loss, since this results folder needs nothing from the store.
    let count = "[step.count]\nuse = 'command'\neach = []\ninputs = { all = '@copy/trials' }\n\
                 command = ['awk', 'END { print NR }', '{all}']\nstdout = 'rows.txt'";
    for subject in ["04", "05"] {
        lab.write(&format!("data/sub-{subject}.tsv"), lab.read("data/sub-01.tsv") + &"\n".repeat(10_000));
    }
    run("out");
    fs::remove_dir_all(lab.path("store")).unwrap();
    lab.write("study.toml", lab.read("study.toml") + count);
    assert!(executed(&run("out"))[0] >= 1);
    lab.cohortex("run study.toml --out fresh --state fresh-state").ok();
    assert_eq!(lab.results("out"), lab.results("fresh"));
}

#[test]
fn an_input_that_changes_under_a_run_is_not_recorded_under_its_old_digest() {
    let study = "[step.a]\nuse = 'command'\ninputs = { x = 'x.txt' }\nstdout = 'x.txt'\n\
                 command = ['sh', '-c', 'test -e \"$0.seen\" || { echo new > \"$0\"; touch \"$0.seen\"; }; cat \"$0\"', '{x}']";
    let lab = Lab::new(study);
    lab.write("x.txt", "old\n").run().ok();
    assert_eq!(lab.read("out/a/group/x.txt"), "new\n");
    lab.write("x.txt", "old\n").run().ok();
    assert_eq!(lab.read("out/a/group/x.txt"), "old\n");
}

#[test]
fn gc_frees_only_what_no_recorded_run_needs() {
    let lab = cohort::lab();
    lab.run().ok();
    let first = lab.results("out");
    lab.write("data/sub-03.tsv", cohortex_behaviour::simulate::time_order(2, "03").to_tsv()).run().ok();
    lab.cohortex("gc").ok();
    lab.cohortex("fetch 1 --out first").ok();
    assert_eq!(lab.results("first"), first);

    let predicted = lab.cohortex("gc --keep 1 --dry-run --json").ok().json();
    let freed = lab.cohortex("gc --keep 1 --json").ok().json();
    assert!(freed == predicted && freed["runs"] == 1 && freed["attempts"].as_u64() > Some(0), "{freed}");
    assert!(freed["objects"].as_u64() > Some(0) && lab.cohortex("gc --json").ok().json()["objects"] == 0);
    lab.cohortex("fetch 1 --out gone").exits(2, &["no run 1"]);
    assert_eq!(lab.cohortex("run study.toml --out last --json").ok().tasks("executed"), 0);
    assert_eq!(lab.results("last"), lab.results("out"));
}
