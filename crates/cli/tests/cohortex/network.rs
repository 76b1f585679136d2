//! The connectivity steps, on simulated regional series.

use cohortex_formats::table::Table;
use cohortex_network::simulate::{choices, same_or_different};
use cohortex_task::Random;

use crate::support::Lab;
use crate::support::columns::{table, values};

const DCM: &str = r#"
[study]
name = "touch"

[step.dcm]
use = "network.dcm"
timeseries = "sub-{subject}/run-{run}_timeseries.tsv"
events = "sub-{subject}/run-{run}_events.tsv"
tr = 2
delays = 0
inputs = { touch = "duration > 0", different = "pair == 'different'", noisy = "shape == 'noisy'" }
connections = ["IPL <-> DLPFC", "DLPFC <-> SFG"]
driving = ["touch -> IPL", "different -> IPL", "touch -> rPFC", "noisy -> rPFC"]
model.modulated = { modulation = "noisy: DLPFC -> SFG" }
model.gated = { gating = "rPFC: DLPFC -> SFG" }
"#;

const PEB: &str = r#"
[step.compare]
use = "models.compare"
evidence = "@dcm"

[step.peb]
use = "network.peb"
dcm = "@dcm"
dcm_model = "gated"
parameters = "D"
participants = "participants.tsv"
covariates = "gate"
model.none = { without = "rPFC:DLPFC->SFG" }
"#;

const MDS: &str = r#"
[study]
name = "choices"

[step.mds]
use = "network.mds"
timeseries = "sub-{subject}/run-{run}_timeseries.tsv"
events = "sub-{subject}/run-{run}_events.tsv"
tr = 2
regions = ["FFA", "PPA", "ACC"]
inputs = { face = "choice == 'face'", other = "choice != 'face'" }
contrasts = { difference = "face - other" }
subsystems = { early = ["FFA", "PPA"], late = "ACC" }
iterations = 15
tolerance = 0
permutations = 7
draws = 20000
alpha = 0.005
"#;

fn cohort(
    study: &str,
    subjects: u64,
    noise: f64,
    simulate: impl Fn(&str, u64) -> cohortex_network::simulate::Run,
) -> Lab {
    let lab = Lab::new(study);
    for (subject, run) in (1..=subjects).flat_map(|subject| [(subject, 1), (subject, 2)]) {
        let (stem, data) = (format!("sub-0{subject}/run-{run}"), simulate(&format!("0{subject}"), run));
        lab.write(
            &format!("{stem}_timeseries.tsv"),
            data.timeseries(noise, &mut Random::new(subject, "noise").stream(run)),
        );
        lab.write(&format!("{stem}_events.tsv"), data.events.to_tsv());
    }
    lab
}

/// Subject n's gate has a strength of about 1 + n/2.
fn touch(study: &str, subjects: u64) -> Lab {
    cohort(study, subjects, 0.05, |id, run| same_or_different(1, id, run, 100, 1.0 + id.parse::<f64>().unwrap() / 2.0))
}

fn faces(study: &str, subjects: u64) -> Lab {
    cohort(study, subjects, 0.15, |id, run| choices(1, id, run, 150, 0.8).0)
}

fn rewrite(lab: &Lab, path: &str, change: impl Fn(Table) -> Table) {
    lab.write(path, change(table(lab, path)).to_tsv());
}

