//! Numeric arrays in `.npy`, HDF5 and MAT files, read a slab at a time. Errors do not name the file: add that.

mod hdf5;

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use cohortex_task::Bytes;

use crate::binary::{Encoding, Number};
use crate::{mat, npy};

/// Gives a range of the file's bytes.
pub type Fetch<'a> = Box<dyn Fn(Range<u64>) -> Result<Bytes> + 'a>;

/// The longest header of a `.npy` file.
const HEADER: u64 = 1 << 16;

pub struct Reader<'a> {
    shape: Vec<usize>,
    /// Whether the first axis changes fastest.
    is_reversed: bool,
    storage: Storage<'a>,
}

enum Storage<'a> {
    /// `whole` is filled when a slab does not lie in one piece.
    Plain {
        encoding: Encoding,
        offset: u64,
        fetch: Fetch<'a>,
        whole: OnceCell<Bytes>,
    },
    Hdf5(hdf5::Dataset, Fetch<'a>),
}

impl<'a> Reader<'a> {
    /// Tells the format from the content. `variable` may be left out if the file holds one array.
    pub fn open(size: u64, fetch: Fetch<'a>, variable: Option<&str>) -> Result<Self> {
        let start = fetch(0..size.min(HEADER))?;
        if start.starts_with(b"\x93NUMPY") {
            ensure!(variable.is_none(), "a `.npy` file holds one array; drop the `#` and what follows it");
            let npy::Layout { shape, encoding, fortran_order, offset } = npy::Layout::parse(&start, size)?;
            let storage = Storage::Plain { encoding, offset: offset as u64, fetch, whole: OnceCell::new() };
            return Ok(Self { shape, is_reversed: fortran_order, storage });
        }
        ensure!(
            !start.starts_with(b"PK\x03\x04"),
            "it is a zip archive, such as a `.npz`; unzip it, or use `numpy.save`"
        );
        if start.starts_with(b"MATLAB 7.3")
            && let Ok((dataset, shape)) = hdf5::Dataset::open(size, &fetch, variable)
        {
            let shape = shape.into_iter().rev().collect();
            return Ok(Self { shape, is_reversed: true, storage: Storage::Hdf5(dataset, fetch) });
        }
        if matches!(start.get(126..128), Some(b"IM" | b"MI")) && !start.starts_with(b"\x89HDF") {
            let mat::Numbers { shape, encoding, bytes } = numbers_in(&mat::read(&fetch(0..size)?)?, variable)?;
            return Ok(Self::in_memory(shape, true, encoding, bytes));
        }
        let (dataset, shape) = hdf5::Dataset::open(size, &fetch, variable)?;
        Ok(Self { shape, is_reversed: false, storage: Storage::Hdf5(dataset, fetch) })
    }

    /// Values that another reader gave, with the first axis changing fastest.
    pub fn of_columns(shape: Vec<usize>, values: &[f32]) -> Self {
        Self::in_memory(shape, true, Number::F32.little_endian(), Bytes::copy_from_slice(bytemuck::cast_slice(values)))
    }

    fn in_memory(shape: Vec<usize>, is_reversed: bool, encoding: Encoding, bytes: Bytes) -> Self {
        let fetch = Box::new(move |range: Range<u64>| Ok(bytes.slice(range.start as usize..range.end as usize)));
        Self { shape, is_reversed, storage: Storage::Plain { encoding, offset: 0, fetch, whole: OnceCell::new() } }
    }

    /// As NumPy or MATLAB shows it.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The part of the array within `range` along `axis`. That axis comes first, and the last changes fastest.
    pub fn slab(&self, axis: usize, range: Range<usize>) -> Result<Vec<f32>> {
        assert!(range.end <= self.shape[axis], "the slab lies within the array");
        let rank = self.shape.len();
        let stored_axis = |axis: usize| if self.is_reversed { rank - 1 - axis } else { axis };
        let mut stored: Vec<_> = (0..rank).map(|axis| self.shape[stored_axis(axis)]).collect();
        let values = self.storage.read(&stored, stored_axis(axis), range.clone())?;
        stored[stored_axis(axis)] = range.len();
        let order = std::iter::once(axis).chain((0..rank).filter(|&other| other != axis));
        Ok(permuted(values, &stored, order.map(stored_axis)))
    }

