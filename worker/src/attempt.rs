//! One attempt at a task: what the job sees of the world, and how its end is sorted by cause.

use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use cohortex_proto::{Completion, Content, JobSpec, Lease, MAX_INLINE, Message, Outcome, Product};
use cohortex_store::{Cutter, PIECE, Piece, RawReader, Store, StoreError, piece_range};
use cohortex_task::{Backend, Blob, BlobSink, Catalogue, Cause, Digest, Home, Io, Node, RawFile, encoding};
use futures::future::try_join_all;

use crate::cache::{Copies, Decoded, Value};
use crate::meter;
use crate::pool::Stop;
use crate::upload::{Upload, Uploader};

/// A task's warnings past this many are only counted.
const MOST_WARNINGS: usize = 20;
const LONGEST_MESSAGE: usize = 8000;

/// What the attempts of a worker share.
pub(crate) struct Site {
    pub catalogue: Arc<Catalogue>,
    pub store: Arc<Store>,
    pub raw: RawReader,
    pub uploader: Uploader,
    pub decoded: Decoded,
    pub copies: Option<Copies>,
    pub scratch: PathBuf,
}

pub(crate) struct Attempt<'a> {
    site: &'a Site,
    lease: &'a Lease,
    gpus: &'a [String],
    stop: &'a Stop,
    /// Kept apart from the job's own error, which may have lost the type on the way.
    trouble: RefCell<Option<StoreError>>,
    raw_files: RefCell<HashMap<*const RawFile, Arc<RawFile>>>,
    last_piece: RefCell<Option<(Digest, u64, Bytes)>>,
    written: RefCell<Vec<Content>>,
    uploads: RefCell<Vec<Upload>>,
    warnings: RefCell<Vec<String>>,
    figures: RefCell<Vec<Bytes>>,
    children: Cell<(f64, u64)>,
}

impl<'a> Attempt<'a> {
    pub fn new(site: &'a Site, lease: &'a Lease, gpus: &'a [String], stop: &'a Stop) -> Self {
        Self {
            site,
            lease,
            gpus,
            stop,
            trouble: RefCell::default(),
            raw_files: RefCell::default(),
            last_piece: RefCell::default(),
            written: RefCell::default(),
            uploads: RefCell::default(),
            warnings: RefCell::default(),
            figures: RefCell::default(),
            children: Cell::default(),
        }
    }

