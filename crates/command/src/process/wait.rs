//! Watches a running program, and tells why it ended.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{mem, thread};

use cohortex_task::{Node, Result};
use libc::pid_t;

use super::memory::Watch;
use super::{Launcher, family, signal};

/// A program that ends this soon wakes the worker once, as its output waits in the pipes.
const QUIET_START: Duration = Duration::from_millis(5);
/// How often time, memory and cancellation are looked at.
const TICK: Duration = Duration::from_millis(100);
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    OutOfMemory { peak: u64 },
    Interrupted,
}

pub struct Streams<'a> {
    pub stdout: &'a mut dyn Write,
    pub stderr: &'a mut dyn Write,
}

/// Dropping it kills the program and all that it started.
pub struct Child<'a> {
    launcher: &'a mut Launcher,
    id: pid_t,
    exit_notice: Option<OwnedFd>,
    /// Standard output and error, until each ends.
    pipes: [Option<PipeReader>; 2],
    started: Instant,
    reaped: bool,
}

impl<'a> Child<'a> {
    pub(super) fn new(
        launcher: &'a mut Launcher,
        id: pid_t,
        exit_notice: Option<OwnedFd>,
        pipes: [Option<PipeReader>; 2],
        started: Instant,
    ) -> Self {
        Self { launcher, id, exit_notice, pipes, started, reaped: false }
    }

    pub fn wait(mut self, mut streams: Streams, limit: Option<Duration>, node: &dyn Node) -> Result<Ending> {
        let (mut watch, mut verdict, mut next_look) = (Watch::new(node), None, TICK);
        let mut ended = self.exit_notice.is_some() && self.poll(false, QUIET_START).0;
        while !ended {
            ended = self.pump(&mut streams, TICK)?;
            let age = self.started.elapsed();
            if ended || age < next_look {
                continue;
            }
            if verdict.is_some() {
                break;
            }
            if node.stopping() {
                verdict = Some(Ending::Interrupted);
            } else if limit.is_some_and(|limit| age > limit) {
                verdict = Some(Ending::TimedOut);
            } else if watch.must_end(self.id, age) {
                verdict = Some(Ending::OutOfMemory { peak: watch.peak });
                break;
            }
            next_look = age + if verdict.is_some() { GRACE } else { TICK };
            if verdict.is_some() {
                signal(-self.id, libc::SIGTERM);
            }
        }
        let (status, usage) = self.reap();
        self.drain(&mut streams)?;
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        node.used(seconds(usage.ru_utime) + seconds(usage.ru_stime), watch.final_peak(&usage));

        let own = match libc::WIFSIGNALED(status) {
            true => Ending::Signalled(libc::WTERMSIG(status)),
            false => Ending::Exited(libc::WEXITSTATUS(status)),
        };
        Ok(verdict.unwrap_or_else(|| self.explain(own, &watch, node)))
    }

    /// Looks for a cause outside the program.
    fn explain(&self, own: Ending, watch: &Watch, node: &dyn Node) -> Ending {
        let by = |signal| own == Ending::Signalled(signal) || own == Ending::Exited(128 + signal);
        // When an allocation ends, Slurm signals all its processes, and the program's end may be seen first. Even
        // status 0 means nothing then: a program may catch the signal and leave half of its work.
        let mut patience = match (by(libc::SIGTERM), self.started.elapsed() > GRACE) {
            (true, _) => GRACE,
            (false, true) if std::env::var_os("SLURM_JOB_ID").is_some() => TICK / 2,
            _ => Duration::ZERO,
        };
        while !node.stopping() {
            let Some(left) = patience.checked_sub(TICK / 10) else {
                let starved = own != Ending::Exited(0) && watch.kernel_killed(by(libc::SIGKILL));
                return if starved { Ending::OutOfMemory { peak: watch.peak } } else { own };
            };
            thread::sleep(TICK / 10);
            patience = left;
        }
        Ending::Interrupted
    }

    /// Whether the program has ended, and the events of each pipe.
    fn poll(&self, with_pipes: bool, timeout: Duration) -> (bool, [i16; 2]) {
        let pipe = |index: usize| self.pipes[index].as_ref().filter(|_| with_pipes).map(AsRawFd::as_raw_fd);
        let descriptors = [self.exit_notice.as_ref().map(AsRawFd::as_raw_fd), pipe(0), pipe(1)];
        let mut watched = descriptors.map(|fd| libc::pollfd { fd: fd.unwrap_or(-1), events: libc::POLLIN, revents: 0 });
        // SAFETY: the array has three entries, and negative descriptors are ignored.
        unsafe { libc::poll(watched.as_mut_ptr(), 3, timeout.as_millis() as i32) };
        (watched[0].revents != 0, [watched[1].revents, watched[2].revents])
    }

    /// Passes on output for up to `timeout`, and tells whether the program has ended.
    fn pump(&mut self, streams: &mut Streams, mut timeout: Duration) -> Result<bool> {
        if self.exit_notice.is_none() {
            timeout = (self.started.elapsed() / 16).clamp(Duration::from_millis(1), timeout);
        }
        let (noticed, events) = self.poll(true, timeout);
        self.pass_on(events, streams)?;
        Ok(noticed || self.exit_notice.is_none() && self.is_zombie())
    }

