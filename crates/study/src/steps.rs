//! The `[step.NAME]` tables.

use std::collections::BTreeSet;
use std::ops::Range;

use cohortex_task::{Catalogue, Input, Invalid, Label, Planned, suggestion};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::settings::Id;
use crate::{MAX_STEPS, StudyError, StudyText, keys};

const COMMON_KEYS: [&str; 4] = ["use", "like", "keep", "subjects"];

/// The keys that every step takes.
#[derive(Deserialize, JsonSchema)]
pub struct Common {
    /// The analysis.
    #[serde(rename = "use")]
    analysis: Option<String>,
    /// Starts from that step's parameters.
    #[allow(dead_code, reason = "applied before the table is read")]
    like: Option<String>,
    /// `false` leaves the step's files out of the results folder.
    keep: Option<bool>,
    /// Narrows the subjects of this step and of those that use it.
    subjects: Option<Selection>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected { table = \"...\", where = \"...\" } or a list of subjects")]
pub enum Selection {
    Listed(Vec<Id>),
    /// The subjects that have a row for which `where` holds.
    Rule {
        table: Input,
        #[serde(rename = "where")]
        condition: String,
    },
}

impl Selection {
    pub fn listed(ids: &[Id]) -> BTreeSet<Label> {
        ids.iter().map(|id| id.label("sub-")).collect()
    }
}

/// Where a key of a step stands.
struct Place {
    /// Such as `model.fade.sigma`.
    key: String,
    text: Option<String>,
    span: Range<usize>,
}

pub struct StudyStep {
    pub name: String,
    pub analysis: &'static str,
    pub keep: bool,
    pub selection: Option<Selection>,
    pub parameters: Box<dyn Planned>,
    /// The steps that it refers to.
    pub needs: Vec<usize>,
    span: Range<usize>,
    places: Vec<Place>,
}

impl StudyStep {
    /// The value of `key`, else the nearest table around it.
    fn span_of_key(&self, key: &str) -> Option<Range<usize>> {
        let around = std::iter::successors(Some(key), |key| Some(key.rsplit_once('.')?.0));
        around
            .filter_map(|key| self.places.iter().find(|place| place.key == key))
            .map(|place| place.span.clone())
            .next()
    }

    /// The parameter that a message quotes in backticks: by its whole text, by a word of its text, or by its key.
    pub fn span_quoted(&self, message: &str) -> Option<Range<usize>> {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let has_word = |text: &str, word: &str| {
            let stands_alone =
                |at: usize| !text[..at].ends_with(in_word) && !text[at + word.len()..].starts_with(in_word);
            text.match_indices(word).any(|(at, _)| stands_alone(at))
        };
        message.split('`').skip(1).step_by(2).filter(|quoted| !quoted.is_empty()).find_map(|quoted| {
            let with_text = |fits: &dyn Fn(&str) -> bool| {
                self.places.iter().find(|place| place.key != "use" && place.text.as_deref().is_some_and(fits))
            };
            let place = with_text(&|text| text == quoted)
                .or_else(|| self.places.iter().find(|place| place.key == quoted))
                .or_else(|| with_text(&|text| !text.contains("{subject}") && has_word(text, quoted)));
            place.map(|place| place.span.clone())
        })
    }

    /// An error of this step, shown at the line that it concerns.
    pub fn error(&self, text: &StudyText, error: &anyhow::Error) -> StudyError {
        let message = format!("{error:#}");
        let keyed = error.downcast_ref::<Invalid>().and_then(|invalid| self.span_of_key(&invalid.key));
        let span = keyed.or_else(|| self.span_quoted(&message)).unwrap_or(self.span.clone());
        text.error(Some(span), format!("step {}: {message}", self.name))
    }
}

pub(crate) fn read(text: &StudyText, tables: &DeTable, catalogue: &Catalogue) -> Result<Vec<StudyStep>, StudyError> {
    if tables.len() > MAX_STEPS {
        return Err(text.error(None, format!("a study may have at most {MAX_STEPS} steps")));
    }
    let mut keys: Vec<_> = tables.keys().collect();
    keys.sort_by_key(|key| key.span().start);
    let names: Vec<&str> = keys.iter().map(|key| key.get_ref().as_ref()).collect();
    let mut steps = Vec::new();
    for (index, (key, name)) in keys.iter().zip(&names).enumerate() {
        check_name(name, &names[..index]).map_err(|message| text.error(Some(key.span()), message))?;
        let table = with_likeness(text, tables, name, &names)?;
        steps.push(read_step(text, Spanned::new(key.span(), table), name, &names, catalogue)?);
    }
    refuse_cycles(text, &steps)?;
    Ok(steps)
}

/// A step's name becomes a folder, perhaps on a file system that ignores letter case.
fn check_name(name: &str, earlier: &[&str]) -> Result<(), String> {
    if name.is_empty()
        || name.len() > 100
        || name.starts_with('.')
        || name.contains(|c: char| c == '/' || c.is_control())
    {
        Err(format!("`{name}` cannot name a step's folder; use up to 100 letters, digits, `_` and `-`"))
    } else if name.eq_ignore_ascii_case("previous")
        || [".html", ".json", ".toml", ".cohortex"].iter().any(|end| name.ends_with(end))
    {
        Err(format!("the results folder keeps the name `{name}` for itself; rename the step"))
    } else if let Some(twin) = earlier.iter().find(|other| other.eq_ignore_ascii_case(name)) {
        Err(format!("the steps `{twin}` and `{name}` differ only in letter case; rename one"))
    } else {
        Ok(())
    }
}

