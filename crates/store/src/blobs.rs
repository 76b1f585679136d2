//! The store. Everything is synced when written and checked when read.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cohortex_task::{Blob, Digest, Home};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use crate::pieces::{merge, name_of_piece};
use crate::{Cutter, PIECE, Piece, StoreError, s3};

type Result<T> = std::result::Result<T, StoreError>;

/// How many large blobs' lists of pieces stay in memory.
const REMEMBERED_LISTS: usize = 64;

/// An object as [`Store::list`] finds it.
pub struct Stored {
    pub name: Digest,
    pub size: u64,
    pub modified: SystemTime,
}

/// Its methods block, so call them from a thread of their own.
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    location: String,
    folder: Option<PathBuf>,
    runtime: Handle,
    lists: Mutex<Vec<(Digest, Arc<[Digest]>)>>,
}

impl Store {
    /// `location` is a folder or an `s3://` URL.
    pub fn open(location: &str, runtime: Handle) -> Result<Self> {
        let (objects, folder): (Arc<dyn ObjectStore>, _) = match s3::split(location) {
            Some((bucket, prefix)) => (Arc::new(PrefixStore::new(s3::connect(bucket)?, prefix)), None),
            None if location.contains("://") => {
                return Err(StoreError::Refused("a store is a folder or an `s3://` URL".into()));
            }
            None => {
                let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(location);
                made.map_err(|error| StoreError::from_io(location, &error))?;
                let files = LocalFileSystem::new_with_prefix(location);
                let files = files.map_err(|error| StoreError::from_object(location, &error))?;
                (Arc::new(files.with_fsync(true)), Some(location.into()))
            }
        };
        Ok(Self { objects, location: location.to_owned(), folder, runtime, lists: Mutex::default() })
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn is_remote(&self) -> bool {
        self.folder.is_none()
    }

    /// Outside a runtime a folder's I/O stays on the calling thread.
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        if self.is_remote() { self.runtime.block_on(work) } else { futures::executor::block_on(work) }
    }

    fn failure(&self, error: &object_store::Error) -> StoreError {
        StoreError::from_object(&format!("the store {}", self.location), error)
    }

    /// Always writes, which is what mends a damaged object. This one method does not block.
    pub async fn upload(&self, piece: Piece) -> Result<()> {
        self.objects.put(&path(piece.name), piece.bytes.into()).await.map(drop).map_err(|error| self.failure(&error))
    }

    pub fn put(&self, bytes: Bytes) -> Result<Blob> {
        self.put_where(bytes, |_| Ok(true))
    }

    /// Trusts objects that exist.
    pub fn put_if_absent(&self, bytes: Bytes) -> Result<Blob> {
        self.put_where(bytes, |piece| match self.wait(self.objects.head(&path(piece.name))) {
            Ok(found) => Ok(found.size != piece.bytes.len() as u64),
            Err(object_store::Error::NotFound { .. }) => Ok(true),
            Err(error) => Err(self.failure(&error)),
        })
    }

    fn put_where(&self, mut bytes: Bytes, wanted: impl Fn(&Piece) -> Result<bool>) -> Result<Blob> {
        let (mut cutter, mut pieces) = (Cutter::default(), Vec::new());
        while !bytes.is_empty() {
            pieces.extend(cutter.take(&mut bytes));
        }
        let (blob, rest) = cutter.finish();
        for piece in pieces.into_iter().chain(rest) {
            if wanted(&piece)? {
                self.wait(self.upload(piece))?;
            }
        }
        Ok(blob)
    }

    fn download(&self, blob: &Blob, name: Digest) -> Result<Bytes> {
        self.wait(async { self.objects.get(&path(name)).await?.bytes().await }).map_err(|error| match error {
            object_store::Error::NotFound { .. } if !error.to_string().contains("NoSuchBucket") => {
                StoreError::Damaged(blob.digest)
            }
            error => self.failure(&error),
        })
    }

    /// The names of a stored blob's pieces.
    pub fn pieces(&self, blob: &Blob) -> Result<Arc<[Digest]>> {
        if blob.size <= PIECE {
            return Ok([blob.digest].into());
        }
        if let Some((_, names)) = self.lists.lock().unwrap().iter().find(|(digest, _)| *digest == blob.digest) {
            return Ok(names.clone());
        }
        let list = self.download(blob, blob.digest)?;
        let names: Arc<[Digest]> = list.as_chunks().0.iter().copied().map(Digest).collect();
        if names.len() as u64 != blob.size.div_ceil(PIECE) || merge(&names) != blob.digest {
            return Err(StoreError::Damaged(blob.digest));
        }
        let mut lists = self.lists.lock().unwrap();
        lists.truncate(REMEMBERED_LISTS - 1);
        lists.insert(0, (blob.digest, names.clone()));
        Ok(names)
    }

