//! What is regressed out of a series: confounds and slow drifts.

use std::f64::consts::PI;

use cohortex_formats::table::Table;
use cohortex_task::{List, Result, bail, ensure};

/// The motion parameters, as fMRIPrep and `fmri.preprocess` name them.
pub const MOTION_COLUMNS: [&str; 6] = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"];

/// The default of `confound_columns`.
pub fn motion_columns() -> List<String> {
    List(MOTION_COLUMNS.map(String::from).into())
}

/// The columns that `wanted` names or matches with `*`, each once. A missing value is 0.
pub fn confounds(table: &Table, wanted: &[String], volumes: usize) -> Result<Vec<(String, Vec<f64>)>> {
    ensure!(
        table.len() == volumes,
        "{} has {} rows, but its series has {volumes} volumes; confounds need a row for each volume",
        table.file(),
        table.len()
    );
    let mut columns: Vec<(String, Vec<f64>)> = Vec::new();
    for pattern in wanted {
        let names = match pattern.contains('*') {
            true => table.names().iter().filter(|name| matches(pattern, name)).collect(),
            false => vec![pattern],
        };
        for name in names {
            let values = table.numbers(name)?.into_iter().map(|value| if value.is_nan() { 0.0 } else { value });
            let values: Vec<f64> = values.collect();
            if let Some(row) = values.iter().position(|value| value.is_infinite()) {
                bail!("{}: `{name}` is infinite", table.place(row));
            }
            if !columns.iter().any(|(earlier, _)| earlier == name) {
                columns.push((name.clone(), values));
            }
        }
    }
    Ok(columns)
}

/// In any letter case, as for a column's name.
fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.to_lowercase(), name.to_lowercase());
    let mut parts: Vec<&str> = pattern.split('*').collect();
    let (last, first) = (parts.pop().unwrap_or_default(), parts.remove(0));
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| parts.iter().try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// The cosines below `high_pass` Hz, slowest first and without the constant. They are orthogonal, with amplitude 1.
pub fn cosines(volumes: usize, tr: f64, high_pass: f64) -> Vec<Vec<f64>> {
    let length = volumes as f64;
    // A product that is whole on paper must not fall just short.
    let count = ((2.0 * length * tr * high_pass + 1e-9) as usize).min(volumes.saturating_sub(1));
    (1..=count).map(|k| (0..volumes).map(|i| (PI * k as f64 * (i as f64 + 0.5) / length).cos()).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_may_match_nothing_but_a_name_may_not() {
        let table = Table::parse(b"trans_x\ttrans_x_power2\tcsf\n1\tn/a\t3\n4\t5\t6\n", "confounds.tsv").unwrap();
        let pick = |wanted: &[&str], volumes| {
            confounds(&table, &wanted.iter().map(|name| name.to_string()).collect::<Vec<_>>(), volumes)
        };
        let expected = [("trans_x_power2".to_owned(), vec![0.0, 5.0]), ("trans_x".to_owned(), vec![1.0, 4.0])];
        assert_eq!(pick(&["t*_x*2", "trans_*", "outlier*"], 2).unwrap(), expected);
        assert!(pick(&["white_matter"], 2).is_err());
        assert!(pick(&["csf"], 3).unwrap_err().to_string().contains("confounds.tsv has 2 rows"));
    }

    #[test]
    fn cosines_reach_the_cutoff() {
        let counts = [(100, 2.0, 0.01), (121, 2.5, 0.01), (100, 2.0, 0.0), (5, 2.0, 9.0)];
        assert_eq!(counts.map(|(volumes, tr, high_pass)| cosines(volumes, tr, high_pass).len()), [4, 6, 0, 4]);
    }
}
