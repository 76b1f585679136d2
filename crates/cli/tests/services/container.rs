//! `command` in a real Apptainer image.

use std::path::PathBuf;
use std::process::Command;

use crate::support::{Lab, Ran};

const STUDY: &str = r#"
[step.inside]
use = "command"
container = "tools.sif"
inputs = { script = "look.sh", bids = ["sub-{subject}"] }
command = ["sh", "{script}", "{bids}", "$(literal) {subject}"]
env = { GREETING = "a $b, `c`" }
secrets = ["LICENCE"]
outputs = ["seen.txt"]
"#;

const LOOK: &str = r#"
for file in "$1"/*/*; do
    cat "$file"
    (echo harm >> "$file") 2> /dev/null && echo writable
done > seen.txt
echo "$2|$GREETING|$LICENCE|$OUTSIDE|$OMP_NUM_THREADS|$(cat /edition)" > "$TMPDIR/line"
cat "$TMPDIR/line" >> seen.txt
"#;

/// As an ordinary user, on a machine that may not offer FUSE.
fn unprivileged(lab: &Lab, program: &str) -> Command {
    let home = PathBuf::from(std::env::var_os("HOME").unwrap());
    let tools = std::env::var_os("COHORTEX_TEST_TOOLS").map_or(home.join(".cache/cohortex/test-tools"), PathBuf::from);
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-user=65534", "--map-group=65534", program]).current_dir(lab.path(""));
    command.env("PATH", format!("{}/bin:{}", tools.display(), std::env::var("PATH").unwrap()));
    command.env("APPTAINER_UNSQUASH", "1").env("APPTAINER_CONFIGDIR", lab.path("apptainer"));
    command
}

#[test]
#[ignore = "service tier"]
fn a_program_in_an_image_sees_its_inputs_read_only_and_just_its_own_variables() {
    let lab = Lab::new(STUDY);
    lab.write("look.sh", LOOK).write("annex/a,b:c", "linked\n").write("sub-01/plain", "plain\n");
    std::os::unix::fs::symlink("../annex/a,b:c", lab.path("sub-01/linked")).unwrap();
    let run_edition = |edition: &str| {
        lab.write("root/edition", edition).write("root/bin/busybox", std::fs::read("/bin/busybox").unwrap());
        let build = "chmod +x root/bin/busybox; for name in sh cat; do ln -sf busybox root/bin/$name; done; apptainer build -F tools.sif root";
        Ran::of(unprivileged(&lab, "sh").args(["-ec", build])).ok();
        let mut run = unprivileged(&lab, env!("CARGO_BIN_EXE_cohortex"));
        Ran::of(run.args(["run", "study.toml", "--out", "out"]).env("LICENCE", "s3 cret").env("OUTSIDE", "leak")).ok();
        lab.read("out/inside/sub-01/seen.txt")
    };
    assert_eq!(run_edition("one"), "linked\nplain\n$(literal) 01|a $b, `c`|s3 cret||1|one\n");
    assert!(run_edition("two").ends_with("|two\n"), "a new image reruns the task");
}
