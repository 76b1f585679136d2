//! `eeg.decode`: sliding-window logistic regression with leave-one-out AUC.

mod auc;
mod design;
mod features;
mod figures;
mod fits;
mod folds;
mod hdca;
mod logistic;
mod null;
mod observed;
mod packed;
mod results;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use cohortex_formats::expr::Expr;
use cohortex_task::{Blob, Cohort, Cx, Input, Jobs, Kind, Later, Matches, Publication, Result, Step, ensure};
use cohortex_toolkit::TrialInputs;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::axes::Span;
use crate::epochs::EpochsInput;
use crate::parameters::{self, default_alpha, require};
use features::{Extract, Extracted};
use null::{Audit, Permute, Shuffles};
use observed::Observe;
use results::{Annotate, Group, Member, Test};

/// Tells two classes of trials apart in sliding windows, and tests the leave-one-out AUC by permutation.
///
/// In each window the channels' means are z-scored and enter a logistic regression with a ridge penalty. Each trial
/// is scored by the fit without it. Results are `auc.tsv` (main), `scores.npy`, `forward.npy`, `null.npy`,
/// `hdca.tsv` and each run's `events.tsv`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decode {
    /// An `eeg.epochs` step, or epochs from EEGLAB or MNE.
    epochs: Input,
    /// The trials to use; by default all that were kept.
    r#where: Option<Expr>,
    /// Further columns, joined to the events by position.
    #[serde(default)]
    trials: TrialInputs,
    /// True for class 1. Each class needs 2 trials or more; a trial without a value is not used.
    target: Expr,
    /// A column: one analysis for each level that a subject has, whose files start with `<level>_`.
    by: Option<String>,
    /// The first and last window's centre, in seconds; by default from 0 to the epoch's end.
    times: Option<Span>,
    /// Seconds between the windows' centres.
    #[serde(default = "default_every")]
    every: f64,
    /// A window's length in seconds.
    #[serde(default = "default_width")]
    width: f64,
    /// The ridge penalty λ, which is scikit-learn's 1/C.
    #[serde(default = "default_penalty")]
    penalty: f64,
    /// Takes the log odds of the training classes off each score; otherwise chance lies below 0.5.
    #[serde(default = "yes")]
    remove_prior: bool,
    /// Shuffles of the labels within each run.
    #[serde(default)]
    permutations: u64,
    /// Instead of `permutations`: an integer `.npy` of permutations × trials used. Labelling r is `y[orders[r]]`.
    orders: Option<Input>,
    /// The level that the figures and warnings refer to.
    #[serde(default = "default_alpha")]
    alpha: f64,
    /// Named ranges of centres, whose windows a second regression combines: `{ early = [0.1, 0.225] }`.
    #[serde(default)]
    hdca: IndexMap<String, Span>,
    /// Holds each trial out of both levels of `hdca`. If false, labels leak and the AUC is too high.
    #[serde(default = "yes")]
    nested: bool,
    /// Negates the `hdca` scores of class 0 in `events.tsv`, so that high means confidently right.
    #[serde(default = "yes")]
    flip: bool,
}

fn default_every() -> f64 {
    0.025
}

fn default_width() -> f64 {
    0.05
}

fn default_penalty() -> f64 {
    1.0
}

fn yes() -> bool {
    true
}

/// A result's name for one level of `by`. Signs that cannot be part of a file's name become `-`.
fn file_name(level: &str, name: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || "/\\:*?\"<>|#".contains(c);
    if level.is_empty() { name.into() } else { format!("{}_{name}", level.replace(is_unsafe, "-")) }
}

