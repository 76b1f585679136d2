//! Which points are neighbours.

use serde::{Deserialize, Serialize};

/// What two voxels must share to be neighbours. It is written as their count: 6, 18 or 26.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub enum Connectivity {
    Faces = 6,
    Edges = 18,
    Corners = 26,
}

impl TryFrom<u32> for Connectivity {
    type Error = String;

    fn try_from(neighbours: u32) -> Result<Self, String> {
        let known = [Self::Faces, Self::Edges, Self::Corners].into_iter().find(|&known| known as u32 == neighbours);
        known.ok_or_else(|| format!("a voxel has 6, 18 or 26 neighbours, not {neighbours}"))
    }
}

impl From<Connectivity> for u32 {
    fn from(connectivity: Connectivity) -> u32 {
        connectivity as u32
    }
}

/// Rows of equal length; point `row * row_length + position` touches the next in its row, and points of linked rows.
pub struct Lattice {
    row_length: u32,
    /// Where each row's links start; one more than there are rows.
    starts: Vec<u32>,
    /// A linked row, and how far apart two positions may be and still touch. Each row's ascend.
    links: Vec<(u32, u32)>,
}

impl Lattice {
    /// Voxels with the first axis fastest.
    pub fn grid(shape: [usize; 3], connectivity: Connectivity) -> Self {
        let axes: usize = match connectivity {
            Connectivity::Faces => 1,
            Connectivity::Edges => 2,
            Connectivity::Corners => 3,
        };
        let around = |at: usize, length: usize| at.saturating_sub(1)..(at + 2).min(length);
        let rows = (0..shape[1] * shape[2]).map(|row| {
            let (y, z) = (row % shape[1], row / shape[1]);
            let square = around(z, shape[2]).flat_map(move |k| around(y, shape[1]).map(move |j| (j, k)));
            square.filter_map(move |(j, k)| {
                let steps = j.abs_diff(y) + k.abs_diff(z);
                (1..=axes).contains(&steps).then_some(((j + k * shape[1]) as u32, u32::from(steps < axes)))
            })
        });
        Self::new(shape[0], rows)
    }

    /// Samples with time fastest. Each pair of channels, in either order, touches at the same sample.
    pub fn channels_by_time(channels: usize, times: usize, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut rows = vec![std::collections::BTreeSet::new(); channels];
        for (a, b) in pairs.into_iter().filter(|(a, b)| a != b) {
            rows[a].insert((b as u32, 0));
            rows[b].insert((a as u32, 0));
        }
        Self::new(times, rows)
    }

    fn new(row_length: usize, rows: impl IntoIterator<Item = impl IntoIterator<Item = (u32, u32)>>) -> Self {
        let (mut starts, mut links) = (vec![0], Vec::new());
        for row in rows {
            links.extend(row);
            starts.push(links.len() as u32);
        }
        assert!(u32::try_from(row_length * starts.len()).is_ok(), "points are numbered in 32 bits");
        Self { row_length: row_length as u32, starts, links }
    }

    pub fn row_length(&self) -> u32 {
        self.row_length
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    fn linked_rows(&self, row: u32) -> &[(u32, u32)] {
        &self.links[self.starts[row as usize] as usize..self.starts[row as usize + 1] as usize]
    }

    pub(super) fn earlier_rows(&self, row: u32) -> impl Iterator<Item = &(u32, u32)> {
        self.linked_rows(row).iter().take_while(move |link| link.0 < row)
    }

    pub fn neighbours(&self, point: u32) -> impl Iterator<Item = u32> {
        let length = self.row_length;
        let (row, at) = (point / length, point % length);
        let rows = self.linked_rows(row).iter().copied().chain([(row, 1)]);
        rows.flat_map(move |(row, reach)| {
            row * length + at.saturating_sub(reach)..row * length + length.min(at + reach + 1)
        })
        .filter(move |&other| other != point)
    }
}
