//! Simulated cohorts with planted effects, each with its study file.

mod gallant;
mod gollo;
mod gomez2019;
mod laird2015;
mod scanner;
mod tour;
mod tu2017;

use std::path::Path;

use anyhow::{Context, Result};

pub struct Demo {
    pub name: &'static str,
    pub about: &'static str,
    pub subjects: usize,
    /// As many as the source had.
    pub full_subjects: usize,
    /// Writes the data, and gives the study file's text.
    pub simulate: fn(&Cohort) -> Result<String>,
}

/// The first is the default.
pub const DEMOS: &[Demo] = &[tour::DEMO, tu2017::DEMO, gomez2019::DEMO, gollo::DEMO, laird2015::DEMO, gallant::DEMO];

pub struct Cohort<'a> {
    pub folder: &'a Path,
    pub subjects: usize,
    pub full: bool,
    pub threads: usize,
}

impl Cohort<'_> {
    /// `path` is within the demo's folder.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.folder.join(path);
        let write = || {
            std::fs::create_dir_all(path.parent().unwrap_or(self.folder)).and_then(|()| std::fs::write(&path, content))
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Calls `simulate` with each subject's id, from `01` on, using all the cores.
    pub fn each_subject(&self, simulate: impl Fn(&str) -> Result<()> + Sync) -> Result<()> {
        let share = |first| {
            (first..=self.subjects).step_by(self.threads).try_for_each(|number| simulate(&format!("{number:02}")))
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (1..=self.threads).map(|first| scope.spawn(move || share(first))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("simulating does not panic"))
        })
    }
}