impl Step for Decode {
    const NAME: &str = "eeg.decode";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Extract>().job::<Observe>().job::<Audit>().series::<Permute>();
        jobs.job::<Test>().job::<Annotate>().job::<Group>();
    }

    fn check(&self) -> Result<()> {
        for (key, value) in [("every", self.every), ("width", self.width), ("penalty", self.penalty)] {
            parameters::positive(key, Some(value))?;
        }
        parameters::probability("alpha", self.alpha)?;
        parameters::permutations(self.permutations)?;
        parameters::names("hdca", self.hdca.keys())?;
        require(self.orders.is_none() || self.permutations == 0, "orders", "give `orders` or `permutations`, not both")
    }

    fn methods(&self) -> String {
        let mut text = format!(
            "Trials were classified by `{}` from the z-scored channel means in windows of {} s, every {} s, with ridge \
             logistic regression (λ = {}; Parra et al., 2005). Performance was the area under the ROC curve of the \
             leave-one-out scores{}. Forward models are the covariance of each channel with the standardised component.",
            self.target,
            self.width,
            self.every,
            self.penalty,
            if self.remove_prior { ", from which the training set's log class odds were subtracted" } else { "" }
        );
        if self.permutations > 0 {
            text += &format!(" Labels were shuffled within runs {} times.", self.permutations);
        }
        if self.permutations > 0 || self.orders.is_some() {
            text += " P-values were corrected over windows by the false discovery rate (Benjamini and Hochberg, 1995) \
                     and by the largest AUC of each permutation. The group statistic was the mean AUC.";
        }
        if !self.hdca.is_empty() {
            text += " A second regression combined the windows of each component (hierarchical discriminant component analysis)";
            text += if self.nested {
                ", with each trial held out of both levels."
            } else {
                ", fitted to the held-out scores."
            };
        }
        text
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("auc.tsv");
        let epochs = EpochsInput::find(cx, &self.epochs, &self.trials, &self.r#where).await?;
        let orders = cx.find_optional(&self.orders, Kind::Array).await?;
        if self.leaks() {
            cx.warn("`nested = false` leaks labels into the second level, so the AUCs of `hdca` are too high");
        }
        let inputs = epochs.matches().chain(&orders);
        let cohort = cx.each_subject(inputs, async |cx| self.plan_subject(cx, &epochs, orders.as_ref()).await).await?;
        if cohort.has_subjects() {
            let levels: BTreeSet<_> = cohort.planned().flat_map(|(_, levels)| levels.keys()).collect();
            levels.into_iter().for_each(|level| self.plan_group(cx, &cohort, level));
        }
        Ok(())
    }
}

/// What a subject gives the group, by level of `by`.
type Levels = BTreeMap<String, Later<Member>>;

impl Decode {
    fn leaks(&self) -> bool {
        !self.nested && !self.hdca.is_empty()
    }

    async fn plan_subject(&self, cx: &Cx, input: &EpochsInput, orders: Option<&Matches>) -> Result<Levels> {
        let (epochs, runs) = input.of_subject(cx)?;
        let Self { times, every, width, .. } = *self;
        let extracted =
            cx.task(Extract { epochs, target: self.target.clone(), by: self.by.clone(), times, every, width });
        let names = extracted.map(|extracted| extracted.levels.iter().map(|(name, _)| name.clone()).collect());
        let names = if self.by.is_some() { cx.peek("the levels of `by`", &names).await? } else { vec![String::new()] };
        let files: BTreeSet<_> = names.iter().map(|name| file_name(name, "").to_lowercase()).collect();
        ensure!(
            files.len() == names.len(),
            "levels of `by` name files, so they must differ in more than case: {names:?}"
        );

        let (mut levels, mut scores) = (Levels::new(), Vec::new());
        for (index, name) in names.into_iter().enumerate() {
            let shuffles = match orders {
                Some(orders) => Some(Shuffles::Given(cx.source(orders)?.file())),
                None => (self.permutations > 0).then(|| Shuffles::WithinRuns(cx.random("labels").named(&name))),
            };
            let cx = if name.is_empty() { cx.clone() } else { cx.part(format!("level {name}")) };
            let (member, own_scores) = self.plan_level(&cx, &extracted, index, &name, shuffles);
            scores.push(own_scores);
            levels.insert(name, member);
        }

        let annotated = cx.task(Annotate {
            events: runs.iter().map(|(_, events)| events.clone()).collect(),
            kept: extracted.map(|extracted| extracted.kept.clone()),
            names: self.hdca.keys().cloned().collect(),
            flip: self.flip,
            scores,
        });
        for (index, (run, _)) in runs.iter().enumerate() {
            run.publish_as(Publication::file("events.tsv", annotated.map(move |tables| tables[index].clone())));
        }
        Ok(levels)
    }

