//! The one place where an error becomes text and an exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use cohortex_coordinator::results::Obstacle;
use cohortex_study::StudyError;
use cohortex_task::Invalid;
use tonic::{Code, Status};

/// A command that has already said what went wrong.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Exit(pub u8);

pub const FAILED: u8 = 1;
pub const INVALID: u8 = 2;
/// As shells report Ctrl-C.
pub const INTERRUPTED: u8 = 130;

pub fn status(ended: anyhow::Result<()>) -> ExitCode {
    let Err(error) = ended else { return ExitCode::SUCCESS };
    if let Some(Exit(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let (text, invalid) = match error.downcast_ref::<Status>() {
        Some(status) => (status.message().to_owned(), matches!(status.code(), Code::InvalidArgument | Code::NotFound)),
        None => {
            let collision = matches!(error.downcast_ref(), Some(Obstacle::Collision(..)));
            (format!("{error:#}"), collision || error.is::<StudyError>() || error.is::<Invalid>())
        }
    };
    writeln!(io::stderr(), "error: {}", crate::output::printable(&text)).ok();
    ExitCode::from(if invalid { INVALID } else { FAILED })
}
