//! Surfaces in GIFTI files. Errors do not name the file: add that.

use std::collections::HashMap;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::{GzDecoder, ZlibDecoder};
use flate2::write::ZlibEncoder;
use quick_xml::events::{BytesStart, Event};

use crate::binary::{Encoding, Number};

/// Of a file's text. FreeSurfer's surfaces take 5 MiB.
pub const SIZE_LIMIT: u64 = 256 << 20;
/// Of vertices or triangles. FreeSurfer's surfaces have 330,000 triangles.
const MOST_ROWS: usize = 10_000_000;
const POINTS: &str = "NIFTI_INTENT_POINTSET";
const TRIANGLES: &str = "NIFTI_INTENT_TRIANGLE";

#[derive(Clone, Debug, PartialEq)]
pub struct Mesh {
    pub vertices: Vec<[f64; 3]>,
    pub triangles: Vec<[usize; 3]>,
}

/// A `DataArray` element.
#[derive(Default)]
struct Array {
    /// Its attributes, its metadata and the text of its other elements, by name.
    fields: HashMap<String, String>,
}

/// The file may be gzipped.
pub fn read(bytes: &[u8]) -> Result<Mesh> {
    let mut unzipped = Vec::new();
    if bytes.starts_with(&[0x1f, 0x8b]) {
        GzDecoder::new(bytes).take(SIZE_LIMIT + 1).read_to_end(&mut unzipped).context("its gzip stream is damaged")?;
        ensure!(unzipped.len() as u64 <= SIZE_LIMIT, "it unzips to more than the limit of 256 MiB");
    }
    let text = String::from_utf8_lossy(if unzipped.is_empty() { bytes } else { &unzipped });
    ensure!(text.contains("<GIFTI"), "not a GIFTI file; convert a FreeSurfer surface with `mris_convert`");
    let arrays = arrays(&text).context("its XML is damaged")?;
    let find = |intent: &str| {
        let found = arrays.iter().find(|array| array.field("Intent") == intent);
        found.with_context(|| format!("it has no {intent} array, so it is no surface; give a `.surf.gii` file"))
    };
    let (points, triangles) = (find(POINTS)?, find(TRIANGLES)?.rows().context("its triangles")?);
    let (origin, vertices) = (points.origin(), points.rows().context("its vertices")?);
    let vertices: Vec<_> = vertices.iter().map(|point| [0, 1, 2].map(|axis| point[axis] + origin[axis])).collect();
    ensure!(vertices.as_flattened().iter().all(|value| value.abs() < 1e9), "a vertex is not finite, or is enormous");
    let is_vertex = |&index: &f64| index.fract() == 0.0 && (0.0..vertices.len() as f64).contains(&index);
    if let Some(index) = triangles.as_flattened().iter().find(|index| !is_vertex(index)) {
        bail!("a triangle has the vertex {index}, but there are {} vertices", vertices.len());
    }
    Ok(Mesh { vertices, triangles: triangles.iter().map(|corners| corners.map(|index| index as usize)).collect() })
}

/// The first array of each of the two intents.
fn arrays(text: &str) -> Result<Vec<Array>> {
    let (mut reader, mut arrays, mut open) = (quick_xml::Reader::from_str(text), Vec::<Array>::new(), None::<Array>);
    let (mut content, mut name) = (String::new(), String::new());
    loop {
        match reader.read_event()? {
            Event::Start(element) if element.name().0 == "DataArray" => open = Some(Array::of(&element)?),
            Event::Start(_) => content.clear(),
            Event::Text(text) => content.push_str(&text),
            Event::CData(text) => content.push_str(&text),
            Event::End(element) => match (element.name().0, &mut open) {
                ("DataArray", open) => arrays.extend(open.take().filter(|array| {
                    let intent = array.field("Intent");
                    [POINTS, TRIANGLES].contains(&intent) && arrays.iter().all(|other| other.field("Intent") != intent)
                })),
                ("Name", _) => name = std::mem::take(&mut content),
                (tag @ ("Value" | "Data" | "DataSpace"), Some(array)) => {
                    let key = if tag == "Value" { std::mem::take(&mut name) } else { tag.into() };
                    array.fields.entry(key.trim().into()).or_insert(std::mem::take(&mut content));
                }
                _ => {}
            },
            Event::Eof if open.is_some() => bail!("it ends within an array"),
            Event::Eof => return Ok(arrays),
            _ => {}
        }
    }
}

