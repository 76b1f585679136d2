//! `models.compare`.

mod evidence;
mod selection;

use cohortex_figure::{Axis, Colour, Content, Figure, Heatmap, Layer, Mark, Plot, Scale};
use cohortex_formats::table::{Table, number};
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Blob, Context, Cx, Input, Io, Job, Jobs, Kind, Later, List, Needs, Result, Step};
use cohortex_task::{bail, ensure, invalid, suggestion};
use cohortex_toolkit::Rows;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use evidence::Evidence;
use selection::{exceedance, fixed_effects, select};

use crate::plots;

/// Compares models across subjects by their evidence, with fixed and random effects.
///
/// Random effects let subjects follow different models, so one outlier cannot decide. Report the protected
/// exceedance: the probability that a model is the most common, allowing that evidences may differ by chance.
///
/// Results: `models.tsv` (main), `attributions.tsv`, and `families.tsv` if there are families.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Compare {
    /// A table with `subject`, `model` and `log_evidence`, or a step that writes `evidence.tsv`.
    evidence: Input,
    /// The column that names the subjects. Default: `subject`, else `participant_id`.
    subject_column: Option<String>,
    /// The models to compare. Default: all.
    #[serde(default)]
    models: List<String>,
    /// The Dirichlet prior's count for each model: 1 as in SPM, or 1 over the number of models as in the VBA toolbox.
    #[serde(default = "one")]
    prior_count: f64,
    /// Names for groups of models to compare as well. Each model is in exactly one.
    #[serde(default)]
    families: Families,
}

type Families = IndexMap<String, List<String>>;

fn one() -> f64 {
    1.0
}

impl Step for Compare {
    const NAME: &str = "models.compare";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Comparison>();
    }

    fn check(&self) -> Result<()> {
        let count = self.prior_count;
        ensure!((1e-6..=1e6).contains(&count), invalid("prior_count", "`prior_count` is a positive number, such as 1"));
        let mut family_of = IndexMap::new();
        for (family, models) in &self.families {
            let key = format!("families.{family}");
            ensure!(!models.is_empty(), invalid(key, format!("the family `{family}` has no model")));
            for model in models.iter() {
                if let Some(other) = family_of.insert(model, family) {
                    bail!(invalid(key, format!("the model `{model}` is already in the family `{other}`")));
                }
            }
        }
        Ok(())
    }

    fn methods(&self) -> String {
        let families = " Families of models were compared in the same way, with equal prior mass for each family \
                        whatever its size (Penny et al. 2010).";
        format!(
            "Models were compared by random-effects Bayesian model selection (Stephan et al. 2009), with a Dirichlet \
             prior of {} for each model. Exceedance probabilities were integrated numerically, and protected by the \
             Bayesian omnibus risk (Rigoux et al. 2014).{}",
            self.prior_count,
            if self.families.is_empty() { "" } else { families }
        )
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("models.tsv");
        let matches = cx.find_preferring(&self.evidence, Kind::Table, "evidence").await?;
        let compared = cx.task(Comparison {
            rows: Rows::of_cohort(cx, &matches, self.subject_column.as_deref()).await?,
            models: self.models.to_vec(),
            prior_count: self.prior_count,
            families: self.families.clone(),
        });
        cx.publish("models.tsv", &compared, |compared| &compared.models);
        cx.publish("attributions.tsv", &compared, |compared| &compared.attributions);
        if !self.families.is_empty() {
            cx.publish("families.tsv", &compared, |compared| compared.families.as_ref().expect("families were given"));
        }
        Ok(())
    }
}

/// The index of each model's family.
fn memberships(families: &Families, models: &[String]) -> Result<Vec<usize>> {
    for (family, members) in families {
        if let Some(name) = members.iter().find(|name| !models.contains(name)) {
            let nearest = suggestion(name, models.iter().map(String::as_str));
            bail!("the family `{family}` has `{name}`, which has no evidence{nearest}");
        }
    }
    let family_of = |model: &String| {
        let family = families.values().position(|members| members.contains(model));
        family
            .with_context(|| format!("the model `{model}` is in no family; add it to one, or leave it out of `models`"))
    };
    models.iter().map(family_of).collect()
}

#[derive(Serialize, Deserialize)]
struct Comparison {
    rows: Later<Rows>,
    models: Vec<String>,
    prior_count: f64,
    families: Families,
}

#[derive(Serialize, Deserialize)]
struct Compared {
    models: Blob,
    attributions: Blob,
    families: Option<Blob>,
}

impl Job for Comparison {
    const OP: &str = "models.compare";
    type Out = Compared;

    fn needs(&self) -> Needs {
        Needs::memory(3 * self.rows.memory())
    }

    fn run(&self, io: &Io) -> Result<Compared> {
        let rows = self.rows.read(io)?;
        let evidence = Evidence::of(&rows, &self.models, self.rows.expected())?;
        warn_of_doubtful_fits(io, &rows, &evidence.unused)?;
        let Evidence { subjects, models, logs, .. } = &evidence;
        if let [only] = &models[..] {
            io.warn(format!("`{only}` is the only model, so there is nothing to compare it with"));
        }
        let (summed, prior) = (evidence.summed(), vec![self.prior_count; models.len()]);
        let best = summed.iter().copied().fold(f64::MIN, f64::max);
        let selection = select(logs, &prior);
        let table = Table::default()
            .with("model", models)
            .with("log_evidence", &summed)
            .with("log_bayes_factor", summed.iter().map(|sum| sum - best))
            .with("posterior", fixed_effects(&summed, &prior))
            .with("wins", evidence.wins());
        let table = with_random_effects(table, &selection.alpha, selection.risk);
        show(io, &table, "model", "models.tsv")?;
        io.show(&attributions_figure(&evidence, &selection.attributions));
        let attributions = Table::default()
            .with("subject", subjects.iter().flat_map(|subject| std::iter::repeat_n(subject, models.len())))
            .with("model", subjects.iter().flat_map(|_| models))
            .with("probability", selection.attributions.values());
        Ok(Compared {
            models: io.put(table.to_tsv())?,
            attributions: io.put(attributions.to_tsv())?,
            families: (!self.families.is_empty()).then(|| self.compare_families(io, &evidence)).transpose()?,
        })
    }
}

