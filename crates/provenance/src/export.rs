//! A lineage in other people's formats.

mod dot;
mod json;
mod prov;
mod ro_crate;

use cohortex_task::text::escape_path;
use serde_json::{Value, json};
use url::Url;

pub use dot::dot;
pub use json::json;
pub use prov::prov;
pub use ro_crate::ro_crate;

use crate::{Fold, Graph, Lineage, ResultEntry};

pub const RO_CRATE: &str = "ro-crate-metadata.json";
pub const DATASET_DESCRIPTION: &str = "dataset_description.json";

/// A run with more tasks and files than this is exported by operation and by folder.
const MOST_IN_DETAIL: usize = 2000;
/// A folded export still names this many files of one step or operation.
const FEW: usize = 50;

/// Some results, and the tasks and files behind them.
pub struct Export<'a> {
    pub graph: Graph<'a>,
    pub files: &'a [ResultEntry],
    pub fold: Fold,
}

/// A file or folder that an export names.
struct Thing {
    /// A URI; for a result, relative to the results folder.
    id: String,
    name: String,
    is_folder: bool,
    /// A file's size and digest.
    content: Option<(u64, String)>,
    /// The groups that made or read it.
    groups: Vec<usize>,
}

impl<'a> Export<'a> {
    pub fn new(lineage: &'a Lineage, files: &'a [ResultEntry], fold: Fold) -> Self {
        Self { graph: Graph::behind(lineage, files.iter().flat_map(|file| &file.origins).copied(), fold), files, fold }
    }

    /// Every task, whether or not a file came of it.
    pub fn whole(lineage: &'a Lineage, in_detail: bool) -> Self {
        let is_small = lineage.nodes.len() + lineage.inputs.len() + lineage.files.len() <= MOST_IN_DETAIL;
        let fold = if in_detail || is_small { Fold::Nothing } else { Fold::Operations };
        Self { graph: Graph::whole(lineage, fold), files: &lineage.files, fold }
    }

    pub fn roots(&self) -> Vec<usize> {
        self.graph.groups_of(self.files.iter().flat_map(|file| &file.origins).copied())
    }

    /// When folded, a step's many files are its folder, beside its group's files if those are few.
    fn results(&self) -> Vec<Thing> {
        let step_of = |file: &'a ResultEntry| file.path.split_once('/').map(|(step, _)| step);
        let makers = |files: &[ResultEntry]| self.graph.groups_of(files.iter().flat_map(|file| &file.origins).copied());
        let of_file = |file: &ResultEntry| Thing {
            id: escape_path(&file.path),
            name: file.path.clone(),
            is_folder: false,
            content: Some((file.size, file.digest.to_string())),
            groups: makers(std::slice::from_ref(file)),
        };
        let mut things = Vec::new();
        let mut rest = self.files;
        while let Some(first) = rest.first() {
            let files = rest
                .split_off(..rest.iter().take_while(|file| step_of(file) == step_of(first)).count())
                .unwrap_or_default();
            match step_of(first).filter(|_| self.fold == Fold::Operations && files.len() > FEW) {
                None => things.extend(files.iter().map(of_file)),
                Some(step) => {
                    let name = format!("{step}: {}", crate::text::count(files.len() as u64, "file"));
                    things.push(Thing {
                        id: escape_path(step) + "/",
                        name,
                        is_folder: true,
                        content: None,
                        groups: makers(files),
                    });
                    let of_group: Vec<_> =
                        files.iter().filter(|file| file.path[step.len()..].starts_with("/group/")).collect();
                    things.extend(of_group.iter().filter(|_| of_group.len() <= FEW).map(|file| of_file(file)));
                }
            }
        }
        things
    }

    /// When folded, the many files that an operation read are the data folder.
    fn inputs(&self) -> Vec<Thing> {
        let data = &self.graph.lineage.data;
        let mut folder =
            Thing { id: address(data, ""), name: data.clone(), is_folder: true, content: None, groups: Vec::new() };
        let mut files = std::collections::BTreeMap::new();
        for (index, group) in self.graph.groups.iter().enumerate() {
            if self.fold == Fold::Operations && group.raw.len() > FEW {
                folder.groups.push(index);
                continue;
            }
            for input in &group.raw {
                let id = address(data, &input.path);
                let content = Some((input.size, input.digest.to_string()));
                let thing =
                    Thing { id: id.clone(), name: input.path.clone(), is_folder: false, content, groups: Vec::new() };
                files.entry(id).or_insert(thing).groups.push(index);
            }
        }
        files.into_values().chain(Some(folder).filter(|folder| !folder.groups.is_empty())).collect()
    }
}

/// The URL of a path under `data`; of `data` itself for the empty path.
fn address(data: &str, path: &str) -> String {
    let whole = if path.starts_with('/') || path.contains("://") {
        path.into()
    } else {
        format!("{}/{path}", data.trim_end_matches('/'))
    };
    let (scheme, rest) = whole.split_once("://").unwrap_or(("file", &whole));
    let url = format!("{scheme}://{}", escape_path(rest));
    // Parsing resolves `..`.
    Url::parse(&url).map_or(url, String::from)
}

/// What makes a results folder a BIDS derivative.
pub fn dataset_description(lineage: &Lineage) -> Value {
    let steps: Vec<_> = lineage.steps.iter().map(|step| format!("{} ({})", step.name, step.analysis)).collect();
    json!({
        "Name": lineage.study,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{ "Name": "Cohortex", "Version": lineage.version, "Description": format!("Steps: {}.", steps.join(", ")) }],
        "SourceDatasets": [{ "URL": address(&lineage.data, "") }],
    })
}
