//! The errors whose type decides what happens next. Any other error is bad input, and fails its task or subject.

use thiserror::Error;

/// Why a value does not exist. The cause was recorded where it arose, so a plan only passes this on with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Error)]
pub enum Blocked {
    #[error("waits for a task that has not run")]
    Pending,
    #[error("depends on a task that failed")]
    Failed,
}

/// Attach one to a job's error, with `context`, when the input is not to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum Cause {
    /// Preemption, a worker's end or a storage hiccup: the task is tried again.
    #[error("interrupted")]
    Interrupted,
    /// The task is tried again with more.
    #[error("out of memory")]
    OutOfMemory,
    /// The run pauses until there is room.
    #[error("no space left")]
    StoreFull,
}

/// A mistake in the study file, shown with the line of `key`.
#[derive(Clone, Debug, Error)]
#[error("{message}")]
pub struct Invalid {
    /// The path within the step's table, such as `model.fade.sigma`.
    pub key: String,
    pub message: String,
}

pub fn invalid(key: impl Into<String>, message: impl Into<String>) -> anyhow::Error {
    Invalid { key: key.into(), message: message.into() }.into()
}

/// The candidate most like `name`, ignoring letter case.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let distance = |candidate: &&str| {
        let candidate = candidate.to_lowercase();
        let unlike = 1.0 - strsim::normalized_damerau_levenshtein(&name, &candidate);
        let apart = 1.0 - strsim::jaro_winkler(&name, &candidate);
        ((unlike + apart) * 1e6) as u64
    };
    candidates.into_iter().min_by_key(distance)
}

/// The end of a message about an unknown name: "; the nearest is `x`", or nothing without candidates.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|best| format!("; the nearest is `{best}`")).unwrap_or_default()
}
