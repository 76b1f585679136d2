//! Clusters of neighbouring points, for volumes and for channels by time.
//!
//! Both are a [`Lattice`]: rows of points, some of which touch. Only the points that pass a threshold are looked at,
//! as runs along the rows, so a permutation costs nothing for the rest.

mod lattice;
mod peaks;

pub use lattice::{Connectivity, Lattice};
pub use peaks::peaks;

/// Consecutive points of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub row: u32,
    pub start: u32,
    pub end: u32,
}

/// The clusters of a set of points. Keep one between permutations, and it allocates nothing.
pub struct Clusters<'a> {
    lattice: &'a Lattice,
    runs: Vec<Run>,
    /// A run's parent while joining, then its cluster.
    labels: Vec<u32>,
    /// For each row, which of `runs` lie in it.
    rows: Vec<[u32; 2]>,
    sizes: Vec<u32>,
}

impl<'a> Clusters<'a> {
    pub fn new(lattice: &'a Lattice) -> Self {
        Self { lattice, runs: Vec::new(), labels: Vec::new(), rows: vec![[0; 2]; lattice.rows()], sizes: Vec::new() }
    }

    /// Clusters these points, which must ascend. Label each sign of a statistic on its own.
    pub fn label(&mut self, points: impl IntoIterator<Item = u32>) -> &Self {
        self.clear();
        let length = self.lattice.row_length();
        for point in points {
            match self.runs.last_mut() {
                Some(run) if run.end < length && point == run.row * length + run.end => run.end += 1,
                _ => self.runs.push(Run { row: point / length, start: point % length, end: point % length + 1 }),
            }
        }
        self.join()
    }

    /// As [`label`](Self::label), for a caller that has the runs: ascending, and with gaps between those of a row.
    pub fn label_runs(&mut self, runs: impl IntoIterator<Item = Run>) -> &Self {
        self.clear();
        self.runs.extend(runs);
        self.join()
    }

    fn clear(&mut self) {
        for run in self.runs.drain(..) {
            self.rows[run.row as usize] = [0; 2];
        }
    }

    fn join(&mut self) -> &Self {
        let Self { lattice, runs, labels: parents, rows, sizes } = self;
        assert!(runs.is_sorted_by(|a, b| (a.row, a.end) < (b.row, b.start)), "points must ascend");
        parents.clear();
        parents.extend(0..runs.len() as u32);
        let mut first = 0;
        for own in runs.chunk_by(|a, b| a.row == b.row) {
            let last = first + own.len() as u32;
            rows[own[0].row as usize] = [first, last];
            for &(row, reach) in lattice.earlier_rows(own[0].row) {
                let (mut here, [mut there, end]) = (first, rows[row as usize]);
                while here < last && there < end {
                    let (a, b) = (runs[here as usize], runs[there as usize]);
                    if a.start < b.end + reach && b.start < a.end + reach {
                        let (a, b) = (root(parents, here), root(parents, there));
                        parents[a.max(b) as usize] = a.min(b);
                    }
                    if a.end < b.end { here += 1 } else { there += 1 }
                }
            }
            first = last;
        }
        // A parent comes before its children, so it already holds its cluster.
        sizes.clear();
        for (index, run) in runs.iter().enumerate() {
            let parent = parents[index] as usize;
            if parent == index {
                parents[index] = sizes.len() as u32;
                sizes.push(0);
            } else {
                parents[index] = parents[parent];
            }
            sizes[parents[index] as usize] += run.end - run.start;
        }
        self
    }

    /// Each cluster's points. Clusters count from 0 in the order of their first points.
    pub fn sizes(&self) -> &[u32] {
        &self.sizes
    }

