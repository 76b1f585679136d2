//! Names for places in the brain.

use std::collections::BTreeMap;

use cohortex_formats::nifti::Image;
use cohortex_formats::table::Table;
use cohortex_task::{Context, Cx, File, Input, Io, Kind, Later, Result, bail, ensure};
use cohortex_toolkit::read_table;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::VolumeFile;

/// An atlas in the space of the results, on any grid.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AtlasInput {
    /// A volume of whole numbers, one per region, with 0 for none.
    pub labels: Input,
    /// A table with `index` and `name`, such as a BIDS `dseg.tsv`.
    pub names: Input,
}

impl AtlasInput {
    pub async fn find(&self, cx: &Cx) -> Result<AtlasFiles> {
        let labels = VolumeFile::find(cx, &self.labels).await?;
        Ok(AtlasFiles { labels, names: cx.file(&self.names, Kind::Table).await? })
    }
}

/// An atlas as the field of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct AtlasFiles {
    labels: Later<VolumeFile>,
    names: Later<File>,
}

impl AtlasFiles {
    pub fn read(&self, io: &Io) -> Result<Atlas> {
        let (labels, names) = (self.labels.read_single(io)?, read_table(io, &self.names)?);
        Atlas::new(labels, &names).with_context(|| format!("the atlas {}", self.labels))
    }
}

pub struct Atlas {
    labels: Image,
    names: BTreeMap<i64, String>,
}

impl Atlas {
    pub fn new(labels: Image, table: &Table) -> Result<Self> {
        let mut names = BTreeMap::new();
        for (row, (index, name)) in
            table.finite_numbers("index")?.into_iter().zip(table.column("name")?.iter()).enumerate()
        {
            let is_new = index.fract() == 0.0 && names.insert(index as i64, name.to_owned()).is_none();
            ensure!(is_new, "{}: `index` must be a whole number that no other row has", table.place(row));
        }
        for run in labels.values.chunk_by(|a, b| a == b).filter(|run| run[0] != 0.0 && !run[0].is_nan()) {
            // A file that scales its values can miss whole numbers by a little.
            let (value, label) = (run[0], run[0].round());
            ensure!((value - label).abs() < 0.01, "it holds {value}, but labels are whole numbers");
            if !names.contains_key(&(label as i64)) {
                bail!("it holds the label {label}, which {} does not name; do the two belong together?", table.file());
            }
        }
        names.remove(&0);
        Ok(Self { labels, names })
    }

    /// The region of the voxel nearest to a point, if it has one.
    pub fn name_at(&self, point: [f64; 3]) -> Option<&str> {
        let grid = &self.labels.header.grid;
        let label = self.labels.values[grid.voxel(grid.nearest()(point))?];
        self.names.get(&(label.round() as i64)).map(String::as_str)
    }

    /// Adds `region` to a table with `x`, `y` and `z`.
    pub fn name_rows(&self, table: &mut Table) -> Result<()> {
        let (x, y, z) = (table.numbers("x")?, table.numbers("y")?, table.numbers("z")?);
        table.set("region", (0..x.len()).map(|row| self.name_at([x[row], y[row], z[row]])).collect());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cohortex_formats::grid::{Affine, Grid};
    use cohortex_formats::nifti::Header;

    use super::*;

    fn atlas(values: [f32; 3], names: &str) -> Result<Atlas> {
        let grid = Grid { shape: [3, 1, 1], affine: Affine::diagonal([-10.0; 3], [10.0, 0.0, 0.0]) };
        Atlas::new(
            Image { header: Header::new(grid), values: values.into() },
            &Table::parse(names.as_bytes(), "names.tsv")?,
        )
    }

    #[test]
    fn places_are_named_through_the_affine() {
        let atlas = atlas([7.0, 0.0, 2.0], "index\tname\n0\tbackground\n2\tleft\n7\tright\n").unwrap();
        let names = [12.0, 1.0, -8.0, 40.0].map(|x| atlas.name_at([x, 0.0, 0.0]));
        assert_eq!(names, [Some("right"), None, Some("left"), None]);
    }

    #[test]
    fn names_that_do_not_fit_the_labels_are_refused() {
        let refusal = |values, names| atlas(values, names).err().unwrap().to_string();
        assert!(refusal([1.0, 0.0, 2.0], "index\tname\n0\ta\n1\tb\n").contains("label 2"));
        assert!(refusal([0.5, 0.0, 1.0], "index\tname\n1\ta\n").contains("whole numbers"));
        assert!(refusal([1.0; 3], "index\tname\n1\ta\n1\tb\n").contains("line 3"));
    }
}
