//! Subjects, sessions and runs, and which of them a step may use.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The id of a subject, session or run. Digits sort as numbers: 2 before 10.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Label(Arc<str>);

impl Label {
    /// A subject's id, less any `sub-`.
    pub fn subject(text: &str) -> Self {
        text.strip_prefix("sub-").unwrap_or(text).into()
    }

    /// Whether the two differ at most in the zeros that pad their numbers.
    pub fn same_number(&self, other: &Label) -> bool {
        natural_order(self, other).is_eq()
    }
}

fn natural_order(a: &str, b: &str) -> Ordering {
    fn number(text: &[u8]) -> (&[u8], &[u8]) {
        let (digits, rest) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit()).count());
        (&digits[digits.iter().take_while(|&&c| c == b'0').count()..], rest)
    }
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    loop {
        let order;
        (order, a, b) = match (a.first(), b.first()) {
            (Some(x), Some(y)) if x.is_ascii_digit() && y.is_ascii_digit() => {
                let ((x, a), (y, b)) = (number(a), number(b));
                ((x.len(), x).cmp(&(y.len(), y)), a, b)
            }
            (Some(x), Some(y)) => (x.cmp(y), &a[1..], &b[1..]),
            (x, y) => return x.cmp(&y),
        };
        if order.is_ne() {
            return order;
        }
    }
}

impl Ord for Label {
    fn cmp(&self, other: &Self) -> Ordering {
        let (a, b) = (self.as_bytes(), other.as_bytes());
        // The ids of a cohort mostly have one width and differ in their last digits.
        if a.len() == b.len() {
            let Some(at) = a.iter().zip(b).position(|(x, y)| x != y) else { return Ordering::Equal };
            if a[at..].iter().chain(&b[at..]).all(u8::is_ascii_digit) {
                return a[at].cmp(&b[at]);
            }
        }
        natural_order(self, other).then_with(|| a.cmp(b))
    }
}

impl PartialOrd for Label {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Deref for Label {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self)
    }
}

/// Whose a file or task is. It displays as `sub-01 run-2`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Labels {
    pub subject: Option<Label>,
    pub session: Option<Label>,
    pub run: Option<Label>,
}

impl Labels {
    pub fn of_subject(subject: Label) -> Self {
        Self { subject: Some(subject), ..Self::default() }
    }

    /// The run as results name it: `<session>-<run>` where there are both.
    pub fn run_id(&self) -> Option<Label> {
        match (&self.session, &self.run) {
            (Some(session), Some(run)) => Some(format!("{session}-{run}").as_str().into()),
            (session, run) => session.clone().or_else(|| run.clone()),
        }
    }

    /// Whether the two agree in every label that both have.
    pub fn pairs_with(&self, other: &Labels) -> bool {
        let numbers_agree = |a: &Option<Label>, b: &Option<Label>| match (a, b) {
            (Some(a), Some(b)) => a.same_number(b),
            _ => true,
        };
        (self.subject.is_none() || other.subject.is_none() || self.subject == other.subject)
            && numbers_agree(&self.session, &other.session)
            && numbers_agree(&self.run, &other.run)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.subject, self.run_id()) {
            (Some(subject), Some(run)) => write!(f, "sub-{subject} run-{run}"),
            (Some(subject), None) => write!(f, "sub-{subject}"),
            (None, Some(run)) => write!(f, "run-{run}"),
            (None, None) => Ok(()),
        }
    }
}

/// An entry of `exclude`: it covers whatever has all of its labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclusion(pub Labels);

impl Exclusion {
    pub fn covers(&self, labels: &Labels) -> bool {
        let Labels { subject, session, run } = &self.0;
        let same = |wanted: &Label, found: &Option<Label>| found.as_ref().is_some_and(|id| id.same_number(wanted));
        (subject.is_none() || *subject == labels.subject)
            && session.as_ref().is_none_or(|session| same(session, &labels.session))
            && run.as_ref().is_none_or(|run| same(run, &labels.run) || same(run, &labels.run_id()))
    }
}

/// Who a step may use, after `subjects`, `exclude` and the selection rules that it inherits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    /// All of these are expected, and nobody else. Without it, whoever the inputs have.
    pub only: Option<BTreeSet<Label>>,
    pub excluded_subjects: BTreeSet<Label>,
    pub excluded_runs: Vec<Exclusion>,
}

impl Membership {
    pub fn has_subject(&self, subject: &Label) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(subject)) && !self.excluded_subjects.contains(subject)
    }

    pub fn includes(&self, labels: &Labels) -> bool {
        labels.subject.as_ref().is_none_or(|subject| self.has_subject(subject))
            && !self.excluded_runs.iter().any(|exclusion| exclusion.covers(labels))
    }

    /// The subjects that must be there.
    pub fn expected(&self) -> impl Iterator<Item = &Label> {
        self.only.iter().flatten().filter(|subject| !self.excluded_subjects.contains(subject))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(subject: &str, session: &str, run: &str) -> Labels {
        let some = |text: &str| (!text.is_empty()).then(|| text.into());
        Labels { subject: some(subject), session: some(session), run: some(run) }
    }

    #[test]
    fn digits_sort_as_numbers() {
        let mut ids = ["ctl10", "10", "2", "ctl3", "02", "1"].map(Label::from);
        ids.sort();
        assert_eq!(ids, ["1", "02", "2", "10", "ctl3", "ctl10"].map(Label::from));
    }

    #[test]
    fn the_short_cut_agrees_with_the_full_order() {
        let ids: Vec<String> =
            (0..256).map(|n| (0..4).map(|place| ['0', '1', '9', 'a'][n >> (2 * place) & 3]).collect()).collect();
        for (a, b) in ids.iter().flat_map(|a| ids.iter().map(move |b| (a.as_str(), b.as_str()))) {
            assert_eq!(Label::from(a).cmp(&b.into()), natural_order(a, b).then(a.cmp(b)), "{a} {b}");
        }
    }

    #[test]
    fn an_exclusion_covers_only_what_has_its_labels() {
        let run = Exclusion(labels("09", "", "2"));
        assert!(run.covers(&labels("09", "", "02")) && run.covers(&labels("09", "pre", "2")));
        assert!(!run.covers(&labels("09", "", "")) && !run.covers(&labels("9", "", "2")));
        assert!(Exclusion(labels("09", "", "pre-2")).covers(&labels("09", "pre", "2")));
    }
}
