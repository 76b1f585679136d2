//! What differs between two runs, and which results each difference reached.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cohortex_task::{Digest, Role};
use serde::Serialize;

use crate::text::flatten_parameters;
use crate::{Lineage, ResultEntry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Inputs,
    Parameters,
    Seed,
    /// Cohortex's, or a user's program or image.
    Code,
}

impl Cause {
    const ALL: [Cause; 4] = [Cause::Inputs, Cause::Parameters, Cause::Seed, Cause::Code];

    fn bit(self, holds: bool) -> u8 {
        u8::from(holds) << self as u8
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Setting {
    /// Empty for the study's own.
    pub step: String,
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct FileChange {
    pub path: String,
    pub change: Change,
    /// Of a result. Without one, the same task gave another answer, or ran in one of the runs alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
}

#[derive(Serialize)]
pub struct Diff {
    pub steps: Vec<(String, Change)>,
    pub parameters: Vec<Setting>,
    pub inputs: Vec<FileChange>,
    /// The operations whose code changed, and the steps whose program did.
    pub code: Vec<String>,
    pub results: Vec<FileChange>,
    pub same_results: usize,
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [before, after] = [&self.before, &self.after].map(|value| value.as_deref().unwrap_or("not set"));
        write!(f, "{}: {before} → {after}", self.key)
    }
}

/// The keys that are not the same in both.
fn changes<K: Ord, V: PartialEq>(
    a: impl IntoIterator<Item = (K, V)>,
    b: impl IntoIterator<Item = (K, V)>,
) -> Vec<(K, Option<V>, Option<V>)> {
    let mut both: BTreeMap<K, (Option<V>, Option<V>)> =
        a.into_iter().map(|(key, value)| (key, (Some(value), None))).collect();
    b.into_iter().for_each(|(key, value)| both.entry(key).or_default().1 = Some(value));
    both.into_iter().filter(|(_, (a, b))| a != b).map(|(key, (a, b))| (key, a, b)).collect()
}

fn change_of<V>(before: &Option<V>, after: &Option<V>) -> Change {
    match (before, after) {
        (None, _) => Change::Added,
        (_, None) => Change::Removed,
        _ => Change::Changed,
    }
}

/// It reads neither lineage's nodes.
pub fn settings(a: &Lineage, b: &Lineage) -> Vec<Setting> {
    let of = |own: &Lineage, other: &Lineage| {
        let study = flatten_parameters(&own.membership).into_iter().chain([("seed".into(), own.seed.to_string())]);
        let mut all: Vec<_> = study.map(|(key, value)| ((String::new(), key), value)).collect();
        for step in own.steps.iter().filter(|step| other.steps.iter().any(|twin| twin.name == step.name)) {
            let rows = flatten_parameters(&step.parameters).into_iter().chain([("use".into(), step.analysis.clone())]);
            all.extend(rows.map(|(key, value)| ((step.name.clone(), key), value)));
        }
        all
    };
    changes(of(a, b), of(b, a))
        .into_iter()
        .map(|((step, key), before, after)| Setting { step, key, before, after })
        .collect()
}

fn results(lineage: &Lineage) -> impl Iterator<Item = &ResultEntry> {
    lineage.files.iter().filter(|file| !file.origins.is_empty())
}

impl Diff {
    pub fn between(a: &Lineage, b: &Lineage) -> Self {
        let [steps_a, steps_b] = [a, b].map(|run| run.steps.iter().map(|step| (step.name.clone(), ())));
        let steps = changes(steps_a, steps_b).into_iter().map(|(name, a, b)| (name, change_of(&a, &b))).collect();
        let file = |(path, a, b): (&String, Option<Digest>, _)| FileChange {
            path: path.clone(),
            change: change_of(&a, &b),
            causes: Vec::new(),
        };
        let [inputs_a, inputs_b] = [a, b].map(|run| run.inputs.iter().map(|input| (&input.path, input.digest)));
        let [results_a, results_b] = [a, b].map(|run| results(run).map(|file| (&file.path, file.digest)));
        let mut diff = Self {
            steps,
            parameters: settings(a, b),
            inputs: changes(inputs_a, inputs_b).into_iter().map(file).collect(),
            code: Vec::new(),
            results: changes(results_a, results_b).into_iter().map(file).collect(),
            same_results: 0,
        };
        diff.same_results =
            results(a).count() - diff.results.iter().filter(|file| file.change != Change::Added).count();

        let mut code = BTreeSet::new();
        let reached = [(a, diff.trace(a, b, &mut code)), (b, diff.trace(b, a, &mut code))];
        for result in &mut diff.results {
            let origins = reached.iter().flat_map(|(run, causes)| {
                run.file(&result.path).into_iter().flat_map(|file| &file.origins).map(|&node| causes[node as usize])
            });
            let bits = origins.fold(0, |all, bits| all | bits);
            result.causes = Cause::ALL.into_iter().filter(|cause| bits & cause.bit(true) != 0).collect();
        }
        diff.code = code.into_iter().collect();
        diff
    }

    /// For each node of `own`, why `other` lacks its result. A node whose result both have stops a change.
    fn trace(&self, own: &Lineage, other: &Lineage, code: &mut BTreeSet<String>) -> Vec<u8> {
        let keys: HashSet<_> = other.nodes.iter().map(|node| (node.key, node.draws)).collect();
        let outputs: HashSet<_> = other.nodes.iter().filter_map(|node| node.result).collect();
        let inputs: HashSet<_> = self.inputs.iter().map(|input| &input.path).collect();
        let edited = |step: &str| {
            let in_scope =
                |setting: &Setting| setting.step == step || (setting.step.is_empty() && setting.key != "seed");
            self.parameters.iter().any(in_scope) || self.steps.iter().any(|(name, _)| name == step)
        };
        let edited: Vec<_> = own.steps.iter().map(|step| edited(&step.name)).collect();
        let rebuilt: Vec<_> = (own.operations.iter())
            .map(|op| other.operations.iter().all(|twin| twin.name != op.name || twin.code != op.code))
            .collect();

        let (mut causes, mut passed_on) = (Vec::new(), Vec::new());
        for node in &own.nodes {
            let (operation, is_new) = (&own.operations[node.op as usize], !keys.contains(&(node.key, node.draws)));
            let differs = node.result.is_none_or(|result| !outputs.contains(&result));
            let mut bits = 0;
            if operation.role == Role::Probe {
                if differs && !is_new && node.result.is_some() {
                    bits = Cause::Code.bit(true);
                    code.insert(format!("the program of step {}", own.steps[node.step as usize].name));
                }
            } else if is_new {
                bits = node.inputs.iter().fold(0, |bits, &input| bits | passed_on[input as usize])
                    | Cause::Inputs
                        .bit(node.raw.iter().any(|&input| inputs.contains(&own.inputs[input as usize].path)))
                    | Cause::Parameters.bit(edited[node.step as usize])
                    | Cause::Code.bit(rebuilt[node.op as usize]);
                bits |= Cause::Seed.bit(own.seed != other.seed && (bits == 0 || node.draws > 0));
                if rebuilt[node.op as usize] {
                    code.insert(operation.name.clone());
                }
            }
            causes.push(bits);
            passed_on.push(if differs { bits } else { 0 });
        }
        causes
    }
}
