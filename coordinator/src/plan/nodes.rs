//! Orders become tasks, and answers become values.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use cohortex_proto::{Content, Counts, MAX_INLINE, Message, Product};
use cohortex_provenance::Node;
use cohortex_task::host::{Deliver, Order};
use cohortex_task::outline::Note;
use cohortex_task::{Blob, Blocked, Digest, Home, Needs, NodeId, Role, encoding};

use super::Plan;
use super::series::Series;
use crate::task::{Answer, Commit, Key, Spec, Staleness, Task, Verdict};

/// At most this many tasks are handed out at once, which bounds memory however large the study.
const WINDOW: usize = 32_768;
const BATCH: usize = 2048;
/// The report shows the figures of this many subjects.
const SUBJECTS_SHOWN: usize = 100;
/// Further failures of one series are only counted.
const FAILURES_TOLD: u32 = 3;
const MOST_DRAWS: u64 = 1 << 32;

/// A node that has no value yet.
pub(super) struct Open {
    pub deliver: Deliver,
    spec: Arc<Spec>,
    tally: usize,
    series: Option<Box<Series>>,
}

impl Plan<'_> {
    /// The next tasks whose inputs exist. Each must get one answer.
    pub fn ready(&mut self) -> Result<Vec<Task>> {
        self.pool.run_until_stalled();
        let mut tasks = Vec::new();
        while tasks.len() < BATCH && self.outstanding + tasks.len() < WINDOW {
            if let Some((step, order)) = self.board.next_order() {
                tasks.extend(self.admit(step, order)?);
                continue;
            }
            let Some(&node) = self.expanding.front() else { break };
            let open = self.open.get_mut(&node);
            match open.and_then(|open| Some((open.series.as_mut()?.next_block()?, open.spec.clone()))) {
                Some((draws, spec)) => {
                    tasks.push(Task { node, key: Key(self.nodes[node as usize].key).with_draws(draws), spec })
                }
                None => drop(self.expanding.pop_front()),
            }
        }
        self.outstanding += tasks.len();
        Ok(tasks)
    }

    /// Whether the task looks at a worker's machine, so that its key is new in every pass.
    pub fn is_probe(&self, task: &Task) -> bool {
        self.board.catalogue.operations[task.spec.kind.op.as_str()].role == Role::Probe
    }

    fn admit(&mut self, step: usize, order: Order) -> Result<Option<Task>> {
        let Order { op, scope, identity, job, needs, draws, inputs, deliver } = order;
        let (tally, node) = (self.board.tally(step, op), self.nodes.len() as NodeId);
        let operations = &self.board.catalogue.operations;
        let (op_index, operation) =
            (operations.keys().position(|&name| name == op).unwrap_or_default(), operations[op]);
        let key = Key::new(op, operation.code, identity);
        let key = if operation.role == Role::Probe { key.with_draws(self.nonce..self.nonce) } else { key };
        let needs = if operation.role == Role::Program { needs } else { self.estimated(needs) };
        let stored = job.blobs.iter().filter(|blob| matches!(blob.home, Home::Store));
        let affinity = stored.max_by_key(|blob| blob.size).map(|blob| blob.digest);
        let job = if job.bytes.len() <= MAX_INLINE {
            Content::carried(job.bytes)
        } else {
            Content::from(&self.shelf.put(job.bytes)?)
        };

        let mut state = self.board.steps[step].borrow_mut();
        let counted = &mut state.tallies[tally];
        counted.cores = needs.cores;
        if let Some(draws) = draws.filter(|draws| draws.count < MOST_DRAWS) {
            counted.counts.total = counted.counts.total - 1 + draws.count.div_ceil(draws.block);
            counted.unsized_series -= 1;
        }
        let spec = Arc::new(Spec { kind: counted.kind.clone(), about: scope.to_string(), job, needs, affinity });
        drop(state);
        self.nodes.push(Node {
            step: step as u32,
            op: op_index as u32,
            labels: scope.labels,
            part: scope.part.map(|part| part.to_string()),
            key: key.node().0,
            draws: draws.map_or(0, |draws| draws.count),
            inputs,
            ..Node::default()
        });
        let series = draws.map(|draws| Box::new(Series::new(draws)));
        self.open.insert(node, Open { deliver, spec: spec.clone(), tally, series });

        if draws.is_some_and(|draws| draws.count >= MOST_DRAWS) {
            self.board.failure(step, String::new(), format!("`permutations` must be below {MOST_DRAWS}"));
            self.count(node, |counts| counts.failed += 1);
            self.deliver(node, Err(Blocked::Failed));
        } else if draws.is_none() {
            return Ok(Some(Task { node, key, spec }));
        } else if draws.is_some_and(|draws| draws.count == 0) {
            self.deliver(node, Ok(encoding::encode(&Vec::<Blob>::new()).bytes));
        } else {
            self.expanding.push_back(node);
        }
        Ok(None)
    }

    /// A built-in's memory is a guess. It is rounded so that like tasks queue together, and tried even if too large.
    fn estimated(&self, needs: Needs) -> Needs {
        let unit = 1 << needs.memory.max(1 << 26).ilog2().saturating_sub(2);
        let most = self.shapes.iter().map(|shape| shape.memory).max().unwrap_or(u64::MAX);
        Needs { memory: needs.memory.min(1 << 50).next_multiple_of(unit).min(most), ..needs }
    }

    pub fn answer(&mut self, Answer { node, key, verdict }: Answer) -> Result<()> {
        let output = match verdict {
            Verdict::Done(commit, seconds) => Ok(self.accept(node, commit, seconds)?),
            Verdict::Failed(message) => {
                self.count(node, |counts| counts.failed += 1);
                let open = self.open.get_mut(&node).context("an answer for no task")?;
                let told = open.series.as_mut().map_or(0, |series| {
                    series.failures += 1;
                    series.failures
                });
                if told <= FAILURES_TOLD {
                    self.board.failure(self.nodes[node as usize].step as usize, open.spec.about.clone(), message);
                }
                Err(Blocked::Failed)
            }
            Verdict::Absent => Err(Blocked::Pending),
            Verdict::Stale(staleness) => {
                self.stale.insert(staleness);
                Err(Blocked::Pending)
            }
        };
        let Some(series) = &mut self.open.get_mut(&node).context("an answer for no task")?.series else {
            self.outstanding -= 1;
            let output = match output {
                Ok(Content { inline: Some(bytes), .. }) => Ok(bytes),
                Ok(stored) => self.fetch(&stored.blob()?)?.ok_or(Blocked::Pending),
                Err(why) => Err(why),
            };
            self.deliver(node, output);
            return Ok(());
        };
        self.outstanding -= series.add(key.draws().start, output, self.shelf)?;
        if series.is_complete() {
            let pages = series.blocked.map_or_else(|| Ok(encoding::encode(&series.pages).bytes), Err);
            self.deliver(node, pages);
        }
        Ok(())
    }

    /// Nothing if the blob is damaged, which makes the pass stale.
    pub(super) fn fetch(&mut self, blob: &Blob) -> Result<Option<Bytes>> {
        let bytes = self.shelf.get(blob)?;
        if bytes.is_none() {
            self.stale.insert(Staleness::Damaged(blob.digest));
            self.damaged.push(blob.digest);
        }
        Ok(bytes)
    }

    /// Keeps a task's warnings and figures, and gives its output.
    fn accept(&mut self, id: NodeId, commit: Commit, seconds: Option<f64>) -> Result<Content> {
        let (node, open) = (&mut self.nodes[id as usize], self.open.get(&id).context("an answer for no task")?);
        let mut state = self.board.steps[node.step as usize].borrow_mut();
        let tally = &mut state.tallies[open.tally];
        *if seconds.is_some() { &mut tally.counts.executed } else { &mut tally.counts.cached } += 1;
        tally.seconds += seconds.unwrap_or(0.0);
        // A probe runs every time, and would make each run's lineage differ from the last.
        if tally.role != Role::Probe {
            node.work.add(&commit.work());
        }
        let product = Product::decode(commit.product)?;
        state
            .warnings
            .extend(product.warnings.into_iter().map(|message| Note { about: open.spec.about.clone(), message }));
        if let Some(figures) = product.figures {
            let blob = figures.blob()?;
            let order = (node.labels.clone(), node.part.as_deref().map(Into::into), open.tally, blob.digest);
            state.figures.entry(node.labels.subject.clone()).or_default().insert(order, blob);
            if state.figures.len() > SUBJECTS_SHOWN + usize::from(state.figures.contains_key(&None)) {
                state.figures.pop_last();
            }
        }
        product.output.context("a committed task has no output")
    }

    fn count(&self, node: NodeId, change: impl FnOnce(&mut Counts)) {
        let step = self.nodes[node as usize].step as usize;
        change(&mut self.board.steps[step].borrow_mut().tallies[self.open[&node].tally].counts);
    }

    fn deliver(&mut self, node: NodeId, output: Result<Bytes, Blocked>) {
        let Open { deliver, spec, .. } = self.open.remove(&node).expect("a node is delivered once");
        self.nodes[node as usize].result = output.as_deref().ok().map(Digest::of);
        if let Err(error) = deliver(output.as_deref().map_err(|why| *why), node) {
            let message = format!("the stored result of {} cannot be read: {error:#}", spec.kind.op);
            self.board.failure(self.nodes[node as usize].step as usize, spec.about.clone(), message);
        }
    }
}
