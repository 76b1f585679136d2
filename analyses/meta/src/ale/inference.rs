//! From the observed map and the draws to corrected results.

use cohortex_formats::table::Table;
use cohortex_imaging::AtlasFiles;
use cohortex_numerics::cluster::{Connectivity, Lattice, peaks};
use cohortex_numerics::permutation::Null;
use cohortex_task::{Blob, Blocks, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::Correction;
use super::draws::Maxima;
use super::figures::Figures;
use super::observed::{Observed, Region, clusters_of, labels};
use crate::activation::Maps;
use crate::foci::{Experiment, Sample};
use crate::mask::Mask;
use crate::stored::{get_all, put_all};

/// With fewer, single experiments often drive a result (Eickhoff et al. 2016).
const FEWEST_EXPERIMENTS: usize = 17;
const PEAKS_APART: f64 = 8.0;
/// Draws are in single precision, and one that repeats the observed arrangement must count as a tie.
const TIE: f64 = 1e-6;

#[derive(Serialize, Deserialize)]
pub struct Infer {
    /// For figures; empty without groups.
    pub group: String,
    pub sample: Later<Sample>,
    pub observed: Later<Observed>,
    pub draws: Option<Later<Blocks<Vec<Maxima>>>>,
    pub connectivity: Connectivity,
    pub correction: Correction,
    pub alpha: f64,
    pub atlas: Option<AtlasFiles>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Inferred {
    /// A map, for other jobs.
    pub thresholded: Blob,
    pub thresholded_file: Blob,
    pub clusters: Blob,
    pub peaks: Blob,
    pub contributions: Blob,
    pub summary: Blob,
    /// `p_voxel` and `null.tsv`, if there were draws.
    pub corrected: Option<[Blob; 2]>,
}

/// Family-wise p-values: NaN without draws.
pub struct FamilyWise {
    ale: Null,
    voxels: Null,
    draws: usize,
}

impl FamilyWise {
    pub fn new(draws: &[Maxima]) -> Self {
        let (ale, voxels) = (draws.iter().map(|draw| draw.0.into()), draws.iter().map(|draw| draw.1.into()));
        Self { ale: Null::new(ale), voxels: Null::new(voxels), draws: draws.len() }
    }

    pub fn of_voxel(&self, ale: f32) -> f64 {
        if self.draws == 0 { f64::NAN } else { self.ale.p_at_least(f64::from(ale) * (1.0 - TIE)) }
    }

    pub fn of_cluster(&self, voxels: usize) -> f64 {
        if self.draws == 0 { f64::NAN } else { self.voxels.p_at_least(voxels as f64) }
    }
}

/// Whole volumes, and what their voxels' rows are made from.
struct Findings<'a> {
    mask: &'a Mask,
    ale: Vec<f32>,
    z: Vec<f32>,
    null: FamilyWise,
    clusters: Vec<Region>,
    significant: Vec<bool>,
}

impl Job for Infer {
    const OP: &str = "meta.ale.infer";
    type Out = Inferred;

    fn needs(&self) -> Needs {
        Needs::memory(2 * self.sample.memory())
    }

    fn run(&self, io: &Io) -> Result<Inferred> {
        let (mask, experiments) = (Mask::get(io, &self.sample.mask)?, self.sample.experiments(io)?);
        let draws = self.draws.as_ref().map(|draws| draws.read(io)).transpose()?.unwrap_or_default().concat();
        let ale = mask.spread(get_all(io, &self.observed.ale)?, 0.0);
        let z = mask.spread(get_all(io, &self.observed.z)?, 0.0);
        let (null, clusters) =
            (FamilyWise::new(&draws), clusters_of(&mask, &ale, self.observed.forming, self.connectivity));
        let correction = Some(self.correction).filter(|_| !draws.is_empty());
        let is_significant = |cluster: &Region| match correction {
            Some(Correction::Cluster) => null.of_cluster(cluster.voxels.len()) <= self.alpha,
            Some(Correction::Voxel) => null.of_voxel(ale[cluster.peak as usize]) <= self.alpha,
            None => true,
        };
        let significant = clusters.iter().map(is_significant).collect();
        let found = Findings { mask: &mask, ale, z, null, clusters, significant };

        let (mut clusters, mut peaks) = (found.cluster_table(correction), found.peak_table());
        if let Some(atlas) = &self.atlas {
            let atlas = atlas.read(io)?;
            atlas.name_rows(&mut clusters)?;
            atlas.name_rows(&mut peaks)?;
        }
        let thresholded = found.thresholded(correction, self.alpha);
        let critical = [&found.null.ale, &found.null.voxels].map(|null| null.critical(self.alpha));
        let highest = found.ale.iter().copied().fold(0.0, f32::max);
        let mut summary = Table::new([
            "experiments",
            "foci",
            "mask_voxels",
            "max_ale",
            "forming_ale",
            "critical_ale",
            "critical_voxels",
        ]);
        let (foci, voxels, forming) = (self.sample.foci, mask.voxels.len(), self.observed.forming.0);
        summary.push(&[&experiments.len(), &foci, &voxels, &highest, &forming, &(critical[0] as f32), &critical[1]]);

        self.warn(io, draws.len(), critical[0]);
        let figures = Figures { io, mask: &mask, name: &self.group };
        let caption = match correction {
            Some(kind) => format!("{}-level family-wise p ≤ {}", kind.name(), self.alpha),
            None => "uncorrected".to_owned(),
        };
        let caption = format!("{} experiments; clusters form at ALE {forming:.4}; {caption}.", experiments.len());
        figures.map("ALE", "ALE", &caption, &thresholded, found.significant().map(|(_, cluster)| cluster.peak));
        figures.clusters(&clusters, &found.significant);
        Ok(Inferred {
            thresholded: put_all(
                io,
                &mask.voxels.iter().map(|&voxel| thresholded[voxel as usize]).collect::<Vec<_>>(),
            )?,
            thresholded_file: mask.put_volume(io, &thresholded)?,
            clusters: io.put(clusters.to_tsv())?,
            peaks: io.put(peaks.to_tsv())?,
            contributions: io.put(found.contributions(&experiments, |warning| io.warn(warning)).to_tsv())?,
            summary: io.put(summary.to_tsv())?,
            corrected: correction.map(|_| found.corrected_files(io, &draws)).transpose()?,
        })
    }
}

impl Infer {
    fn warn(&self, io: &Io, draws: usize, critical: f64) {
        if self.sample.count < FEWEST_EXPERIMENTS {
            let count = self.sample.count;
            io.warn(format!(
                "there are only {count} experiments; with fewer than {FEWEST_EXPERIMENTS}, one often drives a result"
            ));
        }
        if draws == 0 {
            io.warn("without `permutations` the clusters are uncorrected, and some are expected by chance");
        } else if critical.is_nan() {
            io.warn(format!("{draws} permutations are too few for any p to reach {}", self.alpha));
        }
    }
}

impl Findings<'_> {
    /// With their numbers.
    fn significant(&self) -> impl Iterator<Item = (usize, &Region)> {
        (1..).zip(&self.clusters).filter(|(number, _)| self.significant[number - 1])
    }

    fn thresholded(&self, correction: Option<Correction>, alpha: f64) -> Vec<f32> {
        let mut volume = vec![0.0; self.ale.len()];
        let keep = |&voxel: &u32| volume[voxel as usize] = self.ale[voxel as usize];
        if correction == Some(Correction::Voxel) {
            self.mask
                .voxels
                .iter()
                .filter(|&&voxel| self.null.of_voxel(self.ale[voxel as usize]) <= alpha)
                .for_each(keep);
        } else {
            self.significant().flat_map(|(_, cluster)| &cluster.voxels).for_each(keep);
        }
        volume
    }

    /// Adds the columns that describe one voxel.
    fn with_voxels(&self, table: Table, voxels: &[u32]) -> Table {
        let ale = || voxels.iter().map(|&voxel| self.ale[voxel as usize]);
        (table.with("ale", ale()))
            .with("z_score", voxels.iter().map(|&voxel| self.z[voxel as usize]))
            .with("p_voxel", ale().map(|ale| self.null.of_voxel(ale)))
    }

    fn cluster_table(&self, correction: Option<Correction>) -> Table {
        let table = region_table(self.mask, &self.clusters, |voxel| self.ale[voxel as usize]);
        self.with_voxels(table, &self.clusters.iter().map(|cluster| cluster.peak).collect::<Vec<_>>())
            .with("p_cluster", self.clusters.iter().map(|cluster| self.null.of_cluster(cluster.voxels.len())))
            .with("significant", self.significant.iter().map(bool::to_string))
            .with("correction", self.clusters.iter().map(|_| correction.map_or("uncorrected", Correction::name)))
    }

    fn peak_table(&self) -> Table {
        let lattice = Lattice::grid(self.mask.grid().shape, Connectivity::Corners);
        let (mut numbers, mut voxels) = (Vec::new(), Vec::new());
        for (number, cluster) in self.significant() {
            let (height, position) = (|voxel| self.ale[voxel as usize], |voxel| self.mask.position(voxel));
            voxels.extend(peaks(&lattice, &cluster.voxels, height, position, PEAKS_APART));
            numbers.resize(voxels.len(), number);
        }
        let positions: Vec<_> = voxels.iter().map(|&voxel| self.mask.position(voxel)).collect();
        self.with_voxels(with_points(Table::default().with("cluster", numbers), "", &positions), &voxels)
    }

    fn contributions(&self, experiments: &[Experiment], warn: impl Fn(String)) -> Table {
        let mut table = Table::new(["cluster", "number", "experiment", "foci_inside", "contribution"]);
        let (mut maps, labels) = (Maps::new(self.mask, experiments), labels(self.mask, &self.clusters));
        let label_at = |focus: &[i32; 3]| self.mask.grid().voxel(focus.map(i64::from)).map_or(0, |voxel| labels[voxel]);
        let foci_in: Vec<Vec<i32>> = experiments.iter().map(|own| own.foci.iter().map(label_at).collect()).collect();
        let mut dominated = Vec::new();
        for (number, cluster) in self.significant() {
            let mut shares = vec![0.0; experiments.len()];
            for &voxel in &cluster.voxels {
                let reaching = maps.in_voxel(self.mask.index_of(voxel as usize).expect("clusters lie in the mask"));
                let miss = |value: f64| (1.0 - value).max(1e-15);
                let none: f64 = reaching.iter().map(|&(_, value)| miss(value)).product();
                for (experiment, value) in reaching {
                    shares[experiment] += none / miss(value) * value / (1.0 - none) / cluster.voxels.len() as f64;
                }
            }
            for ((experiment, foci), share) in experiments.iter().zip(&foci_in).zip(shares) {
                let inside = foci.iter().filter(|&&label| label as usize == number).count();
                table.push(&[&number, &experiment.number, &experiment.name, &inside, &(share as f32)]);
                if share > 0.5 {
                    dominated.push(format!("cluster {number} (`{}`, {:.0}%)", experiment.name, 100.0 * share));
                }
            }
        }
        if !dominated.is_empty() {
            let more = if dominated.len() > 5 { format!(" and {} more", dominated.len() - 5) } else { String::new() };
            dominated.truncate(5);
            warn(format!("one experiment contributes over half of {}{more}", dominated.join(", ")));
        }
        table
    }

    fn corrected_files(&self, io: &Io, draws: &[Maxima]) -> Result<[Blob; 2]> {
        // Most voxels are below every draw.
        let lowest = draws.iter().map(|draw| draw.0).fold(f32::INFINITY, f32::min);
        let p: Vec<_> =
            self.ale.iter().map(|&ale| if ale <= lowest { 1.0 } else { self.null.of_voxel(ale) as f32 }).collect();
        let table = (Table::default().with("permutation", 1..=draws.len()))
            .with("max_ale", draws.iter().map(|draw| draw.0))
            .with("max_voxels", draws.iter().map(|draw| draw.1));
        Ok([self.mask.put_volume(io, &p)?, io.put(table.to_tsv())?])
    }
}

