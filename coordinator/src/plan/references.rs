//! Inputs that are other steps' results.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cohortex_task::host::Origin;
use cohortex_task::{Blob, Input, Kind, Label, Labels, Later, Matches, Source, invalid, suggestion};

use super::step::{Published, StepHost};

/// `auc` and `.tsv`.
fn split_extension(name: &str) -> (&str, &str) {
    let plain = name.strip_suffix(".gz").unwrap_or(name);
    name.split_at(plain.rfind('.').filter(|&dot| dot > 0).unwrap_or(plain.len()))
}

impl Published {
    /// If `wanted` names it: its extension, and whether the name is its own rather than all its variants'.
    fn named(&self, wanted: &str) -> Option<(&str, bool)> {
        let (name, prefix) = (self.publication.name.as_str(), self.publication.prefix.as_str());
        let (stem, extension) = split_extension(name);
        let exact = wanted.strip_prefix(prefix).is_some_and(|rest| rest == stem || rest == name);
        (exact || wanted == stem || wanted == name).then_some((extension, exact))
    }
}

/// Which of several results of one name a parameter means.
fn choose_extension<'a>(found: &BTreeSet<&'a str>, kind: Kind, main: Option<&'a str>) -> Option<&'a str> {
    let liked: &[&str] = match kind {
        Kind::Table => &[".tsv", ".csv", ".txt"],
        Kind::Volume => &[".nii.gz", ".nii", ".npy"],
        Kind::Array => &[".npy", ".nii.gz", ".nii"],
        Kind::File | Kind::FileOrFolder => &[],
    };
    let mut data = found.iter().copied().filter(|&extension| extension != ".json" || found.len() == 1);
    let only = data.next().filter(|_| data.next().is_none());
    liked.iter().find_map(|liked| found.get(liked).copied()).or(main).or(only)
}

impl StepHost {
    pub(super) fn find_results(&self, input: &Input, kind: Kind, prefer: Option<&str>) -> Result<Matches> {
        let (step, name) = input.reference().expect("the caller checked");
        let (name, variable) =
            name.and_then(|name| name.split_once('#')).map_or((name, None), |(name, part)| (Some(name), Some(part)));
        let index =
            self.board.study.step_named(step).filter(|index| self.board.study.steps[self.index].needs.contains(index));
        let upstream =
            self.board.steps[index.with_context(|| format!("`{input}` cannot be a reference here"))?].borrow();
        let published = &upstream.published;

        let prefer = prefer.filter(|name| published.iter().any(|result| result.named(name).is_some()));
        let (wanted, main) = match (name.or(prefer), &upstream.main) {
            (Some(name), _) => (name, None),
            (None, Some(main)) => (split_extension(main).0, Some(split_extension(main).1)),
            (None, None) => ("", None),
        };
        let extensions: BTreeSet<&str> = published.iter().filter_map(|result| Some(result.named(wanted)?.0)).collect();
        if extensions.is_empty() {
            // A subject that could not be planned may be the one that has it.
            upstream.enrolled.values().copied().collect::<Result<(), _>>()?;
            let shown = published.iter().map(|result| &result.publication).filter(|result| !result.hidden);
            let names: BTreeSet<_> =
                shown.map(|result| format!("{}{}", result.prefix, split_extension(&result.name).0)).collect();
            let hint = suggestion(wanted, names.iter().map(String::as_str));
            let what = name.map_or("main result".into(), |name| format!("result `{name}`"));
            return Err(invalid("", format!("`{input}`: step {step} has no {what}{hint}")));
        }
        let Some(extension) = choose_extension(&extensions, kind, main.filter(|main| extensions.contains(main))) else {
            let choices: Vec<_> = extensions.iter().map(|extension| format!("`{input}{extension}`")).collect();
            return Err(invalid(
                "",
                format!("`{input}` could be {}; write the one that is meant", choices.join(" or ")),
            ));
        };

        let neighbours = Rc::new(Neighbours {
            host: StepHost::new(self.board.clone(), index.unwrap_or_default()),
            by_name: OnceCell::new(),
        });
        let mut owned: BTreeMap<Option<&Label>, Vec<(bool, &Rc<Published>)>> = BTreeMap::new();
        for result in published {
            if let Some((_, exact)) = result.named(wanted).filter(|found| found.0 == extension) {
                owned.entry(result.labels.subject.as_ref()).or_default().push((exact, result));
            }
        }
        let mut matches = Matches { input: input.clone(), subjects: BTreeMap::new(), shared: Vec::new() };
        for (subject, mut results) in owned {
            let any_exact = results.iter().any(|(exact, _)| *exact);
            results.retain(|(exact, _)| *exact == any_exact);
            results.sort_by(|a, b| a.1.labels.cmp(&b.1.labels));
            let source = |(_, result)| Source { variable: variable.map(Rc::from), ..neighbours.source(result) };
            let sources = results.into_iter().map(source).collect();
            match subject {
                Some(subject) => drop(matches.subjects.insert(subject.clone(), Ok(sources))),
                None => matches.shared = sources,
            }
        }
        // The other step's subjects are all owed, so that one without this result fails and is not lost.
        if !matches.subjects.is_empty() || upstream.enrolled.values().all(Result::is_err) {
            for (subject, outcome) in &upstream.enrolled {
                if let Err(why) = outcome {
                    matches.subjects.insert(subject.clone(), Err(*why));
                } else if !upstream.left_out.contains_key(&Labels::of_subject(subject.clone())) {
                    matches.subjects.entry(subject.clone()).or_insert(Ok(Vec::new()));
                }
            }
        }
        Ok(matches)
    }
}

