//! What a plan can do.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Error, Result, bail};
use futures::channel::oneshot;
use futures::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::{Draws, Host, Order, Scope};
use crate::later::{causes, when_all};
use crate::{Blob, Blocked, Blocks, Input, Job, Kind, Label, Labels, Later, Matches, Membership, Needs};
use crate::{Random, Series, Source, encoding};

/// A file for the results folder.
pub struct Publication {
    /// Without the run and the variant.
    pub name: String,
    /// What the variant puts before the name, such as `mean_cap-0.5_`.
    pub prefix: String,
    pub variant: Rc<[(String, String)]>,
    /// For a folder, an encoded `Vec<(String, Blob)>` of its files.
    pub blob: Later<Blob>,
    /// Set if it may be a folder, which only a program's run can tell.
    pub is_folder: Option<Later<bool>>,
    /// Whether it is only for other steps, and stays out of the results folder.
    pub hidden: bool,
}

impl Publication {
    pub fn file(name: impl Into<String>, blob: Later<Blob>) -> Self {
        Self { name: name.into(), prefix: String::new(), variant: Rc::default(), blob, is_folder: None, hidden: false }
    }
}

/// What [`Cx::each_subject`] made, in the order of subjects. A job with any of it waits for every subject.
pub struct Cohort<T> {
    members: Vec<(Option<Label>, Result<T, Blocked>)>,
}

impl<T> Cohort<T> {
    /// False for a step without `{subject}`, whose one member published under `group/` and needs no aggregate.
    pub fn has_subjects(&self) -> bool {
        self.members.iter().any(|(subject, _)| subject.is_some())
    }

    /// One value of every subject, for a group job. The lone member of a step without subjects has an empty label.
    pub fn gather<U: Clone + 'static>(&self, mut pick: impl FnMut(&T) -> Later<U>) -> Later<Vec<(Label, U)>> {
        Later::all(self.members.iter().map(|(subject, planned)| {
            let subject = subject.clone().unwrap_or_else(|| "".into());
            let value = planned.as_ref().map_or_else(|why| Later::blocked(*why), &mut pick);
            value.map(move |value| (subject, value.clone()))
        }))
    }

    /// The members that could be planned. Build no group result from these alone.
    pub fn planned(&self) -> impl Iterator<Item = (Option<&Label>, &T)> {
        self.members.iter().filter_map(|(subject, planned)| Some((subject.as_ref(), planned.as_ref().ok()?)))
    }
}

/// A step's view of the plan, for the group or for one subject, run or model.
#[derive(Clone)]
pub struct Cx {
    host: Rc<dyn Host>,
    scope: Scope,
}

impl Cx {
    pub fn new(host: Rc<dyn Host>) -> Self {
        Self { host, scope: Scope::default() }
    }

    pub fn labels(&self) -> &Labels {
        &self.scope.labels
    }

    /// The same step, for these labels.
    pub fn of(&self, labels: Labels) -> Cx {
        Cx { host: self.host.clone(), scope: Scope { labels, part: self.scope.part.clone() } }
    }

    /// Names a part of the work, such as `model fade`, in failures, warnings and provenance.
    pub fn part(&self, name: impl AsRef<str>) -> Cx {
        Cx { host: self.host.clone(), scope: Scope { labels: self.labels().clone(), part: Some(name.as_ref().into()) } }
    }

    /// Who this step may use. Matches already obey it; it is for subjects named inside a table.
    pub fn membership(&self) -> Rc<Membership> {
        self.host.membership()
    }

    /// Streams that depend on the study's seed, the analysis, `purpose` and the subject, and on nothing else.
    pub fn random(&self, purpose: &str) -> Random {
        let subject = self.labels().subject.as_deref().unwrap_or_default();
        Random::new(self.host.seed(), self.host.analysis()).named(purpose).named(subject)
    }

    /// The files that an input means. An input that matches nothing is an error in the study.
    pub async fn find(&self, input: &Input, kind: Kind) -> Result<Matches> {
        self.host.find(input, kind, None).await
    }

    /// Whether a path or pattern names any of the user's files. It is no input, and leaves no trace.
    pub fn names_a_file(&self, pattern: &str) -> bool {
        self.host.names_a_file(pattern)
    }

