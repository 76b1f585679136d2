//! All that a run was made of. Results folders keep it, so every later release must read it: fields are stored by
//! position, and a new one goes last, with `#[serde(default)]`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cohortex_task::{Digest, Labels, NodeId, Role};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8] = b"cohortex lineage\n";
const FORMAT: u8 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// Of Cohortex.
    pub version: String,
    pub study: String,
    /// The study file's path and text.
    pub path: String,
    pub text: String,
    pub seed: u64,
    pub data: String,
    /// A JSON object of the study's `subjects` and `exclude`.
    pub membership: String,
    pub steps: Vec<Step>,
    pub operations: Vec<Operation>,
    pub workers: BTreeMap<i64, Worker>,
    /// Sorted by path.
    pub inputs: Vec<RawInput>,
    /// A [`NodeId`] is an index here. A node comes after its inputs.
    pub nodes: Vec<Node>,
    /// Sorted by path.
    pub files: Vec<ResultEntry>,
    pub setbacks: Vec<Setback>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub analysis: String,
    /// A JSON object, with the defaults filled in.
    pub parameters: String,
    /// The steps that it refers to.
    pub needs: Vec<u32>,
    /// The nodes whose results decided its plan, such as the selection of its subjects.
    pub steering: Vec<NodeId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Operation {
    pub name: String,
    pub code: Digest,
    pub role: Role,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Worker {
    pub host: String,
    pub processor: String,
    pub slurm_job: String,
    pub version: String,
}

/// A user's file that the run read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RawInput {
    /// As the study names it, under `data`.
    pub path: String,
    pub size: u64,
    pub digest: Digest,
}

/// A task, or a series of them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub step: u32,
    pub op: u32,
    pub labels: Labels,
    /// Such as `model fade`.
    pub part: Option<String>,
    pub key: Digest,
    /// 0 unless it is a series.
    pub draws: u64,
    pub inputs: Vec<NodeId>,
    /// Indices into [`Lineage::inputs`].
    pub raw: Vec<u32>,
    /// The digest of its output, if it has one.
    pub result: Option<Digest>,
    pub work: Work,
}

/// What committed tasks took when they ran, which for a cached one was in an earlier run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub tasks: u64,
    /// The latest run that executed any.
    pub run: i64,
    /// In seconds since 1970.
    pub started: f64,
    pub ended: f64,
    /// Whole, so that a sum does not depend on its order.
    pub cpu_microseconds: u64,
    pub peak_memory: u64,
    /// Sorted.
    pub workers: Vec<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResultEntry {
    /// Within the results folder.
    pub path: String,
    pub size: u64,
    pub digest: Digest,
    /// The nodes that made it. The files about the run as a whole have none.
    pub origins: Vec<NodeId>,
}

/// An attempt that did not give the node its result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setback {
    pub node: NodeId,
    pub outcome: String,
    pub message: String,
    pub host: String,
    pub slurm_job: String,
    pub started: f64,
    pub seconds: f64,
}

impl Work {
    pub fn add(&mut self, other: &Work) {
        if other.tasks == 0 {
            return;
        }
        self.started = if self.tasks == 0 { other.started } else { self.started.min(other.started) };
        self.ended = self.ended.max(other.ended);
        self.tasks += other.tasks;
        self.run = self.run.max(other.run);
        self.cpu_microseconds += other.cpu_microseconds;
        self.peak_memory = self.peak_memory.max(other.peak_memory);
        for worker in &other.workers {
            if let Err(place) = self.workers.binary_search(worker) {
                self.workers.insert(place, *worker);
            }
        }
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.cpu_microseconds as f64 / 1e6
    }
}

impl Node {
    /// Such as `sub-01 model fade`; empty for the group.
    pub fn about(&self) -> String {
        format!("{} {}", self.labels, self.part.as_deref().unwrap_or_default()).trim().into()
    }
}

impl Lineage {
    /// Its name in a results folder.
    pub const FILE: &str = "lineage.cohortex";

