//! What the report is told.

use std::collections::BTreeSet;

use cohortex_provenance::tree::Tree;
use cohortex_provenance::{Fold, Graph, Lineage};
use cohortex_task::outline::{Figures, Note, Outline, StepOutline};
use cohortex_task::{Label, Labels};

use super::Plan;
use super::step::StepHost;

impl Plan<'_> {
    /// Then finish again.
    pub fn order_report(&mut self, lineage: &Lineage) {
        let (study, graph) = (&self.board.study, Graph::whole(lineage, Fold::Operations));
        let steps = (0..study.steps.len()).map(|index| self.outline(index, &graph)).collect();
        let cpu_seconds = lineage.work().cpu_seconds();
        let outline = Outline { study: study.name.clone(), seed: study.seed, cpu_seconds, steps };
        let cx = StepHost::new(self.board.clone(), study.steps.len()).cx();
        self.report = self.board.catalogue.report.map(|report| report(&cx, outline));
    }

    fn outline(&self, index: usize, graph: &Graph) -> StepOutline {
        let (step, state) = (&self.board.study.steps[index], self.board.steps[index].borrow());
        let is_in = |subject: &&Label| !state.left_out.contains_key(&Labels::of_subject((*subject).clone()));
        let figures = state.figures.values().flatten().map(|((labels, part, ..), blob)| Figures {
            labels: labels.clone(),
            part: part.as_deref().map(Into::into),
            blob: blob.clone(),
        });
        let owners = state.figures.keys().flatten().map(|subject| format!("sub-{subject}")).chain(["group".into()]);
        let files = owners.flat_map(|owner| graph.lineage.files_in(&format!("{}/{owner}", step.name)));
        // A result that is a folder is named once.
        let files: BTreeSet<_> =
            files.map(|file| Vec::from_iter(file.path.split('/').skip(1).take(2)).join("/")).collect();
        let own = graph.groups.iter().filter(|group| group.step.name == step.name);
        StepOutline {
            name: step.name.clone(),
            analysis: step.analysis.into(),
            parameters: graph.lineage.steps[index].parameters.clone(),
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
            files: files.into_iter().collect(),
            needs: step.needs.clone(),
            cpu_seconds: own.fold(0.0, |sum, group| sum + group.work.cpu_seconds()),
            lineage: Tree::of_step(graph, &step.name),
        }
    }
}
