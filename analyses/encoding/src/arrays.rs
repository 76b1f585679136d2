//! Arrays with a time axis, from any of the formats that the steps take.

use std::fmt;
use std::ops::Range;

use cohortex_formats::array::Reader;
use cohortex_formats::table::Table;
use cohortex_imaging::VolumeFile;
use cohortex_numerics::linalg::Matrix;
use cohortex_task::{Context, File, Io, Later, Result, Source, ensure};
use cohortex_toolkit::read_table;
use serde::{Deserialize, Serialize};

const VOLUMES: [&str; 6] = [".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz"];
const TABLES: [&str; 5] = [".tsv", ".csv", ".txt", ".xlsx", ".xls"];

/// It displays as the user wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArrayFile {
    pub file: File,
    pub volume: Option<VolumeFile>,
    time_last: bool,
}

pub struct Opened<'a> {
    pub reader: Reader<'a>,
    /// A table's header.
    pub names: Option<Vec<String>>,
    pub time_axis: usize,
    pub shown: String,
}

pub fn is_volume(source: &Source) -> bool {
    VOLUMES.iter().any(|ending| source.ends_with(ending))
}

impl ArrayFile {
    /// `time_last` is about the user's arrays: tables, images and motion energy have a layout of their own.
    pub fn of(source: &Source, time_last: bool) -> Result<Later<Self>> {
        let time_last = time_last && !(source.is_result() && source.beside("filters.tsv").is_some());
        let volume = match is_volume(source) {
            true => VolumeFile::of(source)?.map(|volume| Some(volume.clone())),
            false => Later::ready(None),
        };
        Ok(source.file().zip(&volume).map(move |(file, volume)| Self {
            file: file.clone(),
            volume: volume.clone(),
            time_last,
        }))
    }

    /// About what the values take in single precision, if they are neither packed tightly nor bytes.
    pub fn memory(&self) -> u64 {
        self.file.blob.size * if self.file.ends_with(".npy") { 1 } else { 4 }
    }

    pub fn open<'a>(&self, io: &'a Io) -> Result<Opened<'a>> {
        let opened = |reader, names, time_axis| Opened { reader, names, time_axis, shown: self.to_string() };
        if let Some(volume) = &self.volume {
            let image = volume.open(io)?.read_all().with_context(|| self.to_string())?;
            let shape = [&image.header.grid.shape[..], &[image.header.volumes]].concat();
            return Ok(opened(Reader::of_columns(shape, &image.values), None, 3));
        }
        if TABLES.iter().any(|ending| self.file.ends_with(ending)) {
            let (reader, names) = of_table(read_table(io, &self.file)?)?;
            return Ok(opened(reader, Some(names), 0));
        }
        let blob = self.file.blob.clone();
        let (size, fetch) = (blob.size, Box::new(move |range| io.read_range(&blob, range)));
        let reader = Reader::open(size, fetch, self.file.variable.as_deref()).with_context(|| self.to_string())?;
        let shape = reader.shape();
        ensure!(!shape.is_empty() && !shape.contains(&0), "{self} is empty or one number, of shape {shape:?}");
        let time_axis = if self.time_last { shape.len() - 1 } else { 0 };
        Ok(opened(reader, None, time_axis))
    }
}

/// Its values, and its header.
fn of_table(mut table: Table) -> Result<(Reader<'static>, Vec<String>)> {
    let words = || table.names().iter().flat_map(|name| name.split_whitespace());
    ensure!(
        words().all(|word| word.parse::<u64>().is_ok()) || words().any(|word| word.parse::<f64>().is_err()),
        "{} starts with numbers; add a header that names its columns, with tabs between them",
        table.file()
    );
    // pandas and R number the rows in a column without a name.
    let counts_rows = |values: Vec<f64>| values.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    if table.names().len() > 1 && table.names()[0] == "column_1" && table.numbers("column_1").is_ok_and(counts_rows) {
        table.remove("column_1");
    }
    let mut values = Vec::new();
    for name in table.names() {
        values.extend(table.numbers(name)?.into_iter().map(|value| value as f32));
    }
    Ok((Reader::of_columns(vec![table.len(), table.names().len()], &values), table.names().to_vec()))
}

