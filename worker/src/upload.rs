//! Writing to the store behind a task's back, so that no core waits for a sync.

use std::sync::Arc;

use cohortex_store::{Piece, Store, StoreError};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::meter;

/// Tasks wait when this much is on its way.
const BYTES_IN_FLIGHT: usize = 48 << 20;
/// Small objects count as this much, which bounds their number too.
const LEAST_WEIGHT: usize = 2 << 20;

pub(crate) type Upload = BoxFuture<'static, Result<(), StoreError>>;

pub(crate) struct Uploader {
    store: Arc<Store>,
    room: Arc<Semaphore>,
    pub runtime: Handle,
}

impl Uploader {
    pub fn new(store: Arc<Store>, runtime: Handle) -> Self {
        Self { store, room: Arc::new(Semaphore::new(BYTES_IN_FLIGHT)), runtime }
    }

    pub fn start(&self, piece: Piece) -> Upload {
        let weight = piece.bytes.len().clamp(LEAST_WEIGHT, BYTES_IN_FLIGHT) as u32;
        let room = futures::executor::block_on(self.room.clone().acquire_many_owned(weight));
        meter::count(-(piece.bytes.len() as isize));
        let store = self.store.clone();
        let upload = self.runtime.spawn(async move {
            let _room = room;
            store.upload(piece).await
        });
        upload.map(|joined| joined.unwrap_or_else(|ended| Err(StoreError::Unavailable(ended.to_string())))).boxed()
    }
}
