//! A coordinator that goes on when its user logs out.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use cohortex_coordinator::State;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{self, Exit};

/// Set in the background process, whose standard input is the writing end of a pipe to the one that started it.
const INSIDE: &str = "COHORTEX_DETACHED";

pub fn is_this_process() -> bool {
    std::env::var_os(INSIDE).is_some()
}

fn open_log(state: &State) -> Result<File> {
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(state.folder())?;
        OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(state.log())
    };
    open().with_context(|| format!("cannot write {}", state.log().display()))
}

/// Runs this command line again in a session of its own, and gives its process id once it is under way. If it ends
/// before that, this process says what it said, and ends as it did.
pub async fn start(state: &State) -> Result<Option<u32>> {
    let (mut log, (mut ready, ready_end)) = (open_log(state)?, io::pipe()?);
    let earlier = log.metadata()?.len();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(INSIDE, "1");
    command.stdin(ready_end).stdout(log.try_clone()?).stderr(log.try_clone()?);
    // SAFETY: `setsid` is safe to call between `fork` and `exec`.
    unsafe { command.pre_exec(|| if libc::setsid() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }) };
    let mut child = command.spawn()?;
    drop(command);
    if tokio::task::spawn_blocking(move || ready.read(&mut [0])).await?? > 0 {
        return Ok(Some(child.id()));
    }
    let status = child.wait()?;
    log.seek(SeekFrom::Start(earlier))?;
    io::copy(&mut log, &mut io::stderr())?;
    if status.success() { Ok(None) } else { Err(Exit(status.code().map_or(exit::FAILED, |code| code as u8)).into()) }
}

/// Lets the process that started this one return to the user.
pub fn announce_ready() {
    if let Some(pipe) = is_this_process().then(|| io::stdin().as_fd().try_clone_to_owned().ok()).flatten() {
        File::from(pipe).write_all(b"\n").ok();
    }
}

/// When the terminal hangs up, what would have gone to it goes to the log.
pub fn outlive_the_terminal(state: &State) -> Result<()> {
    let streams =
        [(libc::STDOUT_FILENO, io::stdout().is_terminal()), (libc::STDERR_FILENO, io::stderr().is_terminal())];
    let (mut hang_up, state) = (signal(SignalKind::hangup())?, state.clone());
    tokio::spawn(async move {
        hang_up.recv().await;
        let Ok(log) = open_log(&state) else { return };
        for (stream, _) in streams.into_iter().filter(|&(_, was_terminal)| was_terminal) {
            // SAFETY: both descriptors are open, and the standard one stays so.
            unsafe { libc::dup2(log.as_raw_fd(), stream) };
        }
    });
    Ok(())
}
