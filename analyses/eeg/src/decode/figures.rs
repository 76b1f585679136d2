use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::table::Table;
use cohortex_numerics::permutation::Null;
use cohortex_task::{Io, Result};

use super::file_name;
use crate::axes::Axes;
use crate::figures::{many_lines, narrow, table_figure};
use crate::scalp::maps;

/// The most forward models that are drawn.
const MAPS: usize = 6;

fn title(title: &str, level: &str) -> String {
    if level.is_empty() { title.into() } else { format!("{title}: {level}") }
}

/// `null` is draws × windows, and `subjects` has the curves behind a group's.
pub fn auc(level: &str, table: &Table, null: &[f64], subjects: &[&[f64]], alpha: f64) -> Result<Figure> {
    let (times, auc) = (table.numbers("time")?, table.numbers("auc")?);
    let x = narrow(&times);
    let mut caption = String::from("Leave-one-out area under the ROC curve, at each window's centre.");
    let mut layers = Vec::new();
    if null.is_empty() {
        caption += " Chance is near 0.5 but not at it; a test needs `permutations`.";
        layers.push(Layer::new("", Colour::Muted, Mark::Horizontal(0.5)));
    } else {
        caption += " The band holds the central 90% of the AUCs under shuffled labels.";
        let reach = times.get(1).map_or(0.005, |second| (second - times[0]) / 2.0);
        let p = table.numbers("p_fwe")?;
        let mut spans = Vec::new();
        for run in (0..p.len()).collect::<Vec<_>>().chunk_by(|&a, &b| (p[a] <= alpha) == (p[b] <= alpha)) {
            let span = [times[run[0]] - reach, times[run[run.len() - 1]] + reach];
            spans.extend((p[run[0]] <= alpha).then_some(span.map(|time| time as f32)));
        }
        if !spans.is_empty() {
            layers.push(Layer::new(
                format!("p ≤ {alpha}, corrected over windows"),
                Colour::Series(2),
                Mark::Spans(spans),
            ));
        }
        let low = |window| Null::new(null[window..].iter().step_by(x.len()).copied()).quantile(0.05) as f32;
        let band = Mark::Band {
            x: x.clone(),
            low: (0..x.len()).map(low).collect(),
            high: narrow(&table.numbers("null_q95")?),
        };
        layers.push(Layer::new("shuffled labels", Colour::Muted, band));
    }
    if !subjects.is_empty() {
        layers.push(Layer::new(
            "subjects",
            Colour::Muted,
            many_lines(&times, subjects.iter().take(100).map(|auc| narrow(auc))),
        ));
    }
    let y = narrow(&auc);
    let curve = if x.len() > 1 { Mark::Line { x, y } } else { Mark::Points { x, y } };
    layers.push(Layer::new(if subjects.is_empty() { "AUC" } else { "mean AUC" }, Colour::Series(0), curve));
    let plot = Plot { x: Axis::new("Time (s)"), y: Axis::new("AUC"), layers };
    Ok(Figure::new(title("AUC over time", level), Content::Plot(plot))
        .caption(caption)
        .source(file_name(level, "auc.tsv")))
}

/// `forward` is windows × channels.
pub fn forward(level: &str, axes: &Axes, auc: &[f64], forward: &[f32]) -> Figure {
    let windows: Vec<_> = (0..auc.len()).collect();
    let best = windows
        .chunks(auc.len().div_ceil(MAPS))
        .filter_map(|part| part.iter().max_by(|&&a, &&b| auc[a].total_cmp(&auc[b])));
    let channels = axes.channels.len();
    let map =
        |&window: &usize| (format!("{} s", axes.times[window]), forward[window * channels..][..channels].to_vec());
    Figure::new(title("Forward models", level), maps(&axes.channels, best.map(map).collect(), "µV"))
        .caption("Microvolts per standard deviation of the discriminating component, at the best window of each stretch of time.")
        .source(file_name(level, "forward.npy"))
}

pub fn hdca(io: &Io, level: &str, table: &Table, leaks: bool) {
    let caption = match leaks {
        true => {
            "With `nested = false` the second level has seen every label, so these AUCs are too high: about 0.59 on noise."
        }
        false => "Each trial is scored by two levels of regression that were both fitted without it.",
    };
    if !table.is_empty() {
        io.show(
            &table_figure(title("HDCA components", level), table).caption(caption).source(file_name(level, "hdca.tsv")),
        );
    }
}