    /// Every value, with the last axis changing fastest.
    pub fn values(&self) -> Result<Vec<f32>> {
        self.slab(0, 0..*self.shape.first().context("it holds one number, not an array")?)
    }
}

impl Storage<'_> {
    /// A slab in the stored order.
    fn read(&self, shape: &[usize], axis: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let (encoding, offset, fetch, whole) = match self {
            Self::Hdf5(dataset, fetch) => return dataset.read(fetch, shape, axis, range),
            Self::Plain { encoding, offset, fetch, whole } => (*encoding, *offset, fetch, whole),
        };
        let (outer, inner) = (shape[..axis].iter().product::<usize>(), shape[axis + 1..].iter().product::<usize>());
        let mut values = vec![0.0; outer * range.len() * inner];
        let (size, narrow) = (encoding.size(), |value: f64| value as f32);
        let (first, line) = (range.start * inner * size, shape[axis] * inner * size);
        if outer == 1 {
            let start = offset + first as u64;
            encoding.decode_into(&fetch(start..start + (values.len() * size) as u64)?, size, &mut values, narrow);
        } else if !values.is_empty() {
            if whole.get().is_none() {
                let bytes = fetch(offset..offset + (outer * line) as u64)?;
                whole.get_or_init(|| bytes);
            }
            let lines = whole.get().expect("just filled").chunks(line);
            for (values, line) in values.chunks_mut(range.len() * inner).zip(lines) {
                encoding.decode_into(&line[first..], size, values, narrow);
            }
        }
        Ok(values)
    }
}

/// The array with its axes in this order.
fn permuted(values: Vec<f32>, shape: &[usize], order: impl Iterator<Item = usize>) -> Vec<f32> {
    fn copy(values: &[f32], axes: &[(usize, usize)], out: &mut Vec<f32>) {
        match *axes {
            [] => unreachable!("an array without long axes is in order"),
            [(length, stride)] => out.extend(values.iter().step_by(stride).take(length)),
            [(length, stride), ..] => (0..length).for_each(|index| copy(&values[index * stride..], &axes[1..], out)),
        }
    }
    let axes = order.map(|axis| (shape[axis], shape[axis + 1..].iter().product::<usize>()));
    let axes: Vec<_> = axes.filter(|&(length, _)| length > 1).collect();
    if values.is_empty() || axes.is_sorted_by(|a, b| a.1 > b.1) {
        return values;
    }
    let mut out = Vec::with_capacity(values.len());
    copy(&values, &axes, &mut out);
    out
}

/// `variable` may lead through structs, as in `data.train`.
fn numbers_in(file: &mat::Struct, variable: Option<&str>) -> Result<mat::Numbers> {
    let variable = variable.map_or_else(|| only(file.fields.iter().map(|field| field.0.clone())), |v| Ok(v.into()))?;
    let mut path = variable.split(['.', '/']).filter(|name| !name.is_empty());
    let mut value = file.field(path.next().unwrap_or_default())?;
    for name in path {
        let [parent] = value.structs() else { bail!("`{variable}` leads through something other than one struct") };
        value = parent.field(name)?;
    }
    let mat::Value::Numbers(numbers) = value else { bail!("`{variable}` is not an array of real numbers") };
    Ok(numbers.clone())
}

