//! `why`, `verify`, `runs`, `diff`, `export` and the reasons of `plan`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cohortex_provenance::Lineage;
use serde_json::{Value, json};

use crate::support::{Lab, Ran};

const STUDY: &str = r#"
[study]
seed = 7
data = "data"

[step.rows]
use = "command"
inputs = { table = "sub-{subject}.tsv" }
command = ["head", "-n", "2", "{table}"]
stdout = "rows.tsv"

[step.null]
use = "command"
inputs = { rows = "@rows" }
each = []
permutations = 50
block = 10
command = ["sh", "-c", "echo draw; seq {first} $(({first} + {count} - 1)); tail -n +2 \"$0\" | cut -f 2", "{rows}"]
stdout = "null.tsv"
"#;

fn cohort() -> Lab {
    let lab = Lab::new(STUDY);
    for subject in 1..=3 {
        lab.write(&format!("data/sub-0{subject}.tsv"), format!("x\n{subject}\n"));
    }
    lab.run().ok();
    lab
}

#[track_caller]
fn says(ran: Ran, status: i32, words: &[&str]) -> String {
    let text = ran.exits(status, &[]).stdout;
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in:\n{text}"));
    text
}

/// The path and one field of each file in a list.
fn listed(files: &Value, field: &str) -> Value {
    files.as_array().unwrap().iter().map(|file| (file["path"].as_str().unwrap(), file[field].clone())).collect()
}

#[test]
fn why_finds_a_result_wherever_it_went() {
    let lab = cohort();
    let raw = format!("sub-02.tsv  4 bytes, blake3 {:.16}", cohortex_task::Digest::of(b"x\n2\n"));
    let host = cohortex_proto::host_name();
    says(
        lab.cohortex("why out/null/group/null.tsv"),
        0,
        &["50 draws in 5 blocks", "3 subjects", &raw, "seed 7", "retries = 0", &host],
    );
    assert!(!says(lab.cohortex("why out/rows/sub-02/rows.tsv"), 0, &[&raw]).contains("sub-01"));
    says(lab.cohortex("why out/rows/sub-02 --graph"), 0, &["digraph", "input0 -> task"]);

    lab.write("figure 2/panel.txt", lab.read("out/rows/sub-03/rows.tsv")).write("panel.txt", "x\n3\n");
    says(lab.cohortex("why panel.txt"), 0, &["has the content of rows/sub-03/rows.tsv in run 1"]);
    fs::remove_dir_all(lab.path(".cohortex")).unwrap();
    fs::rename(lab.path("out"), lab.path("archive")).unwrap();
    lab.cohortex("why panel.txt").exits(2, &["no recorded result has this content", "--results"]);
    let answer = lab.cohortex("why panel.txt --results archive --json").ok().json();
    assert_eq!(
        (&answer["file"]["condition"], listed(&answer["inputs"], "size")),
        (&json!("copy"), json!({ "sub-03.tsv": 4 }))
    );

    lab.edit("archive/null/group/null.tsv", "draw", "Draw");
    says(lab.cohortex("why archive/null/group/null.tsv"), 0, &["EDITED", &raw]);
    assert!(!lab.path(".cohortex").exists());
}

#[test]
fn failed_attempts_stay_in_the_lineage_and_a_rerun_leaves_it_alone() {
    let lab = Lab::new("");
    let script = r#"test -e "$MARK" || { touch "$MARK"; echo no licence >&2; exit 3; }; echo done"#;
    let mark = lab.path("mark");
    lab.write("study.toml", format!("[step.flaky]\nuse = 'command'\nretries = 1\nenv.MARK = {mark:?}\ncommand = ['sh', '-c', '{script}']\nstdout = 'a.txt'"));
    lab.run().ok();
    let tasks = lab.cohortex("why out/flaky/group/a.txt --json").ok().json()["tasks"].take();
    let attempts = &tasks.as_array().unwrap().last().unwrap()["failed_attempts"];
    assert!(
        attempts.as_array().unwrap().len() == 1 && attempts[0]["message"].as_str().unwrap().contains("no licence"),
        "{tasks}"
    );
    let before = lab.files("out");
    lab.run().ok();
    assert!(before == lab.files("out"));
}

#[test]
fn plan_and_diff_name_what_changed_and_an_old_run_can_be_fetched() {
    let lab = cohort();
    let first = lab.results("out");
    assert!(!says(lab.cohortex("plan study.toml"), 0, &[]).contains("because"));
    lab.write("data/sub-02.tsv", "x\n9\n").write("data/sub-04.tsv", "x\n4\n").edit("study.toml", "= 50", "= 60");
    says(
        lab.cohortex("plan study.toml"),
        0,
        &["same): sub-02.tsv", "new input: sub-04.tsv", "permutations: 50 → 60", "step rows runs first"],
    );
    lab.run().ok();

    let diff = lab.cohortex("diff 1 2 --json").ok().json();
    assert_eq!(diff["parameters"], json!([{ "step": "null", "key": "permutations", "before": "50", "after": "60" }]));
    assert_eq!(listed(&diff["inputs"], "change"), json!({ "sub-02.tsv": "changed", "sub-04.tsv": "added" }));
    let expected = json!({
        "null/group/null.tsv": ["inputs", "parameters"],
        "rows/group/rows.tsv": ["inputs"],
        "rows/sub-02/rows.tsv": ["inputs"],
        "rows/sub-04/rows.tsv": ["inputs"],
    });
    assert_eq!(listed(&diff["results"], "causes"), expected);

    assert_eq!(lab.cohortex("runs --json").ok().json().as_array().unwrap().len(), 2);
    lab.cohortex("fetch 1 --out first").ok();
    assert_eq!(lab.results("first"), first);
    says(
        lab.cohortex("diff first out"),
        0,
        &["1 result changed with the inputs and parameters", "2 results unchanged"],
    );
    lab.cohortex("diff 1 9").exits(2, &["no run 9"]);
}

