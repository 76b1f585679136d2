use super::*;
use crate::damage::assert_read_or_refused;
use crate::mat::tests::{self as mat, Written};

fn named(name: &str, bytes: impl Into<Bytes>) -> Named {
    Named { name: name.into(), bytes: bytes.into() }
}

fn voltages(recording: &Recording, channel: usize) -> Vec<f64> {
    let mut values = vec![0.0; recording.length()];
    recording.read(&recording.channels[channel], 0, &mut values, |value| (value * 1e3).round() / 1e3);
    values
}

fn names(recording: &Recording) -> Vec<&str> {
    recording.channels.iter().map(|channel| channel.name.as_str()).collect()
}

fn rows(recording: &Recording) -> Vec<String> {
    String::from_utf8(recording.markers.to_tsv()).unwrap().lines().map(|line| line.replace('\t', "|")).collect()
}

fn refusal(result: Result<Recording>) -> String {
    format!("{:#}", result.err().expect("it is refused"))
}

fn selection(channels: &[&str], drop: &[&str], aux: &[&str]) -> Selection {
    let [channels, drop, aux] = [channels, drop, aux].map(|names| names.iter().map(|&name| name.into()).collect());
    Selection { channels, drop, aux, eeg_only: false }
}

const MARKERS: &str = "[Marker Infos]\nMk1=New Segment,,1,1,0\nMk2=Stimulus,S  7,4,1,0\nMk3=New Segment,,3,1,0\n\
                       Mk4=Comment,go,2,0,0\nMk5=Stimulus,S  8,5,1,0\n";

/// In Latin-1.
fn header(orientation: &str) -> Vec<u8> {
    let header = format!(
        "Brain Vision Data Exchange Header File Version 1.0\r\n[Common Infos]\r\nDataFile=a.eeg\r\n\
         DataOrientation={orientation}\r\nNumberOfChannels=3\r\nSamplingInterval=500000\r\n[Binary Infos]\r\n\
         BinaryFormat=INT_16\r\n[Channel Infos]\r\nCh1=Cz,,0.5,?V\r\nCh2=Skin,,1,?S\r\nCh3=A\\1B,,,mV\r\n"
    );
    header.bytes().map(|byte| if byte == b'?' { 0xb5 } else { byte }).collect()
}

fn brainvision(orientation: &str, samples: &[i16], selection: &Selection) -> Result<Recording> {
    let data = named("a.eeg", bytemuck::cast_slice(samples).to_vec());
    brainvision::read(&named("a.vhdr", header(orientation)), &data, Some(&named("a.vmrk", MARKERS)), selection)
}

#[test]
fn brainvision_in_both_orientations() {
    let multiplexed = brainvision("MULTIPLEXED", &[2, 0, 1, 4, 0, 2, 6, 0, 3, -8, 0, 4], &Selection::default());
    let vectorized = brainvision("VECTORIZED", &[2, 4, 6, -8, 0, 0, 0, 0, 1, 2, 3, 4], &Selection::default());
    for recording in [multiplexed.unwrap(), vectorized.unwrap()] {
        assert_eq!((recording.rate, names(&recording)), (2.0, vec!["Cz", "A,B"]));
        assert_eq!([voltages(&recording, 0), voltages(&recording, 1)], [[1.0, 2.0, 3.0, -4.0], [1e3, 2e3, 3e3, 4e3]]);
        assert_eq!(rows(&recording)[1..], ["0.5|0|go|n/a", "1.5|0.5|S  7|7"]);
        assert_eq!([0..2, 1..3, 2..4, 2..5].map(|samples| recording.is_unbroken(&samples)), [true, false, true, false]);
    }
    assert!(refusal(brainvision("MULTIPLEXED", &[0; 11], &Selection::default())).starts_with("a.eeg is truncated"));
}

#[test]
fn channels_are_chosen_by_name() {
    let open = |channels, drop, aux| brainvision("MULTIPLEXED", &[0; 12], &selection(channels, drop, aux));
    assert_eq!(names(&open(&["A,B", "cz"], &["Skin"], &[]).unwrap()), ["A,B", "Cz"]);
    assert!(open(&["A,B"], &[], &["Cz"]).unwrap().channels[1].is_aux);
    assert!(refusal(open(&[], &["Czz"], &[])).contains("the nearest is `Cz`"));
    assert!(refusal(open(&["Skin"], &[], &[])).contains("not a voltage"));
}

