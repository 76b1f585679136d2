//! The voxels that are the rows of results, and the tables and maps of their values.

use cohortex_formats::nifti::{self, Header};
use cohortex_formats::table::Table;
use cohortex_task::{Blob, Cx, Io, Later, Publication, Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::arrays::ArrayFile;

/// A value for each voxel, by name. NaN is `n/a`.
pub type Columns = IndexMap<String, Vec<f64>>;

/// The columns of consecutive blocks of voxels.
pub fn join_columns<'a>(io: &Io, blocks: impl IntoIterator<Item = &'a Blob>) -> Result<Columns> {
    let mut joined = Columns::new();
    for block in blocks {
        for (name, values) in io.get::<Columns>(block)? {
            joined.entry(name).or_default().extend(values);
        }
    }
    Ok(joined)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Voxels {
    /// Each row's column in the array, or its voxel in the grid.
    pub places: Vec<usize>,
    /// How many places there are to choose from.
    pub total: usize,
    pub image: Option<Anatomy>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Anatomy {
    pub header: Header,
    /// The first volume, behind figures.
    pub greys: Vec<u8>,
}

impl Voxels {
    pub fn of_array(columns: usize) -> Self {
        Self { places: (0..columns).collect(), total: columns, image: None }
    }

    /// All the voxels of an image, last axis fastest.
    pub fn of_image(header: &Header, volume: &[f32]) -> Self {
        let [across, along, up] = header.grid.shape;
        let place = |at: usize| at / (along * up) + across * (at / up % along + along * (at % up));
        let brightest = volume.iter().copied().filter(|value| value.is_finite()).fold(f32::MIN_POSITIVE, f32::max);
        // Black around the head lets the slices close in on it.
        let grey = |value: &f32| if *value < 0.1 * brightest { 0 } else { (200.0 * value / brightest) as u8 };
        let greys = volume.iter().map(grey).collect();
        let image = Some(Anatomy { header: Header { volumes: 1, tr: None, ..*header }, greys });
        Self { places: (0..volume.len()).map(place).collect(), total: volume.len(), image }
    }

    /// For each row, whether the mask has it. An image on another grid is resampled.
    pub fn within(&self, io: &Io, mask: &ArrayFile) -> Result<Vec<bool>> {
        let values = match (&mask.volume, &self.image) {
            (Some(volume), Some(Anatomy { header, .. })) => {
                let mask = volume.read_single(io)?;
                mask.header.grid.resample_nearest(&mask.values, &header.grid)
            }
            (Some(_), None) => {
                bail!("the `mask` {mask} is an image, but the responses are not; give a value per column")
            }
            (None, Some(_)) => bail!("the responses are images, so the `mask` {mask} must be one too"),
            (None, None) => mask.open(io)?.values()?,
        };
        ensure!(values.len() == self.total, "the `mask` {mask} has {} values for {} voxels", values.len(), self.total);
        Ok(self.places.iter().map(|&place| values[place] != 0.0 && !values[place].is_nan()).collect())
    }

    /// `voxel`, with `i j k` for images, and then the columns, which have a value for each of `rows`.
    pub fn table(&self, rows: &[usize], columns: &Columns) -> Table {
        let mut table = Table::default();
        if let Some(Anatomy { header, .. }) = &self.image {
            table = table.with("voxel", rows);
            for (axis, name) in ["i", "j", "k"].into_iter().enumerate() {
                table = table.with(name, rows.iter().map(|&row| header.grid.indices(self.places[row])[axis]));
            }
        } else {
            table = table.with("voxel", rows.iter().map(|&row| self.places[row]));
        }
        columns.iter().fold(table, |table, (name, values)| table.with(name, values))
    }

    /// `values` in their places in the grid.
    pub fn volume(&self, rows: &[usize], values: &[f64], elsewhere: f32) -> Vec<f32> {
        let mut volume = vec![elsewhere; self.total];
        for (&row, &value) in rows.iter().zip(values).filter(|(_, value)| !value.is_nan()) {
            volume[self.places[row]] = value as f32;
        }
        volume
    }

    /// An image of each column, if the voxels are an image's.
    pub fn maps(&self, io: &Io, rows: &[usize], columns: &Columns) -> Result<IndexMap<String, Blob>> {
        let Some(Anatomy { header, .. }) = &self.image else { return Ok(IndexMap::new()) };
        let map = |(name, values): (&String, &Vec<f64>)| {
            // A p of 0 outside the brain would pass any threshold.
            let volume = self.volume(rows, values, f32::from(name == "p" || name == "q"));
            Ok((name.clone(), io.put(nifti::write(header, &volume)?)?))
        };
        columns.iter().map(map).collect()
    }
}

/// A table of voxels, and its columns as images.
#[derive(Clone, Serialize, Deserialize)]
pub struct Written {
    pub table: Blob,
    pub maps: IndexMap<String, Blob>,
}

/// `<prefix>voxels.tsv`, and `<prefix><name>.nii.gz` for each of `maps`.
pub fn publish(cx: &Cx, prefix: &str, written: &Later<Written>, maps: &[String]) {
    cx.publish(format!("{prefix}voxels.tsv"), written, |written| &written.table);
    for name in maps {
        let (file, name) = (format!("{prefix}{name}.nii.gz"), name.clone());
        cx.publish_as(Publication::file(file, written.map(move |written| written.maps[&name].clone())));
    }
}