#[test]
fn a_gate_wins_and_its_strength_follows_a_covariate() {
    let lab = touch(&format!("{DCM}{PEB}"), 6);
    lab.write(
        "participants.tsv",
        "participant_id\tgate\nsub-06\t4\nsub-01\t1.5\nsub-02\t2\nsub-03\t2.5\nsub-04\t3\nsub-05\t3.5\n",
    );
    lab.run().ok();
    assert!(values(&lab, "out/compare/group/models.tsv", "exceedance", "model == 'gated'")[0] > 0.95);
    let effects = |column| values(&lab, "out/peb/group/effects.tsv", column, "1");
    assert!(
        (1.5..3.5).contains(&effects("mean")[0]) && effects("mean")[1] > 2.0 * effects("sd")[1],
        "{:?}",
        effects("mean")
    );
    assert!(values(&lab, "out/peb/group/models.tsv", "log_bayes_factor", "model == 'none'")[0] < -10.0);
    assert_eq!(table(&lab, "out/dcm/sub-03/gated_residual.tsv").len(), 200);
    let report = lab.read("out/report.html");
    assert!(
        ["Model gated", "Predicted and observed", "Model probabilities", "Effect of gate"]
            .iter()
            .all(|title| report.contains(title))
    );

    for (old, new, status, words) in [
        ("dcm_model = \"gated\"", "dcm_model = \"gates\"", 2, ["`gates`", "`gated`"]),
        ("dcm = \"@dcm\"", "dcm = \"@compare\"", 2, ["`@compare`", "network.dcm"]),
        ("parameters = \"D\"", "parameters = \"IPL -> SFG\"", 1, ["`IPL -> SFG`", "nearest"]),
        ("parameters = \"D\"", "parameters = \"A\"", 1, ["`without`", "`none`"]),
    ] {
        lab.edit("study.toml", old, new).run().exits(status, &words);
        lab.edit("study.toml", new, old);
    }
}

