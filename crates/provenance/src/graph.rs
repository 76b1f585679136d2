//! The part of a lineage that some results come from, with like tasks folded together.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use cohortex_task::NodeId;

use crate::text::count;
use crate::{Lineage, Node, Operation, RawInput, Setback, Step, Work};

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    /// A group for each task or series.
    Nothing,
    /// A group for each operation of each step, over all its subjects, runs and models.
    Operations,
}

pub struct Graph<'a> {
    pub lineage: &'a Lineage,
    /// In the order of the lineage's nodes.
    pub groups: Vec<Group<'a>>,
    group_of: Vec<Option<u32>>,
}

pub struct Group<'a> {
    pub step: &'a Step,
    pub operation: &'a Operation,
    pub nodes: Vec<&'a Node>,
    /// Other groups, by their index.
    pub inputs: Vec<usize>,
    /// By path.
    pub raw: Vec<&'a RawInput>,
    pub work: Work,
    pub draws: u64,
    pub setbacks: Vec<&'a Setback>,
    /// Whether every node has its result.
    pub complete: bool,
}

impl Lineage {
    /// For each node, whether it is one of `roots` or leads to one.
    pub fn ancestry(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| needed[root as usize] = true);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if needed[id] {
                node.inputs.iter().for_each(|&input| needed[input as usize] = true);
            }
        }
        needed
    }
}

impl<'a> Graph<'a> {
    pub fn whole(lineage: &'a Lineage, fold: Fold) -> Self {
        Self::behind(lineage, 0..lineage.nodes.len() as NodeId, fold)
    }

    pub fn behind(lineage: &'a Lineage, roots: impl IntoIterator<Item = NodeId>, fold: Fold) -> Self {
        let (mut groups, mut raw, mut known) = (Vec::new(), Vec::<Vec<u32>>::new(), BTreeMap::new());
        let mut group_of = vec![None; lineage.nodes.len()];
        for ((id, node), _) in
            lineage.nodes.iter().enumerate().zip(lineage.ancestry(roots)).filter(|(_, needed)| *needed)
        {
            let index = if fold == Fold::Nothing {
                groups.len()
            } else {
                *known.entry((node.step, node.op)).or_insert(groups.len())
            };
            if index == groups.len() {
                groups.push(Group::new(lineage, node));
                raw.push(Vec::new());
            }
            group_of[id] = Some(index as u32);
            let group = &mut groups[index];
            group.nodes.push(node);
            group.work.add(&node.work);
            group.draws += node.draws;
            group.complete &= node.result.is_some();
            raw[index].extend(&node.raw);
            for input in node.inputs.iter().filter_map(|&input| group_of[input as usize]).map(|input| input as usize) {
                if input != index && group.inputs.last() != Some(&input) {
                    group.inputs.push(input);
                }
            }
        }
        for (group, mut raw) in groups.iter_mut().zip(raw) {
            group.inputs.sort_unstable();
            group.inputs.dedup();
            raw.sort_unstable();
            raw.dedup();
            group.raw = raw.into_iter().map(|input| &lineage.inputs[input as usize]).collect();
        }
        for setback in &lineage.setbacks {
            group_of[setback.node as usize].inspect(|&group| groups[group as usize].setbacks.push(setback));
        }
        Self { lineage, groups, group_of }
    }

    pub fn groups_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<usize> {
        let mut groups: Vec<_> =
            nodes.into_iter().filter_map(|node| Some(self.group_of[node as usize]? as usize)).collect();
        groups.sort_unstable();
        groups.dedup();
        groups
    }

    /// Those that have a group here, in the order of the study file.
    pub fn steps(&self) -> impl Iterator<Item = &'a Step> {
        let mut used = vec![false; self.lineage.steps.len()];
        self.groups.iter().for_each(|group| used[group.nodes[0].step as usize] = true);
        self.lineage.steps.iter().zip(used).filter_map(|(step, used)| used.then_some(step))
    }

    pub fn raw(&self) -> Vec<&'a RawInput> {
        let mut raw: Vec<_> = self.groups.iter().flat_map(|group| &group.raw).copied().collect();
        // They lie in one list that is sorted by path.
        raw.sort_unstable_by_key(|&input| std::ptr::from_ref(input));
        raw.dedup_by_key(|input| std::ptr::from_ref(*input));
        raw
    }
}

impl<'a> Group<'a> {
    fn new(lineage: &'a Lineage, node: &Node) -> Self {
        Self {
            step: &lineage.steps[node.step as usize],
            operation: &lineage.operations[node.op as usize],
            nodes: Vec::new(),
            inputs: Vec::new(),
            raw: Vec::new(),
            work: Work::default(),
            draws: 0,
            setbacks: Vec::new(),
            complete: true,
        }
    }

    /// Such as `decode: eeg.decode.null, 12 subjects, 6,000 draws in 48 blocks`.
    pub fn name(&self) -> String {
        // Sorting the names themselves would jump about in memory.
        let hasher = RandomState::new();
        let names = || self.nodes.iter().filter_map(|node| node.labels.subject.as_ref());
        let mut subjects: Vec<u64> = names().map(|subject| hasher.hash_one(subject)).collect();
        subjects.sort_unstable();
        subjects.dedup();
        let mut parts = vec![format!("{}: {}", self.step.name, self.operation.name)];
        parts.push(match (&self.nodes[..], &subjects[..]) {
            ([only], _) => only.about(),
            (_, []) => String::new(),
            (_, [_]) => names().take(1).map(|subject| format!("sub-{subject}")).collect(),
            _ => count(subjects.len() as u64, "subject"),
        });
        if self.draws > 0 {
            parts.push(format!("{} in {}", count(self.draws, "draw"), count(self.work.tasks, "block")));
        } else if self.nodes.len() > subjects.len().max(1) {
            parts.push(count(self.nodes.len() as u64, "task"));
        }
        parts.retain(|part| !part.is_empty());
        parts.join(", ")
    }
}
