//! The step `command`.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Background, Lab, Ran, until};

/// A study of one step, `s`.
fn step(parameters: &str) -> Lab {
    Lab::new(&format!("[step.s]\nuse = 'command'\n{parameters}\n"))
}

fn spaced(lab: &Lab, path: &str) -> String {
    lab.read(path).replace('\t', " ")
}

fn is_alive(id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", id.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn labels_that_a_task_does_not_fix_become_columns() {
    let lab = step(
        r#"inputs = { data = "sub-{subject}_run-{run}.txt" }
        command = ["awk", 'BEGIN { print "x" } { print $1 * {power} * {scale} }', "{data}"]
        model = { b = { power = 2 }, a = { power = 1.0 } }
        grid = { scale = [10, 0.5] }
        stdout = "x.tsv"

        [step.runs]
        use = "command"
        each = ["subject"]
        inputs = { x = "@s/b_scale-10_x" }
        command = ["cat", "{x}"]
        stdout = "seen.txt""#,
    );
    lab.write("sub-10_run-1.txt", "5").write("sub-2_run-10.txt", "3").write("sub-2_run-2.txt", "1");
    assert_eq!(lab.run().ok().tasks("cached"), 0);
    assert_eq!(lab.read("out/s/sub-2/run-10_b_scale-0.5_x.tsv"), "x\n3\n");
    let group = spaced(&lab, "out/s/group/x.tsv");
    assert!(
        group.starts_with("subject run model scale x\n2 2 a 10 10\n2 2 a 0.5 0.5\n2 2 b 10 20\n2 2 b 0.5 1\n2 10 a")
    );
    assert!(group.ends_with("10 1 b 0.5 5\n"), "{group}");
    assert_eq!(spaced(&lab, "out/runs/sub-2/seen.txt"), "run x\n2 20\n10 60\n");
}

#[test]
fn only_what_decides_a_result_reruns_it() {
    let lab = step(
        r#"inputs = { data = "sub-{subject}.txt" }
        command = ["./tool", "{data}", "{cpus}", "{seed}"]
        stdout = "x.txt""#,
    );
    lab.write("sub-01.txt", "a").write("sub-02.txt", "a").write("tool", "#!/bin/sh\necho $3\n");
    std::fs::set_permissions(lab.path("tool"), std::fs::Permissions::from_mode(0o755)).unwrap();
    let executed = || lab.run().ok().tasks("executed");
    assert_eq!(executed(), 2);
    let seeds = ["01", "02"].map(|id| lab.read(&format!("out/s/sub-{id}/x.txt")).trim().parse::<i32>().unwrap());
    assert!(seeds[0] != seeds[1] && seeds.iter().all(|&seed| seed >= 0));

    lab.edit("study.toml", "[step.s]", "[step.renamed]\ncpus = 2\nmemory = '10M'\ntime = '1h'\nretries = 1");
    assert_eq!(executed(), 0);
    lab.write("sub-02.txt", "b");
    assert_eq!(executed(), 1);
    lab.edit("tool", "echo", "echo ");
    assert_eq!(executed(), 2);
    lab.edit("study.toml", "retries = 1", "env = { MODE = 2 }");
    assert_eq!(executed(), 2);
}

#[test]
fn a_program_is_known_by_its_content_unless_a_version_stands_for_it() {
    let lab = step("command = ['tool']\nstdout = 'x.txt'");
    let install = |word: &str| {
        lab.write("bin/tool", format!("#!/bin/sh\necho {word}\n"));
        std::fs::set_permissions(lab.path("bin/tool"), std::fs::Permissions::from_mode(0o755)).unwrap();
        Ran::of(lab.command("run study.toml --out out").env("PATH", lab.path("bin"))).ok();
        lab.read("out/s/group/x.txt")
    };
    assert_eq!([install("one"), install("two")], ["one\n", "two\n"]);
    lab.edit("study.toml", "stdout", "version = '2'\nstdout");
    assert_eq!([install("three"), install("four")], ["three\n", "three\n"]);
}

