//! What is past a limit is refused without the work or memory that it asks for.

use std::os::unix::process::CommandExt;

use crate::support::{Lab, Ran};

/// Runs the study with 10 s of processor time and 1 GiB of memory, past which it is killed.
fn capped(lab: &Lab) -> Ran {
    let mut command = lab.command("run study.toml --out out --cores 1");
    let cap = || {
        for (resource, most) in [(libc::RLIMIT_CPU, 10), (libc::RLIMIT_DATA, 1 << 30)] {
            // SAFETY: the pointer is to a whole value.
            if unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) } != 0 {
                return Err(std::io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: `cap` neither allocates nor locks.
    Ran::of(unsafe { command.pre_exec(cap) })
}

const SUMMARY: &str = "[step.a]\nuse = 'behaviour.summary'\nevents = 'sub-{subject}.tsv'\n";
const COMMAND: &str = "[step.a]\nuse = 'command'\ncommand = ['true']\nstdout = 'x.tsv'\n";

#[test]
fn outsized_studies_are_refused() {
    let nested = |open: &str, close: &str| format!("{}1{}", open.repeat(200_000), close.repeat(200_000));
    let steps: String = (0..2000).map(|step| format!("[step.s{step}]\nlike = 'a'\n")).collect();
    let grid: String = ('a'..='z').map(|key| format!("grid.{key} = [1, 2, 3, 4, 5, 6, 7, 8]\n")).collect();
    for (study, word) in [
        (format!("{SUMMARY}#{}", "-".repeat(4 << 20)), "4 MiB"),
        (format!("{SUMMARY}{steps}"), "2000"),
        (format!("{SUMMARY}by = {}", nested("[", "]")), "study.toml:4"),
        (format!("{SUMMARY}by = {}", nested("{a=", "}")), "study.toml:4"),
        (format!("{SUMMARY}where = '{}'", nested("(", ")")), "64"),
        (format!("{SUMMARY}where = '{}'", nested("-", "")), "64"),
        (format!("{COMMAND}{grid}"), "100000"),
        (format!("{COMMAND}permutations = 1_000_000_000_000"), "permutations"),
    ] {
        let refused = capped(Lab::new(&study).write("sub-1.tsv", "rt\n1\n")).exits(2, &[word]);
        assert!(refused.stderr.len() < 2000, "{:.3000}", refused.stderr);
    }
}

#[test]
fn a_long_expression_is_no_deep_one() {
    let lab = Lab::new(&format!("{SUMMARY}rt = 'rt{}'", " + 0".repeat(200_000)));
    capped(lab.write("sub-1.tsv", "rt\n0.5\n")).ok();
    assert!(lab.read("out/a/group/summary.tsv").contains("\t0.5\t"));
}

#[test]
fn an_endless_study_file_is_refused() {
    let lab = Lab::new("");
    std::fs::File::options().write(true).open(lab.path("study.toml")).unwrap().set_len(1 << 36).unwrap();
    capped(&lab).exits(2, &["4 MiB"]);
}

#[test]
fn a_table_of_short_rows_under_a_wide_header_is_refused() {
    let header: String = (0..100_000).map(|column| format!("c{column}\t")).collect();
    let lab = Lab::new(SUMMARY);
    capped(lab.write("sub-1.tsv", format!("{header}rt\n{}", "1\n".repeat(1_000_000))))
        .exits(1, &["sub-1.tsv", "cells"]);
}

#[test]
fn headers_that_claim_more_than_their_files_hold_are_refused() {
    let lab = Lab::new("[step.a]\nuse = 'eeg.epochs'\nrecording = 'recording.npy'\nwindow = [0, 1]");
    let header = format!("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 40000000000), }");
    lab.write("recording.npy", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &[0; 64]].concat());
    lab.write("channels.tsv", "name\trate\nCz\t100\nPz\t100\n").write("markers.tsv", "onset\tmarker\n1\ta\n");
    capped(&lab).exits(1, &["recording.npy", "truncated"]);
}
