//! Checks and forms that the steps' parameters share.

use cohortex_task::{Result, invalid};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub fn require(holds: bool, key: &str, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(key, format!("`{}` {message}", key.rsplit('.').next().unwrap_or(key)))) }
}

pub fn check_tr(tr: Option<f64>) -> Result<()> {
    require(tr.is_none_or(|tr| (0.01..=30.0).contains(&tr)), "tr", "is in seconds, from 0.01 to 30")
}

pub fn check_smooth(fwhm: f64) -> Result<()> {
    require((0.0..=100.0).contains(&fwhm), "smooth", "is a width in millimetres, from 0 to 100")
}

pub fn check_high_pass(cutoff: f64) -> Result<()> {
    require((0.0..1.0).contains(&cutoff), "high_pass", "is in Hz, from 0 to under 1: for a period of 128 s, 0.0078125")
}

/// A cutoff must leave something of the series.
pub fn check_cutoff(cutoff: f64, tr: f64, series: &str) -> Result<()> {
    cohortex_task::ensure!(
        2.0 * tr * cutoff < 1.0,
        "`high_pass` is {cutoff} Hz, but with a repetition time of {tr} s {series} holds nothing above {} Hz",
        0.5 / tr
    );
    Ok(())
}

/// For names that become part of a file's.
pub fn check_names<'a>(table: &str, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let is_plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-+".contains(c));
    match names.into_iter().find(|name| !is_plain(name)) {
        Some(name) => Err(invalid(
            format!("{table}.{name}"),
            format!("`{name}` names result files, so it may hold only letters, digits, `_`, `-` and `+`"),
        )),
        None => Ok(()),
    }
}

/// Reads a parameter that has several forms. Unlike an untagged enum, it keeps the chosen form's error.
pub fn by_form<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    choose: impl FnOnce(Value) -> serde_json::Result<T>,
) -> Result<T, D::Error> {
    choose(Value::deserialize(deserializer)?).map_err(de::Error::custom)
}

pub fn read<T: DeserializeOwned>(value: Value) -> serde_json::Result<T> {
    serde_json::from_value(value)
}
