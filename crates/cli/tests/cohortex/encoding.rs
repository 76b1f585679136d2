//! The encoding steps, on simulated voxels.

use cohortex_encoding::simulate::{smooth_noise, surfaces};
use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header, Image, Reader};
use cohortex_formats::npy::{self, Array};
use cohortex_formats::table::Table;
use cohortex_task::Random;

use crate::support::Lab;

/// Four runs.
const SAMPLES: usize = 320;
const FEATURES: usize = 5;
const FIT: &str = "[study]\nname = 'encoding'\n[step.fit]\nuse = 'encoding.fit'\nbold = 'bold.npy'\ntr = 2\n\
                   run_onsets = [0, 80, 160, 240]\ntest_runs = [4]\ndelays = [2, 4]\npermutations = 199\n";
const MODEL: &str = "model.m = { features = 'features.npy' }\n";

/// A series after another.
fn noise(name: &str, series: usize) -> Vec<f32> {
    smooth_noise(series, SAMPLES, 0.3, &mut Random::new(1, name).stream(0)).into_values()
}

/// Each voxel follows the feature of its own number, modulo 5, one sample late.
fn responses(name: &str, voxels: usize, size: f32) -> Vec<f32> {
    let (features, mut values) = (noise("features", FEATURES), noise(name, voxels));
    for (at, value) in values.iter_mut().enumerate().filter(|(at, _)| at % 80 > 0) {
        *value += size * features[at % (FEATURES * SAMPLES) - 1];
    }
    values
}

fn by_time(series: &[f32]) -> Array<f32> {
    Array::from_fortran_order(vec![SAMPLES, series.len() / SAMPLES], series)
}

fn file(array: Array<f32>) -> Vec<u8> {
    npy::encode(&array.shape, &array.values)
}

fn lab(more: &str) -> Lab {
    let lab = Lab::new(&format!("{FIT}{more}"));
    lab.write("features.npy", file(by_time(&noise("features", FEATURES))));
    lab.write("bold.npy", file(by_time(&responses("bold", 10, 2.0))));
    lab
}

fn numbers(lab: &Lab, path: &str, column: &str) -> Vec<f64> {
    Table::parse(lab.read(path).as_bytes(), path).unwrap().numbers(column).unwrap()
}

fn array(lab: &Lab, path: &str) -> Array<f32> {
    npy::decode(&std::fs::read(lab.path(path)).unwrap()).unwrap()
}

