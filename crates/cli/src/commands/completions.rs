//! `cohortex completions`.

use std::io::{self, Write};

use anyhow::Result;

/// Print the script that completes commands in a shell
///
/// For bash, put `source <(cohortex completions bash)` in ~/.bashrc.
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result<()> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "cohortex", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
