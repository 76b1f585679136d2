//! MAT versions 5 to 7: tagged elements, each variable perhaps compressed.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use cohortex_task::Bytes;
use flate2::bufread::ZlibDecoder;

use super::{Numbers, Struct, Value, deeper, element_count};
use crate::binary::{Encoding, Number};

const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;
const UTF8: u32 = 16;

const CELL: u32 = 1;
const STRUCT: u32 = 2;
const OBJECT: u32 = 3;
const CHARACTERS: u32 = 4;
const SPARSE: u32 = 5;
const NUMERIC: std::ops::RangeInclusive<u32> = 6..=15;
const COMPLEX_FLAG: u32 = 0x800;

pub(super) fn read(bytes: &Bytes, big_endian: bool) -> Result<Struct> {
    let mut elements = Elements { rest: bytes.slice(128..), big_endian };
    let mut variables = Struct::default();
    while !elements.rest.is_empty() {
        let (mut kind, mut content) = elements.next()?;
        if kind == COMPRESSED {
            let mut inflated = Vec::new();
            // No element is longer, as its length has 32 bits.
            let mut stream = ZlibDecoder::new(&content[..]).take(1 << 32);
            stream.read_to_end(&mut inflated).context("damaged: a compressed variable")?;
            (kind, content) = elements.within(inflated.into()).next()?;
        }
        ensure!(kind == MATRIX, "damaged: an element of type {kind} where a variable should be");
        variables.fields.push(elements.within(content).matrix(0)?);
    }
    Ok(variables)
}

struct Elements {
    rest: Bytes,
    big_endian: bool,
}

impl Elements {
    fn within(&self, content: Bytes) -> Self {
        Self { rest: content, big_endian: self.big_endian }
    }

    fn take(&mut self, size: usize) -> Result<Bytes> {
        ensure!(size <= self.rest.len(), "truncated: the file ends inside a variable; copy it again");
        Ok(self.rest.split_to(size))
    }

    fn word(&mut self) -> Result<u32> {
        let bytes = self.take(4)?[..].try_into()?;
        Ok(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    fn next(&mut self) -> Result<(u32, Bytes)> {
        let kind = self.word()?;
        if kind >> 16 != 0 {
            return Ok((kind & 0xffff, self.take(4)?.slice(..(kind >> 16).min(4) as usize)));
        }
        let size = self.word()? as usize;
        let content = self.take(size)?;
        if kind != COMPRESSED {
            self.take((size.next_multiple_of(8) - size).min(self.rest.len()))?;
        }
        Ok((kind, content))
    }

    fn encoding(&self, kind: u32) -> Result<Encoding> {
        let number = match kind {
            1 => Number::I8,
            2 => Number::U8,
            3 => Number::I16,
            4 | 17 => Number::U16,
            5 => Number::I32,
            6 | 18 => Number::U32,
            7 => Number::F32,
            9 => Number::F64,
            12 => Number::I64,
            13 => Number::U64,
            _ => bail!("damaged: numbers of the unknown type {kind}"),
        };
        Ok(Encoding { number, big_endian: self.big_endian })
    }

    fn numbers(&mut self) -> Result<Vec<f64>> {
        let (kind, content) = self.next()?;
        Ok(self.encoding(kind)?.decode(&content))
    }

    fn first_number(&mut self) -> Result<u32> {
        Ok(*self.numbers()?.first().context("damaged: an empty element")? as u32)
    }

    fn member(&mut self, depth: usize) -> Result<Value> {
        let (_, content) = self.next()?;
        Ok(self.within(content).matrix(deeper(depth)?)?.1)
    }

    /// The name and value of the array whose parts these are.
    fn matrix(mut self, depth: usize) -> Result<(String, Value)> {
        if self.rest.is_empty() {
            return Ok((String::new(), Value::empty()));
        }
        let flags = self.first_number()?;
        let class = flags & 0xff;
        if class > *NUMERIC.end() + 1 {
            // Such as MATLAB's strings and tables, which have no shape.
            return Ok((name_of(&self.next()?.1), Value::Unsupported));
        }
        let shape: Vec<_> = self.numbers()?.into_iter().map(|length| length as usize).collect();
        let name = name_of(&self.next()?.1);
        let count = element_count(&shape);
        let value = match class {
            _ if flags & COMPLEX_FLAG != 0 => Value::Unsupported,
            CELL => Value::Cells { shape, items: (0..count).map(|_| self.member(depth)).collect::<Result<_>>()? },
            STRUCT | OBJECT => {
                if class == OBJECT {
                    self.next()?;
                }
                Value::Structs { shape, items: self.structs(count, depth)? }
            }
            CHARACTERS => {
                let units: Vec<_> = match self.next()? {
                    (UTF8, content) => String::from_utf8_lossy(&content).encode_utf16().collect(),
                    (kind, content) => self.encoding(kind)?.decode(&content).iter().map(|&unit| unit as u16).collect(),
                };
                Value::text_of(&shape, &units)
            }
            SPARSE => {
                let (rows, starts) = (self.numbers()?, self.numbers()?);
                let (kind, content) = self.next()?;
                // MATLAB stores a logical array's values as bytes, yet tags them as doubles.
                let is_bytes = content.len() == starts.last().map_or(0, |&entries| entries as usize);
                let encoding = if is_bytes { Number::U8.little_endian() } else { self.encoding(kind)? };
                Value::dense_of(shape, &starts, &rows, &encoding.decode(&content))?
            }
            _ if NUMERIC.contains(&class) => {
                let (kind, content) = self.next()?;
                Value::Numbers(Numbers::new(shape, self.encoding(kind)?, content)?)
            }
            _ => Value::Unsupported,
        };
        Ok((name, value))
    }

    fn structs(&mut self, count: usize, depth: usize) -> Result<Vec<Struct>> {
        let width = self.first_number()?.max(1) as usize;
        let names: Vec<_> = self.next()?.1.chunks(width).map(name_of).collect();
        // Elements without fields take no bytes, so the file's size does not bound their number.
        let count = if names.is_empty() { count.min(1) } else { count };
        let mut element = || {
            let fields = names.iter().map(|name| Ok((name.clone(), self.member(depth)?)));
            Ok(Struct { fields: fields.collect::<Result<_>>()? })
        };
        (0..count).map(|_| element()).collect()
    }
}

fn name_of(padded: &[u8]) -> String {
    String::from_utf8_lossy(padded.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
