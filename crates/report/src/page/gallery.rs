//! Sets a step's figures of one title side by side: the group's, then each subject's.

use cohortex_figure::Figure;
use cohortex_task::Result;
use cohortex_task::outline::{Figures, StepOutline};

use super::{ReadFigures, address};
use crate::draw::{Drawing, Size, draw};

/// The subjects' panels that show before the reader asks for more.
const OPEN_PANELS: usize = 12;
/// Bounds the page of a cohort with many runs or models.
const MOST_PANELS: usize = 400;

pub struct Gallery {
    pub title: String,
    /// What all the subjects' panels would say.
    pub shared_caption: String,
    pub panels: Vec<Panel>,
    pub omitted: usize,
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
        let folder = shown.subject.as_ref().map_or("group".into(), |subject| format!("sub-{subject}"));
        let large = shown.subject.is_none() || step.included.len() == 1;
        let known_legend = self.panels.last().filter(|last| !last.large).map_or(&[][..], |last| &last.drawing.legend);
        let size = if large { Size::Large } else { Size::Small };
        let drawing = draw(&format!("{}, {folder}", self.title), &figure.content, size, known_legend);
        let source = figure.source.map(|name| address(&[&step.name, &folder, &name]));
        let whose = if shown.subject.is_none() && step.included.is_empty() { String::new() } else { folder };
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
                galleries.push(Gallery { title, shared_caption: String::new(), panels: Vec::new(), omitted: 0 });
                galleries.len() - 1
            });
            galleries[place].add(step, shown, figure);
        }
    }
    galleries.iter_mut().for_each(Gallery::share_caption);
    Ok(galleries)
}
