//! How far apart two versions of a result are.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use cohortex_formats::table::Table;
use cohortex_formats::{nifti, npy};

/// The largest difference, as a share of the largest value in its column or array. Nothing if the files differ in
/// shape, text or missing values, or are no tables, arrays or volumes.
pub fn between(a: &Path, b: &Path) -> Option<f64> {
    let name = a.file_name()?.to_str()?;
    if name.ends_with(".tsv") {
        let [a, b] = [a, b].map(|path| Table::parse_verbatim(&fs::read(path).ok()?, name).ok());
        of_tables(&a?, &b?)
    } else if name.ends_with(".npy") {
        let [a, b] = [a, b].map(|path| npy::decode::<f64>(&fs::read(path).ok()?).ok());
        let (a, b) = a.zip(b).filter(|(a, b)| a.shape == b.shape)?;
        of_numbers(a.values.into_iter().zip(b.values))
    } else if name.ends_with(".nii.gz") || name.ends_with(".nii") {
        let [a, b] =
            [a, b].map(|path| nifti::Reader::open(BufReader::new(File::open(path).ok()?), drop).ok()?.read_all().ok());
        let (a, b) = a.zip(b).filter(|(a, b)| a.header.grid == b.header.grid && a.values.len() == b.values.len())?;
        of_numbers(a.values.into_iter().zip(b.values).map(|(a, b)| (a.into(), b.into())))
    } else {
        None
    }
}

fn of_tables(a: &Table, b: &Table) -> Option<f64> {
    (a.names() == b.names() && a.len() == b.len()).then_some(())?;
    a.columns().zip(b.columns()).try_fold(0.0, |most: f64, ((_, a), (_, b))| {
        let numbers = |(a, b): (&str, &str)| match (a.parse(), b.parse()) {
            (Ok(a), Ok(b)) => Some((a, b)),
            _ => (a == b).then_some((0.0, 0.0)),
        };
        Some(most.max(of_numbers(a.iter().zip(b.iter()).map(numbers).collect::<Option<Vec<_>>>()?.into_iter())?))
    })
}

fn of_numbers(pairs: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (mut difference, mut largest) = (0.0f64, f64::MIN_POSITIVE);
    for (a, b) in pairs {
        if a.is_finite() && b.is_finite() {
            (difference, largest) = (difference.max((a - b).abs()), largest.max(a.abs()).max(b.abs()));
        } else if a != b && !(a.is_nan() && b.is_nan()) {
            return None;
        }
    }
    Some(difference / largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distance(name: &str, a: &[u8], b: &[u8]) -> Option<f64> {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = [("a", a), ("b", b)].map(|(side, bytes)| {
            let path = folder.path().join(format!("{side}{name}"));
            fs::write(&path, bytes).unwrap();
            path
        });
        between(&a, &b)
    }

    #[test]
    fn each_column_is_judged_on_its_own_scale() {
        let table = |p: &str, label: &str| format!("n\tp\tlabel\n1000000\t0.5\t{label}\n2\t{p}\tn/a\n").into_bytes();
        assert_eq!(distance(".tsv", &table("0.25", "x"), &table("0.125", "x")), Some(0.25));
        assert_eq!(distance(".tsv", &table("0.25", "x"), &table("0.25", "y")), None);
        assert_eq!(distance(".tsv", &table("0.25", "x"), &table("n/a", "x")), None);
    }

    #[test]
    fn arrays_must_agree_in_shape_and_missing_values() {
        let original = npy::encode(&[3], &[4f32, 1.0, f32::NAN]);
        assert_eq!(distance(".npy", &original, &npy::encode(&[3], &[4f32, 2.0, f32::NAN])), Some(0.25));
        assert_eq!(distance(".npy", &original, &npy::encode(&[3], &[4f32, 1.0, 0.0])), None);
        assert_eq!(distance(".npy", &original, &npy::encode(&[1, 3], &[4f32, 1.0, f32::NAN])), None);
    }
}
