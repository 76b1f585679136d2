//! MATLAB's MAT files, versions 5 to 7.3. Errors do not name the file: add that.

mod hdf5;
#[cfg(test)]
pub(crate) mod tests;
mod version5;

use anyhow::{Context, Result, bail, ensure};
use cohortex_task::{Bytes, suggestion};

use crate::binary::Encoding;

/// How deep cells and structs may nest.
const DEPTH_LIMIT: usize = 64;
/// A sparse array is filled in if that takes no more numbers than this for each entry, or than `FILLED_ANYWAY`.
const FILLED_PER_ENTRY: usize = 1000;
const FILLED_ANYWAY: usize = 1 << 20;

/// A variable. Shapes are MATLAB's, and the first axis changes fastest.
#[derive(Clone, Debug)]
pub enum Value {
    /// Numeric and logical arrays; sparse ones are filled in.
    Numbers(Numbers),
    /// The rows of a character array.
    Text(Vec<String>),
    Cells {
        shape: Vec<usize>,
        items: Vec<Value>,
    },
    Structs {
        shape: Vec<usize>,
        items: Vec<Struct>,
    },
    /// Complex numbers, function handles, sparse arrays too large to fill in, and the like.
    Unsupported,
}

/// Numbers as they are stored, so that a large array is not copied.
#[derive(Clone, Debug)]
pub struct Numbers {
    pub shape: Vec<usize>,
    pub encoding: Encoding,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, Default)]
pub struct Struct {
    pub fields: Vec<(String, Value)>,
}

/// The file's variables.
pub fn read(bytes: &Bytes) -> Result<Struct> {
    let Some((version, big_endian)) = bytes.get(124..128).and_then(|mark| match *mark {
        [_, version, b'I', b'M'] => Some((version, false)),
        [version, _, b'M', b'I'] => Some((version, true)),
        _ => None,
    }) else {
        bail!("not a MAT file of version 5 or later; save it from MATLAB or Octave with `-v7`");
    };
    match version {
        2 => hdf5::read(bytes).context("the MAT v7.3 file is truncated, damaged or of a rare kind; save it with `-v7`"),
        _ => version5::read(bytes, big_endian),
    }
}

impl Numbers {
    fn new(shape: Vec<usize>, encoding: Encoding, bytes: Bytes) -> Result<Self> {
        let size = element_count(&shape).saturating_mul(encoding.size());
        ensure!(size == bytes.len(), "damaged: an array of shape {shape:?} has {} bytes", bytes.len());
        Ok(Self { shape, encoding, bytes })
    }

    pub fn to_vec(&self) -> Vec<f64> {
        self.encoding.decode(&self.bytes)
    }
}

impl Value {
    fn empty() -> Self {
        let encoding = crate::binary::Number::F64.little_endian();
        Self::Numbers(Numbers { shape: vec![0, 0], encoding, bytes: Bytes::new() })
    }

    /// From UTF-16 code units, column by column.
    fn text_of(shape: &[usize], units: &[u16]) -> Self {
        let rows = shape.first().map_or(0, |&rows| rows.min(units.len()));
        let row =
            |row: usize| String::from_utf16_lossy(&units[row..].iter().step_by(rows).copied().collect::<Vec<_>>());
        Self::Text((0..rows).map(row).collect())
    }

    /// From compressed columns: each column's first entry, and each entry's row and value.
    fn dense_of(shape: Vec<usize>, starts: &[f64], rows: &[f64], values: &[f64]) -> Result<Self> {
        let count = element_count(&shape);
        ensure!(shape.len() == 2 && starts.len() == shape[1].saturating_add(1), "damaged: a sparse array's shape");
        if count > (FILLED_PER_ENTRY * values.len()).clamp(FILLED_ANYWAY, 1 << 27) {
            return Ok(Self::Unsupported);
        }
        ensure!(starts.is_sorted(), "damaged: a sparse array's indices");
        let mut dense = vec![0.0; count];
        for (column, span) in starts.windows(2).enumerate() {
            for entry in span[0] as usize..span[1] as usize {
                let row = rows.get(entry).map(|&row| row as usize).filter(|&row| row < shape[0]);
                let place = row.map(|row| &mut dense[column * shape[0] + row]);
                let (place, value) = place.zip(values.get(entry)).context("damaged: a sparse array's indices")?;
                *place = *value;
            }
        }
        let bytes = Bytes::copy_from_slice(bytemuck::cast_slice(&dense));
        Ok(Self::Numbers(Numbers { shape, encoding: crate::binary::Number::F64.little_endian(), bytes }))
    }

    /// The number, if there is exactly one.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Numbers(numbers) if numbers.bytes.len() == numbers.encoding.size() => Some(numbers.to_vec()[0]),
            _ => None,
        }
    }

    /// The text, if it has one row.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(rows) if rows.len() == 1 => Some(&rows[0]),
            _ => None,
        }
    }

    /// The elements of a struct array; none for any other value, as `[]` stands for an empty one.
    pub fn structs(&self) -> &[Struct] {
        match self {
            Self::Structs { items, .. } => items,
            _ => &[],
        }
    }
}

impl Struct {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    pub fn field(&self, name: &str) -> Result<&Value> {
        let names = self.fields.iter().map(|(name, _)| name.as_str());
        self.get(name).with_context(|| format!("there is no variable or field `{name}`{}", suggestion(name, names)))
    }
}

fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &length| count.saturating_mul(length))
}

fn deeper(depth: usize) -> Result<usize> {
    ensure!(depth < DEPTH_LIMIT, "cells and structs nest more than {DEPTH_LIMIT} deep");
    Ok(depth + 1)
}
