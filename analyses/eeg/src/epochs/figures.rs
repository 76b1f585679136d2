use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_task::{Io, Label};

use super::cut::{Counts, FATES};
use crate::axes::Axes;
use crate::figures::many_lines;

const TITLE: &str = "Trials kept and dropped";
const CAPTION: &str = "`where`: not selected. `edge`: not wholly inside the data. `amplitude`: over a limit.";
/// The dropped trials from which a channel is worth a look.
const SUSPECT: usize = 5;
const COLOURS: [Colour; 4] = [Colour::Series(0), Colour::Muted, Colour::Series(2), Colour::Series(1)];

fn bars(heights: impl Iterator<Item = (usize, usize)>) -> Mark {
    let (x, y) = heights.map(|(place, height)| (place as f32, height as f32)).unzip();
    Mark::Bars { x, y, width: 0.8 }
}

/// `blamed` has each channel's trials over a limit, and `sum` is that of the kept epochs.
pub fn subject(io: &Io, axes: &Axes, counts: Counts, blamed: &[usize], sum: &[f32]) {
    let layers = (0..FATES.len()).map(|fate| Layer::new("", COLOURS[fate], bars([(fate, counts[fate])].into_iter())));
    let plot = Plot { x: Axis::default().categories(FATES), y: Axis::new("Events"), layers: layers.collect() };
    io.show(&Figure::new(TITLE, Content::Plot(plot)).caption(CAPTION).source("trials.tsv"));

    if blamed.iter().any(|&trials| trials >= SUSPECT) {
        let mut worst: Vec<_> = axes.channels.iter().zip(blamed).filter(|(_, trials)| **trials > 0).collect();
        worst.sort_by_key(|&(_, trials)| std::cmp::Reverse(trials));
        worst.truncate(12);
        let layers = vec![Layer::new("", COLOURS[3], bars(worst.iter().map(|(_, trials)| **trials).enumerate()))];
        let x = Axis::new("Channel").categories(worst.iter().map(|(site, _)| &site.name));
        let figure = Figure::new("Channels over the limit", Content::Plot(Plot { x, y: Axis::new("Trials"), layers }));
        io.show(&figure.caption(
            "One channel behind most dropped trials is better listed under `bad_channels` of `eeg.preprocess`.",
        ));
    }
    if counts[0] > 0 {
        let means =
            sum.chunks(axes.times.len()).map(|sum| sum.iter().map(|sum| sum / counts[0] as f32).collect::<Vec<_>>());
        let layers = vec![Layer::new("", Colour::Series(0), many_lines(&axes.times, means))];
        let plot = Plot { x: Axis::new("Time (s)"), y: Axis::new("µV"), layers };
        io.show(
            &Figure::new("Mean of the kept trials", Content::Plot(plot))
                .caption("A line for each channel.")
                .source("epochs.npy"),
        );
    }
}

pub fn fates_by_subject(subjects: &[(Label, Counts)]) -> Figure {
    // Bars start at zero, so the tallest is drawn first and the others cover its lower part.
    let layer = |fate: usize| {
        let heights = subjects.iter().map(|(_, counts)| counts[..=fate].iter().sum());
        Layer::new(FATES[fate], COLOURS[fate], bars(heights.enumerate()))
    };
    let occurs = |&fate: &usize| subjects.iter().any(|(_, counts)| counts[fate] > 0);
    let x = Axis::new("Subject").categories(subjects.iter().map(|(subject, _)| subject));
    let plot = Plot { x, y: Axis::new("Events"), layers: (0..FATES.len()).rev().filter(occurs).map(layer).collect() };
    Figure::new(TITLE, Content::Plot(plot)).caption(CAPTION).source("counts.tsv")
}
