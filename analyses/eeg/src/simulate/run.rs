//! A simulated recording, and the signals that can be added to one.

use std::f64::consts::PI;
use std::fmt::Write;

use cohortex_numerics::linalg::{Matrix, add_product};
use cohortex_task::{Random, Stream};

use crate::scalp::{Point, dot, standard_position};

/// Microvolts per stored number.
const RESOLUTION: f32 = 0.1;

/// A bump in time, under an electrode.
#[derive(Clone, Copy)]
pub struct Wave {
    pub electrode: &'static str,
    /// The seconds after its event at which it peaks, and its standard deviation.
    pub peak: f64,
    pub width: f64,
}

pub struct Run {
    pub rate: f64,
    pub channels: Vec<String>,
    /// Samples × channels, in µV.
    pub values: Matrix<f32>,
    /// Onset and text.
    pub markers: Vec<(f64, String)>,
    positions: Vec<Point>,
}

impl Run {
    /// Ongoing activity of about 8 µV at these 10-05 electrodes. `head` decides its sources, and `stream` their course.
    pub fn background(channels: &[&str], rate: f64, seconds: f64, head: &Random, stream: &mut Stream) -> Self {
        let positions: Vec<_> = channels.iter().map(|name| standard_position(name).expect("a 10-05 name")).collect();
        let (count, samples, mut anatomy) =
            (channels.len(), (seconds * rate) as usize, head.named("sources").stream(0));
        let fields = Matrix::from_fn(count, count, |source, channel| {
            (6.0 * field(positions[source], positions[channel], 0.5) + 0.4 * anatomy.normal()) as f32
                / (count as f32 / 10.0).sqrt()
        });

        // Each source is smooth noise whose strength changes twice a second, which makes it peaked as real ones are.
        let (decay, spell) = ((-40.0 / rate).exp() as f32, (rate / 2.0) as usize);
        let (mut values, mut states, mut sources) =
            (Matrix::zeros(samples, count), vec![0.0; count], Matrix::zeros(spell, count));
        for first in (0..samples).step_by(spell) {
            let mut strength =
                |_| (3.0 * (1.0 - decay * decay)).sqrt() * (0.5 * stream.normal()).exp() as f32 / 32_768.0;
            let strengths: Vec<_> = (0..count).map(&mut strength).collect();
            for row in sources.values_mut().chunks_mut(count) {
                for ((sources, states), strengths) in
                    row.chunks_mut(4).zip(states.chunks_mut(4)).zip(strengths.chunks(4))
                {
                    let word = stream.word();
                    for (part, ((source, state), strength)) in sources.iter_mut().zip(states).zip(strengths).enumerate()
                    {
                        *state = decay * *state + strength * f32::from((word >> (16 * part)) as i16);
                        *source = *state;
                    }
                }
            }
            let end = samples.min(first + spell);
            add_product(
                values.view_mut().block(first..end, 0..count),
                1.0,
                sources.view().block(0..end - first, 0..count),
                &fields,
            );
        }
        Self {
            rate,
            channels: channels.iter().map(|&name| name.into()).collect(),
            values,
            markers: Vec::new(),
            positions,
        }
    }

    /// Adds a wave of this many µV at its peak, after an event at `onset`.
    pub fn add_wave(&mut self, onset: f64, wave: Wave, microvolts: f64) {
        let (source, peak) = (standard_position(wave.electrode).expect("a 10-05 name"), onset + wave.peak);
        let weights: Vec<_> =
            self.positions.iter().map(|&position| microvolts * field(source, position, 0.6)).collect();
        self.add([peak - 4.0 * wave.width, peak + 4.0 * wave.width], &weights, |time| {
            (-((time - peak) / wave.width).powi(2) / 2.0).exp()
        });
    }

    /// Adds `course` of the time, times each channel's weight, between two times.
    pub fn add(&mut self, span: [f64; 2], weights: &[f64], course: impl Fn(f64) -> f64) {
        let [start, end] = span.map(|time| ((time * self.rate).round() as usize).min(self.values.rows()));
        for sample in start..end {
            let height = course(sample as f64 / self.rate);
            self.values
                .row_mut(sample)
                .iter_mut()
                .zip(weights)
                .for_each(|(value, weight)| *value += (height * weight) as f32);
        }
    }

    /// About one every six seconds.
    pub fn add_blinks(&mut self, stream: &mut Stream) {
        let mut onset = 0.0;
        while onset * self.rate < self.values.rows() as f64 {
            onset += 1.0 + 10.0 * stream.uniform();
            self.add_wave(onset, Wave { electrode: "Nz", peak: 0.0, width: 0.06 }, 200.0 + 80.0 * stream.uniform());
        }
    }

    /// A hum of about 6 µV, whose size at each channel `head` decides.
    pub fn add_mains(&mut self, hertz: f64, head: &Random) {
        let mut stream = head.named("mains").stream(0);
        let weights: Vec<_> = self.channels.iter().map(|_| 6.0 * stream.normal()).collect();
        self.add([0.0, f64::INFINITY], &weights, |time| (2.0 * PI * hertz * time).sin());
    }

    /// The three files of a BrainVision recording, as path and content. `stem` is their path without its ending.
    pub fn brainvision(&self, stem: &str) -> [(String, Vec<u8>); 3] {
        let (name, count) = (stem.rsplit('/').next().unwrap_or(stem), self.channels.len());
        let common = format!("[Common Infos]\nCodepage=UTF-8\nDataFile={name}.eeg\n");
        let mut header = format!(
            "Brain Vision Data Exchange Header File Version 1.0\n\n{common}MarkerFile={name}.vmrk\nDataFormat=BINARY\n\
             DataOrientation=MULTIPLEXED\nNumberOfChannels={count}\nSamplingInterval={}\n\n\
             [Binary Infos]\nBinaryFormat=INT_16\n\n[Channel Infos]\n",
            1e6 / self.rate
        );
        let mut markers = format!(
            "Brain Vision Data Exchange Marker File, Version 1.0\n\n{common}\n[Marker Infos]\nMk1=New Segment,,1,1,0\n"
        );
        for (channel, number) in self.channels.iter().zip(1..) {
            writeln!(header, "Ch{number}={channel},,{RESOLUTION},µV").expect("a string takes any text");
        }
        for ((onset, text), number) in self.markers.iter().zip(2..) {
            let kind = if text.starts_with('R') { "Response" } else { "Stimulus" };
            writeln!(markers, "Mk{number}={kind},{text},{},1,0", (onset * self.rate).round() + 1.0)
                .expect("a string takes any text");
        }
        let stored = |&value: &f32| (value / RESOLUTION + 0.5_f32.copysign(value)) as i16;
        let data = bytemuck::cast_slice(&self.values.values().iter().map(stored).collect::<Vec<_>>()).to_vec();
        [
            (format!("{stem}.vhdr"), header.into()),
            (format!("{stem}.vmrk"), markers.into()),
            (format!("{stem}.eeg"), data),
        ]
    }
}

/// The share of a source's potential that reaches a point; it falls off over about `reach` radians.
fn field(source: Point, point: Point, reach: f64) -> f64 {
    ((dot(source, point) - 1.0) / (reach * reach)).exp()
}
