use std::collections::BTreeMap;

use anyhow::Result;
use cohortex_task::{Area, Cx, Digest, Input, Jobs, Step, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Fit {
    events: Input,
    #[serde(default)]
    model: BTreeMap<String, Model>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Model {
    sigma: f64,
}

impl Step for Fit {
    const NAME: &str = "test.fit";

    fn jobs(_: &mut Jobs) {}

    fn check(&self) -> Result<()> {
        match self.model.iter().find(|(_, model)| model.sigma < 0.0) {
            Some((name, _)) => Err(invalid(format!("model.{name}.sigma"), "must be positive")),
            None => Ok(()),
        }
    }

    fn methods(&self) -> String {
        String::new()
    }

    async fn plan(&self, _: &Cx) -> Result<()> {
        Ok(())
    }
}

const FIRST: &str = "[step.first]\nuse = 'test.fit'\nevents = 'a.tsv'\n";

fn parse(rest: &str) -> Result<Study, StudyError> {
    let catalogue = Catalogue::default().with(Area::default().step::<Fit>(), Digest::default());
    Study::parse(StudyText { path: "/lab/faces.toml".into(), content: format!("{FIRST}{rest}") }, &catalogue)
}

#[test]
fn mistakes_name_their_line_and_the_nearest_valid_name() {
    for (rest, line, words) in [
        ("modle = 1", 4, "the nearest is `model`"),
        ("kepe = false", 4, "the nearest is `keep`"),
        ("[step.first.model.a]\nsigam = 1", 5, "the nearest is `sigma`"),
        ("[step.first.model.a]\nsigma = 'x'", 5, "expected f64"),
        ("[step.first.model.a]\n\nsigma = -1", 6, "must be positive"),
        ("subjects = { table = 'p.tsv', were = 'x' }", 4, "the nearest is `where`"),
        ("[step.b]\nuse = 'test.fti'", 5, "the nearest is `test.fit`"),
        ("[step.b]\nuse = 'test.fit'", 4, "missing key `events`"),
        ("[step.b]\nlike = 'frist'", 5, "the nearest is `first`"),
        ("[step.b]\nlike = 'first'\nevents = '@firts/x'", 6, "the nearest is `first`"),
        ("[step.b]\nlike = 'b'", 5, "circle"),
        ("[step.b]\nlike = 'first'\nevents = '@b'", 6, "its own result"),
        ("[step.'../b']\nlike = 'first'", 4, "cannot name"),
        ("[study]\nexlude = []", 5, "the nearest is `exclude`"),
        ("[study]\nexclude = [{ subject = '1', rnu = 2 }]", 5, "the nearest is `run`"),
        ("[steps.b]", 4, "`[step.NAME]`"),
        ("x = = 1", 4, ""),
    ] {
        let message = parse(rest).err().expect(rest).0;
        assert!(message.contains(&format!("/lab/faces.toml:{line}:")) && message.contains(words), "{rest}\n{message}");
    }
}

#[test]
fn like_starts_from_the_other_steps_parameters() {
    let study = parse("keep = false\nmodel.a.sigma = 2\n[step.b]\nlike = 'first'\nevents = '@first'").unwrap();
    let step = &study.steps[1];
    assert_eq!(
        step.parameters.parameters(),
        serde_json::json!({ "events": "@first", "model": { "a": { "sigma": 2.0 } } })
    );
    assert_eq!((step.keep, &step.needs[..], &*study.name, &*study.data), (true, &[0][..], "faces", "/lab"));
}

#[test]
fn ids_may_be_written_as_in_file_names() {
    let study = parse("[study]\nsubjects = ['sub-01', 12]\nexclude = ['sub-01', { run = 'run-2' }]").unwrap();
    assert_eq!(study.membership.expected().map(|id| id.to_string()).collect::<Vec<_>>(), ["12"]);
    assert_eq!(study.membership.excluded_runs[0].0.to_string(), "run-2");
}

#[test]
fn damaged_studies_and_patterns_never_panic() {
    let whole = "model.a.sigma = 2\nsubjects = { table = 'é.tsv', where = 'x' }\n[step.b]\nlike = 'first'\n\
                 events = 'sub-{subject}/ses-{session}_{run}.tsv#é'\n[step.c]\nlike = 'b'\nevents = '@b/x'\n\
                 [study]\nseed = 1\ndata = 's3://a/b'\nexclude = ['sub-1', { subject = 2, run = '01' }]";
    let signs: Vec<char> = "{}[]'\"@#/.,=-_ \n\0é0a".chars().collect();
    let accepted = (0..5000).filter(|&draw| {
        let (mut text, mut stream) = (Vec::from_iter(whole.chars()), cohortex_task::Random::new(0, "").stream(draw));
        for _ in 0..=stream.below(2) {
            let place = stream.below(text.len() - 1);
            text.splice(place..place + stream.below(2), vec![signs[stream.below(signs.len())]; stream.below(3)]);
        }
        let text = String::from_iter(text);
        text.split('\'').for_each(|piece| drop(Pattern::parse(piece)));
        parse(&text).is_ok()
    });
    assert!((500..4500).contains(&accepted.count()));
}
