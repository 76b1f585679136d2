//! The page: what went wrong, then each step's figures and particulars, then the methods.

mod gallery;
mod people;

use askama::Template;
use cohortex_figure::Figure;
use cohortex_task::outline::{Outline, StepOutline};
use cohortex_task::text::{self, escape_path, flatten_parameters, time_text};
use cohortex_task::{Blob, Result};

use crate::draw::{Escaped, rounded};
use gallery::Gallery;
use people::Remarks;

pub type ReadFigures<'a> = &'a dyn Fn(&Blob) -> Result<Vec<Figure>>;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    outline: &'a Outline,
    steps: Vec<Section<'a>>,
    facts: Vec<String>,
    failures: usize,
    warnings: usize,
    complete: bool,
}

struct Section<'a> {
    step: &'a StepOutline,
    galleries: Vec<Gallery>,
    /// How many subjects have figures here.
    pictured: usize,
    parameters: Vec<(String, String)>,
    included: String,
    left_out: Remarks<'a>,
    failures: Remarks<'a>,
    warnings: Remarks<'a>,
    /// Names and addresses.
    files: Vec<(&'a str, String)>,
}

impl Section<'_> {
    fn state(&self) -> &'static str {
        match self.step {
            step if !step.failures.is_empty() => "failed",
            step if step.blocked > 0 => "blocked",
            step if !step.warnings.is_empty() => "warned",
            _ => "done",
        }
    }
}

pub fn render(outline: &Outline, read: ReadFigures) -> Result<String> {
    let steps = (0..outline.steps.len()).map(|index| section(outline, index, read)).collect::<Result<Vec<_>>>()?;
    let subjects: std::collections::HashSet<_> = outline.steps.iter().flat_map(|step| &step.included).collect();
    let mut facts = vec![count(steps.len(), "step"), format!("seed {}", outline.seed), core_hours(outline.cpu_seconds)];
    if !subjects.is_empty() {
        facts.insert(0, count(subjects.len(), "subject"));
    }
    let failures = outline.steps.iter().map(|step| step.failures.len()).sum();
    let warnings = outline.steps.iter().map(|step| step.warnings.len()).sum();
    let complete = failures == 0 && outline.steps.iter().all(|step| step.blocked == 0);
    Ok(Page { outline, steps, facts, failures, warnings, complete }.render()?)
}

fn section<'a>(outline: &'a Outline, index: usize, read: ReadFigures) -> Result<Section<'a>> {
    let step = &outline.steps[index];
    let mut included = match outline.steps[..index].iter().find(|earlier| earlier.included == step.included) {
        Some(earlier) if step.included.len() > 100 => format!("The same as in {}", earlier.name),
        _ => people::ranges(&step.included),
    };
    included.push('.');
    let mut pictured: Vec<_> = step.figures.iter().filter_map(|figures| figures.labels.subject.as_ref()).collect();
    pictured.dedup();
    let files = step.files.iter().filter_map(|file| Some((file.strip_prefix("group/")?, address(step, file))));
    Ok(Section {
        step,
        galleries: gallery::of_step(step, read)?,
        pictured: pictured.len(),
        parameters: flatten_parameters(&step.parameters),
        included,
        left_out: Remarks::of(&step.left_out),
        failures: Remarks::of(&step.failures),
        warnings: Remarks::of(&step.warnings),
        files: files.collect(),
    })
}

fn count(number: usize, noun: &str) -> String {
    text::count(number as u64, noun)
}

/// Text as markup, with what stands in backticks set as code.
fn prose(text: &str) -> String {
    let parts: Vec<_> = text.split('`').collect();
    let markup = |(at, part): (usize, &&str)| match at % 2 {
        0 => Escaped(part).to_string(),
        _ if at + 1 < parts.len() => format!("<code>{}</code>", Escaped(part)),
        _ => format!("`{}", Escaped(part)),
    };
    parts.iter().enumerate().map(markup).collect()
}

fn core_hours(cpu_seconds: f64) -> String {
    match cpu_seconds / 3600.0 {
        ..0.001 => format!("{} of processor time", time_text(cpu_seconds)),
        hours => format!("{} core-hours", rounded(hours, 3)),
    }
}

/// A link to a result, such as `group/auc.tsv`.
fn address(step: &StepOutline, file: &str) -> String {
    format!("./{}", escape_path(&format!("{}/{file}", step.name)))
}
