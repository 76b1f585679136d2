use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Resolves at Ctrl-C or SIGTERM, and at the SIGUSR1 with which Slurm warns of a job's end. It listens from now on.
pub fn stop_requested() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut warning = signal(SignalKind::user_defined1())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = warning.recv() => {}
        }
    })
}
