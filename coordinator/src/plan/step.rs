//! One step within a pass: what it has ordered, published and met.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use cohortex_proto::Counts;
use cohortex_task::host::{Host, Order, Scope};
use cohortex_task::outline::Note;
use cohortex_task::{
    Blob, Blocked, Cx, Digest, Input, Invalid, Kind, Label, Labels, Matches, Membership, NodeId, Publication, Role,
};
use futures::future::LocalBoxFuture;

use super::Board;
use crate::task;

pub(super) struct Published {
    pub labels: Labels,
    /// Within the results folder.
    pub path: Rc<str>,
    pub publication: Publication,
}

/// The tasks of one operation.
pub(super) struct Tally {
    pub kind: Arc<task::Kind>,
    pub role: Role,
    pub counts: Counts,
    pub seconds: f64,
    /// Series whose number of blocks is not yet known, and that count as one.
    pub unsized_series: u64,
    pub cores: u32,
}

/// Sorts figures the same way whichever task ends first: by subject and run, part, operation and content.
pub(super) type FigureOrder = (Labels, Option<Rc<str>>, usize, Digest);

#[derive(Default)]
pub(super) struct StepState {
    pub membership: Rc<Membership>,
    /// The selection that leaves out whoever `membership` lacks and the study has.
    pub rule: Option<Rc<str>>,
    /// Why its plan did not reach its end.
    pub stopped: Option<Blocked>,
    pub waits_for: Option<String>,
    pub published: Vec<Rc<Published>>,
    pub main: Option<String>,
    /// The nodes whose results its plan has looked at.
    pub steering: Vec<NodeId>,
    pub enrolled: BTreeMap<Label, Result<(), Blocked>>,
    pub left_out: BTreeMap<Labels, Rc<str>>,
    pub warnings: BTreeSet<Note>,
    pub failures: BTreeSet<Note>,
    /// Failures of the plan itself, which count as tasks.
    pub failed_plans: u64,
    pub tallies: Vec<Tally>,
    pub figures: BTreeMap<Option<Label>, BTreeMap<FigureOrder, Blob>>,
}

impl StepState {
    /// Without the engine's chores, unless they failed.
    pub fn counts(&self) -> Counts {
        let failures = |failed| Counts { total: failed, failed, ..Counts::default() };
        self.tallies.iter().fold(failures(self.failed_plans), |sum, tally| match tally.role {
            Role::Analysis | Role::Program => sum + tally.counts,
            Role::Chore | Role::Probe => sum + failures(tally.counts.failed),
        })
    }

    pub fn is_whole(&self) -> bool {
        let complete = |tally: &Tally| tally.counts.executed + tally.counts.cached == tally.counts.total;
        self.stopped.is_none()
            && self.failures.is_empty()
            && self.tallies.iter().all(complete)
            && self.enrolled.values().all(Result::is_ok)
    }
}

impl Board {
    /// The index of the step's tally for `op`.
    pub(super) fn tally(&self, step: usize, op: &str) -> usize {
        let tallies = &mut self.steps[step].borrow_mut().tallies;
        tallies.iter().position(|tally| tally.kind.op == op).unwrap_or_else(|| {
            let operation = self.catalogue.operations.get(op);
            let role = operation.unwrap_or_else(|| panic!("`{op}` is ordered, but no step lists it in `jobs`")).role;
            let kind = Arc::new(task::Kind { step: self.step_name(step).into(), op: op.into() });
            tallies.push(Tally { kind, role, counts: Counts::default(), seconds: 0.0, unsized_series: 0, cores: 1 });
            tallies.len() - 1
        })
    }

    /// Notes a failure, with the line of the parameter that its message quotes.
    pub(super) fn failure(&self, step: usize, about: String, mut message: String) {
        if let Some(span) = self.study.steps.get(step).and_then(|step| step.span_quoted(message.lines().next()?)) {
            let end = message.find('\n').unwrap_or(message.len());
            message.insert_str(end, &format!(" ({})", self.study.text.place(&span)));
        }
        self.steps[step].borrow_mut().failures.insert(Note { about, message });
    }
}

#[derive(Clone)]
pub(super) struct StepHost {
    pub board: Rc<Board>,
    pub index: usize,
}

impl StepHost {
    pub fn new(board: Rc<Board>, index: usize) -> Self {
        Self { board, index }
    }

    pub fn cx(&self) -> Cx {
        Cx::new(Rc::new(self.clone()))
    }

