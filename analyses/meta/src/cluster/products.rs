//! Sums over the mask for every pair of maps, with no experiments × voxels matrix.
//!
//! The mask is taken in small tiles. About a quarter of the experiments reach any one, so a dense product of those
//! alone, in single precision, is a small part of the whole product's work. Tiles add up in double precision.

use std::ops::Range;

use cohortex_numerics::vectorised;
use serde::{Deserialize, Serialize};

use super::ranks::Ranks;
use crate::activation::{Cell, Maps};
use crate::foci::Experiment;
use crate::mask::{LANES, Mask};

/// In cells.
const TILE: [usize; 3] = [4, 4, 2];
/// A block of sums, `ROWS` × `PANEL`, fills nine of AVX2's registers. With twelve, the compiler spills one.
const PANEL: usize = 24;
const ROWS: usize = 3;
/// The panels that stay in the second-level cache while all rows pass over them.
const PANELS_IN_CACHE: usize = 8;

/// One voxel of the maps of a panel of experiments.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Line([f32; PANEL]);

/// What is summed over the voxels of two maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Term {
    Product,
    /// Less the rank that a map's zeros share, so that they stay zero.
    ProductOfRanks,
    BothActive,
    Minimum,
}

/// Part of the lower triangle.
pub struct Sums {
    /// For each row, from column 0 to the diagonal.
    pub pairs: Vec<f64>,
    /// For each row, the sum of its own values.
    pub singles: Vec<f64>,
}

pub fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

/// For `rows` of the experiments, over the tiles whose number leaves the remainder `share[0]` of `share[1]`.
pub fn sums(mask: &Mask, experiments: &[Experiment], term: Term, rows: Range<usize>, share: [usize; 2]) -> Sums {
    let experiments = &experiments[..rows.end];
    let mut sums = Sums { pairs: vec![0.0; triangle(rows.end) - triangle(rows.start)], singles: vec![0.0; rows.len()] };
    let (mut maps, mut tile) = (Maps::new(mask, experiments), Tile::new(experiments.len()));
    let ranks = (term == Term::ProductOfRanks).then(|| Ranks::new(mask, &mut maps));
    let mut cells: Vec<_> = mask.cells().collect();
    let tile_of = |(cell, _): &([usize; 3], u8)| [2, 1, 0].map(|axis| cell[axis] / TILE[axis]);
    cells.sort_by_key(tile_of);
    for cells in cells.chunk_by(|a, b| tile_of(a) == tile_of(b)).skip(share[0]).step_by(share[1]) {
        match &ranks {
            Some(ranks) => tile.fill(&mut maps, cells, |experiment, value| ranks.of(experiment, value)),
            None if term == Term::BothActive => tile.fill(&mut maps, cells, |_, value| f32::from(value > 0.0)),
            None => tile.fill(&mut maps, cells, |_, value| value),
        }
        match term {
            Term::Minimum => tile.add_to(&mut sums, rows.start, |sum, a, b| sum + if a < b { a } else { b }),
            _ => tile.add_to(&mut sums, rows.start, |sum, a, b| a.mul_add(b, sum)),
        }
    }
    sums
}

/// The maps that reach a tile, at its voxels in the mask.
struct Tile {
    /// Ascending.
    experiments: Vec<u32>,
    voxels: usize,
    /// Panel by panel, a line for each voxel.
    lines: Vec<Line>,
    /// For each experiment, its place in `experiments`, or `u32::MAX`.
    places: Vec<u32>,
    /// An experiment with its map in a cell, cell after cell.
    owners: Vec<u32>,
    values: Vec<Cell<f32>>,
    ends: Vec<usize>,
}

impl Tile {
    fn new(experiments: usize) -> Self {
        let places = vec![u32::MAX; experiments];
        Self { experiments: vec![], voxels: 0, lines: vec![], places, owners: vec![], values: vec![], ends: vec![] }
    }

