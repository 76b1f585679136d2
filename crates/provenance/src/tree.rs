//! A graph as an indented tree, from results back to raw files.

use std::collections::BTreeSet;

use cohortex_task::Role;

use crate::text::{count, flatten_parameters, instant, printable, size_text, some_of, time_text};
use crate::{Graph, Group, Setback};

/// Of raw files and of failed attempts, in each group of a brief tree.
const LISTED: usize = 12;

pub struct Tree<'a> {
    graph: &'a Graph<'a>,
    most: usize,
    /// Groups of other steps are only named.
    only_step: Option<&'a str>,
    shown: BTreeSet<usize>,
    text: String,
}

impl<'a> Tree<'a> {
    /// With `all`, no list is cut short.
    pub fn draw(graph: &'a Graph, roots: &[usize], all: bool) -> String {
        Self::new(graph, if all { usize::MAX } else { LISTED }, None).with_roots(roots)
    }

    /// One step's part of a whole graph.
    pub fn of_step(graph: &'a Graph, step: &'a str) -> String {
        let own: Vec<_> = (0..graph.groups.len()).filter(|&group| graph.groups[group].step.name == step).collect();
        let is_used =
            |group: &usize| own.iter().any(|&other| other > *group && graph.groups[other].inputs.contains(group));
        let roots: Vec<_> = own.iter().copied().filter(|group| !is_used(group)).collect();
        Self::new(graph, LISTED, Some(step)).with_roots(&roots)
    }

    fn new(graph: &'a Graph, most: usize, only_step: Option<&'a str>) -> Self {
        Self { graph, most, only_step, shown: BTreeSet::new(), text: String::new() }
    }

    fn with_roots(mut self, roots: &[usize]) -> String {
        self.branches("", roots, Vec::new());
        self.text
    }

    fn line(&mut self, indent: &str, text: &str) {
        self.text.extend([indent, &printable(text), "\n"]);
    }

    fn branches(&mut self, indent: &str, groups: &[usize], leaves: Vec<String>) {
        let last = groups.len() + leaves.len();
        let lines = |place: usize| match place + 1 == last {
            true => (format!("{indent}└─ "), format!("{indent}   ")),
            false => (format!("{indent}├─ "), format!("{indent}│  ")),
        };
        for (place, &index) in groups.iter().rev().enumerate() {
            let (group, (first, rest)) = (&self.graph.groups[index], lines(place));
            if self.only_step.is_some_and(|step| step != group.step.name) {
                self.line(&first, &group.name());
            } else if !self.shown.insert(index) {
                self.line(&first, &format!("{} (as above)", group.name()));
            } else {
                self.line(&first, &group.name());
                let stem = if group.inputs.is_empty() && group.raw.is_empty() { "  " } else { "│ " };
                for fact in self.facts(group) {
                    self.line(&format!("{rest}{stem}"), &fact);
                }
                let raw = group
                    .raw
                    .iter()
                    .map(|input| format!("{}  {}, blake3 {:.16}", input.path, size_text(input.size), input.digest));
                self.branches(&rest, &group.inputs, self.cut_short(raw, "raw file"));
            }
        }
        for (place, leaf) in leaves.iter().enumerate() {
            self.line(&lines(groups.len() + place).0, leaf);
        }
    }

    fn cut_short(&self, items: impl ExactSizeIterator<Item = String>, noun: &str) -> Vec<String> {
        let more = items.len().saturating_sub(self.most) as u64;
        let note = (more > 0).then(|| format!("and {}", count(more, &format!("more {noun}"))));
        items.take(self.most).chain(note).collect()
    }

    fn facts(&self, group: &Group) -> Vec<String> {
        let (work, workers) = (&group.work, self.graph.lineage.workers_of(&group.work));
        let mut facts = Vec::new();
        if work.tasks > 0 {
            let mut place = some_of(workers.clone().map(|worker| &*worker.host));
            let jobs = some_of(workers.clone().map(|worker| &*worker.slurm_job));
            if !jobs.is_empty() {
                place += &format!(", Slurm job {jobs}");
            }
            let (start, end) = (instant(work.started), instant(work.ended));
            let until = if start == end { String::new() } else { format!(" to {end}") };
            facts.push(format!("run {}, {start}{until}, on {place}", work.run));
            let code = match group.operation.role {
                Role::Program => "your program, under".into(),
                _ => format!("code {:.12} of", group.operation.code),
            };
            let version = some_of(workers.map(|worker| &*worker.version));
            let (time, memory) = (time_text(work.cpu_seconds()), size_text(work.peak_memory));
            facts.push(format!("{code} Cohortex {version}; {time} of processor time, {memory} at the peak"));
        }
        if !group.complete {
            facts.push("not finished".into());
        }
        facts.extend(self.cut_short(group.setbacks.iter().map(|setback| self.setback(setback)), "failed attempt"));
        facts
    }

    fn setback(&self, Setback { node, outcome, message, host, slurm_job, started, .. }: &Setback) -> String {
        let whose = self.graph.lineage.nodes[*node as usize].about();
        let job = if slurm_job.is_empty() { String::new() } else { format!(", Slurm job {slurm_job}") };
        let cause = message.lines().next().map(|line| format!(": {line}")).unwrap_or_default();
        format!(
            "attempt {outcome}, {}, on {host}{job}{}{whose}{cause}",
            instant(*started),
            if whose.is_empty() { "" } else { ", " }
        )
    }
}

/// What goes below a tree: each step's parameters, and the processors.
pub fn particulars(graph: &Graph) -> String {
    let mut lines = Vec::new();
    let mut table = |heading: String, json: &str| {
        let rows = flatten_parameters(json);
        if !rows.is_empty() {
            lines.extend([String::new(), heading]);
            lines.extend(rows.iter().map(|(key, value)| format!("  {key} = {value}")));
        }
    };
    table("Subjects".into(), &graph.lineage.membership);
    for step in graph.steps() {
        table(format!("Step {} ({}), with its defaults", step.name, step.analysis), &step.parameters);
    }
    let workers = graph.groups.iter().flat_map(|group| graph.lineage.workers_of(&group.work));
    let processors: BTreeSet<_> = workers.map(|worker| worker.processor.as_str()).collect();
    if !processors.is_empty() {
        lines.extend([String::new(), format!("Processors: {}", Vec::from_iter(processors).join("; "))]);
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
