//! Seeded damage for the tests of parsers, which must neither panic nor allocate out of proportion.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use cohortex_task::{Random, Stream};

/// The bytes that reading a file of a few kilobytes may ask for in all. A loop without end soon exceeds it too.
const ALLOWANCE: usize = 32 << 20;
const ROUNDS: u64 = 4000;

thread_local!(static ASKED_FOR: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ASKED_FOR.set(ASKED_FOR.get().saturating_add(layout.size()));
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `System` allocated it.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn damage(bytes: &mut Vec<u8>, stream: &mut Stream) {
    let at = stream.below(bytes.len());
    let stretch = at..bytes.len().min(at + 1 + stream.below(64));
    let mut overwrite = |at: usize, new: &[u8]| bytes[at..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
    // Counts and lengths are where a parser is most trusting.
    let word = [0, 1, 0xffff, 1 << 24, 1 << 26, i32::MAX as u32, u32::MAX, stream.word() as u32][stream.below(8)];
    let text = ["0", "-1", "99999999", "1e308", "nan", "\"", "\t", "\n", ",", ";", "é"][stream.below(11)];
    match stream.below(8) {
        0 | 1 => overwrite(at, &[stream.word() as u8]),
        2 => overwrite(at & !3, &word.to_le_bytes()),
        3 => overwrite(at & !3, &word.to_be_bytes()),
        4 => overwrite(at, text.as_bytes()),
        5 => bytes.truncate(at + 1),
        6 => drop(bytes.splice(stretch, text.bytes())),
        _ => drop(bytes.splice(at..at, bytes[stretch].to_vec())),
    }
}

/// Calls `read` with the sound file, and with copies that have up to three faults each.
#[track_caller]
pub fn assert_read_or_refused(name: &str, sound: &[u8], read: impl Fn(Vec<u8>) -> Result<()>) {
    read(sound.to_vec()).expect(name);
    let mut refused = 0;
    for round in 0..ROUNDS {
        let (mut bytes, mut stream) = (sound.to_vec(), Random::new(0, name).stream(round));
        (0..=round % 3).for_each(|_| damage(&mut bytes, &mut stream));
        ASKED_FOR.set(0);
        let Ok(result) = catch_unwind(AssertUnwindSafe(|| read(bytes))) else { panic!("{name}, round {round}") };
        assert!(ASKED_FOR.get() < ALLOWANCE, "{name}, round {round}: {} bytes", ASKED_FOR.get());
        refused += u64::from(result.is_err());
    }
    assert!(refused > 0, "{name}: no damage was noticed");
}
