//! A finished pass as its record and its lineage.

use std::collections::HashMap;

use anyhow::Result;
use cohortex_proto::Attempt;
use cohortex_provenance::export::{self, DATASET_DESCRIPTION, Export, RO_CRATE};
use cohortex_provenance::{Lineage, Operation, ResultEntry, Setback, Step};
use cohortex_study::{Selection, StudyStep};
use cohortex_task::{Blob, Digest, NodeId};
use serde_json::json;

use super::Plan;
use crate::record::Record;
use crate::task::Key;

const LONGEST_MESSAGE: usize = 1000;

/// With the step's own choice of subjects.
pub(super) fn parameters(step: &StudyStep) -> String {
    let mut parameters = step.parameters.parameters();
    match &step.selection {
        Some(Selection::Listed(ids)) => parameters["subjects"] = json!(Selection::listed(ids)),
        Some(Selection::Rule { table, condition }) => {
            parameters["subjects"] = json!({ "table": table, "where": condition })
        }
        None => {}
    }
    parameters.to_string()
}

impl Plan<'_> {
    /// The part of the lineage that the study file and the code decide.
    pub(super) fn heading(&self) -> Lineage {
        let (study, membership) = (&self.board.study, &self.board.study.membership);
        let steps = study.steps.iter().zip(&self.board.steps).map(|(step, state)| Step {
            name: step.name.clone(),
            analysis: step.analysis.into(),
            parameters: parameters(step),
            needs: step.needs.iter().map(|&need| need as u32).collect(),
            steering: state.borrow().steering.clone(),
        });
        let operations = self.board.catalogue.operations.iter();
        let subjects = membership.excluded_subjects.iter().map(|subject| subject.to_string());
        let exclude: Vec<_> = subjects.chain(membership.excluded_runs.iter().map(|run| run.0.to_string())).collect();
        Lineage {
            version: env!("CARGO_PKG_VERSION").into(),
            study: study.name.clone(),
            path: study.text.path.clone(),
            text: study.text.content.clone(),
            seed: study.seed,
            data: study.data.clone(),
            membership: json!({ "subjects": membership.only, "exclude": (!exclude.is_empty()).then_some(exclude) })
                .to_string(),
            steps: steps.collect(),
            operations: operations
                .map(|(name, op)| Operation { name: name.to_string(), code: op.code, role: op.role })
                .collect(),
            ..Lineage::default()
        }
    }

    /// Call it once the steps are finished. The lineage still lacks its workers. It holds only if the pass is not
    /// stale afterwards.
    pub fn conclude(&mut self, setbacks: Vec<Attempt>) -> Result<(Record, Lineage)> {
        self.check_results();
        let (mut lineage, mut files) = (self.heading(), Vec::new());
        for (file, origins) in self.results()? {
            lineage.files.push(ResultEntry {
                path: file.path.clone(),
                size: file.blob.size,
                digest: file.blob.digest,
                origins,
            });
            files.push(file);
        }
        let steps = self.board.study.steps.iter().zip(&self.board.steps);
        let unfinished = steps.filter(|(_, state)| !state.borrow().is_whole()).map(|(step, _)| step.name.clone());
        let record = Record::new(unfinished.collect(), self.node_keys(), files);
        lineage.setbacks = setbacks_of(&record.keys, setbacks);
        lineage.nodes = std::mem::take(&mut self.nodes);
        lineage.settle(self.board.inputs.take());
        Ok((record, lineage))
    }

    /// Adds the files about the run as a whole, once the report is finished.
    pub fn document(&self, record: &mut Record, mut lineage: Lineage) -> Result<()> {
        record.keys.extend(self.node_keys());
        let mut add = |lineage: &mut Lineage, path: &str, blob: Blob| {
            lineage.list(path, blob.size, blob.digest);
            record.add(path, blob);
        };
        let study = Blob::inline(lineage.text.clone().into());
        add(&mut lineage, "study.toml", study);
        if let Some(Ok((report, _))) = self.report.as_ref().and_then(|report| report.outcome()) {
            add(&mut lineage, "report.html", report.clone());
        }
        let description = format!("{:#}\n", export::dataset_description(&lineage));
        add(&mut lineage, DATASET_DESCRIPTION, self.shelf.put(description.into())?);
        let metadata = export::ro_crate(&Export::whole(&lineage, false));
        add(&mut lineage, RO_CRATE, self.shelf.put(metadata.into())?);
        record.add(Lineage::FILE, self.shelf.put(lineage.encode().into())?);
        Ok(())
    }

    fn node_keys(&self) -> Vec<Key> {
        self.nodes.iter().map(|node| Key(node.key)).collect()
    }
}

/// Those of the attempts that were at one of the nodes.
fn setbacks_of(keys: &[Key], attempts: Vec<Attempt>) -> Vec<Setback> {
    let key_of = |attempt: &Attempt| Key(Digest::from_hex(&attempt.key).unwrap_or_default()).node();
    let mut nodes: HashMap<Key, Option<NodeId>> = attempts.iter().map(|attempt| (key_of(attempt), None)).collect();
    for (id, key) in keys.iter().enumerate() {
        if let Some(node) = nodes.get_mut(key) {
            node.get_or_insert(id as NodeId);
        }
    }
    let setback = |attempt: Attempt| {
        let node = nodes[&key_of(&attempt)]?;
        let Attempt { outcome, mut message, host, slurm_job, started, seconds, .. } = attempt;
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Some(Setback { node, outcome, message, host, slurm_job, started, seconds })
    };
    attempts.into_iter().filter_map(setback).collect()
}
