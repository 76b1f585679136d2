//! The runs, cut into segments within which no input changes and no region is sampled.

use std::collections::BTreeMap;

use crate::dcm::data::{Data, nearest_bin};

pub struct Timeline {
    pub bin: f64,
    /// The distinct values of the inputs.
    pub levels: Vec<Vec<f64>>,
    /// The distinct segments.
    pub kinds: Vec<Kind>,
    pub runs: Vec<Vec<Segment>>,
    /// Region and row, in the order that the segments take them.
    pub samples: Vec<(usize, usize)>,
}

pub struct Kind {
    pub level: usize,
    pub bins: usize,
    pub uses: usize,
}

pub struct Segment {
    pub kind: usize,
    /// How many samples are taken at its end.
    pub samples: usize,
}

impl Timeline {
    /// `with_knots` also cuts about once a second, where SPM linearises a gated model anew.
    pub fn new(data: &Data, with_knots: bool) -> Self {
        let mut timeline = Self { bin: data.bin, levels: vec![], kinds: vec![], runs: vec![], samples: vec![] };
        let (mut levels, mut kinds, mut first_row) = (BTreeMap::new(), BTreeMap::new(), 0);
        for run in &data.runs {
            let volumes = run.volumes();
            let offsets: Vec<_> = run.delays.iter().map(|&d| (nearest_bin(d, data.bin) as usize).max(1) - 1).collect();
            let mut samples = Vec::with_capacity(volumes * offsets.len());
            for volume in 0..volumes {
                let start = (volume * run.bins).div_ceil(volumes);
                samples.extend(offsets.iter().enumerate().map(|(region, o)| (start + o, region, first_row + volume)));
            }
            // At bin 0 all is at rest, and the signal is 0.
            samples.retain(|&(bin, ..)| bin > 0);
            samples.sort_unstable();

            let mut cuts: Vec<_> = samples.iter().map(|s| s.0).chain(run.changes.iter().map(|c| c.0)).collect();
            if with_knots {
                let per_volume = data.tr.max(1.0).round() as usize;
                let knot = |index: usize| (index * run.bins).div_ceil(volumes * per_volume) + offsets[0];
                cuts.extend((0..=(volumes - 1) * per_volume).map(knot));
            }
            cuts.sort_unstable();
            cuts.dedup();

            let (mut changes, mut waiting) = (run.changes.iter().peekable(), &samples[..]);
            let (mut segments, mut level) = (Vec::with_capacity(cuts.len()), 0);
            for ends in cuts.windows(2) {
                if let Some((_, values)) = changes.next_if(|(bin, _)| *bin == ends[0]) {
                    let key: Vec<_> = values.iter().map(|value| value.to_bits()).collect();
                    level = *levels.entry(key).or_insert_with(|| {
                        timeline.levels.push(values.clone());
                        timeline.levels.len() - 1
                    });
                }
                let bins = ends[1] - ends[0];
                let kind = *kinds.entry((level, bins)).or_insert_with(|| {
                    timeline.kinds.push(Kind { level, bins, uses: 0 });
                    timeline.kinds.len() - 1
                });
                timeline.kinds[kind].uses += 1;
                let taken = waiting.iter().take_while(|sample| sample.0 == ends[1]).count();
                waiting = &waiting[taken..];
                segments.push(Segment { kind, samples: taken });
            }
            timeline.samples.extend(samples.iter().map(|&(_, region, row)| (region, row)));
            timeline.runs.push(segments);
            first_row += volumes;
        }
        timeline
    }
}
