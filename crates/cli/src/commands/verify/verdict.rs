//! Sorts results by why computing them again did not give the same bytes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{self, Write};
use std::path::Path;

use cohortex_provenance::diff::{Cause, Change, Diff, FileChange};
use cohortex_provenance::text::count;
use cohortex_provenance::{Fold, Graph, Lineage, ResultEntry};
use serde::Serialize;

use super::distance;
use crate::lineage::digest_of;
use crate::output::section;

/// Of the largest value in a column or array: what single precision leaves after a long sum or a fit.
const ROUNDING: f64 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Rounding,
    ChangedInputs,
    ChangedCode,
    Different,
    NotComputed,
    Edited,
}

#[derive(Serialize)]
struct Finding {
    path: String,
    verdict: Verdict,
    /// The largest difference, as a share of the largest value, where both files are numbers of one shape.
    distance: Option<f64>,
}

#[derive(Serialize)]
pub struct Verification {
    /// Whether nothing but rounding differs.
    pub holds: bool,
    identical: usize,
    differences: Vec<Finding>,
    inputs: Vec<FileChange>,
    code: Vec<String>,
    /// Then and now.
    processors: [BTreeSet<String>; 2],
}

impl Verification {
    pub fn of(recorded: &Lineage, again: &Lineage, files: &[ResultEntry]) -> Self {
        let Diff { results, mut inputs, code, .. } = Diff::between(recorded, again);
        let graph = Graph::behind(recorded, files.iter().flat_map(|file| &file.origins).copied(), Fold::Operations);
        let read: HashSet<_> = graph.raw().into_iter().map(|input| &input.path).collect();
        inputs.retain(|input| input.change == Change::Added || read.contains(&input.path));

        let wanted: HashSet<_> = files.iter().map(|file| &file.path).collect();
        let finding = |FileChange { path, change, causes }| {
            let verdict = match causes {
                _ if causes.contains(&Cause::Inputs) => Verdict::ChangedInputs,
                _ if change == Change::Removed => Verdict::NotComputed,
                // The study file is the same, so another parameter is another default.
                _ if !causes.is_empty() => Verdict::ChangedCode,
                _ => Verdict::Different,
            };
            Finding { path, verdict, distance: None }
        };
        let differences: Vec<_> = results.into_iter().filter(|file| wanted.contains(&file.path)).map(finding).collect();
        let then = graph.groups.iter().flat_map(|group| recorded.workers_of(&group.work));
        let processors = [
            then.map(|w| w.processor.clone()).collect(),
            again.workers.values().map(|w| w.processor.clone()).collect(),
        ];
        Self { holds: false, identical: files.len() - differences.len(), differences, inputs, code, processors }
    }

    /// Notes the files in a results folder that are no longer as they were made.
    pub fn find_edits(&mut self, folder: &Path, files: &[ResultEntry]) {
        let edited =
            files.iter().filter(|file| digest_of(&folder.join(&file.path)).is_ok_and(|digest| digest != file.digest));
        self.differences.extend(edited.map(|file| Finding {
            path: file.path.clone(),
            verdict: Verdict::Edited,
            distance: None,
        }));
    }

    /// The files that [`measure`](Self::measure) wants the originals of.
    pub fn unexplained(&self) -> BTreeSet<String> {
        let with =
            |verdicts: &'static [Verdict]| self.differences.iter().filter(|file| verdicts.contains(&file.verdict));
        let edited: HashSet<_> = with(&[Verdict::Edited]).map(|file| &file.path).collect();
        let paths = with(&[Verdict::Different, Verdict::ChangedCode]).map(|file| &file.path);
        paths.filter(|path| !edited.contains(path)).cloned().collect()
    }

    pub fn measure(&mut self, originals: &Path, again: &Path) {
        let wanted = self.unexplained();
        // One kind of processor, then and now, leaves rounding no excuse.
        let elsewhere = self.processors[0].union(&self.processors[1]).count() > 1;
        for file in self.differences.iter_mut().filter(|file| wanted.contains(&file.path)) {
            file.distance = distance::between(&originals.join(&file.path), &again.join(&file.path));
            if file.verdict == Verdict::Different
                && elsewhere
                && file.distance.is_some_and(|distance| distance <= ROUNDING)
            {
                file.verdict = Verdict::Rounding;
            }
        }
        self.holds = self.differences.iter().all(|file| file.verdict == Verdict::Rounding);
    }

    pub fn describe(&self, out: &mut impl Write, all: bool) -> io::Result<()> {
        section(out, "Inputs", all, self.inputs.iter().map(|input| format!("{}: {}", input.path, input.change)))?;
        section(out, "Code that has changed", all, self.code.iter().cloned())?;
        if self.processors[0] != self.processors[1] {
            let list =
                |(when, names): (_, &BTreeSet<String>)| format!("{when}: {}", Vec::from_iter(names.clone()).join("; "));
            section(out, "Processors", all, ["then", "now"].into_iter().zip(&self.processors).map(list))?;
        }
        let mut by_verdict: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Finding { path, verdict, distance } in &self.differences {
            let size =
                distance.map(|distance| format!("  by up to {distance:.1e} of the largest value")).unwrap_or_default();
            by_verdict.entry(verdict).or_default().push(format!("{path}{size}"));
        }
        for (verdict, lines) in by_verdict {
            let words = match verdict {
                Verdict::Rounding => "Equal to rounding, on another processor",
                Verdict::ChangedInputs => "Different, because inputs have changed",
                Verdict::ChangedCode => "Different, because the code has changed",
                Verdict::Different => "DIFFERENT, from the same inputs and code",
                Verdict::NotComputed => "Could not be computed again",
                Verdict::Edited => "Edited since they were made",
            };
            section(out, &format!("{words} ({})", lines.len()), all, lines.into_iter())?;
        }
        let ending = if self.holds { "Verified." } else { "NOT verified." };
        writeln!(out, "\n{} identical to the record. {ending}", count(self.identical as u64, "result"))
    }
}
