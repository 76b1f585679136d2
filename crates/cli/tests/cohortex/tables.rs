//! How steps get their rows.

use crate::support::Lab;

const SUMMARY: &str = "[step.a]\nuse = \"behaviour.summary\"\nby = \"run\"\nrt = \"rt\"\n";

#[test]
fn one_table_gives_what_a_file_for_each_run_gives() {
    let study = |events: &str| {
        format!("[study]\nexclude = [\"3\", {{ subject = \"1\", run = \"2\" }}]\n{SUMMARY}events = \"{events}\"")
    };
    let (files, table) = (Lab::new(&study("sub-{subject}_{run}.tsv")), Lab::new(&study("all.csv")));
    let mut all = "Exported today\nparticipant_id;run;rt\n".to_owned();
    for (subject, run) in [(2, 10), (1, 2), (3, 1), (1, 10), (2, 2)] {
        files.write(&format!("sub-{subject}_{run}.tsv"), format!("rt\n{subject}.{run}\n0.5\n"));
        all += &format!("sub-{subject};{run};{subject},{run}\nsub-{subject};{run};0,5\n");
    }
    files.run().ok();
    table.write("all.csv", &all).run().ok();
    let summary = table.read("out/a/group/summary.tsv");
    assert_eq!(summary, files.read("out/a/group/summary.tsv"));
    assert_eq!(summary.lines().map(|line| &line[..4]).collect::<Vec<_>>(), ["subj", "1\t10", "2\t2\t", "2\t10"]);

    // A new subject moves the others' lines, but only its own summary, the stack and the figures follow the split.
    let executed = table.edit("all.csv", "rt\n", "rt\n4;1;0,7\n").run().ok().tasks("executed");
    assert_eq!(executed, 2 + 3);
    table.edit("all.csv", "2,10", "slow").run().exits(1, &["sub-2", "all.csv, line 4: `slow` in column `rt`"]);
}

#[test]
fn hundreds_of_subjects_are_stacked_selected_and_traced_to_their_lines() {
    let lab = Lab::new(&format!(
        r#"{SUMMARY}events = "{{subject}}.tsv"

        [step.test]
        use = "stats.ttest"
        subjects = {{ table = "@a", where = "rt_mean > 2" }}
        table = "{{subject}}.tsv"
        x = "score"
        "#
    ));
    for subject in 1..=270 {
        lab.write(&format!("{subject}.tsv"), format!("rt\tscore\n{}\t{subject}\n", if subject > 9 { 3 } else { 1 }));
    }
    lab.run().ok();
    let summary = lab.read("out/a/group/summary.tsv");
    assert!(summary.lines().skip(1).zip(1..).all(|(line, subject)| line.starts_with(&format!("{subject}\t1\t1\t"))));
    assert_eq!(summary.lines().count(), 271);
    assert!(lab.read("out/test/group/selection.tsv").contains("\n9\t0\n10\t1\n"));
    assert!(lab.read("out/test/group/test.tsv").contains("\n261\t140\t"));

    lab.edit("268.tsv", "268", "?").run().exits(1, &["sub-268", "line 2: `?` in column `score`"]);
    lab.edit("study.toml", "> 2", "> 9").run().exits(1, &["selects nobody"]);
}