#[test]
fn blocks_are_joined_in_order_and_more_permutations_run_only_the_new_ones() {
    let lab = step(
        r#"command = ["printf", 'first\tcount\n%s\t%s\n', "{first}", "{count}"]
        permutations = 5
        block = 2
        stdout = "null.tsv""#,
    );
    lab.run().ok();
    assert_eq!(spaced(&lab, "out/s/group/null.tsv"), "first count\n1 2\n3 2\n5 1\n");
    lab.edit("study.toml", "permutations = 5", "permutations = 8");
    assert_eq!(lab.run().ok().tasks("cached"), 2);
    assert_eq!(spaced(&lab, "out/s/group/null.tsv"), "first count\n1 2\n3 2\n5 2\n7 2\n");
}

#[test]
fn folders_pass_from_the_data_through_one_program_to_the_next() {
    let lab = step(
        r#"inputs = { bids = ["description.json", "sub-{subject}"], own = "sub-{subject}" }
        command = ["sh", "-c", 'cp -rL "$1" made; basename "$2" > made/name; seq 9999 > made/big; touch dropped', "-", "{bids}", "{own}"]
        outputs = ["made"]

        [step.list]
        use = "command"
        each = []
        inputs = { made = "@s" }
        command = ["sh", "-c", 'for d; do (cd "$d"; basename "$d"; find . -type f | sort; rm big); done', "-", "{made}"]
        stdout = "files.txt""#,
    );
    lab.write("description.json", "{}")
        .write("private.txt", "")
        .write("sub-01/anat/t1", "1")
        .write("sub-02/anat/t1", "2");
    lab.run().ok();
    let listing = |id| format!("made\n./big\n./description.json\n./name\n./sub-{id}/anat/t1\n");
    assert_eq!(lab.read("out/list/group/files.txt"), listing("01") + &listing("02"));
    assert_eq!(lab.files("out/s/sub-02").len(), 4);
    assert_eq!(lab.read("out/s/sub-02/made/name"), "sub-02\n");
    assert!(lab.read("out/s/sub-01/made/big").ends_with("9999\n"), "a program's copy is its own");
    lab.write("sub-02/anat/t2", "3");
    assert_eq!(lab.run().ok().tasks("executed"), 2);
}

#[test]
fn a_failing_subject_fails_alone_and_holds_back_the_group() {
    let lab = step(
        r#"inputs = { script = "sub-{subject}.sh" }
        command = ["sh", "{script}"]
        outputs = ["x.tsv"]
        time = 1"#,
    );
    lab.write("sub-01.sh", "printf 'x\\n1\\n' > x.tsv").write("sub-02.sh", "echo no trials >&2; exit 3");
    lab.write("sub-03.sh", "touch y.tsv").write("sub-04.sh", "sleep 100").write("sub-05.sh", "kill -SEGV $$");
    let words =
        ["sub-02: `sh` ended with status 3", "no trials", "left no `x.tsv`", "`y.tsv`", "`time` of 1s", "SIGSEGV"];
    assert_eq!(lab.run().exits(1, &words).tasks("failed"), 4);
    assert_eq!(lab.files("out/s").into_keys().collect::<Vec<_>>(), ["sub-01/x.tsv"]);
}

#[test]
fn a_group_task_waits_for_a_subject_that_one_input_lacks() {
    let lab = step(
        "each = []\ninputs = { a = 'a-{subject}', b = 'b-{subject}' }\ncommand = ['cat', '{a}', '{b}']\nstdout = 'x'",
    );
    lab.write("a-1", "1").write("a-2", "2").write("b-1", "3");
    assert_eq!(lab.run().exits(1, &["sub-2", "`b-{subject}` matches no file"]).tasks("executed"), 0);
    lab.write("b-2", "4").run().ok();
    assert_eq!(lab.read("out/s/group/x"), "1234");
}

#[test]
fn a_retry_starts_in_empty_folders() {
    let lab = step(
        r#"command = ["sh", "-c", 'ls . "$TMPDIR" | grep left; touch left "$TMPDIR/left"; echo >> "$TRIES"; [ $(wc -l < "$TRIES") = 3 ]']
        stdout = "left.txt"
        retries = 2"#,
    );
    Ran::of(lab.command("run study.toml --out out").env("TRIES", lab.path("tries"))).ok();
    assert_eq!(lab.read("out/s/group/left.txt"), "");
}

