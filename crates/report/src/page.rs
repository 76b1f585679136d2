//! The page: what went wrong, then each step's figures and particulars, then the methods.

mod gallery;
mod people;

use askama::Template;
use cohortex_figure::Figure;
use cohortex_task::outline::{Outline, StepOutline};
use cohortex_task::{Blob, Result};
use serde_json::Value;

use gallery::Gallery;
use people::{Remarks, count};

const LISTED_FILES: usize = 200;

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
    let mut facts = vec![count(steps.len(), "step"), format!("seed {}", outline.seed)];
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
    let mut pictured: Vec<_> = step.figures.iter().filter_map(|figures| figures.subject.as_ref()).collect();
    pictured.dedup();
    let mut parameters = Vec::new();
    flatten("", &serde_json::from_str(&step.parameters).unwrap_or_default(), &mut parameters);
    let files = step.group_files.iter().take(LISTED_FILES);
    Ok(Section {
        step,
        galleries: gallery::of_step(step, read)?,
        pictured: pictured.len(),
        parameters,
        included,
        left_out: Remarks::of(&step.left_out),
        failures: Remarks::of(&step.failures),
        warnings: Remarks::of(&step.warnings),
        files: files.map(|name| (name.as_str(), address(&[&step.name, "group", name]))).collect(),
    })
}

/// Dotted keys and their values, as a study file would give them.
fn flatten(key: &str, value: &Value, rows: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(table) => {
            let dot = if key.is_empty() { "" } else { "." };
            table.iter().for_each(|(name, value)| flatten(&format!("{key}{dot}{name}"), value, rows));
        }
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(Value::to_string).collect();
            rows.push((key.into(), format!("[{}]", items.join(", "))));
        }
        scalar => rows.push((key.into(), scalar.to_string())),
    }
}

/// A link to a file of the results folder. Whatever the names, it stays a relative path.
fn address(path: &[&str]) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b'/' => (byte as char).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("./{}", path.join("/").bytes().map(escape).collect::<String>())
}
