//! One contrast's maps, tables and corrected p-values.

use std::collections::BTreeMap;

use cohortex_formats::grid::Grid;
use cohortex_formats::table::Table;
use cohortex_imaging::{AtlasFiles, VolumeFile};
use cohortex_numerics::distributions::normal_sf;
use cohortex_numerics::permutation::{Null, benjamini_hochberg};
use cohortex_numerics::ttest::Tail;
use cohortex_task::{Blob, Blocks, Io, Job, Later, Needs, Result, ensure};
use serde::{Deserialize, Serialize};

use super::clusters::{self, Cluster};
use super::design::Design;
use super::draws::{Draw, Extremes};
use super::fields::{RandomField, fwhm, fwhm_in_world};
use super::figures::Shown;
use super::fit::{Fitted, Row};
use super::null::{Maxima, Test, refit};
use super::tfce::Tfce;
use super::{ClusterStatistic, Correction, Method};
use crate::linear::ZScale;
use crate::mask::{put_volume, spread};

/// A draw within this share of the observed value ties with it, and counts as exceeding it.
const TIE: f64 = 1e-6;

#[derive(Clone, Serialize, Deserialize)]
pub struct Inference {
    pub test: Test,
    /// The first decides what is significant.
    pub corrections: Vec<Correction>,
    pub cluster_statistic: ClusterStatistic,
    pub alpha: f64,
    pub peak_distance: f64,
    pub atlas: Option<AtlasFiles>,
    pub underlay: Option<Later<VolumeFile>>,
}

impl Inference {
    pub fn permutes(&self) -> bool {
        self.corrections.iter().any(|one| matches!(one, Correction::Cluster | Correction::Voxel | Correction::Tfce))
    }

    /// What follows a contrast's name in the names of its files.
    pub fn files(&self) -> Vec<&'static str> {
        let mut files = vec!["effect.nii.gz", "variance.nii.gz", "t.nii.gz", "z.nii.gz", "thresholded.nii.gz"];
        files.extend(["clusters.nii.gz", "clusters.tsv", "peaks.tsv"]);
        files.extend(self.corrections.iter().filter_map(|correction| p_map(*correction)));
        files.extend(self.test.with_tfce.then_some("tfce.nii.gz"));
        files.extend(self.permutes().then_some("null.tsv"));
        files
    }
}

