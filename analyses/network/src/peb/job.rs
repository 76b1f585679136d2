//! The one task of `network.peb`.

use cohortex_figure::{Axis, Colour, Content, Figure, Layer, Mark, Plot};
use cohortex_formats::table::Table;
use cohortex_numerics::descriptive::{mean, sum_of_squares};
use cohortex_task::{Blob, Context, File, Io, Job, Label, Later, Needs, Result, ensure, suggestion};
use cohortex_toolkit::participants;
use serde::{Deserialize, Serialize};

use super::hierarchy::{Prior, Subject, estimate};
use super::reduction::Effects;
use crate::dcm::fit::{Evidence, Posterior};
use crate::dcm::links::Arrow;
use crate::dcm::model::Model;
use crate::drawing::{probability_bars, single};
use crate::softmax;

pub const MEAN: &str = "mean";
pub const FULL: &str = "full";
const MATRICES: [&str; 5] = ["A", "B", "C", "D", "H"];
const MOST_EFFECTS: usize = 4096;

#[derive(Serialize, Deserialize)]
pub struct GroupEffects {
    pub posteriors: Later<Vec<(Label, Blob)>>,
    pub parameters: Vec<String>,
    pub participants: Option<Later<File>>,
    pub covariates: Vec<String>,
    /// Each reduced model's name, and what it is without.
    pub models: Vec<(String, Vec<String>)>,
}

/// Those of the `offered` parameters that `entries` mean, as places in `offered`.
fn pick(key: &str, entries: &[String], model: &Model, offered: &[usize]) -> Result<Vec<usize>> {
    let names: Vec<_> = offered.iter().map(|&index| model.name(model.parameters[index])).collect();
    let mut picked = Vec::new();
    for entry in entries {
        if MATRICES.contains(&&**entry) {
            picked.extend((0..names.len()).filter(|&place| model.parameters[offered[place]].matrix() == entry));
            continue;
        }
        let spelled = |arrow: Arrow| arrow.each_way().map(String::from).collect();
        for name in Arrow::try_from(entry.clone()).map_or_else(|_| vec![entry.clone()], spelled) {
            picked.push(names.iter().position(|own| *own == name).with_context(|| {
                let (nearest, among) = (suggestion(&name, names.iter().map(String::as_str)), offered.len());
                let whose = if among == model.parameters.len() { "the model's parameters" } else { "`parameters`" };
                format!("`{key}` names `{entry}`, which is not among {whose}{nearest}")
            })?);
        }
    }
    picked.sort_unstable();
    picked.dedup();
    ensure!(!picked.is_empty(), "`{key}` asks for `{}`, but there is no such parameter", entries.join("`, `"));
    Ok(picked)
}

impl GroupEffects {
    /// Column by column.
    fn design(&self, io: &Io) -> Result<Vec<Vec<f64>>> {
        let mut columns = vec![vec![1.0; self.posteriors.len()]];
        let Some(file) = &self.participants else { return Ok(columns) };
        let subjects: Vec<_> = self.posteriors.iter().map(|(subject, _)| subject.clone()).collect();
        let table = participants(io, file, &subjects)?;
        for name in &self.covariates {
            let values = table.finite_numbers(name)?;
            ensure!(sum_of_squares(&values) > 0.0, "{file}: `{name}` is the same for all subjects, so leave it out");
            let centre = mean(&values);
            columns.push(values.iter().map(|value| value - centre).collect());
        }
        Ok(columns)
    }

    fn subjects(&self, io: &Io, prior: &Prior, names: &[String]) -> Result<Vec<Subject>> {
        let (design, mut doubtful) = (self.design(io)?, Vec::new());
        let subject = |(row, (subject, blob)): (usize, &(Label, Blob))| {
            let (evidence, posterior): (Evidence, Posterior) = io.get(blob)?;
            doubtful.extend(evidence.is_doubtful().then(|| format!("sub-{subject}")));
            let own = posterior.model.names();
            let place = |name: &String| {
                let place = own.iter().position(|own| own == name);
                place.with_context(|| format!("the model of sub-{subject} has no parameter `{name}`"))
            };
            let marginal = posterior.marginal(&names.iter().map(place).collect::<Result<Vec<_>>>()?);
            Subject::new(prior, marginal, design.iter().map(|column| column[row]).collect())
        };
        let subjects = self.posteriors.iter().enumerate().map(subject).collect();
        if !doubtful.is_empty() {
            io.warn(format!(
                "{} of the fits did not converge or explain under 10% of the variance ({}{}); `subjects` can leave \
                 them out",
                doubtful.len(),
                doubtful[..doubtful.len().min(10)].join(", "),
                if doubtful.len() > 10 { ", ..." } else { "" }
            ));
        }
        subjects
    }
}

