//! SPM's files as models and series; and those, Sleuth text and NIMADS after seeded damage.

use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header};
use cohortex_network::simulate::{TOUCH_REGIONS, TR, same_or_different};
use cohortex_task::{Random, Stream};
use serde_json::json;

use crate::support::Lab;
use crate::support::columns::values;

const VOLUMES: usize = 40;

fn element(kind: u32, content: &[u8]) -> Vec<u8> {
    let padding = vec![0; content.len().next_multiple_of(8) - content.len()];
    [&kind.to_le_bytes(), &(content.len() as u32).to_le_bytes(), content, &padding].concat()
}

fn integers(values: impl IntoIterator<Item = usize>) -> Vec<u8> {
    element(5, &values.into_iter().flat_map(|value| (value as u32).to_le_bytes()).collect::<Vec<_>>())
}

fn doubles(values: &[f64]) -> Vec<u8> {
    element(9, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
}

/// An array of a MAT file: its class, shape and further elements.
struct Array(usize, [usize; 2], Vec<u8>);

impl Array {
    fn numbers(rows: usize, values: &[f64]) -> Self {
        Self(6, [rows, values.len() / rows], doubles(values))
    }

    /// Each column is its rows that hold `value`.
    fn sparse(rows: usize, columns: &[Vec<usize>], value: f64) -> Self {
        let (entries, starts) = (columns.concat(), (0..=columns.len()).map(|end| columns[..end].concat().len()));
        let values = doubles(&vec![value; entries.len()]);
        Self(5, [rows, columns.len()], [integers(entries), integers(starts), values].concat())
    }

    fn text(text: &str) -> Self {
        Self(4, [1, text.len()], element(16, text.as_bytes()))
    }

    fn names(names: &[&str]) -> Self {
        Self(1, [1, names.len()], names.iter().flat_map(|name| Self::text(name).named("")).collect())
    }

    fn fields<const N: usize>(fields: [(&str, Self); N]) -> Self {
        let names: String = fields.iter().map(|(name, _)| format!("{name:\0<16}")).collect();
        let values = fields.iter().flat_map(|(_, value)| value.named("")).collect();
        Self(2, [1, 1], [integers([16]), element(1, names.as_bytes()), values].concat())
    }

    fn named(&self, name: &str) -> Vec<u8> {
        element(14, &[integers([self.0, 0]), integers(self.1), element(1, name.as_bytes()), self.2.clone()].concat())
    }

    fn file(&self, variable: &str) -> Vec<u8> {
        [&[b' '; 124][..], b"\0\x01IM", &self.named(variable)].concat()
    }
}

/// Two regions, and the events that drive the first.
fn recording() -> (Vec<Vec<f64>>, Vec<f64>) {
    let run = same_or_different(1, "01", 1, VOLUMES, 0.0);
    (run.measured(0.05, &mut Random::new(1, "noise").stream(0))[..2].to_vec(), run.events.numbers("onset").unwrap())
}

/// With an input of this height, and this option set.
fn dcm_file(height: f64, option: &str) -> Vec<u8> {
    let ((series, onsets), number) = (recording(), |value| Array::numbers(1, &[value]));
    let bins = onsets.iter().map(|onset| (onset * 8.0).round() as usize).flat_map(|first| first..=first + 24);
    let response = Array::fields([
        ("y", Array::numbers(VOLUMES, &series.concat())),
        ("X0", Array::numbers(VOLUMES, &[1.0; VOLUMES])),
        ("dt", number(TR)),
        ("name", Array::names(&TOUCH_REGIONS[..2])),
    ]);
    let inputs = Array::sparse(16 * VOLUMES, &[bins.collect()], height);
    Array::fields([
        ("Y", response),
        ("U", Array::fields([("u", inputs), ("dt", number(TR / 16.0)), ("name", Array::names(&["touch"]))])),
        ("a", Array::numbers(2, &[1.0, 1.0, 0.0, 1.0])),
        ("c", Array::numbers(2, &[1.0, 0.0])),
        ("delays", Array::numbers(2, &[1.0, 1.0])),
        ("TE", number(0.04)),
        ("options", Array::fields([(option, number(1.0))])),
    ])
    .file("DCM")
}

fn voi_file(region: usize) -> Vec<u8> {
    let (name, series) = (Array::text(TOUCH_REGIONS[region]), Array::numbers(VOLUMES, &recording().0[region]));
    Array::fields([("name", name), ("u", series), ("X0", Array::numbers(VOLUMES, &[1.0; VOLUMES]))]).file("xY")
}

const FROM_VOIS: &str = r#"
[study]
[step.dcm]
use = "network.dcm"
voi = ["sub-{subject}/IPL.mat", "DLPFC.mat"]
events = "events.tsv"
tr = 2
inputs.touch = "duration > 0"
model.typed = { connections = "IPL -> DLPFC", driving = "touch -> IPL" }
"#;

fn with_vois(study: &str) -> Lab {
    let lab = Lab::new(study);
    let events: String = recording().1.iter().map(|onset| format!("{onset}\t3\n")).collect();
    lab.write("events.tsv", format!("onset\tduration\n{events}")).write("DLPFC.mat", voi_file(1));
    lab
}

#[test]
fn a_dcm_file_gives_what_its_parts_give_and_fails_alone() {
    let lab = with_vois(&format!("{FROM_VOIS}model.whole.spm = 'sub-{{subject}}/DCM.mat'"));
    for subject in ["sub-1", "sub-2"] {
        lab.write(&format!("{subject}/IPL.mat"), voi_file(0));
        lab.write(&format!("{subject}/DCM.mat"), dcm_file(1.0, "nograph"));
    }
    lab.run().ok();
    let evidence = values(&lab, "out/dcm/group/evidence.tsv", "log_evidence", "1");
    assert!(evidence.len() == 4 && evidence.iter().all(|own| (own - evidence[0]).abs() < 1e-6), "{evidence:?}");

    for (file, words) in [(dcm_file(1e20, "nograph"), "diverges"), (dcm_file(1.0, "stochastic"), "`stochastic`")] {
        let ran = lab.write("sub-2/DCM.mat", file).run().exits(1, &["sub-2", "model whole", words]);
        assert_eq!(ran.tasks("failed"), 1);
        let exists = |path: &str| lab.path(&format!("out/dcm/{path}")).exists();
        assert!(exists("sub-1/whole_predicted.tsv") && exists("sub-2/typed_predicted.tsv"));
        assert!(!exists("sub-2/whole_predicted.tsv") && !exists("group/evidence.tsv"));
    }
}

/// Cuts, drops, repeats or overwrites a few places, often with what a size or a number should not be.
fn damaged(whole: &[u8], is_text: bool, stream: &mut Stream) -> Vec<u8> {
    let words = ["\"", "\n", "\r", "//", "-", ",", "[", "{", "null", "1e308", "999999999999", "0", "\u{2212}", "\0"];
    let (mut bytes, unit) = (whole.to_vec(), if is_text { 1 } else { 4 });
    for _ in 0..=stream.below(3) {
        let start = stream.below(bytes.len() / unit + 1) * unit;
        let end = bytes.len().min(start + unit * (1 + stream.below(12)));
        let (span, new) = match stream.below(12) {
            0 => (start..bytes.len(), Vec::new()),
            1 => (start..end, Vec::new()),
            2 => (start..end, bytes[start..end].repeat(2 + stream.below(200))),
            3 => (start..end, (start..end).map(|_| stream.word() as u8).collect()),
            _ if is_text => (start..start, words[stream.below(words.len())].into()),
            _ => {
                let word = [0, 1, 1 << 16, 1 << 26, 0x7fef_ffff, u32::MAX, stream.word() as u32][stream.below(7)];
                (start..bytes.len().min(start + 4), word.to_le_bytes().into())
            }
        };
        bytes.splice(span, new);
    }
    bytes
}

/// Some of the `count` files must be read and some refused, and each refusal must be orderly and cheap.
fn expect_orderly_refusals(lab: &Lab, count: u64) {
    let failed = lab.run().exits(1, &[]).tasks("failed");
    assert!((count / 10..count - count / 20).contains(&failed), "{failed} of {count} are refused");
    for attempt in lab.cohortex("logs --json").ok().json()["attempts"].as_array().unwrap() {
        assert!(!attempt["message"].as_str().unwrap().contains("a fault in Cohortex"), "{attempt}");
        assert!(attempt["peak_memory"].as_u64().unwrap() < 100 << 20, "{attempt}");
        assert!(attempt["cpu_seconds"].as_f64().unwrap() < 10.0, "{attempt}");
    }
}

#[test]
fn damaged_spm_files_are_read_or_refused() {
    let whole =
        "[step.whole]\nuse = 'network.dcm'\niterations = 3\nkeep = false\nmodel.a.spm = 'sub-{subject}/DCM.mat'";
    let lab = with_vois(&format!("{FROM_VOIS}iterations = 3\nkeep = false\n{whole}"));
    let files = [("IPL", voi_file(0)), ("DCM", dcm_file(1.0, "centre"))];
    for (subject, (name, whole)) in (0..200).flat_map(|subject| files.iter().map(move |file| (subject, file))) {
        let bytes = damaged(whole, false, &mut Random::new(1, name).stream(subject));
        lab.write(&format!("sub-{subject}/{name}.mat"), bytes);
    }
    expect_orderly_refusals(&lab, 400);
}

#[test]
fn damaged_foci_are_read_or_refused() {
    let sleuth = "// Reference=MNI\n// a\n// Subjects=9\n1 2 3\n-4.5\t5\t6\n\n\"// b, c\",,\n// Subjects=20\n7,8,9\n";
    let points = json!([{ "coordinates": [1, 2, 3], "space": "MNI" }, { "coordinates": [-4.5, 5, 6], "space": "TAL" }]);
    let analyses = json!([{ "id": "a", "metadata": { "sample_sizes": [9, 11] }, "points": points }]);
    let nimads = json!({ "studies": [{ "id": 1, "analyses": analyses }] }).to_string();
    let (lab, mut study) = (Lab::new(""), "[study]\n".to_owned());
    let grid = Grid { shape: [6; 3], affine: Affine::diagonal([8.0; 3], [-20.0; 3]) };
    lab.write("mask.nii.gz", nifti::write(&Header::new(grid), &vec![1u8; grid.voxels()]).unwrap());
    for (index, (ending, whole)) in (0..400).zip([("txt", sleuth), ("json", &nimads)].into_iter().cycle()) {
        let file = format!("{index}.{ending}");
        lab.write(&file, damaged(whole.as_bytes(), true, &mut Random::new(1, "foci").stream(index)));
        study += &format!(
            "[step.s{index}]\nuse = 'meta.ale'\nfoci = '{file}'\nmask = 'mask.nii.gz'\npermutations = 2\nkeep = false\n"
        );
    }
    expect_orderly_refusals(lab.write("study.toml", study), 400);
}
