//! A small process that outlives a worker, to end its programs and remove its scratch folder even after `kill -9`.
//!
//! It sleeps on a pipe that only the worker holds open. Which programs are running it reads afterwards, from a page
//! that the worker shares with it, so guarding a task takes no system call.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;
use std::{env, ptr, slice, thread};

use crate::desk;
use crate::process::{self, family};

const FLAG: &str = "--guard-scratch";
/// Far more than the programs that a node can run at once.
const SLOTS: usize = 16_384;

/// Whether this binary calls `enter_if_asked`, and so can be started as a guardian.
static AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`. In a process that was started as a guardian, it does not return.
pub fn enter_if_asked() {
    let mut arguments = env::args_os().skip(1);
    match (arguments.next(), arguments.next()) {
        (Some(flag), Some(scratch)) if flag == FLAG => std::process::exit(guard(scratch.as_ref()).is_err().into()),
        _ => AVAILABLE.store(true, Ordering::Relaxed),
    }
}

fn guard(scratch: &Path) -> io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGUSR1] {
        // SAFETY: ignoring a signal runs no code. Slurm sends these to every process of a job.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let mut table = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // Only a worker hands over the table, so typing the flag removes nothing.
    let mut groups = vec![0; SLOTS * size_of::<i32>()];
    table.rewind().and_then(|()| table.read_exact(&mut groups))?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    table.rewind().and_then(|()| table.read_exact(&mut groups))?;

    for group in groups.as_chunks().0.iter().map(|&bytes| i32::from_ne_bytes(bytes)).filter(|&group| group > 1) {
        process::signal(-group, libc::SIGKILL);
    }
    family::kill_marked(&family::mark(scratch), family::everyone);
    // A process that is being killed can still finish one write.
    for _ in 0..20 {
        if !scratch.exists() || desk::remove(scratch, true).is_ok() {
            break;
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

pub(crate) struct Guardian {
    /// The process group that runs at each desk, or 0.
    groups: &'static [AtomicI32],
    _process: Option<Child>,
}

impl Guardian {
    pub fn start(scratch: &Path) -> io::Result<Self> {
        let (path, size) = (scratch.join("guardian"), SLOTS * size_of::<i32>());
        let mut table = File::create_new(&path)?;
        fs::remove_file(&path)?;
        // Written out, so that a full disk shows here and not as a fault in the mapping.
        table.write_all(&vec![0; size])?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: maps the whole of a file that has no name, at an address of the kernel's choice.
        let mapped = unsafe { libc::mmap(ptr::null_mut(), size, access, libc::MAP_SHARED, table.as_raw_fd(), 0) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is aligned, zeroed and never unmapped, and the guardian only reads it.
        let groups = unsafe { slice::from_raw_parts(mapped.cast(), SLOTS) };

        let mut command = Command::new("/proc/self/exe");
        command.arg0("cohortex").arg(FLAG).arg(scratch).env_clear().current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(table).stderr(Stdio::null());
        Ok(Self { groups, _process: AVAILABLE.load(Ordering::Relaxed).then(|| command.spawn()).transpose()? })
    }

    pub fn slot(&self, desk: usize) -> &'static AtomicI32 {
        &self.groups[desk % SLOTS]
    }
}
