//! What a subject's runs share: the space that they are put in, and their mask.

use cohortex_figure::{Content, Figure};
use cohortex_formats::grid::{Affine, Grid};
use cohortex_formats::nifti::{self, Header};
use cohortex_formats::npy;
use cohortex_imaging::{AxialSlices, VolumeFile};
use cohortex_task::{Blob, Context, Io, Job, Later, Needs, Result, Unkeyed, ensure};
use serde::{Deserialize, Serialize};

use super::Coregistration;
use super::anatomy::{require_brain_alone, white_matter};
use super::motion::Moved;
use super::register::{SURROUND, coregister, normalise, refine_by_boundary};
use crate::mask::{greys, listed, put_mask, put_volume, read_resampled};
use crate::space::{Volume, with_resolution};

/// More voxels than a whole head has at half a millimetre.
const MOST_VOXELS: usize = 100_000_000;

pub fn read_stored(io: &Io, image: &Blob) -> Result<Volume> {
    Ok(nifti::Reader::open(io.reader(image), drop)?.read_single()?.into())
}

#[derive(Serialize, Deserialize)]
pub struct Register {
    pub first_run: Later<Moved>,
    /// For messages.
    pub reference_name: Unkeyed<String>,
    pub align_to: Option<Later<VolumeFile>>,
    pub anatomical: Option<Later<VolumeFile>>,
    pub coregistration: Coregistration,
    pub white_matter: Option<Later<VolumeFile>>,
    pub template: Option<Later<VolumeFile>>,
    pub resolution: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Space {
    /// Of the results.
    pub header: Header,
    /// The volume to which the runs' means are aligned.
    pub reference: Option<Blob>,
    pub reference_grid: Grid,
    /// From the points of the template to those of the reference.
    pub from_template: Option<Affine>,
    /// `anatomical.nii.gz`, `bold_to_anatomical.npy` and `anatomical_to_template.npy`, as far as there are any.
    pub files: Vec<Blob>,
}

impl Job for Register {
    const OP: &str = "fmri.preprocess.register";
    type Out = Space;

    fn needs(&self) -> Needs {
        Needs::memory(if self.anatomical.is_some() { 512 << 20 } else { 0 })
    }

    fn run(&self, io: &Io) -> Result<Space> {
        let (mut header, mut reference, name) =
            (self.first_run.header, self.first_run.mean.clone(), &*self.reference_name);
        if let Some(file) = &self.align_to {
            let image = file.read_single(io)?;
            header = image.header;
            reference = Some(put_volume(io, &header, &Volume::from(image).values)?);
        }
        let mut space =
            Space { header, reference, reference_grid: header.grid, from_template: None, files: Vec::new() };
        let Some(file) = &self.anatomical else { return Ok(space) };

        let brain = Volume::from(file.read_single(io)?);
        require_brain_alone(&brain, &file.to_string())?;
        let (brain, mean) =
            (brain.cropped(SURROUND), read_stored(io, space.reference.as_ref().expect("a mean was ordered"))?);
        let to_anatomical =
            self.coregister(io, &mean, &brain).with_context(|| format!("{name} cannot be registered to {file}"))?;
        let mut maps = vec![to_anatomical];
        if let Some(template_file) = &self.template {
            let image = template_file.read_single(io)?;
            space.header = image.header;
            space.header.grid =
                self.resolution.map_or(image.header.grid, |size| with_resolution(&image.header.grid, size));
            ensure!(
                space.header.grid.voxels() <= MOST_VOXELS,
                "{} is too many voxels; raise `resolution`",
                space.header.grid
            );
            let template = Volume::from(image);
            require_brain_alone(&template, &template_file.to_string())?;
            let template = template.cropped(SURROUND);
            let (map, r) = normalise(&brain, &template)
                .with_context(|| format!("{file} cannot be registered to {template_file}"))?;
            let caption =
                format!("The template's white matter, outlined over the anatomy. The two correlate at {r:.3}.");
            show_outline(io, ("Anatomy on template", &caption), &white_matter(&template), &brain, &map.inverse());
            space.from_template = Some(to_anatomical.then(&map).inverse());
            maps.push(map);
        }
        let to_brain = space.from_template.unwrap_or(Affine::IDENTITY).then(&to_anatomical);
        space.files.push(put_volume(io, &space.header, &brain.resampled(&space.header.grid, &to_brain).values)?);
        for map in maps {
            space.files.push(io.put(npy::encode(&[4, 4], &[map.0.as_flattened(), &[0.0, 0.0, 0.0, 1.0]].concat()))?);
        }
        Ok(space)
    }
}

impl Register {
    fn coregister(&self, io: &Io, mean: &Volume, brain: &Volume) -> Result<Affine> {
        let white = match &self.white_matter {
            Some(file) => {
                let values = read_resampled(io, file, &brain.grid)?;
                // Half of the largest value also serves for a map of probabilities.
                let least = 0.5 * values.iter().copied().fold(0.0, f32::max);
                Volume { grid: brain.grid, values: values.into_iter().map(|value| f32::from(value > least)).collect() }
            }
            None => white_matter(brain),
        };
        let mut map = coregister(mean, brain)?;
        if self.coregistration == Coregistration::Bbr {
            map = refine_by_boundary(mean, &white, &map)?;
        }
        let caption = "The anatomy's white matter, outlined over the functional mean.";
        show_outline(io, ("Series on anatomy", caption), &white, mean, &map.inverse());
        Ok(map)
    }
}

/// `map` takes the points of `mask` to those of `image`.
fn show_outline(io: &Io, (title, caption): (&str, &str), mask: &Volume, image: &Volume, map: &Affine) {
    let grid = with_resolution(&mask.grid.to_ras(), 1.5);
    let (inside, columns) = (mask.resampled(&grid, &Affine::IDENTITY).values, grid.shape[0]);
    let is_inside = |voxel: usize| inside.get(voxel).is_some_and(|&value| value > 0.5);
    let is_edge = |voxel: usize| [1, columns].into_iter().any(|step| is_inside(voxel) != is_inside(voxel + step));
    let outline: Vec<f32> = (0..grid.voxels()).map(|voxel| f32::from(is_edge(voxel))).collect();
    let mut brain = AxialSlices::new(&grid, &greys(&image.resampled(&grid, map).values)).brain(&outline, [], "");
    // The lowest colour is red, which stands out on any grey.
    brain.scale.range = [1.0, 2.0];
    io.show(&Figure::new(title, Content::Brain(brain)).caption(caption));
}

/// The voxels that are in the mask of every run.
#[derive(Serialize, Deserialize)]
pub struct CommonMask {
    pub header: Later<Header>,
    pub masks: Later<Vec<Blob>>,
}

impl Job for CommonMask {
    const OP: &str = "fmri.preprocess.mask";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let mut common = vec![true; self.header.grid.voxels()];
        for mask in self.masks.iter() {
            common.iter_mut().zip(read_stored(io, mask)?.values).for_each(|(common, own)| *common &= own != 0.0);
        }
        put_mask(io, &self.header, &listed(&common))
    }
}
