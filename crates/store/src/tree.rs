//! Finding users' files.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::Arc;

use cohortex_task::RawFile;
use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::{RawReader, StoreError, s3, stamp};

type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug)]
pub enum Entry {
    File(Arc<RawFile>),
    Folder,
    /// It is there, but cannot be read: the reason.
    Unusable(String),
}

/// `path` as seen from the folder or URL `base`.
pub fn join(base: &str, path: &str) -> String {
    if path.starts_with('/') || path.contains("://") {
        return path.to_owned();
    }
    if s3::split(base).is_none() {
        // `..` is left to the system, which knows where links lead.
        return if path.is_empty() { base.to_owned() } else { [base.trim_end_matches('/'), path].join("/") };
    }
    let mut parts: Vec<&str> = base.trim_end_matches('/').split('/').collect();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => parts.truncate((parts.len() - 1).max(3)),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

/// Folders and buckets as one plan sees them. Its methods block.
pub struct Tree {
    reader: Arc<RawReader>,
    /// On S3 a folder is listed to its full depth at once: a request gives a thousand files.
    listed: RefCell<Vec<String>>,
    objects: RefCell<BTreeMap<String, Arc<RawFile>>>,
}

impl Tree {
    pub fn new(reader: Arc<RawReader>) -> Self {
        Self { reader, listed: RefCell::default(), objects: RefCell::default() }
    }

    pub fn entry(&self, location: &str) -> Result<Option<Entry>> {
        let Some((bucket, path)) = self.reader.object(location)? else { return Ok(local_entry(location)) };
        if !self.is_listed(location) && !path.is_root() {
            match self.reader.runtime.block_on(bucket.head(&path)) {
                Ok(object) => return Ok(Some(Entry::File(object_file(location.to_owned(), object)))),
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(StoreError::from_object(location, &error)),
            }
        }
        if let Some(file) = self.objects.borrow().get(location) {
            return Ok(Some(Entry::File(file.clone())));
        }
        Ok((!self.names(location)?.is_empty()).then_some(Entry::Folder))
    }

    /// Many files are looked up by a few threads, since each costs a round trip on a network file system.
    pub fn entries(&self, locations: &[String]) -> Result<Vec<Option<Entry>>> {
        if locations.len() < 256 || s3::split(&locations[0]).is_some() {
            return locations.iter().map(|location| self.entry(location)).collect();
        }
        std::thread::scope(|scope| {
            let shares = locations.chunks(locations.len().div_ceil(4));
            let threads: Vec<_> = shares
                .map(|share| scope.spawn(|| share.iter().map(|path| local_entry(path)).collect::<Vec<_>>()))
                .collect();
            Ok(threads.into_iter().flat_map(|thread| thread.join().expect("looking does not panic")).collect())
        })
    }

    /// What a folder holds, sorted; nothing if there is no such folder.
    pub fn names(&self, folder: &str) -> Result<Vec<String>> {
        let Some((bucket, path)) = self.reader.object(folder)? else { return local_names(folder) };
        let prefix = format!("{}/", folder.trim_end_matches('/'));
        if !self.is_listed(&prefix) {
            let root = format!("s3://{}/", s3::split(folder).expect("it is on S3").0);
            let listing = bucket.list(Some(&path)).try_for_each(|object| {
                let location = format!("{root}{}", object.location);
                self.objects.borrow_mut().insert(location.clone(), object_file(location, object));
                std::future::ready(Ok(()))
            });
            self.reader.runtime.block_on(listing).map_err(|error| StoreError::from_object(folder, &error))?;
            self.listed.borrow_mut().push(prefix.clone());
        }
        let objects = self.objects.borrow();
        let below = objects.range(prefix.clone()..).map_while(|(location, _)| location.strip_prefix(&prefix));
        let names: BTreeSet<_> = below.filter_map(|rest| rest.split('/').next()).collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    fn is_listed(&self, location: &str) -> bool {
        self.listed.borrow().iter().any(|prefix| location.starts_with(prefix))
    }
}

fn object_file(location: String, object: ObjectMeta) -> Arc<RawFile> {
    Arc::new(RawFile { location, size: object.size, stamp: object.e_tag.unwrap_or_default() })
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn local_entry(path: &str) -> Option<Entry> {
    Some(match std::fs::metadata(path) {
        Ok(found) if found.is_dir() => Entry::Folder,
        Ok(found) if found.is_file() => {
            Entry::File(Arc::new(RawFile { location: path.to_owned(), size: found.len(), stamp: stamp(&found) }))
        }
        Ok(_) => Entry::Unusable("is not a plain file".into()),
        Err(error) if is_absence(&error) => Entry::Unusable(format!(
            "is a link to {}, which is missing; in a DataLad dataset, fetch it with `datalad get`",
            std::fs::read_link(path).ok()?.display()
        )),
        Err(error) => Entry::Unusable(format!("cannot be read: {error}")),
    })
}

fn local_names(folder: &str) -> Result<Vec<String>> {
    let list = || std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>();
    let mut names: Vec<String> = match list() {
        Ok(names) => names.iter().map(|name| name.to_string_lossy().into_owned()).collect(),
        Err(error) if is_absence(&error) => Vec::new(),
        Err(error) => return Err(StoreError::from_io(folder, &error)),
    };
    names.sort_unstable();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_join_as_users_mean_them() {
        assert_eq!(join("/data/", "sub-01/a.tsv"), "/data/sub-01/a.tsv");
        assert_eq!(join("/data", "/other/a.tsv"), "/other/a.tsv");
        assert_eq!(join("s3://lab/faces/", "./../masks/a.nii"), "s3://lab/masks/a.nii");
        assert_eq!(join("s3://lab", "../a"), "s3://lab/a");
    }
}
