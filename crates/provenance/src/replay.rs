//! Running a recorded study again, or a part of it.

use std::collections::HashSet;

use cohortex_task::{Labels, NodeId};

use crate::Lineage;

/// The recorded work that is not wanted this time. Whatever the record does not know still runs, so that a new
/// input or operation shows as a change and not as a gap.
pub struct Replay {
    /// Takes the place of the study's own.
    pub data: String,
    tasks: HashSet<(String, String, Labels)>,
    inputs: HashSet<String>,
}

impl Replay {
    pub fn of(lineage: &Lineage, roots: impl IntoIterator<Item = NodeId>, data: String) -> Self {
        let mut roots: Vec<_> = roots.into_iter().collect();
        // A step is planned only after those that it refers to, and those wait for their own choices.
        let (mut steps, mut seen): (Vec<_>, _) =
            (roots.iter().map(|&root| lineage.nodes[root as usize].step).collect(), HashSet::new());
        while let Some(step) = steps.pop() {
            if seen.insert(step) {
                steps.extend(&lineage.steps[step as usize].needs);
                roots.extend(&lineage.steps[step as usize].steering);
            }
        }
        let needed = lineage.ancestry(roots);
        let nodes = |wanted: bool| {
            lineage.nodes.iter().zip(&needed).filter(move |(_, needed)| **needed == wanted).map(|(node, _)| node)
        };
        let name = |node: &crate::Node| {
            (
                lineage.steps[node.step as usize].name.clone(),
                lineage.operations[node.op as usize].name.clone(),
                node.labels.clone(),
            )
        };
        let mut tasks: HashSet<_> = nodes(false).map(name).collect();
        let mut inputs: HashSet<_> = lineage.inputs.iter().map(|input| input.path.clone()).collect();
        for node in nodes(true) {
            tasks.remove(&name(node));
            node.raw.iter().for_each(|&input| _ = inputs.remove(&lineage.inputs[input as usize].path));
        }
        Self { data, tasks, inputs }
    }

    pub fn skips_task(&self, step: &str, op: &str, labels: &Labels) -> bool {
        self.tasks.contains(&(step.into(), op.into(), labels.clone()))
    }

    pub fn skips_input(&self, path: &str) -> bool {
        self.inputs.contains(path)
    }
}