/// The columns that every table of clusters starts with.
pub fn region_table(mask: &Mask, regions: &[Region], weight: impl Fn(u32) -> f32) -> Table {
    let table = (Table::default().with("cluster", 1..=regions.len()))
        .with("voxels", regions.iter().map(|region| region.voxels.len()))
        .with("volume", regions.iter().map(|region| (region.voxels.len() as f64 * mask.grid().voxel_volume()) as f32));
    let peaks: Vec<_> = regions.iter().map(|region| mask.position(region.peak)).collect();
    let centres: Vec<_> = regions.iter().map(|region| region.centre(mask, &weight)).collect();
    with_points(with_points(table, "", &peaks), "centre_", &centres)
}

fn with_points(table: Table, prefix: &str, points: &[[f64; 3]]) -> Table {
    ["x", "y", "z"].into_iter().enumerate().fold(table, |table, (axis, name)| {
        table.with(&format!("{prefix}{name}"), points.iter().map(|point| point[axis] as f32))
    })
}

#[cfg(test)]
mod tests {
    use cohortex_task::Random;

    use super::super::observed::Forming;
    use super::super::{analytic, draws};
    use super::*;
    use crate::activation::plain;

    /// Each of 1,000 sets of random foci gets the whole analysis, its own threshold and draws included.
    #[test]
    fn random_foci_give_five_percent_of_family_wise_errors() {
        let (mask, connectivity) = (plain::mask([20, 22, 18], [4.0; 3]), Connectivity::Faces);
        let mut errors = [0; 2];
        for seed in 0..1000 {
            let experiments = plain::experiments(&mask, 12, seed);
            let forming = Forming(analytic::threshold(&analytic::histograms(&mask, &experiments), 0.01));
            let random = Random::new(seed, "draws");
            let null =
                FamilyWise::new(&draws::maxima(&mask, &experiments, forming.least(), connectivity, random, 0..19));
            let ale = mask.spread(Maps::new(&mask, &experiments).ale(), 0.0);
            let clusters = clusters_of(&mask, &ale, forming, connectivity);
            errors[0] += u32::from(null.of_cluster(clusters[0].voxels.len()) <= 0.05);
            errors[1] += u32::from(null.of_voxel(ale.into_iter().fold(0.0, f32::max)) <= 0.05);
        }
        println!("errors in 1,000, by cluster and by voxel: {errors:?}");
        // The central 99% of Binomial(1000, 0.05).
        assert!(errors.iter().all(|count| (33..=69).contains(count)), "{errors:?}");
    }
}
