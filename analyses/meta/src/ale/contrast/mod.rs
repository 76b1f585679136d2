//! The subtraction and conjunction of two groups.
//!
//! A first pass takes a part of the voxels through all shuffles, for p-values and each voxel's bounds. The cluster
//! correction then takes blocks of the same shuffles through all voxels.

mod results;
mod shuffle;

use std::collections::HashSet;
use std::ops::Range;

use cohortex_imaging::AtlasFiles;
use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice};
use cohortex_numerics::permutation::significant_rank;
use cohortex_task::{Blob, Cx, INLINE_LIMIT, Io, Job, Jobs, Later, Needs, Result, Series, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::observed::Observed;
use super::{Analysis, file_name};
use crate::activation::Maps;
use crate::foci::Sample;
use crate::mask::Mask;
use crate::stored::{get_all, put_all};
use results::Compare;
use shuffle::{Exchange, Weights, largest_cluster};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ContrastCorrection {
    #[default]
    Cluster,
    None,
}

pub fn jobs(jobs: &mut Jobs) {
    jobs.job::<Pool>().job::<Test>().series::<Shuffles>().job::<Compare>();
}

#[derive(Serialize, Deserialize)]
pub struct Contrast {
    pub name: String,
    pub(super) sides: [Analysis; 2],
    pub permutations: u64,
    pub p: f64,
    pub correction: ContrastCorrection,
    pub connectivity: Connectivity,
    pub alpha: f64,
    pub atlas: Option<AtlasFiles>,
}

impl Contrast {
    /// How many of the observed and shuffled values may be at least as extreme as one that passes.
    fn rank(&self) -> usize {
        significant_rank(self.p / 2.0, self.permutations)
    }

    pub fn plan(self, cx: &Cx) {
        let (shuffles, connectivity, name) = (self.permutations, self.connectivity, self.name.clone());
        let is_corrected = self.correction == ContrastCorrection::Cluster && shuffles > 0;
        let side = |side: &Analysis| (side.sample.clone(), side.observed.clone());
        let pooled = cx.task(Pool { sides: self.sides.each_ref().map(side), correction: self.correction, shuffles });
        let random = cx.random("groups").named(&self.sides[0].name).named(&self.sides[1].name);
        let (sample, exchange) = (
            pooled.map(|pooled| pooled.sample.clone()),
            pooled.map(move |pooled| Exchange { sizes: pooled.sizes, random }),
        );
        let test = Test {
            sample: sample.clone(),
            exchange: exchange.clone(),
            voxels: pooled.map(|pooled| pooled.voxels.clone()),
            part: 0..0,
            shuffles,
            rank: is_corrected.then(|| self.rank()),
        };
        let own = cx.clone();
        let parts = pooled.then(move |pooled| {
            let starts = (0..pooled.count).step_by(pooled.part);
            Later::all(
                starts
                    .map(|start| own.task(Test { part: start..pooled.count.min(start + pooled.part), ..test.clone() })),
            )
        });
        let null = is_corrected
            .then(|| cx.series(shuffles, Shuffles { sample, exchange, parts: parts.clone(), connectivity }));
        let compared = cx.task(Compare { contrast: self, parts, null });
        let file = |file| file_name(&name, file);
        cx.publish(file("difference.nii.gz"), &compared, |files| &files.difference);
        cx.publish(file("z.nii.gz"), &compared, |files| &files.z);
        cx.publish(file("labels.nii.gz"), &compared, |files| &files.labels);
        cx.publish(file("thresholded.nii.gz"), &compared, |files| &files.thresholded);
        cx.publish(file("conjunction.nii.gz"), &compared, |files| &files.conjunction);
        cx.publish(file("clusters.tsv"), &compared, |files| &files.clusters);
        if is_corrected {
            cx.publish(file("null.tsv"), &compared, |files| &files.null);
        }
    }
}

/// Joins the groups and picks the voxels to test.
#[derive(Serialize, Deserialize)]
struct Pool {
    sides: [(Later<Sample>, Later<Observed>); 2],
    correction: ContrastCorrection,
    shuffles: u64,
}

#[derive(Serialize, Deserialize)]
struct Pooled {
    sample: Sample,
    sizes: [usize; 2],
    /// Places among the mask's voxels.
    voxels: Blob,
    count: usize,
    /// The voxels of a task.
    part: usize,
}

impl Job for Pool {
    const OP: &str = "meta.ale.contrast.pool";
    type Out = Pooled;

    fn needs(&self) -> Needs {
        Needs::memory(self.sides.iter().map(|(sample, _)| sample.memory()).sum())
    }

    fn run(&self, io: &Io) -> Result<Pooled> {
        let [(first, first_map), (second, second_map)] = &self.sides;
        let (experiments, mut seen) = ([first.experiments(io)?, second.experiments(io)?].concat(), HashSet::new());
        if let Some(shared) = experiments.iter().find(|experiment| !seen.insert(experiment.number)) {
            bail!("`{}` is in both groups, but contrasted groups must share no experiment", shared.name);
        }
        let least = [first_map.forming.least(), second_map.forming.least()];
        let is_tested = |a: f32, b: f32| match self.correction {
            // Shuffling leaves the pooled map as it is, so this choice cannot favour the observed groups.
            ContrastCorrection::Cluster => a + b - a * b >= least[0].min(least[1]),
            ContrastCorrection::None => a >= least[0] || b >= least[1],
        };
        let both = get_all(io, &first_map.ale)?.into_iter().zip(get_all(io, &second_map.ale)?);
        let voxels: Vec<u32> = (0..).zip(both).filter(|&(_, (a, b))| is_tested(a, b)).map(|(place, _)| place).collect();
        let sample = first.with(io, &experiments)?;
        // About a fiftieth of the foci reach a voxel. A part too large to travel inside its handles keeps the jobs
        // that list all parts small.
        let work = (sample.foci / 50 + 30).min(sample.count + 30) * (self.shuffles as usize + 2000);
        let part = (2_000_000_000 / work).max(INLINE_LIMIT / size_of::<u32>() + 1);
        Ok(Pooled {
            sample,
            sizes: [first.count, second.count],
            voxels: put_all(io, &voxels)?,
            count: voxels.len(),
            part,
        })
    }
}

/// The first pass.
#[derive(Clone, Serialize, Deserialize)]
struct Test {
    sample: Later<Sample>,
    exchange: Later<Exchange>,
    voxels: Later<Blob>,
    part: Range<usize>,
    shuffles: u64,
    rank: Option<usize>,
}

/// Lists with an item for each voxel, but for `entries`.
#[derive(Clone, Serialize, Deserialize)]
struct Part {
    /// Voxels of the grid.
    voxels: Blob,
    tested: Blob,
    ends: Blob,
    entries: Blob,
}

impl Job for Test {
    const OP: &str = "meta.ale.contrast.test";
    type Out = Part;

    fn needs(&self) -> Needs {
        let per_voxel = 48 * self.rank.unwrap_or(0) + self.sample.foci / 2 + 1000;
        Needs::memory(self.sample.memory() + (self.part.len() * per_voxel) as u64)
    }

    fn run(&self, io: &Io) -> Result<Part> {
        let (mask, places) = (Mask::get(io, &self.sample.mask)?, get_all::<u32>(io, &self.voxels)?);
        let places = &places[self.part.clone()];
        let weights = Weights::new(&mut Maps::new(&mask, &self.sample.experiments(io)?), places);
        Ok(Part {
            voxels: put_all(io, &places.iter().map(|&place| mask.voxels[place as usize]).collect::<Vec<_>>())?,
            tested: put_all(io, &self.exchange.test(&weights, self.shuffles, self.rank))?,
            ends: put_all(io, &weights.ends)?,
            entries: put_all(io, &weights.entries)?,
        })
    }
}

/// The second pass: each shuffle's largest cluster.
#[derive(Serialize, Deserialize)]
struct Shuffles {
    sample: Later<Sample>,
    exchange: Later<Exchange>,
    parts: Later<Vec<Part>>,
    connectivity: Connectivity,
}

impl Series for Shuffles {
    const OP: &str = "meta.ale.contrast.shuffles";
    type Out = Vec<u32>;

    fn block(&self) -> u64 {
        let entries = self.parts.iter().map(|part| part.entries.size / 8).sum::<u64>();
        (2_000_000_000 / entries.max(1)).clamp(128, 2048).next_multiple_of(64)
    }

    fn needs(&self) -> Needs {
        Needs::memory(self.sample.memory() + 2 * self.parts.iter().map(|part| part.entries.size).max().unwrap_or(0))
    }

    fn run(&self, io: &Io, shuffles: Range<u64>) -> Result<Vec<u32>> {
        let mut lists = vec![[Vec::new(), Vec::new()]; shuffles.clone().count()];
        for part in self.parts.iter() {
            let weights = Weights { entries: get_all(io, &part.entries)?, ends: get_all(io, &part.ends)? };
            let (tested, voxels) = (get_all(io, &part.tested)?, get_all(io, &part.voxels)?);
            self.exchange.passing(&weights, &tested, &voxels, shuffles.start, &mut lists);
        }
        let lattice = Lattice::grid(Mask::get(io, &self.sample.mask)?.grid().shape, self.connectivity);
        let mut clusters = Clusters::new(&lattice);
        Ok(lists.iter().map(|lists| largest_cluster(&mut clusters, lists)).collect())
    }
}
