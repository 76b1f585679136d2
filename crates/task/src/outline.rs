//! What the engine tells the report about a run.

use serde::{Deserialize, Serialize};

use crate::{Blob, Label, Labels};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    pub study: String,
    pub seed: u64,
    /// Of all its tasks, in whichever run they ran.
    pub cpu_seconds: f64,
    /// In the order of the study file.
    pub steps: Vec<StepOutline>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepOutline {
    pub name: String,
    pub analysis: String,
    /// A JSON object, with the defaults filled in.
    pub parameters: String,
    pub methods: String,
    pub included: Vec<Label>,
    /// Who or which run is out, such as `sub-09 run-2`, and why.
    pub left_out: Vec<Note>,
    pub failures: Vec<Note>,
    pub warnings: Vec<Note>,
    /// Tasks that did not run because something that they need failed.
    pub blocked: u64,
    /// The group's first, then by subject.
    pub figures: Vec<Figures>,
    /// The results of the group and of the subjects with figures, such as `group/auc.tsv`, sorted.
    pub files: Vec<String>,
    /// The steps that it refers to.
    pub needs: Vec<usize>,
    pub cpu_seconds: f64,
    /// Its tasks and what they read, as a tree of text.
    pub lineage: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Note {
    /// Such as `sub-01 model fade`; empty for the step as a whole.
    pub about: String,
    pub message: String,
}

/// What one task showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub labels: Labels,
    /// Such as `model fade`.
    pub part: Option<String>,
    /// An encoded `Vec<Bytes>`, each item an encoded figure.
    pub blob: Blob,
}
