//! Amounts of memory and time, as users write them in study files, cluster files and flags.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MEMORY_UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];
const TIME_UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)];

/// Bytes, written as `500M` or `1.5G` in powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(pub u64);

/// A duration, written as seconds, `90m`, `20h`, `2d`, `04:00:00` or `1-12:00:00`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub u64);

/// A number with one of `units`, rounded up.
fn scaled(text: &str, units: &[(char, u64)]) -> Option<u64> {
    let (number, unit) =
        units.iter().find_map(|&(letter, unit)| Some((text.strip_suffix(letter.to_ascii_lowercase())?, unit)))?;
    let amount = number.trim().parse::<f64>().ok()? * unit as f64;
    (0.0..1e17).contains(&amount).then_some(amount.ceil() as u64)
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let short = lower.strip_suffix("ib").or(lower.strip_suffix('b')).unwrap_or(&lower);
        let bytes = scaled(short, &MEMORY_UNITS).filter(|&bytes| bytes > 0);
        bytes.map(Self).ok_or_else(|| format!("`{text}` is no amount of memory; write it as \"500M\" or \"1.5G\""))
    }
}

impl Seconds {
    /// Slurm reads `30:00` as minutes and people as hours, so only the form with three fields is taken.
    fn from_clock(text: &str) -> Option<u64> {
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let fields = std::iter::once(days).chain(clock.split(':')).map(|field| field.parse::<u32>().ok());
        let fields: [u32; 4] = fields.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(fields.iter().zip(TIME_UNITS).map(|(&count, (_, unit))| u64::from(count) * unit).sum())
    }
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let seconds = scaled(&lower, &TIME_UNITS).or_else(|| scaled(&format!("{lower}s"), &TIME_UNITS));
        seconds.or_else(|| Self::from_clock(&lower)).map(Self).ok_or_else(|| {
            format!("`{text}` is no time; write seconds, or \"90m\", \"20h\", \"2d\", \"04:00:00\" or \"1-12:00:00\"")
        })
    }
}

impl fmt::Display for Memory {
    /// Rounded to three decimals.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (letter, unit) = MEMORY_UNITS.into_iter().find(|&(_, unit)| self.0 >= unit).unwrap_or(MEMORY_UNITS[3]);
        write!(f, "{}{letter}", (self.0 as f64 / unit as f64 * 1e3).round() / 1e3)
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = TIME_UNITS.into_iter().find(|&(_, unit)| self.0 >= unit && self.0.is_multiple_of(unit));
        let (letter, unit) = whole.unwrap_or(TIME_UNITS[3]);
        write!(f, "{}{letter}", self.0 / unit)
    }
}

struct TextOrNumber<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for TextOrNumber<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number with a unit, in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! written_as_text {
    ($unit:ident, $types:tt) => {
        impl Serialize for $unit {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(TextOrNumber(PhantomData))
            }
        }

        impl JsonSchema for $unit {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($unit).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": $types })
            }
        }
    };
}

written_as_text!(Memory, "string");
written_as_text!(Seconds, ["string", "number"]);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_in_powers_of_1024_and_needs_a_unit() {
        for (text, bytes) in [("500M", 500 << 20), ("1.5G", 3 << 29), ("2 gb", 2 << 30), ("1TiB", 1 << 40)] {
            assert_eq!(text.parse(), Ok(Memory(bytes)));
        }
        for text in ["500", "0G", "-1G", "G", "nanG", "1e30G"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
        assert_eq!(Memory(3 << 29).to_string(), "1.5G");
    }

    #[test]
    fn times_have_one_reading() {
        for (text, seconds) in
            [("60", 60), ("90m", 5400), ("1.5H", 5400), ("2d", 172_800), ("1-12:00:00", 129_600), ("04:00:30", 14_430)]
        {
            assert_eq!(text.parse(), Ok(Seconds(seconds)));
        }
        for text in ["30:00", "1-12", "-5", "soon", ""] {
            assert!(text.parse::<Seconds>().is_err(), "{text}");
        }
        assert_eq!(Seconds(5400).to_string(), "90m");
    }
}
