//! Small pieces of what people read.

use chrono::DateTime;
pub use cohortex_task::text::{count, flatten_parameters, size_text, time_text};

/// Such as `2027-01-03T03:18:34Z`.
pub fn instant(seconds: f64) -> String {
    format!("{:?}", DateTime::from_timestamp(seconds as i64, 0).unwrap_or_default())
}

/// Users' names on one line, without the characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The first few different items.
pub fn some_of<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let items: Vec<_> = items
        .into_iter()
        .filter(|item| !item.is_empty())
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect();
    match items.len() {
        ..=3 => items.join(", "),
        all => format!("{} and {} more", items[..2].join(", "), all - 2),
    }
}
