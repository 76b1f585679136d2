//! Starts a program with as few system calls as it takes.
//!
//! `std::process::Command` copies the environment and resets 64 signals for each child, and where the C library is
//! older than 2.29, as on many clusters, it forks the whole worker to change the working folder.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;

use super::family;
use super::wait::Child;

const STACK_BYTES: usize = 64 << 10;

/// What stays the same for the programs of one desk.
pub struct Launcher {
    working_folder: CString,
    empty_input: File,
    stack: Box<[u128]>,
    pub(super) mark: Vec<u8>,
    /// Where the guardian finds the process group.
    pub(super) group: &'static AtomicI32,
    pub(super) buffer: Box<[u8]>,
}

/// What the new process reads while it still shares the worker's memory.
struct Start {
    program: *const c_char,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    working_folder: *const c_char,
    streams: [c_int; 3],
    group: &'static AtomicI32,
    error: AtomicI32,
}

impl Launcher {
    pub fn new(desk: &Path, working_folder: &Path, group: &'static AtomicI32, empty_input: File) -> io::Result<Self> {
        Ok(Self {
            working_folder: CString::new(working_folder.as_os_str().as_bytes())?,
            empty_input,
            stack: vec![0; STACK_BYTES / size_of::<u128>()].into(),
            mark: family::mark(desk),
            group,
            buffer: vec![0; 64 << 10].into(),
        })
    }

    /// The `NAME=value` that the environment must hold, by which processes that leave the group are found.
    pub fn mark(&self) -> &[u8] {
        &self.mark
    }

    /// The program leads a process group of its own.
    pub fn spawn(&mut self, program: &Path, arguments: &[CString], environment: &[CString]) -> io::Result<Child<'_>> {
        let pointers =
            |list: &[CString]| list.iter().map(|item| item.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>();
        let (arguments, environment) = (pointers(arguments), pointers(environment));
        let program = CString::new(program.as_os_str().as_bytes())?;
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let start = Start {
            program: program.as_ptr(),
            arguments: arguments.as_ptr(),
            environment: environment.as_ptr(),
            working_folder: self.working_folder.as_ptr(),
            streams: [self.empty_input.as_raw_fd(), stdout_end.as_raw_fd(), stderr_end.as_raw_fd()],
            group: self.group,
            error: AtomicI32::new(0),
        };
        let (started, stack) = (Instant::now(), self.stack.as_mut_ptr_range().end);
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has called `execve` or ended, so `start`, all that it points to
        // and the stack stay valid and otherwise untouched.
        let id = unsafe { libc::clone(become_program, stack.cast(), flags, ptr::from_ref(&start).cast_mut().cast()) };
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        drop((stdout_end, stderr_end));
        let pipes: [Option<PipeReader>; 2] = [Some(stdout), Some(stderr)];
        let child = Child::new(self, id, exit_notice(id), pipes, started);
        match start.error.load(Ordering::Relaxed) {
            0 => Ok(child),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// Runs in the worker's memory, so it must neither allocate nor unwind. The worker's signal handlers only wake the
/// worker, so one that runs here before `execve` does no harm.
extern "C" fn become_program(start: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Start` whose strings and lists end in null; these are all plain system calls.
    unsafe {
        let start = &*start.cast::<Start>();
        libc::setpgid(0, 0);
        start.group.store(libc::syscall(libc::SYS_getpid) as i32, Ordering::Relaxed);
        // Rust ignores this signal, and an ignored signal would stay so.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let connected = start.streams.iter().zip(0..).all(|(&from, to)| libc::dup2(from, to) >= 0);
        if connected && libc::chdir(start.working_folder) == 0 {
            libc::execve(start.program, start.arguments, start.environment);
        }
        start.error.store(*libc::__errno_location(), Ordering::Relaxed);
        libc::_exit(127)
    }
}

/// A descriptor that becomes readable when the process ends. Linux has it from 5.3.
fn exit_notice(id: libc::pid_t) -> Option<OwnedFd> {
    // SAFETY: takes no pointer, and a result that is not negative is a new descriptor.
    unsafe {
        let descriptor = libc::syscall(libc::SYS_pidfd_open, id, 0);
        (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as c_int))
    }
}