impl Job for GroupEffects {
    const OP: &str = "network.peb";
    /// `effects.tsv` and `models.tsv`.
    type Out = [Blob; 2];

    fn needs(&self) -> Needs {
        let sizes = self.posteriors.iter().map(|(_, blob)| blob.size);
        let effects = sizes.clone().max().unwrap_or(0) * (1 + self.covariates.len() as u64).pow(2);
        Needs::memory(2 * sizes.sum::<u64>() + 6 * effects)
    }

    fn run(&self, io: &Io) -> Result<[Blob; 2]> {
        ensure!(self.posteriors.len() > 1, "group effects need at least two subjects");
        let model = io.get::<(Evidence, Posterior)>(&self.posteriors[0].1)?.1.model;
        let chosen = pick("parameters", &self.parameters, &model, &Vec::from_iter(0..model.parameters.len()))?;
        let covariates: Vec<_> = [MEAN].into_iter().chain(self.covariates.iter().map(String::as_str)).collect();
        let (size, count) = (chosen.len(), chosen.len() * covariates.len());
        ensure!(count <= MOST_EFFECTS, "{count} effects are over the limit of {MOST_EFFECTS}; use fewer `parameters`");
        let parameters = || chosen.iter().map(|&index| model.parameters[index]);
        let names: Vec<_> = parameters().map(|parameter| model.name(parameter)).collect();
        let prior = Prior {
            means: parameters().map(|parameter| parameter.prior_mean()).collect(),
            precisions: parameters().map(|parameter| parameter.prior_precision()).collect(),
        };
        let effects = estimate(&prior, &self.subjects(io, &prior, &names)?)?;

        let pruned = effects.clone().pruned_means();
        let mut table = Table::new(["covariate", "parameter", "mean", "sd", "probability", "reduced_mean"]);
        for (effect, pruned) in pruned.iter().enumerate() {
            let (covariate, name) = (&covariates[effect / size], &names[effect % size]);
            let probability = 1.0 / (1.0 + effects.gain_without(effect).exp());
            table.push(&[covariate, name, &effects.means[effect], &effects.sd(effect), &probability, pruned]);
        }
        for (index, covariate) in covariates.iter().enumerate() {
            io.show(&effects_figure(covariate, &names, &effects, &pruned, index * size));
        }

        let (mut models, mut gains) = (vec![FULL.to_owned()], vec![0.0]);
        for (name, without) in &self.models {
            let places = pick("without", without, &model, &chosen).with_context(|| format!("model `{name}`"))?;
            gains.push(effects.clone().gain_without_all((0..count).filter(|effect| places.contains(&(effect % size)))));
            models.push(name.clone());
        }
        let probabilities = softmax(&gains);
        if models.len() > 1 {
            io.show(
                &probability_bars(&models, &probabilities)
                    .caption("The full group model and the reduced ones.")
                    .source("models.tsv"),
            );
        }
        let compared = Table::default().with("model", &models).with("log_bayes_factor", &gains);
        Ok([io.put(table.to_tsv())?, io.put(compared.with("probability", &probabilities).to_tsv())?])
    }
}

fn effects_figure(covariate: &str, names: &[String], effects: &Effects, pruned: &[f64], first: usize) -> Figure {
    let own = first..first + names.len();
    let x = single((0..names.len()).map(|place| place as f64));
    let at = |sds: f64| single(own.clone().map(|effect| effects.means[effect] + sds * effects.sd(effect)));
    let kept = single(pruned[own.clone()].iter().map(|&mean| if mean == 0.0 { f64::NAN } else { mean }));
    let layers = vec![
        Layer::new("full model", Colour::Muted, Mark::Bars { x: x.clone(), y: at(0.0), width: 0.7 }),
        Layer::new("", Colour::Ink, Mark::ErrorBars { x: x.clone(), low: at(-1.645), high: at(1.645) }),
        Layer::new("after pruning", Colour::Series(1), Mark::Points { x, y: kept }),
    ];
    let title = if covariate == MEAN { "Group mean".into() } else { format!("Effect of {covariate}") };
    Figure::new(title, Content::Plot(Plot { x: Axis::new("").categories(names), y: Axis::new("Effect"), layers }))
        .caption("Posterior means with 90% credible intervals. A dot marks an effect that model reduction keeps.")
        .source("effects.tsv")
}
