//! The study file: parsing, patterns, and errors with their lines.

mod keys;
mod pattern;
mod settings;
mod steps;
mod text;

use std::path::Path;

use cohortex_task::{Catalogue, Membership};
use toml::de::{DeTable, DeValue};

pub use keys::read as read_table;
pub use pattern::{Bindings, Pattern, Segment};
pub use settings::Settings;
pub use steps::{Common, Selection, StudyStep};
pub use text::{StudyError, StudyText};

pub const MAX_STUDY_BYTES: usize = 4 << 20;
pub const MAX_STEPS: usize = 2000;

pub struct Study {
    pub text: StudyText,
    pub name: String,
    pub seed: u64,
    /// The absolute path or URL under which relative inputs lie.
    pub data: String,
    pub membership: Membership,
    /// In the order of the file.
    pub steps: Vec<StudyStep>,
}

impl Study {
    /// Checks all that can be checked without looking at the data.
    pub fn parse(text: StudyText, catalogue: &Catalogue) -> Result<Self, StudyError> {
        if text.content.len() > MAX_STUDY_BYTES {
            return Err(text.error(None, format!("a study file may have at most {} MiB", MAX_STUDY_BYTES >> 20)));
        }
        let document = DeTable::parse(&text.content).map_err(|error| text.toml_error(&error, None))?.into_inner();
        if let Some(key) = document.keys().find(|key| !["study", "step"].contains(&key.get_ref().as_ref())) {
            let hint = "a study file has `[study]` and a `[step.NAME]` for each step";
            return Err(text.error(Some(key.span()), format!("unknown key `{}`; {hint}", key.get_ref())));
        }
        let settings: Settings = match document.get("study") {
            Some(table) => keys::read(&text, table, "[study]")?,
            None => Settings::default(),
        };
        let membership = settings.membership().map_err(|error| {
            let span = document.get("study").and_then(|table| table.get_ref().get(error.key.as_str()));
            text.error(span.map(|value| value.span()), error.message)
        })?;
        let steps = match document.get("step").map(|steps| (steps.get_ref(), steps.span())) {
            Some((DeValue::Table(tables), _)) if !tables.is_empty() => steps::read(&text, tables, catalogue)?,
            other => {
                let message = "a study needs at least one step, written `[step.NAME]` with `use = \"...\"` below it";
                return Err(text.error(other.map(|(_, span)| span), message));
            }
        };
        let path = Path::new(&text.path);
        let folder = path.parent().unwrap_or(path);
        let data = match settings.data {
            Some(url) if url.contains("://") => url,
            Some(data) => folder.join(data).to_string_lossy().into_owned(),
            None => folder.to_string_lossy().into_owned(),
        };
        if data.contains("://") && (!data.starts_with("s3://") || data.contains('@')) {
            // Without the line, which may hold a password.
            return Err(text.error(None, "`data` is a folder or an `s3://bucket/prefix` URL without credentials"));
        }
        let name = settings.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        Ok(Self { text, name, seed: settings.seed, data, membership, steps })
    }

    pub fn step_named(&self, name: &str) -> Option<usize> {
        self.steps.iter().position(|step| step.name == name)
    }
}

#[cfg(test)]
mod tests;