    /// Takes nodes in the order that a plan made them, among them those that only digested an input. Leaves those
    /// out and sorts the rest, so that a repeated run has the same lineage whichever task answered first.
    pub fn settle(&mut self, mut digested: Vec<(NodeId, RawInput)>) {
        let mut nodes = std::mem::take(&mut self.nodes);
        let mut input_of = vec![None; nodes.len()];
        digested.sort_unstable_by(|a, b| a.1.path.cmp(&b.1.path));
        for (index, (node, input)) in digested.into_iter().enumerate() {
            input_of[node as usize] = Some(index as u32);
            self.inputs.push(input);
        }
        let (mut depths, mut order) = (vec![0u32; nodes.len()], Vec::with_capacity(nodes.len()));
        for (id, node) in nodes.iter_mut().enumerate().filter(|(id, _)| input_of[*id].is_none()) {
            node.raw = node.inputs.iter().filter_map(|&input| input_of[input as usize]).collect();
            node.raw.sort_unstable();
            depths[id] = 1 + node.inputs.iter().map(|&input| depths[input as usize]).max().unwrap_or(0);
            order.push((depths[id], u64::from_be_bytes(*node.key.0.first_chunk().expect("it has 32")), id));
        }
        let name = |id: usize| (nodes[id].key, nodes[id].step, &nodes[id].labels, &nodes[id].part);
        order.sort_unstable_by(|a, b| (a.0, a.1).cmp(&(b.0, b.1)).then_with(|| name(a.2).cmp(&name(b.2))));

        let mut new_ids = vec![None; nodes.len()];
        order.iter().enumerate().for_each(|(new, &(.., old))| new_ids[old] = Some(new as NodeId));
        let renumber = |ids: &mut Vec<NodeId>| {
            ids.retain_mut(|id| new_ids[*id as usize].map(|new| *id = new).is_some());
            ids.sort_unstable();
            ids.dedup();
        };
        self.nodes = order.iter().map(|&(.., old)| std::mem::take(&mut nodes[old])).collect();
        self.nodes.iter_mut().for_each(|node| renumber(&mut node.inputs));
        self.files.iter_mut().for_each(|file| renumber(&mut file.origins));
        self.steps.iter_mut().for_each(|step| renumber(&mut step.steering));
        self.setbacks.retain_mut(|setback| new_ids[setback.node as usize].map(|new| setback.node = new).is_some());
    }

    /// Adds a file about the run as a whole.
    pub fn list(&mut self, path: &str, size: u64, digest: Digest) {
        let place = self.files.partition_point(|file| file.path.as_str() < path);
        self.files.insert(place, ResultEntry { path: path.into(), size, digest, origins: Vec::new() });
    }

    pub fn file(&self, path: &str) -> Option<&ResultEntry> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|place| &self.files[place])
    }

    /// The files at any depth in a folder of the results; all of them for the empty path.
    pub fn files_in(&self, folder: &str) -> &[ResultEntry] {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let rest = &self.files[self.files.partition_point(|file| file.path < prefix)..];
        &rest[..rest.partition_point(|file| file.path.starts_with(&prefix))]
    }

    /// A task that several nodes share counts once.
    pub fn work(&self) -> Work {
        let mut sum = Work::default();
        self.nodes.chunk_by(|a, b| a.key == b.key && a.draws == b.draws).for_each(|same| sum.add(&same[0].work));
        sum
    }

    /// Tells this run from any other: two runs with the same study, tasks and times are one.
    pub fn identity(&self) -> Digest {
        let work = self.work();
        Digest::of_fields(&[self.text.as_bytes(), &work.ended.to_le_bytes(), &work.cpu_microseconds.to_le_bytes()])
    }

    pub fn workers_of<'a>(&'a self, work: &'a Work) -> impl Iterator<Item = &'a Worker> + Clone {
        work.workers.iter().filter_map(|id| self.workers.get(id))
    }

    /// A header, then MessagePack.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, &[FORMAT]].concat();
        rmp_serde::encode::write(&mut bytes, self).expect("it is plain data");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (&format, body) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first).context("it is no lineage")?;
        ensure!(format <= FORMAT, "a newer Cohortex wrote it; upgrade");
        let lineage: Self = rmp_serde::from_slice(body).context("it is damaged")?;
        ensure!(lineage.indices_hold(), "it is damaged");
        Ok(lineage)
    }

    pub fn read(results: &Path) -> Result<Self> {
        let path = results.join(Self::FILE);
        let read = || Self::decode(&fs::read(&path)?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn indices_hold(&self) -> bool {
        let below = |ids: &[u32], count: usize| ids.iter().all(|&id| (id as usize) < count);
        let node_holds = |(id, node): (usize, &Node)| {
            below(&node.inputs, id)
                && below(&node.raw, self.inputs.len())
                && below(&[node.step], self.steps.len())
                && below(&[node.op], self.operations.len())
        };
        let count = self.nodes.len();
        self.nodes.iter().enumerate().all(node_holds)
            && self.files.iter().all(|file| below(&file.origins, count))
            && self.steps.iter().all(|step| below(&step.steering, count) && below(&step.needs, self.steps.len()))
            && self.setbacks.iter().all(|setback| below(&[setback.node], count))
    }
}
