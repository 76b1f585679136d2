//! Maps of voxels as figures: on slices, and on the cortex if the subject has surfaces.

use cohortex_figure::{Brain, Content, Figure};
use cohortex_imaging::AxialSlices;
use cohortex_task::{Blob, Io, Later, Result};

use crate::surface::Picture;
use crate::voxels::Voxels;

pub struct Brains<'a> {
    io: &'a Io<'a>,
    voxels: &'a Voxels,
    /// The rows that a map has values for.
    rows: &'a [usize],
    cortex: Vec<Picture>,
    /// The result that holds the numbers.
    source: &'a str,
}

impl<'a> Brains<'a> {
    pub fn new(
        io: &'a Io,
        voxels: &'a Voxels,
        rows: &'a [usize],
        cortex: &Option<Later<Blob>>,
        source: &'a str,
    ) -> Result<Self> {
        let cortex = cortex.as_ref().map(|pictures| io.get(pictures)).transpose()?.unwrap_or_default();
        Ok(Self { io, voxels, rows, cortex, source })
    }

    /// For scores, whose values below 0 are noise: the colours start at 0.
    pub fn show_score(&self, title: &str, caption: &str, values: &[f64], label: &str) {
        let floor = f64::from(f32::MIN_POSITIVE);
        let raised: Vec<_> = values.iter().map(|&value| if value < floor { floor } else { value }).collect();
        self.show(title, caption, &raised, label);
    }

    /// Shows nothing unless the voxels are an image's and some have a value.
    pub fn show(&self, title: &str, caption: &str, values: &[f64], label: &str) {
        let present = self.rows.iter().zip(values).filter(|(_, value)| !value.is_nan());
        let Some((anatomy, (&peak, _))) = self.voxels.image.as_ref().zip(present.max_by(|a, b| a.1.total_cmp(b.1)))
        else {
            return;
        };
        let (grid, volume) = (&anatomy.header.grid, self.voxels.volume(self.rows, values, 0.0));
        let slices =
            AxialSlices::new(grid, &anatomy.greys).brain(&volume, [grid.position(self.voxels.places[peak])], label);
        let views = self.cortex.iter().map(|picture| picture.under(&volume)).collect();
        let cortex = Brain { slices: views, scale: slices.scale.clone() };
        for (title, brain) in [(title.into(), slices), (format!("{title}, on the cortex"), cortex)] {
            if !brain.slices.is_empty() {
                self.io.show(&Figure::new(title, Content::Brain(brain)).caption(caption).source(self.source));
            }
        }
    }
}