/// The step's own keys, and those that it lacks from the steps that it is `like`.
fn with_likeness<'i>(
    text: &StudyText,
    tables: &DeTable<'i>,
    name: &str,
    names: &[&str],
) -> Result<DeTable<'i>, StudyError> {
    let (mut merged, mut current) = (DeTable::new(), &tables[name]);
    for depth in 0..=names.len() {
        let DeValue::Table(table) = current.get_ref() else {
            return Err(text.error(Some(current.span()), "a step is a table, written `[step.NAME]`"));
        };
        for (key, value) in table {
            // `keep` is about the other step's files, and is no parameter.
            if !merged.contains_key(key.get_ref().as_ref()) && (depth == 0 || key.get_ref() != "keep") {
                merged.insert(key.clone(), value.clone());
            }
        }
        let Some(like) = table.get("like") else { return Ok(merged) };
        let other = like.get_ref().as_str().unwrap_or_default().trim_start_matches('@');
        current = tables.get(other).ok_or_else(|| {
            let hint = suggestion(other, names.iter().copied().filter(|&other| other != name));
            text.error(Some(like.span()), format!("`like` names no step `{other}`{hint}"))
        })?;
    }
    Err(text.error(Some(merged["like"].span()), format!("following `like` from step `{name}` leads in a circle")))
}

fn read_step(
    text: &StudyText,
    table: Spanned<DeTable>,
    name: &str,
    names: &[&str],
    catalogue: &Catalogue,
) -> Result<StudyStep, StudyError> {
    let span = table.span();
    let mut places = Vec::new();
    note_places(table.get_ref(), "", &mut places);
    let (common, own): (DeTable, DeTable) =
        table.into_inner().into_iter().partition(|(key, _)| COMMON_KEYS.contains(&key.get_ref().as_ref()));
    let use_span = common.get("use").map(|value| value.span());
    let [common, own] = [common, own].map(|part| Spanned::new(span.clone(), DeValue::Table(part)));
    let common: Common = keys::read(text, &common, &format!("step {name}"))?;

    let Some(analysis) = common.analysis else {
        return Err(text.error(Some(span), format!("step {name} has no `use`; `cohortex steps` lists the analyses")));
    };
    let kind = catalogue.steps.get(analysis.as_str()).ok_or_else(|| {
        let hint = suggestion(&analysis, catalogue.steps.keys().copied());
        text.error(use_span, format!("unknown analysis `{analysis}`{hint}"))
    })?;
    keys::check(text, own.get_ref(), (kind.schema)().as_value(), &COMMON_KEYS, &format!("step {name} ({analysis})"))?;
    let parameters = (kind.parse)(own.into()).map_err(|error| {
        let message =
            error.message().replace("missing field", "missing key").replace("unknown variant", "unknown choice");
        text.error(error.span().or(Some(span.clone())), format!("step {name}: {message}"))
    })?;

    let mut referred = parameters.references();
    if let Some(Selection::Rule { table, .. }) = &common.subjects {
        referred.extend(table.reference().map(|(step, _)| step.to_owned()));
    }
    let (keep, selection) = (common.keep.unwrap_or(true), common.subjects);
    let mut step = StudyStep {
        name: name.into(),
        analysis: kind.name,
        keep,
        selection,
        parameters,
        needs: Vec::new(),
        span,
        places,
    };
    for other in referred {
        let index = names.iter().position(|&name| name == other).ok_or_else(|| {
            let hint = suggestion(&other, names.iter().copied().filter(|&other| other != name));
            step.error(text, &anyhow::anyhow!("`@{other}` refers to no step{hint}"))
        })?;
        step.needs.push(index);
    }
    step.needs.sort_unstable();
    step.needs.dedup();
    step.parameters.check().map_err(|error| step.error(text, &error))?;
    Ok(step)
}

fn note_places(table: &DeTable, prefix: &str, places: &mut Vec<Place>) {
    fn note(key: &str, value: &Spanned<DeValue>, places: &mut Vec<Place>) {
        places.push(Place { key: key.into(), text: value.get_ref().as_str().map(str::to_owned), span: value.span() });
        match value.get_ref() {
            DeValue::Table(table) => note_places(table, &format!("{key}."), places),
            DeValue::Array(items) => items.iter().for_each(|item| note(key, item, places)),
            _ => {}
        }
    }
    for (key, value) in table {
        note(&format!("{prefix}{}", key.get_ref()), value, places);
    }
}

fn refuse_cycles(text: &StudyText, steps: &[StudyStep]) -> Result<(), StudyError> {
    let mut ordered = vec![false; steps.len()];
    let waits_for = |index: usize, ordered: &[bool]| steps[index].needs.iter().copied().find(|&need| !ordered[need]);
    while let Some(free) = (0..steps.len()).find(|&index| !ordered[index] && waits_for(index, &ordered).is_none()) {
        ordered[free] = true;
    }
    let path = std::iter::successors(ordered.iter().position(|done| !done), |&index| waits_for(index, &ordered));
    // A walk as long as the study is sure to end inside the circle.
    let mut circle = path.skip(steps.len());
    let Some(first) = circle.next() else { return Ok(()) };
    let through = circle.take_while(|&index| index != first).chain([first]);
    let through: Vec<_> = through.map(|index| format!("`@{}`", steps[index].name)).collect();
    Err(steps[first].error(text, &anyhow::anyhow!("it needs its own result, through {}", through.join(", then "))))
}