fn volume(lab: &Lab, path: &str) -> Image {
    let bytes = std::fs::read(lab.path(path)).unwrap();
    Reader::open(&bytes[..], |warning| panic!("{warning}")).unwrap().read_single().unwrap()
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

#[test]
fn the_demo_finds_each_regions_features_the_test_clips_and_the_shift() {
    let lab = Lab::new("");
    lab.cohortex("demo gallant --subjects 2 --out demo --no-run").ok();
    lab.edit("demo/study.toml", "joint = {", "joint = { candidates = 2,");
    lab.cohortex("run demo/study.toml --out demo/results").ok();
    for subject in ["sub-01", "sub-02"] {
        let map =
            |name: &str| volume(&lab, &format!("demo/results/{}.nii.gz", name.replace('/', &format!("/{subject}/"))));
        let (winner, planted) =
            (map("fit/winner"), volume(&lab, &format!("demo/derivatives/planted/{subject}_dseg.nii.gz")));
        let planted = planted.header.grid.resample_nearest(&planted.values, &winner.header.grid);
        let within = |label: f32, map: &Image| -> Vec<f64> {
            map.values.iter().zip(&planted).filter(|pair| *pair.1 == label).map(|pair| f64::from(*pair.0)).collect()
        };
        // Winners are numbered in the order of their names.
        for (label, rank, own, other) in [(1.0, 2.0, "motion", "category"), (2.0, 1.0, "category", "motion")] {
            let share = |rank: f64| mean(within(label, &winner).into_iter().map(|found| f64::from(found == rank)));
            assert!(share(rank) > 0.9 && share(3.0 - rank) == 0.0, "{own}");
            let unique = |band: &str| mean(within(label, &map(&format!("fit/joint_unique_{band}"))));
            assert!(unique(own) > 0.3 && unique(other).abs() < 0.03, "{} and {}", unique(own), unique(other));
        }
    }
    let group = |step: &str, column| numbers(&lab, &format!("demo/results/{step}/group/subjects.tsv"), column);
    assert!(group("decode_films", "accuracy").iter().all(|&share| share > 0.9));
    assert!(group("decode_categories", "mean_r").iter().all(|&r| r > 0.4));
    assert!(group("attention", "mean_shift").iter().all(|&shift| shift > 0.15));
    assert!(lab.read("demo/results/report.html").contains("Best model, on the cortex"));
}

#[test]
fn every_estimator_predicts_planted_voxels_and_the_linear_ones_find_their_weights() {
    let linear = ["", "solver = 'lasso'", "solver = 'ard'", "solver = 'sta'", "solver = 'ols'", "solver = 'svr'"];
    let more = ["solver = 'pcr', components = [2, 10]", "smooth = 'delays'", "smooth = [5]"];
    let others = ["kernel = 'rbf'", "kernel = 'polynomial'", "solver = 'mlp', hidden = 2"];
    let models = linear.iter().chain(&more).chain(&others).enumerate().map(|(at, keys)| {
        format!("model.m{at} = {{ features = 'features.npy'{}{keys} }}\n", if at == 0 { "" } else { ", " })
    });
    let lab = lab(&format!("penalties = [1, 10]\n{}", models.collect::<String>()));
    lab.run().ok();
    for model in 0..12 {
        let column = |name| numbers(&lab, &format!("out/fit/group/m{model}_voxels.tsv"), name);
        assert!(column("r").iter().all(|&r| r > 0.7) && column("q").iter().all(|&q| q < 0.02), "m{model}");
        let path = format!("out/fit/group/m{model}_weights.npy");
        assert_eq!(lab.path(&path).exists(), model < 9);
        for voxel in (0..10).filter(|_| model < 9) {
            let weights = array(&lab, &path).values;
            let largest = (0..2 * FEATURES).max_by(|a, b| weights[a * 10 + voxel].total_cmp(&weights[b * 10 + voxel]));
            assert_eq!(largest, Some(voxel % FEATURES), "m{model}");
        }
    }
}

#[test]
fn null_voxels_are_significant_at_the_nominal_rate() {
    let lab = lab(&format!("penalties = [100]\n{MODEL}"));
    lab.write("bold.npy", file(by_time(&noise("null", 4000))));
    let rate = || {
        lab.run().ok();
        mean(numbers(&lab, "out/fit/group/m_voxels.tsv", "p").into_iter().map(|p| f64::from(p <= 0.05)))
    };
    let with_test_set = rate();
    assert_eq!(numbers(&lab, "out/fit/group/subjects.tsv", "significant"), [0.0]);
    lab.edit("study.toml", "test_runs = [4]", "widen_null = true");
    let without = rate();
    lab.edit("study.toml", "true", "false");
    let rates = [with_test_set, without, rate()];
    assert!((0.03..0.07).contains(&rates[0]) && (0.015..0.055).contains(&rates[1]) && rates[2] > 0.07, "{rates:?}");
}

#[test]
fn a_constant_or_missing_voxel_spoils_nothing_else() {
    let lab = lab(MODEL);
    let columns = || {
        lab.run().ok();
        ["r", "cv_r2", "p"].map(|name| numbers(&lab, "out/fit/group/m_voxels.tsv", name))
    };
    let (whole, mut values) = (columns(), responses("bold", 10, 2.0));
    values[2 * SAMPLES + 80..][..80].fill(7.0);
    values[6 * SAMPLES + 300] = f32::NAN;
    lab.write("bold.npy", file(by_time(&values)));
    for (whole, damaged) in whole.iter().zip(columns()) {
        for (voxel, (a, b)) in whole.iter().zip(damaged).enumerate() {
            assert!(if voxel == 2 || voxel == 6 { b.is_nan() } else { (a - b).abs() < 1e-5 }, "{voxel}: {a} and {b}");
        }
    }
    let weights = array(&lab, "out/fit/group/m_weights.npy").values;
    assert!(weights.iter().enumerate().all(|(at, &weight)| (weight == 0.0) == [2, 6].contains(&(at % 10))));
}

#[test]
fn images_tables_and_arrays_with_time_last_give_one_result() {
    let (lab, series) = (lab(MODEL), responses("bold", 10, 2.0));
    let r = || {
        lab.run().ok();
        numbers(&lab, "out/fit/group/m_voxels.tsv", "r")
    };
    let expected = r();
    let features = noise("features", FEATURES);
    let table = (features.chunks(SAMPLES).zip(["e", "d", "c", "b", "a"]))
        .fold(Table::default(), |table, (values, name)| table.with(name, values.iter().map(|&value| f64::from(value))));
    lab.write("features.tsv", table.to_tsv()).write("bold.npy", npy::encode(&[10, SAMPLES], &series));
    lab.edit("study.toml", "features.npy", "features.tsv").edit("study.toml", "tr = 2", "time_last = true\ntr = 2");
    assert_eq!(r(), expected);

    let grid = Grid { shape: [1, 1, 10], affine: Affine::diagonal([3.0; 3], [0.0; 3]) };
    let header = Header { volumes: SAMPLES, tr: Some(2.0), ..Header::new(grid) };
    lab.write("bold.nii.gz", nifti::write(&header, &by_time(&series).values).unwrap());
    lab.edit("study.toml", "bold.npy", "bold.nii.gz").edit("study.toml", "tr = 2\n", "");
    assert_eq!(r(), expected);
    assert_eq!(volume(&lab, "out/fit/group/m_r.nii.gz").values, Vec::from_iter(expected.iter().map(|&r| r as f32)));
}

#[test]
fn repeats_give_a_noise_ceiling_and_must_show_one_stimulus() {
    let lab = lab("model.m = { features = 'features.npy', test_features = 'run-{run}_features.npy' }");
    lab.edit("study.toml", "test_runs = [4]", "test_bold = 'run-{run}_bold.npy'\ndetrend = 'none'");
    for run in ["1", "2", "3"] {
        lab.write(&format!("run-{run}_bold.npy"), file(by_time(&responses(run, 10, 1.0))));
        lab.write(&format!("run-{run}_features.npy"), file(by_time(&noise("features", FEATURES))));
    }
    lab.run().ok();
    // Signal and noise have the same variance.
    assert!((mean(numbers(&lab, "out/fit/group/voxels.tsv", "ev")) - 0.5).abs() < 0.04);
    assert!((mean(numbers(&lab, "out/fit/group/m_voxels.tsv", "r_norm")) - 1.0).abs() < 0.03);
    lab.write("run-3_features.npy", file(by_time(&noise("other", FEATURES))));
    lab.run().exits(1, &["run-1_features.npy and run-3_features.npy differ"]);
}

#[test]
fn subjects_who_saw_the_same_stimuli_share_the_factorisation() {
    let lab = lab(MODEL);
    lab.edit("study.toml", "bold.npy", "sub-{subject}.npy");
    for subject in ["01", "03"] {
        lab.write(&format!("sub-{subject}.npy"), file(by_time(&responses(subject, 10, 2.0))));
    }
    lab.run().ok();
    let why = |subject| lab.cohortex(&format!("why out/fit/sub-{subject}/m_weights.npy --json")).ok().json();
    let factorisation = |subject| {
        let tasks = why(subject)["tasks"].as_array().unwrap().clone();
        tasks.into_iter().find(|task| task["operation"] == "encoding.fit.factorise").unwrap()["key"].clone()
    };
    assert!(factorisation("01").is_string() && factorisation("01") == factorisation("03"));
}

#[test]
fn bad_input_is_refused_with_its_file_and_cause() {
    let short = lab(MODEL);
    short.write("features.npy", npy::encode(&[319, 1], &noise("features", 1)[1..]));
    short.run().exits(1, &["features.npy has 319 samples", "bold.npy has 320"]);
    lab("model.m = { features = 'features.npy', solvr = 'lasso' }").run().exits(2, &["`solvr`", "`solver`"]);
    lab("model.m = { features = 'features.npy', delays = [3] }").run().exits(2, &["3 s", "no multiple"]);

    let labels = Lab::new(
        "[study]\nname = 'labels'\n[step.labels]\nuse = 'features.categories'\nlabels = 'labels.tsv'\n\
         taxonomy = 'kinds.tsv'\ntr = 2",
    );
    labels.write("labels.tsv", "onset\tduration\tlabel\n0\t3\tdog\n");
    labels
        .write("kinds.tsv", "child\tparent\ndog\tpet\npet\tdog\n")
        .run()
        .exits(1, &["kinds.tsv", "cycle", "dog → pet"]);
}

#[test]
fn surfaces_must_lie_in_the_images_and_match_each_other() {
    let lab = lab(&format!("{MODEL}surfaces.left = {{ midthickness = 'midthickness.gii', flat = 'flat.gii' }}"));
    let place = |shift: f64| {
        for (name, text) in surfaces(false, &Affine::diagonal([1.0; 3], [shift, 0.0, 0.0])) {
            lab.write(&format!("{name}.gii"), text);
        }
    };
    place(0.0);
    lab.run().exits(1, &["`surfaces` need `bold` to be images"]);
    let grid = Grid { shape: [1, 5, 2], affine: Affine::diagonal([80.0, 40.0, 70.0], [-40.0, -94.0, -20.0]) };
    let header = Header { volumes: SAMPLES, ..Header::new(grid) };
    lab.write("bold.nii.gz", nifti::write(&header, &by_time(&responses("bold", 10, 2.0)).values).unwrap());
    lab.edit("study.toml", "bold.npy", "bold.nii.gz").run().ok();
    assert!(lab.read("out/report.html").contains("Accuracy of m, unthresholded, on the cortex"));
    place(500.0);
    lab.run().exits(1, &["midthickness.gii lies outside the images"]);
}

/// Without `ffmpeg`, the step must say that it needs it.
#[test]
fn a_video_gives_the_features_of_its_frames() {
    let step = |name: &str, frames: &str| {
        format!(
            "[step.{name}]\nuse = 'features.motion_energy'\nframes = '{frames}'\nfps = 15\nspatial_frequencies = [2, 4]\n"
        )
    };
    let lab = Lab::new(&format!("[study]\nname = 'video'\n{}{}", step("video", "film.y4m"), step("array", "film.npy")));
    let greys: Vec<_> = noise("film", 20).iter().map(|value| (128.0 + 40.0 * value) as u8).collect();
    let mut video = b"YUV4MPEG2 W20 H16 F15:1 Ip Cmono XCOLORRANGE=FULL\n".to_vec();
    greys.chunks(SAMPLES).for_each(|frame| video.extend([b"FRAME\n", frame].concat()));
    let colours: Vec<_> = greys.iter().flat_map(|&grey| [grey; 3]).collect();
    lab.write("film.y4m", video).write("film.npy", npy::encode(&[20, 16, 20, 3], &colours));
    if std::process::Command::new("ffmpeg").arg("-version").output().is_ok() {
        lab.run().ok();
        assert_eq!(array(&lab, "out/video/group/features.npy"), array(&lab, "out/array/group/features.npy"));
    } else {
        lab.run().exits(1, &["film.y4m", "needs the `ffmpeg` program"]);
    }
}
