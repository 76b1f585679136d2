use std::io::Write;

use flate2::write::ZlibEncoder;
use hdf5_pure::{AttrValue, FileBuilder};

use super::*;
use crate::damage::assert_read_or_refused;

fn element(kind: u32, content: &[u8]) -> Vec<u8> {
    let padding = vec![0; content.len().next_multiple_of(8) - content.len()];
    [&kind.to_le_bytes(), &(content.len() as u32).to_le_bytes(), content, &padding].concat()
}

fn integers(values: &[u32]) -> Vec<u8> {
    element(5, bytemuck::cast_slice(values))
}

/// An array's class, shape and further elements.
pub(crate) struct Written(u32, Vec<u32>, Vec<u8>);

impl Written {
    pub fn numbers(shape: &[u32], values: &[f64]) -> Self {
        Self(6, shape.to_vec(), element(9, bytemuck::cast_slice(values)))
    }

    pub fn number(value: f64) -> Self {
        Self::numbers(&[1, 1], &[value])
    }

    pub fn text(text: &str) -> Self {
        Self(4, vec![1, text.chars().count() as u32], element(16, text.as_bytes()))
    }

    /// `values` holds each element's fields in turn.
    pub fn structs(names: &[&str], values: &[Written]) -> Self {
        let padded: String = names.iter().map(|name| format!("{name:\0<32}")).collect();
        let members: Vec<_> = values.iter().flat_map(|value| value.named("")).collect();
        let parts = [integers(&[32]), element(1, padded.as_bytes()), members];
        Self(2, vec![1, (values.len() / names.len()) as u32], parts.concat())
    }

    fn named(&self, name: &str) -> Vec<u8> {
        element(14, &[integers(&[self.0, 0]), integers(&self.1), element(1, name.as_bytes()), self.2.clone()].concat())
    }
}

/// A file of version 6.
pub(crate) fn uncompressed(variables: &[(&str, Written)]) -> Vec<u8> {
    let variables: Vec<_> = variables.iter().flat_map(|(name, value)| value.named(name)).collect();
    [&[b' '; 124][..], b"\0\x01IM", &variables].concat()
}

/// A file of version 7, whose variables are compressed.
fn file(variables: &[(&str, Written)]) -> Bytes {
    let mut bytes = uncompressed(&[]);
    for (name, value) in variables {
        let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&value.named(name)).unwrap();
        let compressed = encoder.finish().unwrap();
        bytes.extend(&element(15, &compressed)[..8 + compressed.len()]);
    }
    bytes.into()
}

fn people_and_links() -> [(&'static str, Written); 2] {
    let sparse = [integers(&[1, 0]), integers(&[0, 1, 1, 2]), element(9, bytemuck::cast_slice(&[5.0, 7.0]))];
    let people = Written::structs(&["name", "age"], &[Written::text("Zoë"), Written::number(31.0)]);
    [("people", people), ("links", Written(5, vec![2, 3], sparse.concat()))]
}

#[test]
fn version_7_holds_structs_text_and_sparse_arrays() {
    let bytes = file(&people_and_links());
    let variables = read(&bytes).unwrap();
    let person = &variables.field("people").unwrap().structs()[0];
    assert_eq!((person.get("name").unwrap().text(), person.get("age").unwrap().number()), (Some("Zoë"), Some(31.0)));
    let Some(Value::Numbers(links)) = variables.get("links") else { panic!("no numbers") };
    assert_eq!(links.to_vec(), [0.0, 5.0, 0.0, 0.0, 7.0, 0.0]);
    assert!(variables.field("peple").unwrap_err().to_string().contains("`people`"));
    assert!(read(&bytes.slice(..bytes.len() - 3)).unwrap_err().to_string().contains("truncated"));
}

#[test]
fn endless_nesting_is_refused() {
    let nested = (0..70).fold(Written::number(1.0), |inner, _| Written::structs(&["inner"], &[inner]));
    assert!(read(&file(&[("nested", nested)])).unwrap_err().to_string().contains("64 deep"));
}

fn version_7_3() -> Vec<u8> {
    let mut builder = FileBuilder::new();
    builder.with_userblock(512_u64.try_into().unwrap());
    builder.create_dataset("data").with_f32_data(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).with_shape(&[3, 2]);
    let name = builder.create_dataset("name").with_u16_data(&[67, 122]).with_shape(&[2, 1]);
    name.set_attr("MATLAB_class", AttrValue::AsciiString("char".into()));
    builder
        .create_dataset("packed")
        .with_f64_data(&[0.5; 24])
        .with_shape(&[4, 6])
        .with_chunks(&[2, 3])
        .with_deflate(hdf5_pure::DeflateLevel::One);
    builder.create_dataset("cells").with_path_references(&["data", "name"]).with_shape(&[2, 1]);
    let mut bytes = builder.finish().unwrap();
    bytes[124..128].copy_from_slice(b"\0\x02IM");
    bytes
}

#[test]
fn version_7_3_reverses_its_axes() {
    let variables = read(&version_7_3().into()).unwrap();
    let Some(Value::Numbers(data)) = variables.get("data") else { panic!("no numbers") };
    assert_eq!((&data.shape[..], data.to_vec()[2]), (&[2, 3][..], 3.0));
    assert_eq!(variables.get("name").unwrap().text(), Some("Cz"));
}

#[test]
fn damaged_files_are_read_or_refused() {
    let variables = people_and_links();
    for (name, sound) in [("6", uncompressed(&variables)), ("7", file(&variables).into()), ("7.3", version_7_3())] {
        assert_read_or_refused(name, &sound, |bytes| read(&bytes.into()).map(drop));
    }
}
