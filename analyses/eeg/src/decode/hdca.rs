//! Hierarchical discriminant component analysis: a second regression on the logits of several windows.

use cohortex_numerics::linalg::{Matrix, View, product};
use cohortex_task::Result;

use super::design::Design;
use super::logistic::Regression;

/// A window's first level.
pub struct Level<'a> {
    pub design: &'a Design,
    /// Row k holds the weights of the fit without trial k.
    pub fold_weights: &'a Matrix<f32>,
    pub scores: &'a [f64],
}

/// Each trial's score from a second level fitted without it. If `nested`, the first level has not seen it either.
pub fn scores(windows: &[Level], labels: &[bool], penalty: f64, nested: bool, remove_prior: bool) -> Result<Vec<f64>> {
    let (trials, design) = (labels.len(), windows[0].design);
    let penalties: Vec<_> = [0.0].into_iter().chain(windows.iter().map(|_| penalty)).collect();
    let shifts = design.score_shifts(remove_prior);
    let is_flat = nested && windows.iter().all(|window| window.design.terms() == 1);

    let mut x = Matrix::from_fn(trials, penalties.len(), |trial, term| match term.checked_sub(1) {
        None => 1.0,
        Some(window) => windows[window].scores[trial],
    });
    let mut weights = vec![0.0; penalties.len()];
    let score = |(held_out, &class): (usize, &bool)| {
        if is_flat {
            return Ok(windows[0].scores[held_out]);
        }
        for (window, term) in windows.iter().zip(1..).filter(|_| nested) {
            // The logits lack their common offset, which the intercept makes up for.
            let features = View::new(&window.design.values, trials, window.design.terms());
            let logits = product(features, View::column_vector(window.fold_weights.row(held_out)));
            logits.values().iter().enumerate().for_each(|(trial, &logit)| x[(trial, term)] = logit.into());
        }
        Regression { x: &x, penalties: &penalties, offset: design.offset(), labels, held_out: Some(held_out) }
            .fit(&mut weights)?;
        Ok(x.row(held_out).iter().zip(&weights).map(|(x, weight)| x * weight).sum::<f64>() + shifts[usize::from(class)])
    };
    labels.iter().enumerate().map(score).collect()
}
