//! The meta-analysis steps, on simulated literatures.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header, Image, Reader};
use cohortex_meta::foci::Transform;
use cohortex_meta::simulate::{FIELDS, NETWORKS, literature};

use crate::support::Lab;
use crate::support::columns::table;

/// 6 mm, which keeps the runs short.
const COARSE: Grid = Grid { shape: [25, 31, 24], affine: Affine::diagonal([-6.0, 6.0, 6.0], [72.0, -108.0, -60.0]) };

/// A folder with `foci.txt`, the `groups.tsv` of its planted networks, a coarse `mask.nii.gz` and these steps.
fn lab(experiments: usize, steps: &str) -> Lab {
    let (lab, literature) = (Lab::new(&format!("[study]\nname = 'meta'\n{steps}")), literature(1, experiments));
    lab.write("foci.txt", literature.sleuth).write("groups.tsv", literature.truth.to_tsv());
    lab.write("database.tsv", literature.database.to_tsv());
    lab.write("mask.nii.gz", nifti::write(&Header::new(COARSE), &vec![1u8; COARSE.voxels()]).unwrap());
    lab
}

fn ale(more: &str) -> String {
    format!("[step.ale]\nuse = 'meta.ale'\nfoci = 'foci.txt'\nmask = 'mask.nii.gz'\n{more}\n")
}

fn cells(lab: &Lab, path: &str, column: &str) -> Vec<String> {
    table(lab, path).column(column).unwrap().iter().map(str::to_owned).collect()
}

fn volume(lab: &Lab, path: &str) -> Image {
    Reader::open(&std::fs::read(lab.path(path)).unwrap()[..], |warning| panic!("{warning}"))
        .unwrap()
        .read_single()
        .unwrap()
}

fn value_at(image: &Image, point: [f64; 3]) -> f32 {
    image.values[image.header.grid.voxel(image.header.grid.nearest()(point)).unwrap()]
}

#[test]
fn the_demo_recovers_its_networks_and_their_labels() {
    let lab = Lab::new("");
    lab.cohortex("demo laird2015 --out demo --no-run").ok();
    lab.edit("demo/study.toml", "contrasts", "permutations = 400\ncontrasts").edit("demo/study.toml", "= 200", "= 20");
    lab.cohortex("run demo/study.toml --out out").ok();

    assert_eq!(cells(&lab, "out/cluster/group/assignments.tsv", "group"), cells(&lab, "demo/planted.tsv", "group"));
    assert!(
        table(&lab, "out/cluster/group/stability.tsv").numbers("stability").unwrap().iter().all(|&index| index > 0.9)
    );
    let labels = table(&lab, "out/decode/group/labels.tsv");
    let cell = |column, row| labels.column(column).unwrap().get(row);
    let contrast = volume(&lab, "out/ale/group/seeing_over_remembering_thresholded.nii.gz");
    for (index, network) in NETWORKS.iter().enumerate() {
        let group = format!("cluster{}", index + 1);
        let map = volume(&lab, &format!("out/ale/group/{group}_thresholded.nii.gz"));
        for (owner, hub) in NETWORKS.iter().enumerate().flat_map(|(owner, other)| other.hubs.map(|hub| (owner, hub))) {
            assert_eq!(value_at(&map, hub) > 0.0, owner == index, "{group} at {hub:?}");
        }
        let expected = [Some(true), Some(false), None, None][index];
        let favours_first = |hub| Some(value_at(&contrast, hub)).filter(|&z| z != 0.0).map(|z| z > 0.0);
        assert_eq!(network.hubs.map(favours_first), [expected; 4], "the contrast at the hubs of {group}");
        for test in ["significant_forward", "significant_reverse"] {
            let rows = (0..labels.len()).filter(|&row| cell("group", row) == group && cell(test, row) == "true");
            let found: Vec<_> = rows.map(|row| (cell("field", row), cell("label", row))).collect();
            assert_eq!(found, FIELDS.into_iter().zip(network.labels).collect::<Vec<_>>());
        }
    }
    let report = lab.read("out/report.html");
    for words in ["Dendrogram", "Relative difference", "Separation density", "ALE: cluster4", "Labels", "test nothing"]
    {
        assert!(report.contains(words), "the report lacks {words}");
    }
}