    fn fill(&mut self, maps: &mut Maps<f64>, cells: &[([usize; 3], u8)], change: impl Fn(usize, f32) -> f32) {
        let Self { experiments, voxels, lines, places, owners, values, ends } = self;
        vectorised!({
            experiments.drain(..).for_each(|experiment| places[experiment as usize] = u32::MAX);
            owners.clear();
            values.clear();
            ends.clear();
            for &(cell, _) in cells {
                maps.in_cell(
                    cell,
                    #[inline(always)]
                    |experiment, map| {
                        places[experiment] = 0;
                        owners.push(experiment as u32);
                        values.push(Cell(map.0.map(|value| value as f32)));
                    },
                );
                ends.push(owners.len());
            }
            for (experiment, place) in (0..).zip(places.iter_mut()).filter(|(_, place)| **place == 0) {
                *place = experiments.len() as u32;
                experiments.push(experiment);
            }
            *voxels = cells.iter().map(|(_, lanes)| lanes.count_ones() as usize).sum();
            lines.clear();
            lines.resize(experiments.len().div_ceil(PANEL) * *voxels, Line::default());
            let (mut start, mut first_voxel) = (0, 0);
            for (&(_, lanes), &end) in cells.iter().zip(&*ends) {
                let (mut used, mut count) = ([0; LANES], 0);
                for lane in (0..LANES).filter(|lane| lanes >> lane & 1 == 1) {
                    (used[count], count) = (lane, count + 1);
                }
                for (&owner, map) in owners[start..end].iter().zip(&values[start..end]) {
                    let place = places[owner as usize] as usize;
                    for (line, lane) in lines[place / PANEL * *voxels + first_voxel..][..count].iter_mut().zip(used) {
                        line.0[place % PANEL] = change(owner as usize, map.0[lane % LANES]);
                    }
                }
                (start, first_voxel) = (end, first_voxel + count);
            }
        });
    }

    fn add_to(&self, sums: &mut Sums, first_row: usize, add: impl Fn(f32, f32, f32) -> f32 + Copy) {
        let experiments = &self.experiments[..];
        let first = experiments.partition_point(|&experiment| (experiment as usize) < first_row);
        let panel = |panel: usize| &self.lines[panel * self.voxels..][..self.voxels];
        let panels = experiments.len().div_ceil(PANEL);
        vectorised!({
            for index in first / PANEL..panels {
                let mut totals = [0.0; PANEL];
                for line in panel(index) {
                    totals.iter_mut().zip(line.0).for_each(|(total, value)| *total += f64::from(value));
                }
                for (&experiment, total) in experiments[index * PANEL..].iter().zip(totals) {
                    if let Some(row) = (experiment as usize).checked_sub(first_row) {
                        sums.singles[row] += total;
                    }
                }
            }
            for cached in (0..panels).step_by(PANELS_IN_CACHE) {
                for top in ((first / ROWS * ROWS).max(cached * PANEL)..experiments.len()).step_by(ROWS) {
                    for column in cached..(cached + PANELS_IN_CACHE).min(top / PANEL + 1) {
                        let block = block(panel(top / PANEL), top % PANEL / ROWS, panel(column), add);
                        for (row, block) in (top..experiments.len()).zip(&block).filter(|(row, _)| *row >= first) {
                            let pairs = &mut sums.pairs[triangle(experiments[row] as usize) - triangle(first_row)..];
                            for (&other, &sum) in experiments[column * PANEL..=row].iter().zip(&block.0) {
                                pairs[other as usize] += f64::from(sum);
                            }
                        }
                    }
                }
            }
        });
    }
}

/// The sums of the `part`-th rows of one panel with all of another.
#[inline(always)]
fn block(rows: &[Line], part: usize, columns: &[Line], add: impl Fn(f32, f32, f32) -> f32) -> [Line; ROWS] {
    let mut sums = [Line::default(); ROWS];
    for (row_line, column_line) in rows.iter().zip(columns) {
        for (sums, a) in sums.iter_mut().zip(row_line.0.as_chunks::<ROWS>().0[part]) {
            for (sum, b) in sums.0.iter_mut().zip(column_line.0) {
                *sum = add(*sum, a, b);
            }
        }
    }
    sums
}
