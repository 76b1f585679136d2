//! What the steps that fit models to each subject share.

mod parameter;
mod search;

use cohortex_figure::{Axis, Content, Figure};
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cx, Input, Io, Job, Later, List, Needs, Random, Result, ensure, invalid, suggestion};
use cohortex_toolkit::{Labelled, Rows, TABLE_MEMORY, each_subject_rows, stack};
use serde::{Deserialize, Serialize};

pub use parameter::{Parameter, Prior, Scale, Setting, Space};
pub use search::{add_prior, log_prior, log_width, sampled_evidence, search};

use crate::plots;

const MOST_STARTS: u32 = 1000;

pub fn default_starts() -> u32 {
    16
}

/// A row of `fits.tsv`.
#[derive(Clone, Debug)]
pub struct Fit {
    pub responses: usize,
    pub log_likelihood: f64,
    pub log_joint: f64,
    pub laplace: f64,
    pub log_evidence: f64,
    /// Each with its value.
    pub parameters: Vec<(Parameter, f64)>,
}

impl Fit {
    pub fn table(&self) -> Table {
        let free = self.parameters.iter().filter(|(parameter, _)| parameter.is_free).count();
        let mut table = Table::new(["n", "k", "log_likelihood", "log_joint", "laplace", "log_evidence"]);
        table.push(&[&self.responses, &free, &self.log_likelihood, &self.log_joint, &self.laplace, &self.log_evidence]);
        self.parameters.iter().fold(table, |table, (parameter, value)| table.with(parameter.name, [value]))
    }
}

/// What every fit is given.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub rows: Later<Rows>,
    pub starts: u32,
    pub random: Random,
    pub trial_table: bool,
    /// The model's name, if it is the one whose figures are drawn for each subject.
    pub shown: Option<String>,
}

/// The result of fitting one model to one subject.
#[derive(Serialize, Deserialize)]
pub struct Fitted {
    pub fit: Blob,
    /// For each run, if asked for.
    pub trials: Vec<Blob>,
    /// The step's other tables.
    pub further: Vec<Blob>,
}

/// The parameters that the steps have in common.
pub struct Fitting<'a> {
    pub events: &'a Input,
    pub subject_column: Option<&'a str>,
    pub starts: u32,
    pub trial_tables: Option<&'a List<String>>,
    pub models: Vec<&'a str>,
}

impl Fitting<'_> {
    pub fn check(&self) -> Result<()> {
        ensure!((1..=MOST_STARTS).contains(&self.starts), invalid("starts", format!("`starts` is 1 to {MOST_STARTS}")));
        ensure!(!self.models.is_empty(), invalid("model", "`model` names no model; leave it out for the default"));
        for name in &self.models {
            let fits_a_file_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-+".contains(c));
            let advice = "a model's name starts its files' names, so it holds only letters, digits, `_`, `-` and `+`";
            ensure!(fits_a_file_name, invalid(format!("model.{name}"), advice));
        }
        if let Some(name) = self.with_tables().into_iter().find(|name| !self.models.contains(name)) {
            let nearest = suggestion(name, self.models.iter().copied());
            return Err(invalid("trial_tables", format!("there is no model `{name}`{nearest}")));
        }
        Ok(())
    }

    fn with_tables(&self) -> Vec<&str> {
        self.trial_tables.map_or_else(|| self.models.clone(), |names| names.iter().map(String::as_str).collect())
    }

    /// Orders `job` of each model's index for each subject, and publishes the results. Gives the group's stack of
    /// each of the `further` tables.
    pub async fn plan<J: Job<Out = Fitted>, const N: usize>(
        &self,
        cx: &Cx,
        further: [&str; N],
        job: impl Fn(usize, Request) -> J,
    ) -> Result<[Later<Blob>; N]> {
        let with_tables = self.with_tables();
        cx.set_main(if with_tables.is_empty() { "fits.tsv" } else { "trials.tsv" });
        let of_subject = async |cx: &Cx, rows: Later<Rows>, runs: Vec<Cx>| {
            let runs = if runs.is_empty() { vec![cx.clone()] } else { runs };
            let fit = |(index, &name): (usize, &&str)| {
                let (trial_table, is_main) = (with_tables.contains(&name), with_tables.first() == Some(&name));
                let (random, shown) = (cx.random("starts"), is_main.then(|| name.to_owned()));
                let request = Request { rows: rows.clone(), starts: self.starts, random, trial_table, shown };
                let fitted = cx.part(format!("model {name}")).task(job(index, request));
                for (position, run) in runs.iter().enumerate().filter(|_| trial_table) {
                    let table = fitted.map(move |fitted| fitted.trials[position].clone());
                    run.publish(format!("{name}_trials.tsv"), &table, |table| table);
                    if is_main {
                        run.publish("trials.tsv", &table, |table| table);
                    }
                }
                fitted.map(|fitted| [&fitted.fit].into_iter().chain(&fitted.further).cloned().collect::<Vec<_>>())
            };
            Ok(Later::all(self.models.iter().enumerate().map(fit)))
        };
        let tables = each_subject_rows(cx, self.events, self.subject_column, of_subject).await?.gather(Later::clone);

        let stacked = |position: usize, name: &str| {
            let models: Vec<String> = self.models.iter().map(|name| name.to_string()).collect();
            let labelled = tables.map(move |subjects| {
                let mut labelled: Vec<Labelled> = Vec::new();
                for (subject, fits) in subjects {
                    for (model, tables) in models.iter().zip(fits) {
                        let labels = vec![("subject".into(), subject.to_string()), ("model".into(), model.clone())];
                        labelled.push((labels, tables[position].clone()));
                    }
                }
                labelled
            });
            let table = stack(cx, &labelled);
            cx.publish(name, &table, |table| table);
            table
        };
        cx.publish("evidence.tsv", &cx.task(Evidence { fits: stacked(0, "fits.tsv") }), |table| table);
        Ok(std::array::from_fn(|index| stacked(index + 1, further[index])))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Evidence {
    fits: Later<Blob>,
}

impl Job for Evidence {
    const OP: &str = "behaviour.evidence";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(TABLE_MEMORY * self.fits.size)
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let fits = Table::parse_verbatim(&io.read(&self.fits)?, "fits.tsv")?;
        let (subjects, models) = (fits.column("subject")?, fits.column("model")?);
        let evidence = fits.numbers("log_evidence")?;
        let count = subjects.iter().take_while(|subject| *subject == subjects.get(0)).count();
        if count > 1 {
            let shortfall = |model: usize| {
                evidence
                    .chunks(count)
                    .map(move |own| own[model] - own.iter().copied().fold(f64::MIN, f64::max))
                    .collect()
            };
            let x = Axis::new("model").categories(models.iter().take(count));
            let samples: Vec<_> = (0..count).map(shortfall).collect();
            let plot = plots::by_level(x, Axis::new("log evidence below the best"), &samples, true);
            let caption = "Each subject's log evidence for each model, less that for the subject's best model.";
            io.show(&Figure::new("Evidence", Content::Plot(plot)).caption(caption).source("evidence.tsv"));
        }
        let table = Table::default().with("subject", subjects.iter()).with("model", models.iter());
        io.put(table.with("log_evidence", evidence).to_tsv())
    }
}
