//! The files of a BIDS folder, sorted by the pattern that matches them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cohortex_task::{Label, Labels};

/// Subject, session, kind of data, file.
const DEPTH: usize = 4;

pub struct Survey {
    pub folder: PathBuf,
    /// Each pattern's files, by their labels.
    pub patterns: BTreeMap<String, BTreeMap<Labels, PathBuf>>,
}

impl Survey {
    pub fn of(folder: &Path) -> Result<Self> {
        let mut survey = Self { folder: folder.into(), patterns: BTreeMap::new() };
        survey.visit(folder, "", 1)?;
        ensure!(!survey.patterns.is_empty(), "no files in folders named `sub-...`; give the folder that holds those");
        Ok(survey)
    }

    fn visit(&mut self, folder: &Path, prefix: &str, depth: usize) -> Result<()> {
        for entry in fs::read_dir(folder).with_context(|| format!("cannot list `{prefix}`"))? {
            let path = entry?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
            if name.starts_with('.') || name.contains(['{', '#']) || (depth == 1 && !name.starts_with("sub-")) {
                continue;
            }
            if depth < DEPTH && path.is_dir() {
                self.visit(&path, &format!("{prefix}{name}/"), depth + 1)?;
            } else if depth > 1 && path.is_file() {
                let (pattern, labels) = generalise(&format!("{prefix}{name}"));
                self.patterns.entry(pattern).or_default().insert(labels, path);
            }
        }
        Ok(())
    }

    pub fn subjects(&self, pattern: &str) -> BTreeSet<&Label> {
        self.patterns[pattern].keys().filter_map(|labels| labels.subject.as_ref()).collect()
    }
}

/// A path with placeholders for its labels.
fn generalise(path: &str) -> (String, Labels) {
    let (mut pattern, mut labels) = (String::new(), Labels::default());
    for piece in path.split_inclusive(['/', '_', '.']) {
        let entity = piece.trim_end_matches(['/', '_', '.']);
        let (label, placeholder, value) = match entity.split_once('-') {
            Some(("sub", value)) => (&mut labels.subject, "sub-{subject}", value),
            Some(("ses", value)) => (&mut labels.session, "ses-{session}", value),
            Some(("run", value)) => (&mut labels.run, "run-{run}", value),
            _ => (&mut None, "", ""),
        };
        if !value.is_empty() && **label.get_or_insert_with(|| value.into()) == *value {
            pattern.extend([placeholder, &piece[entity.len()..]]);
        } else {
            pattern.push_str(piece);
        }
    }
    (pattern, labels)
}

pub fn task_of(pattern: &str) -> Option<&str> {
    pattern.split(['/', '_', '.']).find_map(|entity| entity.strip_prefix("task-"))
}