#[test]
fn the_built_in_mask_finds_the_same_hubs_in_both_spaces() {
    let steps = "[step.mni]\nuse = 'meta.ale'\nfoci = 'foci.txt'\npermutations = 0\n[step.tal]\nlike = 'mni'\nspace = 'talairach'";
    let lab = lab(120, steps);
    lab.run().ok();
    for (step, transform) in [("mni", Affine::IDENTITY), ("tal", Transform::Pooled.to_talairach())] {
        let peaks = table(&lab, &format!("out/{step}/group/peaks.tsv"));
        let axes = ["x", "y", "z"].map(|axis| peaks.numbers(axis).unwrap());
        for hub in NETWORKS[0].hubs.map(|hub| transform.apply(hub)) {
            assert!(
                (0..peaks.len()).any(|row| (0..3).all(|axis| (axes[axis][row] - hub[axis]).abs() < 3.0)),
                "{step} {hub:?}"
            );
        }
        assert_eq!(cells(&lab, &format!("out/{step}/group/clusters.tsv"), "correction")[0], "uncorrected");
        assert!(!lab.path(&format!("out/{step}/group/null.tsv")).exists());
    }
    assert_eq!(cells(&lab, "out/mni/group/summary.tsv", "mask_voxels"), ["225160"]);
}

#[test]
fn the_masks_axis_order_changes_no_peak_and_an_atlas_names_them() {
    let atlas = "permutations = 0\natlas = { labels = 'sides.nii.gz', names = 'sides.tsv' }";
    let lab = lab(40, &format!("{}[step.turned]\nlike = 'ale'\nmask = 'turned.nii.gz'", ale(atlas)));
    // Each axis starts an even number of voxels from where it did, so halfway still goes to the same voxel.
    let turned = Grid {
        shape: [24, 25, 31],
        affine: Affine([[0.0, 6.0, 0.0, -72.0], [0.0, 0.0, -6.0, 72.0], [6.0, 0.0, 0.0, -60.0]]),
    };
    lab.write("turned.nii.gz", nifti::write(&Header::new(turned), &vec![1u8; turned.voxels()]).unwrap());
    let halves = Grid { shape: [10; 3], affine: Affine::diagonal([-20.0; 3], [91.0, 90.0, 90.0]) };
    let sides = [1u8, 1, 1, 1, 1, 2, 2, 2, 2, 2].repeat(100);
    lab.write("sides.nii.gz", nifti::write(&Header::new(halves), &sides).unwrap());
    lab.write("sides.tsv", "index\tname\n1\tright\n2\tleft\n").run().ok();

    for column in ["x", "y", "z", "ale", "region"] {
        assert_eq!(cells(&lab, "out/ale/group/peaks.tsv", column), cells(&lab, "out/turned/group/peaks.tsv", column));
    }
    let sides = table(&lab, "out/ale/group/clusters.tsv")
        .numbers("x")
        .unwrap()
        .into_iter()
        .map(|x| if x > 1.0 { "right" } else { "left" });
    assert_eq!(cells(&lab, "out/ale/group/clusters.tsv", "region"), sides.collect::<Vec<_>>());
    assert_eq!(volume(&lab, "out/turned/group/ale.nii.gz").header.grid, turned);
}

#[test]
fn groups_are_the_same_however_they_are_given() {
    let rules = "permutations = 100\ngroups = { few = 'subjects < 13', many = 'subjects >= 13' }\ncontrasts = { size = 'many - few' }";
    let lab = lab(40, &ale(rules));
    lab.run().ok();
    let (experiments, by_rules) = (table(&lab, "out/ale/group/experiments.tsv"), lab.results("out/ale"));
    let groups =
        experiments.numbers("subjects").unwrap().into_iter().map(|size| if size < 13.0 { "few" } else { "many" });
    lab.write("groups.tsv", experiments.with("group", groups).to_tsv());
    lab.edit("study.toml", "{ few = 'subjects < 13', many = 'subjects >= 13' }", "'groups.tsv'");
    assert_eq!(lab.run().ok().tasks("executed"), 1, "only the grouping");
    assert_eq!(lab.results("out/ale"), by_rules);

    let [few, many, overlap, conjunction] = ["few_thresholded", "many_thresholded", "overlap", "size_conjunction"]
        .map(|name| volume(&lab, &format!("out/ale/group/{name}.nii.gz")).values);
    let both = || few.iter().zip(&many);
    assert!(both().map(|(a, b)| f32::from(*a > 0.0) + f32::from(*b > 0.0)).eq(overlap));
    assert!(both().map(|(a, b)| a.min(*b)).eq(conjunction));
    let shared = both().filter(|(a, b)| **a > 0.0 && **b > 0.0).count();
    assert!(shared > 0 && lab.read("out/ale/group/overlap.tsv") == format!("a\tb\tvoxels\nfew\tmany\t{shared}\n"));
}

