//! From a region's description to its voxels.

use std::fmt::Display;

use cohortex_formats::grid::Grid;
use cohortex_imaging::VolumeFile;
use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice};
use cohortex_task::{Bytes, Context, File, Input, Io, Later, List, Result, encoding, ensure};
use cohortex_toolkit::read_table;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::mask::read_resampled;
use crate::parameter::{by_form, read, require};
use crate::series::same_grid;
use crate::space::distance;

/// Millimetres. Affines are stored in single precision, so a distance of exactly the radius can come out above it.
const ROUNDING: f64 = 1e-4;

/// A region: spheres at `centre`, then the parts of `mask`.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Region {
    /// A point or a list of points, in millimetres: a sphere each.
    centre: Option<Centres>,
    /// Of the spheres, in millimetres.
    #[serde(default = "default_radius")]
    radius: f64,
    /// A volume, or one for each subject, on any grid.
    pub mask: Option<Input>,
    /// Values of `mask`, a part each. Default: one part, of the voxels that are not zero.
    #[serde(default)]
    label: List<i64>,
    /// A table with `x`, `y`, `z` and `peak`. Each centre moves to the largest |`peak`| within `search`.
    pub peaks: Option<Input>,
    /// How far a centre may move to a peak, in millimetres.
    #[serde(default = "default_search")]
    search: f64,
    /// A z map for each subject. Each part becomes the cluster with the highest peak within it.
    pub localizer: Option<Input>,
    /// For `localizer`: tried in order until a cluster has `min_voxels`. Failing all, the part is empty.
    #[serde(default = "default_thresholds")]
    thresholds: List<f64>,
    /// The smallest cluster of `localizer` that counts.
    #[serde(default = "default_min_voxels")]
    min_voxels: usize,
}

fn default_radius() -> f64 {
    6.0
}

fn default_search() -> f64 {
    12.0
}

fn default_thresholds() -> List<f64> {
    List(vec![2.3, 1.8])
}

fn default_min_voxels() -> usize {
    10
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(untagged)]
enum Centres {
    One([f64; 3]),
    Several(Vec<[f64; 3]>),
}

impl<'de> Deserialize<'de> for Centres {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_form(deserializer, |value| {
            if value[0].is_array() { read(value).map(Self::Several) } else { read(value).map(Self::One) }
        })
    }
}

impl Region {
    fn centres(&self) -> &[[f64; 3]] {
        match &self.centre {
            None => &[],
            Some(Centres::One(centre)) => std::slice::from_ref(centre),
            Some(Centres::Several(centres)) => centres,
        }
    }

    pub fn check(&self, key: &str) -> Result<()> {
        let of = |own: &str| format!("{key}.{own}");
        require(self.centre.is_some() || self.mask.is_some(), key, "needs a `centre` or a `mask`")?;
        require(self.label.is_empty() || self.mask.is_some(), &of("label"), "needs a `mask`")?;
        require(self.peaks.is_none() || self.centre.is_some(), &of("peaks"), "needs a `centre` to start from")?;
        require(self.radius >= 0.0, &of("radius"), "cannot be negative")?;
        require(self.search >= 0.0, &of("search"), "cannot be negative")?;
        require(!self.thresholds.is_empty(), &of("thresholds"), "needs at least one z")
    }

    pub fn in_words(&self) -> String {
        let mut parts: Vec<String> =
            self.centres().iter().map(|[x, y, z]| format!("{} mm around {x}, {y}, {z}", self.radius)).collect();
        parts.extend(self.mask.as_ref().map(|_| "a mask".into()));
        let mut words = parts.join(" and ");
        if self.peaks.is_some() {
            words += &format!(", moved to the strongest peak within {} mm", self.search);
        }
        if self.localizer.is_some() {
            let thresholds: Vec<String> = self.thresholds.iter().map(f64::to_string).collect();
            words += &format!(", cut to the subject's localiser at z > {}", thresholds.join(", else "));
        }
        words
    }
}

/// A region as the field of a job.
#[derive(Serialize, Deserialize)]
pub struct RegionFiles {
    pub name: String,
    /// Without its inputs, whose paths do not belong in a key.
    rule: Region,
    mask: Option<Later<VolumeFile>>,
    localizer: Option<Later<VolumeFile>>,
    peaks: Option<Later<File>>,
}

/// Kept from one region to the next, since many come from one atlas.
#[derive(Default)]
pub struct LastMask {
    identity: Bytes,
    values: Vec<f32>,
}

pub struct Part {
    pub voxels: Vec<u32>,
    /// The localiser's, else NaN.
    pub threshold: f64,
}

impl RegionFiles {
    pub fn new(
        name: &str,
        region: &Region,
        [mask, localizer]: [Option<Later<VolumeFile>>; 2],
        peaks: Option<Later<File>>,
    ) -> Self {
        let rule = Region { mask: None, localizer: None, peaks: None, ..region.clone() };
        Self { name: name.into(), rule, mask, localizer, peaks }
    }

    /// The voxels of each part, before the mask and the localiser.
    pub fn zones(&self, io: &Io, grid: &Grid, last: &mut LastMask) -> Result<Vec<Vec<u32>>> {
        let mut zones: Vec<_> =
            self.centres(io)?.into_iter().map(|centre| sphere(grid, centre, self.rule.radius)).collect();
        if let Some(file) = &self.mask {
            let identity = encoding::encode(file).bytes;
            if last.identity != identity {
                *last = LastMask { identity, values: read_resampled(io, file, grid)? };
            }
            let zone = |has: &dyn Fn(f32) -> bool| {
                (0..).zip(&last.values).filter_map(|(voxel, &value)| has(value).then_some(voxel)).collect()
            };
            if self.rule.label.is_empty() {
                zones.push(zone(&|value| value != 0.0));
            }
            zones.extend(self.rule.label.iter().map(|&label| zone(&|value| (value - label as f32).abs() < 0.01)));
        }
        Ok(zones)
    }

