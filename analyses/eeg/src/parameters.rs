//! Checks and defaults that several steps share.

use cohortex_task::{Result, invalid};

const PERMUTATION_LIMIT: u64 = 1_000_000;

pub fn default_alpha() -> f64 {
    0.05
}

pub fn require(holds: bool, key: &str, message: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(key, message)) }
}

pub fn positive(key: &str, value: Option<f64>) -> Result<()> {
    require(value.is_none_or(|value| value > 0.0 && value.is_finite()), key, format!("`{key}` must be above 0"))
}

pub fn probability(key: &str, value: f64) -> Result<()> {
    require(value > 0.0 && value < 1.0, key, format!("`{key}` must lie between 0 and 1"))
}

pub fn permutations(count: u64) -> Result<()> {
    require(count <= PERMUTATION_LIMIT, "permutations", format!("the limit is {PERMUTATION_LIMIT} permutations"))
}

/// Names that become part of a file's or a column's name.
pub fn names<'a>(key: &str, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = Vec::new();
    for name in names {
        let is_plain = !name.is_empty() && !name.contains(|c: char| c.is_control() || "/\\:*?\"<>|#".contains(c));
        require(is_plain, key, format!("`{name}` names a result, so it cannot be empty or hold signs such as `/`"))?;
        require(!seen.contains(&name.to_lowercase()), key, format!("`{name}` is given twice, and names a result"))?;
        seen.push(name.to_lowercase());
    }
    Ok(())
}