    /// The completion holds only if the uploads then succeed.
    pub fn run(self, spec: &JobSpec) -> (Completion, Vec<Upload>) {
        let (started, clock) = (cohortex_proto::now(), Instant::now());
        let (result, cpu_seconds, peak_memory) =
            meter::measure(|| catch_unwind(AssertUnwindSafe(|| self.produce(spec))));
        let result = result.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(anyhow!("a fault in Cohortex stopped {}: {}; please report it", spec.op, text.unwrap_or("a panic")))
        });
        let (child_seconds, child_memory) = self.children.get();
        let mut completion = Completion {
            attempt: self.lease.attempt,
            started,
            seconds: clock.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds + child_seconds,
            peak_memory: peak_memory.max(child_memory),
            ..Completion::default()
        };
        let changed = self.raw_files.borrow().values().find_map(|file| self.site.raw.check(file).err());
        match (changed.or(self.trouble.take()), result) {
            (None, Ok(product)) => {
                completion.set_outcome(Outcome::Done);
                completion.product = product.encode_to_vec().into();
                completion.blobs = self.written.take();
                return (completion, self.uploads.take());
            }
            _ if self.stop.is_set() => end(&mut completion, Outcome::Interrupted, "the worker was stopped".into()),
            (Some(trouble), _) => {
                blame(&mut completion, &trouble);
                if let StoreError::Damaged(first) = trouble {
                    completion
                        .blobs
                        .extend(self.damaged_inputs(spec).iter().filter(|b| b.digest != first).map(Content::from));
                }
            }
            (None, Err(error)) => {
                let outcome = match error.downcast_ref::<Cause>() {
                    Some(Cause::Interrupted) => Outcome::Interrupted,
                    Some(Cause::OutOfMemory) => Outcome::OutOfMemory,
                    Some(Cause::StoreFull) => Outcome::StoreFull,
                    None => Outcome::Failed,
                };
                end(&mut completion, outcome, format!("{error:#}"));
            }
        }
        (completion, Vec::new())
    }

    fn job(&self, spec: &JobSpec) -> Result<Bytes> {
        let job = spec.job.as_ref().context("a lease without a job")?;
        job.inline.clone().map_or_else(|| Io::new(self).read(&job.blob()?), Ok)
    }

    fn produce(&self, spec: &JobSpec) -> Result<Product> {
        let operation =
            self.site.catalogue.operations.get(spec.op.as_str()).context("this worker lacks the operation")?;
        let io = Io::new(self);
        let draws = self.lease.first_draw..self.lease.first_draw + self.lease.draws;
        let output = (operation.run)(&self.job(spec)?, draws, &io)?;
        assert!(output.blobs.iter().all(|blob| matches!(blob.home, Home::Store)), "a result holds a raw input");
        let output = match output.bytes {
            bytes if bytes.len() <= MAX_INLINE => Content::carried(bytes),
            bytes => Content::from(&io.put(bytes)?),
        };
        let figures = Some(self.figures.take()).filter(|figures| !figures.is_empty());
        let figures = figures.map(|figures| io.put(encoding::encode(&figures).bytes)).transpose()?;
        let mut warnings = self.warnings.take();
        if let more @ 1.. = warnings.len().saturating_sub(MOST_WARNINGS) {
            warnings.splice(MOST_WARNINGS.., [format!("and {more} more warnings")]);
        }
        Ok(Product { output: Some(output), warnings, figures: figures.as_ref().map(Content::from) })
    }

    /// All at once, since a purged store would otherwise cost a new plan for each input of a group task.
    fn damaged_inputs(&self, spec: &JobSpec) -> Vec<Blob> {
        let (Some(operation), Ok(job)) = (self.site.catalogue.operations.get(spec.op.as_str()), self.job(spec)) else {
            return Vec::new();
        };
        let is_damaged = |blob: &Blob| {
            let mut pieces = (0..blob.size.div_ceil(PIECE)).map(|number| self.site.store.piece(blob, number));
            matches!(blob.home, Home::Store) && pieces.any(|piece| matches!(piece, Err(StoreError::Damaged(_))))
        };
        (operation.blobs)(&job).into_iter().filter(is_damaged).take(100_000).collect()
    }

    fn noting<T>(&self, result: Result<T, StoreError>) -> Result<T> {
        let value = result.inspect_err(|error| _ = self.trouble.borrow_mut().get_or_insert_with(|| error.clone()))?;
        anyhow::ensure!(!self.stop.is_set(), Cause::Interrupted);
        Ok(value)
    }

    fn note_raw(&self, file: &Arc<RawFile>) {
        self.raw_files.borrow_mut().entry(Arc::as_ptr(file)).or_insert_with(|| file.clone());
    }

    fn stored_piece(&self, blob: &Blob, number: u64) -> Result<Bytes> {
        if let Some((_, _, bytes)) =
            self.last_piece.borrow().as_ref().filter(|last| (last.0, last.1) == (blob.digest, number))
        {
            return Ok(bytes.clone());
        }
        if self.written.borrow().iter().any(|own| own.digest == blob.digest.0[..]) {
            self.noting(futures::executor::block_on(try_join_all(self.uploads.take())))?;
        }
        let bytes = self.noting(match &self.site.copies {
            Some(copies) => {
                self.site.store.piece_through(blob, number, |name| copies.recall(name), |piece| copies.remember(piece))
            }
            None => self.site.store.piece(blob, number),
        })?;
        self.last_piece.replace(Some((blob.digest, number, bytes.clone())));
        Ok(bytes)
    }

    fn upload(&self, pieces: impl IntoIterator<Item = Piece>) -> Result<()> {
        for piece in pieces {
            if let Some(copies) = &self.site.copies {
                copies.remember(&piece);
            }
            self.uploads.borrow_mut().push(self.site.uploader.start(piece));
        }
        self.noting(Ok(()))
    }
}

fn end(completion: &mut Completion, outcome: Outcome, message: String) {
    completion.set_outcome(outcome);
    (completion.product, completion.blobs, completion.message) = (Bytes::new(), Vec::new(), shortened(message));
}

/// Turns the completion into what the store's error means.
pub(crate) fn blame(completion: &mut Completion, trouble: &StoreError) {
    match trouble {
        StoreError::Damaged(digest) => {
            end(completion, Outcome::Damaged, trouble.to_string());
            completion.blobs.push(Content::from(&Blob { digest: *digest, size: 0, home: Home::Store }));
        }
        StoreError::Changed(location) => end(completion, Outcome::Changed, location.clone()),
        StoreError::Full => end(completion, Outcome::StoreFull, trouble.to_string()),
        StoreError::Unavailable(_) => end(completion, Outcome::Interrupted, trouble.to_string()),
        StoreError::Refused(_) => end(completion, Outcome::Failed, trouble.to_string()),
    }
}