    fn centres(&self, io: &Io) -> Result<Vec<[f64; 3]>> {
        let Some(file) = &self.peaks else { return Ok(self.rule.centres().to_vec()) };
        let (table, search) = (read_table(io, file)?, self.rule.search);
        let (x, y, z) = (table.finite_numbers("x")?, table.finite_numbers("y")?, table.finite_numbers("z")?);
        let heights = table.finite_numbers("peak")?;
        let moved = |&centre: &[f64; 3]| {
            let near =
                (0..table.len()).rev().filter(|&row| distance([x[row], y[row], z[row]], centre) <= search + ROUNDING);
            let best = near.max_by(|&a, &b| heights[a].abs().total_cmp(&heights[b].abs()));
            best.map(|row| [x[row], y[row], z[row]]).with_context(|| {
                format!("{file} has no peak within {search} mm of {centre:?}; widen `search`, or drop `peaks`")
            })
        };
        self.rule.centres().iter().map(moved).collect()
    }

    /// `zones` are within the mask. `grid` is that of `series`.
    pub fn parts(&self, io: &Io, zones: Vec<Vec<u32>>, grid: &Grid, series: &dyn Display) -> Result<Vec<Part>> {
        ensure!(
            zones.iter().any(|zone| !zone.is_empty()),
            "it is empty: none of its voxels is in the mask of {series}"
        );
        let Some(file) = &self.localizer else {
            return Ok(zones.into_iter().map(|voxels| Part { voxels, threshold: f64::NAN }).collect());
        };
        let image = file.read_single(io)?;
        let z = same_grid((&image.header.grid, file), (grid, series))?.apply(&image.values);
        let (lattice, Region { thresholds, min_voxels, .. }) =
            (Lattice::grid(grid.shape, Connectivity::Corners), &self.rule);
        let parts: Vec<_> = zones.iter().map(|zone| localise(&lattice, zone, &z, thresholds, *min_voxels)).collect();
        ensure!(
            parts.iter().any(|part| !part.voxels.is_empty()),
            "it is empty: {file} has no cluster of {min_voxels} voxels there above any of {:?}; lower `thresholds`, or \
             list the subject under `exclude`",
            thresholds.0
        );
        Ok(parts)
    }
}

fn sphere(grid: &Grid, centre: [f64; 3], radius: f64) -> Vec<u32> {
    let (inverse, [columns, rows, _]) = (grid.affine.inverse(), grid.shape);
    let [across, along, up] = [0, 1, 2].map(|axis| {
        let reach = (radius + ROUNDING) * inverse.0[axis][..3].iter().map(|entry| entry * entry).sum::<f64>().sqrt();
        let middle = inverse.apply(centre)[axis];
        (middle - reach) as usize..grid.shape[axis].min((middle + reach + 1.0) as usize)
    });
    let lines = up.flat_map(|plane| along.clone().map(move |row| (plane * rows + row) * columns));
    let voxels = lines.flat_map(|first| across.clone().map(move |column| first + column));
    voxels
        .filter(|&voxel| distance(grid.position(voxel), centre) <= radius + ROUNDING)
        .map(|voxel| voxel as u32)
        .collect()
}

fn localise(lattice: &Lattice, zone: &[u32], z: &[f32], thresholds: &[f64], min_voxels: usize) -> Part {
    let peak = |cluster: &[u32]| cluster.iter().map(|&voxel| z[voxel as usize]).fold(f32::NEG_INFINITY, f32::max);
    let at = |&threshold: &f64| {
        let above = zone.iter().copied().filter(|&voxel| f64::from(z[voxel as usize]) > threshold);
        let large =
            Clusters::new(lattice).label(above).members().into_iter().filter(|cluster| cluster.len() >= min_voxels);
        large.max_by(|a, b| peak(a).total_cmp(&peak(b))).map(|voxels| Part { voxels, threshold })
    };
    thresholds.iter().find_map(at).unwrap_or(Part { voxels: Vec::new(), threshold: f64::NAN })
}

#[cfg(test)]
mod tests {
    use cohortex_formats::grid::Affine;

    use super::*;

    #[test]
    fn a_sphere_includes_its_surface_and_stops_at_the_grid() {
        let grid = Grid { shape: [9; 3], affine: Affine::diagonal([-3.0, 3.0, 3.0], [12.0, -12.0, -12.0]) };
        let sizes = [[0.0; 3], [12.0, -12.0, 12.0], [90.0; 3]].map(|centre| sphere(&grid, centre, 6.0).len());
        assert_eq!(sizes, [33, 11, 0]);
    }

    #[test]
    fn the_first_threshold_with_a_large_cluster_gives_the_highest_such() {
        let (lattice, zone) = (Lattice::grid([10, 1, 1], Connectivity::Corners), (0..9).collect::<Vec<_>>());
        let z = [9.0, 0.0, 2.0, 2.0, 2.0, 0.0, 2.0, 4.0, 0.0, 9.0];
        let part = localise(&lattice, &zone, &z, &[2.3, 1.8], 2);
        assert_eq!((part.voxels, part.threshold), (vec![6, 7], 1.8));
        assert!(localise(&lattice, &zone, &z, &[2.3, 1.8], 4).voxels.is_empty());
    }
}
