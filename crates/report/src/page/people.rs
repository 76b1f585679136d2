//! Lists of subjects, and of what was said about them, that stay readable for a large cohort.

use std::collections::HashMap;

use cohortex_task::Label;
use cohortex_task::outline::Note;

/// Past this many different messages, the rest name only whom they concern.
const MESSAGES: usize = 100;
const NAMED_AT_ONCE: usize = 6;

/// Such as `01 to 12, 14, ctl3`.
pub fn ranges(subjects: &[Label]) -> String {
    let follows = |a: &Label, b: &Label| {
        let (stem, digits) = a.split_at(a.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let next = digits.parse::<u64>().ok().and_then(|number| number.checked_add(1));
        next.is_some_and(|next| **b == format!("{stem}{next:0width$}", width = digits.len()))
    };
    let describe = |run: &[Label]| match run {
        [first, _, _, .., last] => format!("{first} to {last}"),
        few => few.iter().map(|subject| &**subject).collect::<Vec<_>>().join(", "),
    };
    subjects.chunk_by(follows).map(describe).collect::<Vec<_>>().join(", ")
}

/// One message, and everybody whom it concerns.
pub struct Remark<'a> {
    pub message: &'a str,
    about: Vec<&'a str>,
}

impl Remark<'_> {
    pub fn first_names(&self) -> String {
        self.about[..self.about.len().min(NAMED_AT_ONCE)].join(", ")
    }

    pub fn other_names(&self) -> &[&str] {
        self.about.get(NAMED_AT_ONCE..).unwrap_or_default()
    }
}

pub struct Remarks<'a>(pub Vec<Remark<'a>>);

impl<'a> Remarks<'a> {
    pub fn of(notes: &'a [Note]) -> Self {
        let (mut remarks, mut places) = (Vec::new(), HashMap::new());
        for note in notes {
            let known = remarks.len() < MESSAGES || places.contains_key(note.message.as_str());
            let message = if known { &note.message } else { "Further messages, which are too many to show here." };
            let place = *places.entry(message).or_insert_with(|| {
                remarks.push(Remark { message, about: Vec::new() });
                remarks.len() - 1
            });
            remarks[place].about.extend(Some(note.about.as_str()).filter(|about| !about.is_empty()));
        }
        Self(remarks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_runs_become_ranges() {
        let subjects =
            ["08", "09", "10", "11", "13", "14", "015", "ctl1", "ctl2", "ctl3", "ctl4", "x"].map(Label::from);
        assert_eq!(ranges(&subjects), "08 to 11, 13, 14, 015, ctl1 to ctl4, x");
    }
}
