//! A column of cells, and how values are spelled in one.

use std::collections::HashMap;
use std::fmt::Write;

use cohortex_task::Label;

/// A value that a table can hold. NaN, `None` and empty text are missing.
pub trait Cell {
    fn write(&self, text: &mut String);
}

macro_rules! cells {
    (floats: $($float:ty),*; displayed: $($displayed:ty),*) => {
        $(impl Cell for $float {
            /// The shortest spelling that reads back exactly.
            fn write(&self, text: &mut String) {
                if !self.is_nan() {
                    let mut buffer = zmij::Buffer::new();
                    let digits = buffer.format(*self + 0.0);
                    text.push_str(digits.strip_suffix(".0").unwrap_or(digits));
                }
            }
        })*
        $(impl Cell for $displayed {
            fn write(&self, text: &mut String) {
                write!(text, "{self}").expect("a string takes any text");
            }
        })*
    };
}

cells!(floats: f32, f64; displayed: u8, u16, u32, u64, usize, i32, i64, Label);

impl Cell for str {
    fn write(&self, text: &mut String) {
        text.push_str(self);
    }
}

impl Cell for String {
    fn write(&self, text: &mut String) {
        text.push_str(self);
    }
}

impl Cell for bool {
    fn write(&self, text: &mut String) {
        text.push(if *self { '1' } else { '0' });
    }
}

impl<T: Cell> Cell for Option<T> {
    fn write(&self, text: &mut String) {
        if let Some(value) = self {
            value.write(text);
        }
    }
}

impl<T: Cell + ?Sized> Cell for &T {
    fn write(&self, text: &mut String) {
        T::write(self, text);
    }
}

/// A value as a table spells it; empty if it is missing.
pub fn spell(value: impl Cell) -> String {
    let mut text = String::new();
    value.write(&mut text);
    text
}

/// A cell's number: NaN if it is missing, `None` if it is other text.
pub fn number(cell: &str) -> Option<f64> {
    if cell.is_empty() { Some(f64::NAN) } else { cell.parse().ok().filter(|value: &f64| !value.is_nan()) }
}

/// Whether two cells are the same text or the same number.
pub fn same_value(a: &str, b: &str) -> bool {
    a == b || number(a).is_some_and(|a| number(b) == Some(a))
}

/// Cells as text, so that ids such as `01` and numbers pass through unchanged. A missing cell is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    pub(super) text: String,
    ends: Vec<usize>,
}

impl Column {
    pub fn repeat(value: impl Cell, count: usize) -> Self {
        let cell = spell(value);
        Self { text: cell.repeat(count), ends: (1..=count).map(|row| row * cell.len()).collect() }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, row: usize) -> &str {
        let start = if row == 0 { 0 } else { self.ends[row - 1] };
        &self.text[start..self.ends[row]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }

    #[inline]
    pub fn push(&mut self, value: impl Cell) {
        value.write(&mut self.text);
        self.ends.push(self.text.len());
    }

    pub fn take(&self, rows: &[usize]) -> Self {
        rows.iter().map(|&row| self.get(row)).collect()
    }

    pub(super) fn append(&mut self, other: &Column) {
        self.ends.extend(other.ends.iter().map(|end| end + self.text.len()));
        self.text.push_str(&other.text);
    }

    pub(super) fn pad_to(&mut self, rows: usize) {
        self.ends.resize(rows, self.text.len());
    }

    /// The distinct values: by value if all are numbers (`1` and `1.0` are then one), else by code point.
    pub fn levels(&self) -> Levels {
        let mut seen = HashMap::new();
        let mut spellings = Vec::new();
        let mut first_seen = |cell| {
            *seen.entry(cell).or_insert_with(|| {
                spellings.push(cell);
                spellings.len() - 1
            })
        };
        let codes: Vec<_> = self.iter().map(|cell| (!cell.is_empty()).then(|| first_seen(cell))).collect();
        let values: Option<Vec<f64>> = spellings.iter().map(|cell| Some(number(cell)? + 0.0)).collect();
        let compare = |&a: &usize, &b: &usize| match &values {
            Some(values) => values[a].total_cmp(&values[b]),
            None => spellings[a].cmp(spellings[b]),
        };
        let mut order: Vec<usize> = (0..spellings.len()).collect();
        order.sort_by(compare);
        let (mut names, mut rank) = (Vec::new(), vec![0; order.len()]);
        for alike in order.chunk_by(|a, b| compare(a, b).is_eq()) {
            alike.iter().for_each(|&spelling| rank[spelling] = names.len());
            names.push(spellings[alike[0]].to_owned());
        }
        Levels { names, codes: codes.into_iter().map(|code| code.map(|spelling| rank[spelling])).collect() }
    }
}

impl<T: Cell> FromIterator<T> for Column {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let values = values.into_iter();
        let mut column = Self { text: String::new(), ends: Vec::with_capacity(values.size_hint().0) };
        values.for_each(|value| column.push(value));
        column
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    pub names: Vec<String>,
    /// Each row's index in `names`; `None` where the cell is missing.
    pub codes: Vec<Option<usize>>,
}

impl Levels {
    /// The rows of each level.
    pub fn rows(&self) -> Vec<Vec<usize>> {
        let mut rows = vec![Vec::new(); self.names.len()];
        for (row, code) in self.codes.iter().enumerate() {
            if let Some(code) = code {
                rows[*code].push(row);
            }
        }
        rows
    }
}
