//! The connectivity steps, on simulated regional series.

use cohortex_formats::table::Table;
use cohortex_network::simulate::{choices, same_or_different};
use cohortex_task::Random;

use crate::support::Lab;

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
"#;

fn cohort(study: &str, subjects: u64, simulate: impl Fn(&str, u64) -> cohortex_network::simulate::Run) -> Lab {
    let lab = Lab::new(study);
    for (subject, run) in (1..=subjects).flat_map(|subject| [(subject, 1), (subject, 2)]) {
        let (stem, data) = (format!("sub-0{subject}/run-{run}"), simulate(&format!("0{subject}"), run));
        lab.write(
            &format!("{stem}_timeseries.tsv"),
            data.timeseries(0.15, &mut Random::new(subject, "noise").stream(run)),
        );
        lab.write(&format!("{stem}_events.tsv"), data.events.to_tsv());
    }
    lab
}

/// Subject n's gate has a strength of about 1 + n/2.
fn touch(study: &str, subjects: u64) -> Lab {
    cohort(study, subjects, |id, run| same_or_different(1, id, run, 100, 1.0 + id.parse::<f64>().unwrap() / 2.0))
}

fn faces(study: &str, subjects: u64) -> Lab {
    cohort(study, subjects, |id, run| choices(1, id, run, 150, 0.8).0)
}

fn table(lab: &Lab, path: &str) -> Table {
    Table::parse_verbatim(lab.read(path).as_bytes(), path).unwrap()
}

/// A column's values in the rows where a condition holds.
#[track_caller]
fn values(lab: &Lab, path: &str, column: &str, condition: &str) -> Vec<f64> {
    let table = table(lab, path);
    let holds = cohortex_formats::expr::Expr::parse(condition).unwrap().holds(&table).unwrap();
    let values: Vec<_> =
        table.numbers(column).unwrap().into_iter().zip(holds).filter(|row| row.1).map(|row| row.0).collect();
    assert!(!values.is_empty(), "{path} has no row with {condition}");
    values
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
fn doubtful_fits_are_marked() {
    let lab = touch(&DCM.replace("delays = 0", "iterations = 1"), 1);
    lab.run().exits(0, &["did not converge", "under 10%"]);
    assert_eq!(values(&lab, "out/dcm/group/evidence.tsv", "converged", "1"), [0.0, 0.0]);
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
#[ignore = "takes minutes; `.ci/run demos` runs it"]
fn the_gollo_demo_recovers_its_gate_and_its_fade() {
    let lab = Lab::new("");
    lab.cohortex("demo gollo --out demo").ok();
    let of = |path: &str, column, condition| values(&lab, &format!("demo/results/{path}"), column, condition)[0];
    assert!(of("noise/group/anova.tsv", "p", "effect == 'pair:shape'") < 0.01);
    assert!(of("networks/group/families.tsv", "exceedance", "family == 'nonlinear'") > 0.99);
    assert!(of("networks/group/models.tsv", "exceedance", "model == 'gate_late'") > 0.9);
    assert!(of("gates/group/models.tsv", "log_bayes_factor", "model == 'only_early'") < -10.0);
    assert!(of("observers/group/models.tsv", "exceedance", "model == 'fade'") > 0.95);
}

#[test]
#[ignore = "takes minutes; `.ci/run demos` runs it"]
fn the_tu2017_demo_recovers_each_stage() {
    let lab = Lab::new("");
    lab.cohortex("demo tu2017 --out demo").ok();
    let of = |path: &str, column, condition: &str| values(&lab, &format!("demo/results/{path}"), column, condition);
    assert!(of("decode/group/high_hdca.tsv", "auc", "1").iter().all(|&auc| auc > 0.65));
    for (step, place) in [("early", "y < -30"), ("late", "y > -20")] {
        let clusters = format!("{step}/group/mean_clusters.tsv");
        assert!(of(&clusters, "p_mass", place).iter().any(|&p| p < 0.01), "{step}");
    }
    for [source, target] in cohortex_network::simulate::FACE_LINKS {
        let link = format!("condition == 'face' && source == '{source}' && target == '{target}'");
        assert_eq!(of("mds/group/connections.tsv", "significant", &link), [1.0], "{link}");
    }
    assert!(
        of("bias/group/correlation.tsv", "r", "1")[0] > 0.6 && of("bias/group/correlation.tsv", "p", "1")[0] < 0.05
    );
}
