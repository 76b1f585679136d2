//! From what the inputs match to what one task is given.

use std::collections::BTreeMap;
use std::rc::Rc;

use cohortex_task::{Blob, Cx, Input, Kind, Labels, Later, Matches, Result, Source, bail};

use crate::job::{Content, Entry};
use crate::parameters::Paths;
use crate::stack::{self, Part};
use crate::{tsv, variant};

/// A named input and all that it matches.
pub struct Bound {
    pub name: Rc<str>,
    pub matches: Vec<Matches>,
    as_folder: bool,
    /// Set if every task gets the same, which is then worked out once.
    common: Option<Vec<Later<Entry>>>,
}

impl Bound {
    pub async fn find(cx: &Cx, name: &str, paths: &Paths) -> Result<Self> {
        let (inputs, as_folder) = match paths {
            Paths::One(input) => (std::slice::from_ref(input), false),
            Paths::Folder(inputs) => (&inputs[..], true),
        };
        let mut bound = Self { name: name.into(), matches: Vec::new(), as_folder, common: None };
        for input in inputs {
            bound.matches.push(find(cx, input).await?);
        }
        if !bound.has_subjects() && !bound.has_runs() {
            bound.common = Some(bound.entries(cx)?);
        }
        Ok(bound)
    }

    pub fn has_subjects(&self) -> bool {
        self.matches.iter().any(|matches| !matches.subjects.is_empty())
    }

    pub fn has_runs(&self) -> bool {
        let mut sources = self
            .matches
            .iter()
            .flat_map(|matches| matches.subjects.values().flatten().flatten().chain(&matches.shared));
        sources.any(|source| source.labels.run_id().is_some())
    }

    /// The paths that the placeholder stands for in the task of this subject and run.
    pub fn entries(&self, cx: &Cx) -> Result<Vec<Later<Entry>>> {
        if let Some(common) = &self.common {
            return Ok(common.clone());
        }
        let mut sources = Vec::new();
        for matches in &self.matches {
            if cx.labels().subject.is_none() && !matches.subjects.is_empty() {
                for subject in matches.subjects.keys() {
                    sources.extend(
                        cx.of(Labels { subject: Some(subject.clone()), ..cx.labels().clone() }).sources(matches)?,
                    );
                }
            } else {
                sources.extend(cx.sources(matches)?);
            }
        }
        if self.as_folder {
            return Ok(vec![folder(self.name.clone(), &sources)?]);
        }
        match stacked(cx, &sources) {
            Some(table) => Ok(vec![table]),
            None => sources.iter().map(|source| entry(source.name().into(), source)).collect(),
        }
    }
}

async fn find(cx: &Cx, input: &Input) -> Result<Matches> {
    let mut matches = cx.find(input, Kind::FileOrFolder).await?;
    // A group's stacked table lies beside its parts, and would count them twice.
    let is_part = |source: &Source| !source.variant.is_empty() || source.labels.run_id().is_some();
    if matches.shared.iter().any(is_part) {
        matches.shared.retain(is_part);
    }
    // A reference that names one model or grid point leaves none to put in a column.
    if let Some((_, Some(name))) = input.reference() {
        for source in matches.subjects.values_mut().flatten().flatten().chain(&mut matches.shared) {
            if name.starts_with(&variant::prefix(&source.variant)) {
                source.variant = Rc::default();
            }
        }
    }
    Ok(matches)
}

pub fn entry(name: Rc<str>, source: &Source) -> Result<Later<Entry>> {
    if let Some(is_folder) = source.origin.is_made_folder() {
        let content =
            |(blob, is_folder): (Blob, bool)| if is_folder { Content::Packed(blob) } else { Content::File(blob) };
        return Ok(source.blob().zip(&is_folder).map(move |result| Entry(name, content(result.clone()))));
    }
    if !source.is_folder {
        return Ok(source.blob().map(|blob| Entry(name, Content::File(blob.clone()))));
    }
    let mut files = source.contents()?;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let within = |file: &Source| file.path.strip_prefix(&*source.path).unwrap_or(&file.path).trim_matches('/').into();
    let files = files.iter().map(|file| entry(within(file), file)).collect::<Result<Vec<_>>>()?;
    Ok(Later::all(files).map(|files| Entry(name, Content::Folder(files.as_slice().into()))))
}

/// Where a source lies in a gathered folder.
fn place(source: &Source) -> &str {
    if source.is_result() {
        // Without the step's name, which must not reach the key.
        source.path.split_once('/').map_or(&source.path, |(_, rest)| rest)
    } else if source.path.split('/').any(|part| ["", ".."].contains(&part)) {
        source.name()
    } else {
        source.path.trim_start_matches("./")
    }
}

fn folder(name: Rc<str>, sources: &[Source]) -> Result<Later<Entry>> {
    let mut places: BTreeMap<&str, &Source> = BTreeMap::new();
    for source in sources {
        if let Some(other) = places.insert(place(source), source).filter(|other| other.path != source.path) {
            bail!("{} and {} would both be `{}` in `{{{name}}}`", other.path, source.path, place(source));
        }
    }
    let is_in_a_listed_folder = |path: &str, source: &Source| {
        let mut parents = path.match_indices('/').filter_map(|(at, _)| places.get(&path[..at]));
        !source.is_result() && parents.any(|parent| source.path.starts_with(&*parent.path))
    };
    let own = places.iter().filter(|(path, source)| !is_in_a_listed_folder(path, source));
    let entries = own.map(|(&path, source)| entry(path.into(), source)).collect::<Result<Vec<_>>>()?;
    Ok(Later::all(entries).map(|entries| Entry(name, Content::Gathered(entries.as_slice().into()))))
}

/// One table, if the sources are tables that a step made and have labels that this task does not fix.
fn stacked(cx: &Cx, sources: &[Source]) -> Option<Later<Entry>> {
    let first = sources.first().filter(|first| first.is_result() && tsv::is_table(first.name()))?;
    let columns = stack::columns(cx.labels(), &first.labels, &first.variant);
    if columns.is_empty() {
        return None;
    }
    let run = first.labels.run_id().map(|run| format!("run-{run}_")).unwrap_or_default();
    let prefix = run + &variant::prefix(&first.variant);
    let name: Rc<str> = first.name().strip_prefix(&prefix).unwrap_or(first.name()).into();
    let part = |source: &Source| Part::new(cx.labels(), &source.labels, &source.variant, source.blob());
    let table = stack::stack(cx, &name, &columns, sources.iter().map(part).collect());
    Some(table.map(|blob| Entry(name, Content::File(blob.clone()))))
}
