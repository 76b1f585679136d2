//! What a pass has come to: its status, its report and its record.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use cohortex_proto::{self as proto, RunStatus, StepStatus};
use cohortex_task::outline::{Figures, Note, Outline, StepOutline};
use cohortex_task::{Blob, Labels, Later, NodeId, Role, encoding};

use super::Plan;
use super::step::{StepHost, StepState, Tally};
use crate::db::Pace;
use crate::record::{Record, ResultFile, StepRecord};
use crate::results::is_plain_name;

const NOTES_IN_STATUS: usize = 100;

/// A value that has settled, with the nodes behind it.
fn settled(value: &Later<Blob>) -> Option<(Blob, Vec<NodeId>)> {
    let slot = Rc::new(RefCell::new(None));
    let target = slot.clone();
    value.when_settled(move |blob, origins| {
        *target.borrow_mut() = blob.ok().map(|blob| (blob.clone(), origins.to_vec()))
    });
    slot.take()
}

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
                    .fold(0.0, |sum, tally| sum + left(tally) * tally.pace(history).unwrap_or(1.0)),
                measured: unfinished().all(|tally| tally.pace(history).is_some()),
            });
        }
        status.tasks = Some(
            status.steps.iter().filter_map(|step| step.tasks).fold(Default::default(), |sum, counts| sum + counts),
        );
    }

    /// Orders the report. Call it once the steps are finished; then finish again.
    pub fn order_report(&mut self) {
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
                self.board.steps[index]
                    .borrow_mut()
                    .published
                    .retain(|result| paths.iter().filter(|path| **path == result.path).count() < 2);
            }
        }
        let study = &self.board.study;
        let steps =
            (0..study.steps.len()).map(|index| self.outline(index, &self.board.steps[index].borrow())).collect();
        let outline = Outline { study: study.name.clone(), seed: study.seed, steps };
        let cx = StepHost::new(self.board.clone(), study.steps.len()).cx();
        self.report = self.board.catalogue.report.map(|report| report(&cx, outline));
    }

    fn outline(&self, index: usize, state: &StepState) -> StepOutline {
        let step = &self.board.study.steps[index];
        let is_in =
            |subject: &&cohortex_task::Label| !state.left_out.contains_key(&Labels::of_subject((*subject).clone()));
        let of_group = state
            .published
            .iter()
            .filter(|result| step.keep && result.labels.subject.is_none() && !result.publication.hidden);
        let made = of_group.filter(|result| settled(&result.publication.blob).is_some());
        let mut group_files: Vec<String> =
            made.filter_map(|result| Some(result.path.rsplit_once('/')?.1.to_owned())).collect();
        group_files.sort();
        let figures = state.figures.iter().flat_map(|(subject, shown)| {
            shown.values().map(|blob| Figures { subject: subject.clone(), blob: blob.clone() })
        });
        StepOutline {
            name: step.name.clone(),
            analysis: step.analysis.into(),
            parameters: step.parameters.parameters().to_string(),
            methods: step.parameters.methods(),
            included: state.enrolled.keys().filter(is_in).cloned().collect(),
            left_out: state
                .left_out
                .iter()
                .map(|(labels, why)| Note { about: labels.to_string(), message: why.to_string() })
                .collect(),
            failures: state.failures.iter().cloned().collect(),
            warnings: state.warnings.iter().cloned().collect(),
            blocked: state.counts().blocked.max(state.stopped.is_some().into()),
            figures: figures.collect(),
            group_files,
        }
    }

    /// It holds only if the pass is not stale afterwards.
    pub fn record(&mut self) -> Result<Record> {
        let board = self.board.clone();
        let study = &board.study;
        let mut files = vec![ResultFile {
            path: "study.toml".into(),
            blob: Blob::inline(study.text.content.clone().into()),
            origins: Vec::new(),
        }];
        files.extend(self.report.as_ref().and_then(settled).map(|(blob, origins)| ResultFile {
            path: "report.html".into(),
            blob,
            origins,
        }));
        for (_, state) in study.steps.iter().zip(&board.steps).filter(|(step, _)| step.keep) {
            for result in state.borrow().published.iter().filter(|result| !result.publication.hidden) {
                let Some((blob, origins)) = settled(&result.publication.blob) else { continue };
                if result.publication.is_folder.as_deref() != Some(&true) {
                    files.push(ResultFile { path: result.path.to_string(), blob, origins });
                } else if let Some(listing) = self.fetch(&blob)? {
                    for (name, blob) in encoding::decode::<Vec<(String, Blob)>>(&listing)? {
                        ensure!(name.split('/').all(is_plain_name), "{} holds the unusable name {name:?}", result.path);
                        files.push(ResultFile {
                            path: format!("{}/{name}", result.path),
                            blob,
                            origins: origins.clone(),
                        });
                    }
                }
            }
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let steps = study.steps.iter().zip(&board.steps).map(|(step, state)| StepRecord {
            name: step.name.clone(),
            analysis: step.analysis.into(),
            parameters: step.parameters.parameters().to_string(),
            whole: state.borrow().is_whole(),
        });
        Ok(Record {
            study: study.name.clone(),
            path: study.text.path.clone(),
            text: study.text.content.clone(),
            seed: study.seed,
            data: study.data.clone(),
            steps: steps.collect(),
            operations: board
                .catalogue
                .operations
                .iter()
                .map(|(op, operation)| (op.to_string(), operation.code))
                .collect(),
            nodes: std::mem::take(&mut self.nodes),
            inputs: board.inputs.take(),
            files,
            ..Record::new()
        })
    }
}
