//! The figures of a fit.

use cohortex_figure::{Axis, Figure};

use super::tabulate::Tabulate;
use crate::brains::Brains;
use crate::plots::{against, bars, histogram};
use crate::voxels::Columns;

const ACCURACY: &str = "The correlation of each voxel's predicted and held-out responses.";

pub fn show_maps(job: &Tabulate, brains: &Brains, columns: &Columns) {
    let (model, r) = (&job.model, &columns["r"]);
    brains.show_score(&format!("Accuracy of {model}, unthresholded"), ACCURACY, r, "r");
    if let Some(q) = columns.get("q") {
        let passing: Vec<_> = r.iter().zip(q).map(|(&r, &q)| if q <= job.alpha { r } else { f64::NAN }).collect();
        let caption = format!("Voxels with q ≤ {}.", job.alpha);
        brains.show(&format!("Accuracy of {model}, where significant"), &caption, &passing, "r");
    }
    for (band, _) in &job.bands {
        let caption = "The variance that is lost when this band is left out.";
        brains.show_score(
            &format!("What only {band} explains in {model}"),
            caption,
            &columns[&format!("unique_{band}")],
            "R²",
        );
    }
}

pub fn of_model(job: &Tabulate, columns: &Columns) -> Vec<Figure> {
    let (model, r) = (&job.model, &columns["r"]);
    let mut figures = vec![match columns.get("ceiling") {
        Some(ceiling) => Figure::new(
            format!("Accuracy of {model} against the ceiling"),
            against(("noise ceiling", ceiling), ("r", r)),
        )
        .caption("A point is a voxel. On the line, the model predicts all that repeats from one showing to the next."),
        None => Figure::new(format!("Accuracy of {model}"), histogram("r", r)).caption(ACCURACY),
    }];
    let chosen = Tabulate::chosen(columns);
    if job.penalties.len() > 1 && !chosen.is_empty() {
        let mut counts = vec![0.0; job.penalties.len()];
        for penalty in chosen {
            counts[job.penalties.windows(2).filter(|pair| pair[0] * pair[1] < penalty * penalty).count()] += 1.0;
        }
        let axis = Axis::new("log₁₀ penalty")
            .categories(job.penalties.iter().map(|penalty| format!("{:.1}", penalty.log10())));
        let figure = Figure::new(format!("Penalties of {model}"), bars(axis, "predictable voxels", counts));
        figures.push(figure.caption("Many voxels at either end mean that the grid is too narrow."));
    }
    figures
}

/// `squares` has the mean squared weight at each delay.
pub fn of_weights(model: &str, delays: &[f64], squares: &[f64]) -> Figure {
    let axis = Axis::new("delay (s)").categories(delays.iter().map(|delay| (delay * 1000.0).round() / 1000.0));
    Figure::new(
        format!("Weights of {model} by delay"),
        bars(axis, "root mean square", squares.iter().map(|square| square.sqrt())),
    )
    .caption("Over all voxels and features. It should rise and fall like the haemodynamic response.")
    .source(format!("{model}_weights.npy"))
}
