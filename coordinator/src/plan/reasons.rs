//! Why a step that has run before would run again.

use std::collections::{BTreeSet, HashMap};

use cohortex_proto::RunStatus;
use cohortex_provenance::text::some_of;
use cohortex_provenance::{Lineage, diff};
use cohortex_task::Digest;

use super::Plan;

impl Plan<'_> {
    /// Fills in the reasons of a pass that ran nothing, against the study's last run.
    pub fn explain(&self, status: &mut RunStatus, last: &Lineage) {
        let now = self.heading();
        let settings = diff::settings(last, &now);
        let is_pending: Vec<_> = self.board.steps.iter().map(|state| !state.borrow().is_whole()).collect();
        let mut files = self.changed_files(last);
        for (index, (step, shown)) in
            now.steps.iter().zip(&mut status.steps).enumerate().filter(|(index, _)| is_pending[*index])
        {
            let Some(earlier) = last.steps.iter().position(|earlier| earlier.name == step.name) else {
                shown.reasons.push("the step is new".into());
                continue;
            };
            let own = settings.iter().filter(|setting| setting.step == step.name || setting.step.is_empty());
            let mut reasons: Vec<_> = own.map(ToString::to_string).collect();
            let files = std::mem::take(&mut files[index]);
            for cause in BTreeSet::from_iter(files.iter().map(|file| file.0)) {
                reasons.push(format!(
                    "{cause}: {}",
                    some_of(files.iter().filter(|file| file.0 == cause).map(|file| &*file.1))
                ));
            }
            let code =
                |run: &Lineage, op: &str| run.operations.iter().find(|known| known.name == op).map(|known| known.code);
            let state = self.board.steps[index].borrow();
            let ops = state.tallies.iter().map(|tally| tally.kind.op.as_str());
            if let ops @ [_, ..] = &Vec::from_iter(ops.filter(|op| code(last, op) != code(&now, op)))[..] {
                reasons.push(format!("the code has changed: {}", some_of(ops.iter().copied())));
            }
            if last.nodes.iter().any(|node| node.step as usize == earlier && node.result.is_none()) {
                reasons.push("tasks failed last time".into());
            }
            let first = step.needs.iter().filter(|&&need| is_pending[need as usize]);
            reasons.extend(first.map(|&need| {
                format!("step {} runs first; what it leaves unchanged is kept", now.steps[need as usize].name)
            }));
            if reasons.is_empty() {
                reasons.push("its inputs have changed, or its results are no longer stored".into());
            }
            shown.reasons = reasons;
        }
    }

    /// For each step, what has become of the raw files that it reads or read.
    fn changed_files(&self, last: &Lineage) -> Vec<BTreeSet<(&'static str, String)>> {
        const NEW: &str = "new input";
        let (steps, inputs, unread) = (&self.board.study.steps, self.board.inputs.borrow(), self.board.unread.borrow());
        let known = inputs
            .iter()
            .map(|(node, input)| (input.path.as_str(), (self.nodes[*node as usize].step as usize, Some(input.digest))));
        let mut now: HashMap<&str, (usize, Option<Digest>)> = known.collect();
        now.extend(unread.iter().map(|(step, path)| (&**path, (*step, None))));

        let mut changes = vec![BTreeSet::new(); steps.len()];
        let same_step: Vec<_> = last.steps.iter().map(|step| self.board.study.step_named(&step.name)).collect();
        for (step, raw) in last.nodes.iter().filter_map(|node| Some((same_step[node.step as usize]?, &node.raw))) {
            for input in raw.iter().map(|&input| &last.inputs[input as usize]) {
                let cause = match now.get(input.path.as_str()) {
                    Some((_, Some(digest))) if *digest == input.digest => continue,
                    Some((_, Some(_))) => "changed input",
                    Some((_, None)) => "input saved since (nothing reruns if its content is the same)",
                    // It may be named by a file that is still to be read.
                    None if !unread.is_empty() => continue,
                    None => "input no longer used",
                };
                changes[step].insert((cause, input.path.clone()));
            }
        }
        last.inputs.iter().for_each(|input| _ = now.remove(input.path.as_str()));
        now.into_iter().for_each(|(path, (step, _))| _ = changes[step].insert((NEW, path.into())));
        changes
    }
}
