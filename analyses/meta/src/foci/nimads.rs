//! NIMADS study sets, as Neurosynth Compose exports them.

use cohortex_task::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::{Reported, Space};

#[derive(Deserialize)]
struct StudySet {
    studies: Vec<Study>,
}

#[derive(Deserialize)]
#[serde(expecting = "a study with its analyses, as in a nested export")]
struct Study {
    #[serde(default)]
    id: Value,
    #[serde(default)]
    metadata: Value,
    analyses: Option<Vec<Analysis>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an analysis with its points, as in a nested export")]
struct Analysis {
    #[serde(default)]
    id: Value,
    #[serde(default)]
    metadata: Value,
    points: Option<Vec<Point>>,
}

#[derive(Deserialize)]
struct Point {
    coordinates: [f64; 3],
    space: Option<String>,
}

/// The analyses in order, those without foci too.
pub fn parse(text: &str, file: &str, warn: &mut dyn FnMut(String)) -> Result<Vec<Reported>> {
    let set: StudySet =
        serde_json::from_str(text).with_context(|| format!("{file} is not a valid NIMADS study set"))?;
    let mut bare = set.studies.iter().filter(|study| study.analyses.as_ref().is_none_or(Vec::is_empty));
    if let Some(first) = bare.next() {
        warn(format!("{file}: {} of the studies have no analyses, such as `{}`", 1 + bare.count(), spelled(&first.id)));
    }
    let mut experiments = Vec::new();
    for study in set.studies {
        for analysis in study.analyses.unwrap_or_default() {
            let name = format!("{}-{}", spelled(&study.id), spelled(&analysis.id));
            let place = format!("{file}, analysis `{}`", spelled(&analysis.id));
            let sizes = [&analysis.metadata, &study.metadata].map(|of| [&of["sample_sizes"], &of["sample_size"]]);
            let mut subjects = None;
            for stated in sizes.into_iter().flatten() {
                if subjects.is_none() {
                    subjects = mean(stated).with_context(|| place.clone())?;
                }
            }
            let focus = |point: Point| (point.coordinates, point.space.as_deref().and_then(Space::stated));
            let foci = analysis.points.into_iter().flatten().map(focus).collect();
            experiments.push(Reported { name, place, subjects, foci, attributes: Vec::new() });
        }
    }
    Ok(experiments)
}

fn spelled(id: &Value) -> String {
    match id {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Of a sample size or a list of them, which a web form may have left as text.
fn mean(sizes: &Value) -> Result<Option<f64>> {
    let mut numbers = Vec::new();
    for size in sizes.as_array().map_or(std::slice::from_ref(sizes), Vec::as_slice) {
        match spelled(size).trim() {
            "" => {}
            text if let Ok(number) = text.parse::<f64>() => numbers.push(number),
            text => bail!("the sample size `{text:.60}` is not a number"),
        }
    }
    Ok((!numbers.is_empty()).then(|| numbers.iter().sum::<f64>() / numbers.len() as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_sample_size_counts() {
        let text = r#"{"studies": [{"id": "s", "metadata": {"sample_sizes": null, "sample_size": "30"}, "analyses": [
            {"id": 1, "metadata": {"sample_sizes": [10, 15], "sample_size": 99}, "points": []},
            {"id": "b", "metadata": {"sample_sizes": []}, "points": [{"coordinates": [1, 2, 3.5], "space": "TAL"}]}
        ]}, {"id": "none", "analyses": null}]}"#;
        let found: Vec<_> =
            parse(text, "set.json", &mut drop).unwrap().into_iter().map(|e| (e.name, e.subjects, e.foci)).collect();
        let focus = ([1.0, 2.0, 3.5], Some(Space::Talairach));
        assert_eq!(found, [("s-1".into(), Some(12.5), vec![]), ("s-b".into(), Some(30.0), vec![focus])]);
    }

    #[test]
    fn a_malformed_point_is_refused_with_its_line() {
        let text =
            "{\"studies\": [{\"id\": \"s\", \"analyses\": [{\"points\": [\n{\"coordinates\": [1, null, 3]}]}]}]}";
        let error = format!("{:#}", parse(text, "set.json", &mut drop).unwrap_err());
        assert!(error.contains("set.json") && error.contains("line 2"), "{error}");
    }
}
