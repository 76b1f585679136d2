//! What the report shows of maps and clusters.

use cohortex_figure::{self as figure, Content, Figure};
use cohortex_formats::table::Table;
use cohortex_task::Io;

use crate::mask::Mask;

const MOST_ROWS: usize = 30;

pub struct Figures<'a> {
    pub io: &'a Io<'a>,
    pub mask: &'a Mask,
    /// The group or contrast; empty for neither.
    pub name: &'a str,
}

impl Figures<'_> {
    fn show(&self, title: &str, source: &str, caption: String, content: Content) {
        let title = if self.name.is_empty() { title.to_owned() } else { format!("{title}: {}", self.name) };
        self.io.show(&Figure::new(title, content).caption(caption).source(super::file_name(self.name, source)));
    }

    /// Slices through `peaks` of a whole volume.
    pub fn map(&self, title: &str, scale: &str, caption: &str, thresholded: &[f32], peaks: impl Iterator<Item = u32>) {
        let brain = self.mask.slices().brain(thresholded, peaks.map(|peak| self.mask.position(peak)), scale);
        let nothing = if thresholded.iter().all(|&value| value == 0.0) { " Nothing is significant." } else { "" };
        self.show(title, "thresholded.nii.gz", format!("{caption}{nothing}"), Content::Brain(brain));
    }

    /// The significant rows of a table of clusters, if there are any.
    pub fn clusters(&self, table: &Table, significant: &[bool]) {
        let rows: Vec<_> = (0..table.len()).filter(|&row| significant[row]).collect();
        if rows.is_empty() {
            return;
        }
        let hidden = |name: &str| name.starts_with("centre_") || ["significant", "correction"].contains(&name);
        let shown: Vec<_> = table.columns().filter(|(name, _)| !hidden(name)).collect();
        let cell = |text: &str| if text.is_empty() { "n/a".to_owned() } else { text.to_owned() };
        let cells = |&row: &usize| shown.iter().map(|(_, column)| cell(column.get(row))).collect();
        let content = figure::Table {
            columns: shown.iter().map(|(name, _)| name.to_string()).collect(),
            rows: rows.iter().take(MOST_ROWS).map(cells).collect(),
        };
        let part = if rows.len() > MOST_ROWS { format!("; the {MOST_ROWS} largest are shown") } else { String::new() };
        let caption = format!(
            "{} of {} clusters are kept{part}. Volumes are in mm³, and x, y and z are the peak's.",
            rows.len(),
            table.len()
        );
        self.show("Clusters", "clusters.tsv", caption, Content::Table(content));
    }
}
