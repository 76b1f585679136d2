//! What a worker keeps from one task for the next.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use cohortex_store::Piece;
use cohortex_task::Digest;

/// Entries with their sizes, the least recently used first.
struct Recent<K, V> {
    entries: VecDeque<(K, V, u64)>,
    size: u64,
    most_bytes: u64,
    most_entries: usize,
}

impl<K: PartialEq, V: Clone> Recent<K, V> {
    fn new(most_bytes: u64, most_entries: usize) -> Mutex<Self> {
        Mutex::new(Self { entries: VecDeque::new(), size: 0, most_bytes, most_entries })
    }

    fn get(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.remove(self.entries.iter().rposition(|entry| entry.0 == *key)?)?;
        Some(self.entries.push_back_mut(entry).1.clone())
    }

    /// Gives the keys that had to go. The new entry always stays.
    fn insert(&mut self, key: K, value: V, size: u64) -> Vec<K> {
        let mut evicted = Vec::new();
        self.size += size;
        while (self.size > self.most_bytes || self.entries.len() >= self.most_entries)
            && let Some((key, _, size)) = self.entries.pop_front()
        {
            self.size -= size;
            evicted.push(key);
        }
        self.entries.push_back((key, value, size));
        evicted
    }
}

pub(crate) type Value = Arc<dyn Any + Send + Sync>;
type Slot = Arc<Mutex<Option<Value>>>;

/// Decoded inputs, which the blocks of a series share.
pub(crate) struct Decoded(Mutex<Recent<(Digest, TypeId), Slot>>);

impl Decoded {
    pub fn new(cores: u32, memory: u64) -> Self {
        Self(Recent::new(memory / 4, 2 * cores as usize + 2))
    }

    /// Tasks that want the same value wait for the first to make it.
    pub fn get(&self, key: (Digest, TypeId), size: u64, make: &mut dyn FnMut() -> Result<Value>) -> Result<Value> {
        let mut recent = self.0.lock().unwrap();
        let slot = recent.get(&key).unwrap_or_else(|| {
            let slot = Slot::default();
            recent.insert(key, slot.clone(), size);
            slot
        });
        drop(recent);
        let mut value = slot.lock().unwrap_or_else(|panicked| panicked.into_inner());
        match &*value {
            Some(value) => Ok(value.clone()),
            None => Ok(value.insert(make()?).clone()),
        }
    }
}

/// Copies of a remote store's pieces on the node's disk. The store checks them, so any failure here is only a miss.
pub(crate) struct Copies {
    folder: PathBuf,
    recent: Mutex<Recent<Digest, ()>>,
}

impl Copies {
    pub fn new(folder: PathBuf, most_bytes: u64) -> Self {
        Self { folder, recent: Recent::new(most_bytes, 10_000) }
    }

    fn path(&self, name: Digest) -> PathBuf {
        self.folder.join(format!("piece-{name}"))
    }

    pub fn recall(&self, name: Digest) -> Option<Bytes> {
        self.recent.lock().unwrap().get(&name)?;
        std::fs::read(self.path(name)).ok().map(Bytes::from)
    }

    pub fn remember(&self, piece: &Piece) {
        let (mut recent, size) = (self.recent.lock().unwrap(), piece.bytes.len() as u64);
        if size > recent.most_bytes {
            return;
        }
        if recent.get(&piece.name).is_none() {
            for name in recent.insert(piece.name, (), size) {
                std::fs::remove_file(self.path(name)).ok();
            }
        }
        if std::fs::write(self.path(piece.name), &piece.bytes).is_err() {
            std::fs::remove_file(self.path(piece.name)).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_stay_within_their_bound_and_keep_what_is_used() {
        let folder = tempfile::tempdir().unwrap();
        let copies = Copies::new(folder.path().into(), 25);
        let pieces = [1, 2, 3].map(|byte| Piece { name: Digest([byte; 32]), bytes: vec![byte; 10].into() });
        copies.remember(&pieces[0]);
        copies.remember(&pieces[1]);
        assert_eq!(copies.recall(pieces[0].name).unwrap(), pieces[0].bytes);
        copies.remember(&pieces[2]);
        assert_eq!(pieces.map(|piece| copies.recall(piece.name).is_some()), [true, false, true]);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