impl Array {
    fn of(element: &BytesStart) -> Result<Self> {
        let mut array = Self::default();
        for attribute in element.attributes().with_checks(false) {
            let attribute = attribute?;
            array.fields.insert(attribute.key.0.into(), attribute.value.into());
        }
        Ok(array)
    }

    fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", |value| value.trim())
    }

    /// `mris_convert` leaves FreeSurfer's coordinates about the centre of the T1 image, and notes where that is.
    fn origin(&self) -> [f64; 3] {
        let is_relative = matches!(self.field("DataSpace"), "" | "NIFTI_XFORM_UNKNOWN");
        ["VolGeomC_R", "VolGeomC_A", "VolGeomC_S"]
            .map(|name| self.field(name).parse().ok().filter(|_| is_relative).unwrap_or(0.0))
    }

    fn rows(&self) -> Result<Vec<[f64; 3]>> {
        let count = self.field("Dim0").parse().ok().filter(|count| (1..=MOST_ROWS).contains(count));
        let count = count.filter(|_| self.field("Dim1") == "3").context("they must be up to 10 million rows of 3")?;
        let values = self.values(3 * count)?;
        ensure!(values.len() == 3 * count, "the header gives {count} rows of 3, and the data do not");
        let [down, across] = if self.field("ArrayIndexingOrder") == "ColumnMajorOrder" { [1, count] } else { [3, 1] };
        Ok((0..count).map(|row| [0, 1, 2].map(|column| values[row * down + column * across])).collect())
    }

    /// At most one more than `count`.
    fn values(&self, count: usize) -> Result<Vec<f64>> {
        let number = match self.field("DataType") {
            "NIFTI_TYPE_INT32" => Number::I32,
            "NIFTI_TYPE_UINT32" => Number::U32,
            "NIFTI_TYPE_FLOAT32" => Number::F32,
            "NIFTI_TYPE_FLOAT64" => Number::F64,
            other => bail!("their type is `{other:.40}`, but a surface's are INT32 and FLOAT32"),
        };
        let encoding = Encoding { number, big_endian: self.field("Endian").ends_with("BigEndian") };
        let words = self.field("Data").split_ascii_whitespace();
        let binary = || STANDARD.decode(words.clone().collect::<String>()).context("their Base64 is damaged");
        match self.field("Encoding") {
            "ASCII" | "GIFTI_ENCODING_ASCII" => {
                words.take(count + 1).map(|word| word.parse().context("one is not a number")).collect()
            }
            "Base64Binary" | "GIFTI_ENCODING_B64BIN" => Ok(encoding.decode(&binary()?)),
            "GZipBase64Binary" | "GIFTI_ENCODING_B64GZ" => {
                let (packed, most, mut bytes) = (binary()?, ((count + 1) * encoding.size()) as u64, Vec::new());
                // Despite the name most writers use zlib's wrapper.
                match packed.starts_with(&[0x1f, 0x8b]) {
                    true => GzDecoder::new(&packed[..]).take(most).read_to_end(&mut bytes),
                    false => ZlibDecoder::new(&packed[..]).take(most).read_to_end(&mut bytes),
                }
                .context("their compression is damaged")?;
                Ok(encoding.decode(&bytes))
            }
            other => bail!("their encoding is `{other:.40}`; save the file with its data inside it"),
        }
    }
}

