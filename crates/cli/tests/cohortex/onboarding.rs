//! `init`, `steps`, `schema` and `completions`.

use serde_json::Value;

use crate::support::Lab;

#[test]
fn init_writes_a_study_that_runs_and_replaces_nothing() {
    let lab = Lab::new("mine");
    lab.cohortex("demo --out bids --subjects 3 --no-run").ok();
    let before = lab.files("bids");
    lab.cohortex("init bids").exits(2, &["study.toml exists already"]);
    lab.cohortex("init scratch --out first.toml").exits(2, &["sub-"]);
    lab.cohortex("init bids --out first.toml --task hihger").exits(2, &["nearest is `higher`"]);
    for (study, task) in [("first.toml", ""), ("second.toml", "--task higher")] {
        lab.cohortex(&format!("init bids --out {study} {task}")).ok();
        assert!(lab.cohortex(&format!("run {study} --out out --json")).ok().tasks("total") >= 3);
    }
    assert!(lab.read("study.toml") == "mine" && lab.files("bids") == before);
}

#[test]
fn init_pairs_recordings_with_events_and_finds_two_classes() {
    let lab = Lab::new("");
    let events = format!("onset\tside\ttrial_type\n{}0\t1\trare\n", "1\t1\tface\n2\t2\tface\n3\t1\thouse\n".repeat(6));
    for (subject, run, has_events) in [("01", 1, true), ("01", 2, false), ("02", 1, true), ("03", 1, false)] {
        let stem = format!("bids/sub-{subject}/ses-a/eeg/sub-{subject}_ses-a_task-look_run-{run}");
        lab.write(&format!("{stem}_eeg.vhdr"), "");
        if has_events {
            lab.write(&format!("{stem}_events.tsv"), &events);
        }
    }
    lab.cohortex("init bids --out first.toml").ok();
    let study = lab.read("first.toml");
    for line in [
        r#"data = "bids""#,
        r#"recording = "sub-{subject}/ses-{session}/eeg/sub-{subject}_ses-{session}_task-look_run-{run}_eeg.vhdr""#,
        r#"  { subject = "01", session = "a", run = "2" },   # no events file"#,
        r#"  { subject = "03" },   # no events file"#,
        r#"where = "trial_type == 'face' || trial_type == 'house'""#,
    ] {
        assert!(study.lines().any(|written| written.starts_with(line)), "no {line} in:\n{study}");
    }
}

#[test]
fn every_step_has_help_and_a_place_in_the_schema() {
    fn check_references(node: &Value, root: &Value) {
        if let Some(target) = node["$ref"].as_str() {
            assert!(root.pointer(&target[1..]).is_some(), "{target} leads nowhere");
        }
        let children =
            node.as_array().into_iter().flatten().chain(node.as_object().into_iter().flat_map(|map| map.values()));
        children.for_each(|child| check_references(child, root));
    }
    let lab = Lab::new("");
    let (schema, list) = (lab.cohortex("schema").ok().json(), lab.cohortex("steps").ok().stdout);
    check_references(&schema, &schema);
    let choices = schema["properties"]["step"]["additionalProperties"]["anyOf"].as_array().unwrap();
    let named = choices.iter().filter_map(|choice| choice["properties"]["use"]["const"].as_str());
    let listed = list.lines().map_while(|line| line.split_once("  ")).filter(|(_, summary)| !summary.trim().is_empty());
    assert_eq!(Vec::from_iter(named), Vec::from_iter(listed.map(|(name, _)| name)));

    assert!(lab.cohortex("steps command").ok().stdout.contains("retries  (integer; default 0)"));
    lab.cohortex("steps comand").exits(2, &["nearest is `command`"]);
    assert!(lab.cohortex("completions bash").ok().stdout.contains("--cluster"));
}
