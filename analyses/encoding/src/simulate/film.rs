//! A film of short clips. What a clip shows and how it moves are independent.

use std::f64::consts::TAU;

use cohortex_formats::npy;
use cohortex_formats::table::Table;
use cohortex_task::Random;

const FPS: usize = 15;
/// Along each side of the frame.
const PATCHES: usize = 3;
/// Each patch has a grating that drifts sideways and one that drifts upwards.
pub(super) const GRATINGS: usize = 2 * PATCHES * PATCHES;
const CYCLES: f64 = 8.0;
const HERTZ: f64 = 2.0;

/// Each label and its parent.
const LABELS: [(&str, &str); 15] = [
    ("man", "person"),
    ("woman", "person"),
    ("child", "person"),
    ("dog", "animal"),
    ("bird", "animal"),
    ("fish", "animal"),
    ("car", "vehicle"),
    ("boat", "vehicle"),
    ("plane", "vehicle"),
    ("street", "place"),
    ("room", "place"),
    ("field", "place"),
    ("talk", "action"),
    ("walk", "action"),
    ("jump", "action"),
];
const ABOVE: [(&str, &str); 2] = [("person", "organism"), ("animal", "organism")];

pub struct Clip {
    /// In seconds.
    pub onset: usize,
    pub duration: usize,
    labels: Vec<(&'static str, &'static str)>,
    /// The logarithm of each grating's contrast, from −1 to 1.
    pub(super) strengths: [f64; GRATINGS],
}

pub struct Film {
    pub clips: Vec<Clip>,
}

pub fn taxonomy() -> Table {
    let rows = || LABELS.iter().chain(&ABOVE);
    Table::default().with("child", rows().map(|row| row.0)).with("parent", rows().map(|row| row.1))
}

impl Clip {
    /// `category` is a label or its parent.
    pub(super) fn shows(&self, category: &str) -> bool {
        self.labels.iter().any(|&(label, parent)| label == category || parent == category)
    }
}

impl Film {
    pub fn new(seed: u64, name: &str, seconds: usize) -> Self {
        let (mut stream, mut clips, mut onset) = (Random::new(seed, "film").named(name).stream(0), Vec::new(), 0);
        while onset < seconds {
            let (duration, mut labels) = ((3 + stream.below(5)).min(seconds - onset), LABELS.to_vec());
            stream.shuffle(&mut labels);
            labels.truncate(1 + stream.below(3));
            let strengths = std::array::from_fn(|_| 2.0 * stream.uniform() - 1.0);
            clips.push(Clip { onset, duration, labels, strengths });
            onset += duration;
        }
        Self { clips }
    }

    pub fn labels(&self) -> Table {
        let mut table = Table::new(["onset", "duration", "label"]);
        for clip in &self.clips {
            let names: Vec<_> = clip.labels.iter().map(|label| label.0).collect();
            table.push(&[&clip.onset, &clip.duration, &names.join(", ")]);
        }
        table
    }

    /// A `.npy` of luminance, at 15 frames a second.
    pub fn frames(&self, side: usize) -> Vec<u8> {
        let mut pixels = Vec::new();
        for clip in &self.clips {
            let contrasts = clip.strengths.map(|strength| 7.0 * (1.2 * strength).exp());
            for frame in FPS * clip.onset..FPS * (clip.onset + clip.duration) {
                let phase = |at: usize| CYCLES * at as f64 / (side - 1) as f64 - HERTZ * frame as f64 / FPS as f64;
                let wave: Vec<_> = (0..side).map(|at| (at * PATCHES / side, (TAU * phase(at)).sin())).collect();
                for &(row, upwards) in wave.iter().rev() {
                    pixels.extend(wave.iter().map(|&(column, sideways)| {
                        let first = 2 * (row * PATCHES + column);
                        (50.5 + contrasts[first] * sideways + contrasts[first + 1] * upwards) as u8
                    }));
                }
            }
        }
        npy::encode(&[pixels.len() / (side * side), side, side], &pixels)
    }
}
