//! Large blobs as separately verified pieces.
//!
//! A blob's digest is the plain BLAKE3 of its content. Each piece is a subtree of that hash and is named by its
//! chaining value. The object under the blob's own digest lists those values, which merge back into the digest.

use std::ops::Range;

use blake3::hazmat::{self, HasherExt, Mode};
use bytes::{Bytes, BytesMut};
use cohortex_task::{Blob, Digest, Home, INLINE_LIMIT};

pub const PIECE: u64 = 4 << 20;

/// The bytes of piece `number` in a blob of `size`.
pub fn piece_range(size: u64, number: u64) -> Range<u64> {
    number.saturating_mul(PIECE).min(size)..number.saturating_add(1).saturating_mul(PIECE).min(size)
}

/// One object of the store.
#[derive(Clone)]
pub struct Piece {
    pub name: Digest,
    pub bytes: Bytes,
}

pub(crate) fn name_of_piece(number: u64, bytes: &[u8]) -> Digest {
    Digest(blake3::Hasher::new().set_input_offset(number * PIECE).update(bytes).finalize_non_root())
}

/// The digest of a blob with two or more pieces.
pub(crate) fn merge(names: &[Digest]) -> Digest {
    fn halves(names: &[Digest]) -> [[u8; 32]; 2] {
        let (left, right) = names.split_at(names.len().next_power_of_two() / 2);
        [left, right].map(|half| match half {
            [one] => one.0,
            several => {
                let [left, right] = halves(several);
                hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
            }
        })
    }
    let [left, right] = halves(names);
    hazmat::merge_subtrees_root(&left, &right, Mode::Hash).into()
}

/// Turns a stream of bytes into the objects that store it.
#[derive(Default)]
pub struct Cutter {
    /// Held back even when whole, since only the next byte tells a piece from a complete blob.
    last: Bytes,
    gathered: BytesMut,
    names: Vec<Digest>,
}

impl Cutter {
    /// Takes bytes from the front of `bytes`, and gives a piece if that completes one.
    pub fn take(&mut self, bytes: &mut Bytes) -> Option<Piece> {
        let piece = self.make_room(bytes.len());
        let count = bytes.len().min(self.room());
        if self.held() == 0 {
            self.last = bytes.split_to(count);
        } else {
            self.gather(&bytes.split_to(count));
        }
        piece
    }

    /// As [`take`](Self::take), for bytes that must be copied.
    pub fn take_slice(&mut self, bytes: &mut &[u8]) -> Option<Piece> {
        let piece = self.make_room(bytes.len());
        let (now, later) = bytes.split_at(bytes.len().min(self.room()));
        self.gather(now);
        *bytes = later;
        piece
    }

    /// The blob and its remaining objects.
    pub fn finish(mut self) -> (Blob, Vec<Piece>) {
        let size = self.names.len() as u64 * PIECE + self.held() as u64;
        if size <= INLINE_LIMIT as u64 {
            return (Blob::inline(self.drain()), Vec::new());
        }
        let objects = if self.names.is_empty() {
            let bytes = self.drain();
            vec![Piece { name: Digest::of(&bytes), bytes }]
        } else {
            let last = self.cut();
            vec![Piece { name: merge(&self.names), bytes: self.names.iter().flat_map(|name| name.0).collect() }, last]
        };
        (Blob { digest: objects[0].name, size, home: Home::Store }, objects)
    }

    fn held(&self) -> usize {
        self.last.len() + self.gathered.len()
    }

    fn room(&self) -> usize {
        PIECE as usize - self.held()
    }

    fn make_room(&mut self, wanted: usize) -> Option<Piece> {
        (wanted > 0 && self.room() == 0).then(|| self.cut())
    }

    fn gather(&mut self, bytes: &[u8]) {
        if !self.names.is_empty() {
            self.gathered.reserve(PIECE as usize - self.gathered.len());
        }
        self.gathered.extend_from_slice(&std::mem::take(&mut self.last));
        self.gathered.extend_from_slice(bytes);
    }

    fn drain(&mut self) -> Bytes {
        if self.gathered.is_empty() {
            std::mem::take(&mut self.last)
        } else {
            std::mem::take(&mut self.gathered).freeze()
        }
    }

    fn cut(&mut self) -> Piece {
        let bytes = self.drain();
        let name = name_of_piece(self.names.len() as u64, &bytes);
        self.names.push(name);
        Piece { name, bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cohortex_task::Random;

    #[test]
    fn the_digest_is_plain_blake3_however_the_bytes_arrive() {
        let piece = PIECE as usize;
        let content: Bytes = [1u8, 2, 3, 5, 7, 11, 13].repeat(piece).into();
        let mut stream = Random::new(0, "cuts").stream(0);
        for size in [0, 1, INLINE_LIMIT, INLINE_LIMIT + 1, piece, piece + 1, 2 * piece, 3 * piece, 5 * piece + 9] {
            let (mut cutter, mut rest, mut stored) = (Cutter::default(), content.slice(..size), 0);
            while !rest.is_empty() {
                let mut part = rest.split_to(rest.len().min(1 + stream.below(2 * piece)));
                if stream.below(2) == 0 {
                    while !part.is_empty() {
                        stored += cutter.take(&mut part).map_or(0, |piece| piece.bytes.len());
                    }
                }
                let mut part = &part[..];
                while !part.is_empty() {
                    stored += cutter.take_slice(&mut part).map_or(0, |piece| piece.bytes.len());
                }
            }
            let (blob, objects) = cutter.finish();
            assert_eq!((blob.digest, blob.size), (Digest::of(&content[..size]), size as u64));
            stored += objects.last().map_or(size, |piece| piece.bytes.len());
            assert_eq!(stored, size);
        }
    }
}
