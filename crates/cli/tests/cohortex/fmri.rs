//! The fMRI steps on simulated heads.

use cohortex_fmri::simulate::{Event, Head, Region, Scan, response, template};
use cohortex_formats::grid::Affine;
use cohortex_formats::nifti::{self, Header, Image, Reader};
use cohortex_formats::table::Table;

use crate::support::Lab;

const PLANTED: [f64; 3] = [-40.0, -48.0, 32.0];
const SCAN: Scan = Scan { volumes: 50, tr: 2.0, voxel_size: 8.0, noise: 1.0, motion: 0.4 };
const EVENTS: &str = "onset\tduration\ttrial_type\n8\t12\tface\n32\t12\thouse\n52\t12\tface\n78\t12\thouse\n";

const FIRST_LEVEL: &str = r#"
[step.glm]
use = "fmri.glm"
bold = "sub-{subject}/func/sub-{subject}_task-a_run-{run}_bold.nii.gz"
events = "events.tsv"
contrasts = { faces = "face - house" }
"#;

fn faces() -> Vec<f64> {
    response(&[8.0, 52.0].map(|onset| Event { onset, duration: 12.0, height: 3.0 }), SCAN.tr, SCAN.volumes)
}

fn bold_path(subject: &str, run: &str) -> String {
    format!("sub-{subject}/func/sub-{subject}_task-a_run-{run}_bold.nii.gz")
}

fn write_runs(lab: &Lab, subject: &str, head: &Head, runs: &[&str]) {
    for run in runs {
        let region = Region { centre: PLANTED, radius: 14.0, signal: faces() };
        lab.write(&bold_path(subject, run), head.bold(run, &SCAN, &[region]).image);
    }
    lab.write("events.tsv", EVENTS);
}

fn one_subject(study: &str) -> Lab {
    let lab = Lab::new(study);
    write_runs(&lab, "01", &Head::in_template_space(0, "01"), &["1", "2"]);
    lab
}

fn image(lab: &Lab, path: &str) -> Image {
    Reader::open(&std::fs::read(lab.path(path)).unwrap()[..], drop).unwrap().read_all().unwrap()
}

fn rewrite(lab: &Lab, path: &str, change: impl FnOnce(&mut Image)) {
    let mut image = image(lab, path);
    change(&mut image);
    lab.write(path, nifti::write(&image.header, &image.values).unwrap());
}

fn table(lab: &Lab, path: &str) -> Table {
    Table::parse(lab.read(path).as_bytes(), path).unwrap()
}

fn correlation(a: &[f64], b: &[f64]) -> f64 {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let covariance = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(x, y)| (x - mean(a)) * (y - mean(b))).sum::<f64>();
    covariance(a, b) / (covariance(a, a) * covariance(b, b)).sqrt()
}

