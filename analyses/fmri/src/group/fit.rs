//! The observed fit of each voxel.

use std::ops::Range;

use bytemuck::{cast_slice, pod_collect_to_vec};
use cohortex_numerics::vectorised;
use cohortex_task::{Blob, Io, Job, Later, Needs, Result};
use serde::{Deserialize, Serialize};

use super::Method;
use super::design::Design;
use super::maps::{Maps, Tile};
use super::reml::{Reml, Voxels};
use crate::batch::{Batch, ONE, WIDTH, ZERO, dot, weighted, whiten};
use crate::mask::{put_volume, spread};

/// A sum of squared residuals under this share of the effects' is only their rounding to single precision.
pub const NO_SPREAD: f64 = 1e-14;

/// What is known of a voxel, in this order.
#[derive(Clone, Copy)]
pub enum Row {
    Tau2,
    /// One over the residuals' length, or 0.
    ResidualScale,
    /// On this vector of the design's basis.
    Coefficient(usize),
    Effect(usize),
    Variance(usize),
    T(usize),
}

impl Row {
    pub fn index(self, design: &Design) -> usize {
        match self {
            Self::Tau2 => 0,
            Self::ResidualScale => 1,
            Self::Coefficient(vector) => 2 + vector,
            Self::Effect(contrast) => 2 + design.basis.len() + 3 * contrast,
            Self::Variance(contrast) => Self::Effect(contrast).index(design) + 1,
            Self::T(contrast) => Self::Effect(contrast).index(design) + 2,
        }
    }

    pub fn count(design: &Design) -> usize {
        Self::Effect(design.contrasts.len()).index(design)
    }
}

pub struct Fitter<'a> {
    design: &'a Design,
    method: Method,
    reml: Reml,
    voxels: Voxels,
    side: Vec<Batch>,
}

impl<'a> Fitter<'a> {
    pub fn new(design: &'a Design, method: Method) -> Self {
        let (reml, voxels) = (Reml::new(&design.basis), Voxels::new(design.subjects()));
        Self { design, method, reml, voxels, side: vec![ZERO; design.basis.len()] }
    }

    /// Fills in a tile's rows.
    pub fn fit(&mut self, tile: &Tile, rows: &mut [[f32; WIDTH]]) {
        let Self { design, method, reml, voxels, side } = self;
        voxels.effects.copy_from_slice(tile.effects);
        if *method != Method::Ols {
            voxels.set_variances(tile.variances);
        }
        let mut level = if *method == Method::Mixed { reml.minimise(voxels)[0] } else { voxels.least };
        let mut put = |row: Row, values: Batch| {
            rows[row.index(design)] = values.map(|value| if value.is_finite() { value as f32 } else { 0.0 }).0;
        };
        let design = &**design;
        vectorised!({
            reml.fit(voxels, level);
            let squares = dot(&reml.values, &reml.values);
            let has_spread = (dot(tile.effects, tile.effects) * NO_SPREAD).if_below(squares, ONE, ZERO);
            put(Row::Tau2, (level - voxels.least).max(ZERO));
            put(Row::ResidualScale, has_spread / squares.sqrt());
            for (vector, &coefficient) in reml.coefficients.iter().enumerate() {
                put(Row::Coefficient(vector), coefficient);
            }
            if *method == Method::Ols {
                level = has_spread * squares / design.dof() as f64;
            }
            for (contrast, weights) in design.contrasts.iter().enumerate() {
                for (entry, &weight) in side.iter_mut().zip(weights) {
                    *entry = Batch::splat(weight);
                }
                whiten(&reml.factor, side);
                let (effect, variance) = (weighted(weights, &reml.coefficients), level * dot(side, side));
                put(Row::Effect(contrast), effect);
                put(Row::Variance(contrast), variance);
                put(Row::T(contrast), effect / variance.sqrt());
            }
        });
    }
}

#[derive(Serialize, Deserialize)]
pub struct FitSlab {
    pub maps: Maps,
    pub design: Blob,
    pub method: Method,
    pub slab: Range<usize>,
}

impl Job for FitSlab {
    const OP: &str = "fmri.group.fit";
    type Out = Blob;

    fn needs(&self) -> Needs {
        Needs::memory(self.maps.slab_memory())
    }

    fn run(&self, io: &Io) -> Result<Blob> {
        let design: Design = io.get(&self.design)?;
        let (mut fitter, count) = (Fitter::new(&design, self.method), Row::count(&design));
        let mut rows = vec![[0.0; WIDTH]; count * self.slab.len()];
        self.maps.for_each_tile(io, self.slab.clone(), |tile| {
            fitter.fit(&tile, &mut rows[(tile.index - self.slab.start) * count..][..count]);
        })?;
        io.put(cast_slice(&rows).to_vec())
    }
}

/// The fit of all slabs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fitted {
    pub maps: Maps,
    pub design: Blob,
    pub slabs: Later<Vec<Blob>>,
}

impl Fitted {
    /// Each of `wanted` at each of the frame's voxels.
    pub fn read(&self, io: &Io, design: &Design, wanted: &[Row]) -> Result<Vec<Vec<f32>>> {
        let mut found = vec![Vec::new(); wanted.len()];
        for slab in self.slabs.iter() {
            let rows: Vec<[f32; WIDTH]> = pod_collect_to_vec(&io.read(slab)?);
            for (row, values) in wanted.iter().zip(&mut found) {
                rows.chunks_exact(Row::count(design)).for_each(|tile| values.extend(tile[row.index(design)]));
            }
        }
        Ok(found)
    }
}

#[derive(Serialize, Deserialize)]
pub struct MapTau2(pub Fitted);

impl Job for MapTau2 {
    const OP: &str = "fmri.group.tau2";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let (header, (places, voxels)) = (&self.0.maps.frame.header, self.0.maps.inside(io)?);
        let tau2 = self.0.read(io, &io.get(&self.0.design)?, &[Row::Tau2])?.remove(0);
        put_volume(io, header, &spread(&header.grid, &voxels, places.iter().map(|&place| tau2[place]), 0.0))
    }
}
