//! Starting a program, watching it, and leaving nothing of it behind.

pub mod family;
mod memory;
mod spawn;
mod tail;
mod wait;

pub use spawn::Launcher;
pub use tail::Tail;
pub use wait::{Ending, Streams};

/// A negative `target` is a process group. Tells whether it exists and is this user's.
pub fn signal(target: libc::pid_t, signal: i32) -> bool {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(target, signal) == 0 }
}