#[test]
fn a_planted_region_is_found_from_raw_series_and_its_signal_extracted() {
    let lab = Lab::new(
        r#"
        [step.bold]
        use = "fmri.preprocess"
        bold = "sub-{subject}/func/sub-{subject}_task-a_run-{run}_bold.nii.gz"
        anatomical = "sub-{subject}/T1w.nii.gz"
        template = "template.nii.gz"
        resolution = 8
        discard = 2
        high_pass = 0.008
        high_pass_filter = "running_line"

        [step.glm]
        use = "fmri.glm"
        bold = "@bold"
        mask = "@bold/mask"
        events = "events.tsv"
        high_pass = 0
        contrasts = { faces = "face - house", any = ["face", "house", "face + house"] }

        [step.group]
        use = "fmri.group"
        effect = "@glm/faces_effect"
        variance = "@glm/faces_variance"
        tail = "greater"
        cluster_z = 2.6
        correction = ["cluster", "tfce", "voxel", "grf", "fdr"]
        atlas = { labels = "sides.nii.gz", names = "sides.tsv" }

        [step.regions]
        use = "fmri.roi"
        bold = "@bold"
        region.found = { centre = [-36, -44, 30], peaks = "@group/mean_peaks", search = 20, radius = 9 }
        "#,
    );
    for subject in ["01", "02", "03", "04", "05"] {
        let head = Head::new(0, subject);
        write_runs(&lab, subject, &head, if subject == "01" { &["1", "2"] } else { &["1"] });
        lab.write(&format!("sub-{subject}/T1w.nii.gz"), head.anatomical());
    }
    lab.write("template.nii.gz", template()).write("sides.nii.gz", template());
    lab.write("sides.tsv", "index\tname\n1\tleft\n2\tright\n");
    rewrite(&lab, "sides.nii.gz", |Image { header, values }| {
        *values = (0..values.len()).map(|voxel| if header.grid.position(voxel)[0] < 0.0 { 1.0 } else { 2.0 }).collect();
    });
    lab.run().ok();

    let clusters = table(&lab, "out/group/group/mean_clusters.tsv");
    let peak = ["x", "y", "z"].map(|axis| clusters.numbers(axis).unwrap()[0]);
    assert!((0..3).all(|axis| (peak[axis] - PLANTED[axis]).abs() < 14.0), "{peak:?}");
    assert_eq!(clusters.numbers("p_mass").unwrap()[0], 1.0 / 32.0);
    assert_eq!(clusters.column("region").unwrap().get(0), "left");
    assert_eq!(table(&lab, "out/bold/group/motion.tsv").len(), 6);

    let series = table(&lab, "out/regions/sub-01/run-2_timeseries.tsv").numbers("found").unwrap();
    assert!(correlation(&series, &faces()[2..]) > 0.85);
    assert!(lab.read("out/regions/sub-01/run-2_timeseries.json").contains("\"StartTime\": 4.0"));
    let report = lab.read("out/report.html");
    assert!(
        ["Series on anatomy", "Variance inflation", "glass brain", "mean: viewer"]
            .iter()
            .all(|title| report.contains(title))
    );
}

