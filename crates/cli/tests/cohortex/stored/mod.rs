//! What a release has stored opens in every later one. Add an archive for each new format, and never remake one.

use std::process::Command;

use crate::support::{Lab, Ran};

/// The archive holds a state and its results folder, after a run in which sub-03 failed and a run that mended it.
#[test]
fn a_state_of_the_first_format_opens_whole_and_its_programs_do_not_run_again() {
    let lab = Lab::new("");
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cohortex/stored/format-1.tar.gz");
    Ran::of(Command::new("tar").args(["--no-same-owner", "-xzf", archive]).current_dir(lab.path(""))).ok();

    assert!(lab.cohortex("why out/copy/group/values.tsv").ok().stdout.contains("on node1"));
    assert!(lab.cohortex("logs 1").ok().stdout.contains("sub-03"));
    assert!(lab.cohortex("diff 1 2").stdout.contains("sub-03.tsv"));
    lab.cohortex("gc").ok();
    lab.cohortex("fetch 2 --out fetched").ok();
    assert_eq!(lab.results("fetched"), lab.results("out"));
    assert!(lab.read("fetched/copy/group/values.tsv").ends_with("01\t3000\n02\t7\n03\t9\n"));

    lab.run().ok();
    let lineage = lab.cohortex("why out/copy/sub-01/values.tsv").ok().stdout;
    assert!(lineage.contains("run 1, ") && lineage.contains("on node1"), "{lineage}");
}
