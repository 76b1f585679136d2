//! The behaviour steps on simulated cohorts.

use cohortex_behaviour::simulate;
use cohortex_formats::table::Table;

use crate::support::Lab;

fn result(lab: &Lab, path: &str) -> Table {
    Table::parse(lab.read(&format!("out/{path}")).as_bytes(), path).unwrap()
}

#[track_caller]
fn assert_close(lab: &Lab, path: &str, column: &str, expected: &[f64]) {
    let found = result(lab, path).numbers(column).unwrap();
    let agree = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-6 * b.abs().max(1e-3) || a.is_nan() && b.is_nan();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agree), "{path} {column}: {found:?}");
}

#[test]
fn a_fading_memory_wins_and_only_it_predicts_the_order_effect() {
    let lab = Lab::new(
        r#"
        [step.observer]
        use = "behaviour.time_order"
        events = "sub-{subject}.tsv"
        first = "f1"
        second = "f2"
        delay = "delay"
        choice = "response"

        [step.compare]
        use = "models.compare"
        evidence = "@observer"

        [step.order]
        use = "stats.ttest"
        table = "@observer/order"
        each = "model"
        x = { value = "predicted", by = "order", contrast = "preferred - nonpreferred" }
        "#,
    );
    for subject in 1..=10 {
        lab.write(&format!("sub-{subject}.tsv"), simulate::time_order(1, &subject.to_string()).to_tsv());
    }
    lab.run().ok();
    assert_close(&lab, "compare/group/models.tsv", "wins", &[10.0, 0.0]);
    assert!(result(&lab, "compare/group/models.tsv").numbers("protected_exceedance").unwrap()[0] > 0.99);
    let t = result(&lab, "order/group/test.tsv").numbers("t").unwrap();
    assert!(t[0] > 5.0 && t[1].is_nan(), "{t:?}");
    assert_eq!(lab.read("out/observer/sub-3/trials.tsv"), lab.read("out/observer/sub-3/fade_trials.tsv"));
}

const POSNER: &str = r#"
    [step.hgf]
    use = "behaviour.hgf"
    events = "sub-{subject}_run-{run}.tsv"
    input = "cue == target"
    rt = "response_time"
    correct = "response == target"
    errors = "skip"
    model.truth = { omega2 = -3.5, omega3 = -6 }
    model.told = { learner = "known", probability = "validity" }
"#;

fn posner(study: &str, subjects: u32) -> Lab {
    let lab = Lab::new(study);
    for subject in 1..=subjects {
        let trials = simulate::posner(1, &subject.to_string(), -3.5);
        for (run, rows) in trials.column("run").unwrap().levels().rows().iter().enumerate() {
            lab.write(&format!("sub-{subject}_run-{}.tsv", run + 1), trials.take(rows).to_tsv());
        }
    }
    lab
}

#[test]
fn beliefs_follow_the_runs_unless_they_are_reset() {
    let lab =
        posner(&format!("{POSNER}\n[step.reset]\nlike = \"hgf\"\ncarry_over = false\ntrial_tables = \"truth\""), 2);
    lab.run().ok();
    let truth = Table::parse(lab.read("sub-2_run-6.tsv").as_bytes(), "truth").unwrap();
    assert_close(&lab, "hgf/sub-2/run-6_trials.tsv", "surprise", &truth.numbers("surprise").unwrap());
    let reset = result(&lab, "reset/sub-2/run-6_trials.tsv").numbers("prior_expectation").unwrap();
    assert_eq!(reset.into_iter().find(|p| !p.is_nan()), Some(0.5));
    assert!(!lab.path("out/reset/sub-2/run-6_told_trials.tsv").exists());
    let evidence = result(&lab, "hgf/group/evidence.tsv").numbers("log_evidence").unwrap();
    assert!(evidence[0] > evidence[1] + 3.0 && evidence[2] > evidence[3] + 3.0, "{evidence:?}");
}