/// Records of one second, each with Cz, Status, a slower channel and these annotations.
fn edf(kind: &str, declared: i32, annotations: &[&str]) -> Vec<u8> {
    let signals = [("Cz", "mV", 2), ("STATUS", "uV", 2), ("Slow", "uV", 1), ("EDF Annotations", "", 30)];
    let each = |field: fn(&(&str, &str, i32)) -> String| signals.iter().map(field).collect::<String>();
    let ranges = ["0", "2", "-1000", "1000"].map(|bound| format!("{bound:8}").repeat(4)).concat();
    let mut bytes = [
        format!("{:184}{:<8}{kind:44}{declared:<8}{:<8}{:<4}", "0", 1280, 1, 4),
        each(|(label, ..)| format!("{label:16}")) + &" ".repeat(320) + &each(|(_, unit, _)| format!("{unit:8}")),
        ranges + &" ".repeat(320) + &each(|(.., length)| format!("{length:<8}")) + &" ".repeat(128),
    ]
    .concat()
    .into_bytes();
    for (record, lists) in (0_i16..).zip(annotations) {
        bytes.extend([2 * record, 2 * record + 1, 3, 3 + record, 0].map(i16::to_le_bytes).concat());
        bytes.extend(format!("{:\0<60}", lists.replace('|', "\u{14}").replace('~', "\u{15}")).bytes());
    }
    bytes
}

#[test]
fn edf_gaps_are_breaks_and_leave_the_clock() {
    let records = ["+0.25||\0+0.75~2|cue 3|\0", "+1.25||\0+4|lost|\0", "+10.25||\0+10.75|late|\0"];
    let open = |bytes: &[u8], drop| edf::read(&named("a.edf", bytes.to_vec()), &selection(&[], drop, &[]));
    let recording = open(&edf("EDF+D", -1, &records), &["Slow"]).unwrap();
    assert_eq!(voltages(&recording, 0), [1000.0, 1001.0, 1002.0, 1003.0, 1004.0, 1005.0]);
    assert_eq!(rows(&recording)[1..], ["0.5|2|cue 3|3", "1.5|0|4|4", "2.5|0|late|n/a", "2.5|0|5|5"]);
    assert_eq!(recording.breaks, [Range { start: 4, end: 4 }]);

    assert!(refusal(open(&edf("EDF+C", 3, &records), &[])).contains("`Slow` one of 1 Hz"));
    assert!(refusal(open(&edf("EDF+C", 4, &records), &["Slow"])).contains("truncated: it has 3 of its 4 records"));
    assert!(refusal(open(&edf("EDF+C", -1, &records)[..1400], &["Slow"])).contains("truncated"));
}

fn eeglab(trials: u32, events: &[(&str, f64)]) -> Vec<u8> {
    let events: Vec<_> = events
        .iter()
        .flat_map(|&(kind, latency)| [Written::text(kind), Written::number(latency), Written::number(latency * 2.0)])
        .collect();
    mat::uncompressed(&[
        ("nbchan", Written::number(2.0)),
        ("pnts", Written::number(f64::from(4 / trials))),
        ("trials", Written::number(trials.into())),
        ("srate", Written::number(10.0)),
        ("xmin", Written::number(-0.1)),
        ("data", Written::numbers(&[2, 4 / trials, trials], &[1.0, 5.0, 2.0, 6.0, 3.0, 7.0, 4.0, 8.0])),
        ("chanlocs", Written::structs(&["labels"], &[Written::text("Fz"), Written::text("Pz")])),
        ("event", Written::structs(&["type", "latency", "twice"], &events)),
    ])
}

#[test]
fn eeglab_recordings_and_epochs() {
    let events = [("early", 1.0), ("go", 2.0), ("boundary", 2.5), ("stop", 4.0)];
    let recording = eeglab::read(&named("a.set", eeglab(1, &events)), None, &Selection::default()).unwrap();
    assert_eq!((voltages(&recording, 1), &recording.breaks[0]), (vec![5.0, 6.0, 7.0, 8.0], &(2..2)));
    assert_eq!(rows(&recording)[..2], ["onset|duration|marker|value|twice", "0|0|early|n/a|2"]);

    let epochs = eeglab::read(&named("a.set", eeglab(2, &events)), None, &Selection::default()).unwrap();
    assert_eq!(epochs.epochs, Some(Epoching { first: -1, length: 2 }));
    assert_eq!(rows(&epochs)[1..], ["0.1|0|go|n/a|4", "0.3|0|stop|n/a|8"]);
}

fn tag(kind: i32, data_type: i32, data: &[u8]) -> Vec<u8> {
    [&[kind, data_type, data.len() as i32, 0].map(i32::to_be_bytes).concat(), data].concat()
}

fn integers(kind: i32, values: &[i32]) -> Vec<u8> {
    tag(kind, 3, &values.iter().flat_map(|value| value.to_be_bytes()).collect::<Vec<_>>())
}

fn float(kind: i32, value: f32) -> Vec<u8> {
    tag(kind, 4, &value.to_be_bytes())
}

fn block(id: i32, tags: &[Vec<u8>]) -> Vec<u8> {
    [integers(104, &[id]), tags.concat(), integers(105, &[id])].concat()
}