/// Keeps both ends: the cause is at one and a program's last words at the other.
fn shortened(mut message: String) -> String {
    if message.len() > LONGEST_MESSAGE {
        let half = LONGEST_MESSAGE / 2;
        message
            .replace_range(message.floor_char_boundary(half)..message.ceil_char_boundary(message.len() - half), " … ");
    }
    message
}

impl Backend for Attempt<'_> {
    fn read(&self, blob: &Blob, range: Range<u64>) -> Result<Bytes> {
        let part = |number: u64| {
            let whole = piece_range(blob.size, number);
            let (start, end) = (range.start.max(whole.start) - whole.start, range.end.min(whole.end) - whole.start);
            anyhow::Ok(self.stored_piece(blob, number)?.slice(start as usize..end as usize))
        };
        match (&blob.home, range.start / PIECE..range.end.div_ceil(PIECE)) {
            (Home::Inline(bytes), _) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            (Home::Raw(file), _) => {
                self.note_raw(file);
                self.noting(self.site.raw.read(file, range))
            }
            (Home::Store, numbers) if numbers.end == numbers.start + 1 => part(numbers.start),
            (Home::Store, numbers) => {
                let mut joined = Vec::with_capacity((range.end - range.start) as usize);
                for number in numbers {
                    joined.extend_from_slice(&part(number)?);
                }
                Ok(joined.into())
            }
        }
    }

    fn read_piece(&self, blob: &Blob, offset: u64) -> Result<Bytes> {
        self.read(blob, offset..piece_range(blob.size, offset / PIECE).end)
    }

    fn sink(&self) -> Box<dyn BlobSink + '_> {
        Box::new(Sink { attempt: self, cutter: Cutter::default() })
    }

    fn shared(&self, key: (Digest, TypeId), size: u64, make: &mut dyn FnMut() -> Result<Value>) -> Result<Value> {
        // A value from a file that changed meanwhile must not stay under the old digest.
        self.site.decoded.get(key, size, &mut || {
            let value = make()?;
            self.raw_files.borrow().values().try_for_each(|file| self.noting(self.site.raw.check(file)))?;
            Ok(value)
        })
    }

    fn warn(&self, message: String) {
        self.warnings.borrow_mut().push(shortened(message));
    }

    fn show(&self, figure: Bytes) {
        self.figures.borrow_mut().push(figure);
    }

    fn node(&self) -> &dyn Node {
        self
    }
}

impl Node for Attempt<'_> {
    fn scratch(&self) -> &Path {
        &self.site.scratch
    }

    fn memory(&self) -> u64 {
        self.lease.memory
    }

    fn gpus(&self) -> &[String] {
        self.gpus
    }

    fn path_of(&self, blob: &Blob) -> Result<Option<PathBuf>> {
        let Home::Raw(file) = &blob.home else { return Ok(None) };
        self.note_raw(file);
        Ok(file.location.starts_with('/').then(|| PathBuf::from(&file.location)))
    }

    fn digest_raw(&self, file: &RawFile) -> Result<Digest> {
        self.noting(self.site.raw.digest(file))
    }

    fn on_stop(&self, stop: Option<Box<dyn FnOnce() + Send>>) {
        self.stop.then(stop);
    }

    fn stopping(&self) -> bool {
        self.stop.is_set()
    }

    fn used(&self, cpu_seconds: f64, peak_memory: u64) {
        self.children.update(|(seconds, peak)| (seconds + cpu_seconds, peak.max(peak_memory)));
    }
}

struct Sink<'a> {
    attempt: &'a Attempt<'a>,
    cutter: Cutter,
}

impl BlobSink for Sink<'_> {
    fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        while !bytes.is_empty() {
            self.attempt.upload(self.cutter.take(&mut bytes))?;
        }
        Ok(())
    }

    fn write_slice(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            self.attempt.upload(self.cutter.take_slice(&mut bytes))?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Blob> {
        let (blob, pieces) = self.cutter.finish();
        if !pieces.is_empty() {
            self.attempt.upload(pieces)?;
            self.attempt.written.borrow_mut().push(Content::from(&blob));
        }
        Ok(blob)
    }
}