#[test]
fn mistakes_in_models_and_data_are_named() {
    for (old, new, status, words) in [
        ("omega3 = -6", "learning_rate = 0.1", 2, "no `learning_rate`"),
        ("omega3 = -6", "sigma2_0 = -1", 2, "must be a positive number"),
        ("omega3 = -6", "response = \"softmax\"", 2, "needs `choice`"),
        ("cue == target", "cue = target", 2, "write `==`"),
        ("errors = \"skip\"", "trial_tables = \"truht\"", 2, "the nearest is `truth`"),
        ("\"response_time\"", "\"response_time * 1000\"", 1, "looks like milliseconds"),
        ("cue == target", "validity", 1, "sub-1_run-1.tsv, line 2: `validity` is 0."),
        ("cue == target", "cue == taget", 1, "no column `taget`; the nearest is `target`"),
        ("omega2 = -3.5, omega3 = -6", "omega2 = 2, omega3 = 2", 1, "beliefs break down"),
    ] {
        posner(&POSNER.replace(old, new), 1).run().exits(status, &[words]);
    }
}

#[test]
fn a_condition_in_two_letter_cases_is_pointed_out() {
    let lab = Lab::new("[step.a]\nuse = \"behaviour.summary\"\nevents = \"{subject}.csv\"\nby = \"side\"");
    let ran = lab.write("1.csv", "side,letter\nleft,a\nright,A\nLeft,a\n").run();
    let ran = ran.exits(0, &["1.csv, line 4: `Left` and `left` in column `side`"]);
    assert!(!ran.stderr.contains("`letter`"));
}

/// The expected values are SciPy's, and for F the textbook's sums of squares.
#[test]
fn tests_join_measures_by_subject_and_name_who_lacks_one() {
    let lab = Lab::new(
        r#"
        [step.groups]
        use = "stats.ttest"
        table = "scores.csv"
        subject_column = "id"
        each = "dose"
        x = "score"
        group = { table = "participants.tsv", value = "sex" }

        [step.age]
        use = "stats.correlate"
        x = { table = "scores.csv", subject_column = "id", value = "score", by = "dose", contrast = "`10` - `2.0`" }
        y = { table = "participants.tsv", value = "age" }
        method = "spearman"

        [step.mixed]
        use = "stats.anova"
        table = "scores.csv"
        subject_column = "id"
        value = "score"
        within = "dose"
        between = { table = "participants.tsv", value = "sex" }
        posthoc = "group | dose"
        "#,
    );
    let scores = [[2.1, 3.0, 4.4], [3.4, 3.1, 6.0], [1.9, 2.5, 2.2], [5.6, 6.9, 9.1], [4.4, 6.0, 5.0], [3.4, 5.2, 8.0]];
    let mut table = Table::new(["id", "dose", "score"]);
    for (subject, scores) in (1..).zip(scores.iter().chain([&[1.0; 3]])) {
        [2, 5, 10].iter().zip(scores).for_each(|(dose, score)| table.push(&[&subject, dose, score]));
    }
    lab.write("scores.csv", String::from_utf8(table.to_tsv()).unwrap().replace('\t', ","));
    lab.write("participants.tsv", "participant_id\tsex\tage\nsub-6\tM\t50\nsub-1\tF\t31\nsub-2\tF\t22\nsub-3\tF\t22\nsub-4\tM\t40\nsub-5\tM\t25\n");
    lab.run().exits(0, &["for lack of a value: sub-7"]);
    assert_close(&lab, "groups/group/test.tsv", "dose", &[2.0, 5.0, 10.0]);
    assert_close(&lab, "groups/group/test.tsv", "p", &[0.0700604134, 0.0141659458, 0.127772777]);
    assert_close(&lab, "mixed/group/posthoc.tsv", "p", &[0.0700604134, 0.0141659458, 0.127772777]);
    assert_close(&lab, "age/group/correlation.tsv", "r", &[0.753702346]);
    assert_close(&lab, "mixed/group/anova.tsv", "f", &[10.6746371, 7.47427694, 0.627079601]);

    lab.edit("scores.csv", "3,5,2.5\n", "").run().exits(1, &["sub-3 has no `score` in the cell dose = 5"]);
    lab.edit("study.toml", "posthoc", "incomplete = \"drop\"\nposthoc").run().exits(0, &["sub-3, sub-7"]);
}
