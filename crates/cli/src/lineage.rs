//! Finding the lineage that a file, a folder or a run's number means.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use cohortex_coordinator::State;
use cohortex_proto::{Nothing, RunRef, RunStatus};
use cohortex_provenance::{Lineage, ResultEntry};
use cohortex_task::{Catalogue, Digest, invalid};
use tonic::Request;

use crate::connect::{Connection, Target};

/// A lineage, and where it was found.
pub struct Found {
    pub lineage: Lineage,
    pub place: Place,
}

pub enum Place {
    Folder(PathBuf),
    Run(i64),
}

/// The results that a path means.
pub struct Located {
    pub found: Found,
    /// A file or folder, as the results folder names it.
    pub path: String,
    pub condition: Condition,
}

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Folder,
    Intact,
    /// The same bytes, under another name or elsewhere.
    Copy,
    Edited,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Run(run) => write!(f, "run {run}"),
        }
    }
}

pub fn digest_of(path: &Path) -> std::io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into())
}

impl Found {
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let advice = || format!("{} is no results folder: it has no {}", folder.display(), Lineage::FILE);
        anyhow::ensure!(folder.join(Lineage::FILE).exists(), invalid("", advice()));
        Ok(Self { lineage: Lineage::read(folder)?, place: Place::Folder(folder.into()) })
    }

    /// A run's number or a results folder; by default the latest run.
    pub async fn named(name: Option<&Path>, target: &Target, catalogue: &Arc<Catalogue>) -> Result<Self> {
        let run = name.and_then(|name| name.to_str()?.parse().ok());
        if let Some(folder) = name.filter(|name| run.is_none() || name.join(Lineage::FILE).exists()) {
            return Self::in_folder(folder);
        }
        let of_run = async |connection: &Connection| {
            let status =
                connection.control.status(Request::new(RunRef { run, ..RunRef::default() })).await?.into_inner();
            let unfinished = || format!("run {} has no results: it is {}", status.run, status.state);
            Self::of_run(connection, &status).await?.with_context(unfinished)
        };
        target.with(catalogue.clone(), of_run).await
    }

    async fn of_run(connection: &Connection, status: &RunStatus) -> Result<Option<Self>> {
        let Some(content) = &status.lineage else { return Ok(None) };
        let lineage = Lineage::decode(&connection.read(&content.blob()?).await?)?;
        Ok(Some(Self { lineage, place: Place::Run(status.run) }))
    }

    /// Of several results with these bytes, the one whose path ends most like the file's.
    fn with_content(&self, digest: Digest, file: &Path) -> Option<String> {
        let likeness = |result: &&ResultEntry| {
            Path::new(&result.path).iter().rev().zip(file.iter().rev()).take_while(|(a, b)| a == b).count()
        };
        let same = self.lineage.files.iter().rev().filter(|result| result.digest == digest);
        same.max_by_key(likeness).map(|result| result.path.clone())
    }
}

impl Located {
    /// Looks in `results`, else in the results folder around the path, and then in the state's runs.
    pub async fn find(
        given: &Path,
        results: Option<&Path>,
        target: &Target,
        catalogue: &Arc<Catalogue>,
    ) -> Result<Self> {
        let refuse = |why: String| invalid("", format!("{}: {why}", given.display()));
        let path = fs::canonicalize(given).map_err(|error| refuse(error.to_string()))?;
        let digest =
            (!path.is_dir()).then(|| digest_of(&path)).transpose().map_err(|error| refuse(error.to_string()))?;
        // git-annex and DataLad leave a link where the result was.
        let unresolved = std::path::absolute(given)?;
        let around = [&path, &unresolved].into_iter().find_map(|path| {
            let folder = path.ancestors().find(|folder| folder.join(Lineage::FILE).is_file())?;
            let within = path.strip_prefix(folder).ok()?.to_str()?;
            (!within.starts_with(".git/")).then_some((folder, within))
        });
        if let Some(folder) = results.or(around.map(|around| around.0)) {
            let found = Found::in_folder(folder)?;
            let within = around.map(|around| around.1.to_owned());
            let listed = within.as_ref().and_then(|within| found.lineage.file(within));
            let answer = match digest {
                None => within
                    .filter(|within| !found.lineage.files_in(within).is_empty())
                    .map(|path| (path, Condition::Folder)),
                Some(digest) if listed.is_some_and(|listed| listed.digest == digest) => {
                    within.map(|path| (path, Condition::Intact))
                }
                Some(digest) => {
                    let copy = found.with_content(digest, &path).map(|path| (path, Condition::Copy));
                    copy.or(listed.map(|listed| (listed.path.clone(), Condition::Edited)))
                }
            };
            if let Some((path, condition)) = answer {
                return Ok(Self { found, path, condition });
            }
        }
        let digest = digest.ok_or_else(|| refuse("the folder holds no recorded results".into()))?;
        let search = async |connection: &Connection| {
            for status in connection.control.overview(Request::new(Nothing {})).await?.into_inner().runs {
                let Some(found) = Found::of_run(connection, &status).await? else { continue };
                if let Some(path) = found.with_content(digest, &path) {
                    return Ok(Some(Self { found, path, condition: Condition::Copy }));
                }
            }
            Ok(None)
        };
        let has_state = target.access.is_some() || State::at(&target.state)?.exists();
        let located = if has_state { target.with(catalogue.clone(), search).await? } else { None };
        let advice = "if it is an unedited copy, name its results folder with `--results` or its state with `--state`";
        located.ok_or_else(|| refuse(format!("no recorded result has this content; {advice}")))
    }

    pub fn files(&self) -> &[ResultEntry] {
        let lineage = &self.found.lineage;
        lineage.file(&self.path).map_or_else(|| lineage.files_in(&self.path), std::slice::from_ref)
    }
}
