//! What a fit hands to the steps that refer to it.

use cohortex_task::{Blob, Cx, Home, Later, Publication, Result, Source, encoding, invalid, suggestion};
use serde::{Deserialize, Serialize};

use super::fitter::Fitter;
use super::responses::{Run, Surveyed};

const NAME: &str = "fit.recipe";

/// One model of one subject.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub name: String,
    pub fitter: Fitter,
    /// Voxels per task.
    pub block: usize,
    pub voxels: Surveyed,
    /// The pictures of the subject's surfaces.
    pub cortex: Option<Blob>,
    pub tests: Vec<Run>,
    /// `voxels.tsv` and the model's table.
    pub tables: [Blob; 2],
    /// The model's [`Columns`](crate::voxels::Columns).
    pub columns: Blob,
    /// Those of the step, if the model has none.
    pub penalties: Vec<f64>,
    pub tr: Option<f64>,
    pub time_last: bool,
}

/// The recipes stay within the plan, so the blobs that they name become real inputs of the tasks that use them.
pub fn publish(cx: &Cx, recipes: &Later<Vec<Recipe>>) {
    let blob = recipes.map(|recipes| Blob::inline(encoding::encode(recipes).bytes));
    cx.publish_as(Publication { hidden: true, ..Publication::file(NAME, blob) });
}

pub fn is_fit(source: &Source) -> bool {
    source.is_result() && source.ends_with(".tsv") && source.beside(NAME).is_some()
}

/// Waits for the fit that the parameter `key` refers to. `model` may be left out if it has one.
pub async fn find(cx: &Cx, key: &str, source: &Source, model: Option<&str>) -> Result<Recipe> {
    let Some(recipes) = source.beside(NAME).filter(|_| source.is_result()) else {
        return Err(invalid(key, format!("`{key}` must refer to an `encoding.fit` step, as in \"@fit\"")));
    };
    let Home::Inline(bytes) = cx.peek("the fit", &recipes.blob()).await?.home else { unreachable!("see `publish`") };
    let mut recipes: Vec<Recipe> = encoding::decode(&bytes)?;
    let names: Vec<_> = recipes.iter().map(|recipe| recipe.name.as_str()).collect();
    let at = match model {
        None if names.len() == 1 => 0,
        None => {
            return Err(invalid(key, format!("`model` must pick one of the fit's models: `{}`", names.join("`, `"))));
        }
        Some(model) => names.iter().position(|&name| name == model).ok_or_else(|| {
            invalid("model", format!("`{key}` has no model `{model}`{}", suggestion(model, names.iter().copied())))
        })?,
    };
    let recipe = recipes.swap_remove(at);
    if !recipe.fitter.problem.method.is_linear() {
        return Err(invalid("model", format!("model `{}` is not linear, so it has no weights", recipe.name)));
    }
    Ok(recipe)
}
