//! The MRI files of a demo: regional signals, painted into moving heads.

use anyhow::Result;
use cohortex_fmri::simulate::{Head, Region, Scan, template};
use cohortex_network::simulate::{Run, TR};

use super::Cohort;

const RADIUS: f64 = 8.0;
/// A smaller group may have no peak in a region, so its regions stay at their centres.
const FEWEST_FOR_PEAKS: usize = 12;

/// A region's centres in the template, in millimetres.
pub type Centres = &'static [[f64; 3]];

pub struct Subject<'a> {
    cohort: &'a Cohort<'a>,
    id: &'a str,
    head: Head,
}

/// Writes what all subjects share.
pub fn begin(cohort: &Cohort, tasks: &[&str]) -> Result<()> {
    cohort.write("derivatives/template/brain.nii.gz", template())?;
    let sidecar = format!("{{ \"RepetitionTime\": {TR} }}\n");
    tasks.iter().try_for_each(|task| cohort.write(&format!("task-{task}_bold.json"), &sidecar))
}

/// The study, with its `resolution` set to the size of the voxels.
pub fn study(cohort: &Cohort, text: &str) -> String {
    let text = text.replace("resolution = 6", &format!("resolution = {}", voxel_size(cohort)));
    if cohort.subjects >= FEWEST_FOR_PEAKS {
        return text;
    }
    let without_peaks = |line: &str| match (line.find("peaks = "), line.find("centre = ")) {
        (Some(peaks), Some(centre)) => format!("{}{}", &line[..peaks], &line[centre..]),
        _ => line.to_owned(),
    };
    text.split_inclusive('\n').map(without_peaks).collect()
}

fn voxel_size(cohort: &Cohort) -> f64 {
    if cohort.full { 4.0 } else { 6.0 }
}

impl<'a> Subject<'a> {
    /// Writes the subject's anatomy.
    pub fn new(cohort: &'a Cohort, seed: u64, id: &'a str) -> Result<Self> {
        let head = Head::new(seed, id);
        cohort.write(&format!("derivatives/brain/sub-{id}_desc-brain_T1w.nii.gz"), head.anatomical())?;
        Ok(Self { cohort, id, head })
    }

    /// Writes a run's images and events. `name` is its entities from the task on, and `centres` follows its regions.
    pub fn scan(&self, name: &str, run: &Run, centres: &[Centres]) -> Result<()> {
        let Self { cohort, id, head } = self;
        let regions = run.signals.iter().zip(centres).flat_map(|(signal, centres)| {
            centres.iter().map(|&centre| Region { centre, radius: RADIUS, signal: signal.clone() })
        });
        let voxel_size = voxel_size(cohort);
        let scan = Scan { volumes: run.signals[0].len(), tr: TR, voxel_size, noise: 0.3, ..Scan::default() };
        let stem = format!("sub-{id}/func/sub-{id}_{name}");
        cohort.write(&format!("{stem}_bold.nii.gz"), head.bold(name, &scan, &regions.collect::<Vec<_>>()).image)?;
        cohort.write(&format!("{stem}_events.tsv"), run.events.to_tsv())
    }
}