    pub async fn find_optional(&self, input: &Option<Input>, kind: Kind) -> Result<Option<Matches>> {
        match input {
            Some(input) => self.find(input, kind).await.map(Some),
            None => Ok(None),
        }
    }

    /// As [`find`](Self::find), but a bare `@step` means its result `name` if it has one.
    pub async fn find_preferring(&self, input: &Input, kind: Kind, name: &str) -> Result<Matches> {
        self.host.find(input, kind, Some(name)).await
    }

    /// The matches for this subject and run: the subject's own, else those without a subject.
    pub fn sources(&self, matches: &Matches) -> Result<Vec<Source>> {
        let own = self.labels().subject.as_ref().filter(|_| !matches.subjects.is_empty());
        let candidates = match own.map(|subject| matches.subjects.get(subject)) {
            Some(Some(sources)) => sources.as_deref().map_err(|why| *why)?,
            Some(None) => &[],
            None => &matches.shared,
        };
        let sources: Vec<_> = candidates.iter().filter(|s| s.labels.pairs_with(self.labels())).cloned().collect();
        if sources.is_empty() {
            if *self.labels() == Labels::default() {
                bail!("`{}` gives a file for each subject, but one file is needed here", matches.input);
            }
            bail!(
                "`{}` matches no file for {}; add the file, or list it under `exclude`",
                matches.input,
                self.labels()
            );
        }
        Ok(sources)
    }

    /// The one match for this subject and run.
    pub fn source(&self, matches: &Matches) -> Result<Source> {
        match &self.sources(matches)?[..] {
            [one] => Ok(one.clone()),
            [a, b, ..] => bail!("`{}` matches {} and {}, but one file is needed here", matches.input, a.path, b.path),
            [] => unreachable!("no match is an error"),
        }
    }

    /// The one file of an input that is not per subject, such as a mask.
    pub async fn file(&self, input: &Input, kind: Kind) -> Result<Later<crate::File>> {
        Ok(self.source(&self.find(input, kind).await?)?.file())
    }

