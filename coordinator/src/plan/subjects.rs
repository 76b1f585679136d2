//! Who is in a step, who is out, and why.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use cohortex_study::Selection;
use cohortex_task::outline::Note;
use cohortex_task::{Cx, Label, Labels, Matches, Membership, invalid, suggestion};

use super::Board;
use super::step::StepHost;

fn narrowed(membership: &Membership, to: &BTreeSet<Label>) -> Rc<Membership> {
    let only = membership.only.as_ref().map_or_else(|| to.clone(), |only| only & to);
    Rc::new(Membership { only: Some(only), ..membership.clone() })
}

impl StepHost {
    /// The study's subjects, narrowed by the steps that this one refers to and by its own `subjects`.
    pub(super) async fn choose_subjects(&self, cx: &Cx) -> Result<()> {
        let (study, step) = (&self.board.study, &self.board.study.steps[self.index]);
        let (mut membership, mut rule) = (Rc::new(study.membership.clone()), None);
        for &need in &step.needs {
            let upstream = self.board.steps[need].borrow();
            if let Some(why) = upstream.stopped {
                self.state().waits_for = Some(format!("step {}", study.steps[need].name));
                return Err(why.into());
            }
            if let Some(only) = upstream.membership.only.as_ref().filter(|_| upstream.rule.is_some()) {
                (membership, rule) = (narrowed(&membership, only), upstream.rule.clone());
            }
            let inherited = upstream.left_out.iter().filter(|(labels, _)| !upstream.membership.includes(labels));
            self.state().left_out.extend(inherited.map(|(labels, why)| (labels.clone(), why.clone())));
        }
        self.state().membership = membership.clone();
        self.state().rule = rule;

        let (chosen, rule): (_, Rc<str>) = match &step.selection {
            None => return Ok(()),
            Some(Selection::Listed(ids)) => {
                (Selection::listed(ids), format!("not among the `subjects` of step {}", step.name).into())
            }
            Some(Selection::Rule { table, condition }) => {
                let select = self.board.catalogue.select.context("this build cannot select subjects")?;
                let verdicts = cx.peek("the subjects selected", &select(cx, table, condition).await?).await?;
                let (chosen, rejected): (Vec<_>, Vec<_>) = verdicts.into_iter().partition(|(_, selected)| *selected);
                let why: Rc<str> = format!("no row in {table} where {condition}").into();
                self.state()
                    .left_out
                    .extend(rejected.into_iter().map(|(subject, _)| (Labels::of_subject(subject), why.clone())));
                (chosen.into_iter().map(|(subject, _)| subject).collect(), format!("no row in {table}").into())
            }
        };
        let membership = narrowed(&membership, &chosen);
        anyhow::ensure!(membership.expected().next().is_some(), invalid("subjects", "`subjects` selects nobody"));
        self.state().membership = membership;
        self.state().rule = Some(rule);
        Ok(())
    }

    /// Drops the subjects and runs that the step leaves out, and notes them for the report.
    pub(super) fn members_only(&self, mut matches: Matches) -> Result<Matches> {
        let (study, state) = (&self.board.study.membership, &mut *self.state());
        let (membership, had) =
            (state.membership.clone(), matches.subjects.keys().take(1000).cloned().collect::<Vec<_>>());
        let (excluded, unlisted): (Rc<str>, Rc<str>) =
            ("listed under `exclude`".into(), "not among the study's `subjects`".into());
        let mut keep = |labels: &Labels| {
            let why = match &labels.subject {
                _ if membership.includes(labels) => return true,
                Some(subject) if !study.has_subject(subject) && !study.excluded_subjects.contains(subject) => &unlisted,
                _ if !study.includes(labels) => &excluded,
                _ => state.rule.as_ref().unwrap_or(&unlisted),
            };
            state.left_out.entry(labels.clone()).or_insert_with(|| why.clone());
            false
        };
        matches.shared.retain(|source| keep(&source.labels));
        matches.subjects.retain(|subject, sources| {
            keep(&Labels::of_subject(subject.clone()))
                && sources.as_mut().map_or(true, |sources| {
                    let had_none = sources.is_empty();
                    sources.retain(|source| keep(&source.labels));
                    had_none || !sources.is_empty()
                })
        });
        if matches.subjects.is_empty() && (!had.is_empty() || matches.shared.is_empty()) {
            let wanted = membership.expected().next().map(|subject| {
                format!(", such as `{subject}`{}", suggestion(subject, had.iter().map(|subject| &**subject)))
            });
            let message = format!(
                "`{}` matches none of the step's subjects and runs{}",
                matches.input,
                wanted.unwrap_or_default()
            );
            return Err(invalid("", message));
        }
        Ok(matches)
    }
}

impl Board {
    /// An exclusion that misses its subject by a zero or by letter case would leave that subject in.
    pub(super) fn check_exclusions(&self, last: bool) {
        let (membership, mut seen) = (&self.study.membership, self.seen.borrow_mut());
        let partly = membership.excluded_runs.iter().filter_map(|exclusion| exclusion.0.subject.as_ref());
        let excluded: Vec<_> = membership.excluded_subjects.iter().chain(partly).collect();
        let has_patterns = !seen.is_empty();
        if excluded.is_empty() {
            return;
        }
        seen.extend(self.steps.iter().flat_map(|step| step.borrow().enrolled.keys().cloned().collect::<Vec<_>>()));
        let plain = |label: &Label| Label::from(label.to_lowercase().as_str());
        for subject in excluded.into_iter().filter(|subject| !seen.contains(subject)) {
            if let Some(meant) = seen.iter().filter(|other| plain(other).same_number(&plain(subject))).min() {
                let span = self.study.text.content.find("exclude").map(|start| start..start + "exclude".len());
                let message = format!(
                    "`exclude` names the subject `{subject}`, but the data call it `{meant}`; write \"{meant}\""
                );
                self.mistake(self.study.text.error(span, message));
            } else if last && has_patterns {
                let message = format!("`exclude` names the subject `{subject}`, whom no input has");
                self.steps[0].borrow_mut().warnings.insert(Note { about: String::new(), message });
            }
        }
    }
}
