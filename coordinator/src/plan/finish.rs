//! What a pass has come to: its status and its results.

use std::rc::Rc;

use anyhow::{Result, ensure};
use cohortex_proto::{self as proto, RunStatus, StepStatus};
use cohortex_task::outline::Note;
use cohortex_task::{Blob, NodeId, Role, encoding};

use super::Plan;
use super::step::Tally;
use crate::db::Pace;
use crate::record::ResultFile;
use crate::results::is_plain_name;

const NOTES_IN_STATUS: usize = 100;

impl Tally {
    /// The seconds that one task takes, as this pass or earlier runs have measured it.
    fn pace(&self, history: &[Pace]) -> Option<f64> {
        let own = (self.counts.executed > 0).then(|| self.seconds / self.counts.executed as f64);
        let of_op = || history.iter().filter(|pace| pace.op == self.kind.op);
        let similar = || of_op().next().filter(|_| self.role != Role::Program);
        own.or_else(|| of_op().find(|pace| pace.step == self.kind.step).or_else(similar).map(|pace| pace.seconds))
    }
}

impl Plan<'_> {
    /// Seconds that this pass's tasks have run for, chores included.
    pub fn busy_seconds(&self) -> f64 {
        self.board
            .steps
            .iter()
            .map(|step| step.borrow().tallies.iter().map(|tally| tally.seconds * f64::from(tally.cores)).sum::<f64>())
            .sum()
    }

    /// Fills in the steps, counts and notes.
    pub fn describe(&self, status: &mut RunStatus, history: &[Pace]) {
        let study = &self.board.study;
        (status.steps, status.failures, status.warnings) = Default::default();
        (status.failure_count, status.warning_count) = (0, 0);
        // A guess for tasks of a kind that has not run yet.
        let executed: u64 = self.board.steps.iter().map(|step| step.borrow().counts().executed).sum();
        let usual_pace = if executed == 0 { 1.0 } else { self.busy_seconds() / executed as f64 };
        for (index, state) in self.board.steps.iter().enumerate() {
            let (state, name) = (state.borrow(), self.board.step_name(index));
            for (notes, shown, count) in [
                (&state.failures, &mut status.failures, &mut status.failure_count),
                (&state.warnings, &mut status.warnings, &mut status.warning_count),
            ] {
                *count += notes.len() as u64;
                let first = notes.iter().take(NOTES_IN_STATUS - shown.len()).cloned();
                shown.extend(first.map(|Note { about, message }| proto::Note { step: name.into(), about, message }));
            }
            let Some(step) = study.steps.get(index) else { break };
            let left = |tally: &Tally| (tally.counts.total - tally.counts.settled()) as f64 * f64::from(tally.cores);
            let unfinished = || {
                state
                    .tallies
                    .iter()
                    .filter(|tally| matches!(tally.role, Role::Analysis | Role::Program) && left(tally) > 0.0)
            };
            let has_unsized = state.tallies.iter().any(|tally| tally.unsized_series > 0 && left(tally) > 0.0);
            status.steps.push(StepStatus {
                name: name.into(),
                analysis: step.analysis.into(),
                tasks: Some(state.counts()),
                needs: step.needs.iter().map(|&need| study.steps[need].name.clone()).collect(),
                waits_for: state.waits_for.clone().or(has_unsized.then(|| "the size of its blocks of draws".into())),
                core_seconds: unfinished()
                    .fold(0.0, |sum, tally| sum + left(tally) * tally.pace(history).unwrap_or(usual_pace)),
                measured: unfinished().all(|tally| tally.pace(history).is_some()),
                reasons: Vec::new(),
            });
        }
        status.tasks = Some(
            status.steps.iter().filter_map(|step| step.tasks).fold(Default::default(), |sum, counts| sum + counts),
        );
    }

    /// Notes the mistakes that show only once the steps are finished.
    pub(super) fn check_results(&self) {
        self.board.check_exclusions(true);
        for index in 0..self.board.study.steps.len() {
            let state = self.board.steps[index].borrow();
            let mut paths: Vec<_> = state
                .published
                .iter()
                .filter(|result| !result.publication.hidden)
                .map(|result| result.path.clone())
                .collect();
            drop(state);
            paths.sort_unstable();
            if let Some(twins) = paths.windows(2).find(|pair| pair[0] == pair[1]) {
                self.board.failure(
                    index,
                    String::new(),
                    format!("two results are both named {}; rename a model or contrast", twins[0]),
                );
                let is_single =
                    |path: &Rc<str>| paths.get(paths.partition_point(|other| other < path) + 1) != Some(path);
                self.board.steps[index].borrow_mut().published.retain(|result| is_single(&result.path));
            }
        }
    }

    /// Sorted by path, each with the nodes that made it.
    pub(crate) fn results(&mut self) -> Result<Vec<(ResultFile, Vec<NodeId>)>> {
        let (board, mut files) = (self.board.clone(), Vec::new());
        let study = &board.study;
        for (_, state) in study.steps.iter().zip(&board.steps).filter(|(step, _)| step.keep) {
            for result in state.borrow().published.iter().filter(|result| !result.publication.hidden) {
                let Some(Ok((blob, origins))) = result.publication.blob.outcome() else { continue };
                if result.publication.is_folder.as_deref() != Some(&true) {
                    files.push((ResultFile { path: result.path.to_string(), blob: blob.clone() }, origins.to_vec()));
                } else if let Some(listing) = self.fetch(blob)? {
                    for (name, blob) in encoding::decode::<Vec<(String, Blob)>>(&listing)? {
                        ensure!(name.split('/').all(is_plain_name), "{} holds the unusable name {name:?}", result.path);
                        files.push((ResultFile { path: format!("{}/{name}", result.path), blob }, origins.to_vec()));
                    }
                }
            }
        }
        files.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        Ok(files)
    }
}