#[test]
fn more_draws_cost_only_the_new_ones_and_cores_change_nothing() {
    let lab = lab(20, &ale("permutations = 1000\ncorrection = 'voxel'"));
    lab.run().ok();
    let before = lab.read("out/ale/group/null.tsv");
    lab.edit("study.toml", "1000", "2000");
    assert_eq!(lab.run().ok().tasks("executed"), 2, "one block, and the inference");
    assert!(lab.read("out/ale/group/null.tsv").starts_with(&before));
    lab.cohortex("run study.toml --out alone --state fresh --cores 1").ok();
    assert_eq!(lab.results("alone"), lab.results("out"));

    let [ale, p, thresholded] =
        ["ale", "p_voxel", "thresholded"].map(|name| volume(&lab, &format!("out/ale/group/{name}.nii.gz")).values);
    let critical = table(&lab, "out/ale/group/summary.tsv").numbers("critical_ale").unwrap()[0] as f32;
    assert!(thresholded.iter().any(|&ale| ale > 0.0));
    for ((ale, p), thresholded) in ale.into_iter().zip(p).zip(thresholded) {
        assert_eq!([thresholded > 0.0; 2], [ale > critical, p <= 0.05]);
    }
}

#[test]
fn mistakes_in_the_study_are_refused_before_any_task() {
    let mistakes = [
        ("connectivity = 8", "6, 18 or 26"),
        ("cluster_p = 5", "between 0 and 1"),
        ("contrasts = { d = 'a - b' }", "set `groups`"),
        (
            "groups = { old = 'number < 9', new = 'number >= 9' }\ncontrasts = { d = 'old - nwe' }",
            "the nearest is `new`",
        ),
        ("groups = { a = 'number < 9', b = 'number >= 9' }\ncontrasts = { d = 'a + b' }", "one group less another"),
        ("groups = { a = 'number < 9', b = 'number >= 9' }\ncontrasts = { A = 'a - b' }", "are named `A`"),
        ("groups = { '../a' = 'number < 9' }", "cannot start a file's name"),
        ("atlas = { labels = 'mask.nii.gz', nmaes = 'groups.tsv' }", "names"),
    ];
    let lab = lab(20, "");
    for (mistake, words) in mistakes {
        lab.write("study.toml", format!("[study]\nname = 'meta'\n{}", ale(mistake)))
            .run()
            .exits(2, &[words, "study.toml"]);
    }
}

#[test]
fn bad_data_are_refused_by_file_and_line() {
    let (good, groups) =
        ("// Reference=MNI\n// a\n// Subjects=9\n1 2 3\n// b\n// Subjects=9\n4 5 6\n", "groups = 'groups.tsv'");
    let cluster = "[step.cluster]\nuse = 'meta.cluster'\nfoci = 'foci.txt'\nmask = 'mask.nii.gz'\n";
    let decode =
        "[step.decode]\nuse = 'meta.decode'\ngroups = 'groups.tsv'\nmetadata = 'database.tsv'\nfields = 'instructions'";
    let cases: [(String, String, &[&str]); 9] = [
        (good.replace("4 5 6", "4 5"), ale(""), &["foci.txt, line 7"]),
        (
            good.replace("// Subjects=9\n4", "4"),
            ale("where = 'subjects > 5'"),
            &["foci.txt, line 5", "default_subjects", "fwhm"],
        ),
        (good.replace("// Reference=MNI\n", ""), ale(""), &["foci.txt, line 1", "default_space"]),
        (good.into(), ale("where = 'subjcets > 5'"), &["the nearest is `subjects`"]),
        (good.into(), ale(groups), &["groups.tsv, line 3", "no experiment `bb`"]),
        (
            good.into(),
            ale("groups = { all = '1', b = 'number == 2' }\ncontrasts.d = 'all - b'\npermutations = 0"),
            &["`b` is in both"],
        ),
        (good.replace("4 5 6", "400 5 6"), cluster.into(), &["`b` is empty", "number != 2"]),
        (good.into(), cluster.into(), &["too few"]),
        (good.into(), decode.into(), &["groups.tsv, line 2", "no experiment `a`"]),
    ];
    let lab = lab(20, "");
    lab.write("groups.tsv", "experiment\tgroup\na\tone\nbb\tone\n");
    for (foci, steps, words) in cases {
        lab.write("foci.txt", foci)
            .write("study.toml", format!("[study]\nname = 'meta'\n{steps}"))
            .run()
            .exits(1, words);
    }
}
