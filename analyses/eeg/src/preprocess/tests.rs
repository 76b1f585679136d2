use std::f64::consts::PI;

use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::median as plain_median;
use cohortex_numerics::filter::STRIP;
use cohortex_numerics::linalg::{Matrix, product};
use cohortex_task::Random;

use super::gradient::Volumes;
use super::ica::Ica;
use super::median;
use super::resample::Resampler;
use super::signal::{Moments, Signal};
use super::spatial::Mixing;
use crate::scalp::Electrodes;

fn signal(rate: f64, values: &Matrix) -> Signal {
    let (channels, width) = (values.columns(), values.columns().next_multiple_of(STRIP));
    let mut signal = Signal { rate, channels, width, values: vec![0.0; values.rows() * width] };
    for (row, sample) in signal.values.chunks_mut(signal.width).zip(0..) {
        row.iter_mut().zip(values.row(sample)).for_each(|(stored, &value)| *stored = value as f32);
    }
    signal
}

fn values(signal: &Signal) -> Matrix {
    signal.view().to_matrix().map(f64::from)
}

fn noise(seed: u64, samples: usize, channels: usize) -> Matrix {
    let mut stream = Random::new(seed, "test").stream(0);
    Matrix::from_fn(samples, channels, |_, _| stream.normal())
}

fn mixing(names: &[&str], eeg: usize) -> Mixing {
    Mixing::unchanged(Electrodes::default().place(names), (0..eeg).collect())
}

fn rms_gap(a: &Matrix, b: &Matrix) -> f64 {
    (a.values().iter().zip(b.values()).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / a.values().len() as f64).sqrt()
}

#[test]
fn the_running_median_is_the_plain_one() {
    for (samples, reach) in [(1, 1), (3, 5), (60, 1), (60, 5)] {
        let given = noise(1, samples, 11).map(|value| (4.0 * value).round());
        let mut filtered = signal(1.0, &given);
        median::filter(&mut filtered, reach);
        let window = |sample: usize, channel| {
            (sample..=sample + 2 * reach)
                .map(|at| given[(at.saturating_sub(reach).min(samples - 1), channel)])
                .collect::<Vec<_>>()
        };
        assert_eq!(
            values(&filtered),
            Matrix::from_fn(samples, 11, |sample, channel| plain_median(&window(sample, channel)))
        );
    }
}

fn volumes(starts: &[usize]) -> anyhow::Result<Volumes> {
    let markers = Table::default()
        .with("onset", starts.iter().map(|&start| start as f64 / 10.0))
        .with("marker", starts.iter().map(|_| "R128"));
    Volumes::find(&markers, "R128", 10.0)
}

#[test]
fn the_sliding_template_is_the_plain_one() {
    let (starts, given) = ([3, 13, 24, 34, 43, 53, 63, 73], noise(2, 78, 2).map(|value| value + 50.0));
    for count in [2, 3, 4, 7, 9] {
        let mut cleaned = signal(10.0, &given);
        volumes(&starts).unwrap().subtract(&mut cleaned, Some(count)).unwrap();
        let expected = Matrix::from_fn(78, 2, |sample, channel| {
            let Some(volume) = starts.iter().rposition(|&start| start <= sample) else {
                return given[(sample, channel)];
            };
            let used = &starts[volume.saturating_sub(count / 2).min(7 - count.min(7))..][..count.min(7)];
            let template =
                |at: usize| used.iter().map(|start| given[(start + at, channel)]).sum::<f64>() / used.len() as f64;
            given[(sample, channel)] - template((sample - starts[volume]) % 10)
                + (0..10).map(template).sum::<f64>() / 10.0
        });
        assert!(rms_gap(&values(&cleaned), &expected) < 1e-5, "{count} volumes");
    }
    assert!(
        volumes(&[3, 13, 23, 43, 53]).err().unwrap().to_string().contains("at 2.3 s and 4.3 s are 20 samples apart")
    );
}

#[test]
fn resampling_keeps_slow_waves_and_stops_fast_ones() {
    for (old_rate, new_rate) in [(512.0, 200.0), (100.0, 250.0), (1e6 / 1953.0, 256.0), (f64::from(600.615_f32), 150.0)]
    {
        let wave = |hertz: f64, time: f64| (2.0 * PI * hertz * time).cos();
        let fast = if new_rate < old_rate { 1.0 } else { 0.0 };
        let old: Vec<_> = (0..2000)
            .map(|sample| f64::from(sample) / old_rate)
            .map(|time| (wave(7.0, time) + fast * wave(190.0, time)) as f32)
            .collect();
        let new = Resampler::new(old_rate, new_rate).unwrap().apply(&old);
        assert_eq!(new.len(), (2000.0 * new_rate / old_rate).ceil() as usize);
        assert!(
            (0..new.len() - 30)
                .all(|sample| (f64::from(new[sample]) - wave(7.0, sample as f64 / new_rate)).abs() < 0.005)
        );
    }
    // scipy.signal.resample_poly([3, 1, 4, 1, 5], 2, 3, padtype="reflect")
    let found = Resampler::new(3.0, 2.0).unwrap().apply(&[3.0, 1.0, 4.0, 1.0, 5.0]);
    assert!(
        found
            .iter()
            .zip([1.9845, 2.3219, 2.8449, 2.967])
            .all(|(found, expected): (_, f32)| (found - expected).abs() < 1e-4),
        "{found:?}"
    );
}