#[test]
fn a_mirrored_run_and_an_inherited_repetition_time_give_the_same_maps() {
    let lab = one_subject(FIRST_LEVEL);
    lab.run().ok();
    let before = image(&lab, "out/glm/sub-01/faces_z.nii.gz").values;
    assert!(before.iter().any(|&z| z > 5.0));
    rewrite(&lab, &bold_path("01", "2"), |Image { header, values }| {
        let last = header.grid.shape[0] as f64 - 1.0;
        header.grid.affine = Affine::diagonal([-1.0, 1.0, 1.0], [last, 0.0, 0.0]).then(&header.grid.affine);
        header.tr = Some(2000.0);
        values.chunks_mut(header.grid.shape[0]).for_each(<[f32]>::reverse);
    });
    lab.run().exits(1, &["sub-01", "run-2_bold.nii.gz", "repetition time", "2000"]);
    lab.write("task-a_bold.json", r#"{"RepetitionTime": 2}"#).write("task-b_bold.json", r#"{"RepetitionTime": 3}"#);
    lab.run().ok();
    assert_eq!(image(&lab, "out/glm/sub-01/faces_z.nii.gz").values, before);
}

#[test]
fn a_voxel_that_is_dark_only_at_first_is_in_the_default_mask_and_a_broken_one_is_not() {
    let lab = one_subject(FIRST_LEVEL);
    let voxels = image(&lab, &bold_path("01", "1")).header.grid.voxels();
    let middle = image(&lab, &bold_path("01", "1")).header.grid.voxel([10, 12, 9]).unwrap();
    for run in ["1", "2"] {
        rewrite(&lab, &bold_path("01", run), |Image { values, .. }| {
            values.iter_mut().step_by(voxels).skip(1).for_each(|corner| *corner += 900.0);
            values[7 * voxels + middle] = f32::NAN;
        });
    }
    lab.run().ok();
    let mask = image(&lab, "out/glm/sub-01/mask.nii.gz").values;
    assert_eq!([mask[0], mask[1], mask[middle], mask[middle + 1]], [1.0, 0.0, 0.0, 1.0]);
    assert!(image(&lab, "out/glm/sub-01/faces_z.nii.gz").values.iter().all(|z| z.is_finite()));
}

#[test]
fn bad_first_level_input_is_refused_with_its_subject_file_and_cause() {
    let second = bold_path("01", "2");
    let lab = one_subject(FIRST_LEVEL);
    let whole = std::fs::read(lab.path(&second)).unwrap();
    lab.write(&second, &whole[..whole.len() / 2]).run().exits(1, &["sub-01", &second, "truncated"]);

    lab.write(&second, &whole);
    let Image { header, values } = image(&lab, &second);
    let mut boastful = Vec::new();
    let first = [Ok(&values[..header.grid.voxels()]), Err(anyhow::anyhow!("the scanner stopped"))];
    assert!(nifti::write_series(&Header { volumes: 32_000, ..header }, first, &mut boastful).is_err());
    lab.write(&second, boastful).run().exits(1, &["sub-01", &second, "cannot hold its 32000 volumes"]);

    lab.write(&second, &whole);
    rewrite(&lab, &second, |image| image.header.grid.affine.0[0][3] += 3.0);
    lab.run().exits(1, &["sub-01", &second, "one grid"]);

    lab.write(&second, &whole).write("events.tsv", EVENTS.replace("\t12", "000\t12000"));
    lab.run().exits(1, &["events.tsv", "seconds"]);

    lab.write("events.tsv", EVENTS).write("confounds.tsv", "csf\n1\n2\n");
    lab.write("study.toml", format!("{FIRST_LEVEL}confounds = 'confounds.tsv'\nconfound_columns = 'csf'"));
    lab.run().exits(1, &["sub-01", "confounds.tsv has 2 rows", "50 volumes"]);

    lab.write("study.toml", format!("{FIRST_LEVEL}regressor = {{ face = {{}}, house = {{}} }}"));
    lab.run().exits(1, &["sub-01", "`faces`", "estimable"]);
    lab.edit("study.toml", "house = {}", "hose = {}").run().exits(2, &["`house`", "`hose`"]);
}

#[test]
fn the_masks_of_runs_are_intersected() {
    let lab = one_subject(&format!("{FIRST_LEVEL}mask = 'mask-{{run}}.nii.gz'"));
    let header = Header::new(image(&lab, &bold_path("01", "1")).header.grid);
    for (run, inside) in [(1, 5000..5020), (2, 5010..5040)] {
        let mask: Vec<u8> = (0..header.grid.voxels()).map(|voxel| inside.contains(&voxel).into()).collect();
        lab.write(&format!("mask-{run}.nii.gz"), nifti::write(&header, &mask).unwrap());
    }
    lab.run().ok();
    assert_eq!(image(&lab, "out/glm/sub-01/mask.nii.gz").values.iter().sum::<f32>(), 10.0);
}

/// The manual's steps, after a program that leaves files named as fMRIPrep's are.
#[test]
fn derivatives_of_a_command_feed_the_first_level_with_their_sidecars() {
    let manual = include_str!("../../../../docs/fmri.md");
    let steps =
        manual.split("```").find_map(|block| block.strip_prefix("toml\n").filter(|toml| toml.contains("@prep")));
    let prep = "[step.prep]\nuse = 'command'\ninputs.made = 'made/sub-{subject}'\noutputs = ['derived']
        command = ['sh', '-ec', 'mkdir derived; cp -RL \"$0\" derived/sub-$1', '{made}', '{subject}']\n";
    let lab = one_subject(&format!("{prep}{}", steps.unwrap()));
    for run in ["1", "2"] {
        let (stem, bold) = (format!("sub-01/func/sub-01_task-faces_run-{run}"), image(&lab, &bold_path("01", run)));
        let mask: Vec<u8> =
            bold.values[..bold.header.grid.voxels()].iter().map(|&value| (value > 500.0).into()).collect();
        let confounds: String = (1..SCAN.volumes).map(|volume| format!("{}\n", volume % 7)).collect();
        let made = |ending: &str| format!("made/{stem}_{ending}");
        lab.write(&made("space-MNI_desc-preproc_bold.nii.gz"), std::fs::read(lab.path(&bold_path("01", run))).unwrap())
            .write(&made("space-MNI_desc-preproc_bold.json"), r#"{"RepetitionTime": 2, "StartTime": 1}"#)
            .write(
                &made("space-MNI_desc-brain_mask.nii.gz"),
                nifti::write(&Header::new(bold.header.grid), &mask).unwrap(),
            )
            .write(&made("desc-confounds_timeseries.tsv"), format!("trans_x_derivative1\nn/a\n{confounds}"))
            .write(&format!("{stem}_events.tsv"), EVENTS);
    }
    lab.run().ok();
    let design = table(&lab, "out/glm/sub-01/run-2_design.tsv");
    let later = response(&[7.0, 51.0].map(|onset| Event { onset, duration: 12.0, height: 1.0 }), SCAN.tr, SCAN.volumes);
    assert_eq!(design.numbers("face").unwrap(), later);
    assert_eq!(design.numbers("trans_x_derivative1").unwrap()[..2], [0.0, 1.0]);
    assert!(image(&lab, "out/glm/sub-01/faces_z.nii.gz").values.iter().any(|&z| z > 5.0));
}

#[test]
fn a_broken_voxel_stays_outside_the_mask_through_preprocessing() {
    let lab = one_subject(
        "[step.bold]\nuse = 'fmri.preprocess'\nslice_timing = 'interleaved'
        bold = 'sub-{subject}/func/sub-{subject}_task-a_run-1_bold.nii.gz'",
    );
    let grid = image(&lab, &bold_path("01", "1")).header.grid;
    let middle = grid.voxel([10, 12, 9]).unwrap();
    rewrite(&lab, &bold_path("01", "1"), |image| image.values[7 * grid.voxels() + middle] = f32::NAN);
    lab.run().exits(0, &["NaN"]);
    assert_eq!(image(&lab, "out/bold/sub-01/mask.nii.gz").values[middle..][..2], [0.0, 1.0]);
}

#[test]
fn a_whole_head_is_refused_by_name() {
    let lab = one_subject(
        "[step.bold]\nuse = 'fmri.preprocess'\nanatomical = 'head.nii.gz'\nmotion = false
        bold = 'sub-{subject}/func/sub-{subject}_task-a_run-1_bold.nii.gz'",
    );
    lab.write("head.nii.gz", template());
    rewrite(&lab, "head.nii.gz", |image| image.values.iter_mut().for_each(|value| *value = value.max(400.0)));
    lab.run().exits(1, &["sub-01", "head.nii.gz", "whole head"]);
}

/// Maps of 9 subjects in which the first voxel hardly varies, so that its t is in the hundreds.
fn group_lab(parameters: &str) -> Lab {
    let lab = Lab::new(&format!("[step.group]\nuse = 'fmri.group'\neffect = '{{subject}}.nii.gz'\n{parameters}"));
    let header = Header::new(cohortex_formats::grid::Grid { shape: [7, 5, 3], affine: Affine::IDENTITY });
    for subject in 1..=9 {
        let mut stream = cohortex_task::Random::new(subject, "maps").stream(0);
        let value = |voxel| if voxel == 0 { 1.0 + 0.01 * stream.normal() } else { stream.normal() } as f32;
        lab.write(
            &format!("{subject}.nii.gz"),
            nifti::write(&header, &(0..105).map(value).collect::<Vec<_>>()).unwrap(),
        );
    }
    lab
}

#[test]
fn the_mirrored_flip_ties_with_the_data_and_cores_change_no_byte() {
    let lab = group_lab("correction = ['voxel', 'tfce', 'cluster']\npermutations = 511");
    lab.cohortex("run study.toml --out one --state first --cores 1").ok();
    lab.cohortex("run study.toml --out two --state second --cores 2").ok();
    assert_eq!(lab.results("one"), lab.results("two"));
    for map in ["voxel", "tfce"] {
        assert_eq!(image(&lab, &format!("one/group/group/mean_p_{map}.nii.gz")).values[0], 2.0 / 512.0);
    }
}

#[test]
fn participants_are_matched_by_id_and_a_gap_is_refused() {
    let lab = group_lab("participants = 'people.tsv'\nwhere = 'age < 90'\ncovariates = 'age'\ncorrection = 'fdr'");
    let rows: String = (1..=9).rev().map(|subject| format!("sub-{subject}\t{}\n", 10 * subject)).collect();
    lab.write("people.tsv", format!("participant_id\tage\n{rows}")).run().ok();
    assert!(lab.read("out/group/group/summary.tsv").contains("mean\t8\t6\t105\t0"));
    lab.edit("people.tsv", "\t30", "\tn/a").run().exits(1, &["people.tsv", "sub-3", "missing"]);

    lab.edit("people.tsv", "n/a", "30");
    rewrite(&lab, "4.nii.gz", |image| image.header.grid.affine.0[1][1] = 2.0);
    lab.run().exits(1, &["sub-4", "4.nii.gz", "one grid"]);
}
