//! The EEG steps, from recordings on disk to group results.

use cohortex_eeg::simulate::{self, Run};
use cohortex_formats::npy::{self, Array};
use cohortex_formats::table::Table;

use crate::support::Lab;

const EPOCHS: &str = r#"
[step.epochs]
use = "eeg.epochs"
recording = "sub-{subject}/run-{run}.vhdr"
events = "sub-{subject}/run-{run}.tsv"
window = [-0.1, 0.6]
baseline = [-0.1, 0.0]
reject = 90
"#;

fn write_run(lab: &Lab, stem: &str, run: &Run) {
    run.brainvision(stem).into_iter().for_each(|(path, bytes)| _ = lab.write(&path, bytes));
}

/// Subjects `1` and on with one run of faces each, and a study of these steps.
fn faces(subjects: usize, steps: &[&str]) -> Lab {
    let lab = Lab::new(&format!("[study]\nname = \"eeg\"\n{}", steps.concat()));
    for subject in 1..=subjects {
        let (run, events) = simulate::faces(1, &subject.to_string());
        write_run(&lab, &format!("sub-{subject}/run-1"), &run);
        let events = events.with("half", (0..180).map(|row| ["early", "late"][row / 90]));
        let is_face: Vec<_> = events.column("category").unwrap().iter().map(|category| category == "face").collect();
        lab.write(&format!("sub-{subject}/run-1.tsv"), events.with("face", is_face).to_tsv());
    }
    lab
}

fn table(lab: &Lab, path: &str) -> Table {
    Table::parse(lab.read(&format!("out/{path}")).as_bytes(), path).unwrap()
}

fn numbers(lab: &Lab, path: &str, column: &str) -> Vec<f64> {
    table(lab, path).numbers(column).unwrap()
}

fn array(lab: &Lab, path: &str) -> Array<f32> {
    npy::decode(&std::fs::read(lab.path(&format!("out/{path}"))).unwrap()).unwrap()
}

#[test]
fn decoding_finds_faces_only_at_the_planted_wave() {
    let decode = r#"
        [step.decode]
        use = "eeg.decode"
        epochs = "@epochs"
        target = "category == 'face'"
        by = "half"
        times = [0.03, 0.31]
        every = 0.14
        hdca = { both = [0.17, 0.31] }
        permutations = 99
    "#;
    let lab = faces(12, &[EPOCHS, decode]);
    lab.run().ok();
    assert_eq!(numbers(&lab, "decode/group/late_auc.tsv", "time"), [0.03, 0.17, 0.31]);
    let p = numbers(&lab, "decode/group/late_auc.tsv", "p_fwe");
    assert!(p[0] > 0.05 && p[1] == 0.01 && p[2] > 0.05, "{p:?}");
    assert!(numbers(&lab, "decode/group/early_hdca.tsv", "auc")[0] > 0.6);

    // Scores exist exactly for the kept trials. Flipped ones are mostly positive.
    let scores = |subject| numbers(&lab, &format!("decode/sub-{subject}/run-1_events.tsv"), "both");
    let kept = numbers(&lab, "epochs/sub-1/trials.tsv", "kept");
    assert!(kept.contains(&0.0) && scores(1).iter().zip(&kept).all(|(score, &kept)| score.is_nan() == (kept == 0.0)));
    let signs: Vec<_> = (1..=12).flat_map(scores).filter(|score| !score.is_nan()).map(f64::signum).collect();
    assert!(signs.iter().sum::<f64>() > 0.1 * signs.len() as f64);

    let fewer = array(&lab, "decode/sub-2/late_null.npy");
    lab.edit("study.toml", "permutations = 99", "permutations = 150").run().ok();
    assert!(array(&lab, "decode/sub-2/late_null.npy").values.starts_with(&fewer.values));
}

#[test]
fn erps_and_correlations_find_the_same_cluster() {
    let steps = r#"
        [step.erp]
        use = "eeg.erp"
        epochs = "@epochs"
        conditions = { face = "face == 1", other = "face == 0" }
        contrasts = { effect = "face - other" }
        components.P3 = { window = [0.43, 0.47], channels = "pz" }
        neighbours = "positions"
        permutations = 500

        [step.rho]
        use = "eeg.correlate"
        epochs = "@epochs"
        variables = "face"
        neighbours = "positions"
        permutations = 100

        [step.lagged]
        like = "rho"
        lag = 1
    "#;
    let lab = faces(7, &[EPOCHS, steps]);
    lab.run().ok();
    let effects: Vec<_> =
        numbers(&lab, "erp/group/components.tsv", "amplitude").into_iter().skip(2).step_by(3).collect();
    assert!((effects.iter().sum::<f64>() / 7.0 - 4.0).abs() < 1.5, "{effects:?}");
    for clusters in ["erp/group/effect_clusters.tsv", "rho/group/face_clusters.tsv"] {
        let [mass, start, end, p] = ["mass", "start", "end", "p"].map(|column| numbers(&lab, clusters, column));
        let late = mass.iter().position(|&mass| mass > 0.0).unwrap();
        assert!(start[late] < 0.45 && end[late] > 0.45 && p[late] <= 0.05, "{clusters}");
    }
    assert!(numbers(&lab, "lagged/group/face_clusters.tsv", "p")[0] > 0.05);
}

