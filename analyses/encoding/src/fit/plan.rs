//! The tasks of `encoding.fit`.

use cohortex_task::{Blob, Cx, Kind, Later, Matches, Random, Result, ensure};
use indexmap::IndexMap;

use super::block::Fitted;
use super::compare::{Compare, Compared, Entrant, Summarise};
use super::evaluate::{Evaluation, Evaluator};
use super::fitter::{Band, Method, Problem};
use super::join::Join;
use super::layout::{Inputs, Layout};
use super::model::without_band;
use super::permute::Shuffles;
use super::recipe::{self, Recipe};
use super::tabulate::{Tabulate, Tabulated};
use super::{Fit, features};
use crate::estimate::iterative::Learner;
use crate::estimate::smooth::Smooth;
use crate::voxels;

/// The largest side of a matrix that is factorised or held whole: 8 GiB in double precision.
const LARGEST_SIDE: usize = 32_768;

/// Each model's `features` and `test_features`.
type Spaces<'a> = IndexMap<&'a str, (Matches, Option<Matches>)>;

pub async fn plan(fit: &Fit, cx: &Cx) -> Result<()> {
    cx.set_main("voxels.tsv");
    let (inputs, mut spaces) = (Inputs::find(fit, cx).await?, Spaces::new());
    for (name, model) in &fit.model {
        if let Some(features) = cx.find_optional(&model.features, Kind::Array).await? {
            spaces.insert(name, (features, cx.find_optional(&model.test_features, Kind::Array).await?));
        }
    }
    let surfaces = fit.surfaces.find(cx).await?;
    let all = inputs
        .all()
        .chain(surfaces.all())
        .chain(spaces.values().flat_map(|(features, test)| std::iter::once(features).chain(test)));
    let random = cx.random("models");
    let subject = async |cx: &Cx| {
        let layout = &inputs.layout(fit, cx).await?;
        let cortex = surfaces.order(cx, &layout.voxels.voxels)?;
        Subject { fit, cx, layout, random, cortex, bands: bands(fit, cx, layout, &spaces).await? }.plan()
    };
    let cohort = cx.each_subject(all, subject).await?;
    let summary = cx.task(Summarise { subjects: cohort.gather(|compared| compared.map(|own| own.standings.clone())) });
    cx.publish("subjects.tsv", &summary, |summary| &summary.subjects);
    cx.publish("summary.tsv", &summary, |summary| &summary.summary);
    Ok(())
}

async fn bands<'a>(fit: &Fit, cx: &Cx, layout: &Layout, spaces: &Spaces<'a>) -> Result<IndexMap<&'a str, Band>> {
    let read = |(features, test): &(Matches, Option<Matches>)| {
        features::order(cx, layout, (features, test.as_ref()), fit.time_last)
    };
    let read = Later::all(spaces.values().map(read).collect::<Result<Vec<_>>>()?);
    let band = |(&name, read): (&&'a str, features::ReadOut)| {
        let model = &fit.model[name];
        let (lags, standardize) = (model.lags(name, fit, layout.tr)?, model.standardize.unwrap_or(fit.standardize));
        Ok((name, Band { features: read.features, count: read.count, lags, standardize }))
    };
    spaces.keys().zip(cx.peek("the numbers of features", &read).await?).map(band).collect()
}

struct Subject<'a> {
    fit: &'a Fit,
    cx: &'a Cx,
    layout: &'a Layout,
    /// The same for every subject.
    random: Random,
    cortex: Option<Later<Blob>>,
    bands: IndexMap<&'a str, Band>,
}