    pub fn largest_size(&self) -> u32 {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Every run with its cluster, ascending.
    pub fn runs(&self) -> impl Iterator<Item = (Run, usize)> {
        self.runs.iter().zip(&self.labels).map(|(&run, &cluster)| (run, cluster as usize))
    }

    /// Every point with its cluster, ascending.
    pub fn points(&self) -> impl Iterator<Item = (u32, usize)> {
        let length = self.lattice.row_length();
        self.runs().flat_map(move |(run, cluster)| (run.start..run.end).map(move |at| (run.row * length + at, cluster)))
    }

    /// Each cluster's points, ascending.
    pub fn members(&self) -> Vec<Vec<u32>> {
        let mut members: Vec<_> = self.sizes.iter().map(|&size| Vec::with_capacity(size as usize)).collect();
        self.points().for_each(|(point, cluster)| members[cluster].push(point));
        members
    }

    /// Each cluster's sum of `values`, which has one for each point labelled, in their order.
    pub fn masses(&self, values: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let (mut masses, mut values) = (vec![0.0; self.sizes.len()], values.into_iter());
        for (run, cluster) in self.runs() {
            masses[cluster] += values.by_ref().take((run.end - run.start) as usize).sum::<f64>();
        }
        masses
    }
}

fn root(parents: &mut [u32], mut run: u32) -> u32 {
    while parents[run as usize] != run {
        let grandparent = parents[parents[run as usize] as usize];
        parents[run as usize] = grandparent;
        run = grandparent;
    }
    run
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Clusters by flooding, with `touch` asked about every pair.
    fn flooded(points: &[u32], touch: impl Fn(u32, u32) -> bool) -> Vec<Vec<u32>> {
        let (mut left, mut clusters) = (points.to_vec(), Vec::new());
        while !left.is_empty() {
            let mut cluster = vec![left.remove(0)];
            while let Some(next) = left.iter().position(|&a| cluster.iter().any(|&b| touch(a, b))) {
                cluster.push(left.remove(next));
            }
            cluster.sort();
            clusters.push(cluster);
        }
        clusters
    }

    fn check(lattice: &Lattice, passes: &[bool], touch: impl Fn(u32, u32) -> bool) {
        let all = 0..passes.len() as u32;
        let points: Vec<u32> = all.clone().filter(|&point| passes[point as usize]).collect();
        let mut clusters = Clusters::new(lattice);
        clusters.label(all.clone().step_by(3));
        let expected = flooded(&points, &touch);
        assert_eq!(clusters.label(points.iter().copied()).members(), expected);
        let sums: Vec<f64> = expected.iter().map(|cluster| cluster.iter().sum::<u32>().into()).collect();
        assert_eq!(clusters.masses(points.iter().map(|&point| point.into())), sums);
        for a in all.clone() {
            let mut neighbours: Vec<_> = lattice.neighbours(a).collect();
            neighbours.sort();
            assert_eq!(neighbours, all.clone().filter(|&b| a != b && touch(a, b)).collect::<Vec<_>>());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_grid_is_labelled_as_by_flooding(passes in prop::collection::vec(prop::bool::weighted(0.2), 7 * 5 * 4)) {
            for (connectivity, axes) in [(Connectivity::Faces, 1), (Connectivity::Edges, 2), (Connectivity::Corners, 3)] {
                check(&Lattice::grid([7, 5, 4], connectivity), &passes, |a, b| {
                    let steps = [(a % 7).abs_diff(b % 7), (a / 7 % 5).abs_diff(b / 7 % 5), (a / 35).abs_diff(b / 35)];
                    steps.iter().all(|&step| step <= 1) && steps.iter().sum::<u32>() <= axes
                });
            }
        }

        #[test]
        fn channels_are_labelled_as_by_flooding(
            passes in prop::collection::vec(prop::bool::weighted(0.45), 6 * 12),
            pairs in prop::collection::vec((0..6usize, 0..6usize), 0..8),
        ) {
            check(&Lattice::channels_by_time(6, 12, pairs.iter().copied()), &passes, |a, b| {
                let (one, other) = (a as usize / 12, b as usize / 12);
                let linked = pairs.contains(&(one, other)) || pairs.contains(&(other, one));
                (one == other && a.abs_diff(b) == 1) || (linked && a % 12 == b % 12)
            });
        }
    }
}