type BySubjectAndName = HashMap<(Option<Label>, String), Vec<Rc<Published>>>;

/// The results of the step referred to, among which companions are found.
struct Neighbours {
    host: StepHost,
    by_name: OnceCell<BySubjectAndName>,
}

impl Neighbours {
    fn source(self: &Rc<Self>, result: &Rc<Published>) -> Source {
        Source {
            labels: result.labels.clone(),
            variant: result.publication.variant.clone(),
            path: result.path.clone(),
            variable: None,
            is_folder: false,
            origin: Rc::new(StepResult { result: result.clone(), neighbours: self.clone() }),
        }
    }

    fn named(&self, subject: Option<Label>, name: &str) -> &[Rc<Published>] {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = BySubjectAndName::new();
            for result in &self.host.board.steps[self.host.index].borrow().published {
                let name = format!("{}{}", result.publication.prefix, result.publication.name);
                by_name.entry((result.labels.subject.clone(), name)).or_default().push(result.clone());
            }
            by_name
        });
        by_name.get(&(subject, name.to_owned())).map_or(&[], Vec::as_slice)
    }
}

struct StepResult {
    result: Rc<Published>,
    neighbours: Rc<Neighbours>,
}

impl Origin for StepResult {
    fn blob(&self) -> Later<Blob> {
        self.result.publication.blob.clone()
    }

    fn beside(&self, _: &Source, name: &str) -> Option<Source> {
        let labels = &self.result.labels;
        let names = [format!("{}{name}", self.result.publication.prefix), name.to_owned()];
        let found = [labels.subject.clone(), None].into_iter().find_map(|subject| {
            let results = names.iter().flat_map(|name| self.neighbours.named(subject.clone(), name));
            let of_run = |run: Option<Label>| results.clone().find(|result| result.labels.run_id() == run);
            of_run(labels.run_id()).or_else(|| of_run(None))
        });
        found.map(|result| self.neighbours.source(result))
    }

    fn contents(&self, source: &Source) -> Result<Vec<Source>> {
        bail!("the files of {} are not known until it has been made", source.path)
    }

    fn is_result(&self) -> bool {
        true
    }

    fn is_made_folder(&self) -> Option<Later<bool>> {
        self.result.publication.is_folder.clone()
    }
}
