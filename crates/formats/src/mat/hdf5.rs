//! MAT version 7.3: HDF5 with the axes reversed, and MATLAB's classes in attributes.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use cohortex_task::Bytes;
use hdf5_pure::{AttrValue, DType, Dataset, File, Group, Object};

use super::{Numbers, Struct, Value, deeper, element_count};
use crate::binary::Number;

/// The most that deflate shrinks data by.
const COMPRESSION_LIMIT: usize = 1032;

type Attributes = HashMap<String, AttrValue>;

pub(super) fn read(bytes: &Bytes) -> Result<Struct> {
    let file = File::from_bytes(bytes.to_vec())?;
    let mut reader = Reader { objects_left: bytes.len(), elements_left: COMPRESSION_LIMIT.saturating_mul(bytes.len()) };
    let variables = members(&file.root())?.into_iter().filter(|(name, _)| !name.starts_with('#'));
    Ok(Struct { fields: variables.map(|(name, object)| Ok((name, reader.value(&object, 0)?))).collect::<Result<_>>()? })
}

fn members(group: &Group) -> Result<Vec<(String, Object)>> {
    let mut members = Vec::new();
    for name in group.datasets()? {
        members.push((name.clone(), Object::Dataset(group.dataset(&name)?.into())));
    }
    for name in group.groups()? {
        members.push((name.clone(), Object::Group(group.group(&name)?)));
    }
    Ok(members)
}

fn class(attributes: &Attributes) -> Option<&str> {
    attributes.get("MATLAB_class")?.as_str()
}

struct Reader {
    /// References can form loops, or name one object many times.
    objects_left: usize,
    /// Chunks that were never written take no room, so a shape can promise any size.
    elements_left: usize,
}

impl Reader {
    /// To be called before a dataset is read.
    fn shape(&mut self, dataset: &Dataset) -> Result<Vec<usize>> {
        let shape: Vec<_> = dataset.shape()?.into_iter().rev().map(|length| length as usize).collect();
        let left = self.elements_left.checked_sub(element_count(&shape));
        self.elements_left = left.with_context(|| format!("it is too small for an array of shape {shape:?}"))?;
        Ok(shape)
    }

    fn value(&mut self, object: &Object, depth: usize) -> Result<Value> {
        self.objects_left = self.objects_left.checked_sub(1).context("its references never end")?;
        match object {
            Object::Group(group) => self.group(group, deeper(depth)?),
            Object::Dataset(dataset) => self.dataset(dataset, deeper(depth)?),
            _ => Ok(Value::Unsupported),
        }
    }

    fn referenced(&mut self, dataset: &Dataset, depth: usize) -> Result<Vec<Value>> {
        dataset.dereference()?.iter().map(|object| self.value(object, depth)).collect()
    }

    fn dataset(&mut self, dataset: &Dataset, depth: usize) -> Result<Value> {
        let (attributes, shape) = (dataset.attrs()?, self.shape(dataset)?);
        if attributes.get("MATLAB_empty").is_some_and(|flag| flag.as_u64() != Some(0)) {
            return Ok(Value::empty());
        }
        let (number, bytes) = match (class(&attributes), dataset.dtype()?) {
            (_, DType::ObjectReference) => return Ok(Value::Cells { shape, items: self.referenced(dataset, depth)? }),
            (Some("char"), _) => return Ok(Value::text_of(&shape, &dataset.read_u16()?)),
            _ if attributes.contains_key("MATLAB_object_decode") => return Ok(Value::Unsupported),
            (_, DType::Compound(_) | DType::String | DType::VariableLengthString) => return Ok(Value::Unsupported),
            (_, DType::F32) => (Number::F32, Bytes::copy_from_slice(bytemuck::cast_slice(&dataset.read_f32()?))),
            _ => (Number::F64, Bytes::copy_from_slice(bytemuck::cast_slice(&dataset.read_f64()?))),
        };
        Ok(Value::Numbers(Numbers::new(shape, number.little_endian(), bytes)?))
    }

    fn group(&mut self, group: &Group, depth: usize) -> Result<Value> {
        let attributes = group.attrs()?;
        if let Some(rows) = attributes.get("MATLAB_sparse").and_then(AttrValue::as_u64) {
            // An array of zeros has neither rows nor values.
            let mut part = |name| match group.dataset(name) {
                Ok(part) => self.shape(&part).and_then(|_| Ok(part.read_f64()?)),
                Err(_) => Ok(Vec::new()),
            };
            let starts = part("jc")?;
            let shape = vec![rows as usize, starts.len().saturating_sub(1)];
            return Value::dense_of(shape, &starts, &part("ir")?, &part("data")?);
        }
        if class(&attributes) == Some("function_handle") {
            return Ok(Value::Unsupported);
        }
        let (mut array_shape, mut items) = (vec![1, 1], Vec::new());
        for (name, object) in members(group)? {
            // A field of a struct array has no class, and refers to each element's value.
            let values = match &object {
                Object::Dataset(field)
                    if field.dtype()? == DType::ObjectReference && class(&field.attrs()?).is_none() =>
                {
                    array_shape = self.shape(field)?;
                    self.referenced(field, depth)?
                }
                _ => vec![self.value(&object, depth)?],
            };
            ensure!(items.is_empty() || items.len() == values.len(), "the fields of a struct array differ in length");
            items.resize(values.len(), Struct::default());
            items.iter_mut().zip(values).for_each(|(item, value)| item.fields.push((name.clone(), value)));
        }
        Ok(Value::Structs { shape: array_shape, items })
    }
}
