//! The demos that end in networks, and their sources' whole studies from `../shared`.

use cohortex_network::simulate::FACE_LINKS;

use crate::support::Lab;
use crate::support::columns::values;

fn demo(name: &str) -> Lab {
    let lab = Lab::new("");
    lab.cohortex(&format!("demo {name} --out demo")).ok();
    lab
}

fn add_whole_study(lab: &Lab, name: &str) {
    let path = format!("{}/../../../shared/studies/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    lab.write("demo/whole.toml", std::fs::read(&path).unwrap_or_else(|error| panic!("{path}: {error}")));
}

#[test]
#[ignore = "needs ../shared"]
fn the_gollo_demo_recovers_its_gate_and_its_fade() {
    let lab = demo("gollo");
    add_whole_study(&lab, "gollo");
    lab.cohortex("run demo/whole.toml --out demo/whole").ok();
    let of = |path: &str, column, condition| values(&lab, &format!("demo/{path}"), column, condition)[0];
    assert!(of("results/gates/group/models.tsv", "log_bayes_factor", "model == 'only_early'") < -10.0);
    for results in ["results", "whole"] {
        let of = |path: &str, column, condition| of(&format!("{results}/{path}"), column, condition);
        assert!(of("noise/group/anova.tsv", "p", "effect == 'pair:shape'") < 0.01);
        assert!(of("networks/group/families.tsv", "exceedance", "family == 'nonlinear'") > 0.99);
        assert!(of("networks/group/models.tsv", "exceedance", "model == 'gate_late'") > 0.9);
        assert!(of("observers/group/models.tsv", "exceedance", "model == 'fade'") > 0.95);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_tu2017_demo_recovers_each_stage() {
    let lab = demo("tu2017");
    let of = |path: &str, column, condition: &str| values(&lab, &format!("demo/results/{path}"), column, condition);
    assert!(of("decode/group/high_hdca.tsv", "auc", "1").iter().all(|&auc| auc > 0.65));
    for (step, place) in [("early", "y < -30"), ("late", "y > -20")] {
        let clusters = format!("{step}/group/mean_clusters.tsv");
        assert!(of(&clusters, "p_mass", place).iter().any(|&p| p < 0.01), "{step}");
    }
    for [source, target] in FACE_LINKS {
        let link = format!("condition == 'face' && source == '{source}' && target == '{target}'");
        assert_eq!(of("mds/group/connections.tsv", "significant", &link), [1.0], "{link}");
    }
    let bias = |column| of("bias/group/correlation.tsv", column, "1")[0];
    assert!(bias("r") > 0.6 && bias("p") < 0.05);
}

#[test]
#[ignore = "needs ../shared"]
fn the_whole_study_of_laird2015_finds_the_planted_groups() {
    let lab = demo("laird2015");
    add_whole_study(&lab, "laird2015");
    lab.cohortex("run demo/whole.toml --out demo/whole").ok();
    assert_eq!(values(&lab, "demo/whole/cluster_as_written/group/summary.tsv", "groups", "1"), [4.0]);
    let planted = "group == 'cluster1' && label == 'photographs'";
    assert!(values(&lab, "demo/whole/decode/group/labels.tsv", "p_reverse_corrected", planted)[0] < 1e-6);
}
