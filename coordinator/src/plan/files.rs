//! Inputs that are users' files.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use cohortex_provenance::RawInput;
use cohortex_store::{DigestRaw, Entry, join};
use cohortex_study::{Bindings, Pattern};
use cohortex_task::host::{Host, Origin, Scope};
use cohortex_task::{
    Blob, Blocked, Home, Input, Kind, Label, Labels, Later, Matches, RawFile, Source, invalid, suggestion,
};

use super::step::StepHost;

const MOST_FILES_IN_FOLDER: usize = 1_000_000;
const DEEPEST_FOLDER: usize = 32;

fn child(folder: &str, name: &str) -> String {
    if folder.is_empty() || folder.ends_with('/') { [folder, name].concat() } else { [folder, "/", name].concat() }
}

/// A path under `data` that a pattern has reached, and what its placeholders stand for there.
type Reached = (String, Bindings);

#[derive(Default)]
struct Search {
    found: Vec<(Reached, Entry)>,
    /// Subjects that have a folder, whether or not the file is in it.
    begun: Vec<Label>,
    /// A folder, and the name that it lacks.
    miss: Option<(String, String)>,
}

impl StepHost {
    fn location(&self, path: &str) -> String {
        join(&self.board.study.data, path)
    }

    pub(super) fn find_files(&self, input: &Input, kind: Kind) -> Result<Matches> {
        let (mut search, mut variable) = (self.search(&input.0)?, None);
        if let Some((path, name)) = input.0.rsplit_once('#').filter(|_| search.found.is_empty()) {
            (search, variable) = (self.search(path)?, Some(Rc::from(name)));
        }
        let had_folder = search.found.iter().any(|(_, entry)| matches!(entry, Entry::Folder));
        search.found.retain(|(_, entry)| kind == Kind::FileOrFolder || !matches!(entry, Entry::Folder));
        if search.found.is_empty() {
            let why =
                if had_folder { "it names a folder".into() } else { self.explain(search.miss.unwrap_or_default())? };
            return Err(invalid("", format!("`{input}` matches no file: {why}")));
        }

        let mut lacking = search.begun;
        let had: HashSet<Label> = search.found.iter().filter_map(|((_, bound), _)| bound.labels().subject).collect();
        lacking.retain(|subject| !had.contains(subject));
        lacking.sort();
        lacking.dedup();

        let found = self.without_lookalikes(input, search.found).into_iter();
        let mut sources: Vec<_> = found
            .map(|((path, bound), entry)| Source {
                variable: variable.clone(),
                ..self.source(bound.labels(), path, entry)
            })
            .collect();
        sources.sort_by(|a, b| a.labels.cmp(&b.labels));
        let of_subjects = sources.split_off(sources.partition_point(|source| source.labels.subject.is_none()));
        let subjects = of_subjects.chunk_by(|a, b| a.labels.subject == b.labels.subject);
        let subjects = subjects.filter_map(|own| Some((own[0].labels.subject.clone()?, Ok(own.to_vec())))).collect();
        let matches = Matches { input: input.clone(), subjects, shared: sources };
        self.board.seen.borrow_mut().extend(had.into_iter().chain(lacking.iter().cloned()));
        let membership = self.membership();
        let lacking = lacking.iter().filter(|subject| membership.has_subject(subject));
        if let Some(subjects) = some_of(lacking.map(|subject| format!("sub-{subject}"))) {
            self.warn(&Scope::default(), format!("`{input}` matches nothing in the folder of {subjects}"));
        }
        Ok(matches)
    }

    pub(super) fn finds_a_file(&self, pattern: &str) -> bool {
        self.search(pattern).is_ok_and(|search| search.found.iter().any(|(_, entry)| matches!(entry, Entry::File(_))))
    }

    fn search(&self, pattern: &str) -> Result<Search> {
        let pattern = Pattern::parse(pattern).map_err(|error| invalid("", error.to_string()))?;
        let (mut search, mut reached) = (Search::default(), vec![(pattern.root.clone(), Bindings::default())]);
        for (depth, segment) in pattern.segments.iter().enumerate() {
            let Some((folder, bound)) = reached.first() else { break };
            search.miss = Some((folder.clone(), segment.shown(bound)));
            let mut next = Vec::with_capacity(reached.len());
            for (folder, bound) in reached {
                if let Some(name) = segment.filled(&bound) {
                    next.push((child(&folder, &name), bound));
                    continue;
                }
                for name in self.board.tree.names(&self.location(&folder))? {
                    let Some(matched) = segment.matches(&name, &bound) else { continue };
                    if depth + 1 < pattern.segments.len() && name.starts_with("sub-") && !name.contains('.') {
                        search.begun.extend(matched.labels().subject);
                    }
                    next.push((child(&folder, &name), matched));
                }
            }
            reached = next;
        }
        let entries =
            self.board.tree.entries(&reached.iter().map(|(path, _)| self.location(path)).collect::<Vec<_>>())?;
        search.found =
            reached.into_iter().zip(entries).filter_map(|(reached, entry)| Some((reached, entry?))).collect();
        Ok(search)
    }

    /// Names the first part of the path that is missing, and the nearest that is there.
    fn explain(&self, (mut folder, mut name): (String, String)) -> Result<String> {
        while self.board.tree.entry(&self.location(&folder))?.is_none() {
            let (parent, last) = folder.trim_end_matches('/').rsplit_once('/').unwrap_or(("", &folder));
            if folder.is_empty() || parent.ends_with('/') {
                return Ok(format!("there is no folder {}", self.location(&folder)));
            }
            (folder, name) =
                (if parent.is_empty() && folder.starts_with('/') { "/" } else { parent }.to_owned(), last.to_owned());
        }
        let names = self.board.tree.names(&self.location(&folder))?;
        Ok(format!("{} has no `{name}`{}", self.location(&folder), suggestion(&name, names.iter().map(String::as_str))))
    }

