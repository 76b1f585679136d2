//! The 10-05 system (Oostenveld and Praamstra 2001), computed from its definition on a sphere.
//!
//! Fpz, T7, Oz and T8 lie on the equator, so a step of 10% between nasion and inion is 22.5°.

use super::{Point, cross, dot, unit};

/// The rows from nasion to inion, 5% apart, with their other name near the ears.
const ROWS: [[&str; 2]; 21] = [
    ["N", "N"],
    ["NFP", "NFP"],
    ["FP", "FP"],
    ["AFP", "AFP"],
    ["AF", "AF"],
    ["AFF", "AFF"],
    ["F", "F"],
    ["FFC", "FFT"],
    ["FC", "FT"],
    ["FCC", "FTT"],
    ["C", "T"],
    ["CCP", "TTP"],
    ["CP", "TP"],
    ["CPP", "TPP"],
    ["P", "P"],
    ["PPO", "PPO"],
    ["PO", "PO"],
    ["POO", "POO"],
    ["O", "O"],
    ["OI", "OI"],
    ["I", "I"],
];

const OLDER_NAMES: [(&str, &str); 8] =
    [("T3", "T7"), ("T4", "T8"), ("T5", "P7"), ("T6", "P8"), ("A1", "T9"), ("A2", "T10"), ("O9", "I1"), ("O10", "I2")];

/// From degrees down from the vertex, and clockwise from the nose.
fn at(polar: f64, azimuth: f64) -> Point {
    let ((across, up), (right, front)) = (polar.to_radians().sin_cos(), azimuth.to_radians().sin_cos());
    [across * right, across * front, up]
}

/// The position of a name in any letter case. Clinical spellings such as `EEG Fp1-REF` count too.
pub fn position(name: &str) -> Option<Point> {
    let name = name.trim().trim_end_matches('.').to_ascii_uppercase();
    let name = name.strip_prefix("EEG ").unwrap_or(&name);
    let name = ["-REF", "-LE", "-AVG", "-A1", "-A2", "-M1", "-M2"]
        .iter()
        .find_map(|end| name.strip_suffix(end))
        .unwrap_or(name);
    let name = OLDER_NAMES.iter().find(|(older, _)| *older == name).map_or(name, |(_, newer)| newer);
    // The mastoids are no part of the system; they lie behind and below the ears.
    if let Some(side) = [("M1", -1.0), ("M2", 1.0)].iter().find_map(|&(own, side)| (own == name).then_some(side)) {
        return Some(at(120.0, side * 112.5));
    }

    let (letters, place) = name.split_at(name.find(|c: char| c.is_ascii_digit() || c == 'Z')?);
    let row = ROWS.iter().position(|names| names.contains(&letters))? as f64;
    let midline = at(112.5 - 11.25 * row, 0.0);
    if place == "Z" {
        return Some(midline);
    }
    let number: u8 =
        place.strip_suffix('H').unwrap_or(place).parse().ok().filter(|number| (1..=10).contains(number))?;
    let side = if number.is_multiple_of(2) { 1.0 } else { -1.0 };
    // An `h` is half a step nearer the midline.
    let steps = f64::from(number.div_ceil(2)) - if place.ends_with('H') { 0.5 } else { 0.0 };
    let from_the_middle = (row - 10.0).abs();
    if from_the_middle >= 8.0 {
        // The outermost rows run around the head, and have only the numbers 1 and 2.
        let azimuth = if row < 10.0 { 18.0 * steps } else { 180.0 - 18.0 * steps };
        return (steps <= 1.0).then(|| at(11.25 * from_the_middle, side * azimuth));
    }
    let outer = |steps: f64| at(22.5 * steps, side * 9.0 * row);
    Some(if steps >= 4.0 { outer(steps) } else { along_row(midline, outer(4.0), steps / 4.0) })
}

/// A share of the way from a row's midline electrode to its 7 or 8, on the circle through all three.
fn along_row(midline: Point, end: Point, share: f64) -> Point {
    let axis = unit(cross([1.0, 0.0, 0.0], [0.0, end[1] - midline[1], end[2] - midline[2]]));
    let centre = axis.map(|part| part * dot(axis, midline));
    let up: Point = std::array::from_fn(|i| midline[i] - centre[i]);
    let radius = dot(up, up).sqrt();
    let (sin, cos) = (share * end[0].atan2(dot(up, end) / radius)).sin_cos();
    [radius * sin, centre[1] + up[1] * cos, centre[2] + up[2] * cos]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn degrees(a: Point, b: Point) -> f64 {
        dot(a, b).min(1.0).acos().to_degrees()
    }

    fn apart(a: &str, b: &str) -> f64 {
        degrees(position(a).unwrap(), position(b).unwrap())
    }

    #[test]
    fn positions_are_those_that_caps_are_sold_with() {
        // The angles in BrainVision's headers, which are whole degrees.
        for (name, polar, azimuth) in
            [("F3", 60.0, -39.0), ("P4", 60.0, 141.0), ("FC1", 31.0, -44.0), ("CP6", 69.0, 111.0)]
        {
            assert!(degrees(position(name).unwrap(), at(polar, azimuth)) < 1.0, "{name}");
        }
        assert!(
            degrees(position("Fp2").unwrap(), at(90.0, 18.0)) + degrees(position("T7").unwrap(), [-1.0, 0.0, 0.0])
                < 1e-4
        );
    }

    #[test]
    fn rows_are_divided_evenly() {
        assert!((apart("Fz", "F1") - apart("F5", "F7")).abs() < 1e-6 && (apart("Cz", "C3") - 45.0).abs() < 1e-6);
        assert!(
            (apart("FCCz", "FCC2h") - apart("FCC6", "FTT8h")).abs() < 1e-6 && (apart("Oz", "Iz") - 22.5).abs() < 1e-6
        );
    }

    #[test]
    fn spellings_are_understood() {
        assert!(apart("EEG T5-REF", "p7.") < 1e-4);
        assert!(["E12", "Fp3", "C11", "EOG1", "Fp1-F7", "", "Z", "Cz2"].iter().all(|name| position(name).is_none()));
    }
}
