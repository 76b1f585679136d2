//! All that a running job can touch.

use std::any::{Any, TypeId};
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use serde::Serialize;

use crate::{Blob, Digest, RawFile, encoding};

type Shared = Arc<dyn Any + Send + Sync>;

/// The worker's side of [`Io`].
pub trait Backend {
    fn read(&self, blob: &Blob, range: Range<u64>) -> Result<Bytes>;
    /// The bytes from `offset` to the end of the piece that holds it.
    fn read_piece(&self, blob: &Blob, offset: u64) -> Result<Bytes>;
    fn sink(&self) -> Box<dyn BlobSink + '_>;
    fn shared(&self, key: (Digest, TypeId), size: u64, make: &mut dyn FnMut() -> Result<Shared>) -> Result<Shared>;
    fn warn(&self, message: String);
    fn show(&self, figure: Bytes);
    fn node(&self) -> &dyn Node;
}

pub trait BlobSink {
    fn write(&mut self, bytes: Bytes) -> Result<()>;
    fn write_slice(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<Blob>;
}

/// The machine under a task. Only chores and users' programs may look at it, since nothing here is in a key.
pub trait Node {
    /// A private folder that the worker removes when it ends.
    fn scratch(&self) -> &Path;
    /// The bytes granted to this attempt: more than was asked after running out.
    fn memory(&self) -> u64;
    /// The devices granted to this attempt, as `CUDA_VISIBLE_DEVICES` names them.
    fn gpus(&self) -> &[String];
    /// Where a raw file lies, if on this machine. It is checked for changes when the task ends.
    fn path_of(&self, blob: &Blob) -> Result<Option<PathBuf>>;
    fn digest_raw(&self, file: &RawFile) -> Result<Digest>;
    /// Sets what to call if the task is cancelled or the worker stops; calls it at once if that has happened.
    fn on_stop(&self, stop: Option<Box<dyn FnOnce() + Send>>);
    /// Whether the task has been cancelled or the worker is stopping.
    fn stopping(&self) -> bool;
    /// Records the processor time and peak memory of a child process.
    fn used(&self, cpu_seconds: f64, peak_memory: u64);
}

/// Data for the report.
pub trait Shown: Serialize {}

pub struct Io<'a>(&'a dyn Backend);

impl<'a> Io<'a> {
    pub fn new(backend: &'a dyn Backend) -> Self {
        Self(backend)
    }

    pub fn read(&self, blob: &impl AsRef<Blob>) -> Result<Bytes> {
        self.0.read(blob.as_ref(), 0..blob.as_ref().size)
    }

    /// Stored blobs are verified in pieces of 4 MiB, so read large ranges, or small ones in order.
    pub fn read_range(&self, blob: &impl AsRef<Blob>, range: Range<u64>) -> Result<Bytes> {
        let blob = blob.as_ref();
        ensure!(range.start <= range.end && range.end <= blob.size, "truncated: no bytes {range:?} in {}", blob.size);
        self.0.read(blob, range)
    }

    /// Streams a blob of any size.
    pub fn reader(&self, blob: &impl AsRef<Blob>) -> BlobReader<'a> {
        BlobReader { backend: self.0, blob: blob.as_ref().clone(), position: 0, ahead: Bytes::new() }
    }

    /// `decode` of the blob, kept for this worker's other tasks. The blob and `T` alone must decide the value.
    pub fn shared<T: Send + Sync + 'static>(
        &self,
        blob: &impl AsRef<Blob>,
        mut decode: impl FnMut(Bytes) -> Result<T>,
    ) -> Result<Arc<T>> {
        let blob = blob.as_ref();
        let key = (blob.digest, TypeId::of::<T>());
        let value = self.0.shared(key, blob.size, &mut || Ok(Arc::new(decode(self.read(blob)?)?)))?;
        Ok(value.downcast().expect("the key holds the type"))
    }

    pub fn put(&self, bytes: impl Into<Bytes>) -> Result<Blob> {
        let mut sink = self.0.sink();
        sink.write(bytes.into())?;
        sink.finish()
    }

    /// Stores a value too large for a job's result, for [`get`](Self::get). Large arrays are quicker as plain bytes.
    pub fn put_value(&self, value: &impl Serialize) -> Result<Blob> {
        self.put(encoding::encode(value).bytes)
    }

    pub fn get<T: serde::de::DeserializeOwned>(&self, blob: &impl AsRef<Blob>) -> Result<T> {
        encoding::decode(&self.read(blob)?)
    }

    /// Writes a blob of any size.
    pub fn writer(&self) -> BlobWriter<'a> {
        BlobWriter(self.0.sink())
    }

    /// Warnings are committed with the result, so a cached run repeats them.
    pub fn warn(&self, message: impl Into<String>) {
        self.0.warn(message.into());
    }

    /// Adds a figure to the report, under the task's step and subject.
    pub fn show(&self, figure: &impl Shown) {
        self.0.show(encoding::encode(figure).bytes);
    }

    pub fn node(&self) -> &'a dyn Node {
        self.0.node()
    }
}

pub struct BlobReader<'a> {
    backend: &'a dyn Backend,
    blob: Blob,
    position: u64,
    ahead: Bytes,
}

impl BufRead for BlobReader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.ahead.is_empty() && self.position < self.blob.size {
            self.ahead = self.backend.read_piece(&self.blob, self.position).map_err(io::Error::other)?;
        }
        Ok(&self.ahead)
    }

    fn consume(&mut self, count: usize) {
        self.ahead.advance(count);
        self.position += count as u64;
    }
}

impl Read for BlobReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl Seek for BlobReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let target = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.blob.size.checked_add_signed(offset),
        };
        let target = target.ok_or(io::ErrorKind::InvalidInput)?;
        let skipped = target.checked_sub(self.position).unwrap_or(u64::MAX);
        self.ahead.advance(skipped.min(self.ahead.len() as u64) as usize);
        self.position = target;
        Ok(target)
    }
}

pub struct BlobWriter<'a>(Box<dyn BlobSink + 'a>);

impl BlobWriter<'_> {
    pub fn finish(self) -> Result<Blob> {
        self.0.finish()
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_slice(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
