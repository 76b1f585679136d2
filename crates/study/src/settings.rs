//! The `[study]` table.

use cohortex_task::{Exclusion, Invalid, Label, Labels, List, Membership};
use schemars::JsonSchema;
use serde::Deserialize;

/// What holds for every step.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// Default: the file's name.
    pub name: Option<String>,
    /// Every random draw derives from it.
    pub seed: u64,
    /// Where relative inputs lie: a path, relative to this file, or an `s3://` URL. Default: this file's folder.
    pub data: Option<String>,
    /// Default: every subject that the patterns match.
    subjects: Option<List<Id>>,
    /// Subjects, or tables such as `{ subject = "09", run = "2" }`.
    exclude: List<Excluded>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an id, such as \"01\"")]
pub enum Id {
    Text(String),
    Number(u64),
}

impl Id {
    /// The id without the `sub-`, `ses-` or `run-` that people copy from file names.
    pub(crate) fn label(&self, prefix: &str) -> Label {
        match self {
            Self::Text(text) => text.trim().strip_prefix(prefix).unwrap_or(text.trim()).into(),
            Self::Number(number) => number.to_string().as_str().into(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a subject, such as \"07\", or a table such as { subject = \"09\", run = \"2\" }"
)]
enum Excluded {
    Subject(Id),
    Part { subject: Option<Id>, session: Option<Id>, run: Option<Id> },
}

impl Settings {
    pub(crate) fn membership(&self) -> Result<Membership, Invalid> {
        let mistake = |key: &str, message: &str| Err(Invalid { key: key.into(), message: message.into() });
        if self.subjects.as_ref().is_some_and(|subjects| subjects.is_empty()) {
            return mistake("subjects", "`subjects` lists nobody; leave it out to use every subject");
        }
        let only = self.subjects.as_ref().map(|subjects| subjects.iter().map(|id| id.label("sub-")).collect());
        let mut membership = Membership { only, ..Membership::default() };
        for excluded in self.exclude.iter() {
            match excluded {
                Excluded::Subject(id) | Excluded::Part { subject: Some(id), session: None, run: None } => {
                    membership.excluded_subjects.insert(id.label("sub-"));
                }
                Excluded::Part { subject: None, session: None, run: None } => {
                    return mistake("exclude", "an entry of `exclude` needs a `subject`, `session` or `run`");
                }
                Excluded::Part { subject, session, run } => {
                    let label = |id: &Option<Id>, prefix| id.as_ref().map(|id| id.label(prefix));
                    let (subject, session, run) = (label(subject, "sub-"), label(session, "ses-"), label(run, "run-"));
                    membership.excluded_runs.push(Exclusion(Labels { subject, session, run }));
                }
            }
        }
        Ok(membership)
    }
}