    /// `sub-{subject}.tsv` also fits `sub-01_old.tsv`, which beside `sub-01.tsv` is no further subject.
    fn without_lookalikes(&self, input: &Input, mut found: Vec<(Reached, Entry)>) -> Vec<(Reached, Entry)> {
        let has_suffix = |label: &Option<Label>| label.as_ref().is_some_and(|label| label.contains(['_', '.', ' ']));
        let all = || found.iter().map(|((_, bound), _)| bound.labels());
        if !all().any(|labels| has_suffix(&labels.subject) || has_suffix(&labels.session) || has_suffix(&labels.run)) {
            return found;
        }
        let known: BTreeSet<Labels> = all().collect();
        let skipped = found.extract_if(.., |((_, bound), _)| {
            let (labels, stem) = (bound.labels(), |label: &Option<Label>| {
                label.as_ref()?.split(['_', '.', ' ']).next().map(Label::from)
            });
            let stems =
                Labels { subject: stem(&labels.subject), session: stem(&labels.session), run: stem(&labels.run) };
            stems != labels && known.contains(&stems)
        });
        if let Some(paths) = some_of(skipped.map(|((path, _), _)| path)) {
            self.warn(&Scope::default(), format!("`{input}` skips {paths}, whose label only extends another file's"));
        }
        found
    }

    fn source(&self, labels: Labels, path: String, entry: Entry) -> Source {
        let (path, is_folder) = (Rc::<str>::from(path), matches!(entry, Entry::Folder));
        let origin = Rc::new(UserFile { host: self.clone(), labels: labels.clone(), path: path.clone(), entry });
        Source { labels, variant: Rc::default(), path, variable: None, is_folder, origin }
    }
}

/// The first few, for a message.
fn some_of(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.collect();
    match items.len() {
        0 => None,
        1..=5 => Some(items.join(", ")),
        count => Some(format!("{} and {} more", items[..5].join(", "), count - 5)),
    }
}

struct UserFile {
    host: StepHost,
    labels: Labels,
    path: Rc<str>,
    entry: Entry,
}

impl UserFile {
    fn digest(&self, file: &Arc<RawFile>) -> Later<Blob> {
        if self.host.board.replay.as_ref().is_some_and(|replay| replay.skips_input(&self.path)) {
            return Later::blocked(Blocked::Pending);
        }
        let digest = self.host.cx().of(self.labels.clone()).task(DigestRaw(file.clone()));
        let (StepHost { board, index }, path, size) = (self.host.clone(), self.path.clone(), file.size);
        digest.when_settled(move |digest, origins| match (digest, origins.first()) {
            (Ok(&digest), Some(&node)) => {
                board.inputs.borrow_mut().push((node, RawInput { path: path.to_string(), size, digest }))
            }
            _ => board.unread.borrow_mut().push((index, path)),
        });
        let home = Home::Raw(file.clone());
        digest.map(move |&digest| Blob { digest, size, home })
    }

    fn add_contents(&self, folder: &str, depth: usize, labels: &Labels, files: &mut Vec<Source>) -> Result<()> {
        let (host, whole) = (&self.host, &self.path);
        ensure!(
            depth <= DEEPEST_FOLDER,
            "{whole} is nested more than {DEEPEST_FOLDER} deep; does a link in it lead back up?"
        );
        for name in host.board.tree.names(&host.location(folder))?.into_iter().filter(|name| name != ".git") {
            let path = child(folder, &name);
            match host.board.tree.entry(&host.location(&path))? {
                Some(Entry::Folder) => self.add_contents(&path, depth + 1, labels, files)?,
                entry => files.extend(entry.map(|entry| host.source(labels.clone(), path, entry))),
            }
            ensure!(files.len() <= MOST_FILES_IN_FOLDER, "{whole} holds more than {MOST_FILES_IN_FOLDER} files");
        }
        Ok(())
    }
}

impl Origin for UserFile {
    fn blob(&self) -> Later<Blob> {
        let why = match &self.entry {
            Entry::File(file) => {
                let known = self.host.board.digests.borrow().get(&file.location).cloned();
                return known.unwrap_or_else(|| {
                    let blob = self.digest(file);
                    self.host.board.digests.borrow_mut().insert(file.location.clone(), blob.clone());
                    blob
                });
            }
            Entry::Folder => "is a folder, but a file is needed here",
            Entry::Unusable(why) => why,
        };
        self.host.cx().of(self.labels.clone()).fail(anyhow!("{} {why}", self.path))
    }

    fn beside(&self, source: &Source, name: &str) -> Option<Source> {
        let folder = &self.path[..self.path.rfind('/').map_or(0, |slash| slash + 1)];
        let path = if name.starts_with('/') { name.to_owned() } else { child(folder, name) };
        // A companion that cannot be looked up must not pass for an absent one.
        let entry = self.host.board.tree.entry(&self.host.location(&path));
        let entry = entry.unwrap_or_else(|error| Some(Entry::Unusable(format!("cannot be looked up: {error}"))))?;
        Some(self.host.source(source.labels.clone(), path, entry))
    }

    fn contents(&self, source: &Source) -> Result<Vec<Source>> {
        let mut files = Vec::new();
        self.add_contents(&self.path, 0, &source.labels, &mut files).map(|()| files)
    }

    fn is_result(&self) -> bool {
        false
    }
}