    /// This subject's runs in order; just itself if no input has runs. A run that one input lacks is an error.
    pub fn runs<'a>(&self, inputs: impl IntoIterator<Item = &'a Matches>) -> Result<Vec<Cx>> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        let mut found = Vec::new();
        for matches in &inputs {
            found.extend(self.sources(matches)?.into_iter().map(|source| source.labels));
        }
        // The most specific first, so that a session's file joins its runs and does not count as one.
        found.sort_by_key(|labels| (labels.session.is_none() as u8) + (labels.run.is_none() as u8));
        let mut runs: Vec<Labels> = Vec::new();
        for labels in found {
            if !runs.iter().any(|run| run.pairs_with(&labels)) {
                runs.push(Labels { subject: self.labels().subject.clone(), ..labels });
            }
        }
        runs.sort();
        let runs: Vec<_> = runs.into_iter().map(|labels| self.of(labels)).collect();
        for run in &runs {
            for matches in &inputs {
                run.sources(matches)?;
            }
        }
        Ok(runs)
    }

    /// Plans every subject that any of the inputs has. An error fails that subject alone, and so does an input
    /// that lacks the subject. If no input has subjects, `plan` runs once, for the group.
    pub async fn each_subject<'a, T>(
        &self,
        inputs: impl IntoIterator<Item = &'a Matches>,
        plan: impl AsyncFn(&Cx) -> Result<T>,
    ) -> Result<Cohort<T>> {
        let inputs: Vec<_> = inputs.into_iter().filter(|matches| !matches.subjects.is_empty()).collect();
        if inputs.is_empty() {
            return Ok(Cohort { members: vec![(None, Ok(plan(self).await?))] });
        }
        let subjects = inputs.iter().flat_map(|matches| matches.subjects.keys().cloned());
        let with_all_inputs = async |cx: &Cx| {
            for matches in &inputs {
                cx.sources(matches)?;
            }
            plan(cx).await
        };
        Ok(self.each_of(subjects.chain(self.membership().expected().cloned()), with_all_inputs).await)
    }

    /// Plans these subjects, less those that the step leaves out: for subjects named inside a table.
    pub async fn each_of<T>(
        &self,
        subjects: impl IntoIterator<Item = Label>,
        plan: impl AsyncFn(&Cx) -> Result<T>,
    ) -> Cohort<T> {
        let membership = self.membership();
        let subjects: BTreeSet<_> = subjects.into_iter().filter(|subject| membership.has_subject(subject)).collect();
        let plan_one = async |subject: Label| {
            let cx = self.of(Labels::of_subject(subject.clone()));
            let planned = Box::pin(plan(&cx)).await.map_err(|error| self.host.fail(&cx.scope, error));
            self.host.enrol(&subject, planned.as_ref().map(drop).map_err(|why| *why));
            (Some(subject), planned)
        };
        Cohort { members: join_all(subjects.into_iter().map(plan_one)).await }
    }

    /// Runs the job once its `Later` fields exist, unless its result is already committed.
    pub fn task<J: Job>(&self, job: J) -> Later<J::Out> {
        self.order(J::OP, job, None, |job| (job.needs(), 1))
    }

    /// Runs `count` draws in blocks. Raising the count later computes only the new blocks.
    pub fn series<S: Series>(&self, count: u64, job: S) -> Later<Blocks<S::Out>> {
        self.order(S::OP, job, Some(count), |job| (job.needs(), job.block().max(1)))
    }

    fn order<J: Serialize + 'static, T: DeserializeOwned + 'static>(
        &self,
        op: &'static str,
        job: J,
        count: Option<u64>,
        size: fn(&J) -> (Needs, u64),
    ) -> Later<T> {
        let (cx, result) = (self.clone(), Later::<T>::unsettled());
        let target = result.clone();
        self.host.announce(op, count);
        let causes = causes();
        when_all(encoding::dependencies(&job), move |blocked, mut inputs| {
            inputs.extend(causes.iter());
            if let Some(why) = blocked {
                cx.host.withdraw(op, count, why);
                return target.settle(Err(why), Rc::default());
            }
            let (needs, block) = size(&job);
            let deliver = Box::new(move |output: Result<&[u8], Blocked>, node| {
                let (value, outcome) = match output.map(encoding::decode) {
                    Ok(Ok(value)) => (Ok(value), Ok(())),
                    Ok(Err(error)) => (Err(Blocked::Failed), Err(error)),
                    Err(why) => (Err(why), Ok(())),
                };
                target.settle(value, [node].into());
                outcome
            });
            let (identity, job) = (encoding::identity(&job), encoding::encode(&job));
            let draws = count.map(|count| Draws { count, block });
            cx.host.order(Order { op, scope: cx.scope, identity, job, needs, draws, inputs, deliver });
        });
        result
    }

    /// Waits for a value that decides the rest of the plan. `what` tells users what is awaited: "the groups".
    pub async fn peek<T: Clone + 'static>(&self, what: &str, value: &Later<T>) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        value.when_settled(move |value, _| drop(sender.send(value.cloned())));
        let received = receiver.await.unwrap_or(Err(Blocked::Pending));
        match value.outcome() {
            Some(Ok((_, origins))) => self.host.steered(origins),
            Some(Err(Blocked::Failed)) => {}
            _ => self.host.parked(what),
        }
        Ok(received?)
    }

    /// Puts a blob of a task's result in the results folder, under this subject and run or under `group/`.
    pub fn publish<T: 'static>(&self, name: impl Into<String>, result: &Later<T>, pick: fn(&T) -> &Blob) {
        self.publish_as(Publication::file(name, result.map(move |result| pick(result).clone())));
    }

    pub fn publish_as(&self, publication: Publication) {
        self.host.publish(&self.scope, publication);
    }

    /// Names the result that a bare `@step` means, such as `auc.tsv`. Call it before any `peek`.
    pub fn set_main(&self, name: &str) {
        self.host.set_main(name);
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.host.warn(&self.scope, message.into());
    }

    /// Tells the report that a subject whom no plan named is in this step.
    pub fn include(&self, subject: &Label) {
        self.host.enrol(subject, Ok(()));
    }

    /// Tells the report that a subject is not in this step, and why.
    pub fn leave_out(&self, subject: &Label, reason: &str) {
        self.host.leave_out(subject, reason);
    }

    /// Fails this scope where `?` is not possible, as inside [`Later::then`].
    pub fn fail<T: 'static>(&self, error: Error) -> Later<T> {
        Later::blocked(self.host.fail(&self.scope, error))
    }
}
