//! The local maxima of a cluster.

use super::Lattice;

/// The `members` of a cluster that are no lower than any neighbour in `lattice`, highest first, without those nearer
/// than `apart` to a higher one that was kept. Of equal heights the lowest `position` comes first.
pub fn peaks(
    lattice: &Lattice,
    members: &[u32],
    height: impl Fn(u32) -> f32,
    position: impl Fn(u32) -> [f64; 3],
    apart: f64,
) -> Vec<u32> {
    let is_maximum = |&point: &u32| !lattice.neighbours(point).any(|other| height(other) > height(point));
    let mut maxima: Vec<_> = members.iter().copied().filter(is_maximum).map(|point| (point, position(point))).collect();
    maxima.sort_by(|a, b| height(b.0).total_cmp(&height(a.0)).then(a.1.partial_cmp(&b.1).expect("finite positions")));
    let mut kept: Vec<(u32, [f64; 3])> = Vec::new();
    for (point, here) in maxima {
        // Affines are stored in single precision, so a distance of exactly `apart` can fall just short.
        let near = |there: &[f64; 3]| (0..3).map(|i| (here[i] - there[i]).powi(2)).sum::<f64>().sqrt() < apart - 1e-4;
        if !kept.iter().any(|(_, there)| near(there)) {
            kept.push((point, here));
        }
    }
    kept.into_iter().map(|(point, _)| point).collect()
}

#[cfg(test)]
mod tests {
    use super::super::Connectivity;
    use super::*;

    #[test]
    fn peaks_keep_their_distance_and_break_ties_by_position() {
        let heights = [5.0, 1.0, 4.0, 1.0, 3.0, 1.0, 1.0, 1.0, 1.0, 5.0, 5.0];
        let lattice = Lattice::grid([11, 1, 1], Connectivity::Corners);
        let members: Vec<u32> = (0..11).collect();
        let reversed = |point| [-2.0 * f64::from(point), 0.0, 0.0];
        assert_eq!(peaks(&lattice, &members, |point| heights[point as usize], reversed, 8.0), [10, 0, 4]);
    }
}