    pub fn state(&self) -> std::cell::RefMut<'_, StepState> {
        self.board.steps[self.index].borrow_mut()
    }

    /// Call it once the steps that it refers to are planned.
    pub async fn plan(&self) {
        let cx = self.cx();
        let planned = async {
            self.choose_subjects(&cx).await?;
            self.board.study.steps[self.index].parameters.plan(&cx).await
        };
        if let Err(error) = planned.await {
            let error = if error.is::<Blocked>() || error.is::<Invalid>() {
                error
            } else {
                cohortex_task::invalid("", format!("{error:#}"))
            };
            let why = self.fail(&Scope::default(), error);
            self.state().stopped = Some(why);
        }
    }
}

impl Host for StepHost {
    fn seed(&self) -> u64 {
        self.board.study.seed
    }

    fn analysis(&self) -> &'static str {
        self.board.study.steps.get(self.index).map_or("report", |step| step.analysis)
    }

    fn membership(&self) -> Rc<Membership> {
        self.state().membership.clone()
    }

    fn announce(&self, op: &'static str, draws: Option<u64>) {
        let tally = self.board.tally(self.index, op);
        let tally = &mut self.state().tallies[tally];
        tally.counts.total += 1;
        tally.unsized_series += u64::from(draws.is_some());
    }

    fn order(&self, order: Order) {
        let (board, labels) = (&self.board, &order.scope.labels);
        if board.replay.as_ref().is_some_and(|replay| replay.skips_task(board.step_name(self.index), order.op, labels))
        {
            self.withdraw(order.op, None, Blocked::Pending);
            return drop((order.deliver)(Err(Blocked::Pending), 0));
        }
        self.board.orders.borrow_mut().push_back((self.index, Box::new(order)));
    }

    fn withdraw(&self, op: &'static str, _: Option<u64>, why: Blocked) {
        let tally = self.board.tally(self.index, op);
        let counts = &mut self.state().tallies[tally].counts;
        counts.blocked += u64::from(why == Blocked::Failed);
        // What a replay skips is none of its work.
        counts.total -= u64::from(why == Blocked::Pending && self.board.replay.is_some());
    }

    fn find<'a>(
        &'a self,
        input: &'a Input,
        kind: Kind,
        prefer: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<Matches>> {
        let found = match input.reference() {
            Some(_) => self.find_results(input, kind, prefer),
            None => self.find_files(input, kind),
        };
        Box::pin(std::future::ready(found.and_then(|matches| self.members_only(matches))))
    }

    fn names_a_file(&self, pattern: &str) -> bool {
        self.finds_a_file(pattern)
    }

    fn publish(&self, scope: &Scope, publication: Publication) {
        let labels = scope.labels.clone();
        let owner = labels.subject.as_ref().map_or("group".into(), |subject| format!("sub-{subject}"));
        let run = labels.run_id().map(|run| format!("run-{run}_")).unwrap_or_default();
        let name = format!("{run}{}{}", publication.prefix, publication.name);
        if let Some(bad) = [&owner, &name].into_iter().find(|name| !crate::results::is_plain_name(name)) {
            self.fail(scope, anyhow!("{bad:?} cannot name a result; use at most 255 bytes, without `/`"));
            return;
        }
        let path = format!("{}/{owner}/{name}", self.board.step_name(self.index)).into();
        self.state().published.push(Rc::new(Published { labels, path, publication }));
    }

    fn set_main(&self, name: &str) {
        self.state().main = Some(name.into());
    }

    fn enrol(&self, subject: &Label, outcome: Result<(), Blocked>) {
        let mut state = self.state();
        let known = state.enrolled.entry(subject.clone()).or_insert(outcome);
        *known = known.and(outcome);
    }

    fn leave_out(&self, subject: &Label, reason: &str) {
        self.state().left_out.insert(Labels::of_subject(subject.clone()), reason.into());
    }

    fn warn(&self, scope: &Scope, message: String) {
        self.state().warnings.insert(Note { about: scope.to_string(), message });
    }

    fn fail(&self, scope: &Scope, error: Error) -> Blocked {
        if let Some(why) = error.downcast_ref::<Blocked>() {
            return *why;
        }
        let study = &self.board.study;
        match study.steps.get(self.index).filter(|_| error.is::<Invalid>()) {
            Some(step) => {
                self.board.mistake(step.error(&study.text, &error));
                self.board.failure(self.index, String::new(), format!("{error:#}"));
            }
            None => self.board.failure(self.index, scope.to_string(), format!("{error:#}")),
        }
        self.state().failed_plans += 1;
        Blocked::Failed
    }

    fn steered(&self, by: &[NodeId]) {
        self.state().steering.extend(by);
    }

    fn parked(&self, on: &str) {
        self.state().waits_for.get_or_insert_with(|| on.into());
    }
}
