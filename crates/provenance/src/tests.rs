use cohortex_task::{Digest, Labels, NodeId, Role};
use serde_json::Value;

use crate::diff::{Cause, Change, Diff};
use crate::export::{self, Export};
use crate::*;

/// A run as a plan hands it over: each subject's file is digested and fitted, then the fits are pooled.
struct Cohort {
    /// In the order that their tasks were made.
    subjects: Vec<usize>,
    content: fn(usize) -> &'static str,
    fit_code: &'static str,
}

impl Cohort {
    fn of(subjects: impl IntoIterator<Item = usize>) -> Self {
        Self { subjects: subjects.into_iter().collect(), content: |_| "data", fit_code: "1" }
    }

    /// A fit ignores the blanks around its input.
    fn lineage(&self) -> Lineage {
        let digest = |text: String| Digest::of(text.as_bytes());
        let step = |name: &str| Step { name: name.into(), parameters: r#"{"n":1}"#.into(), ..Step::default() };
        let operation =
            |name: &str, code: &str| Operation { name: name.into(), code: digest(code.into()), role: Role::Analysis };
        let mut lineage = Lineage {
            data: "/data/x/../my lab".into(),
            steps: vec![step("fit"), step("pool")],
            operations: vec![operation("fit", self.fit_code), operation("pool", "1")],
            workers: [(7, Worker { host: "n1".into(), slurm_job: "41".into(), ..Worker::default() })].into(),
            ..Lineage::default()
        };
        let work = Work { tasks: 1, cpu_microseconds: 500_000, workers: vec![7], ..Work::default() };
        let (mut inputs, mut fits, mut pooled) = (Vec::new(), Vec::new(), [0u8; 32]);
        for &subject in &self.subjects {
            let (read, content) = (lineage.nodes.len() as NodeId, (self.content)(subject));
            inputs
                .push((read, RawInput { path: format!("sub-{subject}.tsv"), size: 1, digest: digest(content.into()) }));
            let key = digest(format!("{subject}{content}{}", self.fit_code));
            let result = digest(format!("{subject} {}{}", content.trim(), self.fit_code));
            let labels = Labels::of_subject(subject.to_string().as_str().into());
            let fit =
                Node { labels, key, inputs: vec![read], result: Some(result), work: work.clone(), ..Node::default() };
            lineage.nodes.extend([Node::default(), fit]);
            lineage.files.push(ResultEntry {
                path: format!("fit/sub-{subject}/fit.tsv"),
                size: 1,
                digest: result,
                origins: vec![read + 1],
            });
            fits.push(read + 1);
            pooled.iter_mut().zip(result.0).for_each(|(sum, byte)| *sum ^= byte);
        }
        let (key, origins) = (Digest(pooled), vec![lineage.nodes.len() as NodeId]);
        lineage.nodes.push(Node { step: 1, op: 1, key, inputs: fits, result: Some(key), work, ..Node::default() });
        lineage.files.push(ResultEntry { path: "pool/group/mean.tsv".into(), size: 1, digest: key, origins });
        lineage.files.sort_by(|a, b| a.path.cmp(&b.path));
        lineage.settle(inputs);
        lineage
    }
}

#[test]
fn the_order_in_which_tasks_were_made_leaves_no_trace() {
    assert_eq!(Cohort::of([1, 2, 3, 4]).lineage().encode(), Cohort::of([3, 1, 4, 2]).lineage().encode());
}

/// Results folders hold this format for years: if this fails, a field has moved.
#[test]
fn the_first_format_is_pinned() {
    let mut lineage = Cohort::of([1, 2]).lineage();
    let [outcome, message, host, slurm_job] = ["lost", "why", "n2", "40"].map(String::from);
    lineage.setbacks.push(Setback { node: 1, outcome, message, host, slurm_job, started: 2.0, seconds: 3.0 });
    assert_eq!(format!("{:.16}", Digest::of(&lineage.encode())), "4268ebf49ae79b8f");
}

#[test]
fn a_damaged_lineage_is_refused_or_can_be_shown() {
    let bytes = Cohort::of([1, 2]).lineage().encode();
    assert!((0..bytes.len()).all(|length| Lineage::decode(&bytes[..length]).is_err()));
    let mut refused = 0;
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x24;
        match Lineage::decode(&damaged) {
            Ok(lineage) => assert!(export::dot(&Export::whole(&lineage, true)).contains("task2")),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 50);
}

#[test]
fn a_change_is_traced_to_the_results_that_it_reached() {
    let before = Cohort::of([1, 2, 3]).lineage();
    let changed = |after: Cohort| {
        let diff = Diff::between(&before, &after.lineage());
        diff.results.into_iter().map(|file| (file.path, file.change, file.causes)).collect::<Vec<_>>()
    };
    let result = |path: &str, change, cause| (path.to_owned(), change, vec![cause]);
    let mean = |cause| result("pool/group/mean.tsv", Change::Changed, cause);

    let one_edited =
        Cohort { content: |subject| ["data", " data ", "other", "data"][subject], ..Cohort::of([1, 2, 3]) };
    assert_eq!(changed(one_edited), [result("fit/sub-2/fit.tsv", Change::Changed, Cause::Inputs), mean(Cause::Inputs)]);
    assert_eq!(
        changed(Cohort::of([1, 2])),
        [result("fit/sub-3/fit.tsv", Change::Removed, Cause::Inputs), mean(Cause::Inputs)]
    );
    assert_eq!(changed(Cohort { fit_code: "2", ..Cohort::of([1, 2, 3]) })[3], mean(Cause::Code));
}

#[test]
fn a_replay_skips_only_what_is_recorded_and_not_needed() {
    let lineage = Cohort::of([1, 2]).lineage();
    let replay = Replay::of(&lineage, lineage.file("fit/sub-1/fit.tsv").unwrap().origins.clone(), String::new());
    let skips = |subject: &str| replay.skips_task("fit", "fit", &Labels::of_subject(subject.into()));
    assert_eq!(["1", "2", "3"].map(skips), [false, true, false]);
    assert_eq!(["sub-1.tsv", "sub-2.tsv", "sub-3.tsv"].map(|path| replay.skips_input(path)), [false, true, false]);
}

#[test]
fn forty_thousand_subjects_fold_to_a_few_lines() {
    let lineage = Cohort::of(0..40_000).lineage();
    let export = Export::whole(&lineage, false);
    let tree = tree::Tree::draw(&export.graph, &export.roots()[1..], false);
    for words in ["fit: fit, 40,000 subjects", "Slurm job 41", "5.6 h of processor time", "and 39,988 more raw files"] {
        assert!(tree.contains(words) && tree.lines().count() < 25, "{words}:\n{tree}");
    }
    let metadata = export::ro_crate(&export);
    assert!(metadata.len() < 10_000 && export::prov(&export).to_string().len() < 10_000);
    assert!(
        metadata.contains(r#""@id":"file:///data/my%20lab/""#) && metadata.contains(r#""@id":"fit/""#),
        "{metadata}"
    );
}

#[test]
fn every_link_in_a_crate_leads_to_an_entity() {
    fn links<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
        found.extend(value.get("@id"));
        let children =
            value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|map| map.values()));
        children.for_each(|child| links(child, found));
    }
    for subjects in [3, 900] {
        let mut lineage = Cohort::of(0..subjects).lineage();
        lineage.list("study.toml", 0, Digest::default());
        let metadata: Value = serde_json::from_str(&export::ro_crate(&Export::whole(&lineage, false))).unwrap();
        let (entities, mut found) = (metadata["@graph"].as_array().unwrap(), Vec::new());
        links(&metadata["@graph"], &mut found);
        found.retain(|id| entities.iter().filter(|entity| entity["@id"] == **id).count() != 1);
        assert_eq!(found, ["https://w3id.org/ro/crate/1.1"]);
    }
}
