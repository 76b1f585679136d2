//! Turns the figure data that steps emit into one HTML page.

mod draw;
mod page;
#[cfg(test)]
mod tests;

use cohortex_figure::Figure;
use cohortex_task::outline::Outline;
use cohortex_task::{Area, Blob, Bytes, Cx, Io, Job, Later, Needs, Result, Role, encoding};
use serde::{Deserialize, Serialize};

pub fn area() -> Area {
    let mut area = Area::default();
    area.jobs.job::<Report>();
    area.report = Some(plan);
    area
}

fn plan(cx: &Cx, outline: Outline) -> Later<Blob> {
    cx.task(Report { outline })
}

#[derive(Serialize, Deserialize)]
struct Report {
    outline: Outline,
}

impl Job for Report {
    const OP: &str = "report.page";
    const ROLE: Role = Role::Chore;
    type Out = Blob;

    fn needs(&self) -> Needs {
        let figures = self.outline.steps.iter().flat_map(|step| &step.figures);
        Needs::memory(4 * figures.map(|figures| figures.blob.size).sum::<u64>())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        io.put(page::render(&self.outline, &|blob| read_figures(&io.read(blob)?))?)
    }
}

fn read_figures(encoded: &[u8]) -> Result<Vec<Figure>> {
    encoding::decode::<Vec<Bytes>>(encoded)?.iter().map(|figure| encoding::decode(figure)).collect()
}
