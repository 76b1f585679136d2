//! Paths with `{subject}`, `{session}` and `{run}`.

use anyhow::{Result, bail, ensure};
use cohortex_task::{Label, Labels, suggestion};

const NAMES: [&str; 3] = ["subject", "session", "run"];

/// The text that each placeholder has matched so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings([Option<Label>; 3]);

impl Bindings {
    pub fn labels(&self) -> Labels {
        let [subject, session, run] = &self.0;
        let bare = |label: &Option<Label>, prefix| {
            label.as_ref().map(|label| label.strip_prefix(prefix).map_or_else(|| label.clone(), Label::from))
        };
        Labels { subject: bare(subject, "sub-"), session: bare(session, "ses-"), run: bare(run, "run-") }
    }
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Placeholder(usize),
}

/// What lies between two slashes.
#[derive(Clone, Debug, Default)]
pub struct Segment(Vec<Part>);

impl Segment {
    /// The one name that it can match, if all its placeholders are bound.
    pub fn filled(&self, bound: &Bindings) -> Option<String> {
        self.0.iter().map(|part| text_of(part, bound)).collect()
    }

    /// The segment with what is bound filled in, for messages.
    pub fn shown(&self, bound: &Bindings) -> String {
        let show = |part: &Part| match (text_of(part, bound), part) {
            (None, Part::Placeholder(slot)) => format!("{{{}}}", NAMES[*slot]),
            (text, _) => text.unwrap_or_default().to_owned(),
        };
        self.0.iter().map(show).collect()
    }

    pub fn matches(&self, name: &str, bound: &Bindings) -> Option<Bindings> {
        // Hidden files and the lock files of office programs are nobody's data.
        let hidden = name.starts_with('.') || name.starts_with("~$");
        if hidden && matches!(self.0.first(), Some(Part::Placeholder(_))) {
            return None;
        }
        bind(&self.0, name, bound)
    }
}

fn text_of<'a>(part: &'a Part, bound: &'a Bindings) -> Option<&'a str> {
    match part {
        Part::Text(text) => Some(text),
        Part::Placeholder(slot) => bound.0[*slot].as_deref(),
    }
}

/// Each placeholder takes as little as it can.
fn bind(parts: &[Part], name: &str, bound: &Bindings) -> Option<Bindings> {
    let Some((part, rest)) = parts.split_first() else { return name.is_empty().then(|| bound.clone()) };
    match (text_of(part, bound), part) {
        (None, Part::Placeholder(slot)) => name.char_indices().find_map(|(at, last)| {
            let (label, tail) = name.split_at(at + last.len_utf8());
            match rest.first() {
                Some(Part::Text(next)) if !tail.starts_with(next) => return None,
                None if !tail.is_empty() => return None,
                _ => {}
            }
            let mut bound = bound.clone();
            bound.0[*slot] = Some(label.into());
            bind(rest, tail, &bound)
        }),
        (text, _) => bind(rest, name.strip_prefix(text?)?, bound),
    }
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// `/` or `s3://bucket/`; empty for a relative path.
    pub root: String,
    pub segments: Vec<Segment>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "an input is empty; give a file, a pattern or `@step`");
        let (root, path) = match text.split_once("://") {
            Some(("s3", rest)) => text.split_at(rest.find('/').map_or(text.len(), |slash| slash + 6)),
            Some((scheme, _)) => bail!("`{scheme}://` inputs are not supported; use a path or `s3://`"),
            None => text.split_at(text.starts_with('/') as usize),
        };
        let names = path.split('/').filter(|name| !name.is_empty() && *name != ".");
        Ok(Self { root: root.into(), segments: names.map(|name| segment(text, name)).collect::<Result<_>>()? })
    }
}

fn segment(pattern: &str, mut name: &str) -> Result<Segment> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = name.split_once('{')
        && let Some((placeholder, after)) = rest.split_once('}')
    {
        let Some(slot) = NAMES.iter().position(|&known| known == placeholder) else {
            bail!("`{pattern}` has the unknown placeholder {{{placeholder}}}{}", suggestion(placeholder, NAMES));
        };
        if before.is_empty() {
            ensure!(parts.is_empty(), "`{pattern}` has two placeholders side by side, which cannot be told apart");
        } else {
            parts.push(Part::Text(before.into()));
        }
        parts.push(Part::Placeholder(slot));
        name = after;
    }
    if !name.is_empty() {
        parts.push(Part::Text(name.into()));
    }
    Ok(Segment(parts))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn labels(pattern: &str, path: &str) -> Option<String> {
        let mut bound = Bindings::default();
        for (segment, name) in Pattern::parse(pattern).unwrap().segments.iter().zip(path.split('/')) {
            bound = segment.matches(name, &bound)?;
        }
        Some(bound.labels().to_string())
    }

    #[test]
    fn a_repeated_placeholder_must_repeat() {
        let pattern = "sub-{subject}/sub-{subject}_run-{run}.tsv";
        assert_eq!(labels(pattern, "sub-01/sub-01_run-2.tsv").unwrap(), "sub-01 run-2");
        assert_eq!(labels(pattern, "sub-01/sub-02_run-2.tsv"), None);
        assert_eq!(labels("{subject}/{session}.csv", "sub-Zoë/ses-pre.csv").unwrap(), "sub-Zoë run-pre");
        assert_eq!(labels("{subject}.csv", "._01.csv"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn what_matches_fills_back_to_the_name(name in "[ab_é.]{0,12}") {
            let segment = &Pattern::parse("a{subject}_{run}.{subject}").unwrap().segments[0];
            for name in [name.clone(), format!("ab{name}_1.b{name}")] {
                match segment.matches(&name, &Bindings::default()) {
                    Some(bound) => prop_assert_eq!(segment.filled(&bound), Some(name)),
                    None => prop_assert!(!name.contains('1')),
                }
            }
        }
    }
}