fn only(names: impl Iterator<Item = String>) -> Result<String> {
    let mut names: Vec<_> = names.take(20).collect();
    ensure!(!names.is_empty(), "it holds no array");
    ensure!(names.len() == 1, "it holds `{}`; pick one as `file#variable`", names.join("`, `"));
    Ok(names.remove(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::damage::assert_read_or_refused;

    fn open(file: Vec<u8>, variable: Option<&str>) -> Result<Reader<'static>> {
        let file = Bytes::from(file);
        let size = file.len() as u64;
        Reader::open(size, Box::new(move |range| Ok(file.slice(range.start as usize..range.end as usize))), variable)
    }

    fn hdf5_of(names: &[&str], values: &[i32]) -> Vec<u8> {
        let mut builder = hdf5_pure::FileBuilder::new();
        for name in names {
            builder.create_dataset(name).with_i32_data(values).with_shape(&[2, 3, 4]);
        }
        builder.finish().unwrap()
    }

    #[test]
    fn every_format_gives_the_same_slabs() {
        let value = |i: i32, j: i32, k: i32| 100 * i + 10 * j + k;
        let by_rows: Vec<_> = (0..24).map(|at| value(at / 12, at / 4 % 3, at % 4)).collect();
        let by_columns: Vec<_> = (0..24).map(|at| value(at % 2, at / 2 % 3, at / 6) as f32).collect();
        let readers = [
            open(npy::encode(&[2, 3, 4], &by_rows), None).unwrap(),
            open(hdf5_of(&["x"], &by_rows), None).unwrap(),
            Reader::of_columns(vec![2, 3, 4], &by_columns),
        ];
        for reader in readers {
            assert_eq!(reader.shape(), [2, 3, 4]);
            assert_eq!(reader.slab(0, 1..2).unwrap()[..6], [100.0, 101.0, 102.0, 103.0, 110.0, 111.0]);
            assert_eq!(reader.slab(1, 2..3).unwrap(), [20.0, 21.0, 22.0, 23.0, 120.0, 121.0, 122.0, 123.0]);
            assert_eq!(reader.slab(2, 1..3).unwrap()[..7], [1.0, 11.0, 21.0, 101.0, 111.0, 121.0, 2.0]);
            assert_eq!(reader.slab(2, 1..1).unwrap(), [0.0; 0]);
        }
    }

    #[test]
    fn half_precision_is_read() {
        let file = [npy::header::<f32>(&[2]), vec![0x00, 0x3e, 0x00, 0xc1]].concat();
        let file = file.iter().enumerate().map(|(at, &byte)| if file[..=at].ends_with(b"<f4") { b'2' } else { byte });
        assert_eq!(open(file.collect(), None).unwrap().values().unwrap(), [1.5, -2.5]);
    }

    #[test]
    fn damaged_files_are_read_or_refused() {
        let mut builder = hdf5_pure::FileBuilder::new();
        let dataset = builder.create_dataset("x").with_f64_data(&[0.5; 24]).with_shape(&[4, 6]);
        dataset.with_chunks(&[2, 3]).with_deflate(hdf5_pure::DeflateLevel::One);
        let (chunked, plain) = (builder.finish().unwrap(), hdf5_of(&["x"], &[7; 24]));
        for (name, sound) in [("npy", npy::encode(&[2, 3, 4], &[7; 24])), ("plain", plain), ("chunked", chunked)] {
            assert_read_or_refused(name, &sound, |bytes| {
                let reader = open(bytes, None)?;
                let mut axes = reader.shape().iter().enumerate();
                axes.try_for_each(|(axis, &length)| reader.slab(axis, length / 2..length).map(drop))
            });
        }
    }

    #[test]
    fn a_missing_variable_is_named_with_those_there_are() {
        let message = |variable| open(hdf5_of(&["train", "test"], &[0; 24]), variable).err().unwrap().to_string();
        assert!(message(None).contains("`train`") && message(None).contains("`test`"));
        assert!(message(Some("trian")).contains("the nearest is `train`"));
        assert!(open(b"time\tvalue\n".to_vec(), None).err().unwrap().to_string().contains("HDF5"));
    }
}