    fn pass_on(&mut self, events: [i16; 2], streams: &mut Streams) -> Result<()> {
        let sinks: [&mut dyn Write; 2] = [&mut *streams.stdout, &mut *streams.stderr];
        for ((slot, events), sink) in self.pipes.iter_mut().zip(events).zip(sinks) {
            let Some(pipe) = slot.as_mut().filter(|_| events != 0) else { continue };
            let buffer = &mut self.launcher.buffer;
            let count = if events & libc::POLLIN != 0 { pipe.read(buffer)? } else { 0 };
            sink.write_all(&buffer[..count])?;
            // A read takes all that a pipe holds if it fits.
            if events & libc::POLLHUP != 0 && count < buffer.len() {
                *slot = None;
            }
        }
        Ok(())
    }

    /// Reads what is left once every writer has been killed.
    fn drain(&mut self, streams: &mut Streams) -> Result<()> {
        self.exit_notice = None;
        while self.pipes.iter().any(Option::is_some) {
            match self.poll(true, Duration::ZERO).1 {
                [0, 0] => break,
                events => self.pass_on(events, streams)?,
            }
        }
        Ok(())
    }

    fn is_zombie(&self) -> bool {
        // SAFETY: zeroes are a valid `siginfo_t`, whose process id stays 0 unless the child has ended.
        unsafe {
            let mut found: libc::siginfo_t = mem::zeroed();
            libc::waitid(libc::P_PID, self.id as _, &mut found, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
            found.si_pid() != 0
        }
    }

    fn reap(&mut self) -> (i32, libc::rusage) {
        // Until it is reaped the program keeps its id, so these cannot reach a stranger.
        signal(-self.id, libc::SIGKILL);
        signal(self.id, libc::SIGKILL);
        self.launcher.group.store(0, Ordering::Relaxed);
        // SAFETY: zeroes are a valid `rusage`.
        let (mut status, mut usage) = (libc::SIGKILL, unsafe { mem::zeroed() });
        // SAFETY: both pointers are to locals of the right types.
        while unsafe { libc::wait4(self.id, &mut status, 0, &mut usage) } < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
        self.reaped = true;
        family::kill_marked(&self.launcher.mark, || family::younger_than(self.id, self.started.elapsed()));
        (status, usage)
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        if !self.reaped {
            self.reap();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::path::{Path, PathBuf};
    use std::sync::atomic::AtomicI32;

    use cohortex_task::{Blob, Digest, RawFile};

    use super::*;

    /// A worker that stops at this time.
    struct Worker(Instant);

    impl Node for Worker {
        fn stopping(&self) -> bool {
            Instant::now() > self.0
        }

        fn memory(&self) -> u64 {
            0
        }

        fn used(&self, _: f64, _: u64) {}

        fn scratch(&self) -> &Path {
            unreachable!()
        }

        fn gpus(&self) -> &[String] {
            unreachable!()
        }

        fn path_of(&self, _: &Blob) -> Result<Option<PathBuf>> {
            unreachable!()
        }

        fn digest_raw(&self, _: &RawFile) -> Result<Digest> {
            unreachable!()
        }

        fn on_stop(&self, _: Option<Box<dyn FnOnce() + Send>>) {
            unreachable!()
        }
    }

    /// The ending and the bytes on each stream, which must not depend on the kernel having exit notices.
    fn run(script: &str, limit: Option<Duration>, worker_life: Duration) -> (Ending, usize, usize) {
        let [with, without] = [true, false].map(|has_notice| {
            let (folder, group) = (tempfile::tempdir().unwrap(), Box::leak(Box::new(AtomicI32::new(0))));
            let empty = std::fs::File::open("/dev/null").unwrap();
            let mut launcher = Launcher::new(folder.path(), folder.path(), group, empty).unwrap();
            let arguments = ["sh", "-c", script].map(|argument| CString::new(argument).unwrap());
            let mut child = launcher.spawn("/bin/sh".as_ref(), &arguments, &[]).unwrap();
            child.exit_notice.take_if(|_| !has_notice);
            let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
            let streams = Streams { stdout: &mut stdout, stderr: &mut stderr };
            (child.wait(streams, limit, &Worker(Instant::now() + worker_life)).unwrap(), stdout.len(), stderr.len())
        });
        assert_eq!(with, without, "{script}");
        with
    }

    const LONG: Duration = Duration::from_secs(600);

    #[test]
    fn all_output_arrives_however_the_program_treats_its_pipes() {
        let flood = "head -c 300000 /dev/zero >&2; head -c 65536 /dev/zero; exit 3";
        assert_eq!(run(flood, None, LONG), (Ending::Exited(3), 65_536, 300_000));
        assert_eq!(run("echo a; exec >&- 2>&-; sleep 0.1; exit 4", None, LONG), (Ending::Exited(4), 2, 0));
        assert_eq!(run("sleep 600 & echo a", None, LONG), (Ending::Exited(0), 2, 0));
    }

    #[test]
    fn a_program_that_is_stopped_has_neither_succeeded_nor_failed() {
        assert_eq!(run("trap 'exit 0' TERM; sleep 600 & wait", None, TICK).0, Ending::Interrupted);
        assert_eq!(run("kill -TERM $$", None, TICK).0, Ending::Interrupted, "Slurm's signal may reach it first");
        assert_eq!(run("trap '' TERM; sleep 600", Some(TICK), LONG).0, Ending::TimedOut);
    }
}
