//! Quantities and parameters as messages and pages word them.

use serde_json::Value;

/// Such as `40,000 subjects`.
pub fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {noun}{}", groups.join(","), if number == 1 { "" } else { "s" })
}

pub fn size_text(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", (bytes as f64 / 1024f64.powi(power as i32) * 10.0).round() / 10.0)
}

pub fn time_text(seconds: f64) -> String {
    match seconds {
        ..0.1 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// A JSON object as the dotted keys and values of a study file. What is not set is left out.
pub fn flatten_parameters(json: &str) -> Vec<(String, String)> {
    fn flatten(key: &str, value: &Value, rows: &mut Vec<(String, String)>) {
        match value {
            Value::Null => {}
            Value::Object(table) => {
                let dot = if key.is_empty() { "" } else { "." };
                table.iter().for_each(|(name, value)| flatten(&format!("{key}{dot}{name}"), value, rows));
            }
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(Value::to_string).collect();
                rows.push((key.into(), format!("[{}]", items.join(", "))));
            }
            scalar => rows.push((key.into(), scalar.to_string())),
        }
    }
    let mut rows = Vec::new();
    flatten("", &serde_json::from_str(json).unwrap_or_default(), &mut rows);
    rows
}

/// A path as a URL writes it. Whatever its names, it gains no scheme, query or fragment.
pub fn escape_path(path: &str) -> String {
    let mut escaped = String::with_capacity(path.len());
    for byte in path.bytes() {
        match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.' | b'/' => escaped.push(byte as char),
            _ => escaped += &format!("%{byte:02X}"),
        }
    }
    escaped
}
