//! NumPy's `.npy` arrays. Errors do not name the file: add that.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use crate::binary::{Encoding, Number};

const _: () = assert!(cfg!(target_endian = "little"), "arrays are written as they lie in memory");

/// A type that arrays are written in or converted to.
pub trait Element: Pod + Default {
    const DESCRIPTION: &str;

    fn from_f64(value: f64) -> Self;
}

macro_rules! elements {
    ($($type:ty = $description:literal),*) => {$(
        impl Element for $type {
            const DESCRIPTION: &str = $description;

            fn from_f64(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}

elements!(f32 = "<f4", f64 = "<f8", i32 = "<i4", i64 = "<i8", u8 = "|u1");

/// What precedes the values, for writing a large array piece by piece.
pub fn header<T: Element>(shape: &[usize]) -> Vec<u8> {
    let lengths: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let fields = format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({lengths}), }}", T::DESCRIPTION);
    let width = (fields.len() + 11).next_multiple_of(64) - 11;
    [b"\x93NUMPY\x01\x00", &(width as u16 + 1).to_le_bytes()[..], format!("{fields:width$}\n").as_bytes()].concat()
}

/// The file of an array whose last axis changes fastest.
pub fn encode<T: Element>(shape: &[usize], values: &[T]) -> Vec<u8> {
    assert_eq!(values.len(), shape.iter().product::<usize>(), "values for the shape {shape:?}");
    [&header::<T>(shape), bytemuck::cast_slice(values)].concat()
}

/// How a file stores its values, for reading them in place.
#[derive(Clone, Debug)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub encoding: Encoding,
    /// Whether the first axis changes fastest.
    pub fortran_order: bool,
    /// Where the values start.
    pub offset: usize,
}

impl Layout {
    /// From the start of a file of `size` bytes.
    pub fn parse(start: &[u8], size: u64) -> Result<Self> {
        let mut rest = start;
        let header = NpyHeader::from_reader(&mut rest).context("not a NumPy `.npy` array")?;
        let shape: Vec<_> = header.shape().iter().map(|&length| length as usize).collect();
        let (encoding, offset) = (encoding_of(&header.dtype())?, start.len() - rest.len());
        let needed = shape.iter().fold(encoding.size() as u64, |bytes, &length| bytes.saturating_mul(length as u64));
        let found = size.saturating_sub(offset as u64);
        ensure!(needed <= found, "truncated: an array of shape {shape:?} takes {needed} bytes, and {found} are there");
        Ok(Self { shape, encoding, fortran_order: header.order() == Order::Fortran, offset })
    }
}

fn encoding_of(kind: &DType) -> Result<Encoding> {
    let DType::Plain(plain) = kind else { bail!("the array holds records; save plain numbers") };
    let number = match (plain.type_char(), plain.size_field()) {
        (TypeChar::Int, 1) => Number::I8,
        (TypeChar::Int, 2) => Number::I16,
        (TypeChar::Int, 4) => Number::I32,
        (TypeChar::Int, 8) => Number::I64,
        (TypeChar::Uint | TypeChar::Bool, 1) => Number::U8,
        (TypeChar::Uint, 2) => Number::U16,
        (TypeChar::Uint, 4) => Number::U32,
        (TypeChar::Uint, 8) => Number::U64,
        (TypeChar::Float, 2) => Number::F16,
        (TypeChar::Float, 4) => Number::F32,
        (TypeChar::Float, 8) => Number::F64,
        _ => bail!("the array's type is `{plain}`; save it as integers, float32 or float64"),
    };
    Ok(Encoding { number, big_endian: plain.endianness() == Endianness::Big })
}

/// Values with the last axis changing fastest.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

impl<T: Copy> Array<T> {
    /// From values with the first axis changing fastest, as Fortran and MATLAB keep them.
    pub fn from_fortran_order(shape: Vec<usize>, values: &[T]) -> Self {
        let place = |mut index: usize| {
            shape.iter().rev().fold(0, |place, &length| {
                let along = index % length;
                index /= length;
                place * length + along
            })
        };
        Self { values: (0..values.len()).map(|index| values[place(index)]).collect(), shape }
    }
}

/// Reads an array of any numeric type and order, converted to `T` as `as` would.
pub fn decode<T: Element>(bytes: &[u8]) -> Result<Array<T>> {
    let Layout { shape, encoding, fortran_order, offset } = Layout::parse(bytes, bytes.len() as u64)?;
    let mut values = vec![T::default(); shape.iter().product()];
    encoding.decode_into(&bytes[offset..], encoding.size(), &mut values, T::from_f64);
    Ok(if fortran_order { Array::from_fortran_order(shape, &values) } else { Array { shape, values } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_read_back_in_any_type() {
        for shape in [vec![6], vec![2, 3], vec![1, 3, 2]] {
            let bytes = encode(&shape, &[1, -2, 3, 4, 5, 6_i32]);
            assert_eq!(bytes.len() % 64, 24);
            assert_eq!(decode(&bytes).unwrap(), Array { shape, values: vec![1.0, -2.0, 3.0, 4.0, 5.0, 6.0_f32] });
        }
        assert_eq!(decode::<f64>(&encode::<f32>(&[0, 4], &[])).unwrap().shape, [0, 4]);
    }

    #[test]
    fn fortran_order_and_big_endian_are_honoured() {
        let fields = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
        let values = [11_i16, 21, 12, 22, 13, 23].map(i16::to_be_bytes).concat();
        let bytes = [b"\x93NUMPY\x01\x00", &[fields.len() as u8, 0][..], fields.as_bytes(), &values].concat();
        assert_eq!(decode::<i32>(&bytes).unwrap().values, [11, 12, 13, 21, 22, 23]);
        assert!(decode::<i32>(&bytes[..bytes.len() - 1]).unwrap_err().to_string().contains("truncated"));
    }
}