    /// Gives what the group needs, and the trials' scores.
    fn plan_level(
        &self,
        cx: &Cx,
        extracted: &Later<Extracted>,
        index: usize,
        level: &str,
        shuffles: Option<Shuffles>,
    ) -> (Later<Member>, Later<Blob>) {
        let observed = cx.task(Observe {
            features: extracted.map(move |extracted| extracted.levels[index].1.clone()),
            axes: extracted.map(|extracted| extracted.axes.clone()),
            level: level.into(),
            penalty: self.penalty,
            remove_prior: self.remove_prior,
            hdca: self.hdca.iter().map(|(name, span)| (name.clone(), *span)).collect(),
            nested: self.nested,
        });
        let null = shuffles.map(|shuffles| {
            let (problem, shape) = (observed.map(|fit| fit.problem.clone()), observed.map(|fit| fit.shape));
            let audited = cx.task(Audit { problem: problem.clone(), shuffles: shuffles.clone() });
            let permute =
                Permute { problem, shuffles, shape, needs_exact: audited.map(|audit| audit.needs_exact.clone()) };
            if self.permutations > 0 {
                return cx.series(self.permutations, permute);
            }
            let cx = cx.clone();
            audited.then(move |audit| cx.series(audit.given.unwrap_or(0), permute))
        });
        let (has_null, is_alone) = (null.is_some(), cx.labels().subject.is_none());
        let tested =
            cx.task(Test { observed: observed.clone(), null, level: level.into(), alpha: self.alpha, is_alone });

        cx.publish(file_name(level, "auc.tsv"), &tested, |tested| &tested.table);
        cx.publish(file_name(level, "scores.npy"), &observed, |fit| &fit.scores);
        cx.publish(file_name(level, "forward.npy"), &observed, |fit| &fit.forward);
        if has_null {
            cx.publish(file_name(level, "null.npy"), &tested, |tested| &tested.null);
        }
        if !self.hdca.is_empty() {
            cx.publish(file_name(level, "hdca.tsv"), &observed, |fit| &fit.hdca);
        }
        let member = observed.zip(&tested).map(|(fit, tested)| Member {
            axes: fit.axes.clone(),
            auc: fit.auc.clone(),
            forward: fit.forward.clone(),
            hdca_auc: fit.hdca_auc.clone(),
            null: tested.null.clone(),
        });
        (member, observed.map(|fit| fit.hdca_scores.clone()))
    }

    fn plan_group(&self, cx: &Cx, cohort: &Cohort<Levels>, level: &str) {
        for (subject, _) in cohort.planned().filter(|(_, levels)| !levels.contains_key(level)) {
            let subject = subject.expect("a group has subjects");
            cx.warn(format!(
                "sub-{subject} has no trials at level {level}, so that level's group result is without it"
            ));
        }
        let members = cohort.gather(|levels| match levels.get(level) {
            Some(member) => member.map(|member| Some(member.clone())),
            None => Later::ready(None),
        });
        let grouped = cx.task(Group {
            members: members
                .map(|all| all.iter().cloned().filter_map(|(subject, member)| Some((subject, member?))).collect()),
            level: level.into(),
            hdca: self.hdca.keys().cloned().collect(),
            leaks: self.leaks(),
            alpha: self.alpha,
        });
        cx.publish(file_name(level, "auc.tsv"), &grouped, |grouped| &grouped.auc);
        cx.publish(file_name(level, "forward.npy"), &grouped, |grouped| &grouped.forward);
        if !self.hdca.is_empty() {
            cx.publish(file_name(level, "hdca.tsv"), &grouped, |grouped| &grouped.hdca);
        }
    }
}