fn p_map(correction: Correction) -> Option<&'static str> {
    match correction {
        Correction::Voxel => Some("p_voxel.nii.gz"),
        Correction::Tfce => Some("p_tfce.nii.gz"),
        Correction::Fdr => Some("p_fdr.nii.gz"),
        Correction::Cluster | Correction::Grf => None,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Infer {
    pub name: String,
    pub contrast: usize,
    pub fitted: Fitted,
    pub neighbours: Later<Vec<[f64; 3]>>,
    pub null: Option<Later<Blocks<Vec<Maxima>>>>,
    pub inference: Inference,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Inferred {
    /// The contrast's row of `summary.tsv`.
    pub summary: Blob,
    pub files: BTreeMap<String, Blob>,
}

/// The p-value of an observed statistic among the draws' maxima.
fn p_among(null: &[Maxima], pick: fn(&Maxima) -> f64) -> impl Fn(f64) -> f64 + use<> {
    let null = Null::new(null.iter().map(pick));
    move |observed| null.p_at_least(observed - TIE * observed.abs())
}

impl Job for Infer {
    const OP: &str = "fmri.group.infer";
    type Out = Inferred;

    fn needs(&self) -> Needs {
        Needs::memory(self.fitted.maps.slab_memory() + 80 * self.fitted.maps.frame.header.grid.voxels() as u64)
    }

    fn run(&self, io: &Io) -> Result<Inferred> {
        let (Inference { test, corrections, .. }, maps) = (&self.inference, &self.fitted.maps);
        let (header, grid, design): (_, _, Design) =
            (&maps.frame.header, &maps.frame.header.grid, io.get(&self.fitted.design)?);
        let (places, voxels) = maps.inside(io)?;
        let rows =
            self.fitted.read(io, &design, &[Row::Effect, Row::Variance, Row::T].map(|row| row(self.contrast)))?;
        let [effect, variance, t] =
            [0, 1, 2].map(|row| spread(grid, &voxels, places.iter().map(|&at| rows[row][at]), 0.0));
        let inside = |volume: &[f32]| voxels.iter().map(|&voxel| f64::from(volume[voxel as usize])).collect::<Vec<_>>();
        let scale = ZScale::new(test.dof(&design));
        let z = spread(grid, &voxels, inside(&t).into_iter().map(|t| scale.z(t) as f32), 0.0);
        let null = self.null.as_ref().map(|null| null.read(io)).transpose()?.unwrap_or_default().concat();

        let compared = self.comparable_t(io, &design, &t)?;
        let extremes = |tail, threshold| {
            let mut extremes = Extremes::new(tail, threshold);
            voxels.iter().for_each(|&voxel| extremes.add(voxel, compared[voxel as usize]));
            extremes
        };
        let beyond = extremes(test.tail, test.cluster_t(&design));
        let mut found = clusters::find(grid, &beyond, test.connectivity, self.inference.peak_distance);
        let mut files = BTreeMap::new();
        let mut put = |name: &str, blob: Result<Blob>| blob.map(|blob| drop(files.insert(name.to_owned(), blob)));

        let mut significant = None;
        for &correction in corrections {
            let at_voxels = |p: Vec<f64>| spread(grid, &voxels, p, 1.0);
            let against = |observed: &[f32], pick| {
                let p = p_among(&null, pick);
                at_voxels(inside(observed).into_iter().map(|value| p(test.tail.extremity(value))).collect())
            };
            let p = match correction {
                Correction::Voxel => against(&compared, |maxima| maxima.t.into()),
                Correction::Tfce => {
                    let enhanced = self.enhance(grid, &voxels, &extremes(Tail::Both, 0.0));
                    put("tfce.nii.gz", put_volume(io, header, &enhanced))?;
                    against(&enhanced, |maxima| maxima.tfce)
                }
                Correction::Fdr => {
                    let p = inside(&z).into_iter().map(|z| test.tails() * normal_sf(test.tail.extremity(z)));
                    at_voxels(benjamini_hochberg(&p.collect::<Vec<_>>()))
                }
                Correction::Cluster => self.by_permutation(&mut found, &null, grid),
                Correction::Grf => self.by_random_field(io, &mut found, voxels.len(), grid)?,
            };
            if let Some(name) = p_map(correction) {
                put(name, put_volume(io, header, &p.iter().map(|&p| p as f32).collect::<Vec<_>>()))?;
            }
            let passes = |(&z, &p): (&f32, &f64)| if p <= self.inference.alpha { z } else { 0.0 };
            significant = significant.or_else(|| Some(z.iter().zip(&p).map(passes).collect::<Vec<_>>()));
        }
        let thresholded = significant.expect("there is a correction");

        for (name, map) in
            [("effect", &effect), ("variance", &variance), ("t", &t), ("z", &z), ("thresholded", &thresholded)]
        {
            put(&format!("{name}.nii.gz"), put_volume(io, header, map))?;
        }
        put(
            "clusters.nii.gz",
            put_volume(io, header, &clusters::paint(&found, grid, 0.0, |index, _| (index + 1) as f32)),
        )?;
        let (mut table, mut peaks) = (clusters::table(&found, grid, &z), clusters::peaks_table(&found, grid, &z));
        if let Some(atlas) = self.inference.atlas.as_ref().map(|atlas| atlas.read(io)).transpose()? {
            atlas.name_rows(&mut table)?;
            atlas.name_rows(&mut peaks)?;
        }
        put("clusters.tsv", io.put(table.to_tsv()))?;
        put("peaks.tsv", io.put(peaks.to_tsv()))?;
        if self.inference.permutes() {
            put("null.tsv", io.put(null_table(&null).to_tsv()))?;
        }

        let shown =
            Shown { job: self, design: &design, voxels: &voxels, z: &z, thresholded: &thresholded, clusters: &found };
        shown.show(io, &table, &null)?;
        let [x, y, z] = fwhm_in_world(grid, fwhm(&self.neighbours));
        let mut summary =
            Table::new(["contrast", "subjects", "dof", "voxels", "permutations", "fwhm_x", "fwhm_y", "fwhm_z"]);
        summary.push(&[&self.name, &design.subjects(), &design.dof(), &voxels.len(), &null.len(), &x, &y, &z]);
        Ok(Inferred { summary: io.put(summary.to_tsv())?, files })
    }
}

impl Infer {
    /// The draws of least squares are computed in single precision. So that a draw which mirrors the data ties with
    /// them even at a large t, the data are compared through the same arithmetic.
    fn comparable_t(&self, io: &Io, design: &Design, t: &[f32]) -> Result<Vec<f32>> {
        if self.inference.test.method != Method::Ols || !self.inference.permutes() {
            return Ok(t.to_vec());
        }
        let (draws, mut volume) = ([Draw::identity(design.subjects())], vec![0.0; t.len()]);
        let all =
            refit(io, &self.fitted.maps, &design.hypothesis(self.contrast), &draws, (Method::Ols, Tail::Both, 0.0))?;
        for (points, sign) in all[0].points.iter().zip([1.0, -1.0]) {
            points.iter().for_each(|&(voxel, height)| volume[voxel as usize] = sign * height);
        }
        Ok(volume)
    }

    fn enhance(&self, grid: &Grid, voxels: &[u32], all: &Extremes) -> Vec<f32> {
        let (mut tfce, mut volume) =
            (Tfce::new(grid.shape, voxels, self.inference.test.connectivity), vec![0.0; grid.voxels()]);
        for (points, sign) in all.points.iter().zip([1.0, -1.0]) {
            points
                .iter()
                .zip(tfce.values(points))
                .for_each(|(point, value)| volume[point.0 as usize] = (sign * value) as f32);
        }
        volume
    }

    /// Sets the clusters' p-values, and gives each voxel's.
    fn by_permutation(&self, found: &mut [Cluster], null: &[Maxima], grid: &Grid) -> Vec<f64> {
        let (of_size, of_mass) = (p_among(null, |maxima| maxima.size.into()), p_among(null, |maxima| maxima.mass));
        for cluster in found.iter_mut() {
            (cluster.p_size, cluster.p_mass) = (of_size(cluster.voxels.len() as f64), of_mass(cluster.mass));
        }
        clusters::paint(found, grid, 1.0, |_, cluster| match self.inference.cluster_statistic {
            ClusterStatistic::Mass => cluster.p_mass,
            ClusterStatistic::Size => cluster.p_size,
        })
    }

    fn by_random_field(&self, io: &Io, found: &mut [Cluster], voxels: usize, grid: &Grid) -> Result<Vec<f64>> {
        let (test, roughness) = (self.inference.test, RandomField::roughness(fwhm(&self.neighbours)));
        ensure!(
            roughness > 0.0,
            "`grf` needs maps that are smooth along all three axes, and these are not; use `correction = \"cluster\"`"
        );
        if test.cluster_z < 3.0 {
            io.warn(format!(
                "at z > {}, random-field p-values are known to exceed their nominal error rate (Eklund et al. 2016); \
                 `correction = \"cluster\"` does not",
                test.cluster_z
            ));
        }
        let field = RandomField { roughness, voxels: voxels as f64, threshold: test.cluster_z, tails: test.tails() };
        found.iter_mut().for_each(|cluster| cluster.p_grf = field.p(cluster.voxels.len()));
        Ok(clusters::paint(found, grid, 1.0, |_, cluster| cluster.p_grf))
    }
}

fn null_table(null: &[Maxima]) -> Table {
    let mut table = Table::new(["t", "size", "mass", "tfce"]);
    null.iter().for_each(|maxima| table.push(&[&maxima.t, &maxima.size, &maxima.mass, &maxima.tfce]));
    table
}
