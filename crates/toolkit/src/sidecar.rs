//! The JSON that describes a series, with what it inherits in BIDS.

use cohortex_formats::text;
use cohortex_task::{Context, File, Io, Later, Result, Source, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Seconds. A longer repetition time is a slip of units.
const LONGEST_TR: f64 = 30.0;
/// Every choice of a name's entities is looked for, so only this many may be left out of an inherited name.
const MOST_OPTIONAL_ENTITIES: usize = 8;

/// A job's field: the sidecars of one file, from the most general to its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sidecar(Vec<File>);

impl Sidecar {
    pub fn of(source: &Source) -> Later<Self> {
        let mut names = candidates(&source.path);
        if source.is_result() {
            let own = names.pop().expect("a file's own sidecar is a candidate");
            let prefix = source.labels.run_id().map(|run| format!("run-{run}_")).unwrap_or_default();
            names = vec![own.strip_prefix(&prefix).unwrap_or(&own).to_owned()];
        }
        let found = names.iter().filter_map(|name| source.beside(name)).map(|sidecar| sidecar.file());
        Later::all(found).map(|files| Self(files.clone()))
    }

    pub fn read(&self, io: &Io) -> Result<Metadata> {
        let mut metadata = Metadata::default();
        for file in &self.0 {
            metadata.add(&io.read(file)?, &file.shown)?;
        }
        Ok(metadata)
    }
}

/// Paths from a file's folder to the sidecars that could apply to it, the most general first.
fn candidates(path: &str) -> Vec<String> {
    let mut folders: Vec<&str> = path.split('/').filter(|part| *part != ".").collect();
    let name = folders.pop().unwrap_or_default();
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    // Outside `data`, the dataset is taken to begin just above the subject's folder.
    if path.starts_with('/') || path.contains("://") || folders.contains(&"..") {
        folders.drain(..folders.iter().rposition(|folder| folder.starts_with("sub-")).unwrap_or(folders.len()));
    }
    let mut entities: Vec<&str> = stem.split('_').collect();
    let suffix = entities.pop().unwrap_or_default();

    let mut found = Vec::new();
    for depth in 0..=folders.len() {
        let (above, below) = folders.split_at(depth);
        // A name has its subject and session exactly when it lies within their folders.
        let optional = entities.iter().filter(|entity| !above.contains(entity) && !below.contains(entity));
        let optional: Vec<_> = optional.take(MOST_OPTIONAL_ENTITIES).collect();
        let mut choices: Vec<u32> = (0..1 << optional.len()).collect();
        choices.sort_by_key(|choice| choice.count_ones());
        for choice in choices {
            let is_named = |entity: &&&str| match optional.iter().position(|other| other == entity) {
                Some(index) => choice >> index & 1 == 1,
                None => !below.contains(entity),
            };
            let parts: Vec<&str> = entities.iter().filter(is_named).copied().chain([suffix]).collect();
            found.push(format!("{}{}.json", "../".repeat(below.len()), parts.join("_")));
        }
    }
    found
}

/// Each sidecar's name and fields, the most general first.
#[derive(Clone, Debug, Default)]
pub struct Metadata(Vec<(String, Map<String, Value>)>);

/// Volume i is at `start + i·tr` seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    #[serde(rename = "RepetitionTime")]
    pub tr: f64,
    #[serde(rename = "StartTime")]
    pub start: f64,
}

impl Metadata {
    fn add(&mut self, json: &[u8], file: &str) -> Result<()> {
        let fields =
            serde_json::from_str(&text::decode(json)).with_context(|| format!("{file} is not a JSON object"))?;
        self.0.push((file.into(), fields));
        Ok(())
    }

    /// The value in the most specific sidecar that has the key.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let found = self.0.iter().rev().find_map(|(file, fields)| Some((file, fields.get(key)?)));
        found.map_or(Ok(None), |(file, value)| Option::deserialize(value).with_context(|| format!("{file}: `{key}`")))
    }

    /// From the step's `tr` and `start_time`, else the sidecar, else the header. Errors do not name the series.
    pub fn timing(&self, tr: Option<f64>, start: Option<f64>, header_tr: Option<f64>) -> Result<Timing> {
        let described = if tr.is_none() { self.get("RepetitionTime")? } else { None };
        let (tr, origin) = match (tr, described, header_tr) {
            (Some(tr), ..) => (tr, "`tr`"),
            (_, Some(tr), _) => (tr, "its sidecar's `RepetitionTime`"),
            (.., Some(tr)) => (tr, "its header"),
            _ => bail!("it has no repetition time; set `tr`, or `RepetitionTime` in a JSON sidecar"),
        };
        ensure!(
            (0.01..=LONGEST_TR).contains(&tr),
            "{origin} gives an implausible repetition time of {tr} s (the limits are 0.01 and {LONGEST_TR}); set `tr` \
             in seconds"
        );
        let start = if start.is_none() { self.get("StartTime")? } else { start };
        Ok(Timing { tr, start: start.unwrap_or(0.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sidecars_are_sought_from_the_top_of_the_data_down() {
        let found = candidates("sub-01/func/sub-01_task-a_bold.nii.gz");
        let expected = [
            "../../bold.json",
            "../../task-a_bold.json",
            "../sub-01_bold.json",
            "../sub-01_task-a_bold.json",
            "sub-01_bold.json",
            "sub-01_task-a_bold.json",
        ];
        assert_eq!(found, expected);
        assert_eq!(candidates("/lab/study/sub-01/func/sub-01_task-a_bold.nii"), expected);
        assert_eq!(candidates("series.tsv"), ["series.json"]);
    }

    #[test]
    fn the_most_specific_source_gives_the_timing() {
        let mut metadata = Metadata::default();
        assert_eq!(metadata.timing(None, None, Some(3.0)).unwrap(), Timing { tr: 3.0, start: 0.0 });
        assert!(metadata.timing(None, None, Some(2000.0)).unwrap_err().to_string().contains("2000 s"));
        assert!(metadata.timing(None, None, None).is_err());
        metadata.add(br#"{"RepetitionTime": 2, "StartTime": 1}"#, "task.json").unwrap();
        metadata.add(br#"{"RepetitionTime": 1.5}"#, "run.json").unwrap();
        assert_eq!(metadata.timing(None, None, Some(2000.0)).unwrap(), Timing { tr: 1.5, start: 1.0 });
        assert_eq!(metadata.timing(Some(0.8), Some(0.0), None).unwrap(), Timing { tr: 0.8, start: 0.0 });
        metadata.add(br#"{"RepetitionTime": "2s"}"#, "odd.json").unwrap();
        assert!(metadata.timing(None, None, None).unwrap_err().to_string().contains("odd.json"));
    }
}