#[test]
fn mistakes_are_refused_with_their_line_before_anything_runs() {
    for (parameters, words) in [
        ("command = ['echo', '{subjet}']", ["study.toml:3", "the nearest is `subject`"]),
        ("command = ['echo']\ngrid = { seed = [1] }", ["study.toml:4", "already defined"]),
        ("command = ['echo']\nmodel = { a = { x = 1 }, b = { y = 1 } }", ["study.toml:4", "lacks `y`"]),
        ("command = ['echo', '{first}']", ["study.toml:3", "without `permutations`"]),
        ("command = ['echo']\npermutations = 5\nstdout = 'x.npy'", ["study.toml:4", "must be a .tsv"]),
        ("command = ['echo']\noutputs = ['../x']", ["study.toml:4", "inside the working folder"]),
        ("command = ['echo']\nmemory = 500", ["study.toml:4", "\"500M\""]),
        ("command = ['echo']\neach = ['subject']", ["study.toml:4", "no subjects"]),
        ("command = ['awk', '-f', 'mean.awk']", ["study.toml:3", "`mean.awk` is a file that `inputs` does not"]),
        ("command = ['x', '--with={f}']\ngrid = { f = ['mean.awk'] }", ["study.toml:3", "`mean.awk` is a file"]),
        ("command = ['echo']\ncontainer = 'docker://debian'", ["study.toml:4", "`version`"]),
    ] {
        let lab = step(parameters);
        lab.write("mean.awk", "").run().exits(2, &words);
    }
    let absent = step("command = ['no-such-program']").run();
    assert_eq!(absent.exits(1, &["`no-such-program` is not on the worker's PATH"]).tasks("failed"), 1);
}

#[test]
fn a_program_sees_its_secrets_and_none_of_cohortex() {
    let lab = step(
        r#"command = ["sh", "-c", 'env > "$SEEN"; echo "key $LICENCE!" >&2; exit 1']
        env = { MKL_NUM_THREADS = 7 }
        secrets = ["LICENCE"]
        cpus = 2"#,
    );
    let withheld = ["COHORTEX_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD"].map(|name| (name, "withheld"));
    let run = || lab.command("run study.toml --out out --cores 2");
    Ran::of(&mut run()).exits(1, &["the secret `LICENCE` is not in the worker's environment"]);
    Ran::of(run().envs(withheld).env("LICENCE", "hunter2").env("SEEN", lab.path("seen"))).exits(1, &["key ***!"]);
    let seen = lab.read("seen");
    assert!(["LICENCE=hunter2", "OMP_NUM_THREADS=2", "MKL_NUM_THREADS=7"].iter().all(|line| seen.contains(line)));
    assert!(!seen.contains("withheld"));
    for (path, bytes) in lab.files(".cohortex").into_iter().chain(lab.files("out")) {
        assert!(!bytes.windows(7).any(|bytes| bytes == b"hunter2"), "{path}");
    }
}

#[test]
fn no_process_or_scratch_file_outlives_a_task_or_a_killed_worker() {
    let lab = Lab::new(
        r#"[step.first]
        use = "command"
        inputs = { script = "leave.sh" }
        command = ["sh", "{script}", "first", "0"]
        stdout = "x"

        [step.second]
        use = "command"
        inputs = { script = "leave.sh", before = "@first" }
        command = ["sh", "{script}", "second", "300"]"#,
    );
    lab.write(
        "leave.sh",
        r#"env -i sleep 300 & echo $! > ids
        setsid sh -c 'echo $$ >> ids; exec sleep 300' > /dev/null 2>&1 &
        until [ $(wc -l < ids) = 2 ]; do sleep 0.01; done
        cp ids "$TMPDIR"; mv ids "$LAB/$1"; sleep $2"#,
    );
    let mut run = Background::of(lab.command("run study.toml --out out").env("LAB", lab.path("")));
    until("the second task", || lab.path("second").exists());
    until("the first task's processes to end", || !lab.read("first").lines().any(is_alive));
    assert!(lab.read("second").lines().all(is_alive));
    run.signal(libc::SIGKILL);
    run.status();
    until("the guardian", || {
        !lab.read("second").lines().any(is_alive) && lab.path("scratch").read_dir().unwrap().count() == 0
    });
}
