//! The clusters and peaks of an observed map.

use cohortex_formats::grid::Grid;
use cohortex_formats::table::Table;
use cohortex_numerics::cluster::{Clusters, Connectivity, Lattice, peaks};

use super::draws::Extremes;

pub struct Cluster {
    /// Ascending.
    pub voxels: Vec<u32>,
    pub mass: f64,
    /// The strongest first.
    pub peaks: Vec<u32>,
    pub p_size: f64,
    pub p_mass: f64,
    pub p_grf: f64,
}

/// The largest first, without p-values.
pub fn find(grid: &Grid, beyond: &Extremes, connectivity: Connectivity, peak_distance: f64) -> Vec<Cluster> {
    let (lattice, all_around) =
        (Lattice::grid(grid.shape, connectivity), Lattice::grid(grid.shape, Connectivity::Corners));
    let (mut labelling, mut clusters) = (Clusters::new(&lattice), Vec::new());
    let mut heights = vec![(u32::MAX, 0.0); grid.voxels()];
    for points in &beyond.points {
        let found = labelling.label(points.iter().map(|point| point.0));
        for ((voxel, cluster), point) in found.points().zip(points) {
            heights[voxel as usize] = ((clusters.len() + cluster) as u32, point.1);
        }
        for (voxels, mass) in found.members().into_iter().zip(found.masses(points.iter().map(|point| point.1.into()))) {
            let own = clusters.len() as u32;
            let height = |voxel: u32| if heights[voxel as usize].0 == own { heights[voxel as usize].1 } else { 0.0 };
            let peaks = peaks(&all_around, &voxels, height, |voxel| grid.position(voxel as usize), peak_distance);
            clusters.push(Cluster { voxels, mass, peaks, p_size: f64::NAN, p_mass: f64::NAN, p_grf: f64::NAN });
        }
    }
    clusters.sort_by(|a, b| b.voxels.len().cmp(&a.voxels.len()).then(b.mass.total_cmp(&a.mass)));
    clusters
}

pub fn table(clusters: &[Cluster], grid: &Grid, z_map: &[f32]) -> Table {
    let mut table = Table::new(["cluster", "voxels", "mass", "x", "y", "z", "peak", "p_size", "p_mass", "p_grf"]);
    for (index, Cluster { voxels, mass, peaks, p_size, p_mass, p_grf }) in clusters.iter().enumerate() {
        let ([x, y, z], peak) = (grid.position(peaks[0] as usize), z_map[peaks[0] as usize]);
        table.push(&[&(index + 1), &voxels.len(), mass, &x, &y, &z, &peak, p_size, p_mass, p_grf]);
    }
    table
}

pub fn peaks_table(clusters: &[Cluster], grid: &Grid, z_map: &[f32]) -> Table {
    let numbered = clusters.iter().zip(1_usize..);
    let mut all: Vec<_> =
        numbered.flat_map(|(one, number)| one.peaks.iter().map(move |&at| (number, at as usize))).collect();
    all.sort_by(|a, b| z_map[b.1].abs().total_cmp(&z_map[a.1].abs()));
    let mut table = Table::new(["cluster", "x", "y", "z", "peak"]);
    for (cluster, voxel) in all {
        let [x, y, z] = grid.position(voxel);
        table.push(&[&cluster, &x, &y, &z, &z_map[voxel]]);
    }
    table
}

/// A volume with a value for each cluster.
pub fn paint<T: Copy>(clusters: &[Cluster], grid: &Grid, outside: T, value: impl Fn(usize, &Cluster) -> T) -> Vec<T> {
    let mut volume = vec![outside; grid.voxels()];
    for (index, cluster) in clusters.iter().enumerate() {
        cluster.voxels.iter().for_each(|&voxel| volume[voxel as usize] = value(index, cluster));
    }
    volume
}
