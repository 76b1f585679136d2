//! The tasks of a group analysis: the maps, their fit in slabs, blocks of permutations, then each contrast.

use cohortex_imaging::VolumeFile;
use cohortex_numerics::permutation::SignFlips;
use cohortex_task::{Blob, Cx, Kind, Label, Later, Publication, Result, Unkeyed, invalid};
use cohortex_toolkit::stack;

use super::design::{Enrol, Enrolled};
use super::fields::Neighbours;
use super::fit::{FitSlab, Fitted, MapTau2};
use super::infer::{Infer, Inference, Inferred};
use super::maps::{Maps, SubjectMaps};
use super::null::Permute;
use super::{Group, Method};
use crate::mask::image_of;

pub async fn plan(step: &Group, cx: &Cx) -> Result<()> {
    cx.set_main("summary.tsv");
    let (enrolled, subjects) = enrol(step, cx).await?;
    let (mut mask, mut inference) = (None, step.inference());
    if let Some(input) = &step.mask {
        mask = Some(VolumeFile::find(cx, input).await?);
    }
    if let Some(input) = &step.atlas {
        inference.atlas = Some(input.find(cx).await?);
    }
    if let Some(input) = &step.underlay {
        inference.underlay = Some(VolumeFile::find(cx, input).await?);
    }
    let later = cx.clone();
    let maps = subjects.then(move |subjects| Maps::plan(&later, subjects, mask));
    cx.publish("mask.nii.gz", &maps, |(_, mask)| mask);

    let later = cx.clone();
    let (files, names, permutations) = (inference.files(), step.contrasts().into_keys().collect(), step.permutations);
    let results = maps.zip(&enrolled).map(move |((maps, _), enrolled)| {
        Analysis { cx: &later, maps, enrolled, inference, permutations }.order(names)
    });
    if step.method() != Method::Ols {
        let tau2 = results.then(|results| results.tau2.clone().expect("there are variances"));
        cx.publish_as(Publication::file("tau2.nii.gz", tau2));
    }
    let mut summaries = Vec::new();
    for (index, name) in step.contrasts().keys().enumerate() {
        let inferred = results.then(move |results| results.contrasts[index].clone());
        for &file in &files {
            let blob = inferred.map(move |inferred| inferred.files[file].clone());
            cx.publish_as(Publication::file(format!("{name}_{file}"), blob));
        }
        summaries.push(inferred.map(|inferred| (Vec::new(), inferred.summary.clone())));
    }
    cx.publish_as(Publication::file("summary.tsv", stack(cx, &Later::all(summaries))));
    Ok(())
}

/// The design, and the maps of the subjects who are in it.
async fn enrol(step: &Group, cx: &Cx) -> Result<(Later<Enrolled>, Later<Vec<SubjectMaps>>)> {
    let (effect, variance) =
        (cx.find(&step.effect, Kind::Volume).await?, cx.find_optional(&step.variance, Kind::Volume).await?);
    for (key, matches) in [("effect", &effect)].into_iter().chain(variance.iter().map(|matches| ("variance", matches)))
    {
        if matches.subjects.is_empty() {
            return Err(invalid(key, format!("`{key}` needs a map for each subject; give it `{{subject}}`")));
        }
    }
    let plan_subject = async |cx: &Cx| {
        let subject = Unkeyed(cx.labels().subject.clone().expect("the effects have subjects"));
        Ok(SubjectMaps { subject, effect: VolumeFile::of(&cx.source(&effect)?)?, variance: image_of(cx, &variance)? })
    };
    let cohort = cx.each_subject([&effect].into_iter().chain(&variance), plan_subject).await?;
    let everybody = cohort.gather(|maps| Later::ready(maps.clone()));
    let mut participants = None;
    if let Some(input) = &step.participants {
        participants = Some(cx.file(input, Kind::Table).await?);
    }
    let enrolled = cx.task(Enrol {
        subjects: everybody.map(|all| all.iter().map(|(subject, _): &(Label, _)| subject.clone()).collect()),
        participants,
        condition: step.r#where.clone(),
        groups: step.groups.clone(),
        covariates: step.covariates.to_vec(),
        contrasts: step.contrasts(),
    });
    let (cx, reason) = (cx.clone(), step.r#where.as_ref().map(|condition| format!("`{condition}` does not hold")));
    let used = enrolled.zip(&everybody).map(move |(Enrolled { left_out, .. }, all)| {
        left_out.iter().for_each(|&place| cx.leave_out(&all[place].0, reason.as_deref().unwrap_or_default()));
        let used = all.iter().enumerate().filter(|(place, _)| left_out.binary_search(place).is_err());
        used.map(|(_, (_, maps))| maps.clone()).collect()
    });
    Ok((enrolled, used))
}

/// What is known once the maps have been gathered.
struct Analysis<'a> {
    cx: &'a Cx,
    maps: &'a Maps,
    enrolled: &'a Enrolled,
    inference: Inference,
    permutations: u64,
}

struct Results {
    tau2: Option<Later<Blob>>,
    contrasts: Vec<Later<Inferred>>,
}

impl Analysis<'_> {
    fn order(&self, contrasts: Vec<String>) -> Results {
        let (Self { cx, maps, enrolled, inference, .. }, method) = (self, self.inference.test.method);
        let (maps, design) = (|| Maps::clone(maps), || enrolled.design.clone());
        let slabs = self.maps.slabs().map(|slab| cx.task(FitSlab { maps: maps(), design: design(), method, slab }));
        let fitted = Fitted { maps: maps(), design: design(), slabs: Later::all(slabs) };
        let neighbours =
            (0..self.maps.batches.len()).map(|batch| cx.task(Neighbours { fitted: fitted.clone(), batch }));
        let neighbours = Later::all(neighbours);

        let infer = |(contrast, name): (usize, String)| {
            let cx = cx.part(format!("contrast {name}"));
            // The identity is not a draw, so every flip fits if they are one more than the permutations.
            let flips = SignFlips::new(self.maps.subjects, self.permutations + 1);
            let is_exhaustive = !enrolled.shuffles[contrast] && flips.is_exhaustive();
            let null = inference.permutes().then(|| {
                let count = if is_exhaustive { flips.count() } else { self.permutations };
                if inference.alpha * ((1 + count) as f64) < inference.test.tails() - 1e-9 {
                    cx.warn(format!("with {count} permutations, p can hardly reach `alpha`"));
                }
                let (rank, test, random) = (enrolled.rank, inference.test, cx.random("permutations"));
                cx.series(
                    count,
                    Permute { maps: maps(), design: design(), rank, contrast, test, random, is_exhaustive },
                )
            });
            let (fitted, neighbours, inference) = (fitted.clone(), neighbours.clone(), inference.clone());
            cx.task(Infer { name, contrast, fitted, neighbours, null, inference })
        };
        let contrasts = contrasts.into_iter().enumerate().map(infer).collect();
        Results { tau2: (method != Method::Ols).then(|| cx.task(MapTau2(fitted.clone()))), contrasts }
    }
}