#[test]
fn verify_recomputes_all_or_a_part_and_names_changed_inputs() {
    let lab = cohort();
    says(lab.cohortex("verify"), 0, &["5 results identical", "Verified."]);
    says(lab.cohortex("verify out --sample 2"), 0, &["2 results identical"]);

    fs::remove_dir_all(lab.path(".cohortex")).unwrap();
    fs::rename(lab.path("data"), lab.path("moved")).unwrap();
    lab.cohortex("verify out").exits(2, &["--data"]);
    lab.write("moved/sub-02.tsv", "x\n9\n").edit("out/rows/sub-03/rows.tsv", "3", "33");
    says(lab.cohortex("verify out/rows/sub-01/rows.tsv --data moved"), 0, &["1 result identical"]);
    let answer = lab.cohortex("verify out --data moved --json").exits(1, &[]).json();
    assert_eq!(listed(&answer["inputs"], "change"), json!({ "sub-02.tsv": "changed" }));
    let expected = json!({
        "null/group/null.tsv": "changed_inputs",
        "rows/group/rows.tsv": "changed_inputs",
        "rows/sub-02/rows.tsv": "changed_inputs",
        "rows/sub-03/rows.tsv": "edited",
    });
    assert_eq!(listed(&answer["differences"], "verdict"), expected);
    assert!(lab.files("scratch").is_empty());
    lab.edit("out/study.toml", "head", "tail")
        .cohortex("verify out --data moved")
        .exits(2, &["not the study that was run"]);
}

#[test]
fn verify_tells_rounding_and_changed_code_from_a_real_difference() {
    let lab = Lab::new("");
    let (program, weather) = (lab.path("fit"), lab.path("weather"));
    lab.write(
        "study.toml",
        format!("[step.fit]\nuse = 'command'\ncommand = [{program:?}]\nenv.FROM = {weather:?}\nstdout = 'fit.tsv'"),
    );
    lab.write("fit", "#!/bin/sh\necho beta; cat \"$FROM\"\n").write("weather", "0.5\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    lab.run().ok();
    let verdict = |what: &str, value: &str, status| {
        let answer = lab.write("weather", value).cohortex(&format!("verify {what} --json")).exits(status, &[]).json();
        (answer["differences"][0]["verdict"].clone(), answer["differences"][0]["distance"].as_f64().unwrap() < 1e-6)
    };
    assert_eq!(verdict("1", "0.5000001\n", 1), (json!("different"), true));

    let mut lineage = Lineage::read(&lab.path("out")).unwrap();
    lineage.workers.values_mut().for_each(|worker| worker.processor = "another".into());
    lab.write("out/lineage.cohortex", lineage.encode());
    assert_eq!(verdict("out", "0.5000001\n", 0), (json!("rounding"), true));
    assert_eq!(verdict("out", "0.6\n", 1), (json!("different"), false));
    lab.edit("fit", "cat", "cat --");
    assert_eq!(verdict("out", "0.6\n", 1), (json!("changed_code"), false));
}

#[test]
fn the_exports_name_every_file_with_its_digest() {
    let lab = cohort();
    let digest = cohortex_task::Digest::of(b"x\n1\n").to_string();
    let prov = lab.cohortex("export out").ok().json();
    let entity = |label: &str| {
        prov["entity"].as_object().unwrap().iter().find(|(_, entity)| entity["prov:label"] == label).unwrap()
    };
    let activity = |relation: &str, label: &str| {
        assert_eq!(entity(label).1["cohortex:blake3"], digest);
        let mut all = prov[relation].as_object().unwrap().values();
        all.find(|ends| ends["prov:entity"] == *entity(label).0).unwrap()["prov:activity"].clone()
    };
    assert_eq!(activity("used", "sub-01.tsv"), activity("wasGeneratedBy", "rows/sub-01/rows.tsv"));

    let parsed = |path: &str| serde_json::from_str::<Value>(&lab.read(path)).unwrap();
    let metadata = parsed("out/ro-crate-metadata.json");
    for (path, digest) in lab.results("out") {
        let mut entities = metadata["@graph"].as_array().unwrap().iter();
        assert_eq!(entities.find(|entity| entity["@id"] == path).unwrap()["blake3"], digest.to_string());
    }
    assert_eq!(parsed("out/dataset_description.json")["DatasetType"], "derivative");
}
