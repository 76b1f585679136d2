//! Sets a step's figures of one title side by side: the group's, then each subject's.

use std::collections::BTreeSet;

use cohortex_figure::Figure;
use cohortex_task::Result;
use cohortex_task::outline::{Figures, StepOutline};

use super::{ReadFigures, address};
use crate::draw::{Drawing, Size, draw};

/// The subjects' panels that show before the reader asks for more.
const OPEN_PANELS: usize = 12;
/// Bounds the page of a cohort with many runs or models.
const MOST_PANELS: usize = 400;

#[derive(Default)]
pub struct Gallery {
    pub title: String,
    /// What all the subjects' panels would say.
    pub shared_caption: String,
    pub panels: Vec<Panel>,
    pub omitted: usize,
    /// The entries that a subject's panel has already shown.
    legend: BTreeSet<String>,
}

pub struct Panel {
    pub whose: String,
    pub caption: String,
    pub large: bool,
    pub drawing: Drawing,
    /// The address of its numbers.
    pub source: Option<String>,
}

impl Gallery {
    fn fold(&self) -> usize {
        let open = self.panels.iter().filter(|panel| panel.large).count() + OPEN_PANELS;
        if self.panels.len() <= open + 4 { self.panels.len() } else { open }
    }

    pub fn open(&self) -> &[Panel] {
        &self.panels[..self.fold()]
    }

    pub fn folded(&self) -> &[Panel] {
        &self.panels[self.fold()..]
    }

    /// Whether it leaves room for another beside it.
    pub fn is_narrow(&self) -> bool {
        matches!(&self.panels[..], [only] if !only.drawing.wide)
    }

    fn add(&mut self, step: &StepOutline, shown: &Figures, figure: Figure) {
        if self.panels.len() == MOST_PANELS {
            self.omitted += 1;
            return;
        }
        let is_group = shown.labels.subject.is_none();
        let owner = if is_group && !step.included.is_empty() { "group".into() } else { shown.labels.to_string() };
        let whose = format!("{owner} {}", shown.part.as_deref().unwrap_or_default()).trim().to_owned();
        let large = is_group || (step.included.len() == 1 && shown.labels.run_id().is_none());
        let title = if whose.is_empty() { self.title.clone() } else { format!("{}, {whose}", self.title) };
        let drawing = draw(&title, &figure.content, if large { Size::Large } else { Size::Small }, &self.legend);
        if !large {
            self.legend.extend(drawing.legend.iter().cloned());
        }
        let source = figure.source.and_then(|name| result_named(step, shown, &name)).map(|file| address(step, &file));
        self.panels.push(Panel { whose, caption: figure.caption, large, drawing, source });
    }

    fn share_caption(&mut self) {
        let mut small: Vec<_> = self.panels.iter_mut().filter(|panel| !panel.large).collect();
        if small.len() > 1 && small.iter().all(|panel| panel.caption == small[0].caption) {
            small.iter_mut().for_each(|panel| self.shared_caption = std::mem::take(&mut panel.caption));
        }
        if self.panels.iter().any(|panel| panel.caption == self.shared_caption) {
            self.shared_caption.clear();
        }
    }
}

pub fn of_step(step: &StepOutline, read: ReadFigures) -> Result<Vec<Gallery>> {
    let mut galleries: Vec<Gallery> = Vec::new();
    for shown in &step.figures {
        for figure in read(&shown.blob)? {
            let place = galleries.iter().position(|gallery| gallery.title == figure.title).unwrap_or_else(|| {
                let title = figure.title.clone();
                galleries.push(Gallery { title, ..Gallery::default() });
                galleries.len() - 1
            });
            galleries[place].add(step, shown, figure);
        }
    }
    galleries.iter_mut().for_each(Gallery::share_caption);
    Ok(galleries)
}

/// The run's result, else the subject's, else the group's; none if the step keeps no files.
fn result_named(step: &StepOutline, shown: &Figures, name: &str) -> Option<String> {
    let folder = shown.labels.subject.as_ref().map_or("group".into(), |subject| format!("sub-{subject}"));
    let of_run = shown.labels.run_id().map(|run| format!("{folder}/run-{run}_{name}"));
    let mut candidates = of_run.into_iter().chain([format!("{folder}/{name}"), format!("group/{name}")]);
    candidates.find(|file| step.files.binary_search(file).is_ok())
}