/// Goes by the columns that `network.dcm` has, in any table that has them.
fn warn_of_doubtful_fits(io: &Io, rows: &Table, unused: &[String]) -> Result<()> {
    let is_below = |name: &str, row: usize, least: f64| {
        rows.column(name).is_ok_and(|column| number(column.get(row)).is_some_and(|value| value < least))
    };
    let models = rows.column("model")?;
    let used = (0..rows.len()).filter(|&row| !unused.iter().any(|model| model == models.get(row)));
    let count = used.filter(|&row| is_below("converged", row, 1.0) || is_below("explained_variance", row, 0.1)).count();
    if count > 0 {
        io.warn(format!("{count} of the fits did not converge or explain under 10% of the variance, but all count"));
    }
    Ok(())
}

impl Comparison {
    fn compare_families(&self, io: &Io, evidence: &Evidence) -> Result<Blob> {
        let mut families = self.families.clone();
        families.values_mut().for_each(|members| members.0.retain(|model| !evidence.unused.contains(model)));
        families.retain(|_, members| !members.is_empty());
        let family_of = memberships(&families, &evidence.models)?;
        // Each family has the same prior mass, so that size buys nothing.
        let prior: Vec<f64> = family_of.iter().map(|&own| self.prior_count / families[own].len() as f64).collect();
        let selection = select(&evidence.logs, &prior);
        let by_family = |values: &[f64]| {
            let mut sums = vec![0.0; families.len()];
            family_of.iter().zip(values).for_each(|(&family, value)| sums[family] += value);
            sums
        };
        let posterior = by_family(&fixed_effects(&evidence.summed(), &prior));
        let table = Table::default().with("family", families.keys()).with("posterior", posterior);
        let table = with_random_effects(table, &by_family(&selection.alpha), selection.risk);
        show(io, &table, "family", "families.tsv")?;
        io.put(table.to_tsv())
    }
}

fn with_random_effects(table: Table, alpha: &[f64], risk: f64) -> Table {
    let (total, exceedance) = (alpha.iter().sum::<f64>(), exceedance(alpha));
    table
        .with("alpha", alpha)
        .with("frequency", alpha.iter().map(|count| count / total))
        .with("exceedance", &exceedance)
        .with("protected_exceedance", exceedance.iter().map(|p| (1.0 - risk) * p + risk / alpha.len() as f64))
        .with("omnibus_risk", alpha.iter().map(|_| risk))
}

/// `kind` is the column that names what is compared.
fn show(io: &Io, table: &Table, kind: &str, source: &str) -> Result<()> {
    let mut layers = Vec::new();
    for (index, column) in ["frequency", "exceedance", "protected_exceedance"].into_iter().enumerate() {
        let x = (0..table.len()).map(|row| row as f32 + 0.27 * (index as f32 - 1.0)).collect();
        let bars = Mark::Bars { x, y: plots::narrowed(table.numbers(column)?), width: 0.25 };
        layers.push(Layer::new(column.replace('_', " "), Colour::Series(index), bars));
    }
    layers.push(Layer::new("chance", Colour::Muted, Mark::Horizontal(1.0 / table.len() as f32)));
    let (x, y) = (Axis::new(kind).categories(table.column(kind)?.iter()), Axis::new("probability").range(0.0, 1.0));
    let caption = format!(
        "Frequency is the expected share of people who follow a {kind}, and exceedance the probability that it is the \
         most common. Protected exceedance allows that evidences differ by chance, which has a probability of {:.3}.",
        table.numbers("omnibus_risk")?[0]
    );
    let plot = Content::Plot(Plot { x, y, layers });
    io.show(&Figure::new(format!("Exceedance probabilities by {kind}"), plot).caption(caption).source(source));
    let columns = plots::excerpt(table, |name| !["alpha", "log_evidence", "omnibus_risk"].contains(&name));
    io.show(&Figure::new(format!("Comparison by {kind}"), columns).source(source));
    Ok(())
}

fn attributions_figure(evidence: &Evidence, attributions: &Matrix) -> Figure {
    const MOST_SUBJECTS: usize = 500;
    let shown: Vec<usize> = (0..attributions.rows()).step_by(attributions.rows().div_ceil(MOST_SUBJECTS)).collect();
    let of_model = |model| shown.iter().map(move |&subject| attributions[(subject, model)] as f32);
    let heatmap = Heatmap {
        x: Axis::new("subject").categories(shown.iter().map(|&subject| &evidence.subjects[subject])),
        y: Axis::new("model").categories(&evidence.models),
        columns: shown.len(),
        values: (0..attributions.columns()).flat_map(of_model).collect(),
        scale: Scale { label: "probability".into(), range: [0.0, 1.0] },
    };
    Figure::new("Attributions", Content::Heatmap(heatmap))
        .caption("The probability that each subject follows each model.")
        .source("attributions.tsv")
}
