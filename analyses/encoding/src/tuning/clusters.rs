//! Clusters of voxels with like tunings.

use cohortex_numerics::linalg::{Matrix, product};
use cohortex_numerics::linkage::{Method, Pairs, Tree};

use crate::dense::{centre, normalise, pieces, rows_of, widen};

/// For each count, every voxel's cluster, from 0 and largest first, and the mean silhouette.
pub fn cuts(mut tunings: Matrix<f32>, counts: &[usize]) -> Vec<(Vec<usize>, f64)> {
    let voxels = tunings.rows();
    for row in 0..voxels {
        centre(tunings.row_mut(row));
        normalise(tunings.row_mut(row));
    }
    let tunings = widen(&tunings);
    let squares: Vec<f64> = (0..voxels).map(|row| tunings.row(row).iter().map(|value| value * value).sum()).collect();
    let mut distances = Vec::with_capacity(voxels * (voxels - 1) / 2);
    for rows in pieces(voxels, 256) {
        let products = product(rows_of(&tunings, rows.clone()), rows_of(&tunings, 0..rows.end).t());
        for (a, products) in rows.clone().zip(products.values().chunks(rows.end)) {
            distances.extend((0..a).map(|b| (squares[a] + squares[b] - 2.0 * products[b]).max(0.0).sqrt() as f32));
        }
    }
    let pairs = Pairs::new(voxels, distances);
    let tree = Tree::new(&pairs, Method::Ward);
    let cut = |&count: &usize| {
        let clusters = tree.cut(count);
        let silhouette = silhouette(&pairs, &clusters, count);
        (clusters, silhouette)
    };
    counts.iter().map(cut).collect()
}

/// A voxel alone in its cluster counts 0, and one cluster has no silhouette.
fn silhouette(pairs: &Pairs, clusters: &[usize], count: usize) -> f64 {
    let (mut sums, mut sizes) = (Matrix::<f64>::zeros(clusters.len(), count), vec![0.0; count]);
    for (a, &own) in clusters.iter().enumerate() {
        sizes[own] += 1.0;
        for (b, &other) in clusters[..a].iter().enumerate() {
            let distance = f64::from(pairs.get(a, b));
            sums[(a, other)] += distance;
            sums[(b, own)] += distance;
        }
    }
    let of_voxel = |(voxel, &own): (usize, &usize)| {
        let within = sums[(voxel, own)] / (sizes[own] - 1.0);
        let others = (0..count).filter(|&other| other != own).map(|other| sums[(voxel, other)] / sizes[other]);
        let nearest = others.fold(f64::INFINITY, f64::min);
        if sizes[own] == 1.0 || within == nearest { 0.0 } else { (nearest - within) / nearest.max(within) }
    };
    clusters.iter().enumerate().map(of_voxel).sum::<f64>() / clusters.len() as f64
}
