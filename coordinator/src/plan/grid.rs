//! How far each subject has come in each step.

use std::collections::HashMap;

use cohortex_task::outline::Note;
use cohortex_task::{Blocked, Bytes, Label, Labels};
use serde::{Deserialize, Serialize};

use super::Plan;

/// Of a subject's several results, the one that comes last here decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The step does not have the subject.
    Absent,
    Done,
    Waiting,
    Blocked,
    Failed,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Grid {
    pub subjects: Vec<Label>,
    /// Each step that has subjects, and a [`Standing`] for every subject.
    pub steps: Vec<(String, Bytes)>,
}

/// Whether a scope's text, such as `sub-01 run-2`, is of this subject.
pub fn is_about(about: &str, subject: &str) -> bool {
    let rest = about.strip_prefix("sub-").and_then(|rest| rest.strip_prefix(subject));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
}

impl Plan<'_> {
    pub fn grid(&self) -> Grid {
        let states: Vec<_> = self.board.steps.iter().map(|state| state.borrow()).collect();
        let mut subjects: Vec<Label> = Vec::new();
        for state in &states {
            if !state.enrolled.keys().eq(&subjects) {
                subjects.extend(state.enrolled.keys().cloned());
                subjects.sort();
                subjects.dedup();
            }
        }
        let places: HashMap<&Label, usize> = subjects.iter().zip(0..).collect();
        let standing = |outcome: Option<Result<(), Blocked>>| match outcome {
            Some(Ok(())) => Standing::Done,
            Some(Err(Blocked::Failed)) => Standing::Blocked,
            _ => Standing::Waiting,
        };
        let mut steps = Vec::new();
        for (step, state) in self.board.study.steps.iter().zip(&states).filter(|(_, state)| !state.enrolled.is_empty())
        {
            let mut row = vec![Standing::Absent; subjects.len()];
            let planned = state.enrolled.iter().map(|(subject, outcome)| (subject, Some(*outcome)));
            let published = state.published.iter().filter_map(|result| {
                Some((
                    result.labels.subject.as_ref()?,
                    result.publication.blob.outcome().map(|outcome| outcome.map(drop)),
                ))
            });
            for (subject, outcome) in planned.chain(published) {
                if let Some(&place) = places.get(subject) {
                    row[place] = row[place].max(standing(outcome));
                }
            }
            for (subject, cell) in subjects.iter().zip(&mut row).filter(|(_, cell)| **cell > Standing::Done) {
                let first = || Note { about: Labels::of_subject(subject.clone()).to_string(), message: String::new() };
                if !state.failures.is_empty()
                    && state.failures.range(first()..).next().is_some_and(|note| is_about(&note.about, subject))
                {
                    *cell = Standing::Failed;
                }
            }
            steps.push((step.name.clone(), row.into_iter().map(|cell| cell as u8).collect()));
        }
        Grid { subjects, steps }
    }
}