impl fmt::Display for ArrayFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.file.variable {
            Some(variable) if !self.file.shown.contains('#') => write!(f, "{}#{variable}", self.file),
            _ => self.file.fmt(f),
        }
    }
}

impl Opened<'_> {
    pub fn samples(&self) -> usize {
        self.reader.shape()[self.time_axis]
    }

    /// The shape of one sample.
    pub fn sample_shape(&self) -> Vec<usize> {
        let mut shape = self.reader.shape().to_vec();
        shape.remove(self.time_axis);
        shape
    }

    pub fn width(&self) -> usize {
        self.sample_shape().iter().product()
    }

    /// A row for each of these samples.
    pub fn read(&self, samples: Range<usize>) -> Result<Matrix<f32>> {
        let values = self.reader.slab(self.time_axis, samples.clone()).with_context(|| self.shown.clone())?;
        Ok(Matrix::new(samples.len(), self.width(), values))
    }

    /// Every value, for an array without a time axis.
    pub fn values(&self) -> Result<Vec<f32>> {
        self.reader.values().with_context(|| self.shown.clone())
    }

    /// Every sample, with the columns of `names`: by name if both sides have a header, else by position. `owner` is
    /// what has those names. The second result is the columns that were dropped.
    pub fn read_as(&self, names: &[String], is_named: bool, owner: &str) -> Result<(Matrix<f32>, Vec<String>)> {
        let values = self.read(0..self.samples())?;
        if let Some(at) = values.values().iter().position(|value| !value.is_finite()) {
            let column = at % values.columns();
            let feature = self.names.as_ref().map_or_else(|| column.to_string(), |names| names[column].clone());
            let (shown, sample) = (&self.shown, at / values.columns());
            cohortex_task::bail!(
                "{shown}: feature `{feature}` is missing or not finite at sample {sample}, counting from 0"
            );
        }
        let Some(own) = self.names.as_ref().filter(|_| is_named) else {
            let (found, wanted) = (values.columns(), names.len());
            ensure!(found == wanted, "{} has {found} features, but {owner} has {wanted}", self.shown);
            return Ok((values, Vec::new()));
        };
        let mut places: indexmap::IndexMap<_, _> = own.iter().zip(0..).collect();
        let columns: Vec<Option<usize>> = names.iter().map(|name| places.swap_remove(name)).collect();
        ensure!(places.len() < own.len(), "{} has none of the features of {owner}, such as `{}`", self.shown, names[0]);
        let value = |row: usize, column: usize| columns[column].map_or(0.0, |column| values[(row, column)]);
        places.sort_unstable_keys();
        Ok((Matrix::from_fn(values.rows(), names.len(), value), places.into_keys().cloned().collect()))
    }
}

/// A few names for a message.
pub fn listed(names: &[String]) -> String {
    let more = if names.len() > 8 { format!(" and {} more", names.len() - 8) } else { String::new() };
    format!("`{}`{more}", names[..names.len().min(8)].join("`, `"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<(Vec<f32>, Vec<String>)> {
        let (reader, names) = of_table(Table::parse(text.as_bytes(), "features.csv")?)?;
        Ok((reader.values()?, names))
    }

    #[test]
    fn row_numbers_are_no_feature_and_values_are_no_header() {
        assert_eq!(read(",0,1\n0,5,6\n1,7,8\n").unwrap(), (vec![5.0, 6.0, 7.0, 8.0], vec!["0".into(), "1".into()]));
        for headless in ["0.5,1\n5,6\n7,8\n", "5.0e-01 1.0e+00\n5.0e+00 6.0e+00\n"] {
            assert!(read(headless).unwrap_err().to_string().contains("add a header"));
        }
    }
}
