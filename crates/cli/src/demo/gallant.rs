//! Gallant's lecture: films, and the voxels that their motion and their categories drive.

use anyhow::Result;
use cohortex_encoding::simulate::{Film, Prefers, Site, sites, surfaces, taxonomy};
use cohortex_fmri::simulate::{Event, Head, Region, Scan, response};
use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header};
use cohortex_formats::table::Table;

use super::{Cohort, Demo};

pub const DEMO: Demo = Demo {
    name: "gallant",
    about: "Voxel-wise models of films: which features drive which region, decoding, and tuning under attention",
    subjects: 3,
    full_subjects: 5,
    simulate,
};

const SEED: u64 = 1;
const TR: usize = 2;
/// Volumes in a run.
const TRAINING: usize = 300;
const TEST: usize = 270;
const SEARCHES: usize = 3;
/// Of a site, and of the zone around it that the localiser drives and searches, in millimetres.
const RADIUS: f64 = 11.0;
const ZONE: f64 = 16.0;
/// Each kind of the localiser's blocks, and the region that prefers it. A region's zones are numbered in this order.
const BLOCKS: [(&str, &str); 6] =
    [("faces", "FFA"), ("bodies", "EBA"), ("scenes", "PPA"), ("saccades", "FEF"), ("objects", ""), ("fixation", "")];
const BLOCK_SECONDS: usize = 16;
const BLOCK_COUNT: usize = 24;
const LABEL_GRID: Grid = Grid { shape: [45, 53, 41], affine: Affine::diagonal([4.0; 3], [-88.0, -118.0, -64.0]) };

fn simulate(cohort: &Cohort) -> Result<String> {
    let (runs, repeats, side) = if cohort.full { (12, 10, 96) } else { (3, 3, 32) };
    let film = |name: &str, volumes: usize, has_frames: bool| {
        let film = Film::new(SEED, name, TR * volumes);
        cohort.write(&format!("stimuli/{name}_labels.tsv"), film.labels().to_tsv())?;
        if has_frames {
            cohort.write(&format!("stimuli/{name}_frames.npy"), film.frames(side))?;
        }
        anyhow::Ok(film)
    };
    let films = |task: &str, count: usize| {
        (1..=count).map(|run| film(&format!("{task}_run-{run}"), TRAINING, task == "train")).collect::<Result<Vec<_>>>()
    };
    let (training, searched, test) = (films("train", runs)?, films("search", SEARCHES)?, film("test", TEST, true)?);
    film("library", runs * TRAINING, true)?;
    cohort.write("stimuli/taxonomy.tsv", taxonomy().to_tsv())?;
    let tasks: [(_, Vec<_>, _, _); 4] = [
        ("train", training.iter().collect(), TRAINING, None),
        ("test", vec![&test; repeats], TEST, None),
        ("humans", searched.iter().collect(), TRAINING, Some("person")),
        ("vehicles", searched.iter().collect(), TRAINING, Some("vehicle")),
    ];
    cohort.each_subject(|id| {
        let subject = Subject { cohort, id, head: Head::new(SEED, id), sites: sites() };
        for (task, films, volumes, target) in &tasks {
            for (run, film) in (1..).zip(films) {
                subject.scan(&format!("task-{task}_run-{run}"), *volumes, RADIUS, |site| {
                    film.clips
                        .iter()
                        .map(|clip| event(clip.onset, clip.duration, site.response(clip, *target)))
                        .collect()
                })?;
            }
        }
        subject.localise()?;
        subject.describe()
    })?;
    let study = include_str!("gallant.toml");
    Ok(if cohort.full { study.replace("[0, 2, 4, 8]", "[0, 2, 4, 8, 16, 32]") } else { study.into() })
}

fn event(onset: usize, duration: usize, height: f64) -> Event {
    Event { onset: onset as f64, duration: duration as f64, height }
}

struct Subject<'a> {
    cohort: &'a Cohort<'a>,
    id: &'a str,
    head: Head,
    sites: Vec<Site>,
}

impl Subject<'_> {
    fn scan(&self, name: &str, volumes: usize, radius: f64, events: impl Fn(&Site) -> Vec<Event>) -> Result<()> {
        let (id, tr, voxel_size) = (self.id, TR as f64, if self.cohort.full { 5.0 } else { 9.0 });
        let region = |site: &Site| Region { centre: site.centre, radius, signal: response(&events(site), tr, volumes) };
        let scan = Scan { volumes, tr, voxel_size, noise: 0.5, motion: 0.1 };
        let run = self.head.bold(name, &scan, &self.sites.iter().map(region).collect::<Vec<_>>());
        self.cohort.write(&format!("sub-{id}/func/sub-{id}_{name}_bold.nii.gz"), run.image)
    }

    fn localise(&self) -> Result<()> {
        let (id, name) = (self.id, "task-localizer_run-1");
        // Each round starts one kind further on, and a rest ends the run.
        let blocks =
            || (0..BLOCK_COUNT).map(|at| (at * BLOCK_SECONDS, BLOCKS[(at + at / BLOCKS.len()) % BLOCKS.len()]));
        let mut events = Table::new(["onset", "duration", "trial_type"]);
        blocks().for_each(|(onset, (kind, _))| events.push(&[&onset, &BLOCK_SECONDS, &kind]));
        self.cohort.write(&format!("sub-{id}/func/sub-{id}_{name}_events.tsv"), events.to_tsv())?;
        self.scan(name, (BLOCK_COUNT + 2) * BLOCK_SECONDS / TR, ZONE, |site| {
            blocks()
                .map(|(onset, (_, region))| event(onset, BLOCK_SECONDS, 1.5 * f64::from(region == site.region)))
                .collect()
        })
    }

    /// Writes the surfaces, the zones, and which feature space drives each place: 1 is motion, and 2 categories.
    fn describe(&self) -> Result<()> {
        let (id, to_template) = (self.id, self.head.bold_to_anatomical.then(&self.head.anatomical_to_template));
        for (is_right, side) in [(false, "L"), (true, "R")] {
            for (shape, file) in surfaces(is_right, &to_template.inverse()) {
                self.cohort.write(&format!("derivatives/surfaces/sub-{id}_hemi-{side}_{shape}.surf.gii"), file)?;
            }
        }
        let write = |folder: &str, radius: f64, label: &dyn Fn(&Site) -> Option<u8>| {
            let value = |voxel: usize| {
                let place = to_template.apply(LABEL_GRID.position(voxel));
                let is_near = |site: &&Site| {
                    (0..3).map(|axis| (place[axis] - site.centre[axis]).powi(2)).sum::<f64>() < radius * radius
                };
                self.sites.iter().filter(is_near).find_map(label).unwrap_or(0)
            };
            let values: Vec<_> = (0..LABEL_GRID.voxels()).map(value).collect();
            let image = nifti::write(&Header::new(LABEL_GRID), &values)?;
            self.cohort.write(&format!("derivatives/{folder}/sub-{id}_dseg.nii.gz"), image)
        };
        write("planted", RADIUS, &|site| Some(if let Prefers::Motion(_) = site.prefers { 1 } else { 2 }))?;
        write("zones", ZONE, &|site| {
            Some(2 * BLOCKS.iter().position(|block| block.1 == site.region)? as u8 + 1 + u8::from(site.is_right))
        })
    }
}