pub fn write(mesh: &Mesh) -> String {
    let array = |intent: &str, kind: &str, words: Vec<[u8; 4]>| {
        let mut packer = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        let packed = packer.write_all(words.as_flattened()).and_then(|()| packer.finish()).expect("it is in memory");
        format!(
            "<DataArray Intent=\"{intent}\" DataType=\"NIFTI_TYPE_{kind}\" ArrayIndexingOrder=\"RowMajorOrder\" \
             Dimensionality=\"2\" Dim0=\"{}\" Dim1=\"3\" Encoding=\"GZipBase64Binary\" Endian=\"LittleEndian\" \
             ExternalFileName=\"\" ExternalFileOffset=\"0\">\n<Data>{}</Data>\n</DataArray>\n",
            words.len() / 3,
            STANDARD.encode(packed)
        )
    };
    let points = mesh.vertices.as_flattened().iter().map(|&value| (value as f32).to_le_bytes());
    let corners = mesh.triangles.as_flattened().iter().map(|&index| (index as i32).to_le_bytes());
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<GIFTI Version=\"1.0\" NumberOfDataArrays=\"2\">\n{}{}</GIFTI>\n",
        array(POINTS, "FLOAT32", points.collect()),
        array(TRIANGLES, "INT32", corners.collect())
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::damage::assert_read_or_refused;

    fn square() -> Mesh {
        let vertices = vec![[0.0, 0.0, 5.0], [1.5, 0.0, 5.0], [0.0, 2.0, 5.0], [1.5, 2.0, 5.0]];
        Mesh { vertices, triangles: vec![[0, 1, 2], [1, 3, 2]] }
    }

    /// The square, a metre to the left, as FreeSurfer describes it.
    fn by_columns(space: &str) -> String {
        let corners = STANDARD.encode([0, 1, 2, 1, 3, 2_i32].map(i32::to_be_bytes).as_flattened());
        format!(
            "<?xml version='1.0'?><!DOCTYPE GIFTI SYSTEM 'gifti.dtd'><GIFTI><MetaData/>
             <DataArray Intent='{TRIANGLES}' DataType='NIFTI_TYPE_INT32' Dim0='2' Dim1='3' Encoding='Base64Binary'
               Endian='BigEndian'><Data>{}\n{}</Data></DataArray>
             <DataArray Intent='{POINTS}' DataType='NIFTI_TYPE_FLOAT32' ArrayIndexingOrder='ColumnMajorOrder' Dim0='4'
               Dim1='3' Encoding='ASCII'>
             <MetaData><MD><Name><![CDATA[VolGeomC_R]]></Name><Value><![CDATA[1000.0]]></Value></MD></MetaData>
             <CoordinateSystemTransformMatrix><DataSpace>{space}</DataSpace></CoordinateSystemTransformMatrix>
             <Data>-1000 -998.5 -1000 -998.5\n0 0 2 2\n5 5 5 5</Data></DataArray></GIFTI>",
            &corners[..10],
            &corners[10..]
        )
    }

    #[test]
    fn every_encoding_gives_the_same_surface() {
        assert_eq!(read(write(&square()).as_bytes()).unwrap(), square());
        assert_eq!(read(by_columns("NIFTI_XFORM_UNKNOWN").as_bytes()).unwrap(), square());
        assert_eq!(read(by_columns("NIFTI_XFORM_SCANNER_ANAT").as_bytes()).unwrap().vertices[0][0], -1000.0);
    }

    #[test]
    fn damaged_files_are_read_or_refused() {
        for (name, sound) in [("packed", write(&square())), ("plain", by_columns("NIFTI_XFORM_UNKNOWN"))] {
            assert_read_or_refused(name, sound.as_bytes(), |bytes| read(&bytes).map(drop));
        }
    }

    #[test]
    fn what_is_no_surface_is_refused_with_the_cause() {
        let message = |text: String| format!("{:#}", read(text.as_bytes()).unwrap_err());
        assert!(message("lh.white".into()).contains("mris_convert"));
        assert!(message(write(&square()).replace("POINTSET", "SHAPE")).contains("`.surf.gii`"));
        assert!(message(write(&square()).replace("Dim0=\"4\"", "Dim0=\"9999999\"")).contains("9999999 rows"));
        assert!(message(write(&Mesh { triangles: vec![[0, 1, 4]], ..square() })).contains("vertex 4"));
    }
}