#[test]
fn a_bad_channel_is_interpolated_before_it_spoils_the_reference() {
    let clean = r#"
        [step.clean]
        use = "eeg.preprocess"
        recording = "sub-{subject}/run-{run}.vhdr"
        bad_channels = { "2" = "Cz" }
        reference = "average"
        resample = 100
    "#;
    let lab = faces(1, &[clean]);
    let (mut run, _) = simulate::faces(1, "1");
    run.add([0.0, 300.0], &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 900.0], |time| (40.0 * time).sin());
    write_run(&lab, "sub-2/run-1", &run);
    lab.run().ok();
    let [whole, mended] = ["1", "2"].map(|subject| array(&lab, &format!("clean/sub-{subject}/run-1_recording.npy")));
    let gap =
        whole.values.iter().zip(&mended.values).map(|(a, b)| (a - b).abs()).sum::<f32>() / whole.values.len() as f32;
    assert!(mended.shape == [12, 21_800] && gap < 2.0, "{gap} µV");
    assert_eq!(numbers(&lab, "clean/sub-2/channels.tsv", "interpolated").iter().position(|&flag| flag == 1.0), Some(6));
    lab.edit("study.toml", "\"2\" =", "\"02\" =").run().exits(2, &["no subject `02`", "`2`"]);
}

#[test]
fn scanner_artefacts_go_and_the_planted_wave_stays() {
    let lab = Lab::new(
        r#"
        [study]
        name = "scanner"

        [step.clean]
        use = "eeg.preprocess"
        recording = "run.vhdr"
        gradient_marker = "R128"
        high_pass = 0.5
        notch = 60
        bcg_components = 2
        bipolar = "pairs.tsv"

        [step.epochs]
        use = "eeg.epochs"
        recording = "@clean"
        where = "value == 1"
        window = [-0.1, 0.6]
        reject = 100

        [step.erp]
        use = "eeg.erp"
        epochs = "@epochs"
        components.late = { window = [0.44, 0.46], channels = "Pz" }
        "#,
    );
    let trials: Vec<_> = (1..100).map(|trial| [1.93 * f64::from(trial), 0.0, 20.0]).collect();
    write_run(&lab, "run", &simulate::in_scanner(1, "1", 1, (100, 2.0), &trials, false));
    // No epoch spans a break, also after cleaning.
    lab.write("run.vmrk", lab.read("run.vmrk") + "Mk999=New Segment,,500,1,0\n");
    lab.write("pairs.tsv", simulate::scanner_pairs(false).to_tsv()).run().ok();
    assert_eq!(lab.read("out/epochs/group/trials.tsv").matches("edge").count(), 1);
    assert!(numbers(&lab, "erp/group/components.tsv", "trials")[0] > 90.0);
    assert!((8.0..20.0).contains(&numbers(&lab, "erp/group/components.tsv", "amplitude")[0]));
}

#[test]
fn bad_input_is_refused_with_its_file_and_cause() {
    let correlate = "[step.rho]\nuse = \"eeg.correlate\"\nepochs = \"@epochs\"\nvariables = \"x\"\ntrials = \"x.tsv\"";
    let lab = faces(2, &[EPOCHS, correlate]);
    lab.write("x.tsv", Table::default().with("x", 0..170).to_tsv()).run().exits(1, &["x.tsv", "170 rows", "180"]);
    lab.write("x.tsv", Table::default().with("x", 0..180).to_tsv());

    let events = lab.read("sub-2/run-1.tsv");
    lab.write("sub-2/run-1.tsv", "onset\n1000\n2200\n").run().exits(1, &["sub-2", "in seconds"]);
    lab.write("sub-2/run-1.tsv", events).edit("sub-2/run-1.vhdr", "=Oz,", "=O1,").run().exits(1, &["sub-2", "`Oz`"]);
    lab.write("sub-2/run-1.eeg", [0; 1001]).run().exits(1, &["sub-2/run-1.eeg", "truncated"]);
    lab.edit("study.toml", "reject = 90", "reject = 90e-6").run().exits(2, &["microvolts"]);
}

#[test]
fn the_gomez_demo_finds_what_was_planted_and_nothing_else() {
    let lab = Lab::new("");
    lab.cohortex("demo gomez2019 --out out").ok();
    // Each significant cluster's sign, and whether it spans the planted waves' peak.
    let found = |name: &str| {
        let clusters = table(&lab, &format!("results/{name}_clusters.tsv"));
        let [mass, start, end, p] = ["mass", "start", "end", "p"].map(|column| clusters.numbers(column).unwrap());
        let significant = (0..p.len()).filter(|&row| p[row] <= 0.05);
        significant.map(|row| (mass[row].signum(), start[row] < 0.45 && end[row] > 0.46)).collect::<Vec<_>>()
    };
    assert_eq!(found("expectation/group/prior_expectation"), [(-1.0, true)]);
    assert_eq!(found("surprise/group/surprise"), [(1.0, true)]);
    assert_eq!(found("validity/group/effect"), [(1.0, true)]);
    assert_eq!([found("expectation/group/unrelated"), found("surprise/group/unrelated")], [[], []]);
}
