//! Patterns, subjects, and bad input.

use std::fs;

use crate::cohort::{self, add_subject, executed};
use crate::support::Lab;

fn copying(settings: &str, pattern: &str, files: &[&str]) -> Lab {
    let step = "use = 'command'\ncommand = ['cat', '{x}']\nstdout = 'x.tsv'";
    let lab = Lab::new(&format!("[study]\n{settings}\n[step.a]\ninputs = {{ x = '{pattern}' }}\n{step}\n"));
    for file in files {
        lab.write(file, "value\n1\n");
    }
    lab
}

#[test]
fn one_broken_subject_fails_alone_and_only_it_and_the_group_run_after_the_fix() {
    let lab = cohort::lab();
    lab.write("data/sub-02.tsv", "broken\n");
    let failed = lab.run().exits(1, &["step copy, sub-02", "cannot use this"]);
    assert_eq!(failed.tasks("failed"), 1);
    assert!(lab.path("out/observer/sub-03").exists() && lab.path("out/null/group/null.tsv").exists());
    for missing in ["copy/group", "observer/group", "observer/sub-02", "compare"] {
        assert!(!lab.path("out").join(missing).exists(), "{missing}");
    }
    assert!(lab.read("out/report.html").contains("cannot use this"));
    assert!(lab.cohortex("logs --subject 02").ok().stdout.contains("cannot use this"));

    add_subject(&lab, "02");
    let fixed = lab.run().ok();
    assert_eq!(fixed.tasks("cached"), failed.tasks("executed"));
    assert_eq!((executed(&fixed)[0], executed(&fixed)[3]), (1, 0));
}

#[test]
fn mistakes_give_the_line_and_the_nearest_name() {
    let lab = cohort::lab();
    let study = lab.read("study.toml");
    for (old, new, status, words) in [
        ("first =", "frist =", 2, &["study.toml:15", "`first`"][..]),
        ("data/sub-{subject}.tsv", "data/sub-{subject}.tvs", 2, &["study.toml:8", "`sub-01.tsv`"]),
        ("data/sub-", "dta/sub-", 2, &["study.toml:8", "`data`"]),
        ("{subject}", "{subjcet}", 2, &["study.toml:8", "`subject`"]),
        ("\"@observer\"", "\"@observer/evidense\"", 2, &["study.toml:24", "`evidence`"]),
        ("seed = 5", "exclude = ['2']", 2, &["study.toml:4", "`02`"]),
        ("seed = 5", "subjects = ['1']", 2, &["`01`"]),
        ("block = 4", "block = 4\ncpus = 4096", 2, &["study.toml:31", "4096 cores"]),
        ("\"response\"", "\"respnse\"", 1, &["study.toml:18", "sub-01", "`response`"]),
    ] {
        lab.write("study.toml", study.replace(old, new)).run().exits(status, words);
        assert_eq!(lab.path("out").exists(), status == 1, "{new}");
    }
    lab.cohortex("run absent.toml --out out").exits(2, &["absent.toml"]);
}

#[test]
fn a_subject_or_run_that_one_input_lacks_fails_unless_it_is_excluded() {
    let files = ["a/1_1.tsv", "a/1_2.tsv", "a/2_1.tsv", "a/3_1.tsv", "b/1_1.tsv", "b/2_1.tsv"];
    let lab = copying("seed = 1", "a/{subject}_{run}.tsv', y = 'b/{subject}_{run}.tsv", &files);
    lab.run().exits(1, &["sub-1 run-2", "sub-3", "`exclude`"]);
    assert!(lab.path("out/a/sub-2/run-1_x.tsv").exists() && !lab.path("out/a/group").exists());
    lab.edit("study.toml", "seed = 1", "exclude = ['sub-3', { subject = '1', run = 2 }]").run().ok();
    assert_eq!(lab.read("out/a/group/x.tsv"), "subject\trun\tvalue\n1\t1\t1\n2\t1\t1\n");
    assert!(lab.read("out/report.html").contains("sub-1 run-2"));
}

#[test]
fn sessions_pool_their_runs() {
    let lab = copying("", "sub-{subject}/ses-{session}/{run}.tsv", &["sub-a/ses-pre/1.tsv", "sub-a/ses-post/1.tsv"]);
    lab.run().ok();
    assert_eq!(lab.files("out/a/sub-a").into_keys().collect::<Vec<_>>(), ["run-post-1_x.tsv", "run-pre-1_x.tsv"]);
}

#[test]
fn stray_files_and_empty_folders_are_named_but_are_no_subjects() {
    let lab =
        copying("", "sub-{subject}/x.tsv", &["sub-01/x.tsv", "sub-01_old/x.tsv", "sub-p_2/x.tsv", "sub-03/y.tsv"]);
    lab.run().exits(0, &["skips sub-01_old/x.tsv", "nothing in the folder of sub-03\n"]);
    assert_eq!(lab.read("out/a/group/x.tsv"), "subject\tvalue\n01\t1\np_2\t1\n");
}

#[test]
fn links_are_followed_and_one_without_content_fails_its_subject() {
    let lab = copying("", "sub-{subject}.tsv", &["annex/first"]);
    std::os::unix::fs::symlink("annex/first", lab.path("sub-01.tsv")).unwrap();
    std::os::unix::fs::symlink("annex/second", lab.path("sub-02.tsv")).unwrap();
    lab.run().exits(1, &["sub-02", "datalad get"]);
    fs::copy(lab.path("annex/first"), lab.path("annex/second")).unwrap();
    lab.run().ok();
}

#[test]
fn a_selection_is_inherited_and_hidden_steps_leave_no_files() {
    let lab = copying("", "sub-{subject}.tsv", &["sub-01.tsv", "sub-02.tsv", "sub-03.tsv"]);
    let more = "keep = false\nsubjects = { table = 'people.tsv', where = 'age < 30' }\n\
                [step.b]\nuse = 'command'\ninputs = { x = '@a', y = 'sub-{subject}.tsv' }\ncommand = ['cat', '{y}']\nstdout = 'y.tsv'";
    lab.write("people.tsv", "participant_id\tage\nsub-01\t20\nsub-02\t50\nsub-03\t25\n");
    lab.write("study.toml", lab.read("study.toml") + more);
    assert_eq!(lab.cohortex("plan study.toml --json").ok().json()["steps"][0]["waits_for"], "the subjects selected");
    assert!(!lab.path(".cohortex").exists());
    lab.run().ok();
    assert_eq!(lab.read("out/b/group/y.tsv"), "subject\tvalue\n01\t1\n03\t1\n");
    assert!(!lab.path("out/a").exists());
}

#[test]
fn a_study_saved_on_windows_runs() {
    let lab = copying("", "x.tsv", &["x.tsv"]);
    lab.write("study.toml", format!("\u{feff}{}", lab.read("study.toml").replace('\n', "\r\n"))).run().ok();
    assert_eq!(lab.read("out/a/group/x.tsv"), "value\n1\n");
}