#[test]
fn bipolar_pairs_give_electrodes_against_their_average() {
    let unpaired = |text: &str| {
        let mut mixing = mixing(&["a", "b", "ECG"], 2);
        mixing
            .unpair(&Table::parse(text.as_bytes(), "pairs.csv").unwrap(), &Electrodes::default(), |name| name == "gone")
            .map(|()| mixing)
    };
    let mixing = unpaired("channel,plus,minus\nb,Cz,Pz\ngone,Pz,Oz\na,Fz,Cz\n").unwrap();
    assert!(mixing.sites.iter().map(|site| &site.name).eq(["Cz", "Pz", "Fz", "ECG"]));
    let potentials = product(&mixing.matrix, &Matrix::new(3, 1, vec![3.0, 6.0, 9.0]));
    assert!(rms_gap(&potentials, &Matrix::new(4, 1, vec![1.0, -5.0, 4.0, 9.0])) < 1e-12);
    let refusal = |text| unpaired(text).err().unwrap().to_string();
    assert!(refusal("channel,plus,minus\na,Fz,Cz\nb,Pz,Oz\n").contains("not connected"));
    assert!(refusal("channel,plus,minus\na,Fz,Cz\n").contains("no row for `b`"));
}

#[test]
fn the_largest_component_is_projected_out_of_the_eeg_alone() {
    let (background, pulse) = (noise(3, 2000, 4), [30.0, -40.0, 0.0, 99.0]);
    let data = Matrix::from_fn(2000, 4, |sample, channel| {
        1e4 + background[(sample, channel)] + pulse[channel] * (sample as f64 / 9.0).sin()
    });
    let (mut mixing, mut moments) = (mixing(&["a", "b", "c", "ECG"], 3), Moments::new(4));
    moments.add(&signal(100.0, &data));
    assert!(mixing.project_out(&moments.scatter(), &[0, 1, 2], 1).unwrap()[0] > 0.99);
    let left = product(&mixing.matrix, &Matrix::new(4, 1, pulse.into()));
    assert!(rms_gap(&left, &Matrix::new(4, 1, vec![0.0, 0.0, 0.0, 99.0])) < 0.1);
}

/// Six channels of four peaked sources, with blinks and mains of these sizes; and the same without them.
fn contaminated(seed: u64, blinks: f64, mains: f64) -> (Signal, Matrix) {
    let (gaussian, mut weights) = (noise(seed, 12_000, 4), noise(seed + 100, 4, 6));
    (0..4).for_each(|source| weights[(source, 0)] = 1.0);
    let brain = product(&gaussian.map(|value| value * value.abs()), &weights);
    let data = Matrix::from_fn(12_000, 6, |sample, channel| {
        let blink = (-((sample % 470) as f64 - 200.0).powi(2) / 200.0).exp() / (1 + channel * channel) as f64;
        brain[(sample, channel)]
            + blinks * blink
            + mains * (channel as f64 + 1.0).cos() * (2.0 * PI * 50.02 * sample as f64 / 200.0).sin()
    });
    (signal(200.0, &data), brain)
}

#[test]
fn ica_removes_planted_blinks_and_mains_and_nothing_else() {
    let names = ["Fp1", "Fz", "Cz", "Pz", "Oz", "T7"];
    let mut ica = Ica {
        blink: vec!["Fp1".into()],
        line: Some(50.0),
        blink_threshold: 0.8,
        line_threshold: 0.5,
        remove: vec![],
        keep: vec![],
    };
    let (data, brain) = contaminated(4, 150.0, 8.0);
    let (runs, mut mixing) = ([data], mixing(&names, 6));
    let components = ica.fit(&runs, &mixing).unwrap();
    let removed = ica.choose(&components).unwrap();
    assert_eq!(removed, [true, true, false, false, false, false]);
    components.remove(&removed, &mut mixing);
    let (before, after) =
        (rms_gap(&values(&runs[0]), &brain), rms_gap(&product(&values(&runs[0]), mixing.matrix.t()), &brain));
    assert!(after < 0.03 * before, "{after} µV are left of {before}");

    for seed in 5..10 {
        let components = ica.fit(&[contaminated(seed, 0.0, 0.0).0], &self::mixing(&names, 6)).unwrap();
        assert_eq!(ica.choose(&components).unwrap(), [false; 4]);
    }
    (ica.keep, ica.remove) = (vec![1], vec![6]);
    assert_eq!(ica.choose(&components).unwrap(), [false, true, false, false, false, true]);
}
