//! One pass over a study's plans: from steps to tasks, and from the tasks' answers to results.
//!
//! It lives on one thread and knows nothing of workers. Whoever holds it takes [`Plan::ready`] tasks and gives
//! back answers, until it is [`finished`](Plan::finished).

mod files;
mod finish;
pub mod grid;
mod nodes;
mod outline;
mod provenance;
mod reasons;
mod references;
mod series;
mod step;
mod subjects;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use cohortex_provenance::{Node, RawInput, Replay};
use cohortex_store::{RawReader, Tree};
use cohortex_study::{Study, StudyError, StudyStep};
use cohortex_task::host::Order;
use cohortex_task::{Blob, Blocked, Catalogue, Label, Later, NodeId, invalid};
use futures::channel::oneshot;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use futures::{FutureExt, future};

use crate::task::{Shape, Staleness};
use nodes::Open;
use step::{StepHost, StepState};

/// Where a plan keeps what is too large for a message, and finds it again. An error ends the pass.
pub trait Shelf {
    fn put(&self, bytes: Bytes) -> Result<Blob>;
    /// Nothing if the blob is damaged.
    fn get(&self, blob: &Blob) -> Result<Option<Bytes>>;
}

/// What the steps of one pass share.
struct Board {
    study: Rc<Study>,
    catalogue: Arc<Catalogue>,
    tree: Tree,
    /// The study's steps, and then the report's.
    steps: Vec<RefCell<StepState>>,
    orders: RefCell<VecDeque<(usize, Box<Order>)>>,
    /// Raw files by location.
    digests: RefCell<HashMap<String, Later<Blob>>>,
    /// With the nodes that digested them.
    inputs: RefCell<Vec<(NodeId, RawInput)>>,
    /// Those that `cohortex plan` has no digest of, with the step that asked.
    unread: RefCell<Vec<(usize, Rc<str>)>>,
    replay: Option<Arc<Replay>>,
    /// Every subject that a pattern matched, whether used or not.
    seen: RefCell<HashSet<Label>>,
    mistakes: RefCell<Vec<StudyError>>,
}

pub struct Plan<'a> {
    board: Rc<Board>,
    pool: LocalPool,
    shelf: &'a dyn Shelf,
    /// The workers that there can be; empty if unknown.
    shapes: &'a [Shape],
    /// Makes probes run again.
    nonce: u64,
    nodes: Vec<Node>,
    open: HashMap<NodeId, Open>,
    /// Series with blocks still to hand out.
    expanding: VecDeque<NodeId>,
    /// Tasks handed out and not yet delivered.
    outstanding: usize,
    report: Option<Later<Blob>>,
    /// Why the study must be planned again, if it must.
    pub stale: BTreeSet<Staleness>,
    /// Damaged blobs that the plan itself met, whose commits are still to be revoked.
    pub damaged: Vec<cohortex_task::Digest>,
}

impl<'a> Plan<'a> {
    /// Runs every step's plan as far as it goes without a result, which finds most mistakes before any task runs.
    pub fn new(
        study: Rc<Study>,
        catalogue: Arc<Catalogue>,
        raw: Arc<RawReader>,
        shelf: &'a dyn Shelf,
        shapes: &'a [Shape],
        replay: Option<Arc<Replay>>,
    ) -> Result<Self, StudyError> {
        study
            .steps
            .iter()
            .try_for_each(|step| check_fit(step, shapes).map_err(|error| step.error(&study.text, &error)))?;
        let board = Rc::new(Board {
            steps: (0..=study.steps.len()).map(|_| RefCell::default()).collect(),
            tree: Tree::new(raw),
            orders: RefCell::default(),
            digests: RefCell::default(),
            inputs: RefCell::default(),
            unread: RefCell::default(),
            replay,
            seen: RefCell::default(),
            mistakes: RefCell::default(),
            study,
            catalogue,
        });
        let pool = LocalPool::new();
        let (senders, planned): (Vec<_>, Vec<_>) = board
            .study
            .steps
            .iter()
            .map(|_| oneshot::channel::<()>())
            .map(|(sender, done)| (sender, done.shared()))
            .unzip();
        for (index, sender) in senders.into_iter().enumerate() {
            let upstream = future::join_all(board.study.steps[index].needs.iter().map(|&need| planned[need].clone()));
            let host = StepHost::new(board.clone(), index);
            let plan = async move {
                upstream.await;
                host.plan().await;
                drop(sender);
            };
            pool.spawner().spawn_local(plan).expect("the pool is alive");
        }
        let mut plan = Self {
            board,
            pool,
            shelf,
            shapes,
            nonce: (cohortex_proto::now() * 1e6) as u64,
            nodes: Vec::new(),
            open: HashMap::new(),
            expanding: VecDeque::new(),
            outstanding: 0,
            report: None,
            stale: BTreeSet::new(),
            damaged: Vec::new(),
        };
        plan.pool.run_until_stalled();
        plan.board.check_exclusions(false);
        plan.mistakes().map_or(Ok(plan), Err)
    }

    /// The mistakes in the study found so far, as one error.
    pub fn mistakes(&self) -> Option<StudyError> {
        let mistakes = self.board.mistakes.borrow();
        let texts: Vec<_> = mistakes.iter().map(|mistake| mistake.0.as_str()).collect();
        (!texts.is_empty()).then(|| StudyError(texts.join("\n\nerror: ")))
    }

    /// Whether nothing is left to hand out or to wait for.
    pub fn finished(&mut self) -> bool {
        self.pool.run_until_stalled();
        self.open.is_empty() && self.board.orders.borrow().is_empty()
    }
}

fn check_fit(step: &StudyStep, shapes: &[Shape]) -> Result<()> {
    let needs = step.parameters.asks_for();
    if shapes.is_empty() || shapes.iter().any(|shape| shape.fits(&needs)) {
        return Ok(());
    }
    let key = match () {
        () if shapes.iter().all(|shape| shape.cores < needs.cores) => "cpus",
        () if shapes.iter().all(|shape| shape.memory < needs.memory) => "memory",
        () if needs.gpus > 0 && shapes.iter().any(|shape| shape.gpus < needs.gpus) => "gpus",
        () => "time",
    };
    let (asked, offers) = (Shape::from(needs), shapes.iter().map(Shape::to_string).collect::<Vec<_>>().join("; or "));
    Err(invalid(key, format!("a task needs {asked}, but a worker has {offers}; ask for less, or use larger workers")))
}

impl Drop for Plan<'_> {
    /// A value and the tasks that wait for it hold each other until it settles.
    fn drop(&mut self) {
        for (node, open) in std::mem::take(&mut self.open) {
            (open.deliver)(Err(Blocked::Pending), node).ok();
        }
        while let Some((_, order)) = self.board.next_order() {
            (order.deliver)(Err(Blocked::Pending), 0).ok();
        }
    }
}

impl Board {
    fn next_order(&self) -> Option<(usize, Order)> {
        self.orders.borrow_mut().pop_front().map(|(step, order)| (step, *order))
    }

    fn step_name(&self, step: usize) -> &str {
        self.study.steps.get(step).map_or("report", |step| &step.name)
    }

    fn mistake(&self, mistake: StudyError) {
        let mut mistakes = self.mistakes.borrow_mut();
        if mistakes.len() < 10 && mistakes.iter().all(|known| known.0 != mistake.0) {
            mistakes.push(mistake);
        }
    }
}