impl Subject<'_> {
    fn plan(&self) -> Result<Later<Compared>> {
        let Self { fit, cx, layout, random, .. } = *self;
        let is_mutual = fit.is_null_widened();
        let shuffles =
            Shuffles { random: cx.random("blocks"), count: fit.permutations, block: layout.block, is_mutual };
        let evaluator = Evaluator {
            fit,
            layout,
            rounds: random.named("rounds"),
            shuffles: (shuffles.count > 0).then_some(shuffles),
        };
        let mut evaluations = IndexMap::new();
        for (name, model) in &fit.model {
            let (problem, weightings) = (self.problem(name)?, model.weightings(random.named("bands")));
            let evaluation = evaluator.evaluate(&self.part(name), problem.clone(), &weightings, true);
            if fit.weights {
                self.publish_arrays(name, &problem, &evaluation);
            }
            evaluations.insert(name.as_str(), (problem, weightings, evaluation));
        }

        let mut tables = Vec::new();
        for (&name, (problem, weightings, evaluation)) in &evaluations {
            let bands = &fit.model[name].bands;
            let without = |(at, band): (usize, &String)| {
                if bands.len() == 2 {
                    return (band.clone(), evaluations[bands[1 - at].as_str()].2.scores.clone());
                }
                let mut problem = problem.clone();
                problem.bands.remove(at);
                (
                    band.clone(),
                    evaluator.evaluate(&self.part(name), problem, &without_band(weightings, at), false).scores,
                )
            };
            let names = self.column_names(name);
            let tabulated = self.part(name).task(Tabulate {
                model: name.into(),
                names: names.clone(),
                voxels: layout.voxels.voxels.clone(),
                cortex: self.cortex.clone(),
                scores: evaluation.scores.clone(),
                reliability: self.reliability(),
                bands: bands.iter().enumerate().map(without).collect(),
                penalties: if fit.model[name].has_penalty() { problem.settings.clone() } else { Vec::new() },
                alpha: fit.alpha,
            });
            voxels::publish(cx, &format!("{name}_"), &tabulated.map(|own| own.written.clone()), self.as_maps(&names));
            tables.push(tabulated);
        }

        let compared = self.compare(&tables);
        let recipe = |((name, (_, _, evaluation)), table): ((&&str, &(_, _, _)), _)| {
            self.recipe(name, evaluation, table, &compared)
        };
        recipe::publish(cx, &Later::all(evaluations.iter().zip(&tables).map(recipe).collect::<Result<Vec<_>>>()?));
        Ok(compared)
    }

    fn part(&self, model: &str) -> Cx {
        self.cx.part(format!("model {model}"))
    }

    fn reliability(&self) -> Later<Option<Blob>> {
        self.layout.pooled.map(|pooled| pooled.reliability.clone())
    }

    fn as_maps<'a>(&self, columns: &'a [String]) -> &'a [String] {
        if self.layout.voxels.is_image { columns } else { &[] }
    }

    fn problem(&self, name: &str) -> Result<Problem> {
        let (model, layout) = (&self.fit.model[name], self.layout);
        let bands = match self.bands.get(name) {
            Some(own) => vec![own.clone()],
            None => model.bands.iter().map(|band| self.bands[band.as_str()].clone()).collect(),
        };
        let lengths =
            layout.placed.iter().map(|run| run.samples).chain(layout.test.as_ref().map(|test| test.0)).collect();
        let (method, settings) = (model.method(self.random.named("network")), model.settings(name, self.fit)?);
        let problem = Problem { bands, roles: layout.roles.clone(), lengths, method, settings };
        let (samples, columns) = (problem.samples(&layout.roles.training), problem.columns());
        let side = match &problem.method {
            Method::Spectral { smooth: Some(Smooth::Grid(shape)), .. } => {
                let (cells, count) =
                    (shape.iter().fold(1, |cells: usize, &side| cells.saturating_mul(side)), problem.features());
                ensure!(
                    cells == count,
                    "model {name}: `smooth` gives a grid of {cells} cells, but there are {count} features"
                );
                problem.size()
            }
            Method::Iterative(Learner::Lasso) => columns,
            Method::Iterative(Learner::SupportVectors { .. }) => samples,
            Method::Iterative(Learner::Network { .. }) => 0,
            _ => problem.size(),
        };
        ensure!(
            side <= LARGEST_SIDE,
            "model {name}: with {samples} samples and {columns} columns this estimator needs a matrix of side {side}, and \
             the limit is {LARGEST_SIDE}; use fewer features or `delays`, or linear ridge"
        );
        Ok(problem)
    }

    fn column_names(&self, model: &str) -> Vec<String> {
        let (fit, bands) = (self.fit, &self.fit.model[model].bands);
        let fixed: [(&[&str], bool); 4] = [
            (&["penalty", "cv_r2", "r", "r2"], true),
            (&["cv_r"], fit.is_bootstrap()),
            (&["r_norm", "r2_norm"], self.layout.has_repeats),
            (&["p", "q"], fit.has_predictions() && fit.permutations > 0),
        ];
        let mut names: Vec<_> =
            fixed.iter().filter(|group| group.1).flat_map(|group| group.0).map(|&name| name.into()).collect();
        for kind in ["gamma", "unique", "split"].into_iter().filter(|&kind| kind != "split" || fit.has_predictions()) {
            names.extend(bands.iter().map(|band| format!("{kind}_{band}")));
        }
        names.extend(bands.first().map(|_| "shared".into()));
        names
    }

    fn publish_arrays(&self, name: &str, problem: &Problem, evaluation: &Evaluation) {
        fn parts(blocks: &[Fitted], pick: fn(&Fitted) -> Option<&Blob>) -> Vec<(usize, Blob)> {
            blocks.iter().filter_map(|block| Some((block.voxels.len(), pick(block)?.clone()))).collect()
        }
        let voxels = self.layout.voxels.count;
        let publish = |file: &str, job| {
            self.cx.publish(format!("{name}_{file}"), &self.part(name).task::<Join>(job), |blob| blob)
        };
        if problem.method.is_linear() {
            let delays: Vec<_> = problem.lags().iter().map(|&lag| lag as f64 * self.layout.tr.unwrap_or(1.0)).collect();
            let groups = evaluation.blocks.map(|blocks| vec![parts(blocks, |block| block.weights.as_ref())]);
            let shape = vec![delays.len(), problem.features(), voxels];
            publish("weights.npy", Join { shape, groups, delays: Some((name.into(), delays)) });
        }
        if self.fit.has_predictions() {
            let scored = if self.fit.has_test() { &problem.roles.testing } else { &problem.roles.training };
            let groups = evaluation
                .predicting
                .map(|fits| fits.iter().map(|own| parts(own, |block| Some(&block.predicted))).collect());
            publish("predicted.npy", Join { shape: vec![problem.samples(scored), voxels], groups, delays: None });
        }
    }

    fn compare(&self, tables: &[Later<Tabulated>]) -> Later<Compared> {
        let entrants = self.fit.model.iter().zip(tables).map(|((name, model), table)| Entrant {
            name: name.clone(),
            competes: model.bands.is_empty(),
            columns: table.map(|table| table.columns.clone()),
        });
        let (voxels, reliability) = (self.layout.voxels.voxels.clone(), self.reliability());
        let compared = self.cx.task(Compare {
            voxels,
            cortex: self.cortex.clone(),
            reliability,
            models: entrants.collect(),
            alpha: self.fit.alpha,
        });
        let maps = ["ev", "ceiling", "winner"].map(String::from);
        let maps = self.as_maps(&maps[if self.layout.has_repeats { 0 } else { 2 }..]);
        voxels::publish(self.cx, "", &compared.map(|compared| compared.written.clone()), maps);
        compared
    }

    fn recipe(
        &self,
        name: &str,
        evaluation: &Evaluation,
        table: &Later<Tabulated>,
        compared: &Later<Compared>,
    ) -> Result<Later<Recipe>> {
        let penalties = self.fit.model[name].penalties(name, self.fit)?;
        let (name, block, voxels) = (name.to_owned(), evaluation.block, self.layout.voxels.clone());
        let (tr, time_last) = (self.layout.tr, self.fit.time_last);
        let parts = evaluation.fitter.zip(&self.layout.runs).zip(&table.zip(compared));
        let cortex = Later::all(self.cortex.clone());
        Ok(parts.zip(&cortex).map(move |(((fitter, runs), (table, compared)), cortex)| Recipe {
            cortex: cortex.first().cloned(),
            name,
            fitter: fitter.clone(),
            block,
            voxels,
            tests: fitter.problem.roles.testing.iter().map(|&run| runs[run].clone()).collect(),
            tables: [compared.written.table.clone(), table.written.table.clone()],
            columns: table.columns.clone(),
            penalties,
            tr,
            time_last,
        }))
    }
}
