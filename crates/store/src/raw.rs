//! Reading users' files in place, and noticing when they change.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use cohortex_task::{Area, Digest, Io, Job, RawFile, Role};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::{PIECE, StoreError, piece_range, s3};

type Result<T> = std::result::Result<T, StoreError>;

/// Changes whenever a file's content may have. The device is left out, since it differs between nodes.
pub fn stamp(metadata: &Metadata) -> String {
    let nanoseconds = |seconds: i64, nanoseconds: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds);
    let changed = nanoseconds(metadata.ctime(), metadata.ctime_nsec());
    format!("{:x}-{changed:x}-{:x}", metadata.ino(), nanoseconds(metadata.mtime(), metadata.mtime_nsec()))
}

/// Digests a file. The stamp is in the key, so the digest is remembered until the file changes.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct DigestRaw(pub Arc<RawFile>);

impl Job for DigestRaw {
    const OP: &str = "digest";
    const ROLE: Role = Role::Chore;
    type Out = Digest;

    fn run(&self, io: &Io) -> anyhow::Result<Digest> {
        io.node().digest_raw(&self.0)
    }
}

pub fn area() -> Area {
    let mut area = Area::default();
    area.jobs.job::<DigestRaw>();
    area
}

/// Its methods block.
pub struct RawReader {
    pub(crate) runtime: Handle,
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl RawReader {
    pub fn new(runtime: Handle) -> Self {
        Self { runtime, buckets: Mutex::default() }
    }

    pub(crate) fn object(&self, location: &str) -> Result<Option<(Arc<dyn ObjectStore>, Path)>> {
        let Some((bucket, key)) = s3::split(location) else { return Ok(None) };
        let path = Path::parse(key).map_err(|error| StoreError::Refused(format!("{location}: {error}")))?;
        let mut buckets = self.buckets.lock().unwrap();
        if !buckets.contains_key(bucket) {
            buckets.insert(bucket.to_owned(), s3::connect(bucket)?);
        }
        Ok(Some((buckets[bucket].clone(), path)))
    }

    /// The bytes count only if [`check`](Self::check) passes afterwards.
    pub fn read(&self, file: &RawFile, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        if let Some((bucket, path)) = self.object(&file.location)? {
            let options = GetOptions::new().with_if_match(Some(&file.stamp)).with_range(Some(range));
            let bytes = self.runtime.block_on(async { bucket.get_opts(&path, options).await?.bytes().await });
            return bytes.map_err(|error| match error {
                object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. } => changed(file),
                error => StoreError::from_object(&file.location, &error),
            });
        }
        let length = range.end - range.start;
        let mut bytes = Vec::with_capacity(length as usize);
        let mut read = || {
            let mut opened = File::open(&file.location)?;
            opened.seek(SeekFrom::Start(range.start))?;
            opened.take(length).read_to_end(&mut bytes)
        };
        if read().map_err(|error| failure(file, &error))? as u64 == length {
            Ok(bytes.into())
        } else {
            Err(changed(file))
        }
    }

    /// Whether the file is still the one that was stamped. On S3 every read checks that.
    pub fn check(&self, file: &RawFile) -> Result<()> {
        if s3::split(&file.location).is_some() {
            return Ok(());
        }
        unchanged(file, std::fs::metadata(&file.location)).map(drop)
    }

    pub fn digest(&self, file: &RawFile) -> Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        if s3::split(&file.location).is_some() {
            for number in 0..file.size.div_ceil(PIECE) {
                hasher.update(&self.read(file, piece_range(file.size, number))?);
            }
        } else {
            let opened = File::open(&file.location).map_err(|error| failure(file, &error))?;
            outwait_clock_tick(&unchanged(file, opened.metadata())?);
            hasher.update_reader(&opened).map_err(|error| failure(file, &error))?;
            unchanged(file, opened.metadata())?;
        }
        Ok(hasher.finalize().into())
    }
}

/// A second write within the file system's clock tick would keep the stamp, so reading waits for the tick to end.
fn outwait_clock_tick(metadata: &Metadata) {
    let tick = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 20 });
    let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    if let Ok(left) = (changed + tick).duration_since(SystemTime::now())
        && left <= tick
    {
        std::thread::sleep(left);
    }
}

fn unchanged(file: &RawFile, metadata: io::Result<Metadata>) -> Result<Metadata> {
    let metadata = metadata.map_err(|error| failure(file, &error))?;
    if metadata.len() == file.size && stamp(&metadata) == file.stamp { Ok(metadata) } else { Err(changed(file)) }
}

fn changed(file: &RawFile) -> StoreError {
    StoreError::Changed(file.location.clone())
}

fn failure(file: &RawFile, error: &io::Error) -> StoreError {
    if error.kind() == io::ErrorKind::NotFound { changed(file) } else { StoreError::from_io(&file.location, error) }
}