/// A FIF file of Cz and a stimulus channel at 4 Hz, with these blocks.
fn fif(blocks: &[Vec<u8>]) -> Vec<u8> {
    let channel = |name: &str, kind: i32, range: f32, calibration: f32| {
        let (start, scale) = ([0, 0, kind].map(i32::to_be_bytes), [range, calibration].map(f32::to_be_bytes));
        let (unit, name) = ([107, 0].map(i32::to_be_bytes), format!("{name:\0<16}"));
        tag(203, 30, &[start.concat(), scale.concat(), vec![0; 52], unit.concat(), name.into()].concat())
    };
    let about = block(101, &[float(201, 4.0), channel("Cz", 2, 2.0, 1e-6), channel("STI 014", 3, 1.0, 1.0)]);
    [tag(100, 31, &[0; 20]), about, blocks.concat()].concat()
}

/// It starts at sample 20 and skips some buffers.
fn fif_recording(skipped: i32) -> Vec<u8> {
    let buffer = |values: [i16; 4]| tag(300, 2, &values.map(i16::to_be_bytes).concat());
    fif(&[
        block(3810, &[float(3568, 6.0), float(3569, 6.5), tag(206, 10, b"a{COLON}b")]),
        block(102, &[integers(208, &[20]), buffer([1, 0, 2, 9]), integers(301, &[skipped]), buffer([3, 0, 4, 0])]),
    ])
}

fn fif_epochs() -> Vec<u8> {
    // The values of two epochs, then the matrix's shape.
    let data = integers(302, &[1, 2, 0, 0, 3, 4, 0, 0, 2, 2, 2, 3]);
    fif(&[
        block(361, &[integers(3561, &[8, 0, 5, 20, 0, 6]), tag(206, 10, b"left:5;right:6")]),
        block(3811, &[tag(206, 10, br#"[{"rt": 0.5}, {"rt": null}]"#)]),
        block(373, &[integers(208, &[-1]), integers(209, &[0]), data]),
    ])
}

#[test]
fn fif_counts_from_its_first_stored_sample() {
    let recording = fif::read(&named("a.fif", fif_recording(1)), &Selection::default()).unwrap();
    assert_eq!((names(&recording), voltages(&recording, 0)), (vec!["Cz"], vec![2.0, 4.0, 0.0, 0.0, 6.0, 8.0]));
    assert_eq!(rows(&recording)[1..], ["0.25|0|9|9", "1|0.5|a:b|n/a"]);
    assert_eq!([0..2, 2..4, 4..6].map(|samples| recording.is_unbroken(&samples)), [true, false, true]);
    let cut = fif_recording(1)[..fif_recording(1).len() - 20].to_vec();
    assert!(refusal(fif::read(&named("a.fif", cut), &Selection::default())).contains("truncated"));
    assert!(refusal(fif::read(&named("a.fif", fif_recording(10_000)), &Selection::default())).contains("skips"));
}

#[test]
fn fif_epochs_bring_their_events_and_metadata() {
    let epochs = fif::read(&named("a-epo.fif", fif_epochs()), &Selection::default()).unwrap();
    assert_eq!(epochs.epochs, Some(Epoching { first: -1, length: 2 }));
    assert_eq!(voltages(&epochs, 0), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(rows(&epochs)[1..], ["2|0|left|5|0.5", "5|0|right|6|n/a"]);
}

#[test]
fn damaged_recordings_are_read_or_refused_by_name() {
    let check = |name: &str, sound: &[u8], open: &dyn Fn(&Named) -> Result<Recording>| {
        assert_read_or_refused(name, sound, |bytes| {
            let opened = open(&named(name, bytes));
            let recording = opened.inspect_err(|error| assert!(format!("{error:#}").contains("a."), "{error:#}"))?;
            (0..recording.channels.len()).for_each(|channel| drop(voltages(&recording, channel)));
            Ok(())
        });
    };
    let (all, data, sound) = (Selection::default(), named("a.eeg", vec![1; 24]), header("VECTORIZED"));
    check("a.vhdr", &sound, &|header| brainvision::read(header, &data, None, &all));
    let header = named("a.vhdr", sound);
    check("a.vmrk", MARKERS.as_bytes(), &|markers| brainvision::read(&header, &data, Some(markers), &all));
    let slow = selection(&[], &["Slow"], &[]);
    check("a.edf", &edf("EDF+D", -1, &["+0||\0+1|a|\0", "+3||\0"]), &|file| edf::read(file, &slow));
    for trials in [1, 2] {
        check("a.set", &eeglab(trials, &[("go", 2.0), ("boundary", 2.5)]), &|file| eeglab::read(file, None, &all));
    }
    for sound in [fif_recording(1), fif_epochs()] {
        check("a.fif", &sound, &|file| fif::read(file, &all));
    }
}
