//! The MR gradient artefact, removed by subtracting the mean of volumes (Allen et al. 2000).

use std::collections::VecDeque;

use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::median;
use cohortex_numerics::vectorised;
use cohortex_task::{Result, bail, ensure, suggestion};

use super::signal::Signal;

pub struct Volumes {
    /// Each one's first sample.
    starts: Vec<usize>,
    length: usize,
}

impl Volumes {
    pub fn find(markers: &Table, marker: &str, rate: f64) -> Result<Self> {
        let (texts, onsets) = (markers.column("marker")?, markers.numbers("onset")?);
        let own = texts.iter().zip(onsets).filter(|&(text, onset)| text == marker && onset >= 0.0);
        let starts: Vec<_> = own.map(|(_, onset)| (onset * rate).round_ties_even() as usize).collect();
        ensure!(
            !starts.is_empty(),
            "`gradient_marker` is `{marker}`, but there is no such marker{}",
            suggestion(marker, texts.iter())
        );
        ensure!(starts.len() >= 2, "there is one marker `{marker}`, and a template needs two volumes or more");
        let spacings: Vec<_> = starts.windows(2).map(|pair| pair[1] as f64 - pair[0] as f64).collect();
        let length = median(&spacings).round_ties_even();
        if let Some(volume) = spacings.iter().position(|&spacing| (spacing - length).abs() > 1.0 || spacing < 1.0) {
            bail!(
                "the markers `{marker}` at {} s and {} s are {} samples apart, and the usual spacing is {length}; a \
                 template needs a marker for every volume of one scan",
                starts[volume] as f64 / rate,
                starts[volume + 1] as f64 / rate,
                spacings[volume]
            );
        }
        Ok(Self { starts, length: length as usize })
    }

    /// Each volume loses the mean of `averaged` volumes around it; of all, by default.
    pub fn subtract(&self, signal: &mut Signal, averaged: Option<usize>) -> Result<()> {
        let (width, size, samples) = (signal.width, self.length * signal.width, signal.len());
        let complete = self.starts.partition_point(|start| start + self.length <= samples);
        ensure!(complete >= 2, "it has {complete} complete volumes, and a template needs two or more");
        let count = averaged.map_or(complete, |averaged| averaged.min(complete));

        // A volume has been cleaned by the time that it leaves the sum, so its raw samples are kept until then.
        let (mut sum, mut raw, mut template) = (vec![0.0; size], VecDeque::new(), vec![0.0; size]);
        let mut summed = 0;
        for (volume, &start) in self.starts.iter().enumerate() {
            let until = volume.saturating_sub(count / 2).min(complete - count) + count;
            if summed < until {
                for entering in summed..until {
                    let samples = &signal.values[self.starts[entering] * width..][..size];
                    add(&mut sum, samples, 1.0);
                    if entering + count < complete {
                        raw.push_back(samples.to_vec());
                    }
                    if entering >= count {
                        add(&mut sum, &raw.pop_front().expect("it was kept on entering"), -1.0);
                    }
                }
                summed = until;
                centred_mean(&sum, count, width, &mut template);
            }
            let end = self.starts.get(volume + 1).map_or(start + self.length, |&next| next).min(samples);
            for part in signal.values[start.min(end) * width..end * width].chunks_mut(size) {
                part.iter_mut().zip(&template).for_each(|(value, template)| *value -= template);
            }
        }
        Ok(())
    }
}

fn add(sum: &mut [f64], values: &[f32], sign: f64) {
    vectorised!(for (sum, &value) in sum.iter_mut().zip(values) {
        *sum += sign * f64::from(value);
    });
}

/// Less each channel's own mean, or its offset would leave a step where scanning starts.
fn centred_mean(sum: &[f64], count: usize, width: usize, template: &mut [f32]) {
    let (mut offsets, length) = (vec![0.0; width], (sum.len() / width) as f64);
    for row in sum.chunks_exact(width) {
        offsets.iter_mut().zip(row).for_each(|(offset, sum)| *offset += sum);
    }
    offsets.iter_mut().for_each(|offset| *offset /= length);
    let share = 1.0 / count as f64;
    for (out, row) in template.chunks_exact_mut(width).zip(sum.chunks_exact(width)) {
        out.iter_mut().zip(row).zip(&offsets).for_each(|((out, sum), offset)| *out = ((sum - offset) * share) as f32);
    }
}