    /// Piece `number` of an inline or stored blob.
    pub fn piece(&self, blob: &Blob, number: u64) -> Result<Bytes> {
        self.piece_through(blob, number, |_| None, |_| ())
    }

    /// As [`piece`](Self::piece), with a cache whose answers are checked too.
    pub fn piece_through(
        &self,
        blob: &Blob,
        number: u64,
        recall: impl FnOnce(Digest) -> Option<Bytes>,
        remember: impl FnOnce(&Piece),
    ) -> Result<Bytes> {
        if let Home::Inline(bytes) = &blob.home {
            return Ok(bytes.clone());
        }
        let name = self.pieces(blob)?.get(number as usize).copied();
        let name = name.ok_or_else(|| StoreError::Refused(format!("{:?} has no piece {number}", blob.digest)))?;
        let sound = |bytes: &Bytes| match bytes.len() as u64 {
            length if length == 0 || length > PIECE => false,
            _ if blob.size <= PIECE => Digest::of(bytes) == name,
            _ => name_of_piece(number, bytes) == name,
        };
        if let Some(bytes) = recall(name).filter(sound) {
            return Ok(bytes);
        }
        let bytes = Some(self.download(blob, name)?).filter(sound).ok_or(StoreError::Damaged(blob.digest))?;
        let piece = Piece { name, bytes };
        remember(&piece);
        Ok(piece.bytes)
    }

    pub fn read(&self, blob: &Blob) -> Result<Bytes> {
        if blob.size <= PIECE {
            return self.piece(blob, 0);
        }
        let mut whole = Vec::with_capacity(blob.size as usize);
        for number in 0..blob.size.div_ceil(PIECE) {
            whole.extend_from_slice(&self.piece(blob, number)?);
        }
        Ok(whole.into())
    }

    /// Every object that is named as a blob. Whatever else shares the location is not ours.
    pub fn list(&self) -> Result<Vec<Stored>> {
        let ours = self.objects.list(None).try_filter_map(async |object| {
            let name = object.location.filename().and_then(Digest::from_hex);
            let name = name.filter(|name| path(*name) == object.location);
            Ok(name.map(|name| Stored { name, size: object.size, modified: object.last_modified.into() }))
        });
        self.wait(ours.try_collect()).map_err(|error| self.failure(&error))
    }

    pub fn delete(&self, names: Vec<Digest>) -> Result<()> {
        let paths = futures::stream::iter(names).map(|name| Ok(path(name))).boxed();
        let deleted = self.objects.delete_stream(paths).try_for_each(async |_| Ok(()));
        self.wait(deleted).map_err(|error| self.failure(&error))
    }

    /// Removes what killed writers left half written in a folder, and gives the bytes freed.
    pub fn sweep(&self, older_than: Duration) -> u64 {
        let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten();
        let staged = self.folder.clone().into_iter().flat_map(entries).flat_map(|shard| entries(shard.path()));
        let remove = |file: std::fs::DirEntry| {
            Digest::from_hex(file.file_name().to_str()?.split_once('#')?.0)?;
            let metadata = file.metadata().ok()?;
            (metadata.modified().ok()?.elapsed().ok()? >= older_than).then_some(())?;
            std::fs::remove_file(file.path()).ok().map(|()| metadata.len())
        };
        staged.filter_map(remove).sum()
    }
}

fn path(name: Digest) -> Path {
    Path::from(format!("{name:.2}/{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_to_any_object_is_noticed_and_a_put_mends_it() {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let open = || Store::open(folder.path().to_str().unwrap(), runtime.handle().clone()).unwrap();
        let content: Bytes = b"cohort".repeat(PIECE as usize / 3 + 1).into();
        let blob = open().put(content.clone()).unwrap();
        let objects = open().list().unwrap();
        assert_eq!(objects.len(), 4);
        for (object, damage) in objects.iter().zip([&b"x"[..], b"", &[7; 96], b"yy"]) {
            std::fs::write(folder.path().join(path(object.name).as_ref()), damage).unwrap();
            assert!(matches!(open().read(&blob), Err(StoreError::Damaged(digest)) if digest == blob.digest));
            open().put(content.clone()).unwrap();
            assert!(open().read(&blob).unwrap() == content);
        }
        open().delete(vec![objects[0].name]).unwrap();
        assert!(matches!(open().read(&blob), Err(StoreError::Damaged(_))));
    }

    #[test]
    fn small_content_makes_no_file() {
        let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        let store = Store::open(folder.path().to_str().unwrap(), runtime.handle().clone()).unwrap();
        let blob = store.put("small".into()).unwrap();
        assert_eq!((store.read(&blob).unwrap(), store.list().unwrap().len()), ("small".into(), 0));
    }
}