#[test]
fn a_sidecar_supplies_the_timing() {
    let lab = touch(&DCM.replace("delays = 0", "delays = 0.5"), 1);
    lab.run().ok();
    let typed = lab.read("out/dcm/group/parameters.tsv");
    for run in 1..=2 {
        lab.write(&format!("sub-01/run-{run}_timeseries.json"), r#"{"RepetitionTime": 2, "StartTime": 4.5}"#);
        rewrite(&lab, &format!("sub-01/run-{run}_events.tsv"), |events| {
            let later = events.numbers("onset").unwrap().into_iter().map(|onset| onset + 4.0);
            events.with("onset", later)
        });
    }
    lab.edit("study.toml", "tr = 2\ndelays = 0.5\n", "").run().ok();
    assert_eq!(lab.read("out/dcm/group/parameters.tsv"), typed);
}

#[test]
fn doubtful_fits_are_marked_wherever_they_go() {
    let steps = DCM.replace("delays = 0", "iterations = 1") + &PEB.replace("covariates = \"gate\"", "");
    let lab = touch(&steps, 2);
    lab.run().exits(0, &["did not converge in 1", "explains under 10%", "2 of the fits", "4 of the fits"]);
    assert_eq!(values(&lab, "out/dcm/group/evidence.tsv", "converged", "1"), [0.0; 4]);
    assert!(lab.read("out/report.html").contains("Fits to check"));
}

#[test]
fn bad_models_and_series_are_refused_by_name() {
    let lab = touch(DCM, 2);
    for (old, new, status, words) in [
        ("\"noisy: DLPFC", "\"nosy: DLPFC", 2, ["`nosy`", "`noisy`"]),
        ("\"rPFC: DLPFC -> SFG", "\"DLPFC  -> SFG", 2, ["`DLPFC -> SFG`", "`gating`"]),
        ("\"rPFC: DLPFC", "\"PFC: DLPFC", 1, ["`PFC`", "`rPFC`"]),
        ("== 'noisy'", "== 'Noisy'", 1, ["`noisy`", "selects no event"]),
        ("delays = 0", "delays = { SGF = 1 }", 1, ["`SGF`", "`SFG`"]),
        ("delays = 0", "delays = 1000", 2, ["`delays`", "seconds"]),
        ("delays = 0", "high_pass = 128", 2, ["`high_pass`", "Hz"]),
    ] {
        lab.edit("study.toml", old, new).run().exits(status, &words);
        lab.edit("study.toml", new, old);
    }
    rewrite(&lab, "sub-02/run-2_timeseries.tsv", |series| series.with("SFG", [7; 100]));
    lab.run().exits(1, &["sub-02/run-2_timeseries.tsv", "`SFG` is constant"]);
    assert!(
        lab.path("out/dcm/sub-01/gated_predicted.tsv").exists() && !lab.path("out/dcm/group/evidence.tsv").exists()
    );
    rewrite(&lab, "sub-02/run-1_timeseries.tsv", |series| series.with("volume", 0..100));
    lab.run().exits(1, &["`volume`", "`regions`"]);
}

#[test]
fn a_planted_connection_is_significant_and_more_surrogates_reuse_the_fits() {
    let lab = faces(MDS, 5);
    lab.run().ok();
    let planted = "condition != 'other' && source == 'ACC' && target == 'FFA'";
    assert_eq!(values(&lab, "out/mds/group/connections.tsv", "significant", planted), [1.0, 1.0]);
    assert_eq!(values(&lab, "out/mds/group/connections.tsv", "significant", "1").iter().sum::<f64>(), 2.0);
    assert!(values(&lab, "out/mds/group/subsystems.tsv", "p", "interaction == 'face_late_to_early'")[0] < 0.001);
    assert_eq!(table(&lab, "out/mds/sub-02/run-2_latent.tsv").len(), 150);
    assert!(lab.read("out/report.html").contains("Difference: difference"));

    // The order of a file's columns and the count of cores change nothing.
    let first = lab.results("out");
    rewrite(&lab, "sub-03/run-2_timeseries.tsv", |series| {
        let moved = series.numbers("FFA").unwrap();
        series.with("FFA", moved)
    });
    lab.cohortex("run study.toml --out again --state other --cores 1").ok();
    assert_eq!(lab.results("again"), first);

    let strengths = values(&lab, "out/mds/group/strengths.tsv", "strength", "1");
    let ran = lab.edit("study.toml", "permutations = 7", "permutations = 8").run().ok();
    assert!(ran.tasks("cached") >= 10);
    assert_eq!(values(&lab, "out/mds/group/strengths.tsv", "strength", "1"), strengths);
}

#[test]
fn too_few_surrogates_and_bad_subsystems_are_named() {
    let lab = faces(MDS, 1);
    let planned = lab.cohortex("plan study.toml").ok();
    assert!((planned.stdout + &planned.stderr).contains("raise `permutations`"));
    lab.edit("study.toml", "late = \"ACC\"", "late = \"ACX\"").run().exits(2, &["`ACX`", "`ACC`"]);
    lab.edit("study.toml", "regions = [\"FFA\", \"PPA\", \"ACC\"]", "").run().exits(1, &["`ACX`", "`ACC`"]);
    lab.edit("study.toml", "face - other", "face - others").run().exits(2, &["`others`"]);
}

#[test]
fn resting_series_need_no_events() {
    let study = "[study]\nname = 'rest'\n[step.mds]\nuse = 'network.mds'\ntimeseries = 'sub-01/run-1_timeseries.tsv'\n\
        tr = 2\nregions = ['FFA', 'ACC']\nintrinsic = true\nprior = 'ridge'\nhrf_basis = 1\npermutations = 0\n";
    let lab = faces(study, 1);
    lab.run().ok();
    assert!(values(&lab, "out/mds/group/connections.tsv", "p", "condition == 'intrinsic'").iter().all(|p| p.is_nan()));
    assert_eq!(table(&lab, "out/mds/group/latent.tsv").names(), ["FFA", "ACC"]);
}

#[test]
fn one_events_file_gives_each_subject_and_run_its_own_rows() {
    let lab = touch(DCM, 2);
    lab.run().ok();
    let (before, mut all) = (lab.results("out/dcm"), Table::default());
    for (subject, run) in [(2, 1), (1, 2), (1, 1), (2, 2)] {
        let own = table(&lab, &format!("sub-0{subject}/run-{run}_events.tsv"));
        let rows = own.len();
        all.append(&own.with("participant_id", vec![format!("sub-0{subject}"); rows]).with("run", vec![run; rows]));
    }
    lab.write("all.tsv", all.to_tsv()).edit("study.toml", "sub-{subject}/run-{run}_events.tsv", "all.tsv").run().ok();
    assert_eq!(lab.results("out/dcm"), before);
    lab.edit("all.tsv", "sub-02", "sub-03").run().exits(1, &["all.tsv has no row whose `participant_id` is 02"]);
}
